//! Exact counts and statistics by group.

use super::grouping::Grouping;
use super::matching::matching_rows;
use super::row_set::{BLOCK_ROWS, RowSet};
use super::segments::{Segment, Segments};
use crate::error::Result;
use crate::query::{Aggregation, Metric};
use crate::table::GroupTable;

pub fn aggregate(segments: &Segments, request: &Aggregation) -> Result<GroupTable> {
    let plan = MetricPlan::new(&request.metrics);
    let is_plain_count = request.group_by.is_empty() && request.metrics.is_empty();
    let mut grouping = Grouping::new(request.group_by.clone());
    let mut totals = GroupTotals::new(&plan.accumulated);
    for segment in segments.iter() {
        let Some(rows) = matching_rows(segment, &request.filter)? else { continue };
        if is_plain_count {
            totals.resize(1);
            totals.row_counts[0] += rows.count() as u64;
        } else {
            totals.add_rows(&mut grouping, segment, &rows)?;
        }
    }

    segments.limits.check_cancelled()?;
    let groups: Vec<usize> = (0..totals.row_counts.len()).filter(|group| totals.row_counts[*group] > 0).collect();
    let mut metrics = Vec::new();
    for (metric, position) in request.metrics.iter().zip(plan.accumulator_of_metric) {
        segments.limits.check_cancelled()?;
        metrics.push(groups.iter().map(|group| totals.accumulators[position].result(*metric, *group)).collect());
    }
    let counts = groups.iter().map(|group| totals.row_counts[*group]).collect();
    Ok(GroupTable::new(request, grouping.into_keys().into_columns(&groups), counts, metrics))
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
struct GroupTotals {
    row_counts: Vec<u64>,
    accumulators: Vec<Accumulator>,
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

    fn add_rows(&mut self, grouping: &mut Grouping, segment: Segment, rows: &RowSet) -> Result<()> {
        let columns = segment.columns(self.accumulators.iter().map(|accumulator| accumulator.metric.field()), rows)?;
        let mut values = [None; BLOCK_ROWS];
        grouping.for_each_block(segment, rows, |block, groups, group_count| {
            self.resize(group_count);
            groups.iter().for_each(|group| self.row_counts[*group as usize] += 1);
            for (column, accumulator) in columns.iter().zip(&mut self.accumulators) {
                column.read(block, &mut values);
                accumulator.add(groups.iter().zip(&values).filter_map(|(group, value)| Some((*group, (*value)?))));
            }
            Ok(())
        })
    }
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

    /// Adds values, each with its group.
    fn add(&mut self, grouped_values: impl Iterator<Item = (u32, i64)>) {
        let Accumulator { metric, counts, folded, values } = self;
        // The match is outside the loop, and the counts are updated in the same pass as the values.
        let counted = grouped_values.map(|(group, value)| {
            counts[group as usize] += 1;
            (group as usize, i128::from(value))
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
