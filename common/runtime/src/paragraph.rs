//! Wraps paragraphs for a terminal.

use crate::text::for_terminal;

const PARAGRAPH_WIDTH: usize = 100;

/// Returns `prefix` and `text` as one paragraph, whose later lines are indented by the width of `prefix`.
/// A command in backquotes stays on one line, and control characters are escaped.
pub fn wrapped(prefix: &str, text: &str) -> String {
    let text = for_terminal(text);
    let mut is_quoted = false;
    let words = text.split(|character| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted
    });

    let indent = prefix.chars().count();
    let mut out = prefix.to_owned();
    let mut line_width = indent;
    for word in words {
        let word_width = word.chars().count();
        let line_has_words = line_width > indent;
        if line_has_words && line_width + word_width >= PARAGRAPH_WIDTH {
            out += &format!("\n{:indent$}", "");
            line_width = indent;
        } else if line_has_words {
            out.push(' ');
            line_width += 1;
        }
        out += word;
        line_width += word_width;
    }
    out + "\n"
}
