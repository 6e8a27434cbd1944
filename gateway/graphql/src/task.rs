//! Tasks.

use async_graphql::{ComplexObject, Context, Enum, Result, SimpleObject};
use gridscope_service::diagnosis::{advice, why};
use gridscope_service::jobs::paging;
use gridscope_service::jobs::paging::Paging;
use gridscope_service::tasks;

use crate::advice::Advice;
use crate::attempt::AttemptPage;
use crate::context::request;
use crate::errors::{ErrorGroup, caller_errors};
use crate::filter::{GroupBy, JobFilter};
use crate::groups::{Group, StateCounts, wanted_statistics};
use crate::limits::{SEARCH_COST, page_cost};
use crate::logs::Log;
use crate::paging::PageInfo;
use crate::scalars::{Blame, Retries, State, TaskKind, Time, convert};
use crate::sort::AttemptSort;
use crate::task_parts::{JobSets, RelatedSubmission};
use crate::why::Why;

/// The order of a list of tasks.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "tasks::TaskOrder", rename_items = "camelCase")]
pub enum TaskOrder {
    /// The most recently changed task comes first.
    #[default]
    Updated,
    /// The most recently submitted task comes first.
    Submitted,
    /// The tasks are sorted by name, in natural order.
    Name,
}

/// One piece of a person's work: a CRAB or WMAgent request, a DAG with its rescue runs, the run of a workflow tool, the jobs
/// of one batch name or Slurm job name, or else a cluster, a job array or a job. A task that is found by a scheduler's id
/// has only the jobs that this id names.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Task {
    /// The task's id, which tells apart tasks that have the same name.
    id: String,
    /// The task's name: the CRAB or WMAgent request, the batch name, the Slurm job name, or the scheduler's id.
    name: String,
    /// Whether this is only the part of a task that a scheduler's id names.
    partial: bool,
    /// The account that owns the task, without its domain.
    user: String,
    /// The origin that reported the task.
    origin: String,
    /// The names of the schedds or Slurm clusters that have the task's jobs.
    schedulers: Vec<String>,
    /// The task's overall state. The state is `running`, `pending` or `held`, in that order, while any job is in that
    /// state. A finished task is `failed`, `cancelled`, `succeeded` or `unknown`.
    state: State,
    /// The time at which the task's first job was submitted. Null if unknown.
    submitted: Option<Time>,
    /// The time of the last change to any of the task's jobs. Null if unknown.
    updated: Option<Time>,
    /// The number of jobs in the task: the sum of `lastRetry.total`, `unsubmitted`, `neverRun` and `unrecorded`.
    size: u64,
    /// The number of DAG nodes and factory jobs that are still to be submitted.
    unsubmitted: u64,
    /// The number of jobs that will not run, because their DAGMan or job factory stopped first, or because a parent
    /// node failed.
    never_run: u64,
    /// The number of jobs that DAGMan or a job factory counts as done, but of which there is no record.
    unrecorded: u64,
    /// The number of the task's jobs in each state, by each job's last attempt.
    last_retry: StateCounts,
    /// The number of the task's attempts in each state, over all retries.
    all_retries: StateCounts,
    /// Whether the task is unfinished and one of its schedulers has stopped reporting. The task's state may then be out
    /// of date.
    stale: bool,
    /// An explanation of a `state` that does not follow from the jobs' states, as when DAGMan counts other failures or
    /// CRAB's tail jobs redo failed work. Null if no explanation is needed.
    note: Option<String>,
    /// The locations of the logs of the task's first ten DAGMan jobs.
    logs: Vec<Log>,
    #[graphql(skip)]
    task: tasks::Task,
}

/// One page of a list.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct TaskPage {
    /// The items on this page.
    nodes: Vec<Task>,
    /// Whether another page follows, and the cursor for that page.
    page_info: PageInfo,
    #[graphql(skip)]
    all_pages: tasks::TaskCounter,
}

#[ComplexObject]
impl TaskPage {
    /// The number of tasks on all pages together. Counting millions of tasks takes long, so ask only if you need it.
    async fn total_count(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "Stops counting at this number.")] up_to: Option<u32>,
    ) -> Result<u64> {
        Ok(self.all_pages.count(request(context), up_to.map(u64::from)).await?)
    }
}

impl From<tasks::TaskList> for TaskPage {
    fn from(list: tasks::TaskList) -> Self {
        TaskPage {
            nodes: list.tasks.into_iter().map(Into::into).collect(),
            page_info: PageInfo { has_next_page: list.has_next_page, end_cursor: list.end_cursor },
            all_pages: list.all_pages,
        }
    }
}

impl From<tasks::Task> for Task {
    fn from(task: tasks::Task) -> Self {
        Task {
            id: task.id.clone(),
            name: task.name.clone(),
            partial: task.selection.part.is_some(),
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
    /// What groups the task's jobs together, such as a DAG or a batch name.
    #[graphql(complexity = "SEARCH_COST / 10")]
    async fn kind(&self, context: &Context<'_>) -> Result<TaskKind> {
        Ok(self.task.description(request(context)).await?.task_kind.into())
    }

    /// The workflow tool whose run the task is: `Snakemake`, `Nextflow`, `Parsl`, `submitit` or `Dask`. Null for any other
    /// task.
    #[graphql(complexity = "SEARCH_COST / 10")]
    async fn workflow(&self, context: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(self.task.description(request(context)).await?.workflow.as_ref().map(|workflow| workflow.tool.title()))
    }

    /// The clusters, arrays or jobs that share the task's name, the latest first. Empty for a DAG, a CRAB task or a workflow.
    #[graphql(complexity = "SEARCH_COST + 10 * child_complexity")]
    async fn submissions(
        &self,
        context: &Context<'_>,
        #[graphql(default = 20, desc = "The maximum number of submissions to list.")] first: usize,
    ) -> Result<JobSets> {
        Ok(JobSets::first(first.min(paging::MAX_PAGE_ROWS), self.task.submissions(request(context)).await?))
    }

    /// The rules, processes or executors of a workflow, in the order in which they began. Empty for any other task.
    #[graphql(complexity = "SEARCH_COST + 10 * child_complexity")]
    async fn steps(
        &self,
        context: &Context<'_>,
        #[graphql(default = 100, desc = "The maximum number of steps to list.")] first: usize,
    ) -> Result<JobSets> {
        Ok(JobSets::first(first.min(paging::MAX_PAGE_ROWS), self.task.steps(request(context)).await?))
    }

    /// The Slurm jobs that the task's 50 latest jobs depend on, followed by the jobs that depend on those 50.
    #[graphql(complexity = "3 * SEARCH_COST + 10 * child_complexity")]
    async fn dependencies(&self, context: &Context<'_>) -> Result<Vec<RelatedSubmission>> {
        Ok(convert(self.task.related_submissions(request(context)).await?))
    }

    /// The software release that the task's latest job uses. Null if the job has none on record.
    #[graphql(complexity = "SEARCH_COST / 10")]
    async fn software(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(self.task.description(request(context)).await?.software.clone())
    }

    /// The dataset that the task's latest job reads. Null if the job has none on record.
    #[graphql(complexity = "SEARCH_COST / 10")]
    async fn dataset(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(self.task.description(request(context)).await?.dataset.clone())
    }

    /// Counts and statistics of the task's matching attempts as one group, including their memory, wall time, CPU
    /// efficiency and requests.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn summary(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Group> {
        let attempts = filter.attempts(retries);
        let mut groups = self.task.groups(request(context), attempts, Vec::new(), wanted_statistics(context)).await?;
        Ok(groups.pop().ok_or("the task has no summary")?.into())
    }

    /// Counts and statistics of the task's matching attempts by site, exit code or other fields, with the largest group
    /// first.
    #[graphql(complexity = "SEARCH_COST + 10 * child_complexity")]
    async fn groups(
        &self,
        context: &Context<'_>,
        by: Vec<GroupBy>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Vec<Group>> {
        let attempts = filter.attempts(retries);
        let groups = self.task.groups(request(context), attempts, convert(by), wanted_statistics(context)).await?;
        Ok(convert(groups))
    }

    /// The task's matching attempts: by default the last attempt of each job, or with `retries: all` every attempt.
    #[graphql(complexity = "page_cost(first, child_complexity)")]
    async fn jobs(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
        #[graphql(default)] sort: Vec<AttemptSort>,
        #[graphql(default = 100, desc = "The maximum number of items on the page, up to 5,000.")] first: usize,
        #[graphql(desc = "The `endCursor` of the previous page.")] after: Option<String>,
    ) -> Result<AttemptPage> {
        let attempts = filter.attempts(retries).and(self.task.rows());
        Ok(paging::attempts(request(context), attempts, convert(sort), Paging { first, skip: 0, after }).await?.into())
    }

    /// The most common exit code or hold among the task's jobs that are failed or held now. Null if no job is failed or
    /// held.
    #[graphql(complexity = "2 * SEARCH_COST + child_complexity")]
    async fn main_cause(&self, context: &Context<'_>) -> Result<Option<MainCause>> {
        Ok(self.task.main_cause(request(context)).await?.map(MainCause::from))
    }

    /// An estimate of when the task's running and waiting jobs will be done. Null if no job is running, or too little
    /// is known.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn estimate(&self, context: &Context<'_>) -> Result<Option<Estimate>> {
        Ok(self.task.estimate(request(context)).await?.map(Estimate::from))
    }

    /// Why the task's jobs failed, are held or wait, over all retries.
    #[graphql(complexity = "8 * SEARCH_COST + child_complexity")]
    async fn why(
        &self,
        context: &Context<'_>,
        #[graphql(default, desc = "The errors that the caller has found by reading the jobs' files itself.")]
        errors: Vec<ErrorGroup>,
    ) -> Result<Why> {
        let errors = caller_errors(errors);
        Ok(Why::new(
            request(context),
            why::of_task(request(context), &self.task.selection, &self.task.managers, &errors).await?,
        ))
    }

    /// The memory, time, cores and GPUs that the task should request. Only changes that are worth making are listed.
    #[graphql(complexity = "3 * SEARCH_COST + child_complexity")]
    async fn advice(&self, context: &Context<'_>) -> Result<Vec<Advice>> {
        Ok(convert(advice::of_task(request(context), self.task.rows()).await?))
    }
}

/// The most common exit code or hold among a task's jobs that are failed or held.
#[derive(SimpleObject)]
pub struct MainCause {
    /// The meaning of the exit code or the hold, in plain words.
    meaning: String,
    /// Whose fault the cause is, going by the code alone. `Task.why` weighs more evidence.
    blame: Blame,
    /// True if the cause is a hold, and false if the cause is a failure.
    held: bool,
    /// The exit code or, if `held` is true, the hold code. Null if the cause has no code, as when a signal killed the
    /// jobs.
    code: Option<i64>,
    /// The number of jobs that are failed or held for this cause.
    jobs: u64,
}

impl From<tasks::MainCause> for MainCause {
    fn from(tasks::MainCause { example, is_held, jobs }: tasks::MainCause) -> Self {
        MainCause { meaning: example.meaning, blame: example.blame.into(), held: is_held, code: example.code, jobs }
    }
}

/// An estimate of when a task will finish. The estimate assumes that the task keeps its current slots, and leaves out
/// held jobs.
#[derive(SimpleObject)]
pub struct Estimate {
    /// The estimated time at which the task's last job ends.
    at: Time,
    /// The numbers behind the estimate, in a sentence.
    grounds: String,
}

impl From<tasks::Estimate> for Estimate {
    fn from(estimate: tasks::Estimate) -> Self {
        Estimate { at: Time(estimate.at), grounds: estimate.grounds }
    }
}
