//! Collects the findings of one cause, and counts their attempts and jobs.

use std::collections::HashMap;
use std::path::Path;

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::{Audience, Fix};
use gridscope_schema::facts::Role;

use crate::cause::{AffectedJob, Cause, CauseError, ErrorSource, UsageAtLimit};
use crate::finding::{self, Finding, FindingKind};
use crate::sizing::format_amount;
use crate::time::earliest;
use crate::verdict::Verdict;
use crate::waste::WastedHours;

/// The maximum number of jobs that a cause lists.
const MAX_LISTED_JOBS: usize = 10_000;
/// The maximum number of a cause's errors that are compared, to say what varies between them.
const MAX_COMPARED_ERRORS: usize = 200;

pub(super) struct CauseBuilder {
    cause: Cause,
    /// Whether the example's job is still held, and has not been removed.
    is_example_held: bool,
    /// The position of each job that has been counted, by its work id.
    positions: HashMap<String, usize>,
    /// The job id and retry number of the attempt that was counted last.
    last_attempt: Option<(String, u32)>,
    error_sources: Vec<ErrorSource>,
}

impl CauseBuilder {
    pub fn new(attempt: &Attempt, example: Finding, verdict: Option<Verdict>) -> CauseBuilder {
        CauseBuilder {
            cause: Cause { verdict, ..Cause::new(attempt, example) },
            is_example_held: attempt.state == State::Held,
            positions: HashMap::new(),
            last_attempt: None,
            error_sources: Vec::new(),
        }
    }

    pub fn has_current_jobs(&self) -> bool {
        self.cause.current_jobs > 0
    }

    pub fn add(&mut self, attempt: &Attempt, finding: Finding) {
        self.count_attempt(attempt, &finding);
        self.count_job(attempt, &finding);
        if is_stuck(attempt, &finding) {
            self.add_stuck_job(attempt, &finding);
        }
        if finding.error_template.is_some() && self.error_sources.len() < MAX_COMPARED_ERRORS {
            self.error_sources.push(ErrorSource::of(attempt));
        }
        self.cause.since = earliest(self.cause.since, finding.at);
        self.cause.max_usage_at_limit = self.cause.max_usage_at_limit.max(usage_at_limit(attempt, &finding));
        self.keep_better_example(attempt, finding);
    }

    /// Adds the time that the attempt has lost, if it has lost any.
    pub fn add_lost_run(&mut self, attempt: &Attempt) {
        if !attempt.state.is_wasted() || attempt.is_implausible || attempt.description.role == Role::Manager {
            return;
        }
        let Some(seconds) = attempt.wall_seconds() else { return };
        let hours = (seconds - attempt.checkpointed_seconds.unwrap_or(0)) as f64 / 3600.0;
        let [cores, gpus] = [attempt.request.cpus, attempt.request.gpus].map(|count| f64::from(count.unwrap_or(0)));
        *self.cause.wasted.get_or_insert_default() += WastedHours { cores: cores * hours, gpus: gpus * hours };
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
        let next_position = self.positions.len();
        let position = *self.positions.entry(attempt.work_id().into()).or_insert(next_position);
        cause.jobs = self.positions.len() as u64;
        cause.current_jobs = cause.jobs.min(cause.current_jobs + u64::from(finding.is_current));

        match cause.affected_jobs.get_mut(position) {
            Some(listed) if finding.is_current => *listed = AffectedJob::of(attempt),
            None if position < MAX_LISTED_JOBS => cause.affected_jobs.push(AffectedJob::of(attempt)),
            _ => {}
        }
    }

    fn add_stuck_job(&mut self, attempt: &Attempt, finding: &Finding) {
        let is_crab = Audience::for_job(&attempt.description).is_crab();
        let id = if is_crab { &attempt.description.job } else { &attempt.scheduler_id };
        if self.cause.stuck_ids.last() != Some(id) {
            self.cause.stuck_ids.push(id.clone());
        }
        if finding.fix == Some(Fix::CreateFolders) {
            self.cause.output_folders.extend(output_folders(attempt, finding));
        }
    }

    /// Replaces the example if this finding ranks higher: first by being current, then by being held, then by time.
    fn keep_better_example(&mut self, attempt: &Attempt, finding: Finding) {
        let is_held = attempt.state == State::Held;
        let example_rank = (self.cause.example.is_current, self.is_example_held, self.cause.example.at);
        if (finding.is_current, is_held, finding.at) > example_rank {
            self.is_example_held = is_held;
            self.cause.example = finding;
            *self.cause.attempt = attempt.clone();
        }
    }

    /// Counts a job as still affected, because this cause stopped its last run and it was removed before running again.
    pub fn mark_unresolved(&mut self, removed: &Attempt) {
        let cause = &mut self.cause;
        if cause.current_jobs == 0 && matches!(cause.example.kind, FindingKind::Hold | FindingKind::Eviction) {
            cause.example.advice =
                finding::advice_after_removal(Audience::for_job(&removed.description), &cause.example);
        }
        cause.current_jobs = cause.jobs.min(cause.current_jobs + 1);
    }

    pub fn finish(self) -> Cause {
        let mut cause = self.cause;
        if let Some(detail) = describe_usage_at_limit(&cause) {
            cause.example.details.push(detail);
        }
        if let Some(template) = shown_error_template(&cause) {
            let example_source = ErrorSource::of(&cause.attempt);
            let mut sources = self.error_sources;
            sources.retain(|source| *source != example_source);
            sources.insert(0, example_source);
            cause.error = Some(CauseError { template, sources, text: None, variation: None });
        }
        cause
    }
}

/// Returns the template of the error to show with a cause.
///
/// If the scheduler stopped the job at a limit, the file's best line may be noise, so only a known kind of error is shown.
fn shown_error_template(cause: &Cause) -> Option<u32> {
    let was_stopped_at_limit = cause.example.exceeded_resource.is_some();
    let known_error = cause.attempt.error.as_ref().filter(|error| was_stopped_at_limit && error.class.is_some());
    cause.example.error_template.or(known_error.map(|error| error.template))
}

/// Whether this finding leaves the job in a state from which it can be released, edited or resubmitted.
fn is_stuck(attempt: &Attempt, finding: &Finding) -> bool {
    if !finding.is_current {
        return false;
    }
    match finding.kind {
        FindingKind::Hold => attempt.state == State::Held,
        FindingKind::Waiting => attempt.state == State::Pending && finding.is_fault,
        _ => {
            let has_failed = attempt.state == State::Failed || (attempt.state == State::Cancelled && finding.is_fault);
            has_failed && !attempt.description.is_crab_main_job()
        }
    }
}

/// Returns the folders of the job's output and error files, and of the file that a hold reason says could not be written.
fn output_folders(attempt: &Attempt, finding: &Finding) -> Vec<String> {
    let streams = attempt.description.logs.iter().filter(|log| matches!(log.kind.as_str(), "stdout" | "stderr"));
    let file_in_reason = finding.reason.as_deref().and_then(|reason| {
        let (_, rest) =
            reason.split_once("writing to file ").or_else(|| reason.split_once("failed to write to file "))?;
        Some(rest.split_once(": (errno")?.0)
    });
    let files = streams.map(|log| log.location.as_str()).chain(file_in_reason);
    let folders = files.filter(|file| file.starts_with('/')).filter_map(|file| Path::new(file).parent()?.to_str());
    folders.filter(|folder| Some(*folder) != attempt.description.working_folder.as_deref()).map(Into::into).collect()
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
