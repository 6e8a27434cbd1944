//! `gridscope train`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use gridscope_anomaly::table::Sheet;
use gridscope_anomaly::training::{Label, Run, train};
use gridscope_anomaly::{Anomaly, scores};
use gridscope_runtime::format::counted;
use serde_json::{Value, json};

use super::diagnose;
use crate::output;
use crate::output::{Column, Output, Rows, cell};

const COLUMNS: [&str; 4] = ["file", "anomaly", "start", "end"];

#[derive(Args)]
pub struct Arguments {
    /// A labels.csv, or its folder. Its columns are file, anomaly, start and end, and may be application and group too.
    #[arg(value_name = "LABELS")]
    labels: PathBuf,
    /// Where to write the model. A gateway uses anomaly.model in its data folder. Without it, only scores are printed.
    #[arg(long, short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// What the model is trained on, and whose that is. It is shown with each diagnosis.
    #[arg(long, value_name = "TEXT")]
    about: Option<String>,
    /// Another seed deals the runs into other folds. The model stays the same.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    format: Output,
}

#[derive(Default)]
struct Listed {
    labels: Vec<Label>,
    application: Option<String>,
    group: Option<String>,
}

/// By file.
fn labels(path: &Path) -> anyhow::Result<BTreeMap<String, Listed>> {
    let text = diagnose::text_of(path)?;
    let mut sheet = Sheet::find(&text, |name| COLUMNS.contains(&name))
        .map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
    let [Some(file), Some(anomaly), Some(start), Some(end)] = COLUMNS.map(|name| sheet.column(&[name])) else {
        let missing = Vec::from_iter(COLUMNS.into_iter().filter(|name| sheet.column(&[name]).is_none()));
        bail!("{}: columns are missing: {}", path.display(), missing.join(", "));
    };
    let (optional, mut row) = (["application", "group"].map(|name| sheet.column(&[name])), csv::StringRecord::new());
    let mut files: BTreeMap<String, Listed> = BTreeMap::new();
    while let Some(line) = sheet.next_row(&mut row) {
        let (cell, here) = (
            |place: usize| row.get(place).unwrap_or_default().trim(),
            |it: String| anyhow!("{}:{line}: {it}", path.display()),
        );
        let (listed, name) = (files.entry(cell(file).into()).or_default(), cell(anomaly).to_lowercase());
        [listed.application, listed.group] =
            optional.map(|place| place.map(cell).filter(|it| !it.is_empty()).map(String::from));
        if !["", "healthy", "none"].contains(&name.as_str()) {
            let known = Anomaly::ALL.into_iter().find(|it| it.name() == name);
            let anomaly =
                known.ok_or_else(|| here(format!("{name:?} is none of leak, memeater, dcopy, dial and healthy")))?;
            let (start, end) = (sheet.time(cell(start)).map_err(here)?, sheet.time(cell(end)).map_err(here)?);
            ensure!(start < end, here("it must end after it starts".into()));
            listed.labels.push(Label { anomaly, start, end });
        }
    }
    Ok(files)
}

fn runs(path: &Path) -> anyhow::Result<Vec<Run>> {
    let (files, mut runs) = (labels(path)?, Vec::new());
    for (file, Listed { labels, application, group }) in &files {
        let table = diagnose::read(&path.with_file_name("").join(file))?;
        let [readings] = &table.nodes[..] else {
            bail!("{file}: it has {} nodes, and a run to train on has one", table.nodes.len())
        };
        let (first, last) = readings.span().unwrap_or_default();
        let is_within = labels.iter().all(|it| it.start < last && it.end > first);
        ensure!(
            is_within,
            "{}: a label of {file} lies outside its readings, which are from {first} to {last}",
            path.display()
        );
        let is_variant = group.as_ref().is_some_and(|group| group != file && files.contains_key(group));
        runs.push(Run::new(
            readings,
            labels.clone(),
            application.clone(),
            group.as_ref().unwrap_or(file).clone(),
            is_variant,
        ));
    }
    Ok(runs)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let path = if arguments.labels.is_dir() { arguments.labels.join("labels.csv") } else { arguments.labels.clone() };
    let runs = runs(&path)?;
    let about = arguments
        .about
        .clone()
        .unwrap_or_else(|| format!("The model is this site's own, from {}.", counted(runs.len() as u64, "run")));
    let model = train(&Vec::from_iter(&runs), &about);
    let (learned, unlearned): (Vec<_>, Vec<_>) =
        Anomaly::ALL.into_iter().partition(|it| model.anomalies().contains(it));
    ensure!(
        !learned.is_empty(),
        "{}: there is too little to learn from: it takes 40 windows with an anomaly, and 40 healthy ones",
        path.display()
    );
    if !unlearned.is_empty() {
        let names = Vec::from_iter(unlearned.iter().map(|it| it.name())).join(", ");
        output::note(format!("note: the runs have too little of {names}, so the model will not judge that"));
    }
    if let Some(path) = &arguments.output {
        let beside = path.with_extension("part");
        let write = std::fs::write(&beside, model.to_json()).and_then(|()| std::fs::rename(&beside, path));
        write.with_context(|| format!("cannot write {}", path.display()))?;
        output::note(format!("Wrote {}, from {}.", path.display(), counted(runs.len() as u64, "run")));
    }
    let f1 = |score: &Value| score.as_f64().map_or_else(String::new, |score| format!("{score:.3}"));
    let exact = |share: &Value| share.as_f64().map_or_else(String::new, |share| format!("{:.1} %", 100.0 * share));
    let columns = [
        Column::text("SCORED", "/method", cell::text),
        Column::text("PACE", "/pace", cell::text),
        Column::text("RUNS", "/variants", |variants| if *variants == true { "variants" } else { "own" }.into()),
        Column::number("WINDOWS", "/windows", cell::count),
        Column::number("F1 HEALTHY", "/classes/healthy/f1", f1),
        Column::number("LEAK", "/classes/leak/f1", f1),
        Column::number("MEMEATER", "/classes/memeater/f1", f1),
        Column::number("DCOPY", "/classes/dcopy/f1", f1),
        Column::number("DIAL", "/classes/dial/f1", f1),
        Column::number("FALSE ALARMS", "/falseAlarms", exact),
        Column::number("DECLINED", "/declined", exact),
    ];
    let scores = scores::cross_validate(&runs, arguments.seed).iter().map(|it| json!(it)).collect();
    Rows::new(arguments.format.format, &columns, "there are too few runs to score the model on unseen ones")
        .print_all(scores)
}
