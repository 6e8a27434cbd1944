//! How much of a period has data.
//!
//! A scheduler is covered from its first stored job until it last reported. A gap in between cannot be told from a time
//! without jobs. Small imports are left out, so that one saved file does not make a well-covered period look incomplete.

use std::ops::Range;

use gridscope_schema::UnixSeconds;

/// A scheduler with less than this share of a period is listed as partly covered.
const FULL_SHARE: f64 = 0.99;
/// The largest share of a period's attempts that the imports which are left out may have together.
const MAX_MINOR_SHARE: f64 = 0.05;

pub struct SchedulerExtent {
    pub origin: String,
    pub covered: Range<UnixSeconds>,
    /// The number of attempts in all of `covered`.
    pub attempts: u64,
    /// Whether an agent reports the scheduler. If so, the time after its last report counts as a gap. The time after
    /// the end of imported files does not.
    pub has_agent: bool,
}

impl SchedulerExtent {
    fn seconds_within(&self, period: &Range<UnixSeconds>) -> f64 {
        (self.covered.end.min(period.end) - self.covered.start.max(period.start)).max(0) as f64
    }

    fn share_of(&self, period: &Range<UnixSeconds>) -> f64 {
        self.seconds_within(period) / (period.end - period.start) as f64
    }

    /// Estimates the number of attempts in a period, as if they were spread evenly.
    fn attempts_within(&self, period: &Range<UnixSeconds>) -> f64 {
        self.attempts as f64 * self.seconds_within(period) / (self.covered.end - self.covered.start).max(1) as f64
    }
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

/// Returns the positions of the smallest imported schedulers that cover only a part of the period, as far as they
/// together have no more than [`MAX_MINOR_SHARE`] of its attempts.
fn minor_imports(schedulers: &[SchedulerExtent], period: &Range<UnixSeconds>) -> Vec<usize> {
    let attempts = Vec::from_iter(schedulers.iter().map(|scheduler| scheduler.attempts_within(period)));
    let mut imports = Vec::from_iter(0..schedulers.len());
    imports.retain(|&position| !schedulers[position].has_agent && schedulers[position].share_of(period) < FULL_SHARE);
    imports.sort_by(|&a, &b| attempts[a].total_cmp(&attempts[b]));
    let mut allowance = MAX_MINOR_SHARE * attempts.iter().sum::<f64>();
    imports.retain(|&position| {
        allowance -= attempts[position];
        allowance >= 0.0
    });
    imports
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
    let minor_imports = minor_imports(schedulers, &(start..end));
    for (position, scheduler) in schedulers.iter().enumerate() {
        let share = scheduler.share_of(&(start..end));
        let is_expected = share > 0.0 || (scheduler.has_agent && scheduler.covered.start < end);
        if !is_expected || minor_imports.contains(&position) {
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
        SchedulerExtent { origin: origin.into(), covered, attempts: 1000, has_agent }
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
    fn a_tiny_import_leaves_coverage_unchanged_and_a_large_one_does_not() {
        let beside_full = |attempts| {
            let import = SchedulerExtent { attempts, ..scheduler("import", 150..160, false) };
            coverage(&[import, scheduler("live", 0..200, true)], &(100..200), 1000)
        };
        assert_eq!(beside_full(3), Coverage { share: Some(1.0), partial: Vec::new(), origins: vec!["live".into()] });
        assert_eq!(beside_full(300).partial, ["import"]);
    }

    #[test]
    fn only_the_part_of_a_period_that_has_passed_counts() {
        let schedulers = [scheduler("live", 0..150, true)];
        assert_eq!(coverage(&schedulers, &(100..200), 150).share, Some(1.0));
        assert_eq!(coverage(&schedulers, &(200..300), 150).share, None);
    }
}
