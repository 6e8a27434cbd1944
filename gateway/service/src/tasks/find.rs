//! Finds a task by what a person calls it.

use std::collections::BTreeSet;

use gridscope_runtime::clock;
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, Sort};

use super::task::{Task, load, load_selection, members};
use crate::Result;
use crate::jobs::JobFilter;
use crate::jobs::selection::{Part, Selection, tries_of};
use crate::query::QueryContext;

/// The number of tasks that the error for an ambiguous name lists.
const MAX_LISTED_CANDIDATES: usize = 8;

group_type! {
    struct TaskName<'a> {
        by { id: &'a str = TaskId, name: &'a str = Task }
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Selects the attempts that a scheduler's id names, such as `12`, `12.3` or `1001_5`. Returns `None` for other text.
fn named_by_scheduler_id(id: &str) -> Option<Filter> {
    if is_number(id) {
        return Some(Filter::Any(vec![
            Filter::is(Field::SubmissionId, id),
            Filter::one_of(Field::SchedulerId, [id.to_owned(), format!("{id}.0")]),
            Filter::is(Field::RawId, id),
            // A resubmitted array has the submission id of the array that it continues.
            Filter::flag(Field::IsLinked).and(Filter::StartsWith(Field::SchedulerId, format!("{id}_"))),
        ]));
    }
    let (first, second) = id.split_once(['.', '_', '+'])?;
    (is_number(first) && is_number(second)).then(|| Filter::is(Field::SchedulerId, id))
}

/// Finds a task by its id or full name, else by a scheduler's id, else by the start of its name, else by any part of its
/// name. If the first of these searches that matches finds several tasks, the error lists them.
///
/// A scheduler's id selects only the jobs that it names. The id of a DAGMan job selects its whole task.
pub async fn find(context: &QueryContext, name: &str, filter: &JobFilter) -> Result<Option<Task>> {
    if name.is_empty() {
        return Ok(None);
    }
    let rows = filter.selection().and(Filter::in_table(Table::Holds).negated());
    let selection = Selection::from_id(name);
    if selection.part.is_some() && context.exists(rows.clone().and(selection.rows())).await? {
        return load_selection(context, selection).await;
    }

    let exact = Filter::Any(vec![Filter::is(Field::Task, name), Filter::is(Field::TaskId, name)]);
    if let Some(id) = only_task(context, name, rows.clone().and(members()).and(exact), |_| true).await? {
        return Ok(load(context, &[&id]).await?.pop());
    }
    if let Some(named) = named_by_scheduler_id(name).map(|named| rows.clone().and(named))
        && let Some(id) = only_task(context, name, named.clone(), |_| true).await?
    {
        return load_selection(context, select_named_jobs(context, &id, name, named).await?).await;
    }
    // A step of a Slurm job, such as `1001.0` or `1001_5.batch`, stands for its job.
    if let Some((job, step)) = name.split_once('.')
        && (is_number(step) || matches!(step, "batch" | "extern" | "interactive"))
    {
        let named = rows.clone().and(Filter::is(Field::SchedulerId, job));
        if let Some(id) = only_task(context, name, named.clone(), |_| true).await? {
            return load_selection(context, select_named_jobs(context, &id, job, named).await?).await;
        }
    }
    let mut ways = vec![Filter::StartsWith(Field::Task, name.into())];
    if !is_number(name) {
        ways.push(Filter::contains(Field::Task, name));
    }
    for way in ways {
        // Cluster 2 must not match as the start of cluster 27.
        let may_match = |task_name: &str| !is_number(name) || !is_number(task_name);
        if let Some(id) = only_task(context, name, rows.clone().and(members()).and(way), may_match).await? {
            return Ok(load(context, &[&id]).await?.pop());
        }
    }
    Ok(None)
}

/// Returns the id of the task that has any of `rows`, and fails if there are several. `may_match` takes a task's name.
async fn only_task(
    context: &QueryContext,
    name: &str,
    rows: Filter,
    may_match: impl Fn(&str) -> bool,
) -> Result<Option<String>> {
    let tasks = context.aggregate(TaskName::query(rows)).await?;
    let ids = BTreeSet::from_iter(tasks.iter().filter(|task| may_match(task.name)).map(|task| task.id));
    if ids.len() > 1 {
        let candidates = load(context, &Vec::from_iter(ids.iter().copied().take(MAX_LISTED_CANDIDATES))).await?;
        return Err(ambiguous(name, ids.len(), &candidates).into());
    }
    Ok(ids.first().map(|id| (*id).to_owned()))
}

/// Returns the part of a task that the scheduler's `id` names. `named` selects the rows that have this id.
async fn select_named_jobs(context: &QueryContext, task_id: &str, id: &str, named: Filter) -> Result<Selection> {
    let whole = Selection::whole(task_id);
    let dag_kinds = Filter::one_of(Field::TaskKind, [TaskKind::Dag, TaskKind::Crab].map(<&str>::from));
    if context.exists(named.clone().and(Filter::in_table(Table::Managers)).and(dag_kinds)).await? {
        return Ok(whole);
    }
    let Some(example) = context.first_attempt(named.clone(), &[Sort::descending(Field::Submitted)]).await? else {
        return Ok(whole);
    };
    let has_several_jobs = context.exists(named.and(tries_of(example.work_id()).negated())).await?;
    let part = if is_number(id) && (example.submission_id == id || has_several_jobs) {
        Part::Submission(example.submission_id.clone())
    } else {
        Part::Job(example.work_id().into())
    };
    let selection = Selection { task_id: task_id.into(), part: Some(part) };
    let has_other_jobs = context.exists(whole.rows().and(selection.rows().negated())).await?;
    Ok(if has_other_jobs { selection } else { whole })
}

fn ambiguous(name: &str, count: usize, candidates: &[Task]) -> String {
    let mut message = format!("{count} tasks match {name:?}; give more of the name, or one of the ids:");
    for task in candidates {
        let submitted = task.submitted.map_or("date unknown".into(), |at| clock::timestamp(at).to_string());
        message += &format!("\n  {}  {}  ({} at {}, {submitted})", task.id, task.name, task.user, task.origin);
    }
    message
}
