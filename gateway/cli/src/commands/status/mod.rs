//! `gridscope status`

mod detail;
mod parts;
mod progress;

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;

use super::{lookup, subject, wait};
use crate::client::{Client, Need, PageRequest};
use crate::job_errors::{JobErrors, Target};
use crate::options::{JobKinds, JobSource, LogFolder, TimeRange};
use crate::output;
use crate::output::{Column, ColumnOptions, Format, Output, Rows, cell};
use crate::queries::{ListTasks, TaskSummary, Time, list_tasks};

const BAR_WIDTH: u64 = 12;
const MIN_WATCH_SECONDS: u64 = 1;
/// Without a gateway, each refresh of `--watch` queries the scheduler.
const MIN_SCHEDULER_WATCH_SECONDS: u64 = 30;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Arguments {
    /// A task's name, or a unique prefix of the name; any id that the scheduler prints; or an HTCondor event log, or a folder
    /// with such logs. By default your recent tasks are listed.
    #[arg(value_name = "TASK|PATH")]
    task: Option<String>,
    /// If the first argument is a path, one of the tasks or ids in it.
    #[arg(value_name = "TASK")]
    task_in_path: Option<String>,
    #[command(flatten)]
    log_folder: LogFolder,
    /// Refresh the output at this interval, and with a task only until the task has ended. Without a gateway, the interval is at least 30 seconds.
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "5")]
    watch: Option<u64>,
    /// List at most this many tasks.
    #[arg(long, value_name = "N", default_value_t = 30)]
    limit: u64,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    columns: ColumnOptions,
    #[command(flatten)]
    kinds: JobKinds,
    #[command(flatten)]
    time_range: TimeRange,
    /// Show this account's tasks. By default your own tasks, or if you have none, all tasks that you may see.
    #[arg(long)]
    user: Vec<String>,
    /// Show all tasks that you may see.
    #[arg(long, conflicts_with = "user")]
    all_users: bool,
    /// Only the tasks that this origin reported.
    #[arg(long)]
    origin: Vec<String>,
    #[command(flatten)]
    source: JobSource,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    arguments.time_range.check()?;
    match arguments.watch {
        Some(seconds) => watch(arguments, seconds),
        None => show(arguments, "").map(drop),
    }
}

/// What one refresh has found.
#[derive(Clone, Copy)]
struct Shown {
    reads_scheduler: bool,
    has_task_ended: bool,
}

/// Shows the status until its task has ended. After the first time, only a failure to print ends the loop early.
fn watch(arguments: &Arguments, seconds: u64) -> anyhow::Result<()> {
    let is_screen = std::io::stdout().is_terminal() && arguments.output.format == Format::Table;
    let prefix = if is_screen { CLEAR_SCREEN } else { "" };
    let mut shown = show(arguments, prefix)?;
    while !shown.has_task_ended {
        let min_seconds = if shown.reads_scheduler { MIN_SCHEDULER_WATCH_SECONDS } else { MIN_WATCH_SECONDS };
        std::thread::sleep(Duration::from_secs(seconds.max(min_seconds)));
        match show(arguments, prefix) {
            Ok(latest) => shown = latest,
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            Err(error) => output::note(format!("gridscope: {error:#}; trying again")),
        }
    }
    Ok(())
}

/// Shows the status once.
///
/// `prefix` is printed only after the response has arrived, so that a cleared screen does not stay empty meanwhile.
fn show(arguments: &Arguments, prefix: &str) -> anyhow::Result<Shown> {
    if let Some(name) = &arguments.task {
        return show_task(arguments, name, prefix);
    }
    let mut client = Client::for_jobs(&arguments.source, Need::CurrentJobs)?;
    show_list(&mut client, arguments, prefix)?;
    Ok(Shown { reads_scheduler: client.reads_scheduler(), has_task_ended: false })
}

fn show_task(arguments: &Arguments, name: &str, prefix: &str) -> anyhow::Result<Shown> {
    let Arguments { task_in_path, source, log_folder, .. } = arguments;
    let subject = subject::open(name, task_in_path.as_deref(), source, log_folder, Need::CurrentJobs)?;
    anyhow::ensure!(
        subject.job.is_none(),
        "`status` takes one task; `gridscope job` and `gridscope why` take a job in a task"
    );
    let mut client = subject.client;
    let filter = lookup::user_and_origin_filter(&arguments.user, &arguments.origin);
    let found = lookup::find_task(&mut client, &subject.name, &filter)?;
    let target = Target { task_id: &found.id, user: &found.user, folder: subject.log_folder.as_deref() };
    let errors = JobErrors::read(&mut client, &target)?;
    let task = detail::query(&mut client, found.id, &errors)?;
    output::print(prefix)?;
    detail::print(task.as_field(), arguments.output.format)?;
    client.note_freshness(task.data.task_summary.stale);
    Ok(Shown {
        reads_scheduler: client.reads_scheduler(),
        has_task_ended: wait::has_ended(&task.data.task_summary.state),
    })
}

fn show_list(client: &mut Client, arguments: &Arguments, prefix: &str) -> anyhow::Result<()> {
    let mut filter = lookup::user_and_origin_filter(&arguments.user, &arguments.origin);
    arguments.kinds.add_to(&mut filter);
    filter.since = arguments.time_range.since.map(Time::from_seconds);
    filter.until = arguments.time_range.until.map(Time::from_seconds);
    if !arguments.all_users {
        lookup::default_to_own_account(client, &mut filter)?;
    }

    let mut tasks = Vec::new();
    let mut json_rows = Vec::new();
    let variables = |PageRequest { first, after }| list_tasks::Variables { filter: filter.clone(), first, after };
    let total = client.for_each_page::<ListTasks>(Some(arguments.limit), variables, |page| {
        tasks.extend_from_slice(page.data);
        json_rows.extend_from_slice(page.json_items());
        Ok(())
    })?;

    let is_for_all_users = filter.user.is_none() && !client.reads_scheduler();
    let columns = columns(&tasks, is_for_all_users);
    output::print(prefix)?;
    let empty_note = "no tasks: nothing has been submitted, or nothing that you may see";
    let mut rows = Rows::new(arguments.output.format, &columns, empty_note).with_columns(&arguments.columns);
    rows.add(&tasks, &json_rows)?;
    rows.finish(total)?;
    client.note_expiry(arguments.time_range.since);
    client.note_freshness(tasks.iter().any(|task| task.stale));
    Ok(())
}

fn columns(tasks: &[TaskSummary], is_for_all_users: bool) -> Vec<Column<TaskSummary>> {
    let mut columns = vec![Column::text("TASK", |task: &TaskSummary| cell::text(&task.task))];
    if is_for_all_users || tasks.iter().any(|task| task.user != tasks[0].user) {
        columns.push(Column::text("USER", |task: &TaskSummary| cell::text(&task.user)));
    }
    if tasks.iter().any(|task| task.origin != tasks[0].origin) {
        columns.push(Column::text("ORIGIN", |task: &TaskSummary| cell::text(&task.origin)));
    }
    columns.extend([
        Column::text("STATE", |task: &TaskSummary| cell::state(&task.state, task.stale)),
        Column::text("PROGRESS", |task: &TaskSummary| progress::bar(task, BAR_WIDTH)),
        Column::number("JOBS", |task: &TaskSummary| cell::count(task.size)).key("size"),
        Column::text("BY STATE", jobs_by_state),
        Column::text("UPDATED", |task: &TaskSummary| cell::time(task.updated)),
    ]);
    columns
}

/// Returns text such as `12 running, 3 failed`.
fn jobs_by_state(task: &TaskSummary) -> String {
    let present = progress::state_totals(task).into_iter().filter(|total| total.jobs != 0);
    present.map(|total| format!("{} {}", cell::count(total.jobs), total.label)).collect::<Vec<_>>().join(", ")
}
