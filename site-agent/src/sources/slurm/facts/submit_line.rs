//! Reads options and the script's path from `SubmitLine`, the command that submitted a job.
//!
//! Slurm joins the command's words with spaces, so a value with a space looks like two words. The parser stops where it
//! cannot be sure. The line can hold secrets, and only values with a known meaning are taken from it.

use crate::sources::slurm::record::{Column, Record};

/// The short options of `sbatch` that never take the next word as their value.
const SHORT_FLAGS: &str = "HhkOQsVvW";
/// The long options of `sbatch` that never take the next word as their value.
const LONG_FLAGS: &str = "consolidate-segments contiguous exclusive external get-user-env hold ignore-pbs nice no-kill \
    no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue spread-job spread-segments \
    stepmgr test-only use-min-nodes verbose wait";
const SCRIPT_EXTENSIONS: [&str; 14] =
    ["sh", "bash", "csh", "zsh", "sbatch", "slurm", "sl", "batch", "job", "sub", "run", "py", "pl", "R"];

/// An option of `sbatch` that is read.
#[derive(Clone, Copy, PartialEq)]
pub enum SbatchOption {
    Output,
    Error,
    Dependency,
    Comment,
    JobName,
    Folder,
    Wrap,
}

/// An option's names. `sbatch` accepts any abbreviation of the long name that has at least `min_length` letters.
struct OptionNames {
    option: SbatchOption,
    short: Option<char>,
    long: &'static str,
    min_length: usize,
}

const OPTIONS: [OptionNames; 7] = [
    OptionNames { option: SbatchOption::Output, short: Some('o'), long: "output", min_length: 2 },
    OptionNames { option: SbatchOption::Error, short: Some('e'), long: "error", min_length: 2 },
    OptionNames { option: SbatchOption::Dependency, short: Some('d'), long: "dependency", min_length: 3 },
    OptionNames { option: SbatchOption::Comment, short: None, long: "comment", min_length: 3 },
    OptionNames { option: SbatchOption::JobName, short: Some('J'), long: "job-name", min_length: 1 },
    OptionNames { option: SbatchOption::Folder, short: Some('D'), long: "chdir", min_length: 2 },
    OptionNames { option: SbatchOption::Wrap, short: None, long: "wrap", min_length: 2 },
];

/// A word that starts an option.
struct OptionWord {
    /// `None` for an option that is not read.
    option: Option<SbatchOption>,
    /// The offset of the option's value from the start of the word. `None` if the option has no value.
    value_offset: Option<usize>,
}

impl OptionWord {
    fn parse(word: &str) -> Option<OptionWord> {
        if let Some(long) = word.strip_prefix("--") {
            let name = long.split('=').next().filter(|name| !name.is_empty())?;
            let names = OPTIONS.iter().find(|names| name.len() >= names.min_length && names.long.starts_with(name));
            let is_flag = name == long && LONG_FLAGS.split_whitespace().any(|flag| flag.starts_with(name));
            // The value follows either `=` or a space.
            let value_offset = (!is_flag).then_some(name.len() + 3);
            return Some(OptionWord { option: names.map(|names| names.option), value_offset });
        }
        let after_flags = word.strip_prefix('-')?.trim_start_matches(|letter| SHORT_FLAGS.contains(letter));
        let Some(letter) = after_flags.chars().next() else {
            return Some(OptionWord { option: None, value_offset: None });
        };
        let attached_value = &after_flags[letter.len_utf8()..];
        let value_offset = if attached_value.is_empty() { word.len() + 1 } else { word.len() - attached_value.len() };
        let option = OPTIONS.iter().find(|names| names.short == Some(letter)).map(|names| names.option);
        Some(OptionWord { option, value_offset: Some(value_offset) })
    }
}

/// A parsed `sbatch` command.
pub struct SubmitLine<'a> {
    values: Vec<(SbatchOption, &'a str)>,
    /// The text that may hold further options: all after `--wrap`, or after a value that seems to have a space.
    unparsed: &'a str,
    /// The option whose value may continue in `unparsed`.
    cut_option: Option<SbatchOption>,
    /// The script's path as it was typed.
    pub script: Option<&'a str>,
}

impl<'a> SubmitLine<'a> {
    /// Parses the record's `SubmitLine`. Returns `None` if there is none, or if the command is not `sbatch`.
    pub fn parse(record: &'a Record) -> Option<SubmitLine<'a>> {
        let (command, mut rest) = split_word(record.get(Column::SubmitLine)?);
        if file_name(command) != "sbatch" {
            return None;
        }
        let mut line = SubmitLine { values: Vec::new(), unparsed: "", cut_option: None, script: None };
        let mut last_option = None;
        while let Some(word) = OptionWord::parse(split_word(rest).0) {
            last_option = word.option;
            let Some(value_offset) = word.value_offset else {
                rest = split_word(rest).1;
                continue;
            };
            rest = rest.get(value_offset..).unwrap_or_default();
            let known_value = match word.option {
                Some(SbatchOption::Wrap) => return Some(SubmitLine { unparsed: rest, ..line }),
                Some(SbatchOption::JobName) => record.get(Column::Name),
                Some(SbatchOption::Comment) => record.get(Column::Comment),
                Some(SbatchOption::Folder) => record.get(Column::WorkDir),
                _ => None,
            };
            let (value, after_value) = split_value(rest, known_value, record);
            line.values.extend(word.option.map(|option| (option, value)));
            rest = after_value;
        }
        let (word, _) = split_value(rest, record.get(Column::Name), record);
        if looks_like_script(word, record) {
            line.script = Some(word);
        } else if !rest.is_empty() {
            line.unparsed = rest;
            line.cut_option = last_option;
        }
        Some(line)
    }

    /// Returns an option's value, unless the value may be cut short or replaced by a later one.
    pub fn value(&self, option: SbatchOption) -> Option<&'a str> {
        let (_, value) = self.values.iter().rfind(|(other, _)| *other == option)?;
        (!self.is_uncertain(option)).then_some(value)
    }

    /// Whether the line may give the option a value that cannot be read.
    pub fn is_uncertain(&self, option: SbatchOption) -> bool {
        let mut unparsed_options = self.unparsed.split(' ').filter_map(OptionWord::parse);
        self.cut_option == Some(option) || unparsed_options.any(|word| word.option == Some(option))
    }

    /// Returns the text that starts with the value of `--dependency`.
    ///
    /// A dependency has a syntax of its own, so it can be read after `--wrap` too, unless the job submits other jobs.
    pub fn dependency(&self) -> Option<&'a str> {
        let submits_jobs = self.unparsed.contains("sbatch") || self.unparsed.contains("srun");
        let mut rest = if submits_jobs { "" } else { self.unparsed };
        while !rest.is_empty() {
            let (word, after_word) = split_word(rest);
            if let Some(OptionWord { option: Some(SbatchOption::Dependency), value_offset }) = OptionWord::parse(word)
                && let Some(value) = rest.get(value_offset?..).filter(|value| value.starts_with("after"))
            {
                return Some(split_word(value).0);
            }
            rest = after_word;
        }
        self.values.iter().rfind(|(option, _)| *option == SbatchOption::Dependency).map(|(_, value)| *value)
    }

    /// Whether the command set the working folder. A relative path in the command then starts from an unknown folder.
    pub fn changes_folder(&self) -> bool {
        self.values.iter().any(|(option, _)| *option == SbatchOption::Folder)
    }
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

/// Splits off the value at the start of `text`. Spaces belong to the value if they are in `known_value`, or in the
/// job's working folder at the start of a path.
pub fn split_value<'a>(text: &'a str, known_value: Option<&str>, record: &Record) -> (&'a str, &'a str) {
    let known_parts = [known_value, record.get(Column::WorkDir)].into_iter().flatten();
    let known_length = known_parts.filter(|part| text.starts_with(part)).map(str::len).max().unwrap_or(0);
    let (end_of_value, rest) = split_word(&text[known_length..]);
    (&text[..known_length + end_of_value.len()], rest)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `path` gave the job its name, or ends as a script's name does.
pub fn looks_like_script(path: &str, record: &Record) -> bool {
    let name = file_name(path);
    Some(name) == record.get(Column::Name)
        || name.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension))
}
