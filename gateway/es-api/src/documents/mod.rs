//! Selects and groups the documents of an index.
//!
//! The documents of the jobs, attempts and holds indexes are rows in the store, which filters and groups them. The
//! documents of the other indexes are intervals, which are computed for each search and then handled in memory.
//!
//! All data is read through a [`QueryContext`](gridscope_service::query::QueryContext), so the caller's scope applies
//! to every count and to every listed value.

mod grouping;
mod hourly;
mod in_memory;
mod nodes;
mod reader;

pub use self::grouping::{Bucketing, Group, GroupKey, Grouping, Groups, Measure, Statistic};
pub use self::hourly::Resolution;
pub use self::reader::{IndexReader, Selection};
