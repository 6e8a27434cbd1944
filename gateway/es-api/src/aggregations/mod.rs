//! Aggregations. [`parse`] reads them into a tree of [`Level`]s, and [`run`] computes their results.

mod bucket_limit;
mod formula;
mod histogram;
mod metrics;
mod paths;
mod pipelines;
mod plan;
pub mod resolution;
mod run;
mod terms;

pub use self::plan::{Level, parse};
pub use self::run::run;
