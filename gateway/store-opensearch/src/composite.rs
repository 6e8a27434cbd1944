//! Reads every group of a search with the `composite` aggregation, a page at a time. The `terms` aggregation would
//! return only the largest groups, with inexact counts.
//!
//! The cluster reads all matching documents for each page. If the first page is full, the remaining groups are
//! therefore requested in slices of about one page each, whose documents the cluster can find through its index.

use std::collections::HashSet;

use gridscope_store::Result;
use serde_json::{Value, json};

use crate::reader::Reader;
use crate::search::take_array;

const MAX_SLICES: u64 = 64;
/// The maximum length of a slice's bound. Older clusters reject a range query with a bound of about a thousand bytes.
const MAX_BOUND_BYTES: usize = 200;

/// A search for all groups of the matching documents.
pub struct GroupSearch<'a> {
    pub query: &'a Value,
    /// The sources of the `composite` aggregation, one for each part of a group's key.
    pub sources: &'a [Value],
    /// The aggregations to compute within each group.
    pub aggregations: Value,
    /// The number of groups in one response.
    pub page_size: usize,
}

impl Reader<'_> {
    /// Calls `visit` with the key and the bucket of every group.
    ///
    /// With no sources there is a single group, unless no document matches. Groups whose keys differ only in a number
    /// are visited in the order of that number.
    pub async fn for_each_group(
        &self,
        search: GroupSearch<'_>,
        mut visit: impl FnMut(Vec<Value>, Value) -> Result<()>,
    ) -> Result<()> {
        let GroupSearch { query, sources, aggregations, page_size } = search;
        let grouping = if sources.is_empty() {
            json!({ "filter": { "match_all": {} }, "aggs": aggregations })
        } else {
            json!({ "composite": { "sources": named_by_position(sources), "size": page_size }, "aggs": aggregations })
        };
        let mut body = json!({ "query": query, "size": 0, "track_total_hits": true, "aggs": { "groups": grouping } });
        let mut response = self.search(&body).await?;
        let has_more_pages = response["aggregations"]["groups"]["buckets"].get(page_size - 1).is_some();
        if has_more_pages && !self.is_pinned() {
            self.pin().await?;
            response = self.search(&body).await?;
        }
        let mut first_page = response["aggregations"]["groups"].take();
        if sources.is_empty() {
            return if first_page["doc_count"] == 0 { Ok(()) } else { visit(Vec::new(), first_page) };
        }

        let mut visit_all = |buckets: Vec<Value>| -> Result<()> {
            for mut bucket in buckets {
                let key = (0..sources.len()).map(|position| bucket["key"][position.to_string()].take()).collect();
                visit(key, bucket)?;
            }
            Ok(())
        };
        let first_buckets = take_array(&mut first_page["buckets"]);
        if first_buckets.len() < page_size {
            return visit_all(first_buckets);
        }
        let total_documents = response["hits"]["total"]["value"].as_u64().unwrap_or(0);
        let slices = slice_filters(sources, &first_buckets, total_documents);
        visit_all(first_buckets)?;

        body["track_total_hits"] = false.into();
        for slice in slices {
            body["query"] = json!({ "bool": { "filter": [query, slice] } });
            let mut after_key = first_page["after_key"].clone();
            loop {
                body["aggs"]["groups"]["composite"]["after"] = after_key;
                let mut page = self.search(&body).await?["aggregations"]["groups"].take();
                let buckets = take_array(&mut page["buckets"]);
                let is_last_page = buckets.len() < page_size;
                visit_all(buckets)?;
                if is_last_page {
                    break;
                }
                after_key = page["after_key"].take();
            }
        }
        Ok(())
    }
}

/// Gives each source the name that `composite` requires, which is the source's position.
fn named_by_position(sources: &[Value]) -> Vec<Value> {
    sources.iter().enumerate().map(|(position, source)| json!({ position.to_string(): source })).collect()
}

/// The values that one keyword of the key has in the first page.
#[derive(Default)]
struct KeywordSample<'a> {
    field: &'a str,
    values: Vec<&'a str>,
}

/// Returns the keyword with the most distinct values in the first page.
fn most_varied_keyword<'a>(sources: &'a [Value], first_page: &'a [Value]) -> Option<KeywordSample<'a>> {
    let mut samples = Vec::new();
    // The page has only the lowest values of the key's first part, so it is not a fair sample of that part.
    for (position, source) in sources.iter().enumerate().skip(1) {
        let Some(field) = source["terms"]["field"].as_str() else { continue };
        let name = position.to_string();
        let values = first_page.iter().filter_map(|bucket| bucket["key"][&name].as_str());
        samples.push(KeywordSample { field, values: values.filter(|value| value.len() <= MAX_BOUND_BYTES).collect() });
    }
    samples.into_iter().max_by_key(|sample| sample.values.iter().collect::<HashSet<_>>().len())
}

/// Returns filters that together match each document exactly once, and that split no group.
///
/// The filters are ranges of one keyword, and the first page is the sample for their bounds. A poor choice of bounds
/// costs only time.
fn slice_filters(sources: &[Value], first_page: &[Value], total_documents: u64) -> Vec<Value> {
    let KeywordSample { field, mut values } = most_varied_keyword(sources, first_page).unwrap_or_default();
    let documents_per_page: u64 = first_page.iter().filter_map(|bucket| bucket["doc_count"].as_u64()).sum();
    // A slice that is slightly too large would need a second page, so there are a quarter more slices than pages.
    let padded_total = total_documents + total_documents / 4;
    let slice_count = padded_total.div_ceil(documents_per_page.max(1)).min(MAX_SLICES) as usize;

    values.sort_unstable();
    let mut bounds: Vec<&str> =
        (1..slice_count).filter_map(|slice| values.get(values.len() * slice / slice_count).copied()).collect();
    bounds.dedup();
    let Some(lowest_bound) = bounds.first() else { return vec![json!({ "match_all": {} })] };

    let range = |from: &str, to: Option<&str>| json!({ "range": { field: { "gte": from, "lt": to } } });
    // The first slice is a negation, so that it also has the documents without the keyword.
    let mut slices = vec![json!({ "bool": { "must_not": range(lowest_bound, None) } })];
    for (position, bound) in bounds.iter().enumerate() {
        slices.push(range(bound, bounds.get(position + 1).copied()));
    }
    slices
}
