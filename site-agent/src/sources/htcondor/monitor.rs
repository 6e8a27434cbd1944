//! Keeps reading one schedd: the queue log or else `condor_q`, history and epoch files, and the pool's slots.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, IdRange, QueueSnapshot};

use super::checkpoint::Checkpoint;
use super::discover::Paths;
use super::history::History;
use super::queue_log::{QueueLog, ReplayError};
use super::slot_watch::SlotWatch;
use super::slots::Pool;
use super::{Intake, Source, facts, history};
use crate::sources::collector::Sink;
use crate::sources::pace::Pace;
use crate::sources::settings::HtcondorSettings;
use crate::sources::watch;
use crate::sources::watch::{Place, Problems, Watch};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// The least time between two reports on the idle jobs.
const MATCHING_INTERVAL: Duration = Duration::from_secs(2);
/// A census has the gateway read all of the schedd's unfinished jobs.
const CENSUS_INTERVAL: Duration = Duration::from_secs(600);

pub struct Monitor<'a> {
    intake: Intake<'a>,
    paths: Paths,
    /// `None` where nothing is to be saved.
    place: Option<Place>,
    checkpoint: Checkpoint,
    queue_log: Option<QueueLog>,
    history: Option<History>,
    epochs: Option<History>,
    queue_pace: Pace,
    slots: SlotWatch,
    as_of: Option<UnixSeconds>,
    problems: Problems,
    last_heartbeat: Option<Instant>,
    last_analysis: Option<Instant>,
    last_census: Option<Instant>,
    /// What the last `condor_q` listed, if all of it could be read.
    polled: Option<BTreeSet<(u64, Option<u64>)>>,
}

/// How far the history files are read.
#[derive(Default)]
struct Progress {
    has_backlog: bool,
    /// One could not be read this time, but may be the next.
    has_gap: bool,
}

fn has_passed(since: Option<Instant>, interval: Duration) -> bool {
    since.is_none_or(|since| since.elapsed() >= interval)
}

impl<'a> Monitor<'a> {
    /// `sink` must return only once a batch is durable.
    pub fn new(paths: Paths, place: Option<Place>, settings: &'a HtcondorSettings, sink: &'a mut dyn Sink) -> Self {
        let checkpoint =
            place.as_ref().map(|place| Checkpoint::load(place, facts::revision(settings))).unwrap_or_default();
        let mut intake = Intake::new(sink, settings);
        intake.idle = paths.has_tools.then(Default::default);
        checkpoint.schedulers.iter().for_each(|name| intake.collector.saw_scheduler(name, None));
        Monitor {
            history: paths.history.clone().map(|path| History::new(path, checkpoint.history.clone())),
            epochs: paths.epochs.clone().map(|path| History::new(path, checkpoint.epochs.clone())),
            intake,
            paths,
            place,
            checkpoint,
            queue_log: None,
            queue_pace: Pace::default(),
            slots: SlotWatch::default(),
            as_of: None,
            problems: Problems::default(),
            last_heartbeat: None,
            last_analysis: None,
            last_census: None,
            polled: None,
        }
    }

    fn note(&mut self, source: &'static str, problem: Option<String>) {
        if self.problems.note(source, problem) {
            self.last_heartbeat = None;
        }
    }

    /// Returns whether the whole queue was seen.
    fn read_queue(&mut self) -> anyhow::Result<bool> {
        let error = match self.follow_queue_log() {
            Ok(()) => {
                self.note("queue log", None);
                self.note("condor_q", None);
                return Ok(true);
            }
            Err(ReplayError::Deliver(error)) => return Err(error),
            Err(ReplayError::Read(error)) => error,
        };
        self.queue_log = None;
        let never_had_queue = !self.paths.has_tools && self.checkpoint.queue_log.is_none();
        if never_had_queue && error.kind() == io::ErrorKind::NotFound && self.has_history() {
            self.note("queue log", None);
            return Ok(true);
        }
        let instead = if self.paths.has_tools { "; polling condor_q instead" } else { "" };
        self.note("queue log", Some(format!("cannot read {}: {error}{instead}", self.paths.queue_log.display())));
        if self.paths.has_tools && self.queue_pace.is_due(self.queue_interval()) {
            self.poll_queue()
        } else {
            Ok(false)
        }
    }

    /// A folder may hold history alone.
    fn has_history(&self) -> bool {
        let has_files = |path: &PathBuf| path.exists() || history::rotated(path).is_ok_and(|files| !files.is_empty());
        self.paths.history.iter().chain(&self.paths.epochs).any(has_files)
    }

    fn queue_interval(&self) -> Duration {
        Duration::from_secs(self.intake.settings.queue_poll_seconds.max(1).into())
    }

    fn follow_queue_log(&mut self) -> Result<(), ReplayError> {
        let path = &self.paths.queue_log;
        if let Some(log) = &mut self.queue_log {
            // Asked first, so that the old file is drained to its very end.
            let is_replaced = log.is_replaced_at(path);
            log.pass(&mut self.intake)?;
            if !is_replaced? {
                return Ok(());
            }
        }
        let done = self.queue_log.take().map(|log| log.position()).or(self.checkpoint.queue_log);
        let mut log = QueueLog::open(path)?;
        // Compaction keeps the files that it replaces for a while. They hold whatever happened in the meantime.
        let current = log.position();
        let first = done.filter(|done| done.created == current.created).map_or(0, |done| done.sequence);
        for sequence in first.max(current.sequence.saturating_sub(20))..current.sequence {
            if let Ok(mut older) = QueueLog::open(&PathBuf::from(format!("{}.{sequence}", path.display()))) {
                done.into_iter().for_each(|done| older.resume(done));
                older.pass(&mut self.intake)?;
            }
        }
        done.into_iter().for_each(|done| log.resume(done));
        self.intake.idle.iter_mut().for_each(|idle| idle.clear());
        self.last_census = None;
        self.queue_log.insert(log).pass(&mut self.intake)
    }

    fn poll_queue(&mut self) -> anyhow::Result<bool> {
        let began = Instant::now();
        let skipped = self.intake.collector.skipped;
        self.intake.listed = Some(BTreeSet::new());
        let result =
            self.intake.read_command("condor_q", &["-allusers", "-long", "-stream-results"], Source::Listing)?;
        let is_whole =
            result.as_ref().is_ok_and(|outcome| outcome.error.is_none()) && self.intake.collector.skipped == skipped;
        self.polled = self.intake.listed.take().filter(|_| is_whole);
        self.queue_pace.ran(began.elapsed(), result.is_ok());
        self.note("condor_q", result.as_ref().err().map(ToString::to_string));
        Ok(result.is_ok())
    }

    fn read_histories(&mut self) -> anyhow::Result<Progress> {
        let mut progress = Progress::default();
        for source in ["epoch history", "history"] {
            let Some(files) = (if source == "history" { &mut self.history } else { &mut self.epochs }) else {
                continue;
            };
            let describe =
                |path: &Path, error: &io::Error| (format!("cannot read {}: {error}", path.display()), error.kind());
            let failure = match files.pass(&mut self.intake) {
                Ok(()) => {
                    progress.has_backlog |= files.has_backlog();
                    files.unreadable().map(|(path, error)| describe(path, error))
                }
                Err(ReplayError::Read(error)) => Some(describe(files.path(), &error)),
                Err(ReplayError::Deliver(error)) => return Err(error),
            };
            let (problem, kind) = failure.unzip();
            progress.has_gap |=
                kind.is_some_and(|kind| !matches!(kind, io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound));
            self.note(source, problem);
        }
        Ok(progress)
    }

    fn poll_slots(&mut self) {
        if let Some(result) = self.slots.collect() {
            self.note("slots", result.as_ref().err().map(ToString::to_string));
            result.into_iter().for_each(|pool| self.adopt(pool));
        }
        self.intake.idle.iter().for_each(|idle| self.slots.start_if_due(idle, self.intake.settings));
    }

    fn adopt(&mut self, pool: Pool) {
        let capacity = &mut self.intake.collector.batch.capacity;
        capacity.extend(pool.capacity.iter().cloned());
        // A site whose last glidein has gone has no slots, which is not the same as unknown.
        for before in self.slots.pool.iter().flat_map(|before| &before.capacity) {
            if pool.capacity.iter().all(|now| now.site != before.site) {
                capacity.push(Capacity { site: before.site.clone(), at: pool.at, ..Capacity::default() });
            }
        }
        if self.intake.idle.as_mut().is_some_and(|idle| idle.learn(&pool)) {
            self.queue_log.iter_mut().for_each(QueueLog::report_all);
            self.queue_pace.hurry();
        }
        let too_many =
            pool.kinds.is_none().then(|| "the pool has too many different slots to judge idle jobs against".into());
        self.note("matching", too_many);
        self.slots.pool = Some(pool);
    }

    fn judge_idle_jobs(&mut self) {
        let (Some(idle), Some(pool)) = (&mut self.intake.idle, &self.slots.pool) else { return };
        idle.judge(pool);
        if idle.has_changed() && has_passed(self.last_analysis, MATCHING_INTERVAL) {
            self.intake.collector.batch.analyses = idle.analyses();
            self.last_analysis = Some(Instant::now());
        }
    }

    /// The queue was read at `at`, and the history after it, so a job that is in neither has left no record.
    fn add_census(&mut self, at: UnixSeconds) {
        let name = |(cluster, proc): (u64, Option<u64>)| {
            proc.map_or((String::new(), cluster), |proc| (format!("{cluster}."), proc))
        };
        let mut ids = match (&self.queue_log, self.polled.take()) {
            (Some(log), _) if log.is_whole() => log.ids().collect(),
            (None, Some(listed)) => listed,
            _ => return,
        };
        self.intake.exclusions.queued.retain(|id| ids.remove(id));
        let queued = IdRange::covering(ids.into_iter().map(name));
        let census = |scheduler| QueueSnapshot { scheduler, at, queued: queued.clone() };
        self.intake.collector.batch.censuses = self.queue_schedulers().into_iter().map(census).collect();
        self.last_census = Some(Instant::now());
    }

    fn queue_schedulers(&self) -> Vec<String> {
        let seen = &self.intake.queue_schedulers;
        if seen.is_empty() { self.checkpoint.queue_schedulers.clone() } else { seen.iter().cloned().collect() }
    }

    fn add_heartbeats(&mut self) {
        let period = if self.queue_log.is_some() || !self.paths.has_tools {
            HEARTBEAT_INTERVAL
        } else {
            self.queue_interval().max(self.queue_pace.took * 10)
        };
        self.intake.collector.add_heartbeats(self.as_of, period.as_secs() as u32, &self.problems.all());
        self.last_heartbeat = Some(Instant::now());
    }

    fn save_checkpoint(&mut self) {
        let Some(Place { path, .. }) = &self.place else { return };
        let mut reached = self.checkpoint.clone();
        reached.queue_log = self.queue_log.as_ref().map(QueueLog::position).or(reached.queue_log);
        reached.history = self.history.as_ref().map(|files| files.positions.clone()).unwrap_or_default();
        reached.epochs = self.epochs.as_ref().map(|files| files.positions.clone()).unwrap_or_default();
        reached.schedulers = self.intake.collector.schedulers.keys().cloned().collect();
        reached.queue_schedulers = self.queue_schedulers();
        if reached != self.checkpoint {
            let problem = watch::save_checkpoint(path, &reached)
                .err()
                .map(|error| format!("cannot save {}: {error}", path.display()));
            self.note("checkpoint", problem);
            self.checkpoint = reached;
        }
    }
}

impl Watch for Monitor<'_> {
    fn pass(&mut self) -> anyhow::Result<bool> {
        let (began, records) = (clock::now(), self.intake.collector.records);
        self.poll_slots();
        let mut queue_is_current = self.read_queue()?;
        // A job that has left the queue unseen is known to have ended only once history is read.
        let Progress { has_backlog, has_gap } = self.read_histories()?;
        if !has_backlog {
            self.intake.exclusions.tell_once();
        }
        let is_stopped =
            self.paths.address_file.as_ref().is_some_and(|path| path.try_exists().is_ok_and(|exists| !exists));
        self.note("schedd", is_stopped.then(|| "the schedd is not running".into()));
        queue_is_current &= !is_stopped;
        // Until the live history is read, a job that has ended unseen would count as still running.
        if queue_is_current && !self.history.as_ref().is_some_and(History::is_behind) {
            self.as_of = Some(began);
        }
        if queue_is_current && !has_backlog && !has_gap && has_passed(self.last_census, CENSUS_INTERVAL) {
            self.add_census(began);
        }
        self.polled = None;
        self.judge_idle_jobs();
        if self.intake.collector.records > records || has_passed(self.last_heartbeat, HEARTBEAT_INTERVAL) {
            self.add_heartbeats();
        }
        self.intake.collector.flush()?;
        self.save_checkpoint();
        Ok(has_backlog)
    }

    fn report_queue(&mut self) -> anyhow::Result<()> {
        self.queue_log.iter_mut().for_each(QueueLog::report_all);
        match self.follow_queue_log() {
            Ok(()) => self.intake.collector.flush(),
            Err(ReplayError::Deliver(error)) => Err(error),
            // The next pass says why, and polls instead.
            Err(ReplayError::Read(_)) => {
                self.queue_log = None;
                self.queue_pace.hurry();
                Ok(())
            }
        }
    }

    fn is_settled(&self) -> bool {
        self.intake.idle.as_ref().is_none_or(|idle| self.slots.is_settled(idle))
    }

    fn finish(mut self: Box<Self>) -> anyhow::Result<Option<String>> {
        self.pass()?;
        self.slots.pool.iter().for_each(|pool| self.intake.judge(pool));
        self.add_heartbeats();
        self.intake.collector.flush()?;
        Ok(self.problems.about(|source| source.ends_with("history") || self.as_of.is_none()))
    }
}
