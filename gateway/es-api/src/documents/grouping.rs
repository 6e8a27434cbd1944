//! How documents are grouped, and what is computed for each group.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use gridscope_schema::field::Scalar;
use gridscope_store::indexes::{Column, ColumnType};
use gridscope_store::query::{Dimension, Values};

use crate::error::{EsError, Result};
use crate::indexes;

/// One level of grouping, by one column.
#[derive(Clone)]
pub struct Grouping {
    pub column: &'static Column,
    pub bucketing: Bucketing,
    /// The key for the documents that lack the column. If this is `None`, such documents are in no group.
    pub missing: Option<Scalar<'static>>,
}

/// How a column's values are divided into groups.
#[derive(Clone)]
pub enum Bucketing {
    /// One group for each value.
    Terms,
    /// Ranges of this width, in stored units.
    Width(i64),
    /// Ranges that start at these stored values.
    Steps(Arc<[i64]>),
}

impl Grouping {
    /// Returns the grouping with one group for each value. An absent boolean counts as false, whatever `missing` is.
    pub fn by_value(column: &'static Column, missing: Option<Scalar<'static>>) -> Grouping {
        let missing = if column.kind == ColumnType::Boolean { Some(0.into()) } else { missing };
        Grouping { column, bucketing: Bucketing::Terms, missing }
    }

    pub(super) fn dimension(&self) -> Result<Dimension> {
        let field = indexes::aggregatable_field(self.column, "grouping by")?;
        Ok(match &self.bucketing {
            Bucketing::Terms => Dimension::Terms(field),
            Bucketing::Width(width) => Dimension::Histogram(field, *width),
            Bucketing::Steps(starts) => Dimension::Steps(field, starts.clone()),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    /// The number of documents that have the column.
    Count,
    Sum,
    Min,
    Max,
    Percentile(u8),
    /// The number of distinct values.
    Distinct,
}

/// One statistic of one column, to be computed for each group.
#[derive(Clone, Copy)]
pub struct Measure {
    pub column: &'static Column,
    pub statistic: Statistic,
}

/// A group's value for each [`Grouping`], from the outermost to the innermost.
pub type GroupKey = Vec<Scalar<'static>>;
pub type Groups = BTreeMap<GroupKey, Group>;
/// Groups whose keys have `None` for each column that their documents lack.
pub(super) type RawGroups = BTreeMap<Values, Group>;

pub struct Group {
    /// The number of documents.
    pub count: u64,
    /// The value of each requested [`Measure`], in the same order and in stored units.
    pub values: Vec<Option<f64>>,
}

impl Group {
    fn merge(&mut self, other: Group, measures: &[Measure]) -> Result<()> {
        self.count += other.count;
        for ((value, other_value), measure) in self.values.iter_mut().zip(other.values).zip(measures) {
            let combine: fn(f64, f64) -> f64 = match measure.statistic {
                Statistic::Count | Statistic::Sum => |left, right| left + right,
                Statistic::Min => f64::min,
                Statistic::Max => f64::max,
                Statistic::Percentile(_) | Statistic::Distinct => {
                    return Err(EsError::unsupported(
                        "percentiles or a cardinality under a [missing] value that documents also have",
                    ));
                }
            };
            *value = match (*value, other_value) {
                (Some(left), Some(right)) => Some(combine(left, right)),
                (left, right) => left.or(right),
            };
        }
        Ok(())
    }
}

/// Replaces each absent part of a key with its grouping's `missing` value, and drops the group if there is no such
/// value. If other documents really have the `missing` value, the two groups are merged.
pub(super) fn fill_missing_keys(raw_groups: RawGroups, groupings: &[Grouping], measures: &[Measure]) -> Result<Groups> {
    let mut groups = Groups::new();
    for (raw_key, group) in raw_groups {
        let parts =
            raw_key.into_iter().zip(groupings).map(|(part, grouping)| part.or_else(|| grouping.missing.clone()));
        let Some(key) = parts.collect::<Option<GroupKey>>() else { continue };
        match groups.entry(key) {
            Entry::Occupied(mut entry) => entry.get_mut().merge(group, measures)?,
            Entry::Vacant(entry) => {
                entry.insert(group);
            }
        }
    }
    Ok(groups)
}
