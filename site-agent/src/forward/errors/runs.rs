//! Decides which runs have failed, and which files are theirs.
//!
//! A retry or a later job can write to the same path. A file is a run's only if it was last modified during that run,
//! and during no other known run with that path.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use gridscope_error_text::RunFile;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{
    Description, Exit, JobKey, Phase, Role, Run, Submission, SubmissionKey, TaskKind, UNKNOWN_START,
};
use gridscope_schema::merge::value;

/// How far a file server's clock may be behind the scheduler's.
const EARLY_SLACK_SECONDS: i64 = 2;
/// How long after the recorded end of a run its output may still arrive.
const LATE_SLACK_SECONDS: i64 = 5;
/// The same for a run that Slurm stopped. By default Slurm gives the processes 30 seconds to exit.
const STOPPED_SLACK_SECONDS: i64 = 40;
/// HTCondor's codes for evictions start here. Lower codes are those of holds.
const FIRST_EVICTION_CODE: i64 = 1000;
/// Between this many paths and twice as many are remembered.
const MAX_REMEMBERED_PATHS: usize = 100_000;
const MAX_RUNS_PER_PATH: usize = 32;

/// The time during which one run could write to its files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RunSpan {
    /// A hash of the submission's key.
    submission: u64,
    pub start: UnixSeconds,
    pub end: Option<UnixSeconds>,
}

impl RunSpan {
    /// Returns `None` for a run with an unknown start.
    pub fn new(key: &SubmissionKey, start: UnixSeconds, run: &Run) -> Option<RunSpan> {
        let usage = value(&run.usage).filter(|_| start != UNKNOWN_START)?;
        let seconds = if run.outcome.is_some() { Some(usage.wall_seconds.unwrap_or(0)) } else { usage.wall_seconds };
        let submission = digest(&[&key.scheduler, &key.scheduler_id, &key.submitted.to_string()]);
        Some(RunSpan { submission, start, end: seconds.map(|seconds| start.saturating_add(seconds)) })
    }

    pub fn id(&self) -> (u64, UnixSeconds) {
        (self.submission, self.start)
    }
}

/// Whether a run's program has started, and the run has then failed or ended in a hold.
pub fn has_failed(submission: &Submission, description: &Description, start: UnixSeconds, run: &Run) -> bool {
    let Some(outcome) = value(&run.outcome) else { return false };
    if outcome.false_start || value(&run.usage).is_none_or(|usage| !usage.executed) {
        return false;
    }
    let is_last_run = submission.runs.entries().last().is_some_and(|(last_start, _)| *last_start == start);
    let status = value(&submission.status).filter(|_| is_last_run);
    if let Some(stop) = &outcome.stop_cause {
        if let Some(state) = &stop.keyword {
            return !["CANCELLED", "PREEMPTED", "REQUEUED", "RESIZING"].iter().any(|name| state.starts_with(name));
        }
        let is_removed_by_policy = status.is_some_and(|status| {
            status.phase == Phase::Removed && status.reason.as_ref().is_some_and(|reason| !reason.contains("condor_rm"))
        });
        return is_removed_by_policy || stop.code.is_some_and(|code| (1..FIRST_EVICTION_CODE).contains(&code));
    }
    let has_failed_by_status = status.is_some_and(|status| {
        let verdict = status.verdict.map(|verdict| verdict.state);
        status.phase == Phase::Held
            || matches!(verdict, Some(State::Failed | State::Retrying))
            || matches!(status.keyword.as_deref(), Some("FAILED" | "OUT_OF_MEMORY" | "TIMEOUT"))
    });
    has_failed_by_status || outcome.exit.is_some_and(|exit| exit != Exit::Code(description.success_code))
}

/// Returns the account that the scheduler authenticated, or `None` for a manager or a pilot.
pub fn account<'a>(key: &'a JobKey, description: &'a Description) -> Option<&'a str> {
    let is_work = matches!(description.role, Role::Work | Role::Probe);
    is_work.then_some(if description.task_kind == TaskKind::Slurm { &description.user } else { &key.owner })
}

/// Returns the paths of a job's standard error and standard output, in that order.
pub fn stream_paths(description: &Description) -> impl Iterator<Item = &str> {
    let logs = ["stderr", "stdout"].into_iter().filter_map(|kind| description.logs.iter().find(|log| log.kind == kind));
    logs.map(|log| log.location.as_str()).filter(|path| path.starts_with('/'))
}

/// The runs that have recently used each path.
#[derive(Default)]
pub struct PathUsers {
    /// The keys are hashes of the paths. When `newer` is full, it replaces `older`.
    newer: HashMap<u64, Vec<RunSpan>>,
    older: HashMap<u64, Vec<RunSpan>>,
}

impl PathUsers {
    pub fn add(&mut self, path: &str, span: RunSpan) {
        if self.newer.len() >= MAX_REMEMBERED_PATHS {
            self.older = std::mem::take(&mut self.newer);
        }
        let key = digest(&[path]);
        let spans = self.newer.entry(key).or_insert_with(|| self.older.remove(&key).unwrap_or(Vec::with_capacity(1)));
        match spans.iter_mut().find(|known| known.id() == span.id()) {
            Some(known) => known.end = known.end.max(span.end),
            None => spans.push(span),
        }
        if spans.len() > MAX_RUNS_PER_PATH {
            spans.sort_by_key(|known| known.end.unwrap_or(UnixSeconds::MAX));
            spans.remove(0);
        }
    }

    /// Narrows `times` to the modification times that no other run with this path can have caused.
    fn exclusive_times(&self, path: &Path, span: RunSpan, times: RangeInclusive<i64>) -> RangeInclusive<UnixSeconds> {
        let key = digest(&[&path.to_string_lossy()]);
        let (mut earliest, mut latest) = times.into_inner();
        let spans = self.newer.get(&key).or_else(|| self.older.get(&key)).into_iter().flatten();
        for other in spans.filter(|other| other.id() != span.id()) {
            // The runs of one submission do not overlap, even where the end of one was never seen.
            let is_earlier_retry = other.submission == span.submission && other.start < span.start;
            match other.end {
                None if is_earlier_retry => {}
                Some(end) if Some(end) < span.end || is_earlier_retry => earliest = earliest.max(end.saturating_add(1)),
                _ => latest = latest.min(other.start.saturating_sub(1)),
            }
        }
        earliest..=latest
    }
}

/// The files that may hold a failed run's error.
pub struct RunFiles {
    pub span: RunSpan,
    /// The latest modification time with which a file can be this run's.
    pub last_write: UnixSeconds,
    /// The files that other runs may overwrite.
    shared: Vec<PathBuf>,
    /// The copies that CRAB's post-job makes for this retry, at any later time.
    copies: Vec<PathBuf>,
}

impl RunFiles {
    /// `may_choose_paths` is false where the job's account is not that of the person who chose the paths. Such a person
    /// could otherwise read any file of the account. Returns `None` if there is no file to read.
    pub fn new(description: &Description, run: &Run, span: RunSpan, may_choose_paths: bool) -> Option<RunFiles> {
        let has_exit_code = value(&run.outcome).is_some_and(|outcome| matches!(outcome.exit, Some(Exit::Code(_))));
        let was_stopped_by_slurm = description.task_kind == TaskKind::Slurm && !has_exit_code;
        let slack = if was_stopped_by_slurm { STOPPED_SLACK_SECONDS } else { LATE_SLACK_SECONDS };
        let last_write = span.end?.saturating_add(slack);
        let mut files = RunFiles { span, last_write, shared: Vec::new(), copies: Vec::new() };
        if may_choose_paths {
            files.shared.extend(stream_paths(description).map(PathBuf::from));
        }
        files.add_crab_logs(description);
        files.shared.dedup();
        (!files.shared.is_empty()).then_some(files)
    }

    fn add_crab_logs(&mut self, description: &Description) {
        let id = &description.job;
        let is_crab_id = id.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let Some(folder) = description.working_folder.as_deref().map(Path::new) else { return };
        if description.task_kind != TaskKind::Crab || !is_crab_id || !folder.is_absolute() {
            return;
        }
        let copy_name = format!("job_out.{id}.{}.txt", description.resubmission.unwrap_or(0));
        self.copies = vec![folder.join(&copy_name), folder.join("WEB_DIR").join(copy_name)];
        self.shared.push(folder.join(format!("job_out.{id}")));
    }

    pub fn with_times(&self, users: &PathUsers) -> Vec<RunFile> {
        let first_write = self.span.start.saturating_sub(EARLY_SLACK_SECONDS);
        let mut files = Vec::new();
        for path in &self.copies {
            files.push(RunFile { path: path.clone(), modified: first_write..=UnixSeconds::MAX });
        }
        for path in &self.shared {
            let modified = users.exclusive_times(path, self.span, first_write..=self.last_write);
            files.push(RunFile { path: path.clone(), modified });
        }
        files
    }
}
