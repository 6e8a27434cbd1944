//! Reconstructs a submission's holds, and attaches each hold to the attempt that it interrupted or delayed.

use std::ops::Range;

use crate::UnixSeconds;
use crate::attempt::{Attempt, Hold, State};
use crate::facts::{HoldFacts, StopCause, Submission};
use crate::merge::value;

/// HTCondor's codes from this number up are causes of eviction, and not of holds.
const FIRST_EVICTION_CODE: i64 = 1000;

/// A hold that is not yet attached to an attempt.
struct UnattachedHold {
    hold: Hold,
    /// Whether the hold ended a run. This can be unknown for a hold that was only seen after its release.
    ended_run: Option<bool>,
}

impl UnattachedHold {
    /// Returns a past hold that has no facts of its own, and is inferred from other facts.
    fn inferred(cause: &StopCause, time: UnixSeconds, ended_run: Option<bool>) -> Self {
        UnattachedHold { hold: Hold { cause: cause.clone(), approximate_time: time, ..Hold::default() }, ended_run }
    }
}

/// Adds the holds of `submission` to its `attempts`, of which there must be at least one.
pub fn attach(attempts: &mut [Attempt], submission: &Submission, submitted: UnixSeconds) {
    let mut holds = collect_holds(submission, submitted);
    let is_job_held = attempts.last().is_some_and(|last| last.state == State::Held);
    keep_latest_active(&mut holds, is_job_held);
    for unattached in holds {
        let index = attempt_index(attempts, &unattached);
        attach_to(&mut attempts[index], unattached);
    }
}

/// Leaves at most one hold active: the latest that was seen to begin and not seen to end, and only if the job is held.
fn keep_latest_active(holds: &mut [UnattachedHold], is_job_held: bool) {
    let mut needs_active_hold = is_job_held;
    for UnattachedHold { hold, .. } in holds.iter_mut().rev() {
        hold.is_active = hold.is_active && hold.until.is_none() && needs_active_hold;
        if hold.is_active {
            needs_active_hold = false;
        }
    }
}

/// Returns the time at which the attempt first reached a machine, false starts included.
fn first_launch(attempt: &Attempt) -> Option<UnixSeconds> {
    let first_span_start = attempt.false_starts.or(attempt.run).map(|span| span.start);
    [first_span_start, attempt.started].into_iter().flatten().min()
}

/// Returns the index of the attempt to which a hold belongs.
fn attempt_index(attempts: &[Attempt], unattached: &UnattachedHold) -> usize {
    let last_index = attempts.len() - 1;
    if unattached.hold.is_active {
        return last_index;
    }
    let hold_time = unattached.hold.approximate_time;
    let launched_before_hold = |attempt: &Attempt| first_launch(attempt).is_some_and(|launch| launch <= hold_time);
    let Some(index) = attempts.iter().rposition(launched_before_hold) else { return 0 };
    let attempt = &attempts[index];

    // A job that was idle after this attempt was already waiting for its next attempt.
    if unattached.ended_run == Some(false) && attempt.ended.is_some_and(|end| end <= hold_time) {
        return last_index.min(index + 1);
    }
    // A rerun can start in the same second as the preceding hold. A run that the hold ended would have a stop cause.
    if index > 0 && first_launch(attempt) == Some(hold_time) && attempt.stop_cause.is_none() {
        return index - 1;
    }
    index
}

/// Completes the hold's site, host and time from `attempt`, and adds the hold to the attempt.
fn attach_to(attempt: &mut Attempt, unattached: UnattachedHold) {
    let UnattachedHold { mut hold, ended_run } = unattached;
    let is_before_execution = attempt.started.is_some_and(|start| hold.approximate_time < start);
    let matches_stop_cause = attempt.stop_cause.as_ref().is_some_and(|cause| cause.code == hold.cause.code);
    if !is_before_execution && ended_run.unwrap_or(matches_stop_cause) {
        hold.host.clone_from(&attempt.host);
        hold.approximate_time = hold.since.or(attempt.ended).unwrap_or(hold.approximate_time);
    }
    if hold.host.is_none() {
        hold.host = hold.cause.reason.as_deref().and_then(host_in_reason);
    }
    hold.site.clone_from(&attempt.site);
    attempt.holds.push(hold);
}

/// Returns the machine in a hold reason such as `Error from slot1_8@node7: ...`.
fn host_in_reason(reason: &str) -> Option<String> {
    let (_, from_slot) = reason.split_once("Error from ").or_else(|| reason.split_once("execution point "))?;
    let slot = from_slot.split_whitespace().next()?;
    let (_, host) = slot.rsplit_once('@')?;
    Some(host.trim_end_matches([':', '.', ',']).into())
}

/// A run that ended with a hold code. The run may be the only trace of the hold.
struct StoppedRun<'a> {
    cause: &'a StopCause,
    /// The time from this run's start up to and including the next run's start.
    period: Range<UnixSeconds>,
    end: UnixSeconds,
}

impl StoppedRun<'_> {
    /// Whether a hold with `cause` can have ended this run, given the hold's start and a time by which it had ended.
    fn matches(&self, cause: &StopCause, since: Option<UnixSeconds>, released_by: Option<UnixSeconds>) -> bool {
        let time_matches = match since {
            Some(since) => self.period.contains(&since),
            None => released_by.is_none_or(|released_by| self.period.start < released_by),
        };
        self.cause.code == cause.code && time_matches
    }
}

fn stopped_runs(submission: &Submission) -> Vec<StoppedRun<'_>> {
    let runs = submission.runs.entries();
    let mut stopped_runs = Vec::new();
    for (index, (start, run)) in runs.iter().enumerate() {
        let Some(cause) = value(&run.outcome).and_then(|outcome| outcome.stop_cause.as_ref()) else { continue };
        if cause.code.is_none_or(|code| code >= FIRST_EVICTION_CODE) {
            continue;
        }
        let Some(wall_seconds) = value(&run.usage).and_then(|usage| usage.wall_seconds) else { continue };
        let period_end = runs.get(index + 1).map_or(i64::MAX, |(next_start, _)| next_start.saturating_add(1));
        stopped_runs.push(StoppedRun { cause, period: *start..period_end, end: start.saturating_add(wall_seconds) });
    }
    stopped_runs
}

/// A hold that the next hold's facts name as the previous hold.
struct PreviousHold<'a> {
    cause: &'a StopCause,
    next_hold_time: UnixSeconds,
}

impl PreviousHold<'_> {
    fn matches(&self, hold: &Hold) -> bool {
        let is_earlier =
            hold.approximate_time < self.next_hold_time || hold.until.is_some_and(|end| end <= self.next_hold_time);
        hold.cause.code == self.cause.code && is_earlier
    }
}

/// Collects the holds of one submission from all the facts that show them.
struct HoldCollector<'a> {
    submitted: UnixSeconds,
    holds: Vec<UnattachedHold>,
    /// The stopped runs that no hold in `holds` explains yet.
    unexplained_runs: Vec<StoppedRun<'a>>,
    previous_holds: Vec<PreviousHold<'a>>,
}

/// Returns the holds of `submission`, sorted by time.
fn collect_holds(submission: &Submission, submitted: UnixSeconds) -> Vec<UnattachedHold> {
    let mut collector = HoldCollector {
        submitted,
        holds: Vec::new(),
        unexplained_runs: stopped_runs(submission),
        previous_holds: Vec::new(),
    };
    for facts in submission.holds.values() {
        collector.add_recorded_hold(facts);
    }
    // The key of the last hold is the scheduler's count of holds. It is negative if the scheduler keeps no count.
    let max_holds = submission.holds.entries().last().map_or(0, |(key, _)| usize::try_from(*key).unwrap_or(usize::MAX));
    collector.infer_from_stopped_runs(max_holds);
    collector.infer_previous_holds();

    let mut holds = collector.holds;
    holds.sort_by_key(|unattached| unattached.hold.approximate_time);
    holds
}

impl<'a> HoldCollector<'a> {
    fn add_recorded_hold(&mut self, facts: &'a HoldFacts) {
        let onset = value(&facts.onset);
        let release = value(&facts.release);
        let cause = match (onset, release) {
            (Some(onset), _) => &onset.cause,
            (None, Some(release)) => &release.cause,
            (None, None) => return,
        };
        let since = onset.and_then(|onset| onset.since);
        let released_by = release.and_then(|release| release.ended_by);

        let run_index = self.unexplained_runs.iter().rposition(|run| run.matches(cause, since, released_by));
        let run_end = run_index.map(|index| self.unexplained_runs.remove(index).end);
        let ended_run = match onset {
            Some(onset) => Some(onset.ended_run),
            None if run_end.is_some() => Some(true),
            None => None,
        };
        let just_before_release = released_by.map(|time| time.saturating_sub(1));
        let hold_time = since.or(run_end).or(just_before_release).unwrap_or(self.submitted);

        // The scheduler's count can rise during one hold, and the same hold then has two keys.
        if since.is_some() {
            self.holds.retain(|UnattachedHold { hold, .. }| {
                let is_same_hold = hold.since == since && hold.cause.code == cause.code && hold.until.is_none();
                !is_same_hold
            });
        }
        if let Some(previous_cause) = onset.and_then(|onset| onset.previous.as_ref()) {
            self.previous_holds.push(PreviousHold { cause: previous_cause, next_hold_time: hold_time });
        }
        let hold = Hold {
            cause: cause.clone(),
            since,
            until: release.filter(|release| release.is_exact).and_then(|release| release.ended_by),
            approximate_time: hold_time.max(self.submitted),
            is_active: onset.is_some(),
            ..Hold::default()
        };
        self.holds.push(UnattachedHold { hold, ended_run });
    }

    /// Adds a hold for each unexplained run, the latest first, up to `max_holds` in all. The limit is needed because a
    /// run can also end with a hold code without the job being held.
    fn infer_from_stopped_runs(&mut self, max_holds: usize) {
        let missing_count = max_holds.saturating_sub(self.holds.len());
        for run in self.unexplained_runs.iter().rev().take(missing_count) {
            self.holds.push(UnattachedHold::inferred(run.cause, run.end, Some(true)));
        }
    }

    /// Adds each hold that is known only as the predecessor of another hold.
    fn infer_previous_holds(&mut self) {
        for previous in &self.previous_holds {
            if !self.holds.iter().any(|unattached| previous.matches(&unattached.hold)) {
                let time = previous.next_hold_time.saturating_sub(1);
                self.holds.push(UnattachedHold::inferred(previous.cause, time, None));
            }
        }
    }
}
