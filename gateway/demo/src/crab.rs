//! How CRAB treats a task: its limits, its retries, and the DAG that runs the jobs.

use gridscope_schema::facts::{
    Cause, CrabDag, Description, Exit, HoldFacts, JobFacts, JobKey, Log, Onset, Outcome, Phase, Plan, Role, Status,
    Submission, SubmissionKey, TaskKind, Usage,
};
use gridscope_schema::{UnixSeconds, facts};

use crate::facts::group;
use crate::scheduler::{Ending, Job, Scheduler};
use crate::workload::Task;
use crate::world;
use crate::world::scheduler_name;

/// The task worker's account, which owns every job.
pub const ACCOUNT: &str = "crabtw";
pub const RETRIES: usize = 2;
pub const MAX_WALL_SECONDS: i64 = 2750 * 60;
pub const KILL_REASON: &str = "Python-initiated action";

/// The most memory that a task can be submitted with.
pub fn max_mib(cores: u32) -> u32 {
    (2500 * cores).max(3000)
}

/// Whether the post-job takes the code for a fault of the site, and has the job tried again.
pub fn is_recoverable(exit_code: i64) -> bool {
    matches!(exit_code, 8021 | 8028 | 10034 | 60307 | 60311)
}

/// For the codes that stand for a job that CRAB's own policy has removed.
pub fn removal_reason(exit_code: i64) -> Option<&'static str> {
    match exit_code {
        50660 => Some("Removed due to memory use"),
        50664 => Some("Removed due to wall clock limit"),
        _ => None,
    }
}

pub fn web_folder(task: &Task) -> String {
    format!("https://{}/{}/{}/", scheduler_name(task.origin), world::account(task.account), task.label)
}

/// When a job has ended for good, with its exit code unless it was killed. `None` if that is not settled yet.
fn end_of(scheduler: &Scheduler, job: &Job) -> Option<(UnixSeconds, Option<i64>)> {
    match job.runs.last().map(|run| (run.ending, run.requeued, run.end)) {
        Some((Ending::Exit(code), None, end)) => Some((end, Some(code))),
        _ => scheduler.removal(job).map(|at| (at, None)),
    }
}

/// The task's DAGMan job. `None` before it is submitted.
pub fn dag(scheduler: &Scheduler, task: &Task, as_of: UnixSeconds) -> Option<JobFacts> {
    if !task.is_crab || as_of < task.submitted {
        return None;
    }
    let jobs = &scheduler.jobs[task.jobs.clone()];
    let ends: Vec<_> = jobs.iter().filter_map(|job| end_of(scheduler, job)).filter(|(at, _)| *at <= as_of).collect();
    let failed = ends.iter().filter(|(_, code)| code.is_some_and(|code| code != 0)).count();
    let end = ends.iter().map(|(at, _)| *at).max().filter(|_| ends.len() == jobs.len());
    let phase = match end {
        None => Phase::Running,
        Some(_) if ends.iter().any(|(_, code)| code.is_none()) => Phase::Removed,
        // CRAB's policy holds a DAG that has failed, so that it can be resubmitted.
        Some(_) if failed > 0 => Phase::Held,
        Some(_) => Phase::Completed,
    };
    let scheduler_id = format!("{}.0", task.cluster - 1);
    let description = Description {
        task: task.name(),
        task_kind: TaskKind::Crab,
        job: scheduler_id.clone(),
        role: Role::Manager,
        user: world::account(task.account),
        name: Some("dag_bootstrap_startup.sh".into()),
        is_local: true,
        logs: vec![Log { kind: "web".into(), location: web_folder(task) }],
        crab_dag: Some(CrabDag::Base),
        ..Description::default()
    };
    let status = Status {
        phase,
        since: end.or(Some(task.submitted)),
        launches: 1,
        reason: (phase == Phase::Removed).then(|| KILL_REASON.into()),
        not_before: None,
        verdict: None,
        keyword: None,
        last_seen: None,
    };
    let plan = Plan { total: jobs.len() as u64, waiting: Some(0), futile: 0, failed: Some(failed as u64) };
    let mut submission = Submission {
        description: group(0, description),
        status: group(as_of, status),
        plan: group(as_of, plan),
        ..Submission::default()
    };
    let wall_seconds = end.map(|end| end - task.submitted);
    let usage = Usage { launch: 1, executed: true, wall_seconds, booked: true, ..Usage::default() };
    let exit = (phase != Phase::Removed).then_some(Exit::Code((failed > 0).into()));
    let outcome = end.and_then(|_| group(0, Outcome { exit, ..Outcome::default() }));
    submission.runs.add(task.submitted, facts::Run { usage: group(as_of, usage), outcome, ..facts::Run::default() });
    if phase == Phase::Held {
        let onset =
            Onset { cause: Cause { code: Some(3), ..Cause::default() }, since: end, ended_run: true, previous: None };
        submission.holds.add(1, HoldFacts { onset: group(0, onset), release: None });
    }
    let key = SubmissionKey { submitted: task.submitted, scheduler: scheduler_name(task.origin), scheduler_id };
    Some(JobFacts {
        key: JobKey { owner: ACCOUNT.into(), task: task.cluster.to_string(), job: "manager".into() },
        submissions: vec![(key, submission)].into(),
    })
}
