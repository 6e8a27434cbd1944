//! The sections of `gridscope status TASK` on the task's submissions, workflow steps and dependencies.

use gridscope_runtime::format::counted;

use crate::commands::state_counts::state_columns;
use crate::output::{Column, cell, table};
use crate::queries::task_detail::{JobSet, JobSets, RelatedSubmission, TaskDetailTask as Task};
use crate::queries::{StateCounts, unsigned};

pub fn submissions_section(task: &Task) -> String {
    if task.submissions.total_count < 2 {
        return String::new();
    }
    sets_table("SUBMISSION", "earlier submission", &task.submissions)
}

pub fn steps_section(task: &Task) -> String {
    if task.steps.nodes.is_empty() {
        return String::new();
    }
    sets_table("STEP", "further step", &task.steps)
}

/// `omitted_noun` names one of the sets that the table has no room for.
fn sets_table(header: &'static str, omitted_noun: &str, sets: &JobSets) -> String {
    let mut columns = vec![
        Column::text(header, |set: &JobSet| cell::text(&set.name)),
        Column::text("SUBMITTED", |set: &JobSet| cell::time(set.submitted)),
    ];
    columns.extend(state_columns(|set: &JobSet| StateCounts::from(&set.last_retry)));
    let mut out = table(&columns, &sets.nodes);
    let omitted = unsigned(sets.total_count).saturating_sub(sets.nodes.len() as u64);
    if omitted > 0 {
        out += &format!("and {}\n", counted(omitted, omitted_noun));
    }
    out
}

pub fn dependencies_section(task: &Task) -> String {
    if task.dependencies.is_empty() {
        return String::new();
    }
    let relation = |related: &RelatedSubmission| if related.prerequisite { "runs after" } else { "runs before" }.into();
    let columns = [
        Column::text("DEPENDENCY", relation),
        Column::text("JOB", |related: &RelatedSubmission| cell::text(&related.scheduler_id)),
        Column::text("TASK", |related: &RelatedSubmission| cell::text(&related.task)),
        Column::text("STATE", |related: &RelatedSubmission| cell::text(&related.state)),
    ];
    table(&columns, &task.dependencies)
}
