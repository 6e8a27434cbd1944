//! The aggregated attempts from which suggestions are computed.

use gridscope_schema::attempt::State;
use gridscope_schema::batch::Resource;
use gridscope_schema::facts::Resources;

/// How busy some attempts kept their cores or GPUs.
#[derive(Clone, Copy, Debug)]
pub struct Utilization {
    /// The 95th percentile of the busy fraction.
    pub p95_fraction: f64,
    /// The number of attempts that were measured.
    pub attempts: u64,
}

/// The attempts of a task that have the same request and the same state.
#[derive(Clone, Debug, Default)]
pub struct AttemptGroup {
    pub request: Resources,
    pub state: State,
    pub count: u64,
    /// The time at which the latest attempt was queued.
    pub last_queued: i64,
    /// The sum of the attempts' wall times.
    pub wall_seconds: f64,
    /// The longest run time. A running attempt counts with its time so far.
    pub max_run_seconds: Option<i64>,
    /// The highest peak memory of any attempt.
    pub max_memory_bytes: Option<i64>,
    /// The number of attempts whose peak memory is known.
    pub attempts_with_memory: u64,
    pub cpu_utilization: Option<Utilization>,
    pub gpu_utilization: Option<Utilization>,
    /// Whether the attempts' CPU time and memory are only lower bounds, or are impossible values.
    pub is_incomplete: bool,
}

impl AttemptGroup {
    /// Returns the most memory or time that any attempt used. Other resources have no peak.
    pub(super) fn peak(&self, resource: Resource) -> Option<i64> {
        match resource {
            Resource::Memory => self.max_memory_bytes,
            Resource::Time => self.max_run_seconds,
            _ => None,
        }
    }
}
