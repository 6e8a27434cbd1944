//! Core time and GPU time by group and interval.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_insight::coverage::Coverage;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{PLAUSIBLE_DATES, State};
use gridscope_schema::field::Field;
use gridscope_schema::tombstone::ANONYMOUS_USER;
use gridscope_store::group_type;
use gridscope_store::groups::FromKey;
use gridscope_store::indexes::hourly;
use gridscope_store::query::{Filter, UsageRequest, UsageTotals, Values};
use jiff::tz::TimeZone;

use super::coverage::SchedulerExtents;
use super::emissions::{self, Emissions};
use super::intervals::{Interval, Intervals};
use crate::Result;
use crate::jobs::JobFilter;
use crate::jobs::groups::{GroupKey, check_attempt_fields, check_group_count};
use crate::query::{CallerScope, PilotUsage, QueryContext};

/// The fields by which the role manager may see everyone's totals.
const COARSE_FIELDS: [Field; 11] = [
    Field::User,
    Field::Group,
    Field::Project,
    Field::Vo,
    Field::Partition,
    Field::Qos,
    Field::Application,
    Field::Site,
    Field::Origin,
    Field::Scheduler,
    Field::State,
];

/// Time on machines, by the state of the attempts.
#[derive(Clone, Default)]
pub struct Usage {
    by_state: BTreeMap<State, UsageTotals>,
    pub(super) emissions: Emissions,
}

impl Usage {
    pub(crate) fn add(&mut self, state: State, totals: UsageTotals) {
        *self.by_state.entry(state).or_default() += totals;
    }

    /// Returns the totals over the states that `is_included` accepts.
    pub fn sum(&self, is_included: impl Fn(State) -> bool) -> UsageTotals {
        let mut sum = UsageTotals::default();
        for (_, totals) in self.by_state.iter().filter(|(state, _)| is_included(**state)) {
            sum += *totals;
        }
        sum
    }

    pub fn total(&self) -> UsageTotals {
        self.sum(|_| true)
    }

    /// Returns the core time of the attempts in these states, without the time that checkpoints saved.
    pub fn core_seconds_in(&self, states: &[State]) -> i128 {
        self.sum(|state| states.contains(&state)).lost_core_seconds()
    }

    /// The core time of failed, evicted and cancelled attempts, without the time that checkpoints saved.
    pub fn wasted_core_seconds(&self) -> i128 {
        self.sum(State::is_wasted).lost_core_seconds()
    }

    pub fn wasted_share(&self) -> Option<f64> {
        let all = self.total().core_seconds;
        (all > 0).then(|| self.wasted_core_seconds() as f64 / all as f64)
    }

    /// The CPU time of the ended attempts. `None` if none of them reports it.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let total = self.total();
        (total.rated_core_seconds > 0).then(|| total.rated_cpu_millis as f64 / 1000.0)
    }

    /// Slurm's billing units times seconds. `None` if no attempt has billing units.
    pub fn billing_seconds(&self) -> Option<f64> {
        let total = self.total();
        (total.billed_core_seconds > 0).then_some(total.billing_seconds as f64)
    }

    pub fn unbilled_core_seconds(&self) -> i128 {
        self.total().core_seconds - self.total().billed_core_seconds
    }

    /// The measured energy. `None` if no attempt's energy was measured.
    pub fn energy_joules(&self) -> Option<f64> {
        let total = self.total();
        (total.metered_core_seconds > 0).then_some(total.energy_joules as f64)
    }

    pub fn unmetered_core_seconds(&self) -> i128 {
        self.total().core_seconds - self.total().metered_core_seconds
    }

    /// The CO2 of the energy that was measured at sites with an emission factor. `None` if there is no such energy.
    pub fn co2_grams(&self) -> Option<f64> {
        (self.emissions.joules > 0).then_some(self.emissions.co2_grams)
    }

    /// The measured energy that `co2_grams` leaves out, for lack of an emission factor.
    pub fn joules_without_factor(&self) -> Option<f64> {
        Some((self.energy_joules()? - self.emissions.joules as f64).max(0.0))
    }

    /// The claimed core time that succeeded attempts did not use. `None` if none of them reports its CPU time.
    pub fn idle_core_seconds(&self) -> Option<f64> {
        let succeeded = self.sum(|state| state == State::Succeeded);
        let idle = succeeded.rated_core_seconds as f64 - succeeded.rated_cpu_millis as f64 / 1000.0;
        (succeeded.rated_core_seconds > 0).then_some(idle.max(0.0))
    }
}

/// One group's usage in one interval.
pub struct UsageRow {
    /// `None` where the range is open.
    pub start: Option<UnixSeconds>,
    pub end: Option<UnixSeconds>,
    pub key: GroupKey,
    pub usage: Usage,
}

pub struct UsageReport {
    pub total: Usage,
    /// The number of attempts with a date or a value that cannot be right.
    pub implausible_attempts: u64,
    /// By interval, and then the largest first.
    pub rows: Vec<UsageRow>,
    scope: CallerScope,
    request: UsageRequest,
    pilots: PilotUsage,
}

impl UsageReport {
    /// Counts the accounts behind the report. One name at two origins counts twice, and an erased name does not count.
    pub async fn active_users(&self, context: &QueryContext) -> Result<usize> {
        let request =
            UsageRequest { boundaries: Vec::new(), group_by: vec![Field::Origin, Field::User], ..self.request.clone() };
        let accounts = context.scoped(self.scope).usage(request.clone(), self.pilots).await?;
        let users = accounts.iter().map(|account| GroupKey::new(&request.group_by, &account.key).user);
        Ok(users.filter(|user| user.as_deref() != Some(ANONYMOUS_USER)).count())
    }

    /// Returns how much of the range the schedulers behind the report have covered.
    pub async fn coverage(&self, context: &QueryContext) -> Result<Coverage> {
        let queries = context.scoped(self.scope).anonymous();
        Ok(SchedulerExtents::fetch(&queries, self.request.filter.clone()).await?.coverage(&self.request.range))
    }
}

/// Returns the scope for totals. The role manager sees everyone's totals, which must therefore not single out tasks,
/// jobs or machines.
pub(crate) fn totals_scope(context: &QueryContext, filter: &JobFilter, by: &[Field]) -> Result<CallerScope> {
    let is_wider = context.identity.totals_scope() != context.scope;
    if is_wider && !(filter.is_coarse() && by.iter().all(|field| COARSE_FIELDS.contains(field))) {
        return Err(
            "the role manager sees totals by site, group, project, VO, partition, QOS, application, user, origin, \
             scheduler and state only"
                .into(),
        );
    }
    Ok(CallerScope::Totals)
}

/// Returns the usage between the filter's `since` and `until`. An attempt that spans intervals is split between them.
pub async fn report(
    context: &QueryContext,
    filter: &JobFilter,
    by: &[Field],
    split: Option<(Interval, TimeZone)>,
) -> Result<UsageReport> {
    let scope = totals_scope(context, filter, by)?;
    check_attempt_fields(by)?;
    report_in(context, scope, filter, by, split).await
}

pub(crate) async fn report_in(
    context: &QueryContext,
    scope: CallerScope,
    filter: &JobFilter,
    by: &[Field],
    split: Option<(Interval, TimeZone)>,
) -> Result<UsageReport> {
    let JobFilter { mut since, mut until, .. } = *filter;
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err("`since` is after `until`".into());
    }
    if split.is_some() && (since.is_none() || until.is_none()) {
        let extent = extent(context, scope, filter).await?;
        since.get_or_insert(extent.start);
        until.get_or_insert(extent.end);
    }
    let range = since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX);
    let boundaries = match split {
        Some((interval, zone)) => Intervals::new(range.clone(), interval, zone)?.boundaries,
        None => Vec::new(),
    };
    let request = UsageRequest {
        filter: filter.selection(),
        range,
        boundaries,
        group_by: [by, &[Field::State]].concat(),
        watermarks: context.watermarks.clone(),
    };
    let pilots = if filter.pilot == Some(true) { PilotUsage::InFull } else { PilotUsage::WithoutPayloadHours };
    let queries = context.scoped(scope);

    let mut total = Usage::default();
    let mut groups: BTreeMap<(usize, Values), Usage> = BTreeMap::new();
    for bucket in queries.usage(request.clone(), pilots).await?.iter() {
        let [values @ .., state] = &bucket.key[..] else { continue };
        let state = State::from_key(state.as_ref());
        total.add(state, bucket.usage);
        groups.entry((bucket.interval, values.to_vec())).or_default().add(state, bucket.usage);
    }
    check_group_count(groups.len())?;
    context.spend_rows(groups.len()).await?;
    if total.total().energy_joules > 0 {
        for (group, emissions) in emissions::by_group(context, &queries, &request, by, pilots).await? {
            total.emissions += emissions;
            groups.entry(group).or_default().emissions += emissions;
        }
    }

    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|((interval, _), usage)| (*interval, Reverse(usage.total().core_seconds)));
    let row = |((interval, values), usage): ((usize, Values), Usage)| UsageRow {
        start: interval.checked_sub(1).map(|previous| request.boundaries[previous]).or(since),
        end: request.boundaries.get(interval).copied().or(until),
        key: GroupKey::new(by, &values),
        usage,
    };
    let rows = groups.into_iter().map(row).collect();

    let implausible =
        filter.within_times(Field::Begins).and(Filter::in_usage_tables()).and(Filter::flag(Field::IsImplausible));
    let implausible_attempts = queries.count(implausible).await?;
    Ok(UsageReport { total, implausible_attempts, rows, scope, request, pilots })
}

group_type! {
    struct Extent<'a> {
        metrics {
            first_run: Option<i64> = Min(RunStart),
            first_false_start: Option<i64> = Min(FalseStart),
            last_end: Option<i64> = Max(Until),
            last_change: Option<i64> = Max(Updated),
            running: u64 = Count(IsOpen),
        }
    }
}

/// Returns the range from the first to the last time at which the selected attempts were on a machine.
/// Implausible dates are ignored.
pub(crate) async fn extent(
    context: &QueryContext,
    scope: CallerScope,
    filter: &JobFilter,
) -> Result<Range<UnixSeconds>> {
    let now = context.now;
    let plausible = hourly::plausible_runs().and(Filter::Between(Field::Begins, PLAUSIBLE_DATES.start, now + 86_400));
    let query = Extent::query(filter.selection().and(Filter::in_usage_tables()).and(plausible));
    let groups = context.scoped(scope).aggregate(query).await?;
    let Some(extent) = groups.first() else { return Ok(now..now) };
    let plausible = |times: [Option<i64>; 2]| times.into_iter().flatten().filter(|at| PLAUSIBLE_DATES.contains(at));
    let first = plausible([extent.first_run, extent.first_false_start]).min();
    let mut last = plausible([extent.last_end, extent.last_change]).max();
    if extent.running > 0 {
        last = last.max(context.watermarks.values().copied().max());
    }
    Ok(first.unwrap_or(now)..last.unwrap_or(now))
}
