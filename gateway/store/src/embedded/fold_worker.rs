//! The thread that folds the database's recent changes into its tables, and the full fold before the store closes.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::database::{Fold, SharedDatabase};
use crate::error::Result;

/// The length of a turn. A job that is updated every five minutes changes in each turn, and is not folded until it ends.
const TURN_DURATION: Duration = Duration::from_secs(360);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Runs one fold at a time.
#[derive(Clone)]
pub struct Folds {
    database: SharedDatabase,
    lock: Arc<Mutex<()>>,
}

impl Folds {
    pub fn new(database: SharedDatabase) -> Folds {
        Folds { database, lock: Arc::default() }
    }

    /// Runs each fold that has a backlog, or with `only_if_large` each fold whose backlog is over its limit.
    pub fn run(&self, only_if_large: bool) -> Result<()> {
        let _only_fold = self.lock.lock();
        for fold in Fold::ALL {
            let backlog = self.database.lock().read(|database| database.backlog(&fold))?;
            let is_due = !backlog.is_empty && (!only_if_large || backlog.rows >= fold.max_rows());
            let mut next_step = is_due.then_some(fold);
            while let Some(step) = next_step {
                let mut database = self.database.lock();
                next_step = database.write(|database| database.fold_step(step))?;
                // A write that waits goes first.
                MutexGuard::unlock_fair(database);
            }
        }
        Ok(())
    }

    /// Folds in all that was written before the call. Earlier versions of the values are then in no table.
    pub fn run_fully(&self) -> Result<()> {
        self.run(false)?;
        self.run(false)
    }
}

pub struct FoldWorker {
    /// Dropping this stops the thread.
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl FoldWorker {
    pub fn start(folds: Folds) -> Result<FoldWorker> {
        let (stop, stopped) = channel();
        let changes_at_start = folds.database.lock().total_changes();
        let work = move || {
            let mut turn_start = Instant::now();
            let mut is_failing = false;
            while stopped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let is_turn_over = turn_start.elapsed() >= TURN_DURATION;
                let result = folds.run(!is_turn_over);
                if is_turn_over {
                    turn_start = Instant::now();
                }
                if let (Err(error), false) = (&result, is_failing) {
                    tracing::warn!(%error, "cannot fold the store's recent changes in; trying again later");
                }
                is_failing = result.is_err();
            }
            // The next process then has nothing to read into memory. A failure loses nothing.
            if folds.database.lock().total_changes() != changes_at_start {
                _ = folds.run_fully();
            }
        };
        let thread = std::thread::Builder::new().name("folds".into()).spawn(work)?;
        Ok(FoldWorker { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for FoldWorker {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}
