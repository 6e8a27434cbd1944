//! The lines that the commands add to an export: the first line, a backup's files, and the last line.
//!
//! Each line of an export is a JSON object with one member. The gateway writes and reads all other lines.

use std::io;
use std::io::{BufRead, Read};
use std::path::Path;

use gridscope_agent::sources::files::input;
use serde_json::Value;

/// The member of the first line, which says what the file is.
pub const HEADER_MEMBER: &str = "gridscope";
/// The member of a line that holds a file from the data folder.
pub const FILE_MEMBER: &str = "file";
/// The member of the last line, which has the number of lines.
pub const END_MEMBER: &str = "end";

/// The length of text that is enough to recognise a header.
const HEADER_PEEK_BYTES: u64 = 100;

/// Whether a line is a JSON object whose first member has this name. The rest of the line is not parsed.
pub fn starts_with_member(line: &[u8], name: &str) -> bool {
    let Some(members) = line.trim_ascii_start().strip_prefix(b"{") else { return false };
    members.trim_ascii_start().starts_with(format!("\"{name}\"").as_bytes())
}

/// Returns the value of a line's member, or null if the line is not JSON or lacks that member.
pub fn parse_member(line: &[u8], name: &str) -> Value {
    let mut object: Value = serde_json::from_slice(line).unwrap_or_default();
    object.get_mut(name).map(Value::take).unwrap_or_default()
}

/// Whether a file, or standard input, starts like an export or a backup.
///
/// Standard input is left unread. Other streams cannot be examined without consuming them, and never count as exports.
pub fn is_export(path: &Path) -> bool {
    if path == Path::new(input::STANDARD_INPUT) {
        return io::stdin().lock().fill_buf().is_ok_and(has_header);
    }
    path.is_file() && input::open(path).is_ok_and(has_header)
}

fn has_header(source: impl Read) -> bool {
    let Ok(text) = input::decoded(source) else { return false };
    let mut start = Vec::new();
    // The source may be only the beginning of a gzip stream. The text before a read error is enough.
    _ = text.take(HEADER_PEEK_BYTES).read_to_end(&mut start);
    starts_with_member(&start, HEADER_MEMBER)
}
