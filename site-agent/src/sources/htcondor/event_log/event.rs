//! The events of a log, with only the parts that facts are made from. All formats are read into these types.

use classad::Value;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Exit, StopCause};

use super::job_attributes::JobAttributes;
use crate::sources::htcondor::attributes::RawText;

/// HTCondor's numbers for the types of event.
pub mod event_type {
    pub const SUBMIT: u16 = 0;
    pub const EXECUTE: u16 = 1;
    pub const EXECUTABLE_ERROR: u16 = 2;
    pub const CHECKPOINTED: u16 = 3;
    pub const EVICTED: u16 = 4;
    pub const TERMINATED: u16 = 5;
    pub const IMAGE_SIZE: u16 = 6;
    pub const SHADOW_EXCEPTION: u16 = 7;
    pub const ABORTED: u16 = 9;
    pub const SUSPENDED: u16 = 10;
    pub const UNSUSPENDED: u16 = 11;
    pub const HELD: u16 = 12;
    pub const RELEASED: u16 = 13;
    pub const NODE_EXECUTE: u16 = 14;
    pub const POST_SCRIPT: u16 = 16;
    pub const REMOTE_ERROR: u16 = 21;
    pub const RECONNECT_FAILED: u16 = 24;
    pub const JOB_AD: u16 = 28;
    pub const CLUSTER_SUBMIT: u16 = 35;
    pub const FILE_TRANSFER: u16 = 40;
    pub const DATAFLOW_SKIPPED: u16 = 46;
}

/// The hold and eviction codes of the events that state no code.
pub mod stop_code {
    pub const FAILED_TO_CREATE_PROCESS: i64 = 6;
    pub const SHADOW_EXCEPTION: i64 = 1002;
    pub const RECONNECT_FAILED: i64 = 1008;
}

/// The job that an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub cluster: i64,
    pub proc: i64,
}

impl JobId {
    /// Whether the id is a scheduler job's. DAGMan makes up ids for the nodes that submit no job.
    pub fn is_real(self) -> bool {
        self.cluster > 0 && (0..i64::from(i32::MAX)).contains(&self.proc)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub time: UnixSeconds,
    /// Whether the event was read up to its end.
    pub is_whole: bool,
    pub body: Body,
}

impl Event {
    /// Whether two files' events are copies of one event.
    pub fn is_copy_of(&self, other: &Event) -> bool {
        let is_same_type = match (&self.body, &other.body) {
            (Body::Transfer { step, .. }, Body::Transfer { step: other_step, .. }) => step == other_step,
            (Body::JobAd(attributes), Body::JobAd(other_attributes)) => attributes == other_attributes,
            (body, other_body) => std::mem::discriminant(body) == std::mem::discriminant(other_body),
        };
        self.time == other.time && is_same_type
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Submit(Box<Submit>),
    /// A job factory was submitted.
    ClusterSubmit,
    Transfer {
        step: TransferStep,
        host: Option<String>,
    },
    Execute(Box<Slot>),
    /// One of the machines of a parallel job has started.
    NodeExecute,
    ImageSize {
        memory_bytes: Option<i64>,
    },
    Checkpointed,
    Suspended,
    Unsuspended,
    /// An error on the machine. Another event then ends the run.
    RemoteError(Box<RemoteError>),
    Evicted(Box<RunEnd>),
    Terminated(Box<RunEnd>),
    ShadowException {
        reason: Option<String>,
    },
    ReconnectFailed {
        reason: Option<String>,
    },
    Held(Box<StopCause>),
    Released,
    Aborted {
        reason: Option<String>,
    },
    /// The job did not have to run, because its outputs are newer than its inputs.
    Skipped,
    PostScript {
        node: Option<String>,
        exit: Exit,
    },
    JobAd(Box<JobAttributes>),
    /// An event that shows only that the log was still being written.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Submit {
    /// The name or the address of the submit host.
    pub host: String,
    pub node: Option<String>,
    pub batch_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferStep {
    InputQueued,
    InputStarted,
    InputFinished,
    OutputQueued,
    OutputStarted,
    OutputFinished,
}

/// The slot in which a job executes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    /// The name or the address of the machine's daemon.
    pub host: Option<String>,
    pub name: Option<String>,
    /// Whether the schedd runs the job itself.
    pub is_schedd: bool,
    pub site: Option<String>,
    pub cpus: Option<f64>,
    pub gpus: Option<f64>,
    pub memory_megabytes: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteError {
    pub slot_name: Option<String>,
    pub cause: StopCause,
}

/// What an eviction or a termination says about the run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunEnd {
    /// How the program ended. An eviction has an exit if the job was requeued after the program had ended.
    pub exit: Option<Exit>,
    pub was_checkpointed: bool,
    pub cause: StopCause,
    pub cpu_seconds: Option<i64>,
    pub resources: ResourceTable,
}

/// The table "Partitionable Resources".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceTable {
    pub cpus: ResourceRow,
    pub gpus: ResourceRow,
    pub memory_megabytes: ResourceRow,
    pub disk_kilobytes: ResourceRow,
    pub gpu_memory_megabytes: Option<f64>,
    pub execute_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceRow {
    pub used: Option<f64>,
    pub requested: Option<f64>,
    pub allocated: Option<f64>,
}

/// Decodes a name. Blank text is no name.
pub fn to_name(bytes: &[u8]) -> Option<String> {
    RawText::new(Value::string(bytes)).map(|text| text.to_name())
}

/// Decodes a reason, without the job's arguments.
pub fn to_reason(bytes: &[u8]) -> Option<String> {
    RawText::new(Value::string(bytes)).map(|text| text.to_reason())
}

/// Multiplies a quantity that cannot be negative by `scale`.
pub fn scaled(amount: Option<f64>, scale: i64) -> Option<i64> {
    let product = amount? * scale as f64;
    (0.0..4e18).contains(&product).then(|| product.round() as i64)
}
