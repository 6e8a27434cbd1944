//! Counts over everyone's jobs, for site health and verdicts. These queries read past the caller's scope, as does
//! `query::pilots`, which finds the hours with payloads and returns only a filter.
//!
//! [`AnonymousQueries`] refuses to group by a field that names a person, a task or a job, and returns no rows. Its
//! submodules do group by such fields, and reduce the groups to counts or verdicts before they return. [`occupancy`]
//! does return attempts, and removes the names from those that the caller may not see.

pub mod controls;
pub mod health;
pub mod occupancy;
mod outcomes;

use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_schema::time::start_of_hour;
use gridscope_store::groups::{GroupQuery, Groups};
use gridscope_store::pilots::Pilots;
use gridscope_store::query::{Aggregation, Dimension, Filter, Metric, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, StoreError};

use super::context::QueryContext;
use super::pilots::CachedQueries;
use super::scoped::{PilotUsage, ScopedQueries};

/// The fields that anonymous results can be grouped by.
const ANONYMOUS_FIELDS: [Field; 5] = [Field::Site, Field::Origin, Field::Scheduler, Field::State, Field::Role];

pub struct AnonymousQueries<'a>(ScopedQueries<'a>);

impl QueryContext {
    /// Returns anonymous queries over everyone's jobs.
    pub(crate) fn all_users(&self) -> AnonymousQueries<'_> {
        AnonymousQueries(ScopedQueries { context: self, scope: Scope::everything() })
    }
}

impl<'a> ScopedQueries<'a> {
    /// Narrows the queries to anonymous ones, for code that serves both one caller's jobs and everyone's.
    pub(crate) fn anonymous(self) -> AnonymousQueries<'a> {
        AnonymousQueries(self)
    }
}

/// The number of rows whose value lies in one bin of a histogram.
pub(crate) struct HistogramBin {
    pub start: i64,
    pub count: u64,
}

/// The pilots of one VO at one site, and the starts of the hours in which that site had their payloads.
pub(crate) struct CoveredPilots {
    pub rows: Filter,
    pub hours: Vec<UnixSeconds>,
}

fn check_anonymous(fields: impl IntoIterator<Item = Field>) -> Result<()> {
    match fields.into_iter().find(|field| !ANONYMOUS_FIELDS.contains(field)) {
        Some(field) => Err(StoreError::Refused(format!("anonymous counts cannot be grouped by {}", field.name()))),
        None => Ok(()),
    }
}

impl AnonymousQueries<'_> {
    pub(crate) fn context(&self) -> &QueryContext {
        self.0.context
    }

    pub(crate) async fn aggregate<G>(&self, query: GroupQuery<G>) -> Result<Groups<G>> {
        // The interval in which an attempt ended names no one.
        let is_interval =
            |dimension: &&Dimension| matches!(dimension, Dimension::Steps(Field::Until | Field::RunEnd, _));
        let dimensions = query.aggregation.group_by.iter().filter(|dimension| !is_interval(dimension));
        check_anonymous(dimensions.map(Dimension::field))?;
        self.0.aggregate(query).await
    }

    pub(crate) async fn usage(&self, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        check_anonymous(request.group_by.iter().copied())?;
        self.0.usage(request, PilotUsage::WithoutPayloadHours).await
    }

    pub(crate) async fn count(&self, filter: Filter) -> Result<u64> {
        self.0.count(filter).await
    }

    /// Returns one metric over all matching rows.
    pub(crate) async fn metric(&self, filter: Filter, metric: Metric) -> Result<Option<f64>> {
        let buckets = self.context().buckets_in(&self.0.scope, Aggregation::new(filter, &[], &[metric])).await?;
        Ok(buckets.first().and_then(|all| *all.metrics.first()?))
    }

    /// Returns the bins of a numeric field that have any rows, in rising order.
    pub(crate) async fn histogram(&self, filter: Filter, field: Field, width: i64) -> Result<Vec<HistogramBin>> {
        let request = Aggregation { filter, group_by: vec![Dimension::Histogram(field, width)], metrics: Vec::new() };
        let buckets = self.context().buckets_in(&self.0.scope, request).await?;
        let bins = buckets.iter().filter_map(|bucket| {
            Some(HistogramBin { start: bucket.key.first()?.as_ref()?.number()?, count: bucket.count })
        });
        Ok(bins.collect())
    }

    /// Returns the pilots among `rows` whose site had their payloads at some time within `range`, or has them now.
    pub(crate) async fn covered_pilots(&self, rows: Filter, range: &Range<UnixSeconds>) -> Result<Vec<CoveredPilots>> {
        let context = self.context();
        let queries = CachedQueries(context);
        let mut covered = Vec::new();
        for pilots in Pilots::find(&queries, &self.0.scope, rows, range, &context.watermarks).await? {
            let mut hours = pilots.payload_hours(&queries, range, &context.watermarks).await?;
            if context.has_payloads_now(&pilots).await? {
                hours.push(start_of_hour(context.now));
            }
            if !hours.is_empty() {
                covered.push(CoveredPilots { rows: pilots.rows(), hours });
            }
        }
        Ok(covered)
    }
}

/// Returns the names with the largest counts. Names with equal counts keep their order.
fn largest<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>, limit: usize) -> impl Iterator<Item = &'a str> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().take(limit).map(|(name, _)| name)
}
