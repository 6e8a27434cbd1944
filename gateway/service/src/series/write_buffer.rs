//! Batches writes to the series table, because each commit waits for the disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_schema::series::{HostHour, to_bytes};
use gridscope_store::{Result, SeriesStore, Step};

use super::{keys, shared};

const MAX_BUFFERED_BYTES: usize = 4 << 20;

/// Pending writes and deletions. They are certain to be stored only after [`WriteBuffer::flush`].
#[derive(Default)]
pub struct WriteBuffer {
    /// The new value of each key. `None` deletes the key.
    values: BTreeMap<String, Option<Vec<u8>>>,
    /// These are merged into the stored hours first, because the values can refer to them.
    shared_hours: BTreeMap<String, Vec<u8>>,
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

    pub fn add_shared_hours(&mut self, hours: &[HostHour]) {
        for hour in hours {
            let bytes = to_bytes(hour);
            self.buffered_bytes += bytes.len();
            self.shared_hours.insert(keys::of_hour(keys::SHARED_HOUR, hour), bytes);
        }
    }

    pub fn delete(&mut self, key: String) {
        self.values.insert(key, None);
    }

    pub async fn flush(&mut self, store: &dyn SeriesStore) -> Result<()> {
        let WriteBuffer { values, shared_hours, .. } = std::mem::take(self);
        let put_values: Step = (values.keys().cloned().collect(), Arc::new(move |key, _| Ok(values[key].clone())));
        store.change_series_in_order(vec![shared::save_step(shared_hours), put_values]).await
    }
}
