//! Finds a failed run's error in its files. `docs/errors.md` describes the method and the catalogue's format.
//!
//! `files` reads a bounded head and tail, and `lines` cleans them. `candidates` matches the lines against the
//! `catalogue`, and `choice` picks the root cause. `run_error` builds the result, with the help of `redaction` and
//! `template`.

mod candidates;
mod catalogue;
mod choice;
mod entries;
mod files;
mod lines;
mod pattern;
mod python;
mod redaction;
mod run_error;
mod search;
mod template;
mod time_limit;
mod variation;

pub use self::catalogue::Catalogue;
pub use self::files::{Access, FileState, ReadError, Tail, read_tail};
pub use self::redaction::redact;
pub use self::search::{FileSearch, RunFile};
pub use self::time_limit::with_time_limit;
pub use self::variation::describe_variation;
