//! Reads how many jobs a manager plans to submit. A manager is a DAGMan job or a job factory.

use gridscope_schema::attempt::State;
use gridscope_schema::facts::{
    CrabDag, Description, JobFacts, JobKey, ManagerVerdict, Phase, Plan, Role, Status, Submission, SubmissionKey,
};
use gridscope_schema::merge::FieldGroup;

use super::identity::Identity;
use super::job::{AdSource, Job};
use super::{crab, status};

/// Returns the plan of a DAGMan job, if the size of its DAG is known.
pub fn of_dag(job: &Job, crab_dag: Option<CrabDag>) -> FieldGroup<Plan> {
    let count = |name| job.ad.count(name).map(u64::from);
    let nodes = count("DAG_NodesTotal").filter(|total| *total > 0);
    let total = match crab_dag {
        Some(dag) => crab::planned_jobs(&job.ad, dag, nodes)?,
        None => nodes?,
    };
    let waiting_counts = ["DAG_NodesUnready", "DAG_NodesReady", "DAG_NodesPrerun"].into_iter().filter_map(count);
    let plan = Plan {
        total,
        waiting: waiting_counts.reduce(|sum, nodes| sum + nodes).or(Some(total)),
        futile: count("DAG_NodesFutile").unwrap_or(0),
        failed: count("DAG_NodesFailed"),
    };
    let mut progress = status::progress(job);
    progress.push(job.ad.date("DAG_AdUpdateTime").unwrap_or(0));
    job.versioned(progress, plan)
}

/// Returns the facts about the job factory that made `job`. The factory is a manager whose plan is the whole cluster.
///
/// `is_closed` says that the factory's cluster has left the queue.
pub fn factory(job: &Job, identity: &Identity, job_description: &Description, is_closed: bool) -> Option<JobFacts> {
    let total = u64::from(job.ad.count("TotalSubmitProcs")?);
    let materialized = job.ad.count("JobMaterializeNextProcId").map_or(identity.number.proc + 1, u64::from);
    // A finished job's ad does not show whether its factory still runs, so any ad from the queue outranks that ad.
    let is_current = is_closed || matches!(job.source, AdSource::QueueLog { .. }) || job.ad.has("ServerTime");
    let progress = vec![is_current.into(), is_closed.into(), materialized as i64];

    let scheduler_id = identity.number.cluster.to_string();
    let description = Description {
        task: job_description.task.clone(),
        task_kind: job_description.task_kind,
        user: job_description.user.clone(),
        job: scheduler_id.clone(),
        role: Role::Manager,
        root_cluster: job_description.root_cluster,
        ..Description::default()
    };
    let status = factory_status(is_current && !is_closed && materialized < total);
    let waiting = is_current.then(|| total.saturating_sub(materialized));
    let submission = Submission {
        description: job.versioned(progress.clone(), description),
        status: job.versioned(progress.clone(), status),
        plan: job.versioned(progress, Plan { total, waiting, futile: 0, failed: None }),
        ..Submission::default()
    };
    let key =
        JobKey { job: format!("factory:{}#{scheduler_id}", identity.submission.scheduler), ..identity.key.clone() };
    let submission_key = SubmissionKey { scheduler_id, ..identity.submission.clone() };
    Some(JobFacts { key, submissions: vec![(submission_key, submission)].into() })
}

fn factory_status(is_running: bool) -> Status {
    // A factory has no exit code, and cannot fail by itself.
    let success = ManagerVerdict { state: State::Succeeded, exit_code: None };
    Status {
        phase: if is_running { Phase::Running } else { Phase::Completed },
        since: None,
        launches: 0,
        reason: None,
        not_before: None,
        verdict: if is_running { None } else { Some(success) },
        keyword: None,
        last_seen: None,
    }
}
