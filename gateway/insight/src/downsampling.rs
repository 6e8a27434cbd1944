//! Reduces the number of points in a chart. Each point keeps the minimum and the maximum of the samples it replaces.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::TimeSeries;

/// One point of a downsampled series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bin {
    /// The time of the bin's first sample.
    pub at: UnixSeconds,
    /// The minimum, the mean and the maximum of the samples. `None` is a gap.
    pub min_mean_max: Option<[f64; 3]>,
}

struct ValueTotals {
    min: f64,
    max: f64,
    sum: f64,
    count: f64,
}

/// A bin that is still collecting samples.
struct BinBuilder {
    first_at: UnixSeconds,
    /// The totals, once a sample with a value has been added.
    totals: Option<ValueTotals>,
}

impl BinBuilder {
    fn add(&mut self, at: UnixSeconds, value: Option<f64>) {
        self.first_at = self.first_at.min(at);
        let Some(value) = value else { return };
        match &mut self.totals {
            Some(totals) => {
                totals.min = totals.min.min(value);
                totals.max = totals.max.max(value);
                totals.sum += value;
                totals.count += 1.0;
            }
            None => self.totals = Some(ValueTotals { min: value, max: value, sum: value, count: 1.0 }),
        }
    }

    fn finish(self) -> Bin {
        let min_mean_max = self.totals.map(|totals| [totals.min, totals.sum / totals.count, totals.max]);
        Bin { at: self.first_at, min_mean_max }
    }
}

/// Collects samples into bins of equal width.
pub struct Downsampler {
    start: UnixSeconds,
    bin_seconds: i64,
    /// The longest sampling step of any series that was added.
    max_step_seconds: i64,
    bins: BTreeMap<i64, BinBuilder>,
}

impl Downsampler {
    /// Creates a downsampler that divides a span into at most `max_bins` bins.
    pub fn new(span: &RangeInclusive<UnixSeconds>, max_bins: usize) -> Downsampler {
        let span_seconds = span.end().saturating_sub(*span.start()).max(0);
        let bin_seconds = span_seconds / max_bins.max(1) as i64 + 1;
        Downsampler { start: *span.start(), bin_seconds, max_step_seconds: 0, bins: BTreeMap::new() }
    }

    /// Adds one of several hosts' series that are combined into one.
    ///
    /// Each host samples at its own moment, so the bins are widened to one sampling step, and then include every host.
    pub fn add_to_combined(&mut self, series: &TimeSeries) {
        if self.bins.is_empty() {
            self.bin_seconds = self.bin_seconds.max(series.median_interval().unwrap_or(1));
        }
        self.add(series);
    }

    pub fn add(&mut self, series: &TimeSeries) {
        self.max_step_seconds = self.max_step_seconds.max(series.median_interval().unwrap_or(0));
        for &(at, value) in &series.points {
            let index = at.saturating_sub(self.start) / self.bin_seconds;
            self.bins.entry(index).or_insert(BinBuilder { first_at: at, totals: None }).add(at, value);
        }
    }

    /// Returns the bins. A gap is inserted between two bins that are over 2.5 times their usual distance apart.
    pub fn finish(self) -> Vec<Bin> {
        let usual_distance = self.bin_seconds.max(self.max_step_seconds);
        let mut bins: Vec<Bin> = Vec::new();
        for bin in self.bins.into_values().map(BinBuilder::finish) {
            if let Some(previous) = bins.last()
                && previous.min_mean_max.is_some()
                && 2 * (bin.at - previous.at) > 5 * usual_distance
            {
                bins.push(Bin { at: previous.at + usual_distance, min_mean_max: None });
            }
            bins.push(bin);
        }
        bins
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_survives_and_a_time_without_samples_is_a_gap() {
        let times = (0..400).chain(800..1000);
        let series = TimeSeries {
            points: times.map(|at| (at, Some(if at == 123 { 101.0 } else { 1.0 }))).collect(),
            ..TimeSeries::default()
        };
        let mut downsampler = Downsampler::new(&(0..=999), 10);
        downsampler.add(&series);
        let bins = downsampler.finish();
        assert_eq!(bins.len(), 7);
        assert_eq!(bins[1], Bin { at: 100, min_mean_max: Some([1.0, 2.0, 101.0]) });
        assert_eq!(bins[4], Bin { at: 400, min_mean_max: None });
    }
}
