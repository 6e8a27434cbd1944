//! Limits how often a scheduler's tool is run: for at most a tenth of the time, and less often while the tool fails.

use std::time::{Duration, Instant};

use gridscope_runtime::backoff::Backoff;

const MAX_BACKOFF: Duration = Duration::from_secs(600);
/// The number of failures in a row after which the interval stops doubling.
const MAX_DOUBLINGS: u32 = 8;

/// The schedule of one tool.
#[derive(Default)]
pub struct Pace {
    /// When the last run ended.
    last_run: Option<Instant>,
    /// How long the last run took.
    pub last_duration: Duration,
    consecutive_failures: u32,
}

impl Pace {
    /// Returns the time to wait after the last run.
    fn delay(&self, interval: Duration) -> Duration {
        let backoff = Backoff { first: interval, max: MAX_BACKOFF };
        let after_failures = backoff.delay(self.consecutive_failures.min(MAX_DOUBLINGS));
        after_failures.max(interval).max(self.last_duration * 9)
    }

    /// Returns whether the tool should run now. `interval` is the wait between runs while the tool is fast and works.
    pub fn is_due(&self, interval: Duration) -> bool {
        self.last_run.is_none_or(|last_run| last_run.elapsed() >= self.delay(interval))
    }

    pub fn is_failing(&self) -> bool {
        self.consecutive_failures > 0
    }

    /// Records a run that has just ended.
    pub fn record_run(&mut self, duration: Duration, succeeded: bool) {
        self.last_run = Some(Instant::now());
        self.last_duration = duration;
        self.consecutive_failures = if succeeded { 0 } else { self.consecutive_failures + 1 };
    }

    /// Makes the next run due now, unless the tool is failing.
    pub fn make_due(&mut self) {
        if !self.is_failing() {
            self.last_run = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delay_seconds(interval_seconds: u64, consecutive_failures: u32) -> u64 {
        let pace = Pace { consecutive_failures, ..Pace::default() };
        pace.delay(Duration::from_secs(interval_seconds)).as_secs()
    }

    #[test]
    fn failures_double_the_delay_within_its_limits() {
        assert_eq!([0, 1, 4, 5].map(|failures| delay_seconds(30, failures)), [30, 60, 480, 600]);
        assert_eq!(delay_seconds(1, 20), 256);
        assert_eq!(delay_seconds(3600, 3), 3600);
    }
}
