//! Opens the source for a command whose argument is a task, a job, or a path with event logs.

use std::path::{Path, PathBuf};

use gridscope_agent::sources::files;

use super::{import, lookup};
use crate::client::{Client, Need};
use crate::options::{JobSource, LogFolder};
use crate::output;
use crate::output::cell;
use crate::queries::{JobFilter, ListTasks, TaskSummary, list_tasks};

const MAX_TASKS_IN_FILES: i64 = 500;
const MAX_NAMED_TASKS: usize = 5;

/// A source of jobs, and what the command line names in it.
pub struct Subject {
    pub client: Client,
    /// A task, or a job's id.
    pub name: String,
    /// A job within the task `name`.
    pub job: Option<String>,
    /// The folder to search for the jobs' error files.
    pub log_folder: Option<PathBuf>,
}

pub fn open(
    name: &str,
    job: Option<&str>,
    source: &JobSource,
    logs: &LogFolder,
    need: Need,
) -> anyhow::Result<Subject> {
    let path = Path::new(name);
    let is_folder = path.is_dir();
    // A task can have the name of a script or of a folder, so a bare name is first taken for a task's.
    let is_surely_path = if is_folder {
        name.contains('/') || name.starts_with('.')
    } else {
        path.is_file() && files::is_event_log(path)
    };
    if !is_surely_path {
        match Client::for_jobs(source, need) {
            Ok(mut client) => {
                if !is_folder || !matches!(lookup::query_task(&mut client, name, JobFilter::default()), Ok(None)) {
                    return Ok(Subject {
                        client,
                        name: name.into(),
                        job: job.map(Into::into),
                        log_folder: logs.logs.clone(),
                    });
                }
            }
            Err(error) if !is_folder => return Err(error),
            Err(_) => {}
        }
    }

    let mut client = import::read_into_memory(path)?;
    let log_folder = Some(logs.logs.clone().map_or_else(|| results_folder(path), Ok)?);
    let tasks = list_tasks(&mut client)?;
    if let Some(job) = job
        && (tasks.iter().any(|task| task.task == job) || job.starts_with(|first: char| first.is_ascii_digit()))
    {
        return Ok(Subject { client, name: job.into(), job: None, log_folder });
    }
    let name = main_task(&tasks, name)?;
    Ok(Subject { client, name, job: job.map(Into::into), log_folder })
}

/// Returns the folder that has the error files of the event logs at `path`. Beside a folder of logs, there is usually a
/// folder of errors.
fn results_folder(path: &Path) -> std::io::Result<PathBuf> {
    let mut folder = path.canonicalize()?;
    if !folder.is_dir() {
        folder.pop();
    }
    let has_error_sibling =
        ["err", "error", "errors", "stderr"].iter().any(|name| folder.with_file_name(name).is_dir());
    if folder.file_name().is_some_and(|name| name == "log" || name == "logs") && has_error_sibling {
        folder.pop();
    }
    Ok(folder)
}

fn list_tasks(client: &mut Client) -> anyhow::Result<Vec<TaskSummary>> {
    let variables = list_tasks::Variables { filter: JobFilter::default(), first: MAX_TASKS_IN_FILES, after: None };
    Ok(client.query::<ListTasks>(variables)?.data.page.nodes)
}

/// Returns the id of the task with the most trouble, and names the other tasks in a note.
fn main_task(tasks: &[TaskSummary], path: &str) -> anyhow::Result<String> {
    let trouble = |task: &&TaskSummary| (task.last_retry.failed + task.last_retry.held, task.size);
    let Some(main) = tasks.iter().max_by_key(trouble) else { anyhow::bail!("there is no job in {path}") };
    let others: Vec<String> =
        tasks.iter().filter(|task| task.task_id != main.task_id).map(|task| cell::text(&task.task)).collect();
    if !others.is_empty() {
        let ellipsis = if others.len() > MAX_NAMED_TASKS { ", ..." } else { "" };
        let names = others[..others.len().min(MAX_NAMED_TASKS)].join(", ");
        output::note(format!(
            "note: {path} also has {names}{ellipsis}; give a task's name after the path to see that task"
        ));
    }
    Ok(main.task_id.clone())
}
