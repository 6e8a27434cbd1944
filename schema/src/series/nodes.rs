//! The records that agents and imports send about nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::chunk::Chunk;
use crate::UnixSeconds;
use crate::facts::{JobKey, Site};
use crate::queue::QueueEntry;

/// The samples and events that an agent sends for one host at a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSamples {
    pub site: Option<String>,
    pub host: String,
    /// When the record was assembled.
    pub at: UnixSeconds,
    pub chunk: Chunk,
    /// Only the sampler on the host itself reports hardware. External collectors do not.
    pub hardware: Option<Hardware>,
    /// Messages that say what cannot be read, and how to fix that.
    pub notes: Vec<String>,
}

/// The hardware of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// The name of the node's type in the settings.
    pub kind: Option<String>,
    pub processor: Option<String>,
    pub sockets: Option<u32>,
    /// The number of hardware threads.
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The model of each GPU.
    pub gpus: Vec<String>,
    /// The peak performance of the whole node, by metric.
    pub peaks: BTreeMap<String, f64>,
}

/// The time series that another monitor has archived for one run on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArchivedSeries {
    pub job: JobKey,
    pub start: UnixSeconds,
    pub host: String,
    pub chunk: Chunk,
}

/// A scheduler's nodes at one time. Each list replaces the previous one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeList {
    pub scheduler: String,
    pub site: Option<Site>,
    pub at: UnixSeconds,
    pub nodes: Vec<NodeState>,
    /// The times at which the scheduler plans to start pending jobs, by scheduler id.
    pub expected_starts: BTreeMap<String, UnixSeconds>,
    /// The pending jobs that are first in the queue. An HTCondor schedd's list has nothing else.
    #[serde(default)]
    pub queue: Vec<QueueEntry>,
}

/// One node, as its scheduler reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeState {
    pub name: String,
    /// The scheduler's name for the node's state, in lower case.
    pub state: String,
    pub takes_jobs: bool,
    /// Why the node is drained or down.
    pub reason: Option<String>,
    pub partitions: Vec<String>,
    pub cpus: Option<u32>,
    pub claimed_cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub claimed_gpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub claimed_memory_bytes: Option<u64>,
    /// The network switch to which the node is connected.
    pub switch: Option<String>,
}
