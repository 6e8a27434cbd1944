//! The state of the index that one request reads.

use gridscope_runtime::clock;
use gridscope_schema::time::Watermarks;

use crate::heartbeats::SchedulerStatus;

#[derive(Clone, Debug, Default)]
pub struct IndexSnapshot {
    /// Changes whenever a query's result may have changed, so it is part of every cache key.
    pub generation: u64,
    /// False while the index is being rebuilt, when results may lack jobs.
    pub is_complete: bool,
    /// About how much of a rebuild is done, from 0 to 1. `None` if no rebuild has reported any progress.
    pub rebuilt_fraction: Option<f64>,
    /// Each scheduler's last heartbeat. A heartbeat appears here only once the jobs sent before it are searchable.
    pub schedulers: Vec<SchedulerStatus>,
}

impl IndexSnapshot {
    /// Returns the time at which each scheduler last reported.
    pub fn watermarks(&self) -> Watermarks {
        let now = clock::now();
        let mut watermarks = Watermarks::new();
        for status in &self.schedulers {
            if let Some(as_of) = status.as_of(now) {
                let key = (status.origin.clone(), status.heartbeat.scheduler.clone());
                let watermark = watermarks.entry(key).or_insert(as_of);
                *watermark = as_of.max(*watermark);
            }
        }
        watermarks
    }
}
