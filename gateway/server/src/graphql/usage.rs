//! What was used and what was wasted, over time.

use std::collections::BTreeMap;
use std::ops::Range;

use async_graphql::{ComplexObject, Context, Enum, Object, Result, SimpleObject};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{PLAUSIBLE_DATES, State};
use gridscope_schema::field::{Field, Scalar};
use gridscope_schema::remains::ANONYMOUS_USER;
use gridscope_store::indexes::hourly;
use gridscope_store::query::{Aggregation, Filter, Metric, UsageRequest, UsageTotals, Values};
use gridscope_store::scope::Scope;
use jiff::tz::TimeZone;
use jiff::{ToSpan, ZonedDateTime};

use super::coverage::{Coverage, Sources};
use super::filter::JobFilter;
use super::groups::{GroupKey, check_count};
use super::reads;
use super::scalars::Time;
use crate::reads::QueryContext;

const MAX_INTERVALS: usize = 10_000;

/// A step of the calendar.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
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

impl Interval {
    /// The start of the interval after the one that `time` is in.
    fn next(self, time: &ZonedDateTime) -> std::result::Result<ZonedDateTime, jiff::Error> {
        let (minute, second) = (i64::from(time.minute()), i64::from(time.second()));
        let day = match self {
            Interval::Minute => return time.checked_add((60 - second).seconds()),
            Interval::Hour => return time.checked_add((3600 - 60 * minute - second).seconds()),
            Interval::Day => time.date().tomorrow()?,
            Interval::Week => time.date().nth_weekday(1, jiff::civil::Weekday::Monday)?,
            Interval::Month => time.date().last_of_month().tomorrow()?,
            Interval::Quarter => time.date().first_of_month().checked_add((3 - (time.month() - 1) % 3).months())?,
        };
        day.to_zoned_datetime(time.time_zone().clone())
    }

    /// Where each interval after the first begins.
    pub fn boundaries(self, range: &Range<UnixSeconds>, zone: TimeZone) -> Result<Vec<UnixSeconds>> {
        let mut boundaries = Vec::new();
        let mut time = self.next(&Time(range.start).timestamp().to_zoned_datetime(zone))?;
        while time.timestamp().as_second() < range.end {
            if boundaries.len() >= MAX_INTERVALS {
                return Err(format!(
                    "the range has more than {MAX_INTERVALS} intervals: shorten it, or take a longer interval"
                )
                .into());
            }
            boundaries.push(time.timestamp().as_second());
            time = self.next(&time)?;
        }
        Ok(boundaries)
    }
}

#[derive(Clone, Default)]
pub struct Usage(BTreeMap<State, UsageTotals>);

impl Usage {
    pub fn sum(&self, counts: impl Fn(State) -> bool) -> UsageTotals {
        let mut sum = UsageTotals::default();
        self.0.iter().filter(|(state, _)| counts(**state)).for_each(|(_, totals)| sum += *totals);
        sum
    }

    /// Without the time that checkpoints saved.
    fn core_seconds_in(&self, states: &[State]) -> f64 {
        self.sum(|state| states.contains(&state)).lost_core_seconds() as f64
    }

    pub fn wasted(&self) -> i128 {
        self.sum(State::is_wasted).lost_core_seconds()
    }
}

/// Time on machines, over all retries. A running attempt counts up to when its scheduler was last heard from.
#[Object]
impl Usage {
    /// Claimed cores times seconds.
    async fn core_seconds(&self) -> f64 {
        self.sum(|_| true).core_seconds as f64
    }

    /// Claimed GPUs times seconds.
    async fn gpu_seconds(&self) -> f64 {
        self.sum(|_| true).gpu_seconds as f64
    }

    /// The CPU time of the attempts that have ended, spread evenly over their runs. Null if none reports any.
    async fn cpu_seconds(&self) -> Option<f64> {
        let sum = self.sum(|_| true);
        (sum.rated_core_seconds > 0).then(|| sum.rated_cpu_millis as f64 / 1000.0)
    }

    /// `cpuSeconds` over the claimed core time of the same attempts.
    async fn cpu_efficiency(&self) -> Option<f64> {
        self.sum(|_| true).cpu_efficiency()
    }

    /// Of attempts that succeeded.
    async fn succeeded_core_seconds(&self) -> f64 {
        self.core_seconds_in(&[State::Succeeded])
    }

    /// Of attempts whose outcome is still open.
    async fn unfinished_core_seconds(&self) -> f64 {
        self.core_seconds_in(&[State::Pending, State::Running, State::Transferring])
    }

    /// Of attempts that failed.
    async fn failed_core_seconds(&self) -> f64 {
        self.core_seconds_in(&[State::Failed, State::Retrying])
    }

    /// Of runs that an eviction or a hold ended.
    async fn evicted_core_seconds(&self) -> f64 {
        self.core_seconds_in(&[State::Evicted, State::Held])
    }

    /// Of attempts that were removed.
    async fn cancelled_core_seconds(&self) -> f64 {
        self.core_seconds_in(&[State::Cancelled])
    }

    /// Of attempts whose outcome is unknown, up to when they were last seen. It is no part of `wastedCoreSeconds`.
    async fn unknown_core_seconds(&self) -> f64 {
        self.core_seconds_in(&[State::Unknown])
    }

    /// Of interrupted attempts, the part whose work a checkpoint saved. It is not counted as failed, evicted or cancelled.
    async fn checkpointed_core_seconds(&self) -> f64 {
        self.sum(|_| true).checkpointed_core_seconds as f64
    }

    /// Failed, evicted and cancelled together.
    async fn wasted_core_seconds(&self) -> f64 {
        self.wasted() as f64
    }

    /// Of the succeeded attempts that report their CPU time, the part in which the claimed cores did nothing.
    /// Null if none reports any. It is no part of `wastedCoreSeconds`.
    async fn idle_core_seconds(&self) -> Option<f64> {
        let sum = self.sum(|state| state == State::Succeeded);
        (sum.rated_core_seconds > 0)
            .then(|| (sum.rated_core_seconds as f64 - sum.rated_cpu_millis as f64 / 1000.0).max(0.0))
    }

    /// Wasted over all core time. Null if there is none.
    async fn wasted_share(&self) -> Option<f64> {
        let all = self.sum(|_| true).core_seconds;
        (all > 0).then(|| self.wasted() as f64 / all as f64)
    }
}

/// One group's usage in one interval.
#[derive(SimpleObject)]
pub struct UsageRow {
    /// Where the interval begins. Null for all time.
    pub start: Option<Time>,
    /// Where it ends. Null for all time.
    end: Option<Time>,
    /// The group.
    pub key: GroupKey,
    #[graphql(flatten)]
    pub usage: Usage,
}

/// Usage within a range of time. An attempt that spans intervals is split between them.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct UsageReport {
    /// All the rows together.
    pub total: Usage,
    /// How many of the attempts have a date or a figure that cannot be right. An impossible CPU time is left out of the
    /// totals, as is all of a run whose dates, length or size are impossible.
    pub implausible_attempts: u64,
    /// By interval, then the largest first. An interval and group without usage has no row.
    pub rows: Vec<UsageRow>,
    #[graphql(skip)]
    question: (Scope, UsageRequest),
    #[graphql(skip)]
    is_pilots_alone: bool,
}

#[ComplexObject]
impl UsageReport {
    /// How many accounts used any of it. One name at two origins counts twice, and one that has been dropped not at all.
    #[graphql(complexity = 2)]
    async fn active_users(&self, context: &Context<'_>) -> Result<usize> {
        let (scope, request) = self.question.clone();
        let request = UsageRequest { boundaries: Vec::new(), group_by: vec![Field::Origin, Field::User], ..request };
        let users = reads(context).usage_of_level(&scope, request, self.is_pilots_alone).await?;
        Ok(users.iter().filter(|user| user.key[1] != Some(ANONYMOUS_USER.into())).count())
    }

    /// How much of the range the schedulers behind these totals have reported on.
    #[graphql(complexity = 2)]
    async fn coverage(&self, context: &Context<'_>) -> Result<Coverage> {
        let (scope, request) = &self.question;
        Ok(Sources::behind(reads(context), scope, request.filter.clone()).await?.coverage(&request.range))
    }
}

pub fn time_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| format!("{name:?} is not a time zone; use a name like Europe/Zurich").into())
}

pub async fn usage(
    reads: &QueryContext,
    scope: &Scope,
    filter: &JobFilter,
    fields: &[Field],
    steps: Option<(Interval, TimeZone)>,
) -> Result<UsageReport> {
    let (mut since, mut until) = (filter.since, filter.until);
    if since.zip(until).is_some_and(|(since, until)| since.0 > until.0) {
        return Err("`since` is after `until`".into());
    }
    if steps.is_some() && since.and(until).is_none() {
        let (first, last) = extent(reads, scope, filter).await?;
        (since, until) = (since.or(Some(Time(first))), until.or(Some(Time(last))));
    }
    let range = since.map_or(i64::MIN, |time| time.0)..until.map_or(i64::MAX, |time| time.0);
    let boundaries = steps.map(|(interval, zone)| interval.boundaries(&range, zone)).transpose()?.unwrap_or_default();
    let group_by = [fields, &[Field::State]].concat();
    let request = UsageRequest {
        filter: filter.selection(),
        range,
        boundaries: boundaries.clone(),
        group_by,
        clocks: reads.clocks.clone(),
    };

    let mut total = Usage::default();
    let mut groups: BTreeMap<(usize, Values), Usage> = BTreeMap::new();
    let is_pilots_alone = filter.pilot == Some(true);
    for bucket in reads.usage_of_level(scope, request.clone(), is_pilots_alone).await?.iter() {
        let Some((state, key)) = bucket.key.split_last() else { continue };
        let state: State = state.as_ref().and_then(Scalar::text).and_then(|name| name.parse().ok()).unwrap_or_default();
        for usage in [&mut total, groups.entry((bucket.interval, key.to_vec())).or_default()] {
            *usage.0.entry(state).or_default() += bucket.usage;
        }
    }
    check_count(groups.len())?;
    reads.spend_rows(groups.len()).await?;
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|((interval, _), usage)| (*interval, -usage.sum(|_| true).core_seconds));
    let row = |((interval, key), usage): ((usize, Values), Usage)| UsageRow {
        start: interval.checked_sub(1).map(|before| Time(boundaries[before])).or(since),
        end: boundaries.get(interval).map(|next| Time(*next)).or(until),
        key: GroupKey::new(fields, &key),
        usage,
    };
    let implausible =
        filter.within_times(Field::Begins).and(Filter::with_usage()).and(Filter::flag(Field::IsImplausible));
    let implausible_attempts =
        reads.aggregate_within(scope, Aggregation::new(implausible, &[], &[])).await?.iter().map(|all| all.count).sum();
    Ok(UsageReport {
        total,
        implausible_attempts,
        rows: groups.into_iter().map(row).collect(),
        question: (scope.clone(), request),
        is_pilots_alone,
    })
}

/// From the first to the last time at which the selected attempts were on a machine. Implausible dates set no bound.
pub async fn extent(reads: &QueryContext, scope: &Scope, filter: &JobFilter) -> Result<(UnixSeconds, UnixSeconds)> {
    let plausible = hourly::counted().and(Filter::Between(Field::Begins, PLAUSIBLE_DATES.start, reads.now + 86_400));
    let attempts = filter.selection().and(Filter::with_usage()).and(plausible);
    let metrics = [
        Metric::Min(Field::RunStart),
        Metric::Min(Field::FalseStart),
        Metric::Max(Field::Until),
        Metric::Max(Field::Updated),
        Metric::Count(Field::IsOpen),
    ];
    let buckets = reads.aggregate_within(scope, Aggregation::new(attempts, &[], &metrics)).await?;
    let Some(bucket) = buckets.first() else { return Ok((reads.now, reads.now)) };
    let times = |range: Range<usize>| {
        bucket.metrics[range].iter().flatten().map(|seconds| *seconds as i64).filter(|at| PLAUSIBLE_DATES.contains(at))
    };
    let clocks = reads.clocks.values().copied().filter(|_| bucket.metrics[4] > Some(0.0));
    Ok((times(0..2).min().unwrap_or(reads.now), times(2..4).chain(clocks).max().unwrap_or(reads.now)))
}
