//! What there is to tell one recipient. Only what has happened lately, at a scheduler that is being followed, is news.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gridscope_insight::format_utc;
use gridscope_insight::incidents::{Incident, IncidentType};
use gridscope_runtime::format::{count, counted};
use gridscope_schema::attempt::State;
use gridscope_schema::facts::StopCause;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::HOUR;
use gridscope_schema::{UnixSeconds, catalogue};
use gridscope_store::query::{Aggregation, Filter, Metric, UsageRequest};
use serde::{Deserialize, Serialize};

use super::message::plain;
use super::outbox::Outbox;
use super::{Event, Recipient};
use crate::background::isolated;
use crate::diagnosis::waste;
use crate::diagnosis::waste::WasteRequest;
use crate::query::{CallerScope, PilotUsage, QueryContext};
use crate::tasks::Task;
use crate::{Result, tasks};

/// A record that reaches the gateway later than this is an agent's backlog, and no news.
pub const FRESH_SECONDS: i64 = 2 * HOUR;
const DAY: i64 = 24 * HOUR;
/// How long it is remembered that a task's end has been told.
const TOLD_SECONDS: i64 = FRESH_SECONDS + HOUR;
const TASKS_AT_ONCE: usize = 2000;
/// Of those that have changed. Beyond the first lot, only those count that may have untold news.
const MAX_TASKS: usize = 20_000;
/// A message has this many items in full, and counts the rest.
pub const MAX_ITEMS: usize = 20;
const MIN_EARLY_FAILURES: u64 = 5;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// The same for the same news.
    pub key: String,
    /// Until when it is not told again.
    pub until: UnixSeconds,
    pub found: UnixSeconds,
    pub event: Event,
    pub headline: String,
    pub lines: Vec<String>,
    /// Below the gateway's address.
    pub page: String,
    /// Whose verdict is to be added.
    pub task: Option<String>,
}

impl Item {
    /// Whether it is only marked as told, and sends nothing.
    pub fn is_silent(&self) -> bool {
        self.headline.is_empty()
    }
}

fn of_task(context: &QueryContext, task: &Task, held: u64) -> impl Iterator<Item = Item> {
    let (jobs, attempts, state): (_, _, State) = (&task.jobs, &task.attempts, task.progress.state);
    let item = |event, key: String, days, what: String, has_trouble: bool| Item {
        key: format!("{key} {}", task.id),
        until: context.now + TOLD_SECONDS + days * DAY,
        found: context.now,
        event,
        headline: plain(&format!("{} of {} {what}", task.name, task.user)),
        lines: Vec::new(),
        page: format!("/tasks/{}", task.id),
        task: has_trouble.then(|| task.id.clone()),
    };
    let (succeeded, failed) = (jobs.get(State::Succeeded), jobs.get(State::Failed) + jobs.get(State::Retrying));
    let finished = (!state.is_active()).then(|| {
        let what = format!("has finished: {} of {} succeeded", count(succeeded), counted(task.progress.size, "job"));
        item(Event::Finished, format!("finished {}", attempts.total()), 0, what, succeeded < task.progress.size)
    });
    let failures = attempts.get(State::Failed) + attempts.get(State::Retrying);
    let is_early = state.is_active() && 2 * (succeeded + jobs.get(State::Failed)) <= task.progress.size;
    let failing =
        (is_early && failures >= MIN_EARLY_FAILURES.max(succeeded) && (failed > 1 || failures < task.progress.size))
            .then(|| {
                let what = format!(
                    "is failing early: {} of its first {} failed",
                    count(failures),
                    counted(failures + succeeded, "attempt")
                );
                item(Event::Failing, "failing".into(), 30, what, true)
            });
    let held = (held > 0).then(|| {
        item(
            Event::Held,
            "held".into(),
            1,
            format!("has {} held", counted(jobs.get(State::Held).max(held), "job")),
            true,
        )
    });
    finished.into_iter().chain(failing).chain(held)
}

async fn of_tasks(
    context: &QueryContext,
    recipient: &Recipient<'_>,
    from: UnixSeconds,
    told: &BTreeMap<String, UnixSeconds>,
) -> Result<Vec<Item>> {
    let lately = |field| recipient.rows.clone().and(Filter::Between(field, from, context.now + 300));
    let request = Aggregation::new(
        lately(Field::Updated),
        &[Field::TaskId],
        &[Metric::Max(Field::Updated), Metric::Sum(Field::Failed)],
    );
    let mut changed = Vec::clone(&*context.buckets(request).await?);
    changed.sort_by_key(|it| std::cmp::Reverse(it.metrics[0].map(|at| at as i64)));
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let mut told_at = BTreeMap::new();
    for (id, until) in
        told.iter().filter_map(|(key, until)| Some((key.strip_prefix("finished ")?.split(' ').nth(1)?, until)))
    {
        told_at.entry(id).and_modify(|at| *at = i64::max(*at, until - TOLD_SECONDS)).or_insert(until - TOLD_SECONDS);
    }
    let may_have_finished = |id: &str, updated: Option<f64>| {
        recipient.events.contains(&Event::Finished) && told_at.get(id).is_none_or(|at| updated > Some(*at as f64))
    };
    let mut held: BTreeMap<String, u64> = BTreeMap::new();
    let holds = lately(Field::HoldTime).and(Filter::in_table(Table::Holds)).and(Filter::flag(Field::IsActiveHold));
    for it in
        context.buckets(Aggregation::new(holds, &[Field::TaskId, Field::HoldCode, Field::Keyword], &[])).await?.iter()
    {
        let cause = StopCause { code: it.number(1), keyword: it.text(2).map(Into::into), ..StopCause::default() };
        *held.entry(it.text(0).unwrap_or_default().into()).or_default() +=
            if catalogue::stop_cause(&cause).is_fault() { it.count } else { 0 };
    }
    let is_untold = |event, key: String| recipient.events.contains(&event) && !told.contains_key(&key);
    let mut ids = Vec::new();
    for (place, bucket) in changed.iter().enumerate() {
        let Some(id) = bucket.text(0) else { continue };
        let may_have_news = place < TASKS_AT_ONCE
            || may_have_finished(id, bucket.metrics[0])
            || (held.get(id) > Some(&0) && is_untold(Event::Held, format!("held {id}")))
            || (bucket.metrics[1] > Some(0.0) && is_untold(Event::Failing, format!("failing {id}")));
        if may_have_news && ids.len() < MAX_TASKS {
            ids.push(id);
        }
    }
    // An agent vouches for its scheduler only once it has sent all that came before.
    let is_followed = |task: &&Task| {
        let is_of = |scheduler: &String, it: &&gridscope_store::SchedulerStatus| {
            it.origin == task.origin && it.heartbeat.scheduler == *scheduler
        };
        task.schedulers.iter().all(|scheduler| {
            let mut live =
                context.snapshot.schedulers.iter().filter(|it| it.provenance.is_none() && is_of(scheduler, it));
            live.any(|it| it.heartbeat.as_of >= if task.jobs.is_active() { Some(from) } else { task.updated })
        })
    };
    let mut items = Vec::new();
    for some in ids.chunks(TASKS_AT_ONCE) {
        for task in tasks::load(context, some).await?.iter().filter(is_followed) {
            items.extend(of_task(context, task, held.get(&task.id).copied().unwrap_or(0)));
        }
    }
    Ok(items)
}

pub fn incident_key(incident: &Incident) -> String {
    format!("incident {}", crate::incidents::id_of(incident))
}

async fn of_incidents(context: &QueryContext, recipient: &Recipient<'_>, from: UnixSeconds) -> Result<Vec<Item>> {
    let mut fresh = crate::incidents::all(context).await?;
    fresh.retain(|it| it.is_open && !it.is_silenced && it.opened >= from);
    let mut places = BTreeSet::from_iter(recipient.sites.iter().cloned());
    let is_by_jobs = places.is_empty() && recipient.rows != Filter::EVERYTHING;
    if is_by_jobs && !fresh.is_empty() {
        let rows = recipient.rows.clone().and(Filter::active_since(context.now - 3 * FRESH_SECONDS));
        let buckets = context.buckets(Aggregation::new(rows, &[Field::Site, Field::Origin], &[])).await?;
        places.extend(buckets.iter().flat_map(|it| [it.text(0), it.text(1)]).flatten().map(String::from));
        fresh.retain(|it| it.detection.subject.kind != IncidentType::Blank);
    }
    let item = |it: Incident| Item {
        key: incident_key(&it),
        found: context.now,
        until: context.now + FRESH_SECONDS + HOUR,
        event: Event::Incident,
        headline: it.detection.title,
        lines: vec![format!("Since {}. {}", format_utc(it.detection.since), it.detection.evidence)],
        page: "/sites".into(),
        task: None,
    };
    let is_wanted = |it: &Incident| places.contains(&it.detection.subject.place) || (places.is_empty() && !is_by_jobs);
    Ok(fresh.into_iter().filter(is_wanted).map(item).collect())
}

fn digest_key(week: &Range<UnixSeconds>) -> String {
    format!("digest {}", week.end)
}

/// The end of the week, if this is a digest's key.
pub fn digest_end(key: &str) -> Option<UnixSeconds> {
    key.strip_prefix("digest ")?.parse().ok()
}

async fn digest(context: &QueryContext, recipient: &Recipient<'_>, week: Range<UnixSeconds>) -> Result<Item> {
    let hours = |hours: f64| count(hours.round() as u64);
    let rows = recipient.rows.clone().and(Filter::in_table(Table::Attempts));
    let request = UsageRequest {
        filter: rows.clone(),
        range: week.clone(),
        boundaries: Vec::new(),
        group_by: vec![Field::State],
        watermarks: context.watermarks.clone(),
    };
    let (mut used, mut lost) = (0.0, 0.0);
    for bucket in context.scoped(CallerScope::Visible).usage(request, PilotUsage::WithoutPayloadHours).await?.iter() {
        let state = bucket.key[0].as_ref().and_then(|it| it.text()?.parse::<State>().ok());
        used += bucket.usage.core_seconds as f64 / 3600.0;
        lost +=
            if state.is_some_and(State::is_wasted) { bucket.usage.lost_core_seconds() as f64 / 3600.0 } else { 0.0 };
    }
    let rows = rows.and(Filter::Between(Field::Ended, week.start, week.end - 1));
    let found = waste::compute(
        context,
        WasteRequest { attempts: rows, rules: None, trial: None, max_attempts: waste::MAX_ATTEMPTS, max_tasks: 10 },
    )
    .await?;
    let part = if found.totals.examined < found.attempts {
        format!("the largest {} of ", count(found.totals.examined))
    } else {
        String::new()
    };
    let mut lines = vec![
        format!("Attempts that failed, or were held, evicted or removed, took {} core-hours.", hours(lost)),
        format!(
            "In {part}the {} that ended, the rules find {} core-hours and {} GPU-hours wasted.",
            counted(found.attempts, "attempt"),
            hours(found.totals.wasted.cores),
            hours(found.totals.wasted.gpus)
        ),
    ];
    for task in found.tasks.iter().filter(|it| it.wasted.cores.max(it.wasted.gpus) >= 0.5) {
        let (worst, gpus) = (&task.findings[0], Some(task.wasted.gpus).filter(|it| *it >= 0.5));
        let waste =
            gpus.map_or(format!("{} core-hours", hours(task.wasted.cores)), |it| format!("{} GPU-hours", hours(it)));
        lines.push(format!(
            "- {} of {}: {waste}, {}. {}",
            task.task,
            task.user,
            worst.tag,
            worst.worst.advice.as_deref().unwrap_or_default()
        ));
    }
    Ok(Item {
        key: digest_key(&week),
        until: week.end + 8 * DAY,
        found: context.now,
        event: Event::Digest,
        // A week without jobs is marked as told, and sends nothing.
        headline: if used > 0.0 {
            format!("The week to {}: {} core-hours used", format_utc(week.end), hours(used))
        } else {
            String::new()
        },
        lines,
        page: format!("/findings?since={}&until={}", week.start, week.end),
        task: None,
    })
}

#[derive(Default)]
pub struct News {
    pub items: Vec<Item>,
    /// Why some kinds of news could not be sought.
    pub problems: Vec<String>,
}

/// What the outbox has not taken in yet. `week` is the one whose digest may be due.
pub async fn untold(
    context: &QueryContext,
    recipient: &Recipient<'_>,
    outbox: &Outbox,
    week: Option<Range<UnixSeconds>>,
) -> News {
    let wants = |event| recipient.events.contains(&event);
    let from = outbox.window_start(context.now);
    let mut results = Vec::new();
    if wants(Event::Incident) {
        results.push(isolated(of_incidents(context, recipient, from)).await);
    }
    if [Event::Finished, Event::Failing, Event::Held].into_iter().any(wants) {
        results.push(isolated(of_tasks(context, recipient, from, &outbox.items)).await);
    }
    let is_untold =
        |week: &Range<UnixSeconds>| week.end > outbox.since && !outbox.items.contains_key(&digest_key(week));
    if let Some(week) = week.filter(|week| wants(Event::Digest) && is_untold(week)) {
        results.push(isolated(digest(context, recipient, week)).await.map(|item| vec![item]));
    }
    let mut news = News::default();
    for result in results {
        match result {
            Ok(items) => news.items.extend(items),
            Err(problem) => news.problems.push(format!("{}: {problem}", recipient.key)),
        }
    }
    news.items.retain(|item| wants(item.event) && !outbox.items.contains_key(&item.key));
    news
}
