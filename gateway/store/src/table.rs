//! An aggregation's result by column.
//!
//! A [`Bucket`] owns a copy of each text in its key. For hundreds of thousands of groups, making those copies takes
//! longer than the search. A table has each value once, and a number for it in each group.

use foldhash::HashMap;
use gridscope_schema::field::{Field, Scalar};

use crate::query::{Aggregation, Bucket, Metric, Values};

/// One part of the key of all groups.
#[derive(Clone, Debug, Default)]
pub struct KeyCodes {
    /// Distinct values, in no particular order. Some may be in no group.
    pub values: Values,
    /// For each group, the position of its value in `values`.
    pub codes: Vec<u32>,
}

impl KeyCodes {
    #[inline]
    pub fn value(&self, group: usize) -> Option<&Scalar<'static>> {
        self.values[self.codes[group] as usize].as_ref()
    }
}

/// Returns the position that each key has when the keys are sorted.
pub(crate) fn ranks_of<T: Ord>(keys: impl Iterator<Item = T>) -> Vec<u32> {
    let mut sorted = Vec::from_iter(keys.zip(0u32..));
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    for (rank, (_, position)) in (0..).zip(sorted) {
        ranks[position as usize] = rank;
    }
    ranks
}

/// Replaces each number with the count of the distinct numbers below it.
fn dense_ranks(numbers: &[u64]) -> Vec<u64> {
    let mut distinct = numbers.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    numbers.iter().map(|number| distinct.partition_point(|other| other < number) as u64).collect()
}

/// The groups of an aggregation, in no particular order.
#[derive(Clone, Debug)]
pub struct GroupTable {
    /// The field and the values of each of [`Aggregation::group_by`].
    pub(crate) keys: Vec<(Field, KeyCodes)>,
    /// The number of rows in each group.
    pub counts: Vec<u64>,
    /// Each of [`Aggregation::metrics`], with its value in each group.
    pub(crate) metrics: Vec<(Metric, Vec<Option<f64>>)>,
}

impl GroupTable {
    pub(crate) fn new(
        request: &Aggregation,
        keys: Vec<KeyCodes>,
        counts: Vec<u64>,
        metrics: Vec<Vec<Option<f64>>>,
    ) -> GroupTable {
        GroupTable {
            keys: request.group_by.iter().map(|dimension| dimension.field()).zip(keys).collect(),
            counts,
            metrics: request.metrics.iter().copied().zip(metrics).collect(),
        }
    }

    pub fn from_buckets(request: &Aggregation, buckets: &[Bucket]) -> GroupTable {
        let key_codes = |position: usize| {
            let mut column = KeyCodes::default();
            let mut code_by_value = HashMap::default();
            for value in buckets.iter().map(|bucket| &bucket.key[position]) {
                let code = *code_by_value.entry(value).or_insert_with(|| {
                    column.values.push(value.clone());
                    column.values.len() as u32 - 1
                });
                column.codes.push(code);
            }
            column
        };
        let metric = |position: usize| buckets.iter().map(|bucket| bucket.metrics[position]).collect();
        GroupTable::new(
            request,
            (0..request.group_by.len()).map(key_codes).collect(),
            buckets.iter().map(|bucket| bucket.count).collect(),
            (0..request.metrics.len()).map(metric).collect(),
        )
    }

    /// Returns the keys of a field, if the request has grouped by it.
    pub fn find_key(&self, field: Field) -> Option<&KeyCodes> {
        self.keys.iter().find(|(other, _)| *other == field).map(|(_, key)| key)
    }

    /// Returns the values of a metric, if the request had it.
    pub fn find_metric(&self, metric: Metric) -> Option<&[Option<f64>]> {
        self.metrics.iter().find(|(other, _)| *other == metric).map(|(_, values)| &values[..])
    }

    /// Returns the positions of the groups, sorted by key.
    pub(crate) fn sorted_groups(&self) -> Vec<usize> {
        // Each group gets one number that sorts as its key does. The ranks of the key's parts are the number's digits.
        let mut numbers = vec![0u64; self.counts.len()];
        let mut limit = 1u64;
        for (_, column) in self.keys.iter().filter(|(_, column)| column.values.len() > 1) {
            let base = column.values.len() as u64;
            if limit.checked_mul(base).is_none() {
                numbers = dense_ranks(&numbers);
                limit = numbers.len() as u64;
            }
            limit *= base;
            let ranks = ranks_of(column.values.iter());
            for (number, code) in numbers.iter_mut().zip(&column.codes) {
                *number = *number * base + u64::from(ranks[*code as usize]);
            }
        }
        let mut sorted = Vec::from_iter(numbers.into_iter().zip(0..));
        sorted.sort_unstable();
        sorted.into_iter().map(|(_, group)| group).collect()
    }

    /// Returns the groups, sorted by key.
    pub fn to_buckets(&self) -> Vec<Bucket> {
        let to_bucket = |group: usize| Bucket {
            key: self.keys.iter().map(|(_, column)| column.value(group).cloned()).collect(),
            count: self.counts[group],
            metrics: self.metrics.iter().map(|(_, values)| values[group]).collect(),
        };
        self.sorted_groups().into_iter().map(to_bucket).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::Filter;

    #[test]
    fn groups_are_sorted_although_their_keys_have_more_than_64_bits() {
        let request = Aggregation::new(Filter::EVERYTHING, &[Field::ExitCode; 10], &[]);
        let bucket = |group: i64| {
            // The first parts repeat, so that the last parts decide too.
            let part = |position: i64| if position < 9 { group % 500 * (2 * position + 3) % 499 } else { -group };
            Bucket { key: (0..10).map(|position| Some(part(position).into())).collect(), count: 1, metrics: Vec::new() }
        };
        let mut buckets = Vec::from_iter((0..2000).map(bucket));
        let table = GroupTable::from_buckets(&request, &buckets);
        buckets.sort_by(|one, other| one.key.cmp(&other.key));
        assert_eq!(table.to_buckets(), buckets);
    }
}
