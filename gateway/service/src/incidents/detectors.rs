//! One detector for each kind of incident. Each fetches counts, which [`gridscope_insight::incidents`] then evaluates.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_insight::incidents;
use gridscope_insight::incidents::{Detection, HoldCounts, Incident, MAX_LOOKBACK_SECONDS, MIN_MISSING_FIELD_ATTEMPTS};
use gridscope_insight::rate::FailureRate;
use gridscope_insight::verdict::SiteFailures;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::HOUR;
use gridscope_store::query::Filter;
use gridscope_store::{Result, group_type};
use tokio::task::block_in_place;

use super::DAY;
use crate::query::QueryContext;
use crate::query::anonymous::controls;
use crate::query::anonymous::controls::ControlsRequest;

/// How far in the future a row's time may be and still count as recent. A later time comes from a wrong clock.
const MAX_FUTURE_SECONDS: i64 = 300;
/// A site is examined only if it has this many recent failures, from at least [`MIN_FAILING_USERS`] users.
const MIN_SITE_FAILURES: u64 = 3;
const MIN_FAILING_USERS: usize = 2;
/// HTCondor's codes for the holds that people cause on purpose: by hand, at submission, and while input is spooled.
const DELIBERATE_HOLD_CODES: [i64; 3] = [1, 15, 16];
/// A scheduler that has been silent for this long counts as retired.
const RETIRED_AFTER_SECONDS: i64 = 30 * DAY;
/// How far back attempts are read to find out which fields a scheduler used to report.
const FIELD_HISTORY_SECONDS: i64 = 8 * DAY;

/// Matches the rows whose time in `field` lies within the last `seconds`.
fn within_last(context: &QueryContext, field: Field, seconds: i64) -> Filter {
    Filter::Between(field, context.now - seconds, context.now + MAX_FUTURE_SECONDS)
}

group_type! {
    /// The failed attempts of one user at one site.
    struct UserFailures<'a> {
        by { site: Option<&'a str> = Site, user: Option<&'a str> = User }
    }
}

/// Detects the sites and the nodes at which the jobs of several users fail.
pub async fn site_failures(context: &QueryContext) -> Result<Vec<Detection>> {
    let is_recent = within_last(context, Field::Timestamp, MAX_LOOKBACK_SECONDS);
    let failed = controls::outcomes().and(controls::is_failure()).and(is_recent);
    let groups = context.aggregate(UserFailures::query(failed)).await?;
    let mut suspects = suspect_sites(&groups.to_vec(), context.now).into_iter().peekable();

    let mut detections = Vec::new();
    while suspects.peek().is_some() {
        let sites: BTreeMap<_, _> = suspects.by_ref().take(controls::MAX_SITES).collect();
        let request = ControlsRequest { sites: &sites, margin: 300, user: None };
        let controls = request.fetch(&context.all_users(), BTreeMap::new()).await?;
        block_in_place(|| {
            for site in sites.keys() {
                detections.extend(incidents::detect_site_failures(&controls, site, context.now));
            }
        });
    }
    Ok(detections)
}

/// Returns the sites that have enough failures to be examined.
fn suspect_sites(groups: &[UserFailures], now: UnixSeconds) -> Vec<(String, SiteFailures)> {
    let mut suspects = Vec::new();
    for users in groups.chunk_by(|a, b| a.site == b.site) {
        let Some(site) = users[0].site else { continue };
        let failures = users.iter().map(|user| user.count).sum();
        if failures >= MIN_SITE_FAILURES && users.len() >= MIN_FAILING_USERS {
            let first = now - MAX_LOOKBACK_SECONDS;
            suspects.push((site.to_owned(), SiteFailures { failures, first, last: now, ..SiteFailures::default() }));
        }
    }
    suspects
}

group_type! {
    /// The holds of one user with one code and meaning, either in the last hour or in the day before that hour.
    struct UserHolds<'a>(hour_ago: UnixSeconds) {
        by {
            origin: Option<&'a str> = Origin,
            code: Option<i64> = HoldCode,
            user: Option<&'a str> = User,
            meaning: Option<&'a str> = HoldMeaning,
            is_in_last_hour: bool = HoldTime.Steps([hour_ago].into()),
        }
        metrics { first_held: Option<i64> = Min(HoldTime) }
    }
}

/// Detects the origins at which many jobs have been held with the same code in the last hour.
pub async fn hold_storms(context: &QueryContext) -> Result<Vec<Detection>> {
    let holds = Filter::in_table(Table::Holds)
        .and(Filter::one_of(Field::HoldCode, DELIBERATE_HOLD_CODES).negated())
        .and(within_last(context, Field::HoldTime, DAY + HOUR));
    let groups = context.aggregate(UserHolds::query(holds, context.now - HOUR)).await?;
    let groups = groups.to_vec();
    let by_code = groups.chunk_by(|a, b| a.origin == b.origin && a.code == b.code);
    Ok(by_code.filter_map(hold_counts).filter_map(incidents::detect_hold_storm).collect())
}

/// Sums up the groups of one origin and hold code. Returns `None` if there were no holds in the last hour.
fn hold_counts<'a>(groups: &[UserHolds<'a>]) -> Option<HoldCounts<'a>> {
    let (recent, earlier): (Vec<&UserHolds>, Vec<&UserHolds>) = groups.iter().partition(|group| group.is_in_last_hour);
    let largest = recent.iter().max_by_key(|group| group.count)?;
    let by_user = recent.chunk_by(|a, b| a.user == b.user);
    Some(HoldCounts {
        origin: largest.origin?,
        code: largest.code,
        meaning: largest.meaning?,
        last_hour_by_user: by_user.map(|of_user| of_user.iter().map(|group| group.count).sum()).collect(),
        since: recent.iter().filter_map(|group| group.first_held).min()?,
        previous_day: earlier.iter().map(|group| group.count).sum(),
    })
}

/// Detects the schedulers whose agents have not reported for at least `min_seconds`.
pub fn silent_schedulers(context: &QueryContext, min_seconds: i64) -> Vec<Detection> {
    let mut detections = Vec::new();
    for status in context.snapshot.schedulers.iter() {
        let has_periodic_agent = status.provenance.is_none() && status.heartbeat.period_seconds.is_some();
        if !has_periodic_agent {
            continue;
        }
        let origin = &status.origin;
        let scheduler = &status.heartbeat.scheduler;
        let Some(last_reported) = context.last_reported(origin, scheduler) else { continue };
        if context.is_stale(origin, scheduler)
            && (min_seconds..RETIRED_AFTER_SECONDS).contains(&(context.now - last_reported))
        {
            detections.push(incidents::silent_scheduler(origin, scheduler, last_reported));
        }
    }
    detections
}

group_type! {
    /// The successful attempts of one scheduler that ended in one period, and how many of them have each field.
    struct PeriodSuccesses<'a>(period_starts: Arc<[UnixSeconds]>) {
        by {
            origin: &'a str = Origin,
            scheduler: &'a str = Scheduler,
            period_start: Option<i64> = Ended.Steps(period_starts),
        }
        metrics {
            with_site: f64 = Count(Site),
            with_host: f64 = Count(Host),
            with_cpu_time: f64 = Count(CpuMillis),
            with_memory_use: f64 = Count(MemoryBytes),
            with_memory_request: f64 = Count(RequestMemoryBytes),
            with_start_time: f64 = Count(Started),
            first_ended: Option<i64> = Min(Ended),
        }
    }
}

/// A field whose disappearance from a scheduler's jobs is an incident.
struct ExpectedField {
    /// The words for the field in an incident's subject and title.
    name: &'static str,
    /// Returns the number of a period's attempts that have the field.
    count_in: fn(&PeriodSuccesses) -> f64,
}

const EXPECTED_FIELDS: [ExpectedField; 6] = [
    ExpectedField { name: "the site", count_in: |period| period.with_site },
    ExpectedField { name: "the machine", count_in: |period| period.with_host },
    ExpectedField { name: "CPU time", count_in: |period| period.with_cpu_time },
    ExpectedField { name: "memory use", count_in: |period| period.with_memory_use },
    ExpectedField { name: "the memory request", count_in: |period| period.with_memory_request },
    ExpectedField { name: "the start time", count_in: |period| period.with_start_time },
];

impl ExpectedField {
    /// Returns the rate at which a period's attempts lack the field.
    fn missing_rate(&self, period: &PeriodSuccesses) -> FailureRate {
        let attempts = period.count as f64;
        FailureRate { failed: attempts - (self.count_in)(period), ended: attempts }
    }

    /// Returns the lowest rate at which any period lacks the field. Rates are compared by their upper bounds.
    fn best_missing_rate(&self, periods: &[PeriodSuccesses]) -> FailureRate {
        let rates = periods.iter().map(|period| self.missing_rate(period));
        rates.min_by(|a, b| a.upper_bound().total_cmp(&b.upper_bound())).unwrap_or_default()
    }
}

/// Detects the fields that a scheduler's latest successful attempts lack, although the attempts of the week before had
/// those fields.
pub async fn missing_fields(context: &QueryContext, open_incidents: &[Incident]) -> Result<Vec<Detection>> {
    let period_starts = [FIELD_HISTORY_SECONDS, DAY, 3 * HOUR, HOUR].map(|age| context.now - age);
    let is_recent = within_last(context, Field::Ended, FIELD_HISTORY_SECONDS);
    let successes = Filter::in_table(Table::Attempts).and(Filter::in_states([State::Succeeded])).and(is_recent);
    let groups = context.aggregate(PeriodSuccesses::query(successes, period_starts.into())).await?;

    let mut detections = Vec::new();
    for periods in groups.to_vec().chunk_by(|a, b| a.origin == b.origin && a.scheduler == b.scheduler) {
        let Some(recent_start) = start_of_recent_periods(periods) else { continue };
        let (earlier, recent) = periods.split_at(recent_start);
        let PeriodSuccesses { origin, scheduler, first_ended, .. } = recent[0];
        let since = first_ended.unwrap_or(context.now);
        for field in &EXPECTED_FIELDS {
            let recent_rate = recent.iter().map(|period| field.missing_rate(period)).sum();
            let rates = [recent_rate, field.best_missing_rate(earlier)];
            let detection =
                incidents::detect_missing_field(origin, scheduler, field.name, rates, since, open_incidents);
            detections.extend(detection);
        }
    }
    Ok(detections)
}

/// Returns the index at which the recent periods start: the fewest latest periods that together have enough attempts to
/// evaluate. Returns `None` if there are too few attempts.
fn start_of_recent_periods(periods: &[PeriodSuccesses]) -> Option<usize> {
    let attempts_from = |start: usize| periods[start..].iter().map(|period| period.count).sum::<u64>();
    (0..periods.len()).rfind(|start| attempts_from(*start) >= MIN_MISSING_FIELD_ATTEMPTS)
}

/// Detects that the disk of the embedded store is nearly full.
pub async fn low_disk(context: &QueryContext) -> Result<Vec<Detection>> {
    let Some(space) = context.disk_space().await? else { return Ok(Vec::new()) };
    let detection = incidents::detect_low_disk(space.free_bytes, space.total_bytes, context.now);
    Ok(detection.into_iter().collect())
}
