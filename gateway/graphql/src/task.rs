//! Tasks.

use async_graphql::{ComplexObject, Context, Enum, Result, SimpleObject};
use gridscope_service::diagnosis::{advice, why};
use gridscope_service::jobs::paging;
use gridscope_service::jobs::paging::Paging;
use gridscope_service::tasks;

use crate::advice::Advice;
use crate::attempt::{AttemptPage, Log};
use crate::context::request;
use crate::filter::{GroupBy, JobFilter};
use crate::groups::{Group, StateCounts, wanted_statistics};
use crate::limits::{SEARCH, page_cost};
use crate::paging::page_type;
use crate::scalars::{Blame, Retries, State, TaskKind, Time, convert};
use crate::sort::AttemptSort;
use crate::why::Why;

/// How tasks are ordered.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "tasks::TaskOrder", rename_items = "camelCase")]
pub enum TaskOrder {
    /// The most recently changed first.
    #[default]
    Updated,
    /// The most recently submitted first.
    Submitted,
    /// By name.
    Name,
}

/// What a person submitted: a CRAB or WMAgent request, else a DAG, else a batch name or a cluster.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Task {
    /// Tells apart tasks of the same name.
    id: String,
    /// The request, the batch name, or the cluster id.
    name: String,
    /// The account, without its domain.
    user: String,
    /// Who reported it.
    origin: String,
    /// The schedds that it is on.
    schedulers: Vec<String>,
    /// `running`, `pending` or `held` while some job is; then `failed`, `cancelled` or `succeeded`.
    state: State,
    /// Its first submission.
    submitted: Option<Time>,
    /// Its last change.
    updated: Option<Time>,
    /// All its jobs: those in `lastRetry`, and `unsubmitted`, `neverRun` and `unrecorded`.
    size: u64,
    /// DAG nodes and factory jobs that are still to be submitted.
    unsubmitted: u64,
    /// Those left over when their manager stopped, or blocked by a failed parent.
    never_run: u64,
    /// Those that their manager counts, but of which there is no record.
    unrecorded: u64,
    /// Its jobs, by the state of their last attempt.
    last_retry: StateCounts,
    /// All its attempts, by state.
    all_retries: StateCounts,
    /// It has not ended, and one of its schedulers is not being heard from.
    stale: bool,
    /// Explains a state that the jobs do not show: DAGMan counts other failures, or CRAB's tail jobs redo failed work.
    note: Option<String>,
    /// The logs of its DAGMan jobs.
    logs: Vec<Log>,
    #[graphql(skip)]
    task: tasks::Task,
}

page_type!(TaskPage, Task, tasks::Task);

impl From<tasks::Task> for Task {
    fn from(task: tasks::Task) -> Self {
        Task {
            id: task.id.clone(),
            name: task.name.clone(),
            user: task.user.clone(),
            origin: task.origin.clone(),
            schedulers: task.schedulers.clone(),
            state: task.progress.state.into(),
            submitted: task.submitted.map(Time),
            updated: task.updated.map(Time),
            size: task.progress.size,
            unsubmitted: task.progress.unsubmitted,
            never_run: task.progress.never_run,
            unrecorded: task.progress.unrecorded,
            last_retry: StateCounts(task.jobs.clone()),
            all_retries: StateCounts(task.attempts.clone()),
            stale: task.is_stale,
            note: task.progress.note.clone(),
            logs: convert(task.logs()),
            task,
        }
    }
}

#[ComplexObject]
impl Task {
    /// What makes its jobs one task.
    #[graphql(complexity = "SEARCH / 10")]
    async fn kind(&self, context: &Context<'_>) -> Result<TaskKind> {
        Ok(self.task.description(request(context)).await?.task_kind.into())
    }

    /// The software release that its latest job uses.
    #[graphql(complexity = "SEARCH / 10")]
    async fn software(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(self.task.description(request(context)).await?.software.clone())
    }

    /// The dataset that its latest job reads.
    #[graphql(complexity = "SEARCH / 10")]
    async fn dataset(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(self.task.description(request(context)).await?.dataset.clone())
    }

    /// Its attempts as one group: memory, wall time and CPU efficiency, and what was asked for.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn summary(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Group> {
        let mut groups = self
            .task
            .groups(request(context), filter.attempts(retries), Vec::new(), wanted_statistics(context))
            .await?;
        Ok(groups.pop().ok_or("the task has no summary")?.into())
    }

    /// Its attempts by site, exit code or anything else, the largest group first.
    #[graphql(complexity = "SEARCH + 10 * child_complexity")]
    async fn groups(
        &self,
        context: &Context<'_>,
        by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Vec<Group>> {
        Ok(convert(
            self.task
                .groups(request(context), filter.attempts(retries), convert(by), wanted_statistics(context))
                .await?,
        ))
    }

    /// Its jobs' last attempts, or all of them.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn jobs(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
        #[graphql(default)] sort: Vec<AttemptSort>,
        #[graphql(default = 100)] first: usize,
        after: Option<String>,
    ) -> Result<AttemptPage> {
        let attempts = filter.attempts(retries).and(self.task.rows());
        Ok(paging::attempts(request(context), attempts, convert(sort), Paging { first, skip: 0, after }).await?.into())
    }

    /// What has stopped the most of its jobs that are failed or held now. Null if none is.
    #[graphql(complexity = "2 * SEARCH + child_complexity")]
    async fn main_cause(&self, context: &Context<'_>) -> Result<Option<MainCause>> {
        Ok(self.task.main_cause(request(context)).await?.map(MainCause::from))
    }

    /// When its running and waiting jobs may be done. Null if too little is known, or nothing of it runs.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn estimate(&self, context: &Context<'_>) -> Result<Option<Estimate>> {
        Ok(self.task.estimate(request(context)).await?.map(Estimate::from))
    }

    /// Why its jobs failed, are held or wait, over all retries.
    #[graphql(complexity = "8 * SEARCH + child_complexity")]
    async fn why(&self, context: &Context<'_>) -> Result<Why> {
        Ok(Why::new(request(context), why::of_task(request(context), &self.id, &self.task.managers).await?))
    }

    /// The memory, time, cores and GPUs that it should ask for, where a change is worth making.
    #[graphql(complexity = "3 * SEARCH + child_complexity")]
    async fn advice(&self, context: &Context<'_>) -> Result<Vec<Advice>> {
        Ok(convert(advice::of_task(request(context), &self.id).await?))
    }
}

/// The commonest exit code or hold among the jobs that are failed or held.
#[derive(SimpleObject)]
pub struct MainCause {
    /// In plain words.
    meaning: String,
    /// Whose fault it is, going by the code alone.
    blame: Blame,
    /// Whether they are held, and not failed.
    held: bool,
    /// The exit code, or the hold's code.
    code: Option<i64>,
    /// How many jobs.
    jobs: u64,
}

impl From<tasks::MainCause> for MainCause {
    fn from(tasks::MainCause { example, is_held, jobs }: tasks::MainCause) -> Self {
        MainCause { meaning: example.meaning, blame: example.blame.into(), held: is_held, code: example.code, jobs }
    }
}

/// It assumes that the task keeps the slots that it has, and leaves held jobs out.
#[derive(SimpleObject)]
pub struct Estimate {
    /// When the last job may end.
    at: Time,
    /// What that rests on, in a sentence.
    grounds: String,
}

impl From<tasks::Estimate> for Estimate {
    fn from(estimate: tasks::Estimate) -> Self {
        Estimate { at: Time(estimate.at), grounds: estimate.grounds }
    }
}
