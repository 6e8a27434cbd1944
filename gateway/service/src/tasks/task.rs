//! Computes the totals of tasks.

use std::collections::{BTreeSet, HashMap};

use gridscope_insight::{StateCounts, TaskProgress};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::{Description, Log, Role, TaskKind};
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, Sort};
use tokio::sync::OnceCell;

use crate::Result;
use crate::jobs::groups;
use crate::jobs::groups::{Group, GroupRequest, WantedStatistics};
use crate::jobs::selection::Selection;
use crate::query::QueryContext;

/// The maximum number of CRAB tail DAGs that are looked for in a task. Their jobs are named `1-N`, `2-N` and so on.
/// CRAB starts three such DAGs unless its operators set more.
const MAX_TAIL_DAGS: u32 = 9;
const MAX_MANAGERS_WITH_LOGS: usize = 10;

pub struct Task {
    /// The id of `selection`.
    pub id: String,
    pub selection: Selection,
    pub name: String,
    pub user: String,
    pub origin: String,
    pub schedulers: Vec<String>,
    pub progress: TaskProgress,
    pub submitted: Option<UnixSeconds>,
    pub updated: Option<UnixSeconds>,
    /// The jobs, by the state of their last attempt.
    pub jobs: StateCounts,
    /// All attempts, by state.
    pub attempts: StateCounts,
    /// Whether the task is unfinished and one of its schedulers has stopped reporting.
    pub is_stale: bool,
    /// The last attempt of each of its DAGMan jobs and job factories.
    pub managers: Vec<Attempt>,
    description: OnceCell<Description>,
}

impl Task {
    /// Selects the task's rows in every table.
    pub fn rows(&self) -> Filter {
        self.selection.rows()
    }

    /// The logs of the task's DAGMan jobs.
    pub fn logs(&self) -> impl Iterator<Item = &Log> {
        self.managers.iter().take(MAX_MANAGERS_WITH_LOGS).flat_map(|manager| &manager.description.logs)
    }

    /// Returns the description of the job that was submitted last.
    pub async fn description(&self, context: &QueryContext) -> Result<&Description> {
        let fetch = async || {
            let latest = context.first_attempt(self.rows(), &[Sort::descending(Field::Submitted)]).await?;
            Ok(latest.map(|attempt| attempt.description).unwrap_or_default())
        };
        self.description.get_or_try_init(fetch).await
    }

    /// Groups those of `attempts` that belong to the task.
    pub async fn groups(
        &self,
        context: &QueryContext,
        attempts: Filter,
        by: Vec<Field>,
        wanted: WantedStatistics,
    ) -> Result<Vec<Group>> {
        let has_cms_exit_codes =
            matches!(self.description(context).await?.task_kind, TaskKind::Crab | TaskKind::WmAgent);
        groups::list(context, GroupRequest { attempts: attempts.and(self.rows()), by, wanted, has_cms_exit_codes })
            .await
    }
}

group_type! {
    struct TaskPart<'a> {
        by {
            task_id: &'a str = TaskId,
            name: &'a str = Task,
            user: &'a str = User,
            origin: &'a str = Origin,
            scheduler: &'a str = Scheduler,
            is_last: bool = IsLast,
            is_planned: bool = IsPlanned,
            state: State = State,
            role: Role = Role,
            blame: Option<Blame> = Blame,
        }
        metrics { submitted: Option<i64> = Min(Submitted), updated: Option<i64> = Max(Updated) }
    }
}

group_type! {
    struct TaskState<'a> {
        by { task_id: &'a str = TaskId, state: State = State, role: Role = Role }
    }
}

/// Selects one row for each job and each manager.
pub(super) fn members() -> Filter {
    Filter::flag(Field::IsLast).and(Filter::in_table(Table::Holds).negated())
}

/// Returns the tasks with these ids that the caller may see, in the same order.
pub(crate) async fn load(context: &QueryContext, ids: &[&str]) -> Result<Vec<Task>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    load_rows(context, ids, Filter::one_of(Field::TaskId, ids.iter().copied())).await
}

/// Returns the selected task, or its part as a task of its own.
pub(crate) async fn load_selection(context: &QueryContext, selection: Selection) -> Result<Option<Task>> {
    let task = load_rows(context, &[&selection.task_id], selection.rows()).await?.pop();
    Ok(task.map(|task| Task { id: selection.id(), selection, ..task }))
}

async fn load_rows(context: &QueryContext, ids: &[&str], rows: Filter) -> Result<Vec<Task>> {
    let mut managers: HashMap<String, Vec<Attempt>> = HashMap::new();
    let add_manager = |manager: Attempt| managers.entry(manager.task_id().into()).or_default().push(manager);
    context.scan(rows.clone().and(Filter::in_table(Table::Managers)), &[], add_manager).await?;

    let groups = context.aggregate(TaskPart::query(rows.and(Filter::in_table(Table::Holds).negated()))).await?;
    let parts = groups.to_vec();
    let with_failed_jobs =
        parts.iter().filter(|part| part.is_last && part.state == State::Failed).map(|part| part.task_id);
    let mut tail_jobs = tail_jobs(context, BTreeSet::from_iter(with_failed_jobs)).await?;

    let by_task: HashMap<_, _> =
        parts.chunk_by(|a, b| a.task_id == b.task_id).map(|parts| (parts[0].task_id, parts)).collect();
    let task = |id: &&str| {
        let tail_jobs = tail_jobs.remove(*id).unwrap_or_default();
        let managers = managers.remove(*id).unwrap_or_default();
        Some(assemble(context, by_task.get(id)?, &tail_jobs, managers))
    };
    Ok(ids.iter().filter_map(task).collect())
}

/// Counts the tail jobs of the tasks that CRAB has split automatically, by task id. They redo the work of failed jobs.
async fn tail_jobs(context: &QueryContext, task_ids: BTreeSet<&str>) -> Result<HashMap<String, StateCounts>> {
    let mut by_task: HashMap<String, StateCounts> = HashMap::new();
    if task_ids.is_empty() {
        return Ok(by_task);
    }
    let tail_names = (1..=MAX_TAIL_DAGS).map(|dag| Filter::StartsWith(Field::Job, format!("{dag}-")));
    let tails = Filter::All(vec![
        Filter::in_table(Table::Attempts),
        Filter::flag(Field::IsLast),
        Filter::Any(tail_names.collect()),
    ]);
    let groups =
        context.aggregate(TaskState::query(tails.clone().and(Filter::one_of(Field::TaskId, task_ids)))).await?;
    for group in groups.iter() {
        by_task.entry(group.task_id.into()).or_default().add(group.state, group.role, group.count);
    }
    // The nodes of any DAG can have such names, so each task's kind is checked.
    for id in Vec::from_iter(by_task.keys().cloned()) {
        let example = context.first_attempt(tails.clone().and(Filter::is(Field::TaskId, id.as_str())), &[]).await?;
        if example.is_none_or(|attempt| attempt.description.task_kind != TaskKind::Crab) {
            by_task.remove(&id);
        }
    }
    Ok(by_task)
}

/// Builds a task from `parts`, the groups of its rows. `parts` must not be empty.
fn assemble(context: &QueryContext, parts: &[TaskPart], tail_jobs: &StateCounts, mut managers: Vec<Attempt>) -> Task {
    let mut jobs = StateCounts::default();
    let mut attempts = StateCounts::default();
    let mut planned_jobs = 0;
    for part in parts.iter().filter(|part| part.role != Role::Manager) {
        attempts.add(part.state, part.role, part.count);
        if !part.is_last {
            continue;
        }
        jobs.add(part.state, part.role, part.count);
        // A probe that is cut off at its time limit has the blame `Request`. Any other failure is a crash.
        if part.role == Role::Probe && part.blame.is_some_and(|blame| blame != Blame::Request) {
            jobs.crashed_probes += part.count;
        }
        if part.is_planned {
            planned_jobs += part.count;
        }
    }
    // The nodes of a DAG can have batch names of their own, so the outermost DAGMan job names the task.
    let outermost = managers.iter().find(|manager| !manager.description.is_planned);
    let name = outermost.map_or(parts[0].name, |manager| &manager.description.task).to_owned();
    // A rescue DAG has the same plan as the DAG that it continues.
    managers.retain(|manager| !manager.is_superseded);
    let progress = TaskProgress::new(&jobs, planned_jobs, tail_jobs, &managers);

    let TaskPart { task_id, user, origin, .. } = parts[0];
    let schedulers = BTreeSet::from_iter(parts.iter().map(|part| part.scheduler));
    Task {
        id: task_id.into(),
        selection: Selection::whole(task_id),
        name,
        user: user.into(),
        origin: origin.into(),
        is_stale: progress.state.is_active() && schedulers.iter().any(|scheduler| context.is_stale(origin, scheduler)),
        schedulers: schedulers.into_iter().map(String::from).collect(),
        submitted: parts.iter().filter_map(|part| part.submitted).min(),
        updated: parts.iter().filter_map(|part| part.updated).max().filter(|at| *at != 0),
        description: OnceCell::new(),
        progress,
        jobs,
        attempts,
        managers,
    }
}
