//! Follows one schedd: its queue log or else `condor_q`, its history and epoch files, and the pool's slots.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, IdRange, QueueSnapshot};

use super::checkpoint::Checkpoint;
use super::discover::Paths;
use super::facts::identity::QueueId;
use super::history::History;
use super::idle_jobs::IdleJobs;
use super::queue_log::{PassError, Position, QueueLog};
use super::slot_poller::SlotPoller;
use super::slots::Pool;
use super::{AdSource, Intake, facts, history};
use crate::sources::collector::Sink;
use crate::sources::pace::Pace;
use crate::sources::settings::HtcondorSettings;
use crate::sources::watch;
use crate::sources::watch::{CheckpointFile, Problems, SchedulerMonitor};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// The least time between two reports of the idle jobs' verdicts.
const ANALYSIS_INTERVAL: Duration = Duration::from_secs(2);
/// The time between two queue snapshots. Each snapshot makes the gateway read all of the schedd's unfinished jobs.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(600);
/// How many earlier generations of the queue log are looked for after a compaction.
const MAX_OLD_GENERATIONS: u64 = 20;

pub struct Monitor<'a> {
    intake: Intake<'a>,
    paths: Paths,
    /// The file for the checkpoint, or `None` if no checkpoint is saved.
    checkpoint_file: Option<CheckpointFile>,
    checkpoint: Checkpoint,
    /// The queue log, while it can be read.
    queue_log: Option<QueueLog>,
    history: Option<History>,
    epochs: Option<History>,
    condor_q_pace: Pace,
    slots: SlotPoller,
    /// The latest time at which the schedd's state is known in full.
    as_of: Option<UnixSeconds>,
    problems: Problems,
    last_heartbeat: Option<Instant>,
    last_analysis: Option<Instant>,
    last_snapshot: Option<Instant>,
    /// The ids that `condor_q` has listed in this pass, if all of its output could be read.
    polled_ids: Option<BTreeSet<QueueId>>,
}

/// What one pass has left unread in the history and epoch files.
#[derive(Default)]
struct HistoryProgress {
    has_backlog: bool,
    /// Whether a file could not be read because of an error that may go away.
    has_transient_error: bool,
}

/// Returns whether `interval` has passed since something was last done, or it was never done.
fn is_due(last: Option<Instant>, interval: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= interval)
}

impl<'a> Monitor<'a> {
    /// Creates a monitor that resumes from the checkpoint, if any. `sink` must return only once a batch is durable.
    pub fn new(
        paths: Paths,
        checkpoint_file: Option<CheckpointFile>,
        settings: &'a HtcondorSettings,
        sink: &'a mut dyn Sink,
    ) -> Self {
        let checkpoint = match &checkpoint_file {
            Some(file) => Checkpoint::load(file, facts::revision(settings)),
            None => Checkpoint::default(),
        };
        let mut intake = Intake::new(sink, settings);
        intake.idle_jobs = paths.has_tools.then(IdleJobs::default);
        for name in &checkpoint.schedulers {
            intake.collector.note_scheduler(name, None);
        }
        Monitor {
            history: paths.history.clone().map(|path| History::new(path, checkpoint.history.clone())),
            epochs: paths.epochs.clone().map(|path| History::new(path, checkpoint.epochs.clone())),
            intake,
            paths,
            checkpoint_file,
            checkpoint,
            queue_log: None,
            condor_q_pace: Pace::default(),
            slots: SlotPoller::default(),
            as_of: None,
            problems: Problems::default(),
            last_heartbeat: None,
            last_analysis: None,
            last_snapshot: None,
            polled_ids: None,
        }
    }

    /// Sets or clears a source's problem. A change is sent in a heartbeat at the end of this pass.
    fn set_problem(&mut self, source: &'static str, problem: Option<String>) {
        if self.problems.set(source, problem) {
            self.last_heartbeat = None;
        }
    }

    /// Reads the queue log, or polls `condor_q` if the log cannot be read. Returns whether the whole queue was seen.
    fn read_queue(&mut self) -> anyhow::Result<bool> {
        let error = match self.follow_queue_log() {
            Ok(()) => {
                self.set_problem("queue log", None);
                self.set_problem("condor_q", None);
                return Ok(true);
            }
            Err(PassError::Deliver(error)) => return Err(error),
            Err(PassError::Read(error)) => error,
        };
        self.queue_log = None;
        // A folder may hold only history files, and its queue is then empty.
        let never_had_queue = !self.paths.has_tools && self.checkpoint.queue_log.is_none();
        if never_had_queue && error.kind() == io::ErrorKind::NotFound && self.has_history_files() {
            self.set_problem("queue log", None);
            return Ok(true);
        }
        let fallback = if self.paths.has_tools { "; polling condor_q instead" } else { "" };
        let problem = format!("cannot read {}: {error}{fallback}", self.paths.queue_log.display());
        self.set_problem("queue log", Some(problem));
        if self.paths.has_tools && self.condor_q_pace.is_due(self.condor_q_interval()) {
            self.poll_condor_q()
        } else {
            Ok(false)
        }
    }

    fn has_history_files(&self) -> bool {
        let has_files =
            |path: &PathBuf| path.exists() || history::rotated_files(path).is_ok_and(|files| !files.is_empty());
        self.paths.history.iter().chain(&self.paths.epochs).any(has_files)
    }

    fn condor_q_interval(&self) -> Duration {
        Duration::from_secs(self.intake.settings.queue_poll_seconds.max(1).into())
    }

    /// Reads what is new in the queue log, and moves on to the new file after a compaction.
    fn follow_queue_log(&mut self) -> Result<(), PassError> {
        if let Some(log) = &mut self.queue_log {
            // This is checked before the pass, so that a replaced file is read to its very end.
            let is_replaced = log.is_replaced_at(&self.paths.queue_log);
            log.pass(&mut self.intake)?;
            if !is_replaced? {
                return Ok(());
            }
        }
        let reported = self.queue_log.take().map(|log| log.position()).or(self.checkpoint.queue_log);
        let mut log = QueueLog::open(&self.paths.queue_log)?;
        self.replay_old_generations(reported, log.position())?;
        if let Some(reported) = reported {
            log.resume(reported);
        }
        if let Some(idle_jobs) = &mut self.intake.idle_jobs {
            idle_jobs.clear();
        }
        self.last_snapshot = None;
        self.queue_log.insert(log).pass(&mut self.intake)
    }

    /// Replays the generations of the queue log from `reported` up to `current`.
    ///
    /// The schedd keeps the files that compaction replaces for a while, as `job_queue.log.SEQUENCE`.
    fn replay_old_generations(&mut self, reported: Option<Position>, current: Position) -> Result<(), PassError> {
        let first_sequence = match reported {
            Some(reported) if reported.created == current.created => reported.sequence,
            _ => 0,
        };
        let oldest_sequence = current.sequence.saturating_sub(MAX_OLD_GENERATIONS);
        for sequence in first_sequence.max(oldest_sequence)..current.sequence {
            let path = format!("{}.{sequence}", self.paths.queue_log.display());
            let Ok(mut log) = QueueLog::open(Path::new(&path)) else { continue };
            if let Some(reported) = reported {
                log.resume(reported);
            }
            log.pass(&mut self.intake)?;
        }
        Ok(())
    }

    /// Reads the queue with `condor_q`. Returns whether the tool succeeded.
    fn poll_condor_q(&mut self) -> anyhow::Result<bool> {
        let started = Instant::now();
        let skipped_before = self.intake.collector.skipped_count;
        self.intake.listed_ids = Some(BTreeSet::new());
        let result =
            self.intake.read_command("condor_q", &["-allusers", "-long", "-stream-results"], AdSource::Listing)?;
        let listed_ids = self.intake.listed_ids.take();
        let reached_end = result.as_ref().is_ok_and(|summary| summary.error.is_none());
        let is_complete = reached_end && self.intake.collector.skipped_count == skipped_before;
        self.polled_ids = if is_complete { listed_ids } else { None };
        self.condor_q_pace.record_run(started.elapsed(), result.is_ok());
        self.set_problem("condor_q", result.as_ref().err().map(ToString::to_string));
        Ok(result.is_ok())
    }

    fn read_histories(&mut self) -> anyhow::Result<HistoryProgress> {
        let mut progress = HistoryProgress::default();
        if let Some(epochs) = &mut self.epochs {
            let problem = read_history(epochs, &mut self.intake, &mut progress)?;
            self.set_problem("epoch history", problem);
        }
        if let Some(history) = &mut self.history {
            let problem = read_history(history, &mut self.intake, &mut progress)?;
            self.set_problem("history", problem);
        }
        Ok(progress)
    }

    /// Returns whether the schedd has stopped, and reports that as a problem.
    fn check_schedd_stopped(&mut self) -> bool {
        let is_stopped = self.paths.address_file.as_ref().is_some_and(|path| matches!(path.try_exists(), Ok(false)));
        self.set_problem("schedd", is_stopped.then(|| "the schedd is not running".into()));
        is_stopped
    }

    fn poll_slots(&mut self) {
        match self.slots.take_result() {
            Some(Ok(pool)) => {
                self.set_problem("slots", None);
                self.replace_pool(pool);
            }
            Some(Err(error)) => self.set_problem("slots", Some(error.to_string())),
            None => {}
        }
        if let Some(idle_jobs) = &self.intake.idle_jobs {
            self.slots.start_if_due(idle_jobs, self.intake.settings);
        }
    }

    fn replace_pool(&mut self, pool: Pool) {
        self.add_capacity(&pool);
        let needs_jobs_again = self.intake.idle_jobs.as_mut().is_some_and(|idle_jobs| idle_jobs.adapt_to(&pool));
        if needs_jobs_again {
            if let Some(log) = &mut self.queue_log {
                log.mark_all_dirty();
            }
            self.condor_q_pace.make_due();
        }
        let problem =
            pool.classes.is_none().then(|| "the pool has too many different slots to judge idle jobs against".into());
        self.set_problem("matching", problem);
        self.slots.pool = Some(pool);
    }

    /// Adds the capacity of a new pool to the batch.
    fn add_capacity(&mut self, pool: &Pool) {
        let capacity = &mut self.intake.collector.batch.capacity;
        capacity.extend(pool.capacity.iter().cloned());
        let Some(previous_pool) = &self.slots.pool else { return };
        // A site whose last glidein has gone is reported with no slots, which is not the same as unknown.
        for previous in &previous_pool.capacity {
            if pool.capacity.iter().all(|current| current.site != previous.site) {
                capacity.push(Capacity { site: previous.site.clone(), at: pool.at, ..Capacity::default() });
            }
        }
    }

    fn match_idle_jobs(&mut self) {
        let Some(idle_jobs) = &mut self.intake.idle_jobs else { return };
        let Some(pool) = &self.slots.pool else { return };
        idle_jobs.match_some(pool);
        if idle_jobs.has_changed() && is_due(self.last_analysis, ANALYSIS_INTERVAL) {
            idle_jobs.report(pool, &mut self.intake.collector.batch);
            self.last_analysis = Some(Instant::now());
        }
    }

    /// Adds a snapshot of the queued ids to the batch, if the whole queue is known.
    ///
    /// The queue was read at `at` and the history after that, so a job that is in neither has left no record.
    fn add_queue_snapshot(&mut self, at: UnixSeconds) {
        let mut ids = match (&self.queue_log, self.polled_ids.take()) {
            (Some(log), _) if log.is_intact() => log.queued_ids().collect(),
            (None, Some(polled_ids)) => polled_ids,
            _ => return,
        };
        // This takes the excluded ids out of the snapshot, and forgets the excluded ids that are no longer queued.
        self.intake.exclusions.queued_ids.retain(|id| ids.remove(id));
        let queued = IdRange::covering(ids.into_iter().map(|id| match id.proc {
            Some(proc) => (format!("{}.", id.cluster), proc),
            None => (String::new(), id.cluster),
        }));
        let snapshot = |scheduler| QueueSnapshot { scheduler, at, queued: queued.clone() };
        self.intake.collector.batch.queue_snapshots = self.queue_schedulers().into_iter().map(snapshot).collect();
        self.last_snapshot = Some(Instant::now());
    }

    /// Returns the schedd names in the queue's ads or, if the queue has been empty so far, the names in the checkpoint.
    fn queue_schedulers(&self) -> Vec<String> {
        let names = &self.intake.queue_schedulers;
        if names.is_empty() { self.checkpoint.queue_schedulers.clone() } else { names.iter().cloned().collect() }
    }

    fn add_heartbeats(&mut self) {
        let is_polling = self.queue_log.is_none() && self.paths.has_tools;
        let period = if is_polling {
            self.condor_q_interval().max(self.condor_q_pace.last_duration * 10)
        } else {
            HEARTBEAT_INTERVAL
        };
        self.intake.collector.add_heartbeats(self.as_of, period.as_secs() as u32, &self.problems.all());
        self.last_heartbeat = Some(Instant::now());
    }

    fn save_checkpoint(&mut self) {
        let Some(CheckpointFile { path, .. }) = &self.checkpoint_file else { return };
        let mut checkpoint = self.checkpoint.clone();
        if let Some(log) = &self.queue_log {
            checkpoint.queue_log = Some(log.position());
        }
        checkpoint.history = self.history.as_ref().map(|history| history.positions.clone()).unwrap_or_default();
        checkpoint.epochs = self.epochs.as_ref().map(|epochs| epochs.positions.clone()).unwrap_or_default();
        checkpoint.schedulers = self.intake.collector.schedulers.keys().cloned().collect();
        checkpoint.queue_schedulers = self.queue_schedulers();
        if checkpoint == self.checkpoint {
            return;
        }
        let error = watch::save_checkpoint(path, &checkpoint).err();
        let problem = error.map(|error| format!("cannot save {}: {error}", path.display()));
        self.set_problem("checkpoint", problem);
        self.checkpoint = checkpoint;
    }
}

/// Makes one pass over history or epoch files, and updates `progress`. Returns the problem if a file cannot be read.
fn read_history(
    history: &mut History,
    intake: &mut Intake,
    progress: &mut HistoryProgress,
) -> anyhow::Result<Option<String>> {
    let result = history.pass(intake);
    if result.is_ok() {
        progress.has_backlog |= history.has_backlog();
    }
    let mut record_error = |path: &Path, error: &io::Error| {
        let is_permanent = matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound);
        progress.has_transient_error |= !is_permanent;
        format!("cannot read {}: {error}", path.display())
    };
    match result {
        Ok(()) => Ok(history.first_unreadable().map(|file| record_error(&file.path, &file.error))),
        Err(PassError::Read(error)) => Ok(Some(record_error(history.path(), &error))),
        Err(PassError::Deliver(error)) => Err(error),
    }
}

impl SchedulerMonitor for Monitor<'_> {
    fn pass(&mut self) -> anyhow::Result<bool> {
        let started = clock::now();
        let records_before = self.intake.collector.record_count;
        self.poll_slots();
        let saw_whole_queue = self.read_queue()?;
        // The history is read after the queue, because only the history shows that a job has ended unseen.
        let HistoryProgress { has_backlog, has_transient_error } = self.read_histories()?;
        if !has_backlog {
            self.intake.exclusions.log_summary_once();
        }
        let is_stopped = self.check_schedd_stopped();
        if saw_whole_queue && !is_stopped {
            // Until the live history file is read to its end, a job that has ended unseen would count as still running.
            if !self.history.as_ref().is_some_and(History::is_behind) {
                self.as_of = Some(started);
            }
            if !has_backlog && !has_transient_error && is_due(self.last_snapshot, SNAPSHOT_INTERVAL) {
                self.add_queue_snapshot(started);
            }
        }
        self.polled_ids = None;
        self.match_idle_jobs();
        if self.intake.collector.record_count > records_before || is_due(self.last_heartbeat, HEARTBEAT_INTERVAL) {
            self.add_heartbeats();
        }
        self.intake.collector.flush()?;
        self.save_checkpoint();
        Ok(has_backlog)
    }

    fn report_queue(&mut self) -> anyhow::Result<()> {
        if let Some(log) = &mut self.queue_log {
            log.mark_all_dirty();
        }
        match self.follow_queue_log() {
            Ok(()) => self.intake.collector.flush(),
            Err(PassError::Deliver(error)) => Err(error),
            // The next pass reports the problem, and polls `condor_q` instead.
            Err(PassError::Read(_)) => {
                self.queue_log = None;
                self.condor_q_pace.make_due();
                Ok(())
            }
        }
    }

    fn has_all_responses(&self) -> bool {
        self.intake.idle_jobs.as_ref().is_none_or(|idle_jobs| self.slots.is_up_to_date(idle_jobs))
    }

    fn finish(mut self: Box<Self>) -> anyhow::Result<Option<String>> {
        self.pass()?;
        if let Some(pool) = &self.slots.pool {
            self.intake.match_idle_jobs(pool);
        }
        self.add_heartbeats();
        self.intake.collector.flush()?;
        // Once the queue has been seen in full, only the problems with history and epoch files can hide jobs.
        Ok(self.problems.summary(|source| source.ends_with("history") || self.as_of.is_none()))
    }
}
