//! Combines the time series of a host's cores, sockets, GPUs or devices into one series for the host.

use std::collections::BTreeSet;

use super::Point;
use super::chunk::Chunk;
use super::time_series::{Part, TimeSeries, TimeSeriesKey};
use crate::metrics::Combine;
use crate::{UnixSeconds, metrics};

/// The greatest difference between the timestamps of samples that count as simultaneous. A collector may timestamp the
/// sample of each part separately.
const MAX_TIME_TOLERANCE_SECONDS: i64 = 5;

/// The state of one part of a host at one time.
enum PartState {
    /// The part did not exist at the time.
    Absent,
    /// The part existed. The value is `None` if the part was not sampled.
    Present(Option<f64>),
}

/// The series of one part, for looking up samples by time.
struct PartSeries<'a> {
    part: Part,
    series: &'a TimeSeries,
    /// The median number of seconds between samples.
    interval: Option<i64>,
}

impl PartSeries<'_> {
    /// Returns the part's state at `time`, from its nearest sample.
    fn state_at(&self, time: UnixSeconds, tolerance: i64) -> PartState {
        let points = &self.series.points;
        let next_index = points.partition_point(|(at, _)| *at < time);
        let neighbours = &points[next_index.saturating_sub(1)..points.len().min(next_index + 1)];
        let Some((nearest_at, nearest_value)) = neighbours.iter().min_by_key(|(at, _)| at.abs_diff(time)) else {
            return PartState::Absent;
        };
        // A part that is sampled at its own pace contributes its nearest sample, up to one interval away.
        let max_distance = match self.interval {
            Some(interval) if self.part != Part::Job => tolerance.max(interval - 1),
            _ => tolerance,
        };
        if nearest_at.abs_diff(time) <= max_distance.unsigned_abs() {
            return PartState::Present(*nearest_value);
        }
        // Jobs and devices come and go, so a missing sample of theirs need not be a gap.
        let is_between_samples = neighbours.len() == 2;
        match self.part {
            Part::Job => PartState::Absent,
            Part::Device if !is_between_samples => PartState::Absent,
            _ => PartState::Present(None),
        }
    }
}

/// Returns a key that is lowest for the series which [`Chunk::part_series`] prefers.
fn preference(key: &TimeSeriesKey, series: &TimeSeries) -> impl Ord + use<> {
    let is_external_device = key.part == Part::Device && series.is_external;
    (series.is_shared, key.part != Part::Gpu, key.part, is_external_device)
}

impl Chunk {
    /// Returns the series that together make up `metric`, with nothing counted twice.
    ///
    /// A job's own series are preferred to shared series. Next, the series of GPUs are preferred, or else those of the
    /// coarsest part. For devices, the sampler's series are preferred to an external collector's. If two collectors
    /// report the same GPU, the series that names the GPU by its UUID is used.
    pub fn part_series<'a>(&'a self, metric: &'a str) -> Vec<(&'a TimeSeriesKey, &'a TimeSeries)> {
        let candidates = self.series_of(metric);
        let Some(best_preference) = candidates.clone().map(|(key, series)| preference(key, series)).min() else {
            return Vec::new();
        };
        let is_duplicate_gpu = |key: &TimeSeriesKey, series: &TimeSeries| {
            let has_longer_id = |(other_key, other_series): (&TimeSeriesKey, &TimeSeries)| {
                other_series.index == series.index && other_key.id.len() > key.id.len()
            };
            series.index.is_some() && candidates.clone().any(has_longer_id)
        };
        let preferred = candidates.clone().filter(|(key, series)| preference(key, series) == best_preference);
        preferred.filter(|(key, series)| !is_duplicate_gpu(key, series)).collect()
    }

    /// Sets the limit of each part of `metric` from the peak of the whole node. A summed metric's peak is divided
    /// equally among the parts.
    pub fn set_peak(&mut self, metric: &str, peak: f64) {
        let keys: Vec<_> = self.part_series(metric).into_iter().map(|(key, _)| key.clone()).collect();
        let part_limit = if metrics::combine(metric) == Combine::Sum { peak / keys.len() as f64 } else { peak };
        for key in keys {
            self.series.entry(key).or_default().limit = Some(part_limit);
        }
    }

    /// Returns the series of `metric` for the whole host. A sum that lacks a part is a gap.
    pub fn host_series(&self, metric: &str) -> Option<TimeSeries> {
        combine_series(&self.part_series(metric), metrics::combine(metric))
    }
}

impl Combine {
    /// Combines the values of several parts. A mean or a maximum skips unknown values, but a sum with an unknown value
    /// is unknown.
    pub fn apply(self, values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let mut sum = 0.0;
        let mut max = f64::MIN;
        let mut count = 0.0;
        let mut is_complete = true;
        for value in values {
            let Some(value) = value else {
                is_complete = false;
                continue;
            };
            sum += value;
            max = max.max(value);
            count += 1.0;
        }
        if count == 0.0 {
            return None;
        }
        match self {
            Combine::Sum => is_complete.then_some(sum),
            Combine::Mean => Some(sum / count),
            Combine::Max => Some(max),
        }
    }
}

/// Combines the series of one host's parts into one series. Returns `None` if there are no parts.
pub fn combine_series(parts: &[(&TimeSeriesKey, &TimeSeries)], combine: Combine) -> Option<TimeSeries> {
    if parts.is_empty() {
        return None;
    }
    // A part that never has a value, such as a GPU in MIG mode, is left out, unless no part has any value.
    let mut included_parts: Vec<_> = parts.iter().copied().filter(|(_, series)| series.has_values()).collect();
    if included_parts.is_empty() {
        included_parts = parts.to_vec();
    }
    Some(TimeSeries {
        points: combine_points(&included_parts, combine),
        limit: combine.apply(parts.iter().map(|(_, series)| series.limit)),
        is_shared: parts.iter().any(|(_, series)| series.is_shared),
        ..TimeSeries::default()
    })
}

fn combine_points(parts: &[(&TimeSeriesKey, &TimeSeries)], combine: Combine) -> Vec<Point> {
    let Some(((_, first_series), other_parts)) = parts.split_first() else { return Vec::new() };
    if other_parts.is_empty() {
        return first_series.points.clone();
    }
    let have_same_times = other_parts.iter().all(|(_, series)| series.times().eq(first_series.times()));
    if !have_same_times {
        return combine_unaligned_points(parts, combine);
    }
    let combined_value = |index: usize| {
        let points = parts.iter().map(|(_, series)| series.points[index]);
        combine.apply(points.map(|(_, value)| value))
    };
    first_series.times().enumerate().map(|(index, at)| (at, combined_value(index))).collect()
}

/// Combines series whose timestamps differ. The result has one point for each cluster of nearby timestamps.
fn combine_unaligned_points(parts: &[(&TimeSeriesKey, &TimeSeries)], combine: Combine) -> Vec<Point> {
    let inputs: Vec<PartSeries> = parts
        .iter()
        .map(|(key, series)| PartSeries { part: key.part, series, interval: series.median_interval() })
        .collect();
    // The tolerance is less than half of every interval, so that consecutive samples of one part stay apart.
    let intervals = inputs.iter().filter_map(|input| input.interval);
    let tolerance = intervals.map(|interval| (interval - 1) / 2).fold(MAX_TIME_TOLERANCE_SECONDS, i64::min);

    let distinct_times: BTreeSet<UnixSeconds> = inputs.iter().flat_map(|input| input.series.times()).collect();
    let mut times = Vec::from_iter(distinct_times);
    times.dedup_by(|time, kept_time| time.saturating_sub(*kept_time) <= tolerance);

    let combined_value = |time: UnixSeconds| {
        let values = inputs.iter().filter_map(|input| match input.state_at(time, tolerance) {
            PartState::Present(value) => Some(value),
            PartState::Absent => None,
        });
        combine.apply(values)
    };
    times.into_iter().map(|time| (time, combined_value(time))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums(part: Part, times: [&[i64]; 2]) -> Vec<(i64, Option<f64>)> {
        let mut chunk = Chunk::default();
        for (id, part_times) in times.into_iter().enumerate() {
            for at in part_times {
                chunk.add(TimeSeriesKey::new("cpu_power", part, id), *at, Some(100.0));
            }
        }
        chunk.host_series("cpu_power").unwrap().points
    }

    #[test]
    fn parts_with_different_timestamps_make_one_sum() {
        assert_eq!(sums(Part::Socket, [&[0, 60, 120], &[1, 61]]), [0, 60, 120].map(|at| (at, Some(200.0))));
        assert_eq!(sums(Part::Socket, [&[0, 60], &[20, 80]]), [0, 20, 60, 80].map(|at| (at, Some(200.0))));
        assert_eq!(sums(Part::Socket, [&[1, 2, 3], &[1, 2, 3]]), [1, 2, 3].map(|at| (at, Some(200.0))));
    }

    #[test]
    fn a_socket_that_stops_reporting_is_a_gap_and_a_removed_device_is_not() {
        let last = |part| sums(part, [&[0, 60, 120], &[0, 60]])[2].1;
        assert_eq!([Part::Socket, Part::Device].map(last), [None, Some(100.0)]);
        assert_eq!(sums(Part::Device, [&[0, 60, 120, 180], &[0, 60, 180]])[2], (120, None));
    }

    #[test]
    fn what_two_collectors_report_counts_once() {
        let mut chunk = Chunk::default();
        for (id, index, watts) in [("0", 0, 101.0), ("GPU-a", 0, 100.0), ("1", 1, 50.0)] {
            chunk.add(TimeSeriesKey::new("gpu_power", Part::Gpu, id), 1, Some(watts)).index = Some(index);
        }
        for id in ["eth0", "bond0"] {
            chunk.add(TimeSeriesKey::new("network_in", Part::Device, id), 1, Some(7.0)).is_external = id == "bond0";
        }
        assert_eq!(
            ["gpu_power", "network_in"].map(|metric| chunk.host_series(metric).unwrap().points[0].1),
            [Some(150.0), Some(7.0)]
        );
    }

    #[test]
    fn a_jobs_own_cores_take_precedence_over_its_shared_node() {
        let mut chunk = Chunk::default();
        chunk.add(TimeSeriesKey::new("flops", Part::Node, ""), 1, Some(9.0)).is_shared = true;
        chunk.add(TimeSeriesKey::new("flops", Part::Core, 3), 1, Some(2.0));
        assert_eq!(
            chunk.host_series("flops").map(|series| (series.points[0].1, series.is_shared)),
            Some((Some(2.0), false))
        );
    }
}
