//! Finds a job's error and output files: at the paths on record, or by name in a folder.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Context;
use walkdir::WalkDir;

use crate::output;
use crate::queries::AttemptFiles;

const MAX_FOLDER_ENTRIES: usize = 500_000;
const MAX_FOLDER_DEPTH: usize = 6;
/// The most files that are read for one attempt.
const MAX_FILES_PER_ATTEMPT: usize = 4;

/// The kind of a file. The error is looked for in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Error,
    Output,
    /// A file such as `train-1001.log`. For an HTCondor job, such a file is its event log.
    Log,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobFile {
    pub stream: Stream,
    pub path: PathBuf,
}

/// What a file's name or path can have in common with a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Name(String),
    /// The name without its extension.
    Stem(String),
    /// Two numbers that follow each other, such as a cluster and a process.
    Pair(u64, u64),
    /// A number that no other number follows at once.
    Number(u64),
    /// The only number in the name.
    OnlyNumber(u64),
}

pub struct Locator {
    /// The folder to search, with its files by key. Without a folder, only the paths on record are used.
    folder: Option<(PathBuf, HashMap<Key, Vec<JobFile>>)>,
    /// The number of scheduler jobs that write to each event log.
    jobs_by_event_log: HashMap<String, usize>,
    /// Whether all jobs are of one cluster or array, so that a file can be named by the job's index alone.
    has_one_submission: bool,
}

impl Locator {
    /// Prepares to find the files of `attempts`.
    pub fn new(folder: Option<&Path>, attempts: &[AttemptFiles]) -> anyhow::Result<Locator> {
        let folder = folder.map(index_folder).transpose()?;
        let event_logs: BTreeSet<(&str, &str)> =
            attempts.iter().filter_map(|attempt| Some((event_log(attempt)?, attempt.scheduler_id.as_str()))).collect();
        let mut jobs_by_event_log = HashMap::new();
        for (log, _) in event_logs {
            *jobs_by_event_log.entry(log.to_owned()).or_default() += 1;
        }
        let submissions: BTreeSet<Option<u64>> = attempts
            .iter()
            .map(|attempt| numbers_in(&attempt.scheduler_id).first().map(|number| number.value))
            .collect();
        Ok(Locator { folder, jobs_by_event_log, has_one_submission: submissions.len() == 1 })
    }

    /// Whether files are searched for in a folder, to which they may have been copied.
    pub fn has_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// Returns the attempt's files, the error file first. A file on record need not exist.
    pub fn files_of(&self, attempt: &AttemptFiles) -> Vec<JobFile> {
        let mut files = recorded_files(attempt);
        if let Some((root, index)) = &self.folder {
            let in_folder = |file: &&JobFile| file.path.canonicalize().is_ok_and(|path| path.starts_with(root));
            let recorded_in_folder: Vec<JobFile> = files.iter().filter(in_folder).cloned().collect();
            files =
                if recorded_in_folder.is_empty() { self.search(index, attempt, &files) } else { recorded_in_folder };
        }
        files.sort();
        files.dedup_by(|a, b| a.path == b.path);
        files.truncate(MAX_FILES_PER_ATTEMPT);
        files
    }

    /// Returns the files that the most telling of the attempt's keys finds.
    fn search(&self, index: &HashMap<Key, Vec<JobFile>>, attempt: &AttemptFiles, recorded: &[JobFile]) -> Vec<JobFile> {
        let is_htcondor = attempt.scheduler_id.contains('.');
        let lookup = |key: &Key| -> Vec<JobFile> {
            let files = index.get(key).into_iter().flatten();
            files.filter(|file| !is_htcondor || file.stream != Stream::Log).cloned().collect()
        };
        let by_names = |names: Vec<String>| -> Vec<JobFile> {
            // Several files of one name, such as `stderr` in each job's folder, cannot be told apart by that name.
            names.into_iter().map(|name| lookup(&Key::Name(name))).filter(|files| files.len() == 1).flatten().collect()
        };
        let by_stem = |stem: &str, beside: Option<&Path>| -> Vec<JobFile> {
            let mut files = lookup(&Key::Stem(stem.into()));
            if files.iter().any(|file| file.path.parent() == beside) {
                files.retain(|file| file.path.parent() == beside);
            }
            let is_ambiguous = files.iter().filter(|file| file.stream == Stream::Error).count() > 1;
            if is_ambiguous { Vec::new() } else { files }
        };
        let id: Vec<u64> = numbers_in(&attempt.scheduler_id).iter().map(|number| number.value).collect();
        let own_log = event_log(attempt).filter(|log| self.jobs_by_event_log.get(*log) == Some(&1)).map(Path::new);

        let searches: [&dyn Fn() -> Vec<JobFile>; 7] = [
            &|| by_names(vec![format!("job_out.{}.{}.txt", attempt.job, attempt.retry)]),
            &|| if let [submission, index] = id[..] { lookup(&Key::Pair(submission, index)) } else { Vec::new() },
            &|| by_names(recorded.iter().filter_map(|file| Some(file.path.file_name()?.to_str()?.into())).collect()),
            &|| by_stem(&attempt.job, None),
            &|| own_log.and_then(|log| Some(by_stem(log.file_stem()?.to_str()?, log.parent()))).unwrap_or_default(),
            &|| match id[..] {
                [job] => lookup(&Key::Number(job)),
                [cluster, 0] if is_htcondor => lookup(&Key::Number(cluster)),
                _ => Vec::new(),
            },
            &|| match id[..] {
                // HTCondor counts from 0, and files that are counted from 1 belong to other jobs.
                [_, _] if is_htcondor && !index.contains_key(&Key::OnlyNumber(0)) => Vec::new(),
                [_, index] if self.has_one_submission => lookup(&Key::OnlyNumber(index)),
                _ => Vec::new(),
            },
        ];
        searches.iter().map(|search| search()).find(|files| !files.is_empty()).unwrap_or_default()
    }
}

fn event_log(attempt: &AttemptFiles) -> Option<&str> {
    attempt.logs.iter().find(|log| log.kind == "events").map(|log| log.location.as_str())
}

fn recorded_files(attempt: &AttemptFiles) -> Vec<JobFile> {
    let mut files = Vec::new();
    for log in attempt.logs.iter().filter(|log| log.location.starts_with('/')) {
        match log.kind.as_str() {
            "stderr" => files.push(JobFile { stream: Stream::Error, path: log.location.clone().into() }),
            "stdout" => files.push(JobFile { stream: Stream::Output, path: log.location.clone().into() }),
            _ => {}
        }
    }
    files
}

fn index_folder(folder: &Path) -> anyhow::Result<(PathBuf, HashMap<Key, Vec<JobFile>>)> {
    let root = folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))?;
    anyhow::ensure!(root.is_dir(), "{} is not a folder", folder.display());
    let mut index: HashMap<Key, Vec<JobFile>> = HashMap::new();
    let mut entries = WalkDir::new(&root).max_depth(MAX_FOLDER_DEPTH).into_iter().flatten();
    for entry in entries.by_ref().take(MAX_FOLDER_ENTRIES).filter(|entry| !entry.file_type().is_dir()) {
        let Some(relative_path) = entry.path().strip_prefix(&root).ok().and_then(Path::to_str) else { continue };
        let Some(stream) = stream_of(relative_path) else { continue };
        for key in keys_of(relative_path) {
            index.entry(key).or_default().push(JobFile { stream, path: entry.path().into() });
        }
    }
    if entries.next().is_some() {
        output::note(format!("note: only the first {MAX_FOLDER_ENTRIES} files in {} were searched", folder.display()));
    }
    Ok((root, index))
}

/// Returns the kind of a file by the words in its name, or else by its folder's name.
fn stream_of(relative_path: &str) -> Option<Stream> {
    let by_word = |word: &str| match word.to_ascii_lowercase().as_str() {
        "err" | "error" | "errors" | "stderr" => Some(Stream::Error),
        "out" | "output" | "stdout" => Some(Stream::Output),
        "log" => Some(Stream::Log),
        _ => None,
    };
    let (folder, name) = relative_path.rsplit_once('/').unwrap_or(("", relative_path));
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let bare_extension = extension.trim_end_matches(|character: char| character.is_ascii_digit());
    match bare_extension {
        "e" => return Some(Stream::Error),
        "o" if bare_extension != extension => return Some(Stream::Output),
        _ if name.ends_with(".dagman.out") || name.contains(".dag.lib.") => return None,
        "" | "txt" => {}
        "log" => {
            let words = name.split(|character: char| !character.is_ascii_alphabetic());
            return words.filter_map(by_word).min();
        }
        _ => return by_word(extension),
    }
    let words = name.split(|character: char| !character.is_ascii_alphabetic());
    words.filter_map(by_word).min().or_else(|| by_word(folder.rsplit('/').next()?))
}

struct Number {
    value: u64,
    /// Whether only one separator, or only `/`, lies between the previous number and this number.
    follows_number: bool,
}

fn numbers_in(text: &str) -> Vec<Number> {
    let mut numbers = Vec::new();
    let mut gap = None;
    for run in text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        match std::str::from_utf8(run).ok().filter(|_| run[0].is_ascii_digit()).and_then(|digits| digits.parse().ok()) {
            Some(value) => numbers.push(Number { value, follows_number: gap == Some(1) && !numbers.is_empty() }),
            None => gap = Some(run.len()),
        }
    }
    numbers
}

fn keys_of(relative_path: &str) -> Vec<Key> {
    let name = relative_path.rsplit('/').next().unwrap_or(relative_path);
    let mut keys = vec![Key::Name(name.into()), Key::Stem(name.rsplit_once('.').map_or(name, |(stem, _)| stem).into())];
    let numbers = numbers_in(relative_path);
    for (index, number) in numbers.iter().enumerate() {
        match numbers.get(index + 1).filter(|next| next.follows_number) {
            Some(next) => keys.push(Key::Pair(number.value, next.value)),
            None if !number.follows_number => keys.push(Key::Number(number.value)),
            None => {}
        }
    }
    // In `sample_3_1001.out`, the job's id follows another number. It is the last and the larger.
    if let [.., previous, last] = &numbers[..]
        && last.follows_number
        && last.value > previous.value
    {
        keys.push(Key::Number(last.value));
    }
    if let [only] = &numbers[..] {
        keys.push(Key::OnlyNumber(only.value));
    }
    keys.dedup();
    keys
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn attempt(scheduler_id: &str, job: &str, logs: &[(&str, &str)]) -> AttemptFiles {
        let logs: Vec<_> = logs.iter().map(|(kind, location)| json!({ "kind": kind, "location": location })).collect();
        let attempt = json!({ "id": scheduler_id, "job": job, "schedulerId": scheduler_id, "retry": 0, "last": true, "logs": logs });
        serde_json::from_value(attempt).unwrap()
    }

    /// Returns the names that are found for the first of `attempts` in a folder with these files.
    fn found(names: &[&str], attempts: &[AttemptFiles]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for name in names {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        let root = folder.path().canonicalize().unwrap();
        let files = Locator::new(Some(&root), attempts).unwrap().files_of(&attempts[0]);
        files.iter().map(|file| file.path.strip_prefix(&root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn a_file_is_found_by_the_jobs_id_in_any_usual_spelling() {
        let job = [attempt("512.3", "512.3", &[]), attempt("600.0", "600.0", &[])];
        for name in [
            "job.512.3.err",
            "fit_v2_512_3.error",
            "err/512-3",
            "logs/512/3/stderr",
            "err.512.3",
            "job_512.003.err.txt",
        ] {
            assert_eq!(
                found(&[name, "job.512.30.err", "job.5120.3.err", "job.512.3.log", "3.err", "x.512.3.root"], &job),
                [name]
            );
        }
        assert_eq!(found(&["512.3.out", "512.3.err"], &job), ["512.3.err", "512.3.out"]);
        assert_eq!(
            found(&["slurm-1001.out", "slurm-1001_2.out", "slurm-11001.out"], &[attempt("1001", "1001", &[])]),
            ["slurm-1001.out"]
        );
        assert_eq!(
            found(&["slurm-1001_2.out", "slurm-1001_20.out"], &[attempt("1001_2", "1001_2", &[])]),
            ["slurm-1001_2.out"]
        );
    }

    #[test]
    fn a_file_without_the_id_is_found_only_if_no_other_job_can_own_it() {
        assert_eq!(found(&["run_0.err", "run_3.err"], &[attempt("512.3", "512.3", &[])]), ["run_3.err"]);
        assert!(found(&["run_1.err", "run_3.err"], &[attempt("512.3", "512.3", &[])]).is_empty());
        assert_eq!(found(&["A.err", "B.err"], &[attempt("512.0", "A", &[])]), ["A.err"]);
        assert_eq!(found(&["copy/x.err"], &[attempt("7.1", "7.1", &[("stderr", "/gone/x.err")])]), ["copy/x.err"]);
        assert!(found(&["a/x.err", "b/x.err"], &[attempt("7.1", "7.1", &[("stderr", "/gone/x.err")])]).is_empty());

        let with_log = |id| attempt(id, id, &[("events", "/results/liver.log")]);
        assert_eq!(found(&["liver.err", "lung.err"], &[with_log("512.0")]), ["liver.err"]);
        assert!(found(&["liver.err"], &[with_log("512.0"), with_log("513.0")]).is_empty());
    }
}
