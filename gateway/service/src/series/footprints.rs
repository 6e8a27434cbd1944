//! Keeps the footprints of ended attempts up to date with the samples of their nodes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_schema::series::keys_under;
use gridscope_store::{Result, Store};
use tokio::sync::{Mutex, MutexGuard};

use super::upkeep;

const MIN_PAUSE: Duration = Duration::from_secs(3);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Footprints {
    store: Arc<dyn Store>,
    has_hosts: AtomicBool,
    /// Held while footprints are computed.
    computing: Mutex<()>,
}

impl Footprints {
    pub(crate) fn new(store: Arc<dyn Store>) -> Footprints {
        Footprints { store, has_hosts: false.into(), computing: Mutex::default() }
    }

    /// Whether any host has samples. Until then, no job needs a footprint.
    pub(crate) async fn has_hosts(&self) -> Result<bool> {
        if !self.has_hosts.load(Relaxed) && !self.store.series_within(keys_under(&["host"]), 1).await?.is_empty() {
            self.has_hosts.store(true, Relaxed);
        }
        Ok(self.has_hosts.load(Relaxed))
    }

    /// Computes the footprints that are marked dirty.
    pub(crate) async fn recompute(&self) -> Result<()> {
        let _computing = self.computing.lock().await;
        upkeep::settle(&*self.store).await
    }

    /// Keeps footprints from being computed while the guard lives, so that jobs and their series can be moved or deleted.
    pub(crate) async fn pause(&self) -> MutexGuard<'_, ()> {
        self.computing.lock().await
    }

    /// Recomputes every few seconds, for at most a third of the time. Never returns.
    pub(crate) async fn keep_current(&self) {
        let mut pause = MIN_PAUSE;
        let mut is_failing = false;
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            let result = self.recompute().await;
            if let Err(error) = &result
                && !is_failing
            {
                tracing::warn!(%error, "cannot update the jobs' footprints; trying again soon");
            }
            is_failing = result.is_err();
            pause = (began.elapsed() * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        }
    }
}
