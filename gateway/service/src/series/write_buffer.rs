//! Batches writes to the series table, because each commit waits for the disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_store::{Result, SeriesStore};

const MAX_BUFFERED_BYTES: usize = 4 << 20;

/// Pending writes and deletions. They are certain to be stored only after [`WriteBuffer::flush`].
#[derive(Default)]
pub struct WriteBuffer {
    /// The new value of each key. `None` deletes the key.
    values: BTreeMap<String, Option<Vec<u8>>>,
    buffered_bytes: usize,
}

impl WriteBuffer {
    /// Adds a value, and flushes the buffer if it is full.
    pub async fn put(&mut self, store: &dyn SeriesStore, key: String, value: Vec<u8>) -> Result<()> {
        self.buffered_bytes += value.len();
        self.values.insert(key, Some(value));
        if self.buffered_bytes >= MAX_BUFFERED_BYTES {
            self.flush(store).await?;
        }
        Ok(())
    }

    pub fn delete(&mut self, key: String) {
        self.values.insert(key, None);
    }

    pub async fn flush(&mut self, store: &dyn SeriesStore) -> Result<()> {
        let WriteBuffer { values, .. } = std::mem::take(self);
        let keys = values.keys().cloned().collect();
        store.change_series(keys, Arc::new(move |key, _| Ok(values[key].clone()))).await
    }
}
