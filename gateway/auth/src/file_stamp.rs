//! Detects changes to files, so that they can be reloaded.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::secrets::fingerprint;

/// Returns a hash of the files' metadata, which changes when a file is written, replaced, added or removed.
pub fn stamp(files: impl IntoIterator<Item = PathBuf>) -> String {
    let mut states = Vec::new();
    for path in files {
        let version = path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        states.push((version, path));
    }
    fingerprint(&format!("{states:?}"))
}
