//! Footprints: summary statistics of the time series of a run.

use serde::{Deserialize, Serialize};

/// Summary statistics of the time series of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Footprint {
    pub metrics: Vec<FootprintMetric>,
    /// The number of machines that the run had.
    pub hosts: u32,
    pub energy_joules: Option<i64>,
    /// The power metrics from which the energy was computed.
    pub energy_from: Vec<String>,
    /// The run's busiest processes, with the busiest first.
    #[serde(default)]
    pub processes: Vec<ProcessUsage>,
    /// The application that the gateway's own table recognises by the processes' names.
    #[serde(default)]
    pub application: Option<String>,
}

/// The sampled CPU time of all of a run's processes that have one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessUsage {
    pub name: String,
    pub cpu_millis: i64,
}

/// The statistics of one metric over all its samples. Each sample is of a whole machine, or of one GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FootprintMetric {
    pub metric: String,
    pub min: HashableFloat,
    pub mean: HashableFloat,
    pub max: HashableFloat,
    pub limit: Option<HashableFloat>,
    /// The number of machines that the samples are from.
    pub hosts: u32,
    /// Whether the samples include the usage of other jobs.
    pub is_shared: bool,
    /// The metric over time, in percent of `max`. `None` is a gap. Only a few metrics have a sparkline.
    #[serde(rename = "outline")]
    pub sparkline: Vec<Option<u8>>,
}

/// An `f64` that is compared, ordered and hashed by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct HashableFloat(u64);

impl HashableFloat {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<f64> for HashableFloat {
    fn from(value: f64) -> Self {
        Self::new(value)
    }
}

impl From<HashableFloat> for f64 {
    fn from(value: HashableFloat) -> f64 {
        value.get()
    }
}
