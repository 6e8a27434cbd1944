//! The result of resampling.
//!
//! It is stored for large jobs, as MessagePack, so the order of the fields in these types must not change.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::Event;
use serde::{Deserialize, Serialize};

use crate::choice::Statistic;
use crate::description::Chart;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Statistics {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

impl Statistics {
    pub fn get(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Min => self.min,
            Statistic::Mean => self.mean,
            Statistic::Max => self.max,
        }
    }
}

/// The summary of one metric on one node or GPU.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SeriesSummary {
    pub statistics: Statistics,
    pub limit: Option<f64>,
    /// Whether the samples include other jobs on the node.
    pub is_shared: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct NodeStatistics {
    pub name: String,
    pub metrics: BTreeMap<String, SeriesSummary>,
    /// The numbers of the node's GPUs.
    pub gpus: Vec<String>,
}

impl NodeStatistics {
    /// Returns a metric's summary, unless its samples include other jobs.
    pub fn exclusive_summary(&self, metric: &str) -> Option<&SeriesSummary> {
        self.metrics.get(metric).filter(|summary| !summary.is_shared)
    }
}

/// A part of a job's run in which its use of the hardware is steady.
#[derive(Serialize, Deserialize)]
pub struct Phase {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    /// The mean of each metric on one node.
    pub means: BTreeMap<String, f64>,
}

/// An error that a host logged.
#[derive(Serialize, Deserialize)]
pub struct HostEvent {
    pub host: String,
    pub event: Event,
}

/// The means of one node over one interval.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RooflinePoint {
    /// The memory bandwidth, in bytes per second.
    pub bandwidth: f64,
    pub flops: f64,
    /// The position of the interval in the report's span, from 0 to 1.
    pub progress: f64,
}

/// Everything that a report shows of the samples.
#[derive(Default, Serialize, Deserialize)]
pub struct Resampled {
    pub charts: Vec<Chart>,
    pub nodes: Vec<NodeStatistics>,
    pub phases: Vec<Phase>,
    /// The earliest errors, in order of time.
    pub events: Vec<HostEvent>,
    pub roofline: Vec<RooflinePoint>,
    /// Sentences that say what was left out because of a limit.
    pub omissions: BTreeSet<String>,
}

impl Resampled {
    /// The version of the stored form. Raise it whenever the same samples would give a different result.
    pub const VERSION: u32 = 2;

    /// Returns the names of the metrics that any node has samples of.
    pub fn metrics(&self) -> BTreeSet<&String> {
        self.nodes.iter().flat_map(|node| node.metrics.keys()).collect()
    }
}
