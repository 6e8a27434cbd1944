//! The engine's handle to the thread that keeps the index up to date. [`super::index_worker`] is that thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use gridscope_schema::derive;
use parking_lot::RwLock;
use tokio::sync::oneshot;

use super::database::{Database, HeartbeatSnapshot, SharedDatabase};
use super::index;
use super::index_worker::{IndexWorker, Message, Published, Responder};
use super::open_index::{Coverage, OpenIndex};
use super::searcher::RowSearcher;
use crate::error::{Result, StoreError};
use crate::snapshot::IndexSnapshot;

pub struct Indexer {
    published: Arc<RwLock<Published>>,
    messages: Sender<Message>,
    thread: Option<JoinHandle<()>>,
    /// Whether the database had jobs at the start, but no usable index.
    was_rebuilt_at_start: AtomicBool,
}

impl Indexer {
    /// Opens or creates the index in `folder`, or in memory if `folder` is `None`, and starts the thread.
    pub fn start(folder: Option<PathBuf>, database: SharedDatabase) -> Result<Self> {
        let fingerprint = format!("{} {} {}", index::VERSION, derive::VERSION, database.lock().identity()?);
        let HeartbeatSnapshot { schedulers, last_sequence } = database.lock().read(Database::heartbeats)?;
        let usable_index = folder.as_deref().and_then(|folder| open_if_usable(folder, &fingerprint, last_sequence));
        let was_rebuilt_at_start = AtomicBool::new(usable_index.is_none() && last_sequence > 0);
        let index = match usable_index {
            Some(index) => index,
            None => OpenIndex::create_empty(folder.as_deref(), last_sequence)?,
        };

        let is_complete = index.committed == Coverage { after: 0, through: last_sequence };
        let schedulers = if is_complete { schedulers } else { Vec::new() };
        let published = Arc::new(RwLock::new(Published {
            searcher: RowSearcher::new(index.reader.searcher()),
            snapshot: IndexSnapshot { generation: 0, is_complete, rebuilt_fraction: None, schedulers }.into(),
        }));
        let (messages, inbox) = channel();
        let worker = IndexWorker::new(folder, fingerprint, database, index, published.clone(), inbox);
        let thread = std::thread::Builder::new().name("indexer".into()).spawn(move || worker.run())?;
        Ok(Indexer { published, messages, thread: Some(thread), was_rebuilt_at_start })
    }

    /// Returns a function that tells the thread of a write to the database. Call it after each write.
    pub fn change_notifier(&self) -> impl FnOnce() + Send + 'static {
        let messages = self.messages.clone();
        move || _ = messages.send(Message::DatabaseChanged)
    }

    /// Returns a searcher for the last commit, and that commit's generation.
    pub fn searcher(&self) -> (RowSearcher, u64) {
        let published = self.published.read();
        (published.searcher.clone(), published.snapshot.generation)
    }

    pub fn snapshot(&self) -> Arc<IndexSnapshot> {
        self.published.read().snapshot.clone()
    }

    /// Returns whether a rebuild was needed at the start. Only the first call can return true.
    pub fn take_rebuilt_at_start(&self) -> bool {
        self.was_rebuilt_at_start.swap(false, Relaxed)
    }

    /// Returns once everything that was written to the database before the call is searchable.
    pub async fn refresh(&self) -> Result<()> {
        self.request(Message::Refresh).await
    }

    /// Rewrites each of the index's files that still holds a deleted row.
    pub async fn purge_deleted_rows(&self) -> Result<()> {
        self.request(Message::PurgeDeletedRows).await
    }

    /// Starts a rebuild. If `generation` is given, the rebuild happens only if the index still has that generation.
    pub fn rebuild(&self, generation: Option<u64>, problem: &str) {
        tracing::warn!(problem, "the index is damaged; building it again");
        _ = self.messages.send(Message::Rebuild { generation });
    }

    async fn request(&self, message: fn(Responder) -> Message) -> Result<()> {
        let (responder, response) = oneshot::channel();
        _ = self.messages.send(message(responder));
        response.await.unwrap_or_else(|_| Err(StoreError::Unavailable("the indexer has stopped".into())))
    }
}

impl Drop for Indexer {
    fn drop(&mut self) {
        _ = self.messages.send(Message::Stop);
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

fn open_if_usable(folder: &Path, fingerprint: &str, last_sequence: i64) -> Option<OpenIndex> {
    if !folder.exists() {
        return None;
    }
    match OpenIndex::open(folder, fingerprint, last_sequence) {
        Ok(index) => Some(index),
        Err(problem) => {
            tracing::warn!(folder = %folder.display(), %problem, "building the index again");
            None
        }
    }
}
