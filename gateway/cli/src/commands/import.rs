//! `gridscope import`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use gridscope_agent::collector::{Sink, Skipped};
use gridscope_agent::import::{self, Input, Summary};
use gridscope_agent::input::STANDARD_INPUT;
use gridscope_schema::batch::{Batch, Delivery, Import};
use gridscope_schema::document::digest;
use gridscope_schema::text::{count, counted};
use gridscope_server::{LOCAL_ORIGIN, check_origin};
use gridscope_store::Receipt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::arguments::Target;
use crate::client::Client;
use crate::data_folder::{DEFAULT, DataFolder};
use crate::operations::restoring::{Saved, is_export};
use crate::operations::{SKIPPED, Tally};
use crate::output::{self, Column, Format, Output, Rows, cell, note};
use crate::settings::SettingsFile;

const NAMED_SKIPS: u64 = 1000;
/// A shorter import shows no progress bar.
const LONG_IMPORT: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["paths", "list", "withdraw"]))]
pub struct Arguments {
    /// Files or folders: history, epoch and queue logs, or the output of condor_q, condor_history or condor_status
    /// in any syntax; adstash's search results; the output of sacct, squeue or scontrol; Slurm's jobcomp log; a
    /// ClusterCockpit job archive; a gridscope export. Gzipped or not. - is standard input.
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The data folder. By default ~/.local/state/gridscope.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Who the records count as reported by.
    #[arg(long, value_name = "NAME", default_value = LOCAL_ORIGIN, value_parser = |name: &str| check_origin(name).map(|()| name.to_owned()))]
    origin: String,
    /// The zone of times that are written without one, as Slurm's are. By default this host's.
    #[arg(long, value_name = "ZONE", value_parser = |name: &str| jiff::tz::TimeZone::get(name))]
    tz: Option<jiff::tz::TimeZone>,
    /// The columns of sacct or squeue output that has no header line, such as JobID,User,State.
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// List the earlier imports instead.
    #[arg(long)]
    list: bool,
    /// Forget all that the import with this id supplied instead.
    #[arg(long, value_name = "ID")]
    withdraw: Option<String>,
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    output: Output,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let folder = DataFolder::or_default(arguments.data.as_deref(), DEFAULT)?;
    let mut settings = arguments.settings.load(Some(&folder.0))?;
    let (exports, inputs): (Vec<_>, Vec<_>) =
        import::find(&arguments.paths)?.into_iter().partition(|input| is_export(&input.path));
    let mut client = Client::for_admin(&Target { data: Some(folder.0.clone()), ..Target::default() })?;
    if arguments.paths.is_empty() {
        return manage(&mut client, arguments).map(|()| ExitCode::SUCCESS);
    }
    let mut exported = Tally::new();
    for export in &exports {
        Saved::open(&export.path)?.merge(&mut client, None, false, &mut exported)?;
    }
    if !exports.is_empty() && arguments.origin != LOCAL_ORIGIN {
        note("note: an export's jobs keep their own origins");
    }
    settings.take_revision(&folder.0);
    let settings = import::Settings {
        htcondor: &settings.htcondor,
        slurm: &settings.slurm,
        node: &settings.node,
        zone: arguments.tz.clone(),
        columns: &arguments.columns,
    };
    let import = identify(&arguments.paths, &arguments.origin)?;
    let (mut summary, mut receipt) = load(&mut client, &inputs, &arguments.origin, import.clone(), &settings)?;
    // An export's jobs stay with those who supplied them.
    let id = (summary.files > 0).then_some(import.id);
    (summary.files, summary.records) = (summary.files + exports.len() as u64, summary.records + exported.get("jobs"));
    (summary.skipped, receipt.new_jobs) =
        (summary.skipped + exported.problems, receipt.new_jobs + exported.get("newJobs"));
    drop(exported);
    summary.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));

    if !summary.passed_over.is_empty() {
        let more = if summary.passed_over.len() > 3 { ", ..." } else { "" };
        let names = summary.passed_over[..summary.passed_over.len().min(3)].join(", ");
        note(format!(
            "passed over {} with no scheduler records: {names}{more}",
            counted(summary.passed_over.len() as u64, "file")
        ));
    }
    for file in &summary.without_records {
        note(file);
    }
    anyhow::ensure!(summary.records > 0 || !exports.is_empty(), "found no scheduler records to import");
    let Summary { files, records, skipped, .. } = summary;
    let result =
        json!({ "id": id, "files": files, "records": records, "skipped": skipped, "newJobs": receipt.new_jobs });
    match arguments.output.format {
        Format::Json => output::print_json(&result)?,
        Format::Csv => Rows::new(Format::Csv, &[], "").print_all(vec![result])?,
        Format::Table => {
            let news = match receipt {
                Receipt { new_jobs: 0, changed_jobs: 0, .. } => "nothing new".into(),
                Receipt { new_jobs, .. } => counted(new_jobs, "new job"),
            };
            output::print(&format!(
                "read {} from {}: {news}{}\n",
                counted(records, "record"),
                counted(files, "file"),
                id.map(|id| format!(" (import {id})")).unwrap_or_default()
            ))?;
        }
    }
    if skipped > 0 {
        note(format!("skipped {} that could not be read; the rest is imported", count(skipped)));
    }
    Ok(if skipped > 0 { ExitCode::from(SKIPPED) } else { ExitCode::SUCCESS })
}

/// The same paths are the same import. Standard input is a new one each time.
fn identify(paths: &[PathBuf], origin: &str) -> anyhow::Result<Import> {
    let name = |path: &PathBuf| match path == Path::new(STANDARD_INPUT) || path.starts_with("/dev") {
        true => Ok(format!("standard input at {}", jiff::Timestamp::now())),
        false => path
            .canonicalize()
            .map(|path| path.display().to_string())
            .with_context(|| format!("cannot read {}", path.display())),
    };
    let mut names = paths.iter().map(name).collect::<anyhow::Result<Vec<_>>>()?;
    names.sort();
    names.dedup();
    let id = format!("{:012x}", digest(&[origin, &names.join("\0")]) >> 16);
    let more = if names.len() > 3 { format!(" and {} more", names.len() - 3) } else { String::new() };
    Ok(Import { id, label: names[..names.len().min(3)].join(", ") + &more })
}

struct Relay<'a> {
    batches: SyncSender<Batch>,
    bar: &'a ProgressBar,
    skipped: u64,
}

impl Sink for Relay<'_> {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        self.batches.send(batch).map_err(|_| anyhow!("the store has stopped"))
    }

    fn skipped(&mut self, skipped: Skipped) {
        self.skipped += 1;
        match self.skipped {
            ..=NAMED_SKIPS => self.bar.suspend(|| note(format!("skipped {skipped}"))),
            number if number == NAMED_SKIPS + 1 => {
                self.bar.suspend(|| note("further skipped records are only counted"))
            }
            _ => {}
        }
    }
}

/// Reads on this thread while another stores. Returns once all is searchable.
pub fn load(
    client: &mut Client,
    inputs: &[Input],
    origin: &str,
    import: Import,
    settings: &import::Settings,
) -> anyhow::Result<(Summary, Receipt)> {
    let total: Option<u64> = inputs.iter().map(|input| input.bytes).sum();
    let template = if total.is_some() {
        "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left"
    } else {
        "{spinner} {binary_bytes}"
    };
    let bar = ProgressBar::new(total.unwrap_or(u64::MAX)).with_style(ProgressStyle::with_template(template)?);
    let (began, unshown) = (std::time::Instant::now(), std::cell::Cell::new(0));
    let progress = |bytes: u64| {
        unshown.set(unshown.get() + bytes);
        if began.elapsed() > LONG_IMPORT {
            bar.inc(unshown.take());
        }
    };
    let (batches, received) = sync_channel(1);
    let result = std::thread::scope(|scope| {
        let storing = scope.spawn(|| {
            let mut total = Receipt::default();
            for batch in received {
                let receipt = client.ingest(Delivery { origin: origin.into(), import: Some(import.clone()), batch })?;
                total += receipt;
            }
            client.refresh().map(|()| total)
        });
        let summary = import::read(inputs, settings, &mut Relay { batches, bar: &bar, skipped: 0 }, &progress);
        let receipt = storing.join().map_err(|_| anyhow!("the store has stopped"))??;
        Ok((summary?, receipt))
    });
    bar.finish_and_clear();
    result
}

fn manage(client: &mut Client, arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(id) = &arguments.withdraw {
        let answer =
            client.query("mutation($id: String!) { withdrawImport(id: $id) { jobs } }", json!({ "id": id }))?;
        return Ok(output::print(&format!(
            "withdrew what it said of {}\n",
            counted(answer["withdrawImport"]["jobs"].as_u64().unwrap_or(0), "job")
        ))?);
    }
    let answer = client.query("{ imports { id origin firstImported label } }", json!({}))?;
    let columns = [
        Column::text("ID", "/id", cell::text),
        Column::text("ORIGIN", "/origin", cell::text),
        Column::text("FIRST IMPORTED", "/firstImported", cell::time),
        Column::text("PATHS", "/label", cell::text),
    ];
    Rows::new(arguments.output.format, &columns, "nothing has been imported")
        .print_all(cell::items(&answer["imports"]).to_vec())
}
