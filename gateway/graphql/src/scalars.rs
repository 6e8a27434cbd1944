//! Times, and the enumerations of the model.

use async_graphql::{Enum, InputValueError, InputValueResult, Scalar, ScalarType, Value};
use gridscope_runtime::clock;
use gridscope_runtime::clock::Rfc3339;
use gridscope_schema::UnixSeconds;
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time(pub UnixSeconds);

impl Time {
    pub fn seconds(self) -> UnixSeconds {
        self.0
    }
}

/// A time in RFC 3339 format, such as `2026-12-25T05:00:00Z`. An input can also be a whole number of seconds since
/// 1970.
#[Scalar]
impl ScalarType for Time {
    fn parse(value: Value) -> InputValueResult<Self> {
        let timestamp = match &value {
            Value::String(text) => text.parse().ok(),
            Value::Number(number) => number.as_i64().and_then(|seconds| Timestamp::from_second(seconds).ok()),
            _ => None,
        };
        let problem =
            || InputValueError::custom(format!("{value} is neither Unix seconds nor a time like 2026-12-25T05:00:00Z"));
        timestamp.map(|timestamp: Timestamp| Time(timestamp.as_second())).ok_or_else(problem)
    }

    fn to_value(&self) -> Value {
        Value::String(clock::timestamp(self.0).to_string())
    }
}

impl From<Rfc3339> for Time {
    fn from(time: Rfc3339) -> Time {
        Time(time.0)
    }
}

impl serde::Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Rfc3339(self.0).serialize(serializer)
    }
}

/// The state of an attempt. A job's state is the state of its last attempt.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::attempt::State", rename_items = "camelCase")]
pub enum State {
    /// The attempt waits for a slot.
    Pending,
    /// The attempt is on a machine. A suspended attempt counts as running.
    Running,
    /// The job will not run until it is released.
    Held,
    /// The program has ended, and its output is being moved or checked.
    Transferring,
    /// The program ended with exit code 0 or with the job's own code for success, and the job's workflow manager, if
    /// any, agreed.
    Succeeded,
    /// The program ended with an error or was killed by a signal.
    Failed,
    /// A person or a policy removed the job.
    Cancelled,
    /// The scheduler ended the run, and another attempt follows.
    Evicted,
    /// The attempt failed, and a retry is due. Once the retry exists, the attempt's state is `failed`.
    Retrying,
    /// The attempt ended with no record of the outcome. The attempt's hours count as used, but not as wasted.
    Unknown,
}

/// What groups a task's jobs together.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::facts::TaskKind", rename_items = "lowercase")]
pub enum TaskKind {
    /// The jobs of one HTCondor submission, which share a cluster id.
    Cluster,
    /// The HTCondor jobs that share a batch name.
    Batch,
    /// The jobs of a DAG and its sub-DAGs.
    Dag,
    /// The jobs of a CRAB request.
    Crab,
    /// The jobs of a WMAgent request.
    WmAgent,
    /// A Slurm job array, heterogeneous job or single job.
    Slurm,
}

/// Whose fault a failure, a hold or a wait is.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::catalogue::Blame", rename_items = "camelCase")]
pub enum Blame {
    /// The job's program, or the way in which the job was submitted.
    Code,
    /// The data that the job reads.
    Input,
    /// The job's resource request, which was too small or fits no slot.
    Request,
    /// A site's storage, software or services.
    Site,
    /// A single machine.
    Node,
    /// The scheduler's preemption or policy.
    Scheduler,
    /// The fault cannot be determined, or nothing went wrong.
    Unknown,
}

/// Which attempts of each job to include.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "gridscope_service::jobs::Retries", rename_items = "camelCase")]
pub enum Retries {
    /// Only the last attempt of each job.
    #[default]
    Last,
    /// All attempts of each job.
    All,
}

/// Converts each item of a list.
pub fn convert<Item, To: From<Item>>(items: impl IntoIterator<Item = Item>) -> Vec<To> {
    items.into_iter().map(To::from).collect()
}
