//! What a reader can choose of a report.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use async_graphql::{Enum, InputObject};
use gridscope_schema::{UnixSeconds, hostlist, metrics};
use serde::{Deserialize, Serialize};

const MAX_POINTS: usize = 5000;

/// What each line of a chart is of. A metric that is not measured so finely is shown by node.
#[derive(Enum, Clone, Copy, PartialEq, Eq, Deserialize)]
#[graphql(name = "ReportBy", rename_items = "camelCase")]
#[serde(rename_all = "camelCase")]
pub enum By {
    /// All the nodes together.
    Job,
    /// Each node.
    Node,
    /// Each socket.
    Socket,
    /// Each hardware thread.
    Core,
    /// Each GPU.
    Gpu,
}

/// How a node's parts make its line, and the nodes the job's.
#[derive(Enum, Clone, Copy, PartialEq, Eq, Deserialize)]
#[graphql(remote = "metrics::Combine", rename_items = "camelCase")]
#[serde(rename_all = "camelCase")]
pub enum Combine {
    /// Their sum. Percentages, clocks and temperatures have none, and stay as they are.
    Sum,
    /// Their mean.
    Mean,
    /// The greatest.
    Max,
}

/// One figure of many readings.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[graphql(rename_items = "camelCase")]
#[serde(rename_all = "camelCase")]
pub enum Statistic {
    /// The least.
    Min,
    /// The mean.
    #[default]
    Mean,
    /// The greatest.
    Max,
}

/// What a report is to show. Its tiles and its footprint are always of the whole attempt.
#[derive(InputObject, Clone, Default, PartialEq, Deserialize)]
#[graphql(name = "ReportChoice")]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Choice {
    /// A job's attempt, from 0. By default the last that has started.
    pub retry: Option<u32>,
    /// Names from `metrics`. All by default.
    pub metrics: Option<Vec<String>>,
    /// Only these nodes, as a list such as `n[01-04],gpu1`.
    pub hosts: Option<String>,
    /// By default GPUs' metrics are by GPU, and the others by node, with a chart for each file system.
    pub by: Option<By>,
    /// By default rates and sizes are summed, and percentages averaged.
    pub combine: Option<Combine>,
    /// What the table of nodes shows. By default the mean.
    pub statistic: Option<Statistic>,
    /// Whether each axis fits its readings, and not its limit.
    pub fitted: Option<bool>,
    /// In seconds since 1970.
    pub since: Option<UnixSeconds>,
    /// In seconds since 1970.
    pub until: Option<UnixSeconds>,
    /// The most intervals in a chart: 240 by default, up to 5,000, and fewer with very many nodes.
    pub points: Option<usize>,
    /// A line for each, however many they are, and no bands.
    pub every_line: Option<bool>,
    /// An IANA name, for the times in texts. UTC by default.
    pub time_zone: Option<String>,
}

impl Choice {
    pub fn check(&self) -> Result<(), String> {
        if self.points.is_some_and(|points| !(1..=MAX_POINTS).contains(&points)) {
            return Err(format!("`points` must be from 1 to {MAX_POINTS}"));
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err("`since` must be before `until`".into());
        }
        Ok(())
    }

    /// Whether it gathers what a report gathers by default.
    pub fn is_plain(&self) -> bool {
        let shown = Choice { retry: None, statistic: None, fitted: None, time_zone: None, ..self.clone() };
        shown == Choice::default()
    }

    pub fn wants(&self, metric: &str) -> bool {
        self.metrics.as_ref().is_none_or(|names| names.iter().any(|name| name == metric))
    }

    /// The chosen part of `whole`.
    pub fn span(&self, whole: &RangeInclusive<UnixSeconds>) -> RangeInclusive<UnixSeconds> {
        let within = |at: UnixSeconds| at.min(*whole.end()).max(*whole.start());
        within(self.since.unwrap_or(i64::MIN))..=within(self.until.unwrap_or(i64::MAX))
    }

    /// Those of `all` that are chosen.
    pub fn hosts_of(&self, all: &[String]) -> Result<Vec<String>, String> {
        let Some(list) = &self.hosts else { return Ok(all.into()) };
        let names = BTreeSet::from_iter(hostlist::expand(list)?.iter().map(|name| hostlist::short_name(name)));
        Ok(all.iter().filter(|host| names.contains(*host)).cloned().collect())
    }
}
