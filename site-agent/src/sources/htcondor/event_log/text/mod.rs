//! Splits a log in the text format into events, and resumes at the next event after any damage.

pub mod body;
mod table;

use std::io;
use std::io::{BufRead, Read};

use super::FileEvents;
use super::event::{JobId, event_type};
use super::scan::Scanner;
use super::time::WrittenTime;

/// The length at which a line is cut. HTCondor cuts most of its lines at half of this.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// The length at which an event is cut.
const MAX_EVENT_BYTES: usize = 256 << 10;
const END_OF_EVENT: &[u8] = b"...";

/// The start of an event, such as `005 (500.000.000) 2026-03-02 10:00:00`.
struct Header {
    event_type: u16,
    job: JobId,
    time: WrittenTime,
}

/// Reads the header at the start of `text`, and returns it with the rest of the text.
fn parse_header(text: &[u8]) -> Option<(Header, &[u8])> {
    if text.get(3..5)? != b" (" {
        return None;
    }
    let mut scanner = Scanner(text);
    let event_type = scanner.unsigned_before(b' ')?.try_into().ok()?;
    let job = scan_job_id(&mut scanner)?;
    scanner.expect(b' ')?;
    let time = WrittenTime::scan(&mut scanner)?;
    Some((Header { event_type, job, time }, scanner.0.trim_ascii()))
}

/// Reads `(CLUSTER.PROC.SUBPROC)`.
pub fn scan_job_id(scanner: &mut Scanner) -> Option<JobId> {
    scanner.expect(b'(')?;
    let cluster = scanner.integer()?;
    scanner.expect(b'.')?;
    let proc = scanner.integer()?;
    scanner.expect(b'.')?;
    scanner.integer()?;
    scanner.expect(b')')?;
    Some(JobId { cluster, proc })
}

/// Returns the first header in a line, with its position and the text after it. A header is in the middle of a line if
/// the previous event was cut.
fn find_header(line: &[u8]) -> Option<(usize, Header, &[u8])> {
    memchr::memchr_iter(b'(', line).find_map(|parenthesis| {
        let start = parenthesis.checked_sub(4)?;
        let (header, title) = parse_header(&line[start..])?;
        Some((start, header, title))
    })
}

/// Whether a file that begins with `start` is a log in the text format, even one that has lost its first lines.
pub fn is_text_log(start: &[u8]) -> bool {
    let has_header_at = |text: &[u8]| parse_header(text.trim_ascii_start()).is_some();
    if has_header_at(start) {
        return true;
    }
    memchr::memmem::find_iter(start, END_OF_EVENT).any(|position| {
        let starts_line = position == 0 || start[position - 1] == b'\n';
        starts_line && has_header_at(&start[position + END_OF_EVENT.len()..])
    })
}

/// Reads a source line by line. A line of more than [`MAX_LINE_BYTES`] comes in several pieces.
pub struct Lines<R> {
    source: R,
    piece: Vec<u8>,
    number: u64,
}

pub struct Piece<'a> {
    pub text: &'a [u8],
    pub line: u64,
    pub starts_line: bool,
    /// Whether the file ends in this piece, without a line end.
    pub is_cut: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(source: R) -> Self {
        Lines { source, piece: Vec::with_capacity(256), number: 0 }
    }

    pub fn next_piece(&mut self) -> io::Result<Option<Piece<'_>>> {
        let starts_line = self.piece.last().is_none_or(|byte| *byte == b'\n');
        self.piece.clear();
        let length = self.source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.piece)? as u64;
        self.number += u64::from(starts_line);
        let is_cut = length < MAX_LINE_BYTES && !self.piece.ends_with(b"\n");
        Ok((length > 0).then(|| Piece { text: self.piece.trim_ascii_end(), line: self.number, starts_line, is_cut }))
    }
}

/// How the text of an event ended.
#[derive(Clone, Copy, PartialEq)]
enum Boundary {
    EndMarker,
    NextEvent,
    EndOfFile,
}

struct Splitter<'a> {
    events: &'a mut FileEvents,
    /// The header and the line number of the event that is being read.
    current: Option<(Header, u64)>,
    /// The current event's title and lines, each with a line feed.
    text: Vec<u8>,
    /// Whether the lines since the last event have been reported.
    has_reported_stray_text: bool,
}

/// Reads all events into `events`. After an error, `events` has those that came before the error.
pub fn read(source: impl BufRead, events: &mut FileEvents) -> io::Result<()> {
    let mut lines = Lines::new(source);
    let mut splitter =
        Splitter { events, current: None, text: Vec::with_capacity(1024), has_reported_stray_text: false };
    let result = loop {
        match lines.next_piece() {
            Ok(Some(piece)) => splitter.add(&piece),
            other => break other.map(drop),
        }
    };
    splitter.finish_event(Boundary::EndOfFile);
    result
}

impl Splitter<'_> {
    fn add(&mut self, piece: &Piece) {
        // After a crash, a file system can leave zeros in the place of events. The text after them is another event's.
        if let Some(last_zero) = memchr::memrchr(0, piece.text) {
            let (damaged, rest) = piece.text.split_at(last_zero + 1);
            self.finish_event(Boundary::NextEvent);
            self.report_stray_text(damaged, piece.line);
            return self.add(&Piece { text: rest, ..*piece });
        }
        if piece.starts_line && piece.text == END_OF_EVENT {
            self.finish_event(Boundary::EndMarker);
            self.has_reported_stray_text = false;
        } else if let Some((position, header, title)) = find_header(piece.text) {
            if self.current.is_none() {
                self.report_stray_text(&piece.text[..position], piece.line);
            }
            self.finish_event(Boundary::NextEvent);
            self.has_reported_stray_text = false;
            if piece.is_cut {
                self.events.report(piece.line, "the file ends inside this event");
            } else {
                self.current = Some((header, piece.line));
                self.append(title);
            }
        } else if self.current.is_none() {
            self.report_stray_text(piece.text, piece.line);
        } else if piece.starts_line && !piece.is_cut && self.text.len() < MAX_EVENT_BYTES {
            self.append(piece.text);
        }
    }

    fn append(&mut self, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
    }

    fn report_stray_text(&mut self, text: &[u8], line: u64) {
        if !self.has_reported_stray_text && !text.trim_ascii().is_empty() {
            self.has_reported_stray_text = true;
            self.events.report(line, "the text from here to the next event belongs to no event");
        }
    }

    fn finish_event(&mut self, boundary: Boundary) {
        let Some((header, line)) = self.current.take() else { return };
        let parsed = body::parse(header.event_type, &self.text);
        self.text.clear();
        let problem = match boundary {
            Boundary::EndMarker => parsed.problem,
            Boundary::NextEvent => Some("the event breaks off, and the next event follows"),
            Boundary::EndOfFile => Some("the file ends inside this event"),
        };
        if let Some(problem) = problem {
            self.events.report(line, problem);
        }
        // The missing lines of a submit event may name a DAG node, which changes the job's key.
        let may_change_key = header.event_type == event_type::SUBMIT && boundary == Boundary::EndOfFile;
        if !may_change_key {
            self.events.add(header.job, header.time, parsed.body, problem.is_none());
        }
    }
}
