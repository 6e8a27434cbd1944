//! A task's submissions and workflow steps, and the submissions that it is chained to.

use async_graphql::SimpleObject;
use gridscope_service::jobs::sets;
use gridscope_service::tasks;

use crate::groups::StateCounts;
use crate::scalars::{State, Time};

/// The first items of a list of submissions or of workflow steps.
#[derive(SimpleObject)]
pub struct JobSets {
    /// The number of items in the whole list.
    total_count: usize,
    /// The first items.
    nodes: Vec<JobSet>,
}

impl JobSets {
    pub fn first(count: usize, sets: Vec<sets::JobSet>) -> JobSets {
        let total_count = sets.len();
        let nodes = sets.into_iter().take(count).map(|set| JobSet {
            name: set.name,
            submitted: set.first_submitted.map(Time),
            last_retry: StateCounts(set.jobs),
        });
        JobSets { total_count, nodes: nodes.collect() }
    }
}

/// The jobs of one submission, or of one step of a workflow.
#[derive(SimpleObject)]
struct JobSet {
    /// The HTCondor cluster id, the id of the Slurm job or array, or the step's name.
    name: String,
    /// The time at which the first of the jobs was submitted. Null if unknown.
    submitted: Option<Time>,
    /// The number of jobs in each state, by each job's last attempt.
    last_retry: StateCounts,
}

/// A Slurm job or array that `--dependency` connects to a task.
#[derive(SimpleObject)]
pub struct RelatedSubmission {
    /// The id with which the query `task` finds the job or array.
    task_id: String,
    /// Slurm's id for the job or array.
    scheduler_id: String,
    /// The name of the job's task.
    task: String,
    /// The job's state. For an array, the state of an element that has not succeeded, if there is such an element.
    state: State,
    /// True if the task waits or waited for this job, and false if this job waits or waited for the task.
    prerequisite: bool,
}

impl From<tasks::RelatedSubmission> for RelatedSubmission {
    fn from(related: tasks::RelatedSubmission) -> Self {
        RelatedSubmission {
            task_id: related.id,
            scheduler_id: related.submission_id,
            task: related.task_name,
            state: related.state.into(),
            prerequisite: related.is_prerequisite,
        }
    }
}
