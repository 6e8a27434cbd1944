//! Puts samples on a common time grid, so that hosts that sample at different moments can be compared.

use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Point, TimeSeries};

/// A time span divided into bins of equal width. The width is a whole number of sampling steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeGrid {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    /// The width of a bin, in seconds.
    pub width: i64,
    /// The number of bins.
    pub count: usize,
    /// Whether a bin is wider than the sampling step, and can therefore hold several samples.
    pub is_downsampled: bool,
}

/// The minimum, the mean and the maximum of a bin's samples. `None` is a gap.
pub type BinStatistics = Option<[f64; 3]>;

/// Returns the minimum, the sum, the maximum and the number of the points' values. Points without a value are skipped.
pub fn min_sum_max_count(points: &[Point]) -> [f64; 4] {
    let mut min = f64::MAX;
    let mut max = f64::MIN;
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in points.iter().filter_map(|(_, value)| *value) {
        // A plain comparison is much faster than `f64::min` and `f64::max`.
        min = if value < min { value } else { min };
        max = if value > max { value } else { max };
        sum += value;
        count += 1.0;
    }
    [min, sum, max, count]
}

impl TimeGrid {
    /// Divides a span into at most `max_bins` bins. The sampling step is taken from the `reference` series.
    pub fn new(span: &RangeInclusive<UnixSeconds>, max_bins: usize, reference: &TimeSeries) -> TimeGrid {
        let start = *span.start();
        let end = start.max(*span.end());
        let length = end.abs_diff(start).max(1);
        let step = reference.median_interval().unwrap_or(1).max(1).unsigned_abs();
        let width = length.div_ceil(max_bins.max(1) as u64).next_multiple_of(step);
        TimeGrid {
            start,
            end,
            width: width as i64,
            count: length.div_ceil(width) as usize,
            is_downsampled: width > step,
        }
    }

    /// Returns the start of each bin, followed by the end of the last bin.
    pub fn edges(&self) -> impl Iterator<Item = UnixSeconds> {
        (0..=self.count as i64).map(|bin| (self.start + bin * self.width).min(self.end.max(self.start + 1)))
    }

    /// Returns the time just after a bin. The last bin includes the grid's end.
    fn exclusive_end_of(&self, bin: usize) -> UnixSeconds {
        if bin + 1 == self.count { self.end + 1 } else { self.start + (bin + 1) as i64 * self.width }
    }

    /// Returns the statistics of a series for each bin.
    ///
    /// An empty bin takes the next sample's value, if the samples around the bin are at most 1.5 steps apart.
    /// Any other bin without a value is a gap.
    pub fn bin(&self, series: &TimeSeries) -> Vec<BinStatistics> {
        let points = &series.points;
        let mut bins = Vec::with_capacity(self.count);
        // The series' step is computed only if some bin is empty.
        let mut cached_step = None;
        let mut next = points.partition_point(|(at, _)| *at < self.start);
        for bin in 0..self.count {
            let end = self.exclusive_end_of(bin);
            let first = next;
            next += points[first..].iter().take_while(|(at, _)| *at < end).count();
            let statistics = if next > first {
                let [min, sum, max, count] = min_sum_max_count(&points[first..next]);
                (count > 0.0).then(|| [min, sum / count, max])
            } else if first > 0 && next < points.len() {
                let (previous_at, _) = points[first - 1];
                let (next_at, next_value) = points[next];
                let step = *cached_step.get_or_insert_with(|| series.median_interval().unwrap_or(0));
                let is_only_late = 2 * (next_at - previous_at) <= 3 * step;
                if is_only_late { next_value.map(|value| [value; 3]) } else { None }
            } else {
                None
            };
            bins.push(statistics);
        }
        bins
    }
}

#[derive(Clone, Copy, Default)]
struct BinTotal {
    sum: f64,
    count: f64,
}

/// The mean of many time series, bin by bin.
pub struct MeanSeries {
    pub grid: TimeGrid,
    totals: Vec<BinTotal>,
}

impl MeanSeries {
    /// Creates an empty mean. The arguments define its grid.
    pub fn new(span: &RangeInclusive<UnixSeconds>, max_bins: usize, reference: &TimeSeries) -> MeanSeries {
        let grid = TimeGrid::new(span, max_bins, reference);
        MeanSeries { grid, totals: vec![BinTotal::default(); grid.count] }
    }

    pub fn add(&mut self, series: &TimeSeries) {
        for (total, statistics) in self.totals.iter_mut().zip(self.grid.bin(series)) {
            if let Some([_, mean, _]) = statistics {
                total.sum += mean;
                total.count += 1.0;
            }
        }
    }

    /// Returns the mean in each bin, or `None` where every series has a gap.
    pub fn means(&self) -> impl Iterator<Item = Option<f64>> {
        self.totals.iter().map(|total| (total.count > 0.0).then(|| total.sum / total.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(points: &[(i64, Option<f64>)]) -> TimeSeries {
        TimeSeries { points: points.into(), ..TimeSeries::default() }
    }

    #[test]
    fn a_late_sample_is_no_gap_and_a_missing_one_is() {
        let samples = series(&[
            (0, Some(1.0)),
            (59, Some(2.0)),
            (121, Some(3.0)),
            (181, Some(4.0)),
            (301, Some(6.0)),
            (361, None),
            (421, Some(8.0)),
        ]);
        let grid = TimeGrid::new(&(0..=540), 100, &samples);
        let means = Vec::from_iter(grid.bin(&samples).iter().map(|bin| bin.map(|[_, mean, _]| mean)));
        assert_eq!(means, [Some(1.5), Some(3.0), Some(3.0), Some(4.0), None, Some(6.0), None, Some(8.0), None]);
    }

    #[test]
    fn a_wide_bin_keeps_its_peak_and_the_last_bin_includes_the_end() {
        let samples = series(&Vec::from_iter((0..=10).map(|at| (at, Some(if at == 2 { 6.0 } else { 1.0 })))));
        let grid = TimeGrid::new(&(0..=10), 2, &samples);
        assert_eq!(grid.bin(&samples), [Some([1.0, 2.0, 6.0]), Some([1.0; 3])]);
        assert_eq!(Vec::from_iter(grid.edges()), [0, 5, 10]);
    }
}
