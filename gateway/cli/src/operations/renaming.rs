//! `gridscope rename`

use std::process::ExitCode;

use clap::Args;
use gridscope_service::maintenance::{Operation, RenameRequest};

use super::{Place, Tally, existing};
use crate::client::Client;

#[derive(Args)]
pub struct Arguments {
    /// The name of an origin, of a site, or of both.
    old: String,
    /// Its new name.
    new: String,
    /// Allow a new name that is in use. The two become one, which cannot be undone.
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    place: Place,
}

pub fn rename(Arguments { old, new, merge, place }: &Arguments) -> anyhow::Result<ExitCode> {
    let mut client = Client::for_folder(existing(place.data.as_ref())?);
    let request = RenameRequest { old: old.clone(), new: new.clone(), may_merge: *merge };
    let tally = Tally::of(&mut client, &Operation::Rename(Some(request)), &mut |_| Ok(()))?;
    let rows = [("jobs", "jobs".into()), ("tokens", "tokens and invitations".into())];
    tally.print(place.output.format, &format!("{old} is now {new}. Changed:"), &rows)
}
