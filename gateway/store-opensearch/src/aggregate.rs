//! Counts and statistics by group, for all groups.
//!
//! One pass gets the counts, sums and extremes. Percentiles and distinct counts take a further pass for each field.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::field::{Field, FieldKind};
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, MAX_GROUPS, Metric, Values};
use gridscope_store::{Result, StoreError};
use serde_json::{Value, json};

use crate::composite::GroupSearch;
use crate::filter::to_query;
use crate::reader::Reader;
use crate::rows::{field_path, parse_key_part};

const GROUP_BATCH_SIZE: usize = 10_000;
/// The number of groups in one response with estimates, which take much more of the cluster's memory than sums do.
const ESTIMATE_BATCH_SIZE: usize = 500;
/// Percentiles and distinct counts are exact up to this many values of a field. Beyond that, they are estimates.
const MAX_EXACT_VALUES: f64 = 100_000.0;

/// Computes [`Dimension::bucket`] for [`Dimension::Steps`], by binary search.
const STEPS_SCRIPT: &str = "
    if (doc[params.field].size() == 0) { return null; }
    long value = doc[params.field].value; List starts = params.starts; int low = 0; int high = starts.size();
    while (low < high) { int middle = (low + high) >>> 1; if ((long) starts[middle] <= value) { low = middle + 1; } else { high = middle; } }
    if (low == 0) { return null; }
    return (long) starts[low - 1];";

/// Returns the source for one dimension in a `composite` aggregation.
pub fn composite_source(dimension: &Dimension) -> Value {
    let field = field_path(dimension.field());
    match dimension {
        Dimension::Terms(_) => json!({ "terms": { "field": field, "missing_bucket": true } }),
        Dimension::Histogram(_, width) => {
            json!({ "histogram": { "field": field, "interval": width, "missing_bucket": true } })
        }
        Dimension::Steps(_, starts) => {
            let script = json!({ "source": STEPS_SCRIPT, "params": { "field": field, "starts": starts } });
            json!({ "terms": { "script": script, "value_type": "long", "missing_bucket": true } })
        }
    }
}

/// A [`Bucket`] without its key.
struct GroupResult {
    count: u64,
    metrics: Vec<Option<f64>>,
}

type Groups = BTreeMap<Values, GroupResult>;

/// One value of a field, and the number of rows in a group that have the value.
struct ValueCount {
    value: i64,
    rows: u64,
}

/// What one pass over a request's groups computes.
struct Pass {
    /// A field to group by, after the request's own dimensions.
    extra_field: Option<Field>,
    aggregations: Value,
    page_size: usize,
    max_groups: usize,
}

impl Reader<'_> {
    pub async fn aggregate(&self, request: &Aggregation, max_groups: usize) -> Result<Vec<Bucket>> {
        let fields_needing_values: BTreeSet<Field> =
            request.metrics.iter().filter(|metric| metric.needs_all_values()).map(|metric| metric.field()).collect();
        if !fields_needing_values.is_empty() {
            self.pin().await?;
        }
        let mut groups = Groups::new();
        let mut value_count_by_field = BTreeMap::<Field, f64>::new();
        let aggregations = request.metrics.iter().map(|metric| statistics_aggregation(metric.field())).collect();
        let pass =
            Pass { extra_field: None, aggregations, page_size: GROUP_BATCH_SIZE.min(max_groups + 2), max_groups };
        self.run_pass(request, pass, |key, bucket| {
            let metrics = request.metrics.iter().map(|metric| metric_from_statistics(*metric, bucket)).collect();
            groups.insert(key, GroupResult { count: bucket["doc_count"].as_u64().unwrap_or(0), metrics });
            for field in &fields_needing_values {
                let value_count = bucket[field.name()]["count"].as_f64().unwrap_or(0.0);
                *value_count_by_field.entry(*field).or_default() += value_count;
            }
        })
        .await?;

        for (field, value_count) in value_count_by_field {
            if value_count > MAX_EXACT_VALUES {
                self.set_estimated_metrics(request, field, &mut groups).await?;
            } else if value_count > 0.0 {
                self.set_exact_metrics(request, field, &mut groups).await?;
            }
        }
        Ok(groups.into_iter().map(|(key, GroupResult { count, metrics })| Bucket { key, count, metrics }).collect())
    }

    /// Returns the exact number of tasks that have a matching row, or `limit` if there are more.
    pub async fn count_tasks(&self, filter: &Filter, limit: u64) -> Result<u64> {
        let page_size = limit.clamp(1, GROUP_BATCH_SIZE as u64);
        let sources = json!([{ "task": composite_source(&Dimension::Terms(Field::TaskId)) }]);
        let tasks = json!({ "composite": { "sources": sources, "size": page_size } });
        let mut body = json!({ "query": to_query(filter), "size": 0, "aggs": { "tasks": tasks } });
        let mut count = 0;
        // The pages are sorted by task id, so no id can be on two pages.
        loop {
            let mut page = self.search(&body).await?["aggregations"]["tasks"].take();
            let task_count = page["buckets"].as_array().map_or(0, Vec::len) as u64;
            count += task_count;
            if task_count < page_size || count >= limit {
                return Ok(count.min(limit));
            }
            body["aggs"]["tasks"]["composite"]["after"] = page["after_key"].take();
        }
    }

    /// Sets the percentiles and distinct counts of one field, by grouping by that field too.
    async fn set_exact_metrics(&self, request: &Aggregation, field: Field, groups: &mut Groups) -> Result<()> {
        let mut values_by_group: BTreeMap<Values, Vec<ValueCount>> = BTreeMap::new();
        let pass = Pass {
            extra_field: Some(field),
            aggregations: json!({}),
            page_size: GROUP_BATCH_SIZE,
            max_groups: MAX_GROUPS,
        };
        self.run_pass(request, pass, |mut key, bucket| {
            let value = key.pop().flatten().and_then(|value| value.number());
            let values = values_by_group.entry(key).or_default();
            if let Some(value) = value
                && let Some(rows) = bucket["doc_count"].as_u64()
            {
                values.push(ValueCount { value, rows });
            }
        })
        .await?;

        let metrics = metrics_needing_values(request, field);
        for (key, values) in values_by_group {
            let Some(group) = groups.get_mut(&key) else { continue };
            for &(position, metric) in &metrics {
                group.metrics[position] = metric_from_values(metric, &values);
            }
        }
        Ok(())
    }

    /// Sets the percentiles and distinct counts of one field to the cluster's estimates.
    async fn set_estimated_metrics(&self, request: &Aggregation, field: Field, groups: &mut Groups) -> Result<()> {
        for (position, metric) in metrics_needing_values(request, field) {
            let aggregations = json!({ "estimate": estimate_aggregation(metric) });
            let pass = Pass { extra_field: None, aggregations, page_size: ESTIMATE_BATCH_SIZE, max_groups: MAX_GROUPS };
            self.run_pass(request, pass, |key, bucket| {
                let estimate = &bucket["estimate"];
                let value = estimate["value"].as_f64().or(estimate["values"][0]["value"].as_f64());
                if let Some(group) = groups.get_mut(&key) {
                    group.metrics[position] = value.map(f64::round);
                }
            })
            .await?;
        }
        Ok(())
    }

    /// Calls `visit` with the key and the response's bucket of each group of the rows that match the request's filter.
    async fn run_pass(&self, request: &Aggregation, pass: Pass, mut visit: impl FnMut(Values, &Value)) -> Result<()> {
        let Pass { extra_field, aggregations, page_size, max_groups } = pass;
        let mut sources: Vec<Value> = request.group_by.iter().map(composite_source).collect();
        if let Some(field) = extra_field {
            sources.push(composite_source(&Dimension::Terms(field)));
        }
        let query = to_query(&request.filter);
        let search = GroupSearch { query: &query, sources: &sources, aggregations, page_size };
        let mut group_count = 0;
        let visit_and_count = |key: Vec<Value>, bucket: Value| {
            visit(key.into_iter().map(parse_key_part).collect(), &bucket);
            group_count += 1;
            if group_count > max_groups { Err(StoreError::too_many_groups()) } else { Ok(()) }
        };
        self.for_each_group(search, visit_and_count).await
    }
}

/// Returns the request's percentiles and distinct counts of one field, each with its position among the metrics.
fn metrics_needing_values(request: &Aggregation, field: Field) -> Vec<(usize, Metric)> {
    let metrics = request.metrics.iter().copied().enumerate();
    metrics.filter(|(_, metric)| metric.needs_all_values() && metric.field() == field).collect()
}

/// Returns the name and the definition of the aggregation that gives a field's count, sum and extremes.
fn statistics_aggregation(field: Field) -> (&'static str, Value) {
    let kind = if matches!(field.kind(), FieldKind::Number | FieldKind::Flag) { "stats" } else { "value_count" };
    (field.name(), json!({ kind: { "field": field_path(field) } }))
}

fn estimate_aggregation(metric: Metric) -> Value {
    let field = field_path(metric.field());
    match metric {
        Metric::Percentile(_, percent) => {
            json!({ "percentiles": { "field": field, "percents": [percent.min(100)], "keyed": false } })
        }
        _ => json!({ "cardinality": { "field": field, "precision_threshold": 40_000 } }),
    }
}

/// Reads a metric from a bucket of the first pass. A percentile or distinct count gets its result for no values.
fn metric_from_statistics(metric: Metric, bucket: &Value) -> Option<f64> {
    let statistics = &bucket[metric.field().name()];
    let count = statistics["count"].as_f64().or(statistics["value"].as_f64()).unwrap_or(0.0);
    // The cluster gives 0 as the sum of no values, and a store must give `None`.
    let statistic = |name: &str| if count > 0.0 { statistics[name].as_f64() } else { None };
    match metric {
        Metric::Count(_) => Some(count),
        Metric::Sum(_) => statistic("sum"),
        Metric::Min(_) => statistic("min"),
        Metric::Max(_) => statistic("max"),
        Metric::Mean(_) => Some(statistic("sum")? / count),
        Metric::Distinct(_) => Some(0.0),
        Metric::Percentile(..) => None,
    }
}

/// Computes a percentile or a distinct count. `values` are in ascending order.
fn metric_from_values(metric: Metric, values: &[ValueCount]) -> Option<f64> {
    let Metric::Percentile(_, percent) = metric else { return Some(values.len() as f64) };
    let total_rows: u64 = values.iter().map(|entry| entry.rows).sum();
    let rank = (total_rows * u64::from(percent)).div_ceil(100).min(total_rows);
    let mut rows_so_far = 0;
    for entry in values {
        rows_so_far += entry.rows;
        if rows_so_far >= rank {
            return Some(entry.value as f64);
        }
    }
    None
}
