//! Core time by interval. A script in the cluster splits the attempts, in whole numbers, so it is exact for any range.

use std::collections::BTreeMap;

use gridscope_schema::field::{Field, Scalar};
use gridscope_store::query::{Dimension, Filter, PageRequest, UsageBucket, UsageRequest, UsageTotals, Values};
use gridscope_store::{Result, StoreError, usage};
use serde_json::{Value, json};

use super::search::WINDOW;
use super::{Engine, aggregate, rows};

const COLLECT: &str = "List all = []; for (entry in state.sums.entrySet()) { long[] sum = entry.getValue(); \
                       all.add([entry.getKey(), sum[0], sum[1], sum[2], sum[3], sum[4], sum[5]]); } return all;";
const JOIN: &str = "List all = []; for (part in states) { if (part != null) { all.addAll(part); } } return all;";
/// How many sums the cluster is to hold for one request.
const SUMS_AT_ONCE: usize = 200_000;

/// The attempts that the script can count: each of [`usage::MEASURED`] is unknown or lies from 0 to its bound.
fn ordinary() -> Filter {
    let bounds: [i64; usage::MEASURED.len()] = [1 << 32, 1 << 27, 1 << 32, 1 << 27, 1 << 20, 1 << 20, 1 << 45, 1 << 27];
    let outside =
        |(field, most): (Field, i64)| [Filter::Between(field, i64::MIN, -1), Filter::Between(field, most, i64::MAX)];
    Filter::Any(usage::MEASURED.into_iter().zip(bounds).flat_map(outside).collect()).negated()
}

fn candidates(request: &UsageRequest) -> Filter {
    Filter::All(vec![request.filter.clone(), Filter::with_usage(), usage::may_overlap(&request.range)])
}

impl Engine {
    pub(crate) async fn usage(&self, request: &UsageRequest, max_groups: usize) -> Result<Vec<UsageBucket>> {
        let mut clocks = json!({});
        for ((origin, scheduler), clock) in &request.clocks {
            clocks[origin][scheduler] = (*clock).clamp(0, 1 << 33).into();
        }
        let params = json!({ "from": request.range.start, "to": request.range.end, "boundaries": request.boundaries, "clocks": clocks });
        let script = json!({ "usage": { "scripted_metric": {
            "params": params, "init_script": "state.sums = [:]", "map_script": include_str!("usage.painless"),
            "combine_script": COLLECT, "reduce_script": JOIN,
        } } });
        let sources: Vec<Value> =
            request.group_by.iter().map(|field| aggregate::source(&Dimension::Terms(*field))).collect();
        let size = (SUMS_AT_ONCE / (request.boundaries.len() + 1)).clamp(10, 2000);

        let mut all: BTreeMap<(usize, Values), UsageTotals> = BTreeMap::new();
        let add = |key: Vec<Value>, mut bucket: Value| {
            let key: Values = key.into_iter().map(rows::scalar).collect();
            let sums: Vec<(usize, i64, i64, i64, i64, i64, i64)> =
                serde_json::from_value(bucket["usage"]["value"].take()).map_err(|error| {
                    self.connection.unavailable(format!("its sums of usage cannot be read: {error}"))
                })?;
            for (interval, core, gpu, cpu, rated, saved_core, saved_gpu) in sums {
                *all.entry((interval, key.clone())).or_default() += UsageTotals {
                    core_seconds: core.into(),
                    gpu_seconds: gpu.into(),
                    rated_cpu_millis: cpu.into(),
                    rated_core_seconds: rated.into(),
                    checkpointed_core_seconds: saved_core.into(),
                    checkpointed_gpu_seconds: saved_gpu.into(),
                };
            }
            if all.len() > max_groups { Err(StoreError::too_many_groups()) } else { Ok(()) }
        };
        let query = rows::query(&candidates(request).and(ordinary()));
        self.connection.groups(&self.layout.rows, &query, &sources, (script, size), add).await?;

        let mut others = PageRequest::first(candidates(request).and(ordinary().negated()), &[], WINDOW - 1);
        loop {
            let page = self.page(&others).await?;
            for row in &page.rows {
                let key: Values =
                    request.group_by.iter().map(|field| row.get(*field).map(Scalar::into_owned)).collect();
                let clock =
                    || request.clocks.get(&(row.attempt.origin.clone(), row.attempt.scheduler.clone())).copied();
                let figures = usage::MEASURED.map(|field| row.get(field)?.number());
                usage::split(request, figures, row.attempt.is_open.then(clock), |interval, totals| {
                    *all.entry((interval, key.clone())).or_default() += totals;
                });
            }
            if !page.has_more {
                return Ok(all
                    .into_iter()
                    .map(|((interval, key), usage)| UsageBucket { interval, key, usage })
                    .collect());
            }
            others.after = page.rows.last().map(|row| others.cursor(row));
        }
    }
}
