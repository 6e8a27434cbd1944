//! Metric aggregations, which compute statistics of one column over a bucket's documents.

use gridscope_store::indexes::{Column, ColumnType, format_date};
use serde_json::{Map, Value, json};

use super::paths;
use super::paths::BucketValue;
use crate::documents::{Measure, Statistic};
use crate::error::{EsError, Result};
use crate::json;
use crate::json::JsonObject;
use crate::query::ParseContext;

const DEFAULT_PERCENTS: [u8; 7] = [1, 5, 25, 50, 75, 95, 99];

pub struct Metric {
    pub name: String,
    kind: MetricKind,
    column: &'static Column,
    /// The value that counts for a document that lacks the column, in stored units.
    missing: Option<f64>,
    /// The statistics from which the result is computed.
    statistics: Vec<Statistic>,
}

enum MetricKind {
    Single(SingleValue),
    Stats,
    ValueCount,
    Cardinality,
    /// The percents, in ascending order and without repeats.
    Percentiles(Vec<u8>),
}

/// One of the values of `stats`, requested as an aggregation of its own.
#[derive(Clone, Copy)]
enum SingleValue {
    Sum,
    Avg,
    Min,
    Max,
}

impl MetricKind {
    fn statistics(&self) -> Vec<Statistic> {
        match self {
            MetricKind::Single(_) | MetricKind::Stats => {
                vec![Statistic::Count, Statistic::Sum, Statistic::Min, Statistic::Max]
            }
            MetricKind::ValueCount => vec![Statistic::Count],
            MetricKind::Cardinality => vec![Statistic::Distinct],
            MetricKind::Percentiles(percents) => percents.iter().copied().map(Statistic::Percentile).collect(),
        }
    }
}

/// The values of a `stats` aggregation, in the unit of the response.
struct Stats {
    count: u64,
    min: Option<f64>,
    max: Option<f64>,
    avg: Option<f64>,
    sum: f64,
}

impl Metric {
    /// Parses an aggregation of the type `kind_name`. Returns `None` if that type is not a metric.
    pub fn parse(name: &str, kind_name: &str, body: &mut JsonObject, context: &ParseContext) -> Result<Option<Metric>> {
        let kind = match kind_name {
            "sum" => MetricKind::Single(SingleValue::Sum),
            "avg" => MetricKind::Single(SingleValue::Avg),
            "min" => MetricKind::Single(SingleValue::Min),
            "max" => MetricKind::Single(SingleValue::Max),
            "stats" => MetricKind::Stats,
            "value_count" => MetricKind::ValueCount,
            "cardinality" => MetricKind::Cardinality,
            "percentiles" => MetricKind::Percentiles(take_percents(body)?),
            _ => return Ok(None),
        };
        let column = context.column(&body.take_field_name()?)?;
        let only_counts = matches!(kind, MetricKind::ValueCount | MetricKind::Cardinality);
        if column.kind == ColumnType::Boolean || (column.kind == ColumnType::Keyword && !only_counts) {
            return Err(EsError::unsupported(format!(
                "[{kind_name}] of [{}], which is a {}",
                column.name,
                column.kind.name()
            )));
        }
        body.ignore(&["precision_threshold"]);
        let mut missing = None;
        if matches!(kind, MetricKind::Single(_) | MetricKind::Stats)
            && let Some(text) = body.take_text("missing")?
        {
            missing = context.stored_value(column, &text)?.number().map(|number| number as f64);
        }
        Ok(Some(Metric { name: name.into(), statistics: kind.statistics(), kind, column, missing }))
    }

    /// Returns the column, if the metric is its plain sum.
    pub fn summed_column(&self) -> Option<&'static Column> {
        let is_sum = matches!(self.kind, MetricKind::Single(SingleValue::Sum));
        (is_sum && self.missing.is_none_or(|missing| missing == 0.0)).then_some(self.column)
    }

    /// Returns the column, if the metric counts its distinct values.
    pub fn counted_column(&self) -> Option<&'static Column> {
        matches!(self.kind, MetricKind::Cardinality).then_some(self.column)
    }

    /// Returns what has to be computed for each bucket.
    pub fn measures(&self) -> impl ExactSizeIterator<Item = Measure> {
        self.statistics.iter().map(|&statistic| Measure { column: self.column, statistic })
    }

    /// Returns the aggregation's result for a bucket. `values` has one value for each of [`Metric::measures`], or is
    /// empty for an empty bucket.
    pub fn result(&self, document_count: u64, values: &[Option<f64>]) -> Value {
        let count_of = |statistic| self.value_of(statistic, values).unwrap_or(0.0) as u64;
        match &self.kind {
            MetricKind::Single(single) => self.single_result(*single, self.stats(document_count, values)),
            MetricKind::Stats => {
                let Stats { count, min, max, avg, sum } = self.stats(document_count, values);
                json!({ "count": count, "min": min, "max": max, "avg": avg, "sum": sum })
            }
            MetricKind::ValueCount => json!({ "value": count_of(Statistic::Count) }),
            MetricKind::Cardinality => json!({ "value": count_of(Statistic::Distinct) }),
            MetricKind::Percentiles(percents) => {
                let mut percentiles = Map::new();
                for (position, percent) in percents.iter().enumerate() {
                    let stored = values.get(position).copied().flatten();
                    percentiles.insert(format!("{percent}.0"), json!(stored.map(|value| self.to_response_unit(value))));
                }
                json!({ "values": percentiles })
            }
        }
    }

    /// Locates the value that a path names, such as `avg` for the path `NAME.avg`, or `95.0` for `NAME[95.0]`.
    pub fn find_value(&self, value_name: Option<&str>) -> Option<BucketValue> {
        let pointer = match (&self.kind, value_name) {
            (MetricKind::Stats, Some(name @ ("count" | "min" | "max" | "avg" | "sum"))) => format!("/{name}"),
            (MetricKind::Percentiles(percents), Some(name)) => {
                let percent = parse_percent(name).filter(|percent| percents.contains(percent))?;
                format!("/values/{percent}.0")
            }
            (MetricKind::Single(_) | MetricKind::ValueCount | MetricKind::Cardinality, None | Some("value")) => {
                "/value".into()
            }
            _ => return None,
        };
        let null_sorts_as = match (&self.kind, value_name) {
            (MetricKind::Single(SingleValue::Min), _) | (MetricKind::Stats, Some("min")) => f64::INFINITY,
            (MetricKind::Single(SingleValue::Max), _) | (MetricKind::Stats, Some("max")) => f64::NEG_INFINITY,
            _ => f64::NAN,
        };
        Some(BucketValue { pointer: paths::pointer(&self.name, &pointer), null_sorts_as })
    }

    /// Looks a statistic up among the values of this metric's measures.
    fn value_of(&self, statistic: Statistic, values: &[Option<f64>]) -> Option<f64> {
        let position = self.statistics.iter().position(|requested| *requested == statistic)?;
        *values.get(position)?
    }

    /// Computes the values of `stats`. The sum of no values is 0, as in Elasticsearch.
    fn stats(&self, document_count: u64, values: &[Option<f64>]) -> Stats {
        let mut count = self.value_of(Statistic::Count, values).unwrap_or(0.0);
        let mut sum = self.value_of(Statistic::Sum, values).unwrap_or(0.0);
        let mut min = self.value_of(Statistic::Min, values);
        let mut max = self.value_of(Statistic::Max, values);
        let documents_without_value = document_count as f64 - count;
        if let Some(missing) = self.missing
            && documents_without_value > 0.0
        {
            count = document_count as f64;
            sum += missing * documents_without_value;
            min = Some(missing.min(min.unwrap_or(missing)));
            max = Some(missing.max(max.unwrap_or(missing)));
        }
        Stats {
            count: count as u64,
            min: min.map(|min| self.to_response_unit(min)),
            max: max.map(|max| self.to_response_unit(max)),
            avg: (count > 0.0).then(|| self.to_response_unit(sum / count)),
            sum: self.to_response_unit(sum),
        }
    }

    fn single_result(&self, single: SingleValue, stats: Stats) -> Value {
        let value = match single {
            SingleValue::Sum => Some(stats.sum),
            SingleValue::Avg => stats.avg,
            SingleValue::Min => stats.min,
            SingleValue::Max => stats.max,
        };
        let mut result = json!({ "value": value });
        if self.column.kind == ColumnType::Date
            && let Some(date) = value.and_then(|millis| format_date(millis as i64))
        {
            result["value_as_string"] = date.into();
        }
        result
    }

    /// Converts a stored value to the unit that documents show, or for a date to milliseconds.
    fn to_response_unit(&self, stored: f64) -> f64 {
        match self.column.kind {
            ColumnType::Date => stored * 1000.0,
            ColumnType::Double(scale) => stored / scale as f64,
            _ => stored,
        }
    }
}

/// Takes `percents`, and returns them in ascending order without repeats.
fn take_percents(body: &mut JsonObject) -> Result<Vec<u8>> {
    let mut percents = Vec::new();
    for value in body.take_list("percents") {
        let text = json::to_text(&value)?;
        let Some(percent) = parse_percent(&text) else {
            return Err(EsError::unsupported(format!("the percentile {text}: only whole ones from 0 to 100")));
        };
        percents.push(percent);
    }
    if percents.is_empty() {
        return Ok(DEFAULT_PERCENTS.into());
    }
    percents.sort_unstable();
    percents.dedup();
    Ok(percents)
}

/// Parses a whole percent such as `95` or `95.0`.
fn parse_percent(text: &str) -> Option<u8> {
    let percent: f64 = text.parse().ok()?;
    (percent.fract() == 0.0 && (0.0..=100.0).contains(&percent)).then_some(percent as u8)
}
