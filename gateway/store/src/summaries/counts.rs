//! Aggregations from summaries.

use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::field::{Field, Scalar};

use super::definition::{self, Amounts, BOUNDED_FIELDS, Definition};
use super::filters::{SummaryFilter, fields_of};
use super::header::Header;
use super::loaded::LoadedRows;
use super::plan::{Decision, Query};
use super::totals::{AmountSource, Fold, KeySource, Read, Totals};
use super::{Source, Summaries};
use crate::error::{Result, blocking};
use crate::query::{Aggregation, Bucket, Dimension, Filter, Metric};
use crate::table::GroupTable;

/// Making this many buckets takes too long for an asynchronous task.
const MANY_GROUPS: usize = 1000;

impl Summaries {
    /// Returns the groups of [`Source::scan_aggregate`], sorted by key.
    pub async fn aggregate(&self, source: &dyn Source, max_groups: usize, request: Aggregation) -> Result<Vec<Bucket>> {
        let mut query = CountQuery::new(&request, max_groups);
        query.candidates.retain(|candidate| !candidate.definition.is_large);
        let table = self.run_counts(source, query).await?;
        if table.counts.len() < MANY_GROUPS {
            Ok(table.to_buckets())
        } else {
            blocking(move || Ok(table.to_buckets())).await
        }
    }

    /// Returns the same groups as [`Source::scan_aggregate`]. Reads the large summaries too.
    pub async fn tabulate(&self, source: &dyn Source, max_groups: usize, request: Aggregation) -> Result<GroupTable> {
        self.run_counts(source, CountQuery::new(&request, max_groups)).await
    }

    async fn run_counts(&self, source: &dyn Source, query: CountQuery<'_>) -> Result<GroupTable> {
        let request = query.request.clone();
        if query.candidates.is_empty() || !source.has_summaries().await? {
            return source.scan_aggregate(query.max_groups, request).await;
        }
        let checksums = source.checksums().await?;
        let totals = self.run(source, &checksums, checksums.top_blocks(), &query).await?;
        blocking(move || Ok(totals.into_table(&request))).await
    }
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

    fn request_for(&self, rows: Filter) -> Aggregation {
        let Aggregation { filter, group_by, metrics } = self.request.clone();
        Aggregation { filter: Filter::All(vec![rows, filter]), group_by, metrics }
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

    async fn scan(&self, source: &dyn Source, rows: Filter, mut totals: Totals) -> Result<Totals> {
        let table = source.scan_aggregate(self.max_groups, self.request_for(rows)).await?;
        blocking(move || totals.add_table(&table).map(|()| totals)).await
    }

    fn scan_loaded(&self, loaded: &LoadedRows, rows: Filter, totals: &mut Totals) -> Result<()> {
        loaded.add_counts(&self.request_for(rows), totals)
    }
}
