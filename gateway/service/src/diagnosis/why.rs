//! Gathers the evidence for a diagnosis of a task, a job or an attempt.

use std::collections::HashMap;

use gridscope_insight::incidents::Incident;
use gridscope_insight::rules::{Rule, RuleResult};
use gridscope_insight::sizing::Suggestion;
use gridscope_insight::verdict::{MAX_WINDOW_MARGIN_SECONDS, TIME_BUCKET_SECONDS, TaskVerdicts};
use gridscope_insight::{
    Cause, Diagnosis, Evidence, Finding, FindingKind, SuccessfulSubmission, TaskContext, UsageFindings,
};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::Filter;

use super::errors::CallerErrors;
use super::failures::{TaskEvidence, attempts_of};
use super::scan::AttemptScan;
use super::{advice, errors, failures, findings, usage};
use crate::jobs::selection::{Part, Selection, tries_of};
use crate::jobs::sets;
use crate::query::QueryContext;
use crate::query::anonymous::controls::ControlsRequest;
use crate::{Result, incidents, jobs};

/// Submissions that follow each other more quickly than this come from one loop, and the later one fixes nothing.
const MIN_SECONDS_BEFORE_FIX: i64 = 3;
const MAX_NAMED_PREREQUISITES: usize = 3;

#[derive(Default)]
pub struct Why {
    /// The causes, ranked.
    pub causes: Vec<Cause>,
    /// The incidents that any of the causes is part of.
    pub incidents: Vec<Incident>,
    /// The changes to the request that the causes' advice is based on.
    pub suggestions: Vec<Suggestion>,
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

/// What a diagnosis is about.
struct Subject<'a> {
    /// The rows to explain.
    rows: Filter,
    /// The rows whose attempts are compared with one another. They include `rows`.
    task_rows: Filter,
    /// Whether the requests of `task_rows` are examined even if no job has exceeded its request.
    needs_suggestions: bool,
    managers: &'a [Attempt],
    errors: &'a CallerErrors,
    usage: UsageFindings,
    task: TaskContext,
}

/// Explains a task, or a part of a task, with its `managers`.
pub async fn of_task(
    context: &QueryContext,
    selection: &Selection,
    managers: &[Attempt],
    errors: &CallerErrors,
) -> Result<Why> {
    let rows = selection.rows();
    let is_one_job = matches!(selection.part, Some(Part::Job(_)));
    let task_rows = if is_one_job { Selection::whole(&selection.task_id).rows() } else { rows.clone() };
    let task = TaskContext {
        id: selection.id(),
        failed_dag_file: failed_dag_file(managers),
        has_dag_succeeded: dagman(managers).is_some_and(|dagman| dagman.state == State::Succeeded),
        latest_success: latest_success(context, &rows).await?,
    };
    let usage = usage::of_task(context, &rows).await?;
    explain(context, Subject { rows, task_rows, needs_suggestions: !is_one_job, managers, errors, usage, task }).await
}

/// Explains one job, with the verdicts of its whole task. The causes that still apply come first.
pub async fn of_job(context: &QueryContext, job_id: &str, errors: &CallerErrors) -> Result<Why> {
    let attempts = jobs::attempts_of(context, job_id).await?;
    let Some(last) = attempts.last() else { return Ok(Why::default()) };
    let last_run = attempts.iter().rfind(|attempt| attempt.started.is_some()).unwrap_or(last);
    let results = findings::of_attempt(context, last_run, None).await?;
    let mut why = explain_within_task(context, last_run, tries_of(last.work_id()), &results, errors).await?;
    why.causes.sort_by_key(|cause| cause.current_jobs == 0);
    Ok(why)
}

/// Explains the attempt of a job that has this number.
pub async fn of_retry(context: &QueryContext, job_id: &str, retry: u32, errors: &CallerErrors) -> Result<Why> {
    let attempts = jobs::attempts_of(context, job_id).await?;
    let attempt = attempts.iter().find(|attempt| attempt.retry == retry);
    let attempt = attempt.ok_or_else(|| format!("the job has no retry {retry} that you may see"))?;
    of_attempt(context, attempt, None, errors).await
}

/// Explains one attempt, with the verdicts of its whole task. The rules are applied unless the caller has their `results`.
pub async fn of_attempt(
    context: &QueryContext,
    attempt: &Attempt,
    results: Option<&[(&Rule, RuleResult)]>,
    errors: &CallerErrors,
) -> Result<Why> {
    let rows =
        Filter::is(Field::JobId, attempt.job_id.as_str()).and(Filter::is(Field::Retry, i64::from(attempt.retry)));
    match results {
        Some(results) => explain_within_task(context, attempt, rows, results, errors).await,
        None => {
            explain_within_task(context, attempt, rows, &findings::of_attempt(context, attempt, None).await?, errors)
                .await
        }
    }
}

/// Explains some `rows` of the job of `attempt`. `results` are the rules' results for that attempt.
async fn explain_within_task(
    context: &QueryContext,
    attempt: &Attempt,
    rows: Filter,
    results: &[(&Rule, RuleResult)],
    errors: &CallerErrors,
) -> Result<Why> {
    let selection = Selection { task_id: attempt.task_id().into(), part: Some(Part::Job(attempt.work_id().into())) };
    let subject = Subject {
        rows,
        task_rows: Selection::whole(attempt.task_id()).rows(),
        needs_suggestions: false,
        managers: &[],
        errors,
        usage: usage::of_attempt(context, attempt, results).await,
        task: TaskContext { id: selection.id(), ..TaskContext::default() },
    };
    explain(context, subject).await
}

/// Returns what holds one attempt back, or what ended it. It compares the attempt with no other.
pub async fn own_finding(context: &QueryContext, attempt: &Attempt) -> Result<Option<Finding>> {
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
    Ok(own_finding(context, attempt).await?.map(|finding| finding.meaning))
}

async fn explain(context: &QueryContext, subject: Subject<'_>) -> Result<Why> {
    let Subject { rows, task_rows, needs_suggestions, managers, errors, usage, task } = subject;
    let is_whole_task = rows == task_rows;
    let attempts = rows.and(Filter::in_table(Table::Attempts));
    let pending =
        context.aggregate(PendingAt::query(attempts.clone().and(Filter::in_states([State::Pending])))).await?;
    let mut matches = HashMap::new();
    for PendingAt { origin, scheduler, .. } in pending.to_vec() {
        matches.insert((origin.to_owned(), scheduler.to_owned()), context.match_verdicts(origin, scheduler).await?);
    }

    let is_well = Filter::in_states([State::Succeeded, State::Running, State::Transferring]);
    let troubled = attempts.and(Filter::Any(vec![is_well.negated(), Filter::flag(Field::IsNotable)]));
    let is_troubled = context.exists(troubled.clone()).await?;
    let mut scan = AttemptScan::new(troubled, errors);
    let mut task_scan = AttemptScan::new(failures::failed_or_held(&task_rows), errors);
    let evidence_scan = if is_whole_task { &mut scan } else { &mut task_scan };
    let mut evidence = Evidence { usage, task, ..Evidence::default() };
    if (is_troubled || needs_suggestions)
        && let Some(task) = failures::fetch(context, task_rows, evidence_scan).await?
    {
        if needs_suggestions || !task.failures.shortages.overruns.is_empty() {
            evidence.suggestions = advice::suggest(context, &task).await?;
        }
        evidence.verdicts = classify(context, task).await?;
    }
    if !needs_suggestions {
        evidence.usage.latest_success = None;
    }

    let suggestions = evidence.suggestions.clone();
    let mut diagnosis = Diagnosis::new(evidence);
    let add = |attempt: &Attempt| {
        let is_pending = attempt.state == State::Pending;
        let matches = if is_pending { matches.get(&(attempt.origin.clone(), attempt.scheduler.clone())) } else { None };
        let as_of = if is_pending { context.watermark(attempt) } else { None };
        diagnosis.add(attempt, matches.and_then(|all| all.get(&attempt.scheduler_id)), as_of);
    };
    scan.last_pass(context, add).await?;
    for manager in managers {
        diagnosis.add(manager, None, None);
    }

    let mut causes = diagnosis.into_causes();
    errors::add_texts(context, &mut causes).await?;
    for cause in &mut causes {
        name_prerequisites(context, cause).await?;
        add_queue_standing(context, cause).await?;
    }
    let mut incidents = Vec::new();
    if causes.iter().any(|cause| cause.verdict.is_some()) {
        incidents = incidents::all(context).await?;
        incidents.retain(|incident| causes.iter().any(|cause| cause.is_part_of(incident, &cause.attempt.origin)));
    }
    Ok(Why { causes, incidents, suggestions })
}

/// Compares a task's failures with its successes and with other users' jobs.
async fn classify(context: &QueryContext, mut task: TaskEvidence) -> Result<TaskVerdicts> {
    if task.failures.is_empty() {
        return Ok(TaskVerdicts::default());
    }
    let succeeded = attempts_of(&task.rows).and(Filter::in_states([State::Succeeded]));
    for group in context.aggregate(Successes::query(succeeded)).await?.iter() {
        task.failures.add_successes(group.site, group.host, group.slot.unwrap_or(0), group.count);
    }
    let sites = task.failures.failures_by_site();
    task.add_similar_jobs(context).await?;
    let request =
        ControlsRequest { sites: &sites, margin: MAX_WINDOW_MARGIN_SECONDS, user: Some(&task.latest.description.user) };
    Ok(request.classify(&context.all_users(), &task.failures).await)
}

/// Returns the job of a task's outermost DAGMan.
fn dagman(managers: &[Attempt]) -> Option<&Attempt> {
    managers.iter().find(|job| job.description.task_kind == TaskKind::Dag && !job.description.is_planned)
}

/// Returns the DAG file of a task whose DAGMan job has ended without success.
fn failed_dag_file(managers: &[Attempt]) -> Option<String> {
    let dagman = dagman(managers)?;
    let log = dagman.description.logs.iter().find(|log| log.kind == "dagman")?;
    let file = log.location.strip_suffix(".dagman.out")?;
    matches!(dagman.state, State::Failed | State::Cancelled).then(|| file.into())
}

/// Returns the latest submission among `rows`, if there are several and all jobs of the latest have succeeded.
async fn latest_success(context: &QueryContext, rows: &Filter) -> Result<Option<SuccessfulSubmission>> {
    let kinds = Filter::one_of(Field::TaskKind, [TaskKind::Batch, TaskKind::Slurm].map(<&str>::from));
    let submissions =
        sets::submissions(context, rows.clone().and(kinds).and(Filter::Exists(Field::Step).negated())).await?;
    let [latest, previous, ..] = &submissions[..] else { return Ok(None) };
    let Some((submitted, previous_submitted)) = latest.first_submitted.zip(previous.first_submitted) else {
        return Ok(None);
    };
    let jobs = latest.jobs.total();
    let may_be_fix =
        latest.jobs.get(State::Succeeded) == jobs && submitted - previous_submitted >= MIN_SECONDS_BEFORE_FIX;
    Ok(may_be_fix.then(|| SuccessfulSubmission { id: latest.name.clone(), submitted, jobs }))
}

/// Says where the example of a cause's pending jobs stands in the queue.
async fn add_queue_standing(context: &QueryContext, cause: &mut Cause) -> Result<()> {
    if cause.example.kind == FindingKind::Waiting
        && let Some(standing) = jobs::attempt::queue_standing(context, &cause.attempt).await?
    {
        let subject = if cause.jobs > 1 { format!("Job {}", cause.attempt.scheduler_id) } else { "It".into() };
        cause.example.details.extend(standing.sentences(&subject));
        if standing.exceeds_limit_alone() && !cause.example.is_fault {
            cause.example.is_fault = true;
            cause.example.blame = Blame::Request;
            cause.example.advice =
                "The job alone exceeds the limit, so it can never start. Submit it again with a smaller request, or in another QOS or account.".into();
        }
    }
    Ok(())
}

/// Names the jobs that a cause's Slurm jobs wait for, or whose failure keeps them from ever starting.
async fn name_prerequisites(context: &QueryContext, cause: &mut Cause) -> Result<()> {
    let attempt = &*cause.attempt;
    let is_blocked = match cause.example.kind {
        FindingKind::Waiting => attempt.keyword.as_deref().is_some_and(|reason| reason.starts_with("Dependency")),
        FindingKind::Removal => attempt.started.is_none(),
        _ => false,
    };
    if !is_blocked {
        return Ok(());
    }
    let prerequisites = sets::prerequisites(context, std::slice::from_ref(attempt)).await?;
    let has_ended_badly = |job: &&Attempt| matches!(job.state, State::Failed | State::Cancelled);
    let is_doomed = cause.example.is_fault || cause.example.kind == FindingKind::Removal;
    let is_named = |job: &&Attempt| if is_doomed { has_ended_badly(job) } else { job.state.is_active() };
    for job in prerequisites.iter().filter(is_named).take(MAX_NAMED_PREREQUISITES) {
        let id = &job.scheduler_id;
        let name = job.description.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        cause.example.details.push(match gridscope_insight::outcome_meaning(job) {
            Some(meaning) if is_doomed => format!(
                "It depends on job {id}{name}, which did not succeed: {meaning}. `gridscope why {id}` says more."
            ),
            _ if job.keyword.as_deref() == Some("DependencyNeverSatisfied") => {
                format!("It waits for job {id}{name}, which can never start. `gridscope why {id}` says more.")
            }
            _ => format!("It waits for job {id}{name}, which is {}.", <&str>::from(job.state)),
        });
    }
    Ok(())
}
