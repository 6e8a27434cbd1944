//! The thread that keeps the index level with the database.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use parking_lot::RwLock;
use tantivy::merge_policy::NoMergePolicy;
use tantivy::{IndexWriter, TantivyDocument};
use tokio::sync::oneshot;

use super::columns::Snapshot;
use super::database::Change;
use super::open_index::OpenIndex;
use super::replaced::RowsOf;
use super::{Connection, index};
use crate::damage::Damage;
use crate::{IndexSnapshot, Result, SchedulerStatus, StoreError, damage};

/// Changes become searchable once ingest has paused this long, or at the latest after [`LONGEST_DELAY`].
const PAUSE: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const DOCUMENTS_AT_ONCE: usize = 5000;

enum Message {
    Changed,
    Refresh(oneshot::Sender<Result<()>>),
    Purge(oneshot::Sender<Result<()>>),
    Rebuild { generation: Option<u64> },
    Stop,
}

struct Published {
    snapshot: Snapshot,
    view: Arc<IndexSnapshot>,
}

pub struct Indexer {
    published: Arc<RwLock<Published>>,
    messages: Sender<Message>,
    thread: Option<JoinHandle<()>>,
    /// It found no index that it could use, for a database with jobs.
    has_started_over: AtomicBool,
}

impl Indexer {
    /// `None` is an index in memory.
    pub fn start(folder: Option<PathBuf>, database: Connection) -> Result<Self> {
        let (stamp, (reports, last)) = {
            let mut database = database.lock();
            (format!("{} {} {}", index::VERSION, derive::VERSION, database.identity()?), database.reports()?)
        };
        let existing = folder.as_ref().filter(|folder| folder.exists()).and_then(|folder| {
            let opened = OpenIndex::existing(folder, &stamp, last);
            opened
                .inspect_err(|problem| tracing::warn!(folder = %folder.display(), %problem, "building the index again"))
                .ok()
        });
        let has_started_over = AtomicBool::new(existing.is_none() && last > 0);
        let index = existing.map_or_else(|| OpenIndex::empty(folder.as_ref()), Ok)?;
        let is_complete = index.committed == last;
        let view =
            IndexSnapshot { generation: 0, is_complete, schedulers: if is_complete { reports } else { Vec::new() } };
        let snapshot = Snapshot::new(index.reader.searcher());
        let published = Arc::new(RwLock::new(Published { snapshot, view: view.into() }));
        let (messages, inbox) = channel();
        let worker = Worker {
            folder,
            stamp,
            database,
            index,
            published: published.clone(),
            inbox,
            waiting: Vec::new(),
            must_start_over: false,
        };
        let thread = std::thread::Builder::new().name("indexer".into()).spawn(move || worker.run())?;
        Ok(Indexer { published, messages, thread: Some(thread), has_started_over })
    }

    /// To be called after each write.
    pub fn waker(&self) -> impl FnOnce() + Send + 'static {
        let messages = self.messages.clone();
        move || _ = messages.send(Message::Changed)
    }

    pub fn snapshot(&self) -> (Snapshot, u64) {
        let published = self.published.read();
        (published.snapshot.clone(), published.view.generation)
    }

    pub fn view(&self) -> Arc<IndexSnapshot> {
        self.published.read().view.clone()
    }

    /// True only once.
    pub fn take_start_over(&self) -> bool {
        self.has_started_over.swap(false, Relaxed)
    }

    pub async fn refresh(&self) -> Result<()> {
        self.ask(Message::Refresh).await
    }

    /// Writes anew each file that still holds a deleted row.
    pub async fn purge(&self) -> Result<()> {
        self.ask(Message::Purge).await
    }

    async fn ask(&self, message: fn(oneshot::Sender<Result<()>>) -> Message) -> Result<()> {
        let (done, result) = oneshot::channel();
        _ = self.messages.send(message(done));
        result.await.unwrap_or_else(|_| Err(StoreError::Unavailable("the indexer has stopped".into())))
    }

    /// With a `generation`, only if the index is still at that one.
    pub fn rebuild(&self, generation: Option<u64>, problem: &str) {
        tracing::warn!(problem, "the index is damaged; building it again");
        _ = self.messages.send(Message::Rebuild { generation });
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        _ = self.messages.send(Message::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// What the index gets for one job, or why the job is left out.
fn documents_of(change: &Change) -> std::result::Result<Vec<TantivyDocument>, String> {
    let document = Document::from_bytes(&change.document).map_err(|error| error.to_string())?;
    let convert = || {
        let rows = derive::rows(change.id, &document);
        rows.iter().map(|row| index::document(row, change.number as u64)).collect()
    };
    std::panic::catch_unwind(convert).map_err(|_| "its attempts cannot be derived from its facts".into())
}

struct Worker {
    folder: Option<PathBuf>,
    stamp: String,
    database: Connection,
    index: OpenIndex,
    published: Arc<RwLock<Published>>,
    inbox: Receiver<Message>,
    waiting: Vec<oneshot::Sender<Result<()>>>,
    /// Nothing may be written until an empty index has taken the place of this one.
    must_start_over: bool,
}

impl Worker {
    fn run(mut self) {
        let mut patience = Duration::ZERO;
        while self.receive(patience).is_some() {
            let waiting = std::mem::take(&mut self.waiting);
            let Some(result) = self.catch_up(!waiting.is_empty()).transpose() else { break };
            patience = match &result {
                Ok(true) if self.waiting.is_empty() => Duration::MAX,
                Ok(_) => Duration::ZERO,
                Err(error) => {
                    self.drop_writer();
                    if !self.must_start_over && index::is_lost(&self.index.index) {
                        tracing::warn!(%error, "the index is lost; building it again");
                        (self.must_start_over, patience) = (true, Duration::ZERO);
                        self.waiting.extend(waiting);
                        continue;
                    }
                    tracing::error!(%error, "cannot update the index; trying again soon");
                    RETRY_AFTER
                }
            };
            waiting.into_iter().for_each(|done| _ = done.send(result.clone().map(|_| ())));
        }
        // A command that has found damage ends at once, and the next one must not meet it again.
        _ = self.start_over_if_due().inspect_err(|error| tracing::error!(%error, "cannot replace the index"));
        // A merge that is cut off is started again by the next writer.
        self.index.writer = None;
    }

    /// Takes all the messages that there are, waiting for the first. Returns whether any came, or `None` to stop.
    fn receive(&mut self, mut patience: Duration) -> Option<bool> {
        let mut has_received = false;
        loop {
            match self.inbox.recv_timeout(patience) {
                Ok(Message::Changed) => {}
                Ok(Message::Refresh(done)) => self.waiting.push(done),
                Ok(Message::Purge(done)) => _ = done.send(self.purge().inspect_err(|_| self.drop_writer())),
                Ok(Message::Rebuild { generation }) => {
                    self.must_start_over |=
                        generation.is_none_or(|failed| failed == self.published.read().view.generation)
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => return Some(has_received),
            }
            (has_received, patience) = (true, Duration::ZERO);
        }
    }

    fn drop_writer(&mut self) {
        (self.index.writer, self.index.added, self.index.is_in_doubt) = (None, self.index.committed, true);
    }

    fn purge(&mut self) -> Result<()> {
        self.start_over_if_due()?;
        self.commit()?;
        self.index.writer.take().map(IndexWriter::wait_merging_threads).transpose()?;
        let segments = self.index.index.searchable_segment_metas()?.into_iter();
        let tainted = Vec::from_iter(segments.filter(|segment| segment.has_deletes()).map(|segment| segment.id()));
        let writer = self.index.writer()?;
        writer.set_merge_policy(Box::new(NoMergePolicy));
        for segment in tainted {
            writer.merge(&[segment]).wait()?;
        }
        self.commit()?;
        self.index.writer()?.garbage_collect_files().wait()?;
        self.index.writer = None;
        Ok(())
    }

    fn start_over_if_due(&mut self) -> Result<()> {
        if !self.must_start_over {
            return Ok(());
        }
        let incomplete = |generation| IndexSnapshot { generation, is_complete: false, schedulers: Vec::new() }.into();
        let generation = self.published.read().view.generation;
        self.published.write().view = incomplete(generation);
        self.index.writer = None;
        self.index = OpenIndex::empty(self.folder.as_ref())?;
        let snapshot = Snapshot::new(self.index.reader.searcher());
        *self.published.write() = Published { snapshot, view: incomplete(generation + 1) };
        self.must_start_over = false;
        Ok(())
    }

    /// Indexes at least all that was written before the call. Returns whether it knows of no later write, or `None`
    /// if it was told to stop.
    fn catch_up(&mut self, is_awaited: bool) -> Result<Option<bool>> {
        self.start_over_if_due()?;
        let (mut reports, mut target) = self.database.lock().reports()?;
        let mut began = Instant::now();
        let mut is_level = true;
        while self.index.added < target || self.index.added > self.index.committed {
            let has_backlog = target - self.index.added >= DOCUMENTS_AT_ONCE as i64;
            let is_due = began.elapsed() >= LONGEST_DELAY;
            // Changes are taken together, as each lot costs a search for the rows that it replaces.
            let may_wait = !has_backlog && !is_due && !is_awaited && self.waiting.is_empty();
            let Some(has_news) = self.receive(if may_wait { PAUSE } else { Duration::ZERO }) else { return Ok(None) };
            self.start_over_if_due()?;
            if has_news && may_wait {
                (reports, target) = self.database.lock().reports()?;
                continue;
            }
            is_level &= !has_news;
            self.add_some()?;
            let is_reached = !has_backlog && self.index.added >= target;
            if (is_reached || is_due) && self.index.added > self.index.committed {
                self.commit()?;
                began = Instant::now();
            }
        }
        self.index.is_in_doubt = false;
        self.publish_reports(reports);
        Ok(Some(is_level))
    }

    fn add_some(&mut self) -> Result<()> {
        let changes = self.database.lock().changes_after(self.index.added, DOCUMENTS_AT_ONCE)?;
        let replaced = changes.iter().filter(|change| change.number <= self.index.added || self.index.is_in_doubt);
        let replaced = HashSet::from_iter(replaced.map(|change| change.number as u64));
        if !replaced.is_empty() {
            self.index.writer()?.delete_query(Box::new(RowsOf(replaced.into())))?;
        }
        for change in changes {
            let writer = self.index.writer()?;
            match documents_of(&change) {
                Ok(documents) => {
                    documents.into_iter().try_for_each(|document| writer.add_document(document).map(drop))?
                }
                Err(problem) => self.database.lock().note(&Damage::new(damage::job(change.id), problem, None))?,
            }
            self.index.added = change.sequence;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let payload = format!("{} {}", self.stamp, self.index.added);
        let mut commit = self.index.writer()?.prepare_commit()?;
        commit.set_payload(&payload);
        commit.commit()?;
        // If this fails, the changes are made again, and so shown.
        self.index.reader.reload()?;
        self.index.committed = self.index.added;
        let mut published = self.published.write();
        published.snapshot.move_to(self.index.reader.searcher());
        Arc::make_mut(&mut published.view).generation += 1;
        Ok(())
    }

    fn publish_reports(&self, reports: Vec<SchedulerStatus>) {
        let mut published = self.published.write();
        published.view =
            IndexSnapshot { generation: published.view.generation, is_complete: true, schedulers: reports }.into();
    }
}
