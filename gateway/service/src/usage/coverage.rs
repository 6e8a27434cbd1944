//! Fetches the times that each scheduler's data covers. [`gridscope_insight::coverage`] has the arithmetic.

use std::collections::BTreeSet;
use std::ops::Range;

use gridscope_insight::coverage::{Coverage, SchedulerExtent, coverage};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use gridscope_store::{Result, group_type};

use crate::query::AnonymousQueries;

group_type! {
    /// The rows of one scheduler.
    pub(crate) struct SchedulerRows<'a> {
        by { origin: &'a str = Origin, scheduler: &'a str = Scheduler }
    }
}

group_type! {
    struct SchedulerDates<'a> {
        by { origin: &'a str = Origin, scheduler: &'a str = Scheduler }
        metrics { first_job: Option<i64> = Min(Begins), last_change: Option<i64> = Max(Updated) }
    }
}

pub(crate) struct SchedulerExtents {
    schedulers: Vec<SchedulerExtent>,
    now: UnixSeconds,
}

impl SchedulerExtents {
    /// Fetches the extents of the schedulers that have any attempt which matches `filter`, at any time.
    pub(crate) async fn fetch(queries: &AnonymousQueries<'_>, filter: Filter) -> Result<SchedulerExtents> {
        let context = queries.context();
        let used = queries.aggregate(SchedulerRows::query(filter.and(Filter::in_usage_tables()))).await?;
        let used = BTreeSet::from_iter(used.iter().map(|group| (group.origin, group.scheduler)));
        let dated =
            Filter::in_usage_tables().and(Filter::Between(Field::Begins, PLAUSIBLE_DATES.start, PLAUSIBLE_DATES.end));
        let dates = context.all_users().aggregate(SchedulerDates::query(dated)).await?;

        let extent = |dates: SchedulerDates| {
            let SchedulerDates { origin, scheduler, .. } = dates;
            let end = if context.is_stale(origin, scheduler) {
                context.last_reported(origin, scheduler).or(dates.last_change)?
            } else {
                context.now
            };
            Some(SchedulerExtent {
                origin: origin.into(),
                covered: dates.first_job?..end,
                attempts: dates.count,
                has_agent: context.heartbeats(origin, scheduler).any(|status| status.provenance.is_none()),
            })
        };
        let schedulers =
            dates.iter().filter(|dates| used.contains(&(dates.origin, dates.scheduler))).filter_map(extent);
        Ok(SchedulerExtents { schedulers: schedulers.collect(), now: context.now })
    }

    pub(crate) fn coverage(&self, period: &Range<UnixSeconds>) -> Coverage {
        coverage(&self.schedulers, period, self.now)
    }
}
