//! Keeps the footprints of ended attempts up to date with the samples of their nodes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_schema::applications::ApplicationTable;
use gridscope_schema::series::keys_under;
use gridscope_store::{Result, Store};
use tokio::sync::{Mutex, MutexGuard};

use super::{keys, recompute};

const MIN_PAUSE: Duration = Duration::from_secs(3);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Recomputes dirty footprints, on request and in the background.
pub struct Footprints {
    store: Arc<dyn Store>,
    /// The gateway's own table of applications.
    pub(crate) applications: ApplicationTable,
    /// Set once the store is known to have a host, and never cleared.
    has_hosts: AtomicBool,
    /// Held while footprints are computed.
    compute_lock: Mutex<()>,
}

impl Footprints {
    pub(crate) fn new(store: Arc<dyn Store>, applications: ApplicationTable) -> Footprints {
        Footprints { store, applications, has_hosts: false.into(), compute_lock: Mutex::default() }
    }

    /// Whether any host has samples. Until a host has samples, no job needs a footprint.
    pub(crate) async fn has_hosts(&self) -> Result<bool> {
        if !self.has_hosts.load(Relaxed) {
            let first_host = self.store.series_within(keys_under(&[keys::HOST]), 1).await?;
            self.has_hosts.fetch_or(!first_host.is_empty(), Relaxed);
        }
        Ok(self.has_hosts.load(Relaxed))
    }

    /// Computes the footprints that are marked dirty.
    pub(crate) async fn recompute(&self) -> Result<()> {
        let _compute_guard = self.compute_lock.lock().await;
        recompute::recompute_dirty(&*self.store, &self.applications).await
    }

    /// Blocks recomputation until the guard is dropped, so that jobs and their series can be moved or deleted.
    pub(crate) async fn pause(&self) -> MutexGuard<'_, ()> {
        self.compute_lock.lock().await
    }

    /// Recomputes footprints every few seconds, and pauses for twice as long as the last pass took. Never returns.
    pub(crate) async fn recompute_periodically(&self) {
        let mut pause = MIN_PAUSE;
        let mut is_failing = false;
        loop {
            tokio::time::sleep(pause).await;
            let started = Instant::now();
            let result = self.recompute().await;
            if let Err(error) = &result
                && !is_failing
            {
                tracing::warn!(%error, "cannot update the jobs' footprints; trying again soon");
            }
            is_failing = result.is_err();
            pause = (started.elapsed() * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        }
    }
}
