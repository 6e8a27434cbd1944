//! Decodes Slurm's output, which holds names and paths in whatever encoding their authors used.
//!
//! An invalid byte becomes U+FFFD, as everywhere in gridscope, except in the names that identify someone or something.
//! The user and the cluster are hashed into a job's id, and the user, the account and the partition are compared with
//! the exclusion lists. U+FFFD would make one name of two there, so [`restore_names`] gives each invalid byte in those
//! names a character of its own. Stored ids depend on that mapping, so it must never change.

use std::borrow::Cow;

use gridscope_runtime::text;

use super::record::{Column, Record};

/// Decodes each line separately, which also drops the byte order marks inside a concatenation of files.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    bytes.split(|byte| *byte == b'\n').map(|line| text::decode(line.strip_suffix(b"\r").unwrap_or(line)))
}

/// Replaces a CRLF at the end of the line with a line feed.
pub fn normalize_line_end(line: &mut Vec<u8>) {
    if line.ends_with(b"\r\n") {
        line.remove(line.len() - 2);
    }
}

/// Decodes UTF-8, and maps each invalid byte to the Latin-1 character with that number.
pub fn decode_with_latin1(bytes: &[u8]) -> Cow<'_, str> {
    let mut decoded = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        decoded.push_str(chunk.valid());
        decoded.extend(chunk.invalid().iter().copied().map(char::from));
    }
    decoded.into()
}

/// Restores the identifying names of a record that was parsed from `bytes`, if `bytes` is not valid UTF-8.
///
/// `reparse` must parse the same bytes again, decoded with [`decode_with_latin1`].
pub fn restore_names(record: &mut Record, bytes: &[u8], reparse: impl FnOnce() -> Option<Record>) {
    if str::from_utf8(bytes).is_ok() {
        return;
    }
    let Some(latin1_record) = reparse() else { return };
    for column in [Column::User, Column::Cluster, Column::Account, Column::Partition] {
        if let Some(name) = latin1_record.get_raw(column) {
            record.replace(column, name);
        }
    }
    if let Some(job_name) = latin1_record.get_raw(Column::Name) {
        record.replace(Column::Latin1Name, job_name);
    }
}
