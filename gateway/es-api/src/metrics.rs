//! The aggregations that give figures of a bucket's documents.

use gridscope_store::indexes;
use gridscope_store::indexes::{Column, ColumnType};
use serde_json::{Map, Value, json};

use crate::condition::Reading;
use crate::members::{Members, list, text};
use crate::problem::{Problem, Result};
use crate::source::{Measure, Statistic};

const USUAL_PERCENTS: [u8; 7] = [1, 5, 25, 50, 75, 95, 99];

pub struct Metric {
    kind: Kind,
    column: &'static Column,
    /// What counts for a document that lacks the column, in stored units.
    missing: Option<f64>,
}

enum Kind {
    /// `sum`, `avg`, `min` or `max`.
    One(&'static str),
    Stats,
    ValueCount,
    Cardinality,
    Percentiles(Vec<u8>),
}

fn percent(value: &Value) -> Result<u8> {
    let given = text(value)?;
    let whole = given.parse::<f64>().ok().filter(|percent| percent.fract() == 0.0 && (0.0..=100.0).contains(percent));
    whole
        .map(|percent| percent as u8)
        .ok_or_else(|| Problem::unsupported(format!("the percentile {given}: only whole ones from 0 to 100")))
}

impl Metric {
    /// `None` if `name` is no metric's.
    pub fn parse(name: &str, body: &mut Members, reading: &Reading) -> Result<Option<Metric>> {
        let kind = match name {
            "stats" => Kind::Stats,
            "value_count" => Kind::ValueCount,
            "cardinality" => Kind::Cardinality,
            "percentiles" => {
                let given: Vec<u8> = list(body.take("percents")).iter().map(percent).collect::<Result<_>>()?;
                let wanted =
                    |percent: &u8| if given.is_empty() { &USUAL_PERCENTS[..] } else { &given }.contains(percent);
                Kind::Percentiles((0..=100).filter(wanted).collect())
            }
            _ => match ["sum", "avg", "min", "max"].into_iter().find(|known| *known == name) {
                Some(name) => Kind::One(name),
                None => return Ok(None),
            },
        };
        let column = body.column(reading.index)?;
        let only_counts = matches!(kind, Kind::ValueCount | Kind::Cardinality);
        if column.kind == ColumnType::Boolean || (column.kind == ColumnType::Keyword && !only_counts) {
            return Err(Problem::unsupported(format!(
                "[{name}] of [{}], which is a {}",
                column.name,
                column.kind.name()
            )));
        }
        body.ignore(&["precision_threshold"]);
        let missing = if matches!(kind, Kind::One(_) | Kind::Stats) { body.text("missing")? } else { None };
        let missing = missing.map(|text| reading.stored(column, &text)).transpose()?;
        Ok(Some(Metric { kind, column, missing: missing.and_then(|value| value.number()).map(|number| number as f64) }))
    }

    pub fn measures(&self) -> Vec<Measure> {
        let statistics = match &self.kind {
            Kind::One(_) | Kind::Stats => vec![Statistic::Count, Statistic::Sum, Statistic::Min, Statistic::Max],
            Kind::ValueCount => vec![Statistic::Count],
            Kind::Cardinality => vec![Statistic::Distinct],
            Kind::Percentiles(percents) => percents.iter().copied().map(Statistic::Percentile).collect(),
        };
        statistics.into_iter().map(|statistic| (self.column, statistic)).collect()
    }

    /// As a document shows it, but a date in milliseconds.
    fn shown(&self, stored: Option<f64>) -> Option<f64> {
        Some(match self.column.kind {
            ColumnType::Date => stored? * 1000.0,
            ColumnType::Double(parts) => stored? / parts as f64,
            _ => stored?,
        })
    }

    /// `figures` answer its measures, for a bucket of this many documents. The sum of nothing is 0, as in Elasticsearch.
    pub fn answer(&self, documents: u64, figures: &[Option<f64>]) -> Value {
        let figure = |place: usize| figures.get(place).copied().flatten();
        let mut count = figure(0).unwrap_or(0.0);
        let (mut sum, mut min, mut max) = (figure(1).unwrap_or(0.0), figure(2), figure(3));
        if let Some(missing) = self.missing.filter(|_| documents as f64 > count) {
            sum += missing * (documents as f64 - count);
            (count, min, max) = (
                documents as f64,
                Some(missing.min(min.unwrap_or(missing))),
                Some(missing.max(max.unwrap_or(missing))),
            );
        }
        let [min, max, avg, sum] =
            [min, max, (count > 0.0).then(|| sum / count), Some(sum)].map(|stored| self.shown(stored));
        let mut stats = json!({ "count": count as u64, "min": min, "max": max, "avg": avg, "sum": sum });
        match &self.kind {
            Kind::Stats => stats,
            Kind::ValueCount | Kind::Cardinality => json!({ "value": count as u64 }),
            Kind::One(name) => {
                let mut answer = json!({ "value": stats[*name].take() });
                let date = answer["value"].as_f64().filter(|_| self.column.kind == ColumnType::Date);
                date.and_then(|millis| indexes::format_date(millis as i64))
                    .into_iter()
                    .for_each(|date| answer["value_as_string"] = date.into());
                answer
            }
            Kind::Percentiles(percents) => {
                let value = |(place, percent): (usize, &u8)| (format!("{percent}.0"), json!(self.shown(figure(place))));
                json!({ "values": percents.iter().enumerate().map(value).collect::<Map<_, _>>() })
            }
        }
    }

    /// The JSON pointer into its answer that the end of a path such as `ID[95.0]` or `ID.avg` names.
    pub fn pointer(&self, part: Option<&str>) -> Option<String> {
        match (&self.kind, part) {
            (Kind::Stats, Some(part @ ("count" | "min" | "max" | "avg" | "sum"))) => Some(format!("/{part}")),
            (Kind::Percentiles(percents), Some(part)) => percent(&part.into())
                .ok()
                .filter(|it| percents.contains(it))
                .map(|percent| format!("/values/{percent}.0")),
            (Kind::One(_) | Kind::ValueCount | Kind::Cardinality, None | Some("value")) => Some("/value".into()),
            _ => None,
        }
    }

    /// What a bucket with no value is ordered by. Not a number comes last in either direction.
    pub fn rank_of_nothing(&self, part: Option<&str>) -> f64 {
        match (&self.kind, part) {
            (Kind::One("min"), _) | (Kind::Stats, Some("min")) => f64::INFINITY,
            (Kind::One("max"), _) | (Kind::Stats, Some("max")) => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}
