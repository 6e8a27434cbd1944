//! The parts of a run: where it ran, what it used, and how it ended.

use serde::{Deserialize, Serialize};

use super::status::StopCause;
use crate::UnixSeconds;

/// The site and the machines of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub site: Option<Site>,
    /// A host name or, for several machines, a [`crate::hostlist`].
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Site {
    /// The origin's own machines, under the origin's name.
    Local,
    Named(String),
    /// The origin's own machines, under the name that the origin's settings give them.
    Own(String),
}

impl Site {
    pub(crate) fn name<'a>(&'a self, origin: &'a str) -> &'a str {
        match self {
            Site::Local => origin,
            Site::Named(name) | Site::Own(name) => name,
        }
    }
}

/// The total size of a run's slots, over all its machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GrantedResources {
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
}

/// The resources that a run has on each of the listed machines.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostAllocation {
    /// The machines, as a [`crate::hostlist`].
    pub hosts: String,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    /// The indexes of the GPUs on the machine.
    pub gpus: Vec<u32>,
}

/// The time and resources that a run has used.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunUsage {
    /// The number of this run among the submission's launches, from 1.
    pub launch: u32,
    /// Whether the program started.
    pub executed: bool,
    /// `None` while the run continues.
    pub wall_seconds: Option<i64>,
    /// Whether `wall_seconds` is the scheduler's own final value.
    #[serde(rename = "booked")]
    pub is_wall_time_final: bool,
    pub cpu_millis: Option<i64>,
    pub memory_bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    #[serde(rename = "before")]
    pub earlier_runs: EarlierRuns,
    /// Whether some machines or steps were not measured. CPU time and memory are then lower bounds.
    #[serde(default)]
    pub is_partly_measured: bool,
    /// Whether `memory_bytes` may include the page cache, which makes it an upper bound.
    #[serde(default)]
    pub memory_may_include_cache: bool,
    /// Whether the run ended at an unknown time while its scheduler was down. `wall_seconds` is then a lower bound.
    #[serde(default)]
    pub ended_unobserved: bool,
}

/// The scheduler's own measurement of a run's GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuUsage {
    /// The mean number of busy GPUs, in thousandths. Four GPUs that are each half used give 2000.
    pub busy_permille: Option<u32>,
    /// The peak of the GPU memory in use.
    pub memory_bytes: Option<i64>,
}

/// The scheduler's counters for the runs before a given run. The agent may never have seen the earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EarlierRuns {
    /// A lower bound on the number of runs that started the program.
    pub executions: u32,
    /// A lower bound on the number of runs in which the program exited by itself.
    pub exits: u32,
    pub wall_seconds: Option<i64>,
    pub cpu_millis: Option<i64>,
    pub first_start: Option<UnixSeconds>,
    pub previous_start: Option<UnixSeconds>,
    /// Where the earlier runs ran, the latest first.
    #[serde(rename = "places")]
    pub placements: Vec<Placement>,
    /// Whether the pool has only one site, in which case all earlier runs ran at the given run's site.
    pub same_site: bool,
}

/// The work that a job's checkpoints had saved by the end of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Checkpoints {
    /// The saved time, added up over the job's runs. If the program exited by itself in this run, only the earlier
    /// runs are included.
    pub saved_seconds: i64,
    /// Whether the program saved all of this run's work and then exited, to be started again.
    pub ends_run: bool,
}

/// How a run ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunOutcome {
    /// How the program ended, if it ended by itself.
    pub exit: Option<Exit>,
    /// Why the scheduler ended the run or refused its result, if the scheduler did either.
    #[serde(rename = "stop")]
    pub stop_cause: Option<StopCause>,
    /// Whether the scheduler counted an execution although the program could not be started.
    pub false_start: bool,
    /// Whether the source drops 128 from exit codes, in which case the true code may be 128 more.
    #[serde(default)]
    pub exit_code_is_ambiguous: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Exit {
    Code(i64),
    Signal(i64),
}

impl Exit {
    /// Whether the program was killed by SIGILL, SIGABRT, SIGBUS, SIGFPE or SIGSEGV.
    pub fn is_crash(&self) -> bool {
        matches!(self, Exit::Signal(4 | 6 | 7 | 8 | 11))
    }
}

/// The details that Slurm's accounting has in addition to a run's totals.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Accounting {
    /// The run's steps. For a run with very many, only the first steps and the failed steps.
    pub steps: Vec<Step>,
    /// The number of steps, including any that `steps` leaves out.
    pub step_count: u32,
    pub energy_joules: Option<i64>,
    /// The application that the gateway's own table recognises by the steps' names.
    #[serde(default)]
    pub application: Option<String>,
}

/// A step of a Slurm job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Step {
    /// The step's id within its job, such as `batch` or `0`.
    pub id: String,
    pub name: Option<String>,
    /// Slurm's name for the step's state.
    pub state: Option<String>,
    pub exit: Option<Exit>,
    pub started: Option<UnixSeconds>,
    pub wall_seconds: Option<i64>,
    pub cpu_millis: Option<i64>,
    pub memory_bytes: Option<i64>,
    /// Whether `srun` gave the step less memory than the job has. More memory for the job would not reach the step.
    #[serde(default)]
    pub has_own_memory_limit: bool,
}

impl Step {
    /// Whether the step failed. A cancelled step has not failed, as Slurm cancels the steps of each job that it ends.
    /// The exception is a step that crashed, which Slurm also shows as cancelled.
    pub fn has_failed(&self) -> bool {
        let has_crashed = self.exit.as_ref().is_some_and(Exit::is_crash);
        has_crashed || matches!(self.state.as_deref(), Some("FAILED" | "OUT_OF_MEMORY" | "TIMEOUT" | "NODE_FAIL"))
    }
}
