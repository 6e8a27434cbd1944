//! Computes a task's state and size, including the jobs that its managers have not submitted yet.

use std::collections::BTreeMap;

use gridscope_runtime::format::counted;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{CrabDag, Role, TaskKind};

/// The number of jobs or attempts in each state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateCounts {
    by_state: BTreeMap<State, u64>,
    /// The number of CRAB probe jobs that failed or were cancelled.
    ///
    /// CRAB stops its probes on purpose, so they are not counted under those states.
    pub probes_cut_off: u64,
    /// The number of the probes in `probes_cut_off` that failed without reaching a limit.
    pub crashed_probes: u64,
}

impl StateCounts {
    pub fn add(&mut self, state: State, role: Role, count: u64) {
        match (role, state) {
            (Role::Probe, State::Failed | State::Cancelled) => self.probes_cut_off += count,
            _ => *self.by_state.entry(state).or_default() += count,
        }
    }

    pub fn get(&self, state: State) -> u64 {
        self.by_state.get(&state).copied().unwrap_or(0)
    }

    fn has_any(&self, states: &[State]) -> bool {
        states.iter().any(|state| self.get(*state) > 0)
    }

    /// Returns the number of failures, including those that will be retried.
    fn failures(&self) -> u64 {
        self.get(State::Failed) + self.get(State::Retrying)
    }

    pub fn is_active(&self) -> bool {
        self.by_state.iter().any(|(state, count)| state.is_active() && *count > 0)
    }

    pub fn total(&self) -> u64 {
        self.by_state.values().sum::<u64>() + self.probes_cut_off
    }

    /// Returns the successes as a fraction of the successes and failures, or `None` if there are neither.
    pub fn success_rate(&self) -> Option<f64> {
        let succeeded = self.get(State::Succeeded);
        let ended = succeeded + self.failures();
        (ended > 0).then(|| succeeded as f64 / ended as f64)
    }
}

/// A task's overall state, and the number of its jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskProgress {
    /// An explanation, if the task's state does not follow from its jobs' states.
    pub note: Option<String>,
    pub state: State,
    /// The number of jobs on record, plus the three counts below.
    pub size: u64,
    /// The number of jobs that a manager has yet to submit.
    pub unsubmitted: u64,
    /// The number of jobs that were left over when their manager stopped, or are blocked by a failed parent.
    pub never_run: u64,
    /// The number of jobs that a manager counts as done but that have no record.
    ///
    /// They ran before a rescue DAG, or their history is gone.
    pub unrecorded: u64,
}

impl TaskProgress {
    /// Computes the progress from counts of the task's jobs, and from its managers.
    ///
    /// `jobs` counts each job's last attempt. Of those jobs, `planned_jobs` counts the jobs that are part of a
    /// manager's plan, and `tail_jobs` counts CRAB's tail jobs.
    pub fn new(jobs: &StateCounts, planned_jobs: u64, tail_jobs: &StateCounts, managers: &[Attempt]) -> TaskProgress {
        let missing = MissingJobs::new(planned_jobs, managers);
        let stages = CrabStages::new(jobs, tail_jobs, managers, missing.total);
        let dags = managers.iter().filter(|manager| affects_task_state(manager, &stages)).collect();
        let task = TaskStatus { jobs, tail_jobs, managers, dags, stages, missing };
        TaskProgress {
            note: task.note(),
            state: task.state(),
            size: jobs.total() + missing.total,
            unsubmitted: missing.unsubmitted,
            never_run: missing.never_run,
            unrecorded: missing.total - missing.never_run - missing.unsubmitted,
        }
    }
}

/// The jobs that are in the managers' plans but have no record.
#[derive(Clone, Copy)]
struct MissingJobs {
    total: u64,
    never_run: u64,
    unsubmitted: u64,
}

impl MissingJobs {
    fn new(planned_jobs_on_record: u64, managers: &[Attempt]) -> MissingJobs {
        let mut planned: u64 = 0;
        let mut waiting = 0;
        let mut abandoned = 0;
        for manager in managers {
            let Some(plan) = manager.plan else { continue };
            planned += plan.total;
            abandoned += plan.futile;
            // It is not known what a lost manager did after it was last seen.
            let remaining = if manager.is_lost() { 0 } else { plan.waiting.unwrap_or(0) };
            if manager.state.is_active() {
                waiting += remaining;
            } else {
                abandoned += remaining;
            }
        }
        // A sub-DAG is a node of the DAG that contains it.
        let sub_dags = managers.iter().filter(|manager| manager.description.is_planned).count() as u64;
        let total = planned.saturating_sub(planned_jobs_on_record + sub_dags);
        // A manager's own counts lag behind the jobs that it has submitted, so they are capped.
        let never_run = abandoned.min(total);
        let unsubmitted = waiting.min(total - never_run);
        MissingJobs { total, never_run, unsubmitted }
    }
}

/// Whether a manager's own state counts for its task.
///
/// Only DAGs count. A job factory has no outcome of its own, and no reason to run on once it has made all of its jobs.
fn affects_task_state(manager: &Attempt, stages: &CrabStages) -> bool {
    let is_dag = matches!(manager.description.task_kind, TaskKind::Dag | TaskKind::Crab);
    is_dag && !manager.is_lost() && !stages.is_superseded(manager)
}

/// Everything that a task's state follows from.
struct TaskStatus<'a> {
    jobs: &'a StateCounts,
    tail_jobs: &'a StateCounts,
    managers: &'a [Attempt],
    /// The managers whose own state counts for the task.
    dags: Vec<&'a Attempt>,
    stages: CrabStages,
    missing: MissingJobs,
}

impl TaskStatus<'_> {
    fn has_dag_in(&self, state: State) -> bool {
        self.dags.iter().any(|dag| dag.state == state)
    }

    /// Returns the top-level DAGMan job of a task that is not CRAB's, if that job has ended.
    fn finished_dag(&self) -> Option<&Attempt> {
        self.dags.iter().copied().find(|dag| {
            dag.description.task_kind == TaskKind::Dag && !dag.description.is_planned && !dag.state.is_active()
        })
    }

    fn state(&self) -> State {
        let jobs = self.jobs;
        if jobs.has_any(&[State::Running]) || (jobs.has_any(&[State::Transferring]) && !self.stages.have_ended) {
            return State::Running;
        }
        // POST scripts can turn a failed job into a success and the reverse, and only DAGMan knows the result.
        if let Some(dag) = self.finished_dag()
            && !jobs.has_any(&[State::Pending, State::Held])
        {
            return dag.state;
        }
        if jobs.has_any(&[State::Pending, State::Evicted]) {
            return State::Pending;
        }
        if jobs.has_any(&[State::Held]) || self.has_dag_in(State::Held) {
            return State::Held;
        }
        let has_work_to_come = self.missing.unsubmitted > 0
            || self.has_dag_in(State::Running)
            || self.has_dag_in(State::Pending)
            || (jobs.has_any(&[State::Retrying]) && self.managers.is_empty());
        if has_work_to_come { State::Pending } else { self.final_state() }
    }

    /// Returns the outcome of a task that has nothing left to run.
    fn final_state(&self) -> State {
        let jobs = self.jobs;
        let deciding_jobs = if self.stages.has_tails { self.tail_jobs } else { jobs };
        if self.has_dag_in(State::Cancelled) {
            return State::Cancelled;
        }
        if deciding_jobs.has_any(&[State::Failed, State::Retrying]) || self.has_dag_in(State::Failed) {
            return State::Failed;
        }
        let has_only_probes = jobs.total() > 0 && jobs.probes_cut_off == jobs.total();
        if has_only_probes && !self.stages.have_ended {
            return if jobs.crashed_probes == jobs.total() { State::Failed } else { State::Unknown };
        }
        if deciding_jobs.has_any(&[State::Cancelled]) {
            return State::Cancelled;
        }
        let has_lost_jobs = jobs.has_any(&[State::Unknown]) && !self.stages.have_ended;
        let has_lost_manager = self.missing.total > 0 && self.managers.iter().any(Attempt::is_lost);
        if has_lost_jobs || has_lost_manager { State::Unknown } else { State::Succeeded }
    }

    fn note(&self) -> Option<String> {
        if self.managers.len() == 1
            && let Some(dag) = self.finished_dag()
            && let Some(note) = describe_disagreement(dag, self.jobs)
        {
            return Some(note);
        }
        self.stages.note()
    }
}

/// The stages that a CRAB task has reached. With automatic splitting, the last stage decides the task's outcome.
struct CrabStages {
    has_processing: bool,
    has_tails: bool,
    failed_main_jobs: u64,
    /// Whether every job in the DAGs' plans is on record.
    has_all_jobs: bool,
    /// Whether all DAGs have ended.
    ///
    /// No post-job runs after that. A job that still waits for its post-job never gets an outcome, and the DAGs decide.
    have_ended: bool,
}

impl CrabStages {
    fn new(jobs: &StateCounts, tail_jobs: &StateCounts, managers: &[Attempt], missing_jobs: u64) -> CrabStages {
        let has_dag = |stage| managers.iter().any(|manager| manager.description.crab_dag == Some(stage));
        let has_processing = has_dag(CrabDag::Processing);
        let has_ended = |manager: &Attempt| {
            let is_crab = manager.description.task_kind == TaskKind::Crab;
            let awaits_processing_dag =
                manager.description.is_split_automatically && manager.state == State::Succeeded && !has_processing;
            is_crab && !manager.state.is_active() && !manager.is_lost() && !awaits_processing_dag
        };
        CrabStages {
            has_processing,
            has_tails: tail_jobs.total() > 0 || has_dag(CrabDag::Tail),
            failed_main_jobs: jobs.failures().saturating_sub(tail_jobs.failures()),
            has_all_jobs: missing_jobs == 0,
            have_ended: !managers.is_empty() && managers.iter().all(has_ended),
        }
    }

    /// Whether a DAG failed only because of jobs whose work a later stage takes over.
    fn is_superseded(&self, manager: &Attempt) -> bool {
        if manager.state != State::Failed {
            return false;
        }
        match manager.description.crab_dag {
            Some(CrabDag::Base) => self.has_processing || self.has_tails,
            Some(CrabDag::Processing) => {
                // A failed node that is not a main job is a node that should have submitted a tail DAG.
                let failed_nodes = manager.plan.and_then(|plan| plan.failed).unwrap_or(0);
                let lacks_a_tail = self.has_all_jobs && failed_nodes > self.failed_main_jobs;
                self.has_tails && !lacks_a_tail
            }
            Some(CrabDag::Tail) | None => false,
        }
    }

    fn note(&self) -> Option<String> {
        if !self.has_tails || self.failed_main_jobs == 0 {
            return None;
        }
        let failed = counted(self.failed_main_jobs, "main job");
        Some(format!("{failed} failed. CRAB gives such work to tail jobs, and they decide the task's outcome."))
    }
}

/// Explains a difference between DAGMan's count of failed nodes and the number of failed jobs.
fn describe_disagreement(dag: &Attempt, jobs: &StateCounts) -> Option<String> {
    let failed_nodes = dag.plan?.failed?;
    let failed_jobs = jobs.get(State::Failed) + jobs.get(State::Cancelled);
    if failed_nodes == failed_jobs || dag.state == State::Cancelled {
        return None;
    }
    Some(format!(
        "DAGMan counts {} as failed, against {} failed or removed. A node's PRE or POST script has the \
         last word, and a node can have several jobs.",
        counted(failed_nodes, "node"),
        counted(failed_jobs, "job")
    ))
}
