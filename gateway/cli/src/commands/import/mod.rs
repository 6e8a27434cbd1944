//! `gridscope import`

mod routing;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use gridscope_agent::sources::collector::{Sink, SkippedRecord};
use gridscope_agent::sources::files;
use gridscope_agent::sources::files::input::STANDARD_INPUT;
use gridscope_agent::sources::files::{ImportSummary, InputFile};
use gridscope_auth::check_origin;
use gridscope_runtime::format::{count, counted};
use gridscope_schema::batch::{Batch, Delivery, Import};
use gridscope_schema::document::digest;
use gridscope_server::data_folder::{DEFAULT, DataFolder};
use gridscope_server::settings::SettingsFile;
use gridscope_store::Receipt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use self::routing::Router;
use crate::client::Client;
use crate::operations::restoring::{Saved, is_export};
use crate::operations::{SKIPPED, Tally};
use crate::options::Target;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, note};
use crate::queries::list_imports::ImportRow;
use crate::queries::{ListImports, WithdrawImport, field, list_imports, unsigned, withdraw_import};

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
    /// Who the records count as reported by. By default the origin of their scheduler's agent, or else local.
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_origin(name).map(|()| name.to_owned()))]
    origin: Option<String>,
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
        files::find(&arguments.paths)?.into_iter().partition(|input| is_export(&input.path));
    let mut client = Client::for_admin(&Target { data: Some(folder.0.clone()), ..Target::default() })?;
    if arguments.paths.is_empty() {
        return manage(&mut client, arguments).map(|()| ExitCode::SUCCESS);
    }
    let mut exported = Tally::new();
    for export in &exports {
        Saved::open(&export.path)?.merge(&mut client, None, false, &mut exported)?;
    }
    if !exports.is_empty() && arguments.origin.is_some() {
        note("note: an export's jobs keep their own origins");
    }
    settings.take_revision(&folder.0);
    let settings = files::ImportSettings {
        htcondor: &settings.htcondor,
        slurm: &settings.slurm,
        node: &settings.node,
        time_zone: arguments.tz.clone(),
        columns: &arguments.columns,
    };
    let names = path_names(&arguments.paths)?;
    let mut router = Router::new(&mut client, arguments.origin.as_deref())?;
    let (mut summary, mut receipt, origins) = load(&mut client, &inputs, &mut router, &names, &settings)?;
    for origin in origins.iter().filter(|origin| **origin != router.default_origin) {
        let id = identify(&names, origin).id;
        note(format!(
            "note: an agent of {origin} reports the same scheduler, so its records count under {origin} (import {id}). \
             --origin chooses another"
        ));
    }
    let main_origin = origins.get(&router.default_origin).or(origins.first()).unwrap_or(&router.default_origin);
    // An export's jobs stay with those who supplied them.
    let id = (summary.files > 0).then(|| identify(&names, main_origin).id);
    (summary.files, summary.records) = (summary.files + exports.len() as u64, summary.records + exported.get("jobs"));
    (summary.skipped, receipt.new_jobs) =
        (summary.skipped + exported.problems, receipt.new_jobs + exported.get("newJobs"));
    drop(exported);
    summary.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));

    if !summary.ignored_files.is_empty() {
        let more = if summary.ignored_files.len() > 3 { ", ..." } else { "" };
        let names = summary.ignored_files[..summary.ignored_files.len().min(3)].join(", ");
        note(format!(
            "passed over {} with no scheduler records: {names}{more}",
            counted(summary.ignored_files.len() as u64, "file")
        ));
    }
    for file in &summary.without_records {
        note(file);
    }
    anyhow::ensure!(summary.records > 0 || !exports.is_empty(), "found no scheduler records to import");
    let ImportSummary { files, records, skipped, .. } = summary;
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
    if receipt.duplicate_jobs > 0 {
        note("note: another origin has some of these jobs, and each job counts once");
    }
    if skipped > 0 {
        note(format!("skipped {} that could not be read; the rest is imported", count(skipped)));
    }
    Ok(if skipped > 0 { ExitCode::from(SKIPPED) } else { ExitCode::SUCCESS })
}

/// The same paths are the same import. Standard input is a new one each time.
fn path_names(paths: &[PathBuf]) -> anyhow::Result<Vec<String>> {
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
    Ok(names)
}

fn identify(names: &[String], origin: &str) -> Import {
    let id = format!("{:012x}", digest(&[origin, &names.join("\0")]) >> 16);
    let more = if names.len() > 3 { format!(" and {} more", names.len() - 3) } else { String::new() };
    Import { id, label: names[..names.len().min(3)].join(", ") + &more }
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

    fn report_skipped(&mut self, skipped: SkippedRecord) {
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

/// Reads on this thread while another stores. Returns once all is searchable, with the origins that got records.
fn load(
    client: &mut Client,
    inputs: &[InputFile],
    router: &mut Router,
    path_names: &[String],
    settings: &files::ImportSettings,
) -> anyhow::Result<(ImportSummary, Receipt, BTreeSet<String>)> {
    let total: Option<u64> = inputs.iter().map(|input| input.size_bytes).sum();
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
            let mut origins = BTreeSet::new();
            for (origin, batch) in received.into_iter().flat_map(|batch| router.divide(batch)) {
                let import = Some(identify(path_names, &origin));
                origins.insert(origin.clone());
                total += client.ingest(Delivery { origin, import, batch })?;
            }
            client.refresh().map(|()| (total, origins))
        });
        let summary = files::read(inputs, settings, &mut Relay { batches, bar: &bar, skipped: 0 }, &progress);
        let (receipt, origins) = storing.join().map_err(|_| anyhow!("the store has stopped"))??;
        Ok((summary?, receipt, origins))
    });
    bar.finish_and_clear();
    result
}

fn manage(client: &mut Client, arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(id) = &arguments.withdraw {
        let response = client.query::<WithdrawImport>(withdraw_import::Variables { id: id.clone() })?;
        let jobs = counted(unsigned(response.data.withdraw_import.jobs), "job");
        return Ok(output::print(&format!("withdrew what it said of {jobs}\n"))?);
    }
    let response = client.query::<ListImports>(list_imports::Variables)?;
    let columns = [
        Column::text("ID", |import: &ImportRow| cell::text(&import.id)),
        Column::text("ORIGIN", |import: &ImportRow| cell::text(&import.origin)),
        Column::text("FIRST IMPORTED", |import: &ImportRow| cell::time(import.first_imported)),
        Column::text("PATHS", |import: &ImportRow| cell::text(&import.label)),
    ];
    Rows::new(arguments.output.format, &columns, "nothing has been imported").print_field(field!(response.imports))
}
