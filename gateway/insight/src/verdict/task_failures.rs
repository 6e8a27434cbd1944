//! Collects a task's failures and holds, and runs the classifier on them.

use std::collections::{BTreeMap, HashMap};

use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{Role, ScriptStage};

use super::cases::{Case, CaseGroup, TaskHistory};
use super::classifier::Classifier;
use super::controls::Controls;
use super::signature::FailureSignature;
use super::verdicts::{AttemptKey, Confidence, TaskVerdicts};
use super::windows::{TimeWindow, WINDOW_MARGINS, time_bucket, widen};
use crate::finding::{self, Finding, FindingKey, FindingKind};
use crate::sizing::Shortages;

/// A summary of the failures at one site, which says what controls to fetch.
#[derive(Default)]
pub struct SiteFailures {
    pub failures: u64,
    /// The time of the first failure.
    pub first: UnixSeconds,
    /// The time of the last failure.
    pub last: UnixSeconds,
    /// The number of failures on each host.
    pub failures_by_host: BTreeMap<String, u64>,
}

impl SiteFailures {
    /// Returns a narrow window around the failures. At a busy site, it has enough attempts for a verdict.
    pub fn narrow_window(&self) -> TimeWindow {
        widen(&(time_bucket(self.first)..=time_bucket(self.last)), WINDOW_MARGINS[2])
    }
}

/// Collects every failed or held attempt of a task, and counts of its successful attempts.
#[derive(Clone, Default)]
pub struct TaskFailures {
    /// The index of each job that has a case, by work id.
    job_indexes: HashMap<String, usize>,
    groups: BTreeMap<FindingKey, CaseGroup>,
    history: TaskHistory,
    pub shortages: Shortages,
}

impl TaskFailures {
    pub fn add_successes(&mut self, site: Option<&str>, host: Option<&str>, at: UnixSeconds, count: u64) {
        let place = self.history.intern_place(site, host);
        self.history.successes.add(place, at, count as f64);
    }

    /// Adds an attempt's failures and holds. Managers and CRAB's probe jobs are skipped.
    pub fn add(&mut self, attempt: &Attempt) {
        self.add_cases(attempt, true);
    }

    /// Adds an ended attempt of another of the owner's jobs, which has the same shape as the task's jobs.
    pub fn add_similar(&mut self, attempt: &Attempt) {
        self.history.similar_jobs += u64::from(attempt.is_last);
        if attempt.state == State::Succeeded {
            self.add_successes(attempt.site.as_deref(), attempt.host.as_deref(), attempt.updated, 1);
        } else {
            self.add_cases(attempt, false);
        }
    }

    fn add_cases(&mut self, attempt: &Attempt, is_own: bool) {
        if matches!(attempt.description.role, Role::Manager | Role::Probe) {
            return;
        }
        let mut has_uncounted_failure = attempt.state.is_wasted();
        for finding in finding::of_attempt(attempt) {
            if is_own {
                self.shortages.add(attempt, &finding);
            }
            if !needs_verdict(attempt, &finding) {
                continue;
            }
            let case = self.new_case(attempt, &finding);
            let group = self.groups.entry(finding.key()).or_insert_with(|| new_group(attempt, &finding));
            // An attempt that was held several times for the same reason is one case.
            if group.cases.last().is_some_and(|last| last.attempt == case.attempt) {
                continue;
            }
            if has_uncounted_failure {
                self.history.failures.add(case.place, case.at, 1.0);
                has_uncounted_failure = false;
            }
            group.cases.push(case);
        }
    }

    fn new_case(&mut self, attempt: &Attempt, finding: &Finding) -> Case {
        let site = if finding.happened_at_site() { attempt.site.as_deref() } else { None };
        let next_index = self.job_indexes.len();
        let job = *self.job_indexes.entry(attempt.work_id().into()).or_insert(next_index);
        Case {
            attempt: AttemptKey { job, retry: attempt.retry },
            place: self.history.intern_place(site, finding.host.as_deref()),
            at: finding.at.unwrap_or(attempt.updated),
            is_current: finding.is_current,
            is_first_at_site: false,
            is_first_on_host: false,
            verdict_index: None,
        }
    }

    /// Whether the task has no failure or hold that needs a verdict.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether the task's verdicts depend on statistics, as opposed to the scheduler's records and the errors' texts.
    pub fn needs_statistics(&self) -> bool {
        self.groups.values().any(|group| group.needs_controls() && !group.is_blamed_by_error && !group.is_recorded)
    }

    /// Returns the templates of the errors that can be a site's fault.
    pub fn error_templates(&self) -> Vec<u32> {
        let groups = self.groups.values().filter(|group| !group.is_blamed_by_error || group.points_to_place());
        groups.filter_map(|group| group.error_template).collect()
    }

    /// Summarises the failures that need controls, by site. Failures at an unknown site are left out.
    pub fn failures_by_site(&self) -> BTreeMap<String, SiteFailures> {
        let mut by_site: BTreeMap<String, SiteFailures> = BTreeMap::new();
        for case in self.groups.values().filter(|group| group.needs_controls()).flat_map(|group| &group.cases) {
            let place = &self.history.places[case.place];
            if place.site.is_empty() {
                continue;
            }
            let empty_summary = SiteFailures { first: case.at, last: case.at, ..SiteFailures::default() };
            let summary = by_site.entry(place.site.clone()).or_insert(empty_summary);
            summary.failures += 1;
            summary.first = summary.first.min(case.at);
            summary.last = summary.last.max(case.at);
            *summary.failures_by_host.entry(place.host.clone()).or_default() += 1;
        }
        by_site
    }

    /// Gives every case a verdict.
    pub fn classify(self, controls: &Controls) -> TaskVerdicts {
        let TaskFailures { job_indexes, groups, history, .. } = self;
        let mut classifier = Classifier::new(&history, controls);
        let mut all = Vec::new();
        let mut verdict_indexes = BTreeMap::new();
        for (key, mut group) in groups {
            group.sort_and_mark_first_cases(&history.places);
            if group.needs_controls() {
                classifier.blame_hosts(&mut group, &mut all);
                classifier.blame_sites(&mut group, &mut all);
                classifier.blame_places_by_error(&mut group, &mut all);
            }
            classifier.classify_remaining(&mut group, &mut all);
            classifier.note_missing_controls(&group, &mut all);
            verdict_indexes.insert(key, group.verdict_indexes());
        }
        if history.similar_jobs > 0 {
            let jobs = counted(history.similar_jobs, "other job");
            for verdict in all.iter_mut().filter(|verdict| verdict.confidence != Confidence::Recorded) {
                verdict.evidence += &format!(" The counts include your {jobs} of the same shape in those days.");
            }
        }
        let places_with_successes =
            history.successes.by_place.keys().map(|place| history.places[*place].clone()).collect();
        TaskVerdicts { all, places_with_successes, job_indexes, verdict_indexes }
    }
}

/// Whether a finding gets a verdict. Waits, evictions and events that are nobody's fault get none.
fn needs_verdict(attempt: &Attempt, finding: &Finding) -> bool {
    let has_ended_badly =
        matches!(finding.kind, FindingKind::Failure | FindingKind::Removal) && attempt.state.is_wasted();
    finding.is_fault && (finding.kind == FindingKind::Hold || has_ended_badly)
}

fn new_group(attempt: &Attempt, finding: &Finding) -> CaseGroup {
    let signature = match finding.kind {
        FindingKind::Hold => FailureSignature::Hold(finding.code, finding.subcode),
        _ => FailureSignature::Exit(finding.code, finding.signal),
    };
    let has_exit_status = finding.code.is_some() || finding.signal.is_some();
    let is_recorded = finding.kind != FindingKind::Failure
        || !has_exit_status
        || has_lost_node(attempt)
        || attempt.failed_script.is_some_and(|script| script.stage == ScriptStage::Pre || attempt.exit_code == Some(0));
    CaseGroup {
        signature,
        catalogue_blame: finding.blame,
        is_blamed_by_error: finding.is_blamed_by_error,
        error_template: finding.error_template,
        is_recorded: is_recorded && !finding.is_blamed_by_error,
        exceeded_resource: finding.exceeded_resource,
        cases: Vec::new(),
    }
}

/// Whether Slurm reports `NODE_FAIL` for the job or for one of its steps, whatever the exit code is.
fn has_lost_node(attempt: &Attempt) -> bool {
    let is_node_failure = |state: &Option<String>| state.as_deref() == Some("NODE_FAIL");
    is_node_failure(&attempt.keyword) || attempt.accounting.steps.iter().any(|step| is_node_failure(&step.state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_says_when_its_controls_could_not_be_fetched() {
        let mut failures = TaskFailures::default();
        for job in 0..10 {
            failures.add(&Attempt {
                job_id: job.to_string(),
                is_last: true,
                state: State::Failed,
                exit_code: Some(139),
                site: Some("lab".into()),
                ended: Some(1000),
                ..Attempt::default()
            });
        }
        let mentions_missing_controls = |missing_before| {
            let mut controls = Controls::default();
            controls.missing_before.insert("lab".into(), missing_before);
            failures.clone().classify(&controls).all[0].evidence.contains("could not be fetched")
        };
        assert!(mentions_missing_controls(i64::MAX));
        assert!(mentions_missing_controls(1001));
        assert!(!mentions_missing_controls(1000));
    }
}
