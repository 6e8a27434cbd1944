//! Aggregations from summaries.

use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::field::{Field, Scalar};

use super::definition::{self, Amounts, BOUNDED_FIELDS, Definition};
use super::filters::{SummaryFilter, fields_of};
use super::header::Header;
use super::plan::{Decision, Query};
use super::totals::{AmountSource, Fold, Group, KeySource, Read, Totals};
use super::{Source, Summaries};
use crate::error::Result;
use crate::query::{Aggregation, Bucket, Dimension, Filter, Metric};

impl Summaries {
    /// Returns the same groups as [`Source::scan_aggregate`].
    pub async fn aggregate(&self, source: &dyn Source, max_groups: usize, request: Aggregation) -> Result<Vec<Bucket>> {
        let query = CountQuery::new(&request, max_groups);
        if query.candidates.is_empty() || !source.has_summaries().await? {
            return source.scan_aggregate(max_groups, request).await;
        }
        let checksums = source.checksums().await?;
        let groups = self.run(source, &checksums, checksums.top_blocks(), &query).await?;
        Ok(groups.into_iter().map(to_bucket).collect())
    }
}

/// A group's amounts are its number of rows, and then its metrics.
fn to_bucket(Group { key, amounts }: Group) -> Bucket {
    let metrics = amounts[1..].iter().map(|amount| amount.map(|amount| amount as f64)).collect();
    Bucket { key, count: amounts[0].unwrap_or(0) as u64, metrics }
}

fn to_group(Bucket { key, count, metrics }: Bucket) -> Group {
    let metrics = metrics.into_iter().map(|metric| metric.map(|metric| metric as i128));
    Group { key, amounts: [Some(count.into())].into_iter().chain(metrics).collect() }
}

/// A summary that has all of a query's keys and metrics.
struct Candidate {
    definition: &'static Definition,
    amounts: Vec<AmountSource>,
}

pub struct CountQuery<'a> {
    request: &'a Aggregation,
    max_groups: usize,
    filter: SummaryFilter,
    candidates: Vec<Candidate>,
}

impl<'a> CountQuery<'a> {
    pub fn new(request: &'a Aggregation, max_groups: usize) -> Self {
        let filter = SummaryFilter::new(&request.filter);
        let as_candidate = |definition: &'static Definition| {
            let has_dimension = |dimension: &Dimension| {
                BOUNDED_FIELDS.contains(&dimension.field()) || key_column(definition, dimension).is_some()
            };
            let has_keys = filter.keys.iter().all(|field| definition.keys.contains(field));
            let amounts = amount_sources(definition, &request.metrics)?;
            (has_keys && request.group_by.iter().all(has_dimension)).then_some(Candidate { definition, amounts })
        };
        let candidates = definition::ALL.iter().filter_map(as_candidate).collect();
        CountQuery { request, max_groups, filter, candidates }
    }
}

fn key_column(definition: &Definition, dimension: &Dimension) -> Option<KeySource> {
    let position = definition.key_position(dimension.field())?;
    if matches!(dimension, Dimension::Terms(_)) {
        return Some(KeySource::Column(position));
    }
    let dimension = dimension.clone();
    let bucket_of = move |value: &Option<Scalar>| dimension.bucket(value.as_ref()?.number()?).map(Scalar::Number);
    Some(KeySource::Mapped(position, Arc::new(bucket_of)))
}

/// Returns where a summary has the number of rows and each of `metrics`, or `None` if it lacks a metric.
fn amount_sources(definition: &Definition, metrics: &[Metric]) -> Option<Vec<AmountSource>> {
    let Amounts::Metrics(stored) = &definition.amounts else { return None };
    let source_of = |metric: &Metric| match stored.iter().position(|other| other == metric) {
        Some(position) => Some(AmountSource::Column(1 + position)),
        // No finished attempt is open.
        None => (*metric == Metric::Count(Field::IsOpen)).then_some(AmountSource::Zero),
    };
    [Some(AmountSource::Column(0))].into_iter().chain(metrics.iter().map(source_of)).collect()
}

#[async_trait]
impl Query for CountQuery<'_> {
    fn filter(&self) -> &SummaryFilter {
        &self.filter
    }

    fn decide(&self, header: &Header, _: bool) -> Decision {
        let filter = header.simplify(&self.filter.summarised);
        if filter == Filter::NOTHING {
            return Decision::Skip;
        }
        let Some(Candidate { definition, amounts }) =
            self.candidates.iter().find(|candidate| header.has(candidate.definition))
        else {
            return Decision::Split;
        };
        let key_source = |dimension| {
            key_column(definition, dimension).or_else(|| header.common_key(dimension).map(KeySource::Constant))
        };
        match self.request.group_by.iter().map(key_source).collect() {
            Some(keys) if fields_of(&filter).is_subset(&self.filter.keys) => {
                Decision::Read(Read { definition, filter, keys, amounts: amounts.clone() })
            }
            _ => Decision::Split,
        }
    }

    fn empty_totals(&self) -> Totals {
        let fold_of = |metric: &Metric| match metric {
            Metric::Min(_) => Fold::Min,
            Metric::Max(_) => Fold::Max,
            _ => Fold::Add,
        };
        let folds = [Fold::Add].into_iter().chain(self.request.metrics.iter().map(fold_of));
        Totals::new(self.request.group_by.len(), folds.collect(), self.max_groups)
    }

    async fn scan(&self, source: &dyn Source, rows: Filter) -> Result<Vec<Group>> {
        let Aggregation { filter, group_by, metrics } = self.request.clone();
        let request = Aggregation { filter: Filter::All(vec![rows, filter]), group_by, metrics };
        Ok(source.scan_aggregate(self.max_groups, request).await?.into_iter().map(to_group).collect())
    }
}
