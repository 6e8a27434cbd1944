//! Finds the paths of a job's program and output files.

use std::path::Path;

use gridscope_schema::facts::Log;
use gridscope_schema::hostlist;

use super::job::Job;
use super::submit_line::{SbatchOption, SubmitLine, file_name, looks_like_script, split_value};
use super::{directives, truncate};
use crate::sources::slurm::job_id::JobId;
use crate::sources::slurm::record::{Column, Record, Tool};

/// The value of `%a` in a job that is not in an array.
const NO_ARRAY_INDEX: &str = "4294967294";
/// The largest width to which Slurm pads a number in a file's name.
const MAX_PADDING: usize = 10;

/// Returns the path of the job's script or program, without its arguments.
pub fn program(job: &Job) -> Option<String> {
    let record = job.record;
    if let Some(command) = record.get(Column::Command) {
        return program_in_command(command, record).map(truncate);
    }
    let line = job.submit_line.as_ref()?;
    let script = line.script?;
    let path = if line.changes_folder() { None } else { absolute_path(script, record) };
    Some(truncate(path.as_deref().unwrap_or(script)))
}

/// Returns the start of the controller's `Command`, which has the program and its arguments with spaces between them.
fn program_in_command<'a>(command: &'a str, record: &Record) -> Option<&'a str> {
    let (path, arguments) = split_value(command, None, record);
    let next_word = arguments.split(' ').next().unwrap_or_default();
    let may_continue = !next_word.starts_with(['-', '/'])
        && (next_word.contains('/') || looks_like_script(next_word, record))
        && path.starts_with('/');
    (looks_like_script(path, record) || !may_continue).then_some(path)
}

fn absolute_path(path: &str, record: &Record) -> Option<String> {
    if path.starts_with('/') {
        return Some(path.into());
    }
    let folder = record.get(Column::WorkDir)?.trim_end_matches('/');
    Some(format!("{folder}/{}", path.trim_start_matches("./")))
}

/// Returns the output files that Slurm itself reports, or `None` if the record does not say where the output goes.
pub fn reported_logs(job: &Job, id: JobId) -> Option<Vec<Log>> {
    let record = job.record;
    // A range of array tasks has no files of its own.
    if id.is_range() {
        return None;
    }
    if is_later_component(id) {
        return Some(Vec::new());
    }
    let is_unset_in_controller = record.tool == Tool::Controller && record.has_column(Column::StdOut);
    let stdout = match record.get(Column::StdOut) {
        Some(pattern) => pattern,
        None if is_unset_in_controller && record.get(Column::BatchFlag) == Some("1") => default_pattern(id),
        None => return None,
    };
    // `squeue` prints a plain job's default name for an array's task too.
    let is_wrong_default = |path: &str| {
        let plain_name = format!("slurm-{}.out", record.get(Column::RawId).unwrap_or_default());
        !record.has_expanded_paths && absolute_path(&plain_name, record).as_deref() == Some(path)
    };
    let correct = |pattern| if is_wrong_default(pattern) { default_pattern(id) } else { pattern };
    let logs = expand_logs(Some(correct(stdout)), record.get(Column::StdErr).map(correct), record, id);
    // The name of a waiting job's file may depend on its node.
    (job.has_run || !logs.is_empty()).then_some(logs)
}

/// Guesses a batch job's output files from its `SubmitLine`, or else takes the default name.
///
/// The accounting does not show a script's `#SBATCH --output` line. The guess is then wrong, unless the script is read.
pub fn guessed_logs(job: &Job, id: JobId) -> Vec<Log> {
    if id.is_range() || is_later_component(id) || !job.has_run || !may_be_batch_job(job) {
        return Vec::new();
    }
    let line = job.submit_line.as_ref();
    let script = if job.context.settings.may_read_script_files { program(job) } else { None };
    let in_script = script.and_then(|path| directives::read_streams(Path::new(&path))).unwrap_or_default();
    let stdout = match line {
        Some(line) if line.is_uncertain(SbatchOption::Output) => None,
        Some(line) => {
            line.value(SbatchOption::Output).map(String::from).or(in_script.output).or_else(|| usual_output(line, id))
        }
        None => Some(default_pattern(id).into()),
    };
    let stderr =
        job.record.get(Column::StdErr).or_else(|| line?.value(SbatchOption::Error)).or(in_script.error.as_deref());
    expand_logs(stdout.as_deref(), stderr, job.record, id)
}

/// Only the first component of a heterogeneous job runs the script, and writes its files.
fn is_later_component(id: JobId) -> bool {
    id.allocation.split_once('+').is_some_and(|(_, offset)| offset != "0")
}

fn may_be_batch_job(job: &Job) -> bool {
    if job.record.get(Column::SubmitLine).is_some() {
        return job.submit_line.is_some();
    }
    let steps = &job.allocation.steps.accounts.steps;
    job.record.get(Column::BatchFlag) != Some("0") && (steps.is_empty() || steps.iter().any(|step| step.id == "batch"))
}

/// Returns the output file of a job whose command has no `--output`. Workflow tools set that option in their scripts.
fn usual_output(line: &SubmitLine, id: JobId) -> Option<String> {
    let script = line.script.unwrap_or_default();
    match file_name(script) {
        ".command.run" => Some(".command.log".into()),
        name if name.starts_with("parsl.") && script.contains("/submit_scripts/") => Some(format!("{script}.stdout")),
        name if name.starts_with(".submission_file_") => None,
        _ => Some(default_pattern(id).into()),
    }
}

fn array_index<'a>(id: JobId<'a>) -> Option<&'a str> {
    id.allocation.split_once('_').map(|(_, index)| index)
}

fn default_pattern(id: JobId) -> &'static str {
    if array_index(id).is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" }
}

/// Turns the patterns of the two streams into paths. A file that has both streams is listed once, as `stdout`.
fn expand_logs(stdout: Option<&str>, stderr: Option<&str>, record: &Record, id: JobId) -> Vec<Log> {
    let mut logs = Vec::new();
    for (kind, pattern) in [("stdout", stdout), ("stderr", stderr)] {
        let pattern = pattern.filter(|pattern| !matches!(*pattern, "" | "/dev/null" | "none"));
        if let Some(path) = pattern.and_then(|pattern| absolute_path(&expand(pattern, record, id)?, record)) {
            logs.push(Log { kind: kind.into(), location: truncate(&path) });
        }
    }
    logs.dedup_by(|log, previous| log.location == previous.location);
    logs
}

/// Expands a filename pattern as Slurm does for a batch script. Returns `None` if the record lacks a value.
fn expand(pattern: &str, record: &Record, id: JobId) -> Option<String> {
    // A backslash anywhere turns expansion off.
    if pattern.contains('\\') {
        return Some(pattern.replace('\\', ""));
    }
    let is_plain_job = id.allocation == id.task;
    let raw_id = record.get(Column::RawId).or(is_plain_job.then_some(id.task));
    let index = array_index(id).unwrap_or(NO_ARRAY_INDEX);

    let mut path = String::new();
    let mut rest = pattern;
    while let Some((before, after_percent)) = rest.split_once('%') {
        path.push_str(before);
        let after_width = after_percent.trim_start_matches(|character: char| character.is_ascii_digit());
        let digits = &after_percent[..after_percent.len() - after_width.len()];
        let width = digits.parse().unwrap_or(0).min(MAX_PADDING);
        let padded = |number: &str| format!("{number:0>width$}");
        let value = match after_width.chars().next() {
            Some('%') if digits.is_empty() => "%".into(),
            Some('j' | 'J') => padded(raw_id?),
            Some('A') if array_index(id).is_some() => padded(id.task),
            Some('A') => padded(raw_id?),
            Some('a') => padded(index),
            Some('b') => padded(&index[index.len() - 1..]),
            Some('n' | 't') => padded("0"),
            Some('s') => "batch".into(),
            Some('u') => whole_name(record, Column::User)?.into(),
            Some('x') => whole_name(record, Column::Name)?.into(),
            Some('N') => hostlist::expand(record.hosts()?).ok()?.into_iter().next()?,
            // The restart count and the SLUID are not read.
            Some('r' | 'S') => return None,
            _ => {
                path.push('%');
                rest = after_percent;
                continue;
            }
        };
        path.push_str(&value);
        rest = &after_width[1..];
    }
    Some(path + rest)
}

/// Returns a name, unless a fixed-width table has cut it short.
fn whole_name(record: &Record, column: Column) -> Option<&str> {
    record.get(column).filter(|name| record.tool == Tool::Controller || !name.ends_with('+'))
}
