//! Series, footprints and events of attempts and nodes.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_schema::{facts, metrics};
use gridscope_service::node_metrics::attempt::HostEvent;
use gridscope_service::node_metrics::series;
use gridscope_service::node_metrics::series::SeriesRequest;

use crate::scalars::{Time, convert};

/// What each time series of a metric stands for.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "series::SeriesBy", rename_items = "camelCase")]
pub enum SeriesBy {
    /// One series for the whole attempt, which combines all its nodes or all its GPUs.
    Job,
    /// One series for each node. Rates and sizes are summed over the node's parts, and percentages are averaged.
    #[default]
    Node,
    /// One series for each CPU socket.
    Socket,
    /// One series for each hardware thread.
    Core,
    /// One series for each GPU.
    Gpu,
    /// One series for each disk, port, file system, chip or MIG instance.
    Device,
}

/// Selects the time series to return, with their period and resolution.
#[derive(InputObject, Clone)]
pub struct SeriesChoice {
    /// The names of the metrics to return, as in `Query.metrics`. By default all metrics.
    metrics: Option<Vec<String>>,
    /// What each series stands for. A metric that is not measured at that level is left out.
    #[graphql(default)]
    by: SeriesBy,
    /// The names of the attempt's nodes to include. By default all its nodes.
    hosts: Option<Vec<String>>,
    /// The start of the period. By default the attempt's start, or for a node a day before `until`.
    since: Option<Time>,
    /// The end of the period. By default the attempt's end, or now for a node or a running attempt.
    until: Option<Time>,
    /// The maximum number of points in each series, from 1 to 10,000. Points that mark gaps do not count.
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

/// One metric over time. The lists `times`, `min`, `mean` and `max` have one entry for each point.
#[derive(SimpleObject)]
pub struct Series {
    /// The metric's name, as in `Query.metrics`.
    metric: String,
    /// The metric's unit. Empty for a plain number, and null for a site's own metric.
    unit: Option<&'static str>,
    /// The node that the series is from. Null if the series was requested `by: job`.
    host: Option<String>,
    /// The id of the socket, core, GPU or device that the series is from. Null for the series of a whole node or job.
    part: Option<String>,
    /// Whether the series is of a whole node, on which other jobs may have run too.
    shared: bool,
    /// The highest value that the metric can reach, in `unit`: a limit, a capacity or the hardware's peak. Null if
    /// unknown.
    limit: Option<f64>,
    /// The time of each point's first sample, in seconds since 1970.
    times: Vec<f64>,
    /// The smallest sample of each point, in `unit`. Null marks a gap.
    min: Vec<Option<f64>>,
    /// The mean of each point's samples, in `unit`. Null marks a gap.
    mean: Vec<Option<f64>>,
    /// The largest sample of each point, in `unit`, which shows peaks that `mean` hides. Null marks a gap.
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

/// The kind of error that a node's kernel or a driver reported.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::series::EventKind", rename_items = "camelCase")]
enum EventKind {
    /// The kernel killed a process for lack of memory.
    OutOfMemory,
    /// A process crashed.
    Segfault,
    /// The NVIDIA driver reported an Xid error.
    Xid,
    /// The hardware reported a machine check, a memory error or a PCIe error.
    Hardware,
    /// A network link went down.
    LinkDown,
    /// A disk or a file server failed to respond.
    FileSystem,
    /// A process was stuck in the kernel.
    HungTask,
}

/// An error that was logged on a node.
#[derive(SimpleObject)]
pub struct NodeEvent {
    /// The time at which the error was logged.
    at: Time,
    /// The name of the node that logged the error.
    host: String,
    /// The kind of error.
    kind: EventKind,
    /// The logged message.
    text: String,
    /// The job that the error affected, as `slurm:RAW_ID` or `htcondor:SCHEDD#ID`. Null if no job is known to be
    /// affected.
    job: Option<String>,
}

impl From<HostEvent> for NodeEvent {
    fn from(HostEvent { host, event }: HostEvent) -> Self {
        NodeEvent { at: Time(event.at), host, kind: event.kind.into(), text: event.text, job: event.job }
    }
}

/// Statistics of one metric over all of an attempt's samples. Each sample is of a whole node, or of one GPU.
#[derive(SimpleObject)]
struct MetricSummary {
    /// The metric's name, as in `Query.metrics`.
    metric: String,
    /// The metric's unit. Empty for a plain number, and null for a site's own metric.
    unit: Option<&'static str>,
    /// The smallest sample, in `unit`.
    min: f64,
    /// The mean of the samples, in `unit`. Gaps do not count.
    mean: f64,
    /// The largest sample, in `unit`.
    max: f64,
    /// The highest value that the metric can reach, in `unit`: a limit, a capacity or the hardware's peak. Null if
    /// unknown.
    limit: Option<f64>,
    /// The number of the attempt's nodes that the samples are from.
    hosts: u32,
    /// Whether the samples are of whole nodes, on which other jobs may have run too.
    shared: bool,
    /// A sparkline: the metric's mean at up to 24 times during the run, in percent of `max`. Null marks a gap. Empty
    /// except for the metrics of CPU, memory and GPU use.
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

/// Summary statistics of an attempt's time series.
#[derive(SimpleObject)]
pub struct Footprint {
    /// The number of nodes that the attempt had.
    hosts: u32,
    /// The statistics of each measured metric, in the order of `Query.metrics`.
    metrics: Vec<MetricSummary>,
    /// The energy that the attempt used, in joules. Null unless power was sampled on all the attempt's nodes for most
    /// of the run, and no other job contributed to that power.
    energy_joules: Option<f64>,
    /// The power metrics from which `energyJoules` was computed. Only `node_power` covers whole nodes, and the other
    /// metrics cover single components.
    energy_from: Vec<String>,
    /// The five names whose processes used the most CPU time, with the busiest first.
    processes: Vec<Process>,
}

/// All processes of an attempt that have one name.
#[derive(SimpleObject)]
pub struct Process {
    /// The name, which the kernel cuts to 15 bytes.
    name: String,
    /// The sampled CPU time, in seconds. The time between a process's last sample and its end is missing.
    cpu_seconds: f64,
}

impl From<facts::ProcessUsage> for Process {
    fn from(process: facts::ProcessUsage) -> Self {
        Process { name: process.name, cpu_seconds: process.cpu_millis as f64 / 1000.0 }
    }
}

impl From<facts::Footprint> for Footprint {
    fn from(footprint: facts::Footprint) -> Self {
        Footprint {
            hosts: footprint.hosts,
            metrics: convert(footprint.metrics),
            energy_joules: footprint.energy_joules.map(|joules| joules as f64),
            energy_from: footprint.energy_from,
            processes: convert(footprint.processes),
        }
    }
}

/// A metric that gridscope can measure on nodes.
#[derive(SimpleObject)]
pub struct Metric {
    /// The metric's name, which stays the same in all releases.
    name: &'static str,
    /// The metric's unit. Empty for a plain number.
    unit: &'static str,
    /// What the metric measures, in plain words.
    about: &'static str,
}

impl From<&metrics::Metric> for Metric {
    fn from(metric: &metrics::Metric) -> Self {
        Metric { name: metric.name, unit: metric.unit, about: metric.description }
    }
}
