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

/// An RFC 3339 time, such as `2026-12-25T05:00:00Z`. As an input, Unix seconds do too.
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

/// Where an attempt stands. A job's state is its last attempt's.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::attempt::State", rename_items = "camelCase")]
pub enum State {
    /// Waiting for a slot.
    Pending,
    /// On a machine.
    Running,
    /// Will not run until it is released.
    Held,
    /// The program has ended, and its output is being moved or checked.
    Transferring,
    /// Ended with exit code 0, or the job's own code for success, and its workflow, if any, agreed.
    Succeeded,
    /// Ended with an error or a signal.
    Failed,
    /// Removed by a person or a policy.
    Cancelled,
    /// The scheduler ended the run, and another attempt follows.
    Evicted,
    /// Failed, with a retry due. Once that retry exists, the attempt is `failed`.
    Retrying,
    /// Ended, with no record of how. Its hours count as used, and not as wasted.
    Unknown,
}

/// What makes some jobs one task.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::facts::TaskKind", rename_items = "lowercase")]
pub enum TaskKind {
    /// One submission.
    Cluster,
    /// A batch name.
    Batch,
    /// A DAG, with its sub-DAGs.
    Dag,
    /// A CRAB request.
    Crab,
    /// A WMAgent request.
    WmAgent,
    /// A Slurm array, heterogeneous job or single job.
    Slurm,
}

/// Whose fault something is.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::catalogue::Blame", rename_items = "camelCase")]
pub enum Blame {
    /// The program, or how it was submitted.
    Code,
    /// The data that it reads.
    Input,
    /// It asked for too little, or for what no slot has.
    Request,
    /// A site's storage, software or services.
    Site,
    /// One machine.
    Node,
    /// Preemption or policy.
    Scheduler,
    /// It cannot be told, or nothing went wrong.
    Unknown,
}

/// Which of a job's attempts count.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "gridscope_service::jobs::Retries", rename_items = "camelCase")]
pub enum Retries {
    /// Each job's last.
    #[default]
    Last,
    /// All of them.
    All,
}

/// Converts each item of a list.
pub fn convert<Item, To: From<Item>>(items: impl IntoIterator<Item = Item>) -> Vec<To> {
    items.into_iter().map(To::from).collect()
}
