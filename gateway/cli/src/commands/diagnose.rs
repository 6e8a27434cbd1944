//! `gridscope diagnose`

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use gridscope_agent::sources::files::input;
use gridscope_anomaly::{Anomaly, Model, table as sheet};
use gridscope_runtime::format::quantity;
use serde_json::{Value, json};

use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, table, wrapped};

const LARGEST_FILE: u64 = 512 << 20;

#[derive(Args)]
pub struct Arguments {
    /// Readings of nodes, plain or gzipped: LDMS's meminfo, vmstat and procstat columns, or gridscope's metrics.
    #[arg(value_name = "FILE.csv", required = true)]
    files: Vec<PathBuf>,
    /// A model from `gridscope train`, in place of the built-in one.
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn text_of(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        input::decoded(input::open(path)?)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than 512 MiB");
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| input::lenient_text(error.as_bytes(), usize::MAX - 4)))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// What is amiss in a file that can be read goes to standard error.
pub fn read(path: &Path) -> anyhow::Result<sheet::Table> {
    let table = sheet::parse(&text_of(path)?).map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
    table.notes.iter().for_each(|note| output::note(format!("note: {}: {note}", path.display())));
    Ok(table)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let model = arguments.model.as_deref().map_or_else(|| Ok(Model::built_in()), Model::read)?;
    let mut answers = Vec::new();
    for path in &arguments.files {
        let Ok(table) = read(path).map_err(|error| output::note(format!("gridscope: {error:#}"))) else { continue };
        let nodes = Vec::from_iter(table.nodes.iter().map(|readings| model.diagnose(readings)));
        let mut answer = gridscope_anomaly::to_json(&nodes, &table.notes);
        answer.as_object_mut().map(|it| it.shift_insert(0, "file".into(), json!(path.display().to_string())));
        answers.push(answer);
    }
    match arguments.output.format {
        Format::Json => output::print_json(&json!(answers))?,
        Format::Csv => {
            let with_file = |file: &Value, span: &Value| {
                Value::from_iter(
                    [("file".into(), file.clone())].into_iter().chain(span.as_object().cloned().unwrap_or_default()),
                )
            };
            let spans =
                answers.iter().flat_map(|it| cell::items(&it["spans"]).iter().map(|span| with_file(&it["file"], span)));
            Rows::new(Format::Csv, &[], "no anomaly was found").print_all(spans.collect())?
        }
        Format::Table => output::print(&Vec::from_iter(answers.iter().map(render)).join("\n"))?,
    }
    Ok(if answers.len() == arguments.files.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A file's clock counts from its start, or from 1970.
fn moment(seconds: &Value) -> String {
    match seconds.as_f64().map(|seconds| seconds.round() as i64) {
        Some(at @ 100_000_000..) => jiff::Timestamp::from_second(at).unwrap_or_default().to_string(),
        other => format!("{} s", other.unwrap_or(0)),
    }
}

fn render(answer: &Value) -> String {
    let mut out = format!("{}: {}\n", cell::text(&answer["file"]), cell::text(&answer["verdict"]));
    for (anomaly, it) in Anomaly::ALL.iter().zip(cell::items(&answer["anomalies"])) {
        let nodes = if answer["nodes"] == 1 {
            String::new()
        } else {
            format!(" on {} of {} nodes,", it["nodes"], answer["nodes"])
        };
        let verdict = match it["reason"].as_str() {
            Some(reason) => format!("cannot judge: {reason}"),
            None if it["since"].is_null() => "not found".into(),
            None => format!("in {} of the time,{nodes} from {}", cell::percent(&it["share"]), moment(&it["since"])),
        };
        out += &wrapped(&format!("  {:<26}", anomaly.title()), &verdict);
        for feature in cell::items(&it["features"]) {
            let figure = |pointer| quantity(feature.pointer(pointer).and_then(Value::as_f64).unwrap_or(0.0), "");
            let [about, unit] = ["about", "unit"].map(|key| feature[key].as_str().unwrap_or_default());
            let value = format!("{} {unit}", figure("/value"));
            let healthy = format!("{} to {}", figure("/healthyRange/0"), figure("/healthyRange/1"));
            out += &wrapped(
                &format!("{:28}- ", ""),
                &format!("{about}: {}, where healthy is {healthy}", value.trim_end()),
            );
        }
    }
    let columns = [
        Column::text("  ANOMALY", "/anomaly", |name| format!("  {}", cell::text(name))),
        Column::text("NODE", "/node", cell::or_blank).optional(),
        Column::number("FROM", "/start", moment),
        Column::number("TO", "/end", moment),
        Column::number("PROBABILITY", "/probability", cell::percent),
    ];
    let spans = cell::items(&answer["spans"]);
    if spans.is_empty() { out } else { out + &table(&columns, spans) }
}
