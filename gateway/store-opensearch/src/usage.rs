//! Usage by interval and group.
//!
//! A script in the cluster splits the attempts between the intervals. It uses only integers, so the result is exact
//! for any range. The few attempts whose values could overflow the script's 64 bits are read and split here.

use std::collections::BTreeMap;

use gridscope_schema::field::{Row, Scalar};
use gridscope_store::query::{Dimension, Filter, UsageBucket, UsageRequest, UsageTotals, Values};
use gridscope_store::usage::{INPUT_FIELDS, may_overlap, split};
use gridscope_store::{Result, StoreError};
use serde_json::{Value, json};

use crate::aggregate::composite_source;
use crate::composite::GroupSearch;
use crate::filter::to_query;
use crate::reader::Reader;
use crate::rows::parse_key_part;

const MAP_SCRIPT: &str = include_str!("usage.painless");
/// Turns one shard's sums into a list of [`ScriptSums`].
const COMBINE_SCRIPT: &str = "List all = []; for (entry in state.sums.entrySet()) { List sums = []; \
     for (long sum : (long[]) entry.getValue()) { sums.add(sum); } all.add([entry.getKey(), sums]); } return all;";
/// Concatenates the lists of all shards.
const REDUCE_SCRIPT: &str =
    "List all = []; for (part in states) { if (part != null) { all.addAll(part); } } return all;";
/// The number of groups times intervals that the cluster should hold in memory for one request.
const CELL_BATCH_SIZE: usize = 200_000;
/// For each of [`INPUT_FIELDS`], the lowest value that is too large for the script.
const SCRIPT_LIMITS: [i64; INPUT_FIELDS.len()] =
    [1 << 32, 1 << 27, 1 << 32, 1 << 27, 1 << 20, 1 << 20, 1 << 45, 1 << 27, 1 << 20, 1 << 45];
const MAX_SCRIPT_WATERMARK: i64 = 1 << 33;

/// The totals by interval and group key.
type Cells = BTreeMap<(usize, Values), UsageTotals>;

/// One shard's sums for one interval: the interval's number, and the amounts of [`UsageTotals::to_array`].
type ScriptSums = (usize, [i64; UsageTotals::AMOUNT_COUNT]);

impl Reader<'_> {
    pub async fn usage(&self, request: &UsageRequest, max_groups: usize) -> Result<Vec<UsageBucket>> {
        let mut cells = Cells::new();
        self.add_usage_by_script(request, max_groups, &mut cells).await?;
        self.add_usage_of_outliers(request, &mut cells).await?;
        Ok(cells.into_iter().map(|((interval, key), usage)| UsageBucket { interval, key, usage }).collect())
    }

    async fn add_usage_by_script(&self, request: &UsageRequest, max_groups: usize, cells: &mut Cells) -> Result<()> {
        let sources: Vec<Value> =
            request.group_by.iter().map(|field| composite_source(&Dimension::Terms(*field))).collect();
        let interval_count = request.boundaries.len() + 1;
        let search = GroupSearch {
            query: &to_query(&candidates(request).and(fits_script())),
            sources: &sources,
            aggregations: script_aggregation(request),
            page_size: (CELL_BATCH_SIZE / interval_count).clamp(10, 2000),
        };
        let add_group = |key: Vec<Value>, mut bucket: Value| {
            let key: Values = key.into_iter().map(parse_key_part).collect();
            let all_sums: Vec<ScriptSums> =
                serde_json::from_value(bucket["usage"]["value"].take()).map_err(|error| {
                    self.engine.connection.unavailable(format!("its sums of usage cannot be read: {error}"))
                })?;
            for (interval, sums) in all_sums {
                *cells.entry((interval, key.clone())).or_default() += UsageTotals::from_array(sums.map(i128::from));
            }
            if cells.len() > max_groups { Err(StoreError::too_many_groups()) } else { Ok(()) }
        };
        self.for_each_group(search, add_group).await
    }

    /// Adds the attempts that the script cannot count.
    async fn add_usage_of_outliers(&self, request: &UsageRequest, cells: &mut Cells) -> Result<()> {
        for row in &self.all_rows(candidates(request).and(fits_script().negated())).await? {
            add_row(request, row, cells);
        }
        Ok(())
    }
}

fn add_row(request: &UsageRequest, row: &Row, cells: &mut Cells) {
    let attempt = &row.attempt;
    let key: Values = request.group_by.iter().map(|field| row.get(*field).map(Scalar::into_owned)).collect();
    let inputs = INPUT_FIELDS.map(|field| row.get(field)?.number());
    let watermark = || request.watermarks.get(&(attempt.origin.clone(), attempt.scheduler.clone())).copied();
    split(request, inputs, attempt.is_open.then(watermark), |interval, totals| {
        *cells.entry((interval, key.clone())).or_default() += totals;
    });
}

/// Returns the filter for the rows that may add to a request's usage.
fn candidates(request: &UsageRequest) -> Filter {
    Filter::All(vec![request.filter.clone(), Filter::in_usage_tables(), may_overlap(&request.range)])
}

/// Returns the filter for the attempts that the script can count: no input is negative or reaches its limit.
fn fits_script() -> Filter {
    let mut out_of_range = Vec::new();
    for (field, limit) in INPUT_FIELDS.into_iter().zip(SCRIPT_LIMITS) {
        out_of_range.push(Filter::Between(field, i64::MIN, -1));
        out_of_range.push(Filter::Between(field, limit, i64::MAX));
    }
    Filter::Any(out_of_range).negated()
}

fn script_aggregation(request: &UsageRequest) -> Value {
    let mut watermarks = json!({});
    for ((origin, scheduler), watermark) in &request.watermarks {
        watermarks[origin][scheduler] = (*watermark).clamp(0, MAX_SCRIPT_WATERMARK).into();
    }
    let parameters = json!({
        "from": request.range.start,
        "to": request.range.end,
        "boundaries": request.boundaries,
        "clocks": watermarks,
    });
    json!({ "usage": { "scripted_metric": {
        "params": parameters,
        "init_script": "state.sums = [:]",
        "map_script": MAP_SCRIPT,
        "combine_script": COMBINE_SCRIPT,
        "reduce_script": REDUCE_SCRIPT,
    } } })
}
