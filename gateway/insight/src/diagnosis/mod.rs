//! The one diagnosis: a ranked list of causes, each with one action.
//!
//! The scheduler's records, the programs' errors, the verdicts, the suggested requests, the rules and the anomaly model
//! are all evidence for this list. A specific cause replaces a general cause, so nothing is said twice.

mod builder;
mod usage;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::{MatchVerdict, Resource};
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::Role;
use gridscope_schema::{UnixSeconds, catalogue};

use self::builder::CauseBuilder;
pub use self::usage::{Anomaly, UsageFindings};
use crate::cause::Cause;
use crate::finding::{self, Finding, FindingKey, FindingKind};
use crate::remedy::TaskContext;
use crate::sizing::Suggestion;
use crate::verdict::{Confidence, TaskVerdicts};
use crate::{remedy, waiting};

/// Identifies a cause. Findings that look the same but have different verdicts are different causes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CauseKey {
    finding: FindingKey,
    verdict_index: Option<usize>,
}

/// What is known about a task besides its attempts' own records. The default has nothing, and a diagnosis then takes the
/// blame from the catalogues alone.
#[derive(Default)]
pub struct Evidence {
    pub verdicts: TaskVerdicts,
    pub suggestions: Vec<Suggestion>,
    pub usage: UsageFindings,
    pub task: TaskContext,
}

/// Builds a task's causes. It takes attempts one at a time, so a task of any size can be explained.
#[derive(Default)]
pub struct Diagnosis {
    builders: BTreeMap<CauseKey, CauseBuilder>,
    evidence: Evidence,
    /// The job of the attempt that was added last.
    previous_job_id: String,
    /// The cause of that attempt's last finding.
    previous_cause: Option<CauseKey>,
}

impl Diagnosis {
    pub fn new(evidence: Evidence) -> Diagnosis {
        Diagnosis { evidence, ..Diagnosis::default() }
    }

    /// Adds an attempt. The attempts of one job must be added in order.
    ///
    /// `match_verdict` says how a pending job matches the pool's slots. `as_of` is the time on the scheduler's clock.
    pub fn add(&mut self, attempt: &Attempt, match_verdict: Option<&MatchVerdict>, as_of: Option<UnixSeconds>) {
        let findings = self.findings_of(attempt);

        let previous_job_id = std::mem::replace(&mut self.previous_job_id, attempt.job_id.clone());
        let previous_cause = self.previous_cause.take();
        let never_ran = attempt.started.is_none() && attempt.run.is_none();
        let was_removed_before_running = attempt.is_last && attempt.state == State::Cancelled && never_ran;
        if was_removed_before_running
            && previous_job_id == attempt.job_id
            && let Some(key) = previous_cause
            && let Some(builder) = self.builders.get_mut(&key)
        {
            builder.mark_unresolved(attempt);
        }

        for finding in findings {
            self.add_finding(attempt, finding);
        }
        // The attempt's last finding is what ended the attempt.
        if let Some(builder) = self.previous_cause.as_ref().and_then(|key| self.builders.get_mut(key)) {
            builder.add_lost_run(attempt);
        }
        if attempt.state == State::Pending && attempt.description.role != Role::Manager {
            self.add_finding(attempt, waiting::explain(attempt, match_verdict, as_of));
        }
    }

    fn findings_of(&self, attempt: &Attempt) -> Vec<Finding> {
        match attempt.description.role {
            Role::Manager => {
                let is_explained_by_jobs = self.builders.values().any(CauseBuilder::has_current_jobs);
                finding::of_manager(attempt, is_explained_by_jobs)
            }
            Role::Probe if was_probe_cut_off(attempt) => Vec::new(),
            Role::Probe | Role::Work | Role::Pilot | Role::Forwarded => finding::of_attempt(attempt),
        }
    }

    fn add_finding(&mut self, attempt: &Attempt, finding: Finding) {
        let finding_key = finding.key();
        let verdict_index = self.evidence.verdicts.index_of(attempt, &finding_key);
        let key = CauseKey { finding: finding_key, verdict_index };
        self.previous_cause = Some(key.clone());
        let builder = self.builders.entry(key).or_insert_with(|| {
            let verdict = verdict_index.map(|index| self.evidence.verdicts.all[index].clone());
            CauseBuilder::new(attempt, finding.clone(), verdict)
        });
        builder.add(attempt, finding);
    }

    /// Returns the causes. The faults that still stop a job come first, and the causes about the use of resources last.
    /// Otherwise the cause with more attempts comes first.
    pub fn into_causes(self) -> Vec<Cause> {
        let Evidence { verdicts, suggestions, usage, task } = self.evidence;
        let judged = self.builders.keys().filter(|key| key.verdict_index.is_some());
        let judged_findings: BTreeSet<FindingKey> = judged.map(|key| key.finding.clone()).collect();
        let mut causes = Vec::new();
        for (key, builder) in self.builders {
            let cause = builder.finish();
            // CRAB's probes get no verdict, and would repeat the cause of the jobs that failed in the same way.
            if cause.attempt.description.role != Role::Probe || !judged_findings.contains(&key.finding) {
                causes.push(cause);
            }
        }
        for cause in &mut causes {
            if let Some(verdict) = &cause.verdict {
                cause.example.blame = verdict.blame;
            }
            remedy::prescribe(cause, &verdicts, &suggestions, &task);
            replace_memory_limit_with_leak(cause, &suggestions);
        }
        causes.sort_by_key(|cause| {
            let example = &cause.example;
            let is_current_fault = example.is_fault && cause.current_jobs > 0;
            Reverse((is_current_fault, cause.attempts, cause.current_jobs, example.is_fault, example.at))
        });
        let usage_causes = usage.into_causes(&causes, &suggestions);
        causes.extend(usage_causes);
        causes
    }
}

/// Makes the leak the cause, if jobs that reached their memory limit were seen to leak.
fn replace_memory_limit_with_leak(cause: &mut Cause, suggestions: &[Suggestion]) {
    let is_at_memory_limit = cause.example.exceeded_resource == Some(Resource::Memory);
    if !is_at_memory_limit || cause.example.kind == FindingKind::Usage {
        return;
    }
    let Some(leak) = suggestions.iter().find_map(|suggestion| suggestion.leak.as_ref()) else { return };
    cause.example.meaning = "its memory leaks, until the job is stopped at its limit".into();
    cause.example.blame = Blame::Code;
    cause.example.details.push(leak.message.clone());
    cause.example.advice.clone_from(&leak.advice);
    cause.metrics = vec!["job_memory".into(), "memory_used".into()];
    if let Some(verdict) = &mut cause.verdict {
        verdict.blame = Blame::Code;
        verdict.confidence = Confidence::Clear;
    }
}

/// Whether CRAB stopped a probe job at its time limit, which it does on purpose.
fn was_probe_cut_off(probe: &Attempt) -> bool {
    probe.state.is_wasted()
        && probe.state != State::Held
        && catalogue::failure(probe).is_none_or(|entry| entry.resource == Some(Resource::Time))
}
