//! Reduces samples to the charts and statistics of a report.
//!
//! Hosts are added one at a time and their samples are then dropped, so memory does not grow with a job's length.

mod chart_builder;
mod chart_set;
mod phases;
mod resampled;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use gridscope_insight::binning::{self, MeanSeries, TimeGrid};
use gridscope_insight::job_metrics::END_GRACE_SECONDS;
use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Chunk, Event, Part, TimeSeries};

use self::chart_set::{ChartSet, DEFAULT_POINTS, MAX_CHARTS};
pub(crate) use self::phases::PHASE_METRICS;
pub use self::resampled::{HostEvent, NodeStatistics, Phase, Resampled, RooflinePoint, SeriesSummary, Statistics};
use crate::choice::Choice;

/// The maximum number of values in all of a report's charts. Each value takes four bytes.
const MAX_VALUES: usize = 32_000_000;
/// The maximum number of values if every row becomes a line. A value in a line takes many times as much memory.
const MAX_VALUES_WITH_EVERY_LINE: usize = 1_000_000;
/// This many samples are kept on each side of the span. They show whether a pause is a gap or the sampling interval.
const MARGIN_SAMPLES: usize = 8;
const MAX_EVENTS: usize = 1000;
const TARGET_ROOFLINE_POINTS: usize = 2000;

/// Returns the indexes of the samples that lie in `span`.
fn indexes_within(series: &TimeSeries, span: &RangeInclusive<UnixSeconds>) -> Range<usize> {
    let start = series.points.partition_point(|(time, _)| time < span.start());
    let end = series.points.partition_point(|(time, _)| time <= span.end());
    start..end
}

/// Summarises the samples in `span`. Returns `None` if there are none.
fn summarize(series: &TimeSeries, span: &RangeInclusive<UnixSeconds>) -> Option<SeriesSummary> {
    let [min, sum, max, count] = binning::min_sum_max_count(&series.points[indexes_within(series, span)]);
    (count > 0.0).then(|| SeriesSummary {
        statistics: Statistics { min, mean: sum / count, max },
        limit: series.limit,
        is_shared: series.is_shared,
    })
}

/// Drops the series that have no value in `span`, and cuts the others down to `span` and a margin.
fn trim_to_span(chunk: &mut Chunk, span: &RangeInclusive<UnixSeconds>) {
    chunk.series.retain(|_, series| {
        let within = indexes_within(series, span);
        let has_values = series.points[within.clone()].iter().any(|(_, value)| value.is_some());
        series.points.truncate(within.end + MARGIN_SAMPLES);
        series.points.drain(..within.start.saturating_sub(MARGIN_SAMPLES));
        has_values
    });
}

/// Builds a [`Resampled`] from the samples of one host after another.
pub struct Resampler {
    choice: Choice,
    span: RangeInclusive<UnixSeconds>,
    host_count: usize,
    charts: ChartSet,
    /// The mean over all hosts of each metric that phases need. Shared series are left out.
    trends: BTreeMap<String, MeanSeries>,
    resampled: Resampled,
}

impl Resampler {
    /// `host_count` is the number of hosts that should have samples.
    pub fn new(choice: Choice, span: RangeInclusive<UnixSeconds>, host_count: usize) -> Resampler {
        Resampler {
            charts: ChartSet::new(&choice, span.clone(), host_count),
            choice,
            span,
            host_count,
            trends: BTreeMap::new(),
            resampled: Resampled::default(),
        }
    }

    /// Adds the samples and errors of one host. Returns an error once the charts have too many values.
    pub fn add_host(&mut self, host: &str, mut chunk: Chunk) -> Result<(), String> {
        self.add_events(host, std::mem::take(&mut chunk.events));
        trim_to_span(&mut chunk, &self.span);

        let mut node_series = BTreeMap::new();
        for metric in chunk.metrics() {
            let Some(series) = chunk.host_series(metric) else { continue };
            self.add_to_trend(metric, &series);
            if self.choice.includes_metric(metric) {
                self.charts.add(&self.choice, host, metric, &chunk, &series);
            }
            node_series.insert(metric, series);
        }
        if let Some(flops) = node_series.get("flops")
            && let Some(bandwidth) = node_series.get("memory_bandwidth")
        {
            self.add_to_roofline(flops, bandwidth);
        }
        self.add_statistics(host, &chunk, &node_series);
        self.check_value_count()
    }

    fn add_events(&mut self, host: &str, events: Vec<Event>) {
        let span_with_aftermath = *self.span.start()..=self.span.end() + END_GRACE_SECONDS;
        let all_events = &mut self.resampled.events;
        for event in events {
            if span_with_aftermath.contains(&event.at) {
                all_events.push(HostEvent { host: host.into(), event });
            }
        }
        all_events.sort_by_key(|logged| logged.event.at);
        if all_events.len() > MAX_EVENTS {
            all_events.truncate(MAX_EVENTS);
            let limit = format::count(MAX_EVENTS as u64);
            self.resampled.omissions.insert(format!("Only the first {limit} errors are listed: choose a later time."));
        }
    }

    fn add_to_trend(&mut self, metric: &str, series: &TimeSeries) {
        let is_needed = PHASE_METRICS.iter().any(|known| known.name == metric);
        if is_needed && !series.is_shared {
            let trend = self.trends.entry(metric.into());
            trend.or_insert_with(|| MeanSeries::new(&self.span, DEFAULT_POINTS, series)).add(series);
        }
    }

    /// Adds a point for each interval of a default chart. With many hosts, each host supplies only some intervals.
    fn add_to_roofline(&mut self, flops: &TimeSeries, bandwidth: &TimeSeries) {
        if flops.is_shared || bandwidth.is_shared {
            return;
        }
        let grid = TimeGrid::new(&self.span, DEFAULT_POINTS, flops);
        let bandwidth_bins = grid.bin(bandwidth);
        let flops_bins = grid.bin(flops);
        let stride = (grid.count * self.host_count).div_ceil(TARGET_ROOFLINE_POINTS).max(1);
        let first_bin = self.resampled.nodes.len() % stride;
        for bin in (first_bin..grid.count).step_by(stride) {
            let Some([_, bandwidth, _]) = bandwidth_bins[bin] else { continue };
            let Some([_, flops, _]) = flops_bins[bin] else { continue };
            if bandwidth > 0.0 && flops > 0.0 {
                let progress = (bin as f64 + 0.5) / grid.count as f64;
                self.resampled.roofline.push(RooflinePoint { bandwidth, flops, progress });
            }
        }
    }

    /// Adds the statistics of a host, and the numbers of its GPUs.
    fn add_statistics(&mut self, host: &str, chunk: &Chunk, node_series: &BTreeMap<&str, TimeSeries>) {
        let mut node = NodeStatistics { name: host.into(), ..NodeStatistics::default() };
        let mut gpus = BTreeSet::new();
        for (&metric, series) in node_series {
            if let Some(summary) = summarize(series, &self.span) {
                node.metrics.insert(metric.into(), summary);
            }
            for (key, gpu_series) in chunk.part_series(metric).into_iter().filter(|(key, _)| key.part == Part::Gpu) {
                gpus.insert(gpu_series.name(key));
            }
        }
        node.gpus = gpus.into_iter().collect();
        self.resampled.nodes.push(node);
    }

    fn check_value_count(&self) -> Result<(), String> {
        let limit = if self.choice.has_every_line() { MAX_VALUES_WITH_EVERY_LINE } else { MAX_VALUES };
        if self.charts.value_count > limit {
            return Err(format!(
                "the charts would have more than {} values: choose fewer metrics or nodes, or a shorter time",
                format::count(limit as u64)
            ));
        }
        Ok(())
    }

    pub fn finish(self) -> Resampled {
        let mut resampled = self.resampled;
        if self.charts.has_omitted_charts {
            resampled.omissions.insert(format!("Only {MAX_CHARTS} charts are shown: choose the other metrics."));
        }
        resampled.phases = phases::find(&self.trends, &self.span);
        resampled.charts = self.charts.finish(&self.choice);
        resampled
    }
}
