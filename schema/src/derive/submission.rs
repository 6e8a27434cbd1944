//! Derives the attempts of one scheduler job from its runs, its status and its holds.

use super::timeline::Timeline;
use super::{crab, holds};
use crate::attempt::{Attempt, Span, State};
use crate::facts::{Description, Phase, Status, Submission, SubmissionKey, TaskKind};
use crate::merge::value;
use crate::plausibility;

/// A submission that has a description. A submission without one gives no attempts.
#[derive(Clone, Copy)]
pub struct DescribedSubmission<'a> {
    pub key: &'a SubmissionKey,
    pub facts: &'a Submission,
    pub description: &'a Description,
}

impl<'a> DescribedSubmission<'a> {
    pub fn new(key: &'a SubmissionKey, facts: &'a Submission) -> Option<Self> {
        Some(DescribedSubmission { key, facts, description: value(&facts.description)? })
    }

    /// Returns the submission's attempts, with retries counted from 0. `is_superseded` says whether the job has a
    /// later submission.
    pub fn attempts(&self, origin: &str, is_superseded: bool) -> Vec<Attempt> {
        let timeline = Timeline::new(origin, self.facts, self.description);
        // A status from before the latest run says nothing about that run.
        let status = value(&self.facts.status).filter(|status| status.launches >= timeline.launches());
        let mut attempts = timeline.finish(status);
        if let Some(last) = attempts.last_mut() {
            self.finish_last_attempt(last, status, is_superseded);
        }
        holds::attach(&mut attempts, self.facts, self.key.submitted.max(0));
        if crab::is_dag(self.description) {
            crab::convert_routine_holds(&mut attempts);
        }
        discard_lost_checkpoints(&mut attempts);
        self.set_common_fields(&mut attempts, origin);
        attempts
    }

    fn finish_last_attempt(&self, last: &mut Attempt, status: Option<&Status>, is_superseded: bool) {
        if let Some(status) = status {
            apply_status(last, status, self.description.success_code);
        }
        if self.description.task_kind == TaskKind::Slurm {
            apply_slurm_status(last, status);
            if is_superseded {
                mark_requeued(last);
            }
            // A resized job carries on, so the work at its earlier size is not lost.
            if status.is_some_and(|status| status.keyword.as_deref() == Some("RESIZING")) {
                last.checkpointed_seconds = last.wall_seconds();
            }
        } else if is_superseded {
            mark_resubmitted(last, status);
        }
        if let Some(script) = value(&self.facts.failed_script) {
            last.failed_script = Some(*script);
            last.state = State::Failed;
            last.is_open = false;
        }
        last.is_suspended &= last.is_open;
        last.plan = value(&self.facts.plan).copied();
    }

    /// Gives each attempt the submission's identity and the time at which it was queued, and checks its plausibility.
    fn set_common_fields(&self, attempts: &mut [Attempt], origin: &str) {
        let mut queued = Some(self.key.submitted).filter(|at| *at > 0);
        for attempt in attempts {
            attempt.origin = origin.into();
            attempt.scheduler.clone_from(&self.key.scheduler);
            attempt.scheduler_id.clone_from(&self.key.scheduler_id);
            attempt.description = self.description.clone();
            attempt.submitted = self.key.submitted.max(0);
            attempt.queued = queued;
            attempt.dependencies = value(&self.facts.dependencies).cloned().unwrap_or_default();
            plausibility::check(attempt);

            // The next attempt begins to wait once this attempt has ended and its holds are released.
            let last_release = attempt.holds.iter().filter_map(|hold| hold.until).max();
            queued = attempt.ended.max(last_release);
        }
    }
}

/// Updates the last attempt of a submission from the submission's status.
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
        Phase::Completed if last.exit_code == Some(success_code) => last.state = State::Succeeded,
        // This includes a job that completed with no exit code, which is no proof of success.
        Phase::Completed => last.state = State::Failed,
        Phase::Lost => mark_lost(last, status),
        Phase::Removed => {
            last.state = State::Cancelled;
            last.reason.clone_from(&status.reason);
        }
    }
    if status.phase.has_recorded_end() {
        last.ended = last.ended.or(status.since);
    }
    if !status.phase.is_on_machine() {
        last.is_open = false;
    }
    if status.phase != Phase::Lost
        && let Some(verdict) = status.verdict
    {
        last.state = verdict.state;
        last.exit_code = verdict.exit_code.or(last.exit_code);
    }
}

/// Marks the outcome of the attempt as unknown. An open run keeps its time up to when the job was last seen.
fn mark_lost(last: &mut Attempt, status: &Status) {
    last.state = State::Unknown;
    if last.is_open
        && let Some(start) = last.started
        && let Some(last_seen) = status.last_seen
    {
        last.run = Some(Span { start, seconds: last_seen.saturating_sub(start).max(0) });
        last.updated = last.updated.max(last_seen);
        // The last known CPU time is from some time before `last_seen`, and does not match the wall time.
        last.cpu_millis = None;
    }
}

/// Ends the last attempt of a submission that a workflow manager has replaced with a new submission. The attempt
/// failed, unless the manager approved it, or it was cancelled or lost.
fn mark_resubmitted(last: &mut Attempt, status: Option<&Status>) {
    let is_approved = status.is_some_and(|status| status.has_verdict(State::Succeeded));
    if !is_approved && !matches!(last.state, State::Cancelled | State::Unknown) {
        last.state = State::Failed;
    }
    last.is_open = false;
}

/// Copies Slurm's keyword and end time to the last attempt of a submission.
fn apply_slurm_status(last: &mut Attempt, status: Option<&Status>) {
    last.keyword = status.and_then(|status| status.keyword.clone());
    // Slurm's wall time leaves out suspended time, so the recorded end is better than the start plus the wall time.
    if let Some(status) = status
        && status.phase.has_recorded_end()
    {
        last.ended = status.since.or(last.ended);
    }
}

/// Ends the last attempt of a Slurm record that has a successor. Each requeue makes a new record, so the attempt was
/// evicted, unless it ended by itself.
fn mark_requeued(last: &mut Attempt) {
    let was_interrupted = last.state.is_active() || last.is_lost() || last.keyword.as_deref() == Some("PREEMPTED");
    if !was_interrupted {
        return;
    }
    let has_known_end = last.ended.is_some() && !last.is_lost();
    if !has_known_end || last.keyword.is_none() {
        last.keyword = Some("REQUEUED".into());
    }
    last.state = State::Evicted;
    last.is_open = false;
}

/// Clears the checkpointed time of a job that failed or was cancelled. A job's checkpoints are deleted when the job
/// leaves the queue, so such a job loses all its work.
fn discard_lost_checkpoints(attempts: &mut [Attempt]) {
    let Some(last) = attempts.last() else { return };
    if matches!(last.state, State::Failed | State::Retrying | State::Cancelled) {
        for attempt in attempts {
            attempt.checkpointed_seconds = None;
        }
    }
}
