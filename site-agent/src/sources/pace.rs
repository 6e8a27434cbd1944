//! When a tool may be run again: never for more than a tenth of the time, and less often while it fails.

use std::time::{Duration, Instant};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Pace {
    last: Option<Instant>,
    pub took: Duration,
    failures: u32,
}

impl Pace {
    fn interval(&self, wanted: Duration) -> Duration {
        (wanted * 2u32.pow(self.failures.min(8))).min(LONGEST_BACK_OFF).max(wanted).max(self.took * 9)
    }

    pub fn is_due(&self, wanted: Duration) -> bool {
        self.last.is_none_or(|last| last.elapsed() >= self.interval(wanted))
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn ran(&mut self, took: Duration, succeeded: bool) {
        *self = Pace { last: Some(Instant::now()), took, failures: if succeeded { 0 } else { self.failures + 1 } };
    }

    /// Makes it due now, unless it is failing.
    pub fn hurry(&mut self) {
        self.last = self.last.filter(|_| self.failures > 0);
    }
}
