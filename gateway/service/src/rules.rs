//! Loads a site's own rules (`rules/*.toml`) and anomaly model (`anomaly.model`) from the data folder.
//!
//! A change to these files takes effect at the next request. If a rule file becomes invalid, its last valid version is
//! used.

use std::collections::BTreeMap;
use std::fs::{DirEntry, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gridscope_anomaly::Model;
use gridscope_auth::stamp;
use gridscope_insight::rules::{MAX_FILE_BYTES, ParsedRuleFile, RuleSet};
use gridscope_runtime::text;
use parking_lot::Mutex;

const RULES_FOLDER: &str = "rules";
const MODEL_FILE: &str = "anomaly.model";
/// The maximum number of bytes that are read from a rule file. This is enough for the parser to see that a file is too
/// large, even if the file is in UTF-16 with a byte order mark.
const MAX_READ_BYTES: u64 = 2 * MAX_FILE_BYTES as u64 + 4;

/// The rules in force, and the problems in the site's rule files.
pub struct LoadedRules {
    /// The [`stamp`] of the files when they were read.
    stamp: String,
    /// The site's files that are in force.
    pub files: BTreeMap<PathBuf, ParsedRuleFile>,
    /// The built-in rules, combined with the rules in the site's files.
    pub rules: RuleSet,
    pub problems: Vec<String>,
}

impl LoadedRules {
    /// Reads the files at `paths`. A file that cannot be used is replaced by its version in `previous`, or else left
    /// out.
    fn read(paths: &[PathBuf], stamp: String, previous: Option<&LoadedRules>) -> LoadedRules {
        let previous_version = |path: &Path| previous?.files.get(path).cloned();
        let mut files = BTreeMap::new();
        let mut problems = Vec::new();
        for path in paths {
            let file = match parse_rule_file(path) {
                Ok(file) => Some(file),
                Err(problem) => {
                    problems.push(problem);
                    previous_version(path)
                }
            };
            if let Some(file) = file {
                files.insert(path.clone(), file);
            }
        }
        if let Ok(rules) = RuleSet::with_files(files.values()) {
            return LoadedRules { stamp, files, rules, problems };
        }

        // The files cannot all be combined. Adding one file at a time finds those that do not fit.
        let mut loaded = LoadedRules { stamp, files: BTreeMap::new(), rules: RuleSet::built_in(), problems };
        for (path, file) in files {
            if let Err(problem) = loaded.try_add(&path, file) {
                loaded.problems.push(problem);
                if let Some(previous_file) = previous_version(&path) {
                    _ = loaded.try_add(&path, previous_file);
                }
            }
        }
        loaded
    }

    /// Adds a file if it can be combined with the files that were added before.
    fn try_add(&mut self, path: &Path, file: ParsedRuleFile) -> Result<(), String> {
        self.rules = RuleSet::with_files(self.files.values().chain([&file]))?;
        self.files.insert(path.to_owned(), file);
        Ok(())
    }
}

/// Returns the text of a rule file. A file that is too large is read only in part.
pub fn read_rule_file(path: &Path) -> Result<String, String> {
    let describe = |error| format!("cannot read {}: {error}", path.display());
    let file = File::open(path).map_err(describe)?;
    let mut bytes = Vec::new();
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes).map_err(describe)?;
    Ok(text::decode(&bytes).into())
}

fn parse_rule_file(path: &Path) -> Result<ParsedRuleFile, String> {
    let name = format!("{RULES_FOLDER}/{}", path.file_name().unwrap_or_default().display());
    ParsedRuleFile::parse(&name, &read_rule_file(path)?)
}

fn is_rule_file(entry: &DirEntry) -> bool {
    entry.file_name().to_str().is_some_and(|name| name.ends_with(".toml") && !name.starts_with('.'))
}

struct CachedModel {
    /// The [`stamp`] of the model's file when it was read.
    stamp: String,
    model: Result<Arc<Model>, String>,
}

/// Caches the rules and the model, and reads them again when their files change.
pub struct RuleLoader {
    data_folder: Option<PathBuf>,
    cached_rules: Mutex<Option<Arc<LoadedRules>>>,
    cached_model: Mutex<Option<CachedModel>>,
}

impl RuleLoader {
    pub fn new(data_folder: Option<PathBuf>) -> RuleLoader {
        RuleLoader { data_folder, cached_rules: Mutex::default(), cached_model: Mutex::default() }
    }

    pub fn rules(&self) -> Arc<LoadedRules> {
        let paths = self.rule_paths();
        let stamp = stamp(paths.clone());
        let mut cached = self.cached_rules.lock();
        if let Some(loaded) = &*cached
            && loaded.stamp == stamp
        {
            return loaded.clone();
        }
        let loaded = Arc::new(LoadedRules::read(&paths, stamp, cached.as_deref()));
        for problem in &loaded.problems {
            tracing::warn!(problem, "refused a file of rules");
        }
        *cached = Some(loaded.clone());
        loaded
    }

    /// Returns the site's anomaly model, or the built-in model if the site has none.
    ///
    /// If the site's model cannot be read, the result is the reason, and never the built-in model.
    pub fn model(&self) -> Result<Arc<Model>, String> {
        let path = self.model_path();
        let stamp = stamp(path.clone());
        let mut cached = self.cached_model.lock();
        if let Some(cached) = &*cached
            && cached.stamp == stamp
        {
            return cached.model.clone();
        }
        let model = match path {
            Some(path) => Model::read(&path).map(Arc::new).map_err(|error| format!("{error:#}")),
            None => Ok(Arc::new(Model::built_in())),
        };
        *cached = Some(CachedModel { stamp, model: model.clone() });
        model
    }

    /// Returns the paths of the site's rule files, sorted by name.
    fn rule_paths(&self) -> Vec<PathBuf> {
        let Some(data_folder) = &self.data_folder else { return Vec::new() };
        let Ok(entries) = data_folder.join(RULES_FOLDER).read_dir() else { return Vec::new() };
        let mut paths: Vec<PathBuf> = entries.flatten().filter(is_rule_file).map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }

    /// Returns the path of the site's model, if there is one. A broken symbolic link counts as a model.
    fn model_path(&self) -> Option<PathBuf> {
        let path = self.data_folder.as_ref()?.join(MODEL_FILE);
        path.symlink_metadata().is_ok().then_some(path)
    }
}
