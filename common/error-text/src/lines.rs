//! Splits a file's text into lines, without terminal escapes, timestamps, rank prefixes and progress bars.

use std::borrow::Cow;
use std::str::Chars;

use crate::files::Window;
use crate::pattern::Pattern;
use crate::redaction::REDACTED;

const MAX_LINE_BYTES: usize = 2048;
const MAX_PREFIXES: usize = 4;
/// How many lines of other processes may lie between two lines of one process.
const MAX_INTERLEAVED_LINES: usize = 2000;
/// How many lines one warning in R's numbered list may have.
const MAX_R_WARNING_LINES: usize = 5;

/// What launchers put before each line of one process: PyTorch, `srun --label`, MPI, Ray and Julia's workers.
static RANK_PREFIX: Pattern = Pattern::new(
    r"^(?:\[(?:rank|default) ?\d+\]: ?| {0,3}\d{1,5}:(?: |$)|\[\d+,\d+\]<std(?:err|out)>: ?|\[[\w.-]*[a-z][\w.-]*:\d{3,}\] |\(\w+ pid=\d+[^)]*\) | +From worker \d+:\s)",
);
/// Timestamps, CRAB's mark on cmsRun's output, and the margin of a Python exception group.
static OTHER_PREFIX: Pattern = Pattern::new(concat!(
    r"^(?:== CMSSW: ?| {2,8}\| |[IWEF]\d{4} \d\d:\d\d:\d\d[.\d]* +\d+ \S+\] |",
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T _]|\d\d[-/]\w{2,3}[-/]\d{2,4} |(?:[A-Z][a-z]{2} ){1,2} ?\d{1,2} )?",
    r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?: [AP]M)?(?:Z| ?[+-]\d\d:?\d\d| UTC| GMT| [A-Z]{1,2}[SDE]T)?(?: 20\d\d)?",
    r"(?:\]:? ?| [-|] |: ?| ))",
));
/// A progress bar of tqdm or ProgressMeter.jl. An error often follows on the same line.
static PROGRESS_BAR: Pattern = Pattern::new(
    r"^[^|]*\d%\|[^|]*\|(?: *[\d.]+\w*/[\d.]+\w* \[[^\]]*\]| +(?:ETA|Time): (?:\d+ days?, )?[\d:]+(?: \([^)]*\))?)? *",
);

pub struct Line<'a> {
    /// The line without its prefixes and its indentation.
    pub text: Cow<'a, str>,
    pub indent: usize,
    /// The prefix that names the process which wrote the line.
    process: Cow<'a, str>,
    is_in_tail: bool,
}

pub struct Lines<'a> {
    pub all: Vec<Line<'a>>,
    /// Whether much of the file is not text.
    pub is_binary: bool,
}

impl<'a> Lines<'a> {
    pub fn new(window: &'a Window) -> Lines<'a> {
        let mut all = Vec::new();
        let mut binary_lines = 0;
        for (part, is_in_tail) in [(&window.head, false), (&window.tail, true)] {
            for raw_line in part.lines().flat_map(|line| line.split('\r')) {
                // A file that was truncated while a process wrote to it starts with a hole.
                let raw_line = cut_long_line(raw_line.trim_start_matches('\0'));
                if is_printable_ascii(raw_line) {
                    all.push(Line::new(raw_line, is_in_tail));
                } else if is_binary(raw_line) {
                    binary_lines += 1;
                } else {
                    all.push(Line::new(&without_controls(raw_line).replace('\t', "    "), is_in_tail).into_owned());
                }
            }
        }
        hide_private_keys(&mut all);
        indent_r_warnings(&mut all);
        Lines { is_binary: binary_lines > 3 && binary_lines * 3 > all.len(), all }
    }

    pub fn text(&self, index: usize) -> &str {
        &self.all[index].text
    }

    /// Returns the indexes of the later lines that the same process wrote, up to the gap in a long file.
    pub fn after(&self, index: usize) -> impl Iterator<Item = usize> {
        (index + 1..self.all.len()).take(MAX_INTERLEAVED_LINES).filter(move |other| self.is_same_stream(index, *other))
    }

    /// Like [`Self::after`], but goes backwards.
    pub fn before(&self, index: usize) -> impl Iterator<Item = usize> {
        (0..index).rev().take(MAX_INTERLEAVED_LINES).filter(move |other| self.is_same_stream(index, *other))
    }

    fn is_same_stream(&self, index: usize, other: usize) -> bool {
        let line = &self.all[index];
        let other = &self.all[other];
        line.is_in_tail == other.is_in_tail && line.process == other.process
    }
}

impl<'a> Line<'a> {
    fn new(raw_line: &'a str, is_in_tail: bool) -> Line<'a> {
        let mut rest = raw_line;
        let mut process = "";
        if rest.contains("%|") {
            rest = &rest[PROGRESS_BAR.match_end(rest).unwrap_or(0)..];
        }
        for _ in 0..MAX_PREFIXES {
            if let Some(end) = OTHER_PREFIX.match_end(rest) {
                rest = &rest[end..];
            } else if let Some(end) = RANK_PREFIX.match_end(rest) {
                process = rest[..end].trim();
                rest = &rest[end..];
            } else {
                break;
            }
        }
        let unindented = rest.trim_start();
        let indent = rest.len() - unindented.len();
        Line { text: unindented.trim_end().into(), indent, process: process.into(), is_in_tail }
    }

    fn into_owned(self) -> Line<'static> {
        let Line { text, indent, process, is_in_tail } = self;
        Line { text: text.into_owned().into(), indent, process: process.into_owned().into(), is_in_tail }
    }

    /// Whether the line starts something new, and does not continue the line before.
    pub fn is_top_level(&self) -> bool {
        self.indent == 0 && !self.text.is_empty()
    }
}

pub fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn is_printable_ascii(line: &str) -> bool {
    // Without an early exit, the loop is vectorised.
    line.bytes().fold(true, |is_printable, byte| is_printable & (b' '..=b'~').contains(&byte))
}

fn is_binary(line: &str) -> bool {
    let invalid_characters = line.matches(char::REPLACEMENT_CHARACTER).count();
    line.contains('\0') || (invalid_characters > 2 && invalid_characters * 12 > line.len())
}

/// Cuts a long line after a whole word, because a part of a secret cannot be recognised as one.
fn cut_long_line(line: &str) -> &str {
    if line.len() <= MAX_LINE_BYTES {
        return line;
    }
    &line[..line.as_bytes()[..MAX_LINE_BYTES].iter().rposition(|byte| *byte == b' ').unwrap_or(0)]
}

/// Removes terminal escapes, control characters other than tabs, and characters that hide or reorder text.
pub fn without_controls(line: &str) -> String {
    let mut kept = String::with_capacity(line.len());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => skip_escape(&mut characters),
            '\t' => kept.push(character),
            '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' => {}
            _ if character.is_control() => {}
            _ => kept.push(character),
        }
    }
    kept
}

/// Skips the rest of a terminal escape, after its first character.
fn skip_escape(characters: &mut Chars) {
    match characters.next() {
        Some('[') => _ = characters.find(|character| ('@'..='~').contains(character)),
        Some(']' | 'P' | 'X' | '^' | '_') => {
            let terminator = characters.find(|character| matches!(character, '\x07' | '\x1b'));
            if terminator == Some('\x1b') {
                characters.next();
            }
        }
        Some(' '..='/') => _ = characters.next(),
        _ => {}
    }
}

/// Indents the warnings that R prints below a heading. Their numbers look like the rank prefixes of `srun --label`.
fn indent_r_warnings(lines: &mut [Line]) {
    for heading in 0..lines.len().saturating_sub(1) {
        let process = lines[heading].process.clone();
        let mut end = heading + 1;
        if lines[heading].text.ends_with("Warning message:") {
            end += 1;
        } else if lines[heading].text.ends_with("Warning messages:") {
            for number in 1.. {
                let prefix = format!("{number}:");
                let mut next_lines = (end..lines.len()).take(MAX_R_WARNING_LINES);
                let Some(warning) = next_lines.find(|index| lines[*index].process == prefix) else { break };
                lines[warning].process = process.clone();
                end = warning + 1;
            }
        }
        for line in lines[heading + 1..end].iter_mut().filter(|line| line.process == process) {
            line.indent = line.indent.max(2);
        }
    }
}

/// Replaces the body of each private key, which a single line does not give away. Either marker may be cut off.
fn hide_private_keys(lines: &mut [Line]) {
    fn hide_body<'a, 'b: 'a>(lines: impl Iterator<Item = &'a mut Line<'b>>) {
        let is_base64 = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        for line in lines.take_while(|line| is_base64(&line.text) || is_header(line)) {
            line.text = REDACTED.into();
        }
    }
    fn is_header(line: &Line) -> bool {
        line.text.starts_with("Proc-Type:") || line.text.starts_with("DEK-Info:")
    }
    for index in 0..lines.len() {
        let text = &lines[index].text;
        let is_marker = (text.starts_with('-') || text.ends_with('-')) && text.contains("PRIVATE KEY");
        if !is_marker {
            continue;
        }
        if text.contains("-----BEGIN") {
            hide_body(lines[index + 1..].iter_mut());
        } else {
            hide_body(lines[..index].iter_mut().rev());
        }
    }
}
