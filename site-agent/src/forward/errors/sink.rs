//! A sink that reads the failed runs' files, within time limits, and passes each batch on.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use gridscope_error_text::{Access, FileState, ReadError, with_time_limit};
use gridscope_runtime::{clock, text};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Batch;
use gridscope_schema::facts::{JobFacts, JobKey, Run, RunError, Submission, SubmissionKey};
use gridscope_schema::merge::{Version, Versioned, value};

use super::ErrorForwarding;
use super::accounts::Accounts;
use super::runs::{self, PathUsers, RunFiles, RunSpan};
use crate::sources::collector::{Sink, SkippedRecord};

/// The time limit for the files of one run.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// How long reading may delay one batch of a running agent. The remaining runs are read with later batches.
const BATCH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_WAITING_RUNS: usize = 20_000;
/// The least time between two warnings about skipped files.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// Adds errors to the batches on their way to another sink. Without an [`ErrorForwarding`], it changes nothing.
pub struct ErrorSink<'a> {
    inner: &'a mut dyn Sink,
    reader: Option<Reader>,
}

impl<'a> ErrorSink<'a> {
    /// Creates the sink for an agent that keeps running. Each batch is delayed by a few seconds at most, and the files
    /// of a run that has just ended are read again once they must be complete.
    pub fn continuous(inner: &'a mut dyn Sink, forwarding: Option<&ErrorForwarding>) -> ErrorSink<'a> {
        ErrorSink { inner, reader: forwarding.map(|forwarding| Reader::new(forwarding, Some(BATCH_TIMEOUT))) }
    }

    /// Creates the sink for a single pass, which may have no later batch. Each batch waits for all of its files.
    pub fn single_pass(inner: &'a mut dyn Sink, forwarding: Option<&ErrorForwarding>) -> ErrorSink<'a> {
        ErrorSink { inner, reader: forwarding.map(|forwarding| Reader::new(forwarding, None)) }
    }
}

impl Sink for ErrorSink<'_> {
    fn deliver(&mut self, mut batch: Batch) -> anyhow::Result<()> {
        if let Some(reader) = &mut self.reader {
            reader.add_errors(&mut batch);
        }
        self.inner.deliver(batch)
    }

    fn report_skipped(&mut self, record: SkippedRecord) {
        self.inner.report_skipped(record);
    }

    fn has_room_for_backlog(&self) -> bool {
        let has_room_for_runs = self.reader.as_ref().is_none_or(|reader| reader.waiting.len() < MAX_WAITING_RUNS / 2);
        has_room_for_runs && self.inner.has_room_for_backlog()
    }
}

/// A failed run whose files are yet to be read.
struct WaitingRun {
    job_key: JobKey,
    submission_key: SubmissionKey,
    /// The run and its submission, without their other runs and their status.
    submission: Submission,
    /// The version of the run's outcome, whose revision the error takes over.
    version: Version,
    uid: u32,
    files: RunFiles,
    due: UnixSeconds,
    /// The file from which an error has already been sent.
    sent_from: Option<FileState>,
}

struct Reader {
    forwarding: ErrorForwarding,
    batch_timeout: Option<Duration>,
    accounts: Accounts,
    path_users: PathUsers,
    /// The runs by their [`RunSpan::id`].
    waiting: BTreeMap<(u64, UnixSeconds), WaitingRun>,
    /// For each uid, a reference that lives as long as a read that has timed out. An account gets one such read at a
    /// time, so that its hung file system leaves threads for the other accounts.
    hung_reads: HashMap<u32, Weak<()>>,
    last_warning: Option<Instant>,
}

impl Reader {
    fn new(forwarding: &ErrorForwarding, batch_timeout: Option<Duration>) -> Reader {
        Reader {
            forwarding: forwarding.clone(),
            batch_timeout,
            accounts: Accounts::new(forwarding.scope),
            path_users: PathUsers::default(),
            waiting: BTreeMap::new(),
            hung_reads: HashMap::new(),
            last_warning: None,
        }
    }

    fn add_errors(&mut self, batch: &mut Batch) {
        // All of the batch's runs are noted before any file is read, as a later run may have overwritten a file.
        for job in &mut batch.jobs {
            let keys: Vec<SubmissionKey> = job.submissions.entries().iter().map(|(key, _)| key.clone()).collect();
            for (key, submission) in keys.iter().zip(job.submissions.values_mut()) {
                self.note_runs(&job.key, key, submission);
            }
        }
        let started = Instant::now();
        for (id, mut run) in std::mem::take(&mut self.waiting) {
            let now = clock::now();
            if run.due > now || self.batch_timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                self.waiting.insert(id, run);
                continue;
            }
            if let Some((error, state)) = self.read(&run).filter(|(_, state)| run.sent_from != Some(*state)) {
                self.forwarding.counters.found.fetch_add(1, Relaxed);
                run.sent_from = Some(state);
                batch.jobs.push(run.facts_with(error, state));
            }
            if now <= run.files.last_write && self.batch_timeout.is_some() {
                run.due = run.files.last_write.saturating_add(1);
                self.waiting.insert(id, run);
            }
        }
    }

    /// Notes which paths a submission's runs use, and queues its failed runs.
    fn note_runs(&mut self, job_key: &JobKey, key: &SubmissionKey, submission: &mut Submission) {
        let mut may_keep_ad_errors = false;
        for (start, run) in submission.runs.entries() {
            let Some(description) = value(&submission.description) else { break };
            let Some(span) = RunSpan::new(key, *start, run) else { continue };
            for path in runs::stream_paths(description) {
                self.path_users.add(path, span);
            }
            if !runs::has_failed(submission, description, *start, run) {
                continue;
            }
            let Some(account) = runs::account(job_key, description) else { break };
            let Some(permission) = self.accounts.permission(account) else { break };
            may_keep_ad_errors = true;
            let may_choose_paths = !permission.is_system_account && description.user == account;
            let Some(files) = RunFiles::new(description, run, span, may_choose_paths) else { continue };
            let Some(outcome) = &run.outcome else { continue };
            // Slurm's accounting may know less about the paths than its controller has already reported.
            let known = self.waiting.get(&span.id()).and_then(|waiting| waiting.submission.description.as_ref());
            if let Some((known, new)) = known.zip(submission.description.as_ref())
                && known.version.progress > new.version.progress
                && known.value.logs != new.value.logs
            {
                continue;
            }
            if self.waiting.len() >= MAX_WAITING_RUNS {
                self.count_skipped(&key.scheduler_id, "is not read, as too many runs are waiting");
                continue;
            }
            let runs = vec![(*start, run.clone())].into();
            let waiting_run = WaitingRun {
                job_key: job_key.clone(),
                submission_key: key.clone(),
                submission: Submission { description: submission.description.clone(), runs, ..Submission::default() },
                version: outcome.version.clone(),
                uid: permission.uid,
                files,
                due: 0,
                sent_from: None,
            };
            self.waiting.insert(span.id(), waiting_run);
        }
        if !may_keep_ad_errors {
            for run in submission.runs.values_mut() {
                run.error = None;
            }
        }
    }

    fn read(&mut self, run: &WaitingRun) -> Option<(RunError, FileState)> {
        let files = run.files.with_times(&self.path_users);
        let first_path = files.first()?.path.display().to_string();
        self.hung_reads.retain(|_, read| read.strong_count() > 0);
        if self.hung_reads.contains_key(&run.uid) {
            self.count_skipped(&first_path, "is not read, as another file of its owner still gives no answer");
            return None;
        }
        let catalogue = self.forwarding.catalogue.clone();
        let access = Access::OwnedBy(run.uid);
        let while_reading = Arc::new(());
        let read_reference = Arc::downgrade(&while_reading);
        let Some(search) = with_time_limit(READ_TIMEOUT, move || {
            let _while_reading = while_reading;
            catalogue.search_files(&files, access)
        }) else {
            self.hung_reads.insert(run.uid, read_reference);
            self.count_skipped(&first_path, "gave no answer in time");
            return None;
        };
        for (path, problem) in &search.skipped {
            if !matches!(problem, ReadError::Missing | ReadError::OtherRun) {
                self.count_skipped(&path.display().to_string(), &problem.to_string());
            }
        }
        search.found
    }

    fn count_skipped(&mut self, name: &str, problem: &str) {
        let skipped_so_far = 1 + self.forwarding.counters.skipped.fetch_add(1, Relaxed);
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(skipped_so_far, "no error excerpt: {} {problem}", text::for_terminal(name));
        }
    }
}

impl WaitingRun {
    /// Returns the run's facts again, with its error. The error from a later state of the file wins a merge.
    fn facts_with(&self, error: RunError, state: FileState) -> JobFacts {
        let progress = vec![state.modified, state.size_bytes as i64];
        let version = Version { progress, revision: self.version.revision, ..Version::default() };
        let mut submission = self.submission.clone();
        let error = Some(Versioned { version, value: error });
        submission.runs.add(self.files.span.start, Run { error, ..Run::default() });
        JobFacts { key: self.job_key.clone(), submissions: vec![(self.submission_key.clone(), submission)].into() }
    }
}
