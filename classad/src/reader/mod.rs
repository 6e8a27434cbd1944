//! Streams ads from any source of bytes, in bounded memory, and continues after a damaged ad.

mod bracketed;
mod lines;
mod xml;

use std::io;
use std::io::Read;

use crate::{Ad, TooLarge, limits};

/// An ad that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Damage {
    /// The number of the line, from 1.
    pub line: u64,
    pub problem: String,
}

/// What [`Reader::read`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    Ad,
    /// Reading can go on with the next ad.
    Damaged(Damage),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    Lines,
    New,
    Json,
    Xml,
}

/// The size of one read, which is small enough to stay in the processor's cache between the copy and the scan.
const CHUNK_BYTES: usize = 128 << 10;

/// Reads ads one at a time, and detects their syntax.
pub struct Reader<R> {
    source: R,
    buffer: Vec<u8>,
    /// The bytes read and not yet consumed are `buffer[start..end]`.
    start: usize,
    end: usize,
    exhausted: bool,
    layout: Option<Layout>,
    /// The offset and line of `start`.
    offset: u64,
    line: u64,
    ad_line: u64,
    banner: Vec<u8>,
    has_banners: bool,
    has_ads: bool,
    growing: bool,
    is_terminated: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> Self {
        Reader {
            source,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            exhausted: false,
            layout: None,
            offset: 0,
            line: 1,
            ad_line: 1,
            banner: Vec::new(),
            has_banners: false,
            has_ads: false,
            growing: false,
            is_terminated: true,
        }
    }

    /// Reads a history file that is still being written, from a [`Reader::position`] to which `source` has been moved.
    /// An ad whose banner has not arrived is left for a later reader.
    pub fn following(source: R, (offset, line): (u64, u64)) -> Self {
        Reader { layout: Some(Layout::Lines), offset, line, growing: true, has_ads: offset > 0, ..Reader::new(source) }
    }

    /// Returns the byte offset and line number after the last ad or damage that was returned.
    pub fn position(&self) -> (u64, u64) {
        (self.offset, self.line)
    }

    /// Returns the line on which the last ad began.
    pub fn ad_line(&self) -> u64 {
        self.ad_line
    }

    /// Returns the `***` line that followed the last ad, in a history or epoch file.
    pub fn banner(&self) -> Option<&[u8]> {
        (!self.banner.is_empty()).then_some(&self.banner)
    }

    /// Whether the last ad had an end marker. An ad that only the end of the source ended may be truncated.
    pub fn was_terminated(&self) -> bool {
        self.is_terminated
    }

    /// Reads the next ad into `ad`, whose memory is reused.
    pub fn read(&mut self, ad: &mut Ad) -> io::Result<Next> {
        self.banner.clear();
        let layout = match self.layout {
            Some(layout) => layout,
            None => self.detect()?,
        };
        match layout {
            Layout::Lines => self.read_lines(ad),
            Layout::New | Layout::Json => self.read_bracketed(ad, layout == Layout::Json),
            Layout::Xml => self.read_xml(ad),
        }
    }

    fn pending(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn consume(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.offset += bytes as u64;
        self.line += lines;
    }

    fn skip(&mut self, bytes: usize) {
        let lines = memchr::memchr_iter(b'\n', &self.pending()[..bytes]).count();
        self.consume(bytes, lines as u64);
    }

    /// Reads more of the source into the pending bytes. Returns false at the end of the source.
    fn fill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let room = if self.offset == 0 && self.end == 0 { CHUNK_BYTES / 16 } else { CHUNK_BYTES };
        if self.buffer.len() < self.end + room / 2 {
            self.buffer.resize(self.end + room, 0);
        }
        while !self.exhausted {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.exhausted = true,
                Ok(count) => {
                    self.end += count;
                    return Ok(true);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Consumes everything before the next `needle`, or all of the source. Returns whether `needle` was found.
    fn skip_to(&mut self, needle: &[u8]) -> io::Result<bool> {
        loop {
            if let Some(found) = memchr::memmem::find(self.pending(), needle) {
                self.skip(found);
                return Ok(true);
            }
            self.skip(self.pending().len().saturating_sub(needle.len() - 1));
            if !self.fill()? {
                self.skip(self.pending().len());
                return Ok(false);
            }
        }
    }

    /// Detects the layout from the first line that begins like an ad. Skips a byte-order mark and any titles before
    /// that line.
    fn detect(&mut self) -> io::Result<Layout> {
        while self.pending().len() < CHUNK_BYTES / 32 && self.fill()? {}
        if self.pending().starts_with(b"\xEF\xBB\xBF") {
            self.consume(3, 0);
        }
        let mut title_bytes = 0;
        let mut layout = Layout::Lines;
        for line in self.pending().split_inclusive(|byte| *byte == b'\n') {
            if lines::attribute(line.trim_ascii()).is_some() {
                break;
            }
            if let Some(found) = bracketed_layout(line, &self.pending()[title_bytes..]) {
                layout = found;
                self.skip(title_bytes);
                break;
            }
            title_bytes += line.len();
        }
        self.layout = Some(layout);
        Ok(layout)
    }

    fn damaged(&self, line: u64, problem: impl ToString) -> Next {
        Next::Damaged(Damage { line, problem: problem.to_string() })
    }

    fn too_large(&self) -> Next {
        self.damaged(self.ad_line, TooLarge)
    }

    fn is_over_limit(&self) -> bool {
        self.pending().len() > limits::AD_BYTES
    }
}

/// Detects the layout of a line that begins with a bracket. `[` opens a new-syntax ad or a JSON list, and `{` opens a
/// JSON ad or a new-syntax list, so the next token decides.
fn bracketed_layout(line: &[u8], from_line: &[u8]) -> Option<Layout> {
    let line = line.trim_ascii_start();
    if line.starts_with(b"<?xml") || line.starts_with(b"<classads") || line.starts_with(b"<c>") {
        return Some(Layout::Xml);
    }
    let opening = line.first().filter(|byte| b"[{".contains(byte))?;
    let inside = crate::parser::blank(&from_line.trim_ascii_start()[1..]);
    match (opening, inside.first()) {
        (b'[', Some(b'{' | b']')) | (b'{', Some(b'"')) => Some(Layout::Json),
        (b'{', Some(b'[' | b'}')) => Some(Layout::New),
        (b'[', _) => crate::parser::after(crate::parser::name(inside).ok()?.0, b'=').map(|_| Layout::New),
        _ => None,
    }
}

/// Returns the position at which a new ad begins in the middle of a line, after a truncated ad. The ads of one file
/// tend to begin alike, so this searches the line at `from` for the truncated ad's own `opening`.
fn find_next_ad_in_line(text: &[u8], opening: std::ops::Range<usize>, from: usize) -> Option<usize> {
    let line = text.get(from + 1..)?.split(|byte| *byte == b'\n').next()?;
    Some(from + 1 + memchr::memmem::rfind(line, text.get(opening)?)?)
}
