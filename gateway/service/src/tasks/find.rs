//! Lists tasks, and finds a task by what a person calls it.

use std::collections::BTreeSet;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Scalar, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, Values};

use super::task::{Task, load};
use crate::Result;
use crate::jobs::JobFilter;
use crate::jobs::paging::{Page, Paging, encode_cursor};
use crate::query::QueryContext;

/// The number of tasks that the error for an ambiguous name lists.
const MAX_LISTED_CANDIDATES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskOrder {
    /// The most recently changed first.
    Updated,
    /// The most recently submitted first.
    Submitted,
    Name,
}

pub struct TaskListRequest {
    pub filter: JobFilter,
    pub only_own: bool,
    pub order: TaskOrder,
    pub paging: Paging,
}

group_type! {
    struct TaskUpdated<'a> {
        by { id: &'a str = TaskId }
        metrics { at: Option<i64> = Max(Updated) }
    }
}

group_type! {
    struct TaskSubmitted<'a> {
        by { id: &'a str = TaskId }
        metrics { at: Option<i64> = Min(Submitted) }
    }
}

group_type! {
    struct TaskSortName<'a> {
        by { sort_name: Option<&'a str> = TaskOrder, id: &'a str = TaskId }
    }
}

group_type! {
    struct TaskName<'a> {
        by { id: &'a str = TaskId, name: &'a str = Task }
    }
}

/// Selects one row for each job and each manager.
fn members() -> Filter {
    Filter::flag(Field::IsLast).and(Filter::in_table(Table::Holds).negated())
}

/// A task's place in a list: its sort value, and then its id.
type Position<'a> = (Option<Scalar<'a>>, &'a str);

fn newest_first(at: Option<UnixSeconds>, id: &str) -> Position<'_> {
    (at.map(|at| Scalar::Number(-at)), id)
}

/// Returns the ids of one page of tasks. There can be millions of positions, so only that page is sorted.
fn select_page<'a>(all: impl Iterator<Item = Position<'a>>, after: Option<&Values>, first: usize) -> Page<String> {
    let after = after.and_then(|cursor| match &cursor[..] {
        [value, Some(Scalar::Text(id))] => Some((value.clone(), &**id)),
        _ => None,
    });
    let mut total = 0;
    let mut positions = Vec::new();
    for position in all {
        total += 1;
        if after.as_ref().is_none_or(|after| position > *after) {
            positions.push(position);
        }
    }
    let has_next_page = positions.len() > first;
    if has_next_page {
        positions.select_nth_unstable(first);
        positions.truncate(first);
    }
    positions.sort_unstable();
    let cursor =
        |(value, id): &Position| encode_cursor(&vec![value.clone().map(Scalar::into_owned), Some((*id).into())]);
    Page {
        end_cursor: positions.last().map(cursor),
        items: positions.iter().map(|(_, id)| (*id).to_owned()).collect(),
        total,
        has_next_page,
    }
}

/// Lists the tasks that have a job whose last attempt matches the filter.
pub async fn list(context: &QueryContext, request: TaskListRequest) -> Result<Page<Task>> {
    let TaskListRequest { filter, only_own, order, paging } = request;
    let after = paging.start()?;
    let mut rows = filter.within_times(Field::Submitted).and(members());
    if only_own {
        rows = context.identity.own_scope().restrict(rows);
    }
    // Each arm drops its groups before the tasks are loaded, because that load may have to wait.
    let page = match order {
        TaskOrder::Updated => {
            let tasks = context.aggregate(TaskUpdated::query(rows)).await?;
            select_page(tasks.iter().map(|task| newest_first(task.at, task.id)), after.as_ref(), paging.first)
        }
        TaskOrder::Submitted => {
            let tasks = context.aggregate(TaskSubmitted::query(rows)).await?;
            select_page(tasks.iter().map(|task| newest_first(task.at, task.id)), after.as_ref(), paging.first)
        }
        TaskOrder::Name => {
            let names = context.aggregate(TaskSortName::query(rows)).await?;
            // The jobs of one DAG can have several names. The first counts.
            let mut seen = BTreeSet::new();
            let tasks = names.iter().filter(|task| seen.insert(task.id));
            let positions = tasks.map(|task| (task.sort_name.map(|name| Scalar::Text(name.into())), task.id));
            select_page(positions, after.as_ref(), paging.first)
        }
    };
    let ids = Vec::from_iter(page.items.iter().map(String::as_str));
    Ok(Page {
        items: load(context, &ids).await?,
        total: page.total,
        has_next_page: page.has_next_page,
        end_cursor: page.end_cursor,
    })
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Finds a task by its id or full name, else by a cluster id in the task, else by the start of its name, else by any
/// part of its name. If the first of these searches that matches finds several tasks, the error lists them.
pub async fn find(context: &QueryContext, name: &str, filter: &JobFilter) -> Result<Option<Task>> {
    if name.is_empty() {
        return Ok(None);
    }
    let exact = Filter::Any(vec![Filter::is(Field::Task, name), Filter::is(Field::TaskId, name)]);
    let prefix = Filter::StartsWith(Field::Task, name.into());
    let ways = if is_number(name) {
        [exact, Filter::is(Field::SchedulerId, format!("{name}.0")), prefix]
    } else {
        [exact, prefix, Filter::contains(Field::Task, name)]
    };
    let rows = filter.selection().and(members());
    for way in ways {
        // Cluster 2 must not match as the start of cluster 27.
        let skips_numbers = is_number(name) && matches!(way, Filter::StartsWith(..));
        let tasks = context.aggregate(TaskName::query(rows.clone().and(way))).await?;
        let matching = tasks.iter().filter(|task| !(skips_numbers && is_number(task.name)));
        let ids = BTreeSet::from_iter(matching.map(|task| task.id));
        let mut candidates = load(context, &Vec::from_iter(ids.iter().copied().take(MAX_LISTED_CANDIDATES))).await?;
        match ids.len() {
            0 => {}
            1 => return Ok(candidates.pop()),
            count => return Err(ambiguous(name, count, &candidates).into()),
        }
    }
    Ok(None)
}

fn ambiguous(name: &str, count: usize, candidates: &[Task]) -> String {
    let mut message = format!("{count} tasks match {name:?}; give more of the name, or one of the ids:");
    for task in candidates {
        let submitted = task.submitted.map_or("date unknown".into(), |at| clock::timestamp(at).to_string());
        message += &format!("\n  {}  {}  ({} at {}, {submitted})", task.id, task.name, task.user, task.origin);
    }
    message
}
