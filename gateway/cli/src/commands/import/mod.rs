//! `gridscope import`

mod identity;
mod load;
mod routing;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use gridscope_agent::sources::files;
use gridscope_agent::sources::files::{ImportSettings, ImportSummary, InputFile};
use gridscope_auth::{LOCAL_ORIGIN, check_origin};
use gridscope_runtime::format::{count, counted};
use gridscope_server::data_folder::{DEFAULT_NAME, DataFolder};
use gridscope_server::settings::SettingsFile;
use gridscope_store::Receipt;
use serde_json::json;

use self::identity::{ImportedPaths, MAX_LISTED_NAMES};
use self::load::{LoadResult, load};
use self::routing::Router;
use crate::client::Client;
use crate::operations::{EXIT_RECORDS_SKIPPED, ExportReader, Tally, is_export};
use crate::options::Target;
use crate::output::{Column, Format, Output, Rows, cell, note};
use crate::queries::list_imports::ImportRow;
use crate::queries::{ListImports, WithdrawImport, field, list_imports, unsigned, withdraw_import};
use crate::{output, own_jobs};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["paths", "list", "withdraw"]))]
pub struct Arguments {
    /// The files or folders to import, plain or gzipped, or - for standard input. Accepted are HTCondor's history,
    /// epoch and queue logs; job event logs and DAGMan's nodes.log, alone or in a results folder; the output of
    /// condor_q, condor_history or condor_status in any syntax; adstash's search results; the output of sacct, squeue
    /// or scontrol; Slurm's jobcomp log; a ClusterCockpit job archive; and a gridscope export.
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The data folder. By default ~/.local/state/gridscope.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The origin to store the records under. By default the origin of their scheduler's agent, or `local` if there is
    /// no such agent.
    #[arg(long, value_name = "NAME", value_parser = |name: &str| check_origin(name).map(|()| name.to_owned()))]
    origin: Option<String>,
    /// The time zone for timestamps that have none, such as those of Slurm and of event logs. By default this host's
    /// time zone.
    #[arg(long, value_name = "ZONE", value_parser = |name: &str| jiff::tz::TimeZone::get(name))]
    tz: Option<jiff::tz::TimeZone>,
    /// The columns of sacct or squeue output that has no header line, such as JobID,User,State.
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// List earlier imports instead of importing.
    #[arg(long)]
    list: bool,
    /// Remove everything that the import with this id supplied, instead of importing.
    #[arg(long, value_name = "ID")]
    withdraw: Option<String>,
    #[command(flatten)]
    settings: SettingsFile,
    #[command(flatten)]
    output: Output,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let folder = DataFolder::given_or_default(arguments.data.as_deref(), DEFAULT_NAME)?;
    let mut settings = arguments.settings.load(Some(&folder.0))?;
    let (exports, inputs): (Vec<_>, Vec<_>) =
        files::find(&arguments.paths)?.into_iter().partition(|input| is_export(&input.path));
    let mut client = Client::for_admin(&Target { data: Some(folder.0.clone()), ..Target::default() })?;
    if arguments.paths.is_empty() {
        match &arguments.withdraw {
            Some(id) => withdraw(&mut client, id)?,
            None => list(&mut client, arguments.output.format)?,
        }
        return Ok(ExitCode::SUCCESS);
    }

    let export_tally = import_exports(&mut client, &exports)?;
    if !exports.is_empty() && arguments.origin.is_some() {
        note("note: an export's jobs keep their own origins");
    }

    settings.assign_revision(&folder.0);
    let import_settings = ImportSettings {
        htcondor: &settings.htcondor,
        slurm: &settings.slurm,
        node: &settings.node,
        time_zone: arguments.tz.clone(),
        columns: &arguments.columns,
        single_task: None,
    };
    let paths = ImportedPaths::new(&arguments.paths)?;
    let mut router = Router::new(&mut client, arguments.origin.as_deref())?;
    let LoadResult { mut summary, mut receipt, origins } =
        load(&mut client, &inputs, &mut router, &paths, &import_settings)?;
    for origin in origins.iter().filter(|origin| **origin != router.default_origin) {
        let id = paths.import_for(origin).id;
        note(format!(
            "note: an agent of {origin} reports the same scheduler, so its records count under {origin} (import {id}). \
             --origin chooses another"
        ));
    }
    let main_origin = origins.get(&router.default_origin).or(origins.first()).unwrap_or(&router.default_origin);
    // Exports alone make no new import, because their jobs keep their own provenance.
    let import_id = (summary.files > 0).then(|| paths.import_for(main_origin).id);

    summary.files += exports.len() as u64;
    summary.records += export_tally.count("jobs");
    summary.skipped += export_tally.problem_count();
    receipt.new_jobs += export_tally.count("newJobs");
    // Dropping the tally clears its spinner.
    drop(export_tally);

    print_notes(&summary);
    anyhow::ensure!(summary.records > 0 || !exports.is_empty(), "found no scheduler records to import");
    print_result(arguments.output.format, import_id.as_deref(), &summary, &receipt)?;
    if receipt.duplicate_jobs > 0 {
        note("note: another origin or another source has some of these jobs, and each job counts once");
    }
    if summary.skipped > 0 {
        note(format!("skipped {} that could not be read; the rest is imported", count(summary.skipped)));
        return Ok(ExitCode::from(EXIT_RECORDS_SKIPPED));
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads the files at `path` into a store in memory. All plain jobs in event logs become one task, named after `path`.
pub fn read_into_memory(path: &Path) -> anyhow::Result<Client> {
    let paths = [path.to_owned()];
    let inputs = files::find(&paths)?;
    let settings = own_jobs::settings()?;
    let name = path.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let import_settings = ImportSettings {
        htcondor: &settings.htcondor,
        slurm: &settings.slurm,
        node: &settings.node,
        time_zone: None,
        columns: &[],
        single_task: Some(name),
    };
    let mut client = Client::for_files(path.display().to_string())?;
    let mut router = Router::new(&mut client, Some(LOCAL_ORIGIN))?;
    let summary = load(&mut client, &inputs, &mut router, &ImportedPaths::new(&paths)?, &import_settings)?.summary;
    anyhow::ensure!(summary.records > 0, "found no event log or other record of jobs in {}", path.display());
    Ok(client)
}

fn import_exports(client: &mut Client, exports: &[InputFile]) -> anyhow::Result<Tally> {
    let mut tally = Tally::new();
    for export in exports {
        ExportReader::open(&export.path)?.import(client, &mut tally)?;
    }
    Ok(tally)
}

/// Prints what the import had to assume, and which files gave no records.
fn print_notes(summary: &ImportSummary) {
    for warning in &summary.warnings {
        note(format!("warning: {warning}"));
    }
    let ignored = &summary.ignored_files;
    if !ignored.is_empty() {
        let files = counted(ignored.len() as u64, "file");
        let names = ignored[..ignored.len().min(MAX_LISTED_NAMES)].join(", ");
        let ellipsis = if ignored.len() > MAX_LISTED_NAMES { ", ..." } else { "" };
        note(format!("skipped {files} with no scheduler records: {names}{ellipsis}"));
    }
    for message in &summary.without_records {
        note(message);
    }
}

fn print_result(
    format: Format,
    import_id: Option<&str>,
    summary: &ImportSummary,
    receipt: &Receipt,
) -> anyhow::Result<()> {
    let result = json!({
        "id": import_id,
        "files": summary.files,
        "records": summary.records,
        "skipped": summary.skipped,
        "newJobs": receipt.new_jobs,
    });
    match format {
        Format::Json => output::print_json(&result)?,
        Format::Csv => Rows::new(Format::Csv, &[], "").print_all(vec![result])?,
        Format::Table => {
            let records = counted(summary.records, "record");
            let files = counted(summary.files, "file");
            let is_unchanged = receipt.new_jobs == 0 && receipt.changed_jobs == 0;
            let changes = if is_unchanged { "nothing new".into() } else { counted(receipt.new_jobs, "new job") };
            let id_suffix = import_id.map(|id| format!(" (import {id})")).unwrap_or_default();
            output::print(&format!("read {records} from {files}: {changes}{id_suffix}\n"))?;
        }
    }
    Ok(())
}

fn withdraw(client: &mut Client, import_id: &str) -> anyhow::Result<()> {
    let response = client.query::<WithdrawImport>(withdraw_import::Variables { id: import_id.into() })?;
    let jobs = counted(unsigned(response.data.withdraw_import.jobs), "job");
    Ok(output::print(&format!("withdrew what it said of {jobs}\n"))?)
}

fn list(client: &mut Client, format: Format) -> anyhow::Result<()> {
    let response = client.query::<ListImports>(list_imports::Variables)?;
    let columns = [
        Column::text("ID", |import: &ImportRow| cell::text(&import.id)),
        Column::text("ORIGIN", |import: &ImportRow| cell::text(&import.origin)),
        Column::text("FIRST IMPORTED", |import: &ImportRow| cell::time(import.first_imported)),
        Column::text("PATHS", |import: &ImportRow| cell::text(&import.label)),
    ];
    Rows::new(format, &columns, "nothing has been imported").print_field(field!(response.imports))
}
