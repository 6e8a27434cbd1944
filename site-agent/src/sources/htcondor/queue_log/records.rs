//! The lines of `job_queue.log`.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

/// A job's cluster and proc. A cluster's own ad has proc -1, and so sorts before its jobs.
pub type Key = (i32, i32);

pub enum Record<'a> {
    New(Key),
    Destroy(Key),
    Set(Key, &'a [u8], &'a [u8]),
    Delete(Key, &'a [u8]),
    Begin,
    Commit,
    /// The first line. `sequence` rises with each compaction.
    Header {
        sequence: u64,
        created: i64,
    },
    /// About a user, a job set or the schedd itself.
    Other,
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b' ', text).map_or((text, &[]), |space| (&text[..space], &text[space + 1..]))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// `None` if the line is damaged.
pub fn parse(line: &[u8]) -> Option<Record<'_>> {
    let (operation, rest) = word(line.trim_ascii_end());
    let (key, rest) = word(rest);
    match operation {
        b"105" => return Some(Record::Begin),
        b"106" => return Some(Record::Commit),
        b"107" => return Some(Record::Header { sequence: number(key)?, created: number(word(rest).1)? }),
        b"" => return Some(Record::Other),
        _ => {}
    }
    let dot = key.iter().position(|byte| *byte == b'.')?;
    let key: Key = (number(&key[..dot])?, number(&key[dot + 1..])?);
    let (name, value) = word(rest);
    Some(match operation {
        [b'1', b'0', b'1'..=b'4'] if key.0 <= 0 || key.1 < -1 => Record::Other,
        b"101" => Record::New(key),
        b"102" => Record::Destroy(key),
        b"103" if !value.is_empty() => Record::Set(key, name, value),
        b"104" if !name.is_empty() => Record::Delete(key, name),
        _ => return None,
    })
}

/// Reads a file from an offset of its own, so that several readers can share it.
struct At<'a>(&'a File, u64);

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

pub struct Lines<'a> {
    source: BufReader<At<'a>>,
    line: Vec<u8>,
    /// The end of the last line returned.
    pub offset: u64,
}

impl<'a> Lines<'a> {
    pub fn new(file: &'a File, offset: u64) -> Self {
        Lines { source: BufReader::with_capacity(64 << 10, At(file, offset)), line: Vec::new(), offset }
    }

    /// The next line that has its newline. Of one longer than an ad may be, only the start is kept.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        let mut length =
            self.source.by_ref().take(classad::limits::AD_BYTES as u64).read_until(b'\n', &mut self.line)?;
        let mut is_whole = self.line.ends_with(b"\n");
        while !is_whole {
            let buffer = self.source.fill_buf()?;
            if buffer.is_empty() {
                return Ok(None);
            }
            let end = memchr::memchr(b'\n', buffer);
            let passed = end.map_or(buffer.len(), |end| end + 1);
            // The file may have grown since the first read found its end.
            if self.line.len() < classad::limits::AD_BYTES {
                self.line.extend_from_slice(&buffer[..passed]);
            }
            self.source.consume(passed);
            (length, is_whole) = (length + passed, end.is_some());
        }
        let bom = if self.offset == 0 && self.line.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 };
        self.offset += length as u64;
        Ok(Some(&self.line[bom..]))
    }
}
