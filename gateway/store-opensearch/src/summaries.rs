//! The rows' checksums, and the index of summaries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use gridscope_schema::field::Field;
use gridscope_store::Result;
use gridscope_store::query::{Aggregation, Bucket, Filter, UsageBucket, UsageRequest};
use gridscope_store::summaries::{CHECKSUM_FIELDS, Checksum, HourChecksums, Source};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bulk::{Condition, Target, Write};
use crate::encoding::{decode_bytes, encode_bytes};
use crate::engine::Presence;
use crate::filter::to_query;
use crate::reader::Reader;
use crate::rows::field_path;
use crate::search::{MAX_HITS, take_array};

/// The number of hours in one response. The cluster's default limit on buckets is 65,535.
const HOUR_BATCH_SIZE: usize = 30_000;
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
    async fn fetch_checksums(&self) -> Result<Arc<HourChecksums>> {
        let [low, high] = CHECKSUM_FIELDS.map(|field| json!({ "sum": { "field": field_path(field) } }));
        // Sorted by key, `terms` is exact, and several times as fast as `composite`.
        let hours = json!({
            "terms": { "field": field_path(Field::FinishedHour), "size": HOUR_BATCH_SIZE, "order": { "_key": "asc" } },
            "aggs": { "low": low, "high": high },
        });
        let mut checksums = Vec::new();
        let mut first_hour = i64::MIN;
        loop {
            let query = to_query(&Filter::Between(Field::FinishedHour, first_hour, i64::MAX));
            let body = json!({ "query": query, "size": 0, "track_total_hits": false, "aggs": { "hours": hours } });
            let buckets = take_array(&mut self.search(&body).await?["aggregations"]["hours"]["buckets"]);
            for bucket in &buckets {
                let hour = bucket["key"].as_i64().unwrap_or(0);
                let sums = ["low", "high"].map(|half| bucket[half]["value"].as_f64().unwrap_or(0.0) as u64);
                checksums.push((hour, Checksum { rows: bucket["doc_count"].as_u64().unwrap_or(0), sums }));
                first_hour = hour + 1;
            }
            if buckets.len() < HOUR_BATCH_SIZE {
                return Ok(Arc::new(checksums.into_iter().collect()));
            }
        }
    }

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
        Ok(self.pin_shared().await?.checksums.get_or_try_init(|| self.fetch_checksums()).await?.clone())
    }

    async fn scan_aggregate(&self, max_groups: usize, request: Aggregation) -> Result<Vec<Bucket>> {
        self.aggregate(&request, max_groups).await
    }

    async fn scan_usage(&self, max_groups: usize, request: UsageRequest) -> Result<Vec<UsageBucket>> {
        self.usage(&request, max_groups).await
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
