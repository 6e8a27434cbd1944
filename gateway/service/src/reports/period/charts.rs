//! The charts of a period report: claimed cores and GPUs over time, by outcome.

use std::collections::BTreeMap;

use gridscope_report::description::{Chart, ChartKind, Line};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::time::HOUR;
use gridscope_store::query::UsageTotals;

use super::selection::Period;
use crate::Result;
use crate::usage::{Interval, Intervals, Usage};

const DAY: i64 = 24 * HOUR;

struct Outcome {
    label: &'static str,
    colour: &'static str,
    states: &'static [State],
}

const OUTCOMES: [Outcome; 6] = [
    Outcome { label: "succeeded", colour: "succeeded", states: &[State::Succeeded] },
    Outcome { label: "failed", colour: "failed", states: &[State::Failed, State::Retrying] },
    Outcome { label: "evicted or held", colour: "evicted", states: &[State::Evicted, State::Held] },
    Outcome { label: "cancelled", colour: "cancelled", states: &[State::Cancelled] },
    Outcome { label: "outcome unknown", colour: "other", states: &[State::Unknown] },
    Outcome { label: "unfinished", colour: "running", states: &[State::Pending, State::Running, State::Transferring] },
];

struct Resource {
    title: &'static str,
    seconds: fn(UsageTotals) -> i128,
    checkpointed_seconds: fn(UsageTotals) -> i128,
}

const RESOURCES: [Resource; 2] = [
    Resource {
        title: "Claimed cores",
        seconds: |totals| totals.core_seconds,
        checkpointed_seconds: |totals| totals.checkpointed_core_seconds,
    },
    Resource {
        title: "Claimed GPUs",
        seconds: |totals| totals.gpu_seconds,
        checkpointed_seconds: |totals| totals.checkpointed_gpu_seconds,
    },
];

/// Returns the interval that gives a period of this length a readable number of bars, and its name.
fn interval_for(seconds: i64) -> (Interval, &'static str) {
    match seconds {
        _ if seconds <= 4 * HOUR => (Interval::Minute, "minute"),
        _ if seconds <= 10 * DAY => (Interval::Hour, "hour"),
        _ if seconds <= 200 * DAY => (Interval::Day, "day"),
        _ if seconds <= 1500 * DAY => (Interval::Week, "week"),
        _ => (Interval::Month, "month"),
    }
}

struct UsageOverTime<'a> {
    edges: Vec<UnixSeconds>,
    by_start: BTreeMap<UnixSeconds, &'a Usage>,
    interval_name: &'static str,
}

impl UsageOverTime<'_> {
    /// Returns the mean number of claimed units in each interval.
    fn line(&self, label: &str, colour: &str, seconds: impl Fn(&Usage) -> i128) -> Line {
        let mean = |(start, end): (&UnixSeconds, &UnixSeconds)| {
            Some(self.by_start.get(start).map_or(0, |usage| seconds(usage)) as f64 / (end - start) as f64)
        };
        let values = self.edges.iter().zip(&self.edges[1..]).map(mean).collect();
        Line { label: label.into(), colour: Some(colour.into()), values, ..Line::default() }
    }

    /// Returns the chart of one resource, or `None` if none of the resource was claimed.
    fn chart(&self, resource: &Resource) -> Option<Chart> {
        let mut lines = Vec::new();
        for outcome in &OUTCOMES {
            lines.push(self.line(outcome.label, outcome.colour, |usage| {
                let totals = usage.sum(|state| outcome.states.contains(&state));
                (resource.seconds)(totals) - (resource.checkpointed_seconds)(totals)
            }));
        }
        lines.push(
            self.line("saved by checkpoints", "transferring", |usage| (resource.checkpointed_seconds)(usage.total())),
        );
        lines.retain(|line| line.values.0.iter().any(|value| *value > 0.0));
        (!lines.is_empty()).then(|| Chart {
            title: resource.title.into(),
            note: format!("the mean of each {}, by outcome", self.interval_name),
            kind: ChartKind::Bars,
            edges: self.edges.iter().map(|at| Some(*at as f64)).collect(),
            lines,
            ..Chart::default()
        })
    }
}

impl Period<'_> {
    pub(super) async fn charts(&self) -> Result<Vec<Chart>> {
        let (interval, interval_name) = interval_for(self.range.end - self.range.start);
        let rows = self.usage(&[], Some(interval)).await?.rows;
        let usage = UsageOverTime {
            edges: Intervals::new(self.range.clone(), interval, self.zone.clone())?.edges(),
            by_start: rows.iter().filter_map(|row| Some((row.start?, &row.usage))).collect(),
            interval_name,
        };
        Ok(RESOURCES.iter().filter_map(|resource| usage.chart(resource)).collect())
    }
}
