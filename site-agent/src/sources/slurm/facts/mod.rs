//! Converts the record of one allocation to facts, with no memory of any other record.

#[cfg(test)]
mod description_tests;
mod directives;
mod files;
mod gpus;
mod identity;
mod job;
mod relations;
mod resources;
mod run;
mod state;
mod steps;
mod submit_line;
#[cfg(test)]
mod tests;
mod timing;
mod usage;

use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{HostAllocation, JobFacts, Phase, Submission, SubmissionKey, UNKNOWN_START};
use gridscope_schema::merge::Revision;

pub use self::identity::job_key;
use self::job::Job;
pub use self::resources::memory_per;
pub use self::run::{MAX_SCRIPT_BYTES, has_overlong_host_list, overlong_host_list_warning};
pub use self::state::is_cancelled_before_start;
pub use self::steps::Steps;
use super::cluster::AccountingBehavior;
use super::job_id::JobId;
use super::record::{Column, Record};
use super::settings::SlurmSettings;
use super::times::TimeParser;

/// The revision of the code in `facts`. Raise it when the same record would give other facts.
const CODE_REVISION: u32 = 5;
const MAX_TEXT_BYTES: usize = 512;

pub fn revision(settings: &SlurmSettings) -> Revision {
    Revision { code: CODE_REVISION, settings: settings.revision }
}

/// Cuts a name, a path or a reason to the length that is stored.
fn truncate(value: &str) -> String {
    text::truncate(value, MAX_TEXT_BYTES)
}

/// The record of a job, with the job's steps and its share of each node.
#[derive(Clone)]
pub struct Allocation {
    pub record: Record,
    pub steps: Steps,
    pub shares: Vec<HostAllocation>,
}

/// Everything that a conversion needs besides the allocation.
pub struct Context<'a> {
    pub settings: &'a SlurmSettings,
    pub time_parser: &'a TimeParser,
    pub accounting_behavior: AccountingBehavior,
    /// The cluster name for a record that has no cluster of its own.
    pub default_cluster: &'a str,
    /// Orders the facts that have the same progress, such as a hold and its release.
    pub serial: u64,
}

#[derive(Clone, Copy)]
pub struct EndedRun {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
}

/// The facts in one record. They apply to each job that the record stands for.
pub struct RecordFacts {
    /// The key, still without its `scheduler_id`. If the record has no date, `submitted` is 0.
    pub key: SubmissionKey,
    pub phase: Phase,
    /// The latest time that the record shows the cluster to have reached, counting a running job's elapsed time.
    pub watermark: Option<UnixSeconds>,
    /// The latest of the submission, the start and the end. Unlike `watermark`, it depends on no client's clock.
    pub last_event: Option<UnixSeconds>,
    /// The job's run, if both its start and its end are known.
    pub ended_run: Option<EndedRun>,
    /// Whether the job has run and ended, but lacks the start, the duration or the CPU count that its usage needs.
    pub lacks_usage: bool,
    submission: Submission,
}

impl RecordFacts {
    /// Returns the facts for one of the record's jobs.
    ///
    /// `sibling_mark` tells the job from others with the same id and submission. The gateway finds the mark by its `#`.
    pub fn for_job(&self, task: &str, job_id: String, sibling_mark: Option<u64>) -> JobFacts {
        let mut submission = self.submission.clone();
        if let Some(description) = &mut submission.description {
            description.value.job.clone_from(&job_id);
            // A task of a resubmitted array replaces the task with the same index in the first array.
            if let Some(first_id) = &mut description.value.retry_of
                && let Some((_, index)) = job_id.split_once('_')
            {
                *first_id = format!("{first_id}_{index}");
            }
        }
        let key = job_key(task, &job_id);
        let scheduler_id = match sibling_mark {
            Some(mark) => format!("{job_id}#{mark:016x}"),
            None => job_id,
        };
        let submission_key = SubmissionKey { scheduler_id, ..self.key.clone() };
        JobFacts { key, submissions: vec![(submission_key, submission)].into() }
    }
}

/// Converts an allocation to facts.
///
/// Returns `Ok(None)` for a job in a transient state, such as `COMPLETING`. A later poll sees its lasting state.
pub fn convert(allocation: &Allocation, id: JobId, context: &Context) -> Result<Option<RecordFacts>, String> {
    let Some(job) = Job::parse(allocation, context)? else { return Ok(None) };
    let reported_logs = files::reported_logs(&job, id);
    let description = job.description(id, reported_logs.clone())?;
    let status = job.status();
    let request = description.request;

    let mut submission = Submission::default();
    if job.has_run {
        submission.runs.add(job.start().unwrap_or(UNKNOWN_START), run::build(&job, request, &status));
    }
    if job.phase == Phase::Held {
        let (hold_key, hold) = job.hold(&status);
        submission.holds.add(hold_key, hold);
    }
    let reported_log_count = reported_logs.as_ref().map_or(0, Vec::len);
    submission.description = job.versioned(job.description_progress(&description, id, reported_log_count), description);
    if let Some(logs) = reported_logs {
        submission.reported_logs = job.versioned(vec![job.has_run.into(), logs.len() as i64], logs);
    }
    let dependencies = relations::dependencies(&job);
    if !dependencies.is_empty() {
        // The controller forgets a dependency once it is met, so the longest list wins.
        submission.dependencies = job.versioned(vec![dependencies.len() as i64], dependencies);
    }
    submission.status = job.versioned(job.status_progress(&status), status);

    let start = job.start();
    let end = job.end();
    let elapsed = job.times.elapsed;
    let key = SubmissionKey {
        // A negative time stands in for an unknown submission time.
        submitted: job.times.submit.or(start.or(end).map(|at| -at)).unwrap_or(0),
        scheduler: truncate(allocation.record.get(Column::Cluster).unwrap_or(context.default_cluster)),
        scheduler_id: String::new(),
    };
    let last_event = job.times.submit.max(start).max(end);
    let running_at = match (start, elapsed) {
        (Some(start), Some(elapsed)) if !job.has_ended() => Some(start.saturating_add(elapsed)),
        _ => None,
    };
    let has_usage = start.is_some() && elapsed.is_some() && request.cpus.is_some();
    Ok(Some(RecordFacts {
        key,
        phase: job.phase,
        watermark: last_event.max(running_at),
        last_event,
        ended_run: start.zip(end).map(|(start, end)| EndedRun { start, end }),
        lacks_usage: job.has_run && job.has_ended() && !has_usage,
        submission,
    }))
}
