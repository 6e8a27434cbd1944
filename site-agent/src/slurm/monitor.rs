//! Keeps reading one cluster: `squeue`, `sacct`, `sinfo`, and `scontrol` for the jobs that have just started.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{self, BufReader, Seek};
use std::ops::Range;
use std::process::ChildStdout;
use std::time::{Duration, Instant};

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Census, IdRange};
use gridscope_schema::facts::Share;
use gridscope_schema::hostlist;
use gridscope_schema::merge::Revision;
use gridscope_schema::series::NodeList;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::accounting::Windows;
use super::facts::{self, JobId};
use super::intake::{Delivered, Format, Intake};
use super::record::{Column, Record, Tool};
use super::scripts::Scripts;
use super::table::Row;
use super::{SlurmSettings, discover, nodes, scontrol, tools};
use crate::collector::{Collector, Sink};
use crate::commands::CommandError;
use crate::pace::Pace;
use crate::watch::{self, Place, Problems, Watch};

const CENSUS_SECONDS: i64 = 600;
/// The controller lists an ended job for `MinJobAge`, which is 300 s unless a site has changed it.
const REMEMBERED_SECONDS: i64 = 240;
/// With more new jobs than this, one call for all loads the controller less.
const ASKED_SINGLY: usize = 5;
const IN_MEMORY_BYTES: usize = 16 << 20;
const TOPOLOGY_SECONDS: i64 = 3600;
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Checkpoint {
    format: u32,
    revision: Revision,
    round: u64,
    read_until: UnixSeconds,
    cluster: String,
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
    is_configured: bool,
    as_of: Option<UnixSeconds>,
    last_census: UnixSeconds,
    /// The running jobs whose shares are known, by raw id and start.
    shared: HashSet<(String, String)>,
    scripts: Scripts,
    /// By node, and when they were read.
    switches: (BTreeMap<String, String>, UnixSeconds),
    expected_starts: BTreeMap<String, UnixSeconds>,
    problems: Problems,
}

/// A name or a comment can imitate another job's lines, so shares count only where they add up to the allocation.
fn adds_up(shares: &[Share], record: &Record) -> bool {
    let expand = |list: &str| hostlist::expand(list).unwrap_or_default();
    let hosts: Vec<Vec<String>> = shares.iter().map(|share| expand(&share.hosts)).collect();
    let gpus: usize = shares.iter().zip(&hosts).map(|(share, hosts)| share.gpus.len() * hosts.len()).sum();
    let allocated = record.get(Column::AllocTres).and_then(|tres| super::values::Tres(tres).gpus()).unwrap_or(0);
    BTreeSet::from_iter(hosts.concat()) == BTreeSet::from_iter(expand(facts::hosts(record).unwrap_or_default()))
        && (allocated == 0 || gpus == allocated as usize)
}

impl<'a> Monitor<'a> {
    /// `sink` must return only once a batch is durable.
    pub fn new(place: Option<Place>, settings: &'a SlurmSettings, sink: &'a mut dyn Sink) -> Self {
        let is_current = |saved: &Checkpoint| {
            (saved.format, saved.revision, Some(saved.round))
                == (FORMAT, facts::revision(settings), place.as_ref().map(|it| it.round))
        };
        let saved = place.as_ref().and_then(watch::load_checkpoint).filter(is_current);
        let mut intake = Intake::new(settings, TimeZone::UTC);
        intake.has_accounting = true;
        (intake.delivered, intake.cluster) =
            (Some(Delivered::default()), saved.as_ref().map(|it| it.cluster.clone()).unwrap_or_default());
        Monitor {
            windows: Windows::new(saved.as_ref().map(|saved| saved.read_until), settings.history_days, crate::now()),
            intake,
            collector: Collector::new(sink),
            place,
            saved,
            queue_pace: Pace::default(),
            accounting_pace: Pace::default(),
            user: None,
            is_continuous: false,
            is_configured: false,
            as_of: None,
            last_census: 0,
            shared: HashSet::new(),
            scripts: Scripts::default(),
            switches: Default::default(),
            expected_starts: BTreeMap::new(),
            problems: Problems::default(),
        }
    }

    /// Reads one account's jobs once. It needs no privilege and keeps nothing.
    pub fn read_own(user: &'a str, settings: &'a SlurmSettings, sink: &'a mut dyn Sink) -> anyhow::Result<()> {
        let (mut monitor, now) = (Monitor { user: Some(user), ..Monitor::new(None, settings, sink) }, crate::now());
        monitor.configure();
        let rows = tools::queue(Some(user), settings)?;
        monitor.take_queue(rows, now)?;
        monitor.read_accounting(&(now - i64::from(settings.history_days) * 86_400..now))?;
        monitor.collector.add_heartbeats(Some(now), 600, &monitor.problems.all());
        monitor.collector.flush()
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(self.intake.settings.poll_seconds.max(1).into())
    }

    fn configure(&mut self) {
        let names = ["ClusterName", "AccountingStorageType", "PrivateData"];
        let Ok([Some(cluster), storage, private]) = tools::configuration(names, self.intake.settings) else { return };
        self.intake.has_accounting = storage.is_some_and(|kind| kind.contains("slurmdbd"));
        self.problems.note("accounting", (!self.intake.has_accounting).then(|| discover::NO_ACCOUNTING.into()));
        self.problems.note(
            "privacy",
            (self.user.is_none() && discover::hides_jobs(private.as_deref())).then(|| discover::HIDDEN_JOBS.into()),
        );
        (self.intake.cluster, self.is_configured) = (cluster, true);
    }

    /// For the running jobs that have none yet.
    fn new_shares(&mut self, records: &[(u64, Record)]) -> HashMap<String, Vec<Share>> {
        let name =
            |record: &Record| Some((record.get(Column::RawId)?.to_owned(), record.get(Column::Start)?.to_owned()));
        let running =
            records.iter().map(|(_, record)| record).filter(|record| record.get(Column::State) == Some("RUNNING"));
        let running: HashSet<(String, String)> = running.filter_map(name).collect();
        let new: HashSet<&str> = running.difference(&self.shared).map(|(id, _)| id.as_str()).collect();
        let questions: Vec<Option<&str>> =
            if new.len() > ASKED_SINGLY { vec![None] } else { new.iter().copied().map(Some).collect() };
        let (mut found, mut failure) = (HashMap::<String, Vec<Share>>::new(), None);
        for id in questions {
            let arguments = Vec::from_iter(["--all", "--local", "--details", "show", "job"].into_iter().chain(id));
            let result = tools::run("scontrol", &arguments, self.intake.settings, |output| {
                let mut jobs = scontrol::Jobs::new(BufReader::new(output));
                while let Ok(Some((_, job))) = jobs.next_job() {
                    let Ok((record, shares)) = job else { continue };
                    if let Some(id) =
                        record.get(Column::RawId).filter(|raw| id.map_or(new.contains(raw), |id| id == *raw))
                    {
                        // Of two with one id, one is an imitation.
                        found.entry(id.into()).and_modify(Vec::clear).or_insert(shares);
                    }
                }
            });
            let is_hung = matches!(result, Err(CommandError::TimedOut(..)));
            failure = failure.or(result.err());
            if is_hung {
                break;
            }
        }
        self.problems.note("scontrol", failure.as_ref().map(|error| format!("{error}, so jobs' GPUs are unknown")));
        if failure.is_none() {
            self.shared = running;
        }
        found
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
        let mut shares = if self.user.is_none() { self.new_shares(&records) } else { HashMap::new() };
        self.expected_starts = nodes::expected_starts(records.iter().map(|(_, record)| record));
        if self.intake.settings.scripts {
            let problem = self.scripts.add_to(records.iter_mut().map(|(_, record)| record), self.intake.settings);
            self.problems.note("scripts", problem);
        }
        let mut ids = BTreeSet::new();
        for (line, record) in records {
            let jobs = JobId::parse(record.id().unwrap_or_default()).and_then(|id| id.jobs()).unwrap_or_default();
            ids.extend(jobs.iter().filter_map(|id| IdRange::of(id)).map(|range| (range.prefix, range.first)));
            let shares =
                record.get(Column::RawId).and_then(|id| shares.remove(id)).filter(|shares| adds_up(shares, &record));
            self.intake.add(record, shares.unwrap_or_default(), ("squeue", Some(line)), &mut self.collector)?;
        }
        self.intake.finish("squeue", &mut self.collector)?;
        Ok((self.collector.skipped == skipped).then(|| IdRange::covering(ids)))
    }

    /// Returns whether the whole window was read.
    fn read_accounting(&mut self, window: &Range<UnixSeconds>) -> anyhow::Result<bool> {
        if !self.intake.has_accounting {
            return Ok(true);
        }
        // Delivering can wait for the gateway, which must not keep a query to slurmdbd open.
        let keep = |output: &mut ChildStdout| {
            let mut copy = tempfile::spooled_tempfile(IN_MEMORY_BYTES);
            io::copy(output, &mut copy).and_then(|_| copy.rewind()).map(|()| copy)
        };
        let failed = |error: io::Error| CommandError::Failed("sacct", error.to_string());
        let result =
            match tools::ended(window, self.user, self.intake.settings, keep).and_then(|copy| copy.map_err(failed)) {
                Ok(copy) => self.intake.read(Format::Table, copy, "sacct", &mut self.collector)?.map_err(failed),
                Err(error) => Err(error),
            };
        self.problems.note("sacct", result.as_ref().err().map(ToString::to_string));
        Ok(result.is_ok())
    }

    fn read_nodes(&mut self, at: UnixSeconds) {
        let result = tools::nodes(self.intake.settings);
        self.problems.note("sinfo", result.as_ref().err().map(ToString::to_string));
        let Ok(rows) = result else { return };
        if at - self.switches.1 >= TOPOLOGY_SECONDS {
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
        let (began, now) = (Instant::now(), crate::now());
        if !self.is_configured {
            self.configure();
        }
        self.intake.serial = (self.intake.serial + 1).max(now as u64);
        let queue = tools::queue(None, self.intake.settings);
        self.queue_pace.ran(began.elapsed(), queue.is_ok());
        self.problems.note("squeue", queue.as_ref().err().map(ToString::to_string));
        let queued = queue.ok().map(|rows| self.take_queue(rows, now)).transpose()?;
        if queued.is_some() {
            self.read_nodes(now);
        }

        let mut is_booked = false;
        if !self.accounting_pace.is_failing() || self.accounting_pace.is_due(self.interval()) {
            let (began, window) = (Instant::now(), self.windows.present(crate::now()));
            is_booked = self.read_accounting(&window)?;
            if is_booked {
                self.windows.present_is_read(window.end, self.accounting_pace.is_failing());
            }
            self.accounting_pace.ran(began.elapsed(), is_booked);
        }
        let is_recent = self.as_of.is_some_and(|as_of| now - as_of < REMEMBERED_SECONDS);
        self.is_continuous = queued.is_some() && (is_booked || (self.is_continuous && is_recent));
        self.as_of = self.is_continuous.then_some(now).or(self.as_of);
        let has_all = is_booked
            && self.windows.next_older().is_none()
            && !self.intake.cluster.is_empty()
            && !self.problems.has("privacy");
        if let Some(queued) = queued.flatten().filter(|_| has_all && now - self.last_census >= CENSUS_SECONDS) {
            self.collector.batch.censuses = vec![Census { scheduler: self.intake.cluster.clone(), at: now, queued }];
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
        let (Some(Place { path, round }), Some(read_until)) = (&self.place, self.windows.read_until()) else { return };
        let revision = facts::revision(self.intake.settings);
        let reached =
            Checkpoint { format: FORMAT, revision, round: *round, read_until, cluster: self.intake.cluster.clone() };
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
