//! Used and wasted time, by group and interval.

use async_graphql::{ComplexObject, Context, Enum, Object, Result, SimpleObject};
use gridscope_insight::coverage;
use gridscope_schema::attempt::State;
use gridscope_service::usage;

use crate::context::request;
use crate::groups::GroupKey;
use crate::scalars::{LocalTime, Time, convert};

/// The length of the calendar intervals into which a period is split, in the query's time zone.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "usage::Interval", rename_items = "camelCase")]
pub enum Interval {
    /// One minute.
    Minute,
    /// One hour.
    Hour,
    /// One day, from midnight.
    Day,
    /// One week, from Monday.
    Week,
    /// One month, from its first day.
    Month,
    /// Three months, from the first of January, April, July or October.
    Quarter,
}

pub struct Usage(pub usage::Usage);

/// The time that attempts spent on machines, over all retries. A running attempt counts until its scheduler last
/// reported.
#[Object]
impl Usage {
    /// The claimed core time, in core-seconds: each attempt's cores times its seconds on machines.
    async fn core_seconds(&self) -> f64 {
        self.0.total().core_seconds as f64
    }

    /// The claimed GPU time, in GPU-seconds: each attempt's GPUs times its seconds on machines.
    async fn gpu_seconds(&self) -> f64 {
        self.0.total().gpu_seconds as f64
    }

    /// The CPU time of the attempts that have ended, in seconds. Each attempt's CPU time is spread evenly over its run.
    /// Null if no attempt reports its CPU time.
    async fn cpu_seconds(&self) -> Option<f64> {
        self.0.cpu_seconds()
    }

    /// `cpuSeconds` divided by the claimed core time of the same attempts, as a fraction. Null if no attempt reports
    /// its CPU time.
    async fn cpu_efficiency(&self) -> Option<f64> {
        self.0.total().cpu_efficiency()
    }

    /// Slurm's billing units times seconds. Null if no attempt has billing units.
    async fn billing_seconds(&self) -> Option<f64> {
        self.0.billing_seconds()
    }

    /// The core-seconds of the attempts whose billing units are unknown, which `billingSeconds` leaves out.
    async fn unbilled_core_seconds(&self) -> f64 {
        self.0.unbilled_core_seconds() as f64
    }

    /// The measured energy, in joules, of as much of each attempt's hardware as was measured. An attempt's energy is
    /// spread evenly over its run. Null if no attempt's energy was measured.
    async fn energy_joules(&self) -> Option<f64> {
        self.0.energy_joules()
    }

    /// The core-seconds of the attempts whose energy is unknown, which `energyJoules` leaves out.
    async fn unmeasured_core_seconds(&self) -> f64 {
        self.0.unmetered_core_seconds() as f64
    }

    /// The CO2 of `energyJoules`, in grams: the energy times its site's PUE and CO2 intensity. Null if no energy was
    /// measured at a site that has an emission factor. Only `Query.usage` computes this.
    #[graphql(name = "co2Grams")]
    async fn co2_grams(&self) -> Option<f64> {
        self.0.co2_grams()
    }

    /// The part of `energyJoules` that `co2Grams` leaves out. Null if no attempt's energy was measured.
    #[graphql(name = "joulesWithoutCo2")]
    async fn joules_without_co2(&self) -> Option<f64> {
        self.0.joules_without_factor()
    }

    /// The core-seconds of the attempts that succeeded.
    async fn succeeded_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Succeeded]) as f64
    }

    /// The core-seconds of the attempts that have no outcome yet: pending, running or transferring attempts.
    async fn unfinished_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Pending, State::Running, State::Transferring]) as f64
    }

    /// The core-seconds of the attempts that failed, without the time that checkpoints saved.
    async fn failed_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Failed, State::Retrying]) as f64
    }

    /// The core-seconds of the runs that an eviction or a hold ended, without the time that checkpoints saved.
    async fn evicted_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Evicted, State::Held]) as f64
    }

    /// The core-seconds of the attempts that were removed, without the time that checkpoints saved.
    async fn cancelled_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Cancelled]) as f64
    }

    /// The core-seconds of the attempts whose outcome is unknown, up to when each was last seen. `wastedCoreSeconds`
    /// does not include this time.
    async fn unknown_core_seconds(&self) -> f64 {
        self.0.core_seconds_in(&[State::Unknown]) as f64
    }

    /// The core-seconds of interrupted attempts whose work a checkpoint saved. This time does not count as failed,
    /// evicted, cancelled or wasted.
    async fn checkpointed_core_seconds(&self) -> f64 {
        self.0.total().checkpointed_core_seconds as f64
    }

    /// The wasted core-seconds: the sum of `failedCoreSeconds`, `evictedCoreSeconds` and `cancelledCoreSeconds`.
    async fn wasted_core_seconds(&self) -> f64 {
        self.0.wasted_core_seconds() as f64
    }

    /// The core-seconds that succeeded attempts claimed and did not use. Only attempts that report their CPU time
    /// count, and `wastedCoreSeconds` does not include this time. Null if no succeeded attempt reports its CPU time.
    async fn idle_core_seconds(&self) -> Option<f64> {
        self.0.idle_core_seconds()
    }

    /// `wastedCoreSeconds` divided by `coreSeconds`, from 0 to 1. Null if `coreSeconds` is 0.
    async fn wasted_share(&self) -> Option<f64> {
        self.0.wasted_share()
    }
}

/// One group's usage in one interval.
#[derive(SimpleObject)]
pub struct UsageRow {
    /// The start of the interval. Null if the query has neither an `interval` nor a `since`.
    start: Option<Time>,
    /// The end of the interval, which is not included. Null if the query has neither an `interval` nor an `until`.
    end: Option<Time>,
    /// The values that the group's attempts have in common.
    key: GroupKey,
    #[graphql(flatten)]
    usage: Usage,
}

impl From<usage::UsageRow> for UsageRow {
    fn from(row: usage::UsageRow) -> Self {
        UsageRow { start: row.start.map(Time), end: row.end.map(Time), key: row.key.into(), usage: Usage(row.usage) }
    }
}

/// The usage within a period, by group and interval. An attempt that spans several intervals is split between them.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct UsageReport {
    /// The usage of all groups over the whole period.
    total: Usage,
    /// The number of matching attempts with a date or a value that cannot be right. The totals leave out an impossible
    /// CPU time, and the whole of a run whose dates, length or size are impossible.
    implausible_attempts: u64,
    /// The usage of each group in each interval, sorted by interval and then with the largest `coreSeconds` first. A
    /// group has no row for an interval in which it used nothing.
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
    /// The number of accounts that have any usage in the report. The same name at two origins counts twice, and an
    /// account whose name has been erased does not count.
    #[graphql(complexity = 2)]
    async fn active_users(&self, context: &Context<'_>) -> Result<usize> {
        Ok(self.report.active_users(request(context)).await?)
    }

    /// How much of the period the schedulers behind the totals have reported on.
    #[graphql(complexity = 2)]
    async fn coverage(&self, context: &Context<'_>) -> Result<Coverage> {
        Ok(self.report.coverage(request(context)).await?.into())
    }
}

/// How much of a period has data. A scheduler covers the time from its first job on record until it last reported.
/// Missing history within that time cannot be told from idleness.
#[derive(SimpleObject)]
pub struct Coverage {
    /// The fraction of the period, up to now, that a scheduler covers, as the mean over the schedulers. Imports
    /// that together have at most 5 % of the period's attempts are left out. Null if the period has no start, or lies in
    /// the future.
    share: Option<f64>,
    /// The origins with a scheduler that covers less than 99 % of the period.
    partial: Vec<String>,
    /// The origin of each scheduler that counts in `share`. Periods with different lists cannot fairly be compared.
    origins: Vec<String>,
}

impl From<coverage::Coverage> for Coverage {
    fn from(coverage::Coverage { share, partial, origins }: coverage::Coverage) -> Self {
        Coverage { share, partial, origins }
    }
}

impl Interval {
    /// Splits a period into intervals of this length. Plain dates, days and months are in the named time zone.
    pub fn split(self, since: LocalTime, until: LocalTime, time_zone: &str) -> Result<usage::Intervals> {
        let zone = usage::time_zone(time_zone)?;
        Ok(usage::Intervals::new(since.seconds_in(&zone)..until.seconds_in(&zone), self.into(), zone)?)
    }
}
