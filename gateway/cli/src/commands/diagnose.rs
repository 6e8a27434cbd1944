//! `gridscope diagnose`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use gridscope_anomaly::{Anomaly, Model};
use gridscope_runtime::format::quantity;
use serde::Deserialize;
use serde_json::Value;

use super::anomaly_files;
use crate::output;
use crate::output::{Column, Format, Output, cell, table, wrapped};
use crate::queries::{Response, field};

/// The smallest time in a file that is read as Unix time. Smaller times count from the file's start.
const MIN_UNIX_SECONDS: i64 = 100_000_000;

#[derive(Args)]
pub struct Arguments {
    /// CSV files of node metrics, plain or gzipped, with LDMS's meminfo, vmstat and procstat columns or gridscope's
    /// metrics.
    #[arg(value_name = "FILE.csv", required = true)]
    files: Vec<PathBuf>,
    /// Use this model from `gridscope train` instead of the built-in model.
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

/// The part of [`gridscope_anomaly::to_json`] that the table shows, and the file's name.
#[derive(Deserialize)]
struct FileDiagnosis {
    file: String,
    verdict: String,
    nodes: u64,
    anomalies: Vec<AnomalySummary>,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct AnomalySummary {
    anomaly: Anomaly,
    share: Option<f64>,
    nodes: u64,
    since: Option<f64>,
    /// Why the model could not classify the samples.
    reason: Option<String>,
    features: Vec<Feature>,
}

/// A feature that points to an anomaly. Its numbers are `None` if they are not finite.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feature {
    about: String,
    unit: String,
    value: Option<f64>,
    healthy_range: [Option<f64>; 2],
}

#[derive(Deserialize)]
struct Span {
    anomaly: Anomaly,
    node: Option<String>,
    start: Option<f64>,
    end: Option<f64>,
    probability: Option<f64>,
}

/// Diagnoses every file that can be read. The exit status is a failure if any file cannot.
pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let model = match &arguments.model {
        Some(path) => Model::read(path)?,
        None => Model::built_in(),
    };
    let mut diagnoses = Vec::new();
    for path in &arguments.files {
        match diagnose_file(&model, path) {
            Ok(diagnosis) => diagnoses.push(diagnosis),
            Err(error) => output::note(format!("gridscope: {error:#}")),
        }
    }
    match arguments.output.format {
        Format::Json => output::print_json(&diagnoses.iter().map(|diagnosis| diagnosis.json.clone()).collect())?,
        Format::Csv => {
            let rows: Vec<Value> = diagnoses.iter().flat_map(csv_rows).collect();
            output::print_csv(&rows, "no anomaly was found")?;
        }
        Format::Table => {
            let sections: Vec<String> = diagnoses.iter().map(|diagnosis| render(&diagnosis.data)).collect();
            output::print(&sections.join("\n"))?;
        }
    }
    Ok(if diagnoses.len() == arguments.files.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn diagnose_file(model: &Model, path: &Path) -> anyhow::Result<Response<FileDiagnosis>> {
    let file = anomaly_files::read_samples(path)?;
    let nodes: Vec<_> = file.nodes.iter().map(|samples| model.diagnose(samples)).collect();
    let mut json = gridscope_anomaly::to_json(&nodes, &file.notes);
    if let Some(members) = json.as_object_mut() {
        members.shift_insert(0, "file".into(), path.display().to_string().into());
    }
    Ok(Response::from_json(json)?)
}

/// Returns a row for each span, with the file's name in front.
fn csv_rows(diagnosis: &Response<FileDiagnosis>) -> Vec<Value> {
    let file = field!(diagnosis.file);
    field!(diagnosis.spans).items().map(|span| [file.entry()].into_iter().chain(span.members()).collect()).collect()
}

fn render(diagnosis: &FileDiagnosis) -> String {
    let mut out = format!("{}: {}\n", cell::text(&diagnosis.file), cell::text(&diagnosis.verdict));
    for summary in &diagnosis.anomalies {
        out += &wrapped(&format!("  {:<26}", summary.anomaly.title()), &verdict(summary, diagnosis.nodes));
        for feature in &summary.features {
            out += &wrapped(&format!("{:28}- ", ""), &describe_feature(feature));
        }
    }
    if !diagnosis.spans.is_empty() {
        let columns = [
            Column::text("  ANOMALY", |span: &Span| format!("  {}", cell::text(&span.anomaly))),
            Column::text("NODE", |span: &Span| cell::or_blank(&span.node)).optional(),
            Column::number("FROM", |span: &Span| file_time(span.start)),
            Column::number("TO", |span: &Span| file_time(span.end)),
            Column::number("PROBABILITY", |span: &Span| cell::percent(span.probability)),
        ];
        out += &table(&columns, &diagnosis.spans);
    }
    out
}

fn verdict(summary: &AnomalySummary, node_count: u64) -> String {
    if let Some(reason) = &summary.reason {
        return format!("cannot judge: {reason}");
    }
    if summary.since.is_none() {
        return "not found".into();
    }
    let nodes = if node_count == 1 { String::new() } else { format!(" on {} of {node_count} nodes,", summary.nodes) };
    format!("in {} of the time,{nodes} from {}", cell::percent(summary.share), file_time(summary.since))
}

fn describe_feature(feature: &Feature) -> String {
    let number = |value: Option<f64>| quantity(value.unwrap_or(0.0), "");
    let value = format!("{} {}", number(feature.value), feature.unit);
    let [low, high] = feature.healthy_range;
    format!("{}: {}, where healthy is {} to {}", feature.about, value.trim_end(), number(low), number(high))
}

/// Formats a time from a file, as a date or as seconds since the file's start.
fn file_time(seconds: Option<f64>) -> String {
    let seconds = seconds.unwrap_or(0.0).round() as i64;
    if seconds >= MIN_UNIX_SECONDS {
        jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string()
    } else {
        format!("{seconds} s")
    }
}
