//! Replays a schedd's `job_queue.log`, which records every change to every job as the change is committed.
//!
//! - A line is applied only once it has its newline, and its transaction is committed. A scan ahead finds out how far
//!   that holds, so a transaction of any size is never held in memory.
//! - A job is reported at each change of its status and when it leaves the queue, so that no run or hold is missed.
//!   Other changes are reported once in each pass.

mod index;
mod records;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use classad::{Ad, TooLarge};
use serde::{Deserialize, Serialize};

use self::index::{AssembleError, QueueIndex};
use self::records::{AdKey, Lines, Record};
use super::facts::identity::QueueId;
use super::{AdSource, Intake};

/// Returns whether a file that begins with `start` is a queue log.
pub fn is_queue_log(start: &[u8]) -> bool {
    let is_record = |line: &[u8]| records::parse(line).is_some();
    let mut lines = records::without_byte_order_mark(start).split(|byte| *byte == b'\n');
    let first = lines.find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    // The negotiator's Accountantnew.log, in the same folder, has the same records under keys that are not job ids.
    let first_with_key = lines.find(|line| line.starts_with(b"101 ") || line.starts_with(b"103 "));
    first.starts_with(b"10") && is_record(first) && first_with_key.is_none_or(is_record)
}

/// A position in one generation of the log. Each compaction starts a new generation, in a new file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// When the schedd's queue was created.
    pub created: i64,
    /// The number of the generation.
    pub sequence: u64,
    pub offset: u64,
}

/// Why the reading of a file stopped.
#[derive(Debug, thiserror::Error)]
pub enum PassError {
    /// The file could not be read.
    #[error(transparent)]
    Read(#[from] io::Error),
    /// The sink failed.
    #[error(transparent)]
    Deliver(#[from] anyhow::Error),
}

/// One generation of the log, and how far it has been replayed.
pub struct QueueLog {
    file: File,
    /// The file's name in error messages.
    name: String,
    scanner: CommitScanner,
    replay: Replay,
}

impl QueueLog {
    pub fn new(file: File, name: String) -> io::Result<Self> {
        let mut replay = Replay::default();
        if let Some(Record::Header { sequence, created }) = Lines::new(&file, 0).next()?.and_then(records::parse) {
            replay.position = Position { created, sequence, offset: 0 };
        }
        Ok(QueueLog { file, name, scanner: CommitScanner::default(), replay })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        QueueLog::new(File::open(path)?, path.display().to_string())
    }

    pub fn position(&self) -> Position {
        self.replay.position
    }

    /// Skips the reports for the changes up to `reported`, if that is a position in this generation.
    ///
    /// The jobs that are still queued are reported anyway. Call this before the first pass.
    pub fn resume(&mut self, reported: Position) {
        if (Position { offset: 0, ..reported }) == self.replay.position {
            self.replay.reported_offset = reported.offset;
        }
    }

    /// Returns whether compaction has put another file at `path`, or something has truncated this file.
    pub fn is_replaced_at(&self, path: &Path) -> io::Result<bool> {
        let open_file = self.file.metadata()?;
        let file_at_path = path.metadata()?;
        let is_same_file = open_file.dev() == file_at_path.dev() && open_file.ino() == file_at_path.ino();
        Ok(!is_same_file || open_file.len() < self.scanner.offset)
    }

    /// Returns whether the log has its header and no damaged line. Otherwise some queued jobs may be missing.
    pub fn is_intact(&self) -> bool {
        self.replay.position.sequence > 0 && !self.replay.has_damage
    }

    /// Returns the ids of the queued jobs and of their clusters, in order.
    pub(super) fn queued_ids(&self) -> impl Iterator<Item = QueueId> {
        let keys = self.replay.index.entries.keys();
        keys.map(|key| QueueId { cluster: key.cluster as u64, proc: u64::try_from(key.proc).ok() })
    }

    /// Makes the next pass report every job again.
    pub fn mark_all_dirty(&mut self) {
        for entry in self.replay.index.entries.values_mut() {
            entry.is_dirty = true;
        }
        self.replay.has_dirty_ads = true;
    }

    /// If the file ends inside a transaction or a line, returns the line on which the unfinished part begins.
    pub fn unfinished_line(&self) -> io::Result<Option<u64>> {
        let has_unfinished_part = self.file.metadata()?.len() > self.replay.position.offset;
        Ok(has_unfinished_part.then_some(self.replay.line + 1))
    }

    /// Applies and reports everything that has been committed since the last pass.
    pub fn pass(&mut self, intake: &mut Intake) -> Result<(), PassError> {
        let committed_offset = self.scanner.advance(&self.file)?;
        let mut context = PassContext { file: &self.file, name: &self.name, intake };
        let mut lines = Lines::new(&self.file, self.replay.position.offset);
        let mut line = Vec::new();
        while lines.offset < committed_offset {
            let start = lines.offset;
            let Some(text) = lines.next()? else { break };
            text.clone_into(&mut line);
            self.replay.line += 1;
            self.replay.position.offset = lines.offset;
            if !self.scanner.is_abandoned(start) {
                self.replay.apply(&line, start..lines.offset, &mut context)?;
            }
        }
        self.scanner.abandoned.retain(|range| range.end > committed_offset);
        self.replay.report_dirty_jobs(&mut context)
    }
}

/// Scans ahead of the replay to find what is committed. The scan may stop inside a transaction and continue later.
#[derive(Default)]
struct CommitScanner {
    offset: u64,
    /// The offset at which the transaction began that is not yet committed.
    open_transaction: Option<u64>,
    /// The byte ranges of the transactions that a crash left without a commit, in order.
    abandoned: Vec<Range<u64>>,
}

impl CommitScanner {
    /// Scans to the end of the file, and returns the offset up to which everything is committed or abandoned.
    fn advance(&mut self, file: &File) -> io::Result<u64> {
        let mut lines = Lines::new(file, self.offset);
        while let Some(line) = lines.next()? {
            let line = line.trim_ascii_end();
            if line == b"105" {
                if let Some(start) = self.open_transaction {
                    self.abandoned.push(start..self.offset);
                }
                self.open_transaction = Some(self.offset);
            } else if line == b"106" || line.starts_with(b"106 ") {
                self.open_transaction = None;
            }
            self.offset = lines.offset;
        }
        Ok(self.open_transaction.unwrap_or(self.offset))
    }

    fn is_abandoned(&self, offset: u64) -> bool {
        let next = self.abandoned.partition_point(|range| range.end <= offset);
        self.abandoned.get(next).is_some_and(|range| range.contains(&offset))
    }
}

/// The file that a pass reads, and the intake that it reports to.
struct PassContext<'a, 'b> {
    file: &'a File,
    name: &'a str,
    intake: &'a mut Intake<'b>,
}

/// The state of the queue after the lines that have been applied.
#[derive(Default)]
struct Replay {
    position: Position,
    /// The number of the last line that was read.
    line: u64,
    /// The offset up to which the changes were reported before this replay began.
    reported_offset: u64,
    index: QueueIndex,
    /// The jobs that have changed state. They are reported when the next transaction begins or ends.
    state_changes: Vec<AdKey>,
    has_dirty_ads: bool,
    has_damage: bool,
    /// The buffer in which ads are assembled.
    ad: Ad,
}

impl Replay {
    fn apply(&mut self, line: &[u8], range: Range<u64>, context: &mut PassContext) -> Result<(), PassError> {
        let is_unreported = range.end > self.reported_offset;
        match records::parse(line) {
            Some(Record::New(key)) => self.index.create(key, self.line),
            Some(record @ (Record::Set { key, name, .. } | Record::Delete { key, name })) => {
                let Some(entry) = self.index.add_line(context.file, key, range) else { return Ok(()) };
                // A factory counts each job that it makes in the cluster's ad, which changes nothing for the other
                // jobs.
                let is_factory_counter = key.is_cluster() && name.starts_with(b"JobMaterialize");
                entry.is_dirty |= !is_factory_counter;
                self.has_dirty_ads = true;

                let leaves_machine = matches!(record, Record::Delete { name: b"RemoteHost", .. });
                let changes_state = name.eq_ignore_ascii_case(b"JobStatus") || leaves_machine;
                if changes_state && is_unreported && !key.is_cluster() && self.state_changes.last() != Some(&key) {
                    self.state_changes.push(key);
                }
            }
            Some(Record::Destroy(key)) => {
                if is_unreported {
                    self.report(key, true, context)?;
                }
                self.index.entries.remove(&key);
            }
            // Changes outside any transaction, such as all of a compacted log, are complete when a transaction begins.
            Some(Record::Begin | Record::Commit) => self.report_state_changes(context)?,
            Some(Record::Header { .. } | Record::Other) => {}
            None => {
                self.has_damage = true;
                if is_unreported {
                    context.intake.collector.skip(context.name, Some(self.line), "the line is not a queue log record");
                }
            }
        }
        Ok(())
    }

    fn report_state_changes(&mut self, context: &mut PassContext) -> Result<(), PassError> {
        for key in std::mem::take(&mut self.state_changes) {
            self.report(key, false, context)?;
        }
        Ok(())
    }

    /// Reports each job whose own ad or cluster ad has changed since the job was last reported.
    fn report_dirty_jobs(&mut self, context: &mut PassContext) -> Result<(), PassError> {
        self.state_changes.clear();
        if !self.has_dirty_ads {
            return Ok(());
        }
        self.has_dirty_ads = false;
        let mut dirty_cluster = None;
        let mut dirty_jobs = Vec::new();
        for (&key, entry) in &mut self.index.entries {
            if key.is_cluster() {
                dirty_cluster = entry.is_dirty.then_some(key.cluster);
                entry.is_dirty = false;
            } else if entry.is_dirty || dirty_cluster == Some(key.cluster) {
                dirty_jobs.push(key);
            }
        }
        for key in dirty_jobs {
            self.report(key, false, context)?;
        }
        Ok(())
    }

    /// Assembles an ad and gives it to the intake. A cluster's ad is reported only when it leaves the queue.
    fn report(&mut self, key: AdKey, is_leaving: bool, context: &mut PassContext) -> Result<(), PassError> {
        let Some(entry) = self.index.entries.get_mut(&key) else { return Ok(()) };
        entry.is_dirty = false;
        let line = u64::from(entry.line);
        let serial = (self.position.sequence << 40) | self.position.offset;
        let source = AdSource::QueueLog { serial, is_leaving };
        match self.index.assemble(context.file, key, &mut self.ad) {
            Ok(()) if key.is_cluster() => context.intake.close_cluster(&mut self.ad, source)?,
            Ok(()) => context.intake.add_job(&self.ad, source, context.name, line)?,
            Err(AssembleError::TooLarge) => context.intake.collector.skip(context.name, Some(line), TooLarge),
            Err(AssembleError::Io(error)) => return Err(error.into()),
        }
        Ok(())
    }
}
