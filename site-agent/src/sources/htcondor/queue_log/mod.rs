//! Replays a schedd's `job_queue.log`, which has every change to every job as it is committed.
//!
//! - Nothing is applied before its transaction's commit, or without its newline. A first pass finds how far that
//!   is, so a transaction of any size is never held in memory.
//! - A job is reported at each change of its status and when it leaves, so that no run or hold is missed, and
//!   otherwise once a pass.

mod mirror;
mod records;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use classad::{Ad, TooLarge};
use serde::{Deserialize, Serialize};

use self::mirror::{Mirror, Unreadable};
use self::records::{Key, Lines, Record};
use super::{Intake, Source};

/// Whether a file that begins with `start` is a queue log.
pub fn is_queue_log(start: &[u8]) -> bool {
    let mut lines = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).split(|byte| *byte == b'\n');
    let first = lines.find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    // The negotiator's Accountantnew.log, in the same folder, has the same records under keys that are not job ids.
    let first_keyed = lines.find(|line| line.starts_with(b"101 ") || line.starts_with(b"103 "));
    first.starts_with(b"10") && [first].into_iter().chain(first_keyed).all(|line| records::parse(line).is_some())
}

/// A place in one generation of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub created: i64,
    pub sequence: u64,
    pub offset: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Deliver(#[from] anyhow::Error),
}

/// The first pass, which may stop inside a transaction and go on later.
#[derive(Default)]
struct Lookahead {
    offset: u64,
    open_transaction: Option<u64>,
    /// Transactions that a crash left without a commit.
    abandoned: Vec<Range<u64>>,
}

pub struct QueueLog {
    file: File,
    name: String,
    lookahead: Lookahead,
    replay: Replay,
}

#[derive(Default)]
struct Replay {
    position: Position,
    line: u64,
    /// What lies before this offset has been reported already.
    resume_at: u64,
    mirror: Mirror,
    /// The jobs to report when a transaction next begins or ends.
    urgent: Vec<Key>,
    has_dirty: bool,
    has_damage: bool,
    ad: Ad,
}

impl QueueLog {
    pub fn new(file: File, name: String) -> io::Result<Self> {
        let mut replay = Replay::default();
        if let Some(Record::Header { sequence, created }) = Lines::new(&file, 0).next()?.and_then(records::parse) {
            replay.position = Position { created, sequence, offset: 0 };
        }
        Ok(QueueLog { file, name, lookahead: Lookahead::default(), replay })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        QueueLog::new(File::open(path)?, path.display().to_string())
    }

    pub fn position(&self) -> Position {
        self.replay.position
    }

    /// Passes over the changes up to `done`, if that is a place in this file. The jobs still queued are reported anyway.
    pub fn resume(&mut self, done: Position) {
        if (Position { offset: 0, ..done }) == self.replay.position {
            self.replay.resume_at = done.offset;
        }
    }

    /// Whether compaction has put another file at `path`, or something has cut this one short.
    pub fn is_replaced_at(&self, path: &Path) -> io::Result<bool> {
        let (own, there) = (self.file.metadata()?, path.metadata()?);
        Ok((own.dev(), own.ino()) != (there.dev(), there.ino()) || own.len() < self.lookahead.offset)
    }

    /// False if the file lacks its first line or has a damaged one, and so may lack jobs that are queued.
    pub fn is_whole(&self) -> bool {
        self.replay.position.sequence > 0 && !self.replay.has_damage
    }

    /// The cluster and proc of each queued job, in order. A cluster's own ad has no proc.
    pub fn ids(&self) -> impl Iterator<Item = (u64, Option<u64>)> {
        self.replay.mirror.entries.keys().map(|(cluster, proc)| (*cluster as u64, u64::try_from(*proc).ok()))
    }

    /// Has the next pass report every job again.
    pub fn report_all(&mut self) {
        self.replay.mirror.entries.values_mut().for_each(|entry| entry.is_dirty = true);
        self.replay.has_dirty = true;
    }

    /// The line on which an unfinished transaction or line begins, if the file ends in one.
    pub fn unfinished_line(&self) -> io::Result<Option<u64>> {
        Ok((self.file.metadata()?.len() > self.replay.position.offset).then_some(self.replay.line + 1))
    }

    /// Applies and reports all that has been committed since the last pass.
    pub fn pass(&mut self, intake: &mut Intake) -> Result<(), ReplayError> {
        let committed = self.lookahead.advance(&self.file)?;
        let mut reporter = Reporter { file: &self.file, name: &self.name, intake };
        let mut lines = Lines::new(&self.file, self.replay.position.offset);
        let mut line = Vec::new();
        while lines.offset < committed {
            let start = lines.offset;
            let Some(text) = lines.next()? else { break };
            text.clone_into(&mut line);
            self.replay.line += 1;
            self.replay.position.offset = lines.offset;
            let abandoned = &self.lookahead.abandoned;
            if abandoned.get(abandoned.partition_point(|range| range.end <= start)).is_none_or(|it| start < it.start) {
                self.replay.apply(&line, start..lines.offset, &mut reporter)?;
            }
        }
        self.lookahead.abandoned.retain(|range| range.end > committed);
        self.replay.report_dirty(&mut reporter)
    }
}

impl Lookahead {
    /// Returns the offset up to which everything is committed.
    fn advance(&mut self, file: &File) -> io::Result<u64> {
        let mut lines = Lines::new(file, self.offset);
        while let Some(line) = lines.next()? {
            match line.trim_ascii_end() {
                b"105" => {
                    self.abandoned.extend(self.open_transaction.replace(self.offset).map(|start| start..self.offset))
                }
                [b'1', b'0', b'6'] | [b'1', b'0', b'6', b' ', ..] => self.open_transaction = None,
                _ => {}
            }
            self.offset = lines.offset;
        }
        Ok(self.open_transaction.unwrap_or(self.offset))
    }
}

struct Reporter<'a, 'b> {
    file: &'a File,
    name: &'a str,
    intake: &'a mut Intake<'b>,
}

impl Replay {
    fn apply(&mut self, line: &[u8], range: Range<u64>, reporter: &mut Reporter) -> Result<(), ReplayError> {
        let is_news = range.end > self.resume_at;
        match records::parse(line) {
            Some(Record::New(key)) => self.mirror.create(key, self.line),
            Some(Record::Set(key, name, _) | Record::Delete(key, name)) => {
                let Some(entry) = self.mirror.change(reporter.file, key, range) else { return Ok(()) };
                // A factory counts each job that it makes in the cluster's ad, which is no change to the others.
                entry.is_dirty |= key.1 >= 0 || !name.starts_with(b"JobMaterialize");
                self.has_dirty = true;
                let ends_a_state =
                    name.eq_ignore_ascii_case(b"JobStatus") || (name == b"RemoteHost" && line.starts_with(b"104"));
                if ends_a_state && is_news && key.1 >= 0 && self.urgent.last() != Some(&key) {
                    self.urgent.push(key);
                }
            }
            Some(Record::Destroy(key)) => {
                if is_news {
                    self.report(key, true, reporter)?;
                }
                self.mirror.entries.remove(&key);
            }
            // Changes outside a transaction, such as all of a compacted log, are whole by the next one.
            Some(Record::Begin | Record::Commit) => self.report_urgent(reporter)?,
            Some(Record::Header { .. } | Record::Other) => {}
            None => {
                self.has_damage = true;
                if is_news {
                    reporter.intake.collector.skip(
                        reporter.name,
                        Some(self.line),
                        "the line is not a queue log record",
                    );
                }
            }
        }
        Ok(())
    }

    fn report_urgent(&mut self, reporter: &mut Reporter) -> Result<(), ReplayError> {
        std::mem::take(&mut self.urgent).into_iter().try_for_each(|key| self.report(key, false, reporter))
    }

    /// Reports each job that has changed, or whose cluster has.
    fn report_dirty(&mut self, reporter: &mut Reporter) -> Result<(), ReplayError> {
        self.urgent.clear();
        if !std::mem::take(&mut self.has_dirty) {
            return Ok(());
        }
        let mut dirty_cluster = None;
        let mut keys = Vec::new();
        for (&key, entry) in &mut self.mirror.entries {
            if key.1 < 0 {
                dirty_cluster = std::mem::take(&mut entry.is_dirty).then_some(key.0);
            } else if entry.is_dirty || dirty_cluster == Some(key.0) {
                keys.push(key);
            }
        }
        keys.into_iter().try_for_each(|key| self.report(key, false, reporter))
    }

    fn report(&mut self, key: Key, is_leaving: bool, reporter: &mut Reporter) -> Result<(), ReplayError> {
        let Some(entry) = self.mirror.entries.get_mut(&key) else { return Ok(()) };
        entry.is_dirty = false;
        let line = u64::from(entry.line);
        let source = Source::QueueLog { serial: self.position.sequence << 40 | self.position.offset, is_leaving };
        match self.mirror.assemble(reporter.file, key, &mut self.ad) {
            Ok(()) if key.1 < 0 => reporter.intake.cluster_left(&mut self.ad, source)?,
            Ok(()) => reporter.intake.job(&self.ad, source, reporter.name, line)?,
            Err(Unreadable::TooLarge) => reporter.intake.collector.skip(reporter.name, Some(line), TooLarge),
            Err(Unreadable::Io(error)) => return Err(error.into()),
        }
        Ok(())
    }
}
