//! Unpacks what the embedded store has compressed, so that a search for a secret cannot miss it.

use std::io::Read;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Returns the content of the frame at the start of `bytes`, as far as that can be read.
fn unpack(bytes: &[u8], dictionary: &[u8]) -> Vec<u8> {
    let mut content = Vec::new();
    _ = zstd::Decoder::with_dictionary(bytes, dictionary).unwrap().single_frame().read_to_end(&mut content);
    content
}

/// Returns a file's bytes, and the content of each zstd frame in them. This also finds frames that have been deleted.
pub fn with_frames(bytes: Vec<u8>) -> Vec<Vec<u8>> {
    let starts = bytes.windows(4).enumerate().filter(|(_, window)| *window == ZSTD_MAGIC);
    let mut contents = Vec::from_iter(starts.map(|(start, _)| unpack(&bytes[start..], &[])));
    contents.push(bytes);
    contents
}

/// Returns every stored version of every job, including the frames that span pages or need a dictionary.
pub fn documents(data: &str) -> Vec<Vec<u8>> {
    let path = Path::new(data).join("store.sqlite");
    if !path.exists() {
        return Vec::new();
    }
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).unwrap();
    let changes = "SELECT * FROM jobs_changes_0 UNION ALL SELECT * FROM jobs_changes_1";
    let mut versions =
        database.prepare(&format!("SELECT document, value FROM jobs LEFT JOIN ({changes}) ON key = number")).unwrap();
    let read = |row: &rusqlite::Row| {
        let (stored, change): (Vec<u8>, Option<Vec<u8>>) = (row.get(0)?, row.get(1)?);
        let document = if stored.starts_with(&ZSTD_MAGIC) { unpack(&stored, &[]) } else { stored };
        Ok([unpack(&change.unwrap_or_default(), &document), document])
    };
    versions.query_map([], read).unwrap().flat_map(Result::unwrap).collect()
}
