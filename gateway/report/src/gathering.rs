//! Takes readings one host at a time, and keeps only what a report shows of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use gridscope_insight::binning::{Grid, Trend};
use gridscope_insight::measured::AFTERMATH_SECONDS;
use gridscope_insight::{binning, phases};
use gridscope_runtime::format::count;
use gridscope_schema::metrics::Combine;
use gridscope_schema::series::{Chunk, Event, Part, TimeSeries};
use gridscope_schema::{UnixSeconds, metrics, series};
use serde::{Deserialize, Serialize};

use crate::choice::{By, Choice};
use crate::description::{Chart, Observation};
use crate::pile::ChartBuilder;
use crate::{categories, observations};

const USUAL_POINTS: usize = 240;
/// For one metric, over all hosts.
const USUAL_VALUES: usize = 120_000;
/// In all. They take four bytes each, and many times that once they are lines.
const MAX_VALUES: usize = 32_000_000;
const MAX_VALUES_IN_LINES: usize = 1_000_000;
/// This many readings on each side of the span are kept. They tell a gap from a slow pace.
const MARGIN: usize = 8;
const MAX_CHARTS: usize = 200;
const MAX_EVENTS: usize = 1000;
const ROOFLINE_POINTS: usize = 2000;
const MAX_CHANGES: usize = 8;
/// A change in one of these begins a phase, if it is large beside this much.
pub const PHASE_METRICS: [(&str, f64); 6] = [
    ("job_cpus", 0.5),
    ("cpu_used", 20.0),
    ("gpu_used", 20.0),
    ("gpu_sm_active", 20.0),
    ("flops", 1e9),
    ("memory_bandwidth", 1e9),
];

/// One metric on one node or GPU.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    /// The least, the mean and the greatest reading.
    pub values: [f64; 3],
    pub limit: Option<f64>,
    pub is_shared: bool,
}

/// The places of a track's points that are in `span`.
fn within(track: &TimeSeries, span: &RangeInclusive<UnixSeconds>) -> Range<usize> {
    track.points.partition_point(|(at, _)| at < span.start())..track.points.partition_point(|(at, _)| at <= span.end())
}

impl Figures {
    fn of(track: &TimeSeries, span: &RangeInclusive<UnixSeconds>) -> Option<Figures> {
        let [least, sum, most, count] = binning::totals(&track.points[within(track, span)]);
        (count > 0.0).then(|| Figures {
            values: [least, sum / count, most],
            limit: track.limit,
            is_shared: track.is_shared,
        })
    }

    pub fn mean(&self) -> f64 {
        self.values[1]
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// By metric.
    pub figures: BTreeMap<String, Figures>,
    /// Their numbers.
    pub gpus: Vec<String>,
}

/// A GPU's node and number, and its mean of each metric.
pub type Gpu = (String, String, BTreeMap<String, f64>);

#[derive(Serialize, Deserialize)]
pub struct Phase {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    /// By metric, for a node.
    pub means: BTreeMap<String, f64>,
}

/// A large job's is stored, so raise [`Resampled::VERSION`] when the same readings would give another.
#[derive(Default, Serialize, Deserialize)]
pub struct Resampled {
    pub charts: Vec<Chart>,
    pub nodes: Vec<Node>,
    pub phases: Vec<Phase>,
    pub observations: Vec<Observation>,
    /// The earliest, with their hosts.
    pub events: Vec<(String, Event)>,
    /// A node's memory bandwidth and FLOP/s, and how far into the span that was.
    pub roofline: Vec<[f64; 3]>,
    /// What a limit has left out, in sentences.
    #[serde(default)]
    pub omissions: BTreeSet<String>,
}

impl Resampled {
    pub const VERSION: u32 = 1;

    pub fn metrics(&self) -> BTreeSet<&String> {
        self.nodes.iter().flat_map(|node| node.figures.keys()).collect()
    }
}

pub struct Resampler {
    choice: Choice,
    span: RangeInclusive<UnixSeconds>,
    hosts: usize,
    points: usize,
    /// By the metric's rank and name, and the file system.
    piles: BTreeMap<(usize, String, String), ChartBuilder>,
    values: usize,
    /// Of what is the job's own.
    trends: BTreeMap<String, Trend>,
    gpus: Vec<Gpu>,
    gathered: Resampled,
}

impl Resampler {
    pub fn new(choice: Choice, span: RangeInclusive<UnixSeconds>, hosts: usize) -> Resampler {
        let points = choice.points.unwrap_or(USUAL_POINTS).min((USUAL_VALUES / hosts.max(1)).max(24));
        let (piles, trends, gpus, gathered) = Default::default();
        Resampler { choice, span, hosts, points, piles, values: 0, trends, gpus, gathered }
    }

    /// The chosen one, where it means something.
    fn combine(&self, metric: &str) -> Combine {
        let has_sum = metrics::find(metric).is_none_or(|it| it.combine == Combine::Sum || metric == "load");
        let chosen = self.choice.combine.map(Combine::from).filter(|combine| has_sum || *combine != Combine::Sum);
        chosen.unwrap_or(metrics::combine(metric))
    }

    pub fn add(&mut self, host: &str, mut chunk: Chunk) -> Result<(), String> {
        let (events, with_aftermath) =
            (&mut self.gathered.events, *self.span.start()..=self.span.end() + AFTERMATH_SECONDS);
        events.extend(chunk.events.drain(..).filter(|it| with_aftermath.contains(&it.at)).map(|it| (host.into(), it)));
        events.sort_by_key(|(_, event)| event.at);
        if events.len() > MAX_EVENTS {
            events.truncate(MAX_EVENTS);
            let omission =
                format!("Only the first {} errors are listed: choose a later time.", count(MAX_EVENTS as u64));
            self.gathered.omissions.insert(omission);
        }
        chunk.tracks.retain(|_, track| {
            let shown = within(track, &self.span);
            let has_any = track.points[shown.clone()].iter().any(|(_, value)| value.is_some());
            track.points.truncate(shown.end + MARGIN);
            track.points.drain(..shown.start.saturating_sub(MARGIN));
            has_any
        });
        let (mut wholes, mut gpus) = (BTreeMap::new(), BTreeMap::<String, BTreeMap<String, f64>>::new());
        for metric in chunk.metrics() {
            let Some(whole) = chunk.whole(metric) else { continue };
            for (key, track) in chunk.parts_of(metric).into_iter().filter(|(key, _)| key.part == Part::Gpu) {
                gpus.entry(track.name(key))
                    .or_default()
                    .extend(Figures::of(track, &self.span).map(|it| (metric.into(), it.mean())));
            }
            let has_trend =
                PHASE_METRICS.iter().any(|(name, _)| *name == metric) || observations::MEMORY.contains(&metric);
            if has_trend && !whole.is_shared {
                let trend = self.trends.entry(metric.into());
                trend.or_insert_with(|| Trend::new(&self.span, USUAL_POINTS, &whole)).add(&whole);
            }
            if self.choice.wants(metric) {
                self.pile_up(host, metric, &chunk, &whole);
            }
            wholes.insert(metric, whole);
        }
        if let Some((flops, bandwidth)) = wholes.get("flops").zip(wholes.get("memory_bandwidth")) {
            self.add_to_roofline(flops, bandwidth);
        }
        let figures = wholes
            .iter()
            .filter_map(|(metric, whole)| Some(((*metric).into(), Figures::of(whole, &self.span)?)))
            .collect();
        self.gathered.nodes.push(Node { name: host.into(), figures, gpus: gpus.keys().cloned().collect() });
        self.gpus.extend(gpus.into_iter().map(|(gpu, means)| (host.into(), gpu, means)));
        let most = if self.choice.every_line == Some(true) { MAX_VALUES_IN_LINES } else { MAX_VALUES };
        if self.values > most {
            return Err(format!(
                "the charts would have more than {} values: choose fewer metrics or nodes, or a shorter time",
                count(most as u64)
            ));
        }
        Ok(())
    }

    fn pile_up(&mut self, host: &str, metric: &str, chunk: &Chunk, whole: &TimeSeries) {
        let (parts, combine, is_alone) = (chunk.parts_of(metric), self.combine(metric), self.hosts == 1);
        let (part, noun) = match self.choice.by {
            Some(By::Socket) => (Part::Socket, "socket"),
            Some(By::Core) => (Part::Core, "core"),
            Some(By::Gpu) | None => (Part::Gpu, "GPU"),
            Some(By::Job | By::Node) => (Part::Node, "node"),
        };
        let mut fine = match part {
            Part::Socket | Part::Core => Vec::from_iter(chunk.tracks_of(metric)),
            _ => parts.clone(),
        };
        fine.retain(|(key, _)| key.part == part && part != Part::Node);
        let is_file_system = ["lustre_", "gpfs_", "nfs_"].iter().any(|start| metric.starts_with(start));
        if !fine.is_empty() {
            let mut rows = Vec::from_iter(fine.into_iter().map(|(key, track)| (track.name(key), track)));
            rows.sort_by_key(|(name, _)| (name.len(), name.clone()));
            let label = |name| if is_alone { format!("{noun} {name}") } else { format!("{host} {noun} {name}") };
            self.pile(metric, "", noun, &Vec::from_iter(rows.into_iter().map(|(name, it)| (label(name), it))), None);
        } else if is_file_system && parts.iter().all(|(key, _)| key.part == Part::Device) {
            parts
                .into_iter()
                .for_each(|(key, track)| self.pile(metric, &key.id, "node", &[(host.into(), track)], None));
        } else {
            // A node's own figure is its cores' mean, and says nothing of the busiest.
            let cores = Vec::from_iter(chunk.tracks_of(metric).filter(|(key, _)| key.part == Part::Core));
            let is_unusual = combine != metrics::combine(metric);
            let parts = if is_unusual && !cores.is_empty() { cores } else { parts };
            let other = is_unusual.then(|| series::combined(&parts, combine)).flatten();
            let rows = [(host.into(), other.as_ref().unwrap_or(whole))];
            self.pile(metric, "", "node", &rows, (parts.len() > 1).then_some(combine));
        }
    }

    fn pile(
        &mut self,
        metric: &str,
        device: &str,
        noun: &'static str,
        rows: &[(String, &TimeSeries)],
        made_by: Option<Combine>,
    ) {
        let name = (categories::rank(metric), metric.to_owned(), device.to_owned());
        if self.piles.len() < MAX_CHARTS || self.piles.contains_key(&name) {
            let grid = || Grid::new(&self.span, self.points, rows[0].1);
            let pile = self
                .piles
                .entry(name)
                .or_insert_with(|| ChartBuilder::new(grid(), noun, self.choice.every_line == Some(true)));
            self.values += pile.add(rows, made_by);
        } else {
            self.gathered.omissions.insert(format!("Only {MAX_CHARTS} charts are shown: choose the other metrics."));
        }
    }

    /// Each point is a mean over one of a chart's intervals. With many hosts, each has only some of those.
    fn add_to_roofline(&mut self, flops: &TimeSeries, bandwidth: &TimeSeries) {
        if flops.is_shared || bandwidth.is_shared {
            return;
        }
        let grid = Grid::new(&self.span, USUAL_POINTS, flops);
        let stride = (grid.count * self.hosts).div_ceil(ROOFLINE_POINTS).max(1);
        let bins = grid.bin(bandwidth).into_iter().zip(grid.bin(flops)).enumerate();
        let point = |(bin, (bandwidth, flops)): (usize, (binning::Figures, binning::Figures))| {
            Some([bandwidth?[1], flops?[1], (bin as f64 + 0.5) / grid.count as f64])
                .filter(|it| it[0] > 0.0 && it[1] > 0.0)
        };
        let first = self.gathered.nodes.len() % stride;
        self.gathered.roofline.extend(bins.skip(first).step_by(stride).filter_map(point));
    }

    /// Of changes in several metrics at about one time, the largest counts.
    fn phases(&self) -> Vec<Phase> {
        let trends = Vec::from_iter(
            PHASE_METRICS.iter().filter_map(|(name, least)| Some((*name, *least, self.trends.get(*name)?))),
        );
        let mut found = Vec::new();
        for (_, least, trend) in &trends {
            let means = Vec::from_iter(trend.means());
            let changes =
                phases::changes(&means).into_iter().filter(|_| means.iter().any(|mean| *mean >= Some(*least)));
            found.extend(
                changes.map(|it| (it.size, trend.grid.start + it.at as i64 * trend.grid.width, trend.grid.width)),
            );
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut cuts: Vec<UnixSeconds> = Vec::new();
        for (_, at, width) in found {
            if cuts.iter().all(|cut| (cut - at).abs() > 3 * width) {
                cuts.push(at);
            }
        }
        // A job that keeps changing has a rhythm, and no phases.
        if cuts.is_empty() || cuts.len() > 2 * MAX_CHANGES {
            return Vec::new();
        }
        cuts.truncate(MAX_CHANGES);
        cuts.extend([*self.span.start(), *self.span.end()]);
        cuts.sort_unstable();
        let phase = |ends: &[UnixSeconds]| {
            let mean = |trend: &Trend| {
                let within = trend.grid.edges().zip(trend.means()).filter(|(at, _)| (ends[0]..ends[1]).contains(at));
                Combine::Mean.of(within.map(|(_, mean)| mean))
            };
            let means = trends.iter().filter_map(|(metric, _, trend)| Some(((*metric).into(), mean(trend)?))).collect();
            Phase { start: ends[0], end: ends[1], means }
        };
        cuts.windows(2).map(phase).collect()
    }

    pub fn finish(mut self) -> Resampled {
        self.gathered.phases = self.phases();
        self.gathered.observations = observations::all(&self.gathered.nodes, &self.gpus, &self.trends);
        for ((_, metric, device), pile) in std::mem::take(&mut self.piles) {
            let into_one = (self.choice.by == Some(By::Job)).then(|| self.combine(&metric));
            self.gathered.charts.push(pile.finish(&metric, &device, into_one, self.hosts));
        }
        self.gathered
    }
}
