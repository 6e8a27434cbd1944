//! `gridscope train`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use gridscope_anomaly::scores::Scores;
use gridscope_anomaly::telemetry::Sheet;
use gridscope_anomaly::training::{Label, LabelledRun, train};
use gridscope_anomaly::{Anomaly, Model, scores};
use gridscope_runtime::format::counted;

use super::anomaly_files;
use crate::output;
use crate::output::{Column, Output, Rows, cell};

const REQUIRED_COLUMNS: [&str; 4] = ["file", "anomaly", "start", "end"];

#[derive(Args)]
pub struct Arguments {
    /// A labels.csv file, or its folder. The columns are file, anomaly, start and end, and optionally application and
    /// group.
    #[arg(value_name = "LABELS")]
    labels: PathBuf,
    /// The file to write the model to. A gateway loads anomaly.model from its data folder. Without this option, only
    /// the scores are printed.
    #[arg(long, short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// A description of the training data and its source, which is shown with each diagnosis.
    #[arg(long, value_name = "TEXT")]
    about: Option<String>,
    /// The random seed that assigns runs to cross-validation folds. It does not affect the model.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    format: Output,
}

/// What `labels.csv` says about one file of samples.
#[derive(Default)]
struct FileLabels {
    labels: Vec<Label>,
    application: Option<String>,
    group: Option<String>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let labels_path =
        if arguments.labels.is_dir() { arguments.labels.join("labels.csv") } else { arguments.labels.clone() };
    let runs = read_runs(&labels_path)?;
    let run_count = counted(runs.len() as u64, "run");
    let about = arguments.about.clone().unwrap_or_else(|| format!("The model is this site's own, from {run_count}."));
    let model = train(&Vec::from_iter(&runs), &about);
    check_learned_anomalies(&model, &labels_path)?;
    if let Some(path) = &arguments.output {
        write_model(&model, path).with_context(|| format!("cannot write {}", path.display()))?;
        output::note(format!("Wrote {}, from {run_count}.", path.display()));
    }
    let scores = scores::cross_validate(&runs, arguments.seed);
    Rows::new(arguments.format.format, &score_columns(), "there are too few runs to score the model on unseen ones")
        .print_all(scores)
}

/// Reads `labels.csv` and every file of samples that it names.
fn read_runs(labels_path: &Path) -> anyhow::Result<Vec<LabelledRun>> {
    let labels_by_file = read_labels(labels_path)?;
    let mut runs = Vec::new();
    for (file, FileLabels { labels, application, group }) in &labels_by_file {
        let table = anomaly_files::read_samples(&labels_path.with_file_name("").join(file))?;
        let [samples] = &table.nodes[..] else {
            bail!("{file}: it has {} nodes, and a run to train on has one", table.nodes.len())
        };
        let (first, last) = samples.span().unwrap_or_default();
        ensure!(
            labels.iter().all(|label| label.start < last && label.end > first),
            "{}: a label of {file} lies outside its samples, which are from {first} to {last}",
            labels_path.display()
        );
        // A run that names another listed file as its group was made from that file.
        let is_variant = group.as_ref().is_some_and(|group| group != file && labels_by_file.contains_key(group));
        let group = group.as_ref().unwrap_or(file).clone();
        runs.push(LabelledRun::new(samples, labels.clone(), application.clone(), group, is_variant));
    }
    Ok(runs)
}

/// Returns the labels by the name of their file.
fn read_labels(path: &Path) -> anyhow::Result<BTreeMap<String, FileLabels>> {
    let text = anomaly_files::read_text(path)?;
    let mut sheet = Sheet::open(&text, |name| REQUIRED_COLUMNS.contains(&name))
        .map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
    let column = |name: &str| sheet.column(&[name]);
    let [Some(file_column), Some(anomaly_column), Some(start_column), Some(end_column)] = REQUIRED_COLUMNS.map(column)
    else {
        let missing: Vec<_> = REQUIRED_COLUMNS.into_iter().filter(|name| column(name).is_none()).collect();
        bail!("{}: columns are missing: {}", path.display(), missing.join(", "));
    };
    let application_column = column("application");
    let group_column = column("group");

    let mut labels_by_file: BTreeMap<String, FileLabels> = BTreeMap::new();
    let mut row = csv::StringRecord::new();
    while let Some(line) = sheet.next_row(&mut row) {
        let cell = |column: usize| row.get(column).unwrap_or_default().trim();
        let optional_cell = |column: Option<usize>| column.map(cell).filter(|text| !text.is_empty()).map(String::from);
        let file_labels = labels_by_file.entry(cell(file_column).into()).or_default();
        file_labels.application = optional_cell(application_column);
        file_labels.group = optional_cell(group_column);
        let label = parse_label(&sheet, cell(anomaly_column), cell(start_column), cell(end_column))
            .map_err(|problem| anyhow!("{}:{line}: {problem}", path.display()))?;
        file_labels.labels.extend(label);
    }
    Ok(labels_by_file)
}

/// Parses the cells of one row. Returns `None` for a row that marks a healthy run.
fn parse_label(sheet: &Sheet, anomaly: &str, start: &str, end: &str) -> Result<Option<Label>, String> {
    let name = anomaly.to_lowercase();
    if ["", "healthy", "none"].contains(&name.as_str()) {
        return Ok(None);
    }
    let Some(anomaly) = Anomaly::ALL.into_iter().find(|anomaly| anomaly.name() == name) else {
        return Err(format!("{name:?} is none of leak, memeater, dcopy, dial and healthy"));
    };
    let start = sheet.time(start)?;
    let end = sheet.time(end)?;
    if start < end { Ok(Some(Label { anomaly, start, end })) } else { Err("it must end after it starts".into()) }
}

/// Fails if the model has learned no anomaly, and prints a note if it has learned only some.
fn check_learned_anomalies(model: &Model, labels_path: &Path) -> anyhow::Result<()> {
    let (learned, unlearned): (Vec<_>, Vec<_>) =
        Anomaly::ALL.into_iter().partition(|anomaly| model.anomalies().contains(anomaly));
    ensure!(
        !learned.is_empty(),
        "{}: there is too little to learn from: it takes 40 windows with an anomaly, and 40 healthy ones",
        labels_path.display()
    );
    if !unlearned.is_empty() {
        let names = unlearned.iter().map(|anomaly| anomaly.name()).collect::<Vec<_>>().join(", ");
        output::note(format!("note: the runs have too little of {names}, so the model will not detect that"));
    }
    Ok(())
}

/// Writes the model under a temporary name first, so that a gateway never reads half a file.
fn write_model(model: &Model, path: &Path) -> std::io::Result<()> {
    let temporary_path = path.with_extension("part");
    std::fs::write(&temporary_path, model.to_json())?;
    std::fs::rename(&temporary_path, path)
}

fn score_columns() -> Vec<Column<Scores>> {
    let f1_column = |header, class: &'static str| {
        Column::number(header, move |scores: &Scores| {
            let f1 = scores.classes.get(class).and_then(|count| count.f1);
            f1.map(|f1| format!("{f1:.3}")).unwrap_or_default()
        })
    };
    vec![
        Column::text("SCORED", |scores: &Scores| cell::text(&scores.method)),
        Column::text("PACE", |scores: &Scores| cell::text(&scores.resolution.name())),
        Column::text("RUNS", |scores: &Scores| if scores.is_for_variants { "variants" } else { "own" }.into()),
        Column::number("WINDOWS", |scores: &Scores| gridscope_runtime::format::count(scores.window_count)),
        f1_column("F1 HEALTHY", "healthy"),
        f1_column("LEAK", Anomaly::Leak.name()),
        f1_column("MEMEATER", Anomaly::Memeater.name()),
        f1_column("DCOPY", Anomaly::Dcopy.name()),
        f1_column("DIAL", Anomaly::Dial.name()),
        Column::number("FALSE ALARMS", |scores: &Scores| {
            scores.false_alarm_rate.map(precise_percent).unwrap_or_default()
        }),
        Column::number("DECLINED", |scores: &Scores| precise_percent(scores.excluded_share)),
    ]
}

fn precise_percent(share: f64) -> String {
    format!("{:.1} %", 100.0 * share)
}
