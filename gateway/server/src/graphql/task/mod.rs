//! Tasks. Their totals are queries, and are never stored.

pub mod find;
mod outlook;

use std::collections::{BTreeSet, HashMap};

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use gridscope_insight::TaskProgress;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::Description;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::{attempt, facts};
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric, PageRequest, Sort};
use tokio::sync::OnceCell;

use super::attempt::{AttemptNode, Log};
use super::filter::{AttemptSort, JobFilter, attempt_order};
use super::groups::{Group, GroupBy, GroupRequest, StateCounts};
use super::limits::{SEARCH, page_cost};
use super::paging::Page;
use super::scalars::{Retries, State, TaskKind, Time};
use super::why::Why;
use super::{groups, paging, reads, why};
use crate::reads::QueryContext;

/// The jobs of CRAB's tail DAGs are named `1-N`, `2-N` and so on. It starts three, unless its operators set more.
const MAX_TAIL_DAGS: u32 = 9;

/// What a person submitted: a CRAB or WMAgent request, else a DAG, else a batch name or a cluster.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Task {
    /// Tells apart tasks of the same name.
    pub id: String,
    /// The request, the batch name, or the cluster id.
    pub name: String,
    /// The account, without its domain.
    pub user: String,
    /// Who reported it.
    pub origin: String,
    /// The schedds that it is on.
    pub schedulers: Vec<String>,
    /// `running`, `pending` or `held` while some job is; then `failed`, `cancelled` or `succeeded`.
    pub state: State,
    /// Its first submission.
    submitted: Option<Time>,
    /// Its last change.
    pub updated: Option<Time>,
    /// All its jobs: those in `lastRetry`, and `unsubmitted`, `neverRun` and `unrecorded`.
    pub size: u64,
    /// DAG nodes and factory jobs that are still to be submitted.
    unsubmitted: u64,
    /// Those left over when their manager stopped, or blocked by a failed parent.
    never_run: u64,
    /// Those that their manager counts, but of which there is no record.
    unrecorded: u64,
    /// Its jobs, by the state of their last attempt.
    pub last_retry: StateCounts,
    /// All its attempts, by state.
    pub all_retries: StateCounts,
    /// It has not ended, and one of its schedulers is not being heard from.
    stale: bool,
    /// Explains a state that the jobs do not show: DAGMan counts other failures, or CRAB's tail jobs redo failed work.
    note: Option<String>,
    /// The logs of its DAGMan jobs.
    logs: Vec<Log>,
    #[graphql(skip)]
    managers: Vec<Attempt>,
    #[graphql(skip)]
    description: OnceCell<Description>,
}

/// The tasks with these ids, in their order.
pub async fn load(reads: &QueryContext, ids: &[&str]) -> Result<Vec<Task>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let wanted = Filter::one_of(Field::TaskId, ids.iter().copied());
    let mut managers: HashMap<String, Vec<Attempt>> = HashMap::new();
    let keep = |manager: Attempt| managers.entry(manager.task_id().into()).or_default().push(manager);
    reads.scan(wanted.clone().and(Filter::in_table(Table::Managers)), &[], keep).await?;

    let rows = wanted.and(Filter::in_table(Table::Holds).negated());
    let key = [
        Field::TaskId,
        Field::Task,
        Field::User,
        Field::Origin,
        Field::Scheduler,
        Field::IsLast,
        Field::IsPlanned,
        Field::State,
        Field::Role,
        Field::Blame,
    ];
    let buckets = reads
        .aggregate(Aggregation::new(rows, &key, &[Metric::Min(Field::Submitted), Metric::Max(Field::Updated)]))
        .await?;
    let by_task: HashMap<_, _> =
        buckets.chunk_by(|a, b| a.key[0] == b.key[0]).map(|buckets| (buckets[0].text(0), buckets)).collect();
    let is_failed_job =
        |bucket: &&Bucket| bucket.key[5].is_some() && bucket.text(7) == Some(attempt::State::Failed.into());
    let with_failures = buckets.iter().filter(is_failed_job).filter_map(|bucket| bucket.text(0));
    let mut tail_jobs = tail_jobs(reads, with_failures.collect()).await?;
    let task = |id: &&str| {
        let tail_jobs = tail_jobs.remove(*id).unwrap_or_default();
        Some(assemble(reads, by_task.get(&Some(*id))?, &tail_jobs, managers.remove(*id).unwrap_or_default()))
    };
    Ok(ids.iter().filter_map(task).collect())
}

/// The last attempts of the tail jobs of those tasks that CRAB has split automatically, by task id.
async fn tail_jobs(reads: &QueryContext, task_ids: BTreeSet<&str>) -> Result<HashMap<String, StateCounts>> {
    let mut by_task: HashMap<String, StateCounts> = HashMap::new();
    if task_ids.is_empty() {
        return Ok(by_task);
    }
    let named_like_tails = (1..=MAX_TAIL_DAGS).map(|dag| Filter::StartsWith(Field::Job, format!("{dag}-")));
    let tails = Filter::All(vec![
        Filter::in_table(Table::Attempts),
        Filter::flag(Field::IsLast),
        Filter::Any(named_like_tails.collect()),
    ]);
    let rows = tails.clone().and(Filter::one_of(Field::TaskId, task_ids));
    for bucket in
        reads.aggregate(Aggregation::new(rows, &[Field::TaskId, Field::State, Field::Role], &[])).await?.iter()
    {
        by_task.entry(bucket.text(0).unwrap_or_default().into()).or_default().add(bucket, 1);
    }
    // Any DAG's nodes can have such names.
    for id in by_task.keys().cloned().collect::<Vec<_>>() {
        let example =
            reads.page(PageRequest::first(tails.clone().and(Filter::is(Field::TaskId, id.as_str())), &[], 1)).await?;
        if !example.rows.iter().any(|row| row.attempt.description.task_kind == facts::TaskKind::Crab) {
            by_task.remove(&id);
        }
    }
    Ok(by_task)
}

fn assemble(reads: &QueryContext, buckets: &[Bucket], tail_jobs: &StateCounts, managers: Vec<Attempt>) -> Task {
    let (mut last_retry, mut all_retries, mut planned_jobs) = (StateCounts::default(), StateCounts::default(), 0);
    for bucket in buckets.iter().filter(|bucket| bucket.text(8) != Some(facts::Role::Manager.into())) {
        all_retries.add(bucket, 7);
        if bucket.key[5].is_some() {
            last_retry.add(bucket, 7);
            let has_crashed = bucket.text(9).is_some_and(|blame| blame != <&str>::from(Blame::Request));
            if has_crashed && bucket.text(8) == Some(facts::Role::Probe.into()) {
                last_retry.0.crashed_probes += bucket.count;
            }
            planned_jobs += bucket.key[6].as_ref().map_or(0, |_| bucket.count);
        }
    }
    let TaskProgress { note, state, size, unsubmitted, never_run, unrecorded } =
        TaskProgress::new(&last_retry.0, planned_jobs, &tail_jobs.0, &managers);
    let [id, name, user, origin] = [0, 1, 2, 3].map(|part| buckets[0].text(part).unwrap_or_default().to_owned());
    let mut schedulers: Vec<String> =
        buckets.iter().map(|bucket| bucket.text(4).unwrap_or_default().to_owned()).collect();
    schedulers.sort();
    schedulers.dedup();
    // A DAG's nodes may have batch names of their own.
    let outermost = managers.iter().find(|manager| !manager.description.planned);
    let name = outermost.map_or(name, |manager| manager.description.task.clone());
    let times =
        |metric: usize| buckets.iter().filter_map(move |bucket| bucket.metrics[metric]).map(|seconds| seconds as i64);
    Task {
        stale: state.is_active() && schedulers.iter().any(|scheduler| reads.is_stale(&origin, scheduler)),
        submitted: times(0).min().map(Time),
        updated: times(1).max().filter(|at| *at != 0).map(Time),
        logs: managers.iter().take(10).flat_map(|manager| &manager.description.logs).map(Log::from).collect(),
        state: state.into(),
        description: OnceCell::new(),
        note,
        id,
        name,
        user,
        origin,
        schedulers,
        size,
        unsubmitted,
        never_run,
        unrecorded,
        last_retry,
        all_retries,
        managers,
    }
}

impl Task {
    fn rows(&self) -> Filter {
        Filter::is(Field::TaskId, self.id.clone())
    }

    /// Its latest job's.
    async fn description(&self, reads: &QueryContext) -> Result<&Description> {
        let latest = async || {
            let mut page =
                reads.page(PageRequest::first(self.rows(), &[Sort::descending(Field::Submitted)], 1)).await?;
            Ok(page.rows.pop().map(|row| row.attempt.description).unwrap_or_default())
        };
        self.description.get_or_try_init(latest).await
    }

    async fn grouped(
        &self,
        context: &Context<'_>,
        by: &[GroupBy],
        filter: JobFilter,
        retries: Retries,
    ) -> Result<Vec<Group>> {
        let reads = reads(context);
        let is_cms =
            matches!(self.description(reads).await?.task_kind, facts::TaskKind::Crab | facts::TaskKind::WmAgent);
        let request = GroupRequest {
            scope: &reads.scope,
            filter: filter.attempts(retries).and(self.rows()),
            fields: groups::fields(by)?,
            is_cms,
        };
        groups::groups(reads, request, context.look_ahead()).await
    }
}

#[ComplexObject]
impl Task {
    /// What makes its jobs one task.
    #[graphql(complexity = "SEARCH / 10")]
    async fn kind(&self, context: &Context<'_>) -> Result<TaskKind> {
        Ok(self.description(reads(context)).await?.task_kind.into())
    }

    /// The software release that its latest job uses.
    #[graphql(complexity = "SEARCH / 10")]
    async fn software(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(self.description(reads(context)).await?.software.clone())
    }

    /// The dataset that its latest job reads.
    #[graphql(complexity = "SEARCH / 10")]
    async fn dataset(&self, context: &Context<'_>) -> Result<Option<String>> {
        Ok(self.description(reads(context)).await?.dataset.clone())
    }

    /// Its attempts as one group: memory, wall time and CPU efficiency, and what was asked for.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn summary(
        &self,
        context: &Context<'_>,
        #[graphql(default)] filter: JobFilter,
        #[graphql(default)] retries: Retries,
    ) -> Result<Group> {
        self.grouped(context, &[], filter, retries).await?.pop().ok_or_else(|| "the task has no summary".into())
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
        self.grouped(context, &by, filter, retries).await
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
    ) -> Result<Page<AttemptNode>> {
        paging::page(reads(context), filter.attempts(retries).and(self.rows()), attempt_order(&sort), (first, 0), after)
            .await
    }

    /// What has stopped the most of its jobs that are failed or held now. Null if none is.
    #[graphql(complexity = "2 * SEARCH + child_complexity")]
    async fn main_cause(&self, context: &Context<'_>) -> Result<Option<outlook::MainCause>> {
        outlook::main_cause(reads(context), self).await
    }

    /// When its running and waiting jobs may be done. Null if too little is known, or nothing of it runs.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn estimate(&self, context: &Context<'_>) -> Result<Option<outlook::Estimate>> {
        outlook::estimate(reads(context), self).await
    }

    /// Why its jobs failed, are held or wait, over all retries.
    #[graphql(complexity = "8 * SEARCH + child_complexity")]
    async fn why(&self, context: &Context<'_>) -> Result<Why> {
        why::explain(reads(context), &self.id, None, &self.managers).await
    }

    /// The memory, time, cores and GPUs that it should ask for, where a change is worth making.
    #[graphql(complexity = "3 * SEARCH + child_complexity")]
    async fn advice(&self, context: &Context<'_>) -> Result<Vec<why::inquiry::Advice>> {
        why::inquiry::advice(reads(context), &self.id).await
    }
}
