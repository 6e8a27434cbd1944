//! `gridscope logs`: the end of a job's error and output files.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use gridscope_error_text::{Access, read_tail, with_time_limit};
use gridscope_runtime::format::counted;
use serde::Serialize;
use serde_json::json;

use super::why::WITHDRAWN;
use super::{lookup, subject};
use crate::client::Need;
use crate::job_errors::locate::{JobFile, Locator, Stream};
use crate::options::{JobSource, LogFolder};
use crate::output;
use crate::output::{Format, Output, cell};
use crate::queries::{AttemptFiles, JobLogs, job_logs};

const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Arguments {
    /// The job's scheduler id, such as 1015_3 or 12.0, a task's name, or an HTCondor event log.
    #[arg(value_name = "JOB")]
    subject: String,
    /// If the first argument is a task or a path, one of its jobs, by its id or its DAG node's name.
    job: Option<String>,
    /// The number of lines to show of each file.
    #[arg(long, short = 'n', value_name = "N", default_value_t = 30)]
    lines: usize,
    /// The number of the attempt, from 0. By default the last attempt that started.
    #[arg(long, value_name = "N")]
    retry: Option<i64>,
    #[command(flatten)]
    log_folder: LogFolder,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    search: lookup::SearchOptions,
    #[command(flatten)]
    source: JobSource,
}

/// The end of one file, or the reason why the file cannot be read.
#[derive(Serialize)]
struct FileEnd {
    /// `stderr`, `stdout`, or `excerpt` for the lines that an agent has forwarded.
    kind: &'static str,
    path: String,
    lines: Vec<String>,
    problem: Option<String>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { subject, job, source, log_folder, .. } = arguments;
    let subject = subject::open(subject, job.as_deref(), source, log_folder, Need::CurrentJobs)?;
    let mut client = subject.client;
    let filter = arguments.search.filter();
    let job = lookup::find_one_job(&mut client, &subject.name, subject.job.as_deref(), &filter)?;
    let attempts =
        client.query::<JobLogs>(job_logs::Variables { id: job.job_id })?.data.job.context(WITHDRAWN)?.attempts;
    let attempt = match arguments.retry {
        Some(retry) => attempts.iter().find(|attempt| attempt.attempt_files.retry == retry),
        None => attempts.iter().rfind(|attempt| attempt.attempt_files.started.is_some()).or(attempts.last()),
    };
    let attempt = attempt.with_context(|| {
        format!("the job has {}, and they are counted from 0", counted(attempts.len() as u64, "attempt"))
    })?;

    let files = AttemptFiles::from(&attempt.attempt_files);
    let locator = Locator::new(subject.log_folder.as_deref(), std::slice::from_ref(&files))?;
    let mut ends: Vec<FileEnd> = locator.files_of(&files).iter().map(|file| read_end(file, arguments.lines)).collect();
    if let Some(error) = attempt.error.as_ref().filter(|_| ends.iter().all(|end| end.problem.is_some())) {
        ends.push(FileEnd { kind: "excerpt", path: error.file.clone(), lines: error.excerpt.clone(), problem: None });
    }
    match arguments.output.format {
        Format::Json => output::print_json(&json!({
            "job": files.job,
            "schedulerId": files.scheduler_id,
            "retry": files.retry,
            "program": attempt.program,
            "workingFolder": attempt.working_folder,
            "files": ends,
        }))?,
        Format::Csv => output::print_csv(&Vec::from_iter(ends.iter().map(|end| json!(end))), "")?,
        Format::Table => output::print(&Vec::from_iter(ends.iter().map(render)).join("\n"))?,
    }

    for log in files.logs.iter().filter(|log| log.location.contains("://")) {
        output::note(format!("{}: {}", cell::text(&log.kind), cell::text(&log.location)));
    }
    let is_overwritten = |other: &job_logs::JobLogsJobAttempts| {
        other.attempt_files.retry > files.retry
            && other.attempt_files.started.is_some()
            && other.attempt_files.logs == attempt.attempt_files.logs
    };
    if attempts.iter().any(is_overwritten) {
        output::note("note: a later attempt has the same files, and has probably overwritten them");
    }
    anyhow::ensure!(
        ends.iter().any(|end| end.problem.is_none()),
        "found no file of job {} to read; `--logs DIR` searches a folder by the job's id",
        cell::text(&files.scheduler_id)
    );
    Ok(())
}

fn read_end(file: &JobFile, max_lines: usize) -> FileEnd {
    let path = file.path.clone();
    let (lines, problem) =
        match with_time_limit(READ_TIMEOUT, move || read_tail(Path::new(&path), Access::Caller, max_lines)) {
            Some(Ok(tail)) => (tail.lines, None),
            Some(Err(error)) => (Vec::new(), Some(error.to_string())),
            None => (Vec::new(), Some("the file system does not answer".into())),
        };
    let kind = if file.stream == Stream::Error { "stderr" } else { "stdout" };
    FileEnd { kind, path: file.path.display().to_string(), lines, problem }
}

fn render(end: &FileEnd) -> String {
    let mut out = format!("==> {} ({}) <==\n", cell::safe(&end.path), end.kind);
    match &end.problem {
        Some(problem) => out += &format!("({})\n", cell::safe(problem)),
        None if end.lines.is_empty() => out += "(empty)\n",
        None => out.extend(end.lines.iter().map(|line| format!("{}\n", cell::safe(&line.replace('\t', "    "))))),
    }
    out
}
