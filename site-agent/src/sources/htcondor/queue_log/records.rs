//! Reads and parses the lines of `job_queue.log`.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use classad::limits::AD_BYTES;

/// The proc id of a cluster's own ad.
const CLUSTER_PROC: i32 = -1;

/// The key of an ad in the log. A cluster's own ad sorts before the ads of its jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AdKey {
    pub cluster: i32,
    pub proc: i32,
}

impl AdKey {
    pub fn is_cluster(self) -> bool {
        self.proc == CLUSTER_PROC
    }

    /// Returns the key of the cluster ad that this ad inherits from.
    pub fn cluster_key(self) -> AdKey {
        AdKey { cluster: self.cluster, proc: CLUSTER_PROC }
    }
}

/// One line of the log.
pub enum Record<'a> {
    /// Operation 101, which creates an ad.
    New(AdKey),
    /// Operation 102, which deletes an ad.
    Destroy(AdKey),
    /// Operation 103, which sets an attribute.
    Set { key: AdKey, name: &'a [u8], value: &'a [u8] },
    /// Operation 104, which deletes an attribute.
    Delete { key: AdKey, name: &'a [u8] },
    /// Operation 105, which begins a transaction.
    Begin,
    /// Operation 106, which commits a transaction.
    Commit,
    /// Operation 107, the first line. `sequence` rises with each compaction.
    Header { sequence: u64, created: i64 },
    /// An empty line, or a change to the ad of a user, a job set or the schedd itself.
    Other,
}

/// Splits text into its first word and the rest.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (text, &[]),
    }
}

fn parse_number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// Parses a line. Returns `None` if the line is damaged.
pub fn parse(line: &[u8]) -> Option<Record<'_>> {
    let (operation, arguments) = split_word(line.trim_ascii_end());
    match operation {
        b"105" => Some(Record::Begin),
        b"106" => Some(Record::Commit),
        b"107" => parse_header(arguments),
        b"" => Some(Record::Other),
        _ => parse_change(operation, arguments),
    }
}

/// Parses `SEQUENCE CreationTimestamp TIME`.
fn parse_header(arguments: &[u8]) -> Option<Record<'_>> {
    let (sequence, rest) = split_word(arguments);
    let (_label, created) = split_word(rest);
    Some(Record::Header { sequence: parse_number(sequence)?, created: parse_number(created)? })
}

/// Parses an operation on an ad, whose arguments start with `CLUSTER.PROC`.
fn parse_change<'a>(operation: &[u8], arguments: &'a [u8]) -> Option<Record<'a>> {
    let (key, rest) = split_word(arguments);
    let dot = key.iter().position(|byte| *byte == b'.')?;
    let key = AdKey { cluster: parse_number(&key[..dot])?, proc: parse_number(&key[dot + 1..])? };
    let is_job_or_cluster = key.cluster > 0 && key.proc >= CLUSTER_PROC;
    let (name, value) = split_word(rest);
    match operation {
        b"101" | b"102" | b"103" | b"104" if !is_job_or_cluster => Some(Record::Other),
        b"101" => Some(Record::New(key)),
        b"102" => Some(Record::Destroy(key)),
        b"103" if !value.is_empty() => Some(Record::Set { key, name, value }),
        b"104" if !name.is_empty() => Some(Record::Delete { key, name }),
        _ => None,
    }
}

/// Removes a UTF-8 byte order mark from the start of a log.
///
/// The log cannot go through `text::utf8_reader`, because it is read in place at arbitrary offsets.
pub fn without_byte_order_mark(start: &[u8]) -> &[u8] {
    start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start)
}

/// A reader that keeps its own offset, so that several readers can share one file.
struct OffsetReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for OffsetReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Reads the complete lines of a file that may still be growing.
pub struct Lines<'a> {
    reader: BufReader<OffsetReader<'a>>,
    line: Vec<u8>,
    /// The offset of the end of the last line returned.
    pub offset: u64,
}

impl<'a> Lines<'a> {
    pub fn new(file: &'a File, offset: u64) -> Self {
        Lines { reader: BufReader::with_capacity(64 << 10, OffsetReader { file, offset }), line: Vec::new(), offset }
    }

    /// Returns the next line, or `None` if the file ends before the line's newline.
    ///
    /// If a line is longer than an ad may be, only its start is returned.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        let mut length = self.reader.by_ref().take(AD_BYTES as u64).read_until(b'\n', &mut self.line)?;
        let mut has_newline = self.line.ends_with(b"\n");
        while !has_newline {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok(None);
            }
            let newline = memchr::memchr(b'\n', buffer);
            let consumed = newline.map_or(buffer.len(), |position| position + 1);
            // A short line gets here if the file has grown since the first read reached its end.
            if self.line.len() < AD_BYTES {
                self.line.extend_from_slice(&buffer[..consumed]);
            }
            self.reader.consume(consumed);
            length += consumed;
            has_newline = newline.is_some();
        }
        let is_first_line = self.offset == 0;
        self.offset += length as u64;
        Ok(Some(if is_first_line { without_byte_order_mark(&self.line) } else { &self.line }))
    }
}
