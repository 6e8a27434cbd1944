//! What there is to tell one recipient. Only what has happened lately, at a scheduler that is being followed, is news.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use async_graphql::Result;
use gridscope_insight::incidents::{Incident, Kind};
use gridscope_insight::utc;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Cause;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::hours::HOUR;
use gridscope_schema::query::{Aggregation, Filter, Metric, UsageRequest};
use gridscope_schema::text::{count, counted};
use gridscope_schema::{UnixSeconds, catalogue};

use super::channels::Message;
use super::{Event, Recipient};
use crate::graphql::findings::selection::{self, Question};
use crate::graphql::task::{self, Task};
use crate::graphql::why::{self, CauseKind};
use crate::reads::Reads;

const FRESH_SECONDS: i64 = 2 * HOUR;
const DAY: i64 = 24 * HOUR;
/// How long it is remembered that a task's end has been told.
const TOLD_SECONDS: i64 = FRESH_SECONDS + HOUR;
const TASKS_AT_ONCE: usize = 2000;
/// Of those that have changed. Beyond the first lot, only those count whose end may be untold.
const MOST_TASKS: usize = 20_000;
/// A message has this many items in full, and counts the rest.
const MOST_ITEMS: usize = 20;
const LEAST_EARLY_FAILURES: u64 = 5;

pub struct Item {
    /// The same for the same news.
    pub key: String,
    /// Until when it is not told again.
    pub until: UnixSeconds,
    event: Event,
    headline: String,
    lines: Vec<String>,
    /// Below the gateway's address.
    page: String,
    /// Whose verdict is to be added.
    task: Option<String>,
}

/// One line, whatever a job calls itself.
fn plain(text: &str) -> String {
    let line = text.replace(char::is_control, " ");
    if line.chars().count() > 600 { line.chars().take(600).chain(['…']).collect() } else { line }
}

fn of_task(reads: &Reads, task: &Task, held: u64) -> impl Iterator<Item = Item> {
    let (jobs, attempts, state): (_, _, State) = (&task.last_retry.0, &task.all_retries.0, task.state.into());
    let item = |event, key: String, days, what: String, has_trouble: bool| Item {
        key: format!("{key} {}", task.id),
        until: reads.now + TOLD_SECONDS + days * DAY,
        event,
        headline: format!("{} of {} {what}", task.name, task.user),
        lines: Vec::new(),
        page: format!("/tasks/{}", task.id),
        task: has_trouble.then(|| task.id.clone()),
    };
    let (succeeded, failed) = (jobs.get(State::Succeeded), jobs.get(State::Failed) + jobs.get(State::Retrying));
    let finished = (!state.is_active()).then(|| {
        let what = format!("has finished: {} of {} succeeded", count(succeeded), counted(task.size, "job"));
        item(Event::Finished, format!("finished {}", attempts.total()), 0, what, succeeded < task.size)
    });
    let failures = attempts.get(State::Failed) + attempts.get(State::Retrying);
    let is_early = state.is_active() && 2 * (succeeded + jobs.get(State::Failed)) <= task.size;
    let failing = (is_early && failures >= LEAST_EARLY_FAILURES.max(succeeded) && (failed > 1 || failures < task.size))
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
    reads: &Reads,
    recipient: &Recipient<'_>,
    since: UnixSeconds,
    told: &BTreeMap<String, UnixSeconds>,
) -> Result<Vec<Item>> {
    let from = since.max(reads.now - FRESH_SECONDS);
    let lately = |field| recipient.rows.clone().and(Filter::Between(field, from, reads.now + 300));
    let request = Aggregation::new(lately(Field::Updated), &[Field::TaskId], &[Metric::Max(Field::Updated)]);
    let mut changed = Vec::clone(&*reads.aggregate(request).await?);
    changed.sort_by_key(|it| std::cmp::Reverse(it.metrics[0].map(|at| at as i64)));
    let mut told_at = BTreeMap::new();
    for (id, until) in
        told.iter().filter_map(|(key, until)| Some((key.strip_prefix("finished ")?.split(' ').nth(1)?, until)))
    {
        told_at.entry(id).and_modify(|at| *at = i64::max(*at, until - TOLD_SECONDS)).or_insert(until - TOLD_SECONDS);
    }
    let may_have_finished = |id: &str, updated: Option<f64>| {
        recipient.events.contains(&Event::Finished) && told_at.get(id).is_none_or(|at| updated > Some(*at as f64))
    };
    let ids = changed.iter().filter_map(|it| Some((it.text(0)?, it.metrics[0]))).enumerate();
    let ids = ids.filter(|(place, (id, updated))| *place < TASKS_AT_ONCE || may_have_finished(id, *updated));
    let ids = Vec::from_iter(ids.map(|(_, (id, _))| id).take(MOST_TASKS));
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut held: BTreeMap<String, u64> = BTreeMap::new();
    let holds = lately(Field::HoldTime).and(Filter::in_table(Table::Holds)).and(Filter::flag(Field::IsActiveHold));
    for it in
        reads.aggregate(Aggregation::new(holds, &[Field::TaskId, Field::HoldCode, Field::Keyword], &[])).await?.iter()
    {
        let cause = Cause { code: it.number(1), keyword: it.text(2).map(Into::into), ..Cause::default() };
        *held.entry(it.text(0).unwrap_or_default().into()).or_default() +=
            if catalogue::stop(&cause).is_fault() { it.count } else { 0 };
    }
    // An agent vouches for its scheduler only once it has sent all that came before.
    let is_followed = |task: &&Task| {
        let is_of = |scheduler: &String, it: &&gridscope_store::Report| {
            it.origin == task.origin && it.heartbeat.scheduler == *scheduler
        };
        task.schedulers.iter().all(|scheduler| {
            let mut live = reads.view.reports.iter().filter(|it| it.supplier.is_none() && is_of(scheduler, it));
            live.any(|it| {
                it.heartbeat.as_of
                    >= if task.last_retry.0.is_active() { Some(from) } else { task.updated.map(|at| at.0) }
            })
        })
    };
    let mut items = Vec::new();
    for some in ids.chunks(TASKS_AT_ONCE) {
        for task in task::load(reads, some).await?.iter().filter(is_followed) {
            items.extend(of_task(reads, task, held.get(&task.id).copied().unwrap_or(0)));
        }
    }
    Ok(items)
}

async fn of_incidents(reads: &Reads, recipient: &Recipient<'_>, since: UnixSeconds) -> Result<Vec<Item>> {
    let mut fresh = crate::incidents::all(reads.gateway.store()).await?;
    fresh.retain(|it| it.is_open && !it.is_silenced && it.opened >= since.max(reads.now - FRESH_SECONDS));
    let mut places = BTreeSet::from_iter(recipient.sites.iter().cloned());
    let is_by_jobs = places.is_empty() && recipient.rows != Filter::EVERYTHING;
    if is_by_jobs && !fresh.is_empty() {
        let rows = recipient.rows.clone().and(Filter::lasts_past(reads.now - 3 * FRESH_SECONDS));
        let buckets = reads.aggregate(Aggregation::new(rows, &[Field::Site, Field::Origin], &[])).await?;
        places.extend(buckets.iter().flat_map(|it| [it.text(0), it.text(1)]).flatten().map(String::from));
        fresh.retain(|it| it.sighting.subject.kind != Kind::Blank);
    }
    let item = |it: Incident| Item {
        key: format!("incident {}", crate::incidents::id_of(&it)),
        until: reads.now + FRESH_SECONDS + HOUR,
        event: Event::Incident,
        headline: it.sighting.title,
        lines: vec![format!("Since {}. {}", utc(it.sighting.since), it.sighting.evidence)],
        page: "/sites".into(),
        task: None,
    };
    let is_wanted = |it: &Incident| places.contains(&it.sighting.subject.place) || (places.is_empty() && !is_by_jobs);
    Ok(fresh.into_iter().filter(is_wanted).map(item).collect())
}

fn digest_key(week: &Range<UnixSeconds>) -> String {
    format!("digest {}", week.end)
}

async fn digest(reads: &Reads, recipient: &Recipient<'_>, week: Range<UnixSeconds>) -> Result<Item> {
    let hours = |hours: f64| count(hours.round() as u64);
    let rows = recipient.rows.clone().and(Filter::in_table(Table::Attempts));
    let filter = reads.one_level(&reads.scope, rows.clone(), &week).await?;
    let request = UsageRequest {
        filter,
        range: week.clone(),
        boundaries: Vec::new(),
        group_by: vec![Field::State],
        clocks: reads.clocks.clone(),
    };
    let (mut used, mut lost) = (0.0, 0.0);
    for bucket in reads.usage_within(&reads.scope, request).await?.iter() {
        let state = bucket.key[0].as_ref().and_then(|it| it.text()?.parse::<State>().ok());
        used += bucket.usage.core_seconds as f64 / 3600.0;
        lost += if state.is_some_and(State::is_wasted) { bucket.usage.core_seconds as f64 / 3600.0 } else { 0.0 };
    }
    let rows = rows.and(Filter::Between(Field::Ended, week.start, week.end - 1));
    let found = selection::findings(
        reads,
        Question { rows, rule: None, trial: None, most: selection::MOST_ATTEMPTS, first: 10 },
    )
    .await?;
    let part = if found.examined < found.attempts {
        format!("the largest {} of ", count(found.examined))
    } else {
        String::new()
    };
    let mut lines = vec![
        format!("Attempts that failed, or were held, evicted or removed, took {} core-hours.", hours(lost)),
        format!(
            "In {part}the {} that ended, the rules find {} core-hours and {} GPU-hours wasted.",
            counted(found.attempts, "attempt"),
            hours(found.wasted_core_hours),
            hours(found.wasted_gpu_hours)
        ),
    ];
    for task in found.tasks.iter().filter(|it| it.wasted_core_hours.max(it.wasted_gpu_hours) >= 0.5) {
        let (worst, gpus) = (&task.findings[0], Some(task.wasted_gpu_hours).filter(|it| *it >= 0.5));
        let waste = gpus
            .map_or(format!("{} core-hours", hours(task.wasted_core_hours)), |it| format!("{} GPU-hours", hours(it)));
        lines.push(format!(
            "- {} of {}: {waste}, {}. {}",
            task.task,
            task.user,
            worst.tag,
            worst.advice.as_deref().unwrap_or_default()
        ));
    }
    Ok(Item {
        key: digest_key(&week),
        until: week.end + 8 * DAY,
        event: Event::Digest,
        // A week without jobs is marked as told, and sends nothing.
        headline: if used > 0.0 {
            format!("The week to {}: {} core-hours used", utc(week.end), hours(used))
        } else {
            String::new()
        },
        lines,
        page: format!("/findings?since={}&until={}", week.start, week.end),
        task: None,
    })
}

/// `week` is the one whose digest may be due.
pub async fn untold(
    reads: &Reads,
    recipient: &Recipient<'_>,
    since: UnixSeconds,
    week: Range<UnixSeconds>,
    told: &BTreeMap<String, UnixSeconds>,
) -> Result<Vec<Item>> {
    let (wants, mut items) = (|event| recipient.events.contains(&event), Vec::new());
    if wants(Event::Incident) {
        items.extend(of_incidents(reads, recipient, since).await?);
    }
    if [Event::Finished, Event::Failing, Event::Held].into_iter().any(wants) {
        items.extend(of_tasks(reads, recipient, since, told).await?);
    }
    if wants(Event::Digest) && week.end > since && !told.contains_key(&digest_key(&week)) {
        items.push(digest(reads, recipient, week).await?);
    }
    items.retain(|item| wants(item.event) && !told.contains_key(&item.key));
    items.sort_by_key(|item| item.event == Event::Finished);
    Ok(items)
}

/// `None` if there is nothing to say.
pub async fn message(reads: &Reads, items: &[Item]) -> Result<Option<Message>> {
    let items = Vec::from_iter(items.iter().filter(|item| !item.headline.is_empty()));
    let Some(first) = items.first() else { return Ok(None) };
    let (address, mut parts) = (reads.gateway.address().await?, Vec::new());
    for item in items.iter().take(MOST_ITEMS) {
        let mut lines = [std::slice::from_ref(&item.headline), &item.lines].concat();
        if let Some(task) = &item.task {
            let causes = why::explain(reads, task, None, &[]).await?.causes;
            let is_meant =
                |it: &&why::Cause| it.current_jobs > 0 && (it.kind == CauseKind::Hold || item.event != Event::Held);
            let judged = || causes.iter().filter(|it| it.evidence.is_some());
            lines.extend(judged().find(is_meant).or(judged().next()).map(why::Cause::in_brief).unwrap_or_default());
        }
        lines.extend(address.as_ref().map(|it| format!("{}{}", it.url.trim_end_matches('/'), item.page)));
        parts.push(Vec::from_iter(lines.iter().map(|line| plain(line))).join("\n"));
    }
    parts.extend((items.len() > MOST_ITEMS).then(|| format!("And {} more.", count((items.len() - MOST_ITEMS) as u64))));
    let more = if items.len() > 1 { format!(", and {} more", count(items.len() as u64 - 1)) } else { String::new() };
    let mark = if reads.gateway.simulation.is_some() { "Simulated: " } else { "" };
    Ok(Some(Message {
        subject: format!("{mark}{}{more}", plain(&first.headline)),
        body: format!("{mark}{}\n", parts.join("\n\n")),
    }))
}
