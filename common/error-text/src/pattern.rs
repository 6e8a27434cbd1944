//! Regular expressions that are compiled at their first use, as one file needs only a few of the catalogue's.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::bytes::{Match, Regex, RegexBuilder};
use serde::Deserialize;

/// A regular expression with ASCII classes, which compile many times faster than Unicode classes.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    source: Cow<'static, str>,
    compiled: OnceLock<Regex>,
}

impl From<String> for Pattern {
    fn from(source: String) -> Pattern {
        Pattern { source: source.into(), compiled: OnceLock::new() }
    }
}

impl Pattern {
    pub const fn new(source: &'static str) -> Pattern {
        Pattern { source: Cow::Borrowed(source), compiled: OnceLock::new() }
    }

    fn compile(&self) -> Result<Regex, regex::Error> {
        RegexBuilder::new(&self.source).unicode(false).build()
    }

    /// Returns what is wrong with the expression, if anything.
    pub fn check(&self) -> Result<(), String> {
        let regex = self.compile().map_err(|error| error.to_string())?;
        _ = self.compiled.set(regex);
        Ok(())
    }

    pub fn regex(&self) -> &Regex {
        self.compiled
            .get_or_init(|| self.compile().expect("tests check built-in patterns, and loading checks a site's"))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }

    /// Returns the offset at which the first match ends.
    pub fn match_end(&self, text: &str) -> Option<usize> {
        self.regex().find(text.as_bytes()).map(|found| found.end()).filter(|end| text.is_char_boundary(*end))
    }

    /// Returns the first group that takes part in the first match.
    pub fn first_group<'a>(&self, text: &'a str) -> Option<&'a str> {
        let captures = self.regex().captures(text.as_bytes())?;
        captures.iter().skip(1).flatten().next().map(|group| group_text(text, group))
    }
}

/// Returns the part of `text` that a group matched, or nothing if the group splits a character.
pub fn group_text<'a>(text: &'a str, group: Match) -> &'a str {
    text.get(group.range()).unwrap_or_default()
}
