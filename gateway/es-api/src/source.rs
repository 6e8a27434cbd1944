//! Where a search's documents come from. This is the one way from the search API to the store, and it goes through
//! [`QueryContext`], so the caller's scope applies to every count and to every listed value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gridscope_schema::field::{Field, FieldKind, Scalar};
use gridscope_service::query::QueryContext;
use gridscope_store::indexes::{Column, ColumnType, Index, IntervalRow, ValueSource};
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, Metric, Values};
use tokio::task::block_in_place;

use crate::condition::{Condition, Shape};
use crate::hourly;
use crate::problem::{Problem, Result};
use crate::query::MAX_TERMS;

/// Passes over the documents, for one search.
const MAX_PASSES: usize = 300;

/// Some of an index's documents.
#[derive(Clone)]
pub enum Selection {
    Rows(Filter),
    Hours(Vec<Arc<IntervalRow>>),
}

/// One level of grouping.
#[derive(Clone)]
pub struct Split {
    pub column: &'static Column,
    pub by: By,
    /// The key of the documents that lack the column. Without one, they are in no group.
    pub missing: Option<Scalar<'static>>,
}

#[derive(Clone)]
pub enum By {
    Value,
    Width(i64),
    Steps(Arc<[i64]>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Count,
    Sum,
    Min,
    Max,
    Percentile(u8),
    Distinct,
}

pub type Measure = (&'static Column, Statistic);
pub type Key = Vec<Scalar<'static>>;

/// Its figures are in stored units, one for each measure.
pub struct Group {
    pub count: u64,
    pub figures: Vec<Option<f64>>,
}

pub struct Source<'a> {
    pub context: &'a QueryContext,
    pub everything: Selection,
    passes: AtomicUsize,
}

/// Of a column of rows.
pub fn field(column: &Column) -> Field {
    if let ValueSource::Row(field) = column.source { field } else { Field::Timestamp }
}

/// For what needs the column's values, and not only a look-up of one.
pub fn listed_field(column: &Column, purpose: &str) -> Result<Field> {
    Some(field(column))
        .filter(|field| field.kind() != FieldKind::Key && *field != Field::HasPayloads)
        .ok_or_else(|| Problem::unsupported(format!("{purpose} [{}]", column.name)))
}

impl Split {
    /// A boolean that is not stored is false.
    pub fn by_value(column: &'static Column, missing: Option<Scalar<'static>>) -> Split {
        Split {
            column,
            by: By::Value,
            missing: if column.kind == ColumnType::Boolean { Some(0.into()) } else { missing },
        }
    }

    pub fn dimension(&self) -> Result<Dimension> {
        let field = listed_field(self.column, "grouping by")?;
        Ok(match &self.by {
            By::Value => Dimension::Terms(field),
            By::Width(width) => Dimension::Histogram(field, *width),
            By::Steps(starts) => Dimension::Steps(field, starts.clone()),
        })
    }
}

impl<'a> Source<'a> {
    /// An index of hours is computed, and only as far as `query` needs it.
    pub async fn open(context: &'a QueryContext, index: Index, query: &Condition) -> Result<Source<'a>> {
        let everything = match index.row_filter() {
            Some(filter) => Selection::Rows(filter),
            None => Selection::Hours(hourly::rows(context, index, query).await?.into_iter().map(Arc::new).collect()),
        };
        Ok(Source { context, everything, passes: 0.into() })
    }

    fn count_pass(&self) -> Result<()> {
        let problem = || {
            Problem::wrong(format!(
                "the search needs more than {MAX_PASSES} passes: use fewer filters, patterns or levels"
            ))
        };
        (self.passes.fetch_add(1, Relaxed) < MAX_PASSES).then_some(()).ok_or_else(problem)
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

    pub async fn narrow(&self, selection: &Selection, condition: &Condition) -> Result<Selection> {
        Ok(match selection {
            Selection::Rows(within) => Selection::Rows(within.clone().and(self.filter(within, condition).await?)),
            Selection::Hours(rows) => {
                self.count_pass()?;
                Selection::Hours(block_in_place(|| {
                    rows.iter().filter(|row| condition.matches(&***row)).cloned().collect()
                }))
            }
        })
    }

    /// A pattern becomes the list of the values that fit it.
    async fn filter(&self, within: &Filter, condition: &Condition) -> Result<Filter> {
        Ok(match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                let mut filters = Vec::new();
                for part in parts {
                    filters.push(Box::pin(self.filter(within, part)).await?);
                }
                if matches!(condition, Condition::All(_)) { Filter::All(filters) } else { Filter::Any(filters) }
            }
            Condition::Not(inner) => Box::pin(self.filter(within, inner)).await?.negated(),
            Condition::Is(column, Scalar::Text(name)) if field(column) == Field::Host => {
                Filter::on_hosts(&[name.to_string()])
            }
            Condition::Is(column, value) => Filter::Is(field(column), value.clone()),
            Condition::Between(column, low, high) => Filter::Between(field(column), *low, *high),
            Condition::Known(column) if field(column) == Field::HasPayloads => {
                self.context.counted_attempts(&(i64::MIN..i64::MAX)).await?.negated()
            }
            Condition::Known(column) => Filter::Exists(field(column)),
            Condition::Text(column, shape) => {
                let field = listed_field(column, "a pattern or a range on")?;
                if let Shape::Prefix(start) = shape {
                    return Ok(Filter::StartsWith(field, start.clone()));
                }
                let all = self.aggregate(within, vec![Dimension::Terms(field)], Vec::new()).await?;
                let fitting: Vec<&str> =
                    block_in_place(|| all.iter().filter_map(|it| it.text(0)).filter(|text| shape.fits(text)).collect());
                if fitting.len() > MAX_TERMS {
                    return Err(Problem::unsupported(format!(
                        "a pattern that fits more than {MAX_TERMS} values of [{}]",
                        column.name
                    )));
                }
                Filter::one_of(field, fitting)
            }
        })
    }

    pub async fn groups(
        &self,
        selection: &Selection,
        splits: &[Split],
        measures: &[Measure],
    ) -> Result<BTreeMap<Key, Group>> {
        let found = match selection {
            Selection::Rows(filter) => self.groups_of_rows(filter, splits, measures).await?,
            Selection::Hours(rows) => {
                self.count_pass()?;
                block_in_place(|| hourly::groups(rows, splits, measures))?
            }
        };
        let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
        for (key, group) in found {
            let key = key.into_iter().zip(splits).map(|(part, split)| part.or_else(|| split.missing.clone()));
            let Some(key) = key.collect::<Option<Key>>() else { continue };
            match groups.get_mut(&key) {
                Some(known) => known.absorb(group, measures)?,
                None => _ = groups.insert(key, group),
            }
        }
        Ok(groups)
    }

    async fn groups_of_rows(
        &self,
        filter: &Filter,
        splits: &[Split],
        measures: &[Measure],
    ) -> Result<BTreeMap<Values, Group>> {
        let dimensions: Vec<Dimension> = splits.iter().map(Split::dimension).collect::<Result<_>>()?;
        let is_of_texts = |(column, statistic): &Measure| {
            *statistic == Statistic::Distinct && field(column).kind() == FieldKind::Label
        };
        let metric = |measure: &Measure| {
            let field = if field(measure.0) == Field::JobId { Field::JobNumber } else { field(measure.0) };
            match measure.1 {
                Statistic::Distinct if !is_of_texts(measure) => Metric::Distinct(field),
                Statistic::Count | Statistic::Distinct => Metric::Count(field),
                Statistic::Sum => Metric::Sum(field),
                Statistic::Min => Metric::Min(field),
                Statistic::Max => Metric::Max(field),
                Statistic::Percentile(percent) => Metric::Percentile(field, percent),
            }
        };
        let buckets = self.aggregate(filter, dimensions.clone(), measures.iter().map(metric).collect()).await?;
        let group =
            |bucket: &Bucket| (bucket.key.clone(), Group { count: bucket.count, figures: bucket.metrics.clone() });
        let mut groups: BTreeMap<Values, Group> = buckets.iter().map(group).collect();

        // Different texts are counted as one more level of groups.
        for (place, (column, _)) in measures.iter().enumerate().filter(|(_, measure)| is_of_texts(measure)) {
            groups.values_mut().for_each(|group| group.figures[place] = Some(0.0));
            let deeper = [&dimensions[..], &[Dimension::Terms(field(column))]].concat();
            for bucket in self.aggregate(filter, deeper, Vec::new()).await?.iter() {
                if let Some((Some(_), key)) = bucket.key.split_last() {
                    groups
                        .get_mut(key)
                        .and_then(|group| group.figures[place].as_mut())
                        .into_iter()
                        .for_each(|count| *count += 1.0);
                }
            }
        }
        Ok(groups)
    }
}

impl Group {
    /// For a `missing` value that some documents really have.
    fn absorb(&mut self, other: Group, measures: &[Measure]) -> Result<()> {
        self.count += other.count;
        for ((own, other), (_, statistic)) in self.figures.iter_mut().zip(other.figures).zip(measures) {
            let combine: fn(f64, f64) -> f64 = match statistic {
                Statistic::Count | Statistic::Sum => |a, b| a + b,
                Statistic::Min => f64::min,
                Statistic::Max => f64::max,
                Statistic::Percentile(_) | Statistic::Distinct => {
                    return Err(Problem::unsupported(
                        "percentiles or a cardinality under a [missing] value that documents also have",
                    ));
                }
            };
            *own = own.iter().copied().chain(other).reduce(combine);
        }
        Ok(())
    }
}
