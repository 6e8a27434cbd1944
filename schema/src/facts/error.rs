//! The error that a failed run wrote to its files.

use serde::{Deserialize, Serialize};

use crate::batch::Resource;
use crate::catalogue::Blame;

/// The error of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunError {
    pub signature: ErrorSignature,
    /// The text stays in the job's document. It is in no row, so no search or index can return it.
    pub text: ErrorText,
}

/// The part of an error that has none of the file's text. Runs with the same bug have the same signature.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ErrorSignature {
    /// A hash of the error line and its source location, with numbers, ids, paths and quoted values masked.
    pub template: u32,
    /// `None` if the catalogue does not know the kind of error.
    pub class: Option<ErrorClass>,
}

/// What the catalogue of errors says about one kind of error.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ErrorClass {
    /// The name of the catalogue's entry, such as `python-missing-module`.
    pub name: String,
    /// The cause in a few words, starting in lower case.
    pub meaning: String,
    pub blame: Blame,
    /// What the job's owner should do. The text names no command of any scheduler.
    pub advice: String,
    /// The resource of which the job had too little.
    pub resource: Option<Resource>,
}

/// The text of an error, with tokens, keys and passwords removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ErrorText {
    /// The error in one line.
    pub line: String,
    /// The place in the job's own source code, such as `fit.jl:88`.
    pub location: Option<String>,
    /// The values in `line` that its template masks, in order.
    pub values: Vec<String>,
    /// A few lines of the file around the error.
    pub excerpt: Vec<String>,
    /// The path of the file.
    pub file: String,
}
