//! Exponential backoff, for everything that gridscope retries.

use std::time::Duration;

/// A delay that doubles with each retry, up to a maximum.
///
/// The caller counts the retries, because some counts are stored and survive a restart.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// Returns the delay before a retry. The first retry is number 0.
    pub fn delay(self, retry: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(retry)).min(self.max)
    }

    /// Returns a random delay between half of [`Backoff::delay`] and all of it, so that clients that failed together
    /// do not retry together.
    pub fn delay_with_jitter(self, retry: u32) -> Duration {
        self.delay(retry).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(10) };

    #[test]
    fn the_delay_doubles_up_to_the_maximum() {
        let seconds = [0, 1, 3, 4, u32::MAX].map(|retry| BACKOFF.delay(retry).as_secs());
        assert_eq!(seconds, [1, 2, 8, 10, 10]);
    }

    #[test]
    fn jitter_takes_off_at_most_half() {
        fastrand::seed(1);
        let delays: Vec<_> = (0..100).map(|_| BACKOFF.delay_with_jitter(3).as_secs_f64()).collect();
        assert!(delays.iter().all(|delay| (4.0..=8.0).contains(delay)));
        assert!(delays.iter().any(|delay| *delay < 5.0) && delays.iter().any(|delay| *delay > 7.0));
    }
}
