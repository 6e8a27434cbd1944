//! Collects the facts that the sources read into batches, and delivers each batch to a [`Sink`].

use std::collections::BTreeMap;
use std::fmt;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::batch::{Batch, Heartbeat};
use gridscope_schema::facts::JobFacts;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::ArchivedSeries;

/// The number of jobs in a full batch: enough to spread the cost of a durable write, few enough to keep memory flat.
const JOB_BATCH_SIZE: usize = 4000;
/// The maximum total size of the source records that one batch is read from. It keeps a batch small even if its records
/// are huge.
const MAX_BATCH_SOURCE_BYTES: usize = 32 << 20;
/// How far in the future a scheduler's timestamp may be and still count.
const MAX_CLOCK_SKEW_SECONDS: i64 = 86_400;

/// The destination of batches, such as the spool or a local store.
pub trait Sink {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()>;

    /// Reports a record that could not be read.
    fn report_skipped(&mut self, record: SkippedRecord);

    /// Returns whether the sources that can wait, such as history files, should be read now.
    fn has_room_for_backlog(&self) -> bool {
        true
    }
}

/// A record, or the rest of a file, that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkippedRecord {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

impl fmt::Display for SkippedRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.problem),
            None => write!(f, "{}: {}", self.file, self.problem),
        }
    }
}

/// Fills a batch, and delivers the batch when it is full or flushed.
pub struct Collector<'a> {
    sink: &'a mut dyn Sink,
    /// The batch that is being filled.
    pub batch: Batch,
    /// The total size of the source records that `batch` was read from.
    source_bytes: usize,
    /// The name of each scheduler seen so far, with the latest timestamp in its records.
    pub schedulers: BTreeMap<String, Option<UnixSeconds>>,
    /// The number of records read. The sources do the counting.
    pub record_count: u64,
    /// The number of records that could not be read.
    pub skipped_count: u64,
}

impl<'a> Collector<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Collector {
            sink,
            batch: Batch::default(),
            source_bytes: 0,
            schedulers: BTreeMap::new(),
            record_count: 0,
            skipped_count: 0,
        }
    }

    /// Adds a job's facts, which came from a record of `source_bytes`. Consecutive facts about one job are merged.
    pub fn add(&mut self, facts: JobFacts, source_bytes: usize) -> anyhow::Result<()> {
        match self.batch.jobs.last_mut() {
            Some(last) if last.key == facts.key => last.submissions.merge(facts.submissions),
            _ => self.batch.jobs.push(facts),
        }
        self.source_bytes += source_bytes;
        if self.batch.jobs.len() >= JOB_BATCH_SIZE || self.source_bytes >= MAX_BATCH_SOURCE_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Adds a job's archived time series. The job itself must be added first.
    pub fn add_series(&mut self, archived: ArchivedSeries) -> anyhow::Result<()> {
        for series in archived.chunk.series.values() {
            self.source_bytes += size_of_val(&series.points[..]);
        }
        self.batch.archived_series.push(archived);
        if self.source_bytes >= MAX_BATCH_SOURCE_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Records a scheduler's name, and advances its latest timestamp to `at`. An implausible timestamp is ignored.
    pub fn note_scheduler(&mut self, name: &str, at: Option<UnixSeconds>) {
        let known = self.schedulers.get(name).copied();
        if at > known.flatten() && at.is_some_and(is_plausible) {
            self.schedulers.insert(name.into(), at);
        } else if known.is_none() {
            self.schedulers.insert(name.into(), None);
        }
    }

    /// Counts a record that could not be read, and reports it to the sink.
    pub fn skip(&mut self, file: &str, line: Option<u64>, problem: impl ToString) {
        self.skipped_count += 1;
        self.sink.report_skipped(SkippedRecord { file: file.into(), line, problem: problem.to_string() });
    }

    /// Adds a heartbeat for each scheduler seen so far.
    ///
    /// A scheduler's name is learnt from its first job. Until then there is one heartbeat, with an empty name.
    pub fn add_heartbeats(&mut self, as_of: Option<UnixSeconds>, period_seconds: u32, problems: &[String]) {
        let heartbeat = |scheduler| Heartbeat {
            scheduler,
            as_of,
            period_seconds: Some(period_seconds),
            problems: problems.to_vec(),
            skipped: self.skipped_count,
        };
        self.batch.heartbeats = if self.schedulers.is_empty() {
            vec![heartbeat(String::new())]
        } else {
            self.schedulers.keys().cloned().map(heartbeat).collect()
        };
    }

    pub fn has_room_for_backlog(&self) -> bool {
        self.sink.has_room_for_backlog()
    }

    /// Delivers the current batch, unless it is empty.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.source_bytes = 0;
        let batch = std::mem::take(&mut self.batch);
        if batch == Batch::default() {
            return Ok(());
        }
        self.sink.deliver(batch)
    }
}

fn is_plausible(timestamp: UnixSeconds) -> bool {
    (PLAUSIBLE_DATES.start..clock::now() + MAX_CLOCK_SKEW_SECONDS).contains(&timestamp)
}
