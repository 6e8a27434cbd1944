//! Translates Lucene's wildcards and regular expressions for the `regex` crate. A pattern must match a whole value.

use regex::{Regex, RegexBuilder};

use crate::error::{EsError, Result};

const MAX_PATTERN_BYTES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Compiles a pattern in which `*` matches any text and `?` matches any one character.
pub fn from_wildcard(pattern: &str) -> Result<Regex> {
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        translated += &match character {
            '*' => ".*".into(),
            '?' => ".".into(),
            '\\' => literal(characters.next().unwrap_or('\\')),
            other => literal(other),
        };
    }
    compile(pattern, &translated)
}

/// Compiles a regular expression in Lucene's syntax.
pub fn from_regexp(pattern: &str) -> Result<Regex> {
    let mut translated = String::new();
    let mut characters = pattern.chars().peekable();
    let mut is_in_class = false;
    while let Some(character) = characters.next() {
        translated += &match character {
            '\\' => characters.next().and_then(translate_escape).ok_or_else(|| {
                EsError::invalid(format!("the pattern {pattern:?} has a backslash that means nothing"))
            })?,
            '[' if !is_in_class => {
                is_in_class = true;
                if characters.next_if_eq(&'^').is_some() { "[^".into() } else { "[".into() }
            }
            ']' if is_in_class => {
                is_in_class = false;
                "]".into()
            }
            // In a class, the `regex` crate would read `--` as a set difference.
            '-' if is_in_class && characters.peek() != Some(&'-') => "-".into(),
            other if is_in_class => literal(other),
            '~' | '&' | '<' | '@' | '#' | '"' => {
                return Err(EsError::unsupported(format!(
                    "the operator {character} in a regular expression; \\{character} is the sign itself"
                )));
            }
            '(' if characters.peek() == Some(&'?') => return Err(EsError::unsupported("(? in a regular expression")),
            // Lucene has no lazy repetition: `a+?` means the same as `a*`.
            '?' if translated.ends_with(['+', '}']) => "{0,1}".into(),
            '.' | '?' | '+' | '*' | '|' | '{' | '}' | '(' | ')' | ',' => character.into(),
            other => literal(other),
        };
    }
    compile(pattern, &translated)
}

/// Translates the character after a backslash. Returns `None` for a letter that names no character class.
fn translate_escape(character: char) -> Option<String> {
    Some(match character {
        'd' => "[0-9]".into(),
        'D' => "[^0-9]".into(),
        'w' => "[0-9A-Za-z_]".into(),
        'W' => "[^0-9A-Za-z_]".into(),
        's' => "[ \t\n\r]".into(),
        'S' => "[^ \t\n\r]".into(),
        letter if letter.is_ascii_alphabetic() => return None,
        other => literal(other),
    })
}

fn literal(character: char) -> String {
    regex::escape(&character.to_string())
}

/// Compiles the translation of the pattern `original`, anchored at both ends.
fn compile(original: &str, translated: &str) -> Result<Regex> {
    if original.len() > MAX_PATTERN_BYTES {
        return Err(EsError::invalid(format!("a pattern may be at most {MAX_PATTERN_BYTES} bytes long")));
    }
    let build = |regex: &str| {
        RegexBuilder::new(regex).dot_matches_new_line(true).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default();
            EsError::invalid(format!("the pattern {original:?} cannot be read: {cause}"))
        })
    };
    // The pattern must also be valid by itself, or `a)|(b` could break out of the anchored group.
    build(translated)?;
    build(&format!("^(?:{translated})$"))
}
