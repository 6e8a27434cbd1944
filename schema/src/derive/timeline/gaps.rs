//! Estimates the runs that the scheduler's counters prove but that no agent saw, with no second counted twice.

use super::{Timeline, join_spans};
use crate::UnixSeconds;
use crate::attempt::{Attempt, Span, State};
use crate::facts::{RunUsage, UNKNOWN_START};

/// The maximum number of estimated attempts in one gap. If more runs are missing, the first estimated attempt stands
/// for the excess too, and `retry` still counts every run.
pub const MAX_ESTIMATED_ATTEMPTS: u32 = 100;

/// The executions that are missing from a timeline before its next run.
struct Gap {
    execution_count: u32,
    start: UnixSeconds,
    /// The total wall time of the missing runs, if that is known.
    wall_seconds: Option<i64>,
}

impl Gap {
    /// Returns the share of `total` for `count` consecutive executions. `later_count` is the number of executions that
    /// come after them in the gap. The shares of all executions add up to exactly `total`.
    fn share(&self, total: i64, count: u32, later_count: u32) -> i64 {
        let share_of_last =
            |count: u32| (i128::from(total) * i128::from(count) / i128::from(self.execution_count)) as i64;
        share_of_last(later_count + count) - share_of_last(later_count)
    }
}

impl Timeline<'_> {
    /// Adds the executions and the wall time that the timeline lacks, according to the scheduler's counters for the
    /// runs before `next`.
    pub(super) fn fill_gap(&mut self, next_usage: &RunUsage, next: &Attempt) {
        let counters = &next_usage.earlier_runs;
        let missing_executions = counters.executions.saturating_sub(self.totals.executions);
        let mut missing_seconds = None;
        if let Some(counted_seconds) = counters.wall_seconds {
            let surplus = counted_seconds.saturating_sub(self.totals.wall_seconds);
            let correction = self.correct_previous_run(surplus, missing_executions, next);
            missing_seconds = Some(surplus.saturating_sub(correction)).filter(|seconds| *seconds >= 0);
        }

        let previous_end = match self.attempts.last() {
            Some(previous) => previous.ended,
            None => counters.first_start,
        };
        let latest_start = next.started.map(|next_start| next_start.saturating_sub(missing_seconds.unwrap_or(0)));
        let start = [previous_end, latest_start].into_iter().flatten().min().unwrap_or(UNKNOWN_START);

        if missing_executions > 0 {
            let gap = Gap { execution_count: missing_executions, start, wall_seconds: missing_seconds };
            self.add_estimated_attempts(&gap, next_usage, next);
        } else if let Some(seconds @ 1..) = missing_seconds {
            // Wall time without an execution was spent in false starts.
            let unexecuted = self.unexecuted.get_or_insert_default();
            unexecuted.false_starts = join_spans(unexecuted.false_starts, Some(Span { start, seconds }));
        }
        self.totals.wall_seconds = self.totals.wall_seconds.max(counters.wall_seconds.unwrap_or(0));
    }

    /// Corrects the wall time of the previous run, if its final value was not seen. `surplus` is the amount by which
    /// the scheduler's total exceeds the timeline's total. Returns the part of `surplus` that went to the previous run.
    fn correct_previous_run(&mut self, surplus: i64, missing_executions: u32, next: &Attempt) -> i64 {
        if self.is_last_wall_time_final {
            return 0;
        }
        if let Some(unexecuted) = &mut self.unexecuted {
            return add_surplus(&mut unexecuted.false_starts, surplus, missing_executions);
        }
        let Some(previous) = self.attempts.last_mut() else { return 0 };
        if previous.run.is_some() {
            return add_surplus(&mut previous.run, surplus, missing_executions);
        }

        // The end of the previous run was never seen, so that run shares the surplus equally with the missing runs.
        let Some(start) = previous.started else { return 0 };
        let max_seconds = next.started.map_or(i64::MAX, |next_start| next_start.saturating_sub(start));
        let seconds = (surplus / (i64::from(missing_executions) + 1)).min(max_seconds).max(0);
        previous.run = Some(Span { start, seconds });
        previous.ended = Some(start.saturating_add(seconds));
        previous.is_estimated = missing_executions > 0;
        // The last known CPU time of the run is from some time before its end.
        let outdated_cpu_millis = previous.cpu_millis.take().unwrap_or(0);
        self.totals.cpu_millis = self.totals.cpu_millis.saturating_sub(outdated_cpu_millis);
        seconds
    }

    /// Returns the CPU time of the missing runs, which is known only if that of every earlier attempt is known.
    fn missing_cpu_millis(&self, counted_millis: Option<i64>) -> Option<i64> {
        let missing_millis = counted_millis?.saturating_sub(self.totals.cpu_millis);
        let is_total_complete = self.attempts.iter().all(|attempt| attempt.cpu_millis.is_some());
        (is_total_complete && missing_millis >= 0).then_some(missing_millis)
    }

    /// Adds attempts for the executions in `gap`, which share its wall time and CPU time equally.
    fn add_estimated_attempts(&mut self, gap: &Gap, next_usage: &RunUsage, next: &Attempt) {
        let counters = &next_usage.earlier_runs;
        let cpu_millis = self.missing_cpu_millis(counters.cpu_millis);
        // A schedd that restarts can lose a run's time altogether, so a total of zero means that the time is unknown.
        let wall_seconds = gap.wall_seconds.filter(|total| *total > 0);
        // If some launches in the gap never executed, the scheduler's earlier dates and places may belong to them.
        let new_launches = next_usage.launch.saturating_sub(self.totals.launches);
        let all_launches_executed = new_launches <= gap.execution_count.saturating_add(1);
        let missing_exits = counters.exits.saturating_sub(self.totals.exits);
        let exit_state = if self.description.reruns_on_failure { State::Failed } else { State::Succeeded };

        let attempt_count = gap.execution_count.min(MAX_ESTIMATED_ATTEMPTS);
        let mut start = gap.start;
        // `later_count` is the number of estimated attempts that follow the current one.
        for later_count in (0..attempt_count).rev() {
            let is_first_in_gap = later_count + 1 == attempt_count;
            let execution_count = if is_first_in_gap { gap.execution_count - later_count } else { 1 };
            let share = |total: i64| gap.share(total, execution_count, later_count);

            let recorded_start = if !all_launches_executed {
                None
            } else if is_first_in_gap && self.totals.launches == 0 {
                counters.first_start
            } else if later_count == 0 {
                counters.previous_start
            } else {
                None
            };
            let placement = if all_launches_executed { counters.placements.get(later_count as usize) } else { None };
            let run = wall_seconds.map(|total| Span { start, seconds: share(total) });
            if start != UNKNOWN_START
                && let Some(run) = run
            {
                start = run.end();
            }

            self.totals.executions = self.totals.executions.saturating_add(execution_count - 1);
            self.push_attempt(Attempt {
                state: if later_count < missing_exits { exit_state } else { State::Evicted },
                started: recorded_start,
                run,
                site: if counters.same_site { next.site.clone() } else { self.site_name(placement) },
                host: placement.and_then(|placement| placement.host.clone()),
                request: next.request,
                requested_gpus: next.requested_gpus,
                is_on_own_machines: counters.same_site && next.is_on_own_machines,
                cpu_millis: cpu_millis.map(share),
                is_estimated: true,
                ..Attempt::default()
            });
        }
        self.totals.exits = self.totals.exits.max(counters.exits);
        self.totals.cpu_millis = self.totals.cpu_millis.saturating_add(cpu_millis.unwrap_or(0));
    }
}

/// Adds `surplus` to the length of `span`, unless missing executions can account for the surplus. A negative surplus
/// shortens the span, at most to zero. Returns the change in length.
fn add_surplus(span: &mut Option<Span>, surplus: i64, missing_executions: u32) -> i64 {
    let Some(span) = span else { return 0 };
    if missing_executions > 0 {
        return 0;
    }
    let change = surplus.max(span.seconds.saturating_neg());
    span.seconds = span.seconds.saturating_add(change);
    change
}
