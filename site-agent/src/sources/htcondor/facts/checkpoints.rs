//! Reads how much of a job's work its checkpoints have saved for a later run.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Checkpoints, Exit, RunOutcome};

use super::job::Job;
use crate::sources::htcondor::attributes::Attributes;

/// The exit code with which, by the convention in HTCondor's manual, a program requests to be started again.
pub const RESTART_EXIT_CODE: i64 = 85;

/// Returns whether `exit` is the program's request for a checkpoint. The program then continues in the same slot.
pub fn is_checkpoint_exit(ad: &Attributes, exit: Exit) -> bool {
    match exit {
        Exit::Code(code) => ad.int("SuccessCheckpointExitCode") == Some(code),
        Exit::Signal(signal) => ad.int("SuccessCheckpointExitSignal") == Some(signal),
    }
}

/// Returns whether the job saves its own state, and uses `on_exit_remove` to be requeued and continue elsewhere.
pub fn requeues_to_continue(ad: &Attributes) -> bool {
    ad.mentions("OnExitRemove", "ExitCode")
        && ad.ad.text("OnExitRemove").is_some_and(contains_restart_code)
        && !ad.has("JobMaxRetries")
}

fn contains_restart_code(expression: &[u8]) -> bool {
    let code = RESTART_EXIT_CODE.to_string();
    expression.split(|byte| !byte.is_ascii_digit()).any(|number| number == code.as_bytes())
}

fn takes_checkpoints(ad: &Attributes) -> bool {
    const ATTRIBUTES: [&str; 4] =
        ["SuccessCheckpointExitCode", "SuccessCheckpointExitSignal", "CheckpointNumber", "JobCheckpointNumber"];
    ATTRIBUTES.iter().any(|name| ad.has(name)) || ad.count("NumCkpts") > Some(0)
}

/// Returns what checkpoints had saved by the end of a run, given the run's start, length and outcome.
///
/// `CommittedTime` grows at each checkpoint. When the program exits, it also grows by the rest of that run, so a run
/// that ended with an exit is subtracted.
pub fn read(
    job: &Job,
    start: Option<UnixSeconds>,
    wall_seconds: Option<i64>,
    outcome: Option<&RunOutcome>,
) -> Option<Checkpoints> {
    let ad = &job.ad;
    let exit = outcome.filter(|outcome| outcome.stop_cause.is_none()).and_then(|outcome| outcome.exit);
    if exit == Some(Exit::Code(RESTART_EXIT_CODE)) && !job.has_completed() && requeues_to_continue(ad) {
        return Some(Checkpoints { saved_seconds: 0, ends_run: true });
    }
    let committed_seconds = ad.amount("CommittedTime", 1)?;
    if !takes_checkpoints(ad) {
        return None;
    }
    let exited_run_seconds = if exit.is_none() {
        0
    } else if job.is_from_epoch() {
        // An epoch ad is written before the time since the last checkpoint is added.
        let last_checkpoint = ad.date("JobLastCheckpointTime");
        last_checkpoint.zip(start).map_or(0, |(checkpoint, start)| (checkpoint - start).max(0))
    } else {
        wall_seconds?
    };
    Some(Checkpoints { saved_seconds: (committed_seconds - exited_run_seconds).max(0), ends_run: false })
}
