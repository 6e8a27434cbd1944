//! Reads a request's aggregations into a tree.

use gridscope_runtime::calendar::{Calendar, Step};
use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Column, ColumnType};
use serde_json::Value;

use crate::calendar::Format;
use crate::condition::{Condition, Reading};
use crate::members::{Members, list, text};
use crate::metrics::Metric;
use crate::pipelines::{COUNT, Pipeline};
use crate::problem::{Problem, Result};
use crate::{calendar, pipelines, query};

const DEEPEST: usize = 8;
const MAX_AGGREGATIONS: usize = 200;
const MAX_FILTERS: usize = 100;

/// The aggregations of one bucket, by name.
#[derive(Default)]
pub struct Level {
    pub metrics: Vec<(String, Metric)>,
    /// Each after those that it context.
    pub pipelines: Vec<(String, Pipeline)>,
    pub branches: Vec<(String, Buckets, Level)>,
}

pub enum Buckets {
    Terms(Terms),
    Histogram(Histogram),
    /// By label, in their order.
    Filters(Vec<(String, Condition)>),
    Filter(Condition),
}

pub struct Terms {
    pub column: &'static Column,
    pub missing: Option<Scalar<'static>>,
    pub least_count: u64,
    pub size: usize,
    /// With whether it is descending.
    pub order: Vec<(Rank, bool)>,
}

pub enum Rank {
    Key,
    /// A JSON pointer into a bucket, and what stands in for null.
    Figure(String, f64),
}

/// Its positions are milliseconds on a calendar, and else stored units.
pub struct Histogram {
    pub column: &'static Column,
    pub scale: Scale,
    pub missing: Option<i64>,
    pub least_count: u64,
    /// Empty buckets reach at least this far.
    pub bounds: [Option<i64>; 2],
}

pub enum Scale {
    Even(i64),
    Calendar(Calendar, Format),
}

/// The aggregations among these members.
pub fn parse(of: &mut Members, reading: &Reading) -> Result<Level> {
    let level = Parser { reading, aggregations: 0 }.level(of, 0)?;
    level.check_pipelines(None).map(|()| level)
}

struct Parser<'a> {
    reading: &'a Reading,
    aggregations: usize,
}

impl Parser<'_> {
    fn level(&mut self, of: &mut Members, depth: usize) -> Result<Level> {
        let (mut level, mut pipelines) = (Level::default(), Vec::new());
        let Some(all) = of.take("aggs").or_else(|| of.take("aggregations")) else { return Ok(level) };
        for (name, aggregation) in Members::of("aggs", all)?.rest() {
            self.aggregations += 1;
            if depth >= DEEPEST || self.aggregations > MAX_AGGREGATIONS {
                return Err(Problem::wrong(format!(
                    "a search may have {MAX_AGGREGATIONS} aggregations, nested {DEEPEST} deep"
                )));
            }
            if name.contains(['[', ']', '>']) || ["key", "key_as_string", "doc_count"].contains(&name.as_str()) {
                return Err(Problem::wrong(format!("an aggregation cannot be named [{name}]")));
            }
            let mut aggregation = Members::of(&name, aggregation)?;
            let inner = self.level(&mut aggregation, depth + 1)?;
            let (kind, body) = aggregation.only()?;
            if kind == "filter" {
                inner.check_pipelines(None)?;
                level.branches.push((name, Buckets::Filter(query::parse(body, self.reading)?), inner));
                continue;
            }
            let mut body = Members::of(&kind, body)?;
            if let Some(buckets) = self.buckets(&kind, &mut body, &inner)? {
                inner.check_pipelines(Some(&buckets))?;
                level.branches.push((name, buckets, inner));
            } else if let Some(metric) = Metric::parse(&kind, &mut body, self.reading)? {
                inner.check_empty(&kind).map(|()| level.metrics.push((name, metric)))?;
            } else if let Some(pipeline) = Pipeline::parse(&kind, &mut body)? {
                inner.check_empty(&kind).map(|()| pipelines.push((name, pipeline)))?;
            } else {
                return Err(Problem::unsupported(format!("the aggregation [{kind}]")));
            }
            body.finish()?;
        }
        level.add_pipelines(pipelines).map(|()| level)
    }

    fn buckets(&self, kind: &str, body: &mut Members, inner: &Level) -> Result<Option<Buckets>> {
        Ok(Some(match kind {
            "terms" => Buckets::Terms(self.terms(body, inner)?),
            "histogram" | "date_histogram" => Buckets::Histogram(self.histogram(kind, body)?),
            "filters" => {
                let mut labelled = Members::of("filters", body.need("filters")?)?.rest();
                if !(1..=MAX_FILTERS).contains(&labelled.len()) {
                    return Err(Problem::wrong(format!("[filters] takes 1 to {MAX_FILTERS} filters")));
                }
                labelled.sort_keys();
                let parse = |(label, filter)| Ok((label, query::parse(filter, self.reading)?));
                Buckets::Filters(labelled.into_iter().map(parse).collect::<Result<_>>()?)
            }
            _ => return Ok(None),
        }))
    }

    fn terms(&self, body: &mut Members, inner: &Level) -> Result<Terms> {
        let column = body.column(self.reading.index)?;
        body.ignore(&["shard_size", "execution_hint", "collect_mode"]);
        let mut order = Vec::new();
        for rule in list(body.take("order")) {
            for (path, direction) in Members::of("order", rule)?.rest() {
                let rank = match path.as_str() {
                    "_key" | "_term" => Rank::Key,
                    _ => inner
                        .figure(&path, false)
                        .map(|(pointer, nothing)| Rank::Figure(pointer, nothing))
                        .ok_or_else(|| unknown_path(&path))?,
                };
                order.push((rank, is_descending(&text(&direction)?)?));
            }
        }
        order.extend(order.is_empty().then(|| (Rank::Figure(COUNT.into(), 0.0), true)));
        let missing = body.text("missing")?.filter(|_| column.kind != ColumnType::Boolean);
        Ok(Terms {
            column,
            missing: missing.map(|text| self.reading.stored(column, &text)).transpose()?,
            least_count: body.parsed("min_doc_count")?.unwrap_or(1),
            size: body.parsed::<std::num::NonZeroUsize>("size")?.map_or(10, usize::from),
            order,
        })
    }

    fn histogram(&self, kind: &str, body: &mut Members) -> Result<Histogram> {
        let column = body.column(self.reading.index)?;
        let (scale, parts) = match (kind, column.kind) {
            ("date_histogram", ColumnType::Date) => (calendar_scale(body)?, 1.0),
            ("histogram", ColumnType::Long) => (self.even_scale(column, body)?, 1.0),
            ("histogram", ColumnType::Double(parts)) => (self.even_scale(column, body)?, parts as f64),
            _ => {
                return Err(Problem::unsupported(format!(
                    "a [{kind}] of [{}], which is a {}",
                    column.name,
                    column.kind.name()
                )));
            }
        };
        let position = |of: &mut Members, name: &str| match (&scale, of.take(name)) {
            (_, None) => Ok(None),
            (Scale::Calendar(..), Some(Value::Number(millis))) => Ok(millis.as_f64().map(|millis| millis as i64)),
            (Scale::Calendar(calendar, format), Some(given)) => {
                Ok(Some(format.read(&text(&given)?, &calendar.zone, self.reading.now_millis)?.0))
            }
            (Scale::Even(_), Some(given)) => match text(&given)?.parse::<f64>() {
                Ok(shown) => Ok(Some((shown * parts).floor() as i64)),
                Err(_) => Err(Problem::wrong(format!("[{name}] must be a number, and is {given}"))),
            },
        };
        let mut bounds = [None; 2];
        if let Some(given) = body.take("extended_bounds") {
            let mut given = Members::of("extended_bounds", given)?;
            bounds = [position(&mut given, "min")?, position(&mut given, "max")?];
            given.finish()?;
        }
        let missing = position(body, "missing")?;
        Ok(Histogram { column, missing, bounds, least_count: body.parsed("min_doc_count")?.unwrap_or(0), scale })
    }

    fn even_scale(&self, column: &Column, body: &mut Members) -> Result<Scale> {
        let width = self.reading.stored(column, &text(&body.need("interval")?)?)?.number().filter(|width| *width > 0);
        width.map(Scale::Even).ok_or_else(|| Problem::wrong("a [histogram] needs an [interval] above 0"))
    }
}

fn calendar_scale(body: &mut Members) -> Result<Scale> {
    let step = match (body.text("fixed_interval")?, body.text("calendar_interval")?) {
        (Some(fixed), None) => Some(calendar::duration(&fixed)?).filter(|width| *width > 0).map(Step::Fixed),
        (None, Some(name)) => crate::calendar::calendar_step(&name),
        _ => None,
    };
    let problem = "a [date_histogram] needs a [fixed_interval] such as 30m, or a [calendar_interval] of 1m, 1h, 1d, 1w, 1M, 1q or 1y";
    let calendar = Calendar {
        step: step.ok_or_else(|| Problem::wrong(problem))?,
        zone: calendar::zone(body.text("time_zone")?)?,
        offset: body
            .text("offset")?
            .map_or(Ok(0), |text| text.parse::<i32>().map(i64::from).or_else(|_| calendar::duration(&text)))?,
    };
    Ok(Scale::Calendar(calendar, Format::named(body.text("format")?)?))
}

pub fn is_descending(direction: &str) -> Result<bool> {
    match direction.to_lowercase().as_str() {
        "asc" => Ok(false),
        "desc" => Ok(true),
        _ => Err(Problem::wrong(format!("an order is asc or desc, and not {direction:?}"))),
    }
}

fn unknown_path(path: &str) -> Problem {
    Problem::unsupported(format!("the path [{path}]: it must name a figure of the same bucket"))
}

impl Level {
    /// A JSON pointer into a bucket, and what a bucket that lacks the figure is ordered by.
    fn figure(&self, path: &str, with_pipelines: bool) -> Option<(String, f64)> {
        let (name, part) =
            path.strip_suffix(']').map_or_else(|| path.split_once('.'), |open| open.split_once('[')).unzip();
        let name = name.unwrap_or(path);
        let start = format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        if let Some((_, metric)) = self.metrics.iter().find(|(own, _)| own == name) {
            return Some((start + &metric.pointer(part)?, metric.rank_of_nothing(part)));
        }
        let is_pipeline = with_pipelines && part.is_none() && self.pipelines.iter().any(|(own, _)| own == name);
        if is_pipeline { Some((start + "/value", f64::NAN)) } else { (path == "_count").then(|| (COUNT.into(), 0.0)) }
    }

    fn add_pipelines(&mut self, mut waiting: Vec<(String, Pipeline)>) -> Result<()> {
        while let Some((_, first)) = waiting.first() {
            let pointers = |pipeline: &Pipeline| {
                pipeline.inputs.iter().map(|path| Some(self.figure(path, true)?.0)).collect::<Option<Vec<_>>>()
            };
            let ready =
                waiting.iter().enumerate().find_map(|(place, (_, pipeline))| Some((place, pointers(pipeline)?)));
            let (place, inputs) = ready.ok_or_else(|| unknown_path(&first.inputs.join(", ")))?;
            let (name, mut pipeline) = waiting.remove(place);
            pipeline.inputs = inputs;
            self.pipelines.push((name, pipeline));
        }
        Ok(())
    }

    fn check_empty(&self, kind: &str) -> Result<()> {
        let is_empty = self.metrics.is_empty() && self.pipelines.is_empty() && self.branches.is_empty();
        is_empty.then_some(()).ok_or_else(|| Problem::wrong(format!("[{kind}] cannot have aggregations within it")))
    }

    fn check_pipelines(&self, within: Option<&Buckets>) -> Result<()> {
        let is_series = matches!(within, Some(Buckets::Histogram(Histogram { least_count: 0, .. })));
        for (name, pipeline) in &self.pipelines {
            match pipeline.kind {
                pipelines::Kind::Script(_) if within.is_some() => {}
                pipelines::Kind::Script(_) => {
                    return Err(Problem::wrong(format!("[{name}] must lie within terms, filters or a histogram")));
                }
                _ if is_series => {}
                _ => {
                    return Err(Problem::wrong(format!(
                        "[{name}] must lie within a histogram whose min_doc_count is 0"
                    )));
                }
            }
        }
        Ok(())
    }
}
