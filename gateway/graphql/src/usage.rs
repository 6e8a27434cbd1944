//! What was used and what was wasted, over time.

use async_graphql::{ComplexObject, Context, Enum, Object, Result, SimpleObject};
use gridscope_insight::coverage;
use gridscope_schema::attempt::State;
use gridscope_service::usage;

use crate::context::request;
use crate::groups::GroupKey;
use crate::scalars::{Time, convert};

/// A step of the calendar.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "usage::Interval", rename_items = "camelCase")]
pub enum Interval {
    /// A minute.
    Minute,
    /// An hour.
    Hour,
    /// From midnight.
    Day,
    /// From Monday.
    Week,
    /// From the first.
    Month,
    /// From the first of January, April, July or October.
    Quarter,
}

pub struct Usage(pub usage::Usage);

/// Time on machines, over all retries. A running attempt counts up to when its scheduler was last heard from.
#[Object]
impl Usage {
    /// Claimed cores times seconds.
    async fn core_seconds(&self) -> f64 {
        self.0.total().core_seconds as f64
    }

    /// Claimed GPUs times seconds.
    async fn gpu_seconds(&self) -> f64 {
        self.0.total().gpu_seconds as f64
    }

    /// The CPU time of the attempts that have ended, spread evenly over their runs. Null if none reports any.
    async fn cpu_seconds(&self) -> Option<f64> {
        self.0.cpu_seconds()
    }

    /// `cpuSeconds` over the claimed core time of the same attempts.
    async fn cpu_efficiency(&self) -> Option<f64> {
        self.0.total().cpu_efficiency()
    }

    /// Of attempts that succeeded.
    async fn succeeded_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Succeeded]) as f64
    }

    /// Of attempts whose outcome is still open.
    async fn unfinished_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Pending, State::Running, State::Transferring]) as f64
    }

    /// Of attempts that failed.
    async fn failed_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Failed, State::Retrying]) as f64
    }

    /// Of runs that an eviction or a hold ended.
    async fn evicted_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Evicted, State::Held]) as f64
    }

    /// Of attempts that were removed.
    async fn cancelled_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Cancelled]) as f64
    }

    /// Of attempts whose outcome is unknown, up to when they were last seen. It is no part of `wastedCoreSeconds`.
    async fn unknown_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Unknown]) as f64
    }

    /// Of interrupted attempts, the part whose work a checkpoint saved. It is not counted as failed, evicted or cancelled.
    async fn checkpointed_core_seconds(&self) -> f64 {
        self.0.total().checkpointed_core_seconds as f64
    }

    /// Failed, evicted and cancelled together.
    async fn wasted_core_seconds(&self) -> f64 {
        self.0.wasted_core_seconds() as f64
    }

    /// Of the succeeded attempts that report their CPU time, the part in which the claimed cores did nothing.
    /// Null if none reports any. It is no part of `wastedCoreSeconds`.
    async fn idle_core_seconds(&self) -> Option<f64> {
        self.0.idle_core_seconds()
    }

    /// Wasted over all core time. Null if there is none.
    async fn wasted_share(&self) -> Option<f64> {
        self.0.wasted_share()
    }
}

/// One group's usage in one interval.
#[derive(SimpleObject)]
pub struct UsageRow {
    /// Where the interval begins. Null for all time.
    start: Option<Time>,
    /// Where it ends. Null for all time.
    end: Option<Time>,
    /// The group.
    key: GroupKey,
    #[graphql(flatten)]
    usage: Usage,
}

impl From<usage::UsageRow> for UsageRow {
    fn from(row: usage::UsageRow) -> Self {
        UsageRow { start: row.start.map(Time), end: row.end.map(Time), key: row.key.into(), usage: Usage(row.usage) }
    }
}

/// Usage within a range of time. An attempt that spans intervals is split between them.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct UsageReport {
    /// All the rows together.
    total: Usage,
    /// How many of the attempts have a date or a figure that cannot be right. An impossible CPU time is left out of the
    /// totals, as is all of a run whose dates, length or size are impossible.
    implausible_attempts: u64,
    /// By interval, then the largest first. An interval and group without usage has no row.
    rows: Vec<UsageRow>,
    #[graphql(skip)]
    report: usage::UsageReport,
}

impl From<usage::UsageReport> for UsageReport {
    fn from(mut report: usage::UsageReport) -> Self {
        UsageReport {
            total: Usage(report.total.clone()),
            implausible_attempts: report.implausible_attempts,
            rows: convert(std::mem::take(&mut report.rows)),
            report,
        }
    }
}

#[ComplexObject]
impl UsageReport {
    /// How many accounts used any of it. One name at two origins counts twice, and one that has been dropped not at all.
    #[graphql(complexity = 2)]
    async fn active_users(&self, context: &Context<'_>) -> Result<usize> {
        Ok(self.report.active_users(request(context)).await?)
    }

    /// How much of the range the schedulers behind these totals have reported on.
    #[graphql(complexity = 2)]
    async fn coverage(&self, context: &Context<'_>) -> Result<Coverage> {
        Ok(self.report.coverage(request(context)).await?.into())
    }
}

/// A scheduler is known from its first job on record up to when it was last read. History that is missing in between
/// cannot be told from idleness.
#[derive(SimpleObject)]
pub struct Coverage {
    /// The mean over the schedulers of the share of the period, up to now, that each is known for.
    /// Null if the period has no beginning, or lies in the future.
    share: Option<f64>,
    /// The origins that are known for less than 99 % of it.
    partial: Vec<String>,
    /// The origin of each scheduler in that mean. Periods that differ in this cannot fairly be compared.
    origins: Vec<String>,
}

impl From<coverage::Coverage> for Coverage {
    fn from(coverage::Coverage { share, partial, origins }: coverage::Coverage) -> Self {
        Coverage { share, partial, origins }
    }
}
