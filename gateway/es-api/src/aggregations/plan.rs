//! Parses a search's aggregations into a tree.

use serde_json::Value;

use super::histogram::Histogram;
use super::metrics::Metric;
use super::paths;
use super::paths::{BucketValue, unknown_path};
use super::pipelines::{Operation, Pipeline};
use super::terms::Terms;
use crate::documents::Measure;
use crate::error::{EsError, Result};
use crate::json::JsonObject;
use crate::query::{Condition, ParseContext, dsl};

const MAX_DEPTH: usize = 8;
const MAX_AGGREGATIONS: usize = 200;
const MAX_FILTERS: usize = 100;
/// The members that a bucket has itself. An aggregation with such a name would overwrite the member.
const RESERVED_NAMES: [&str; 3] = ["key", "key_as_string", "doc_count"];

/// The aggregations in one `aggs` object. They are computed for the whole search, or for each bucket of their parent.
#[derive(Default)]
pub struct Level {
    pub metrics: Vec<Metric>,
    /// Each pipeline comes after the pipelines whose results it reads.
    pub pipelines: Vec<Pipeline>,
    pub bucket_aggregations: Vec<BucketAggregation>,
}

/// An aggregation that divides documents into buckets.
pub struct BucketAggregation {
    pub name: String,
    pub kind: BucketKind,
    /// The aggregations to compute for each bucket.
    pub sublevel: Level,
}

pub enum BucketKind {
    Terms(Terms),
    Histogram(Histogram),
    /// One bucket for each filter, sorted by label.
    Filters(Vec<LabelledFilter>),
    /// A single bucket.
    Filter(Condition),
}

pub struct LabelledFilter {
    pub label: String,
    pub condition: Condition,
}

/// Takes the aggregations out of a search's body.
pub fn parse(body: &mut JsonObject, context: &ParseContext) -> Result<Level> {
    let level = Parser { context, aggregation_count: 0 }.level(body, 0)?;
    level.check_pipelines(None)?;
    Ok(level)
}

struct Parser<'a> {
    context: &'a ParseContext,
    aggregation_count: usize,
}

enum Aggregation {
    Metric(Metric),
    Pipeline(Pipeline),
    Bucket(BucketAggregation),
}

impl Parser<'_> {
    /// Takes the `aggs` out of a search's body, or out of a parent aggregation.
    fn level(&mut self, parent: &mut JsonObject, depth: usize) -> Result<Level> {
        let mut level = Level::default();
        let Some(definitions) = parent.take("aggs").or_else(|| parent.take("aggregations")) else { return Ok(level) };
        let mut pipelines = Vec::new();
        for (name, definition) in JsonObject::new("aggs", definitions)?.into_members() {
            match self.aggregation(name, definition, depth)? {
                Aggregation::Metric(metric) => level.metrics.push(metric),
                Aggregation::Pipeline(pipeline) => pipelines.push(pipeline),
                Aggregation::Bucket(aggregation) => level.bucket_aggregations.push(aggregation),
            }
        }
        level.add_pipelines(pipelines)?;
        Ok(level)
    }

    fn aggregation(&mut self, name: String, definition: Value, depth: usize) -> Result<Aggregation> {
        self.aggregation_count += 1;
        if depth >= MAX_DEPTH || self.aggregation_count > MAX_AGGREGATIONS {
            return Err(EsError::invalid(format!(
                "a search may have {MAX_AGGREGATIONS} aggregations, nested {MAX_DEPTH} deep"
            )));
        }
        if name.contains(['[', ']', '>']) || RESERVED_NAMES.contains(&name.as_str()) {
            return Err(EsError::invalid(format!("an aggregation cannot be named [{name}]")));
        }
        let mut definition = JsonObject::new(&name, definition)?;
        let sublevel = self.level(&mut definition, depth + 1)?;
        let (kind_name, body) = definition.into_only_member()?;

        // The body of a `filter` is a query, where the other aggregations have an object of options.
        if kind_name == "filter" {
            sublevel.check_pipelines(None)?;
            let kind = BucketKind::Filter(dsl::parse(body, self.context)?);
            return Ok(Aggregation::Bucket(BucketAggregation { name, kind, sublevel }));
        }

        let mut body = JsonObject::new(&kind_name, body)?;
        let aggregation = if let Some(kind) = self.multi_bucket_kind(&kind_name, &mut body, &sublevel)? {
            sublevel.check_pipelines(Some(&kind))?;
            Aggregation::Bucket(BucketAggregation { name, kind, sublevel })
        } else if let Some(metric) = Metric::parse(&name, &kind_name, &mut body, self.context)? {
            sublevel.check_empty(&kind_name)?;
            Aggregation::Metric(metric)
        } else if let Some(pipeline) = Pipeline::parse(&name, &kind_name, &mut body)? {
            sublevel.check_empty(&kind_name)?;
            Aggregation::Pipeline(pipeline)
        } else {
            return Err(EsError::unsupported(format!("the aggregation [{kind_name}]")));
        };
        body.finish()?;
        Ok(aggregation)
    }

    /// Parses an aggregation of the type `kind_name`. Returns `None` unless that type has a list of buckets.
    fn multi_bucket_kind(
        &self,
        kind_name: &str,
        body: &mut JsonObject,
        sublevel: &Level,
    ) -> Result<Option<BucketKind>> {
        let kind = match kind_name {
            "terms" => BucketKind::Terms(Terms::parse(body, self.context, |path| sublevel.find_metric_or_count(path))?),
            "histogram" | "date_histogram" => BucketKind::Histogram(Histogram::parse(kind_name, body, self.context)?),
            "filters" => BucketKind::Filters(self.filters(body)?),
            _ => return Ok(None),
        };
        Ok(Some(kind))
    }

    fn filters(&self, body: &mut JsonObject) -> Result<Vec<LabelledFilter>> {
        let mut queries_by_label = JsonObject::new("filters", body.take_required("filters")?)?.into_members();
        if !(1..=MAX_FILTERS).contains(&queries_by_label.len()) {
            return Err(EsError::invalid(format!("[filters] takes 1 to {MAX_FILTERS} filters")));
        }
        queries_by_label.sort_keys();
        let mut filters = Vec::new();
        for (label, query) in queries_by_label {
            filters.push(LabelledFilter { label, condition: dsl::parse(query, self.context)? });
        }
        Ok(filters)
    }
}

impl Level {
    /// Returns the measures of all the level's metrics, in the order of the metrics.
    pub fn measures(&self) -> Vec<Measure> {
        self.metrics.iter().flat_map(Metric::measures).collect()
    }

    /// Resolves a path to a value of one of the level's metrics, or to the bucket's count.
    fn find_metric_or_count(&self, path: &str) -> Option<BucketValue> {
        let (name, value_name) = paths::split(path);
        match self.metrics.iter().find(|metric| metric.name == name) {
            Some(metric) => metric.find_value(value_name),
            None if path == "_count" => Some(BucketValue::doc_count()),
            None => None,
        }
    }

    /// Resolves a pipeline's input to a JSON pointer. The input can also be a pipeline that has already been added.
    fn find_pipeline_input(&self, path: &str) -> Option<String> {
        let (name, value_name) = paths::split(path);
        if value_name.is_none() && self.pipelines.iter().any(|pipeline| pipeline.name == name) {
            return Some(paths::pointer(name, "/value"));
        }
        self.find_metric_or_count(path).map(|value| value.pointer)
    }

    /// Resolves the inputs of pipelines, and adds each pipeline after the pipelines that it reads.
    fn add_pipelines(&mut self, mut unresolved: Vec<Pipeline>) -> Result<()> {
        while let Some(first) = unresolved.first() {
            let resolvable = unresolved.iter().enumerate().find_map(|(position, pipeline)| {
                let pointers = pipeline.input_paths.iter().map(|path| self.find_pipeline_input(path));
                Some((position, pointers.collect::<Option<Vec<String>>>()?))
            });
            let Some((position, input_pointers)) = resolvable else {
                return Err(unknown_path(&first.input_paths.join(", ")));
            };
            let mut pipeline = unresolved.remove(position);
            pipeline.input_pointers = input_pointers;
            self.pipelines.push(pipeline);
        }
        Ok(())
    }

    /// Checks that the level has no aggregations, because its parent of the type `parent_kind` has no buckets.
    fn check_empty(&self, parent_kind: &str) -> Result<()> {
        if self.metrics.is_empty() && self.pipelines.is_empty() && self.bucket_aggregations.is_empty() {
            return Ok(());
        }
        Err(EsError::invalid(format!("[{parent_kind}] cannot have aggregations within it")))
    }

    /// Checks that the level's pipelines suit its parent. `parent` is `None` if the level has only a single bucket.
    fn check_pipelines(&self, parent: Option<&BucketKind>) -> Result<()> {
        let is_gapless_histogram =
            matches!(parent, Some(BucketKind::Histogram(histogram)) if histogram.min_doc_count == 0);
        for Pipeline { name, operation, .. } in &self.pipelines {
            match operation {
                Operation::BucketScript(_) if parent.is_none() => {
                    return Err(EsError::invalid(format!("[{name}] must lie within terms, filters or a histogram")));
                }
                Operation::CumulativeSum | Operation::Derivative if !is_gapless_histogram => {
                    return Err(EsError::invalid(format!(
                        "[{name}] must lie within a histogram whose min_doc_count is 0"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
