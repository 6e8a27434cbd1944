//! Series, footprints and events: of an attempt, and of a node.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use async_graphql::{Enum, InputObject, Result, SimpleObject};
use gridscope_insight::measured::{FootprintBuilder, units_of};
use gridscope_insight::thinning::Downsampler;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::series::{Chunk, Part, TimeSeries};
use gridscope_schema::{UnixSeconds, facts, metrics, series};

use super::scalars::Time;
use crate::reads::QueryContext;
use crate::series::runs::{NodeSizes, Run};

const MAX_POINTS: usize = 10_000;
/// In one answer's field.
const MAX_POINTS_IN_ALL: usize = 1_000_000;

/// What there is to be a series for.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum SeriesBy {
    /// All its nodes, or all its GPUs, as one band.
    Job,
    /// Each node. Rates and sizes are summed over its parts, percentages averaged.
    #[default]
    Node,
    /// Each socket.
    Socket,
    /// Each hardware thread.
    Core,
    /// Each GPU.
    Gpu,
    /// Each disk, port, file system, chip or MIG instance.
    Device,
}

/// Which series are wanted.
#[derive(InputObject, Clone)]
pub struct SeriesChoice {
    /// Names from `metrics`. All by default.
    metrics: Option<Vec<String>>,
    /// What each series is to be of. A metric that is not measured so finely is left out.
    #[graphql(default)]
    by: SeriesBy,
    /// Only these of an attempt's nodes.
    hosts: Option<Vec<String>>,
    /// By default an attempt's start, or for a node a day before `until`.
    pub since: Option<Time>,
    /// By default an attempt's end, or now.
    pub until: Option<Time>,
    /// The most points for each series, apart from those that mark gaps. Up to 10,000.
    #[graphql(default = 500)]
    points: usize,
}

impl Default for SeriesChoice {
    fn default() -> Self {
        SeriesChoice { metrics: None, by: SeriesBy::Node, hosts: None, since: None, until: None, points: 500 }
    }
}

/// One metric over time. The four lists are of one length, and null is a gap.
#[derive(SimpleObject)]
pub struct Series {
    /// Its name.
    metric: String,
    /// Null for a site's own metric.
    unit: Option<&'static str>,
    /// Null if it is by job.
    host: Option<String>,
    /// Which socket, core, GPU or device.
    part: Option<String>,
    /// It is of the whole node, on which other jobs may have run too.
    shared: bool,
    /// The most that it can reach: a limit, a capacity or the hardware's peak.
    limit: Option<f64>,
    /// Of each point's first reading, in seconds since 1970.
    times: Vec<f64>,
    /// The least of each point's readings.
    min: Vec<Option<f64>>,
    /// Their mean.
    mean: Vec<Option<f64>>,
    /// The greatest, so that no peak is lost.
    max: Vec<Option<f64>>,
}

/// The metric's rank and name, the host, and the part after its length, so that numbers are in order.
type BandName = (usize, String, Option<String>, Option<(usize, String)>);

struct Band {
    thinner: Downsampler,
    shared: bool,
    limit: Option<f64>,
}

/// Takes hosts one at a time.
pub struct SeriesBuilder<'a> {
    choice: &'a SeriesChoice,
    span: RangeInclusive<UnixSeconds>,
    bands: BTreeMap<BandName, Band>,
}

impl<'a> SeriesBuilder<'a> {
    pub fn new(choice: &'a SeriesChoice, span: RangeInclusive<UnixSeconds>) -> Result<Self> {
        if !(1..=MAX_POINTS).contains(&choice.points) {
            return Err(format!("`points` must be from 1 to {MAX_POINTS}").into());
        }
        Ok(SeriesBuilder { choice, span, bands: BTreeMap::new() })
    }

    pub fn add(&mut self, host: &str, mut chunk: Chunk) -> Result<()> {
        let SeriesChoice { metrics, by, points, .. } = self.choice;
        chunk.keep_within(&self.span);
        for metric in chunk
            .metrics()
            .into_iter()
            .filter(|name| metrics.as_ref().is_none_or(|all| all.iter().any(|it| it == name)))
        {
            let of_part = |part| {
                chunk
                    .tracks_of(metric)
                    .filter(|(key, _)| key.part == part)
                    .map(|(key, track)| (Some(key.id.clone()), track.clone()))
                    .collect()
            };
            let tracks: Vec<(Option<String>, TimeSeries)> = match by {
                SeriesBy::Job => units_of(&chunk, metric).into_iter().map(|track| (None, track)).collect(),
                SeriesBy::Node => chunk.whole(metric).map(|track| (None, track)).into_iter().collect(),
                SeriesBy::Socket => of_part(Part::Socket),
                SeriesBy::Core => of_part(Part::Core),
                SeriesBy::Gpu => of_part(Part::Gpu),
                SeriesBy::Device => of_part(Part::Device),
            };
            for (part, track) in tracks {
                let name = (
                    metrics::rank(metric),
                    metric.into(),
                    (*by != SeriesBy::Job).then(|| host.into()),
                    part.map(|id| (id.len(), id)),
                );
                let band = self.bands.entry(name).or_insert_with(|| Band {
                    thinner: Downsampler::new(&self.span, *points),
                    shared: false,
                    limit: None,
                });
                if *by == SeriesBy::Job {
                    band.thinner.add_among_others(&track)
                } else {
                    band.thinner.add(&track)
                }
                band.shared |= track.is_shared;
                band.limit = band.limit.into_iter().chain(track.limit).reduce(f64::max);
            }
        }
        if self.bands.len() * points > MAX_POINTS_IN_ALL {
            return Err(format!(
                "the series could have more than {MAX_POINTS_IN_ALL} points: choose fewer metrics, hosts or points"
            )
            .into());
        }
        Ok(())
    }

    pub fn finish(self) -> Vec<Series> {
        let mut all = Vec::new();
        for ((_, metric, host, part), Band { thinner, shared, limit }) in self.bands {
            let bins = thinner.finish();
            let [min, mean, max] = [0, 1, 2].map(|which| bins.iter().map(|bin| Some(bin.figures?[which])).collect());
            let (unit, times) = (unit(&metric), bins.iter().map(|bin| bin.at as f64).collect());
            all.push(Series { metric, unit, host, part: part.map(|(_, id)| id), shared, limit, times, min, mean, max });
        }
        all
    }
}

pub fn unit(metric: &str) -> Option<&'static str> {
    metrics::find(metric).map(|metric| metric.unit)
}

/// What the kernel or a driver reported.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "series::EventKind", rename_items = "camelCase")]
enum EventKind {
    /// A process was killed for memory.
    OutOfMemory,
    /// A process crashed.
    Segfault,
    /// An NVIDIA driver's error report.
    Xid,
    /// A machine check, or an error of memory or PCIe.
    Hardware,
    /// A network link went down.
    LinkDown,
    /// A disk or a file server failed to answer.
    FileSystem,
    /// A process has been stuck in the kernel.
    HungTask,
}

/// Something that went wrong on a node.
#[derive(SimpleObject)]
pub struct NodeEvent {
    /// When.
    pub at: Time,
    /// On which node.
    host: String,
    /// What kind of thing.
    kind: EventKind,
    /// What was logged.
    text: String,
    /// The job that it is known to have befallen, as `slurm:RAW_ID` or `htcondor:SCHEDD#ID`.
    job: Option<String>,
}

impl NodeEvent {
    pub fn new(host: &str, series::Event { at, kind, job, text }: series::Event) -> NodeEvent {
        NodeEvent { at: Time(at), host: host.into(), kind: kind.into(), text, job }
    }
}

/// One metric over all of an attempt's readings: of each node as a whole, or of each GPU.
#[derive(SimpleObject)]
struct MetricSummary {
    /// Its name.
    metric: String,
    /// Null for a site's own metric.
    unit: Option<&'static str>,
    /// The least reading.
    min: f64,
    /// The mean of the readings. Gaps do not count.
    mean: f64,
    /// The greatest.
    max: f64,
    /// The most that it can reach: a limit, a capacity or the hardware's peak.
    limit: Option<f64>,
    /// How many of the attempt's nodes it is from.
    hosts: u32,
    /// It is of whole nodes, on which other jobs may have run too.
    shared: bool,
    /// For CPU, memory and GPU use: the mean at up to 24 times, in percent of `max`. Null is a gap.
    outline: Vec<Option<u8>>,
}

/// An attempt's series in a few figures.
#[derive(SimpleObject)]
pub struct Footprint {
    /// How many nodes the attempt had.
    hosts: u32,
    /// In the order of `metrics`.
    metrics: Vec<MetricSummary>,
    /// Null unless power was read on all its nodes for most of the run, and was its own.
    energy_joules: Option<f64>,
    /// The metrics of power that the energy is from. Only `node_power` is all of it.
    energy_from: Vec<String>,
}

impl From<facts::Footprint> for Footprint {
    fn from(facts::Footprint { metrics, hosts, energy_joules, energy_from }: facts::Footprint) -> Footprint {
        let summary = |it: facts::Summary| MetricSummary {
            unit: unit(&it.metric),
            min: it.min.get(),
            mean: it.mean.get(),
            max: it.max.get(),
            limit: it.limit.map(facts::Figure::get),
            hosts: it.hosts,
            shared: it.is_shared,
            metric: it.metric,
            outline: it.outline,
        };
        Footprint {
            hosts,
            metrics: metrics.into_iter().map(summary).collect(),
            energy_joules: energy_joules.map(|it| it as f64),
            energy_from,
        }
    }
}

/// What can be measured.
#[derive(SimpleObject)]
pub struct Metric {
    /// It never changes.
    name: &'static str,
    /// Empty for a plain number.
    unit: &'static str,
    /// In plain words.
    about: &'static str,
}

pub fn all_metrics() -> Vec<Metric> {
    metrics::METRICS.iter().map(|it| Metric { name: it.name, unit: it.unit, about: it.about }).collect()
}

/// Once its scheduler is silent, what a node does may be another job's.
pub fn run<'a>(reads: &QueryContext, attempt: &'a Attempt) -> Option<Run<'a>> {
    Run::of(
        attempt,
        if reads.is_stale(&attempt.origin, &attempt.scheduler) { reads.clock(attempt) } else { Some(reads.now) },
    )
}

async fn each_host(
    reads: &QueryContext,
    run: &Run<'_>,
    only: Option<&[String]>,
    mut visit: impl FnMut(&str, Chunk) -> Result<()>,
) -> Result<()> {
    let is_wanted = |host: &&String| {
        only.is_none_or(|names| names.iter().any(|name| gridscope_schema::hostlist::short_name(name) == **host))
    };
    let (hosts, mut sizes) = (Vec::from_iter(run.hosts.iter().filter(is_wanted)), NodeSizes::default());
    for host in hosts {
        visit(host, reads.in_turn(run.on_host(reads.gateway.store(), host, &mut sizes)).await?.0)?;
    }
    Ok(())
}

pub async fn of_attempt(reads: &QueryContext, attempt: &Attempt, choice: &SeriesChoice) -> Result<Vec<Series>> {
    let Some(run) = run(reads, attempt) else { return Ok(Vec::new()) };
    let end = run.span.end() + gridscope_insight::measured::AFTERMATH_SECONDS;
    let span = choice.since.map_or(i64::MIN, |at| at.0).max(*run.span.start())
        ..=choice.until.map_or(i64::MAX, |at| at.0).min(end);
    let mut builder = SeriesBuilder::new(choice, span)?;
    each_host(reads, &run, choice.hosts.as_deref(), |host, chunk| builder.add(host, chunk)).await?;
    Ok(builder.finish())
}

pub async fn footprint(reads: &QueryContext, attempt: &Attempt) -> Result<Option<Footprint>> {
    let Some(run) = attempt.is_open.then(|| run(reads, attempt)).flatten() else {
        return Ok(attempt.footprint.clone().map(Into::into));
    };
    let mut builder = FootprintBuilder::new(run.hosts.len(), run.span.clone());
    let add = |_: &str, chunk| {
        builder.add(&chunk);
        Ok(())
    };
    each_host(reads, &run, None, add).await?;
    Ok(Some(builder.finish()).filter(|it| !it.metrics.is_empty()).map(Into::into))
}

pub async fn events(reads: &QueryContext, attempt: &Attempt) -> Result<Vec<NodeEvent>> {
    let (Some(run), mut all) = (run(reads, attempt), Vec::new()) else { return Ok(Vec::new()) };
    let add = |host: &str, chunk: Chunk| {
        all.extend(chunk.events.into_iter().map(|event| NodeEvent::new(host, event)));
        Ok(())
    };
    each_host(reads, &run, None, add).await?;
    all.sort_by_key(|event| event.at.0);
    all.truncate(5 * series::MAX_EVENTS);
    Ok(all)
}
