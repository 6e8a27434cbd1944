//! `_search`: parses one search, runs it, and assembles the response.

use std::time::Instant;

use gridscope_service::query::QueryContext;
use gridscope_store::StoreError;
use gridscope_store::indexes::Index;
use serde_json::{Value, json};

use crate::aggregations;
use crate::aggregations::{Level, resolution};
use crate::documents::IndexReader;
use crate::error::Result;
use crate::hits::HitsRequest;
use crate::json::JsonObject;
use crate::query::{Condition, ParseContext, dsl};

/// The options in a URL or an `_msearch` header that only tune a cluster's work, and cannot change a response here.
pub const IGNORED_OPTIONS: &[&str] = &[
    "allow_no_indices",
    "allow_partial_search_results",
    "expand_wildcards",
    "ignore_throttled",
    "ignore_unavailable",
    "max_concurrent_searches",
    "max_concurrent_shard_requests",
    "preference",
    "pretty",
    "request_cache",
    "search_type",
    "timeout",
    "track_total_hits",
    "wait_for_status",
];

struct Search {
    query: Condition,
    hits: HitsRequest,
    aggregations: Level,
}

impl Search {
    fn parse(index: Index, body: Value) -> Result<Search> {
        let context = ParseContext::new(index, jiff::Timestamp::now().as_millisecond());
        let mut body = JsonObject::new("the search", body)?;
        let query = match body.take("query") {
            Some(query) => dsl::parse(query, &context)?,
            None => Condition::EVERYTHING,
        };
        let hits = HitsRequest::parse(&mut body, &context)?;
        let aggregations = aggregations::parse(&mut body, &context)?;
        body.ignore(&["track_total_hits", "timeout", "highlight"]);
        // Only an empty `script_fields` is accepted.
        if let Some(scripts) = body.take("script_fields") {
            JsonObject::new("script_fields", scripts)?.finish()?;
        }
        body.finish()?;
        Ok(Search { query, hits, aggregations })
    }
}

/// Runs the search that `body` describes, and returns the response.
pub async fn run(context: &QueryContext, index: Index, body: Value) -> Result<Value> {
    let started = Instant::now();
    let search = Search::parse(index, body)?;
    // Grafana has no way to show that a response is partial.
    if !context.is_complete() {
        return Err(StoreError::Unavailable("its index is still being built".into()).into());
    }

    let resolution = resolution::find(&search.query, &search.aggregations).filter(|_| search.hits.is_empty());
    let reader = IndexReader::open(context, index, &search.query, resolution).await?;
    let selection = reader.narrow(reader.all_documents(), &search.query).await?;
    let results = aggregations::run(&reader, &selection, &search.aggregations).await?;
    let hits = search.hits.fetch(context, &selection).await?;

    let relation = if reader.has_merged_documents { "gte" } else { "eq" };
    let mut response = json!({
        "took": started.elapsed().as_millis() as u64,
        "timed_out": false,
        "_shards": { "total": 1, "successful": 1, "skipped": 0, "failed": 0 },
        "hits": { "total": { "value": results.document_count, "relation": relation }, "max_score": null },
    });
    // `json!` would copy these large values, so they are moved in.
    response["hits"]["hits"] = hits.into();
    if results.aggregations != json!({}) {
        response["aggregations"] = results.aggregations;
    }
    if context.is_simulated() {
        response["simulated"] = true.into();
    }
    Ok(response)
}
