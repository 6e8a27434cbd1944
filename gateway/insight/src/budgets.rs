//! Says when a project's budget will run out.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::time::{HOUR, start_of_hour};

/// The rate of use is the mean over this time, which evens out weekends.
const RATE_WINDOW_SECONDS: i64 = 14 * 24 * HOUR;

/// Returns the start of the time over which the rate of use is measured. It is on the hour, as summaries are.
pub fn rate_window_start(period: &Range<UnixSeconds>, now: UnixSeconds) -> UnixSeconds {
    start_of_hour(now - RATE_WINDOW_SECONDS).max(period.start)
}

/// Returns the amount that is used in a day, or `None` outside the budget's period and in its first hour.
pub fn daily_rate(period: &Range<UnixSeconds>, now: UnixSeconds, used_in_window: f64) -> Option<f64> {
    let seconds = now - rate_window_start(period, now);
    (period.contains(&now) && seconds >= HOUR).then(|| used_in_window * (24 * HOUR) as f64 / seconds as f64)
}

/// Returns when the rest will be used up at this rate, or `None` if it is used up already or lasts for the period.
pub fn runs_out_at(period: &Range<UnixSeconds>, now: UnixSeconds, left: f64, daily_rate: f64) -> Option<UnixSeconds> {
    let at = now as f64 + left / daily_rate * (24 * HOUR) as f64;
    (left > 0.0 && at < period.end.min(PLAUSIBLE_DATES.end) as f64).then_some(at as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * HOUR;

    #[test]
    fn the_rate_is_that_of_the_last_two_weeks_or_of_a_younger_budgets_whole_life() {
        let period = 100 * DAY..200 * DAY;
        assert_eq!(daily_rate(&period, 150 * DAY, 140.0), Some(10.0));
        assert_eq!(daily_rate(&period, 102 * DAY, 140.0), Some(70.0));
        for now in [99 * DAY, 100 * DAY + 60, 200 * DAY] {
            assert_eq!(daily_rate(&period, now, 140.0), None);
        }
    }

    #[test]
    fn a_budget_runs_out_only_within_its_period() {
        let period = 100 * DAY..200 * DAY;
        assert_eq!(runs_out_at(&period, 150 * DAY, 100.0, 10.0), Some(160 * DAY));
        for (left, rate) in [(600.0, 10.0), (100.0, 0.0), (0.0, 0.0), (-5.0, 10.0)] {
            assert_eq!(runs_out_at(&period, 150 * DAY, left, rate), None);
        }
    }
}
