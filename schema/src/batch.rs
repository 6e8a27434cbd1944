//! The batches of records that an agent or an import hands to the gateway.
//!
//! These types are encoded by position. Follow the rules in [`crate::facts`] when changing them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::encoding::{FormatError, decode, encode};
use crate::facts::{JobFacts, Site};
use crate::series::{ArchivedSeries, HostSamples, NodeList};

/// The version of an encoded [`Delivery`], which is its first byte.
const FORMAT: u8 = 1;

/// Records from one origin that are ingested together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub jobs: Vec<JobFacts>,
    /// Each heartbeat covers the jobs of this batch and of all earlier batches.
    pub heartbeats: Vec<Heartbeat>,
    pub capacity: Vec<Capacity>,
    #[serde(rename = "analyses")]
    pub queue_analyses: Vec<QueueAnalysis>,
    #[serde(rename = "censuses")]
    pub queue_snapshots: Vec<QueueSnapshot>,
    pub samples: Vec<HostSamples>,
    pub node_lists: Vec<NodeList>,
    /// Time series from another monitor's archive. Only imports have any, and send them after the series' jobs.
    #[serde(rename = "archived")]
    pub archived_series: Vec<ArchivedSeries>,
}

/// A batch, with the origin and the import that it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub origin: String,
    /// `None` if an agent sent the batch.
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

/// An import of saved files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    /// Imports of the same paths for the same origin have the same id.
    pub id: String,
    /// A description of what was imported, for admins.
    pub label: String,
}

/// A report of how far one scheduler has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub scheduler: String,
    /// The latest time at which the scheduler's state is known in full.
    pub as_of: Option<UnixSeconds>,
    /// The longest time until the next heartbeat. `None` from an import, which sends no further heartbeats.
    pub period_seconds: Option<u32>,
    /// The problems that keep a source from being read.
    pub problems: Vec<String>,
    /// The number of records that were too damaged to read.
    pub skipped: u64,
}

/// The ids of all jobs in one scheduler's queue. Every job that left the queue earlier has been delivered, if the
/// scheduler still had a record of that job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSnapshot {
    pub scheduler: String,
    /// The snapshot covers only jobs that were submitted before this time.
    pub at: UnixSeconds,
    pub queued: Vec<IdRange>,
}

/// The resources of a site's slots at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub site: Option<Site>,
    pub at: UnixSeconds,
    pub machines: u64,
    pub total: ResourceAmounts,
    pub claimed: ResourceAmounts,
    /// The resources that are draining, or reserved for the machine's owner.
    pub unavailable: ResourceAmounts,
}

impl Capacity {
    /// Returns the name of the site. [`Site::Local`] has the name of the origin.
    pub fn site_name<'a>(&'a self, origin: &'a str) -> Option<&'a str> {
        self.site.as_ref().map(|site| site.name(origin))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceAmounts {
    pub cpus: u64,
    pub gpus: u64,
    pub memory_bytes: u64,
}

/// The result of matching one scheduler's pending jobs against its pool. Each analysis replaces the previous one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueAnalysis {
    pub scheduler: String,
    pub classes: Vec<MatchClass>,
}

/// Pending jobs with the same requirements, and how they match the pool's slots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MatchClass {
    pub jobs: Vec<IdRange>,
    pub verdict: MatchVerdict,
}

/// The number of slots that match a pending job at each stage of matching.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MatchVerdict {
    /// When the slots were read.
    pub at: UnixSeconds,
    /// The number of slots in the pool. Each slot is matched as if it were empty.
    pub slots: u64,
    /// The number of slots that meet every clause of the job's requirements.
    pub suitable: u64,
    /// The number of suitable slots whose own policy accepts the job.
    pub willing: u64,
    /// The number of willing slots that have room now.
    pub free: u64,
    pub clauses: Vec<Clause>,
    pub shortfalls: Vec<Shortfall>,
    /// The job's concurrency limits, if the job needs more of any limit than the whole pool has. Otherwise empty.
    #[serde(default)]
    pub concurrency_limits: Vec<ConcurrencyLimit>,
}

/// One entry of a job's `ConcurrencyLimits`. Amounts are in thousandths, as HTCondor allows fractions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConcurrencyLimit {
    pub name: String,
    pub needed_permille: u64,
    /// The pool's limit, if the negotiator has one.
    pub limit_permille: Option<u64>,
}

/// One `&&` operand of the job's requirements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clause {
    pub text: String,
    /// The number of slots that meet the clause.
    pub slots: u64,
}

/// A request that is larger than any slot that otherwise matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub resource: Resource,
    /// The requested amount, in bytes, cores or GPUs.
    pub requested: u64,
    /// The amount that the largest slot has, in the same unit.
    pub largest: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpus,
    Gpus,
    Memory,
    Disk,
    Time,
}

/// The scheduler ids from `{prefix}{first}` to `{prefix}{last}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdRange {
    pub prefix: String,
    pub first: u64,
    pub last: u64,
}

/// Splits a scheduler id into a prefix and the number at its end.
fn split_id(scheduler_id: &str) -> (&str, Option<u64>) {
    let prefix = scheduler_id.trim_end_matches(|character: char| character.is_ascii_digit());
    let number = scheduler_id[prefix.len()..].parse().ok();
    (prefix, number)
}

impl IdRange {
    /// Returns the range that holds only `scheduler_id`, or `None` if the id does not end in a number.
    pub fn from_id(scheduler_id: &str) -> Option<IdRange> {
        let (prefix, number) = split_id(scheduler_id);
        number.map(|number| IdRange { prefix: prefix.into(), first: number, last: number })
    }

    /// Returns the fewest ranges that cover `ids`, which are sorted pairs of a prefix and a number.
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

/// A map from ranges of scheduler ids to values. The ranges may overlap.
pub struct IdIndex<T> {
    ranges_by_prefix: HashMap<String, Vec<(RangeInclusive<u64>, T)>>,
}

impl<T> FromIterator<(IdRange, T)> for IdIndex<T> {
    fn from_iter<I: IntoIterator<Item = (IdRange, T)>>(ranges: I) -> Self {
        let mut ranges_by_prefix: HashMap<String, Vec<_>> = HashMap::new();
        for (IdRange { prefix, first, last }, value) in ranges {
            ranges_by_prefix.entry(prefix).or_default().push((first..=last, value));
        }
        IdIndex { ranges_by_prefix }
    }
}

impl<T> IdIndex<T> {
    /// Returns the value of each range that contains `scheduler_id`.
    pub fn get(&self, scheduler_id: &str) -> impl Iterator<Item = &T> {
        let (prefix, number) = split_id(scheduler_id);
        let ranges = self.ranges_by_prefix.get(prefix).into_iter().flatten();
        ranges.filter(move |(range, _)| number.is_some_and(|number| range.contains(&number))).map(|(_, value)| value)
    }
}
