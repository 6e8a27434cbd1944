//! One search's access to the documents of an index.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gridscope_schema::field::{Field, FieldKind, Scalar};
use gridscope_service::query::QueryContext;
use gridscope_store::indexes::{Column, Index, IntervalRow};
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, Metric};
use tokio::task::block_in_place;

use super::grouping::{Group, Grouping, Groups, Measure, RawGroups, Statistic, fill_missing_keys};
use super::hourly::{IntervalRows, Resolution};
use super::{hourly, in_memory, nodes};
use crate::error::{EsError, Result};
use crate::indexes::{aggregatable_field, store_field};
use crate::query::dsl::MAX_TERMS;
use crate::query::{Condition, TextMatcher};

/// The maximum number of passes over the documents in one search.
const MAX_PASSES: usize = 300;

/// A subset of an index's documents.
pub enum Selection {
    /// The rows in the store that match this filter.
    Stored(Filter),
    /// Rows that were computed for this search.
    Intervals(Vec<Arc<IntervalRow>>),
}

/// Filters and groups the documents of one index, and limits how often one search does so.
pub struct IndexReader<'a> {
    context: &'a QueryContext,
    all_documents: Selection,
    /// If set, all numbers of documents are lower bounds.
    pub has_merged_documents: bool,
    pass_count: AtomicUsize,
}

impl<'a> IndexReader<'a> {
    /// Opens an index. The rows of an interval index are computed now, but only as far as `query` needs them.
    pub async fn open(
        context: &'a QueryContext,
        index: Index,
        query: &Condition,
        resolution: Option<Resolution<'_>>,
    ) -> Result<IndexReader<'a>> {
        let (all_documents, has_merged_documents) = match index.row_filter() {
            Some(filter) => (Selection::Stored(filter), false),
            None => {
                let IntervalRows { rows, are_merged } = interval_rows(context, index, query, resolution).await?;
                (Selection::Intervals(rows.into_iter().map(Arc::new).collect()), are_merged)
            }
        };
        Ok(IndexReader { context, all_documents, has_merged_documents, pass_count: AtomicUsize::new(0) })
    }

    /// Returns the selection of every document, or for an interval index every row that was computed.
    pub fn all_documents(&self) -> &Selection {
        &self.all_documents
    }

    /// Returns the documents of `selection` that match `condition`.
    pub async fn narrow(&self, selection: &Selection, condition: &Condition) -> Result<Selection> {
        match selection {
            Selection::Stored(within) => {
                let filter = self.to_filter(condition, within).await?;
                Ok(Selection::Stored(within.clone().and(filter)))
            }
            Selection::Intervals(rows) => {
                self.count_pass()?;
                let matching = rows.iter().filter(|row| condition.matches(row.as_ref())).cloned();
                Ok(Selection::Intervals(block_in_place(|| matching.collect())))
            }
        }
    }

    /// Groups the documents of `selection`, and computes `measures` for each group.
    pub async fn groups(&self, selection: &Selection, groupings: &[Grouping], measures: &[Measure]) -> Result<Groups> {
        let raw_groups = match selection {
            Selection::Stored(filter) => self.stored_groups(filter, groupings, measures).await?,
            Selection::Intervals(rows) => {
                self.count_pass()?;
                block_in_place(|| in_memory::groups(rows, groupings, measures))?
            }
        };
        fill_missing_keys(raw_groups, groupings, measures)
    }

    /// Translates a condition into a filter that is valid for the rows that match `within`.
    async fn to_filter(&self, condition: &Condition, within: &Filter) -> Result<Filter> {
        Ok(match condition {
            Condition::All(parts) => Filter::All(self.to_filters(parts, within).await?),
            Condition::Any(parts) => Filter::Any(self.to_filters(parts, within).await?),
            Condition::Not(inner) => Box::pin(self.to_filter(inner, within)).await?.negated(),
            // A search for one host also finds the attempts that ran on that host among others.
            Condition::Equals(column, Scalar::Text(name)) if store_field(column) == Field::Host => {
                Filter::on_hosts(&[name.to_string()])
            }
            Condition::Equals(column, value) => Filter::Is(store_field(column), value.clone()),
            Condition::Between(column, low, high) => Filter::Between(store_field(column), *low, *high),
            // No row stores `has_payloads`. The column is true for the pilots that counts of attempts leave out.
            Condition::HasValue(column) if store_field(column) == Field::HasPayloads => {
                self.context.counted_attempts(&(i64::MIN..i64::MAX)).await?.negated()
            }
            Condition::HasValue(column) => Filter::Exists(store_field(column)),
            Condition::Text(column, matcher) => self.text_filter(column, matcher, within).await?,
        })
    }

    async fn to_filters(&self, conditions: &[Condition], within: &Filter) -> Result<Vec<Filter>> {
        let mut filters = Vec::new();
        for condition in conditions {
            filters.push(Box::pin(self.to_filter(condition, within)).await?);
        }
        Ok(filters)
    }

    /// Returns the filter for a text match. The store can match only a prefix, so a pattern or a range becomes the list
    /// of the matching values among the rows of `within`.
    async fn text_filter(&self, column: &Column, matcher: &TextMatcher, within: &Filter) -> Result<Filter> {
        let field = aggregatable_field(column, "a pattern or a range on")?;
        if let TextMatcher::Prefix(prefix) = matcher {
            return Ok(Filter::StartsWith(field, prefix.clone()));
        }
        let buckets = self.aggregate(within, vec![Dimension::Terms(field)], Vec::new()).await?;
        let matching = block_in_place(|| matching_values(&buckets, matcher));
        if matching.len() > MAX_TERMS {
            return Err(EsError::unsupported(format!(
                "a pattern that fits more than {MAX_TERMS} values of [{}]",
                column.name
            )));
        }
        Ok(Filter::one_of(field, matching))
    }

    async fn stored_groups(&self, filter: &Filter, groupings: &[Grouping], measures: &[Measure]) -> Result<RawGroups> {
        let dimensions: Vec<Dimension> = groupings.iter().map(Grouping::dimension).collect::<Result<_>>()?;
        let metrics = measures.iter().map(store_metric).collect();
        let mut groups = RawGroups::new();
        for bucket in self.aggregate(filter, dimensions.clone(), metrics).await?.iter() {
            groups.insert(bucket.key.clone(), Group { count: bucket.count, values: bucket.metrics.clone() });
        }
        for (position, measure) in measures.iter().enumerate() {
            if counts_distinct_texts(measure) {
                let mut by_text = dimensions.clone();
                by_text.push(Dimension::Terms(store_field(measure.column)));
                let subgroups = self.aggregate(filter, by_text, Vec::new()).await?;
                count_subgroups(&mut groups, position, &subgroups);
            }
        }
        Ok(groups)
    }

    async fn aggregate(
        &self,
        filter: &Filter,
        group_by: Vec<Dimension>,
        metrics: Vec<Metric>,
    ) -> Result<Arc<Vec<Bucket>>> {
        self.count_pass()?;
        Ok(self.context.buckets(Aggregation { filter: filter.clone(), group_by, metrics }).await?)
    }

    fn count_pass(&self) -> Result<()> {
        if self.pass_count.fetch_add(1, Relaxed) >= MAX_PASSES {
            return Err(EsError::invalid(format!(
                "the search needs more than {MAX_PASSES} passes: use fewer filters, patterns or levels"
            )));
        }
        Ok(())
    }
}

async fn interval_rows(
    context: &QueryContext,
    index: Index,
    query: &Condition,
    resolution: Option<Resolution<'_>>,
) -> Result<IntervalRows> {
    match index {
        Index::Nodes | Index::Gpus => Ok(nodes::rows(context, index, query).await?.into()),
        Index::Capacity => Ok(hourly::capacity_rows(context, query).await?.into()),
        _ => hourly::usage_rows(context, query, resolution).await,
    }
}

/// Returns the keys that pass `matcher`, from buckets that are grouped by one text field.
fn matching_values<'a>(buckets: &'a [Bucket], matcher: &TextMatcher) -> Vec<&'a str> {
    let mut matching = Vec::new();
    for bucket in buckets {
        if let [Some(Scalar::Text(value))] = bucket.key.as_slice()
            && matcher.matches(value)
        {
            matching.push(&**value);
        }
    }
    matching
}

/// Whether a measure needs a pass of its own, because the store counts distinct values only for numbers.
fn counts_distinct_texts(measure: &Measure) -> bool {
    measure.statistic == Statistic::Distinct && store_field(measure.column).kind() == FieldKind::Label
}

fn store_metric(measure: &Measure) -> Metric {
    // The store cannot aggregate job ids, but each job also has a number that is derived from its id.
    let field = match store_field(measure.column) {
        Field::JobId => Field::JobNumber,
        field => field,
    };
    match measure.statistic {
        // This count only holds the measure's position, until `count_subgroups` replaces the value.
        Statistic::Distinct if counts_distinct_texts(measure) => Metric::Count(field),
        Statistic::Distinct => Metric::Distinct(field),
        Statistic::Count => Metric::Count(field),
        Statistic::Sum => Metric::Sum(field),
        Statistic::Min => Metric::Min(field),
        Statistic::Max => Metric::Max(field),
        Statistic::Percentile(percent) => Metric::Percentile(field, percent),
    }
}

/// Sets each group's value for the measure at `position` to the number of its subgroups. A subgroup's key is its
/// group's key plus one text, and a subgroup without that text does not count.
fn count_subgroups(groups: &mut RawGroups, position: usize, subgroups: &[Bucket]) {
    for group in groups.values_mut() {
        group.values[position] = Some(0.0);
    }
    for subgroup in subgroups {
        if let [group_key @ .., Some(_text)] = subgroup.key.as_slice()
            && let Some(group) = groups.get_mut(group_key)
            && let Some(count) = &mut group.values[position]
        {
            *count += 1.0;
        }
    }
}
