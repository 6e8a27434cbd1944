//! One time series: the samples of one metric for one part of a node.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{Point, packing};
use crate::UnixSeconds;
use crate::merge::Merge;

/// The kind of thing that a time series measures. The coarsest kind comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    #[default]
    Node,
    Socket,
    /// A hardware thread, by the kernel's number.
    Core,
    Gpu,
    /// A disk, a port, a file system or a chip.
    Device,
    /// The processes of one job on the node.
    Job,
}

/// Identifies a time series among the series of one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimeSeriesKey {
    pub metric: String,
    pub part: Part,
    /// The id of the part: a number, a name, a GPU's UUID, or a [`job_tag`](super::job_tag).
    pub id: String,
}

impl TimeSeriesKey {
    pub fn new(metric: &str, part: Part, id: impl ToString) -> TimeSeriesKey {
        TimeSeriesKey { metric: metric.into(), part, id: id.to_string() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSeries {
    /// The samples, sorted by time.
    #[serde(with = "packing")]
    pub points: Vec<Point>,
    /// The highest value that the series can reach, such as a GPU's memory or a job's limit.
    pub limit: Option<f64>,
    /// A GPU's index on its node.
    pub index: Option<u32>,
    /// Whether a job's series includes the usage of other jobs on the node.
    pub is_shared: bool,
    /// Whether only an external collector has reported the series. Such a collector may have its own names for devices.
    #[serde(rename = "is_second_hand")]
    pub is_external: bool,
    /// The number by which Slurm allocates this GPU or instance, on a node with MIG. A partitioned GPU has no number.
    #[serde(default)]
    pub slurm_number: Option<u32>,
}

/// Returns the greater value, or the only value that is known.
fn max_known(first: Option<f64>, second: Option<f64>) -> Option<f64> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.max(second)),
        _ => first.or(second),
    }
}

impl TimeSeries {
    /// Returns the values of the samples, without the gaps.
    pub fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.points.iter().filter_map(|(_, value)| *value)
    }

    pub(super) fn has_values(&self) -> bool {
        self.values().next().is_some()
    }

    pub(super) fn times(&self) -> impl Iterator<Item = UnixSeconds> {
        self.points.iter().map(|(at, _)| *at)
    }

    /// Returns the name to show for the series' part: a GPU's index, or else the id in `key`.
    pub fn name(&self, key: &TimeSeriesKey) -> String {
        match self.index {
            Some(index) => index.to_string(),
            None => key.id.clone(),
        }
    }

    /// Returns the median number of seconds between samples.
    pub fn median_interval(&self) -> Option<i64> {
        let pairs = self.times().zip(self.times().skip(1));
        let mut intervals: Vec<i64> = pairs.map(|(at, next_at)| next_at - at).collect();
        let middle = intervals.len().checked_sub(1)? / 2;
        let (_, median, _) = intervals.select_nth_unstable(middle);
        Some(*median)
    }

    /// Sorts the samples by time. Of two samples for the same second, the greater is kept.
    pub(super) fn sort_and_dedup(&mut self) {
        self.points.sort_by_key(|(at, _)| *at);
        self.points.dedup_by(|(at, value), (kept_at, kept_value)| {
            let is_duplicate = at == kept_at;
            if is_duplicate {
                *kept_value = max_known(*kept_value, *value);
            }
            is_duplicate
        });
    }
}

impl Merge for TimeSeries {
    fn merge(&mut self, other: TimeSeries) {
        self.is_external = other.is_external && (self.is_external || self.points.is_empty());
        let last_old_index = self.points.len().saturating_sub(1);
        if self.points.is_empty() {
            self.points = other.points;
        } else {
            self.points.extend(other.points);
        }
        // Most samples arrive in order, and then no sorting is needed.
        if !self.points[last_old_index..].is_sorted_by(|(at, _), (next_at, _)| at < next_at) {
            self.sort_and_dedup();
        }
        self.limit = max_known(self.limit, other.limit);
        self.index = self.index.max(other.index);
        self.slurm_number = other.slurm_number.or(self.slurm_number);
        self.is_shared |= other.is_shared;
    }
}
