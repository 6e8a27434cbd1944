//! The requests that every engine supports, and their results: pages of rows, aggregations and usage.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, FieldKind, Row, Scalar, Table};
use gridscope_schema::time::Watermarks;
use wildmatch::WildMatch;

/// A condition on rows. [`Filter::matches`] defines what each variant means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// Every part matches. With no parts, every row matches.
    All(Vec<Filter>),
    /// At least one part matches. With no parts, no row matches.
    Any(Vec<Filter>),
    Not(Box<Filter>),
    /// The field has this value, or the set has this member.
    Is(Field, Scalar<'static>),
    /// The label starts with this text.
    StartsWith(Field, String),
    /// The label contains this text, ignoring case. The text must be in lower case.
    Contains(Field, String),
    /// The whole label matches this pattern, in which `*` stands for any text and `?` for any character.
    Like(Field, String),
    /// The number lies in this range, with both ends included.
    Between(Field, i64, i64),
    /// The row has a value for the field.
    Exists(Field),
    /// The job has this tag. Rows hold no tags, so the gateway replaces this variant with job ids before it queries.
    Tagged(String),
}

impl Filter {
    pub const EVERYTHING: Filter = Filter::All(Vec::new());
    pub const NOTHING: Filter = Filter::Any(Vec::new());

    pub fn is(field: Field, value: impl Into<Scalar<'static>>) -> Filter {
        Filter::Is(field, value.into())
    }

    pub fn one_of<T: Into<Scalar<'static>>>(field: Field, values: impl IntoIterator<Item = T>) -> Filter {
        Filter::Any(values.into_iter().map(|value| Filter::is(field, value)).collect())
    }

    pub fn contains(field: Field, part: &str) -> Filter {
        Filter::Contains(field, part.to_lowercase())
    }

    /// Matches the attempts that ran on any of these hosts, including attempts that ran on several hosts.
    pub fn on_hosts(names: &[String]) -> Filter {
        let on_single_host = Filter::one_of(Field::Host, names.iter().cloned());
        let on_several_hosts = Filter::one_of(Field::Hosts, names.iter().cloned());
        Filter::Any(vec![on_single_host, on_several_hosts])
    }

    /// Matches the rows of the group whose key is `key`, in a result that is grouped by `fields`.
    pub fn in_group(fields: &[Field], key: &Values) -> Filter {
        let conditions = fields.iter().zip(key).map(|(&field, value)| match value {
            Some(value) => Filter::Is(field, value.clone()),
            None => Filter::Exists(field).negated(),
        });
        Filter::All(conditions.collect())
    }

    pub fn in_table(table: Table) -> Filter {
        Filter::is(Field::Table, <&str>::from(table))
    }

    /// Matches the attempts, and the usage records of attempts that have expired or been erased.
    pub fn in_usage_tables() -> Filter {
        Filter::Any(vec![Filter::in_table(Table::Attempts), Filter::in_table(Table::Usage)])
    }

    pub fn in_states(states: impl IntoIterator<Item = State>) -> Filter {
        Filter::one_of(Field::State, states.into_iter().map(<&str>::from))
    }

    pub fn has_role(role: Role) -> Filter {
        Filter::is(Field::Role, <&str>::from(role))
    }

    /// Matches the rows in which a flag is set.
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

    /// Matches the rows that ended at or after `since`, or that have not ended.
    pub fn active_since(since: UnixSeconds) -> Filter {
        Filter::Any(vec![Filter::Between(Field::Until, since, i64::MAX), Filter::Exists(Field::Until).negated()])
    }

    /// Returns the conditions inside all `All`, `Any` and `Not` variants, for a caller to rewrite.
    pub fn leaves_mut(&mut self) -> Vec<&mut Filter> {
        match self {
            Filter::All(parts) | Filter::Any(parts) => parts.iter_mut().flat_map(Filter::leaves_mut).collect(),
            Filter::Not(inner) => inner.leaves_mut(),
            leaf => vec![leaf],
        }
    }

    /// Whether a row matches. Every engine's translation of a filter must agree with this function.
    pub fn matches(&self, row: &Row) -> bool {
        match self {
            Filter::All(parts) => parts.iter().all(|part| part.matches(row)),
            Filter::Any(parts) => parts.iter().any(|part| part.matches(row)),
            Filter::Not(inner) => !inner.matches(row),
            Filter::Is(field, Scalar::Text(text)) if field.kind() == FieldKind::Set => {
                row.set_values(*field).iter().any(|member| member == text)
            }
            Filter::Tagged(_) => false,
            condition => condition.field().is_some_and(|field| condition.accepts(row.get(field).as_ref())),
        }
    }

    /// Returns the field of a condition on a single field.
    pub(crate) fn field(&self) -> Option<Field> {
        match self {
            Filter::Is(field, _)
            | Filter::StartsWith(field, _)
            | Filter::Contains(field, _)
            | Filter::Like(field, _)
            | Filter::Between(field, ..)
            | Filter::Exists(field) => Some(*field),
            Filter::All(_) | Filter::Any(_) | Filter::Not(_) | Filter::Tagged(_) => None,
        }
    }

    /// Whether a condition on a single field accepts this value of the field.
    pub(crate) fn accepts(&self, value: Option<&Scalar>) -> bool {
        match (self, value) {
            (Filter::Is(_, wanted), Some(value)) => wanted == value,
            (Filter::StartsWith(_, prefix), Some(Scalar::Text(text))) => text.starts_with(prefix),
            (Filter::Contains(_, part), Some(Scalar::Text(text))) => contains_ignoring_case(text.as_bytes(), part),
            (Filter::Like(_, pattern), Some(Scalar::Text(text))) => WildMatch::new(pattern).matches(text),
            (Filter::Between(_, low, high), Some(Scalar::Number(number))) => (low..=high).contains(&number),
            (Filter::Exists(_), Some(_)) => true,
            _ => false,
        }
    }
}

/// Whether a text contains `part`, which is in lower case. A search tests millions of names, so ASCII is not copied.
#[inline]
pub(crate) fn contains_ignoring_case(text: &[u8], part: &str) -> bool {
    match part.as_bytes() {
        [first, rest @ ..] if text.is_ascii() => text
            .windows(part.len())
            .any(|window| window[0].to_ascii_lowercase() == *first && window[1..].eq_ignore_ascii_case(rest)),
        _ => String::from_utf8_lossy(text).to_lowercase().contains(part),
    }
}

/// One field to sort by. Unknown values come last in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub field: Field,
    pub descending: bool,
}

impl Sort {
    pub fn ascending(field: Field) -> Sort {
        Sort { field, descending: false }
    }

    pub fn descending(field: Field) -> Sort {
        Sort { field, descending: true }
    }

    /// Compares two values of the field in this order.
    pub fn compare(self, left: &Option<Scalar>, right: &Option<Scalar>) -> Ordering {
        match (left, right) {
            (Some(left), Some(right)) if self.descending => right.cmp(left),
            (Some(left), Some(right)) => left.cmp(right),
            _ => left.is_none().cmp(&right.is_none()),
        }
    }
}

/// Field values, in the order of the sort or the grouping that they belong to.
pub type Values = Vec<Option<Scalar<'static>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageRequest {
    pub filter: Filter,
    pub sort: Vec<Sort>,
    /// The [`PageRequest::cursor`] of the row before the page.
    pub after: Option<Values>,
    /// The number of rows to skip after the cursor.
    pub skip: usize,
    pub limit: usize,
}

impl PageRequest {
    /// Returns the request for the first page.
    pub fn first(filter: Filter, sort: &[Sort], limit: usize) -> Self {
        PageRequest { filter, sort: sort.to_vec(), after: None, skip: 0, limit }
    }

    /// Returns the requested sort, followed by the fields that break every tie.
    pub fn total_sort(&self) -> impl Iterator<Item = Sort> {
        self.sort.iter().copied().chain([Field::JobNumber, Field::Position].map(Sort::ascending))
    }

    /// Returns the request for the rows that follow `rows`, which are this request's. `None` if they are too few to
    /// have any successor.
    pub fn next_after(self, rows: &[Row]) -> Option<PageRequest> {
        let last = rows.last().filter(|_| rows.len() == self.limit)?;
        Some(PageRequest { after: Some(self.cursor(last)), skip: 0, ..self })
    }

    /// Returns the value of [`PageRequest::after`] for the page that starts after `row`.
    pub fn cursor(&self, row: &Row) -> Values {
        self.total_sort().map(|sort| row.get(sort.field).map(Scalar::into_owned)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub rows: Vec<Row>,
    /// The number of matching rows on all pages.
    pub total: u64,
    pub has_more: bool,
}

/// One field to group by, and how its values are divided into buckets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// One bucket for each value.
    Terms(Field),
    /// Buckets of this width, with each bucket's lowest value as its key.
    Histogram(Field, i64),
    /// Buckets that start at these ascending values, which are their keys. A lower value counts as unknown.
    Steps(Field, Arc<[i64]>),
}

impl Dimension {
    pub fn field(&self) -> Field {
        let (Dimension::Terms(field) | Dimension::Histogram(field, _) | Dimension::Steps(field, _)) = self;
        *field
    }

    /// Returns the key of the bucket that holds `value`.
    #[inline]
    pub fn bucket(&self, value: i64) -> Option<i64> {
        match self {
            Dimension::Terms(_) => Some(value),
            Dimension::Histogram(_, width) => Some(value.saturating_sub(value.rem_euclid(*width))),
            Dimension::Steps(_, starts) => {
                let starts_reached = starts.partition_point(|start| *start <= value);
                Some(starts[starts_reached.checked_sub(1)?])
            }
        }
    }
}

/// A statistic over the rows of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    /// The number of rows that have a value for the field.
    Count(Field),
    Sum(Field),
    Min(Field),
    Max(Field),
    Mean(Field),
    /// The nearest-rank percentile: the smallest value that this percentage of the values does not exceed.
    Percentile(Field, u8),
    /// The number of distinct values of a numeric field.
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

    /// Whether computing the metric takes each single value. The other metrics can be computed as the rows are read.
    pub fn needs_all_values(self) -> bool {
        matches!(self, Metric::Percentile(..) | Metric::Distinct(_))
    }
}

/// The maximum number of groups in one result. A query with more groups is refused, and never gets a partial result.
pub const MAX_GROUPS: usize = 2_000_000;

/// A request for counts and statistics by group. [`group_type!`](crate::group_type) builds it with a typed result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregation {
    pub filter: Filter,
    pub group_by: Vec<Dimension>,
    pub metrics: Vec<Metric>,
}

impl Aggregation {
    /// Returns the aggregation that counts the matching rows.
    pub fn count(filter: Filter) -> Self {
        Aggregation::new(filter, &[], &[])
    }

    /// Returns the aggregation that groups by the values of the fields in `terms`.
    pub fn new(filter: Filter, terms: &[Field], metrics: &[Metric]) -> Self {
        Aggregation {
            filter,
            group_by: terms.iter().copied().map(Dimension::Terms).collect(),
            metrics: metrics.to_vec(),
        }
    }
}

/// One group in an aggregation's result. Groups are sorted by key, and groups without rows are left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    pub key: Values,
    /// The number of rows.
    pub count: u64,
    /// The value of each of [`Aggregation::metrics`].
    pub metrics: Vec<Option<f64>>,
}

/// A request for the time on machines within a range. An attempt that spans several intervals is split between them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UsageRequest {
    pub filter: Filter,
    pub range: Range<UnixSeconds>,
    /// The start of each interval after the first, in ascending order.
    pub boundaries: Vec<UnixSeconds>,
    pub group_by: Vec<Field>,
    /// An open attempt counts up to its scheduler's watermark.
    pub watermarks: Watermarks,
}

/// The usage of one group in one interval.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageBucket {
    /// The interval's number, from 0.
    pub interval: usize,
    pub key: Values,
    pub usage: UsageTotals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UsageTotals {
    pub core_seconds: i128,
    pub gpu_seconds: i128,
    /// The CPU time of the rated attempts, which are the ended attempts that report a CPU time.
    pub rated_cpu_millis: i128,
    /// The claimed core time of the rated attempts.
    pub rated_core_seconds: i128,
    /// The core time of failed, evicted and cancelled attempts whose work was saved by a checkpoint.
    pub checkpointed_core_seconds: i128,
    pub checkpointed_gpu_seconds: i128,
    /// Slurm's billing units times seconds.
    pub billing_seconds: i128,
    /// The claimed core time of the attempts whose billing units are known.
    pub billed_core_seconds: i128,
    /// The measured energy. Each attempt's energy is spread evenly over its run.
    pub energy_joules: i128,
    /// The claimed core time of the attempts whose energy was measured.
    pub metered_core_seconds: i128,
}

impl std::ops::AddAssign for UsageTotals {
    fn add_assign(&mut self, other: Self) {
        self.core_seconds += other.core_seconds;
        self.gpu_seconds += other.gpu_seconds;
        self.rated_cpu_millis += other.rated_cpu_millis;
        self.rated_core_seconds += other.rated_core_seconds;
        self.checkpointed_core_seconds += other.checkpointed_core_seconds;
        self.checkpointed_gpu_seconds += other.checkpointed_gpu_seconds;
        self.billing_seconds += other.billing_seconds;
        self.billed_core_seconds += other.billed_core_seconds;
        self.energy_joules += other.energy_joules;
        self.metered_core_seconds += other.metered_core_seconds;
    }
}

impl UsageTotals {
    pub const AMOUNT_COUNT: usize = 10;

    /// Returns the amounts in the order of the fields. Summaries and the cluster's script use that order.
    pub fn to_array(self) -> [i128; Self::AMOUNT_COUNT] {
        [
            self.core_seconds,
            self.gpu_seconds,
            self.rated_cpu_millis,
            self.rated_core_seconds,
            self.checkpointed_core_seconds,
            self.checkpointed_gpu_seconds,
            self.billing_seconds,
            self.billed_core_seconds,
            self.energy_joules,
            self.metered_core_seconds,
        ]
    }

    pub fn from_array(amounts: [i128; Self::AMOUNT_COUNT]) -> UsageTotals {
        let [
            core_seconds,
            gpu_seconds,
            rated_cpu_millis,
            rated_core_seconds,
            checkpointed_core_seconds,
            checkpointed_gpu_seconds,
            billing_seconds,
            billed_core_seconds,
            energy_joules,
            metered_core_seconds,
        ] = amounts;
        UsageTotals {
            core_seconds,
            gpu_seconds,
            rated_cpu_millis,
            rated_core_seconds,
            checkpointed_core_seconds,
            checkpointed_gpu_seconds,
            billing_seconds,
            billed_core_seconds,
            energy_joules,
            metered_core_seconds,
        }
    }

    /// Returns the core time that no checkpoint saved. This is meaningful only for attempts in a wasted state.
    pub fn lost_core_seconds(&self) -> i128 {
        self.core_seconds - self.checkpointed_core_seconds
    }

    /// Returns the rated attempts' CPU time as a fraction of their claimed core time.
    pub fn cpu_efficiency(&self) -> Option<f64> {
        (self.rated_core_seconds > 0).then(|| self.rated_cpu_millis as f64 / 1000.0 / self.rated_core_seconds as f64)
    }
}
