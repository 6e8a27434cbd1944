//! `gridscope export`

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use gridscope_runtime::format::counted;

use super::export_writer::{ExportKind, write_file, write_stream};
use super::store_options::existing_folder;
use crate::output::note;

#[derive(Args)]
pub struct Arguments {
    /// The file to write, gzipped if its name ends in .gz. By default standard output.
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The data folder, whether or not a gateway is running on it. By default ~/.local/state/gridscope.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub fn run(Arguments { output, data }: &Arguments) -> anyhow::Result<ExitCode> {
    let folder = existing_folder(data.as_deref())?;
    let tally = match output {
        Some(path) if path != Path::new("-") => write_file(&folder, ExportKind::Export, path)?.tally,
        _ => write_stream(&folder, ExportKind::Export, &mut io::stdout().lock())?,
    };
    note(format!("exported {}", counted(tally.count("jobs"), "job")));
    Ok(tally.finish())
}
