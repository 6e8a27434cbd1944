//! Decides which rows a host's series add to which charts.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_insight::binning::TimeGrid;
use gridscope_schema::UnixSeconds;
use gridscope_schema::metrics::{self, Combine};
use gridscope_schema::series::{self, Chunk, Part, TimeSeries};

use super::chart_builder::{ChartBuilder, LabelledSeries};
use crate::categories;
use crate::choice::{By, Choice};
use crate::description::Chart;

pub const DEFAULT_POINTS: usize = 240;
const MIN_POINTS: usize = 24;
/// The number of intervals is reduced until one metric has about this many values over all hosts.
const TARGET_VALUES_PER_METRIC: usize = 120_000;
pub const MAX_CHARTS: usize = 200;
const FILE_SYSTEM_PREFIXES: [&str; 3] = ["lustre_", "gpfs_", "nfs_"];

/// Identifies a chart. The fields are in the order by which a report sorts its charts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChartKey {
    metric_rank: usize,
    metric: String,
    /// Empty unless the chart is for one file system.
    file_system: String,
}

impl ChartKey {
    fn new(metric: &str, file_system: &str) -> ChartKey {
        ChartKey { metric_rank: categories::rank(metric), metric: metric.into(), file_system: file_system.into() }
    }
}

/// Returns how a metric's series are combined. A choice of the sum is ignored where a sum would be meaningless.
fn combine_for(metric: &str, choice: &Choice) -> Combine {
    let can_be_summed = metrics::find(metric).is_none_or(|known| known.combine == Combine::Sum) || metric == "load";
    match choice.combine.map(Combine::from) {
        Some(chosen) if chosen != Combine::Sum || can_be_summed => chosen,
        _ => metrics::combine(metric),
    }
}

/// The rows for the sockets, cores or GPUs of one host.
struct PartRows<'a> {
    noun: &'static str,
    rows: Vec<LabelledSeries<'a>>,
}

/// The charts of a report, while the hosts are being added.
pub struct ChartSet {
    span: RangeInclusive<UnixSeconds>,
    host_count: usize,
    max_points: usize,
    builders: BTreeMap<ChartKey, ChartBuilder>,
    /// The number of values that the builders hold.
    pub value_count: usize,
    /// Whether a chart was left out because there were [`MAX_CHARTS`] already.
    pub has_omitted_charts: bool,
}

impl ChartSet {
    pub fn new(choice: &Choice, span: RangeInclusive<UnixSeconds>, host_count: usize) -> ChartSet {
        let affordable_points = (TARGET_VALUES_PER_METRIC / host_count.max(1)).max(MIN_POINTS);
        let max_points = choice.points.unwrap_or(DEFAULT_POINTS).min(affordable_points);
        ChartSet { span, host_count, max_points, builders: BTreeMap::new(), value_count: 0, has_omitted_charts: false }
    }

    /// Adds one metric of one host. `node_series` is the metric for the node as a whole.
    pub fn add(&mut self, choice: &Choice, host: &str, metric: &str, chunk: &Chunk, node_series: &TimeSeries) {
        if let Some(PartRows { noun, rows }) = self.part_rows(choice, host, metric, chunk) {
            self.add_rows(choice, ChartKey::new(metric, ""), noun, &rows, None);
            return;
        }

        let mut parts = chunk.part_series(metric);
        let is_file_system_metric = FILE_SYSTEM_PREFIXES.iter().any(|prefix| metric.starts_with(prefix));
        if is_file_system_metric && parts.iter().all(|(key, _)| key.part == Part::Device) {
            for (key, series) in parts {
                let row = LabelledSeries { label: host.into(), series };
                self.add_rows(choice, ChartKey::new(metric, &key.id), "node", &[row], None);
            }
            return;
        }

        let is_whole_node = choice.whole_nodes == Some(true) && parts.iter().all(|(key, _)| key.part != Part::Gpu);
        let combine = if is_whole_node { metrics::combine(metric) } else { combine_for(metric, choice) };
        let mut recombined = None;
        if combine != metrics::combine(metric) {
            // A node's own series is the mean of its cores, and cannot show the busiest core.
            let cores: Vec<_> = chunk.series_of(metric).filter(|(key, _)| key.part == Part::Core).collect();
            if !cores.is_empty() {
                parts = cores;
            }
            recombined = series::combine_series(&parts, combine);
        }
        let row = LabelledSeries { label: host.into(), series: recombined.as_ref().unwrap_or(node_series) };
        let parts_combined_by = (parts.len() > 1).then_some(combine);
        self.add_rows(choice, ChartKey::new(metric, ""), "node", &[row], parts_combined_by);
    }

    /// Returns a row for each socket, core or GPU, if that is chosen and the metric is measured in that much detail.
    fn part_rows<'a>(&self, choice: &Choice, host: &str, metric: &'a str, chunk: &'a Chunk) -> Option<PartRows<'a>> {
        let (part, noun) = match choice.by {
            Some(By::Socket) => (Part::Socket, "socket"),
            Some(By::Core) => (Part::Core, "core"),
            Some(By::Gpu) | None => (Part::Gpu, "GPU"),
            Some(By::Job | By::Node) => return None,
        };
        let candidates = if part == Part::Gpu { chunk.part_series(metric) } else { chunk.series_of(metric).collect() };
        let mut rows: Vec<LabelledSeries> = candidates
            .into_iter()
            .filter(|(key, _)| key.part == part)
            .map(|(key, series)| LabelledSeries { label: series.name(key), series })
            .collect();
        // Shorter names come first, which puts numbers in their numeric order.
        rows.sort_by(|a, b| a.label.len().cmp(&b.label.len()).then_with(|| a.label.cmp(&b.label)));
        for row in &mut rows {
            let name = &row.label;
            row.label = if self.host_count == 1 { format!("{noun} {name}") } else { format!("{host} {noun} {name}") };
        }
        (!rows.is_empty()).then_some(PartRows { noun, rows })
    }

    fn add_rows(
        &mut self,
        choice: &Choice,
        key: ChartKey,
        row_noun: &'static str,
        rows: &[LabelledSeries],
        parts_combined_by: Option<Combine>,
    ) {
        if self.builders.len() >= MAX_CHARTS && !self.builders.contains_key(&key) {
            self.has_omitted_charts = true;
            return;
        }
        let builder = self.builders.entry(key).or_insert_with(|| {
            let grid = TimeGrid::new(&self.span, self.max_points, rows[0].series);
            ChartBuilder::new(grid, row_noun, choice.has_every_line())
        });
        self.value_count += builder.add_host(rows, parts_combined_by);
    }

    pub fn finish(self, choice: &Choice) -> Vec<Chart> {
        let mut charts = Vec::new();
        for (key, builder) in self.builders {
            let rows_combined_by = (choice.by == Some(By::Job)).then(|| combine_for(&key.metric, choice));
            charts.push(builder.finish(&key.metric, &key.file_system, rows_combined_by, self.host_count));
        }
        charts
    }
}
