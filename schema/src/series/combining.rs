//! One track for a host, from those of its cores, sockets, GPUs or devices.

use std::collections::BTreeSet;

use super::{Chunk, Part, Point, TimeSeries, TimeSeriesKey};
use crate::metrics::Combine;
use crate::{UnixSeconds, metrics};

/// A collector may stamp each part's reading by itself. Those within this many seconds are of one moment.
const MOMENT_SECONDS: i64 = 5;

struct Source<'a> {
    part: Part,
    track: &'a TimeSeries,
    step: Option<i64>,
}

impl Source<'_> {
    /// `None` if the part was not there at that moment, and `Some(None)` if it was there and was not read.
    fn at(&self, moment: UnixSeconds, slack: i64) -> Option<Option<f64>> {
        let points = &self.track.points;
        let next = points.partition_point(|(at, _)| *at < moment);
        let around = &points[next.saturating_sub(1)..points.len().min(next + 1)];
        let (at, value) = around.iter().min_by_key(|(at, _)| at.abs_diff(moment))?;
        // A part that is read at a pace of its own lends its nearest reading. Jobs and devices come and go.
        let reach = self.step.filter(|_| self.part != Part::Job).map_or(slack, |step| slack.max(step - 1));
        match self.part {
            _ if at.abs_diff(moment) <= reach.unsigned_abs() => Some(*value),
            Part::Job => None,
            Part::Device if around.len() < 2 => None,
            _ => Some(None),
        }
    }
}

impl Chunk {
    /// The tracks that make up a metric with nothing counted twice: a job's own before shared ones, then the GPUs' or
    /// else the coarsest part's, and of devices the sampler's own. Of a GPU that two collectors report, it is the one
    /// that is named by its UUID.
    pub fn parts_of<'a>(&'a self, metric: &'a str) -> Vec<(&'a TimeSeriesKey, &'a TimeSeries)> {
        let all = self.tracks_of(metric);
        let rank = |(key, track): (&TimeSeriesKey, &TimeSeries)| {
            (track.is_shared, key.part != Part::Gpu, key.part, key.part == Part::Device && track.is_second_hand)
        };
        let best = all.clone().map(rank).min();
        let is_double = |(key, track): &(&TimeSeriesKey, &TimeSeries)| {
            track.index.is_some()
                && all.clone().any(|(other, its)| its.index == track.index && other.id.len() > key.id.len())
        };
        all.clone().filter(|found| Some(rank(*found)) == best && !is_double(found)).collect()
    }

    /// Shares a whole node's peak among a metric's parts, as their limits.
    pub fn set_peak(&mut self, metric: &str, peak: f64) {
        let parts: Vec<_> = self.parts_of(metric).into_iter().map(|(key, _)| key.clone()).collect();
        let each = if metrics::combine(metric) == Combine::Sum { peak / parts.len() as f64 } else { peak };
        parts.into_iter().for_each(|key| self.tracks.entry(key).or_default().limit = Some(each));
    }

    /// One metric for the whole host. A sum that lacks a part is a gap.
    pub fn whole(&self, metric: &str) -> Option<TimeSeries> {
        combined(&self.parts_of(metric), metrics::combine(metric))
    }
}

impl Combine {
    /// A sum that lacks a part is unknown.
    pub fn of(self, values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let (mut sum, mut most, mut count, mut is_whole) = (0.0, f64::MIN, 0.0, true);
        for value in values {
            match value {
                Some(value) => (sum, most, count) = (sum + value, most.max(value), count + 1.0),
                None => is_whole = false,
            }
        }
        match self {
            _ if count == 0.0 => None,
            Combine::Sum => is_whole.then_some(sum),
            Combine::Mean => Some(sum / count),
            Combine::Max => Some(most),
        }
    }
}

fn points_of(tracks: &[(Part, &TimeSeries)], combine: Combine) -> Vec<Point> {
    let Some(((_, first), others)) = tracks.split_first() else { return Vec::new() };
    if others.is_empty() {
        return first.points.clone();
    }
    let is_in_step = |track: &TimeSeries| track.points.iter().map(|it| it.0).eq(first.points.iter().map(|it| it.0));
    if others.iter().all(|(_, track)| is_in_step(track)) {
        let value = |place: usize| combine.of(tracks.iter().map(|(_, track)| track.points[place].1));
        return first.points.iter().enumerate().map(|(place, (at, _))| (*at, value(place))).collect();
    }
    let sources = Vec::from_iter(tracks.iter().map(|&(part, track)| Source { part, track, step: track.step() }));
    let slack = sources.iter().filter_map(|source| Some((source.step? - 1) / 2)).fold(MOMENT_SECONDS, i64::min);
    let times: BTreeSet<_> = sources.iter().flat_map(|source| &source.track.points).map(|(at, _)| *at).collect();
    let mut moments = Vec::from_iter(times);
    moments.dedup_by(|later, first| later.saturating_sub(*first) <= slack);
    moments.into_iter().map(|at| (at, combine.of(sources.iter().filter_map(|source| source.at(at, slack))))).collect()
}

/// One track from those of one host's parts.
pub fn combined(parts: &[(&TimeSeriesKey, &TimeSeries)], combine: Combine) -> Option<TimeSeries> {
    // A part that never has a value, such as a GPU in MIG mode, is left out altogether.
    let is_all_gaps = parts.iter().all(|(_, track)| track.values().next().is_none());
    let read = parts.iter().filter(|(_, track)| is_all_gaps || track.values().next().is_some());
    (!parts.is_empty()).then(|| TimeSeries {
        points: points_of(&Vec::from_iter(read.map(|(key, track)| (key.part, *track))), combine),
        limit: combine.of(parts.iter().map(|(_, track)| track.limit)),
        is_shared: parts.iter().any(|(_, track)| track.is_shared),
        ..TimeSeries::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums(part: Part, times: [&[i64]; 2]) -> Vec<(i64, Option<f64>)> {
        let mut all = Chunk::default();
        for (id, times) in times.into_iter().enumerate() {
            times.iter().for_each(|at| _ = all.add(TimeSeriesKey::new("cpu_power", part, id), *at, Some(100.0)));
        }
        all.whole("cpu_power").unwrap().points
    }

    #[test]
    fn parts_that_are_stamped_apart_make_one_sum() {
        assert_eq!(sums(Part::Socket, [&[0, 60, 120], &[1, 61]]), [0, 60, 120].map(|at| (at, Some(200.0))));
        assert_eq!(sums(Part::Socket, [&[0, 60], &[20, 80]]), [0, 20, 60, 80].map(|at| (at, Some(200.0))));
        assert_eq!(sums(Part::Socket, [&[1, 2, 3], &[1, 2, 3]]), [1, 2, 3].map(|at| (at, Some(200.0))));
    }

    #[test]
    fn a_socket_that_falls_silent_is_a_gap_and_a_device_that_goes_is_not() {
        let last = |part| sums(part, [&[0, 60, 120], &[0, 60]])[2].1;
        assert_eq!([Part::Socket, Part::Device].map(last), [None, Some(100.0)]);
        assert_eq!(sums(Part::Device, [&[0, 60, 120, 180], &[0, 60, 180]])[2], (120, None));
    }

    #[test]
    fn what_two_collectors_report_counts_once() {
        let mut all = Chunk::default();
        for (id, index, watts) in [("0", 0, 101.0), ("GPU-a", 0, 100.0), ("1", 1, 50.0)] {
            all.add(TimeSeriesKey::new("gpu_power", Part::Gpu, id), 1, Some(watts)).index = Some(index);
        }
        for id in ["eth0", "bond0"] {
            all.add(TimeSeriesKey::new("network_in", Part::Device, id), 1, Some(7.0)).is_second_hand = id == "bond0";
        }
        assert_eq!(["gpu_power", "network_in"].map(|it| all.whole(it).unwrap().points[0].1), [Some(150.0), Some(7.0)]);
    }

    #[test]
    fn a_jobs_own_cores_go_before_its_shared_node() {
        let mut all = Chunk::default();
        all.add(TimeSeriesKey::new("flops", Part::Node, ""), 1, Some(9.0)).is_shared = true;
        all.add(TimeSeriesKey::new("flops", Part::Core, 3), 1, Some(2.0));
        assert_eq!(all.whole("flops").map(|it| (it.points[0].1, it.is_shared)), Some((Some(2.0), false)));
    }
}
