//! The data folder's files in a backup: the settings, the rules, the anomaly model and the gateway's key.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_agent::sources::files::input;
use gridscope_runtime::settings;
use gridscope_server::data_folder::{APPLICATIONS_FILE, DataFolder};
use serde_json::{Value, json};

use super::export_format::FILE_MEMBER;
use super::tally::Tally;

const SETTINGS_FILE: &str = "gridscope.toml";
const SETTINGS_REVISION_FILE: &str = "settings-revision.json";
const TOP_LEVEL_FILES: [&str; 5] =
    [SETTINGS_FILE, APPLICATIONS_FILE, "self-signed.pem", "anomaly.model", SETTINGS_REVISION_FILE];
const RULES_FOLDER: &str = "rules/";

/// Whether a backup includes the file with this path, which is relative to the data folder.
fn is_backed_up(name: &str) -> bool {
    match name.strip_prefix(RULES_FOLDER) {
        Some(rule_file) => rule_file.ends_with(".toml") && !rule_file.contains('/'),
        None => TOP_LEVEL_FILES.contains(&name),
    }
}

/// Returns one line of a backup for each of the data folder's files that a backup includes.
pub fn file_lines(folder: &DataFolder) -> anyhow::Result<String> {
    let mut names = Vec::new();
    for subfolder in ["", RULES_FOLDER] {
        let Ok(entries) = folder.0.join(subfolder).read_dir() else { continue };
        for entry in entries.flatten() {
            names.push(format!("{subfolder}{}", entry.file_name().to_string_lossy()));
        }
    }
    names.retain(|name| is_backed_up(name));
    names.sort();

    let mut lines = String::new();
    for name in names {
        let path = folder.0.join(&name);
        let content = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        lines += &format!("{}\n", json!({ FILE_MEMBER: { "name": name, "base64": STANDARD.encode(content) } }));
    }
    Ok(lines)
}

/// Writes a backup's files into a data folder.
pub struct FileRestorer<'a> {
    pub folder: &'a DataFolder,
    /// Whether the folder's store has jobs of its own, which the backup's retention settings must not expire.
    pub store_has_jobs: bool,
}

impl FileRestorer<'_> {
    /// Restores one file from the member of its line. A file that the folder has already is kept.
    pub(super) fn restore(&self, file: &Value, tally: &mut Tally) -> anyhow::Result<()> {
        let name =
            file["name"].as_str().filter(|name| is_backed_up(name)).context("it names no file that a backup has")?;
        let content = STANDARD.decode(file["base64"].as_str().context("it has no content")?)?;
        let mut path = self.folder.0.join(name);
        if let Ok(existing) = fs::read(&path) {
            if existing != content && name != SETTINGS_REVISION_FILE {
                tally.add_note(format!(
                    "{} differs from the backup's, and was kept: to get the backup's file, remove this one and restore again",
                    path.display()
                ));
            }
            return Ok(());
        }

        let partial_path = path.with_extension("partial");
        let has_retention = name == SETTINGS_FILE && may_set_retention(&content);
        let warning = if has_retention && self.store_has_jobs {
            path.set_extension("toml.restored");
            ". Its [retention] would expire this store's own jobs too: rename it gridscope.toml if that is meant"
        } else if has_retention {
            ", by whose [retention] records will expire"
        } else {
            ""
        };
        write_atomically(&path, &partial_path, &content).with_context(|| format!("cannot write {}", path.display()))?;
        tally.add_note(format!("restored {}{warning}", path.display()));
        tally.add_count("files", 1);
        Ok(())
    }
}

fn write_atomically(path: &Path, partial_path: &Path, content: &[u8]) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(partial_path, content)?;
    fs::rename(partial_path, path)
}

/// Whether a settings file has any key under `[retention]`. A file that cannot be parsed counts too, because a later
/// release may have written that file.
fn may_set_retention(content: &[u8]) -> bool {
    let Ok(text) = input::decoded(content).and_then(io::read_to_string) else { return true };
    let Ok(tables) = settings::parse::<Value>(&text) else { return true };
    tables["retention"].as_object().is_some_and(|limits| !limits.is_empty())
}
