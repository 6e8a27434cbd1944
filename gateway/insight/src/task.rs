//! How far a task has come, counting the work that its managers have yet to submit.

use std::collections::BTreeMap;

use gridscope_runtime::format::counted;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{CrabDag, Role, TaskKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateCounts {
    by_state: BTreeMap<State, u64>,
    /// CRAB stops its probe jobs on purpose. They are counted here, and not as failed or cancelled.
    pub probes_cut_off: u64,
    /// Those of them that failed at no limit.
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

    pub fn is_active(&self) -> bool {
        self.by_state.iter().any(|(state, count)| state.is_active() && *count > 0)
    }

    pub fn total(&self) -> u64 {
        self.by_state.values().sum::<u64>() + self.probes_cut_off
    }

    /// Of those that succeeded or failed. `None` if there are none.
    pub fn success_rate(&self) -> Option<f64> {
        let ended = self.get(State::Succeeded) + self.get(State::Failed) + self.get(State::Retrying);
        (ended > 0).then(|| self.get(State::Succeeded) as f64 / ended as f64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskProgress {
    /// Set where the task's state does not follow from its jobs' states.
    pub note: Option<String>,
    pub state: State,
    /// The jobs on record, and the three kinds below.
    pub size: u64,
    /// Still to be submitted.
    pub unsubmitted: u64,
    /// Left over when the manager stopped, or blocked by a failed parent.
    pub never_run: u64,
    /// Done according to the manager, but not on record: they ran before a rescue, or their history is gone.
    pub unrecorded: u64,
}

impl TaskProgress {
    /// `jobs` counts last attempts, and `planned_jobs` those of them that fill a place in a plan.
    /// `tail_jobs` counts those of them that are CRAB's tail jobs.
    pub fn new(jobs: &StateCounts, planned_jobs: u64, tail_jobs: &StateCounts, managers: &[Attempt]) -> TaskProgress {
        // A sub-DAG is a node of the DAG around it.
        let filled = planned_jobs + managers.iter().filter(|manager| manager.description.planned).count() as u64;
        let (mut planned, mut waiting, mut abandoned) = (0, 0, 0);
        for manager in managers {
            let Some(plan) = manager.plan else { continue };
            planned += plan.total;
            abandoned += plan.futile;
            // What a manager did after it was last seen is not known.
            let left = plan.waiting.filter(|_| !manager.is_lost()).unwrap_or(0);
            *(if manager.state.is_active() { &mut waiting } else { &mut abandoned }) += left;
        }
        // A manager's own counts lag behind the jobs that it has submitted.
        let missing = planned.saturating_sub(filled);
        let never_run = abandoned.min(missing);
        let unsubmitted = waiting.min(missing - never_run);

        let stages = CrabStages::new(jobs, tail_jobs, managers, missing);
        let has = |states: &[State]| states.iter().any(|state| jobs.get(*state) > 0);
        let deciding_jobs = if stages.has_tails { tail_jobs } else { jobs };
        let ends_with = |states: &[State]| states.iter().any(|state| deciding_jobs.get(*state) > 0);
        // A job factory has no outcome of its own, and no reason to run on once it has made all its jobs.
        let known = || managers.iter().filter(|manager| !manager.is_lost() && !stages.overrules(manager));
        let dags = || known().filter(|manager| matches!(manager.description.task_kind, TaskKind::Dag | TaskKind::Crab));
        let manager_is = |state| dags().any(|manager| manager.state == state);
        // POST scripts can turn a failed job into a success and the reverse, which only DAGMan knows.
        let finished_dag = dags().find(|manager| {
            manager.description.task_kind == TaskKind::Dag && !manager.description.planned && !manager.state.is_active()
        });
        let state = if has(&[State::Running]) || (has(&[State::Transferring]) && !stages.have_ended) {
            State::Running
        } else if let Some(dag) = finished_dag.filter(|_| !has(&[State::Pending, State::Held])) {
            dag.state
        } else if has(&[State::Pending, State::Evicted]) {
            State::Pending
        } else if has(&[State::Held]) || manager_is(State::Held) {
            State::Held
        } else if unsubmitted > 0
            || manager_is(State::Running)
            || manager_is(State::Pending)
            || (has(&[State::Retrying]) && managers.is_empty())
        {
            State::Pending
        } else if manager_is(State::Cancelled) {
            State::Cancelled
        } else if ends_with(&[State::Failed, State::Retrying]) || manager_is(State::Failed) {
            State::Failed
        } else if jobs.probes_cut_off == jobs.total() && jobs.total() > 0 && !stages.have_ended {
            if jobs.crashed_probes == jobs.total() { State::Failed } else { State::Unknown }
        } else if ends_with(&[State::Cancelled]) {
            State::Cancelled
        } else if (has(&[State::Unknown]) && !stages.have_ended)
            || (missing > 0 && managers.iter().any(Attempt::is_lost))
        {
            State::Unknown
        } else {
            State::Succeeded
        };
        let note = finished_dag.filter(|_| managers.len() == 1).and_then(|dag| disagreement(dag, jobs));
        let note = note.or_else(|| stages.note());
        TaskProgress {
            note,
            state,
            size: jobs.total() + missing,
            unsubmitted,
            never_run,
            unrecorded: missing - never_run - unsubmitted,
        }
    }
}

/// How far a CRAB task has come through its DAGs. With automatic splitting, the last stage decides its outcome.
struct CrabStages {
    has_processing: bool,
    has_tails: bool,
    failed_main_jobs: u64,
    /// Every job that the DAGs were to submit is on record.
    is_complete: bool,
    /// No post-job runs any more, so a job without a verdict will get none, and the DAGs' outcomes stand for it.
    have_ended: bool,
}

impl CrabStages {
    fn new(jobs: &StateCounts, tail_jobs: &StateCounts, managers: &[Attempt], missing: u64) -> CrabStages {
        let has_dag = |dag| managers.iter().any(|manager| manager.description.crab_dag == Some(dag));
        let failures = |counts: &StateCounts| counts.get(State::Failed) + counts.get(State::Retrying);
        let has_processing = has_dag(CrabDag::Processing);
        let has_ended = |manager: &Attempt| {
            let is_followed = has_processing || !manager.description.is_split_automatically;
            let has_failed = manager.state != State::Succeeded;
            let is_crab = manager.description.task_kind == TaskKind::Crab;
            is_crab && !manager.state.is_active() && !manager.is_lost() && (is_followed || has_failed)
        };
        CrabStages {
            has_processing,
            has_tails: tail_jobs.total() > 0 || has_dag(CrabDag::Tail),
            failed_main_jobs: failures(jobs).saturating_sub(failures(tail_jobs)),
            is_complete: missing == 0,
            have_ended: !managers.is_empty() && managers.iter().all(has_ended),
        }
    }

    /// Whether a DAG failed only because of jobs that a later stage stands in for.
    fn overrules(&self, manager: &Attempt) -> bool {
        // Any other failed node is one that was to submit a tail DAG.
        let failed_nodes = manager.plan.and_then(|plan| plan.failed).unwrap_or(0);
        let lacks_a_tail = self.is_complete && failed_nodes > self.failed_main_jobs;
        manager.state == State::Failed
            && match manager.description.crab_dag {
                Some(CrabDag::Base) => self.has_processing || self.has_tails,
                Some(CrabDag::Processing) => self.has_tails && !lacks_a_tail,
                Some(CrabDag::Tail) | None => false,
            }
    }

    fn note(&self) -> Option<String> {
        (self.has_tails && self.failed_main_jobs > 0).then(|| {
            let failed = counted(self.failed_main_jobs, "main job");
            format!("{failed} failed. CRAB gives such work to tail jobs, and they decide the task's outcome.")
        })
    }
}

fn disagreement(dag: &Attempt, jobs: &StateCounts) -> Option<String> {
    let (nodes, failed) = (dag.plan?.failed?, jobs.get(State::Failed) + jobs.get(State::Cancelled));
    (nodes != failed && dag.state != State::Cancelled).then(|| {
        format!(
            "DAGMan counts {} as failed, against {} failed or removed. A node's PRE or POST script has the \
             last word, and a node can have several jobs.",
            counted(nodes, "node"),
            counted(failed, "job")
        )
    })
}
