//! Polls one cluster with `squeue`, `sacct` and `sinfo`, and with `scontrol` for the jobs that have just started.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::{Read, Seek};
use std::ops::Range;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{IdRange, QueueSnapshot};
use gridscope_schema::merge::Revision;
use gridscope_schema::queue::QueueEntry;
use gridscope_schema::series::NodeList;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::accounting::AccountingWindows;
use super::changes::ChangeTracker;
use super::cluster::{Configuration, NO_ACCOUNTING_WARNING};
use super::details::{DetailsFetcher, QueuedJob};
use super::format::Format;
use super::intake::{Intake, Location};
use super::queue::QueuePolicy;
use super::record::{Column, Record, Row, Tool};
use super::scripts::ScriptFetcher;
use super::settings::SlurmSettings;
use super::{facts, nodes, tools};
use crate::sources::collector::{Collector, Sink};
use crate::sources::commands::CommandError;
use crate::sources::pace::Pace;
use crate::sources::watch;
use crate::sources::watch::{CheckpointFile, Problems, SchedulerMonitor};

const QUEUE_SNAPSHOT_INTERVAL_SECONDS: i64 = 600;
const CONFIGURATION_INTERVAL_SECONDS: i64 = 600;
const TOPOLOGY_INTERVAL_SECONDS: i64 = 3600;
/// The longest time between two polls in which `squeue` alone misses no ended job.
///
/// The controller lists an ended job for `MinJobAge`, which is 300 s unless a site has changed it.
const MAX_POLL_GAP_SECONDS: i64 = 240;
/// The shortest `MaxQueryTimeRange` that a site can set.
const MIN_QUERY_SECONDS: i64 = 60;
/// How long the change tracker remembers a job that `sacct` no longer lists. Serial numbers follow the clock's seconds.
const ACCOUNTING_MEMORY_SECONDS: u64 = 2 * 3600;
/// The size above which `sacct`'s output is buffered in a temporary file and not in memory.
const MAX_BUFFERED_BYTES: usize = 16 << 20;
const CHECKPOINT_FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Checkpoint {
    format: u32,
    revision: Revision,
    #[serde(rename = "round")]
    epoch: u64,
    /// The time up to which `sacct` has been read.
    read_until: Option<UnixSeconds>,
    cluster: String,
    /// The serial number of the last poll. It makes later polls rank higher, even after a clock that was ahead.
    #[serde(default)]
    serial: u64,
}

pub struct Monitor<'a> {
    intake: Intake<'a>,
    collector: Collector<'a>,
    checkpoint_location: Option<CheckpointFile>,
    saved_checkpoint: Option<Checkpoint>,
    windows: AccountingWindows,
    queue_pace: Pace,
    accounting_pace: Pace,
    /// If set, only this user's jobs are read, and no nodes.
    only_user: Option<&'a str>,
    /// Whether the last poll is sure to have missed no ended job.
    is_up_to_date: bool,
    /// The time of the last poll that was sure to have missed no ended job. Heartbeats report this time.
    up_to_date_at: Option<UnixSeconds>,
    configuration_read_at: Option<UnixSeconds>,
    /// The columns that this host's `sacct` has, of those that only some releases have.
    optional_columns: Vec<&'static str>,
    /// The longest time range for one query. It is halved each time that slurmdbd refuses a range.
    max_query_seconds: i64,
    /// The time of the last queue snapshot, or 0 before the first.
    last_snapshot_at: UnixSeconds,
    details: DetailsFetcher,
    scripts: ScriptFetcher,
    switch_by_node: BTreeMap<String, String>,
    topology_read_at: UnixSeconds,
    /// The planned start of each pending job in the last queue, by job id.
    expected_starts: BTreeMap<String, UnixSeconds>,
    queue_policy: QueuePolicy,
    /// The standing of the pending jobs in the last queue.
    queue_entries: Vec<QueueEntry>,
    /// Whether `squeue` shows other users' jobs to this account.
    sees_whole_queue: bool,
    problems: Problems,
}

/// Whether `seconds` have passed between `since` and `now`, or the clock has been set back.
fn has_elapsed(seconds: i64, since: UnixSeconds, now: UnixSeconds) -> bool {
    !(since..since + seconds).contains(&now)
}

impl<'a> Monitor<'a> {
    /// Creates a monitor, which resumes from its checkpoint if it has one.
    ///
    /// `sink` must return only once a batch is durable.
    pub fn new(
        checkpoint_location: Option<CheckpointFile>,
        settings: &'a SlurmSettings,
        sink: &'a mut dyn Sink,
    ) -> Self {
        let mut intake = Intake::new(settings, TimeZone::UTC);
        intake.has_accounting = true;
        intake.change_tracker = Some(ChangeTracker::default());

        let mut saved_checkpoint = None;
        if let Some(location) = &checkpoint_location
            && let Some(checkpoint) = watch::load_checkpoint::<Checkpoint>(location)
        {
            // The serial number must keep rising, even if the rest of the checkpoint is out of date.
            intake.serial = checkpoint.serial;
            let is_current = checkpoint.format == CHECKPOINT_FORMAT
                && checkpoint.revision == facts::revision(settings)
                && checkpoint.epoch == location.epoch;
            if is_current {
                intake.cluster.clone_from(&checkpoint.cluster);
                saved_checkpoint = Some(checkpoint);
            }
        }
        let read_until = saved_checkpoint.as_ref().and_then(|checkpoint| checkpoint.read_until);
        Monitor {
            intake,
            collector: Collector::new(sink),
            checkpoint_location,
            saved_checkpoint,
            windows: AccountingWindows::new(read_until, settings.history_days, clock::now()),
            queue_pace: Pace::default(),
            accounting_pace: Pace::default(),
            only_user: None,
            is_up_to_date: false,
            up_to_date_at: None,
            configuration_read_at: None,
            optional_columns: Vec::new(),
            max_query_seconds: i64::MAX,
            last_snapshot_at: 0,
            details: DetailsFetcher::default(),
            scripts: ScriptFetcher::default(),
            switch_by_node: BTreeMap::new(),
            topology_read_at: 0,
            expected_starts: BTreeMap::new(),
            queue_policy: QueuePolicy::default(),
            queue_entries: Vec::new(),
            sees_whole_queue: false,
            problems: Problems::default(),
        }
    }

    /// Reads one user's jobs once. This needs no privilege, and saves no checkpoint.
    pub fn read_user_jobs(user: &'a str, settings: &'a SlurmSettings, sink: &'a mut dyn Sink) -> anyhow::Result<()> {
        let mut monitor = Monitor { only_user: Some(user), ..Monitor::new(None, settings, sink) };
        let now = clock::now();
        monitor.read_configuration(now);
        monitor.ingest_queue(tools::squeue(Some(user), settings)?, now)?;
        let history_start = now - i64::from(settings.history_days) * 86_400;
        monitor.read_accounting(&(history_start..now))?;
        // The size of the nodes limits the advice for a job that ran out of memory.
        monitor.read_nodes(now);
        monitor.collector.add_heartbeats(Some(now), 600, &monitor.problems.all());
        monitor.collector.flush()
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_secs(self.intake.settings.poll_seconds.max(1).into())
    }

    /// Whether `PrivateData` hides other users' jobs from the agent.
    fn are_jobs_hidden(&self) -> bool {
        self.problems.has("privacy")
    }

    fn saved_read_until(&self) -> Option<UnixSeconds> {
        self.saved_checkpoint.as_ref()?.read_until
    }

    /// Reads the cluster's state once, and adds the changes and a heartbeat to the batch.
    fn poll(&mut self) -> anyhow::Result<()> {
        let began = Instant::now();
        let now = clock::now();
        if self.is_configuration_due(now) {
            self.read_configuration(now);
        }
        self.intake.serial = self.intake.serial.saturating_add(1).max(now as u64);

        // The queue is read before the accounting, so that a job that leaves the queue meanwhile is in the accounting.
        let queue = tools::squeue(None, self.intake.settings);
        let has_read_queue = queue.is_ok();
        self.queue_pace.record_run(began.elapsed(), has_read_queue);
        self.problems.set("squeue", queue.as_ref().err().map(ToString::to_string));
        let mut queued_ids = None;
        if let Ok(rows) = queue {
            queued_ids = self.ingest_queue(rows, now)?;
            self.read_nodes(now);
        }
        let has_read_accounting = self.poll_accounting()?;

        let follows_closely = self.up_to_date_at.is_some_and(|at| !has_elapsed(MAX_POLL_GAP_SECONDS, at, now));
        self.is_up_to_date = has_read_queue && (has_read_accounting || (self.is_up_to_date && follows_closely));
        if self.is_up_to_date {
            self.up_to_date_at = Some(now);
        }
        if has_read_accounting && let Some(queued_ids) = queued_ids {
            self.add_queue_snapshot_if_due(queued_ids, now);
        }
        let serial = self.intake.serial;
        if let Some(tracker) = &mut self.intake.change_tracker {
            tracker.forget_unseen_since(Tool::Controller, serial);
            tracker.forget_unseen_since(Tool::Accounting, serial.saturating_sub(ACCOUNTING_MEMORY_SECONDS));
        }
        self.add_heartbeats();
        Ok(())
    }

    fn is_configuration_due(&self, now: UnixSeconds) -> bool {
        // While slurmdbd was down, it could not say whether it hides jobs.
        let may_have_changed = self.are_jobs_hidden() || self.accounting_pace.is_failing();
        may_have_changed
            || self.configuration_read_at.is_none_or(|at| has_elapsed(CONFIGURATION_INTERVAL_SECONDS, at, now))
    }

    /// Reads the cluster's configuration. After a failure, the previous configuration stays in effect.
    fn read_configuration(&mut self, now: UnixSeconds) {
        let settings = self.intake.settings;
        if let Ok(columns) = tools::optional_accounting_columns(settings) {
            self.optional_columns = columns;
        }
        let Ok(configuration) = Configuration::from_controller(settings) else { return };
        let cluster = configuration.get("ClusterName");
        if cluster.is_empty() {
            return;
        }
        self.intake.cluster = cluster.into();
        self.intake.has_accounting = configuration.has_accounting();
        self.intake.accounting_behavior = configuration.accounting_behavior(settings);
        self.problems.set("accounting", (!self.intake.has_accounting).then(|| NO_ACCOUNTING_WARNING.into()));

        self.sees_whole_queue = configuration.shows_whole_queue(settings);
        let privacy_problem = if self.only_user.is_none() { configuration.hidden_jobs_warning(settings) } else { None };
        if privacy_problem.is_none() && self.are_jobs_hidden() {
            // The jobs that were hidden until now still have to be read.
            self.windows = AccountingWindows::new(self.saved_read_until(), settings.history_days, now);
        }
        self.problems.set("privacy", privacy_problem);
        self.configuration_read_at = Some(now);
    }

    /// Delivers the jobs in `squeue`'s rows. Returns the ids of all queued jobs, or `None` if a row was unreadable.
    fn ingest_queue(&mut self, rows: Vec<Row>, queue_time: UnixSeconds) -> anyhow::Result<Option<Vec<IdRange>>> {
        self.intake.begin_queue(queue_time);
        let skipped_before = self.collector.skipped_count;
        self.read_queue_entries(&rows);
        let mut jobs = Vec::new();
        for row in rows {
            match row.record {
                Ok(record) if self.intake.is_excluded(&record) => {}
                Ok(record) => jobs.push(QueuedJob { line: row.line, record, shares: Vec::new() }),
                Err(problem) => self.collector.skip("squeue", Some(row.line), problem),
            }
        }
        self.add_details_and_scripts(&mut jobs);
        self.expected_starts = nodes::expected_starts(jobs.iter().map(|job| &job.record));

        let mut queued_ids = BTreeSet::new();
        for job in jobs {
            let job_ids = job.record.parse_id().and_then(|id| id.expand()).unwrap_or_default();
            for range in job_ids.iter().filter_map(|id| IdRange::from_id(id)) {
                queued_ids.insert((range.prefix, range.first));
            }
            if self.intake.has_accounting && is_resized(&job.record) {
                continue;
            }
            let location = Location { file: "squeue", line: Some(job.line) };
            self.intake.add(job.record, job.shares, location, &mut self.collector)?;
        }
        self.intake.finish("squeue", &mut self.collector)?;
        let has_read_all_rows = self.collector.skipped_count == skipped_before;
        Ok(has_read_all_rows.then(|| IdRange::covering(queued_ids)))
    }

    /// Works out the standing of the pending jobs in `rows`.
    fn read_queue_entries(&mut self, rows: &[Row]) {
        let settings = self.intake.settings;
        let mut pending = pending_records(rows);
        // One user's rows lack the jobs ahead.
        let all_rows = match self.only_user {
            Some(_) if !pending.is_empty() => Some(tools::pending_jobs(settings).unwrap_or_default()),
            _ => None,
        };
        if let Some(all_rows) = &all_rows {
            pending = pending_records(all_rows);
        }
        self.queue_policy.refresh(&pending, settings);
        let is_reported = |record: &Record| {
            self.only_user.is_none_or(|user| record.get(Column::User) == Some(user)) && !self.intake.is_excluded(record)
        };
        self.queue_entries = self.queue_policy.entries(&pending, self.sees_whole_queue, is_reported);
    }

    fn add_details_and_scripts(&mut self, jobs: &mut [QueuedJob]) {
        let settings = self.intake.settings;
        let needs_shares = self.only_user.is_none();
        let error = self.details.add_details(jobs, needs_shares, settings);
        self.problems.set("scontrol", error.map(|error| format!("{error}, so jobs' GPUs are unknown")));
        if settings.scripts {
            let problem = self.scripts.add_scripts(jobs.iter_mut().map(|job| &mut job.record), settings);
            self.problems.set("scripts", problem);
        }
    }

    /// Adds the nodes' states and the cluster's capacity to the batch.
    fn read_nodes(&mut self, now: UnixSeconds) {
        let settings = self.intake.settings;
        let result = tools::sinfo(settings);
        self.problems.set("sinfo", result.as_ref().err().map(ToString::to_string));
        let Ok(rows) = result else { return };
        if has_elapsed(TOPOLOGY_INTERVAL_SECONDS, self.topology_read_at, now) {
            // A failure is not reported, as a cluster need not have a topology.
            let topology = tools::scontrol_show("topology", settings).unwrap_or_default();
            self.switch_by_node = nodes::parse_topology(&topology);
            self.topology_read_at = now;
        }
        let records: Vec<Record> = rows.into_iter().filter_map(|row| row.record.ok()).collect();
        let mut nodes = nodes::node_states(&records);
        for node in &mut nodes {
            node.switch = self.switch_by_node.get(&node.name).cloned();
        }
        let node_list = NodeList {
            scheduler: self.intake.cluster.clone(),
            site: Some(settings.own_site()),
            at: now,
            nodes,
            expected_starts: std::mem::take(&mut self.expected_starts),
            queue: std::mem::take(&mut self.queue_entries),
        };
        self.collector.batch.capacity.push(nodes::capacity(&node_list));
        self.collector.batch.node_lists.push(node_list);
    }

    /// Reads the current accounting window, unless `sacct` is backing off. Returns whether the window was read.
    fn poll_accounting(&mut self) -> anyhow::Result<bool> {
        let was_failing = self.accounting_pace.is_failing();
        if was_failing && !self.accounting_pace.is_due(self.poll_interval()) {
            return Ok(false);
        }
        let began = Instant::now();
        let window = self.windows.current_window(clock::now());
        let succeeded = self.read_accounting(&window)?;
        if succeeded {
            self.windows.finish_current_window(window.end, was_failing);
        }
        self.accounting_pace.record_run(began.elapsed(), succeeded);
        Ok(succeeded)
    }

    /// Reads a window from `sacct`, in parts if slurmdbd limits a query's range. Returns whether all of it was read.
    fn read_accounting(&mut self, window: &Range<UnixSeconds>) -> anyhow::Result<bool> {
        if !self.intake.has_accounting {
            return Ok(true);
        }
        let mut end = window.end;
        let problem = loop {
            let start = end.saturating_sub(self.max_query_seconds).max(window.start);
            let seconds = end - start;
            match self.query_accounting(&(start..end))? {
                Ok(()) if start == window.start => break None,
                Ok(()) => end = start,
                Err(error) if tools::is_range_too_wide(&error) && seconds > MIN_QUERY_SECONDS => {
                    self.max_query_seconds = ((seconds + 1) / 2).max(MIN_QUERY_SECONDS);
                }
                Err(error) => break Some(error.to_string()),
            }
        };
        let succeeded = problem.is_none();
        self.problems.set("sacct", problem);
        Ok(succeeded)
    }

    /// Runs `sacct` once and delivers its jobs. The outer error comes from the sink, and the inner one from `sacct`.
    fn query_accounting(&mut self, window: &Range<UnixSeconds>) -> anyhow::Result<Result<(), CommandError>> {
        let to_command_error = |error: io::Error| CommandError::Failed("sacct", error.to_string());
        // The output is buffered, as delivery can wait for the gateway and must not keep a query to slurmdbd open.
        let settings = self.intake.settings;
        let output = match tools::sacct(window, self.only_user, &self.optional_columns, settings, buffer_output) {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => return Ok(Err(to_command_error(error))),
            Err(error) => return Ok(Err(error)),
        };
        let read_result = self.intake.read(Format::Table, output, "sacct", &mut self.collector)?;
        Ok(read_result.map_err(to_command_error))
    }

    /// Adds a queue snapshot to the batch, if one is due and every ended job has been read.
    ///
    /// The gateway marks each unfinished job that a snapshot does not list as lost.
    fn add_queue_snapshot_if_due(&mut self, queued_ids: Vec<IdRange>, now: UnixSeconds) {
        let knows_all_jobs = !self.windows.has_backlog() && !self.intake.cluster.is_empty() && !self.are_jobs_hidden();
        if knows_all_jobs && has_elapsed(QUEUE_SNAPSHOT_INTERVAL_SECONDS, self.last_snapshot_at, now) {
            let snapshot = QueueSnapshot { scheduler: self.intake.cluster.clone(), at: now, queued: queued_ids };
            self.collector.batch.queue_snapshots = vec![snapshot];
            self.last_snapshot_at = now;
        }
    }

    fn add_heartbeats(&mut self) {
        if !self.intake.cluster.is_empty() {
            self.collector.note_scheduler(&self.intake.cluster, None);
        }
        // A slow controller is polled for at most a tenth of the time.
        let period = self.poll_interval().max(self.queue_pace.last_duration * 10);
        self.collector.add_heartbeats(self.up_to_date_at, period.as_secs() as u32, &self.problems.all());
    }

    /// Whether there is a backlog, and `sacct` is working.
    fn can_read_backlog(&self) -> bool {
        self.windows.has_backlog() && !self.accounting_pace.is_failing()
    }

    fn read_backlog_window(&mut self) -> anyhow::Result<()> {
        let Some(window) = self.windows.next_backlog_window() else { return Ok(()) };
        if self.read_accounting(&window)? {
            self.windows.finish_backlog_window();
        } else {
            self.accounting_pace.record_run(Duration::ZERO, false);
        }
        // The first queue snapshot has been waiting for the end of the backlog.
        if !self.windows.has_backlog() && self.last_snapshot_at == 0 {
            self.poll()?;
        }
        Ok(())
    }

    /// Saves the checkpoint if it has changed. Everything that was read must be durable by now.
    fn save_checkpoint(&mut self) {
        if let Some(at) = self.intake.last_event.take() {
            self.windows.confirm(at);
        }
        let Some(location) = &self.checkpoint_location else { return };
        // A window that was read while other users' jobs were hidden does not count as read.
        let read_until = if self.are_jobs_hidden() { None } else { self.windows.read_until() };
        let checkpoint = Checkpoint {
            format: CHECKPOINT_FORMAT,
            revision: facts::revision(self.intake.settings),
            epoch: location.epoch,
            read_until: read_until.or(self.saved_read_until()),
            cluster: self.intake.cluster.clone(),
            serial: self.intake.serial,
        };
        if self.saved_checkpoint.as_ref() == Some(&checkpoint) {
            return;
        }
        let error = watch::save_checkpoint(&location.path, &checkpoint).err();
        let problem = error.map(|error| format!("cannot save {}: {error}", location.path.display()));
        self.problems.set("checkpoint", problem);
        self.saved_checkpoint = Some(checkpoint);
    }
}

/// The accounting has a row for each size of a resized job. The controller gives the whole run the last size.
fn is_resized(record: &Record) -> bool {
    record.get_raw(Column::ResizeTime).is_some_and(|time| !matches!(time, "" | "N/A")) && !record.has_state("PENDING")
}

fn pending_records(rows: &[Row]) -> Vec<&Record> {
    rows.iter().filter_map(|row| row.record.as_ref().ok()).filter(|record| record.has_state("PENDING")).collect()
}

fn buffer_output(output: &mut dyn Read) -> io::Result<SpooledTempFile> {
    let mut buffer = tempfile::spooled_tempfile(MAX_BUFFERED_BYTES);
    io::copy(output, &mut buffer)?;
    buffer.rewind()?;
    Ok(buffer)
}

impl SchedulerMonitor for Monitor<'_> {
    fn pass(&mut self) -> anyhow::Result<bool> {
        if self.queue_pace.is_due(self.poll_interval()) {
            self.poll()?;
        } else if self.can_read_backlog() && self.collector.has_room_for_backlog() {
            self.read_backlog_window()?;
        }
        self.collector.flush()?;
        self.save_checkpoint();
        Ok(self.can_read_backlog())
    }

    fn report_queue(&mut self) -> anyhow::Result<()> {
        if let Some(tracker) = &mut self.intake.change_tracker {
            tracker.forget_unseen_since(Tool::Controller, u64::MAX);
        }
        self.poll()?;
        self.collector.flush()
    }

    fn has_all_responses(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>) -> anyhow::Result<Option<String>> {
        Ok(self.problems.summary(|source| matches!(source, "squeue" | "sacct")))
    }
}
