//! Counts either a pilot or its payloads, never both. [`gridscope_store::pilots`] has the rule.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::start_of_hour;
use gridscope_store::groups::Groups;
use gridscope_store::pilots::{Pilots, Queries};
use gridscope_store::query::{Aggregation, Bucket, Filter, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, group_type};

use super::context::QueryContext;

const ALL_TIME: Range<UnixSeconds> = i64::MIN..i64::MAX;

/// Runs the queries of the pilot rule through the request's cache and budget.
pub(super) struct CachedQueries<'a>(pub &'a QueryContext);

#[async_trait]
impl Queries for CachedQueries<'_> {
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        self.0.buckets_in(scope, request).await
    }

    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        self.0.usage_in(scope, request).await
    }
}

group_type! {
    struct RecentPayloads<'a> {
        by { origin: &'a str = Origin, scheduler: &'a str = Scheduler, is_running: bool = IsOpen }
    }
}

impl QueryContext {
    /// Returns the filter for counts of the attempts that were on machines within `range`.
    ///
    /// It leaves out each ended pilot that ran in an hour with payloads, and the running pilots whose site has payloads
    /// in the current hour.
    pub async fn counted_attempts(&self, range: &Range<UnixSeconds>) -> Result<Filter> {
        let mut cache = self.counted_attempts.lock().await;
        if let Some(filter) = cache.get(range) {
            return Ok(filter.clone());
        }
        let queries = CachedQueries(self);
        // Starts a second early to include a pilot that ended at the start of the range.
        let overlapping = range.start.saturating_sub(1)..range.end;
        let groups =
            Pilots::find(&queries, &Scope::everything(), Filter::EVERYTHING, &overlapping, &self.watermarks).await?;
        let mut left_out = Vec::new();
        let mut with_payloads_now = Vec::new();
        for pilots in groups {
            if range.start < self.now {
                let payload_hours = pilots.payload_hours(&queries, &ALL_TIME, &self.watermarks).await?;
                left_out.extend(pilots.ended_in(&payload_hours));
            }
            if self.has_payloads_now(&pilots).await? {
                with_payloads_now.push(pilots.rows());
            }
        }
        left_out.push(Filter::flag(Field::IsOpen).and(Filter::Any(with_payloads_now)));
        Ok(cache.entry(range.clone()).or_insert(Filter::Any(left_out).negated()).clone())
    }

    /// Whether a payload of these pilots is known to have run in the current hour.
    pub(super) async fn has_payloads_now(&self, pilots: &Pilots) -> Result<bool> {
        let hour = start_of_hour(self.now);
        let is_recent =
            Filter::Any(vec![Filter::flag(Field::IsOpen), Filter::Between(Field::RunEnd, hour + 1, i64::MAX)]);
        let query = RecentPayloads::query(pilots.payloads().and(Filter::in_table(Table::Attempts)).and(is_recent));
        let groups = Groups::<RecentPayloads>::new(self.buckets_in(&Scope::everything(), query.aggregation).await?);
        Ok(groups.iter().any(|group| {
            !group.is_running
                || self.last_reported(group.origin, group.scheduler) > Some(hour)
                || !self.is_stale(group.origin, group.scheduler)
        }))
    }
}
