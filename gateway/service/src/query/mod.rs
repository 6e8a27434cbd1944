//! The only way from a request to the jobs in the store.
//!
//! A [`QueryContext`] adds the caller's scope to every query, and caches results under that scope. There are two
//! exceptions. [`AnonymousQueries`] can count everyone's jobs and cannot return a name. `pilots` reads everyone's jobs
//! to find the hours with payloads, and returns only a filter.

pub mod anonymous;
mod budget;
mod context;
mod engine;
mod pilots;
mod scoped;

pub use self::anonymous::AnonymousQueries;
pub use self::context::QueryContext;
pub use self::engine::QueryEngine;
pub use self::scoped::{CallerScope, PilotUsage, ScopedQueries};
