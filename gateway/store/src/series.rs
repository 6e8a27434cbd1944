//! The interface to node metrics: binary values in a table that is sorted by key.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;

/// Computes a key's new value from its stored value, where `None` is no value. After a write conflict it is called
/// again.
pub type Change = Arc<dyn Fn(&str, Option<&[u8]>) -> Result<Option<Vec<u8>>> + Send + Sync>;

/// Some keys, and the change to apply to each.
pub type Step = (Vec<String>, Change);

/// Stores node metrics as binary values. The gateway chooses the keys and encodes the values. No scope applies.
#[async_trait]
pub trait SeriesStore: Send + Sync {
    /// Returns the value of each key.
    async fn series_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>>;

    /// Returns the first values in a range of keys. `limit` is at most 10,000.
    async fn series_within(&self, keys: Range<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>>;

    /// Changes each value atomically, and returns once the new values are durable.
    async fn change_series(&self, keys: Vec<String>, change: Change) -> Result<()>;

    /// Applies several steps. A step becomes visible and durable only after the steps before it.
    async fn change_series_in_order(&self, steps: Vec<Step>) -> Result<()> {
        for (keys, change) in steps {
            self.change_series(keys, change).await?;
        }
        Ok(())
    }
}

/// Returns the key at which to continue a scan after `key`.
pub fn key_after(key: &str) -> String {
    format!("{key}\u{1}")
}

/// One page of a scan over all series.
pub struct SeriesPage {
    /// Sorted by key.
    pub values: Vec<(String, Vec<u8>)>,
    /// The first key of the next page. Only the empty page at the end has none.
    pub next: Option<String>,
}

impl SeriesPage {
    /// Reads up to `limit` values, starting at the key `first`. The empty key sorts before all others.
    pub async fn read(store: &dyn SeriesStore, first: String, limit: usize) -> Result<SeriesPage> {
        let values = store.series_within(first..char::MAX.into(), limit).await?;
        let next = values.last().map(|(key, _)| key_after(key));
        Ok(SeriesPage { values, next })
    }
}
