//! The special treatment of the DAGMan jobs that run CRAB tasks.

use crate::attempt::{Attempt, Hold, State};
use crate::facts::{Description, Role, TaskKind};

/// HTCondor's hold code for a job's own policy. CRAB holds a failed DAG in this way, so that it can be resubmitted.
const POLICY_HOLD_CODE: i64 = 3;
/// HTCondor's hold code for a job whose input files are still being sent to the schedd.
const SPOOLING_HOLD_CODE: i64 = 16;

pub fn is_dag(description: &Description) -> bool {
    description.task_kind == TaskKind::Crab && description.role == Role::Manager
}

/// Turns the policy hold and the spooling hold of a CRAB DAG into the states that they stand for, and removes those
/// holds. They are part of CRAB's normal operation, and are not the cause of any problem.
pub fn convert_routine_holds(attempts: &mut [Attempt]) {
    if let Some(last) = attempts.last_mut() {
        let last_hold_code = last.holds.last().and_then(|hold| hold.cause.code);
        match (last.state, last_hold_code) {
            // A failed DAG stays held until the task's lifetime is over, and is then removed.
            (State::Held | State::Cancelled, Some(POLICY_HOLD_CODE)) => {
                last.state = State::Failed;
                last.reason = None;
            }
            (State::Held, Some(SPOOLING_HOLD_CODE)) => last.state = State::Pending,
            _ => {}
        }
    }
    let is_routine = |hold: &Hold| matches!(hold.cause.code, Some(POLICY_HOLD_CODE | SPOOLING_HOLD_CODE));
    for attempt in attempts {
        attempt.holds.retain(|hold| !is_routine(hold));
    }
}
