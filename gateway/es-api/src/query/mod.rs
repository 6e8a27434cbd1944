//! Parses the two query languages, the JSON [`dsl`] and [`lucene`] query strings, into a [`Condition`].
//!
//! `tests/fuzz/targets/lucene.rs` includes this module and the modules that it uses by their paths.

mod condition;
mod context;
pub mod dsl;
pub mod lucene;

pub use self::condition::{Condition, TextMatcher};
pub use self::context::ParseContext;
