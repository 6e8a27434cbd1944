//! Reads the [`IndexSnapshot`], and makes the rows that any gateway has written searchable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gridscope_store::{IndexSnapshot, Result};

use crate::bulk::{Condition, Write};
use crate::engine::{Engine, SnapshotCache};
use crate::state::RecordKind;

/// How long a gateway goes without checking what the other gateways have written.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_secs(1);
/// The key of an empty record that is written again after each write of rows. Only its sequence number matters.
const ROWS_CHANGED_KEY: &str = "changed";

impl Engine {
    /// Returns the write that tells all gateways that rows have changed.
    pub fn rows_changed_write(&self) -> Write {
        self.record_write(RecordKind::Engine, ROWS_CHANGED_KEY, Some(String::new()), Condition::Always)
    }

    /// Returns a snapshot that is at most [`MAX_SNAPSHOT_AGE`] old.
    pub async fn cached_snapshot(&self) -> Result<Arc<IndexSnapshot>> {
        let mut cache = self.snapshot_cache.lock().await;
        if let Some((read_at, snapshot)) = &cache.last_read
            && read_at.elapsed() < MAX_SNAPSHOT_AGE
        {
            return snapshot.clone();
        }
        self.update_cache(&mut cache).await
    }

    /// Returns a snapshot in which everything that was written before the call is searchable.
    pub async fn fresh_snapshot(&self) -> Result<Arc<IndexSnapshot>> {
        let mut cache = self.snapshot_cache.lock().await;
        self.update_cache(&mut cache).await
    }

    async fn update_cache(&self, cache: &mut SnapshotCache) -> Result<Arc<IndexSnapshot>> {
        let snapshot = self.read_snapshot(cache).await;
        cache.last_read = Some((Instant::now(), snapshot.clone()));
        snapshot
    }

    async fn read_snapshot(&self, cache: &mut SnapshotCache) -> Result<Arc<IndexSnapshot>> {
        // A heartbeat is written after its jobs. Refreshing the rows after reading the heartbeats therefore makes the
        // jobs of every heartbeat in the snapshot searchable.
        let (versions, schedulers) = tokio::try_join!(self.check_versions(), self.scheduler_statuses())?;
        let change_record = self.get_record_with_seq_no(RecordKind::Engine, ROWS_CHANGED_KEY).await?;
        let last_change = change_record.map(|(seq_no, _)| seq_no);
        if last_change != cache.last_change {
            self.connection.refresh(&self.layout.rows).await?;
            cache.last_change = last_change;
            cache.generation += 1;
        }
        let is_complete = versions.rewritten_up_to.is_none();
        let rebuilt_fraction = versions.rewritten_fraction();
        Ok(Arc::new(IndexSnapshot { generation: cache.generation, is_complete, rebuilt_fraction, schedulers }))
    }
}
