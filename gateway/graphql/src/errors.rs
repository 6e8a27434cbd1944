//! The errors that jobs wrote to their files.

use async_graphql::{ID, InputObject, SimpleObject};
use gridscope_schema::facts;
use gridscope_service::diagnosis::errors::CallerErrors;

use crate::advice::Resource;
use crate::scalars::Blame;

/// The error that an attempt wrote to its files, with tokens, keys and passwords removed.
#[derive(SimpleObject)]
pub struct JobError {
    /// The error in one line.
    line: String,
    /// The place in the job's own source code, such as `fit.jl:88`. Null if unknown.
    location: Option<String>,
    /// A few lines of the file around the error.
    excerpt: Vec<String>,
    /// The path of the file. Empty if the error comes from the job's ad.
    file: String,
}

impl From<facts::ErrorText> for JobError {
    fn from(text: facts::ErrorText) -> Self {
        JobError { line: text.line, location: text.location, excerpt: text.excerpt, file: text.file }
    }
}

/// Attempts in whose files the caller has found the same error. The group has none of the files' text, and is not stored.
#[derive(InputObject)]
pub struct ErrorGroup {
    /// Any number that no other group has. The group's causes return it as `errorTemplate`.
    template: u32,
    /// The kind of error. Null if the kind is unknown.
    class: Option<ErrorClass>,
    /// The `id` of each attempt.
    attempts: Vec<ID>,
}

/// What a catalogue of errors says about one kind of error.
#[derive(InputObject)]
struct ErrorClass {
    /// The name of the catalogue's entry.
    name: String,
    /// The cause, in a few words.
    meaning: String,
    /// Whose fault such an error is.
    blame: Blame,
    /// What to do about such an error.
    advice: String,
    /// The resource of which the job had too little. Null for any other error.
    resource: Option<Resource>,
}

pub fn caller_errors(groups: Vec<ErrorGroup>) -> CallerErrors {
    let mut errors = CallerErrors::default();
    for group in groups {
        let class = group.class.map(|class| facts::ErrorClass {
            name: class.name,
            meaning: class.meaning,
            blame: class.blame.into(),
            advice: class.advice,
            resource: class.resource.map(Into::into),
        });
        let attempt_ids = group.attempts.into_iter().map(|id| id.0).collect();
        errors.add(facts::ErrorSignature { template: group.template, class }, attempt_ids);
    }
    errors
}
