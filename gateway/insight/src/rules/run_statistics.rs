//! Reduces a run's series to the statistics that rules use.
//!
//! The statistics are stored with an ended run, so that a new rule can be evaluated without reading the series again.
//! They are stored as MessagePack, which identifies fields by position: do not reorder the fields.
//!
//! A *unit* is a node or a GPU, or for `core_used` a core.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Chunk, Part, TimeSeries};
use serde::{Deserialize, Serialize};

use crate::binning::min_sum_max_count;
use crate::job_metrics::unit_series;
use crate::phases::median;

/// The fraction of a run's time, and of its nodes, that must be sampled. Otherwise the metric counts as missing.
const MIN_COVERAGE: f64 = 0.8;
const MAX_GPUS: usize = 4096;
/// The metrics whose growth is measured.
const MEMORY_METRICS: [&str; 3] = ["job_memory", "memory_used", "gpu_memory"];
/// The metrics whose idle time is measured, and whose busiest and idlest hosts are named.
pub(super) const ACTIVITY_METRICS: [&str; 3] = ["job_cpus", "cpu_used", "gpu_used"];
/// The name for `cpu_used` with each core as a unit.
pub(super) const CORE_USED: &str = "core_used";
/// The statistics that every metric has. A rule refers to one as `METRIC_STATISTIC`.
pub(super) const STATISTIC_NAMES: [&str; 14] = [
    "mean",
    "min",
    "max",
    "least",
    "greatest",
    "total",
    "count",
    "limit",
    "idle",
    "grown",
    "growth",
    "steadiness",
    "last",
    "kept",
];
/// The statistics that name a host: the one with the busiest unit of an activity metric, and the one with the idlest.
pub(super) const HOST_STATISTIC_NAMES: [&str; 2] = ["busiest", "idlest"];

/// A field of the records in the input `each_gpu`.
pub(super) struct GpuField {
    pub name: &'static str,
    /// The metrics behind the field. Its value is the highest of their means.
    pub metrics: &'static [&'static str],
}

pub(super) const GPU_FIELDS: [GpuField; 4] = [
    GpuField { name: "used", metrics: &["gpu_used"] },
    GpuField { name: "sm_active", metrics: &["gpu_sm_active"] },
    GpuField { name: "processes", metrics: &["gpu_processes"] },
    // Throttling for power is left out, because a busy GPU is meant to run into its power cap.
    GpuField { name: "throttled", metrics: &["gpu_heat_throttled", "gpu_hardware_throttled"] },
];

/// One GPU's value for each of `GPU_FIELDS`.
pub(super) type GpuMeans = [Option<f64>; GPU_FIELDS.len()];

/// One record of the input `each_gpu`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SampledGpu {
    /// The GPU's host and number, such as `gpu04 GPU 2`.
    pub label: String,
    pub means: GpuMeans,
}

/// How a metric grew over the last five sixths of a run. The first sixth is skipped, as a job loads its data then.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Growth {
    /// The rise from the median of the second sixth to the median of the last sixth.
    total_rise: f64,
    rise_per_hour: f64,
    /// The smallest rise from one sixth to the next, divided by the mean rise.
    steadiness: f64,
    last_value: f64,
    /// The rise of the floor between an early third of the run and a late third. Memory that is freed again and again
    /// can have rising medians by chance, but its floor stays level.
    floor_rise: f64,
}

impl Growth {
    /// Returns `None` if the series has fewer than three samples in each sixth.
    fn of(series: &TimeSeries) -> Option<Growth> {
        let (times, values): (Vec<i64>, Vec<f64>) =
            series.points.iter().filter_map(|&(at, value)| Some((at, value?))).unzip();
        let samples_per_sixth = values.len() / 6;
        if samples_per_sixth < 3 {
            return None;
        }
        let levels_latest_first: Vec<f64> = values.rchunks_exact(samples_per_sixth).take(5).map(median).collect();
        let total_rise = levels_latest_first[0] - levels_latest_first[4];
        let smallest_rise = levels_latest_first.windows(2).map(|pair| pair[0] - pair[1]).fold(f64::MAX, f64::min);

        let middle_of_last_sixth = times.len() - 1 - samples_per_sixth / 2;
        let middle_of_second_sixth = middle_of_last_sixth - 4 * samples_per_sixth;
        let seconds = times[middle_of_last_sixth] - times[middle_of_second_sixth];
        // The late third ends before the job's exit, which frees all memory.
        let early_third = &values[samples_per_sixth..3 * samples_per_sixth];
        let late_third = &values[middle_of_last_sixth - 2 * samples_per_sixth..middle_of_last_sixth];
        Some(Growth {
            total_rise,
            rise_per_hour: total_rise * 3600.0 / seconds as f64,
            steadiness: if total_rise > 0.0 { smallest_rise * 4.0 / total_rise } else { 0.0 },
            last_value: *values.last()?,
            floor_rise: floor(late_third) - floor(early_third),
        })
    }

    /// Returns a score that is higher the more the growth looks like a memory leak.
    fn leak_score(&self) -> f64 {
        self.total_rise.min(2.0 * self.floor_rise) * self.steadiness.clamp(0.0, 0.5)
    }
}

/// Returns the lowest decile. The minimum would depend on whether a sample happens to hit a brief trough.
fn floor(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    let rank = values.len() / 10;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// The time before the first activity of a run, and after its last activity.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct IdleSeconds {
    at_start: i64,
    at_end: i64,
}

impl IdleSeconds {
    /// A unit is active while its value is above a fifth of its `mean`. Returns `None` for a unit that is never active.
    fn of(series: &TimeSeries, mean: f64, span: &RangeInclusive<UnixSeconds>, step: i64) -> Option<IdleSeconds> {
        let active_points = series.points.iter().filter(|(_, value)| value.is_some_and(|value| value > 0.2 * mean));
        let mut active_times = active_points.map(|(at, _)| *at);
        let first_active = active_times.next()?;
        let last_active = active_times.next_back().unwrap_or(first_active);
        Some(IdleSeconds {
            at_start: (first_active - step - span.start()).max(0),
            at_end: (span.end() - step - last_active).max(0),
        })
    }

    /// Returns the time in which both units were idle.
    fn overlap(self, other: IdleSeconds) -> IdleSeconds {
        IdleSeconds { at_start: self.at_start.min(other.at_start), at_end: self.at_end.min(other.at_end) }
    }
}

/// The statistics of one metric over all units of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct MetricStatistics {
    min: f64,
    max: f64,
    min_unit_mean: f64,
    max_unit_mean: f64,
    sum_of_unit_means: f64,
    units: u32,
    hosts: u32,
    limit: Option<f64>,
    /// The time at the start and at the end in which no unit was active.
    idle: Option<IdleSeconds>,
    /// The growth on the unit where it looks most like a leak.
    growth: Option<Growth>,
    busiest_host: Option<String>,
    idlest_host: Option<String>,
}

/// The statistics of all metrics of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunStatistics {
    /// The number of hosts that the run had, including hosts without samples.
    hosts: u32,
    metrics: BTreeMap<String, MetricStatistics>,
    pub(super) gpus: Vec<SampledGpu>,
}

impl RunStatistics {
    /// The version of the computation. Raise it when the same series would give different statistics.
    pub const VERSION: u32 = 2;

    /// Creates empty statistics for a run on this many hosts.
    pub fn new(hosts: usize) -> RunStatistics {
        RunStatistics { hosts: hosts as u32, ..RunStatistics::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.metrics.is_empty()
    }

    /// Adds the series that were selected for the run on one host.
    pub fn add(&mut self, host: &str, chunk: &Chunk, span: &RangeInclusive<UnixSeconds>) {
        let mut gpus_by_name: BTreeMap<String, GpuMeans> = BTreeMap::new();
        for metric in chunk.metrics() {
            let parts = chunk.part_series(metric);
            let is_gpu_metric = parts.first().is_some_and(|(key, _)| key.part == Part::Gpu);
            let means = if is_gpu_metric || parts.len() == 1 {
                // The parts are already the units, and `units_of` would only copy them.
                self.add_host_units(host, metric, parts.iter().map(|(_, series)| *series), span)
            } else {
                self.add_host_units(host, metric, unit_series(chunk, metric).iter(), span)
            };
            if is_gpu_metric && let Some(field) = GPU_FIELDS.iter().position(|field| field.metrics.contains(&metric)) {
                for ((key, series), mean) in parts.iter().zip(means) {
                    let gpu = gpus_by_name.entry(series.name(key)).or_default();
                    gpu[field] = max_of_known(gpu[field], mean);
                }
            }
        }
        let cores = chunk.series_of("cpu_used").filter(|(key, _)| key.part == Part::Core);
        self.add_host_units(host, CORE_USED, cores.map(|(_, series)| series), span);

        let sampled_gpus = gpus_by_name
            .into_iter()
            .filter(|(_, means)| means.iter().any(Option::is_some))
            .map(|(name, means)| SampledGpu { label: format!("{host} GPU {name}"), means });
        self.gpus.extend(sampled_gpus.take(MAX_GPUS - self.gpus.len()));
    }

    /// Adds one metric's series for all units of one host, and returns the mean of each unit that was usable.
    fn add_host_units<'a>(
        &mut self,
        host: &str,
        metric: &str,
        units: impl Iterator<Item = &'a TimeSeries>,
        span: &RangeInclusive<UnixSeconds>,
    ) -> Vec<Option<f64>> {
        let means: Vec<Option<f64>> = units.map(|series| self.add_unit(metric, series, span)).collect();
        if means.iter().any(Option::is_some)
            && let Some(statistics) = self.metrics.get_mut(metric)
        {
            statistics.hosts += 1;
            if ACTIVITY_METRICS.contains(&metric) {
                if means.contains(&Some(statistics.max_unit_mean)) {
                    statistics.busiest_host = Some(host.into());
                }
                if means.contains(&Some(statistics.min_unit_mean)) {
                    statistics.idlest_host = Some(host.into());
                }
            }
        }
        means
    }

    /// Adds one unit's series and returns its mean. A series that includes other jobs or is too sparse is skipped.
    fn add_unit(&mut self, metric: &str, series: &TimeSeries, span: &RangeInclusive<UnixSeconds>) -> Option<f64> {
        let [min, sum, max, count] = min_sum_max_count(&series.points);
        let step = series.median_interval()?;
        let sampled_seconds = (count + 1.0) * step as f64;
        let run_seconds = (span.end() - span.start()) as f64;
        if series.is_shared || count < 2.0 || sampled_seconds < MIN_COVERAGE * run_seconds {
            return None;
        }
        let mean = sum / count;
        // The entry API would allocate the metric's name for every unit.
        if !self.metrics.contains_key(metric) {
            let initial =
                MetricStatistics { min, max, min_unit_mean: mean, max_unit_mean: mean, ..MetricStatistics::default() };
            self.metrics.insert(metric.into(), initial);
        }
        let statistics = self.metrics.get_mut(metric)?;
        statistics.min = statistics.min.min(min);
        statistics.max = statistics.max.max(max);
        statistics.min_unit_mean = statistics.min_unit_mean.min(mean);
        statistics.max_unit_mean = statistics.max_unit_mean.max(mean);
        statistics.sum_of_unit_means += mean;
        statistics.units += 1;
        statistics.limit = max_of_known(statistics.limit, series.limit);
        if ACTIVITY_METRICS.contains(&metric)
            && let Some(idle) = IdleSeconds::of(series, mean, span, step)
        {
            statistics.idle = Some(statistics.idle.map_or(idle, |earlier| earlier.overlap(idle)));
        }
        if MEMORY_METRICS.contains(&metric)
            && let Some(growth) = Growth::of(series)
            && statistics.growth.is_none_or(|earlier| growth.leak_score().total_cmp(&earlier.leak_score()).is_ge())
        {
            statistics.growth = Some(growth);
        }
        Some(mean)
    }

    /// Returns one of the statistics in [`STATISTIC_NAMES`], if enough of the run's hosts have the metric.
    pub(super) fn get(&self, metric: &str, statistic: &str) -> Option<f64> {
        let statistics = self.metrics.get(metric)?;
        let sampled_hosts = f64::from(statistics.hosts);
        let all_hosts = f64::from(self.hosts);
        if sampled_hosts < MIN_COVERAGE * all_hosts {
            return None;
        }
        Some(match statistic {
            "mean" => statistics.sum_of_unit_means / f64::from(statistics.units),
            "min" => statistics.min,
            "max" => statistics.max,
            "least" => statistics.min_unit_mean,
            "greatest" => statistics.max_unit_mean,
            "total" => statistics.sum_of_unit_means * all_hosts / sampled_hosts,
            "count" => statistics.units.into(),
            "limit" => statistics.limit?,
            "idle" => statistics.idle.map_or(0, |idle| idle.at_start + idle.at_end) as f64,
            "grown" => statistics.growth?.total_rise,
            "growth" => statistics.growth?.rise_per_hour,
            "steadiness" => statistics.growth?.steadiness,
            "last" => statistics.growth?.last_value,
            "kept" => statistics.growth?.floor_rise,
            _ => return None,
        })
    }

    /// Returns one of the statistics in [`HOST_STATISTIC_NAMES`], if enough of the run's hosts have the metric.
    pub(super) fn host(&self, metric: &str, statistic: &str) -> Option<&str> {
        self.get(metric, "count")?;
        let statistics = self.metrics.get(metric)?;
        match statistic {
            "busiest" => statistics.busiest_host.as_deref(),
            "idlest" => statistics.idlest_host.as_deref(),
            _ => None,
        }
    }
}

/// Returns the greater of two values, ignoring a value that is unknown.
fn max_of_known(first: Option<f64>, second: Option<f64>) -> Option<f64> {
    first.into_iter().chain(second).reduce(f64::max)
}
