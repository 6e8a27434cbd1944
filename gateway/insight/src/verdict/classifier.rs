//! The state and the helpers that all steps of the classification share.

use std::collections::{BTreeSet, HashMap};

use gridscope_runtime::format::count;

use super::cases::{AttemptFilter, CaseGroup, PlaceIndex, TaskHistory};
use super::controls::Controls;
use super::signature::FailureSignature;
use super::site_statistics::SiteStatistics;
use super::verdicts::{Confidence, Verdict};
use super::windows::TimeWindow;
use crate::rate::FailureRate;

/// The fraction of its jobs that any grid can lose through nobody's fault.
pub(super) const BACKGROUND_FAILURE_FRACTION: f64 = 0.06;

/// Compares a task's failures with the controls. Each step of the method adds its methods in its own module.
pub(super) struct Classifier<'a> {
    pub history: &'a TaskHistory,
    pub controls: &'a Controls,
    statistics_cache: HashMap<(&'a str, TimeWindow, Option<FailureSignature>), SiteStatistics>,
}

impl<'a> Classifier<'a> {
    pub fn new(history: &'a TaskHistory, controls: &'a Controls) -> Self {
        Classifier { history, controls, statistics_cache: HashMap::new() }
    }

    /// Returns the name of a place's site, which is empty if the site is unknown.
    pub fn site_of(&self, place: PlaceIndex) -> &'a str {
        &self.history.places[place].site
    }

    /// Returns the result of `Controls::site_statistics`, from a cache.
    pub fn site_statistics(
        &mut self,
        site: &'a str,
        window: &TimeWindow,
        signature: Option<FailureSignature>,
    ) -> &SiteStatistics {
        self.statistics_cache
            .entry((site, window.clone(), signature))
            .or_insert_with(|| self.controls.site_statistics(site, window, signature))
    }

    /// Returns the rate for statistical tests: the open cases against the successes, with each job once at each site.
    pub fn job_rate(&self, group: &CaseGroup, filter: AttemptFilter) -> FailureRate {
        let first_cases = group.open_cases().filter(|case| case.is_first_at_site);
        let failed = first_cases.filter(|case| filter(case.place, case.bucket())).count() as f64;
        FailureRate { failed, ended: failed + self.history.successes.total(filter) }
    }

    /// Returns the rate to quote as evidence: the open cases against all attempts that ended.
    ///
    /// The task's own pages count attempts in the same way.
    pub fn attempt_rate(&self, group: &CaseGroup, filter: AttemptFilter) -> FailureRate {
        let failed = group.open_cases().filter(|case| filter(case.place, case.bucket())).count() as f64;
        let ended = self.history.successes.total(filter) + self.history.failures.total(filter);
        FailureRate { failed, ended: failed.max(ended) }
    }

    /// Adds a warning to each verdict on a case whose controls could not be fetched, and lowers its confidence.
    pub fn note_missing_controls(&self, group: &CaseGroup, verdicts: &mut [Verdict]) {
        if !group.needs_controls() {
            return;
        }
        let uncovered_cases =
            group.cases.iter().filter(|case| self.controls.is_missing(self.site_of(case.place), case.at));
        let verdict_indexes: BTreeSet<usize> = uncovered_cases.filter_map(|case| case.verdict_index).collect();
        for index in verdict_indexes {
            let verdict = &mut verdicts[index];
            if verdict.confidence == Confidence::Recorded {
                continue;
            }
            verdict.evidence += " Other users' jobs could not be fetched for all or some of these attempts, so a fault of a site or a machine may have been missed.";
            if verdict.confidence == Confidence::Clear {
                verdict.confidence = Confidence::Likely;
            }
        }
    }
}

/// The `AttemptFilter` that selects every attempt.
pub(super) fn all_attempts(_place: PlaceIndex, _bucket: i64) -> bool {
    true
}

/// Formats a rate as `3 of 40`.
pub(super) fn format_rate(rate: FailureRate) -> String {
    format!("{} of {}", count(rate.failed as u64), count(rate.ended as u64))
}

/// Formats the task's own rate as `3 of your 40 attempts`.
pub(super) fn format_own_rate(rate: FailureRate) -> String {
    match (rate.failed as u64, rate.ended as u64) {
        (1, 1) => "Your 1 attempt".into(),
        (2, 2) => "Both of your attempts".into(),
        (failed, ended) if failed == ended => format!("All {} of your attempts", count(ended)),
        (failed, ended) => format!("{} of your {} attempts", count(failed), count(ended)),
    }
}
