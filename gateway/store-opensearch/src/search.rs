//! Reads from the cluster: by id, by searching and by scanning. An answer that lacks a shard is an error.

use std::time::{Duration, Instant};

use elasticsearch::http::Method;
use gridscope_store::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::bulk::Seen;
use super::connection::{Connection, back_off, reason};

/// The cluster's limit on one page of hits.
pub const WINDOW: usize = 10_000;
/// For the shards of an index to start.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct Fetched<T> {
    docs: Vec<Found<T>>,
}

#[derive(Deserialize)]
struct Found<T> {
    #[serde(flatten)]
    seen: Option<Seen>,
    #[serde(rename = "_source")]
    source: Option<T>,
    error: Option<Value>,
}

pub fn take_list(list: &mut Value) -> Vec<Value> {
    list.as_array_mut().map(std::mem::take).unwrap_or_default()
}

impl Connection {
    /// As last written, searchable yet or not.
    pub async fn fetch<T: DeserializeOwned>(&self, alias: &str, ids: &[String]) -> Result<Vec<Option<(Seen, T)>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let Fetched { docs } = self.call(Method::Post, &format!("{alias}/_mget"), &json!({ "ids": ids })).await?;
        if docs.len() != ids.len() {
            return Err(self.unavailable(format!("it answers for {} of {} documents", docs.len(), ids.len())));
        }
        let document = |Found { seen, source, error }| {
            error.map_or(Ok(seen.zip(source)), |error: Value| Err(self.unavailable(reason(&error))))
        };
        docs.into_iter().map(document).collect()
    }

    pub async fn search(&self, alias: &str, body: &Value) -> Result<Value> {
        let answer: Value =
            self.call(Method::Post, &format!("{alias}/_search?allow_partial_search_results=false"), body).await?;
        let shards = &answer["_shards"];
        if answer["timed_out"] != false || shards["successful"] != shards["total"] {
            return Err(self.unavailable(format!("a part of {alias} does not answer")));
        }
        Ok(answer)
    }

    /// Returns whether there is such an index, once it answers. Another gateway may have made it a moment ago.
    pub async fn await_index(&self, name: &str) -> Result<bool> {
        let began = Instant::now();
        loop {
            let reply = self.send(Method::Get, &format!("{name}/_search?size=0&track_total_hits=false"), None).await?;
            let answer = reply.json();
            let shards = &answer["_shards"];
            if answer["error"]["type"] == "index_not_found_exception" {
                return Ok(false);
            }
            if reply.status != 503 && shards["successful"] == shards["total"] || began.elapsed() > PATIENCE {
                self.accept::<Value>(reply)?;
                return if shards.is_object() {
                    Ok(true)
                } else {
                    Err(self.unavailable("the answer is not OpenSearch's or Elasticsearch's"))
                };
            }
            back_off(2).await;
        }
    }

    /// Makes all that has been written searchable.
    pub async fn refresh(&self, aliases: &str) -> Result<()> {
        let answer: Value = self.call(Method::Post, &format!("{aliases}/_refresh"), &Value::Null).await?;
        let failure = &answer["_shards"]["failures"][0]["reason"];
        if answer["_shards"]["failed"] == 0 { Ok(()) } else { Err(self.unavailable(reason(failure))) }
    }

    /// The first `size` hits after `after` in the order of `by`, a keyword that no two of them share.
    pub async fn hits_after(
        &self,
        alias: &str,
        query: &Value,
        by: &str,
        after: Option<&str>,
        size: usize,
    ) -> Result<Vec<Value>> {
        let mut body = json!({ "query": query, "sort": [by], "size": size, "track_total_hits": false });
        if let Some(after) = after {
            body["search_after"] = json!([after]);
        }
        Ok(take_list(&mut self.search(alias, &body).await?["hits"]["hits"]))
    }

    /// Every document that matches, as of now.
    pub async fn scan<T: DeserializeOwned>(&self, alias: &str, query: &Value, by: &str) -> Result<Vec<T>> {
        self.refresh(alias).await?;
        let (mut all, mut after) = (Vec::new(), None::<String>);
        loop {
            let hits = self.hits_after(alias, query, by, after.as_deref(), WINDOW / 2).await?;
            after = hits.get(WINDOW / 2 - 1).and_then(|last| last["sort"][0].as_str()).map(String::from);
            for hit in hits {
                all.push(self.source(hit)?);
            }
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    pub fn source<T: DeserializeOwned>(&self, mut hit: Value) -> Result<T> {
        serde_json::from_value(hit["_source"].take()).map_err(|error| {
            self.unavailable(format!("the document {} of {} is damaged: {error}", hit["_id"], hit["_index"]))
        })
    }

    /// The least and the greatest value of a field.
    pub async fn extent(&self, alias: &str, query: &Value, field: &str) -> Result<Option<(i64, i64)>> {
        let body = json!({ "query": query, "size": 0, "aggs": { "extent": { "stats": { "field": field } } } });
        let answer = self.search(alias, &body).await?;
        let [least, most] =
            ["min", "max"].map(|end| answer["aggregations"]["extent"][end].as_f64().map(|it| it as i64));
        Ok(least.zip(most))
    }
}
