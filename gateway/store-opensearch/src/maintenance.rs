//! The lease holder's background work: rewriting outdated rows, and recomputing the hourly indexes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::series::{HostHour, keys_under};
use gridscope_schema::time::start_of_hour;
use gridscope_store::Result;

use crate::bulk::{Condition, Write};
use crate::engine::Engine;
use crate::lease::{LEASE_SECONDS, Lease};
use crate::markers::{ALL_ORIGINS, DirtyMarker, Period};
use crate::reader::MAX_SHARED_AGE;
use crate::state::RecordKind;
use crate::versions::Versions;

const MIN_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// The pause after a pass is this many times as long as the pass, so that maintenance does not keep the cluster busy.
const PAUSE_FACTOR: u32 = 4;
/// At this rate the gateway is loading a backlog, whose hours each pass would compute again. Passes then wait for its
/// end, but at most for [`MAX_WAIT_FOR_LOAD`].
const LOADING_JOBS_PER_SECOND: f64 = 2500.0;
const MAX_WAIT_FOR_LOAD: Duration = Duration::from_secs(900);

/// Runs maintenance passes until the task is aborted.
pub async fn run_forever(engine: Arc<Engine>) {
    let mut pause = MIN_PAUSE;
    let mut has_last_pass_failed = false;
    let mut last_pass = Instant::now();
    loop {
        engine.written_jobs.store(0, Relaxed);
        tokio::time::sleep(pause).await;
        // A point in time keeps the files of replaced rows on the cluster's disks.
        engine.shared_point.lock().await.take_if(|shared| shared.point.opened_at.elapsed() > MAX_SHARED_AGE);
        let is_loading = engine.written_jobs.load(Relaxed) as f64 > LOADING_JOBS_PER_SECOND * pause.as_secs_f64();
        if is_loading && last_pass.elapsed() < MAX_WAIT_FOR_LOAD {
            continue;
        }
        let started = Instant::now();
        let result = engine.maintain().await;
        last_pass = Instant::now();
        if let Err(error) = &result
            && !has_last_pass_failed
        {
            tracing::warn!(%error, "cannot update the cluster's usage and capacity indexes; trying again soon");
        }
        has_last_pass_failed = result.is_err();
        pause = (started.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
    }
}

impl Engine {
    /// Runs one maintenance pass, unless there is nothing to do or another gateway has the lease.
    pub async fn maintain(&self) -> Result<()> {
        let _guard = self.maintenance_lock.lock().await;
        self.check_versions().await?;
        self.detect_lost_indexes().await?;
        // The versions are read again, as a lost index schedules a rewrite.
        let versions = self.check_versions().await?;

        let mut lease = Lease::read(self).await?;
        let now = clock::now();
        if lease.is_held_by_other(now) {
            return Ok(());
        }
        let marker_records = self.list_records(RecordKind::DirtyMarker, "").await?;
        let is_same_hour = lease.last_pass_hour() == Some(start_of_hour(now));
        if marker_records.is_empty() && is_same_hour && versions.rewritten_up_to.is_none() {
            return Ok(());
        }
        if !lease.acquire(now).await? {
            return Ok(());
        }
        self.finish_rewrite(versions, &mut lease).await?;

        let mut markers: Vec<DirtyMarker> =
            marker_records.iter().filter_map(|(_, json)| serde_json::from_str(json).ok()).collect();
        // Usage is stored only for hours that are over, so the hours that have ended since the last pass are due.
        if let Some(from) = lease.last_pass_hour() {
            markers.push(DirtyMarker::Usage(ALL_ORIGINS.into(), Period { from, to: now }));
        }
        let result = self.recompute_hours(&markers, &mut lease).await;
        if result.is_ok() {
            lease.set_last_pass_hour(start_of_hour(now));
        }
        if !lease.release().await? {
            // This gateway stalled and lost the lease. It may have overwritten the new holder's totals with older
            // totals, so the same hours are marked again.
            return self.save_markers(&markers).await;
        }
        result?;
        self.delete_markers(&marker_records).await
    }

    async fn delete_markers(&self, marker_records: &[(String, String)]) -> Result<()> {
        let deletions: Vec<Write> = marker_records
            .iter()
            .map(|(key, _)| self.record_write(RecordKind::DirtyMarker, key, None, Condition::Always))
            .collect();
        self.connection.write(&deletions).await?;
        Ok(())
    }

    /// Returns once all current dirty markers have been processed, by this gateway or by the holder of the lease.
    pub async fn await_maintenance(&self) -> Result<()> {
        let awaited_markers = self.list_records(RecordKind::DirtyMarker, "").await?;
        let timeout = Duration::from_secs(2 * LEASE_SECONDS.unsigned_abs());
        let started = Instant::now();
        while started.elapsed() < timeout {
            self.maintain().await?;
            let remaining_markers = self.list_records(RecordKind::DirtyMarker, "").await?;
            if !remaining_markers.iter().any(|marker| awaited_markers.contains(marker)) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Err(self.connection.unavailable("another gateway is still updating the usage index"))
    }

    /// Completes a scheduled rewrite of the derived indexes. The versions record holds the progress after each batch.
    async fn finish_rewrite(&self, mut versions: Versions, lease: &mut Lease<'_>) -> Result<()> {
        while let Some(last_id) = &versions.rewritten_up_to {
            let after = if last_id.is_empty() { None } else { Some(last_id.as_str()) };
            let next = Versions { rewritten_up_to: self.rewrite_job_rows(after).await?, ..versions };
            lease.renew().await?;
            let are_jobs_done = next.rewritten_up_to.is_none();
            if are_jobs_done {
                self.rewrite_interval_indexes(lease).await?;
            }
            self.swap_versions(Some(&versions), &next).await?;
            versions = self.check_versions().await?;
        }
        Ok(())
    }

    /// Rewrites the nodes and GPUs indexes, and marks all hours of the usage and capacity indexes as dirty.
    async fn rewrite_interval_indexes(&self, lease: &mut Lease<'_>) -> Result<()> {
        let mut keys = keys_under(&[HostHour::KIND]);
        while let Some(remaining_keys) = self.rewrite_node_rows(keys).await? {
            keys = remaining_keys;
            lease.renew().await?;
        }
        let markers =
            [DirtyMarker::Usage(ALL_ORIGINS.into(), Period::ALL_TIME), DirtyMarker::Capacity(Period::ALL_TIME)];
        self.save_markers(&markers).await
    }
}
