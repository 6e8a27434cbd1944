//! Fetches a task's failed and held attempts, which its verdicts and its advice both start from.

use gridscope_insight::verdict::TaskFailures;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{Role, TaskKind};
use gridscope_schema::field::{Field, Row, Table};
use gridscope_schema::time::HOUR;
use gridscope_store::query::{Filter, PageRequest, Sort};

use super::scan::AttemptScan;
use crate::Result;
use crate::query::QueryContext;

/// A task with fewer attempts than this is compared with its owner's other jobs of the same shape.
const MIN_OWN_ATTEMPTS: u64 = 5;
const MAX_SIMILAR_ATTEMPTS: usize = 500;
/// How long before and after a task those other jobs may have ended.
const SIMILAR_JOBS_SECONDS: i64 = 72 * HOUR;

/// Selects the attempts among `rows`, without CRAB's probes.
pub(super) fn attempts_of(rows: &Filter) -> Filter {
    rows.clone().and(Filter::in_table(Table::Attempts)).and(Filter::has_role(Role::Probe).negated())
}

pub(super) struct TaskEvidence {
    /// Selects the task's rows.
    pub rows: Filter,
    pub failures: TaskFailures,
    /// The attempt that was submitted last.
    pub latest: Attempt,
}

const BAD_ENDS: [State; 3] = [State::Failed, State::Retrying, State::Cancelled];

/// Selects the attempts among `rows` that are evidence.
pub(super) fn failed_or_held(rows: &Filter) -> Filter {
    attempts_of(rows).and(Filter::Any(vec![Filter::in_states(BAD_ENDS), Filter::flag(Field::IsNotable)]))
}

/// Fetches the evidence among `rows`. Returns `None` if the caller may see no attempt there.
///
/// `scan` has at least the attempts that [`failed_or_held`] selects, and none outside `rows`.
pub(super) async fn fetch(
    context: &QueryContext,
    rows: Filter,
    scan: &mut AttemptScan<'_>,
) -> Result<Option<TaskEvidence>> {
    let Some(latest) = context.first_attempt(attempts_of(&rows), &[Sort::descending(Field::Submitted)]).await? else {
        return Ok(None);
    };
    let mut failures = TaskFailures::default();
    let add = |attempt: &Attempt| {
        if attempt.description.role != Role::Probe && (BAD_ENDS.contains(&attempt.state) || attempt.is_notable()) {
            failures.add(attempt);
        }
    };
    scan.first_pass(context, add).await?;
    Ok(Some(TaskEvidence { rows, failures, latest }))
}

impl TaskEvidence {
    /// Adds the owner's other jobs with the same account, partition and request, if the task is too small to judge by.
    pub async fn add_similar_jobs(&mut self, context: &QueryContext) -> Result<()> {
        let latest = &self.latest;
        let description = &latest.description;
        let is_plain = matches!(description.task_kind, TaskKind::Slurm | TaskKind::Cluster | TaskKind::Batch);
        if !is_plain || !self.failures.needs_statistics() {
            return Ok(());
        }
        if context.page(PageRequest::first(attempts_of(&self.rows), &[], 0)).await?.total >= MIN_OWN_ATTEMPTS {
            return Ok(());
        }
        let row = Row::for_attempt(latest.clone());
        let shape = [
            Field::Origin,
            Field::User,
            Field::Project,
            Field::Partition,
            Field::Cpus,
            Field::Gpus,
            Field::RequestMemoryBytes,
        ];
        let values = shape.iter().map(|field| row.get(*field).map(|value| value.into_owned())).collect();
        let days = Filter::Between(
            Field::Updated,
            latest.updated.saturating_sub(SIMILAR_JOBS_SECONDS),
            latest.updated.saturating_add(SIMILAR_JOBS_SECONDS),
        );
        let similar = attempts_of(&Filter::in_group(&shape, &values))
            .and(Filter::in_states([State::Succeeded, State::Failed]))
            .and(days)
            .and(self.rows.clone().negated());
        for row in context.rows(PageRequest::first(similar, &[], MAX_SIMILAR_ATTEMPTS)).await? {
            self.failures.add_similar(&row.attempt);
        }
        Ok(())
    }
}
