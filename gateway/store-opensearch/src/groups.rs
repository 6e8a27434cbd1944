//! Reads every group of a search, a page at a time. `terms` would give only the largest, and not exactly.
//!
//! The cluster goes through all matching documents for each page. So when the first page is full, the other groups
//! are asked for in slices of about a page, whose documents its index finds.

use std::collections::HashSet;

use gridscope_schema::field::Field;
use gridscope_store::Result;
use serde_json::{Value, json};

use super::connection::Connection;
use super::rows;
use super::search::take_list;

const MAX_SLICES: u64 = 64;
/// In bytes. Older clusters refuse a range with a bound of about a thousand.
const LONGEST_CUT: usize = 200;

/// Filters that between them match each document once, and split no group. They are ranges of the keyword that
/// varies most in the `first` page, whose groups are of some of `total` documents. A poor guess costs only time.
fn slices(sources: &[Value], first: &[Value], total: u64) -> Vec<Value> {
    // The page holds only the lowest values of the first part, so it is no sample of those.
    let keywords = sources.iter().enumerate().skip(1).filter_map(|(part, source)| {
        let name = part.to_string();
        let values = Vec::from_iter(
            first.iter().filter_map(|bucket| bucket["key"][&name].as_str()).filter(|it| it.len() <= LONGEST_CUT),
        );
        // An attempt that ended between two slices by its state would be counted twice, or not at all.
        Some((source["terms"]["field"].as_str().filter(|field| *field != rows::path(Field::State))?, values))
    });
    let widest = keywords.max_by_key(|(_, values)| HashSet::<&&str>::from_iter(values).len());
    let seen: u64 = first.iter().filter_map(|bucket| bucket["doc_count"].as_u64()).sum();
    // A slice that is a little too large would need a second page.
    let count = (total + total / 4).div_ceil(seen.max(1)).min(MAX_SLICES) as usize;
    let (field, mut values) = widest.unwrap_or_default();
    values.sort_unstable();
    let mut cuts = Vec::from_iter((1..count).filter_map(|slice| values.get(values.len() * slice / count)));
    cuts.dedup();
    let Some(lowest) = cuts.first() else { return vec![json!({ "match_all": {} })] };
    let range = |from, to: Option<_>| json!({ "range": { field: { "gte": from, "lt": to } } });
    // This one has the documents without the keyword too.
    let mut slices = vec![json!({ "bool": { "must_not": range(lowest, None) } })];
    slices.extend(cuts.iter().enumerate().map(|(place, cut)| range(cut, cuts.get(place + 1))));
    slices
}

impl Connection {
    /// Visits every group of `sources` with its key's parts, asking for `size` at a time. With no sources there is
    /// one group, unless nothing matches. Groups that differ only in a number come in its order.
    pub async fn groups(
        &self,
        alias: &str,
        query: &Value,
        sources: &[Value],
        (aggs, size): (Value, usize),
        mut visit: impl FnMut(Vec<Value>, Value) -> Result<()>,
    ) -> Result<()> {
        let named: Vec<Value> = (0..).zip(sources).map(|(part, source)| json!({ format!("{part}"): source })).collect();
        let grouping = match sources {
            [] => json!({ "filter": { "match_all": {} }, "aggs": aggs }),
            _ => json!({ "composite": { "sources": named, "size": size }, "aggs": aggs }),
        };
        let mut body = json!({ "query": query, "size": 0, "track_total_hits": true, "aggs": { "groups": grouping } });
        let mut answer = self.search(alias, &body).await?;
        let mut first = answer["aggregations"]["groups"].take();
        if sources.is_empty() {
            return if first["doc_count"] == 0 { Ok(()) } else { visit(Vec::new(), first) };
        }
        let mut visit_all = |buckets: Vec<Value>| {
            buckets.into_iter().try_for_each(|mut bucket| {
                visit((0..sources.len()).map(|part| bucket["key"][part.to_string()].take()).collect(), bucket)
            })
        };
        let buckets = take_list(&mut first["buckets"]);
        let total = answer["hits"]["total"]["value"].as_u64().unwrap_or(0);
        let slices = if buckets.len() < size { Vec::new() } else { slices(sources, &buckets, total) };
        visit_all(buckets)?;
        body["track_total_hits"] = false.into();
        for slice in slices {
            body["query"] = json!({ "bool": { "filter": [query, slice] } });
            let mut after = Some(first["after_key"].clone());
            while let Some(key) = after {
                body["aggs"]["groups"]["composite"]["after"] = key;
                let mut page = self.search(alias, &body).await?["aggregations"]["groups"].take();
                let buckets = take_list(&mut page["buckets"]);
                after = (buckets.len() >= size).then(|| page["after_key"].take());
                visit_all(buckets)?;
            }
        }
        Ok(())
    }
}
