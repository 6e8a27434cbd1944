//! What an agent or an import hands to the gateway. The rules for changing [`crate::facts`] hold here too.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::document::{FormatError, decode, encode};
use crate::facts::{JobFacts, Site};
use crate::series::{Archived, NodeList, Sample};

/// The version of an encoded batch. It is the batch's first byte.
const FORMAT: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub jobs: Vec<JobFacts>,
    /// They vouch for the jobs of this batch and of all before it.
    pub heartbeats: Vec<Heartbeat>,
    pub capacity: Vec<Capacity>,
    pub analyses: Vec<QueueAnalysis>,
    #[serde(default)]
    pub censuses: Vec<QueueSnapshot>,
    #[serde(default)]
    pub samples: Vec<Sample>,
    #[serde(default)]
    pub node_lists: Vec<NodeList>,
    /// Only an import has any. They follow their jobs.
    #[serde(default)]
    pub archived: Vec<Archived>,
}

/// A batch, with who it is from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub origin: String,
    /// `None` from an agent.
    pub import: Option<Import>,
    pub batch: Batch,
}

impl Delivery {
    pub fn to_bytes(&self) -> Vec<u8> {
        encode(FORMAT, self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(FORMAT, bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    /// The same for the same origin and paths.
    pub id: String,
    /// What was imported, for an admin to recognise.
    pub label: String,
}

/// How far one scheduler has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub scheduler: String,
    /// The scheduler's state at this time is known in full.
    pub as_of: Option<UnixSeconds>,
    /// The most seconds until the next heartbeat. `None` from an import, which has no next.
    pub period_seconds: Option<u32>,
    /// What keeps a source from being read.
    pub problems: Vec<String>,
    /// Records that were too damaged to read.
    pub skipped: u64,
}

/// All that is in one scheduler's queue. Whatever left it before has been delivered, if any record of it is left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSnapshot {
    pub scheduler: String,
    /// No job submitted from this time on is covered.
    pub at: UnixSeconds,
    pub queued: Vec<IdRange>,
}

/// A site's slots at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub site: Option<Site>,
    pub at: UnixSeconds,
    pub machines: u64,
    pub total: Amounts,
    pub claimed: Amounts,
    /// Draining, or kept for the machine's owner.
    pub unavailable: Amounts,
}

impl Capacity {
    /// An origin's own machines go by its name.
    pub fn site_name<'a>(&'a self, origin: &'a str) -> Option<&'a str> {
        self.site.as_ref().map(|site| match site {
            Site::Local => origin,
            Site::Named(name) | Site::Own(name) => name,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub cpus: u64,
    pub gpus: u64,
    pub memory_bytes: u64,
}

/// One scheduler's pending jobs, judged against its pool. It replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueAnalysis {
    pub scheduler: String,
    pub classes: Vec<MatchClass>,
}

/// Pending jobs that ask for the same, and how the slots answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MatchClass {
    pub jobs: Vec<IdRange>,
    pub verdict: MatchVerdict,
}

/// The scheduler ids from `{prefix}{first}` to `{prefix}{last}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRange {
    pub prefix: String,
    pub first: u64,
    pub last: u64,
}

/// A scheduler id's prefix, and the number at its end.
fn split_id(scheduler_id: &str) -> (&str, Option<u64>) {
    let prefix = scheduler_id.trim_end_matches(|c: char| c.is_ascii_digit());
    (prefix, scheduler_id[prefix.len()..].parse().ok())
}

impl IdRange {
    pub fn of(scheduler_id: &str) -> Option<IdRange> {
        let (prefix, number) = split_id(scheduler_id);
        number.map(|number| IdRange { prefix: prefix.into(), first: number, last: number })
    }

    /// The fewest ranges for these prefixes and numbers, which come in order.
    pub fn covering(ids: impl IntoIterator<Item = (String, u64)>) -> Vec<IdRange> {
        let mut ranges: Vec<IdRange> = Vec::new();
        for (prefix, number) in ids {
            match ranges.last_mut() {
                Some(range) if range.prefix == prefix && range.last + 1 == number => range.last = number,
                _ => ranges.push(IdRange { prefix, first: number, last: number }),
            }
        }
        ranges
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MatchVerdict {
    /// When the slots were read.
    pub at: UnixSeconds,
    /// All the slots, each taken as if empty.
    pub slots: u64,
    /// Those that meet every clause.
    pub suitable: u64,
    /// Those of them whose own policy accepts the job.
    pub willing: u64,
    /// Those of them that have room now.
    pub free: u64,
    pub clauses: Vec<Clause>,
    pub shortfalls: Vec<Shortfall>,
}

/// One `&&` operand of the job's requirements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clause {
    pub text: String,
    pub slots: u64,
}

/// A request larger than any otherwise matching slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub resource: Resource,
    /// In bytes, cores or GPUs.
    pub requested: u64,
    pub largest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpus,
    Gpus,
    Memory,
    Disk,
    Time,
}

/// Finds the ranges that hold a scheduler id, each with a value.
pub struct IdIndex<T>(HashMap<String, Vec<(RangeInclusive<u64>, T)>>);

impl<T> FromIterator<(IdRange, T)> for IdIndex<T> {
    fn from_iter<I: IntoIterator<Item = (IdRange, T)>>(ranges: I) -> Self {
        let mut index: HashMap<String, Vec<_>> = HashMap::new();
        for (IdRange { prefix, first, last }, value) in ranges {
            index.entry(prefix).or_default().push((first..=last, value));
        }
        IdIndex(index)
    }
}

impl<T> IdIndex<T> {
    pub fn get(&self, scheduler_id: &str) -> impl Iterator<Item = &T> {
        let (prefix, number) = split_id(scheduler_id);
        let holds = move |range: &RangeInclusive<u64>| number.is_some_and(|number| range.contains(&number));
        self.0.get(prefix).into_iter().flatten().filter(move |(range, _)| holds(range)).map(|(_, value)| value)
    }
}
