//! Writes deliveries from agents and imports into the store.

pub mod agents;
pub(crate) mod duplicates;
pub mod imports;
mod links;
mod reconcile;
mod reused_ids;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_auth::check_origin;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_store::{Receipt, Result, Store, StoreError};

use self::duplicates::Duplicates;
use self::links::Linker;
use crate::metadata::Metadata;
use crate::metrics::Metrics;
use crate::series::Footprints;
use crate::series::intake::{NodeData, Sender};
use crate::series::raw_ids::RawIds;

const MIN_LINK_PAUSE: Duration = Duration::from_secs(2);
const MAX_LINK_PAUSE: Duration = Duration::from_secs(120);

pub struct Ingest {
    store: Arc<dyn Store>,
    metadata: Arc<Metadata>,
    metrics: Arc<Metrics>,
    pub(crate) footprints: Arc<Footprints>,
    pub(crate) duplicates: Duplicates,
    linker: Linker,
    is_simulated: bool,
    has_failed_write: AtomicBool,
}

impl Ingest {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        metadata: Arc<Metadata>,
        metrics: Arc<Metrics>,
        footprints: Arc<Footprints>,
        is_simulated: bool,
    ) -> Ingest {
        let duplicates = Duplicates::new(store.clone());
        Ingest {
            store,
            metadata,
            metrics,
            footprints,
            duplicates,
            linker: Linker::default(),
            is_simulated,
            has_failed_write: false.into(),
        }
    }

    /// Stores a delivery from an import or from the agent inside `gridscope up`, and returns once it is durable.
    pub async fn deliver(&self, delivery: Delivery) -> Result<Receipt> {
        self.check_not_simulated()?;
        self.store_delivery(delivery, None).await
    }

    /// Returns once everything that was delivered is searchable, with the footprints and the links that follow from it.
    pub async fn refresh(&self) -> Result<()> {
        self.footprints.recompute().await?;
        self.store.refresh().await?;
        if self.update_links().await? {
            self.store.refresh().await?;
        }
        self.metadata.invalidate_warnings().await;
        Ok(())
    }

    async fn update_links(&self) -> Result<bool> {
        // Jobs are not moved or deleted while footprints are paused.
        let _paused = self.footprints.pause().await;
        self.linker.update(&*self.store).await
    }

    /// Updates the links between jobs every few seconds, and spends at most a twentieth of the time on that. Never returns.
    pub(crate) async fn link_periodically(&self) {
        let mut is_failing = false;
        loop {
            let started = Instant::now();
            let result = self.update_links().await;
            if let Err(error) = &result
                && !is_failing
            {
                tracing::warn!(%error, "cannot link retried jobs; trying again soon");
            }
            is_failing = result.is_err();
            tokio::time::sleep((started.elapsed() * 19).clamp(MIN_LINK_PAUSE, MAX_LINK_PAUSE)).await;
        }
    }

    /// Refuses real jobs if the store holds the demo's.
    pub fn check_not_simulated(&self) -> Result<()> {
        if self.is_simulated {
            let problem = "this data folder holds the demo's simulated jobs: give another --data folder for real ones";
            return Err(StoreError::Refused(problem.into()));
        }
        Ok(())
    }

    /// Whether the last write failed, as on a full disk.
    pub fn is_failing_to_write(&self) -> bool {
        self.has_failed_write.load(Relaxed)
    }

    /// Records a write's result for the health check and the metrics, and passes it on.
    fn track_write<T>(&self, result: Result<T>) -> Result<T> {
        self.has_failed_write.store(result.is_err(), Relaxed);
        self.metrics.failed_deliveries.inc_by(result.is_err().into());
        result
    }

    /// Stores a delivery. `sites` are the sites that an agent's credential names, or `None` if the sender may report on
    /// any site.
    async fn store_delivery(&self, mut delivery: Delivery, sites: Option<&[String]>) -> Result<Receipt> {
        let store = &*self.store;
        check_origin(&delivery.origin).map_err(StoreError::Refused)?;
        self.metadata.renames().await?.apply_to_delivery(&mut delivery);
        let origin = delivery.origin.clone();
        let import = delivery.import.clone();
        // The import is recorded first, so that it can be withdrawn even if it is interrupted.
        if let Some(import) = &import {
            imports::register(store, &origin, import).await?;
        }
        let job_records = delivery.batch.jobs.len() as u64;
        self.metadata.deletions().await?.erased.remove_from_batch(&origin, &mut delivery.batch);

        for job in &mut delivery.batch.jobs {
            self.footprints.applications.label_job(job);
        }

        let queue_snapshots = std::mem::take(&mut delivery.batch.queue_snapshots);
        let raw_ids = RawIds::from_batch(&delivery.batch, &origin);
        let node_data = NodeData::take_from(&mut delivery.batch, &origin);
        let mut receipt = Receipt::default();
        if delivery.batch != Batch::default() {
            receipt = self.track_write(self.store_jobs(delivery).await)?;
        }

        let sender = Sender { origin: &origin, sites, import: import.as_ref() };
        let dropped_samples = self.track_write(node_data.store(store, sender, self.footprints.has_hosts()).await)?;
        self.metrics.dropped_samples.inc_by(dropped_samples);
        let joined_jobs = self.track_write(raw_ids.join(store, &origin).await)?;
        receipt.new_jobs = receipt.new_jobs.saturating_sub(joined_jobs);
        self.metrics.ingested_records.inc_by(job_records);

        for snapshot in queue_snapshots {
            reconcile::reconcile(store, &origin, snapshot).await?;
        }
        Ok(receipt)
    }

    async fn store_jobs(&self, delivery: Delivery) -> Result<Receipt> {
        let compared = self.duplicates.mark(&delivery).await?;
        let receipt = reused_ids::ingest(&*self.store, delivery).await?;
        let duplicate_jobs = compared.duplicate_jobs;
        compared.hand_over(&*self.store).await?;
        Ok(Receipt { duplicate_jobs, ..receipt })
    }
}
