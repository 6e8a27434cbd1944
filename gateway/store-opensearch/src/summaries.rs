//! The index of summaries, and the rows from which they are computed.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use gridscope_schema::field::Row;
use gridscope_store::Result;
use gridscope_store::query::{Aggregation, Filter, UsageBucket, UsageRequest};
use gridscope_store::summaries::{HourChecksums, Source, finished_in};
use gridscope_store::table::GroupTable;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bulk::{Condition, Target, Write};
use crate::encoding::{decode_bytes, encode_bytes};
use crate::engine::Presence;
use crate::reader::Reader;
use crate::search::{MAX_HITS, take_array};

/// How long a gateway goes without checking whether another gateway has stored the first summaries.
const EMPTY_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The document's id is the key too.
#[derive(Serialize, Deserialize)]
struct StoredSummary {
    key: String,
    /// In Base64.
    value: String,
}

impl Reader<'_> {
    async fn keys_after(&self, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let mut body = json!({ "sort": ["key"], "size": limit, "_source": false, "track_total_hits": false });
        if let Some(after) = after {
            body["search_after"] = json!([after]);
        }
        let mut response = self.engine.connection.search(&self.engine.layout.summaries, &body).await?;
        let hits = take_array(&mut response["hits"]["hits"]);
        Ok(hits.iter().filter_map(|hit| hit["_id"].as_str()).map(String::from).collect())
    }
}

#[async_trait]
impl Source for Reader<'_> {
    async fn checksums(&self) -> Result<Arc<HourChecksums>> {
        Ok(self.pin_shared().await?.checksums.clone())
    }

    async fn scan_aggregate(&self, max_groups: usize, request: Aggregation) -> Result<GroupTable> {
        Ok(GroupTable::from_buckets(&request, &self.aggregate(&request, max_groups).await?))
    }

    async fn scan_usage(&self, max_groups: usize, request: UsageRequest) -> Result<Vec<UsageBucket>> {
        self.usage(&request, max_groups).await
    }

    async fn fetch_rows(&self, hours: &[Range<i64>]) -> Result<Option<Vec<Row>>> {
        self.all_rows(Filter::Any(hours.iter().map(finished_in).collect())).await.map(Some)
    }

    async fn has_summaries(&self) -> Result<bool> {
        let known = *self.engine.summary_presence.lock();
        match known {
            Presence::Some => return Ok(true),
            Presence::NoneAt(time) if time.elapsed() < EMPTY_CHECK_INTERVAL => return Ok(false),
            Presence::NoneAt(_) | Presence::Unknown => {}
        }
        let has_any = !self.keys_after(None, 1).await?.is_empty();
        *self.engine.summary_presence.lock() = if has_any { Presence::Some } else { Presence::NoneAt(Instant::now()) };
        Ok(has_any)
    }

    async fn summary_keys(&self) -> Result<Vec<String>> {
        self.engine.connection.refresh(&self.engine.layout.summaries).await?;
        let mut keys: Vec<String> = Vec::new();
        loop {
            let batch = self.keys_after(keys.last().map(String::as_str), MAX_HITS).await?;
            let is_last_batch = batch.len() < MAX_HITS;
            keys.extend(batch);
            if is_last_batch {
                return Ok(keys);
            }
        }
    }

    async fn summaries_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>> {
        let stored = self.engine.connection.get_many::<StoredSummary>(&self.engine.layout.summaries, &keys).await?;
        Ok(stored.into_iter().map(|stored| stored.map(|(_, summary)| decode_bytes(&summary.value))).collect())
    }

    async fn write_summaries(&self, values: Vec<(String, Option<Vec<u8>>)>) -> Result<()> {
        let alias = &self.engine.layout.summaries;
        let to_write = |(key, value): (String, Option<Vec<u8>>)| match value {
            Some(bytes) => {
                let summary = StoredSummary { key, value: encode_bytes(&bytes) };
                Write::put(Target::Alias(alias), &summary.key, Condition::Always, &summary)
            }
            None => Write::delete(alias, &key, Condition::Always),
        };
        self.engine.connection.write(&Vec::from_iter(values.into_iter().map(to_write))).await?;
        *self.engine.summary_presence.lock() = Presence::Some;
        Ok(())
    }
}
