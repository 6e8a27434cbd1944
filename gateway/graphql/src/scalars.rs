//! Times, and the enumerations of the model.

use std::borrow::Cow;

use async_graphql::registry::Registry;
use async_graphql::{Enum, InputType, InputValueError, InputValueResult, Scalar, ScalarType, Value};
use gridscope_runtime::clock::Rfc3339;
use gridscope_runtime::{clock, when};
use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time(pub UnixSeconds);

impl Time {
    pub fn seconds(self) -> UnixSeconds {
        self.0
    }
}

/// A time in RFC 3339 format, such as `2026-12-25T05:00:00Z`. An input can also be a whole number of seconds since
/// 1970, or what the command line's `--since` takes: a date such as `2026-12-01` or `2026-12`, `2026-12-01 14:00`,
/// `yesterday`, or a time ago such as `7d`. A time without an offset is in the field's `timeZone`, or else in UTC.
#[Scalar]
impl ScalarType for Time {
    fn parse(value: Value) -> InputValueResult<Self> {
        seconds_in(&value, &TimeZone::UTC).map(Time).map_err(InputValueError::custom)
    }

    fn to_value(&self) -> Value {
        Value::String(clock::timestamp(self.0).to_string())
    }
}

fn seconds_in(value: &Value, zone: &TimeZone) -> Result<UnixSeconds, String> {
    let seconds = match value {
        Value::String(text) => when::parse_past_in(text, zone).ok(),
        Value::Number(number) => number.as_i64().filter(|seconds| Timestamp::from_second(*seconds).is_ok()),
        _ => None,
    };
    seconds.ok_or_else(|| {
        format!("{value} is neither Unix seconds nor a time like 2026-12-25, 2026-12-25T05:00:00Z or 7d")
    })
}

/// An input of the type [`Time`], for a field whose time zone is another of its arguments.
#[derive(Clone)]
pub struct LocalTime {
    input: Value,
    in_utc: Time,
}

impl LocalTime {
    pub fn seconds_in(&self, zone: &TimeZone) -> UnixSeconds {
        seconds_in(&self.input, zone).unwrap_or(self.in_utc.0)
    }
}

impl InputType for LocalTime {
    type RawValueType = Self;

    fn type_name() -> Cow<'static, str> {
        <Time as InputType>::type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        <Time as InputType>::create_type_info(registry)
    }

    fn parse(value: Option<Value>) -> InputValueResult<Self> {
        let input = value.unwrap_or_default();
        let in_utc = seconds_in(&input, &TimeZone::UTC).map(Time).map_err(InputValueError::custom)?;
        Ok(LocalTime { input, in_utc })
    }

    fn to_value(&self) -> Value {
        self.input.clone()
    }

    fn as_raw_value(&self) -> Option<&Self> {
        Some(self)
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
