//! The time series that the model takes as input, and their resampling to an even grid.

use std::collections::BTreeMap;

use gridscope_schema::series::{Chunk, Part};

/// A gap of up to this many sampling intervals is interpolated. A longer gap splits the series.
const MAX_GAP_INTERVALS: f64 = 4.0;

/// One of the model's input series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// The memory in use, in bytes.
    Memory,
    /// The CPU time in programs, in percent of the node.
    CpuUser,
    /// The CPU time in the kernel, in percent of the node.
    CpuSystem,
    /// Page faults per second.
    PageFaults,
    /// Context switches per second.
    ContextSwitches,
    /// The number of runnable tasks.
    RunningTasks,
}

impl Signal {
    pub const ALL: [Signal; 6] = [
        Signal::Memory,
        Signal::CpuUser,
        Signal::CpuSystem,
        Signal::PageFaults,
        Signal::ContextSwitches,
        Signal::RunningTasks,
    ];

    /// Returns the name of the gridscope metric that supplies the signal.
    pub fn metric(self) -> &'static str {
        match self {
            Signal::Memory => "memory_used",
            Signal::CpuUser => "cpu_user",
            Signal::CpuSystem => "cpu_system",
            Signal::PageFaults => "page_faults",
            Signal::ContextSwitches => "context_switches",
            Signal::RunningTasks => "running_tasks",
        }
    }
}

/// One value of a time series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// Seconds since 1970, or since the start of a file's own clock.
    pub time: f64,
    pub value: f64,
}

/// The input series of one node.
#[derive(Clone, Default)]
pub struct NodeSamples {
    pub node: Option<String>,
    /// The samples of each signal, in order of time.
    pub signals: BTreeMap<Signal, Vec<Sample>>,
    /// The number of the node's hardware threads.
    pub threads: Option<f64>,
}

/// Several signals on one even grid, over a period without a long gap.
pub struct ContiguousSeries {
    pub start: f64,
    /// The values of each signal, in the order in which the signals were requested.
    pub values: Vec<Vec<f64>>,
}

/// A period of time, with both ends included.
#[derive(Clone, Copy)]
struct Period {
    start: f64,
    end: f64,
}

/// Returns the median time between two samples, or `None` with fewer than two samples.
pub fn median_interval(samples: &[Sample]) -> Option<f64> {
    let mut intervals: Vec<f64> = samples.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
    let middle = intervals.len().checked_sub(1)? / 2;
    let (_, median, _) = intervals.select_nth_unstable_by(middle, f64::total_cmp);
    Some(*median)
}

/// Returns a signal's value at any time.
///
/// Memory is interpolated linearly. Counts and rates take the nearer sample, so that a burst keeps its height.
fn value_at(signal: Signal, samples: &[Sample], time: f64) -> f64 {
    let next = samples.partition_point(|sample| sample.time < time).min(samples.len() - 1);
    let before = samples[next.saturating_sub(1)];
    let after = samples[next];
    let fraction = if after.time > before.time {
        ((time - before.time) / (after.time - before.time)).clamp(0.0, 1.0)
    } else {
        1.0
    };
    let weight = if signal == Signal::Memory { fraction } else { fraction.round() };
    before.value + (after.value - before.value) * weight
}

fn periods_without_gaps(samples: &[Sample], max_gap_seconds: f64) -> Vec<Period> {
    samples
        .chunk_by(|earlier, later| later.time - earlier.time <= max_gap_seconds)
        .map(|run| Period { start: run[0].time, end: run[run.len() - 1].time })
        .collect()
}

/// Returns the periods that both lists cover. Each list must be in order of time.
fn intersect(left: &[Period], right: &[Period]) -> Vec<Period> {
    let mut overlaps = Vec::new();
    for outer in left {
        let first = right.partition_point(|period| period.end < outer.start);
        for period in right[first..].iter().take_while(|period| period.start <= outer.end) {
            overlaps.push(Period { start: period.start.max(outer.start), end: period.end.min(outer.end) });
        }
    }
    overlaps
}

/// Returns the samples of a metric, unless there are none or they include other jobs.
fn exclusive_samples(chunk: &Chunk, metric: &str) -> Option<Vec<Sample>> {
    let series = chunk.host_series(metric).filter(|series| !series.is_shared)?;
    let samples: Vec<Sample> =
        series.points.iter().filter_map(|&(time, value)| Some(Sample { time: time as f64, value: value? })).collect();
    (!samples.is_empty()).then_some(samples)
}

impl NodeSamples {
    /// Takes the series that belong to a job alone from its chunk for one host. On a shared node, that is only memory.
    pub fn from_chunk(host: &str, chunk: &Chunk) -> NodeSamples {
        let mut signals = BTreeMap::new();
        for signal in Signal::ALL {
            let mut samples = exclusive_samples(chunk, signal.metric());
            if samples.is_none() && signal == Signal::Memory {
                samples = exclusive_samples(chunk, "job_memory");
            }
            if let Some(samples) = samples {
                signals.insert(signal, samples);
            }
        }
        let threads = chunk.series_of("cpu_used").filter(|(key, _)| key.part == Part::Core).count();
        NodeSamples { node: Some(host.into()), signals, threads: (threads > 0).then_some(threads as f64) }
    }

    /// Returns the times of the first and the last sample of any signal.
    pub fn span(&self) -> Option<(f64, f64)> {
        let first = self.signals.values().filter_map(|samples| Some(samples.first()?.time)).reduce(f64::min)?;
        let last = self.signals.values().filter_map(|samples| Some(samples.last()?.time)).reduce(f64::max)?;
        Some((first, last))
    }

    /// Resamples the signals to an even grid, in each period in which all of them were sampled without a long gap.
    ///
    /// Each grid begins `offset_seconds` after the start of its period.
    pub(crate) fn resample(&self, signals: &[Signal], step_seconds: f64, offset_seconds: f64) -> Vec<ContiguousSeries> {
        let mut periods = vec![Period { start: f64::MIN, end: f64::MAX }];
        for signal in signals {
            let Some(samples) = self.signals.get(signal) else { return Vec::new() };
            let Some(interval) = median_interval(samples) else { return Vec::new() };
            let max_gap_seconds = MAX_GAP_INTERVALS * interval.max(step_seconds);
            periods = intersect(&periods, &periods_without_gaps(samples, max_gap_seconds));
        }

        let mut all_series = Vec::new();
        for period in periods {
            let start = period.start + offset_seconds;
            let count = ((period.end - period.start - offset_seconds) / step_seconds + 1.0) as usize;
            let grid_values = |signal: &Signal| {
                let samples = &self.signals[signal];
                (0..count).map(|index| value_at(*signal, samples, start + index as f64 * step_seconds)).collect()
            };
            all_series.push(ContiguousSeries { start, values: signals.iter().map(grid_values).collect() });
        }
        all_series
    }
}
