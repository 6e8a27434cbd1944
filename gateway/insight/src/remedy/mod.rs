//! Writes the action for a cause: its advice, the lines for the next submission, and the commands for its stuck jobs.
//!
//! Names and paths come from users. A name goes into a line only if it is safe to paste, or if it is quoted.

mod advice;
mod exclusions;
mod increase;
mod plan;
mod quoting;
mod settings;
mod stuck_jobs;
mod waiting_jobs;

use gridscope_schema::UnixSeconds;

use self::plan::Plan;
pub(crate) use self::settings::for_smaller_request;
use crate::cause::Cause;
use crate::finding::FindingKind;
use crate::sizing::Suggestion;
use crate::verdict::TaskVerdicts;

/// The maximum number of job ids in one command.
const MAX_IDS_PER_COMMAND: usize = 500;

/// What the remedies need to know about a task as a whole.
#[derive(Default)]
pub struct TaskContext {
    /// The id by which `gridscope why` finds the task or the job that is explained.
    pub id: String,
    /// The DAG file of a DAG that has ended without success.
    pub failed_dag_file: Option<String>,
    /// Whether the task is a DAG that has succeeded.
    pub has_dag_succeeded: bool,
    /// The latest of the task's several submissions, if all of its jobs have succeeded.
    pub latest_success: Option<SuccessfulSubmission>,
}

pub struct SuccessfulSubmission {
    pub id: String,
    pub submitted: UnixSeconds,
    pub jobs: u64,
}

/// Gives a cause its advice and its remedies.
pub(crate) fn prescribe(cause: &mut Cause, verdicts: &TaskVerdicts, suggestions: &[Suggestion], task: &TaskContext) {
    if let Some(advice) = advice_after_later_success(cause, task) {
        cause.example.advice = advice;
        return;
    }
    if task.has_dag_succeeded && cause.current_jobs > 0 && cause.example.kind == FindingKind::Failure {
        cause.example.advice = "The DAG has succeeded, so the node's POST script has accepted this failure.".into();
        return;
    }
    let plan = Plan::new(cause, verdicts, suggestions, task);
    let commands = match cause.example.kind {
        FindingKind::Waiting => waiting_jobs::remedy(&plan),
        _ => stuck_jobs::remedy(&plan),
    };
    let remedies: Vec<_> = settings::remedy(&plan).into_iter().chain(commands).collect();
    cause.example.advice = advice::choose(&plan, suggestions, &remedies);
    cause.remedies = remedies;
}

/// Returns the advice for failed jobs that their owner seems to have fixed and submitted again under the same name.
fn advice_after_later_success(cause: &Cause, task: &TaskContext) -> Option<String> {
    let later = task.latest_success.as_ref()?;
    let has_left_queue = matches!(cause.example.kind, FindingKind::Failure | FindingKind::Removal);
    let may_have_redone_all = !cause.stuck_ids.is_empty() && later.jobs >= cause.stuck_ids.len() as u64;
    if !has_left_queue || !may_have_redone_all || cause.example.at? > later.submitted {
        return None;
    }
    Some(format!(
        "A later submission, {}, has succeeded. If it did not redo these jobs, `gridscope why {}` says what to do.",
        later.id, cause.attempt.submission_id
    ))
}
