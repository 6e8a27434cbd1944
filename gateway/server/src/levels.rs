//! Totals that count a pilot or its payloads, and never both. [`gridscope_store::pilots`] has the rule.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::start_of_hour;
use gridscope_store::indexes::hourly;
use gridscope_store::pilots::{Pilots, Queries};
use gridscope_store::query::{Aggregation, Bucket, Filter, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, pilots};

use crate::reads::QueryContext;

const ALL_TIME: Range<UnixSeconds> = i64::MIN..i64::MAX;

#[async_trait]
impl Queries for QueryContext {
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        self.aggregate_within(scope, request).await
    }

    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        self.usage_within(scope, request).await
    }
}

impl QueryContext {
    /// Usage without the pilots' hours that their payloads stand for, and without impossible runs.
    pub async fn counted_usage(&self, scope: &Scope, request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        pilots::counted_usage(self, scope, request).await
    }

    /// As [`QueryContext::counted_usage`], or for a request that picks pilots alone, all their hours.
    pub async fn usage_of_level(
        &self,
        scope: &Scope,
        request: UsageRequest,
        is_pilots_alone: bool,
    ) -> Result<Arc<Vec<UsageBucket>>> {
        if !is_pilots_alone {
            return self.counted_usage(scope, request).await;
        }
        self.usage_within(scope, UsageRequest { filter: request.filter.and(hourly::counted()), ..request }).await
    }

    /// For counts of the attempts that were on machines within `range`. It leaves out each ended pilot that ran in an
    /// hour with payloads, and the running pilots whose site has payloads in the present hour.
    pub async fn counted_attempts(&self, range: &Range<UnixSeconds>) -> Result<Filter> {
        let mut known = self.counted.lock().await;
        if let Some(filter) = known.get(range) {
            return Ok(filter.clone());
        }
        // A pilot that ended at the range's first second has no time within it.
        let overlapping = range.start.saturating_sub(1)..range.end;
        let (mut ended, mut running) = (Vec::new(), Vec::new());
        for pilots in Pilots::find(self, &Scope::everything(), Filter::EVERYTHING, &overlapping, &self.clocks).await? {
            if range.start < self.now {
                ended.extend(pilots.ended_in(&pilots.payload_hours(self, &ALL_TIME, &self.clocks).await?));
            }
            if self.has_payloads_now(&pilots).await? {
                running.push(pilots.rows());
            }
        }
        ended.push(Filter::flag(Field::IsOpen).and(Filter::Any(running)));
        Ok(known.entry(range.clone()).or_insert(Filter::Any(ended).negated()).clone())
    }

    pub async fn has_payloads_now(&self, pilots: &Pilots) -> Result<bool> {
        let hour = start_of_hour(self.now);
        let is_recent =
            Filter::Any(vec![Filter::flag(Field::IsOpen), Filter::Between(Field::RunEnd, hour + 1, i64::MAX)]);
        let rows = pilots.payloads().and(Filter::in_table(Table::Attempts)).and(is_recent);
        let request = Aggregation::new(rows, &[Field::Origin, Field::Scheduler, Field::IsOpen], &[]);
        let counts = |bucket: &Bucket| {
            let [origin, scheduler] = [0, 1].map(|part| bucket.text(part).unwrap_or_default());
            let clock = self.clocks.get(&(origin.into(), scheduler.into()));
            bucket.number(2).is_none() || clock > Some(&hour) || !self.is_stale(origin, scheduler)
        };
        Ok(self.aggregate_within(&Scope::everything(), request).await?.iter().any(counts))
    }
}
