//! Opens a point in time together with the checksums of its rows.
//!
//! The cluster caches a search's result for each partition that has not changed, but not under a point in time. So the
//! checksums are read without one, before and after it is opened. An hour that is the same in both has that checksum in
//! the point in time too, and only the other hours are read there. All three use the same copy of each shard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use gridscope_schema::field::Field;
use gridscope_store::Result;
use gridscope_store::query::Filter;
use gridscope_store::summaries::{CHECKSUM_FIELDS, Checksum};
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::filter::to_query;
use crate::point_in_time::{PREFERENCE, PointInTime};
use crate::reader::MAX_SHARED_AGE;
use crate::rows::field_path;
use crate::search::take_array;

/// The number of hours in one response. The cluster's default limit on buckets is 65,535.
const HOUR_BATCH_SIZE: usize = 30_000;

type ChecksumsByHour = BTreeMap<i64, Checksum>;

/// The point in time that the queries of one generation share.
pub struct SharedPoint {
    pub point: Arc<PointInTime>,
    generation: u64,
    /// The checksums that were read after the point in time was opened. They are from before the next one.
    read_after: ChecksumsByHour,
}

impl Engine {
    /// Returns the current generation's point in time.
    pub async fn shared_point(&self) -> Result<Arc<PointInTime>> {
        let generation = self.cached_snapshot().await?.generation;
        let mut shared = self.shared_point.lock().await;
        let recent = shared.take().filter(|shared| shared.point.opened_at.elapsed() < MAX_SHARED_AGE);
        let next = match recent {
            Some(recent) if recent.generation >= generation => recent,
            Some(recent) => self.open_shared_point(generation, recent.read_after).await?,
            None => self.open_shared_point(generation, self.current_checksums().await?).await?,
        };
        Ok(shared.insert(next).point.clone())
    }

    async fn open_shared_point(&self, generation: u64, read_before: ChecksumsByHour) -> Result<SharedPoint> {
        let mut point = PointInTime::open(&self.connection, &self.layout.rows).await?;
        let read_after = self.current_checksums().await?;
        let has_changed = |hour: &&i64| read_before.get(hour) != read_after.get(hour);
        let changed_hours = Vec::from_iter(read_before.keys().chain(read_after.keys()).filter(has_changed).copied());

        let mut checksums = read_after.clone();
        if !changed_hours.is_empty() {
            changed_hours.iter().for_each(|hour| _ = checksums.remove(hour));
            let rows = Filter::one_of(Field::FinishedHour, changed_hours);
            checksums.extend(read_checksums(rows, |body| point.search(body)).await?);
        }
        point.checksums = Arc::new(checksums.into_iter().collect());
        point.opened_at = Instant::now();
        Ok(SharedPoint { point: Arc::new(point), generation, read_after })
    }

    async fn current_checksums(&self) -> Result<ChecksumsByHour> {
        let alias = &self.layout.rows;
        let path = &format!("{alias}/_search?request_cache=true&preference={PREFERENCE}");
        read_checksums(Filter::EVERYTHING, |body| async move { self.connection.search_at(path, alias, &body).await })
            .await
    }
}

async fn read_checksums<Search>(rows: Filter, search: impl Fn(Value) -> Search) -> Result<ChecksumsByHour>
where
    Search: Future<Output = Result<Value>>,
{
    let [low, high] = CHECKSUM_FIELDS.map(|field| json!({ "sum": { "field": field_path(field) } }));
    // Sorted by key, `terms` is exact, and several times as fast as `composite`.
    let hours = json!({
        "terms": { "field": field_path(Field::FinishedHour), "size": HOUR_BATCH_SIZE, "order": { "_key": "asc" } },
        "aggs": { "low": low, "high": high },
    });
    let mut checksums = ChecksumsByHour::new();
    let mut first_hour = i64::MIN;
    loop {
        let query = to_query(&rows.clone().and(Filter::Between(Field::FinishedHour, first_hour, i64::MAX)));
        let body = json!({ "query": query, "size": 0, "track_total_hits": false, "aggs": { "hours": hours } });
        let buckets = take_array(&mut search(body).await?["aggregations"]["hours"]["buckets"]);
        for bucket in &buckets {
            let hour = bucket["key"].as_i64().unwrap_or(0);
            let sums = ["low", "high"].map(|half| bucket[half]["value"].as_f64().unwrap_or(0.0) as u64);
            checksums.insert(hour, Checksum { rows: bucket["doc_count"].as_u64().unwrap_or(0), sums });
            first_hour = hour + 1;
        }
        if buckets.len() < HOUR_BATCH_SIZE {
            return Ok(checksums);
        }
    }
}
