//! `gridscope backup`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::export_writer::{ExportKind, write_file};
use super::store_options::StoreOptions;
use super::tally::SummaryRow;

#[derive(Args)]
pub struct Arguments {
    /// The file to write, as gzipped JSON Lines. An existing file is replaced only after the new backup is complete.
    file: PathBuf,
    #[command(flatten)]
    store: StoreOptions,
}

pub fn run(Arguments { file, store }: &Arguments) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(file != Path::new("-"), "a backup goes to a file; `gridscope export` writes to standard output");
    let written = write_file(&store.existing_folder()?, ExportKind::Backup, file)?;
    let rows = [
        SummaryRow { name: "jobs", label: "jobs" },
        SummaryRow { name: "expiredJobs", label: "expired or erased jobs" },
        SummaryRow { name: "series", label: "pieces of series" },
    ];
    let heading = format!("{} holds:", written.path.display());
    written.tally.print_summary(store.output.format, &heading, &rows)
}
