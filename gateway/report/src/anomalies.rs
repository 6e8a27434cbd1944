//! The sections that show the anomaly model's results, for a job or for an uploaded file.
//!
//! The times in their charts count from the start of the run.

use gridscope_anomaly::{AnomalySummary, Evidence, Sample};
use gridscope_runtime::format::{duration, quantity};

use crate::description::{Chart, Line, Numbers, Observation, Section, Table};
use crate::text::capitalize;

/// One feature over time, in one run.
struct FeatureSeries<'a> {
    label: &'a str,
    colour: &'a str,
    samples: &'a [Sample],
    /// The start of the run, on the samples' clock.
    start: f64,
}

/// The intervals of a chart, each with a value or a gap.
struct Intervals {
    edges: Vec<f64>,
    values: Vec<Option<f64>>,
}

impl FeatureSeries<'_> {
    /// Centres an interval on each sample, and adds an empty interval wherever samples are missing.
    fn intervals(&self) -> Intervals {
        let step = self.samples.windows(2).map(|pair| pair[1].time - pair[0].time).reduce(f64::min).unwrap_or(1.0);
        let mut edges = vec![0.0];
        let mut values = Vec::new();
        for sample in self.samples {
            let centre = sample.time - self.start;
            let previous_end = edges[edges.len() - 1];
            if centre - step / 2.0 > previous_end + step / 4.0 {
                edges.push(centre - step / 2.0);
                values.push(None);
            }
            edges.push(centre + step / 2.0);
            values.push(Some(sample.value));
        }
        Intervals { edges, values }
    }
}

/// Charts a series of a feature against the feature's healthy range.
fn feature_chart(title: String, feature: &Evidence, series: FeatureSeries) -> Chart {
    let Intervals { edges, values } = series.intervals();
    let [min_healthy, max_healthy] = feature.healthy_range;
    let healthy_band = Line {
        label: "nine in ten healthy windows".into(),
        colour: Some("succeeded".into()),
        low: Numbers(vec![min_healthy; values.len()]),
        high: Numbers(vec![max_healthy; values.len()]),
        ..Line::default()
    };
    let line = Line {
        label: series.label.into(),
        colour: Some(series.colour.into()),
        values: Numbers::rounded(values.into_iter(), 4),
        ..Line::default()
    };
    // The anomalous run's chart and the healthy run's chart get the same scale.
    let top = feature.series.iter().chain(&feature.healthy_series).map(|sample| sample.value).reduce(f64::max);
    let lines = vec![line, healthy_band];
    Chart { title, note: feature.unit.into(), edges: Numbers(edges), lines, top, ..Chart::default() }
}

/// Returns two charts for each feature that decided a verdict: one of the worst node, and one of a healthy run.
fn feature_charts(summary: &AnomalySummary, start: f64) -> Vec<Chart> {
    let node = summary.worst_node.as_deref().unwrap_or("this run");
    let mut charts = Vec::new();
    for feature in &summary.evidence {
        let anomalous = FeatureSeries { label: node, colour: "failed", samples: &feature.series, start };
        let healthy = FeatureSeries {
            label: "a healthy run of the model's training",
            colour: "running",
            samples: &feature.healthy_series,
            start: 0.0,
        };
        charts.push(feature_chart(capitalize(&feature.description), feature, anomalous));
        charts.push(feature_chart(format!("{}, in a healthy run", feature.name), feature, healthy));
    }
    charts
}

fn feature_table(features: &[Evidence]) -> Table {
    let healthy_range = |feature: &Evidence| {
        let [min, max] = feature.healthy_range;
        Some(format!("{} to {}", quantity(min, ""), quantity(max, feature.unit)))
    };
    Table::builder("The features that decided", features)
        .text("Feature", |feature| Some(format!("{} ({})", feature.description, feature.name)))
        .number("Weight", "%", |feature| Some((feature.weight * 100.0).round()))
        .quantity("Here", |feature| Some(quantity(feature.value, feature.unit)))
        .quantity("When healthy", healthy_range)
        .finish()
}

/// Returns the section that explains an anomaly, or `None` if the anomaly was not found.
fn anomaly_section(summary: &AnomalySummary, node_count: usize, start: f64) -> Option<Section> {
    let share = quantity((summary.share? * 100.0).round(), "%");
    let delay = duration((summary.first_seen? - start).max(0.0) as i64);
    let nodes =
        if node_count > 1 { format!(", on {} of {node_count} nodes", summary.node_count) } else { String::new() };
    let text = format!("It shows in {share} of the time{nodes}, first at {delay} after the start.");
    Some(Section {
        observations: vec![Observation::new(text, &[])],
        charts: feature_charts(summary, start),
        ..Section::with_tables(summary.anomaly.title(), [feature_table(&summary.evidence)])
    })
}

fn verdict_table(summaries: &[AnomalySummary], start: f64) -> Table {
    let verdict = |summary: &AnomalySummary| match &summary.reason {
        Some(reason) => format!("{}: {reason}", summary.verdict),
        None => summary.verdict.into(),
    };
    Table::builder("Anomalies", summaries)
        .text("Anomaly", |summary| Some(summary.anomaly.title().into()))
        .text("Verdict", |summary| Some(verdict(summary)))
        .number("Share of the time", "%", |summary| Some((summary.share? * 100.0).round()))
        .number("Nodes", "", |summary| summary.share.is_some().then_some(summary.node_count as f64))
        .number("First seen after", "s", |summary| Some((summary.first_seen? - start).max(0.0)))
        .omit_if_empty()
        .finish()
}

/// Returns a section with all verdicts, followed by a section for each anomaly that was found.
///
/// `start` is the start of the run, on the summaries' clock.
pub fn sections(summaries: &[AnomalySummary], node_count: usize, start: f64, note: String) -> Vec<Section> {
    let verdicts = Section { note: Some(note), ..Section::with_tables("Anomalies", [verdict_table(summaries, start)]) };
    let mut sections = vec![verdicts];
    sections.extend(summaries.iter().filter_map(|summary| anomaly_section(summary, node_count, start)));
    sections
}
