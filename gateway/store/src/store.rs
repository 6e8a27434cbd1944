//! A whole store: its three parts, and the operations on the engine's own files.

use std::sync::Arc;

use async_trait::async_trait;

use crate::error::{Result, StoreError};
use crate::jobs::{JobQueries, JobStore};
use crate::record_table::RecordStore;
use crate::series::SeriesStore;
use crate::snapshot::IndexSnapshot;
use crate::summaries::{SummaryPass, SummaryStatus};

/// The result of [`Store::verify`].
#[derive(Default)]
pub struct IntegrityReport {
    /// What was damaged and has been rebuilt.
    pub repaired: Vec<String>,
    /// What is damaged and must be restored from a backup.
    pub damaged: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

#[async_trait]
pub trait Store: JobStore + JobQueries + SeriesStore + RecordStore {
    /// Reads all of the engine's files, and rebuilds the damaged parts that can be rebuilt.
    async fn verify(&self) -> Result<IntegrityReport>;

    /// Works on the summaries. Queries are exact without this, but slower.
    async fn update_summaries(&self, pass: SummaryPass) -> Result<SummaryStatus>;

    /// Returns the space on the store's disk. `None` for a store in memory, or in a cluster, which watches its own
    /// disks.
    async fn disk_space(&self) -> Result<Option<DiskSpace>> {
        Ok(None)
    }

    /// Lets the next writes use the space that is reserved for deleting data from a full disk.
    async fn release_reserved_space(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the space of deleted data to the file system, as far as that needs no copy of the data.
    async fn shrink(&self) -> Result<()> {
        Ok(())
    }

    /// Overwrites what the files still hold of deleted data. Returns false if the engine cannot do that on demand.
    async fn scrub(&self) -> Result<bool>;

    /// Whether the store is on other machines.
    fn is_remote(&self) -> bool {
        false
    }
}

/// Waits until every stored job is searchable. Fails while the index is being rebuilt.
pub async fn await_index(store: &dyn Store) -> Result<Arc<IndexSnapshot>> {
    store.refresh().await?;
    let snapshot = store.snapshot().await?;
    if !snapshot.is_complete {
        return Err(StoreError::Unavailable("it is rebuilding its index: let a gateway finish that first".into()));
    }
    Ok(snapshot)
}
