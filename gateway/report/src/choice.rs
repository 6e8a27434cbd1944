//! The options by which a reader selects what a report shows.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use gridscope_schema::{UnixSeconds, hostlist, metrics};
use serde::{Deserialize, Serialize};

const MAX_POINTS: usize = 5000;

/// What each line of a chart stands for. A metric that is not measured in that much detail gets a line for each node.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum By {
    /// All nodes together.
    Job,
    Node,
    Socket,
    /// A hardware thread.
    Core,
    Gpu,
}

/// How the parts of a node are combined into the node's line, and the nodes into the job's line.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Combine {
    /// The sum. It does not apply to percentages, clock rates and temperatures, which keep their default.
    Sum,
    Mean,
    Max,
}

impl From<Combine> for metrics::Combine {
    fn from(combine: Combine) -> Self {
        match combine {
            Combine::Sum => metrics::Combine::Sum,
            Combine::Mean => metrics::Combine::Mean,
            Combine::Max => metrics::Combine::Max,
        }
    }
}

/// A statistic of a metric's samples.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Statistic {
    Min,
    #[default]
    Mean,
    Max,
}

/// The options of a report. Its tiles and its footprint always cover the whole attempt.
///
/// The field names are those of the API.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Choice {
    /// The number of the job's attempt, from 0. The default is the last attempt that has started.
    pub retry: Option<u32>,
    /// The names of the metrics to show. The default is all metrics.
    pub metrics: Option<Vec<String>>,
    /// The nodes to show, as a host list such as `n[01-04],gpu1`.
    pub hosts: Option<String>,
    /// What each line stands for. By default a GPU metric has a line for each GPU, any other metric has a line for each
    /// node, and each file system has its own chart.
    pub by: Option<By>,
    /// How series are combined. By default rates and sizes are summed, and percentages are averaged.
    pub combine: Option<Combine>,
    /// Whether `combine` applies only between nodes and between GPUs. A node's cores and sockets are then combined in
    /// their default way, so that jobs that were measured in different detail can be compared.
    pub whole_nodes: Option<bool>,
    /// The statistic in the table of nodes. The default is the mean.
    pub statistic: Option<Statistic>,
    /// Whether each chart's axis is fitted to its values, and not to the metric's limit.
    pub fitted: Option<bool>,
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// The maximum number of intervals in a chart. The default is 240. A job with very many nodes gets fewer.
    pub points: Option<usize>,
    /// Whether a chart has a line for every series, however many there are, and no bands.
    pub every_line: Option<bool>,
    /// The IANA name of the time zone for the report's texts. The default is UTC.
    pub time_zone: Option<String>,
}

impl Choice {
    /// Returns an error message if an option is out of range.
    pub fn check(&self) -> Result<(), String> {
        if self.points.is_some_and(|points| !(1..=MAX_POINTS).contains(&points)) {
            return Err(format!("`points` must be from 1 to {MAX_POINTS}"));
        }
        if let Some(since) = self.since
            && let Some(until) = self.until
            && since >= until
        {
            return Err("`since` must be before `until`".into());
        }
        Ok(())
    }

    /// Returns whether all options that affect resampling have their defaults, so that a stored overview can be used.
    pub fn has_default_resampling(&self) -> bool {
        let resampling_options = Choice { retry: None, statistic: None, fitted: None, time_zone: None, ..self.clone() };
        resampling_options == Choice::default()
    }

    /// Returns whether a metric is selected.
    pub fn includes_metric(&self, metric: &str) -> bool {
        self.metrics.as_ref().is_none_or(|names| names.iter().any(|name| name == metric))
    }

    pub(crate) fn has_every_line(&self) -> bool {
        self.every_line == Some(true)
    }

    /// Returns the selected part of a span of time.
    pub fn select_span(&self, whole: &RangeInclusive<UnixSeconds>) -> RangeInclusive<UnixSeconds> {
        let clamp = |time: UnixSeconds| time.min(*whole.end()).max(*whole.start());
        clamp(self.since.unwrap_or(i64::MIN))..=clamp(self.until.unwrap_or(i64::MAX))
    }

    /// Returns the selected hosts, in their given order.
    pub fn select_hosts(&self, all_hosts: &[String]) -> Result<Vec<String>, String> {
        let Some(list) = &self.hosts else { return Ok(all_hosts.into()) };
        let selected: BTreeSet<String> =
            hostlist::expand(list)?.iter().map(|name| hostlist::short_name(name)).collect();
        Ok(all_hosts.iter().filter(|host| selected.contains(*host)).cloned().collect())
    }
}
