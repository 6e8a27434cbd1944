//! Typed results for aggregations.
//!
//! [`group_type!`](crate::group_type) declares an aggregation and the struct for its groups together, so that the two
//! cannot disagree and no result is read by position.

use std::marker::PhantomData;
use std::sync::Arc;

use gridscope_schema::attempt::State;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::{Role, TaskKind};
#[doc(hidden)]
pub use gridscope_schema::field::{Field, Scalar};

use crate::error::Result;
use crate::jobs::JobQueries;
use crate::query::{Aggregation, Bucket};
use crate::scope::Scope;
use crate::table::GroupTable;

/// Declares a struct for the groups of an aggregation, and its function `query`, which builds that aggregation.
///
/// ```text
/// group_type! {
///     /// The attempts of one site in one hour.
///     struct SiteHour<'a>(width: i64) {
///         by { site: Option<&'a str> = Site, hour: Option<i64> = Timestamp.Histogram(width) }
///         metrics { failed: u64 = Sum(Failed) }
///     }
/// }
///
/// for group in context.aggregate(SiteHour::query(filter, 3600)).await?.iter() { /* group.site, group.count */ }
/// ```
///
/// The parameters in parentheses are optional. Every such struct also has `count`, the group's number of rows.
/// [`FromKey`] and [`FromMetric`] list the types that a field can have. Groups are sorted by key.
#[macro_export]
macro_rules! group_type {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident<$life:lifetime> $(($($parameter:ident: $parameter_type:ty),*))? {
            $(by { $($(#[$key_meta:meta])* $key:ident: $key_type:ty = $field:ident $(.$split:ident($by:expr))?),* $(,)? })?
            $(metrics {
                $($(#[$metric_meta:meta])* $metric:ident: $metric_type:ty = $function:ident($of:ident $(, $rank:expr)?)),*
                $(,)?
            })?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[allow(dead_code, reason = "a query need not read `count` and every field that it groups by")]
        $visibility struct $name<$life> {
            $($($(#[$key_meta])* pub $key: $key_type,)*)?
            $($($(#[$metric_meta])* pub $metric: $metric_type,)*)?
            pub count: u64,
            texts: ::std::marker::PhantomData<&$life str>,
        }

        impl<$life> $name<$life> {
            pub fn query(
                filter: $crate::query::Filter $($(, $parameter: $parameter_type)*)?
            ) -> $crate::groups::GroupQuery<Self> {
                $crate::groups::GroupQuery::new($crate::query::Aggregation {
                    filter,
                    group_by: vec![$($($crate::group_type!(@dimension $field $($split $by)?)),*)?],
                    metrics: vec![$($($crate::query::Metric::$function($crate::groups::Field::$of $(, $rank)?)),*)?],
                })
            }
        }

        impl<$life> $crate::groups::GroupType for $name<$life> {
            type Group<'result> = $name<'result>;

            #[allow(unused_mut, unused_variables, reason = "a query may have no keys or no metrics")]
            fn read<'result>(
                mut keys: impl Iterator<Item = Option<&'result $crate::groups::Scalar<'static>>>,
                mut metrics: impl Iterator<Item = Option<f64>>,
                count: u64,
            ) -> $name<'result> {
                $name {
                    $($($key: $crate::groups::FromKey::from_key(keys.next().flatten()),)*)?
                    $($($metric: $crate::groups::FromMetric::from_metric(metrics.next().flatten()),)*)?
                    count,
                    texts: ::std::marker::PhantomData,
                }
            }
        }
    };
    (@dimension $field:ident) => {
        $crate::query::Dimension::Terms($crate::groups::Field::$field)
    };
    (@dimension $field:ident $split:ident $by:expr) => {
        $crate::query::Dimension::$split($crate::groups::Field::$field, $by)
    };
}

/// Implemented by [`group_type!`](crate::group_type).
pub trait GroupType {
    type Group<'result>;

    fn read<'result>(
        keys: impl Iterator<Item = Option<&'result Scalar<'static>>>,
        metrics: impl Iterator<Item = Option<f64>>,
        count: u64,
    ) -> Self::Group<'result>;

    fn from_bucket(bucket: &Bucket) -> Self::Group<'_> {
        Self::read(bucket.key.iter().map(Option::as_ref), bucket.metrics.iter().copied(), bucket.count)
    }
}

/// An aggregation whose groups are of type `G`.
pub struct GroupQuery<G> {
    pub aggregation: Aggregation,
    group_type: PhantomData<fn() -> G>,
}

impl<G> GroupQuery<G> {
    #[doc(hidden)]
    pub fn new(aggregation: Aggregation) -> Self {
        GroupQuery { aggregation, group_type: PhantomData }
    }

    /// Runs the query on a store, with no cache.
    pub async fn run(self, store: &dyn JobQueries, scope: &Scope) -> Result<Groups<G>> {
        Ok(Groups::new(store.aggregate(scope, self.aggregation).await?.into()))
    }
}

/// The result of a [`GroupQuery`]. Its groups borrow their text from it.
pub struct Groups<G> {
    buckets: Arc<Vec<Bucket>>,
    group_type: PhantomData<fn() -> G>,
}

impl<G> Groups<G> {
    /// `buckets` are the result of a `GroupQuery<G>`.
    pub fn new(buckets: Arc<Vec<Bucket>>) -> Self {
        Groups { buckets, group_type: PhantomData }
    }
}

impl<G: GroupType> Groups<G> {
    pub fn iter(&self) -> impl Iterator<Item = G::Group<'_>> + Clone + Send {
        self.buckets.iter().map(G::from_bucket)
    }

    pub fn first(&self) -> Option<G::Group<'_>> {
        self.buckets.first().map(G::from_bucket)
    }

    pub fn to_vec(&self) -> Vec<G::Group<'_>> {
        self.iter().collect()
    }
}

/// Like [`Groups`], for a query with very many groups.
pub struct TableGroups<G> {
    table: Arc<GroupTable>,
    group_type: PhantomData<fn() -> G>,
}

impl<G: GroupType> TableGroups<G> {
    /// `table` is the result of a `GroupQuery<G>`.
    pub fn new(table: Arc<GroupTable>) -> Self {
        TableGroups { table, group_type: PhantomData }
    }

    pub fn iter(&self) -> impl Iterator<Item = G::Group<'_>> {
        let table = &*self.table;
        table.sorted_groups().into_iter().map(|group| {
            let keys = table.keys.iter().map(|(_, column)| column.value(group));
            G::read(keys, table.metrics.iter().map(|(_, values)| values[group]), table.counts[group])
        })
    }
}

/// A type that a group's key can be read as. A type that is not an `Option` reads an unknown value as its default.
pub trait FromKey<'a> {
    fn from_key(value: Option<&'a Scalar<'static>>) -> Self;
}

impl<'a> FromKey<'a> for Option<&'a str> {
    fn from_key(value: Option<&'a Scalar<'static>>) -> Self {
        value?.text()
    }
}

impl<'a> FromKey<'a> for &'a str {
    fn from_key(value: Option<&'a Scalar<'static>>) -> Self {
        value.and_then(Scalar::text).unwrap_or_default()
    }
}

impl FromKey<'_> for Option<i64> {
    fn from_key(value: Option<&Scalar<'static>>) -> Self {
        value?.number()
    }
}

impl FromKey<'_> for Option<u32> {
    fn from_key(value: Option<&Scalar<'static>>) -> Self {
        value?.number()?.try_into().ok()
    }
}

/// Whether the rows have the field. A flag is present only where it is true.
impl FromKey<'_> for bool {
    fn from_key(value: Option<&Scalar<'static>>) -> Self {
        value.is_some()
    }
}

macro_rules! from_name {
    ($($name:ty),*) => {$(
        impl FromKey<'_> for Option<$name> {
            fn from_key(value: Option<&Scalar<'static>>) -> Self {
                value?.text()?.parse().ok()
            }
        }
    )*};
}

from_name!(State, Role, Blame, TaskKind);

impl FromKey<'_> for State {
    fn from_key(value: Option<&Scalar<'static>>) -> Self {
        Option::<State>::from_key(value).unwrap_or_default()
    }
}

impl FromKey<'_> for Role {
    fn from_key(value: Option<&Scalar<'static>>) -> Self {
        Option::<Role>::from_key(value).unwrap_or_default()
    }
}

/// A type that a metric can be read as. A type that is not an `Option` reads a metric over no values as 0.
pub trait FromMetric {
    fn from_metric(value: Option<f64>) -> Self;
}

impl FromMetric for Option<f64> {
    fn from_metric(value: Option<f64>) -> Self {
        value
    }
}

impl FromMetric for Option<i64> {
    fn from_metric(value: Option<f64>) -> Self {
        value.map(|value| value as i64)
    }
}

impl FromMetric for f64 {
    fn from_metric(value: Option<f64>) -> Self {
        value.unwrap_or(0.0)
    }
}

impl FromMetric for u64 {
    fn from_metric(value: Option<f64>) -> Self {
        value.unwrap_or(0.0) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Dimension, Filter, Metric};

    group_type! {
        struct SiteHour<'a>(width: i64) {
            by { site: &'a str = Site, state: State = State, hour: Option<i64> = Timestamp.Histogram(width) }
            metrics { failed: u64 = Sum(Failed), p95: Option<f64> = Percentile(WallSeconds, 95) }
        }
    }

    #[test]
    fn a_group_type_reads_the_fields_that_it_asked_for() {
        let query = SiteHour::query(Filter::EVERYTHING, 3600).aggregation;
        let hours = Dimension::Histogram(Field::Timestamp, 3600);
        assert_eq!(query.group_by, [Dimension::Terms(Field::Site), Dimension::Terms(Field::State), hours]);
        assert_eq!(query.metrics, [Metric::Sum(Field::Failed), Metric::Percentile(Field::WallSeconds, 95)]);

        let key = vec![Some("CERN".into()), Some("held".into()), Some(7200.into())];
        let buckets = vec![Bucket { key, count: 5, metrics: vec![Some(2.0), None] }];
        let table = TableGroups::<SiteHour>::new(GroupTable::from_buckets(&query, &buckets).into());
        let groups = Groups::<SiteHour>::new(buckets.into());
        for group in [groups.first().unwrap(), table.iter().next().unwrap()] {
            assert_eq!((group.site, group.state, group.hour), ("CERN", State::Held, Some(7200)));
            assert_eq!((group.count, group.failed, group.p95), (5, 2, None));
        }
    }
}
