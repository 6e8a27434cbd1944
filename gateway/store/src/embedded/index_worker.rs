//! The thread that reads changed documents from the database, and writes their rows to the index.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use parking_lot::RwLock;
use tantivy::TantivyDocument;
use tantivy::merge_policy::NoMergePolicy;
use tokio::sync::oneshot;

use super::database::{Database, HeartbeatSnapshot, SharedDatabase, Version};
use super::delete_query::RowsOfDocuments;
use super::index;
use super::open_index::{Coverage, OpenIndex};
use super::searcher::RowSearcher;
use crate::damage::{self, Damage};
use crate::error::Result;
use crate::heartbeats::SchedulerStatus;
use crate::snapshot::IndexSnapshot;

/// Changes become searchable once ingest has paused for this long, or at the latest after [`MAX_COMMIT_DELAY`].
const QUIET_PERIOD: Duration = Duration::from_millis(200);
const MAX_COMMIT_DELAY: Duration = Duration::from_secs(1);
/// The time between commits while there is a backlog, as during an import or a rebuild.
const BACKLOG_COMMIT_DELAY: Duration = Duration::from_secs(2);
/// The wait after a failure, unless a message arrives first.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const DOCUMENT_BATCH_SIZE: usize = 5000;

/// The channel for the result of a request to the thread.
pub type Responder = oneshot::Sender<Result<()>>;

pub enum Message {
    DatabaseChanged,
    Refresh(Responder),
    PurgeDeletedRows(Responder),
    Rebuild { generation: Option<u64> },
    Stop,
}

/// The state of the index that queries see.
pub struct Published {
    pub searcher: RowSearcher,
    pub snapshot: Arc<IndexSnapshot>,
}

/// The result of waiting for messages.
#[derive(PartialEq)]
enum Received {
    Nothing,
    Messages,
    Stop,
}

/// The result of [`IndexWorker::catch_up`].
#[derive(PartialEq)]
enum CatchUp {
    /// No later write to the database is known.
    Complete,
    /// Messages arrived during the work, so there may be later writes.
    MaybeBehind,
    Stopped,
}

pub struct IndexWorker {
    /// `None` for an index in memory.
    folder: Option<PathBuf>,
    /// The versions of the rows and the database's identity, which each commit records.
    fingerprint: String,
    database: SharedDatabase,
    index: OpenIndex,
    published: Arc<RwLock<Published>>,
    inbox: Receiver<Message>,
    /// The refresh requests that the next [`IndexWorker::catch_up`] will satisfy.
    pending_refreshes: Vec<Responder>,
    /// If set, nothing may be written until an empty index has replaced the current index.
    needs_rebuild: bool,
}

impl IndexWorker {
    pub fn new(
        folder: Option<PathBuf>,
        fingerprint: String,
        database: SharedDatabase,
        index: OpenIndex,
        published: Arc<RwLock<Published>>,
        inbox: Receiver<Message>,
    ) -> IndexWorker {
        IndexWorker {
            folder,
            fingerprint,
            database,
            index,
            published,
            inbox,
            pending_refreshes: Vec::new(),
            needs_rebuild: false,
        }
    }

    /// Keeps the index up to date until [`Message::Stop`] arrives.
    pub fn run(mut self) {
        let mut timeout = Duration::ZERO;
        while self.receive(timeout) != Received::Stop {
            let refreshes = std::mem::take(&mut self.pending_refreshes);
            let result = self.catch_up(!refreshes.is_empty());
            timeout = match &result {
                Ok(CatchUp::Stopped) => break,
                Ok(CatchUp::Complete) if self.pending_refreshes.is_empty() => Duration::MAX,
                Ok(CatchUp::Complete | CatchUp::MaybeBehind) => Duration::ZERO,
                Err(error) => {
                    self.index.discard_uncommitted();
                    if !self.needs_rebuild && index::is_lost(&self.index.index) {
                        tracing::warn!(%error, "the index is lost; building it again");
                        self.needs_rebuild = true;
                        self.pending_refreshes.extend(refreshes);
                        timeout = Duration::ZERO;
                        continue;
                    }
                    tracing::error!(%error, "cannot update the index; trying again soon");
                    RETRY_INTERVAL
                }
            };
            let response = result.map(drop);
            for responder in refreshes {
                _ = responder.send(response.clone());
            }
        }
        // A command that has found damage exits at once, and the next command must not open the damaged index.
        if let Err(error) = self.reset_index_if_needed() {
            tracing::error!(%error, "cannot replace the index");
        }
        // This may interrupt a merge, which the next writer starts again.
        self.index.close_writer();
    }

    /// Waits up to `timeout` for a message, and then handles all messages that are queued.
    fn receive(&mut self, mut timeout: Duration) -> Received {
        let mut received = Received::Nothing;
        loop {
            match self.inbox.recv_timeout(timeout) {
                Ok(Message::DatabaseChanged) => {}
                Ok(Message::Refresh(responder)) => self.pending_refreshes.push(responder),
                Ok(Message::PurgeDeletedRows(responder)) => {
                    let result = self.purge_deleted_rows();
                    if result.is_err() {
                        self.index.discard_uncommitted();
                    }
                    _ = responder.send(result);
                }
                Ok(Message::Rebuild { generation }) => {
                    self.needs_rebuild |= generation.is_none_or(|damaged| damaged == self.generation());
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return Received::Stop,
                Err(RecvTimeoutError::Timeout) => return received,
            }
            received = Received::Messages;
            timeout = Duration::ZERO;
        }
    }

    /// Indexes at least everything that was written before the call, and then publishes the heartbeats.
    ///
    /// `is_awaited` says that a refresh request is waiting for this call.
    fn catch_up(&mut self, is_awaited: bool) -> Result<CatchUp> {
        if self.finish_rebuild()? == CatchUp::Stopped {
            return Ok(CatchUp::Stopped);
        }
        let mut target = self.read_target()?;
        let mut delay_start = Instant::now();
        let mut outcome = CatchUp::Complete;
        while self.index.added.through < target.last_sequence || self.index.has_uncommitted() {
            let has_backlog = target.last_sequence - self.index.added.through >= DOCUMENT_BATCH_SIZE as i64;
            let is_commit_due =
                delay_start.elapsed() >= if has_backlog { BACKLOG_COMMIT_DELAY } else { MAX_COMMIT_DELAY };
            // Waiting for more changes makes larger batches. Each batch costs a search for the rows that it replaces.
            let may_wait = !has_backlog && !is_commit_due && !is_awaited && self.pending_refreshes.is_empty();
            let received = self.receive(if may_wait { QUIET_PERIOD } else { Duration::ZERO });
            if received == Received::Stop || self.finish_rebuild()? == CatchUp::Stopped {
                return Ok(CatchUp::Stopped);
            }
            if received == Received::Messages {
                if may_wait {
                    target = self.read_target()?;
                    continue;
                }
                outcome = CatchUp::MaybeBehind;
            }
            self.index_next_batch()?;
            let is_target_reached = !has_backlog && self.index.added.through >= target.last_sequence;
            if (is_target_reached || is_commit_due) && self.index.has_uncommitted() {
                self.commit()?;
                delay_start = Instant::now();
            }
        }
        self.index.may_have_extra_rows = false;
        self.publish_heartbeats(target.schedulers);
        Ok(outcome)
    }

    fn read_target(&self) -> Result<HeartbeatSnapshot> {
        self.database.lock().read(Database::heartbeats)
    }

    /// Starts a rebuild if one is needed, and indexes the documents that a rebuild still lacks, the newest first. New
    /// changes are indexed in between.
    fn finish_rebuild(&mut self) -> Result<CatchUp> {
        self.reset_index_if_needed()?;
        let mut last_commit = Instant::now();
        while self.index.added.after > 0 {
            self.index_next_batch()?;
            self.index_earlier_batch()?;
            let Coverage { after, through } = self.index.added;
            if after == 0 || last_commit.elapsed() >= BACKLOG_COMMIT_DELAY {
                self.commit()?;
                let rebuilt_fraction = 1.0 - after as f64 / through as f64;
                Arc::make_mut(&mut self.published.write().snapshot).rebuilt_fraction = Some(rebuilt_fraction);
                last_commit = Instant::now();
            }
            if self.receive(Duration::ZERO) == Received::Stop {
                return Ok(CatchUp::Stopped);
            }
            self.reset_index_if_needed()?;
        }
        Ok(CatchUp::Complete)
    }

    /// Replaces the rows of the next changed documents, without committing.
    fn index_next_batch(&mut self) -> Result<()> {
        let through = self.index.added.through;
        let mut versions =
            self.database.lock().read(|database| database.versions_after(through, DOCUMENT_BATCH_SIZE))?;
        let Some(last_sequence) = versions.last().map(|version| version.sequence) else { return Ok(()) };
        let latest: HashMap<i64, i64> = versions.iter().map(|version| (version.number, version.sequence)).collect();
        versions.retain(|version| latest[&version.number] == version.sequence);
        self.replace_rows(versions, |version| version.number <= through)?;
        self.index.added.through = last_sequence;
        Ok(())
    }

    /// Adds the rows of the newest documents that a rebuild still lacks, without committing.
    fn index_earlier_batch(&mut self) -> Result<()> {
        let (versions, after) = self.database.lock().read(|database| {
            let through = database.last_sequence_through(self.index.added.after)?;
            let after = (through - DOCUMENT_BATCH_SIZE as i64).max(0);
            Ok((database.latest_versions_within(after, through)?, after))
        })?;
        self.replace_rows(versions, |_| false)?;
        self.index.added.after = after;
        Ok(())
    }

    /// Adds the rows of versions, of which each document has only one. `has_rows` says whether a document may have rows
    /// in the index.
    fn replace_rows(&mut self, versions: Vec<Version>, has_rows: impl Fn(&Version) -> bool) -> Result<()> {
        let replaced = versions.iter().filter(|version| has_rows(version) || self.index.may_have_extra_rows);
        let replaced: HashSet<u64> = replaced.map(|version| version.number as u64).collect();
        if !replaced.is_empty() {
            self.index.writer()?.delete_query(Box::new(RowsOfDocuments::new(replaced)))?;
        }
        for version in versions {
            let writer = self.index.writer()?;
            match derive_rows(&version) {
                Ok(rows) => {
                    for row in rows {
                        writer.add_document(row)?;
                    }
                }
                Err(problem) => {
                    let damage = Damage::new(damage::job(version.id), problem, None);
                    self.database.lock().write(|database| {
                        database.report_damage(damage);
                        Ok(())
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Commits the added rows, and publishes them as the next generation.
    fn commit(&mut self) -> Result<()> {
        self.index.commit(&self.fingerprint)?;
        let mut published = self.published.write();
        published.searcher.advance_to(self.index.reader.searcher());
        Arc::make_mut(&mut published.snapshot).generation += 1;
        Ok(())
    }

    /// Merges each segment that has deleted rows into a new segment without them, and deletes the old files.
    fn purge_deleted_rows(&mut self) -> Result<()> {
        self.reset_index_if_needed()?;
        self.commit()?;
        self.index.close_writer_after_merges()?;
        let segments = self.index.index.searchable_segment_metas()?;
        let with_deletes: Vec<_> =
            segments.into_iter().filter(|segment| segment.has_deletes()).map(|segment| segment.id()).collect();
        let writer = self.index.writer()?;
        writer.set_merge_policy(Box::new(NoMergePolicy));
        for segment in with_deletes {
            writer.merge(&[segment]).wait()?;
        }
        self.commit()?;
        self.index.writer()?.garbage_collect_files().wait()?;
        self.index.close_writer();
        Ok(())
    }

    /// Replaces the index with an empty index, if a rebuild is needed.
    fn reset_index_if_needed(&mut self) -> Result<()> {
        if !self.needs_rebuild {
            return Ok(());
        }
        let generation = self.generation();
        self.published.write().snapshot = incomplete_snapshot(generation);
        self.index.close_writer();
        self.index = OpenIndex::create_empty(self.folder.as_deref(), self.read_target()?.last_sequence)?;
        let searcher = RowSearcher::new(self.index.reader.searcher());
        *self.published.write() = Published { searcher, snapshot: incomplete_snapshot(generation + 1) };
        self.needs_rebuild = false;
        Ok(())
    }

    fn publish_heartbeats(&self, schedulers: Vec<SchedulerStatus>) {
        let mut published = self.published.write();
        let generation = published.snapshot.generation;
        published.snapshot = IndexSnapshot { generation, is_complete: true, rebuilt_fraction: None, schedulers }.into();
    }

    fn generation(&self) -> u64 {
        self.published.read().snapshot.generation
    }
}

fn incomplete_snapshot(generation: u64) -> Arc<IndexSnapshot> {
    Arc::new(IndexSnapshot { generation, ..IndexSnapshot::default() })
}

/// Returns a job's rows in tantivy's form, or the reason why the job cannot be indexed.
fn derive_rows(version: &Version) -> std::result::Result<Vec<TantivyDocument>, String> {
    let document = Document::from_bytes(&version.bytes).map_err(|error| error.to_string())?;
    let convert = || {
        let rows = derive::rows(version.id, &document);
        rows.iter().map(|row| index::encode_row(row, version.number as u64)).collect()
    };
    std::panic::catch_unwind(convert).map_err(|_| "its attempts cannot be derived from its facts".into())
}
