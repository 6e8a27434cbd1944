//! Reads one page of rows with `search_after`, which is not bound by the cluster's limit of 10,000 hits.

use gridscope_schema::field::{FieldKind, Row, Scalar};
use gridscope_store::Result;
use gridscope_store::query::{Filter, PageRequest, Sort};
use serde_json::{Value, json};

use crate::encoding::decode_value;
use crate::engine::Engine;
use crate::filter::to_query;
use crate::reader::Reader;
use crate::rows::{ENCODED_ROW_PATH, field_path};
use crate::search::{MAX_HITS, take_array};

impl Engine {
    pub async fn rows(&self, request: &PageRequest) -> Result<Vec<Row>> {
        let mut body = search_body(request);
        let mut rows_to_skip = request.skip;
        let mut rows = Vec::new();
        while rows.len() < request.limit {
            let is_skipping = rows_to_skip > 0;
            let remaining = if is_skipping { rows_to_skip } else { request.limit - rows.len() };
            let batch_size = remaining.min(MAX_HITS);
            body["size"] = batch_size.into();
            body["stored_fields"] = if is_skipping { json!([]) } else { json!([ENCODED_ROW_PATH]) };
            let mut response = self.connection.search(&self.layout.rows, &body).await?;
            let hits = take_array(&mut response["hits"]["hits"]);
            if is_skipping {
                rows_to_skip -= hits.len();
            } else {
                for hit in &hits {
                    rows.push(decode_row(hit)?);
                }
            }
            let Some(last_of_full_batch) = hits.get(batch_size - 1) else { break };
            body["search_after"] = last_of_full_batch["sort"].clone();
        }
        Ok(rows)
    }
}

impl Reader<'_> {
    /// Returns all rows that match, in no particular order.
    pub async fn all_rows(&self, filter: Filter) -> Result<Vec<Row>> {
        let mut body = search_body(&PageRequest::first(filter, &[], MAX_HITS));
        body["size"] = MAX_HITS.into();
        body["stored_fields"] = json!([ENCODED_ROW_PATH]);
        let mut rows = Vec::new();
        loop {
            let hits = take_array(&mut self.search(&body).await?["hits"]["hits"]);
            for hit in &hits {
                rows.push(decode_row(hit)?);
            }
            let Some(last_of_full_batch) = hits.get(MAX_HITS - 1) else { return Ok(rows) };
            body["search_after"] = last_of_full_batch["sort"].clone();
        }
    }
}

/// Returns the search for a request's filter, sort and cursor.
fn search_body(request: &PageRequest) -> Value {
    let mut sorted_fields = Vec::new();
    let mut sort_clauses = Vec::new();
    let mut search_after = Vec::new();
    for (position, sort) in request.total_sort().enumerate() {
        // The cluster rejects a sort that has the same field twice.
        if sorted_fields.contains(&sort.field) {
            continue;
        }
        sorted_fields.push(sort.field);
        let order = if sort.descending { "desc" } else { "asc" };
        sort_clauses.push(json!({ field_path(sort.field): { "order": order, "missing": "_last" } }));
        if let Some(cursor) = &request.after {
            search_after.push(search_after_value(&cursor[position], sort));
        }
    }
    let mut body = json!({
        "query": to_query(&request.filter),
        "sort": sort_clauses,
        "_source": false,
        "track_total_hits": false,
    });
    if !search_after.is_empty() {
        body["search_after"] = search_after.into();
    }
    body
}

/// Converts one value of a cursor. The cluster sorts a missing number as the last integer, and a missing text as null.
fn search_after_value(value: &Option<Scalar>, sort: Sort) -> Value {
    match (value, sort.field.kind()) {
        (None, FieldKind::Flag | FieldKind::Number) if sort.descending => i64::MIN.into(),
        (None, FieldKind::Flag | FieldKind::Number) => i64::MAX.into(),
        (value, _) => json!(value),
    }
}

fn decode_row(hit: &Value) -> Result<Row> {
    decode_value(hit["fields"][ENCODED_ROW_PATH][0].as_str().unwrap_or_default())
}
