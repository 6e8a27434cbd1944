//! Builds one chart from a row of binned values for each node, GPU, socket or core.

use gridscope_insight::binning::TimeGrid;
use gridscope_runtime::format;
use gridscope_schema::metrics::{self, Combine};
use gridscope_schema::series::TimeSeries;

use crate::categories;
use crate::description::{Chart, ChartKind, Line, Numbers};

/// A chart with more rows than this shows bands and a heat map in place of lines.
const MAX_LINES: usize = 8;
const MAX_HEAT_ROWS: usize = 40;
/// A heat map always includes this many of the highest rows, and as many of the lowest.
const EXTREME_HEAT_ROWS: usize = 8;
/// In a sum, a row's single missing bin is interpolated if the bin is at most this wide.
const MAX_INTERPOLATED_SECONDS: i64 = 300;
const LINE_DIGITS: i32 = 6;
const HEAT_DIGITS: i32 = 3;

/// A series that is to become a row of a chart.
pub struct LabelledSeries<'a> {
    pub label: String,
    pub series: &'a TimeSeries,
}

/// The ends of a range of values. Both are NaN for a gap.
#[derive(Clone, Copy)]
struct ValueRange {
    low: f32,
    high: f32,
}

struct Row {
    label: String,
    limit: Option<f64>,
    /// The mean of each bin, or NaN for a gap.
    means: Vec<f32>,
    /// The range of each bin. It is empty if a bin holds only one sample, or the row cannot become a line.
    ranges: Vec<ValueRange>,
}

fn none_if_gap(value: f32) -> Option<f64> {
    (!value.is_nan()).then_some(value.into())
}

fn line_values(values: impl Iterator<Item = f32>) -> Numbers {
    Numbers::rounded(values.map(none_if_gap), LINE_DIGITS)
}

/// Returns a line that has a range for each bin, and no values.
fn band(label: &str, ranges: &[ValueRange]) -> Line {
    Line {
        label: label.into(),
        low: line_values(ranges.iter().map(|range| range.low)),
        high: line_values(ranges.iter().map(|range| range.high)),
        ..Line::default()
    }
}

impl Row {
    fn mean(&self) -> f64 {
        Combine::Mean.apply(self.means.iter().copied().map(none_if_gap)).unwrap_or(0.0)
    }

    /// Returns the mean of the two bins around a bin, if both have a value.
    fn interpolate(&self, bin: usize) -> Option<f64> {
        let before = self.means[bin.checked_sub(1)?];
        let after = self.means.get(bin + 1)?;
        none_if_gap((before + after) / 2.0)
    }

    fn to_line(&self) -> Line {
        Line { values: line_values(self.means.iter().copied()), ..band(&self.label, &self.ranges) }
    }

    fn to_heat_row(&self) -> Line {
        let values = Numbers::rounded(self.means.iter().copied().map(none_if_gap), HEAT_DIGITS);
        Line { label: self.label.clone(), values, ..Line::default() }
    }
}

fn combine_name(combine: Combine) -> &'static str {
    match combine {
        Combine::Sum => "sum",
        Combine::Mean => "mean",
        Combine::Max => "greatest",
    }
}

/// Returns a quantile of sorted values, with linear interpolation. It is NaN if there are no values.
fn quantile(sorted: &[f32], fraction: f32) -> f32 {
    let Some(last) = sorted.len().checked_sub(1) else { return f32::NAN };
    let rank = fraction * last as f32;
    sorted[rank as usize] * (1.0 - rank.fract()) + sorted[rank.ceil() as usize] * rank.fract()
}

/// Returns the rank of the row at a position in a full heat map. The map has the highest rows, the lowest rows, and
/// evenly spaced rows between them.
fn heat_row_rank(position: usize, row_count: usize) -> usize {
    if position < EXTREME_HEAT_ROWS {
        position
    } else if position >= MAX_HEAT_ROWS - EXTREME_HEAT_ROWS {
        row_count - (MAX_HEAT_ROWS - position)
    } else {
        let middle_rows = row_count - 2 * EXTREME_HEAT_ROWS;
        let middle_positions = MAX_HEAT_ROWS - 2 * EXTREME_HEAT_ROWS;
        EXTREME_HEAT_ROWS + (position - EXTREME_HEAT_ROWS) * middle_rows / middle_positions
    }
}

pub struct ChartBuilder {
    grid: TimeGrid,
    rows: Vec<Row>,
    /// The range of each bin over all rows.
    overall_ranges: Vec<ValueRange>,
    max_lines: usize,
    /// The number of hosts that have added rows.
    host_count: usize,
    /// Whether any row includes other jobs.
    is_shared: bool,
    /// What a row stands for, such as `node` or `GPU`.
    row_noun: &'static str,
    /// How a node's parts were combined into its row, if they were.
    parts_combined_by: Option<Combine>,
}

impl ChartBuilder {
    pub fn new(grid: TimeGrid, row_noun: &'static str, has_every_line: bool) -> ChartBuilder {
        ChartBuilder {
            grid,
            rows: Vec::new(),
            overall_ranges: vec![ValueRange { low: f32::NAN, high: f32::NAN }; grid.count],
            max_lines: if has_every_line { usize::MAX } else { MAX_LINES },
            host_count: 0,
            is_shared: false,
            row_noun,
            parts_combined_by: None,
        }
    }

    /// Adds the rows of one host, and returns the number of values that they hold.
    pub fn add_host(&mut self, rows: &[LabelledSeries], parts_combined_by: Option<Combine>) -> usize {
        for row in rows {
            self.add_row(row);
        }
        self.host_count += 1;
        self.parts_combined_by = parts_combined_by.or(self.parts_combined_by);
        rows.len() * self.grid.count
    }

    fn add_row(&mut self, LabelledSeries { label, series }: &LabelledSeries) {
        let keeps_ranges = self.grid.is_downsampled && self.rows.len() < self.max_lines;
        let mut means = Vec::with_capacity(self.grid.count);
        let mut ranges = Vec::with_capacity(if keeps_ranges { self.grid.count } else { 0 });
        for (bin, overall) in self.grid.bin(series).into_iter().zip(&mut self.overall_ranges) {
            let [min, mean, max] = bin.unwrap_or([f64::NAN; 3]);
            let range = ValueRange { low: min as f32, high: max as f32 };
            overall.low = overall.low.min(range.low);
            overall.high = overall.high.max(range.high);
            means.push(mean as f32);
            if keeps_ranges {
                ranges.push(range);
            }
        }
        self.rows.push(Row { label: label.clone(), limit: series.limit, means, ranges });
        self.is_shared |= series.is_shared;
    }

    /// Returns every row's mean in one bin.
    fn means_in_bin(&self, bin: usize) -> impl Iterator<Item = f32> {
        self.rows.iter().map(move |row| row.means[bin])
    }

    /// Returns the sum of the rows in a bin where some have no value. Among many nodes, one or another nearly always
    /// misses a sample, and the sum would be all gaps.
    fn interpolated_sum(&self, bin: usize) -> Option<f64> {
        if self.grid.width > MAX_INTERPOLATED_SECONDS || self.means_in_bin(bin).all(f32::is_nan) {
            return None;
        }
        Combine::Sum.apply(self.rows.iter().map(|row| none_if_gap(row.means[bin]).or_else(|| row.interpolate(bin))))
    }

    /// Combines all rows into one value for each bin. Also returns a phrase about missing samples, which may be empty.
    fn combined_values(&self, combine: Combine) -> (Vec<Option<f64>>, &'static str) {
        if combine == Combine::Max {
            // The greatest of the rows' means would hide a peak that is shorter than a bin.
            return (self.overall_ranges.iter().map(|range| none_if_gap(range.high)).collect(), "");
        }
        let mut values = Vec::with_capacity(self.grid.count);
        let mut is_interpolated = false;
        for bin in 0..self.grid.count {
            let mut value = combine.apply(self.means_in_bin(bin).map(none_if_gap));
            if value.is_none() {
                value = self.interpolated_sum(bin);
                is_interpolated |= value.is_some();
            }
            values.push(value);
        }
        let remark = if is_interpolated {
            ", with short gaps interpolated"
        } else if combine == Combine::Sum && values.contains(&None) {
            ", with a gap where a node has no data"
        } else {
            ""
        };
        (values, remark)
    }

    /// Returns the full range, the interquartile range and the median of the rows.
    fn bands(&self) -> Vec<Line> {
        let mut interquartile_ranges = Vec::with_capacity(self.grid.count);
        let mut medians = Vec::with_capacity(self.grid.count);
        for bin in 0..self.grid.count {
            let mut means: Vec<f32> = self.means_in_bin(bin).filter(|mean| !mean.is_nan()).collect();
            means.sort_unstable_by(f32::total_cmp);
            interquartile_ranges.push(ValueRange { low: quantile(&means, 0.25), high: quantile(&means, 0.75) });
            medians.push(quantile(&means, 0.5));
        }
        vec![
            band("least to greatest", &self.overall_ranges),
            band("middle half", &interquartile_ranges),
            Line { label: "median".into(), values: line_values(medians.into_iter()), ..Line::default() },
        ]
    }

    /// Returns the rows of the heat map. If there are too many rows, a sample is taken, because averaging would hide an
    /// outlier.
    fn heat_map(&self) -> Vec<Line> {
        if self.rows.len() <= MAX_HEAT_ROWS {
            return self.rows.iter().map(Row::to_heat_row).collect();
        }
        let means: Vec<f64> = self.rows.iter().map(Row::mean).collect();
        let mut ranked: Vec<usize> = (0..self.rows.len()).collect();
        ranked.sort_by(|a, b| means[*b].total_cmp(&means[*a]));
        let indexes = (0..MAX_HEAT_ROWS).map(|position| ranked[heat_row_rank(position, ranked.len())]);
        indexes.map(|index| self.rows[index].to_heat_row()).collect()
    }

    /// Sets a chart's lines, and returns a phrase that says what they stand for.
    fn set_lines(&self, chart: &mut Chart, rows_combined_by: Option<Combine>) -> String {
        let counted_rows = format::counted(self.rows.len() as u64, self.row_noun);
        if let Some(combine) = rows_combined_by
            && self.rows.len() > 1
        {
            let name = combine_name(combine);
            let (combined, remark) = self.combined_values(combine);
            let values = Numbers::rounded(combined.into_iter(), LINE_DIGITS);
            chart.lines = vec![Line { label: name.into(), values, ..Line::default() }];
            return format!("the {name} of {counted_rows}{remark}");
        }
        if self.rows.len() <= self.max_lines {
            chart.lines = self.rows.iter().map(Row::to_line).collect();
            return format!("by {}", self.row_noun);
        }
        chart.kind = ChartKind::Bands;
        chart.lines = self.bands();
        chart.heat = self.heat_map();
        if self.rows.len() > MAX_HEAT_ROWS {
            format!("{counted_rows}, of which the map has {MAX_HEAT_ROWS} by their means, with the extremes")
        } else {
            counted_rows
        }
    }

    /// Returns the chart. `file_system` is empty unless the chart is for one file system. With `rows_combined_by`, all
    /// rows become one line.
    pub fn finish(
        self,
        metric: &str,
        file_system: &str,
        rows_combined_by: Option<Combine>,
        expected_hosts: usize,
    ) -> Chart {
        let title = categories::title(metric);
        let mut chart = Chart {
            metric: metric.into(),
            title: if file_system.is_empty() { title.into() } else { format!("{title}: {file_system}") },
            unit: categories::unit(metric).into(),
            edges: self.grid.edges().map(|time| Some(time as f64)).collect(),
            limit: rows_combined_by.unwrap_or(Combine::Max).apply(self.rows.iter().map(|row| row.limit)),
            ..Chart::default()
        };
        let mut notes = vec![self.set_lines(&mut chart, rows_combined_by)];
        // The usual way to combine a metric's parts needs no mention, except for GPUs, which usually have a line each.
        if let Some(combine) = self.parts_combined_by
            && (combine != metrics::combine(metric) || metric.starts_with("gpu_"))
        {
            notes.push(format!("each the {} of its parts", combine_name(combine)));
        }
        if self.host_count < expected_hosts {
            notes.push(format!("read on {} of {expected_hosts} nodes", self.host_count));
        }
        if self.is_shared {
            notes.push("whole nodes, perhaps with other jobs".into());
        }
        chart.note = notes.join("; ");
        chart
    }
}
