//! Each function looks for one kind of shared trouble.

use std::collections::BTreeMap;

use gridscope_insight::incidents;
use gridscope_insight::incidents::{Detection, HoldCounts, Incident, MAX_LOOKBACK_SECONDS};
use gridscope_insight::rate::FailureRate;
use gridscope_insight::verdict::SiteFailures;
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::HOUR;
use gridscope_store::Result;
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, Metric};

use super::DAY;
use crate::query::QueryContext;
use crate::query::anonymous::controls;

/// A scheduler that has been silent for this long is taken to be retired.
const RETIRED_SECONDS: i64 = 30 * DAY;
const FIELDS: [(Field, &str); 6] = [
    (Field::Site, "the site"),
    (Field::Host, "the machine"),
    (Field::CpuMillis, "CPU time"),
    (Field::MemoryBytes, "memory use"),
    (Field::RequestMemoryBytes, "the memory request"),
    (Field::Started, "the start time"),
];

/// A date in the future shows nothing of the present.
fn lately(context: &QueryContext, field: Field, seconds: i64) -> Filter {
    Filter::Between(field, context.now - seconds, context.now + 300)
}

pub async fn failures(context: &QueryContext) -> Result<Vec<Detection>> {
    let failed =
        controls::outcomes().and(controls::is_failure()).and(lately(context, Field::Timestamp, MAX_LOOKBACK_SECONDS));
    let buckets = context.buckets(Aggregation::new(failed, &[Field::Site, Field::User], &[])).await?;
    let want = |people: &[Bucket]| {
        let failures = Some(people.iter().map(|it| it.count).sum()).filter(|all| *all >= 3 && people.len() >= 2)?;
        let wanted = SiteFailures {
            failures,
            first: context.now - MAX_LOOKBACK_SECONDS,
            last: context.now,
            ..SiteFailures::default()
        };
        Some((people[0].text(0)?.to_owned(), wanted))
    };
    let mut sites = buckets.chunk_by(|a, b| a.key[0] == b.key[0]).filter_map(want).peekable();
    let mut found = Vec::new();
    while sites.peek().is_some() {
        let wanted = BTreeMap::from_iter(sites.by_ref().take(controls::MAX_SITES));
        let request = controls::ControlsRequest { sites: &wanted, margin: 300, user: None };
        let controls = request.fetch(&context.all_users(), BTreeMap::new()).await?;
        let at_site = |site: &String| incidents::detect_site_failures(&controls, site, context.now);
        tokio::task::block_in_place(|| found.extend(wanted.keys().flat_map(at_site)));
    }
    Ok(found)
}

pub async fn hold_storms(context: &QueryContext) -> Result<Vec<Detection>> {
    // People hold their own jobs by hand, at submission and while their input is sent.
    let holds = Filter::in_table(Table::Holds).and(Filter::one_of(Field::HoldCode, [1, 15, 16]).negated());
    let key = [Field::Origin, Field::HoldCode, Field::User, Field::HoldMeaning];
    let mut request = Aggregation::new(
        holds.and(lately(context, Field::HoldTime, DAY + HOUR)),
        &key,
        &[Metric::Min(Field::HoldTime)],
    );
    request.group_by.push(Dimension::Steps(Field::HoldTime, [context.now - HOUR].into()));
    let storm = |all: &[Bucket]| {
        let (recent, earlier): (Vec<&Bucket>, Vec<&Bucket>) = all.iter().partition(|it| it.key[4].is_some());
        incidents::detect_hold_storm(HoldCounts {
            origin: all[0].text(0)?,
            code: all[0].number(1),
            meaning: recent.iter().max_by_key(|it| it.count)?.text(3)?,
            last_hour_by_user: recent
                .chunk_by(|a, b| a.key[2] == b.key[2])
                .map(|own| own.iter().map(|it| it.count).sum())
                .collect(),
            since: recent.iter().filter_map(|it| it.metrics[0]).reduce(f64::min)? as i64,
            previous_day: earlier.iter().map(|it| it.count).sum(),
        })
    };
    Ok(context.buckets(request).await?.chunk_by(|a, b| a.key[..2] == b.key[..2]).filter_map(storm).collect())
}

pub fn silences(context: &QueryContext, least_seconds: i64) -> Vec<Detection> {
    let live = context
        .snapshot
        .schedulers
        .iter()
        .filter(|it| it.provenance.is_none() && it.heartbeat.period_seconds.is_some());
    let silence = |names: (String, String)| {
        let as_of = *context.watermarks.get(&names)?;
        let is_silent =
            context.is_stale(&names.0, &names.1) && (least_seconds..RETIRED_SECONDS).contains(&(context.now - as_of));
        is_silent.then(|| incidents::silent_scheduler(&names.0, &names.1, as_of))
    };
    live.map(|it| (it.origin.clone(), it.heartbeat.scheduler.clone())).filter_map(silence).collect()
}

/// Each scheduler's latest successes against those of the week before them. `open` are the incidents that are.
pub async fn blanks(context: &QueryContext, open: &[Incident]) -> Result<Vec<Detection>> {
    let starts = [8 * DAY, DAY, 3 * HOUR, HOUR].map(|age| context.now - age);
    let rows = Filter::in_table(Table::Attempts).and(Filter::in_states([State::Succeeded])).and(lately(
        context,
        Field::Ended,
        8 * DAY,
    ));
    let metrics =
        Vec::from_iter(FIELDS.iter().map(|(field, _)| Metric::Count(*field)).chain([Metric::Min(Field::Ended)]));
    let mut request = Aggregation::new(rows, &[Field::Origin, Field::Scheduler], &metrics);
    request.group_by.push(Dimension::Steps(Field::Ended, starts.into()));
    let mut found = Vec::new();
    for periods in context.buckets(request).await?.chunk_by(|a, b| a.key[..2] == b.key[..2]) {
        let [origin, scheduler] = [0, 1].map(|part| periods[0].text(part).unwrap_or_default());
        let attempts = |periods: &[Bucket]| periods.iter().map(|it| it.count).sum::<u64>();
        let Some(split) =
            (0..periods.len()).rfind(|split| attempts(&periods[*split..]) >= incidents::MIN_MISSING_FIELD_ATTEMPTS)
        else {
            continue;
        };
        for (place, (_, field)) in FIELDS.iter().enumerate() {
            let lacking = |it: &Bucket| FailureRate {
                failed: it.count as f64 - it.metrics[place].unwrap_or(0.0),
                ended: it.count as f64,
            };
            let recent = periods[split..].iter().map(lacking).sum();
            let before = periods[..split]
                .iter()
                .map(lacking)
                .min_by(|a, b| a.wilson_interval().1.total_cmp(&b.wilson_interval().1));
            let since = periods[split].metrics[FIELDS.len()].map_or(context.now, |at| at as i64);
            found.extend(incidents::detect_missing_field(
                origin,
                scheduler,
                field,
                [recent, before.unwrap_or_default()],
                since,
                open,
            ));
        }
    }
    Ok(found)
}

pub async fn low_disk(context: &QueryContext) -> Result<Vec<Detection>> {
    let space = context.disk_space().await?;
    Ok(space
        .and_then(|space| incidents::detect_low_disk(space.free_bytes, space.total_bytes, context.now))
        .into_iter()
        .collect())
}
