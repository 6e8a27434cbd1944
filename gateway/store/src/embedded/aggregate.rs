//! Exact counts and statistics by group.

use super::grouping::Grouping;
use super::matching::matching_rows;
use super::row_set::{BLOCK_ROWS, RowSet};
use super::segments::{Segment, Segments};
use super::subtotals::{SubtotalCache, Subtotals, is_worth_caching};
use crate::error::Result;
use crate::query::{Aggregation, Bucket, Metric};

/// Each segment's totals, by the metrics that they are for.
pub type Cache = SubtotalCache<Vec<Metric>, GroupTotals>;

pub fn aggregate(segments: &Segments, cache: &Cache, request: &Aggregation) -> Result<Vec<Bucket>> {
    let plan = MetricPlan::new(&request.metrics);
    let is_plain_count = request.group_by.is_empty() && request.metrics.is_empty();
    let needs_all_values = request.metrics.iter().any(|metric| metric.needs_all_values());
    let mut grouping = Grouping::new(request.group_by.clone());
    let mut totals = GroupTotals::new(&plan.accumulated);
    for segment in segments.iter() {
        let Some(rows) = matching_rows(segment, &request.filter)? else { continue };
        if is_plain_count {
            totals.resize(1);
            totals.row_counts[0] += rows.count() as u64;
        } else if needs_all_values || !is_worth_caching(segment, &rows, &grouping) {
            totals.add_rows(&mut grouping, segment, &rows)?;
        } else {
            let cached = cache.get_or_compute(segment, &rows, &grouping, plan.accumulated.clone(), |grouping| {
                let mut subtotals = GroupTotals::new(&plan.accumulated);
                subtotals.add_rows(grouping, segment, &rows)?;
                subtotals.shrink_to_fit();
                Ok(subtotals)
            })?;
            let translation = grouping.translate(segment, &cached.representatives)?;
            totals.merge(&cached.totals, &translation, grouping.group_count());
        }
    }

    segments.limits.check_cancelled()?;
    let keys = grouping.into_keys();
    segments.limits.check_cancelled()?;
    let mut groups: Vec<usize> = (0..totals.row_counts.len()).filter(|group| totals.row_counts[*group] > 0).collect();
    groups.sort_unstable_by_key(|group| keys.ranks[*group]);
    let mut buckets = Vec::with_capacity(groups.len());
    for group in groups {
        segments.limits.check_cancelled()?;
        let requested = request.metrics.iter().zip(&plan.accumulator_of_metric);
        let metrics =
            requested.map(|(metric, position)| totals.accumulators[*position].result(*metric, group)).collect();
        buckets.push(Bucket { key: keys.key(group as u32), count: totals.row_counts[group], metrics });
    }
    Ok(buckets)
}

/// Which accumulator serves each requested metric. The percentiles and the distinct count of a field share one.
struct MetricPlan {
    /// The metric of each accumulator.
    accumulated: Vec<Metric>,
    /// For each requested metric, its accumulator's position in `accumulated`.
    accumulator_of_metric: Vec<usize>,
}

impl MetricPlan {
    fn new(metrics: &[Metric]) -> MetricPlan {
        let mut accumulated = Vec::new();
        let mut accumulator_of_metric = Vec::with_capacity(metrics.len());
        for &metric in metrics {
            let can_share = |&other: &Metric| {
                other == metric
                    || (other.needs_all_values() && metric.needs_all_values() && other.field() == metric.field())
            };
            let position = accumulated.iter().position(can_share).unwrap_or(accumulated.len());
            if position == accumulated.len() {
                accumulated.push(metric);
            }
            accumulator_of_metric.push(position);
        }
        MetricPlan { accumulated, accumulator_of_metric }
    }
}

/// The row count and the metrics of each group. Every vector in here is indexed by group number.
pub struct GroupTotals {
    row_counts: Vec<u64>,
    accumulators: Vec<Accumulator>,
}

impl Subtotals for GroupTotals {
    fn heap_bytes(&self) -> usize {
        let accumulator_bytes: usize = self.accumulators.iter().map(Accumulator::heap_bytes).sum();
        self.row_counts.capacity() * size_of::<u64>() + accumulator_bytes
    }
}

impl GroupTotals {
    fn new(metrics: &[Metric]) -> GroupTotals {
        GroupTotals { row_counts: Vec::new(), accumulators: metrics.iter().copied().map(Accumulator::new).collect() }
    }

    fn resize(&mut self, group_count: usize) {
        self.row_counts.resize(group_count, 0);
        for accumulator in &mut self.accumulators {
            accumulator.resize(group_count);
        }
    }

    fn shrink_to_fit(&mut self) {
        self.row_counts.shrink_to_fit();
        for accumulator in &mut self.accumulators {
            accumulator.counts.shrink_to_fit();
            accumulator.folded.shrink_to_fit();
        }
    }

    fn add_rows(&mut self, grouping: &mut Grouping, segment: Segment, rows: &RowSet) -> Result<()> {
        let columns = segment.columns(self.accumulators.iter().map(|accumulator| accumulator.metric.field()), rows)?;
        let mut values = [None; BLOCK_ROWS];
        grouping.for_each_block(segment, rows, |block, groups, group_count| {
            self.resize(group_count);
            groups.iter().for_each(|group| self.row_counts[*group as usize] += 1);
            for (column, accumulator) in columns.iter().zip(&mut self.accumulators) {
                column.read(block, &mut values);
                accumulator.add(groups.iter().zip(&values).filter_map(|(group, value)| {
                    Some(Contribution { group: *group, count: 1, value: (*value)?.into() })
                }));
            }
            Ok(())
        })
    }

    /// Adds cached subtotals. `translation` maps their group numbers to the group numbers of `self`.
    fn merge(&mut self, cached: &GroupTotals, translation: &[Option<u32>], group_count: usize) {
        self.resize(group_count);
        let group_pairs =
            || translation.iter().enumerate().filter_map(|(cached_group, group)| Some((cached_group, (*group)?)));
        for (cached_group, group) in group_pairs() {
            self.row_counts[group as usize] += cached.row_counts[cached_group];
        }
        for (accumulator, cached) in self.accumulators.iter_mut().zip(&cached.accumulators) {
            accumulator.add(group_pairs().map(|(cached_group, group)| Contribution {
                group,
                count: cached.counts[cached_group],
                value: cached.folded.get(cached_group).copied().unwrap_or(0),
            }));
        }
    }
}

/// One row's value, or the subtotal of several rows, for one group.
struct Contribution {
    group: u32,
    /// The number of rows. This must be 1 for a metric that needs all values.
    count: u64,
    value: i128,
}

/// The running state of one metric, for each group.
struct Accumulator {
    metric: Metric,
    /// The number of rows that have a value.
    counts: Vec<u64>,
    /// The sum, the minimum or the maximum. Empty for the metrics that need none of these.
    folded: Vec<i128>,
    /// All values. Empty except for percentiles and distinct counts.
    values: Vec<Vec<i64>>,
}

impl Accumulator {
    fn new(metric: Metric) -> Accumulator {
        Accumulator { metric, counts: Vec::new(), folded: Vec::new(), values: Vec::new() }
    }

    /// Returns the memory in use, without `values`, which are never cached.
    fn heap_bytes(&self) -> usize {
        self.counts.capacity() * size_of::<u64>() + self.folded.capacity() * size_of::<i128>()
    }

    fn resize(&mut self, group_count: usize) {
        self.counts.resize(group_count, 0);
        match self.metric {
            Metric::Count(_) => {}
            Metric::Sum(_) | Metric::Mean(_) => self.folded.resize(group_count, 0),
            Metric::Min(_) => self.folded.resize(group_count, i128::MAX),
            Metric::Max(_) => self.folded.resize(group_count, i128::MIN),
            Metric::Percentile(..) | Metric::Distinct(_) => self.values.resize(group_count, Vec::new()),
        }
    }

    fn add(&mut self, contributions: impl Iterator<Item = Contribution>) {
        let Accumulator { metric, counts, folded, values } = self;
        // The match is outside the loop, and the counts are updated in the same pass as the values.
        let counted = contributions.map(|Contribution { group, count, value }| {
            counts[group as usize] += count;
            (group as usize, value)
        });
        match metric {
            Metric::Count(_) => counted.for_each(drop),
            Metric::Sum(_) | Metric::Mean(_) => counted.for_each(|(group, value)| folded[group] += value),
            Metric::Min(_) => counted.for_each(|(group, value)| folded[group] = folded[group].min(value)),
            Metric::Max(_) => counted.for_each(|(group, value)| folded[group] = folded[group].max(value)),
            Metric::Percentile(..) | Metric::Distinct(_) => {
                counted.for_each(|(group, value)| values[group].push(value as i64))
            }
        }
    }

    /// Returns a group's value of `metric`, which is this accumulator's metric or one that shares the accumulator.
    fn result(&mut self, metric: Metric, group: usize) -> Option<f64> {
        let count = self.counts[group];
        Some(match metric {
            Metric::Count(_) => count as f64,
            Metric::Distinct(_) => {
                self.values[group].sort_unstable();
                self.values[group].chunk_by(|value, next| value == next).count() as f64
            }
            _ if count == 0 => return None,
            Metric::Sum(_) | Metric::Min(_) | Metric::Max(_) => self.folded[group] as f64,
            Metric::Mean(_) => self.folded[group] as f64 / count as f64,
            Metric::Percentile(_, percent) => {
                let rank = (count as usize * usize::from(percent)).div_ceil(100).clamp(1, count as usize);
                let (_, value, _) = self.values[group].select_nth_unstable(rank - 1);
                *value as f64
            }
        })
    }
}
