//! Rules that check how well an attempt used its resources.
//!
//! Rules are data: TOML with ClassAd expressions, as in `rules/built-in.toml`. `docs/rules.md` describes the format.

mod file;
mod formula;
mod inputs;
mod literals;
mod rule;
mod rule_set;
mod run_statistics;
mod scope;
mod template;
#[cfg(test)]
mod tests;

pub use self::file::{File, LARGEST_FILE};
pub use self::inputs::Job;
pub use self::rule::{Flag, Outcome, Rule, waste};
pub use self::rule_set::{BUILT_IN_TEXT, Rules};
pub use self::run_statistics::Measures;
