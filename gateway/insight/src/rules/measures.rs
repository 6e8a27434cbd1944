//! A run's series in the figures that rules are about. They are kept with an ended run, so that new rules need no series.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Chunk, Part, TimeSeries};
use serde::{Deserialize, Serialize};

use crate::binning::totals;
use crate::measured::units_of;
use crate::phases::median;

/// Of a run's time, and of its nodes: with less, a metric is missing.
const COVERAGE: f64 = 0.8;
const MAX_GPUS: usize = 4096;
const GROWING: [&str; 3] = ["job_memory", "memory_used", "gpu_memory"];
const WORKING: [&str; 3] = ["job_cpus", "cpu_used", "gpu_used"];
/// What `each_gpu` has, and the metrics behind each. Of several, the greatest counts.
pub(super) const OF_EACH_GPU: [(&str, &[&str]); 4] = [
    ("used", &["gpu_used"]),
    ("sm_active", &["gpu_sm_active"]),
    ("processes", &["gpu_processes"]),
    // A busy GPU is meant to run into its power cap.
    ("throttled", &["gpu_heat_throttled", "gpu_hardware_throttled"]),
];
/// `cpu_used`, with each core as a unit.
pub(super) const CORE_USED: &str = "core_used";
pub(super) const STATISTICS: [&str; 13] = [
    "mean",
    "min",
    "max",
    "least",
    "greatest",
    "total",
    "count",
    "limit",
    "idle",
    "grown",
    "growth",
    "steadiness",
    "last",
];

/// After a run's first sixth, in which it loads its data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Growth {
    grown: f64,
    an_hour: f64,
    /// The least rise from one sixth to the next, over the mean rise.
    steadiness: f64,
    last: f64,
}

/// A unit is a node or a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Figures {
    min: f64,
    max: f64,
    /// Of the units' means.
    least: f64,
    greatest: f64,
    sum: f64,
    units: u32,
    hosts: u32,
    limit: Option<f64>,
    /// The seconds at the start and at the end in which no unit worked.
    idle: Option<(i64, i64)>,
    growth: Option<Growth>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    hosts: u32,
    metrics: BTreeMap<String, Figures>,
    pub(super) gpus: Vec<[Option<f64>; OF_EACH_GPU.len()]>,
}

fn growth(track: &TimeSeries) -> Option<Growth> {
    let (times, values): (Vec<i64>, Vec<f64>) = track.points.iter().filter_map(|(at, it)| Some((*at, (*it)?))).unzip();
    let length = Some(values.len() / 6).filter(|length| *length >= 3)?;
    let levels = Vec::from_iter(values.rchunks_exact(length).take(5).map(median));
    let (middle, grown) = (times.len() - 1 - length / 2, levels[0] - levels[4]);
    let least = levels.windows(2).map(|pair| pair[0] - pair[1]).fold(f64::MAX, f64::min);
    Some(Growth {
        grown,
        an_hour: grown * 3600.0 / (times[middle] - times[middle - 4 * length]) as f64,
        steadiness: if grown > 0.0 { least * 4.0 / grown } else { 0.0 },
        last: *values.last()?,
    })
}

/// `None` for a unit that never works.
fn idle_ends(track: &TimeSeries, mean: f64, span: &RangeInclusive<UnixSeconds>, step: i64) -> Option<(i64, i64)> {
    let mut working = track.points.iter().filter(|(_, value)| *value > Some(0.2 * mean)).map(|(at, _)| *at);
    let first = working.next()?;
    Some(((first - step - span.start()).max(0), (span.end() - step - working.next_back().unwrap_or(first)).max(0)))
}

impl Measures {
    /// Raise it when the same series would give other figures.
    pub const VERSION: u32 = 1;

    pub fn of_hosts(hosts: usize) -> Measures {
        Measures { hosts: hosts as u32, ..Measures::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.metrics.is_empty()
    }

    /// Returns its mean, unless other jobs count in it or too little of it was read.
    fn add_unit(&mut self, metric: &str, track: &TimeSeries, span: &RangeInclusive<UnixSeconds>) -> Option<f64> {
        let ([min, sum, max, count], step) = (totals(&track.points), track.step()?);
        if track.is_shared
            || count < 2.0
            || (count + 1.0) * (step as f64) < COVERAGE * (span.end() - span.start()) as f64
        {
            return None;
        }
        let mean = sum / count;
        if !self.metrics.contains_key(metric) {
            self.metrics.insert(metric.into(), Figures { min, max, least: mean, greatest: mean, ..Figures::default() });
        }
        let it = self.metrics.get_mut(metric)?;
        (it.min, it.max, it.least, it.greatest) =
            (it.min.min(min), it.max.max(max), it.least.min(mean), it.greatest.max(mean));
        (it.sum, it.units) = (it.sum + mean, it.units + 1);
        it.limit = it.limit.into_iter().chain(track.limit).reduce(f64::max);
        if WORKING.contains(&metric) {
            let own = idle_ends(track, mean, span, step);
            it.idle = it.idle.into_iter().chain(own).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
        }
        if GROWING.contains(&metric) {
            let rank = |it: &Growth| it.grown * it.steadiness.clamp(0.0, 0.5);
            it.growth = it.growth.into_iter().chain(growth(track)).max_by(|a, b| rank(a).total_cmp(&rank(b)));
        }
        Some(mean)
    }

    fn add_units<'a>(
        &mut self,
        metric: &str,
        units: impl Iterator<Item = &'a TimeSeries>,
        span: &RangeInclusive<UnixSeconds>,
    ) -> Vec<Option<f64>> {
        let means = Vec::from_iter(units.map(|track| self.add_unit(metric, track, span)));
        if let Some(figures) = self.metrics.get_mut(metric).filter(|_| means.iter().any(Option::is_some)) {
            figures.hosts += 1;
        }
        means
    }

    /// Takes the run's own readings on one host.
    pub fn add(&mut self, chunk: &Chunk, span: &RangeInclusive<UnixSeconds>) {
        let mut gpus: BTreeMap<String, [Option<f64>; OF_EACH_GPU.len()]> = BTreeMap::new();
        for metric in chunk.metrics() {
            let parts = chunk.parts_of(metric);
            let is_of_gpus = parts.first().is_some_and(|(key, _)| key.part == Part::Gpu);
            let means = match is_of_gpus || parts.len() == 1 {
                true => self.add_units(metric, parts.iter().map(|(_, track)| *track), span),
                false => self.add_units(metric, units_of(chunk, metric).iter(), span),
            };
            let place = OF_EACH_GPU.iter().position(|(_, metrics)| is_of_gpus && metrics.contains(&metric));
            for (place, ((key, track), mean)) in place.into_iter().cycle().zip(parts.iter().zip(means)) {
                let figure = &mut gpus.entry(track.name(key)).or_default()[place];
                *figure = figure.iter().copied().chain(mean).reduce(f64::max);
            }
        }
        let cores = chunk.tracks_of("cpu_used").filter(|(key, _)| key.part == Part::Core);
        self.add_units(CORE_USED, cores.map(|(_, track)| track), span);
        let read = gpus.into_values().filter(|gpu| gpu.iter().any(Option::is_some));
        self.gpus.extend(read.take(MAX_GPUS - self.gpus.len()));
    }

    /// For one of [`STATISTICS`].
    pub(super) fn get(&self, metric: &str, statistic: &str) -> Option<f64> {
        let it = self.metrics.get(metric).filter(|it| f64::from(it.hosts) >= COVERAGE * f64::from(self.hosts))?;
        Some(match statistic {
            "mean" => it.sum / f64::from(it.units),
            "min" => it.min,
            "max" => it.max,
            "least" => it.least,
            "greatest" => it.greatest,
            "total" => it.sum * f64::from(self.hosts) / f64::from(it.hosts),
            "count" => it.units.into(),
            "limit" => it.limit?,
            "idle" => it.idle.map_or(0, |(first, last)| first + last) as f64,
            "grown" => it.growth?.grown,
            "growth" => it.growth?.an_hour,
            "steadiness" => it.growth?.steadiness,
            "last" => it.growth?.last,
            _ => return None,
        })
    }
}
