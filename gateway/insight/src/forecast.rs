//! Estimates when a task will finish, assuming that it keeps the slots that it has now.

/// The fewest successful jobs from which the wall time of the other jobs is estimated.
const MIN_SUCCEEDED_JOBS: u64 = 5;

/// The job counts and times from which a task's finish is estimated.
pub struct TaskPace {
    /// The number of jobs that have succeeded.
    pub succeeded: u64,
    /// The mean wall time of the successful jobs.
    pub mean_seconds: f64,
    /// The 95th percentile of the successful jobs' wall times.
    pub p95_seconds: f64,
    /// The number of jobs that are running.
    pub running: u64,
    /// The mean time for which the running jobs have run.
    pub mean_age_seconds: f64,
    /// The time for which the most recently started job has run.
    pub min_age_seconds: f64,
    /// The number of jobs that are pending, waiting for a retry, or not yet submitted.
    pub waiting: u64,
}

impl TaskPace {
    /// Returns the time until the last job ends, or `None` if too few jobs have succeeded or none is running.
    pub fn seconds_left(&self) -> Option<i64> {
        if self.succeeded < MIN_SUCCEEDED_JOBS || self.running == 0 {
            return None;
        }
        // A job that has already run longer than the others is not necessarily about to end.
        let min_seconds = self.mean_seconds / 10.0;
        let seconds = if self.waiting == 0 {
            self.p95_seconds - self.min_age_seconds
        } else {
            let seconds_until_slots_free = (self.mean_seconds - self.mean_age_seconds).max(min_seconds);
            let waves_before_last = (self.waiting as f64 / self.running as f64 - 0.5).max(0.0);
            seconds_until_slots_free + waves_before_last * self.mean_seconds + self.p95_seconds
        };
        Some(seconds.max(min_seconds) as i64)
    }
}
