//! Lists the files to import.

use std::path::{Path, PathBuf};

use anyhow::Context;
use walkdir::{DirEntry, WalkDir};

use super::{cluster_cockpit, input};

/// One file to import.
pub struct InputFile {
    /// The file's name in messages.
    pub name: String,
    pub path: PathBuf,
    /// The file's size, or `None` for a stream.
    pub size_bytes: Option<u64>,
    /// Whether the user named the file, as opposed to a folder above it. A file that was only found in a folder may be
    /// anything, and is ignored if it holds no scheduler records.
    pub(super) was_named: bool,
}

impl InputFile {
    pub(super) fn new(path: &Path, was_named: bool) -> InputFile {
        let bytes = path.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        InputFile { name: path.display().to_string(), path: path.to_owned(), size_bytes: bytes, was_named }
    }
}

/// Lists the files at and below `paths`.
///
/// Hidden files are left out. So are the jobs' sandboxes in a schedd's spool, as users write what is in them.
pub fn find(paths: &[PathBuf]) -> anyhow::Result<Vec<InputFile>> {
    let mut inputs = Vec::new();
    for path in paths {
        if path == Path::new(input::STANDARD_INPUT) {
            inputs.push(InputFile {
                name: "standard input".into(),
                path: path.clone(),
                size_bytes: None,
                was_named: true,
            });
            continue;
        }
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let is_visited = |entry: &DirEntry| was_named(entry) || !(is_hidden(entry) || is_job_sandbox(entry));
        // The entries of one folder differ only in their names, and whole paths are much quicker to compare.
        let by_name = |entry: &DirEntry, other: &DirEntry| entry.path().as_os_str().cmp(other.path().as_os_str());
        for entry in WalkDir::new(path).sort_by(by_name).into_iter().filter_entry(is_visited) {
            match entry {
                Ok(entry) if is_input(&entry) => inputs.push(InputFile::new(entry.path(), was_named(&entry))),
                Ok(_) => {}
                // A folder that cannot be listed becomes an input, and is later reported as unreadable.
                Err(error) => inputs.push(InputFile::new(error.path().unwrap_or(path), true)),
            }
        }
    }
    Ok(inputs)
}

fn was_named(entry: &DirEntry) -> bool {
    entry.depth() == 0
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// Whether this is a folder in which a schedd spools jobs' files.
fn is_job_sandbox(entry: &DirEntry) -> bool {
    if !entry.file_type().is_dir() {
        return false;
    }
    let name = entry.file_name().to_string_lossy();
    let is_in_spool = || entry.path().parent().is_some_and(|parent| parent.join("job_queue.log").exists());
    name.contains(".subproc") || (name.bytes().all(|byte| byte.is_ascii_digit()) && is_in_spool())
}

/// Whether to read the entry. A named input may be a pipe or a device, but in a folder only regular files count.
fn is_input(entry: &DirEntry) -> bool {
    let path = entry.path();
    if was_named(entry) {
        return !path.is_dir();
    }
    let is_file = entry.file_type().is_file() || (entry.path_is_symlink() && path.is_file());
    is_file && !cluster_cockpit::is_data_file(path)
}
