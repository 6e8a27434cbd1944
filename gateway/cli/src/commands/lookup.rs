//! Finds the tasks, the job or the account that a command line means.

use anyhow::{Context, bail};

use crate::client::Client;
use crate::options::Filters;
use crate::output::cell;
use crate::queries::find_job::FindJobAttemptsNodes as FoundJob;
use crate::queries::find_task_id::FindTaskIdTask as FoundTask;
use crate::queries::{
    CountTasks, FindFirstJob, FindJob, FindTaskId, FindTasksByName, FindTrouble, JobFilter, OwnAccount, Role, State,
    Time, any_of, count_tasks, find_first_job, find_job, find_task_id, find_tasks_by_name, find_trouble, own_account,
};
use crate::{output, own_jobs};

/// The length of gridscope's own id of a job, in hexadecimal digits.
const JOB_ID_DIGITS: usize = 32;
const DAY_SECONDS: i64 = 86_400;

/// The options that narrow the search for a task or a job by its name.
#[derive(clap::Args)]
pub struct SearchOptions {
    /// Search only this account's jobs.
    #[arg(long)]
    user: Vec<String>,
    /// Search only the jobs that this origin reported.
    #[arg(long)]
    pub origin: Vec<String>,
}

impl SearchOptions {
    pub fn filter(&self) -> JobFilter {
        user_and_origin_filter(&self.user, &self.origin)
    }
}

/// Returns the filter for the options `--user` and `--origin`.
pub fn user_and_origin_filter(users: &[String], origins: &[String]) -> JobFilter {
    JobFilter { user: any_of(users), origin: any_of(origins), ..JobFilter::default() }
}

/// Returns the filter for all the filter options. Queries the gateway for what `--task` means.
pub fn job_filter(client: &mut Client, filters: &Filters) -> anyhow::Result<JobFilter> {
    filters.time_range.check()?;
    let mut filter = user_and_origin_filter(&filters.user, &filters.origin);
    if let Some(name) = &filters.task {
        match resolve_task_option(client, name, &filter)? {
            Some(task_ids) => filter.task_id = Some(task_ids),
            None => filter.task = Some(vec![name.clone()]),
        }
    }
    filter.site = any_of(&filters.site);
    filter.host = any_of(&filters.host);
    filters.kinds.add_to(&mut filter);
    filter.since = filters.time_range.since.map(Time::from_seconds);
    filter.until = filters.time_range.until.map(Time::from_seconds);
    Ok(filter)
}

/// Returns the ids of all tasks with exactly this name, or if there are none, of the task that `name` is short for.
/// Returns `None` if the filter should go by the name itself.
fn resolve_task_option(client: &mut Client, name: &str, within: &JobFilter) -> anyhow::Result<Option<Vec<String>>> {
    let tasks = client.query::<FindTasksByName>(find_tasks_by_name::Variables { name: name.into() })?.data.tasks;
    if tasks.nodes.is_empty() {
        let task_id = query_task(client, name, within.clone())?.map(|task| task.id);
        if task_id.is_none() {
            output::note(format!("no task matches {name:?}"));
        }
        return Ok(task_id.map(|id| vec![id]));
    }
    // A DAG's nodes may have batch names of their own, so only the DAG's id selects all of its jobs.
    let is_complete = tasks.total_count == tasks.nodes.len() as i64;
    if is_complete && tasks.nodes.iter().all(|task| task.name == name) {
        return Ok(Some(tasks.nodes.into_iter().map(|task| task.id).collect()));
    }
    Ok(None)
}

/// Returns the task that `name` is short for.
pub fn query_task(client: &mut Client, name: &str, filter: JobFilter) -> anyhow::Result<Option<FoundTask>> {
    Ok(client.query::<FindTaskId>(find_task_id::Variables { filter, name: name.into() })?.data.task)
}

/// Runs a query for one task within a filter.
///
/// The gateway returns an error if several people have a task of that name. The query is then repeated for the caller's
/// own tasks.
pub fn preferring_own<Task>(
    client: &mut Client,
    filter: &JobFilter,
    query: impl Fn(&mut Client, JobFilter) -> anyhow::Result<Option<Task>>,
) -> anyhow::Result<Option<Task>> {
    match query(client, filter.clone()) {
        Err(error) if filter.user.is_none() => {
            let Ok(Some(account)) = own_account(client) else { return Err(error) };
            let own_tasks =
                JobFilter { user: Some(vec![account]), origin: filter.origin.clone(), ..JobFilter::default() };
            query(client, own_tasks)?.ok_or(error).map(Some)
        }
        result => result,
    }
}

/// Finds the task `name` within a filter, and fails if there is no such task.
pub fn find_task(client: &mut Client, name: &str, filter: &JobFilter) -> anyhow::Result<FoundTask> {
    if let Some(task) = preferring_own(client, filter, |client, filter| query_task(client, name, filter))? {
        return Ok(task);
    }
    client.note_expiry(None);
    client.note_freshness(false);
    bail!("no task or job matches {name:?}; `gridscope status` lists tasks");
}

/// Limits a filter that names no user to the caller's own account, if that account has any task.
pub fn default_to_own_account(client: &mut Client, filter: &mut JobFilter) -> anyhow::Result<()> {
    if filter.user.is_none() && !client.reads_scheduler() {
        filter.user = own_account(client)?.map(|account| vec![account]);
    }
    Ok(())
}

/// Returns the id of the caller's latest task with failed or held jobs. A task with waiting jobs is taken instead if
/// there is no such task, or if that task has not changed in the day before the waiting one did.
pub fn latest_trouble(client: &mut Client, filter: &JobFilter) -> anyhow::Result<Option<String>> {
    let mut filter = filter.clone();
    default_to_own_account(client, &mut filter)?;
    let mut latest_in = |states: Vec<State>| -> anyhow::Result<_> {
        let filter = JobFilter { state: Some(states), probe: Some(false), ..filter.clone() };
        let task = client.query::<FindTrouble>(find_trouble::Variables { filter })?.data.tasks.nodes.pop();
        Ok(task.map(|task| (task.updated.map_or(0, |Time(at)| at.as_second()), task.id)))
    };
    let failing = latest_in(vec![State::Failed, State::Retrying, State::Held])?.map(|(at, id)| (at + DAY_SECONDS, id));
    Ok(failing.max(latest_in(vec![State::Pending])?).map(|(_, id)| id))
}

/// Finds one job. If `subject` is a task, a cluster or an array, takes its first job that has failed, or else its first
/// job, and says so if there are more.
pub fn find_one_job(
    client: &mut Client,
    subject: &str,
    job_in_task: Option<&str>,
    within: &JobFilter,
) -> anyhow::Result<FoundJob> {
    if let Some(job) = find_job(client, subject, job_in_task, within)? {
        return Ok(job);
    }
    let no_job = || format!("there is no job {subject:?}; `gridscope jobs` lists them");
    let Some(task) = query_task(client, subject, within.clone())? else {
        client.note_expiry(None);
        bail!(no_job());
    };
    let filter = JobFilter { task_id: Some(vec![task.id]), ..JobFilter::default() };
    let jobs = client.query::<FindFirstJob>(find_first_job::Variables { filter: filter.clone() })?.data.jobs;
    let failed_filter = JobFilter { state: Some(vec![State::Failed, State::Held]), ..filter };
    let failed = client.query::<FindFirstJob>(find_first_job::Variables { filter: failed_filter })?.data.jobs;
    let first = failed.nodes.first().or(jobs.nodes.first()).with_context(no_job)?;
    if jobs.total_count > 1 {
        output::note(format!("note: the task has {} jobs, and this is {}", jobs.total_count, cell::text(&first.job)));
    }
    find_job(client, &first.job_id, None, within)?.with_context(no_job)
}

/// Returns the job that the positional arguments name, or `None` if `subject` is no job and may be a task.
///
/// With `job_in_task`, `subject` is a task. Without, it is a scheduler's or gridscope's id of a job.
pub fn find_job(
    client: &mut Client,
    subject: &str,
    job_in_task: Option<&str>,
    within: &JobFilter,
) -> anyhow::Result<Option<FoundJob>> {
    let mut filter = within.clone();
    if let Some(job) = job_in_task {
        filter.task_id = Some(vec![find_task(client, subject, within)?.id]);
        let is_htcondor_id = job.contains('.') && job.parse::<f64>().is_ok();
        if is_htcondor_id {
            filter.scheduler_id = Some(vec![job.into()]);
        } else {
            filter.job = Some(vec![job.into()]);
        }
    } else if subject.len() == JOB_ID_DIGITS && subject.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        filter.job_id = Some(vec![subject.into()]);
    } else {
        filter.scheduler_id = Some(vec![subject.into()]);
    }

    let attempts = client.query::<FindJob>(find_job::Variables { filter })?.data.attempts.nodes;
    let Some(latest) = attempts.first() else {
        if let Some(job) = job_in_task {
            bail!("the task has no job {job:?}; `gridscope jobs --task` lists them");
        }
        return Ok(None);
    };
    if let Some(earlier) = attempts.iter().find(|attempt| attempt.job_id != latest.job_id) {
        output::note(format!(
            "note: this is the latest of several such jobs. The one before ({} on {}, {}) is {}",
            cell::text(&earlier.user),
            cell::text(&earlier.scheduler),
            cell::time(earlier.submitted),
            cell::text(&earlier.job_id)
        ));
    }
    Ok(Some(latest.clone()))
}

/// Returns the caller's account, if that account has any task.
fn own_account(client: &mut Client) -> anyhow::Result<Option<String>> {
    let me = client.query::<OwnAccount>(own_account::Variables)?.data.me;
    // A certificate's own jobs may be under any account.
    let is_certificate = me.subject.starts_with('/');
    if is_certificate && me.roles == [Role::User] {
        return Ok(None);
    }
    let Some(account) = me.user.or_else(own_jobs::process_account) else { return Ok(None) };
    let tasks = client.query::<CountTasks>(count_tasks::Variables { user: account.clone() })?.data.tasks;
    Ok((tasks.total_count != 0).then_some(account))
}
