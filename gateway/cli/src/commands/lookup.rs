//! Finds the tasks, the job or the account that a command line means.

use anyhow::bail;

use crate::client::Client;
use crate::options::Filters;
use crate::output::cell;
use crate::queries::{
    CountTasks, FindJob, FindTaskId, FindTasksByName, JobFilter, OwnAccount, Role, Time, any_of, count_tasks, find_job,
    find_task_id, find_tasks_by_name, own_account,
};
use crate::{output, own_jobs};

/// The length of gridscope's own id of a job, in hexadecimal digits.
const JOB_ID_DIGITS: usize = 32;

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
    filter.since = filters.time_range.since.map(Time::from_seconds);
    filter.until = filters.time_range.until.map(Time::from_seconds);
    Ok(filter)
}

/// Returns the ids of all tasks with exactly this name, or if there are none, of the task that `name` is short for.
/// Returns `None` if the filter should go by the name itself.
fn resolve_task_option(client: &mut Client, name: &str, within: &JobFilter) -> anyhow::Result<Option<Vec<String>>> {
    let tasks = client.query::<FindTasksByName>(find_tasks_by_name::Variables { name: name.into() })?.data.tasks;
    if tasks.nodes.is_empty() {
        let task_id = query_task_id(client, name, within.clone())?;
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

/// Returns the id of the task that `name` is short for.
pub fn query_task_id(client: &mut Client, name: &str, filter: JobFilter) -> anyhow::Result<Option<String>> {
    let response = client.query::<FindTaskId>(find_task_id::Variables { filter, name: name.into() })?;
    Ok(response.data.task.map(|task| task.id))
}

/// Runs `query_task`, which queries the task `name` within a filter, and fails if there is no such task.
///
/// The gateway returns an error if several people have a task of that name. The query is then repeated for the caller's
/// own tasks.
pub fn find_task<T>(
    client: &mut Client,
    name: &str,
    filter: &JobFilter,
    query_task: impl Fn(&mut Client, JobFilter) -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    match query_task(client, filter.clone()) {
        Ok(Some(task)) => Ok(task),
        Ok(None) => {
            client.note_expiry(None);
            client.note_freshness(false);
            bail!("no task or job matches {name:?}; `gridscope status` lists tasks");
        }
        Err(error) if filter.user.is_none() => {
            let Ok(Some(account)) = own_account(client) else { return Err(error) };
            let own_tasks =
                JobFilter { user: Some(vec![account]), origin: filter.origin.clone(), ..JobFilter::default() };
            query_task(client, own_tasks)?.ok_or(error)
        }
        Err(error) => Err(error),
    }
}

/// Returns the id of the job that the positional arguments name, or `None` if `subject` is no job and may be a task.
///
/// With `job_in_task`, `subject` is a task. Without, it is a scheduler's or gridscope's id of a job.
pub fn find_job(
    client: &mut Client,
    subject: &str,
    job_in_task: Option<&str>,
    within: &JobFilter,
) -> anyhow::Result<Option<String>> {
    let mut filter = within.clone();
    if let Some(job) = job_in_task {
        let task_id = find_task(client, subject, within, |client, filter| query_task_id(client, subject, filter))?;
        filter.task_id = Some(vec![task_id]);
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
    Ok(Some(latest.job_id.clone()))
}

/// Returns the caller's account, if that account has any task.
pub fn own_account(client: &mut Client) -> anyhow::Result<Option<String>> {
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
