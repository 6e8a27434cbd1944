//! The options of a report.

use async_graphql::{Enum, InputObject};
use gridscope_report::choice;
use gridscope_schema::UnixSeconds;

/// What each line of a chart stands for. A metric that is not measured in that much detail gets a line for each node.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(name = "ReportBy", remote = "choice::By", rename_items = "camelCase")]
pub enum By {
    /// One line for all nodes together.
    Job,
    /// A line for each node.
    Node,
    /// A line for each socket.
    Socket,
    /// A line for each hardware thread.
    Core,
    /// A line for each GPU.
    Gpu,
}

/// How the parts of a node are combined into the node's line, and the nodes into the job's line.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "choice::Combine", rename_items = "camelCase")]
pub enum Combine {
    /// The sum of the series. Percentages, clock rates and temperatures cannot be summed, and are combined in their
    /// default way.
    Sum,
    /// The mean of the series.
    Mean,
    /// The maximum of the series.
    Max,
}

/// A statistic of a metric's samples.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(remote = "choice::Statistic", rename_items = "camelCase")]
pub enum Statistic {
    /// The minimum of the samples.
    Min,
    /// The mean of the samples.
    #[default]
    Mean,
    /// The maximum of the samples.
    Max,
}

/// The options that select what a report shows. They do not narrow the headline statistics (`Report.tiles`) or the
/// footprint section, which always cover the whole attempt.
#[derive(InputObject, Default)]
#[graphql(name = "ReportChoice")]
pub struct Choice {
    /// The number of the job's attempt, from 0. The default is the last attempt that has started.
    retry: Option<u32>,
    /// The names of the metrics to show, as the query `metrics` lists them. The default is all metrics.
    metrics: Option<Vec<String>>,
    /// The nodes to show, as a host list such as `n[01-04],gpu1`. The default is all nodes.
    hosts: Option<String>,
    /// What each line of a chart stands for. By default a GPU metric has a line for each GPU, any other metric has a
    /// line for each node, and each file system has its own chart.
    by: Option<By>,
    /// How series are combined. By default rates and sizes are summed, and percentages are averaged.
    combine: Option<Combine>,
    /// Whether `combine` applies only between nodes and between GPUs. A node's cores and sockets are then combined in
    /// their default way, so that jobs that were measured in different detail can be compared.
    whole_nodes: Option<bool>,
    /// The statistic that the table of nodes shows. The default is the mean.
    statistic: Option<Statistic>,
    /// Whether each chart's vertical axis is fitted to the values. By default the axis reaches the metric's limit.
    fitted: Option<bool>,
    /// The start of the time to show, in seconds since 1970.
    since: Option<UnixSeconds>,
    /// The end of the time to show, in seconds since 1970.
    until: Option<UnixSeconds>,
    /// The maximum number of time intervals in a chart, up to 5,000. The default is 240. A report on very many nodes
    /// gets fewer intervals.
    points: Option<usize>,
    /// Whether a chart has a line for every series, however many there are. By default a chart with many series shows
    /// quantile bands instead.
    every_line: Option<bool>,
    /// The IANA name of the time zone for the report's texts. The default is UTC.
    time_zone: Option<String>,
}

impl From<Choice> for choice::Choice {
    fn from(input: Choice) -> Self {
        choice::Choice {
            retry: input.retry,
            metrics: input.metrics,
            hosts: input.hosts,
            by: input.by.map(Into::into),
            combine: input.combine.map(Into::into),
            whole_nodes: input.whole_nodes,
            statistic: input.statistic.map(Into::into),
            fitted: input.fitted,
            since: input.since,
            until: input.until,
            points: input.points,
            every_line: input.every_line,
            time_zone: input.time_zone,
        }
    }
}
