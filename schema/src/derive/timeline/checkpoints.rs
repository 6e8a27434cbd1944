//! Divides the time that a job's checkpoints saved among the attempts that were interrupted.

use super::Timeline;
use crate::attempt::{Attempt, State};

/// The saved time that has been distributed so far.
#[derive(Default)]
pub struct CheckpointTotals {
    /// The number of attempts, from the first, that have had their share.
    attempt_count: usize,
    seconds: i64,
}

fn exited_by_itself(attempt: &Attempt) -> bool {
    attempt.stop_cause.is_none() && attempt.state != State::Evicted
}

fn run_seconds(attempt: &Attempt) -> i64 {
    attempt.run.map_or(0, |run| run.seconds.max(0))
}

fn total_run_seconds<'a>(attempts: impl Iterator<Item = &'a Attempt>) -> i64 {
    attempts.map(run_seconds).fold(0, i64::saturating_add)
}

impl Timeline<'_> {
    /// Takes the scheduler's total of saved time, and divides its increase among the attempts since the previous
    /// total, in proportion to their lengths.
    pub(super) fn distribute_saved_time(&mut self, total_saved_seconds: i64) {
        // The total leaves out a last run that exited by itself. A run that is still open has no length yet.
        let excludes_last = self.unexecuted.is_none() && self.attempts.last().is_some_and(exited_by_itself);
        let covered_count = self.attempts.len() - usize::from(excludes_last);
        let distributed = &mut self.checkpoints;
        let attempts = self.attempts.get_mut(distributed.attempt_count..covered_count).unwrap_or_default();

        // The scheduler counts the whole of a run that exited by itself as saved, even if the run failed.
        let exited_seconds = total_run_seconds(attempts.iter().filter(|attempt| exited_by_itself(attempt)));
        let interrupted_seconds = total_run_seconds(attempts.iter().filter(|attempt| !exited_by_itself(attempt)));
        let increase = total_saved_seconds.saturating_sub(distributed.seconds).saturating_sub(exited_seconds);
        let saved_seconds = increase.clamp(0, interrupted_seconds);

        divide_among_interrupted(attempts, saved_seconds, interrupted_seconds);
        distributed.seconds = distributed.seconds.saturating_add(saved_seconds).saturating_add(exited_seconds);
        distributed.attempt_count = distributed.attempt_count.max(covered_count);
    }
}

/// Divides `saved_seconds` among the interrupted attempts, whose lengths add up to `interrupted_seconds`.
fn divide_among_interrupted(attempts: &mut [Attempt], saved_seconds: i64, interrupted_seconds: i64) {
    // Each share is computed from what remains, so that rounding loses no second.
    let mut remaining_saved = saved_seconds;
    let mut remaining_length = interrupted_seconds;
    for attempt in attempts {
        let length = run_seconds(attempt);
        if exited_by_itself(attempt) || length == 0 {
            continue;
        }
        let proportional = i128::from(remaining_saved) * i128::from(length) / i128::from(remaining_length.max(1));
        let share = (proportional as i64).clamp(0, remaining_saved.min(length));
        remaining_saved -= share;
        remaining_length = remaining_length.saturating_sub(length);
        attempt.checkpointed_seconds = (share > 0).then_some(share);
    }
}
