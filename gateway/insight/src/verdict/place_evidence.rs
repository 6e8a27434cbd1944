//! Helpers that verdicts on hosts and verdicts on sites share.

use std::collections::BTreeSet;

use gridscope_runtime::format::counted;

use super::cases::{CaseGroup, PlaceIndex};
use super::classifier::{BACKGROUND_FAILURE_FRACTION, Classifier, format_own_rate, format_rate};
use super::control_group::ControlGroup;
use super::windows::window_around;
use crate::rate::{BAD_FRACTION, FailureRate};
use crate::time::{earliest, format_utc};

/// The fewest successes after the last failure that show that a host or a site works again.
const MIN_RECOVERY_SUCCESSES: f64 = 3.0;

/// What the task's own attempts show about a host or a site that is blamed.
pub(super) struct PlaceEvidence {
    /// A sentence without its full stop, such as "9 of your 10 attempts at A failed with 1, against 0 of 30 elsewhere".
    pub text: String,
    pub has_recovered: bool,
}

impl Classifier<'_> {
    /// Compares the task's attempts on a host or at a site with its other attempts.
    ///
    /// `label` names the place, as in "at CERN". `blamed_buckets` has the times of the failures that it is blamed for.
    pub fn place_evidence(
        &self,
        group: &CaseGroup,
        label: &str,
        is_here: &dyn Fn(PlaceIndex) -> bool,
        blamed_buckets: &BTreeSet<i64>,
    ) -> PlaceEvidence {
        let first_bucket = blamed_buckets.first().copied().unwrap_or(0);
        let last_bucket = blamed_buckets.last().copied().unwrap_or(0);
        let period = first_bucket..=last_bucket;

        let blamed = self.attempt_rate(group, &|place, bucket| is_here(place) && blamed_buckets.contains(&bucket));
        let in_period = self.attempt_rate(group, &|place, bucket| is_here(place) && period.contains(&bucket));
        let at_other_times = self.attempt_rate(group, &|place, bucket| is_here(place) && !period.contains(&bucket));
        let elsewhere = self.attempt_rate(group, &|place, _| !is_here(place));

        let here = FailureRate { failed: blamed.failed, ended: in_period.ended };
        let hours = if at_other_times.ended > 0.0 { " in those hours" } else { "" };
        let comparison = if elsewhere.ended > 0.0 {
            format!(", against {} elsewhere", format_rate(elsewhere))
        } else if at_other_times.ended > 0.0 {
            format!(", against {} at other times", format_rate(at_other_times))
        } else {
            String::new()
        };
        let outcome = group.signature.verb_phrase(here.failed);
        let later = self.job_rate(group, &|place, bucket| is_here(place) && bucket > last_bucket);
        PlaceEvidence {
            text: format!("{} {label}{hours} {outcome}{comparison}", format_own_rate(here)),
            has_recovered: later.succeeded() >= MIN_RECOVERY_SUCCESSES && later.fraction() < BAD_FRACTION,
        }
    }
}

/// Returns a clause about the other users who failed in the same place, or an empty string if none failed.
pub(super) fn describe_other_users(others: &ControlGroup) -> String {
    match others.since {
        Some(since) if others.failing_users > 0 => {
            format!(
                "; {} failed there too, since {}",
                counted(others.failing_users as u64, "other user"),
                format_utc(since)
            )
        }
        _ => String::new(),
    }
}

/// Keeps the control group with more failing users for the evidence, with the earlier of the two start times.
pub(super) fn keep_larger_group(largest: &mut ControlGroup, candidate: &ControlGroup) {
    let since = earliest(largest.since, candidate.since);
    if candidate.failing_users > largest.failing_users {
        *largest = candidate.clone();
    }
    largest.since = since;
}

/// Extends the blame to the adjacent time buckets that have failures, if the task does well `elsewhere`.
///
/// A fault begins and ends in the middle of a bucket, and can be too brief in that bucket to be detected.
pub(super) fn with_adjacent_buckets(
    blamed_buckets: &BTreeSet<i64>,
    failure_buckets: &BTreeSet<i64>,
    elsewhere: FailureRate,
) -> BTreeSet<i64> {
    let margin = if elsewhere.fraction() <= BACKGROUND_FAILURE_FRACTION { 1 } else { 0 };
    let is_near_blamed = |bucket: &i64| blamed_buckets.range(window_around(*bucket, margin)).next().is_some();
    failure_buckets.iter().copied().filter(is_near_blamed).collect()
}
