//! Collects the items for tasks that have finished, are failing, or have held jobs.
//!
//! Only tasks that have changed recently, at schedulers that an agent follows, get items.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gridscope_runtime::format::{count, counted};
use gridscope_schema::attempt::State;
use gridscope_schema::facts::StopCause;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::{UnixSeconds, catalogue};
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use crate::notifications::DAY;
use crate::notifications::item::{Item, MIN_REMEMBER_SECONDS, failing_key, finished_key, finished_task_id, held_key};
use crate::notifications::message::plain;
use crate::notifications::recipient::Recipient;
use crate::notifications::settings::Event;
use crate::query::QueryContext;
use crate::tasks::Task;
use crate::{Result, tasks};

const TASK_BATCH_SIZE: usize = 2000;
/// The maximum number of changed tasks that one search examines.
const MAX_TASKS: usize = 20_000;
/// How far in the future a row's time may be and still count as recent. A later time comes from a wrong clock.
const MAX_FUTURE_SECONDS: i64 = 300;
const MIN_EARLY_FAILURES: u64 = 5;
/// How much longer than usual an item is remembered, so that a lasting problem is not sent again and again.
const FAILING_REPEAT_SECONDS: i64 = 30 * DAY;
const HELD_REPEAT_SECONDS: i64 = DAY;

group_type! {
    struct ChangedTask<'a> {
        by { id: Option<&'a str> = TaskId }
        metrics { updated: Option<i64> = Max(Updated), failed_attempts: u64 = Sum(Failed) }
    }
}

group_type! {
    struct TaskHolds<'a> {
        by { task_id: &'a str = TaskId, code: Option<i64> = HoldCode, keyword: Option<&'a str> = Keyword }
    }
}

/// Returns the items for the recipient's tasks that have changed at or after `since`.
///
/// `remembered` holds the keys of the items that the recipient's outbox has had. The result can still include such
/// items.
pub(super) async fn items(
    context: &QueryContext,
    recipient: &Recipient<'_>,
    since: UnixSeconds,
    remembered: &BTreeMap<String, UnixSeconds>,
) -> Result<Vec<Item>> {
    let recent_by = |field| recipient.jobs.clone().and(Filter::Between(field, since, context.now + MAX_FUTURE_SECONDS));
    let changed = context.aggregate(ChangedTask::query(recent_by(Field::Updated))).await?;
    if changed.first().is_none() {
        return Ok(Vec::new());
    }
    let held_jobs = count_held_jobs(context, recent_by(Field::HoldTime)).await?;
    let task_ids = tasks_to_examine(changed.to_vec(), recipient, &held_jobs, remembered);

    let mut items = Vec::new();
    for batch in task_ids.chunks(TASK_BATCH_SIZE) {
        for task in tasks::load(context, batch).await? {
            if !is_up_to_date(context, &task, since) {
                continue;
            }
            items.extend(finished_item(&task, context.now));
            items.extend(failing_item(&task, context.now));
            items.extend(held_item(&task, held_jobs.get(&task.id).copied().unwrap_or(0), context.now));
        }
    }
    Ok(items)
}

/// Counts the active holds among `rows` that a fault has caused, by task id.
async fn count_held_jobs(context: &QueryContext, rows: Filter) -> Result<BTreeMap<String, u64>> {
    let holds = rows.and(Filter::in_table(Table::Holds)).and(Filter::flag(Field::IsActiveHold));
    let groups = context.aggregate(TaskHolds::query(holds)).await?;
    let mut held_jobs = BTreeMap::new();
    for group in groups.iter() {
        let cause = StopCause { code: group.code, keyword: group.keyword.map(Into::into), ..StopCause::default() };
        if catalogue::stop_cause(&cause).is_fault() {
            *held_jobs.entry(group.task_id.to_owned()).or_default() += group.count;
        }
    }
    Ok(held_jobs)
}

/// Returns the ids of the tasks to load, starting with the task that changed last.
///
/// The first batch is always examined. Beyond that batch, a task is examined only if it may have a new item.
fn tasks_to_examine<'a>(
    mut changed: Vec<ChangedTask<'a>>,
    recipient: &Recipient<'_>,
    held_jobs: &BTreeMap<String, u64>,
    remembered: &BTreeMap<String, UnixSeconds>,
) -> Vec<&'a str> {
    changed.sort_by_key(|task| Reverse(task.updated));
    let finish_found_at = finish_found_times(remembered);
    let may_have_new_item = |id: &str, task: &ChangedTask| {
        let may_have_finished = finish_found_at.get(id).is_none_or(|found_at| task.updated > Some(*found_at));
        (recipient.wants(Event::Finished) && may_have_finished)
            || (recipient.wants(Event::Held) && held_jobs.contains_key(id) && !remembered.contains_key(&held_key(id)))
            || (recipient.wants(Event::Failing)
                && task.failed_attempts > 0
                && !remembered.contains_key(&failing_key(id)))
    };
    let mut task_ids = Vec::new();
    for (rank, task) in changed.iter().enumerate() {
        let Some(id) = task.id else { continue };
        if task_ids.len() < MAX_TASKS && (rank < TASK_BATCH_SIZE || may_have_new_item(id, task)) {
            task_ids.push(id);
        }
    }
    task_ids
}

/// Returns the last time at which each task was found to have finished, by task id.
fn finish_found_times(remembered: &BTreeMap<String, UnixSeconds>) -> BTreeMap<&str, UnixSeconds> {
    let mut times = BTreeMap::new();
    for (key, remember_until) in remembered {
        let Some(task_id) = finished_task_id(key) else { continue };
        let found_at = remember_until - MIN_REMEMBER_SECONDS;
        let latest = times.entry(task_id).or_insert(found_at);
        *latest = found_at.max(*latest);
    }
    times
}

/// Whether an agent has sent a recent enough heartbeat for each of the task's schedulers.
///
/// An agent sends a heartbeat only after all earlier records, so the heartbeat shows that the task is complete up to
/// then.
fn is_up_to_date(context: &QueryContext, task: &Task, since: UnixSeconds) -> bool {
    let required = if task.jobs.is_active() { Some(since) } else { task.updated };
    task.schedulers.iter().all(|scheduler| {
        let mut heartbeats = context.heartbeats(&task.origin, scheduler);
        heartbeats.any(|status| status.provenance.is_none() && status.heartbeat.as_of >= required)
    })
}

/// Returns an item that includes the task's verdict. In the headline, `what_happened` follows the task and its owner.
fn task_item(task: &Task, event: Event, key: String, what_happened: &str, now: UnixSeconds) -> Item {
    let repeat_seconds = match event {
        Event::Failing => FAILING_REPEAT_SECONDS,
        Event::Held => HELD_REPEAT_SECONDS,
        _ => 0,
    };
    Item {
        key,
        remember_until: now + MIN_REMEMBER_SECONDS + repeat_seconds,
        found_at: now,
        event,
        headline: plain(&format!("{} of {} {what_happened}", task.name, task.user)),
        lines: Vec::new(),
        page: format!("/tasks/{}", task.id),
        task_id: Some(task.id.clone()),
    }
}

fn finished_item(task: &Task, now: UnixSeconds) -> Option<Item> {
    if task.progress.state.is_active() {
        return None;
    }
    let succeeded = task.jobs.get(State::Succeeded);
    let size = task.progress.size;
    let what_happened = format!("has finished: {} of {} succeeded", count(succeeded), counted(size, "job"));
    let key = finished_key(&task.id, task.attempts.total());
    let mut item = task_item(task, Event::Finished, key, &what_happened, now);
    if succeeded >= size {
        // A task without failures needs no verdict.
        item.task_id = None;
    }
    Some(item)
}

/// Returns an item if the task is at most half done, and has at least as many failed attempts as successes.
fn failing_item(task: &Task, now: UnixSeconds) -> Option<Item> {
    let size = task.progress.size;
    let succeeded = task.jobs.get(State::Succeeded);
    let ended_jobs = succeeded + task.jobs.get(State::Failed);
    let failing_jobs = task.jobs.get(State::Failed) + task.jobs.get(State::Retrying);
    let failed_attempts = task.attempts.get(State::Failed) + task.attempts.get(State::Retrying);

    let is_early = task.progress.state.is_active() && 2 * ended_jobs <= size;
    let mostly_fails = failed_attempts >= MIN_EARLY_FAILURES.max(succeeded);
    // One job of a small task that is retried over and over does not make the task a failing one.
    let is_one_job_retrying = failing_jobs <= 1 && failed_attempts >= size;
    if !is_early || !mostly_fails || is_one_job_retrying {
        return None;
    }
    let first_attempts = counted(failed_attempts + succeeded, "attempt");
    let what_happened = format!("is failing early: {} of its first {first_attempts} failed", count(failed_attempts));
    Some(task_item(task, Event::Failing, failing_key(&task.id), &what_happened, now))
}

/// Returns an item if the task has jobs that a fault has recently put on hold.
fn held_item(task: &Task, recently_held: u64, now: UnixSeconds) -> Option<Item> {
    if recently_held == 0 {
        return None;
    }
    let held_jobs = task.jobs.get(State::Held).max(recently_held);
    let what_happened = format!("has {} held", counted(held_jobs, "job"));
    Some(task_item(task, Event::Held, held_key(&task.id), &what_happened, now))
}
