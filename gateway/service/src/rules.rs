//! What a site puts in the data folder to judge jobs by: `rules/*.toml` and `anomaly.model`. A change takes effect at
//! the next question. A file that has gone bad counts as it was before.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gridscope_anomaly::Model;
use gridscope_auth::stamp;
use gridscope_insight::rules::{MAX_FILE_BYTES, ParsedRuleFile, RuleSet};
use parking_lot::Mutex;

const RULES: &str = "rules";
const MODEL: &str = "anomaly.model";

pub struct Rulebook {
    stamp: String,
    pub files: BTreeMap<PathBuf, ParsedRuleFile>,
    pub rules: RuleSet,
    pub problems: Vec<String>,
}

type ModelOrProblem = Result<Arc<Model>, String>;

pub struct RuleLoader {
    folder: Option<PathBuf>,
    rules: Mutex<Option<Arc<Rulebook>>>,
    model: Mutex<Option<(String, ModelOrProblem)>>,
}

pub fn rules_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(2 * MAX_FILE_BYTES as u64 + 4).read_to_end(&mut bytes));
    read.map(|_| gridscope_runtime::text::decode(&bytes).into())
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

impl Rulebook {
    fn read(paths: &[PathBuf], stamp: String, before: Option<&Rulebook>) -> Rulebook {
        let (mut read, mut problems) = (BTreeMap::new(), Vec::new());
        let earlier = |path: &PathBuf| before.and_then(|before| before.files.get(path)).cloned();
        for path in paths {
            let name = format!("{RULES}/{}", path.file_name().unwrap_or_default().display());
            let file = rules_text(path)
                .and_then(|text| ParsedRuleFile::parse(&name, &text))
                .map_err(|problem| problems.push(problem));
            read.extend(file.ok().or_else(|| earlier(path)).map(|file| (path.clone(), file)));
        }
        if let Ok(rules) = RuleSet::with_files(read.values()) {
            return Rulebook { stamp, files: read, rules, problems };
        }
        let (mut files, mut rules) = (BTreeMap::new(), RuleSet::built_in());
        for (path, file) in read {
            let with = |file: ParsedRuleFile| Ok((RuleSet::with_files(files.values().chain([&file]))?, file));
            let fitting = with(file).map_err(|problem: String| problems.push(problem)).ok();
            if let Some((more, file)) = fitting.or_else(|| with(earlier(&path)?).ok()) {
                rules = more;
                files.insert(path, file);
            }
        }
        Rulebook { stamp, files, rules, problems }
    }
}

impl RuleLoader {
    pub fn new(folder: Option<PathBuf>) -> RuleLoader {
        RuleLoader { folder, rules: Mutex::default(), model: Mutex::default() }
    }

    pub fn rules(&self) -> Arc<Rulebook> {
        let entries =
            self.folder.as_ref().and_then(|folder| folder.join(RULES).read_dir().ok()).into_iter().flatten().flatten();
        let is_rules = |entry: &std::fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|it| it.ends_with(".toml") && !it.starts_with('.'))
        };
        let mut paths = Vec::from_iter(entries.filter(is_rules).map(|entry| entry.path()));
        paths.sort();
        let (stamp, mut known) = (stamp(paths.clone()), self.rules.lock());
        if let Some(book) = known.as_ref().filter(|book| book.stamp == stamp) {
            return book.clone();
        }
        let book = Rulebook::read(&paths, stamp, known.as_deref());
        book.problems.iter().for_each(|problem| tracing::warn!(problem, "refused a file of rules"));
        known.insert(book.into()).clone()
    }

    /// A site that has its own model gets no other, even while that cannot be read.
    pub fn model(&self) -> ModelOrProblem {
        let path = self.folder.as_ref().map(|folder| folder.join(MODEL)).filter(|path| path.symlink_metadata().is_ok());
        let (stamp, mut known) = (stamp(path.clone()), self.model.lock());
        known.take_if(|(known, _)| *known != stamp);
        let read = || {
            path.map_or_else(|| Ok(Model::built_in()), |path| Model::read(&path)).map_err(|error| format!("{error:#}"))
        };
        known.get_or_insert_with(|| (stamp, read().map(Arc::new))).1.clone()
    }
}
