//! From a job's facts to its attempts: a pure function, so a store can always be indexed again.

mod holds;
mod htcondor;
pub(crate) mod plausibility;
mod requeues;
mod runs;

use crate::attempt::{Attempt, Span, State};
use crate::document::{Document, JobId};
use crate::facts::{Description, Phase, Role, Status, Submission, SubmissionKey, TaskKind};
use crate::field::{Row, Table};
use crate::merge::value;

/// Raise this when the same document would derive other rows. Indexes of another version are rebuilt.
pub const VERSION: u32 = 5;

/// No more attempts and holds than this can come of it.
pub fn most_rows(submission: &Submission) -> usize {
    let counted = submission.runs.entries().iter().filter_map(|(_, run)| Some(value(&run.usage)?.before.executions));
    let runs = submission.runs.entries().len();
    let estimated = (counted.max().unwrap_or(0) as usize).min(runs * runs::MAX_ESTIMATES as usize);
    1 + runs + estimated + submission.holds.entries().len()
}

/// The job's attempts, oldest first. A manager has them too, and its [`Role`] tells them apart. Those that count under
/// another origin are [`Role::Forwarded`].
pub fn attempts(document: &Document) -> Vec<Attempt> {
    let mut attempts = reported_attempts(document);
    for attempt in &mut attempts {
        if document.duplicates.iter().any(|duplicate| duplicate.is_about(attempt)) {
            attempt.description.role = Role::Forwarded;
        }
    }
    attempts
}

/// As [`attempts`], whichever origin they count under.
pub fn reported_attempts(document: &Document) -> Vec<Attempt> {
    let submissions = document.submissions();
    let document_id = JobId::new(&document.origin, &document.key);
    let id = document_id.to_hex();
    let mut ordered = described(submissions.entries());
    if ordered.iter().any(|(.., description)| description.task_kind == TaskKind::Slurm) {
        let jobs = requeues::jobs(document, &submissions);
        let all = jobs.iter().flat_map(|(job_id, records)| of_job(&document.origin, job_id, &described(records)));
        return all.map(|attempt| Attempt { document_id: Some(id.clone()), ..attempt }).collect();
    }
    ordered.sort_by_key(|(key, _, description)| (description.resubmission, key.submitted, key.scheduler_id.len()));
    let mut all = Vec::new();
    for (job_id, submissions) in htcondor::jobs(document_id, ordered) {
        let mut attempts = of_job(&document.origin, &job_id, &submissions);
        for attempt in attempts.iter_mut().filter(|_| job_id != id) {
            attempt.document_id = Some(id.clone());
        }
        all.append(&mut attempts);
    }
    all
}

type Described<'a> = (&'a SubmissionKey, &'a Submission, &'a Description);

fn described(entries: &[(SubmissionKey, Submission)]) -> Vec<Described<'_>> {
    entries.iter().filter_map(|(key, submission)| Some((key, submission, value(&submission.description)?))).collect()
}

fn of_job(origin: &str, job_id: &str, ordered: &[Described]) -> Vec<Attempt> {
    let mut all: Vec<Attempt> = Vec::new();
    let mut next_resubmission = 0;
    for (position, &(key, submission, description)) in ordered.iter().enumerate() {
        let missed = description.resubmission.map_or(0, |declared| declared.saturating_sub(next_resubmission));
        next_resubmission = next_resubmission.saturating_add(missed).saturating_add(1);
        let first_retry = all.last().map_or(0, |last| last.retry.saturating_add(1)).saturating_add(missed);
        let is_superseded = position + 1 < ordered.len();
        let mut previous_end = all.last().and_then(|last| last.ended).filter(|end| *end <= key.submitted);
        for mut attempt in of_submission(origin, key, submission, description, is_superseded) {
            attempt.retry = attempt.retry.saturating_add(first_retry);
            attempt.previous_end = previous_end.take();
            attempt.job_id = job_id.into();
            all.push(attempt);
        }
    }
    if let Some((last, earlier)) = all.split_last_mut() {
        last.is_last = true;
        last.earlier_holds = earlier.iter().flat_map(|attempt| attempt.holds.iter().cloned()).collect();
    }
    all
}

/// What a store indexes for one job.
pub fn rows(id: JobId, document: &Document) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add = |table, attempt| rows.push(Row { table, position: rows.len() as u32, attempt, duplicate_of: None });
    let has_rows = |attempt: &Attempt| attempt.description.is_work() || attempt.description.role == Role::Manager;
    for mut attempt in attempts(document).into_iter().filter(has_rows) {
        if attempt.description.role == Role::Manager {
            if attempt.is_last {
                add(Table::Managers, attempt);
            }
            continue;
        }
        let (holds, earlier_holds) = (std::mem::take(&mut attempt.holds), std::mem::take(&mut attempt.earlier_holds));
        for hold in &holds {
            add(Table::Holds, Attempt { holds: vec![hold.clone()], host: hold.host.clone(), ..attempt.clone() });
        }
        add(Table::Attempts, Attempt { holds, earlier_holds, ..attempt });
    }
    for stay in document.remains.iter().flat_map(|remains| &remains.stays) {
        add(Table::Usage, stay.attempt(&id.to_hex(), &document.origin));
    }
    if let Some(duplicate) = document.duplicates.first() {
        let submissions = document.submissions();
        let attempt = Attempt {
            job_id: id.to_hex(),
            document_id: Some(id.to_hex()),
            origin: document.origin.clone(),
            scheduler: submissions.entries().iter().map(|(key, _)| key.scheduler.clone()).max().unwrap_or_default(),
            submitted: duplicate.submitted,
            ..Attempt::default()
        };
        let duplicate_of = Some(duplicate.of.clone());
        rows.push(Row { table: Table::Duplicates, position: rows.len() as u32, attempt, duplicate_of });
    }
    rows
}

/// The attempts of one scheduler job, with retries counted from its first.
fn of_submission(
    origin: &str,
    key: &SubmissionKey,
    submission: &Submission,
    description: &Description,
    is_superseded: bool,
) -> Vec<Attempt> {
    let mut timeline = runs::timeline(origin, submission, description);
    // A status from before the latest run says nothing about it.
    let status = value(&submission.status).filter(|status| status.launches >= timeline.launches);
    timeline.close(status, description);
    let mut attempts = timeline.attempts;
    if let Some(last) = attempts.last_mut() {
        status.into_iter().for_each(|status| apply_status(last, status, description.success_code));
        if description.task_kind == TaskKind::Slurm {
            finish_for_slurm(last, status, is_superseded);
        } else if is_superseded {
            supersede(last, status);
        }
        last.is_suspended &= last.is_open;
        last.plan = value(&submission.plan).copied();
    }
    holds::attach(&mut attempts, submission, key.submitted.max(0));
    htcondor::finish(&mut attempts, description);

    let mut queued = Some(key.submitted).filter(|at| *at > 0);
    for attempt in &mut attempts {
        let released = attempt.holds.iter().filter_map(|hold| hold.until).max();
        attempt.origin = origin.into();
        attempt.scheduler.clone_from(&key.scheduler);
        attempt.scheduler_id.clone_from(&key.scheduler_id);
        attempt.description = description.clone();
        attempt.submitted = key.submitted.max(0);
        attempt.queued = std::mem::replace(&mut queued, attempt.ended.max(released));
        plausibility::check(attempt);
    }
    attempts
}

fn apply_status(last: &mut Attempt, status: &Status, success_code: i64) {
    last.updated = status.since.unwrap_or_default();
    match status.phase {
        Phase::Pending => {
            last.reason.clone_from(&status.reason);
            last.not_before = status.not_before;
        }
        Phase::Running => {}
        Phase::Suspended => last.is_suspended = true,
        Phase::Transferring if last.is_open => last.state = State::Transferring,
        Phase::Transferring => {}
        Phase::Held => last.state = State::Held,
        // Completed with no exit code proves no success.
        Phase::Completed if last.exit_code != Some(success_code) => last.state = State::Failed,
        Phase::Completed => last.state = State::Succeeded,
        Phase::Lost => close_as_unknown(last, status),
        Phase::Removed => {
            last.state = State::Cancelled;
            last.reason.clone_from(&status.reason);
        }
    }
    if matches!(status.phase, Phase::Completed | Phase::Removed) {
        last.ended = last.ended.or(status.since);
    }
    if !status.phase.is_on_machine() {
        last.is_open = false;
    }
    if let Some(verdict) = status.verdict.filter(|_| status.phase != Phase::Lost) {
        last.state = verdict.state;
        last.exit_code = verdict.exit_code.or(last.exit_code);
    }
}

/// A run that was going on keeps its time up to when it was last seen.
fn close_as_unknown(last: &mut Attempt, status: &Status) {
    last.state = State::Unknown;
    if let (true, Some(start), Some(last_seen)) = (last.is_open, last.started, status.last_seen) {
        last.run = Some(Span { start, seconds: last_seen.saturating_sub(start).max(0) });
        last.updated = last.updated.max(last_seen);
        // The last reading of CPU time is from some time before that.
        last.cpu_millis = None;
    }
}

/// A manager submitted the job again, so this submission is over and, unless the manager said otherwise, failed.
fn supersede(last: &mut Attempt, status: Option<&Status>) {
    let approved = status.and_then(|status| status.verdict).is_some_and(|verdict| verdict.state == State::Succeeded);
    if !approved && !matches!(last.state, State::Cancelled | State::Unknown) {
        last.state = State::Failed;
    }
    last.is_open = false;
}

/// A requeue is a new record of Slurm's, so one that has a successor was interrupted unless it ended by itself.
fn finish_for_slurm(last: &mut Attempt, status: Option<&Status>, is_superseded: bool) {
    last.keyword = status.and_then(|status| status.keyword.clone());
    // Its wall time leaves out the time for which it was suspended.
    last.ended = status
        .filter(|status| matches!(status.phase, Phase::Completed | Phase::Removed))
        .and_then(|status| status.since)
        .or(last.ended);
    if is_superseded && (last.state.is_active() || last.is_lost() || last.keyword.as_deref() == Some("PREEMPTED")) {
        let has_ended = last.ended.is_some() && !last.is_lost();
        (last.state, last.is_open) = (State::Evicted, false);
        last.keyword = last.keyword.take().filter(|_| has_ended).or_else(|| Some("REQUEUED".into()));
    }
}
