//! Loads and checks the catalogue, and finds the entries that match a line.

use std::fmt;
use std::path::PathBuf;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use gridscope_runtime::{settings, text};

use crate::entries::{CatalogueFile, ClassEntry, LineEntry, Rank};
use crate::files::Window;
use crate::lines::Lines;
use crate::pattern::Pattern;
use crate::{choice, run_error};

macro_rules! built_in_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../catalogue/", $name)))),*] };
}

/// The first entry that matches a line decides, so the order matters.
const BUILT_IN_FILES: [(&str, &str); 9] = built_in_files![
    "harmless.toml",
    "wrappers.toml",
    "languages.toml",
    "tools.toml",
    "warnings.toml",
    "resources.toml",
    "data.toml",
    "software.toml",
    "general.toml"
];

/// The known shapes and kinds of errors.
pub struct Catalogue {
    /// The entries in order of precedence.
    entries: Vec<LocatedEntry>,
    /// Finds the `contains` texts of all entries in one pass.
    prefilter: AhoCorasick,
    /// The index in `entries` for each of the prefilter's patterns.
    entry_of_pattern: Vec<usize>,
}

struct LocatedEntry {
    entry: Entry,
    /// The file and the line, for messages.
    place: String,
}

pub enum Entry {
    Line(Box<LineEntry>),
    Class(Box<ClassEntry>),
}

impl Entry {
    fn name(&self) -> &str {
        match self {
            Entry::Line(line) => line.name.get_ref(),
            Entry::Class(class) => class.name(),
        }
    }

    fn contains(&self) -> &[String] {
        match self {
            Entry::Line(line) => &line.contains,
            Entry::Class(class) => &class.contains,
        }
    }

    pub(crate) fn rank(&self) -> Option<Rank> {
        match self {
            Entry::Line(line) => Some(line.rank),
            Entry::Class(class) => class.rank,
        }
    }

    /// Whether a line that has passed the prefilter matches.
    pub(crate) fn matches(&self, line: &str) -> bool {
        let (pattern, unless) = match self {
            Entry::Line(entry) => (entry.pattern.as_ref(), entry.unless.as_ref()),
            Entry::Class(entry) => (entry.pattern.as_ref(), None),
        };
        pattern.is_none_or(|pattern| pattern.is_match(line)) && !unless.is_some_and(|unless| unless.is_match(line))
    }
}

impl fmt::Debug for Catalogue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Catalogue of {} entries", self.entries.len())
    }
}

impl Catalogue {
    pub fn built_in() -> Catalogue {
        Catalogue::with_files(&[]).expect("a test checks the built-in catalogue")
    }

    /// Loads a site's entries, which take precedence over the built-in entries, and checks them against their samples.
    /// An error names the file and the line.
    pub fn with_files(paths: &[PathBuf]) -> Result<Catalogue, String> {
        let mut entries = Vec::new();
        for path in paths {
            let name = path.display().to_string();
            let content =
                text::read_file(path).map_err(|error| format!("cannot read the error catalogue {name}: {error}"))?;
            entries.extend(parse(&name, &content)?);
        }
        let site_entry_count = entries.len();
        for (name, content) in BUILT_IN_FILES {
            entries.extend(parse(name, content)?);
        }
        let mut texts = Vec::new();
        let mut entry_of_pattern = Vec::new();
        for (index, located) in entries.iter().enumerate() {
            texts.extend(located.entry.contains());
            entry_of_pattern.resize(texts.len(), index);
        }
        let prefilter = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::DFA))
            .build(texts)
            .map_err(|error| format!("the error catalogues are too large: {error}"))?;
        let catalogue = Catalogue { entries, prefilter, entry_of_pattern };
        catalogue.check_entries(&catalogue.entries[..site_entry_count])?;
        Ok(catalogue)
    }

    /// Checks every entry, the built-in entries included, against its samples. An error has one problem on each line.
    pub fn check(&self) -> Result<(), String> {
        self.check_entries(&self.entries)
    }

    fn check_entries(&self, entries: &[LocatedEntry]) -> Result<(), String> {
        // A sample may use any pattern, so all patterns are checked first.
        for check in [Catalogue::check_fields, Catalogue::check_samples] {
            let mut problems = Vec::new();
            for LocatedEntry { entry, place } in entries {
                if let Err(problem) = check(self, entry) {
                    problems.push(format!("{place}: {}: {problem}", entry.name()));
                }
            }
            if !problems.is_empty() {
                return Err(problems.join("\n"));
            }
        }
        Ok(())
    }

    fn check_fields(&self, entry: &Entry) -> Result<(), String> {
        let needs_texts = entry.rank().is_some();
        if (needs_texts && entry.contains().is_empty()) || entry.contains().iter().any(String::is_empty) {
            return Err("`contains` needs at least one text, and no empty text".into());
        }
        let class_names: Vec<&String> = match entry {
            Entry::Line(line) => {
                line.patterns().try_for_each(Pattern::check)?;
                line.class.iter().collect()
            }
            Entry::Class(class) => {
                class.pattern.iter().try_for_each(Pattern::check)?;
                class.caused_by.iter().filter(|name| choice::rank_named(name).is_none()).collect()
            }
        };
        match class_names.into_iter().find(|name| self.class_named(name).is_none()) {
            Some(name) => Err(format!("there is no class `{name}`")),
            None => Ok(()),
        }
    }

    fn check_samples(&self, entry: &Entry) -> Result<(), String> {
        let (samples, mut expected) = match entry {
            Entry::Line(line) => (&line.samples, line.gives.as_deref()),
            Entry::Class(class) => (&class.samples, None),
        };
        if samples.is_empty() {
            return Err("`samples` needs at least one sample".into());
        }
        for (number, sample) in (1..).zip(samples) {
            self.check_sample(entry, sample, expected.take())
                .map_err(|problem| format!("sample {number} {problem}"))?;
        }
        Ok(())
    }

    fn check_sample(&self, entry: &Entry, sample: &str, expected: Option<&str>) -> Result<(), String> {
        let window = Window::of_text(sample);
        let lines = Lines::new(&window);
        let is_harmless = entry.rank() == Some(Rank::Harmless);
        let Some(chosen) = choice::choose(self, &lines) else {
            if !is_harmless {
                return Err("gives no error".into());
            }
            let is_matched =
                |line: &str| self.entries_for(line).any(|other| std::ptr::eq(other, entry) && entry.matches(line));
            let has_match = lines.all.iter().any(|line| is_matched(&line.text));
            return if has_match { Ok(()) } else { Err("does not match".into()) };
        };
        let error = run_error::build(&chosen.candidate, &lines).text;
        let found_by = match entry {
            Entry::Class(_) if !is_harmless => chosen.candidate.class.map_or("no class", ClassEntry::name),
            _ => chosen.candidate.entry.name(),
        };
        let found = match error.location {
            Some(location) => format!("{} @ {location}", error.line),
            None => error.line,
        };
        if found_by != entry.name() || expected.is_some_and(|expected| expected != found) {
            return Err(format!("gives `{found}` ({found_by})"));
        }
        Ok(())
    }

    /// Returns the entries that pass the prefilter for `line`, in order of precedence.
    pub(crate) fn entries_for(&self, line: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        let matches = self.prefilter.find_overlapping_iter(line);
        let mut indexes: Vec<usize> = matches.map(|found| self.entry_of_pattern[found.pattern()]).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_iter().map(|index| &self.entries[index].entry)
    }

    /// Returns the first class that matches an error's line.
    pub(crate) fn classify(&self, line: &str) -> Option<&ClassEntry> {
        self.entries_for(line).find_map(|entry| match entry {
            Entry::Class(class) if entry.matches(line) => Some(&**class),
            _ => None,
        })
    }

    pub(crate) fn class_named(&self, name: &str) -> Option<&ClassEntry> {
        self.entries.iter().find_map(|located| match &located.entry {
            Entry::Class(class) if class.name() == name => Some(&**class),
            _ => None,
        })
    }
}

/// Returns a file's entries in the order in which they are written.
fn parse(file_name: &str, content: &str) -> Result<Vec<LocatedEntry>, String> {
    let file: CatalogueFile = settings::parse(content).map_err(|problem| format!("{file_name}:{problem}"))?;
    let lines = file.line.into_iter().map(|line| (line.name.span().start, Entry::Line(line.into())));
    let classes = file.class.into_iter().map(|class| (class.name.span().start, Entry::Class(class.into())));
    let mut entries: Vec<(usize, Entry)> = lines.chain(classes).collect();
    entries.sort_by_key(|(offset, _)| *offset);
    let line_ends: Vec<usize> = content.match_indices('\n').map(|(offset, _)| offset).collect();
    let locate = |(offset, entry)| {
        let line_number = 1 + line_ends.partition_point(|end| *end < offset);
        LocatedEntry { entry, place: format!("{file_name}:{line_number}") }
    };
    Ok(entries.into_iter().map(locate).collect())
}
