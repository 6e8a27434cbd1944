//! How much of a period has data.
//!
//! A scheduler is covered from its first stored job until it last reported. A gap in between cannot be told from a time
//! without jobs.

use std::ops::Range;

use gridscope_schema::UnixSeconds;

/// A scheduler with less than this share of a period is listed as partly covered.
const FULL_SHARE: f64 = 0.99;

pub struct SchedulerExtent {
    pub origin: String,
    pub covered: Range<UnixSeconds>,
    /// Whether an agent reports the scheduler. If so, the time after its last report counts as a gap. The time after
    /// the end of imported files does not.
    pub has_agent: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Coverage {
    /// The mean share of the period, up to now, that each scheduler covers. `None` if the period has no start, or lies
    /// in the future.
    pub share: Option<f64>,
    /// The origins with a scheduler that covers only a part of the period.
    pub partial: Vec<String>,
    /// The origin of each scheduler in the mean.
    pub origins: Vec<String>,
}

/// Computes how much of a period the schedulers cover. `schedulers` must be sorted by origin.
pub fn coverage(schedulers: &[SchedulerExtent], period: &Range<UnixSeconds>, now: UnixSeconds) -> Coverage {
    let start = period.start;
    let end = period.end.min(now);
    if start == i64::MIN || start >= end {
        return Coverage::default();
    }
    let mut coverage = Coverage::default();
    let mut sum = 0.0;
    for scheduler in schedulers {
        let overlap = scheduler.covered.end.min(end) - scheduler.covered.start.max(start);
        let share = overlap.max(0) as f64 / (end - start) as f64;
        let is_expected = share > 0.0 || (scheduler.has_agent && scheduler.covered.start < end);
        if !is_expected {
            continue;
        }
        sum += share;
        coverage.origins.push(scheduler.origin.clone());
        if share < FULL_SHARE {
            coverage.partial.push(scheduler.origin.clone());
        }
    }
    coverage.partial.dedup();
    coverage.share = Some(sum / coverage.origins.len().max(1) as f64);
    coverage
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scheduler(origin: &str, covered: Range<UnixSeconds>, has_agent: bool) -> SchedulerExtent {
        SchedulerExtent { origin: origin.into(), covered, has_agent }
    }

    #[test]
    fn a_silent_agent_is_a_gap_and_an_old_import_is_not() {
        let schedulers =
            [scheduler("import", 0..50, false), scheduler("live", 0..200, true), scheduler("silent", 0..50, true)];
        let found = coverage(&schedulers, &(100..200), 1000);
        assert_eq!((found.share, found.partial), (Some(0.5), vec!["silent".into()]));
        assert_eq!(found.origins, ["live", "silent"]);
    }

    #[test]
    fn only_the_part_of_a_period_that_has_passed_counts() {
        let schedulers = [scheduler("live", 0..150, true)];
        assert_eq!(coverage(&schedulers, &(100..200), 150).share, Some(1.0));
        assert_eq!(coverage(&schedulers, &(200..300), 150).share, None);
    }
}
