//! Exact counts and statistics by group.

use super::columns::{Segment, Snapshot};
use super::groups::Grouping;
use super::rows::{BLOCK, Rows};
use super::{matching, subtotals};
use crate::Result;
use crate::query::{Aggregation, Bucket, Metric};

/// One metric, by group.
struct Tallies {
    metric: Metric,
    /// Of the rows that have the field.
    counts: Vec<u64>,
    /// The sum, the least or the greatest. A metric that needs none has none.
    folded: Vec<i128>,
    /// Only for percentiles and distinct counts.
    values: Vec<Vec<i64>>,
}

fn needs_values(metric: &Metric) -> bool {
    matches!(metric, Metric::Percentile(..) | Metric::Distinct(_))
}

impl Tallies {
    fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
        match self.metric {
            Metric::Count(_) => {}
            Metric::Sum(_) | Metric::Mean(_) => self.folded.resize(groups, 0),
            Metric::Min(_) => self.folded.resize(groups, i128::MAX),
            Metric::Max(_) => self.folded.resize(groups, i128::MIN),
            Metric::Percentile(..) | Metric::Distinct(_) => self.values.resize(groups, Vec::new()),
        }
    }

    /// Takes groups, each with a number of rows and what they fold to. For the values, that number has to be one.
    fn add(&mut self, parts: impl Iterator<Item = (u32, u64, i128)>) {
        let Tallies { metric, counts, folded, values } = self;
        let parts = parts.map(|(group, count, value)| {
            counts[group as usize] += count;
            (group as usize, value)
        });
        match metric {
            Metric::Count(_) => parts.for_each(drop),
            Metric::Sum(_) | Metric::Mean(_) => parts.for_each(|(group, value)| folded[group] += value),
            Metric::Min(_) => parts.for_each(|(group, value)| folded[group] = folded[group].min(value)),
            Metric::Max(_) => parts.for_each(|(group, value)| folded[group] = folded[group].max(value)),
            Metric::Percentile(..) | Metric::Distinct(_) => parts.for_each(|(group, it)| values[group].push(it as i64)),
        }
    }

    fn result(&mut self, metric: Metric, group: usize) -> Option<f64> {
        let count = self.counts[group];
        Some(match metric {
            Metric::Count(_) => count as f64,
            Metric::Distinct(_) => {
                self.values[group].sort_unstable();
                self.values[group].chunk_by(|a, b| a == b).count() as f64
            }
            _ if count == 0 => return None,
            Metric::Sum(_) | Metric::Min(_) | Metric::Max(_) => self.folded[group] as f64,
            Metric::Mean(_) => self.folded[group] as f64 / count as f64,
            Metric::Percentile(_, percent) => {
                let rank = (count as usize * usize::from(percent)).div_ceil(100).clamp(1, count as usize);
                *self.values[group].select_nth_unstable(rank - 1).1 as f64
            }
        })
    }
}

/// By group.
pub struct Totals {
    counts: Vec<u64>,
    metrics: Vec<Tallies>,
}

impl subtotals::Totals for Totals {
    fn bytes(&self) -> usize {
        let of_metric =
            |it: &Tallies| it.counts.capacity() * size_of::<u64>() + it.folded.capacity() * size_of::<i128>();
        self.counts.capacity() * size_of::<u64>() + self.metrics.iter().map(of_metric).sum::<usize>()
    }
}

impl Totals {
    fn of(metrics: &[Metric]) -> Totals {
        let empty = |metric: &Metric| Tallies { metric: *metric, counts: vec![], folded: vec![], values: vec![] };
        Totals { counts: Vec::new(), metrics: metrics.iter().map(empty).collect() }
    }

    fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
        self.metrics.iter_mut().for_each(|tallies| tallies.resize(groups));
    }

    fn add_rows(&mut self, grouping: &mut Grouping, segment: Segment, rows: &Rows) -> Result<()> {
        let columns = segment.columns(self.metrics.iter().map(|it| it.metric.field()), rows)?;
        let mut values = [None; BLOCK];
        grouping.visit(segment, rows, |block, groups, size| {
            self.resize(size);
            groups.iter().for_each(|group| self.counts[*group as usize] += 1);
            for (column, tallies) in columns.iter().zip(&mut self.metrics) {
                column.read(block, &mut values);
                tallies.add(groups.iter().zip(&values).filter_map(|(group, it)| Some((*group, 1, (*it)?.into()))));
            }
            Ok(())
        })
    }

    fn shrunk(mut self) -> Totals {
        self.counts.shrink_to_fit();
        for tallies in &mut self.metrics {
            tallies.counts.shrink_to_fit();
            tallies.folded.shrink_to_fit();
        }
        self
    }

    /// `numbers` has our number for each of their groups.
    fn merge(&mut self, other: &Totals, numbers: &[Option<u32>], size: usize) {
        self.resize(size);
        let pairs = || numbers.iter().enumerate().filter_map(|(theirs, own)| Some((theirs, (*own)?)));
        pairs().for_each(|(theirs, own)| self.counts[own as usize] += other.counts[theirs]);
        for (tallies, other) in self.metrics.iter_mut().zip(&other.metrics) {
            let folded = |group: usize| other.folded.get(group).copied().unwrap_or(0);
            tallies.add(pairs().map(|(theirs, own)| (own, other.counts[theirs], folded(theirs))));
        }
    }
}

pub fn aggregate(snapshot: &Snapshot, Aggregation { filter, group_by, metrics }: &Aggregation) -> Result<Vec<Bucket>> {
    // Percentiles of one field share its values.
    let mut distinct = Vec::new();
    let mut place = |metric: &Metric| {
        let shares = |other: &Metric| {
            other == metric || (needs_values(other) && needs_values(metric) && other.field() == metric.field())
        };
        distinct.iter().position(shares).unwrap_or_else(|| {
            distinct.push(*metric);
            distinct.len() - 1
        })
    };
    let places = Vec::from_iter(metrics.iter().map(|metric| (place(metric), *metric)));
    let (mut grouping, mut totals) = (Grouping::by(group_by.clone()), Totals::of(&distinct));
    for segment in snapshot.segments() {
        let Some(rows) = matching::rows(segment, filter)? else { continue };
        if group_by.is_empty() && metrics.is_empty() {
            totals.resize(1);
            totals.counts[0] += rows.count() as u64;
        } else if metrics.iter().any(needs_values) || !subtotals::are_worth_it(segment, &rows, &grouping) {
            totals.add_rows(&mut grouping, segment, &rows)?;
        } else {
            let add_up = |grouping: &mut Grouping| {
                let mut own = Totals::of(&distinct);
                own.add_rows(grouping, segment, &rows).map(|()| own.shrunk())
            };
            let merge = |other: &Totals, numbers: &[Option<u32>], size| {
                totals.merge(other, numbers, size);
                Ok(())
            };
            snapshot.kept.aggregates.merge_into(&mut grouping, (segment, &rows, distinct.clone()), add_up, merge)?;
        }
    }
    snapshot.limits.check_wanted()?;
    let keys = grouping.into_keys();
    snapshot.limits.check_wanted()?;
    let mut groups = Vec::from_iter((0..totals.counts.len()).filter(|group| totals.counts[*group] > 0));
    groups.sort_unstable_by_key(|group| keys.ranks[*group]);
    let mut buckets = Vec::with_capacity(groups.len());
    for group in groups {
        snapshot.limits.check_wanted()?;
        buckets.push(Bucket {
            key: keys.of(group as u32),
            metrics: places.iter().map(|(place, metric)| totals.metrics[*place].result(*metric, group)).collect(),
            count: totals.counts[group],
        });
    }
    Ok(buckets)
}
