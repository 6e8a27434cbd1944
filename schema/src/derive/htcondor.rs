//! What only HTCondor's jobs need: several jobs in one document, CRAB's DAGs, and checkpoints that came to nothing.

use super::Described;
use crate::attempt::{Attempt, Hold, State};
use crate::document::{JobId, digest};
use crate::facts::{CrabDag, Description, Role, TaskKind};
use crate::merge::value;

/// The job's own policy, by which CRAB keeps a DAG that has failed so that it can be resubmitted.
const POLICY_HOLD: i64 = 3;
/// The job's input files are still on their way to the schedd.
const SPOOLING_HOLD: i64 = 16;

fn is_crab_dag(description: &Description) -> bool {
    description.task_kind == TaskKind::Crab && description.role == Role::Manager
}

/// Divides a document's submissions into jobs, each with its id. Most documents hold one job, which has their id.
///
/// The DAGs of a CRAB task share a document. So do the nodes of two DAGs that had the same cluster id, and the later
/// of those belongs to another task.
pub(super) fn jobs<'a>(id: JobId, ordered: Vec<Described<'a>>) -> Vec<(String, Vec<Described<'a>>)> {
    let mut jobs: Vec<(String, Vec<Described>)> = Vec::new();
    for entry @ (_, submission, description) in ordered {
        let mut job_id = id.to_hex();
        if let Some(generation) = value(&submission.generation) {
            let task_id = digest(&[&job_id[..16], &generation.to_string()]);
            job_id.replace_range(..16, &format!("{task_id:016x}"));
        }
        let is_base = description.crab_dag.map_or(jobs.is_empty(), |dag| dag == CrabDag::Base);
        if is_crab_dag(description) && !is_base {
            let dag_id = digest(&[&job_id, &description.job]);
            job_id.replace_range(16.., &format!("{dag_id:016x}"));
        }
        match jobs.iter_mut().find(|(known, _)| *known == job_id) {
            Some((_, submissions)) => submissions.push(entry),
            None => jobs.push((job_id, vec![entry])),
        }
    }
    jobs
}

/// Corrects the attempts of one scheduler job, once they have their states and holds.
pub(super) fn finish(attempts: &mut [Attempt], description: &Description) {
    if is_crab_dag(description) {
        read_routine_holds(attempts);
    }
    // A job's checkpoints leave the queue with it, so one that does not succeed loses all its work.
    if attempts.last().is_some_and(|last| matches!(last.state, State::Failed | State::Retrying | State::Cancelled)) {
        for attempt in attempts {
            attempt.checkpointed_seconds = None;
        }
    }
}

/// Two of the holds of a CRAB DAG are states of its own and no cause of anything.
fn read_routine_holds(attempts: &mut [Attempt]) {
    if let Some(last) = attempts.last_mut() {
        match (last.state, last.holds.last().and_then(|hold| hold.cause.code)) {
            // It stays held until the task's lifetime is over, and is then removed.
            (State::Held | State::Cancelled, Some(POLICY_HOLD)) => {
                last.state = State::Failed;
                last.reason = None;
            }
            (State::Held, Some(SPOOLING_HOLD)) => last.state = State::Pending,
            _ => {}
        }
    }
    let is_routine = |hold: &Hold| matches!(hold.cause.code, Some(POLICY_HOLD | SPOOLING_HOLD));
    for attempt in attempts {
        attempt.holds.retain(|hold| !is_routine(hold));
    }
}
