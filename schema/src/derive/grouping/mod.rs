//! Groups jobs into tasks as people think of them: by a Slurm job's name, or by the run of a workflow tool.
//!
//! Grouping changes a job's task, and never the job's id.

#[cfg(test)]
mod tests;
mod tools;

pub use self::tools::{is_snakemake_run_name, recognise_workflow};
use crate::attempt::{Attempt, State};
use crate::facts::{Description, Link, Role};
use crate::ids::digest;

/// The names that Slurm gives a job that has no script, or whose script is a shell or an interpreter. Unrelated jobs
/// share these names.
const MEANINGLESS_NAMES: [&str; 15] = [
    "wrap",
    "sbatch",
    "srun",
    "salloc",
    "allocation",
    "interactive",
    "_interactive",
    "stdin",
    "sh",
    "bash",
    "zsh",
    "csh",
    "tcsh",
    "python",
    "python3",
];

/// Puts the attempts of one job into their task.
pub fn assign_task(attempts: &mut [Attempt], link: Option<&Link>) {
    let Some(first) = attempts.first() else { return };
    let description = &first.description;
    let submission_id = submission_id(first);
    // The scheduler is left out, as it is for an HTCondor batch name. Some Slurm sources do not name their cluster.
    let task_id = |kind: &str, key: &str| format!("{:016x}", digest(&[&first.origin, &description.user, kind, key]));
    let mut workflow = None;
    let mut task = None;
    if let Some(run) = tools::recognise_run(description) {
        // A run that is known by its name has the task of that name, so that a job joins it even if the job's source
        // shows nothing of the tool.
        let is_known_by_name = run.key.is_none() && run.workflow.run.is_none();
        let id = if is_known_by_name {
            task_id("name", &run.task_name)
        } else {
            task_id(run.workflow.tool.into(), &run.hash().to_string())
        };
        task = Some((id, run.task_name));
        workflow = Some(run.workflow);
    } else if first.is_slurm()
        && let Some(name) = meaningful_name(description)
    {
        task = Some((task_id("name", name), name.to_owned()));
    }

    for attempt in attempts {
        attempt.submission_id.clone_from(&submission_id);
        if let Some((id, name)) = &task {
            attempt.task_id = Some(id.clone());
            attempt.description.task.clone_from(name);
        }
        attempt.description.workflow.clone_from(&workflow);
        if workflow.as_ref().is_some_and(|workflow| workflow.tool.has_workers()) && was_ended_by_client(attempt) {
            mark_succeeded(attempt);
        }
        if let Some(link) = link {
            apply_link(attempt, link);
        }
    }
}

fn submission_id(attempt: &Attempt) -> String {
    if attempt.is_slurm() {
        return attempt.description.task.clone();
    }
    attempt.scheduler_id.split('.').next().unwrap_or_default().into()
}

fn meaningful_name(description: &Description) -> Option<&str> {
    let name = description.name.as_deref()?.trim();
    (description.role == Role::Work && is_task_name(name)).then_some(name)
}

/// Whether the Slurm jobs with this name form a task.
pub fn is_task_name(name: &str) -> bool {
    let name = name.trim();
    !name.is_empty() && !MEANINGLESS_NAMES.contains(&name)
}

/// Whether a worker's own account removed or cancelled it, which is how a client ends its workers.
fn was_ended_by_client(attempt: &Attempt) -> bool {
    // A worker that was held and never ran again had a fault, whoever removed it.
    let was_held = !attempt.holds.is_empty() || (attempt.started.is_none() && !attempt.earlier_holds.is_empty());
    if attempt.state != State::Cancelled || was_held {
        return false;
    }
    if attempt.is_slurm() {
        let ran_out_of_memory =
            attempt.accounting.steps.iter().any(|step| step.state.as_deref() == Some("OUT_OF_MEMORY"));
        return !ran_out_of_memory
            && matches!(attempt.keyword.as_deref(), None | Some("CANCELLED" | "CANCELLED_BY_OWNER"));
    }
    let Some(reason) = &attempt.reason else { return true };
    let Some((_, remover)) = reason.split_once("via condor_rm (by user ") else { return false };
    remover.split([')', '@']).next() == Some(&attempt.description.user)
}

fn mark_succeeded(attempt: &mut Attempt) {
    attempt.state = State::Succeeded;
    attempt.signal = None;
    attempt.exit_code = None;
    attempt.stop_cause = None;
    attempt.reason = None;
    attempt.keyword = None;
}

fn apply_link(attempt: &mut Attempt, link: &Link) {
    if let Some(task) = &link.task {
        attempt.task_id = Some(task.id.clone());
        attempt.description.task.clone_from(&task.name);
    }
    if let Some(first_job) = &link.first_job {
        attempt.first_job_id = Some(first_job.id.clone());
        attempt.submission_id.clone_from(&first_job.submission_id);
    }
    attempt.retry = attempt.retry.saturating_add(link.earlier_attempts);
    attempt.is_superseded = link.is_superseded;
    if link.is_superseded && attempt.description.role != Role::Manager {
        attempt.is_last = false;
    }
}
