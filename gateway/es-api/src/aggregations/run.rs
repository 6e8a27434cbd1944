//! Computes a tree of aggregations.
//!
//! Each bucket aggregation takes one flat query, which groups by that aggregation and by all its ancestors. The groups
//! are then distributed among the parent buckets, so the number of queries does not depend on the number of buckets.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::field::Scalar;
use serde_json::{Map, Value, json};

use super::bucket_limit;
use super::histogram::{Axis, Histogram};
use super::plan::{BucketAggregation, BucketKind, LabelledFilter, Level};
use super::terms::{SortInput, Terms};
use crate::documents::{Bucketing, Group, GroupKey, Grouping, Groups, IndexReader, Measure, Selection, Statistic};
use crate::error::Result;
use crate::query::Condition;

/// The candidates for a `terms` aggregation are ranked in batches of at least this size, which limits the memory for
/// their JSON.
const TERMS_BATCH_SIZE: usize = 10_000;
/// If no more terms than this are shown, the queries for the sub-aggregations are limited to those terms.
const MAX_TERMS_TO_NARROW_BY: usize = 1000;

pub struct AggregationResults {
    /// The number of selected documents.
    pub document_count: u64,
    /// The response's `aggregations` object.
    pub aggregations: Value,
}

/// Computes the aggregations of `level` over the documents of `selection`.
pub async fn run(reader: &IndexReader<'_>, selection: &Selection, level: &Level) -> Result<AggregationResults> {
    let groups = reader.groups(selection, &[], &level.measures()).await?;
    let mut root = Bucket::new(json!({}), level, groups.get(&GroupKey::new()), GroupKey::new());
    let mut runner = Runner { reader, bucket_count: 0 };
    runner.add_bucket_aggregations(level, Input { selection, groupings: &[] }, std::slice::from_mut(&mut root)).await?;

    let mut aggregations = root.json;
    let document_count = aggregations.as_object_mut().and_then(|members| members.shift_remove("doc_count")?.as_u64());
    Ok(AggregationResults { document_count: document_count.unwrap_or(0), aggregations })
}

/// A bucket whose JSON is being built.
struct Bucket {
    /// The key of the bucket's group. `None` if the bucket has no documents.
    key: Option<GroupKey>,
    json: Value,
}

/// The groups within one parent bucket, by the last part of their key.
type Subgroups<'a> = BTreeMap<&'a Scalar<'static>, &'a Group>;

impl Bucket {
    /// Creates a bucket by adding the count and the metrics of `level` to `json`. An empty bucket has no `group`.
    fn new(mut json: Value, level: &Level, group: Option<&Group>, key: GroupKey) -> Bucket {
        let count = group.map_or(0, |group| group.count);
        let mut remaining_values = group.map(|group| group.values.as_slice()).unwrap_or_default();
        json["doc_count"] = count.into();
        for metric in &level.metrics {
            let values = remaining_values.split_off(..metric.measures().len()).unwrap_or_default();
            json[&metric.name] = metric.result(count, values);
        }
        Bucket { key: group.is_some().then_some(key), json }
    }

    fn empty(json: Value, level: &Level) -> Bucket {
        Bucket::new(json, level, None, GroupKey::new())
    }

    /// Creates a bucket within this bucket, for the subgroup whose key ends in `key_part`.
    fn child(&self, json: Value, level: &Level, key_part: &Scalar<'static>, subgroups: &Subgroups) -> Bucket {
        match (&self.key, subgroups.get(key_part)) {
            (Some(parent_key), Some(group)) => {
                let key = [parent_key.as_slice(), std::slice::from_ref(key_part)].concat();
                Bucket::new(json, level, Some(group), key)
            }
            _ => Bucket::empty(json, level),
        }
    }

    /// Returns the groups whose key is this bucket's key plus one more part.
    fn subgroups<'a>(&self, groups: &'a Groups) -> Subgroups<'a> {
        let Some(prefix) = &self.key else { return Subgroups::new() };
        let within = groups.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(prefix));
        within.filter_map(|(key, group)| Some((key.last()?, group))).collect()
    }
}

/// The documents of a set of parent buckets.
#[derive(Clone, Copy)]
struct Input<'a> {
    /// A selection that includes the documents of all the parent buckets.
    selection: &'a Selection,
    /// The groupings that tell the parent buckets apart, from the outermost to the innermost.
    groupings: &'a [Grouping],
}

impl Input<'_> {
    fn groupings_with(self, innermost: Grouping) -> Vec<Grouping> {
        let mut groupings = self.groupings.to_vec();
        groupings.push(innermost);
        groupings
    }
}

/// Computes aggregations. The method for each kind returns one result for each parent bucket, in the parents' order.
struct Runner<'a> {
    reader: &'a IndexReader<'a>,
    bucket_count: usize,
}

impl Runner<'_> {
    /// Adds the results of the level's bucket aggregations to each of `parents`.
    async fn add_bucket_aggregations(&mut self, level: &Level, input: Input<'_>, parents: &mut [Bucket]) -> Result<()> {
        if parents.is_empty() {
            return Ok(());
        }
        for aggregation in &level.bucket_aggregations {
            let results = Box::pin(self.bucket_aggregation(aggregation, input, parents)).await?;
            for (parent, result) in parents.iter_mut().zip(results) {
                parent.json[&aggregation.name] = result;
            }
        }
        Ok(())
    }

    async fn bucket_aggregation(
        &mut self,
        aggregation: &BucketAggregation,
        input: Input<'_>,
        parents: &[Bucket],
    ) -> Result<Vec<Value>> {
        let sublevel = &aggregation.sublevel;
        match &aggregation.kind {
            BucketKind::Terms(terms) => self.terms(terms, sublevel, input, parents).await,
            BucketKind::Histogram(histogram) => self.histogram(histogram, sublevel, input, parents).await,
            BucketKind::Filter(condition) => self.filter(condition, sublevel, input, parents).await,
            BucketKind::Filters(filters) => self.filters(filters, sublevel, input, parents).await,
        }
    }

    async fn filter(
        &mut self,
        condition: &Condition,
        sublevel: &Level,
        input: Input<'_>,
        parents: &[Bucket],
    ) -> Result<Vec<Value>> {
        self.count_buckets(parents.len())?;
        let selection = self.reader.narrow(input.selection, condition).await?;
        let groups = self.reader.groups(&selection, input.groupings, &sublevel.measures()).await?;
        let mut buckets = Vec::new();
        for parent in parents {
            // A filter adds no grouping, so its bucket has the same key as its parent.
            buckets.push(match &parent.key {
                Some(key) => Bucket::new(json!({}), sublevel, groups.get(key), key.clone()),
                None => Bucket::empty(json!({}), sublevel),
            });
        }
        self.add_bucket_aggregations(sublevel, Input { selection: &selection, ..input }, &mut buckets).await?;
        Ok(buckets.into_iter().map(|bucket| bucket.json).collect())
    }

    async fn filters(
        &mut self,
        filters: &[LabelledFilter],
        sublevel: &Level,
        input: Input<'_>,
        parents: &[Bucket],
    ) -> Result<Vec<Value>> {
        let mut buckets_by_parent = vec![Vec::new(); parents.len()];
        for filter in filters {
            let buckets = self.filter(&filter.condition, sublevel, input, parents).await?;
            for (siblings, bucket) in buckets_by_parent.iter_mut().zip(buckets) {
                siblings.push(bucket);
            }
        }
        let mut results = Vec::new();
        for mut siblings in buckets_by_parent {
            apply_pipelines(sublevel, &mut siblings);
            let labels = filters.iter().map(|filter| filter.label.clone());
            let buckets_by_label: Map<String, Value> = labels.zip(siblings).collect();
            results.push(json!({ "buckets": buckets_by_label }));
        }
        Ok(results)
    }

    async fn terms(
        &mut self,
        terms: &Terms,
        sublevel: &Level,
        input: Input<'_>,
        parents: &[Bucket],
    ) -> Result<Vec<Value>> {
        let groupings = input.groupings_with(terms.grouping());
        let groups = self.reader.groups(input.selection, &groupings, &sublevel.measures()).await?;
        // With a `min_doc_count` of 0, every term in the index can get a bucket.
        let mut all_terms = Groups::new();
        if terms.min_doc_count == 0 {
            all_terms = self.reader.groups(self.reader.all_documents(), &[terms.grouping()], &[]).await?;
        }

        let mut buckets_by_parent = Vec::new();
        let mut other_counts = Vec::new();
        let mut shown_terms = BTreeSet::new();
        for parent in parents {
            let subgroups = parent.subgroups(&groups);
            let candidates = candidate_terms(terms, &subgroups, &all_terms);
            let top = top_terms(terms, sublevel, parent, &subgroups, &candidates);
            self.count_buckets(top.len())?;
            other_counts.push(count_other_documents(terms, &subgroups, &top));
            shown_terms.extend(top.iter().map(|shown| shown.term));
            buckets_by_parent.push(top.into_iter().map(|shown| shown.bucket).collect());
        }

        // The sub-aggregations need only the documents of the terms that are shown.
        let has_hidden_terms = other_counts.iter().any(|count| *count > 0);
        let mut narrowed = None;
        if !sublevel.bucket_aggregations.is_empty() && has_hidden_terms && shown_terms.len() <= MAX_TERMS_TO_NARROW_BY {
            let condition = has_any_term_or_none(terms, shown_terms);
            narrowed = Some(self.reader.narrow(input.selection, &condition).await?);
        }
        let input = Input { selection: narrowed.as_ref().unwrap_or(input.selection), groupings: &groupings };

        let finished = self.finish_buckets(sublevel, input, buckets_by_parent).await?;
        let mut results = Vec::new();
        for (buckets, others) in finished.into_iter().zip(other_counts) {
            results
                .push(json!({ "doc_count_error_upper_bound": 0, "sum_other_doc_count": others, "buckets": buckets }));
        }
        Ok(results)
    }

    async fn histogram(
        &mut self,
        histogram: &Histogram,
        sublevel: &Level,
        input: Input<'_>,
        parents: &[Bucket],
    ) -> Result<Vec<Value>> {
        let bucketing = self.histogram_bucketing(histogram, input.selection).await?;
        let groupings = input.groupings_with(histogram.grouping(bucketing));
        let groups = self.reader.groups(input.selection, &groupings, &sublevel.measures()).await?;

        let mut buckets_by_parent = Vec::new();
        for parent in parents {
            let subgroups = parent.subgroups(&groups);
            let key_parts = key_parts_by_start(histogram, &subgroups);
            let starts = histogram.shown_starts(key_parts.keys().copied().collect())?;
            self.count_buckets(starts.len())?;
            let mut siblings = Vec::new();
            for start in starts {
                let json = histogram.key_json(start);
                siblings.push(match key_parts.get(&start) {
                    Some(key_part) => parent.child(json, sublevel, key_part, &subgroups),
                    None => Bucket::empty(json, sublevel),
                });
            }
            buckets_by_parent.push(siblings);
        }

        let finished =
            self.finish_buckets(sublevel, Input { groupings: &groupings, ..input }, buckets_by_parent).await?;
        Ok(finished.into_iter().map(|buckets| json!({ "buckets": buckets })).collect())
    }

    /// Returns how to group documents for a histogram. If the buckets have no fixed width in stored units, their starts
    /// are listed from the first document to the last.
    async fn histogram_bucketing(&self, histogram: &Histogram, selection: &Selection) -> Result<Bucketing> {
        let calendar = match &histogram.axis {
            Axis::Numeric { width, .. } => return Ok(Bucketing::Width(*width)),
            Axis::Date { calendar, .. } => calendar,
        };
        if let Some(width) = calendar.plain_seconds() {
            return Ok(Bucketing::Width(width));
        }
        let earliest = Measure { column: histogram.column, statistic: Statistic::Min };
        let latest = Measure { column: histogram.column, statistic: Statistic::Max };
        let totals = self.reader.groups(selection, &[], &[earliest, latest]).await?;
        let values = totals.values().next().map(|total| total.values.as_slice());
        let Some([Some(earliest_seconds), Some(latest_seconds)]) = values else {
            // No document has the column, so any width will do.
            return Ok(Bucketing::Width(1));
        };
        let starts = histogram.starts_between((earliest_seconds * 1000.0) as i64, (latest_seconds * 1000.0) as i64)?;
        let mut stored_starts: Vec<i64> = starts.into_iter().map(|start| histogram.to_stored(start)).collect();
        stored_starts.dedup();
        Ok(Bucketing::Steps(stored_starts.into()))
    }

    /// Adds the bucket aggregations and the pipelines of `level` to the buckets of all parents at once. Returns the
    /// JSON of each parent's buckets.
    async fn finish_buckets(
        &mut self,
        level: &Level,
        input: Input<'_>,
        buckets_by_parent: Vec<Vec<Bucket>>,
    ) -> Result<Vec<Vec<Value>>> {
        let sibling_counts: Vec<usize> = buckets_by_parent.iter().map(Vec::len).collect();
        let mut buckets: Vec<Bucket> = buckets_by_parent.into_iter().flatten().collect();
        self.add_bucket_aggregations(level, input, &mut buckets).await?;

        let mut remaining = buckets.into_iter();
        let mut finished = Vec::new();
        for count in sibling_counts {
            let mut siblings: Vec<Value> = remaining.by_ref().take(count).map(|bucket| bucket.json).collect();
            apply_pipelines(level, &mut siblings);
            finished.push(siblings);
        }
        Ok(finished)
    }

    fn count_buckets(&mut self, count: usize) -> Result<()> {
        self.bucket_count += count;
        bucket_limit::check(self.bucket_count)
    }
}

fn apply_pipelines(level: &Level, siblings: &mut [Value]) {
    for pipeline in &level.pipelines {
        pipeline.apply(siblings);
    }
}

/// Returns the key part of each subgroup that has enough documents, by the start of the subgroup's histogram bucket.
fn key_parts_by_start<'a>(histogram: &Histogram, subgroups: &Subgroups<'a>) -> BTreeMap<i64, &'a Scalar<'static>> {
    let mut key_parts = BTreeMap::new();
    for (&key_part, group) in subgroups {
        if group.count >= histogram.min_doc_count
            && let Some(stored) = key_part.number()
        {
            key_parts.insert(histogram.bucket_start_of_stored(stored), key_part);
        }
    }
    key_parts
}

struct TermBucket<'a> {
    term: &'a Scalar<'static>,
    bucket: Bucket,
}

impl TermBucket<'_> {
    fn sort_input(&self) -> SortInput<'_> {
        SortInput { term: self.term, json: &self.bucket.json }
    }
}

/// Returns the terms that can be shown in one parent bucket, in ascending order. These are the terms with enough
/// documents, and some of `all_terms` that have no documents in the parent.
fn candidate_terms<'a>(terms: &Terms, subgroups: &Subgroups<'a>, all_terms: &'a Groups) -> Vec<&'a Scalar<'static>> {
    let mut candidates = BTreeSet::new();
    for (&term, group) in subgroups {
        if group.count >= terms.min_doc_count {
            candidates.insert(term);
        }
    }
    // Empty buckets differ only in their terms, so in any order only the first or the last of them can be shown.
    let unused_terms = all_terms.keys().flatten().filter(|term| !subgroups.contains_key(term));
    candidates.extend(unused_terms.clone().take(terms.size));
    candidates.extend(unused_terms.rev().take(terms.size));
    candidates.into_iter().collect()
}

/// Returns the buckets of the first `terms.size` candidates in the aggregation's order.
fn top_terms<'a>(
    terms: &Terms,
    sublevel: &Level,
    parent: &Bucket,
    subgroups: &Subgroups,
    candidates: &[&'a Scalar<'static>],
) -> Vec<TermBucket<'a>> {
    let mut top = Vec::new();
    for batch in candidates.chunks(terms.size.max(TERMS_BATCH_SIZE)) {
        for &term in batch {
            top.push(TermBucket { term, bucket: parent.child(terms.key_json(term), sublevel, term, subgroups) });
        }
        top.sort_by(|left, right| terms.compare(left.sort_input(), right.sort_input()));
        top.truncate(terms.size);
    }
    top
}

/// Returns `sum_other_doc_count`: the number of documents whose terms reach `min_doc_count` but are not shown.
fn count_other_documents(terms: &Terms, subgroups: &Subgroups, shown: &[TermBucket]) -> u64 {
    let counts = subgroups.values().map(|group| group.count);
    let eligible_count: u64 = counts.filter(|count| *count >= terms.min_doc_count).sum();
    let shown_count: u64 = shown.iter().filter_map(|bucket| subgroups.get(bucket.term)).map(|group| group.count).sum();
    eligible_count - shown_count
}

/// Selects the documents that have one of `shown_terms`, and the documents without a term, which count as `missing`.
fn has_any_term_or_none(terms: &Terms, shown_terms: BTreeSet<&Scalar<'static>>) -> Condition {
    let mut alternatives: Vec<Condition> =
        shown_terms.into_iter().map(|term| Condition::Equals(terms.column, term.clone())).collect();
    alternatives.push(Condition::HasValue(terms.column).negated());
    Condition::Any(alternatives)
}
