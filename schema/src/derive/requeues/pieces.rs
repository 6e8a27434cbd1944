//! Joins the pieces into which `sacct --truncate` cuts a run.
//!
//! Each piece has its window's edges as its start and end, but the state that the job had when `sacct` ran, and the
//! whole figures of every step that reached into the window. Nothing else marks it as a piece.

use crate::UnixSeconds;
use crate::facts::{Accounts, Exit, Run, Submission, UNKNOWN_START};
use crate::merge::{Merge, value};

const DAY: i64 = 86_400;

fn wall_seconds(run: &Run) -> Option<i64> {
    value(&run.usage)?.wall_seconds
}

/// How the run ended, if that is known. A source may have dropped 128 from the exit code.
fn ending(run: &Run) -> Option<(Option<Exit>, Option<&str>)> {
    let outcome = value(&run.outcome).filter(|outcome| outcome.exit.is_some() || outcome.stop.is_some())?;
    let exit = outcome.exit.map(|exit| if let Exit::Code(code) = exit { Exit::Code(code % 128) } else { exit });
    Some((exit, outcome.stop.as_ref().and_then(|stop| stop.keyword.as_deref()?.split("_BY_").next())))
}

/// Whether the two agree on all that the pieces of one run have in common.
fn are_alike(earlier: &Run, later: &Run) -> bool {
    let [first_host, second_host] = [earlier, later].map(|run| value(&run.place)?.host.as_ref());
    first_host.zip(second_host).is_none_or(|(first, second)| first == second)
        && ending(earlier)
            .is_none_or(|first| first.1 != Some("RESIZING") && ending(later).is_none_or(|second| first == second))
}

/// For two runs of one submission. A requeue is a new submission, so they can hardly be anything but pieces.
fn is_piece_of((start, run): &(UnixSeconds, Run), (next_start, next): &(UnixSeconds, Run)) -> bool {
    let Some(end) = wall_seconds(run).map(|seconds| start.saturating_add(seconds)) else { return are_alike(run, next) };
    // It overlaps the first if another file has the whole run.
    let is_cut = next_start.saturating_sub(end) <= 1 || next_start % 60 == 0;
    is_cut && are_alike(run, next)
}

/// For two records that lack the time of submission: whether the second begins where a window cut the first.
pub fn continues_in(first: &Submission, second: &Submission) -> bool {
    let (Some(earlier), Some(later)) = (first.runs.entries().last(), second.runs.entries().first()) else {
        return false;
    };
    let offset = later.0.saturating_sub(earlier.0);
    let is_cut = match wall_seconds(&earlier.1) {
        Some(seconds) => offset <= seconds.saturating_add(1),
        // Midnight in any zone is on a quarter of an hour.
        None => later.0 % 900 == 0 && earlier.1.outcome.is_none() && offset <= 30 * DAY,
    };
    earlier.0 != UNKNOWN_START && offset > 0 && is_cut && is_piece_of(earlier, later)
}

fn join_accounts(all: &mut Accounts, later: Accounts) {
    for mut step in later.steps {
        let Some(known) = all.steps.iter_mut().find(|known| known.id == step.id) else {
            all.steps.push(step);
            continue;
        };
        let end = step.started.zip(step.wall_seconds).map(|(start, seconds)| start.saturating_add(seconds));
        step.started = known.started.into_iter().chain(step.started).min();
        step.wall_seconds = end.zip(step.started).map(|(end, start)| end.saturating_sub(start)).max(known.wall_seconds);
        step.cpu_millis = step.cpu_millis.max(known.cpu_millis);
        step.memory_bytes = step.memory_bytes.max(known.memory_bytes);
        *known = step;
    }
    all.step_count = all.step_count.max(later.step_count).max(all.steps.len() as u32);
    all.energy_joules = all.energy_joules.max(later.energy_joules);
}

fn append((start, run): &mut (UnixSeconds, Run), (next_start, mut next): (UnixSeconds, Run)) {
    let offset = next_start.saturating_sub(*start);
    let known_seconds = wall_seconds(run);
    // Whole days between two pieces are windows that were not imported. Less than that is suspension.
    let gap = known_seconds.map_or(0, |seconds| offset.saturating_sub(seconds));
    let suspended = if gap > 1 { gap % DAY } else { 0 };
    let seconds =
        wall_seconds(&next).map(|seconds| seconds.saturating_add(offset.saturating_sub(suspended))).max(known_seconds);
    let has_ended = next.outcome.is_some() || (run.outcome.is_some() && gap < 0);

    if let (Some(all), Some(later)) = (&mut run.accounts, next.accounts.as_mut()) {
        join_accounts(&mut all.value, std::mem::take(&mut later.value));
        next.accounts = None;
    }
    let later_usage = next.usage.take();
    // The readings of the nodes were summed up for another stretch of time.
    next.footprint = None;
    if let (Some(usage), Some(later)) = (&mut run.usage, later_usage) {
        let (usage, later) = (&mut usage.value, later.value);
        usage.cpu_millis = usage.cpu_millis.max(later.cpu_millis);
        usage.memory_bytes = usage.memory_bytes.max(later.memory_bytes);
        usage.is_partly_measured |= later.is_partly_measured;
        usage.memory_may_include_cache |= later.memory_may_include_cache;
    }
    run.merge(next);
    let steps = value(&run.accounts).into_iter().flat_map(|accounts| &accounts.steps);
    let of_steps = steps.filter_map(|step| step.cpu_millis).reduce(i64::saturating_add);
    let lacks_steps = value(&run.accounts).is_none_or(|accounts| accounts.steps.len() < accounts.step_count as usize);
    if let Some(usage) = run.usage.as_mut().map(|usage| &mut usage.value) {
        usage.wall_seconds = seconds.filter(|_| has_ended);
        usage.cpu_millis = usage.cpu_millis.max(of_steps).filter(|_| has_ended);
        // A piece's CPU time leaves out the steps that ran in other windows.
        usage.is_partly_measured |= lacks_steps && gap >= 0 && usage.cpu_millis.is_some();
    }
    run.outcome = run.outcome.take().filter(|_| has_ended);
}

/// Replaces the pieces of each run with the whole run.
pub fn join(submission: &mut Submission) {
    if submission.runs.entries().len() < 2 {
        return;
    }
    let mut runs: Vec<(UnixSeconds, Run)> = Vec::new();
    for piece in submission.runs.entries() {
        match runs.last_mut().filter(|run| run.0 != UNKNOWN_START && is_piece_of(run, piece)) {
            Some(run) => append(run, piece.clone()),
            None => runs.push(piece.clone()),
        }
    }
    submission.runs = runs.into();
}
