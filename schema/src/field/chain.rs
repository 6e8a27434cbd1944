//! Chains: the jobs in different documents that may be tries of the same work. The gateway looks within each chain for
//! jobs to [link](crate::facts::Link).

use crate::attempt::{Attempt, State};
use crate::facts::{Role, TaskKind};
use crate::ids::digest;

/// Returns the hash of the attempt's chain, or `None` if the job can be neither a retry nor retried.
///
/// A chain is the runs of one DAG file, a workflow tool's tries of one piece of work, or a job and its resubmissions.
pub fn of(attempt: &Attempt) -> Option<i64> {
    let description = &attempt.description;
    let unit = description.workflow.as_ref().and_then(|workflow| workflow.unit);
    let hash = |kind: &str, key: &str| digest(&[&attempt.origin, &description.user, &attempt.scheduler, kind, key]);
    let chain = if let Some(dagman_log) = outermost_dagman_log(attempt) {
        hash("dag", dagman_log)
    } else if description.role != Role::Work
        || !matches!(description.task_kind, TaskKind::Cluster | TaskKind::Batch | TaskKind::Slurm)
    {
        return None;
    } else if let Some(unit) = unit {
        hash(attempt.task_id(), &unit.to_string())
    } else if let Some(first_id) = &description.retry_of {
        hash("job", first_id)
    } else if has_ended_badly(attempt) || attempt.first_job_id.is_some() {
        hash("job", &attempt.scheduler_id)
    } else {
        return None;
    };
    // The store's numbers must be exact as floating-point numbers too.
    Some((chain >> 12) as i64)
}

/// Whether the attempt's chain has to be examined. Most chains have a single job.
pub(super) fn starts_linking(attempt: &Attempt) -> bool {
    let description = &attempt.description;
    let has_unit = description.workflow.as_ref().is_some_and(|workflow| workflow.unit.is_some());
    let is_retried_by_tool = has_unit || outermost_dagman_log(attempt).is_some();
    description.retry_of.is_some() || attempt.first_job_id.is_some() || (is_retried_by_tool && has_ended_badly(attempt))
}

fn has_ended_badly(attempt: &Attempt) -> bool {
    matches!(attempt.state, State::Failed | State::Cancelled)
}

/// Returns the path of DAGMan's log, which is named after the DAG file, if the attempt is of a task's outermost DAGMan job.
fn outermost_dagman_log(attempt: &Attempt) -> Option<&str> {
    let description = &attempt.description;
    if description.task_kind != TaskKind::Dag || description.role != Role::Manager || description.is_planned {
        return None;
    }
    description.logs.iter().find(|log| log.kind == "dagman").map(|log| log.location.as_str())
}
