//! What callers may read of nodes and their metrics. [`crate::series`] stores the metrics, with no scope.

pub mod attempt;
pub mod cluster;
pub mod nodes;
pub mod series;
pub mod visibility;
