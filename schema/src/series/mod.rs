//! Time series of samples from nodes.
//!
//! These types are stored by position. Follow the rules in [`crate::facts`] when changing them.

mod chunk;
mod combining;
mod nodes;
mod packing;
mod storage;
mod time_series;

pub use self::chunk::{Chunk, Event, EventKind, Holding, MAX_EVENTS, MAX_TRACKS};
pub use self::combining::combined;
pub use self::nodes::{Archived, Hardware, NodeList, NodeState, Sample};
pub use self::storage::{Hour, from_bytes, key, keys_under, time_key, to_bytes};
pub use self::time_series::{Part, TimeSeries, TimeSeriesKey};
use crate::UnixSeconds;

/// A sample: a time and a value. `None` is a gap, where a sample was due but was missing or impossible.
pub type Point = (UnixSeconds, Option<f64>);

/// The names by which nodes identify jobs: `slurm:RAW_ID`, or `htcondor:SCHEDD#ID`.
pub mod tag {
    pub fn slurm(raw_id: &str) -> String {
        format!("slurm:{raw_id}")
    }

    pub fn htcondor(schedd: &str, scheduler_id: &str) -> String {
        format!("htcondor:{schedd}#{scheduler_id}")
    }
}
