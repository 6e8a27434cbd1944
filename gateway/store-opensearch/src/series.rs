//! The values of the series, and the rows of the nodes and GPUs indexes.
//!
//! The rows are derived from the values, and are written with a value's revision, in the same way as a job's rows.

use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::series;
use gridscope_schema::series::HostHour;
use gridscope_store::damage::Damage;
use gridscope_store::indexes::{Index, nodes};
use gridscope_store::{Change, Result, blocking, damage, key_after};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bulk::{Condition, SeqNo, Target, Write};
use crate::connection::{MAX_SWAP_TRIES, back_off_after_conflict};
use crate::encoding::{decode_bytes, encode_bytes, hashed_id};
use crate::engine::Engine;
use crate::layout::Layout;

const KEY_BATCH_SIZE: usize = 200;

#[derive(Serialize, Deserialize)]
struct StoredValue {
    key: String,
    #[serde(rename = "kept")]
    unindexed: Unindexed,
}

#[derive(Serialize, Deserialize)]
struct Unindexed {
    revision: u64,
    /// The value's bytes, in Base64.
    value: String,
}

impl StoredValue {
    fn bytes(&self) -> Vec<u8> {
        decode_bytes(&self.unindexed.value)
    }
}

/// The writes for one batch of changed values.
#[derive(Default)]
struct PreparedBatch {
    /// The compare-and-swap of each value.
    swaps: Vec<Write>,
    /// For each of `swaps`, the value's key and the writes of its rows.
    row_writes_by_key: Vec<(String, Vec<Write>)>,
    /// The old values that could not be decoded.
    damaged: Vec<Damage>,
}

impl PreparedBatch {
    /// Applies `change` to one value in memory, and adds its writes. A value that is absent before and after has none.
    fn add(
        &mut self,
        layout: &Layout,
        key: String,
        fetched: Option<(SeqNo, StoredValue)>,
        change: &Change,
    ) -> Result<()> {
        let (seq_no, stored) = fetched.unzip();
        let old_bytes = stored.as_ref().map(StoredValue::bytes);
        let revision = stored.map_or(1, |stored| stored.unindexed.revision + 1);
        let (new_bytes, damage) = damage::apply(change, &key, old_bytes.as_deref())?;
        self.damaged.extend(damage);

        let id = hashed_id(&key);
        let condition = Condition::Unchanged(seq_no);
        let row_writes = match (new_bytes, old_bytes) {
            (Some(bytes), _) => {
                let unindexed = Unindexed { revision, value: encode_bytes(&bytes) };
                let stored = StoredValue { key: key.clone(), unindexed };
                self.swaps.push(Write::put(Target::Alias(&layout.series), &id, condition, &stored));
                node_row_writes(layout, &key, &bytes, RowAction::Put { revision })
            }
            (None, Some(old_bytes)) => {
                self.swaps.push(Write::delete(&layout.series, &id, condition));
                node_row_writes(layout, &key, &old_bytes, RowAction::Delete)
            }
            (None, None) => return Ok(()),
        };
        self.row_writes_by_key.push((key, row_writes));
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum RowAction {
    Put { revision: u64 },
    Delete,
}

/// Returns the writes for a value's rows in the nodes and GPUs indexes. Only an hour of a host's samples has such rows.
fn node_row_writes(layout: &Layout, key: &str, bytes: &[u8], action: RowAction) -> Vec<Write> {
    if !key.starts_with(&series::key(&[HostHour::KIND])) {
        return Vec::new();
    }
    let Ok(hour) = series::from_bytes::<HostHour>(bytes) else { return Vec::new() };
    let mut writes = Vec::new();
    for index in [Index::Nodes, Index::Gpus] {
        let alias = layout.alias(index);
        for row in nodes::rows(index, &hour) {
            writes.push(match action {
                RowAction::Put { revision } => {
                    let condition = Condition::VersionAtMost(revision);
                    Write::put(Target::Alias(&alias), &row.id(), condition, &index.document(&row))
                }
                RowAction::Delete => Write::delete(&alias, &row.id(), Condition::Always),
            });
        }
    }
    writes
}

impl Engine {
    async fn fetch_values(&self, keys: &[String]) -> Result<Vec<Option<(SeqNo, StoredValue)>>> {
        let ids: Vec<String> = keys.iter().map(|key| hashed_id(key)).collect();
        self.connection.get_many(&self.layout.series, &ids).await
    }

    pub async fn series_at(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::new();
        for batch in keys.chunks(KEY_BATCH_SIZE) {
            for fetched in self.fetch_values(batch).await? {
                values.push(fetched.map(|(_, stored)| stored.bytes()));
            }
        }
        Ok(values)
    }

    pub async fn series_within(&self, keys: Range<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.connection.refresh(&self.layout.series).await?;
        let query = json!({ "range": { "key": { "gte": keys.start, "lt": keys.end } } });
        let mut values = Vec::new();
        for hit in self.connection.hits_after(&self.layout.series, &query, "key", None, limit).await? {
            let stored: StoredValue = self.connection.parse_source(hit)?;
            let bytes = stored.bytes();
            values.push((stored.key, bytes));
        }
        Ok(values)
    }

    pub async fn change_series(&self, keys: &[String], change: &Change) -> Result<()> {
        for batch in keys.chunks(KEY_BATCH_SIZE) {
            self.change_batch(batch.to_vec(), change).await?;
        }
        Ok(())
    }

    async fn change_batch(&self, mut pending: Vec<String>, change: &Change) -> Result<()> {
        for retry in 0..MAX_SWAP_TRIES {
            pending = self.try_change_batch(pending, change).await?;
            if pending.is_empty() {
                return Ok(());
            }
            back_off_after_conflict(retry).await;
        }
        Err(self.connection.unavailable("other gateways keep changing the same series"))
    }

    /// Changes values and writes their rows. Returns the keys whose values another gateway has changed meanwhile.
    async fn try_change_batch(&self, keys: Vec<String>, change: &Change) -> Result<Vec<String>> {
        let fetched = self.fetch_values(&keys).await?;
        let layout = self.layout.clone();
        let change = change.clone();
        let batch = blocking(move || {
            let mut batch = PreparedBatch::default();
            for (key, fetched) in keys.into_iter().zip(fetched) {
                batch.add(&layout, key, fetched, &change)?;
            }
            Ok(batch)
        })
        .await?;
        self.report_damage(&batch.damaged).await?;

        let results = self.connection.write(&batch.swaps).await?;
        let mut all_row_writes = Vec::new();
        let mut conflicting_keys = Vec::new();
        for ((key, row_writes), is_written) in batch.row_writes_by_key.into_iter().zip(results) {
            if is_written {
                all_row_writes.extend(row_writes);
            } else {
                conflicting_keys.push(key);
            }
        }
        self.connection.write(&all_row_writes).await?;
        Ok(conflicting_keys)
    }

    /// Rewrites the rows of the first batch of values in `keys`. Returns the rest of the range, or `None` at the end.
    pub async fn rewrite_node_rows(&self, keys: Range<String>) -> Result<Option<Range<String>>> {
        let values = self.series_within(keys.clone(), KEY_BATCH_SIZE).await?;
        let batch: Vec<String> = values.into_iter().map(|(key, _)| key).collect();
        let change_nothing: Change = Arc::new(|_, value| Ok(value.map(Vec::from)));
        self.change_series(&batch, &change_nothing).await?;
        Ok(batch.last().map(|last_key| key_after(last_key)..keys.end))
    }
}
