//! The facts about the DAGMan job that runs a CRAB task.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{
    CrabDag, Description, Exit, HoldFacts, HoldOnset, JobFacts, JobKey, Log, Phase, Plan, Role, Run, RunOutcome,
    RunUsage, StopCause, Submission, SubmissionKey, TaskKind,
};

use crate::builders::{plain_status, versioned};
use crate::crab;
use crate::scheduler::{Ending, Scheduler, SimulatedJob};
use crate::workload::Task;
use crate::world::{account_name, scheduler_name};

/// HTCondor's hold code for a job's own policy.
const POLICY_HOLD_CODE: i64 = 3;

/// The final end of a job, after any retries.
struct JobEnd {
    at: UnixSeconds,
    /// `None` if the job was removed.
    exit_code: Option<i64>,
}

/// Returns the final end of `job`, or `None` if the simulation has not decided that yet.
fn job_end(scheduler: &Scheduler, job: &SimulatedJob) -> Option<JobEnd> {
    if let Some(run) = job.runs.last()
        && let Ending::Exit(code) = run.ending
        && run.requeued.is_none()
    {
        return Some(JobEnd { at: run.end, exit_code: Some(code) });
    }
    Some(JobEnd { at: scheduler.removal_time(job)?, exit_code: None })
}

/// The state of a DAG at one time.
struct DagState {
    phase: Phase,
    /// The end of the DAG's last job, once all its jobs have ended.
    end: Option<UnixSeconds>,
    failed_jobs: usize,
}

fn dag_state(scheduler: &Scheduler, task: &Task, as_of: UnixSeconds) -> DagState {
    let jobs = &scheduler.jobs[task.jobs.clone()];
    let ends: Vec<JobEnd> =
        jobs.iter().filter_map(|job| job_end(scheduler, job)).filter(|end| end.at <= as_of).collect();
    let failed_jobs = ends.iter().filter(|end| end.exit_code.is_some_and(|code| code != 0)).count();
    let end = if ends.len() == jobs.len() { ends.iter().map(|end| end.at).max() } else { None };
    let phase = if end.is_none() {
        Phase::Running
    } else if ends.iter().any(|end| end.exit_code.is_none()) {
        Phase::Removed
    } else if failed_jobs > 0 {
        // CRAB's policy holds a DAG that has failed, so that it can be resubmitted.
        Phase::Held
    } else {
        Phase::Completed
    };
    DagState { phase, end, failed_jobs }
}

/// Returns the facts about the task's DAGMan job. `None` if the task is not a CRAB task, or is not yet submitted.
pub fn crab_dag_facts(scheduler: &Scheduler, task: &Task, as_of: UnixSeconds) -> Option<JobFacts> {
    if !task.is_crab || as_of < task.submitted {
        return None;
    }
    let state = dag_state(scheduler, task, as_of);
    let scheduler_id = format!("{}.0", task.cluster - 1);
    let mut status = plain_status(state.phase, state.end.unwrap_or(task.submitted), 1);
    if state.phase == Phase::Removed {
        status.reason = Some(crab::KILL_REASON.into());
    }
    let plan =
        Plan { total: task.jobs.len() as u64, waiting: Some(0), futile: 0, failed: Some(state.failed_jobs as u64) };
    let mut submission = Submission {
        description: versioned(0, describe(task, &scheduler_id)),
        status: versioned(as_of, status),
        plan: versioned(as_of, plan),
        ..Submission::default()
    };
    submission.runs.add(task.submitted, dag_run(task, &state, as_of));
    if state.phase == Phase::Held {
        let cause = StopCause { code: Some(POLICY_HOLD_CODE), ..StopCause::default() };
        let onset = HoldOnset { cause, since: state.end, ended_run: true, previous: None };
        submission.holds.add(1, HoldFacts { onset: versioned(0, onset), release: None });
    }
    let submission_key =
        SubmissionKey { submitted: task.submitted, scheduler: scheduler_name(task.origin), scheduler_id };
    Some(JobFacts {
        key: JobKey { owner: crab::ACCOUNT.into(), task: task.cluster.to_string(), job: "manager".into() },
        submissions: vec![(submission_key, submission)].into(),
    })
}

fn describe(task: &Task, scheduler_id: &str) -> Description {
    Description {
        task: task.name(),
        task_kind: TaskKind::Crab,
        job: scheduler_id.into(),
        role: Role::Manager,
        user: account_name(task.account),
        name: Some("dag_bootstrap_startup.sh".into()),
        is_local: true,
        logs: vec![Log { kind: "web".into(), location: task.crab_web_folder() }],
        crab_dag: Some(CrabDag::Base),
        ..Description::default()
    }
}

/// Returns the DAG's only run, which starts at the task's submission.
fn dag_run(task: &Task, state: &DagState, as_of: UnixSeconds) -> Run {
    let wall_seconds = state.end.map(|end| end - task.submitted);
    let usage = RunUsage { launch: 1, executed: true, wall_seconds, is_wall_time_final: true, ..RunUsage::default() };
    let mut run = Run { usage: versioned(as_of, usage), ..Run::default() };
    if state.end.is_some() {
        let exit_code = if state.failed_jobs > 0 { 1 } else { 0 };
        let exit = (state.phase != Phase::Removed).then_some(Exit::Code(exit_code));
        run.outcome = versioned(0, RunOutcome { exit, ..RunOutcome::default() });
    }
    run
}
