//! The status of a scheduler job, and its holds.

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::state::State;

/// The status of a scheduler job at one time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    /// When the job entered `phase`.
    pub since: Option<UnixSeconds>,
    /// The number of runs that the scheduler had launched.
    pub launches: u32,
    /// Why the job was removed, or why the scheduler last failed to place the job.
    pub reason: Option<String>,
    /// The earliest time at which the scheduler will start the job.
    pub not_before: Option<UnixSeconds>,
    pub verdict: Option<ManagerVerdict>,
    /// Slurm's reason for a pending job, or Slurm's state for an ended job.
    pub keyword: Option<String>,
    /// The last time at which a lost job is known to have been in the queue.
    #[serde(default)]
    pub last_seen: Option<UnixSeconds>,
}

impl Status {
    /// Whether the job is still queued. An ended CRAB job stays queued until the post-job has decided its outcome.
    pub fn is_unfinished(&self) -> bool {
        match self.phase {
            Phase::Lost => false,
            Phase::Completed | Phase::Removed => self.has_verdict(State::Transferring),
            _ => true,
        }
    }

    pub(crate) fn has_verdict(&self, state: State) -> bool {
        self.verdict.is_some_and(|verdict| verdict.state == state)
    }
}

/// The scheduler's own state of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    /// The job is paused on its machine.
    Suspended,
    Transferring,
    Held,
    /// The program ended by itself, successfully or not.
    Completed,
    Removed,
    /// The job is no longer queued, and there is no record of how it ended. This variant must come last, so that it
    /// wins a merge of equal versions.
    Lost,
}

impl Phase {
    pub fn is_on_machine(self) -> bool {
        matches!(self, Phase::Running | Phase::Suspended | Phase::Transferring)
    }

    /// Whether the scheduler has recorded the end of the job.
    pub(crate) fn has_recorded_end(self) -> bool {
        matches!(self, Phase::Completed | Phase::Removed)
    }
}

/// The outcome that a workflow manager decided on after the scheduler had finished with the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ManagerVerdict {
    pub state: State,
    pub exit_code: Option<i64>,
}

/// The jobs that a manager is to submit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Plan {
    pub total: u64,
    /// The number of jobs that are yet to be submitted, if the manager reports that.
    pub waiting: Option<u64>,
    /// The number of jobs that will never be submitted, because jobs that they depend on have failed.
    pub futile: u64,
    /// The number of jobs that the manager counts as failed, if it keeps a count.
    pub failed: Option<u64>,
}

/// The reason why the scheduler held or evicted a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StopCause {
    pub code: Option<i64>,
    pub subcode: i64,
    pub reason: Option<String>,
    /// Slurm's state or reason, which takes the place of HTCondor's codes.
    pub keyword: Option<String>,
}

/// The facts about a hold that were read while the job was held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HoldOnset {
    pub cause: StopCause,
    pub since: Option<UnixSeconds>,
    /// Whether the hold ended a run. Otherwise the job was idle when it was held.
    pub ended_run: bool,
    /// The cause of the previous hold.
    pub previous: Option<StopCause>,
}

/// The facts about a hold that were read after the hold had ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HoldRelease {
    pub cause: StopCause,
    /// A time by which the hold had ended.
    #[serde(rename = "by")]
    pub ended_by: Option<UnixSeconds>,
    /// Whether `ended_by` is the exact time at which the hold ended.
    #[serde(rename = "exact")]
    pub is_exact: bool,
}
