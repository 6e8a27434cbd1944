//! Reads a Python traceback, which unlike other stacks has its message and its innermost frame last.

use crate::candidates::{Frame, Message, read_frame, tells_of_recovery};
use crate::entries::Rank;
use crate::lines::Lines;
use crate::pattern::Pattern;

/// How many lines of other programs or threads may interrupt a traceback.
const MAX_FOREIGN_LINES: usize = 4;
const MAX_JOINED_LINES: usize = 2;

static FRAME: Pattern = Pattern::new(r#"^File "([^"]+)", line (\d+)"#);
/// The outermost frame of an exception that nothing has caught. A logged traceback starts where it was caught.
static OUTERMOST_FRAME: Pattern = Pattern::new(r", in (?:<module>|_run_module_as_main)$|, line \d+$");
static EXCEPTION: Pattern =
    Pattern::new(r"^[\w.<>]*(?:Error|Exception|Interrupt|Exit|Iteration|Warning|error|Group)(?:\([\w.]+\))?(?::|$)");
/// An exception of any name. It is accepted only directly after the frames.
static UNUSUAL_EXCEPTION: Pattern = Pattern::new(r"^(?:[\w.<>]+\.\w+|[A-Z]+[a-z]\w*)(?::|$)");
/// What Python and its loggers print before a traceback that does not end the program.
static IGNORED: Pattern =
    Pattern::new(r"^Exception ignored|^--- Logging error|^Error in (?:atexit|sys\.exit)|^Call stack:");
static WARNING: Pattern = Pattern::new(r"\b(?:WARN(?:ING)?|DEBUG)\b");

pub struct Traceback {
    pub rank: Rank,
    pub message: Message,
    /// The first exception of a chain.
    pub cause: Option<Message>,
    pub frame: Option<Frame>,
}

/// One exception of a chain.
struct Exception {
    message: Message,
    frame: Option<Frame>,
    is_uncaught: bool,
}

/// Reads the chain of tracebacks whose first frame is at `first_frame`. Calls `mark` with each line that it has used.
pub fn read(lines: &Lines, first_frame: usize, mut mark: impl FnMut(usize)) -> Option<Traceback> {
    let mut last = read_exception(lines, first_frame, &mut mark)?;
    let mut cause = None;
    while let Some((link, next_frame)) = find_link(lines, last.message.line) {
        let Some(mut next) = read_exception(lines, next_frame, &mut mark) else { break };
        mark(link);
        mark(next_frame);
        // An exception that is raised during the handling of another may be a bug in the handler.
        let is_direct_cause = lines.text(link).starts_with("The above");
        next.frame = if is_direct_cause { last.frame.or(next.frame) } else { next.frame.or(last.frame) };
        cause.get_or_insert(last.message);
        last = next;
    }
    let mut preceding = lines.before(first_frame).map(|index| lines.text(index));
    let introduction = preceding.find(|text| !text.starts_with("Traceback (")).unwrap_or_default();
    let rank = if IGNORED.is_match(introduction) {
        Rank::Harmless
    } else if last.is_uncaught {
        Rank::Fatal
    } else if WARNING.is_match(introduction) || tells_of_recovery(introduction) {
        Rank::Harmless
    } else {
        Rank::Error
    };
    Some(Traceback { rank, message: last.message, cause, frame: last.frame })
}

fn read_exception(lines: &Lines, first_frame: usize, mark: &mut impl FnMut(usize)) -> Option<Exception> {
    let frame_indent = lines.all[first_frame].indent.max(1);
    let mut stack_lines = vec![first_frame];
    let mut foreign_lines = 0;
    for index in lines.after(first_frame) {
        let line = &lines.all[index];
        if line.indent >= frame_indent || line.text.is_empty() {
            mark(index);
            stack_lines.push(index);
            foreign_lines = 0;
        } else if EXCEPTION.is_match(&line.text) || (foreign_lines == 0 && UNUSUAL_EXCEPTION.is_match(&line.text)) {
            mark(index);
            return Some(Exception {
                message: read_message(lines, index, mark),
                frame: stack_lines.into_iter().rev().find_map(|index| read_frame(&FRAME, lines, index)),
                is_uncaught: OUTERMOST_FRAME.is_match(lines.text(first_frame)),
            });
        } else {
            foreign_lines += 1;
            if foreign_lines > MAX_FOREIGN_LINES {
                break;
            }
        }
    }
    None
}

/// Joins the next lines to the exception's line where they clearly continue it.
fn read_message(lines: &Lines, index: usize, mark: &mut impl FnMut(usize)) -> Message {
    let mut text = lines.text(index).to_owned();
    let next_lines = lines.after(index).take(2 * MAX_JOINED_LINES).filter(|next| !lines.text(*next).is_empty());
    for next in next_lines.take(MAX_JOINED_LINES) {
        let next_text = lines.text(next);
        let continues = text.ends_with([':', ',']) || lines.all[next].indent > lines.all[index].indent + 1;
        if !continues
            || next_text.contains("Traceback (")
            || next_text.starts_with(['=', '+'])
            || FRAME.is_match(next_text)
        {
            break;
        }
        mark(next);
        text = format!("{text} {next_text}");
    }
    Message { text, line: index }
}

/// Finds the sentence that links an exception to the next one of its chain, and that exception's first frame.
fn find_link(lines: &Lines, message_line: usize) -> Option<(usize, usize)> {
    let is_link = |text: &str| text.starts_with("The above exception was") || text.starts_with("During handling of");
    let mut next_lines = lines.after(message_line).take(12).take_while(|index| !FRAME.is_match(lines.text(*index)));
    let link = next_lines.find(|index| is_link(lines.text(*index)))?;
    let next_frame = lines.after(link).take(4).find(|index| FRAME.is_match(lines.text(*index)))?;
    Some((link, next_frame))
}
