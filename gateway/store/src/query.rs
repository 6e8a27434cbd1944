//! The questions that every store answers.

use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Kind, Row, Scalar, Table};
use gridscope_schema::time::Watermarks;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// With no parts, everything.
    All(Vec<Filter>),
    /// With no parts, nothing.
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Is(Field, Scalar<'static>),
    /// For a label.
    StartsWith(Field, String),
    /// For a label, whatever its case. The text is in lower case.
    Contains(Field, String),
    /// For a number, with both ends included.
    Between(Field, i64, i64),
    Known(Field),
    /// The jobs with this tag. Tags are in no row, so the gateway puts their jobs here before it asks a store.
    Tagged(String),
}

impl Filter {
    pub const EVERYTHING: Filter = Filter::All(Vec::new());

    pub fn is(field: Field, value: impl Into<Scalar<'static>>) -> Filter {
        Filter::Is(field, value.into())
    }

    pub fn one_of<T: Into<Scalar<'static>>>(field: Field, values: impl IntoIterator<Item = T>) -> Filter {
        Filter::Any(values.into_iter().map(|value| Filter::is(field, value)).collect())
    }

    pub fn contains(field: Field, part: &str) -> Filter {
        Filter::Contains(field, part.to_lowercase())
    }

    /// The attempts that ran on any of these machines, alone or among others.
    pub fn on_hosts(names: &[String]) -> Filter {
        Filter::Any([Field::Host, Field::Hosts].map(|field| Filter::one_of(field, names.iter().cloned())).into())
    }

    /// The rows of the group with these values.
    pub fn in_group(fields: &[Field], values: &Values) -> Filter {
        let same = |(field, value): (&Field, &Option<Scalar<'static>>)| {
            value.clone().map_or_else(|| Filter::Known(*field).negated(), |value| Filter::Is(*field, value))
        };
        Filter::All(fields.iter().zip(values).map(same).collect())
    }

    pub fn in_table(table: Table) -> Filter {
        Filter::is(Field::Table, <&str>::from(table))
    }

    /// The attempts, with what is left of those that are gone.
    pub fn with_usage() -> Filter {
        Filter::Any([Table::Attempts, Table::Usage].map(Filter::in_table).into())
    }

    pub fn in_states(states: impl IntoIterator<Item = State>) -> Filter {
        Filter::one_of(Field::State, states.into_iter().map(<&str>::from))
    }

    pub fn has_role(role: Role) -> Filter {
        Filter::is(Field::Role, <&str>::from(role))
    }

    pub fn flag(field: Field) -> Filter {
        Filter::is(field, 1)
    }

    pub fn negated(self) -> Filter {
        Filter::Not(self.into())
    }

    pub fn and(self, other: Filter) -> Filter {
        match self {
            Filter::All(mut parts) => {
                parts.push(other);
                Filter::All(parts)
            }
            _ => Filter::All(vec![self, other]),
        }
    }

    /// Rows that last into the time from `since` on.
    pub fn lasts_past(since: UnixSeconds) -> Filter {
        Filter::Any(vec![Filter::Between(Field::Until, since, i64::MAX), Filter::Known(Field::Until).negated()])
    }

    /// The parts that have none of their own.
    pub fn leaves(&mut self) -> Vec<&mut Filter> {
        match self {
            Filter::All(parts) | Filter::Any(parts) => parts.iter_mut().flat_map(Filter::leaves).collect(),
            Filter::Not(inner) => inner.leaves(),
            leaf => vec![leaf],
        }
    }

    /// The meaning that each store's own translation has to keep.
    pub fn matches(&self, row: &Row) -> bool {
        match self {
            Filter::All(parts) => parts.iter().all(|part| part.matches(row)),
            Filter::Any(parts) => parts.iter().any(|part| part.matches(row)),
            Filter::Not(inner) => !inner.matches(row),
            Filter::Is(field, Scalar::Text(text)) if field.kind() == Kind::Set => {
                row.set(*field).iter().any(|member| member == text)
            }
            Filter::Contains(field, part) => {
                row.get(*field).is_some_and(|value| value.text().is_some_and(|text| text.to_lowercase().contains(part)))
            }
            Filter::Is(field, value) => row.get(*field).as_ref() == Some(value),
            Filter::StartsWith(field, prefix) => {
                row.get(*field).is_some_and(|value| value.text().is_some_and(|text| text.starts_with(prefix)))
            }
            Filter::Between(field, low, high) => {
                row.get(*field).and_then(|value| value.number()).is_some_and(|number| (*low..=*high).contains(&number))
            }
            Filter::Known(field) => row.get(*field).is_some(),
            Filter::Tagged(_) => false,
        }
    }
}

/// Unknown values come last in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub field: Field,
    pub descending: bool,
}

/// Field values, in the order of the sort or the grouping that they belong to.
pub type Values = Vec<Option<Scalar<'static>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageRequest {
    pub filter: Filter,
    pub sort: Vec<Sort>,
    /// The [`PageRequest::cursor`] of the row before the page.
    pub after: Option<Values>,
    /// How many rows after that to pass over.
    pub skip: usize,
    pub limit: usize,
}

impl PageRequest {
    pub fn first(filter: Filter, sort: &[Sort], limit: usize) -> Self {
        PageRequest { filter, sort: sort.to_vec(), after: None, skip: 0, limit }
    }

    /// The sort, then what makes it total.
    pub fn total_sort(&self) -> impl Iterator<Item = Sort> {
        self.sort.iter().copied().chain([Field::JobNumber, Field::Position].map(Sort::ascending))
    }

    /// Returns the request for the page that follows `page`, or `None` if that was the last.
    pub fn next_after(self, page: &Page) -> Option<PageRequest> {
        let last = page.rows.last().filter(|_| page.has_more)?;
        Some(PageRequest { after: Some(self.cursor(last)), skip: 0, ..self })
    }

    pub fn cursor(&self, row: &Row) -> Values {
        self.total_sort().map(|sort| row.get(sort.field).map(Scalar::into_owned)).collect()
    }
}

impl Sort {
    pub fn ascending(field: Field) -> Sort {
        Sort { field, descending: false }
    }

    pub fn descending(field: Field) -> Sort {
        Sort { field, descending: true }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub rows: Vec<Row>,
    /// All the rows that match, on any page.
    pub total: u64,
    pub has_more: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    Terms(Field),
    /// Buckets of this width, each named by its lowest value.
    Histogram(Field, i64),
    /// Buckets that begin at these rising values, and are named by them. A value below the first is unknown.
    Steps(Field, Arc<[i64]>),
}

impl Dimension {
    pub fn field(&self) -> Field {
        let (Dimension::Terms(field) | Dimension::Histogram(field, _) | Dimension::Steps(field, _)) = self;
        *field
    }

    /// The name of a number's bucket.
    #[inline]
    pub fn bucket(&self, value: i64) -> Option<i64> {
        match self {
            Dimension::Terms(_) => Some(value),
            Dimension::Histogram(_, width) => Some(value.saturating_sub(value.rem_euclid(*width))),
            Dimension::Steps(_, starts) => {
                Some(starts[starts.partition_point(|start| *start <= value).checked_sub(1)?])
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// How many rows have the field.
    Count(Field),
    Sum(Field),
    Min(Field),
    Max(Field),
    Mean(Field),
    /// The least value that this share, in per cent, of the values does not exceed.
    Percentile(Field, u8),
    /// For a number.
    Distinct(Field),
}

impl Metric {
    pub fn field(self) -> Field {
        use Metric::*;
        let (Count(field)
        | Sum(field)
        | Min(field)
        | Max(field)
        | Mean(field)
        | Percentile(field, _)
        | Distinct(field)) = self;
        field
    }
}

/// The most groups that one question may produce. Beyond it the question is refused, never answered in part.
pub const MAX_GROUPS: usize = 2_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregation {
    pub filter: Filter,
    pub group_by: Vec<Dimension>,
    pub metrics: Vec<Metric>,
}

impl Aggregation {
    pub fn new(filter: Filter, terms: &[Field], metrics: &[Metric]) -> Self {
        Aggregation {
            filter,
            group_by: terms.iter().copied().map(Dimension::Terms).collect(),
            metrics: metrics.to_vec(),
        }
    }
}

/// One group. Groups come in the order of their keys, and an empty one is left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    pub key: Values,
    pub count: u64,
    pub metrics: Vec<Option<f64>>,
}

impl Bucket {
    pub fn text(&self, position: usize) -> Option<&str> {
        self.key.get(position)?.as_ref()?.text()
    }

    pub fn number(&self, position: usize) -> Option<i64> {
        self.key.get(position)?.as_ref()?.number()
    }
}

/// Time on machines within a range. An attempt that spans intervals is split between them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UsageRequest {
    pub filter: Filter,
    pub range: Range<UnixSeconds>,
    /// Where each interval after the first begins, in rising order.
    pub boundaries: Vec<UnixSeconds>,
    pub group_by: Vec<Field>,
    pub clocks: Watermarks,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageBucket {
    /// Counted from 0.
    pub interval: usize,
    pub key: Values,
    pub usage: UsageTotals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UsageTotals {
    pub core_seconds: i128,
    pub gpu_seconds: i128,
    /// The CPU time of ended attempts that report one, and their claimed core time.
    pub rated_cpu_millis: i128,
    pub rated_core_seconds: i128,
    /// The part of failed, evicted and cancelled attempts' time whose work a checkpoint saved.
    pub checkpointed_core_seconds: i128,
    pub checkpointed_gpu_seconds: i128,
}

impl std::ops::AddAssign for UsageTotals {
    fn add_assign(&mut self, other: Self) {
        self.core_seconds += other.core_seconds;
        self.gpu_seconds += other.gpu_seconds;
        self.rated_cpu_millis += other.rated_cpu_millis;
        self.rated_core_seconds += other.rated_core_seconds;
        self.checkpointed_core_seconds += other.checkpointed_core_seconds;
        self.checkpointed_gpu_seconds += other.checkpointed_gpu_seconds;
    }
}

impl UsageTotals {
    /// For attempts in a wasted state, the core time that no checkpoint saved.
    pub fn lost_core_seconds(&self) -> i128 {
        self.core_seconds - self.checkpointed_core_seconds
    }

    pub fn cpu_efficiency(&self) -> Option<f64> {
        (self.rated_core_seconds > 0).then(|| self.rated_cpu_millis as f64 / 1000.0 / self.rated_core_seconds as f64)
    }
}
