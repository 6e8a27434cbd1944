//! Groups interval rows in memory, with the same results as the store's aggregations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{ColumnValues, IntervalRow};
use gridscope_store::query::Dimension;

use super::grouping::{Group, Grouping, Measure, RawGroups, Statistic};
use crate::error::Result;

pub fn groups(rows: &[Arc<IntervalRow>], groupings: &[Grouping], measures: &[Measure]) -> Result<RawGroups> {
    let dimensions: Vec<Dimension> = groupings.iter().map(Grouping::dimension).collect::<Result<_>>()?;
    let mut rows_by_key: BTreeMap<Vec<Option<Scalar>>, Vec<&IntervalRow>> = BTreeMap::new();
    for row in rows {
        let key = groupings.iter().zip(&dimensions).map(|(grouping, dimension)| key_part(row, grouping, dimension));
        rows_by_key.entry(key.collect()).or_default().push(row);
    }

    let mut groups = RawGroups::new();
    for (key, rows) in rows_by_key {
        let key = key.into_iter().map(|part| part.map(Scalar::into_owned)).collect();
        let values = measures.iter().map(|measure| compute(measure, &rows)).collect();
        groups.insert(key, Group { count: rows.len() as u64, values });
    }
    Ok(groups)
}

fn key_part<'a>(row: &'a IntervalRow, grouping: &Grouping, dimension: &Dimension) -> Option<Scalar<'a>> {
    match row.value(grouping.column.source)? {
        Scalar::Number(number) => dimension.bucket(number).map(Scalar::Number),
        text => Some(text),
    }
}

/// Computes a measure over a group's rows. A sum, an extreme or a percentile is `None` if no row has the column.
fn compute(measure: &Measure, rows: &[&IntervalRow]) -> Option<f64> {
    let values = rows.iter().filter_map(|row| row.value(measure.column.source));
    let numbers = values.clone().filter_map(|value| value.number());
    Some(match measure.statistic {
        Statistic::Count => values.count() as f64,
        Statistic::Distinct => BTreeSet::from_iter(values).len() as f64,
        Statistic::Sum => numbers.map(i128::from).reduce(|sum, number| sum + number)? as f64,
        Statistic::Min => numbers.min()? as f64,
        Statistic::Max => numbers.max()? as f64,
        Statistic::Percentile(percent) => percentile(numbers.collect(), percent)? as f64,
    })
}

/// Returns a percentile by the nearest-rank method.
fn percentile(mut numbers: Vec<i64>, percent: u8) -> Option<i64> {
    numbers.sort_unstable();
    let rank = (numbers.len() * usize::from(percent)).div_ceil(100).max(1);
    numbers.get(rank - 1).copied()
}
