//! Fetches a task's failed and held attempts, which its verdicts and its advice both start from.

use gridscope_insight::verdict::TaskFailures;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, Sort};

use crate::Result;
use crate::query::QueryContext;

/// Selects a task's attempts, without CRAB's probes.
pub(super) fn attempts_of(task_id: &str) -> Filter {
    Filter::is(Field::TaskId, task_id)
        .and(Filter::in_table(Table::Attempts))
        .and(Filter::has_role(Role::Probe).negated())
}

pub(super) struct TaskEvidence {
    pub failures: TaskFailures,
    /// The attempt that was submitted last.
    pub latest: Attempt,
}

/// Fetches a task's failed and held attempts. Returns `None` if the caller may see no attempt of the task.
pub(super) async fn fetch(context: &QueryContext, task_id: &str) -> Result<Option<TaskEvidence>> {
    let Some(latest) = context.first_attempt(attempts_of(task_id), &[Sort::descending(Field::Submitted)]).await? else {
        return Ok(None);
    };
    let ended_badly = Filter::in_states([State::Failed, State::Retrying, State::Cancelled]);
    let troubled = attempts_of(task_id).and(Filter::Any(vec![ended_badly, Filter::flag(Field::IsNotable)]));
    let mut failures = TaskFailures::default();
    context.scan(troubled, &[], |attempt| failures.add(&attempt)).await?;
    Ok(Some(TaskEvidence { failures, latest }))
}
