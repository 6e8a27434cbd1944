//! Marks the dates and figures that cannot be right, so that they stay out of totals.

use crate::attempt::{Attempt, LONGEST_PLAUSIBLE_RUN, PLAUSIBLE_DATES};

/// More than the largest machine has.
const MAX_CPUS: u32 = 1 << 25;
const MAX_GPUS: u32 = 1 << 20;
/// A job that is not confined can keep more cores busy than it claimed, but a figure beyond this many times its claim
/// comes from a broken counter.
const MAX_CPU_TIME_FACTOR: i64 = 16;
/// Schedulers round wall time down, and start the clock a little after the program.
const WALL_TIME_SLACK_SECONDS: i64 = 5;

pub(super) fn check(attempt: &mut Attempt) {
    let changed = Some(attempt.updated).filter(|at| *at != 0);
    let submitted = Some(attempt.submitted).filter(|at| *at != 0);
    let dates = [submitted, attempt.started, attempt.ended, changed].into_iter().flatten();
    attempt.is_implausible = dates.clone().any(|at| !PLAUSIBLE_DATES.contains(&at))
        || attempt.wall_seconds().is_some_and(|seconds| !(0..=LONGEST_PLAUSIBLE_RUN).contains(&seconds))
        || attempt.request.cpus > Some(MAX_CPUS)
        || attempt.request.gpus > Some(MAX_GPUS);
    attempt.has_impossible_cpu_time = has_impossible_cpu_time(attempt);
    attempt.updated = dates.filter(|at| PLAUSIBLE_DATES.contains(at)).max().unwrap_or_default();
}

pub(crate) fn has_impossible_cpu_time(attempt: &Attempt) -> bool {
    let Some(cpu_millis) = attempt.cpu_millis else { return false };
    let claimed_seconds = attempt
        .wall_seconds()
        .zip(attempt.request.cpus)
        .map(|(seconds, cpus)| seconds.saturating_add(WALL_TIME_SLACK_SECONDS).saturating_mul(cpus.max(1).into()));
    cpu_millis < 0 || claimed_seconds.is_some_and(|claimed| cpu_millis / 1000 / MAX_CPU_TIME_FACTOR > claimed)
}
