//! Keeps reading one cluster: `squeue`, `sacct`, `sinfo`, and `scontrol` for the jobs that have just started.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::Seek;
use std::ops::Range;
use std::process::ChildStdout;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{IdRange, QueueSnapshot};
use gridscope_schema::merge::Revision;
use gridscope_schema::series::NodeList;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::accounting::Windows;
use super::cluster::{Configuration, NO_ACCOUNTING};
use super::details::Details;
use super::facts::JobId;
use super::intake::{Delivered, Format, Intake};
use super::record::Tool;
use super::scripts::Scripts;
use super::table::Row;
use super::{SlurmSettings, facts, nodes, tools};
use crate::sources::collector::{Collector, Sink};
use crate::sources::commands::CommandError;
use crate::sources::pace::Pace;
use crate::sources::watch;
use crate::sources::watch::{Place, Problems, Watch};

const CENSUS_SECONDS: i64 = 600;
/// The controller lists an ended job for `MinJobAge`, which is 300 s unless a site has changed it.
const REMEMBERED_SECONDS: i64 = 240;
/// The shortest `MaxQueryTimeRange` that a site can set.
const MIN_QUERY_SECONDS: i64 = 60;
/// How often the cluster's settings are read again.
const CONFIGURATION_SECONDS: i64 = 600;
const IN_MEMORY_BYTES: usize = 16 << 20;
const TOPOLOGY_SECONDS: i64 = 3600;
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Checkpoint {
    format: u32,
    revision: Revision,
    round: u64,
    read_until: Option<UnixSeconds>,
    cluster: String,
    /// The last poll's. After a clock that was ahead, it keeps later readings ranking higher.
    #[serde(default)]
    serial: u64,
}

pub struct Monitor<'a> {
    intake: Intake<'a>,
    collector: Collector<'a>,
    place: Option<Place>,
    saved: Option<Checkpoint>,
    windows: Windows,
    queue_pace: Pace,
    accounting_pace: Pace,
    /// Only this account's jobs are read, and no nodes.
    user: Option<&'a str>,
    /// Whether nothing that has ended since the last reading of the queue can be missing.
    is_continuous: bool,
    configured_at: Option<UnixSeconds>,
    /// The widest range that slurmdbd has not refused.
    max_query_seconds: i64,
    as_of: Option<UnixSeconds>,
    last_census: UnixSeconds,
    details: Details,
    scripts: Scripts,
    /// By node, and when they were read.
    switches: (BTreeMap<String, String>, UnixSeconds),
    expected_starts: BTreeMap<String, UnixSeconds>,
    problems: Problems,
}

/// Whether `seconds` have passed since `then`, or the clock has been set back.
fn has_passed(seconds: i64, then: UnixSeconds, now: UnixSeconds) -> bool {
    !(then..then + seconds).contains(&now)
}

impl<'a> Monitor<'a> {
    /// `sink` must return only once a batch is durable.
    pub fn new(place: Option<Place>, settings: &'a SlurmSettings, sink: &'a mut dyn Sink) -> Self {
        let is_current = |saved: &Checkpoint| {
            (saved.format, saved.revision, Some(saved.round))
                == (FORMAT, facts::revision(settings), place.as_ref().map(|it| it.round))
        };
        let saved: Option<Checkpoint> = place.as_ref().and_then(watch::load_checkpoint);
        let mut intake = Intake::new(settings, TimeZone::UTC);
        intake.serial = saved.as_ref().map_or(0, |saved| saved.serial);
        let saved = saved.filter(is_current);
        intake.has_accounting = true;
        (intake.delivered, intake.cluster) =
            (Some(Delivered::default()), saved.as_ref().map(|it| it.cluster.clone()).unwrap_or_default());
        Monitor {
            windows: Windows::new(
                saved.as_ref().and_then(|saved| saved.read_until),
                settings.history_days,
                clock::now(),
            ),
            intake,
            collector: Collector::new(sink),
            place,
            saved,
            queue_pace: Pace::default(),
            accounting_pace: Pace::default(),
            user: None,
            is_continuous: false,
            configured_at: None,
            max_query_seconds: i64::MAX,
            as_of: None,
            last_census: 0,
            details: Details::default(),
            scripts: Scripts::default(),
            switches: Default::default(),
            expected_starts: BTreeMap::new(),
            problems: Problems::default(),
        }
    }

    /// Reads one account's jobs once. It needs no privilege and keeps nothing.
    pub fn read_own(user: &'a str, settings: &'a SlurmSettings, sink: &'a mut dyn Sink) -> anyhow::Result<()> {
        let (mut monitor, now) = (Monitor { user: Some(user), ..Monitor::new(None, settings, sink) }, clock::now());
        monitor.configure(now);
        let rows = tools::queue(Some(user), settings)?;
        monitor.take_queue(rows, now)?;
        monitor.read_accounting(&(now - i64::from(settings.history_days) * 86_400..now))?;
        monitor.collector.add_heartbeats(Some(now), 600, &monitor.problems.all());
        monitor.collector.flush()
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(self.intake.settings.poll_seconds.max(1).into())
    }

    fn configure(&mut self, now: UnixSeconds) {
        let settings = self.intake.settings;
        let Ok(configuration) = Configuration::of_controller(settings) else { return };
        if configuration.get("ClusterName").is_empty() {
            return;
        }
        self.intake.cluster = configuration.get("ClusterName").into();
        self.intake.has_accounting = configuration.has_accounting();
        self.intake.measuring = configuration.measuring(settings);
        self.problems.note("accounting", (!self.intake.has_accounting).then(|| NO_ACCOUNTING.into()));
        let hidden = if self.user.is_none() { configuration.hidden_jobs(settings) } else { None };
        if hidden.is_none() && self.problems.has("privacy") {
            // The jobs that were hidden until now are still to be read.
            let read_until = self.saved.as_ref().and_then(|saved| saved.read_until);
            self.windows = Windows::new(read_until, settings.history_days, now);
        }
        self.problems.note("privacy", hidden);
        self.configured_at = Some(now);
    }

    /// Returns the ids that are queued, unless a row could not be read.
    fn take_queue(&mut self, rows: Vec<Row>, asked_at: UnixSeconds) -> anyhow::Result<Option<Vec<IdRange>>> {
        self.intake.begin_queue(asked_at);
        let (skipped, mut records) = (self.collector.skipped, Vec::new());
        for (line, row) in rows {
            match row {
                Ok(record) if self.intake.is_excluded(&record) => {}
                Ok(record) => records.push((line, record)),
                Err(problem) => self.collector.skip("squeue", Some(line), problem),
            }
        }
        let (shares, failure) = self.details.add_to(&mut records, self.user.is_none(), self.intake.settings);
        self.problems.note("scontrol", failure.map(|error| format!("{error}, so jobs' GPUs are unknown")));
        self.expected_starts = nodes::expected_starts(records.iter().map(|(_, record)| record));
        if self.intake.settings.scripts {
            let problem = self.scripts.add_to(records.iter_mut().map(|(_, record)| record), self.intake.settings);
            self.problems.note("scripts", problem);
        }
        let mut ids = BTreeSet::new();
        for ((line, record), shares) in records.into_iter().zip(shares) {
            let jobs = JobId::parse(record.id().unwrap_or_default()).and_then(|id| id.jobs()).unwrap_or_default();
            ids.extend(jobs.iter().filter_map(|id| IdRange::of(id)).map(|range| (range.prefix, range.first)));
            self.intake.add(record, shares, ("squeue", Some(line)), &mut self.collector)?;
        }
        self.intake.finish("squeue", &mut self.collector)?;
        Ok((self.collector.skipped == skipped).then(|| IdRange::covering(ids)))
    }

    /// Returns whether the whole window was read. It is read in parts if slurmdbd limits a query's range.
    fn read_accounting(&mut self, window: &Range<UnixSeconds>) -> anyhow::Result<bool> {
        if !self.intake.has_accounting {
            return Ok(true);
        }
        let mut end = window.end;
        let failure = loop {
            let part = end.saturating_sub(self.max_query_seconds).max(window.start)..end;
            match self.query_accounting(&part)? {
                Ok(()) if part.start == window.start => break None,
                Ok(()) => end = part.start,
                Err(error) if tools::is_too_wide(&error) && part.end - part.start > MIN_QUERY_SECONDS => {
                    self.max_query_seconds = ((part.end - part.start + 1) / 2).max(MIN_QUERY_SECONDS);
                }
                Err(error) => break Some(error.to_string()),
            }
        };
        let is_read = failure.is_none();
        self.problems.note("sacct", failure);
        Ok(is_read)
    }

    /// The outer error is the sink's.
    fn query_accounting(&mut self, window: &Range<UnixSeconds>) -> anyhow::Result<Result<(), CommandError>> {
        // Delivering can wait for the gateway, which must not keep a query to slurmdbd open.
        let keep = |output: &mut ChildStdout| {
            let mut copy = tempfile::spooled_tempfile(IN_MEMORY_BYTES);
            io::copy(output, &mut copy).and_then(|_| copy.rewind()).map(|()| copy)
        };
        let failed = |error: io::Error| CommandError::Failed("sacct", error.to_string());
        match tools::ended(window, self.user, self.intake.settings, keep).and_then(|copy| copy.map_err(failed)) {
            Ok(copy) => Ok(self.intake.read(Format::Table, copy, "sacct", &mut self.collector)?.map_err(failed)),
            Err(error) => Ok(Err(error)),
        }
    }

    fn read_nodes(&mut self, at: UnixSeconds) {
        let result = tools::nodes(self.intake.settings);
        self.problems.note("sinfo", result.as_ref().err().map(ToString::to_string));
        let Ok(rows) = result else { return };
        if has_passed(TOPOLOGY_SECONDS, self.switches.1, at) {
            // A cluster without a topology is no problem.
            self.switches = (nodes::switches(&tools::show("topology", self.intake.settings).unwrap_or_default()), at);
        }
        let mut nodes = nodes::states(&Vec::from_iter(rows.into_iter().filter_map(|(_, row)| row.ok())));
        nodes.iter_mut().for_each(|node| node.switch = self.switches.0.get(&node.name).cloned());
        let list = NodeList {
            scheduler: self.intake.cluster.clone(),
            site: Some(self.intake.settings.own_site()),
            at,
            nodes,
            expected_starts: std::mem::take(&mut self.expected_starts),
        };
        self.collector.batch.capacity.push(nodes::capacity(&list));
        self.collector.batch.node_lists.push(list);
    }

    /// The queue comes first: a job that leaves it meanwhile is then in the accounts.
    fn poll(&mut self) -> anyhow::Result<()> {
        let (began, now) = (Instant::now(), clock::now());
        // A slurmdbd that was away could not say what it hides.
        let may_have_changed = self.problems.has("privacy") || self.accounting_pace.is_failing();
        let period = if may_have_changed { 0 } else { CONFIGURATION_SECONDS };
        if self.configured_at.is_none_or(|at| has_passed(period, at, now)) {
            self.configure(now);
        }
        self.intake.serial = self.intake.serial.saturating_add(1).max(now as u64);
        let queue = tools::queue(None, self.intake.settings);
        self.queue_pace.ran(began.elapsed(), queue.is_ok());
        self.problems.note("squeue", queue.as_ref().err().map(ToString::to_string));
        let queued = queue.ok().map(|rows| self.take_queue(rows, now)).transpose()?;
        if queued.is_some() {
            self.read_nodes(now);
        }

        let mut is_booked = false;
        if !self.accounting_pace.is_failing() || self.accounting_pace.is_due(self.interval()) {
            let (began, window) = (Instant::now(), self.windows.present(clock::now()));
            is_booked = self.read_accounting(&window)?;
            if is_booked {
                self.windows.present_is_read(window.end, self.accounting_pace.is_failing());
            }
            self.accounting_pace.ran(began.elapsed(), is_booked);
        }
        let is_recent = self.as_of.is_some_and(|as_of| !has_passed(REMEMBERED_SECONDS, as_of, now));
        self.is_continuous = queued.is_some() && (is_booked || (self.is_continuous && is_recent));
        self.as_of = self.is_continuous.then_some(now).or(self.as_of);
        let has_all = is_booked
            && self.windows.next_older().is_none()
            && !self.intake.cluster.is_empty()
            && !self.problems.has("privacy");
        if let Some(queued) = queued.flatten().filter(|_| has_all && has_passed(CENSUS_SECONDS, self.last_census, now))
        {
            self.collector.batch.censuses =
                vec![QueueSnapshot { scheduler: self.intake.cluster.clone(), at: now, queued }];
            self.last_census = now;
        }
        let serial = self.intake.serial;
        self.intake.delivered.iter_mut().for_each(|delivered| {
            delivered.forget(Tool::Controller, serial);
            delivered.forget(Tool::Accounting, serial.saturating_sub(2 * 3600));
        });
        if !self.intake.cluster.is_empty() {
            self.collector.saw_scheduler(&self.intake.cluster, None);
        }
        let period = self.interval().max(self.queue_pace.took * 10).as_secs() as u32;
        self.collector.add_heartbeats(self.as_of, period, &self.problems.all());
        Ok(())
    }

    fn save_checkpoint(&mut self) {
        if let Some(at) = self.intake.last_event.take() {
            self.windows.confirm(at);
        }
        let Some(Place { path, round }) = &self.place else { return };
        // What was read while other people's jobs were hidden does not count as read.
        let read_until = self.windows.read_until().filter(|_| !self.problems.has("privacy"));
        let reached = Checkpoint {
            format: FORMAT,
            revision: facts::revision(self.intake.settings),
            round: *round,
            read_until: read_until.or(self.saved.as_ref().and_then(|saved| saved.read_until)),
            cluster: self.intake.cluster.clone(),
            serial: self.intake.serial,
        };
        if self.saved.as_ref() != Some(&reached) {
            self.problems.note(
                "checkpoint",
                watch::save_checkpoint(path, &reached)
                    .err()
                    .map(|error| format!("cannot save {}: {error}", path.display())),
            );
            self.saved = Some(reached);
        }
    }

    fn has_backlog(&self) -> bool {
        self.windows.next_older().is_some() && !self.accounting_pace.is_failing()
    }
}

impl Watch for Monitor<'_> {
    fn pass(&mut self) -> anyhow::Result<bool> {
        if self.queue_pace.is_due(self.interval()) {
            self.poll()?;
        } else if let Some(window) =
            self.windows.next_older().filter(|_| self.has_backlog() && self.collector.has_room_for_backlog())
        {
            match self.read_accounting(&window)? {
                true => self.windows.older_is_read(),
                false => self.accounting_pace.ran(Duration::ZERO, false),
            }
            // A census has waited for this.
            if self.windows.next_older().is_none() && self.last_census == 0 {
                self.poll()?;
            }
        }
        self.collector.flush()?;
        self.save_checkpoint();
        Ok(self.has_backlog())
    }

    fn report_queue(&mut self) -> anyhow::Result<()> {
        self.intake.delivered.iter_mut().for_each(|delivered| delivered.forget(Tool::Controller, u64::MAX));
        self.poll().and_then(|()| self.collector.flush())
    }

    fn is_settled(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>) -> anyhow::Result<Option<String>> {
        Ok(self.problems.about(|source| matches!(source, "squeue" | "sacct")))
    }
}
