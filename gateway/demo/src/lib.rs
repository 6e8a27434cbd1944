//! The data behind `gridscope up --demo`: a recording of a real one-machine HTCondor pool running 44 test jobs.

use rust_embed::Embed;

#[derive(Embed)]
#[folder = "../../tests/htcondor/captures/25.14.1"]
#[include = "spool/*"]
#[include = "condor_status.long"]
struct Recording;

/// Each file's name and content.
pub fn files() -> impl Iterator<Item = (String, Vec<u8>)> {
    Recording::iter().filter_map(|name| Some((name.to_string(), Recording::get(&name)?.data.into_owned())))
}
