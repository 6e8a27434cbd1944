//! Series, footprints and events of attempts and nodes.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_schema::{facts, metrics};
use gridscope_service::node_metrics::attempt::HostEvent;
use gridscope_service::node_metrics::series;
use gridscope_service::node_metrics::series::SeriesRequest;

use crate::scalars::{Time, convert};

/// What there is to be a series for.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "series::SeriesBy", rename_items = "camelCase")]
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
    since: Option<Time>,
    /// By default an attempt's end, or now.
    until: Option<Time>,
    /// The most points for each series, apart from those that mark gaps. Up to 10,000.
    #[graphql(default = 500)]
    points: usize,
}

impl Default for SeriesChoice {
    fn default() -> Self {
        SeriesChoice { metrics: None, by: SeriesBy::Node, hosts: None, since: None, until: None, points: 500 }
    }
}

impl From<SeriesChoice> for SeriesRequest {
    fn from(choice: SeriesChoice) -> Self {
        SeriesRequest {
            metrics: choice.metrics,
            by: choice.by.into(),
            hosts: choice.hosts,
            since: choice.since.map(Time::seconds),
            until: choice.until.map(Time::seconds),
            max_points: choice.points,
        }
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

impl From<series::Series> for Series {
    fn from(series: series::Series) -> Self {
        let bins = || series.bins.iter();
        Series {
            times: bins().map(|bin| bin.at as f64).collect(),
            min: bins().map(|bin| bin.min_mean_max.map(|[min, _, _]| min)).collect(),
            mean: bins().map(|bin| bin.min_mean_max.map(|[_, mean, _]| mean)).collect(),
            max: bins().map(|bin| bin.min_mean_max.map(|[_, _, max]| max)).collect(),
            unit: unit(&series.metric),
            metric: series.metric,
            host: series.host,
            part: series.part,
            shared: series.is_shared,
            limit: series.limit,
        }
    }
}

/// Returns the unit of a metric in the catalogue.
pub fn unit(metric: &str) -> Option<&'static str> {
    metrics::find(metric).map(|metric| metric.unit)
}

/// What the kernel or a driver reported.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::series::EventKind", rename_items = "camelCase")]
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
    at: Time,
    /// On which node.
    host: String,
    /// What kind of thing.
    kind: EventKind,
    /// What was logged.
    text: String,
    /// The job that it is known to have befallen, as `slurm:RAW_ID` or `htcondor:SCHEDD#ID`.
    job: Option<String>,
}

impl From<HostEvent> for NodeEvent {
    fn from(HostEvent { host, event }: HostEvent) -> Self {
        NodeEvent { at: Time(event.at), host, kind: event.kind.into(), text: event.text, job: event.job }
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

impl From<facts::FootprintMetric> for MetricSummary {
    fn from(summary: facts::FootprintMetric) -> Self {
        MetricSummary {
            unit: unit(&summary.metric),
            min: summary.min.get(),
            mean: summary.mean.get(),
            max: summary.max.get(),
            limit: summary.limit.map(|limit| limit.get()),
            hosts: summary.hosts,
            shared: summary.is_shared,
            metric: summary.metric,
            outline: summary.sparkline,
        }
    }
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
    fn from(footprint: facts::Footprint) -> Self {
        Footprint {
            hosts: footprint.hosts,
            metrics: convert(footprint.metrics),
            energy_joules: footprint.energy_joules.map(|joules| joules as f64),
            energy_from: footprint.energy_from,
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

impl From<&metrics::Metric> for Metric {
    fn from(metric: &metrics::Metric) -> Self {
        Metric { name: metric.name, unit: metric.unit, about: metric.description }
    }
}
