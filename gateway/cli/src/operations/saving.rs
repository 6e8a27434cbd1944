//! `gridscope export` and `gridscope backup`

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use gridscope_runtime::format::counted;
use gridscope_server::data_folder::DataFolder;
use gridscope_service::maintenance::{FORMAT, Operation};
use serde_json::json;

use super::restoring::is_export;
use super::{END, FILE, HEADER, Place, Tally, existing};
use crate::client::Client;
use crate::output::note;
use crate::queries::{IsSimulated, is_simulated};

#[derive(Args)]
pub struct ExportArguments {
    /// The file to write, gzipped if its name ends in .gz. By default standard output.
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The data folder, whether or not a gateway is running on it. By default ~/.local/state/gridscope.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

#[derive(Args)]
pub struct BackupArguments {
    /// The file to write, as gzipped JSON Lines. An earlier one is replaced only once the new one is whole.
    file: PathBuf,
    #[command(flatten)]
    place: Place,
}

/// Whether a backup has the file with this path in the data folder.
pub fn is_backed_up(name: &str) -> bool {
    let is_rule = |file: &str| file.ends_with(".toml") && !file.contains('/');
    ["gridscope.toml", "self-signed.pem", "anomaly.model", "settings-revision.json"].contains(&name)
        || name.strip_prefix("rules/").is_some_and(is_rule)
}

fn file_lines(folder: &DataFolder) -> anyhow::Result<String> {
    let mut names = Vec::new();
    for within in ["", "rules/"] {
        let entries = folder.0.join(within).read_dir().into_iter().flatten().flatten();
        names.extend(entries.map(|entry| format!("{within}{}", entry.file_name().to_string_lossy())));
    }
    names.retain(|name| is_backed_up(name));
    names.sort();
    let line = |name: &String| {
        let path = folder.0.join(name);
        let content = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(format!("{}\n", json!({ FILE: { "name": name, "base64": STANDARD.encode(content) } })))
    };
    names.iter().map(line).collect()
}

fn write_lines(folder: &DataFolder, is_backup: bool, sink: &mut dyn Write) -> anyhow::Result<Tally> {
    let mut client = Client::for_folder(folder.clone());
    let is_simulated = client.query::<IsSimulated>(is_simulated::Variables)?.data.freshness.simulated;
    let header = json!({ HEADER: {
        "format": FORMAT,
        "kind": if is_backup { "backup" } else { "export" },
        "version": env!("CARGO_PKG_VERSION"),
        "made": jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        "simulated": is_simulated,
    } });
    let mut lines = 0;
    let mut write = |text: &str| {
        lines += text.lines().count();
        Ok(sink.write_all(text.as_bytes())?)
    };
    write(&format!("{header}\n"))?;
    if is_backup {
        write(&file_lines(folder)?)?;
    }
    let tally = Tally::of(&mut client, &Operation::Export { is_backup }, &mut write)?;
    writeln!(sink, "{}", json!({ END: { "lines": lines + 1 } }))?;
    Ok(tally)
}

/// The file gets its name only once it is on the disk, and replaces another only if it is whole. Returns that name.
fn write_file(folder: &DataFolder, is_backup: bool, path: &Path) -> anyhow::Result<(Tally, PathBuf)> {
    let is_within = path.canonicalize().is_ok_and(|file| folder.0.canonicalize().is_ok_and(|it| file.starts_with(it)));
    anyhow::ensure!(!is_within || is_export(path), "{} belongs to the data folder: give another name", path.display());
    let is_special = path.metadata().is_ok_and(|it| !it.is_file());
    let draft = if is_special { path.into() } else { PathBuf::from(format!("{}.partial", path.display())) };
    let write = || {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(&draft)?);
        let tally = if is_backup || path.extension().is_some_and(|it| it == "gz") {
            let mut packer = GzEncoder::new(&mut file, Compression::new(2));
            let tally = write_lines(folder, is_backup, &mut packer)?;
            packer.finish().map(|_| tally)?
        } else {
            write_lines(folder, is_backup, &mut file)?
        };
        file.flush()?;
        let mut name = path.to_owned();
        if !is_special {
            if tally.problems > 0 && path.exists() {
                name.as_mut_os_string().push(".incomplete");
                let [earlier, new] = [path, &name].map(Path::display);
                note(format!("{earlier} may have what could not be read, and stays; the new file is {new}"));
            }
            file.get_ref().sync_all()?;
            fs::rename(&draft, &name)?;
            File::open(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))?.sync_all()?;
        }
        anyhow::Ok((tally, name))
    };
    let written = write().with_context(|| format!("{} was not written", path.display()));
    written.inspect_err(|_| _ = (!is_special).then(|| fs::remove_file(&draft)))
}

pub fn export(ExportArguments { output, data }: &ExportArguments) -> anyhow::Result<ExitCode> {
    let folder = existing(data.as_ref())?;
    let tally = match output.as_ref().filter(|path| *path != Path::new("-")) {
        Some(path) => write_file(&folder, false, path)?.0,
        None => write_lines(&folder, false, &mut io::stdout().lock())?,
    };
    note(format!("exported {}", counted(tally.get("jobs"), "job")));
    Ok(tally.status())
}

pub fn backup(BackupArguments { file, place }: &BackupArguments) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(file != Path::new("-"), "a backup goes to a file; `gridscope export` writes to standard output");
    let (tally, file) = write_file(&existing(place.data.as_ref())?, true, file)?;
    let rows = [("jobs", "jobs"), ("expiredJobs", "expired or erased jobs"), ("series", "pieces of series")];
    let heading = format!("{} holds:", file.display());
    tally.print(place.output.format, &heading, &rows.map(|(name, words)| (name, words.into())))
}
