//! The features that the trees see of each window.
//!
//! No feature is an absolute level or a time, so a model carries over to programs that it was not trained on. Memory is
//! described by its slopes and shapes, and the CPUs by what changed when a task arrived that is not part of the job.

mod cpu;
mod feature;
mod memory;

pub use self::feature::Feature;
use self::feature::WindowRows;
use crate::resolution::Resolution;
use crate::signals::{ContiguousSeries, NodeSamples, Sample, Signal, median_interval};

/// A group of features that are computed together, from the same signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureSet {
    Memory,
    Cpu,
}

/// The windows of one contiguous series.
pub struct Windows {
    /// The time of each window's centre.
    pub times: Vec<f64>,
    /// The features and guards of each window, as signed logarithms.
    pub rows: WindowRows,
    /// The resampled memory from which the rows were computed. Empty for the CPU features.
    pub memory: Vec<Sample>,
}

fn signed_log(value: f64) -> f64 {
    value.abs().ln_1p().copysign(value)
}

/// Converts a feature's value from its signed logarithm back to its unit.
pub fn from_signed_log(value: f64) -> f64 {
    value.abs().exp_m1().copysign(value)
}

impl FeatureSet {
    pub fn signals(self) -> &'static [Signal] {
        match self {
            FeatureSet::Memory => &[Signal::Memory],
            FeatureSet::Cpu => &cpu::SIGNALS,
        }
    }

    pub fn guard_count(self) -> usize {
        match self {
            FeatureSet::Memory => memory::GUARD_COUNT,
            FeatureSet::Cpu => cpu::GUARD_COUNT,
        }
    }

    /// Returns the features in the order of a window's values.
    pub fn features(self) -> Vec<Feature> {
        match self {
            FeatureSet::Memory => memory::features(),
            FeatureSet::Cpu => cpu::features(),
        }
    }

    /// Returns the longest sampling interval among the set's signals, or `None` if a signal is missing.
    pub fn interval_seconds(self, samples: &NodeSamples) -> Option<f64> {
        let mut longest = 0.0;
        for signal in self.signals() {
            longest = median_interval(samples.signals.get(signal)?)?.max(longest);
        }
        Some(longest)
    }

    /// Computes the windows of each contiguous series that is long enough to have any.
    pub fn windows(self, samples: &NodeSamples, resolution: Resolution, offset_seconds: f64) -> Vec<Windows> {
        let all_series = samples.resample(self.signals(), resolution.sizes().step_seconds, offset_seconds);
        all_series.iter().filter_map(|series| self.windows_of_series(series, samples.threads, resolution)).collect()
    }

    fn windows_of_series(
        self,
        series: &ContiguousSeries,
        threads: Option<f64>,
        resolution: Resolution,
    ) -> Option<Windows> {
        let sizes = resolution.sizes();
        let end = series.values[0].len().saturating_sub(sizes.radius);
        let centres: Vec<usize> = (sizes.radius..end).step_by(sizes.stride).collect();
        if centres.is_empty() {
            return None;
        }
        let mut rows = match self {
            FeatureSet::Memory => memory::rows(&series.values[0], &centres, sizes),
            FeatureSet::Cpu => cpu::rows(&series.values, threads?, &centres, sizes.radius)?,
        };
        for value in rows.features.iter_mut().chain(&mut rows.guards).flatten() {
            *value = signed_log(*value);
        }
        let time_at = |index: usize| series.start + index as f64 * sizes.step_seconds;
        let times = centres.into_iter().map(time_at).collect();
        let memory_values = if self == FeatureSet::Memory { series.values[0].as_slice() } else { &[] };
        let memory =
            memory_values.iter().enumerate().map(|(index, value)| Sample { time: time_at(index), value: *value });
        Some(Windows { times, rows, memory: memory.collect() })
    }
}
