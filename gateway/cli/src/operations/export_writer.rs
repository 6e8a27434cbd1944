//! Writes an export or a backup, to a stream or to a file.

use std::fs;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use gridscope_server::data_folder::DataFolder;
use gridscope_service::maintenance::{EXPORT_FORMAT, Operation};
use serde_json::json;

use super::backup_files::file_lines;
use super::export_format::{END_MEMBER, HEADER_MEMBER, is_export};
use super::tally::Tally;
use crate::client::Client;
use crate::output::note;
use crate::queries::{IsSimulated, is_simulated};

const WRITE_BUFFER_BYTES: usize = 1 << 20;
const GZIP_LEVEL: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum ExportKind {
    Export,
    /// An export that also has the tokens, the subscriptions and the data folder's files. A backup is always gzipped.
    Backup,
}

pub struct WrittenFile {
    pub tally: Tally,
    /// The file's final path. It differs from the requested path if an incomplete file would have replaced another
    /// file.
    pub path: PathBuf,
}

/// Writes all lines to `sink`, uncompressed.
pub fn write_stream(folder: &DataFolder, kind: ExportKind, sink: &mut dyn Write) -> anyhow::Result<Tally> {
    let is_backup = kind == ExportKind::Backup;
    let mut client = Client::for_folder(folder.clone());
    let is_simulated = client.query::<IsSimulated>(is_simulated::Variables)?.data.freshness.simulated;
    let header = json!({ HEADER_MEMBER: {
        "format": EXPORT_FORMAT,
        "kind": if is_backup { "backup" } else { "export" },
        "version": env!("CARGO_PKG_VERSION"),
        "made": jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        "simulated": is_simulated,
    } });
    let mut line_count = 0;
    let mut write_lines = |lines: &str| {
        line_count += lines.lines().count();
        Ok(sink.write_all(lines.as_bytes())?)
    };
    write_lines(&format!("{header}\n"))?;
    if is_backup {
        write_lines(&file_lines(folder)?)?;
    }
    let tally = Tally::run_with_output(&mut client, &Operation::Export { is_backup }, write_lines)?;
    // The last line counts itself too.
    writeln!(sink, "{}", json!({ END_MEMBER: { "lines": line_count + 1 } }))?;
    Ok(tally)
}

/// Writes all lines to a file, gzipped if the file is a backup or its name ends in `.gz`.
///
/// A regular file gets its name only once it is on the disk, and replaces another file only if no record is missing.
pub fn write_file(folder: &DataFolder, kind: ExportKind, path: &Path) -> anyhow::Result<WrittenFile> {
    if is_inside(folder, path) && !is_export(path) {
        anyhow::bail!("{} belongs to the data folder: give another name", path.display());
    }
    let is_gzipped = kind == ExportKind::Backup || path.extension().is_some_and(|extension| extension == "gz");
    // A pipe or a device cannot be replaced by renaming, and is written directly.
    let is_special = path.metadata().is_ok_and(|metadata| !metadata.is_file());
    let written = if is_special {
        create_and_write(folder, kind, is_gzipped, path).map(|(tally, _)| WrittenFile { tally, path: path.into() })
    } else {
        let partial_path = PathBuf::from(format!("{}.partial", path.display()));
        let written = create_and_write(folder, kind, is_gzipped, &partial_path)
            .and_then(|(tally, file)| rename_into_place(&file, &partial_path, path, tally));
        if written.is_err() {
            _ = fs::remove_file(&partial_path);
        }
        written
    };
    written.with_context(|| format!("{} was not written", path.display()))
}

/// Whether `path` exists and lies inside the data folder.
fn is_inside(folder: &DataFolder, path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    folder.0.canonicalize().is_ok_and(|folder_path| path.starts_with(folder_path))
}

/// Creates a file and writes all lines. Returns the totals, and the file, which has not been synced.
fn create_and_write(
    folder: &DataFolder,
    kind: ExportKind,
    is_gzipped: bool,
    path: &Path,
) -> anyhow::Result<(Tally, File)> {
    let file = File::create(path)?;
    let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, &file);
    let tally = if is_gzipped {
        let mut encoder = GzEncoder::new(&mut writer, Compression::new(GZIP_LEVEL));
        let tally = write_stream(folder, kind, &mut encoder)?;
        encoder.finish()?;
        tally
    } else {
        write_stream(folder, kind, &mut writer)?
    };
    writer.flush()?;
    drop(writer);
    Ok((tally, file))
}

/// Syncs the file at `partial_path`, and renames it to `path`. If records are missing and `path` exists, the earlier
/// file is kept, and the new file gets the suffix `.incomplete`.
fn rename_into_place(file: &File, partial_path: &Path, path: &Path, tally: Tally) -> anyhow::Result<WrittenFile> {
    let mut final_path = path.to_owned();
    if tally.problem_count() > 0 && path.exists() {
        final_path.as_mut_os_string().push(".incomplete");
        note(format!(
            "{} was kept, as it may hold the records that could not be read; the new file is {}",
            path.display(),
            final_path.display()
        ));
    }
    file.sync_all()?;
    fs::rename(partial_path, &final_path)?;
    let absolute_path = std::path::absolute(path)?;
    let parent_folder = absolute_path.parent().unwrap_or(Path::new("/"));
    File::open(parent_folder)?.sync_all()?;
    Ok(WrittenFile { tally, path: final_path })
}
