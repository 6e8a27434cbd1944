//! What the anomaly model has seen on a job's nodes, or in a file. Its charts' times count from the start.

use gridscope_anomaly::{Course, Evidence, Summary};
use gridscope_runtime::format::{duration, quantity};

use crate::description::{Chart, Line, Numbers, Observation, Section};
use crate::table::Table;

fn chart(
    title: String,
    note: &str,
    label: &str,
    colour: &str,
    course: &Course,
    start: f64,
    feature: &Evidence,
) -> Chart {
    let step = course.windows(2).map(|pair| pair[1].0 - pair[0].0).reduce(f64::min).unwrap_or(1.0);
    let (mut edges, mut values) = (vec![0.0], Vec::new());
    for (at, value) in course.iter().map(|(at, value)| (at - start, *value)) {
        if edges.last().is_some_and(|last| at - step / 2.0 > last + step / 4.0) {
            edges.push(at - step / 2.0);
            values.push(None);
        }
        edges.push(at + step / 2.0);
        values.push(Some(value));
    }
    let [low, high] = feature.healthy_range.map(|end| Numbers(vec![end; values.len()]));
    let line = Line {
        label: label.into(),
        colour: Some(colour.into()),
        values: Numbers::rounded(values.into_iter(), 4),
        ..Line::default()
    };
    let usual = Line {
        label: "nine in ten healthy windows".into(),
        colour: Some("succeeded".into()),
        low,
        high,
        ..Line::default()
    };
    let top = feature.course.iter().chain(&feature.healthy_course).map(|point| point.1).reduce(f64::max);
    Chart { title, note: note.into(), edges: Numbers(edges), lines: vec![line, usual], top, ..Chart::default() }
}

fn of_anomaly(summary: &Summary, nodes: usize, start: f64) -> Option<Section> {
    let (share, since) = (quantity((summary.share? * 100.0).round(), "%"), summary.since? - start);
    let place = if nodes > 1 { format!(", on {} of {nodes} nodes", summary.nodes) } else { String::new() };
    let text = format!(
        "It shows in {share} of the time{place}, first at {} after the start.",
        duration(since.max(0.0) as i64)
    );
    let node = summary.node.as_deref().unwrap_or("this run");
    let charts = summary.features.iter().flat_map(|it| {
        let title: String =
            it.about.chars().take(1).flat_map(char::to_uppercase).chain(it.about.chars().skip(1)).collect();
        [
            chart(title, it.unit, node, "failed", &it.course, start, it),
            chart(
                format!("{}, in a healthy run", it.name),
                it.unit,
                "a healthy run of the model's training",
                "running",
                &it.healthy_course,
                0.0,
                it,
            ),
        ]
    });
    let table = Table::of("The features that decided", &summary.features)
        .text("Feature", |it| Some(format!("{} ({})", it.about, it.name)))
        .number("Weight", "%", |it| Some((it.weight * 100.0).round()))
        .figure("Here", |it| Some(quantity(it.value, it.unit)))
        .figure("When healthy", |it| {
            Some(format!("{} to {}", quantity(it.healthy_range[0], ""), quantity(it.healthy_range[1], it.unit)))
        });
    Some(Section {
        observations: vec![Observation { text, metrics: Vec::new() }],
        charts: charts.collect(),
        ..Section::of_tables(summary.anomaly.title(), [table.done()])
    })
}

/// The verdicts, and then a section for each anomaly that was found. `start` is on the summaries' clock.
pub fn sections(summaries: &[Summary], nodes: usize, start: f64, note: String) -> Vec<Section> {
    let table = Table::of("Anomalies", summaries)
        .text("Anomaly", |it| Some(it.anomaly.title().into()))
        .text("Verdict", |it| {
            Some(it.reason.iter().fold(it.verdict.into(), |verdict, reason| format!("{verdict}: {reason}")))
        })
        .number("Share of the time", "%", |it| Some((it.share? * 100.0).round()))
        .number("Nodes", "", |it| it.share.map(|_| it.nodes as f64))
        .number("First seen after", "s", |it| Some((it.since? - start).max(0.0)))
        .optional();
    let verdicts = Section { note: Some(note), ..Section::of_tables("Anomalies", [table.done()]) };
    [verdicts].into_iter().chain(summaries.iter().filter_map(|it| of_anomaly(it, nodes, start))).collect()
}
