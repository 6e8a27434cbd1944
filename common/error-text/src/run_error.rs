//! Turns the chosen candidate into a [`RunError`]. All text is redacted first, and only then cut to its length.

use gridscope_runtime::text::truncate;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::{ErrorClass, ErrorSignature, ErrorText, RunError};

use crate::candidates::Candidate;
use crate::entries::ClassEntry;
use crate::lines::Lines;
use crate::redaction::redact;
use crate::template;

const MAX_LINE_BYTES: usize = 300;
const MAX_LOCATION_BYTES: usize = 100;
const MAX_EXCERPT_LINES: usize = 8;
const MAX_EXCERPT_LINE_BYTES: usize = 200;
const CAUSE_SEPARATOR: &str = "; caused by: ";

pub fn build(candidate: &Candidate, lines: &Lines) -> RunError {
    let message = clean(&candidate.message.text);
    let cause = candidate.cause.as_ref().map(|cause| clean(&cause.text)).filter(|cause| !message.contains(cause));
    let location = candidate.frame.as_ref().map(|frame| truncate(&redact(&frame.location), MAX_LOCATION_BYTES));

    // A fault of the node or the site strikes anywhere in anyone's code.
    let is_anywhere = candidate.class.is_some_and(|class| matches!(class.blame, Blame::Node | Blame::Site));
    let template = template::hash(
        without_ignored_rest(&message, candidate.class),
        cause.as_deref().map(|cause| without_ignored_rest(cause, candidate.class)),
        location.as_deref().filter(|_| !is_anywhere),
    );
    let line = join_and_cut(&message, cause.as_deref());
    let values = template::values(&line);
    RunError {
        signature: ErrorSignature { template, class: candidate.class.map(error_class) },
        text: ErrorText { line, location, values, excerpt: excerpt(candidate, lines), file: String::new() },
    }
}

fn clean(text: &str) -> String {
    redact(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn without_ignored_rest<'a>(text: &'a str, class: Option<&ClassEntry>) -> &'a str {
    let pattern = class.filter(|class| class.ignore_rest).and_then(|class| class.pattern.as_ref());
    &text[..pattern.and_then(|pattern| pattern.match_end(text)).unwrap_or(text.len())]
}

/// Joins an error and its cause. If both are long, each gets half of the line.
fn join_and_cut(message: &str, cause: Option<&str>) -> String {
    let Some(cause) = cause else { return truncate(message, MAX_LINE_BYTES) };
    let room = MAX_LINE_BYTES - CAUSE_SEPARATOR.len();
    let message = truncate(message, room.saturating_sub(cause.len()).max(room / 2));
    let cause = truncate(cause, room.saturating_sub(message.len()));
    format!("{message}{CAUSE_SEPARATOR}{cause}")
}

fn error_class(class: &ClassEntry) -> ErrorClass {
    ErrorClass {
        name: class.name().into(),
        meaning: class.meaning.clone(),
        blame: class.blame,
        advice: class.advice.clone(),
        resource: class.resource,
    }
}

/// Returns the error's own lines and its frame, and then as many of the lines around them as fit.
fn excerpt(candidate: &Candidate, lines: &Lines) -> Vec<String> {
    let message_line = candidate.message.line;
    let mut wanted = vec![candidate.first_line, message_line];
    wanted.extend(candidate.cause.as_ref().map(|cause| cause.line));
    if let Some(frame) = &candidate.frame {
        wanted.push(frame.line);
        // Python prints the source line after the frame, and Julia and Go print the function before the frame.
        let neighbour =
            if frame.line < message_line { lines.after(frame.line).next() } else { lines.before(frame.line).next() };
        wanted.extend(neighbour);
    }
    wanted.extend(lines.before(candidate.first_line).take(1));
    wanted.extend(lines.after(message_line).take(2));
    wanted.extend(lines.before(message_line).take(2));

    let mut indexes = Vec::new();
    for index in wanted {
        if indexes.len() < MAX_EXCERPT_LINES && !indexes.contains(&index) && !lines.text(index).is_empty() {
            indexes.push(index);
        }
    }
    indexes.sort_unstable();
    let mut text = String::new();
    for index in indexes {
        let line = &lines.all[index];
        text.extend([&"        "[..line.indent.min(8)], &line.text, "\n"]);
    }
    // The lines are redacted together, as a secret can be on the line after its name.
    redact(&text).lines().map(|line| truncate(line, MAX_EXCERPT_LINE_BYTES)).collect()
}
