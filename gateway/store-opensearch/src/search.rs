//! Reads documents by id, by search and by scan. A response that lacks a shard is an error.

use std::time::{Duration, Instant};

use elasticsearch::http::Method;
use gridscope_store::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bulk::SeqNo;
use crate::connection::{Connection, back_off, error_reason};

/// The cluster's default limit on the hits in one response, `index.max_result_window`.
pub const MAX_HITS: usize = 10_000;
const SCAN_BATCH_SIZE: usize = MAX_HITS / 2;
/// The time that the shards of a new index may take to start.
const SHARD_START_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct MultiGetResponse<T> {
    docs: Vec<MultiGetItem<T>>,
}

#[derive(Deserialize)]
struct MultiGetItem<T> {
    #[serde(flatten)]
    seq_no: Option<SeqNo>,
    #[serde(rename = "_source")]
    source: Option<T>,
    error: Option<Value>,
}

/// Moves the elements out of a JSON array. Any other value gives no elements.
pub fn take_array(array: &mut Value) -> Vec<Value> {
    array.as_array_mut().map(std::mem::take).unwrap_or_default()
}

impl Connection {
    /// Returns the document of each id as it was last written, even if that write is not searchable yet.
    pub async fn get_many<T: DeserializeOwned>(&self, alias: &str, ids: &[String]) -> Result<Vec<Option<(SeqNo, T)>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let path = format!("{alias}/_mget");
        let MultiGetResponse::<T> { docs } = self.call(Method::Post, &path, &json!({ "ids": ids })).await?;
        if docs.len() != ids.len() {
            return Err(self.unavailable(format!("it answers for {} of {} documents", docs.len(), ids.len())));
        }
        let mut documents = Vec::with_capacity(docs.len());
        for item in docs {
            if let Some(error) = item.error {
                return Err(self.unavailable(error_reason(&error)));
            }
            documents.push(item.seq_no.zip(item.source));
        }
        Ok(documents)
    }

    pub async fn search(&self, alias: &str, body: &Value) -> Result<Value> {
        self.search_at(&format!("{alias}/_search"), alias, body).await
    }

    /// Sends a search to `path`. `target` names what is searched, for the error.
    pub async fn search_at(&self, path: &str, target: &str, body: &Value) -> Result<Value> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let path = format!("{path}{separator}allow_partial_search_results=false");
        let response: Value = self.call(Method::Post, &path, body).await?;
        let shards = &response["_shards"];
        if response["timed_out"] != false || shards["successful"] != shards["total"] {
            return Err(self.unavailable(format!("a part of {target} does not answer")));
        }
        Ok(response)
    }

    /// Returns whether an index exists. Waits for its shards, because another gateway may have just created the index.
    pub async fn await_index(&self, name: &str) -> Result<bool> {
        let path = format!("{name}/_search?size=0&track_total_hits=false");
        let started = Instant::now();
        loop {
            let response = self.send(Method::Get, &path, None).await?;
            let body = response.json();
            if body["error"]["type"] == "index_not_found_exception" {
                return Ok(false);
            }
            let shards = &body["_shards"];
            let is_starting = response.status == 503 || shards["successful"] != shards["total"];
            if is_starting && started.elapsed() <= SHARD_START_TIMEOUT {
                back_off(2).await;
                continue;
            }
            self.parse_success::<Value>(response)?;
            if !shards.is_object() {
                return Err(self.unavailable("the answer is not OpenSearch's or Elasticsearch's"));
            }
            return Ok(true);
        }
    }

    /// Makes everything that has been written to the indexes searchable.
    pub async fn refresh(&self, aliases: &str) -> Result<()> {
        let response: Value = self.call(Method::Post, &format!("{aliases}/_refresh"), &Value::Null).await?;
        let shards = &response["_shards"];
        if shards["failed"] != 0 {
            return Err(self.unavailable(error_reason(&shards["failures"][0]["reason"])));
        }
        Ok(())
    }

    /// Returns the first `limit` hits after the cursor `after`, sorted by `sort_field`, which must be a unique keyword.
    pub async fn hits_after(
        &self,
        alias: &str,
        query: &Value,
        sort_field: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Value>> {
        let mut body = json!({ "query": query, "sort": [sort_field], "size": limit, "track_total_hits": false });
        if let Some(after) = after {
            body["search_after"] = json!([after]);
        }
        let mut response = self.search(alias, &body).await?;
        Ok(take_array(&mut response["hits"]["hits"]))
    }

    /// Refreshes an index and returns every matching document, sorted by `sort_field`, which must be a unique keyword.
    pub async fn scan<T: DeserializeOwned>(&self, alias: &str, query: &Value, sort_field: &str) -> Result<Vec<T>> {
        self.refresh(alias).await?;
        let mut documents = Vec::new();
        let mut after: Option<String> = None;
        loop {
            let hits = self.hits_after(alias, query, sort_field, after.as_deref(), SCAN_BATCH_SIZE).await?;
            let last_of_full_batch = hits.get(SCAN_BATCH_SIZE - 1);
            after = last_of_full_batch.and_then(|hit| hit["sort"][0].as_str()).map(String::from);
            for hit in hits {
                documents.push(self.parse_source(hit)?);
            }
            if after.is_none() {
                return Ok(documents);
            }
        }
    }

    /// Parses the `_source` of a hit.
    pub fn parse_source<T: DeserializeOwned>(&self, mut hit: Value) -> Result<T> {
        serde_json::from_value(hit["_source"].take()).map_err(|error| {
            self.unavailable(format!("the document {} of {} is damaged: {error}", hit["_id"], hit["_index"]))
        })
    }

    /// Returns the minimum of a numeric field in the matching documents, or `None` if no document has the field.
    pub async fn min_value(&self, alias: &str, query: &Value, field: &str) -> Result<Option<i64>> {
        let body = json!({ "query": query, "size": 0, "aggs": { "extent": { "stats": { "field": field } } } });
        let response = self.search(alias, &body).await?;
        Ok(response["aggregations"]["extent"]["min"].as_f64().map(|min| min as i64))
    }
}
