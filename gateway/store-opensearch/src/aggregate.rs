//! Counts and statistics by group, with every group.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::field::{Field, Kind};
use gridscope_store::query::{Aggregation, Bucket, Dimension, MAX_GROUPS, Metric, Values};
use gridscope_store::{Result, StoreError};
use serde_json::{Value, json};

use super::{Engine, rows};

const GROUPS_AT_ONCE: usize = 10_000;
/// Up to this many values of a field, its percentiles and distinct counts are exact. Beyond, the cluster estimates.
const MAX_EXACT_VALUES: f64 = 100_000.0;

const STEP: &str = "
    if (doc[params.field].size() == 0) { return null; }
    long value = doc[params.field].value; List starts = params.starts; int low = 0; int high = starts.size();
    while (low < high) { int middle = (low + high) >>> 1; if ((long) starts[middle] <= value) { low = middle + 1; } else { high = middle; } }
    if (low == 0) { return null; }
    return (long) starts[low - 1];";

pub fn source(dimension: &Dimension) -> Value {
    let field = rows::path(dimension.field());
    match dimension {
        Dimension::Terms(_) => json!({ "terms": { "field": field, "missing_bucket": true } }),
        Dimension::Histogram(_, width) => {
            json!({ "histogram": { "field": field, "interval": width, "missing_bucket": true } })
        }
        Dimension::Steps(_, starts) => {
            let script = json!({ "source": STEP, "params": { "field": field, "starts": starts } });
            json!({ "terms": { "script": script, "value_type": "long", "missing_bucket": true } })
        }
    }
}

fn needs_values(metric: &Metric) -> bool {
    matches!(metric, Metric::Percentile(..) | Metric::Distinct(_))
}

/// The sum of nothing is 0 to the cluster, and unknown to us.
fn from_statistics(metric: &Metric, bucket: &Value) -> Option<f64> {
    let statistics = &bucket[metric.field().name()];
    let count = statistics["count"].as_f64().or(statistics["value"].as_f64()).unwrap_or(0.0);
    let known = |name: &str| statistics[name].as_f64().filter(|_| count > 0.0);
    match metric {
        Metric::Count(_) => Some(count),
        Metric::Sum(_) => known("sum"),
        Metric::Min(_) => known("min"),
        Metric::Max(_) => known("max"),
        Metric::Mean(_) => Some(known("sum")? / count),
        Metric::Distinct(_) => Some(0.0),
        Metric::Percentile(..) => None,
    }
}

/// `values` rise, and each has how many rows have it.
fn from_values(metric: Metric, values: &[(i64, u64)]) -> Option<f64> {
    let Metric::Percentile(_, percent) = metric else { return Some(values.len() as f64) };
    let all: u64 = values.iter().map(|(_, rows)| rows).sum();
    let mut left = (all * u64::from(percent)).div_ceil(100).min(all);
    let reached = values.iter().find(|(_, rows)| {
        left = left.saturating_sub(*rows);
        left == 0
    });
    reached.map(|(value, _)| *value as f64)
}

impl Engine {
    async fn each_group(
        &self,
        request: &Aggregation,
        also_by: Option<Field>,
        aggs: Value,
        max_groups: usize,
        mut visit: impl FnMut(Values, &Value),
    ) -> Result<()> {
        let sources: Vec<Value> = request.group_by.iter().chain(&also_by.map(Dimension::Terms)).map(source).collect();
        // An estimate takes the cluster much more memory than a sum.
        let size = if aggs.get("estimate").is_some() { 500 } else { GROUPS_AT_ONCE };
        let mut groups = 0;
        let count = |key: Vec<Value>, bucket: Value| {
            visit(key.into_iter().map(rows::scalar).collect(), &bucket);
            groups += 1;
            if groups > max_groups { Err(StoreError::too_many_groups()) } else { Ok(()) }
        };
        self.connection.groups(&self.layout.rows, &rows::query(&request.filter), &sources, (aggs, size), count).await
    }

    pub(crate) async fn aggregate(&self, request: &Aggregation, max_groups: usize) -> Result<Vec<Bucket>> {
        let statistics = |field: Field| {
            let kind = if matches!(field.kind(), Kind::Number | Kind::Flag) { "stats" } else { "value_count" };
            (field.name(), json!({ kind: { "field": rows::path(field) } }))
        };
        let aggs = request.metrics.iter().map(|metric| statistics(metric.field())).collect();
        let ranked: BTreeSet<Field> =
            request.metrics.iter().filter(|it| needs_values(it)).map(|it| it.field()).collect();
        let (mut groups, mut values) =
            (BTreeMap::<Values, (u64, Vec<Option<f64>>)>::new(), BTreeMap::<Field, f64>::new());
        self.each_group(request, None, aggs, max_groups, |key, bucket| {
            let metrics = request.metrics.iter().map(|metric| from_statistics(metric, bucket)).collect();
            groups.insert(key, (bucket["doc_count"].as_u64().unwrap_or(0), metrics));
            for field in &ranked {
                *values.entry(*field).or_default() += bucket[field.name()]["count"].as_f64().unwrap_or(0.0);
            }
        })
        .await?;

        for (field, count) in values.into_iter().filter(|(_, count)| *count > 0.0) {
            let wanted = request.metrics.iter().enumerate().filter(|(_, it)| needs_values(it) && it.field() == field);
            let wanted: Vec<(usize, Metric)> = wanted.map(|(place, metric)| (place, *metric)).collect();
            let mut set =
                |key: &Values, place: usize, value| groups.get_mut(key).map(|(_, metrics)| metrics[place] = value);
            if count > MAX_EXACT_VALUES {
                for &(place, metric) in &wanted {
                    self.estimate(request, metric, |key, value| _ = set(&key, place, value)).await?;
                }
                continue;
            }
            for (key, values) in self.values(request, field).await? {
                wanted.iter().for_each(|&(place, metric)| _ = set(&key, place, from_values(metric, &values)));
            }
        }
        Ok(groups.into_iter().map(|(key, (count, metrics))| Bucket { key, count, metrics }).collect())
    }

    async fn values(&self, request: &Aggregation, field: Field) -> Result<BTreeMap<Values, Vec<(i64, u64)>>> {
        let mut all: BTreeMap<Values, Vec<(i64, u64)>> = BTreeMap::new();
        self.each_group(request, Some(field), json!({}), MAX_GROUPS, |mut key, bucket| {
            let value = key.pop().flatten().and_then(|value| value.number());
            all.entry(key).or_default().extend(value.zip(bucket["doc_count"].as_u64()));
        })
        .await?;
        Ok(all)
    }

    async fn estimate(
        &self,
        request: &Aggregation,
        metric: Metric,
        mut set: impl FnMut(Values, Option<f64>),
    ) -> Result<()> {
        let field = rows::path(metric.field());
        let estimate = match metric {
            Metric::Percentile(_, percent) => {
                json!({ "percentiles": { "field": field, "percents": [percent.min(100)], "keyed": false } })
            }
            _ => json!({ "cardinality": { "field": field, "precision_threshold": 40_000 } }),
        };
        self.each_group(request, None, json!({ "estimate": estimate }), MAX_GROUPS, |key, bucket| {
            let estimate = &bucket["estimate"];
            set(key, estimate["value"].as_f64().or(estimate["values"][0]["value"].as_f64()).map(f64::round));
        })
        .await
    }
}
