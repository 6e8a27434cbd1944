//! A task's progress: its jobs by state, and its progress bar.

use crate::queries::{StateCounts, TaskSummary, unsigned};

/// How much of a task is in one state.
pub struct StateTotal {
    pub label: &'static str,
    /// The number of jobs whose last attempt is in the state.
    pub jobs: i64,
    /// The number of attempts in the state. `None` for planned work that has no job, and so no attempts.
    pub attempts: Option<i64>,
}

/// Returns the totals of all states, in the order in which they are shown.
pub fn state_totals(task: &TaskSummary) -> Vec<StateTotal> {
    let planned = |label, jobs| StateTotal { label, jobs, attempts: None };
    let submitted = |label, count_of: fn(&StateCounts) -> i64| StateTotal {
        label,
        jobs: count_of(&task.last_retry),
        attempts: Some(count_of(&task.all_retries)),
    };
    vec![
        planned("unsubmitted", task.unsubmitted),
        submitted("pending", |counts| counts.pending),
        submitted("running", |counts| counts.running),
        submitted("held", |counts| counts.held),
        submitted("transferring", |counts| counts.transferring),
        submitted("succeeded", |counts| counts.succeeded),
        submitted("failed", |counts| counts.failed),
        submitted("cancelled", |counts| counts.cancelled),
        submitted("evicted", |counts| counts.evicted),
        submitted("retrying", |counts| counts.retrying),
        submitted("probes cut off", |counts| counts.probes_cut_off),
        submitted("unknown", |counts| counts.unknown),
        planned("never run", task.never_run),
        planned("not on record", task.unrecorded),
    ]
}

/// Draws the progress bar: `#` succeeded, `x` failed or cancelled, `>` running, `!` held, `.` waiting, `?` unknown.
///
/// Each kind that has any job gets at least one character.
pub fn bar(task: &TaskSummary, width: u64) -> String {
    let jobs = &task.last_retry;
    let sum = |counts: &[i64]| counts.iter().copied().map(unsigned).sum::<u64>();
    let segments = [
        ("#", sum(&[jobs.succeeded, jobs.probes_cut_off])),
        ("x", sum(&[jobs.failed, jobs.cancelled, task.never_run])),
        (">", sum(&[jobs.running, jobs.transferring])),
        ("!", sum(&[jobs.held])),
        (".", sum(&[jobs.pending, jobs.retrying, jobs.evicted, task.unsubmitted])),
        ("?", sum(&[task.unrecorded, jobs.unknown])),
    ];
    let total_jobs: u64 = segments.iter().map(|(_, count)| count).sum();
    if total_jobs == 0 {
        return String::new();
    }
    let mut widths = segments.map(|(_, count)| if count == 0 { 0 } else { (count * width / total_jobs).max(1) });
    // The widest segment absorbs the rounding error.
    let total_width: u64 = widths.iter().sum();
    if let Some(widest) = widths.iter_mut().max() {
        *widest = *widest + width - total_width;
    }
    segments.iter().zip(widths).map(|((symbol, _), width)| symbol.repeat(width as usize)).collect()
}
