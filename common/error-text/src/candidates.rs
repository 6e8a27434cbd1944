//! Finds the lines that may be the error, and reads each one's message, cause and location.

use crate::catalogue::{Catalogue, Entry};
use crate::entries::{ClassEntry, LineEntry, Rank};
use crate::lines::Lines;
use crate::pattern::{Pattern, group_text};
use crate::python;

/// How many lines after an error's first line `message` and `followed_by` see.
const MAX_MESSAGE_LINES: usize = 24;
/// How many lines after an error's first line are searched for a frame or a cause.
const MAX_STACK_LINES: usize = 400;
/// A stack ends after this many unindented lines in a row that are not frames.
const MAX_STACK_GAP: usize = 8;
/// Of each rank, only this many of the last lines are read in full, and [`MAX_FIRST_PER_RANK`] of the first.
const MAX_LAST_PER_RANK: usize = 24;
const MAX_FIRST_PER_RANK: usize = 4;

/// The paths of installed libraries and language runtimes, as opposed to the user's own code.
static LIBRARY_PATH: Pattern = Pattern::new(concat!(
    r"(?:site|dist)-packages/|/lib(?:64)?/(?:python|perl|ruby|R/|julia)|/share/(?:julia|perl)|/stdlib/|node_modules/|",
    r"/packages/\w+/\w{5}/|^\./[\w/]+\.jl$|^/usr/(?:lib|include|share|bin|local/(?:lib|go|bin))|^/cvmfs/|^/rustc/|",
    r"/\.cargo/|/go/(?:pkg/mod|src/runtime)/|/src/runtime/|^<|^node:|^\.\./|sysdeps/|libsanitizer|compiler-rt|",
    r"\.pyx$|\.pxi$|/(?:bin/torchrun|toolbox/matlab/)",
));
/// Words with which a program says that it has survived an error.
static RECOVERY: Pattern = Pattern::new(
    r"(?i)\b(?:retrying|will retry|trying again|falling back|continuing|recovered|non-?fatal|succeeded on)\b",
);

/// A place in the source code, and the index of the line that names the place.
#[derive(Clone)]
pub struct Frame {
    pub location: String,
    pub line: usize,
}

/// The text of an error, and the index of the line that has the text.
#[derive(Clone)]
pub struct Message {
    pub text: String,
    pub line: usize,
}

/// An error in a file. It may or may not be why the job failed.
pub struct Candidate<'a> {
    pub entry: &'a Entry,
    pub rank: Rank,
    pub first_line: usize,
    /// The index of the last line of the message or the stack.
    pub last_line: usize,
    pub message: Message,
    /// The error that the runtime names as the cause of this error.
    pub cause: Option<Message>,
    pub frame: Option<Frame>,
    pub class: Option<&'a ClassEntry>,
}

/// A line that an entry has matched.
struct Hit<'a> {
    line: usize,
    entry: &'a Entry,
    rank: Rank,
    traceback: Option<python::Traceback>,
}

/// Returns the errors in a file, in order.
pub fn find<'a>(catalogue: &'a Catalogue, lines: &Lines) -> Vec<Candidate<'a>> {
    let mut candidates: Vec<Candidate> = Vec::new();
    for hit in thin_out(find_hits(catalogue, lines)) {
        let is_part_of_previous = candidates.last().is_some_and(|previous| {
            let is_in_stack = hit.line <= previous.last_line && hit.rank < previous.rank;
            is_in_stack || previous.cause.as_ref().is_some_and(|cause| cause.line == hit.line)
        });
        if !is_part_of_previous {
            candidates.push(read(catalogue, lines, hit));
        }
    }
    candidates
}

fn find_hits<'a>(catalogue: &'a Catalogue, lines: &Lines) -> Vec<Hit<'a>> {
    let mut hits = Vec::new();
    let mut is_in_traceback = vec![false; lines.all.len()];
    let mut continues_harmless_line = false;
    for (index, line) in lines.all.iter().enumerate() {
        if line.text.is_empty() || is_in_traceback[index] {
            continue;
        }
        let matched = first_match(catalogue, lines, index);
        if line.is_top_level() {
            continues_harmless_line = matched.is_some_and(|(_, rank)| rank == Rank::Harmless);
        }
        let Some((entry, mut rank)) = matched else { continue };
        let is_detail = line.indent > 1 && (rank == Rank::Hint || (continues_harmless_line && rank < Rank::Fatal));
        if rank == Rank::Harmless || is_detail || (lines.is_binary && rank < Rank::Fatal) {
            continue;
        }
        let mut traceback = None;
        if matches!(entry, Entry::Line(entry) if entry.python_traceback) {
            let mark = |index: usize| is_in_traceback[index] = true;
            let Some(read) = python::read(lines, index, mark) else { continue };
            let is_wrapper =
                first_match(catalogue, lines, read.message.line).is_some_and(|(_, rank)| rank == Rank::Wrapper);
            rank = if is_wrapper { Rank::Wrapper } else { read.rank };
            traceback = Some(read);
        }
        if rank != Rank::Harmless {
            hits.push(Hit { line: index, entry, rank, traceback });
        }
    }
    hits
}

fn first_match<'a>(catalogue: &'a Catalogue, lines: &Lines, index: usize) -> Option<(&'a Entry, Rank)> {
    let text = lines.text(index);
    catalogue.entries_for(text).find_map(|entry| {
        let rank = entry.rank()?;
        (entry.matches(text) && has_required_sequel(entry, lines, index)).then_some((entry, rank))
    })
}

/// Checks an entry's `followed_by`. A sequel that comes after another such line belongs to that other line.
fn has_required_sequel(entry: &Entry, lines: &Lines, index: usize) -> bool {
    let Entry::Line(line_entry) = entry else { return true };
    let Some(sequel) = &line_entry.followed_by else { return true };
    let next_lines = lines.after(index).take(MAX_MESSAGE_LINES).map(|next| lines.text(next));
    next_lines.take_while(|text| !starts_another(line_entry, text)).any(|text| sequel.is_match(text))
}

fn starts_another(entry: &LineEntry, text: &str) -> bool {
    entry.pattern.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

/// Bounds the work for a file that is full of errors.
fn thin_out(mut hits: Vec<Hit>) -> Vec<Hit> {
    let mut totals = [0; Rank::Scheduler as usize + 1];
    let mut seen = totals;
    for hit in &hits {
        totals[hit.rank as usize] += 1;
    }
    hits.retain(|hit| {
        let rank = hit.rank as usize;
        seen[rank] += 1;
        seen[rank] <= MAX_FIRST_PER_RANK || seen[rank] + MAX_LAST_PER_RANK > totals[rank]
    });
    hits
}

fn read<'a>(catalogue: &'a Catalogue, lines: &Lines, hit: Hit<'a>) -> Candidate<'a> {
    let mut candidate = Candidate {
        entry: hit.entry,
        rank: hit.rank,
        first_line: hit.line,
        last_line: hit.line,
        message: Message { text: lines.text(hit.line).into(), line: hit.line },
        cause: None,
        frame: None,
        class: None,
    };
    let entry = match hit.entry {
        Entry::Line(entry) => entry,
        Entry::Class(class) => return demote_if_survived(Candidate { class: Some(class), ..candidate }, lines),
    };
    if let Some(traceback) = hit.traceback {
        candidate.last_line = traceback.message.line;
        candidate.message = traceback.message;
        candidate.cause = traceback.cause;
        candidate.frame = traceback.frame;
    } else {
        read_message(entry, lines, &mut candidate);
        read_stack(entry, lines, &mut candidate);
    }
    if candidate.rank != Rank::Wrapper {
        candidate.class = catalogue
            .classify(&candidate.message.text)
            .or_else(|| catalogue.classify(&candidate.cause.as_ref()?.text))
            .or_else(|| catalogue.class_named(entry.class.as_ref()?));
    }
    demote_if_survived(candidate, lines)
}

/// Lowers the rank of an error after which the program says that it goes on.
fn demote_if_survived<'a>(mut candidate: Candidate<'a>, lines: &Lines) -> Candidate<'a> {
    let is_traceback = matches!(candidate.entry, Entry::Line(entry) if entry.python_traceback);
    if candidate.rank == Rank::Error || (is_traceback && candidate.rank == Rank::Fatal) {
        let next_line = lines.after(candidate.last_line).find(|next| lines.all[*next].is_top_level());
        if next_line.is_some_and(|next| RECOVERY.is_match(lines.text(next))) {
            candidate.rank = if candidate.rank == Rank::Fatal { Rank::Error } else { Rank::Hint };
        }
    }
    candidate
}

/// Applies the entry's `message` pattern to the first line and the next lines. Indentation becomes one space.
fn read_message(entry: &LineEntry, lines: &Lines, candidate: &mut Candidate) {
    let Some(pattern) = &entry.message else { return };
    let mut block = candidate.message.text.clone();
    for next in lines.after(candidate.first_line).take(MAX_MESSAGE_LINES) {
        let line = &lines.all[next];
        block.push_str(if line.indent > 0 && !line.text.is_empty() { "\n " } else { "\n" });
        block.push_str(&line.text);
    }
    let Some(captures) = pattern.regex().captures(block.as_bytes()) else { return };
    let groups = || captures.iter().skip(1).flatten();
    let Some(end) = groups().map(|group| group.end()).max() else { return };
    candidate.message.text = groups().map(|group| group_text(&block, group).trim()).collect::<Vec<_>>().join(" ");
    let joined_lines = block.as_bytes()[..end].iter().filter(|byte| **byte == b'\n').count();
    if let Some(last_line) = lines.after(candidate.first_line).take(joined_lines).last() {
        candidate.last_line = last_line;
        candidate.message.line = last_line;
    }
}

/// Finds the deepest cause, and the innermost frame in the user's code. Stacks list the innermost frame first.
fn read_stack(entry: &LineEntry, lines: &Lines, candidate: &mut Candidate) {
    if entry.frame.is_none() && entry.cause.is_none() {
        return;
    }
    let first_line = candidate.first_line;
    let frame_at = |index| read_frame(entry.frame.as_ref()?, lines, index);
    candidate.frame = frame_at(first_line);
    if entry.frame_lines_before > 0 && candidate.frame.is_none() {
        candidate.frame = lines.before(first_line).take(entry.frame_lines_before).find_map(frame_at);
    }
    let mut needs_frame = candidate.frame.is_none();
    // The stack of an outer error can follow the stack of its cause, and must not replace the cause's frame.
    let mut needs_heading = true;
    let mut gap = 0;
    for index in lines.after(first_line).take(MAX_STACK_LINES) {
        let text = lines.text(index);
        if let Some(cause) = entry.cause.as_ref().and_then(|pattern| pattern.first_group(text)) {
            candidate.cause = Some(Message { text: complete_cause(entry, lines, cause, index), line: index });
            needs_frame = true;
            needs_heading = true;
        } else if gap >= MAX_STACK_GAP || (index > candidate.last_line && starts_another(entry, text)) {
            break;
        } else if entry.stack_start.as_ref().is_some_and(|heading| heading.is_match(text)) {
            if std::mem::take(&mut needs_heading) {
                candidate.frame = frame_at(index).or(candidate.frame.take());
                needs_frame = true;
            }
        } else if entry.frame.as_ref().is_some_and(|frame| frame.is_match(text)) {
            if needs_frame && let Some(frame) = frame_at(index) {
                candidate.frame = Some(frame);
                needs_frame = false;
            }
        } else {
            gap += usize::from(lines.all[index].is_top_level() && index > candidate.last_line);
            continue;
        }
        candidate.last_line = candidate.last_line.max(index);
        gap = 0;
    }
}

/// Joins the next line to a cause that ends in a colon, unless the next line starts the stack.
fn complete_cause(entry: &LineEntry, lines: &Lines, cause: &str, index: usize) -> String {
    let next_text = lines.after(index).next().map_or("", |next| lines.text(next));
    let is_stack = || entry.frame.iter().chain(&entry.stack_start).any(|pattern| pattern.is_match(next_text));
    if cause.ends_with(':') && !is_stack() { format!("{cause} {next_text}") } else { cause.into() }
}

/// Reads the frame in a line, unless the frame is in a library. A match in which no group takes part is a library's.
pub fn read_frame(pattern: &Pattern, lines: &Lines, index: usize) -> Option<Frame> {
    let text = lines.text(index);
    let captures = pattern.regex().captures(text.as_bytes())?;
    let mut groups = captures.iter().skip(1).flatten().map(|group| group_text(text, group));
    let mut path = groups.next()?;
    let mut number = groups.next()?;
    if path.bytes().all(|byte| byte.is_ascii_digit()) {
        std::mem::swap(&mut path, &mut number);
    }
    let file_name = path.rsplit('/').next()?;
    (!LIBRARY_PATH.is_match(path)).then(|| Frame { location: format!("{file_name}:{number}"), line: index })
}

/// Whether a line says that the program has survived an error.
pub fn tells_of_recovery(text: &str) -> bool {
    RECOVERY.is_match(text)
}
