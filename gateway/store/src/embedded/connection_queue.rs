//! Lets tasks wait for a database connection without occupying a thread each.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::database::{Database, SharedDatabase};
use crate::error::{Result, blocking};

/// One thread uses the connection while the next one waits for its lock.
const THREADS: usize = 2;

#[derive(Clone)]
pub struct ConnectionQueue {
    database: SharedDatabase,
    permits: Arc<Semaphore>,
}

impl ConnectionQueue {
    pub fn new(database: SharedDatabase) -> ConnectionQueue {
        ConnectionQueue { database, permits: Semaphore::new(THREADS).into() }
    }

    /// Runs `work` on the blocking pool. Work that has started goes on if the future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.permits.clone().acquire_owned().await;
        let database = self.database.clone();
        blocking(move || {
            let _permit = permit;
            work(&mut database.lock())
        })
        .await
    }
}
