//! Flags the dates and values of an attempt that cannot be right, so that they stay out of totals.

use crate::attempt::{Attempt, MAX_PLAUSIBLE_RUN_SECONDS, PLAUSIBLE_DATES};

/// The largest plausible CPU request. It is more than the largest machine has.
const MAX_CPUS: u32 = 1 << 25;
/// The largest plausible GPU request. It is more than the largest machine has.
const MAX_GPUS: u32 = 1 << 20;
/// The highest plausible ratio of CPU time to claimed core time. A job that is not confined can keep more cores busy
/// than it claimed, but a higher ratio comes from a broken counter.
const MAX_CPU_TIME_FACTOR: i64 = 16;
/// The time by which a run may exceed its recorded wall time. Schedulers round wall time down, and start the clock a
/// little after the program.
const WALL_TIME_SLACK_SECONDS: i64 = 5;

/// Sets the attempt's two plausibility flags, and sets `updated` to the attempt's latest plausible date.
pub fn check(attempt: &mut Attempt) {
    let updated = Some(attempt.updated).filter(|at| *at != 0);
    let submitted = Some(attempt.submitted).filter(|at| *at != 0);
    let dates = [submitted, attempt.started, attempt.ended, updated].into_iter().flatten();

    let has_bad_date = dates.clone().any(|at| !PLAUSIBLE_DATES.contains(&at));
    let has_bad_length =
        attempt.wall_seconds().is_some_and(|seconds| !(0..=MAX_PLAUSIBLE_RUN_SECONDS).contains(&seconds));
    let has_bad_size = attempt.request.cpus > Some(MAX_CPUS) || attempt.request.gpus > Some(MAX_GPUS);
    attempt.is_implausible = has_bad_date || has_bad_length || has_bad_size;
    attempt.has_impossible_cpu_time = has_impossible_cpu_time(attempt);
    attempt.updated = dates.filter(|at| PLAUSIBLE_DATES.contains(at)).max().unwrap_or_default();
}

/// Whether the attempt's CPU time is negative, or far more than its cores could have delivered.
pub fn has_impossible_cpu_time(attempt: &Attempt) -> bool {
    let Some(cpu_millis) = attempt.cpu_millis else { return false };
    if cpu_millis < 0 {
        return true;
    }
    let Some(wall_seconds) = attempt.wall_seconds() else { return false };
    let Some(cpus) = attempt.request.cpus else { return false };
    let claimed_core_seconds = wall_seconds.saturating_add(WALL_TIME_SLACK_SECONDS).saturating_mul(cpus.max(1).into());
    cpu_millis / 1000 / MAX_CPU_TIME_FACTOR > claimed_core_seconds
}
