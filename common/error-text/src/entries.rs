//! The format of a catalogue file.

use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;
use serde::Deserialize;
use toml::Spanned;

use crate::pattern::Pattern;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogueFile {
    #[serde(default)]
    pub line: Vec<LineEntry>,
    #[serde(default)]
    pub class: Vec<ClassEntry>,
}

/// How much a line says about why the job failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    Harmless,
    /// The line says only that something else has failed.
    Wrapper,
    /// The line may be an error. It counts only near the end of the file.
    Hint,
    /// An error that the job may have survived.
    Error,
    /// An error that ends a program.
    Fatal,
    /// The scheduler ended the job.
    Scheduler,
}

/// A `[[line]]` table: how to recognise one shape of line, and how to read the error that starts there.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineEntry {
    pub name: Spanned<String>,
    /// The line must contain one of these texts, in any case. Only then is `pattern` tried.
    pub contains: Vec<String>,
    pub pattern: Option<Pattern>,
    /// The line must not match this.
    pub unless: Option<Pattern>,
    /// One of the next lines must match this.
    pub followed_by: Option<Pattern>,
    pub rank: Rank,
    /// Matches the line together with the next lines. Its groups are joined to make the error's line.
    pub message: Option<Pattern>,
    /// Matches a later line that gives the underlying error, in its first group.
    pub cause: Option<Pattern>,
    /// Matches a stack frame, with one group for the file and one for the line number.
    pub frame: Option<Pattern>,
    /// Matches the heading of the stack. Frames before the heading count only if none follows.
    pub stack_start: Option<Pattern>,
    /// How many lines before the error may have the frame.
    #[serde(default)]
    pub frame_lines_before: usize,
    /// Whether the line is the first frame of a Python traceback, which has a reader of its own.
    #[serde(default)]
    pub python_traceback: bool,
    /// The name of the class for an error that matches no class by its text.
    pub class: Option<String>,
    pub samples: Vec<String>,
    /// The error's line for the first sample, followed by ` @ ` and the location if there is one.
    pub gives: Option<String>,
}

/// A `[[class]]` table: what one kind of error means.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClassEntry {
    pub name: Spanned<String>,
    /// Empty for a class that only a `[[line]]` refers to.
    #[serde(default)]
    pub contains: Vec<String>,
    pub pattern: Option<Pattern>,
    /// With a rank, a matching line is an error even if no `[[line]]` knows its shape.
    pub rank: Option<Rank>,
    pub meaning: String,
    pub blame: Blame,
    pub advice: String,
    pub resource: Option<Resource>,
    /// The names of the classes, or the ranks `fatal` and `error`, of earlier errors that lead to this error.
    #[serde(default)]
    pub caused_by: Vec<String>,
    /// Whether jobs often survive this error. It then explains only an error of no higher rank that follows at once.
    #[serde(default)]
    pub often_harmless: bool,
    /// Whether the text after the match of `pattern` is left out of the template.
    #[serde(default)]
    pub ignore_rest: bool,
    pub samples: Vec<String>,
}

impl LineEntry {
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        [&self.pattern, &self.unless, &self.followed_by, &self.message, &self.cause, &self.frame, &self.stack_start]
            .into_iter()
            .flatten()
    }
}

impl ClassEntry {
    pub fn name(&self) -> &str {
        self.name.get_ref()
    }
}
