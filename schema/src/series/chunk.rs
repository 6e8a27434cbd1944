//! Chunks. A chunk holds the time series and events of one host over some period.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::time_series::{Part, TimeSeries, TimeSeriesKey};
use crate::merge::Merge;
use crate::{UnixSeconds, metrics};

/// The most time series that one origin may have for one host in one hour.
pub const MAX_SERIES: usize = 5000;
/// The most events for one host in one hour, or for one job on one host.
pub const MAX_EVENTS: usize = 200;
/// The prefix of a series with the CPU seconds that a job's processes of one name have used since the sample before.
/// The name follows the prefix. Such a series is no metric, and gets no chart.
pub const PROCESS_PREFIX: &str = "process:";
/// The maximum number of points to preallocate for one series. The series may never get that many.
const MAX_RESERVED_POINTS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum EventKind {
    OutOfMemory,
    Segfault,
    /// An NVIDIA driver's error report.
    Xid,
    Hardware,
    LinkDown,
    FileSystem,
    HungTask,
}

/// A problem that a node logged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Event {
    pub at: UnixSeconds,
    pub kind: EventKind,
    /// The [`job_tag`](super::job_tag) of the affected job, if that is known.
    pub job: Option<String>,
    pub text: String,
}

/// The cores and GPUs that are assigned to a job, as the node itself reports them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobAssignment {
    /// The job's [`job_tag`](super::job_tag).
    pub job: String,
    /// A list such as `0-3,8`, if the job is confined to some cores.
    pub cores: Option<String>,
    /// Each GPU's UUID, a prefix of its UUID, or its index.
    pub gpus: Vec<String>,
}

/// The time series, events and job assignments of one host over some period.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    #[serde(rename = "tracks", with = "as_pairs")]
    pub series: BTreeMap<TimeSeriesKey, TimeSeries>,
    pub events: Vec<Event>,
    /// Each assignment, with the time at which it was first seen.
    #[serde(rename = "holdings")]
    pub assignments: Vec<(JobAssignment, UnixSeconds)>,
}

/// Serialises a chunk's map of series as a list of pairs, because the keys of a JSON object cannot be structs.
mod as_pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::{TimeSeries, TimeSeriesKey};

    type SeriesByKey = BTreeMap<TimeSeriesKey, TimeSeries>;

    pub fn serialize<S: Serializer>(series_by_key: &SeriesByKey, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(series_by_key)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SeriesByKey, D::Error> {
        Vec::<(TimeSeriesKey, TimeSeries)>::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}

impl Merge for Chunk {
    fn merge(&mut self, other: Chunk) {
        // A host mostly has the same series from one chunk to the next, and then no key has to be looked up.
        if self.series.keys().eq(other.series.keys()) {
            for (series, other_series) in self.series.values_mut().zip(other.series.into_values()) {
                series.merge(other_series);
            }
        } else {
            for (key, other_series) in other.series {
                self.series.entry(key).or_default().merge(other_series);
            }
        }
        self.events.extend(other.events);
        self.events.sort();
        self.events.dedup();
        self.assignments.extend(other.assignments);
        self.assignments.sort();
        self.assignments.dedup_by(|(assignment, _), (kept_assignment, _)| assignment == kept_assignment);
    }
}

impl Chunk {
    /// Appends a sample to a series, and returns the series. The sample must be later than the series' other samples.
    pub fn add(&mut self, key: TimeSeriesKey, at: UnixSeconds, value: Option<f64>) -> &mut TimeSeries {
        let series = self.series.entry(key).or_default();
        series.points.push((at, value));
        series
    }

    /// Merges in each of `chunks`. Room is reserved first, so that the series of the first chunk grow only once.
    pub fn merge_all(&mut self, mut chunks: Vec<Chunk>) {
        if let Some((first_chunk, later_chunks)) = chunks.split_first_mut() {
            let later_points: usize = later_chunks.iter().map(Chunk::max_series_length).sum();
            for series in first_chunk.series.values_mut() {
                series.points.reserve(later_points.min(MAX_RESERVED_POINTS));
            }
        }
        for chunk in chunks {
            self.merge(chunk);
        }
    }

    fn max_series_length(&self) -> usize {
        self.series.values().map(|series| series.points.len()).max().unwrap_or(0)
    }

    /// Turns impossible values into gaps, drops impossible limits, and sorts the samples. Returns the number of
    /// impossible values.
    pub fn drop_impossible_values(&mut self) -> u64 {
        let mut impossible_count = 0;
        for (key, series) in &mut self.series {
            let metric = metrics::find(&key.metric);
            for (_, value) in &mut series.points {
                let Some(reported) = *value else { continue };
                let clamped = metrics::clamp_overshoot(metric, reported);
                if metrics::is_possible(metric, clamped) {
                    *value = Some(clamped);
                } else {
                    *value = None;
                    impossible_count += 1;
                }
            }
            series.limit = series.limit.filter(|limit| *limit > 0.0 && metrics::is_possible(metric, *limit));
            series.sort_and_dedup();
        }
        impossible_count
    }

    /// Keeps at most [`MAX_EVENTS`] events, and returns the number removed. The most common kind is cut first.
    pub fn limit_events(&mut self) -> u64 {
        let removed_count = self.events.len().saturating_sub(MAX_EVENTS);
        let mut counts = BTreeMap::<(EventKind, Option<String>), usize>::new();
        let mut ranked_events = Vec::with_capacity(self.events.len());
        for event in self.events.drain(..) {
            // An event's rank is the number of earlier events of the same kind and job.
            let count = counts.entry((event.kind, event.job.clone())).or_default();
            ranked_events.push((*count, event.job.is_some(), event));
            *count += 1;
        }
        ranked_events.sort();
        self.events.extend(ranked_events.into_iter().take(MAX_EVENTS).map(|(.., event)| event));
        self.events.sort();
        removed_count as u64
    }

    /// Removes the new series that would take `stored` past [`MAX_SERIES`], and returns the number of samples removed.
    /// The series of external collectors are removed before those of the sampler.
    pub fn limit_series(&mut self, stored: &Chunk) -> u64 {
        if self.series.len() + stored.series.len() <= MAX_SERIES {
            return 0;
        }
        let room = MAX_SERIES.saturating_sub(stored.series.len());
        let new_series = self.series.iter().filter(|(key, _)| !stored.series.contains_key(key));
        let mut ranked_keys: Vec<_> = new_series.map(|(key, series)| (series.is_external, key.clone())).collect();
        ranked_keys.sort();
        let mut removed_samples = 0;
        for (_, key) in ranked_keys.iter().skip(room) {
            if let Some(series) = self.series.remove(key) {
                removed_samples += series.points.len() as u64;
            }
        }
        removed_samples
    }

    /// Returns the time of every sample, event and assignment, in no particular order.
    pub fn times(&self) -> impl Iterator<Item = UnixSeconds> {
        let sample_times = self.series.values().flat_map(TimeSeries::times);
        let event_times = self.events.iter().map(|event| event.at);
        let assignment_times = self.assignments.iter().map(|(_, at)| *at);
        sample_times.chain(event_times).chain(assignment_times)
    }

    /// Removes the samples, events and assignments that are outside `period`.
    pub fn retain_within(&mut self, period: &RangeInclusive<UnixSeconds>) {
        for series in self.series.values_mut() {
            series.points.retain(|(at, _)| period.contains(at));
        }
        self.remove_empty_series();
        self.events.retain(|event| period.contains(&event.at));
        self.assignments.retain(|(_, at)| period.contains(at));
    }

    /// Removes the samples and events that `other` has too.
    pub fn subtract(&mut self, other: &Chunk) {
        for (key, series) in &mut self.series {
            let Some(other_series) = other.series.get(key) else { continue };
            series.points.retain(|&(at, value)| {
                let search = other_series.points.binary_search_by_key(&at, |(other_at, _)| *other_at);
                !search.is_ok_and(|index| other_series.points[index] == (at, value))
            });
        }
        self.remove_empty_series();
        self.events.retain(|event| !other.events.contains(event));
    }

    fn remove_empty_series(&mut self) {
        self.series.retain(|_, series| !series.points.is_empty());
    }

    /// Returns the names of the chunk's metrics, in the order of [`metrics::METRICS`].
    pub fn metrics(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.series.keys().map(|key| key.metric.as_str()).collect();
        names.dedup();
        names.retain(|name| !name.starts_with(PROCESS_PREFIX));
        names.sort_by_cached_key(|name| metrics::sort_position(name));
        names
    }

    /// Returns the series of jobs' processes. See [`PROCESS_PREFIX`].
    pub fn process_series(&self) -> impl Iterator<Item = (&TimeSeriesKey, &TimeSeries)> {
        let first_key = TimeSeriesKey::new(PROCESS_PREFIX, Part::Node, "");
        self.series.range(first_key..).take_while(|(key, _)| key.metric.starts_with(PROCESS_PREFIX))
    }

    /// Returns all series of `metric`.
    pub fn series_of<'a>(
        &'a self,
        metric: &'a str,
    ) -> impl Iterator<Item = (&'a TimeSeriesKey, &'a TimeSeries)> + Clone {
        let first_key = TimeSeriesKey::new(metric, Part::Node, "");
        self.series.range(first_key..).take_while(move |(key, _)| key.metric == metric)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::{from_bytes, to_bytes};

    fn gpu_chunk(metric: &str, samples: &[(i64, f64)]) -> Chunk {
        let mut chunk = Chunk::default();
        for (at, value) in samples {
            chunk.add(TimeSeriesKey::new(metric, Part::Gpu, "0"), *at, Some(*value));
        }
        chunk
    }

    #[test]
    fn f21_impossible_readings_become_gaps_and_are_counted() {
        let mut chunk = gpu_chunk("gpu_used", &[(1, 40.0), (2, 4294967295.0), (3, 60.0), (4, 1500.0)]);
        assert_eq!(chunk.drop_impossible_values(), 2);
        assert_eq!(
            chunk.host_series("gpu_used").unwrap().points,
            [(1, Some(40.0)), (2, None), (3, Some(60.0)), (4, None)]
        );
    }

    #[test]
    fn order_and_repetition_of_samples_do_not_matter() {
        let chunks = [
            gpu_chunk("load", &[(5, 1.5), (9, 2e9)]),
            gpu_chunk("load", &[(1, 0.001), (5, 2.5)]),
            gpu_chunk("load", &[(7, 0.0)]),
        ];
        let store_in_order = |order: &[usize]| {
            let mut bytes = to_bytes(&Chunk::default());
            for index in order {
                let mut merged: Chunk = from_bytes(&bytes).unwrap();
                merged.merge(chunks[*index].clone());
                bytes = to_bytes(&merged);
            }
            bytes
        };
        assert_eq!(store_in_order(&[0, 1, 2]), store_in_order(&[2, 1, 1, 0, 2]));
        let merged: Chunk = from_bytes(&store_in_order(&[1, 0, 2])).unwrap();
        assert_eq!(Vec::from_iter(merged.host_series("load").unwrap().values()), [0.001, 2.5, 0.0, 2e9]);
    }

    #[test]
    fn a_flood_of_one_kind_of_event_hides_no_other() {
        let event = |at, kind| Event { at, kind, job: None, text: String::new() };
        let events = (0..300).map(|at| event(at, EventKind::Segfault)).chain([event(300, EventKind::Xid)]).collect();
        let mut chunk = Chunk { events, ..Chunk::default() };
        chunk.limit_events();
        assert_eq!(Vec::from_iter(chunk.events.iter().map(|event| event.at)), Vec::from_iter((0..199).chain([300])));
    }

    #[test]
    fn a_percentage_may_overshoot_by_rounding() {
        let mut chunk = gpu_chunk("gpu_used", &[(1, 100.01)]);
        assert_eq!(chunk.drop_impossible_values(), 0);
        assert_eq!(chunk.host_series("gpu_used").unwrap().points, [(1, Some(100.0))]);
    }
}
