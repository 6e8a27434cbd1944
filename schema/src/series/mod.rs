//! Readings of nodes over time. The rules for changing [`crate::facts`] hold here too.

mod combining;
mod packing;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

pub use self::combining::combined;
use crate::document::{FormatError, decode, encode};
use crate::facts::{JobKey, Site};
use crate::merge::Merge;
use crate::{UnixSeconds, metrics};

/// The most tracks that one origin may have for one host in one hour.
pub const MAX_TRACKS: usize = 5000;
/// For one host in one hour, or for one job on one host.
pub const MAX_EVENTS: usize = 200;
/// Readings for a track, which may turn out to have no more.
const MAX_RESERVED: usize = 1000;
/// The version of a stored value. It is the value's first byte.
const FORMAT: u8 = 2;

/// What a track is about. The coarsest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    #[default]
    Node,
    Socket,
    /// A hardware thread, by the kernel's number.
    Core,
    Gpu,
    /// A disk, a port, a file system or a chip.
    Device,
    /// What one job's processes did on the node.
    Job,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimeSeriesKey {
    pub metric: String,
    pub part: Part,
    /// Which of that part: a number, a name, a GPU's UUID, or a job's [`tag`].
    pub id: String,
}

/// `None` is a gap: a reading was due, and was missing or impossible.
pub type Point = (UnixSeconds, Option<f64>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSeries {
    /// In the order of time.
    #[serde(with = "packing")]
    pub points: Vec<Point>,
    /// The most that it may reach, such as a GPU's memory or a job's limit.
    pub limit: Option<f64>,
    /// A GPU's number on its node.
    pub index: Option<u32>,
    /// In a job's series: other jobs on the node count in it too.
    pub is_shared: bool,
    /// Only another collector has reported it, which may have its own names for devices.
    #[serde(default)]
    pub is_second_hand: bool,
    /// On a node with MIG: the number by which Slurm allocates this GPU or instance. A partitioned GPU has none.
    #[serde(default)]
    pub slurm_number: Option<u32>,
}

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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Event {
    pub at: UnixSeconds,
    pub kind: EventKind,
    /// The [`tag`] of the job that it befell, where that is known.
    pub job: Option<String>,
    pub text: String,
}

/// What a node itself says that a job has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holding {
    /// Its [`tag`].
    pub job: String,
    /// A list such as `0-3,8`, if it is confined to some.
    pub cores: Option<String>,
    /// Each as a UUID, the start of one, or a number.
    pub gpus: Vec<String>,
}

/// Some of what was measured on one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    #[serde(with = "packing::as_pairs")]
    pub tracks: BTreeMap<TimeSeriesKey, TimeSeries>,
    pub events: Vec<Event>,
    /// Each with the first time at which it was seen.
    pub holdings: Vec<(Holding, UnixSeconds)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// The name of its type in the settings.
    pub kind: Option<String>,
    pub processor: Option<String>,
    pub sockets: Option<u32>,
    /// Hardware threads.
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// Their models.
    pub gpus: Vec<String>,
    /// By metric, for the whole node.
    pub peaks: BTreeMap<String, f64>,
}

/// What an agent sends about one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub site: Option<String>,
    pub host: String,
    /// When it was put together.
    pub at: UnixSeconds,
    pub chunk: Chunk,
    /// From the sampler on that host, as against another collector.
    pub hardware: Option<Hardware>,
    /// What cannot be read, and what would mend that.
    pub notes: Vec<String>,
}

/// Series that another monitor has kept for one run, on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archived {
    pub job: JobKey,
    pub start: UnixSeconds,
    pub host: String,
    pub chunk: Chunk,
}

/// A scheduler's nodes at one time. It replaces the list before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeList {
    pub scheduler: String,
    pub site: Option<Site>,
    pub at: UnixSeconds,
    pub nodes: Vec<NodeState>,
    /// When it plans to start pending jobs, by their scheduler ids.
    #[serde(default)]
    pub expected_starts: BTreeMap<String, UnixSeconds>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeState {
    pub name: String,
    /// The scheduler's word, in lower case.
    pub state: String,
    pub takes_jobs: bool,
    /// Why it is drained or down.
    pub reason: Option<String>,
    pub partitions: Vec<String>,
    pub cpus: Option<u32>,
    pub claimed_cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub claimed_gpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub claimed_memory_bytes: Option<u64>,
    /// The network switch that it hangs on.
    #[serde(default)]
    pub switch: Option<String>,
}

/// How nodes name a job: `slurm:RAW_ID`, or `htcondor:SCHEDD#ID`.
pub mod tag {
    pub fn slurm(raw_id: &str) -> String {
        format!("slurm:{raw_id}")
    }

    pub fn htcondor(schedd: &str, scheduler_id: &str) -> String {
        format!("htcondor:{schedd}#{scheduler_id}")
    }
}

impl TimeSeriesKey {
    pub fn new(metric: &str, part: Part, id: impl ToString) -> TimeSeriesKey {
        TimeSeriesKey { metric: metric.into(), part, id: id.to_string() }
    }
}

fn greater(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(f64::max)
}

impl TimeSeries {
    pub fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.points.iter().filter_map(|(_, value)| *value)
    }

    /// What people call the part with this key: a GPU by its number.
    pub fn name(&self, key: &TimeSeriesKey) -> String {
        self.index.map_or_else(|| key.id.clone(), |index| index.to_string())
    }

    /// The usual time between readings.
    pub fn step(&self) -> Option<i64> {
        let mut steps: Vec<i64> = self.points.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        let middle = steps.len().checked_sub(1)? / 2;
        Some(*steps.select_nth_unstable(middle).1)
    }

    /// Of two readings for one second, the greater stays.
    fn put_in_order(&mut self) {
        self.points.sort_by_key(|(at, _)| *at);
        self.points.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            kept.1 = if is_same { greater(kept.1, later.1) } else { kept.1 };
            is_same
        });
    }
}

impl Merge for TimeSeries {
    fn merge(&mut self, other: TimeSeries) {
        self.is_second_hand = other.is_second_hand && (self.is_second_hand || self.points.is_empty());
        let joint = self.points.len().saturating_sub(1);
        if self.points.is_empty() {
            self.points = other.points;
        } else {
            self.points.extend(other.points);
        }
        // Most readings come in their order.
        if !self.points[joint..].is_sorted_by(|a, b| a.0 < b.0) {
            self.put_in_order();
        }
        self.limit = greater(self.limit, other.limit);
        self.index = self.index.max(other.index);
        self.slurm_number = other.slurm_number.or(self.slurm_number);
        self.is_shared |= other.is_shared;
    }
}

impl Merge for Chunk {
    fn merge(&mut self, other: Chunk) {
        // A host's tracks are mostly the same from one sample to the next, and then none has to be looked up.
        if self.tracks.keys().eq(other.tracks.keys()) {
            self.tracks.values_mut().zip(other.tracks.into_values()).for_each(|(track, more)| track.merge(more));
        } else {
            other.tracks.into_iter().for_each(|(key, track)| self.tracks.entry(key).or_default().merge(track));
        }
        self.events.extend(other.events);
        self.events.sort();
        self.events.dedup();
        self.holdings.extend(other.holdings);
        self.holdings.sort();
        self.holdings.dedup_by(|later, first| later.0 == first.0);
    }
}

impl Chunk {
    /// Adds a reading, which must be later than the track's others.
    pub fn add(&mut self, key: TimeSeriesKey, at: UnixSeconds, value: Option<f64>) -> &mut TimeSeries {
        let track = self.tracks.entry(key).or_default();
        track.points.push((at, value));
        track
    }

    /// As merging each, but the tracks of the first grow only once.
    pub fn merge_all(&mut self, chunks: Vec<Chunk>) {
        let longest = |chunk: &Chunk| chunk.tracks.values().map(|track| track.points.len()).max().unwrap_or(0);
        let (further, mut chunks) = (chunks.iter().skip(1).map(longest).sum::<usize>(), chunks.into_iter());
        let Some(mut first) = chunks.next() else { return };
        first.tracks.values_mut().for_each(|track| track.points.reserve(further.min(MAX_RESERVED)));
        [first].into_iter().chain(chunks).for_each(|chunk| self.merge(chunk));
    }

    /// Turns impossible readings into gaps, and returns how many they were.
    pub fn clean(&mut self) -> u64 {
        let mut dropped = 0;
        for (key, track) in &mut self.tracks {
            let metric = metrics::find(&key.metric);
            for (_, value) in &mut track.points {
                *value = value.map(|value| metrics::without_overshoot(metric, value));
                dropped += u64::from(value.take_if(|value| !metrics::is_possible(metric, *value)).is_some());
            }
            track.limit = track.limit.filter(|limit| *limit > 0.0 && metrics::is_possible(metric, *limit));
            track.put_in_order();
        }
        dropped
    }

    /// Leaves [`MAX_EVENTS`], and returns how many it removed. The commonest kind is cut first.
    pub fn limit_events(&mut self) -> u64 {
        let excess = self.events.len().saturating_sub(MAX_EVENTS);
        let mut seen = BTreeMap::<(EventKind, Option<String>), usize>::new();
        let rank = |event: Event| {
            let place = seen.entry((event.kind, event.job.clone())).and_modify(|count| *count += 1).or_default();
            ((*place, event.job.is_some()), event)
        };
        let mut ranked = Vec::from_iter(self.events.drain(..).map(rank));
        ranked.sort();
        self.events.extend(ranked.into_iter().take(MAX_EVENTS).map(|(_, event)| event));
        self.events.sort();
        excess as u64
    }

    /// Removes the tracks that `known` lacks and has no room for, and returns how many readings they had. Other
    /// collectors' tracks go before the sampler's own.
    pub fn limit_tracks(&mut self, known: &Chunk) -> u64 {
        if self.tracks.len() + known.tracks.len() <= MAX_TRACKS {
            return 0;
        }
        let room = MAX_TRACKS.saturating_sub(known.tracks.len());
        let new_tracks = self.tracks.iter().filter(|(key, _)| !known.tracks.contains_key(key));
        let mut ranked = Vec::from_iter(new_tracks.map(|(key, track)| (track.is_second_hand, key.clone())));
        ranked.sort();
        let removed = ranked.iter().skip(room).filter_map(|(_, key)| self.tracks.remove(key));
        removed.map(|track| track.points.len() as u64).sum()
    }

    pub fn times(&self) -> impl Iterator<Item = UnixSeconds> {
        let read = self.tracks.values().flat_map(|track| &track.points).map(|(at, _)| *at);
        read.chain(self.events.iter().map(|event| event.at)).chain(self.holdings.iter().map(|(_, at)| *at))
    }

    pub fn keep_within(&mut self, times: &RangeInclusive<UnixSeconds>) {
        self.tracks.values_mut().for_each(|track| track.points.retain(|(at, _)| times.contains(at)));
        self.tracks.retain(|_, track| !track.points.is_empty());
        self.events.retain(|event| times.contains(&event.at));
        self.holdings.retain(|(_, at)| times.contains(at));
    }

    /// In the order of [`metrics::METRICS`].
    pub fn metrics(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.tracks.keys().map(|key| key.metric.as_str()).collect();
        names.dedup();
        names.sort_by_cached_key(|name| metrics::rank(name));
        names
    }

    pub fn tracks_of<'a>(
        &'a self,
        metric: &'a str,
    ) -> impl Iterator<Item = (&'a TimeSeriesKey, &'a TimeSeries)> + Clone {
        self.tracks.range(TimeSeriesKey::new(metric, Part::Node, "")..).take_while(move |(key, _)| key.metric == metric)
    }

    /// Removes the readings and events that `other` has too.
    pub fn subtract(&mut self, other: &Chunk) {
        for (track, theirs) in self.tracks.iter_mut().filter_map(|(key, track)| Some((track, other.tracks.get(key)?))) {
            let place = |at| theirs.points.binary_search_by_key(&at, |(at, _)| *at);
            track.points.retain(|point| !place(point.0).is_ok_and(|place| theirs.points[place] == *point));
        }
        self.tracks.retain(|_, track| !track.points.is_empty());
        self.events.retain(|event| !other.events.contains(event));
    }
}

/// A version byte, then MessagePack in zstd.
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let packed = zstd::bulk::compress(&encode(FORMAT, value)[1..], 3).expect("compressing into memory cannot fail");
    [&[FORMAT], &packed[..]].concat()
}

pub fn from_bytes<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    let mut plain = bytes[..bytes.len().min(1)].to_vec();
    if matches!(plain[..], [1..=FORMAT]) {
        zstd::stream::copy_decode(&bytes[1..], &mut plain).map_err(|error| FormatError::Damaged(error.to_string()))?;
    }
    decode(FORMAT, &plain)
}

/// One origin's readings of one host in one hour, as a store keeps them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hour {
    pub origin: String,
    pub site: String,
    pub host: String,
    pub start: UnixSeconds,
    /// The origin's credential names the site, so these readings count for other origins' jobs there too.
    pub is_granted: bool,
    pub chunk: Chunk,
}

impl Hour {
    /// What the keys of all hours begin with.
    pub const KIND: &str = "hour";
}

/// Joins the parts of a key in a store of series. No part may hold a control character.
pub fn key(parts: &[&str]) -> String {
    parts.iter().flat_map(|part| [*part, "\t"]).collect()
}

/// A time as part of a key, so that keys sort by it.
pub fn time_key(at: UnixSeconds) -> String {
    format!("{:011}", at.clamp(0, 99_999_999_999))
}

/// The keys that begin with these parts.
pub fn keys_under(parts: &[&str]) -> std::ops::Range<String> {
    key(parts)..key(parts) + "\u{10ffff}"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(metric: &str, id: &str, values: &[(i64, f64)]) -> Chunk {
        let mut chunk = Chunk::default();
        values
            .iter()
            .for_each(|(at, value)| _ = chunk.add(TimeSeriesKey::new(metric, Part::Gpu, id), *at, Some(*value)));
        chunk
    }

    #[test]
    fn f21_impossible_readings_become_gaps_and_are_counted() {
        let mut readings = chunk("gpu_used", "0", &[(1, 40.0), (2, 4294967295.0), (3, 60.0), (4, 1500.0)]);
        assert_eq!(readings.clean(), 2);
        assert_eq!(
            readings.whole("gpu_used").unwrap().points,
            [(1, Some(40.0)), (2, None), (3, Some(60.0)), (4, None)]
        );
    }

    #[test]
    fn order_and_repetition_of_samples_do_not_matter() {
        let parts = [&[(5, 1.5), (9, 2e9)][..], &[(1, 0.001), (5, 2.5)], &[(7, 0.0)]].map(|it| chunk("load", "0", it));
        let stored = |order: &[usize]| {
            let step = |bytes: Vec<u8>, part: &usize| {
                let mut all: Chunk = from_bytes(&bytes).unwrap();
                all.merge(parts[*part].clone());
                to_bytes(&all)
            };
            order.iter().fold(to_bytes(&Chunk::default()), step)
        };
        assert_eq!(stored(&[0, 1, 2]), stored(&[2, 1, 1, 0, 2]));
        let all: Chunk = from_bytes(&stored(&[1, 0, 2])).unwrap();
        assert_eq!(Vec::from_iter(all.whole("load").unwrap().values()), [0.001, 2.5, 0.0, 2e9]);
    }

    #[test]
    fn a_flood_of_one_kind_of_event_hides_no_other() {
        let event = |at, kind| Event { at, kind, job: None, text: String::new() };
        let events = (0..300).map(|at| event(at, EventKind::Segfault)).chain([event(300, EventKind::Xid)]).collect();
        let mut chunk = Chunk { events, ..Chunk::default() };
        chunk.limit_events();
        assert_eq!(Vec::from_iter(chunk.events.iter().map(|it| it.at)), Vec::from_iter((0..199).chain([300])));
    }

    #[test]
    fn a_percentage_may_overshoot_by_rounding() {
        let mut readings = chunk("gpu_used", "0", &[(1, 100.01)]);
        assert_eq!((readings.clean(), readings.whole("gpu_used").unwrap().points), (0, vec![(1, Some(100.0))]));
    }
}
