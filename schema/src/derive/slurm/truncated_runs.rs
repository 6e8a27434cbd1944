//! Joins the pieces into which `sacct --truncate` cuts a run.
//!
//! The start and end of each piece are the edges of the query's time window. However, the piece has the state that
//! the job had when `sacct` ran, and the full usage of every step that overlaps the window. Nothing else marks a
//! record as a piece.

use crate::UnixSeconds;
use crate::facts::{Accounting, Exit, Run, RunUsage, Step, Submission, UNKNOWN_START};
use crate::merge::{Merge, value, value_mut};

const MINUTE: i64 = 60;
const DAY: i64 = 86_400;

/// A run, or a piece of a run, with its start time.
type DatedRun = (UnixSeconds, Run);

fn wall_seconds(run: &Run) -> Option<i64> {
    value(&run.usage)?.wall_seconds
}

fn host(run: &Run) -> Option<&str> {
    value(&run.placement)?.host.as_deref()
}

/// How a run ended, without the details in which sources differ.
#[derive(PartialEq)]
struct Ending<'a> {
    /// An exit code is taken modulo 128, because some sources drop 128 from it.
    exit: Option<Exit>,
    /// Slurm's state, without a suffix that says who cancelled the job.
    state: Option<&'a str>,
}

/// Returns how the run ended, if that is known.
fn ending(run: &Run) -> Option<Ending<'_>> {
    let outcome = value(&run.outcome)?;
    if outcome.exit.is_none() && outcome.stop_cause.is_none() {
        return None;
    }
    let exit = match outcome.exit {
        Some(Exit::Code(code)) => Some(Exit::Code(code % 128)),
        other => other,
    };
    let keyword = outcome.stop_cause.as_ref().and_then(|cause| cause.keyword.as_deref());
    Some(Ending { exit, state: keyword.and_then(|keyword| keyword.split("_BY_").next()) })
}

/// Whether two runs agree on the host and the ending, which all pieces of one run have in common.
fn are_compatible(earlier: &Run, later: &Run) -> bool {
    let hosts_differ = host(earlier).zip(host(later)).is_some_and(|(earlier, later)| earlier != later);
    if hosts_differ {
        return false;
    }
    let Some(earlier_ending) = ending(earlier) else { return true };
    earlier_ending.state != Some("RESIZING") && ending(later).is_none_or(|later_ending| later_ending == earlier_ending)
}

/// Whether two runs of one submission are pieces of the same run. A requeue is a new submission, so two runs of one
/// submission can hardly be anything else.
fn are_pieces_of_one_run((start, run): &DatedRun, (next_start, next): &DatedRun) -> bool {
    if let Some(seconds) = wall_seconds(run) {
        // The next piece overlaps the first run if another file has the whole run.
        let touches_or_overlaps = next_start.saturating_sub(start.saturating_add(seconds)) <= 1;
        let may_start_at_window_edge = next_start % MINUTE == 0;
        if !touches_or_overlaps && !may_start_at_window_edge {
            return false;
        }
    }
    are_compatible(run, next)
}

/// Whether the record `second` begins where a time window cut off the record `first`. This is for records that lack
/// the time of submission.
pub fn continues_in(first: &Submission, second: &Submission) -> bool {
    let Some(earlier) = first.runs.entries().last() else { return false };
    let Some(later) = second.runs.entries().first() else { return false };
    let (earlier_start, earlier_run) = earlier;
    let (later_start, _) = later;
    let offset = later_start.saturating_sub(*earlier_start);
    if *earlier_start == UNKNOWN_START || offset <= 0 {
        return false;
    }
    let starts_at_cut = match wall_seconds(earlier_run) {
        Some(seconds) => offset <= seconds.saturating_add(1),
        // Midnight in any time zone falls on a quarter of an hour.
        None => later_start % (15 * MINUTE) == 0 && earlier_run.outcome.is_none() && offset <= 30 * DAY,
    };
    starts_at_cut && are_pieces_of_one_run(earlier, later)
}

/// Replaces the pieces of each run with the whole run.
pub fn join_pieces(submission: &mut Submission) {
    if submission.runs.entries().len() < 2 {
        return;
    }
    let mut runs: Vec<DatedRun> = Vec::new();
    for piece in submission.runs.entries() {
        match runs.last_mut() {
            Some(run) if has_known_start(run) && are_pieces_of_one_run(run, piece) => append_piece(run, piece.clone()),
            _ => runs.push(piece.clone()),
        }
    }
    submission.runs = runs.into();
}

fn has_known_start((start, _): &DatedRun) -> bool {
    *start != UNKNOWN_START
}

/// Extends a run with its next piece.
fn append_piece((start, run): &mut DatedRun, (piece_start, piece): DatedRun) {
    let offset = piece_start.saturating_sub(*start);
    let seconds_so_far = wall_seconds(run);
    // The gap is negative if the piece overlaps the run.
    let gap = seconds_so_far.map_or(0, |seconds| offset.saturating_sub(seconds));
    // Whole days between two pieces are windows that were not imported. The rest of the gap is suspended time.
    let suspended_seconds = if gap > 1 { gap % DAY } else { 0 };
    let seconds_before_piece = offset.saturating_sub(suspended_seconds);
    let seconds_with_piece = wall_seconds(&piece).map(|seconds| seconds.saturating_add(seconds_before_piece));
    let total_seconds = seconds_with_piece.max(seconds_so_far);
    let has_ended = piece.outcome.is_some() || (run.outcome.is_some() && gap < 0);

    merge_piece(run, piece);

    if !has_ended {
        run.outcome = None;
    }
    let Some(usage) = value_mut(&mut run.usage) else { return };
    if !has_ended {
        usage.wall_seconds = None;
        usage.cpu_millis = None;
        return;
    }
    let accounting = value(&run.accounting);
    let steps = accounting.into_iter().flat_map(|accounting| &accounting.steps);
    let step_cpu_millis = steps.filter_map(|step| step.cpu_millis).reduce(i64::saturating_add);
    usage.wall_seconds = total_seconds;
    usage.cpu_millis = usage.cpu_millis.max(step_cpu_millis);
    // A piece's CPU time leaves out the steps that ran in other windows, so only a full list of steps gives the total.
    let lacks_steps = accounting.is_none_or(|accounting| accounting.steps.len() < accounting.step_count as usize);
    usage.is_partly_measured |= lacks_steps && gap >= 0 && usage.cpu_millis.is_some();
}

/// Merges the facts of `piece` into `run`. Usage and accounting are combined, and other facts merge by version.
fn merge_piece(run: &mut Run, mut piece: Run) {
    if let Some(accounting) = value_mut(&mut run.accounting)
        && let Some(piece_accounting) = piece.accounting.take()
    {
        join_accounting(accounting, piece_accounting.value);
    }
    if let Some(piece_usage) = piece.usage.take()
        && let Some(usage) = value_mut(&mut run.usage)
    {
        join_usage(usage, &piece_usage.value);
    }
    // The piece's footprint covers another period than the whole run.
    piece.footprint = None;
    run.merge(piece);
}

fn join_usage(usage: &mut RunUsage, later: &RunUsage) {
    usage.cpu_millis = usage.cpu_millis.max(later.cpu_millis);
    usage.memory_bytes = usage.memory_bytes.max(later.memory_bytes);
    usage.is_partly_measured |= later.is_partly_measured;
    usage.memory_may_include_cache |= later.memory_may_include_cache;
}

fn join_accounting(accounting: &mut Accounting, later: Accounting) {
    for later_step in later.steps {
        match accounting.steps.iter_mut().find(|step| step.id == later_step.id) {
            Some(step) => *step = joined_step(step, later_step),
            None => accounting.steps.push(later_step),
        }
    }
    accounting.step_count = accounting.step_count.max(later.step_count).max(accounting.steps.len() as u32);
    accounting.energy_joules = accounting.energy_joules.max(later.energy_joules);
}

/// Joins two pieces of one step. The result has the name, state and exit of the later piece.
fn joined_step(earlier: &Step, later: Step) -> Step {
    let started = [earlier.started, later.started].into_iter().flatten().min();
    let end = later.started.zip(later.wall_seconds).map(|(start, seconds)| start.saturating_add(seconds));
    let total_seconds = end.zip(started).map(|(end, start)| end.saturating_sub(start));
    Step {
        started,
        wall_seconds: total_seconds.max(earlier.wall_seconds),
        cpu_millis: later.cpu_millis.max(earlier.cpu_millis),
        memory_bytes: later.memory_bytes.max(earlier.memory_bytes),
        ..later
    }
}
