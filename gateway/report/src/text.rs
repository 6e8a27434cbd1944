//! Helpers for the words in a report.

/// Characters from this one on, such as Korean, Chinese and Japanese, are taken to be twice as wide as the others.
const FIRST_WIDE_CHARACTER: char = '\u{1100}';

/// Shortens text to `max_width` columns, and marks the cut with an ellipsis.
pub fn truncate_to_width(text: &str, max_width: usize) -> String {
    let mut width = 0;
    for (index, character) in text.char_indices() {
        width += if character >= FIRST_WIDE_CHARACTER { 2 } else { 1 };
        if width > max_width {
            return format!("{}…", &text[..index]);
        }
    }
    text.into()
}

/// Returns the text with its first letter in upper case.
pub fn capitalize(text: &str) -> String {
    let mut characters = text.chars();
    match characters.next() {
        Some(first) => first.to_uppercase().chain(characters).collect(),
        None => String::new(),
    }
}

pub fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}
