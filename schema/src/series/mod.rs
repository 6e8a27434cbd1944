//! Time series of samples from nodes.
//!
//! These types are stored by position. Follow the rules in [`crate::facts`] when changing them.

mod chunk;
mod combining;
mod nodes;
mod packing;
mod storage;
mod time_series;

pub use self::chunk::{Chunk, Event, EventKind, JobAssignment, MAX_EVENTS, MAX_SERIES, PROCESS_PREFIX};
pub use self::combining::combine_series;
pub use self::nodes::{ArchivedSeries, Hardware, HostSamples, NodeList, NodeState};
pub use self::storage::{HostHour, from_bytes, key, keys_under, time_key, to_bytes};
pub use self::time_series::{Part, TimeSeries, TimeSeriesKey};
use crate::UnixSeconds;

/// A sample: a time and a value. `None` is a gap, where a sample was due but was missing or impossible.
pub type Point = (UnixSeconds, Option<f64>);

/// The names by which nodes identify jobs: `slurm:RAW_ID`, or `htcondor:SCHEDD#ID`.
pub mod job_tag {
    pub fn slurm(raw_id: &str) -> String {
        format!("slurm:{raw_id}")
    }

    pub fn htcondor(schedd: &str, scheduler_id: &str) -> String {
        format!("htcondor:{schedd}#{scheduler_id}")
    }
}
