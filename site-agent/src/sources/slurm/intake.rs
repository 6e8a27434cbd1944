//! Gives allocations their steps, and hands their facts to the collector.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::io::{BufRead, BufReader, Read};

use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Phase, Share};
use jiff::tz::TimeZone;

use super::cluster::Measuring;
use super::facts::{Allocation, Context, JobId, Steps};
use super::header::Header;
use super::record::{Column, Record, Tool};
use super::repeats::{Repeat, Repeats};
use super::table::Table;
use super::times::Clock;
use super::{SlurmSettings, facts, header, jobcomp, json, placeholders, scontrol};
use crate::sources::collector::Collector;

const TYPICAL_FACT_BYTES: usize = 1024;
/// The most steps that may wait for a job further down.
const MAX_STRAYS: usize = 20_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Table,
    /// A table that lacks its header line.
    Rows(Header),
    Jobcomp,
    Json,
    Scontrol,
}

impl Format {
    pub fn name(&self) -> &'static str {
        match self {
            Format::Table | Format::Rows(_) => "a table of sacct or squeue",
            Format::Jobcomp => "Slurm's jobcomp log",
            Format::Json => "the JSON of sacct or squeue",
            Format::Scontrol => "the output of scontrol",
        }
    }

    /// From the start of a file.
    pub fn of(start: &[u8]) -> Option<Format> {
        (json::lists_jobs(start).then_some(Format::Json))
            .or_else(|| jobcomp::lists_jobs(start).then_some(Format::Jobcomp))
            .or_else(|| scontrol::lists_jobs(start).then_some(Format::Scontrol))
            .or_else(|| header::lists_jobs(start).then_some(Format::Table))
    }
}

/// A spreadsheet saves the step `1001.0` as the number 1001. Its row still lacks what only a job has.
fn is_first_step(row: &Record, job: &Record) -> bool {
    let is_lacking = |column| row.written(column) == Some("") && job.get(column).is_some();
    let of_jobs = [Column::User, Column::Uid, Column::Partition, Column::Limit, Column::LimitMinutes, Column::ReqMem];
    row.id() == job.id() && row.placeholders == 0 && of_jobs.into_iter().any(is_lacking)
}

/// What each job looked like when it was last delivered, so that a poll delivers only what has changed.
#[derive(Default)]
pub struct Delivered {
    hasher: RandomState,
    /// With the serial of the poll that last saw it.
    digests: HashMap<(Tool, u64), (u64, u64)>,
}

impl Delivered {
    pub fn forget(&mut self, tool: Tool, unless_seen_since: u64) {
        self.digests.retain(|(of, _), (_, seen)| *of != tool || *seen >= unless_seen_since);
    }

    /// Of all that does not change by itself, as time passes or an array's other tasks start.
    fn digest(&self, Allocation { record, steps, .. }: &Allocation) -> u64 {
        let mut record = record.clone();
        let is_forecast =
            record.get(Column::State) == Some("PENDING") && record.get(Column::Reason) != Some("BeginTime");
        let moving = [Column::JobId, Column::Elapsed].into_iter();
        moving
            .chain([Column::Start, Column::End].into_iter().filter(|_| is_forecast))
            .for_each(|column| record.clear(column));
        self.hasher.hash_one((record, steps))
    }

    fn is_news(&mut self, record: &Record, id: &str, digest: u64, serial: u64) -> bool {
        let key = (record.tool, self.hasher.hash_one((id, record.get(Column::Submit))));
        self.digests.insert(key, (digest, serial)).is_none_or(|(known, _)| known != digest)
    }
}

pub struct Intake<'a> {
    pub settings: &'a SlurmSettings,
    clock: Clock,
    /// For records that name none.
    pub cluster: String,
    pub serial: u64,
    pub delivered: Option<Delivered>,
    pub measuring: Measuring,
    /// The latest time at which the cluster says that something happened.
    pub last_event: Option<UnixSeconds>,
    has_met_unknown_end: bool,
    /// Values such as `NO_VAL`, which were left out.
    placeholders: u64,
    /// Rows that the settings leave out.
    pub excluded: u64,
    /// Rows that have the id of an earlier one in their table, and are other jobs.
    siblings: u64,
    /// Rows that repeat an earlier one in their table.
    copies: u64,
    repeats: Repeats,
    /// The places where a file stops within a value.
    unended_lines: Vec<String>,
    /// Ended runs that lack a start, a duration or a count of CPUs.
    uncounted_runs: u64,
    /// Of an import, the first job whose host list was too long, and how many rows had such a list.
    lost_hosts: Option<(String, u64)>,
    /// The last allocation with its line, while more of its steps may follow.
    open: Option<(Allocation, Option<u64>)>,
    strays: HashMap<String, Vec<Record>>,
    stray_count: usize,
    /// How often each id has come in each table of this file, where its rows have no date.
    undated: HashMap<(u32, String), UnixSeconds>,
    /// Once an array's waiting tasks are cancelled, the controller lists them as one plain job with the array's id.
    /// So such jobs wait here for the end of their listing, and are dropped if that id is known to be an array's.
    cancelled: Vec<(Allocation, Option<u64>)>,
    arrays: HashSet<String>,
    /// `sacct` is read too, and has those jobs right.
    pub has_accounting: bool,
    /// When the queue was last asked for.
    queue_time: UnixSeconds,
}

impl<'a> Intake<'a> {
    pub fn new(settings: &'a SlurmSettings, zone: TimeZone) -> Self {
        Intake {
            settings,
            clock: Clock::new(zone),
            cluster: String::new(),
            serial: 0,
            delivered: None,
            measuring: Measuring::default(),
            last_event: None,
            has_met_unknown_end: false,
            placeholders: 0,
            excluded: 0,
            siblings: 0,
            copies: 0,
            repeats: Repeats::default(),
            unended_lines: Vec::new(),
            uncounted_runs: 0,
            lost_hosts: None,
            open: None,
            strays: HashMap::new(),
            stray_count: 0,
            undated: HashMap::new(),
            cancelled: Vec::new(),
            arrays: HashSet::new(),
            has_accounting: false,
            queue_time: UnixSeconds::MAX,
        }
    }

    /// Before a live queue's rows. Ids come round again, so where the accounts help, only its arrays are remembered.
    pub fn begin_queue(&mut self, asked_at: UnixSeconds) {
        self.queue_time = asked_at;
        self.arrays.retain(|_| !self.has_accounting);
    }

    /// For some seconds, `sacct` has an array that was cancelled at once as a plain job. A later reading has it right.
    fn may_be_array(&self, record: &Record, id: &str) -> bool {
        let submitted = record.get(Column::Submit).and_then(|at| at.parse::<UnixSeconds>().ok());
        self.arrays.contains(id) || submitted >= Some(self.queue_time)
    }

    pub fn has_met_local_time(&self) -> bool {
        self.clock.has_met_local_time.get()
    }

    /// The outer error is the sink's. After the inner one, what came before it has been delivered.
    pub fn read(
        &mut self,
        format: Format,
        source: impl Read,
        file: &str,
        collector: &mut Collector,
    ) -> anyhow::Result<io::Result<()>> {
        let mut source = BufReader::with_capacity(64 << 10, source);
        if source.fill_buf().is_ok_and(|start| start.starts_with("\u{feff}".as_bytes())) {
            source.consume(3);
        }
        let mut delivery = Ok(());
        let mut add = |line: Option<u64>, found: Result<(Record, Vec<Share>), String>| {
            match found {
                Ok((record, shares)) => delivery = self.add(record, shares, (file, line), collector),
                Err(problem) => collector.skip(file, line, problem),
            }
            delivery.is_ok()
        };
        let mut unended = None;
        let read = || -> io::Result<()> {
            match format {
                Format::Json => json::read(source, |record| add(None, Ok((record, Vec::new()))))?,
                Format::Jobcomp => {
                    jobcomp::read(source, |(line, row)| add(Some(line), row.map(|record| (record, Vec::new()))))?
                }
                Format::Table | Format::Rows(_) => {
                    let mut table = match format {
                        Format::Rows(header) => Table::with_header(source, header),
                        _ => Table::new(source),
                    };
                    while table.next_row()?.is_some_and(|(line, row)| add(Some(line), row.map(|it| (it, Vec::new())))) {
                    }
                    unended = table.unended_line;
                }
                Format::Scontrol => {
                    let mut jobs = scontrol::Jobs::new(source);
                    while jobs.next_job()?.is_some_and(|(line, job)| add(Some(line), job)) {}
                }
            }
            Ok(())
        };
        let result = read();
        delivery?;
        self.unended_lines.extend(unended.map(|line| format!("{file}:{line}")));
        self.finish(file, collector).map(|()| result)
    }

    pub fn add(
        &mut self,
        mut record: Record,
        shares: Vec<Share>,
        (file, line): (&str, Option<u64>),
        collector: &mut Collector,
    ) -> anyhow::Result<()> {
        placeholders::remove(&mut record);
        self.placeholders += u64::from(record.placeholders);
        let mut id = record.id().unwrap_or_default().to_owned();
        if self.open.as_ref().is_some_and(|(open, _)| is_first_step(&record, &open.record)) {
            id.push_str(".0");
        }
        let problem = match JobId::parse(&id) {
            Ok(JobId { step: None, .. }) => {
                self.close(file, collector)?;
                let mut steps = Steps::default();
                for stray in self.strays.remove(&id).unwrap_or_default() {
                    let name = stray.id().and_then(|id| id.split_once('.')).map_or("", |(_, step)| step);
                    self.stray_count -= usize::from(steps.add(name, &stray, &self.clock).is_ok());
                }
                self.open = Some((Allocation { record, steps, shares }, line));
                None
            }
            Ok(JobId { allocation, step: Some(step), .. }) => {
                match self.open.as_mut().filter(|(open, _)| open.record.id() == Some(allocation)) {
                    Some((open, _)) => open.steps.add(step, &record, &self.clock).err(),
                    None => {
                        self.stray_count += 1;
                        if self.stray_count <= MAX_STRAYS {
                            self.strays.entry(allocation.into()).or_default().push(record);
                        }
                        None
                    }
                }
            }
            Err(problem) => Some(problem),
        };
        problem.into_iter().for_each(|problem| collector.skip(file, line, problem));
        Ok(())
    }

    fn note_lost_hosts(&mut self, job: &str) {
        match self.delivered {
            Some(_) => tracing::warn!("{}", facts::without_hosts(&format!("job {job}"))),
            None => self.lost_hosts.get_or_insert_with(|| (job.into(), 0)).1 += 1,
        }
    }

    /// What an import had to assume or leave out.
    pub fn warnings(&self) -> Vec<String> {
        let cut_off = |place| format!("{place}: the line has no end, so its last value may be cut off");
        let mut warnings = Vec::from_iter(self.unended_lines.iter().map(cut_off));
        if self.has_met_unknown_end {
            warnings
                .push("without a State column, how a job ended is unknown; its hours count, and not as waste".into());
        }
        if let Some((job, rows)) = &self.lost_hosts {
            let more = if *rows > 1 { format!(" and {} more", rows - 1) } else { String::new() };
            warnings.push(facts::without_hosts(&format!("job {job}{more}")));
        }
        let counts = [
            (self.uncounted_runs, "run", "usage is too low, as a start, a duration or a count of CPUs is missing for"),
            (self.placeholders, "value", "a placeholder such as NO_VAL is no figure, and counts as unknown in"),
            (self.siblings, "row", "an earlier row's id with another run counts as a further job in"),
            (self.copies, "row", "an earlier row's id with the very same run counts only once in"),
        ];
        let found = counts.iter().filter(|(count, ..)| *count > 0);
        warnings.extend(found.map(|(count, noun, text)| format!("{text} {}", counted(*count, noun))));
        warnings
    }

    pub fn finish(&mut self, file: &str, collector: &mut Collector) -> anyhow::Result<()> {
        self.close(file, collector)?;
        for (allocation, line) in std::mem::take(&mut self.cancelled) {
            if !self.arrays.contains(allocation.record.id().unwrap_or_default()) {
                self.deliver(&allocation, (file, line), collector)?;
            }
        }
        if let Some(example) = self.strays.keys().min() {
            let steps = counted(self.stray_count as u64, "step");
            collector.skip(
                file,
                None,
                format!("{steps} without the row of their job before them, such as those of {example}"),
            );
        }
        (self.strays, self.stray_count, self.undated, self.repeats) = Default::default();
        Ok(())
    }

    pub fn is_excluded(&self, record: &Record) -> bool {
        let SlurmSettings { exclude_users, exclude_accounts, exclude_partitions, .. } = self.settings;
        let lists = [
            (Column::User, exclude_users),
            (Column::Account, exclude_accounts),
            (Column::Partition, exclude_partitions),
        ];
        let is_listed =
            |names: &str, list: &[String]| names.split(',').any(|name| list.iter().any(|listed| listed == name));
        lists.iter().any(|(column, list)| record.get(*column).is_some_and(|names| is_listed(names, list)))
    }

    fn close(&mut self, file: &str, collector: &mut Collector) -> anyhow::Result<()> {
        let Some((allocation, line)) = self.open.take() else { return Ok(()) };
        let record = &allocation.record;
        if self.is_excluded(record) {
            self.excluded += 1;
            return Ok(());
        }
        match JobId::parse(record.id().unwrap_or_default()) {
            Ok(id) if id.allocation.contains('_') && (record.tool == Tool::Controller || !self.has_accounting) => {
                self.arrays.insert(id.task.into());
            }
            Ok(id) if id.allocation == id.task && facts::is_cancelled_unstarted(record) => {
                if record.tool == Tool::Controller {
                    self.cancelled.extend((!self.has_accounting).then_some((allocation, line)));
                    return Ok(());
                }
                if self.has_accounting && self.may_be_array(record, id.task) {
                    return Ok(());
                }
            }
            _ => {}
        }
        self.deliver(&allocation, (file, line), collector)
    }

    fn deliver(
        &mut self,
        allocation: &Allocation,
        (file, line): (&str, Option<u64>),
        collector: &mut Collector,
    ) -> anyhow::Result<()> {
        let context = Context {
            settings: self.settings,
            clock: &self.clock,
            measuring: self.measuring,
            cluster: &self.cluster,
            serial: self.serial,
        };
        let read = |id| Ok::<_, String>((id, facts::read(allocation, id, &context)?, JobId::jobs(&id)?));
        let written = allocation.record.id().unwrap_or_default();
        let (id, mut reading, jobs) = match JobId::parse(written).and_then(read) {
            Ok((id, Some(reading), jobs)) => (id, reading, jobs),
            Ok(_) => return Ok(()),
            Err(problem) => {
                collector.skip(file, line, if line.is_some() { problem } else { format!("job {written}: {problem}") });
                return Ok(());
            }
        };
        if reading.key.submitted == 0 {
            reading.key.submitted = *self
                .undated
                .entry((allocation.record.table, written.into()))
                .and_modify(|count| *count -= 1)
                .or_insert(-1);
        }
        // The scheduler's own answers have no two jobs with one id.
        let is_saved = self.delivered.is_none();
        let repeat = if is_saved { self.repeats.check(allocation, &reading, &self.clock) } else { Repeat::No };
        let sibling = if let Repeat::Sibling(mark) = repeat { Some(mark) } else { None };
        self.siblings += u64::from(sibling.is_some());
        self.copies += u64::from(matches!(repeat, Repeat::Copy));
        self.last_event = self.last_event.max(reading.last_event);
        self.has_met_unknown_end |= reading.phase == Phase::Lost && allocation.record.written(Column::State).is_none();
        self.uncounted_runs += u64::from(reading.lacks_usage);
        collector.records += 1;
        collector.saw_scheduler(&reading.key.scheduler, reading.clock);
        let digest = self.delivered.as_ref().map_or(0, |delivered| delivered.digest(allocation));
        for job in jobs {
            let is_news =
                self.delivered.as_mut().is_none_or(|it| it.is_news(&allocation.record, &job, digest, self.serial));
            if is_news && facts::loses_its_hosts(&allocation.record) {
                self.note_lost_hosts(written);
            }
            if is_news || !allocation.shares.is_empty() {
                collector.add(reading.of_job(id.task, job, sibling), TYPICAL_FACT_BYTES)?;
            }
        }
        Ok(())
    }
}
