//! Gathers what the sources read into batches, and hands them on.

use std::collections::BTreeMap;
use std::fmt;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::batch::{Batch, Heartbeat};
use gridscope_schema::facts::JobFacts;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::Archived;

/// Large enough to spread the cost of a durable write, small enough to keep memory flat.
const BATCH_JOBS: usize = 4000;
/// Of the ads that a batch's facts came from, so that it stays small whatever they hold.
const BATCH_SOURCE_BYTES: usize = 32 << 20;

/// Where batches go.
pub trait Sink {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()>;

    /// Told of each record that is left out.
    fn skipped(&mut self, skipped: Skipped);

    /// Whether to go on with the sources that can wait.
    fn has_room_for_backlog(&self) -> bool {
        true
    }
}

/// A record, or the rest of a file, that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.problem)
    }
}

pub struct Collector<'a> {
    sink: &'a mut dyn Sink,
    pub batch: Batch,
    source_bytes: usize,
    /// Each scheduler met, with the latest time in its records.
    pub schedulers: BTreeMap<String, Option<UnixSeconds>>,
    pub records: u64,
    pub skipped: u64,
}

impl<'a> Collector<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Collector {
            sink,
            batch: Batch::default(),
            source_bytes: 0,
            schedulers: BTreeMap::new(),
            records: 0,
            skipped: 0,
        }
    }

    pub fn add(&mut self, facts: JobFacts, source_bytes: usize) -> anyhow::Result<()> {
        match self.batch.jobs.last_mut() {
            Some(last) if last.key == facts.key => last.submissions.merge(facts.submissions),
            _ => self.batch.jobs.push(facts),
        }
        self.source_bytes += source_bytes;
        if self.batch.jobs.len() >= BATCH_JOBS || self.source_bytes >= BATCH_SOURCE_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// After its job.
    pub fn add_series(&mut self, series: Archived) -> anyhow::Result<()> {
        self.source_bytes += series.chunk.tracks.values().map(|track| size_of_val(&track.points[..])).sum::<usize>();
        self.batch.archived.push(series);
        if self.source_bytes >= BATCH_SOURCE_BYTES { self.flush() } else { Ok(()) }
    }

    /// A time that cannot be right moves no clock.
    pub fn saw_scheduler(&mut self, name: &str, at: Option<UnixSeconds>) {
        let known = self.schedulers.get(name).copied();
        let later =
            at.filter(|at| Some(*at) > known.flatten() && (PLAUSIBLE_DATES.start..clock::now() + 86_400).contains(at));
        if known.is_none() || later.is_some() {
            self.schedulers.insert(name.into(), later);
        }
    }

    pub fn skip(&mut self, file: &str, line: Option<u64>, problem: impl ToString) {
        self.skipped += 1;
        self.sink.skipped(Skipped { file: file.into(), line, problem: problem.to_string() });
    }

    /// Adds a heartbeat for each scheduler met. Until its first job, a scheduler's name is not known.
    pub fn add_heartbeats(&mut self, as_of: Option<UnixSeconds>, period_seconds: u32, problems: &[String]) {
        let unnamed = self.schedulers.is_empty().then(String::new);
        let heartbeat = |scheduler| Heartbeat {
            scheduler,
            as_of,
            period_seconds: Some(period_seconds),
            problems: problems.to_vec(),
            skipped: self.skipped,
        };
        self.batch.heartbeats = self.schedulers.keys().cloned().chain(unnamed).map(heartbeat).collect();
    }

    pub fn has_room_for_backlog(&self) -> bool {
        self.sink.has_room_for_backlog()
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.source_bytes = 0;
        let batch = std::mem::take(&mut self.batch);
        if batch == Batch::default() { Ok(()) } else { self.sink.deliver(batch) }
    }
}
