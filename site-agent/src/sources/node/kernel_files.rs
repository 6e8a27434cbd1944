//! Reads the small text files in `/proc` and `/sys`. A file that the kernel does not provide is not an error.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_runtime::text;
use rustix::io::Errno;

/// Reads a file. Returns `None` if the file does not exist, or if its device has no value to report.
pub fn read_if_present(path: impl AsRef<Path>) -> anyhow::Result<Option<String>> {
    match text::read_file(&path) {
        Ok(content) => Ok(Some(content)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.as_ref().display())),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::NODEV | Errno::NODATA | Errno::OPNOTSUPP | Errno::INVAL)
    )
}

/// Reads a file that holds one number. Returns `None` if the file is absent, or holds a word such as `max` or `N/A`.
pub fn read_number(path: impl AsRef<Path>) -> anyhow::Result<Option<u64>> {
    Ok(read_if_present(path)?.and_then(|content| content.trim().parse().ok()))
}

/// Returns the number on the line `KEY NUMBER` of `content`.
pub fn number_for_key(content: &str, key: &str) -> Option<u64> {
    content.lines().find_map(|line| {
        let after_key = line.strip_prefix(key)?.strip_prefix([' ', '\t'])?;
        after_key.split_whitespace().next()?.parse().ok()
    })
}

/// Returns the paths of a folder's entries, by name. A folder that does not exist counts as empty.
pub fn list_folder(folder: impl AsRef<Path>) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    match folder.as_ref().read_dir() {
        Ok(entries) => {
            Ok(entries.flatten().map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect())
        }
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(BTreeMap::new())
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", folder.as_ref().display())),
    }
}
