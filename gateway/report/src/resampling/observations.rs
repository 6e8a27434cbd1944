//! Finds what stands out in a job's samples. Each sentence states what was measured, and suggests no cause.

use std::collections::BTreeMap;

use gridscope_insight::binning::MeanSeries;
use gridscope_insight::phases::median;
use gridscope_runtime::format::{self, quantity};

use super::resampled::NodeStatistics;
use crate::categories;
use crate::description::Observation;

/// The metrics in which memory growth is looked for, in order of preference.
pub const MEMORY_METRICS: [&str; 2] = ["job_memory", "memory_used"];
const MIN_GROWTH_BYTES: f64 = (256 << 20) as f64;
const MIN_GROWTH_SECONDS: i64 = 900;
const MIN_BINS_PER_SIXTH: usize = 3;
const MAX_NAMED_GPUS: usize = 4;
const IDLE_GPU_PERCENT: f64 = 3.0;
const BUSY_GPU_PERCENT: f64 = 80.0;
const LOW_SM_ACTIVITY_PERCENT: f64 = 15.0;
const MIN_THROTTLED_PERCENT: f64 = 10.0;
/// Nodes are compared only if the busiest of them is at least this busy.
const MIN_BUSIEST_NODE_PERCENT: f64 = 50.0;

/// The mean of each metric on one GPU.
pub struct GpuMeans {
    pub host: String,
    pub number: String,
    pub means: BTreeMap<String, f64>,
}

impl GpuMeans {
    fn is_below(&self, metric: &str, bound: f64) -> bool {
        self.means.get(metric).is_some_and(|mean| *mean < bound)
    }

    fn is_at_least(&self, metric: &str, bound: f64) -> bool {
        self.means.get(metric).is_some_and(|mean| *mean >= bound)
    }
}

/// Reports memory that rises from each sixth of the run to the next. The first sixth is skipped, as a job loads its
/// data then.
fn memory_growth(trends: &BTreeMap<String, MeanSeries>) -> Option<Observation> {
    let metric = MEMORY_METRICS.into_iter().find(|metric| trends.contains_key(*metric))?;
    let trend = &trends[metric];
    let known_bins = trend.grid.edges().zip(trend.means()).filter_map(|(time, mean)| Some((time, mean?)));
    let (times, means): (Vec<i64>, Vec<f64>) = known_bins.unzip();
    let bins_per_sixth = means.len() / 6;
    if bins_per_sixth < MIN_BINS_PER_SIXTH {
        return None;
    }

    let medians_latest_first: Vec<f64> = means.rchunks_exact(bins_per_sixth).take(5).map(median).collect();
    let initial_bytes = medians_latest_first[4];
    let rise = medians_latest_first[0] - initial_bytes;
    let last = times.len() - 1;
    let middle_of_last_sixth = last - bins_per_sixth / 2;
    let seconds = times[middle_of_last_sixth] - times[middle_of_last_sixth - 4 * bins_per_sixth];
    let is_steady = medians_latest_first.windows(2).all(|pair| pair[0] - pair[1] >= rise / 8.0);
    let is_large = rise >= MIN_GROWTH_BYTES.max(initial_bytes / 5.0);
    if !is_steady || !is_large || seconds < MIN_GROWTH_SECONDS {
        return None;
    }
    let rate = format::bytes(rise * 3600.0 / seconds as f64);
    let reached = format::bytes(means[last]);
    let text = format!("Memory grows steadily, by {rate} an hour on a node, and has reached {reached}.");
    Some(Observation::new(text, &[metric]))
}

/// Some of a job's GPUs, at least one.
struct GpuSelection<'a> {
    gpus: Vec<&'a GpuMeans>,
    total_count: usize,
}

impl<'a> GpuSelection<'a> {
    fn matching(all: &'a [GpuMeans], condition: impl Fn(&GpuMeans) -> bool) -> Option<GpuSelection<'a>> {
        let gpus: Vec<&GpuMeans> = all.iter().filter(|gpu| condition(gpu)).collect();
        (!gpus.is_empty()).then_some(GpuSelection { gpus, total_count: all.len() })
    }

    /// Returns the start of a sentence, such as `2 of 4 GPUs are`.
    fn subject(&self) -> String {
        match (self.gpus.len(), self.total_count) {
            (_, 1) => "The GPU is".into(),
            (1, total) => format!("1 of {total} GPUs is"),
            (count, total) => format!("{count} of {total} GPUs are"),
        }
    }

    fn names(&self) -> String {
        let named = self.gpus.iter().take(MAX_NAMED_GPUS);
        let names: Vec<String> = named.map(|gpu| format!("{} GPU {}", gpu.host, gpu.number)).collect();
        match self.gpus.len() - names.len() {
            0 => names.join(", "),
            unnamed => format!("{} and {unnamed} more", names.join(", ")),
        }
    }

    fn mean_percent(&self, metric: &str) -> String {
        let sum: f64 = self.gpus.iter().filter_map(|gpu| gpu.means.get(metric)).sum();
        quantity(sum / self.gpus.len() as f64, "%")
    }
}

fn idle_gpus(gpus: &[GpuMeans]) -> Option<Observation> {
    let idle = GpuSelection::matching(gpus, |gpu| gpu.is_below("gpu_used", IDLE_GPU_PERCENT))?;
    let text = format!("{} idle: {}.", idle.subject(), idle.names());
    Some(Observation::new(text, &["gpu_used", "gpu_memory"]))
}

/// Reports GPUs that nearly always run a kernel, but on few of their SMs.
fn underfilled_gpus(gpus: &[GpuMeans]) -> Option<Observation> {
    let underfilled = GpuSelection::matching(gpus, |gpu| {
        gpu.is_at_least("gpu_used", BUSY_GPU_PERCENT) && gpu.is_below("gpu_sm_active", LOW_SM_ACTIVITY_PERCENT)
    })?;
    let used = underfilled.mean_percent("gpu_used");
    let active = underfilled.mean_percent("gpu_sm_active");
    let text = format!("{} at {used} utilization with only {active} of the SMs active.", underfilled.subject());
    Some(Observation::new(text, &["gpu_used", "gpu_sm_active"]))
}

fn throttled_gpus(gpus: &[GpuMeans], metric: &str, cause: &str) -> Option<Observation> {
    let throttled = GpuSelection::matching(gpus, |gpu| gpu.is_at_least(metric, MIN_THROTTLED_PERCENT))?;
    let share = throttled.mean_percent(metric);
    let text = format!("{} throttled {cause} {share} of the time: {}.", throttled.subject(), throttled.names());
    Some(Observation::new(text, &["gpu_clock", "gpu_temperature"]))
}

/// Reports a job whose idlest node is less than half as busy as its busiest. `metric` must be a percentage.
fn imbalance(nodes: &[NodeStatistics], metric: &str) -> Option<Observation> {
    let node_means =
        nodes.iter().filter_map(|node| Some((&node.name, node.exclusive_summary(metric)?.statistics.mean)));
    let (idlest, min) = node_means.clone().min_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let (busiest, max) = node_means.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let is_unbalanced = max >= MIN_BUSIEST_NODE_PERCENT && min < max / 2.0;
    if !is_unbalanced {
        return None;
    }
    let title = categories::title(metric);
    let max = quantity(max, "%");
    let min = quantity(min, "%");
    let text = format!("The nodes are unbalanced: {title} is {max} on {busiest} and {min} on {idlest}.");
    Some(Observation::new(text, &[metric]))
}

/// Returns all observations about a job. `trends` has each metric's mean over the nodes.
pub fn find(nodes: &[NodeStatistics], gpus: &[GpuMeans], trends: &BTreeMap<String, MeanSeries>) -> Vec<Observation> {
    let observations = [
        memory_growth(trends),
        idle_gpus(gpus),
        underfilled_gpus(gpus),
        // Throttling for power is not reported, as a busy GPU is meant to reach its power cap.
        throttled_gpus(gpus, "gpu_heat_throttled", "for heat"),
        throttled_gpus(gpus, "gpu_hardware_throttled", "by hardware"),
        imbalance(nodes, "gpu_used"),
        imbalance(nodes, "cpu_used"),
    ];
    observations.into_iter().flatten().collect()
}
