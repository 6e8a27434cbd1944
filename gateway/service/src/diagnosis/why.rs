//! Explains why the jobs of a task failed, are held or wait.

use std::collections::HashMap;

use gridscope_insight::incidents::Incident;
use gridscope_insight::sizing::Suggestion;
use gridscope_insight::verdict::{MAX_WINDOW_MARGIN_SECONDS, TIME_BUCKET_SECONDS, TaskVerdicts};
use gridscope_insight::{Cause, Diagnosis, Finding};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, Sort};

use super::failures::attempts_of;
use super::{advice, failures};
use crate::query::QueryContext;
use crate::query::anonymous::controls::ControlsRequest;
use crate::{Result, incidents};

/// The number of digits in a task's id. A job's id starts with its task's id.
const TASK_ID_LENGTH: usize = 16;

pub struct Why {
    pub causes: Vec<Cause>,
    /// The incidents that any of the causes is part of.
    pub incidents: Vec<Incident>,
}

group_type! {
    struct PendingAt<'a> {
        by { origin: &'a str = Origin, scheduler: &'a str = Scheduler }
    }
}

group_type! {
    struct Successes<'a> {
        by {
            site: Option<&'a str> = Site,
            host: Option<&'a str> = Host,
            slot: Option<i64> = Timestamp.Histogram(TIME_BUCKET_SECONDS),
        }
    }
}

/// Explains a task's attempts and its `managers`. The cause with the most attempts comes first.
pub async fn of_task(context: &QueryContext, task_id: &str, managers: &[Attempt]) -> Result<Why> {
    explain(context, task_id, Filter::is(Field::TaskId, task_id), managers).await
}

/// Explains one job, with the verdicts of its whole task. The causes that still apply come first.
pub async fn of_job(context: &QueryContext, job_id: &str) -> Result<Why> {
    let task_id = job_id.get(..TASK_ID_LENGTH).unwrap_or_default();
    let mut why = explain(context, task_id, Filter::is(Field::JobId, job_id), &[]).await?;
    why.causes.sort_by_key(|cause| cause.current_jobs == 0);
    Ok(why)
}

/// Returns what holds one attempt back, or what ended it. It compares the attempt with no other.
pub async fn of_attempt(context: &QueryContext, attempt: &Attempt) -> Result<Option<Finding>> {
    let matches = match attempt.state {
        State::Pending => Some(context.match_verdicts(&attempt.origin, &attempt.scheduler).await?),
        _ => None,
    };
    let mut diagnosis = Diagnosis::default();
    diagnosis.add(attempt, matches.as_ref().and_then(|all| all.get(&attempt.scheduler_id)), context.watermark(attempt));
    Ok(diagnosis.into_causes().into_iter().map(|cause| cause.example).max_by_key(|finding| finding.is_current))
}

/// Returns why an attempt has not started, or `None` if it is not pending.
pub async fn waits_because(context: &QueryContext, attempt: &Attempt) -> Result<Option<String>> {
    if attempt.state != State::Pending {
        return Ok(None);
    }
    Ok(of_attempt(context, attempt).await?.map(|finding| finding.meaning))
}

async fn explain(context: &QueryContext, task_id: &str, rows: Filter, managers: &[Attempt]) -> Result<Why> {
    let attempts = rows.and(Filter::in_table(Table::Attempts));
    let pending =
        context.aggregate(PendingAt::query(attempts.clone().and(Filter::in_states([State::Pending])))).await?;
    let mut matches = HashMap::new();
    for PendingAt { origin, scheduler, .. } in pending.to_vec() {
        matches.insert((origin.to_owned(), scheduler.to_owned()), context.match_verdicts(origin, scheduler).await?);
    }

    let is_well = Filter::in_states([State::Succeeded, State::Running, State::Transferring]);
    let troubled = attempts.and(Filter::Any(vec![is_well.negated(), Filter::flag(Field::IsNotable)]));
    let (verdicts, suggestions) =
        if context.exists(troubled.clone()).await? { classify(context, task_id).await? } else { Default::default() };
    let mut diagnosis = Diagnosis::new(verdicts, suggestions);
    let mut origin = String::new();
    let add = |attempt: Attempt| {
        origin.clone_from(&attempt.origin);
        let matches = matches.get(&(attempt.origin.clone(), attempt.scheduler.clone()));
        diagnosis.add(&attempt, matches.and_then(|all| all.get(&attempt.scheduler_id)), context.watermark(&attempt));
    };
    context.scan(troubled, &[Sort::ascending(Field::JobOrder)], add).await?;
    for manager in managers {
        diagnosis.add(manager, None, None);
    }

    let causes = diagnosis.into_causes();
    let mut incidents = Vec::new();
    if causes.iter().any(|cause| cause.verdict.is_some()) {
        incidents = incidents::all(context).await?;
        incidents.retain(|incident| causes.iter().any(|cause| cause.is_part_of(incident, &origin)));
    }
    Ok(Why { causes, incidents })
}

/// Compares a task's failures with its successes and with other users' jobs. Also returns the advice for jobs that
/// exceeded their request.
async fn classify(context: &QueryContext, task_id: &str) -> Result<(TaskVerdicts, Vec<Suggestion>)> {
    let Some(mut evidence) = failures::fetch(context, task_id).await? else { return Ok(Default::default()) };
    if evidence.failures.is_empty() {
        return Ok(Default::default());
    }
    let succeeded = attempts_of(task_id).and(Filter::in_states([State::Succeeded]));
    for group in context.aggregate(Successes::query(succeeded)).await?.iter() {
        evidence.failures.add_successes(group.site, group.host, group.slot.unwrap_or(0), group.count);
    }
    let mut suggestions = Vec::new();
    if !evidence.failures.shortages.overruns.is_empty() {
        suggestions = advice::suggest(context, &evidence).await?;
    }
    let sites = evidence.failures.failures_by_site();
    let request = ControlsRequest {
        sites: &sites,
        margin: MAX_WINDOW_MARGIN_SECONDS,
        user: Some(&evidence.latest.description.user),
    };
    Ok((request.classify(&context.all_users(), &evidence.failures).await, suggestions))
}
