//! What the incident detectors and the notifier share: isolation of failures, and how far the clock can be trusted.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures_util::FutureExt;
use gridscope_schema::UnixSeconds;

/// The largest difference between the wall clock and the monotonic clock that does not count as a jump.
const MAX_CLOCK_DRIFT_SECONDS: i64 = 300;
const SETTLING_PERIODS: i64 = 10;
const TRUSTED_AFTER_SECONDS: i64 = 3600;

/// One run of a periodic background task.
#[derive(Clone, Copy)]
pub struct Tick {
    pub period_seconds: i64,
    /// The time since the gateway started, or since its clock last jumped.
    pub steady_seconds: i64,
}

impl Tick {
    /// Whether agents have had time to report since the start or the last jump of the clock.
    pub fn is_settled(self) -> bool {
        self.steady_seconds >= SETTLING_PERIODS * self.period_seconds
    }

    /// Whether the clock has run evenly for so long that records may be deleted for their age.
    pub fn is_clock_trusted(self) -> bool {
        self.steady_seconds >= TRUSTED_AFTER_SECONDS
    }
}

/// Detects jumps of the wall clock.
pub struct ClockWatch {
    steady_since: Instant,
    last_instant: Instant,
    last_wall: UnixSeconds,
}

impl ClockWatch {
    pub fn new(instant: Instant, wall: UnixSeconds) -> ClockWatch {
        ClockWatch { steady_since: instant, last_instant: instant, last_wall: wall }
    }

    /// Takes the current time of both clocks, and returns the seconds since the last jump.
    pub fn steady_seconds(&mut self, instant: Instant, wall: UnixSeconds) -> i64 {
        let elapsed = instant.duration_since(self.last_instant).as_secs() as i64;
        if (wall - self.last_wall - elapsed).abs() > MAX_CLOCK_DRIFT_SECONDS {
            self.steady_since = instant;
        }
        self.last_instant = instant;
        self.last_wall = wall;
        instant.duration_since(self.steady_since).as_secs() as i64
    }
}

/// Runs one of several independent pieces of work. An error or a panic becomes a message, and stops no other piece.
pub async fn isolated<T, E: Display>(work: impl Future<Output = Result<T, E>>) -> Result<T, String> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("an internal error, which the gateway's log shows".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_counts_as_steady_only_from_its_last_jump() {
        let start = Instant::now();
        let mut clock = ClockWatch::new(start, 1000);
        let times = [(30, 1031), (60, 1060 + 30 * 86_400), (90, 1090), (120, 1120)];
        let steady = times.map(|(seconds, wall)| clock.steady_seconds(start + Duration::from_secs(seconds), wall));
        assert_eq!(steady, [30, 0, 0, 30]);
    }

    #[tokio::test]
    async fn a_panic_in_isolated_work_is_an_error() {
        let index = |place: usize| async move { Ok::<_, String>([7][place]) };
        assert!(isolated(index(1)).await.is_err());
        assert_eq!(isolated(index(0)).await, Ok(7));
    }
}
