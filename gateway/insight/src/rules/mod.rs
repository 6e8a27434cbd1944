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

pub use self::file::{MAX_FILE_BYTES, ParsedRuleFile};
pub use self::inputs::RuleInput;
pub use self::rule::{Flag, Rule, RuleResult, wasted_hours};
pub use self::rule_set::{BUILT_IN_TEXT, RuleSet};
pub use self::run_statistics::RunStatistics;

/// The name of the built-in rule that finds a memory leak. A leak replaces a job's failure at its memory limit.
pub const LEAK_RULE: &str = "memory-leak";
