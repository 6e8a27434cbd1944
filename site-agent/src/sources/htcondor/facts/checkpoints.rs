//! How much of a job's work was saved, so that a later run could go on from it.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Checkpoints, Exit, Outcome};

use super::{Job, Source};
use crate::sources::htcondor::attributes::Attributes;

/// The exit code by which, in HTCondor's manual, a program asks to be started again.
const CONVENTIONAL_EXIT_CODE: i64 = 85;

/// Whether this is how the program asks the starter to take a checkpoint. It then goes on in the same slot.
pub fn is_checkpoint_exit(ad: &Attributes, exit: Exit) -> bool {
    match exit {
        Exit::Code(code) => ad.int("SuccessCheckpointExitCode") == Some(code),
        Exit::Signal(signal) => ad.int("SuccessCheckpointExitSignal") == Some(signal),
    }
}

/// Whether the job saves its own state and has `on_exit_remove` put it back in the queue, to go on elsewhere.
pub fn requeues_to_continue(ad: &Attributes) -> bool {
    let code = CONVENTIONAL_EXIT_CODE.to_string();
    let names_code =
        |policy: &[u8]| policy.split(|byte| !byte.is_ascii_digit()).any(|number| number == code.as_bytes());
    ad.mentions("OnExitRemove", "ExitCode")
        && ad.ad.text("OnExitRemove").is_some_and(names_code)
        && !ad.has("JobMaxRetries")
}

fn takes_checkpoints(ad: &Attributes) -> bool {
    let signs = ["SuccessCheckpointExitCode", "SuccessCheckpointExitSignal", "CheckpointNumber", "JobCheckpointNumber"];
    signs.iter().any(|name| ad.has(name)) || ad.count("NumCkpts") > Some(0)
}

/// `CommittedTime` grows at each checkpoint, and by the rest of a run in which the program exits.
pub fn read(
    job: &Job,
    start: Option<UnixSeconds>,
    wall_seconds: Option<i64>,
    outcome: Option<&Outcome>,
) -> Option<Checkpoints> {
    let ad = &job.ad;
    let exit = outcome.filter(|outcome| outcome.stop.is_none()).and_then(|outcome| outcome.exit);
    if exit == Some(Exit::Code(CONVENTIONAL_EXIT_CODE)) && !job.has_completed() && requeues_to_continue(ad) {
        return Some(Checkpoints { saved_seconds: 0, ends_run: true });
    }
    let committed = ad.amount("CommittedTime", 1).filter(|_| takes_checkpoints(ad))?;
    let own = match job.source {
        _ if exit.is_none() => 0,
        // An epoch is written before the rest of the run is added.
        Source::Epoch { .. } => {
            ad.date("JobLastCheckpointTime").zip(start).map_or(0, |(at, start)| (at - start).max(0))
        }
        _ => wall_seconds?,
    };
    Some(Checkpoints { saved_seconds: (committed - own).max(0), ends_run: false })
}
