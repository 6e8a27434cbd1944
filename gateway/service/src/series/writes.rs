//! Values that are written together, as each commit costs a wait for the disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_store::{Result, SeriesStore};

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Writes {
    values: BTreeMap<String, Option<Vec<u8>>>,
    bytes: usize,
}

impl Writes {
    /// It may not be written before [`Writes::finish`].
    pub async fn put(&mut self, store: &dyn SeriesStore, key: String, value: Vec<u8>) -> Result<()> {
        self.bytes += value.len();
        self.values.insert(key, Some(value));
        if self.bytes < MAX_BYTES { Ok(()) } else { std::mem::take(self).finish(store).await }
    }

    pub fn remove(&mut self, key: String) {
        self.values.insert(key, None);
    }

    pub async fn finish(self, store: &dyn SeriesStore) -> Result<()> {
        let keys = self.values.keys().cloned().collect();
        store.change_series(keys, Arc::new(move |key, _| Ok(self.values[key].clone()))).await
    }
}
