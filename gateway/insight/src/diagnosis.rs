//! Groups the findings of a task's attempts into causes, and attaches verdicts and remedies.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::{MatchVerdict, Resource};
use gridscope_schema::catalogue::Audience;
use gridscope_schema::facts::Role;
use gridscope_schema::{UnixSeconds, catalogue};

use crate::cause::{AffectedJob, Cause, UsageAtLimit};
use crate::finding::{self, Finding, FindingKey, FindingKind};
use crate::sizing::{ResourceRequest, Suggestion, format_amount};
use crate::time::earliest;
use crate::verdict::{TaskVerdicts, Verdict};
use crate::{remedy, waiting};

/// The maximum number of jobs that a cause lists.
const MAX_LISTED_JOBS: usize = 10_000;

/// Identifies a cause. Findings that look the same but have different verdicts are different causes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CauseKey {
    finding: FindingKey,
    verdict_index: Option<usize>,
}

/// Builds a task's causes. It takes attempts one at a time, so a task of any size can be explained.
#[derive(Default)]
pub struct Diagnosis {
    into_causes: BTreeMap<CauseKey, CauseBuilder>,
    verdicts: TaskVerdicts,
    suggestions: Vec<Suggestion>,
    /// The job of the attempt that was added last.
    previous_job_id: String,
    /// The cause of that attempt's last finding.
    previous_cause: Option<CauseKey>,
}

impl Diagnosis {
    /// Starts a diagnosis with the task's verdicts and suggestions.
    ///
    /// The default diagnosis has neither, and takes the blame from the catalogues alone.
    pub fn new(verdicts: TaskVerdicts, suggestions: Vec<Suggestion>) -> Diagnosis {
        Diagnosis { verdicts, suggestions, ..Diagnosis::default() }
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
            && let Some(builder) = self.into_causes.get_mut(&key)
        {
            builder.mark_unresolved(attempt);
        }

        for finding in findings {
            self.add_finding(attempt, finding);
        }
        if attempt.state == State::Pending && attempt.description.role != Role::Manager {
            self.add_finding(attempt, waiting::explain(attempt, match_verdict, as_of));
        }
    }

    fn findings_of(&self, attempt: &Attempt) -> Vec<Finding> {
        match attempt.description.role {
            Role::Manager => {
                let is_explained_by_jobs = self.into_causes.values().any(|builder| builder.cause.current_jobs > 0);
                finding::of_manager(attempt, is_explained_by_jobs)
            }
            Role::Probe if was_probe_cut_off(attempt) => Vec::new(),
            Role::Probe | Role::Work | Role::Pilot | Role::Forwarded => finding::of_attempt(attempt),
        }
    }

    fn add_finding(&mut self, attempt: &Attempt, finding: Finding) {
        let finding_key = finding.key();
        let verdict_index = self.verdicts.index_of(attempt, &finding_key);
        let key = CauseKey { finding: finding_key, verdict_index };
        self.previous_cause = Some(key.clone());
        let builder = self.into_causes.entry(key).or_insert_with(|| {
            let verdict = verdict_index.map(|index| self.verdicts.all[index].clone());
            CauseBuilder::new(attempt, finding.clone(), verdict)
        });
        builder.add(attempt, finding);
    }

    /// Returns the causes, starting with the cause that has the most attempts.
    pub fn into_causes(self) -> Vec<Cause> {
        let builders = self.into_causes.into_values();
        let mut causes: Vec<Cause> =
            builders.map(|builder| builder.finish(&self.verdicts, &self.suggestions)).collect();
        causes.sort_by_key(|cause| {
            Reverse((cause.attempts, cause.current_jobs, cause.example.is_fault, cause.example.at))
        });
        causes
    }
}

/// Whether CRAB stopped a probe job at its time limit, which it does on purpose.
fn was_probe_cut_off(probe: &Attempt) -> bool {
    probe.state.is_wasted()
        && probe.state != State::Held
        && catalogue::failure(probe).is_none_or(|entry| entry.resource == Some(Resource::Time))
}

/// A cause that is still collecting findings.
struct CauseBuilder {
    cause: Cause,
    /// Whether the example's job is still held, and has not been removed.
    is_example_held: bool,
    /// The index of each job in the cause's list of affected jobs, by job id.
    job_indexes: HashMap<String, usize>,
    /// The job id and retry number of the attempt that was counted last.
    last_attempt: Option<(String, u32)>,
}

impl CauseBuilder {
    fn new(attempt: &Attempt, example: Finding, verdict: Option<Verdict>) -> CauseBuilder {
        let cause = Cause {
            example,
            logs: attempt.description.logs.clone(),
            attempts: 0,
            jobs: 0,
            current_jobs: 0,
            affected_jobs: Vec::new(),
            verdict,
            remedies: Vec::new(),
            since: None,
            attempts_by_site: BTreeMap::new(),
            attempts_by_host: BTreeMap::new(),
            max_usage_at_limit: None,
            task_name: attempt.description.task.clone(),
            request: ResourceRequest::of(attempt),
        };
        CauseBuilder {
            cause,
            is_example_held: attempt.state == State::Held,
            job_indexes: HashMap::new(),
            last_attempt: None,
        }
    }

    fn add(&mut self, attempt: &Attempt, finding: Finding) {
        self.count_attempt(attempt, &finding);
        self.count_job(attempt, &finding);
        self.cause.since = earliest(self.cause.since, finding.at);
        self.cause.max_usage_at_limit = self.cause.max_usage_at_limit.max(usage_at_limit(attempt, &finding));
        self.keep_better_example(attempt, finding);
    }

    /// Counts an attempt once, even if the attempt was held several times for this cause.
    fn count_attempt(&mut self, attempt: &Attempt, finding: &Finding) {
        let this_attempt = Some((attempt.job_id.clone(), attempt.retry));
        if self.last_attempt == this_attempt {
            return;
        }
        self.last_attempt = this_attempt;
        self.cause.attempts += 1;
        let site = if finding.happened_at_site() { attempt.site.clone() } else { None };
        *self.cause.attempts_by_site.entry(site).or_default() += 1;
        *self.cause.attempts_by_host.entry(finding.host.clone()).or_default() += 1;
    }

    fn count_job(&mut self, attempt: &Attempt, finding: &Finding) {
        let cause = &mut self.cause;
        let next_index = self.job_indexes.len();
        let index = *self.job_indexes.entry(attempt.job_id.clone()).or_insert(next_index);
        cause.jobs = self.job_indexes.len() as u64;
        cause.current_jobs = cause.jobs.min(cause.current_jobs + u64::from(finding.is_current));

        let job = AffectedJob {
            job: attempt.description.job.clone(),
            scheduler_id: attempt.scheduler_id.clone(),
            is_stuck: is_stuck(attempt, finding),
        };
        match cause.affected_jobs.get_mut(index) {
            Some(listed) if finding.is_current => *listed = job,
            None if index < MAX_LISTED_JOBS => cause.affected_jobs.push(job),
            _ => {}
        }
    }

    /// Replaces the example if this finding ranks higher: first by being current, then by being held, then by time.
    fn keep_better_example(&mut self, attempt: &Attempt, finding: Finding) {
        let is_held = attempt.state == State::Held;
        let example_rank = (self.cause.example.is_current, self.is_example_held, self.cause.example.at);
        if (finding.is_current, is_held, finding.at) > example_rank {
            self.is_example_held = is_held;
            self.cause.example = finding;
            self.cause.logs.clone_from(&attempt.description.logs);
            self.cause.request = ResourceRequest::of(attempt);
        }
    }

    /// Counts a job as still affected, because this cause stopped its last run and it was removed before running again.
    fn mark_unresolved(&mut self, removed: &Attempt) {
        let cause = &mut self.cause;
        if cause.current_jobs == 0 && matches!(cause.example.kind, FindingKind::Hold | FindingKind::Eviction) {
            cause.example.advice =
                finding::advice_after_removal(Audience::for_job(&removed.description), &cause.example);
        }
        cause.current_jobs = cause.jobs.min(cause.current_jobs + 1);
    }

    /// Adds the remedies, and lets the verdict overrule the catalogue's blame and advice.
    fn finish(self, verdicts: &TaskVerdicts, suggestions: &[Suggestion]) -> Cause {
        let mut cause = self.cause;
        if let Some(detail) = describe_usage_at_limit(&cause) {
            cause.example.details.push(detail);
        }
        let Some(verdict) = &cause.verdict else { return cause };
        cause.remedies = remedy::remedies(&cause, verdict, verdicts, suggestions);
        let advice = remedy::advice_for_verdict(&cause, verdict, verdicts)
            .or_else(|| remedy::advice_against_larger_request(&cause, suggestions));
        if let Some(advice) = advice {
            cause.example.advice = advice;
        }
        cause.example.blame = verdict.blame;
        cause
    }
}

/// Whether this finding leaves the job in a state from which it can be released or resubmitted.
fn is_stuck(attempt: &Attempt, finding: &Finding) -> bool {
    if !finding.is_current {
        return false;
    }
    if finding.kind == FindingKind::Hold {
        return attempt.state == State::Held;
    }
    let has_failed = attempt.state == State::Failed || (attempt.state == State::Cancelled && finding.is_fault);
    has_failed && !attempt.description.is_crab_main_job()
}

fn usage_at_limit(attempt: &Attempt, finding: &Finding) -> Option<UsageAtLimit> {
    let request = &attempt.request;
    let (used, requested) = match finding.exceeded_resource? {
        Resource::Memory => (attempt.memory_bytes.unwrap_or(0), request.memory_bytes?),
        Resource::Disk => (attempt.disk_bytes.unwrap_or(0), request.disk_bytes?),
        Resource::Time => (attempt.run?.seconds, request.wall_seconds?),
        Resource::Cpus | Resource::Gpus => return None,
    };
    Some(UsageAtLimit { used, requested })
}

fn describe_usage_at_limit(cause: &Cause) -> Option<String> {
    let UsageAtLimit { used, requested } = cause.max_usage_at_limit?;
    let resource = cause.example.exceeded_resource?;
    let mut detail = format!("It asked for {}", format_amount(resource, requested));
    if used > requested {
        detail += &format!(" and had reached {} when it was stopped", format_amount(resource, used));
    }
    Some(detail + ".")
}
