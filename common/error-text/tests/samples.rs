//! Scores each set of samples in `tests/samples`, or in the folder that `GRIDSCOPE_ERROR_SAMPLES` names.
//!
//! A set is a folder with files `NAME.err`, and an `expected.toml` with a table `[NAME]` for each. See the scores and
//! the misses with `cargo test --test samples -- --nocapture`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gridscope_error_text::{Access, Catalogue};
use gridscope_schema::facts::RunError;
use serde::Deserialize;

/// The share of a set's files that must have the right line, and the share that must be grouped correctly.
const MIN_PERCENT: usize = 95;
/// The project's own sets, which must have no miss of any kind.
const OWN_SETS: [&str; 2] = ["with-catalogue", "after-catalogue"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    /// Text that the error's line must contain.
    contains: Option<String>,
    #[serde(default)]
    no_error: bool,
    /// Files with one bug must share a template, and files with different bugs must not.
    bug: Option<String>,
    location: Option<String>,
    class: Option<String>,
    /// Where the sample comes from. It does not affect the score.
    #[serde(rename = "origin")]
    _origin: Option<String>,
}

struct Sample {
    name: String,
    expected: Expected,
    found: Option<RunError>,
}

impl Sample {
    fn line_miss(&self) -> Option<String> {
        let line = self.found.as_ref().map(|error| &error.text.line);
        let is_right = match &self.expected.contains {
            Some(text) => line.is_some_and(|line| line.contains(text)),
            None => line.is_none(),
        };
        (!is_right).then(|| format!("{}: expected {:?}, found {line:?}", self.name, self.expected.contains))
    }

    fn detail_miss(&self) -> Option<String> {
        let error = self.found.as_ref()?;
        let location = error.text.location.as_ref();
        let class = error.signature.class.as_ref().map(|class| &class.name);
        let fits = |expected: &Option<String>, found| expected.is_none() || expected.as_ref() == found;
        let is_right = fits(&self.expected.location, location) && fits(&self.expected.class, class);
        (!is_right).then(|| format!("{}: found the location {location:?} and the class {class:?}", self.name))
    }

    fn bug_and_template(&self) -> Option<(&str, u32)> {
        Some((self.expected.bug.as_ref()?, self.found.as_ref()?.signature.template))
    }

    fn grouping_miss(&self, samples: &[Sample]) -> Option<String> {
        let (bug, template) = self.bug_and_template()?;
        samples.iter().find_map(|other| {
            let (other_bug, other_template) = other.bug_and_template()?;
            let problem = if bug == other_bug { "is split from" } else { "is merged with" };
            ((bug == other_bug) != (template == other_template))
                .then(|| format!("{} {problem} {}", self.name, other.name))
        })
    }
}

fn sorted_paths(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn read_set(catalogue: &Catalogue, folder: &Path) -> Vec<Sample> {
    let mut expectations: BTreeMap<String, Expected> =
        gridscope_runtime::settings::load(&folder.join("expected.toml")).unwrap();
    let mut samples = Vec::new();
    for path in sorted_paths(folder).into_iter().filter(|path| path.extension().is_some_and(|end| end == "err")) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let expected = expectations.remove(&name).unwrap_or_else(|| panic!("expected.toml lacks [{name}]"));
        assert_ne!(expected.contains.is_some(), expected.no_error, "{name} needs either `contains` or `no_error`");
        samples.push(Sample { name, expected, found: catalogue.find_in_files(&[path], Access::Caller, None) });
    }
    assert!(expectations.is_empty(), "there are no files for {:?}", expectations.keys());
    samples
}

#[test]
fn each_set_has_the_right_lines_and_one_template_for_each_bug() {
    let default_folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    let folder = std::env::var_os("GRIDSCOPE_ERROR_SAMPLES").map_or(default_folder, PathBuf::from);
    let catalogue = Catalogue::built_in();
    let sets: Vec<PathBuf> = sorted_paths(&folder).into_iter().filter(|path| path.is_dir()).collect();
    assert!(!sets.is_empty(), "{} has no sets", folder.display());
    let mut failed_sets = Vec::new();
    for set in &sets {
        let name = set.file_name().unwrap().to_str().unwrap();
        let samples = read_set(&catalogue, set);
        let total = samples.len();
        let with_bug = samples.iter().filter_map(Sample::bug_and_template).count();
        let line_misses: Vec<String> = samples.iter().filter_map(Sample::line_miss).collect();
        let grouping_misses: Vec<String> = samples.iter().filter_map(|sample| sample.grouping_miss(&samples)).collect();
        let right_lines = total - line_misses.len();
        let right_groups = with_bug - grouping_misses.len();
        println!(
            "{name}: {right_lines} of {total} lines are right, and {right_groups} of {with_bug} are grouped right"
        );
        let misses = [line_misses, grouping_misses, samples.iter().filter_map(Sample::detail_miss).collect()].concat();
        for miss in &misses {
            println!("  {miss}");
        }
        let is_too_low = right_lines * 100 < total * MIN_PERCENT || right_groups * 100 < with_bug * MIN_PERCENT;
        if is_too_low || (OWN_SETS.contains(&name) && !misses.is_empty()) {
            failed_sets.push(name);
        }
    }
    assert!(failed_sets.is_empty(), "too many misses in {failed_sets:?}");
}

#[test]
fn each_entry_of_the_catalogue_fits_its_samples() {
    if let Err(problems) = Catalogue::built_in().check() {
        panic!("{problems}");
    }
}
