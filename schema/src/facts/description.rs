//! What a job is, whose it is, and what it requests.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::Workflow;

/// The name and the value in [`Description::extra`] that mark a job that was read from an event log.
const EVENT_LOG_SOURCE: (&str, &str) = ("source", "event log");

/// The properties that a job has from its submission on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Description {
    pub task: String,
    pub task_kind: TaskKind,
    pub job: String,
    pub role: Role,
    /// The person behind the job: the owner, or the person for whom a trusted service account submitted the job.
    pub user: String,
    pub name: Option<String>,
    /// The workflow manager's own count of this job's earlier submissions.
    pub resubmission: Option<u32>,
    /// Whether the job is one of the jobs in a manager's [`Plan`](super::Plan).
    #[serde(rename = "planned")]
    pub is_planned: bool,
    /// Whether the scheduler reruns the job only when it fails.
    pub reruns_on_failure: bool,
    /// The exit code that means success.
    pub success_code: i64,
    /// Whether the job runs on the submit host, without being matched to a slot.
    pub is_local: bool,
    /// The resources that the next run will request.
    pub request: Resources,
    pub group: Option<String>,
    pub project: Option<String>,
    pub vo: Option<String>,
    /// The subject of the certificate that submitted the job.
    pub subject: Option<String>,
    pub software: Option<String>,
    pub dataset: Option<String>,
    pub logs: Vec<Log>,
    /// The names and values of the attributes that the site added to the allow-list.
    pub extra: Vec<(String, String)>,
    /// `ISSUER,SUBJECT` of the token that submitted the job.
    pub token_subject: Option<String>,
    /// The batch system's queue.
    pub partition: Option<String>,
    /// The id by which Slurm's nodes know the job, if that differs from the scheduler id.
    pub raw_id: Option<String>,
    /// Whether CRAB sizes the task's jobs itself, with probe jobs first and tail jobs last.
    #[serde(default)]
    pub is_split_automatically: bool,
    /// The DAG that the job runs, if the job is a manager of a CRAB task.
    #[serde(default)]
    pub crab_dag: Option<CrabDag>,
    /// The HTCondor cluster id that names the task: the job's own cluster, or that of its outermost DAGMan job.
    #[serde(default)]
    pub root_cluster: Option<u64>,
    /// The path of the executable or of the batch script, without arguments.
    #[serde(default)]
    pub program: Option<String>,
    #[serde(default)]
    pub working_folder: Option<String>,
    #[serde(default)]
    pub workflow: Option<Workflow>,
    /// The scheduler id of the job that this job tries again. `gridscope why --script` marks its resubmissions so. After
    /// several resubmissions, this is still the id of the first job.
    #[serde(default)]
    pub retry_of: Option<String>,
    /// Slurm's quality of service.
    #[serde(default)]
    pub qos: Option<String>,
    /// The application that the gateway's own table recognises by `program`. See [`crate::applications`].
    #[serde(default)]
    pub application: Option<String>,
}

impl Description {
    /// Whether the job was read from an HTCondor event log. If the job's ad is stored too, only the ad counts.
    pub fn is_from_event_log(&self) -> bool {
        self.extra.iter().any(|(name, value)| (name.as_str(), value.as_str()) == EVENT_LOG_SOURCE)
    }

    pub fn mark_as_from_event_log(&mut self) {
        let (name, value) = EVENT_LOG_SOURCE;
        self.extra.push((name.into(), value.into()));
    }

    /// Whether the job is the process that CRAB runs on the submit host to maintain a task's status files.
    ///
    /// This process is the only local job of a task to which CRAB gives no name, so its name is its `cluster.proc`.
    pub fn is_crab_helper(&self) -> bool {
        self.task_kind == TaskKind::Crab && self.role == Role::Work && self.is_local && self.job.contains('.')
    }

    /// Whether CRAB hands the job's work to tail jobs if the job fails.
    pub fn is_crab_main_job(&self) -> bool {
        self.is_split_automatically && self.role == Role::Work && !self.job.contains('-')
    }

    /// Whether the job is included in job counts and in usage.
    pub fn is_work(&self) -> bool {
        !matches!(self.role, Role::Manager | Role::Forwarded) && !self.is_crab_helper()
    }
}

/// One of the DAGs of a CRAB task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CrabDag {
    /// All of the task's jobs or, with automatic splitting, the probe jobs.
    Base,
    /// The main jobs.
    Processing,
    /// The jobs that finish what the main jobs left undone. A task has up to three tail DAGs.
    Tail,
}

/// What groups the jobs of a task.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum TaskKind {
    #[default]
    Cluster,
    Batch,
    Dag,
    Crab,
    WmAgent,
    /// A job array, a heterogeneous job or a single job.
    Slurm,
}

/// The purpose of a job.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    #[default]
    Work,
    /// A short trial that CRAB runs to size the real jobs. A probe is expected to be cut off.
    Probe,
    /// DAGMan or a job factory. A manager submits work, and does not count as work itself.
    Manager,
    /// A job that came through a compute element, and runs other jobs inside itself.
    Pilot,
    /// A job that was passed on to another job. Only the other job counts.
    Forwarded,
}

/// The location of one of a job's logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Log {
    /// The kind of log, such as `stderr` or `post-job`.
    pub kind: String,
    /// A path on the submit host, or an HTTP or HTTPS URL.
    pub location: String,
}

/// The resources that a job requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    pub disk_bytes: Option<i64>,
    pub wall_seconds: Option<i64>,
    pub nodes: Option<u32>,
    /// The cores that the job requested, if the scheduler allocated more. `cpus` is then the allocated number.
    #[serde(default, rename = "asked_cpus")]
    pub requested_cpus: Option<u32>,
    /// The Slurm option that requested the memory. `memory_bytes` is always the total for the whole job.
    #[serde(default)]
    pub memory_per: Option<MemoryPer>,
    /// Slurm's billing units: the allocation, weighted by the partition's `TRESBillingWeights`.
    #[serde(default)]
    pub billing: Option<u32>,
}

/// The unit for which a Slurm job requests memory.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum MemoryPer {
    Node,
    Cpu,
    Gpu,
}
