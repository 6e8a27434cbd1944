//! Lists tasks.
//!
//! There can be millions of tasks, so they are not all grouped. The rows are read in the list's order instead, until
//! they have shown enough tasks for one page.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use gridscope_schema::field::{Field, Scalar};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, PageRequest, Sort, Values};

use super::task::{Task, load, members};
use crate::Result;
use crate::jobs::JobFilter;
use crate::jobs::paging::{Paging, encode_cursor};
use crate::query::QueryContext;

/// The fewest rows that are read at a time, after the first batch.
const LARGE_BATCH_SIZE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TaskOrder {
    /// The most recently changed first.
    Updated,
    /// The most recently submitted first.
    Submitted,
    Name,
}

impl TaskOrder {
    fn sort(self) -> Sort {
        match self {
            TaskOrder::Updated => Sort::descending(Field::Updated),
            TaskOrder::Submitted => Sort::descending(Field::Submitted),
            TaskOrder::Name => Sort::ascending(Field::TaskOrder),
        }
    }

    fn compare(self, left: &Position, right: &Position) -> Ordering {
        self.sort().compare(&left.value, &right.value).then_with(|| left.task_id.cmp(&right.task_id))
    }
}

pub struct TaskListRequest {
    pub filter: JobFilter,
    pub only_own: bool,
    /// Leaves out the caller's own tasks.
    pub only_others: bool,
    pub order: TaskOrder,
    pub paging: Paging,
}

pub struct TaskList {
    pub tasks: Vec<Task>,
    pub has_next_page: bool,
    pub end_cursor: Option<String>,
    pub all_pages: TaskCounter,
}

/// Counts the tasks on all pages of a list. That reads all their rows, so it is done only on request.
pub struct TaskCounter {
    rows: Filter,
}

impl TaskCounter {
    /// Returns the number of tasks, or `limit` if there are more.
    pub async fn count(&self, context: &QueryContext, limit: Option<u64>) -> Result<u64> {
        Ok(context.count_tasks(self.rows.clone(), limit.unwrap_or(u64::MAX)).await?)
    }
}

/// The place of a task, or of one of its rows, in a list.
#[derive(Clone)]
struct Position {
    value: Option<Scalar<'static>>,
    task_id: String,
}

impl Position {
    fn from_cursor(cursor: Values) -> Result<Position> {
        match <[_; 2]>::try_from(cursor) {
            Ok([value, Some(Scalar::Text(task_id))]) => Ok(Position { value, task_id: task_id.into() }),
            _ => Err("`after` is not an endCursor of a list of tasks".into()),
        }
    }

    fn to_cursor(&self) -> Values {
        vec![self.value.clone(), Some(self.task_id.as_str().into())]
    }

    /// Returns the store's cursor after all rows at this position.
    fn to_row_cursor(&self) -> Values {
        let after_all_ties = [Some(i64::MAX.into()), Some(i64::MAX.into())];
        [&self.to_cursor()[..], &after_all_ties].concat()
    }
}

/// Lists the tasks that have a job whose last attempt matches the filter.
pub async fn list(context: &QueryContext, request: TaskListRequest) -> Result<TaskList> {
    let TaskListRequest { filter, only_own, only_others, order, paging } = request;
    let after = paging.start()?.map(Position::from_cursor).transpose()?;
    let mut rows = filter.within_times(Field::Submitted).and(members());
    let own_rows = context.identity.own_scope().restrict(Filter::EVERYTHING);
    if only_own {
        rows = rows.and(own_rows.clone());
    }
    if only_others {
        rows = rows.and(own_rows.negated());
    }
    let mut positions = first_positions(context, &rows, order, after, paging.first + 1).await?;
    let has_next_page = positions.len() > paging.first;
    positions.truncate(paging.first);
    let ids = Vec::from_iter(positions.iter().map(|position| position.task_id.as_str()));
    Ok(TaskList {
        tasks: load(context, &ids).await?,
        has_next_page,
        end_cursor: positions.last().map(|last| encode_cursor(&last.to_cursor())),
        all_pages: TaskCounter { rows },
    })
}

/// Returns the positions of the first `count` tasks after `after`, in order.
///
/// A task's position is that of one of its rows. A task that no row has shown so far therefore comes after the last row
/// that was read.
async fn first_positions(
    context: &QueryContext,
    rows: &Filter,
    order: TaskOrder,
    after: Option<Position>,
    count: usize,
) -> Result<Vec<Position>> {
    let sort = [order.sort(), Sort::ascending(Field::TaskId)];
    let mut seen: BTreeSet<String> = BTreeSet::new();
    let mut large_tasks: Vec<String> = Vec::new();
    let mut positions: Vec<Position> = Vec::new();
    let mut last_read = after.clone();
    let mut batch_size = 2 * count;
    loop {
        let unseen_rows = rows.clone().and(Filter::one_of(Field::TaskId, large_tasks.clone()).negated());
        let cursor = last_read.as_ref().map(Position::to_row_cursor);
        let batch =
            context.rows(PageRequest { after: cursor, ..PageRequest::first(unseen_rows, &sort, batch_size) }).await?;

        let new_ids = batch.iter().map(|row| row.attempt.task_id()).filter(|id| seen.insert((*id).to_owned()));
        let new_rows = rows.clone().and(Filter::one_of(Field::TaskId, new_ids));
        for task in locate(context, new_rows, order).await? {
            if task.has_several_rows {
                large_tasks.push(task.position.task_id.clone());
            }
            if after.as_ref().is_none_or(|after| order.compare(&task.position, after).is_gt()) {
                positions.push(task.position);
            }
        }
        positions.sort_by(|left, right| order.compare(left, right));
        positions.truncate(count);

        let Some(last_row) = batch.get(batch_size - 1) else { return Ok(positions) };
        let last = Position {
            value: last_row.get(sort[0].field).map(Scalar::into_owned),
            task_id: last_row.attempt.task_id().into(),
        };
        if positions.get(count - 1).is_some_and(|position| order.compare(position, &last).is_le()) {
            return Ok(positions);
        }
        last_read = Some(last);
        // The rows of a few large tasks have filled the batch.
        batch_size = batch_size.max(LARGE_BATCH_SIZE);
    }
}

group_type! {
    struct TaskTimes<'a> {
        by { id: &'a str = TaskId }
        metrics { updated: Option<i64> = Max(Updated), submitted: Option<i64> = Min(Submitted) }
    }
}

group_type! {
    struct TaskSortName<'a> {
        by { id: &'a str = TaskId, sort_name: Option<&'a str> = TaskOrder }
    }
}

struct LocatedTask {
    position: Position,
    has_several_rows: bool,
}

/// Returns the position of each task that has any of `rows`.
async fn locate(context: &QueryContext, rows: Filter, order: TaskOrder) -> Result<Vec<LocatedTask>> {
    let located = |id: &str, value, row_count: u64| LocatedTask {
        position: Position { value, task_id: id.into() },
        has_several_rows: row_count > 1,
    };
    if order == TaskOrder::Name {
        let groups = context.aggregate(TaskSortName::query(rows)).await?;
        // The jobs of one DAG can have several names. The first counts.
        let of_names = |names: &[TaskSortName]| {
            located(names[0].id, names[0].sort_name.map(Scalar::from), names.iter().map(|name| name.count).sum())
        };
        return Ok(groups.to_vec().chunk_by(|left, right| left.id == right.id).map(of_names).collect());
    }
    let of_times = |task: TaskTimes| {
        let time = if order == TaskOrder::Updated { task.updated } else { task.submitted };
        located(task.id, time.map(Scalar::Number), task.count)
    };
    Ok(context.aggregate(TaskTimes::query(rows)).await?.iter().map(of_times).collect())
}
