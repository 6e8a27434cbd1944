//! What an agent has seen of one job, in words that fit any scheduler.
//!
//! These types are stored by position. To keep old data readable, add a field only at the end of its struct, with
//! `#[serde(default)]`, and never rename a variant.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::UnixSeconds;
use crate::attempt::State;
use crate::merge::{Group, Keyed, Merge};

/// Derives what a value inside a [`Group`] needs.
macro_rules! values {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)] $item)*
    };
}

/// Declares a struct that merges field by field.
macro_rules! merged {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Merge for $name {
            fn merge(&mut self, other: Self) {
                $(self.$field.merge(other.$field);)*
            }
        }
    };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobFacts {
    pub key: JobKey,
    pub submissions: Submissions,
}

pub type Submissions = Keyed<SubmissionKey, Submission>;

merged! {
    /// One scheduler job. A job that a workflow manager retries has several.
    pub struct Submission {
        pub description: Group<Description>,
        pub status: Group<Status>,
        /// Only a manager has one.
        pub plan: Group<Plan>,
        /// By start time, or [`UNKNOWN_START`].
        pub runs: Keyed<UnixSeconds, Run>,
        /// By the scheduler's count of holds. Where it keeps none, by a negative digest of the cause.
        pub holds: Keyed<i64, HoldFacts>,
        /// Set by the gateway where an earlier task had the same cluster id: when this job's own task was submitted.
        #[serde(default)]
        pub generation: Group<UnixSeconds>,
    }
}

/// The key of a run that is known to have happened, but not when.
pub const UNKNOWN_START: UnixSeconds = 0;
/// The user of a job from saved output that names none.
pub const UNKNOWN_USER: &str = "(unknown)";

merged! {
    /// One stay on a machine, whether or not the program got to start.
    pub struct Run {
        pub place: Group<Place>,
        pub request: Group<Resources>,
        pub usage: Group<Usage>,
        pub outcome: Group<Outcome>,
        #[serde(default)]
        pub shares: Group<Vec<Share>>,
        #[serde(default)]
        pub accounts: Group<Accounts>,
        /// The gateway's own. Its version is when it was computed, so each replaces the one before.
        #[serde(default)]
        pub footprint: Group<Footprint>,
        /// The batch script, where the site allows it. It is in no row.
        #[serde(default)]
        pub script: Group<String>,
        /// What the slot gave it, which can be more than `request`.
        #[serde(default)]
        pub granted: Group<Granted>,
        #[serde(default)]
        pub checkpoints: Group<Checkpoints>,
        /// The latest time at which the scheduler is known to have heard from it.
        #[serde(default)]
        pub last_contact: Group<UnixSeconds>,
    }
}

merged! {
    pub struct HoldFacts {
        pub onset: Group<Onset>,
        pub release: Group<Release>,
    }
}

values! {
    /// Names a job within an origin. The owner is part of it, so copying a task's name joins nothing.
    #[derive(Default)]
    pub struct JobKey {
        /// The account that the scheduler authenticated.
        pub owner: String,
        pub task: String,
        pub job: String,
    }

    pub struct SubmissionKey {
        /// Where it is unknown, a negative number that tells the scheduler job from others with its id.
        pub submitted: UnixSeconds,
        pub scheduler: String,
        pub scheduler_id: String,
    }

    #[derive(Default)]
    pub struct Description {
        pub task: String,
        pub task_kind: TaskKind,
        pub job: String,
        pub role: Role,
        /// The person: the owner, or whom a trusted service account submitted for.
        pub user: String,
        pub name: Option<String>,
        /// The workflow manager's own count of this job's earlier submissions.
        pub resubmission: Option<u32>,
        /// Whether this job uses up one of the places in a manager's [`Plan`].
        pub planned: bool,
        /// Whether the scheduler reruns the job only when it fails.
        pub reruns_on_failure: bool,
        /// The exit code that means success.
        pub success_code: i64,
        /// It runs on the submit host, and is matched with no slot.
        pub is_local: bool,
        /// What the next run will ask for.
        pub request: Resources,
        pub group: Option<String>,
        pub project: Option<String>,
        pub vo: Option<String>,
        /// The subject of the certificate that submitted the job.
        pub subject: Option<String>,
        pub software: Option<String>,
        pub dataset: Option<String>,
        pub logs: Vec<Log>,
        /// The attributes that the site added to the allow-list.
        pub extra: Vec<(String, String)>,
        /// `ISSUER,SUBJECT` of the token that submitted the job.
        #[serde(default)]
        pub token_subject: Option<String>,
        /// The batch system's queue.
        #[serde(default)]
        pub partition: Option<String>,
        /// The id under which Slurm's nodes know it, where that is not its scheduler id.
        #[serde(default)]
        pub raw_id: Option<String>,
        /// CRAB sizes the task's jobs itself, with probe jobs first and tail jobs last.
        #[serde(default)]
        pub is_split_automatically: bool,
        /// For a manager of a CRAB task, which of the task's DAGs it runs.
        #[serde(default)]
        pub crab_dag: Option<CrabDag>,
        /// The HTCondor cluster id that names its task: its own, or that of its outermost DAGMan job.
        #[serde(default)]
        pub root_cluster: Option<u64>,
    }

    #[derive(Copy)]
    pub enum CrabDag {
        /// All of a task's jobs or, with automatic splitting, its probe jobs.
        Base,
        /// The main jobs.
        Processing,
        /// Jobs that do what the main jobs left undone. A task has up to three of these DAGs.
        Tail,
    }

    #[derive(Copy, Default, EnumString, IntoStaticStr)]
    #[strum(serialize_all = "lowercase")]
    pub enum TaskKind {
        #[default]
        Cluster,
        Batch,
        Dag,
        Crab,
        WmAgent,
        /// An array, a heterogeneous job or a single one.
        Slurm,
    }

    #[derive(Copy, Default, EnumString, IntoStaticStr)]
    #[strum(serialize_all = "lowercase")]
    pub enum Role {
        #[default]
        Work,
        /// A short trial that CRAB runs to size the real jobs. It is expected to be cut off.
        Probe,
        /// DAGMan or a job factory. It submits work and is none.
        Manager,
        /// It came through a compute element, to run other jobs inside it.
        Pilot,
        /// It was passed on to another job, which is the one that counts.
        Forwarded,
    }

    pub struct Log {
        /// Such as `stderr` or `post-job`.
        pub kind: String,
        /// A path on the submit host, or an http(s) address.
        pub location: String,
    }

    #[derive(Copy, Default)]
    pub struct Resources {
        pub cpus: Option<u32>,
        pub gpus: Option<u32>,
        pub memory_bytes: Option<i64>,
        pub disk_bytes: Option<i64>,
        pub wall_seconds: Option<i64>,
        #[serde(default)]
        pub nodes: Option<u32>,
        /// The cores that the job asked for, where the scheduler gave it more. `cpus` is then what it was given.
        #[serde(default)]
        pub asked_cpus: Option<u32>,
        /// Which of Slurm's options asked for the memory. `memory_bytes` is the whole job's in any case.
        #[serde(default)]
        pub memory_per: Option<MemoryPer>,
    }

    /// The size of a run's slots, over all its machines.
    #[derive(Copy, Default)]
    pub struct Granted {
        pub cpus: Option<u32>,
        pub gpus: Option<u32>,
    }

    /// How much of a job's work its checkpoints had saved by the end of one run.
    #[derive(Copy, Default)]
    pub struct Checkpoints {
        /// Added up over the job's runs. For a run that ended by the program's own exit, over those before it.
        pub saved_seconds: i64,
        /// The program exited to be started again, having saved all of this run's work.
        pub ends_run: bool,
    }

    #[derive(Copy, EnumString, IntoStaticStr)]
    #[strum(serialize_all = "lowercase")]
    pub enum MemoryPer {
        Node,
        Cpu,
        Gpu,
    }

    pub struct Status {
        pub phase: Phase,
        pub since: Option<UnixSeconds>,
        /// How many runs the scheduler had launched.
        pub launches: u32,
        /// Why it was removed, or why the scheduler last failed to place it.
        pub reason: Option<String>,
        /// The scheduler will not start it before this.
        pub not_before: Option<UnixSeconds>,
        pub verdict: Option<Verdict>,
        /// Slurm's word for why it waits, or for how it ended.
        #[serde(default)]
        pub keyword: Option<String>,
        /// For a lost job, the last time at which it is known to have been in the queue.
        #[serde(default)]
        pub last_seen: Option<UnixSeconds>,
    }

    #[derive(Copy)]
    pub enum Phase {
        Pending,
        Running,
        /// Paused on its machine.
        Suspended,
        Transferring,
        Held,
        /// The program ended by itself, well or not.
        Completed,
        Removed,
        /// It is no longer queued, and there is no record of how it ended. Last, so that it wins a tie.
        Lost,
    }

    /// What a workflow manager decided after the scheduler had finished with the job.
    #[derive(Copy)]
    pub struct Verdict {
        pub state: State,
        pub exit_code: Option<i64>,
    }

    /// The work that a manager is to submit.
    #[derive(Copy)]
    pub struct Plan {
        pub total: u64,
        /// How many it has yet to submit, if it says.
        pub waiting: Option<u64>,
        /// How many it never will, because others that they need have failed.
        pub futile: u64,
        /// How many it counts as failed, if it keeps count.
        pub failed: Option<u64>,
    }

    #[derive(Default)]
    pub struct Place {
        pub site: Option<Site>,
        /// A name, or for several machines a [`crate::hostlist`].
        pub host: Option<String>,
    }

    /// What a run has on each of some machines.
    #[derive(Default)]
    pub struct Share {
        /// A [`crate::hostlist`].
        pub hosts: String,
        pub cpus: Option<u32>,
        pub memory_bytes: Option<i64>,
        /// By their numbers on the machine.
        pub gpus: Vec<u32>,
    }

    /// What Slurm's accounting has beside a run's totals.
    #[derive(Default)]
    pub struct Accounts {
        /// Of a run with very many, the first and those that failed.
        pub steps: Vec<Step>,
        pub step_count: u32,
        pub energy_joules: Option<i64>,
    }

    #[derive(Default)]
    pub struct Step {
        /// Such as `batch` or `0`.
        pub id: String,
        pub name: Option<String>,
        /// Slurm's word.
        pub state: Option<String>,
        pub exit: Option<Exit>,
        pub started: Option<UnixSeconds>,
        pub wall_seconds: Option<i64>,
        pub cpu_millis: Option<i64>,
        pub memory_bytes: Option<i64>,
        /// `srun` gave it less memory than its job has, so more for the job would not reach it.
        #[serde(default)]
        pub has_own_memory_limit: bool,
    }

    /// A run's series in a few figures.
    #[derive(Default)]
    pub struct Footprint {
        pub metrics: Vec<Summary>,
        /// How many machines the run had.
        pub hosts: u32,
        pub energy_joules: Option<i64>,
        /// The metrics of power that the energy is from.
        pub energy_from: Vec<String>,
    }

    /// One metric over all its readings: of each machine as a whole, or of each GPU.
    pub struct Summary {
        pub metric: String,
        pub min: Figure,
        pub mean: Figure,
        pub max: Figure,
        pub limit: Option<Figure>,
        /// How many machines it is from.
        pub hosts: u32,
        /// Other jobs count in it too.
        pub is_shared: bool,
        /// For a few metrics, their course in percent of `max`. `None` is a gap.
        #[serde(default)]
        pub outline: Vec<Option<u8>>,
    }

    /// A float that can be ordered and hashed, by its bits.
    #[derive(Copy)]
    #[serde(from = "f64", into = "f64")]
    pub struct Figure(u64);

    pub enum Site {
        /// The origin's own machines, which go by its name.
        Local,
        Named(String),
        /// The origin's own machines, under the name that its settings give them.
        Own(String),
    }

    #[derive(Default)]
    pub struct Usage {
        /// Which launch of the submission this run is, from 1.
        pub launch: u32,
        pub executed: bool,
        /// `None` while the run goes on.
        pub wall_seconds: Option<i64>,
        /// Whether that is the scheduler's own final figure.
        pub booked: bool,
        pub cpu_millis: Option<i64>,
        pub memory_bytes: Option<i64>,
        pub disk_bytes: Option<i64>,
        pub before: Before,
        /// Some of its machines or steps were not measured, so its CPU time and memory are lower bounds.
        #[serde(default)]
        pub is_partly_measured: bool,
        /// `memory_bytes` may include the page cache, so it is an upper bound.
        #[serde(default)]
        pub memory_may_include_cache: bool,
        /// It ended while its scheduler was down, at an unknown time, so `wall_seconds` is a lower bound.
        #[serde(default)]
        pub ended_unobserved: bool,
    }

    /// What the scheduler's counters say of the runs before one, which the agent may never have seen.
    #[derive(Default)]
    pub struct Before {
        /// At least this many started the program.
        pub executions: u32,
        /// At least this many ended by the program's own exit.
        pub exits: u32,
        pub wall_seconds: Option<i64>,
        pub cpu_millis: Option<i64>,
        pub first_start: Option<UnixSeconds>,
        pub previous_start: Option<UnixSeconds>,
        /// The latest first.
        pub places: Vec<Place>,
        /// The pool has one site, so they all ran at this run's.
        pub same_site: bool,
    }

    #[derive(Default)]
    pub struct Outcome {
        /// How the program ended, if it did so by itself.
        pub exit: Option<Exit>,
        /// Set if the scheduler ended the run, or refused its result.
        pub stop: Option<Cause>,
        /// The scheduler counted an execution, but the program could not be started.
        pub false_start: bool,
        /// The source drops 128 from exit codes, so the true code may be 128 more.
        #[serde(default)]
        pub exit_code_is_ambiguous: bool,
    }

    #[derive(Copy)]
    pub enum Exit {
        Code(i64),
        Signal(i64),
    }

    /// Why the scheduler held or evicted a job.
    #[derive(Default)]
    pub struct Cause {
        pub code: Option<i64>,
        pub subcode: i64,
        pub reason: Option<String>,
        /// Slurm has words where HTCondor has codes.
        #[serde(default)]
        pub keyword: Option<String>,
    }

    /// A hold, as seen while it lasted.
    pub struct Onset {
        pub cause: Cause,
        pub since: Option<UnixSeconds>,
        /// Whether it ended a run, as against finding the job idle.
        pub ended_run: bool,
        /// The cause of the hold before it.
        pub previous: Option<Cause>,
    }

    /// A hold, as seen afterwards.
    pub struct Release {
        pub cause: Cause,
        /// It was over by then.
        pub by: Option<UnixSeconds>,
        /// Whether `by` is the very time that it ended.
        pub exact: bool,
    }
}

impl Description {
    /// Whether it is the process that CRAB runs on the submit host beside each task, to keep the task's status files.
    ///
    /// It is the only job of a task that runs there and has no name of CRAB's, so it goes by its `cluster.proc`.
    pub fn is_crab_helper(&self) -> bool {
        self.task_kind == TaskKind::Crab && self.role == Role::Work && self.is_local && self.job.contains('.')
    }

    /// Whether CRAB hands its work to tail jobs if it fails.
    pub fn is_crab_main_job(&self) -> bool {
        self.is_split_automatically && self.role == Role::Work && !self.job.contains('-')
    }

    /// Whether it counts as a job, and in usage.
    pub fn is_work(&self) -> bool {
        !matches!(self.role, Role::Manager | Role::Forwarded) && !self.is_crab_helper()
    }
}

impl Status {
    /// Whether the job is still queued. One that has ended stays there until CRAB's post-job has decided its outcome.
    pub fn is_unfinished(&self) -> bool {
        match self.phase {
            Phase::Lost => false,
            Phase::Completed | Phase::Removed => {
                self.verdict.is_some_and(|verdict| verdict.state == State::Transferring)
            }
            _ => true,
        }
    }
}

impl Phase {
    pub fn is_on_machine(self) -> bool {
        matches!(self, Phase::Running | Phase::Suspended | Phase::Transferring)
    }
}

impl Figure {
    pub fn new(value: f64) -> Figure {
        Figure(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<f64> for Figure {
    fn from(value: f64) -> Figure {
        Figure::new(value)
    }
}

impl From<Figure> for f64 {
    fn from(figure: Figure) -> f64 {
        figure.get()
    }
}

impl Exit {
    /// SIGILL, SIGABRT, SIGBUS, SIGFPE or SIGSEGV.
    pub fn is_crash(&self) -> bool {
        matches!(self, Exit::Signal(4 | 6 | 7 | 8 | 11))
    }
}

impl Step {
    /// Slurm also cancels the steps of a job that it ends, which is no failure of theirs. A crash is shown as cancelled too.
    pub fn has_failed(&self) -> bool {
        let has_crashed = self.exit.as_ref().is_some_and(Exit::is_crash);
        has_crashed || matches!(self.state.as_deref(), Some("FAILED" | "OUT_OF_MEMORY" | "TIMEOUT" | "NODE_FAIL"))
    }
}
