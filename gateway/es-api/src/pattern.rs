//! Lucene's wildcards and regular expressions. Both match the whole of a value.

use regex::{Regex, RegexBuilder};

use crate::problem::{Problem, Result};

const LONGEST: usize = 1000;

fn compile(given: &str, translated: &str) -> Result<Regex> {
    if given.len() > LONGEST {
        return Err(Problem::wrong(format!("a pattern may be at most {LONGEST} bytes long")));
    }
    let build = |text: &str| RegexBuilder::new(text).dot_matches_new_line(true).size_limit(1 << 20).build();
    // It has to stand alone too, so that `a)|(b` cannot undo the brackets.
    build(translated).and_then(|_| build(&format!("^(?:{translated})$"))).map_err(|error| {
        let cause = error.to_string();
        Problem::wrong(format!("the pattern {given:?} cannot be read: {}", cause.lines().last().unwrap_or_default()))
    })
}

fn literal(character: char) -> String {
    regex::escape(&character.to_string())
}

pub fn wildcard(given: &str) -> Result<Regex> {
    let (mut translated, mut characters) = (String::new(), given.chars());
    while let Some(character) = characters.next() {
        translated += &match character {
            '*' => ".*".into(),
            '?' => ".".into(),
            '\\' => literal(characters.next().unwrap_or('\\')),
            other => literal(other),
        };
    }
    compile(given, &translated)
}

pub fn regular(given: &str) -> Result<Regex> {
    let (mut translated, mut characters, mut in_class) = (String::new(), given.chars().peekable(), false);
    while let Some(character) = characters.next() {
        translated += &match character {
            '\\' => match characters.next() {
                Some('d') => "[0-9]".into(),
                Some('D') => "[^0-9]".into(),
                Some('w') => "[0-9A-Za-z_]".into(),
                Some('W') => "[^0-9A-Za-z_]".into(),
                Some('s') => "[ \t\n\r]".into(),
                Some('S') => "[^ \t\n\r]".into(),
                Some(other) if !other.is_ascii_alphabetic() => literal(other),
                _ => return Err(Problem::wrong(format!("the pattern {given:?} has a backslash that means nothing"))),
            },
            '[' if !in_class => {
                in_class = true;
                characters.next_if_eq(&'^').map_or("[", |_| "[^").into()
            }
            ']' if in_class => {
                in_class = false;
                "]".into()
            }
            '-' if in_class && characters.peek() != Some(&'-') => "-".into(),
            other if in_class => literal(other),
            '~' | '&' | '<' | '@' | '#' | '"' => {
                return Err(Problem::unsupported(format!(
                    "the operator {character} in a regular expression; \\{character} is the sign itself"
                )));
            }
            '(' if characters.peek() == Some(&'?') => return Err(Problem::unsupported("(? in a regular expression")),
            // Lucene has no lazy repeats: `a+?` is `a*`.
            '?' if translated.ends_with(['+', '}']) => "{0,1}".into(),
            '.' | '?' | '+' | '*' | '|' | '{' | '}' | '(' | ')' | ',' => character.into(),
            other => literal(other),
        };
    }
    compile(given, &translated)
}
