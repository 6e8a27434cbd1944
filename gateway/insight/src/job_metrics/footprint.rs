//! Summarises a run's series into its footprint: the minimum, mean and maximum of each metric, and the energy used.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_schema::facts::{Footprint, FootprintMetric, HashableFloat, ProcessUsage};
use gridscope_schema::series::{Chunk, PROCESS_PREFIX, TimeSeries};
use gridscope_schema::{UnixSeconds, metrics};

use super::units::unit_series;
use crate::binning::{self, MeanSeries};

/// The longest time that one sample can stand for when energy is computed.
const MAX_SECONDS_PER_SAMPLE: i64 = 600;
/// The metrics for which a footprint keeps an outline, which is a coarse curve for lists of jobs.
const OUTLINED_METRICS: [&str; 5] = ["job_cpus", "job_memory", "cpu_used", "memory_used", "gpu_used"];
const OUTLINE_POINTS: usize = 24;
const MAX_PROCESSES: usize = 5;

/// The running totals of one metric over a run's hosts.
#[derive(Default)]
struct MetricTotals {
    min: Option<f64>,
    max: Option<f64>,
    sum: f64,
    count: f64,
    limit: Option<f64>,
    hosts: u32,
    is_shared: bool,
    /// The number of hosts whose samples cover at least half of the run.
    covered_hosts: u32,
    /// The sum of the means of all units on the covered hosts.
    covered_sum_of_means: f64,
    outline: Option<MeanSeries>,
}

impl MetricTotals {
    /// Adds the series of one host's units.
    fn add_host(&mut self, units: &[TimeSeries], wall_seconds: i64) {
        let mut sum_of_means = 0.0;
        let mut is_covered = true;
        for series in units {
            let [min, sum, max, count] = binning::min_sum_max_count(&series.points);
            self.min = Some(self.min.unwrap_or(min).min(min));
            self.max = Some(self.max.unwrap_or(max).max(max));
            self.sum += sum;
            self.count += count;
            self.limit = series.limit.into_iter().chain(self.limit).reduce(f64::max);
            self.is_shared |= series.is_shared;
            sum_of_means += sum / count;
            let seconds_per_sample = series.median_interval().unwrap_or(0).min(MAX_SECONDS_PER_SAMPLE);
            is_covered &= 2.0 * count * seconds_per_sample as f64 >= wall_seconds as f64;
        }
        self.hosts += 1;
        if is_covered {
            self.covered_hosts += 1;
            self.covered_sum_of_means += sum_of_means;
        }
    }

    fn summary(&self, metric: &str) -> Option<FootprintMetric> {
        let max = HashableFloat::new(self.max?);
        let percent_of_max = |mean: f64| (100.0 * mean / max.get()).round() as u8;
        let outline = self.outline.iter().flat_map(MeanSeries::means).map(|mean| mean.map(percent_of_max)).collect();
        Some(FootprintMetric {
            metric: metric.into(),
            min: HashableFloat::new(self.min?),
            mean: HashableFloat::new(self.sum / self.count),
            max,
            limit: self.limit.map(HashableFloat::new),
            hosts: self.hosts,
            is_shared: self.is_shared,
            sparkline: outline,
        })
    }
}

/// The mean power that one metric shows, summed over all hosts.
struct PowerDraw {
    metric: &'static str,
    watts: f64,
}

/// Builds a run's footprint from its hosts, one host at a time.
pub struct FootprintBuilder {
    hosts: u32,
    span: RangeInclusive<UnixSeconds>,
    wall_seconds: i64,
    totals_by_metric: BTreeMap<String, MetricTotals>,
    cpu_seconds_by_process: BTreeMap<String, f64>,
}

impl FootprintBuilder {
    pub fn new(hosts: usize, span: RangeInclusive<UnixSeconds>) -> Self {
        let wall_seconds = span.end() - span.start();
        FootprintBuilder {
            hosts: hosts as u32,
            span,
            wall_seconds,
            totals_by_metric: BTreeMap::new(),
            cpu_seconds_by_process: BTreeMap::new(),
        }
    }

    /// Adds the series that were selected for the run on one host.
    pub fn add(&mut self, chunk: &Chunk) {
        for (key, series) in chunk.process_series() {
            let name = &key.metric[PROCESS_PREFIX.len()..];
            *self.cpu_seconds_by_process.entry(name.into()).or_default() += series.values().sum::<f64>();
        }
        for metric in chunk.metrics() {
            let mut units = unit_series(chunk, metric);
            units.retain(|series| series.values().next().is_some());
            if units.is_empty() {
                continue;
            }
            let totals = self.totals_by_metric.entry(metric.into()).or_default();
            totals.add_host(&units, self.wall_seconds);
            if OUTLINED_METRICS.contains(&metric) {
                let outline =
                    totals.outline.get_or_insert_with(|| MeanSeries::new(&self.span, OUTLINE_POINTS, &units[0]));
                for series in &units {
                    outline.add(series);
                }
            }
        }
    }

    /// Returns the power that a metric shows, if no other job contributes to the metric and every host is covered.
    fn power_draw(&self, metric: &'static str) -> Option<PowerDraw> {
        let totals = self.totals_by_metric.get(metric)?;
        let is_usable = !totals.is_shared && totals.covered_hosts == self.hosts;
        is_usable.then_some(PowerDraw { metric, watts: totals.covered_sum_of_means })
    }

    /// Returns the power of the whole nodes if it is known, and otherwise the power of each known component.
    fn power_draws(&self) -> Vec<PowerDraw> {
        if let Some(whole_nodes) = self.power_draw("node_power") {
            return vec![whole_nodes];
        }
        ["cpu_power", "memory_power", "gpu_power"].into_iter().filter_map(|metric| self.power_draw(metric)).collect()
    }

    fn busiest_processes(&self) -> Vec<ProcessUsage> {
        let usage = |(name, seconds): (&String, &f64)| ProcessUsage {
            name: name.clone(),
            cpu_millis: (seconds * 1000.0).round() as i64,
        };
        let mut processes = Vec::from_iter(self.cpu_seconds_by_process.iter().map(usage));
        processes.sort_by_key(|process| std::cmp::Reverse(process.cpu_millis));
        processes.truncate(MAX_PROCESSES);
        processes
    }

    pub fn finish(self) -> Footprint {
        let power_draws = self.power_draws();
        let joules = power_draws.iter().map(|draw| draw.watts * self.wall_seconds as f64).reduce(|a, b| a + b);

        let mut summaries: Vec<FootprintMetric> =
            self.totals_by_metric.iter().filter_map(|(metric, totals)| totals.summary(metric)).collect();
        summaries.sort_by_key(|summary| metrics::sort_position(&summary.metric));
        summaries.truncate(2 * metrics::METRICS.len());
        Footprint {
            metrics: summaries,
            hosts: self.hosts,
            energy_joules: joules.map(|joules| joules.round() as i64),
            energy_from: power_draws.iter().map(|draw| draw.metric.into()).collect(),
            processes: self.busiest_processes(),
            application: None,
        }
    }
}
