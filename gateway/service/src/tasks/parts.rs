//! A task's submissions and workflow steps, and the Slurm jobs that it is chained to.

use std::collections::BTreeSet;

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, PageRequest, Sort};

use super::task::Task;
use crate::Result;
use crate::jobs::selection::{Part, Selection};
use crate::jobs::sets::{JobSet, last_attempts, prerequisites, related_jobs, steps, submissions};
use crate::query::QueryContext;

/// The number of a task's latest jobs whose dependencies are looked up.
const MAX_JOBS_WITH_DEPENDENCIES: usize = 50;

/// A submission in another task, or in another part of the same task, that a dependency connects to a task.
pub struct RelatedSubmission {
    /// The id by which the submission is found as a task.
    pub id: String,
    pub submission_id: String,
    pub task_name: String,
    /// The state of a job of the submission that has not succeeded, if there is such a job.
    pub state: State,
    /// Whether the task waits for this submission. Otherwise the submission waits for the task.
    pub is_prerequisite: bool,
}

impl Task {
    /// Returns the submissions that share the task's name, the latest first. A DAG, a CRAB task and a workflow have none,
    /// as their tool submits each job by itself.
    pub async fn submissions(&self, context: &QueryContext) -> Result<Vec<JobSet>> {
        let description = self.description(context).await?;
        let is_submitted_by_person =
            matches!(description.task_kind, TaskKind::Cluster | TaskKind::Batch | TaskKind::Slurm);
        if !is_submitted_by_person || description.workflow.is_some() {
            return Ok(Vec::new());
        }
        submissions(context, self.rows()).await
    }

    /// Returns the steps of a workflow, in the order in which they began.
    pub async fn steps(&self, context: &QueryContext) -> Result<Vec<JobSet>> {
        if self.description(context).await?.workflow.is_none() {
            return Ok(Vec::new());
        }
        steps(context, self.rows()).await
    }

    /// Returns the submissions that the task's latest jobs waited for, and then those that wait for these jobs.
    pub async fn related_submissions(&self, context: &QueryContext) -> Result<Vec<RelatedSubmission>> {
        if self.description(context).await?.task_kind != TaskKind::Slurm {
            return Ok(Vec::new());
        }
        let latest_first = [Sort::descending(Field::Submitted)];
        let request = PageRequest::first(last_attempts(self.rows()), &latest_first, MAX_JOBS_WITH_DEPENDENCIES);
        let jobs: Vec<Attempt> = context.page(request).await?.rows.into_iter().map(|row| row.attempt).collect();
        let Some(oldest) = jobs.last() else { return Ok(Vec::new()) };
        let ids: BTreeSet<&str> = jobs.iter().flat_map(|job| [job.submission_id.as_str(), &job.scheduler_id]).collect();
        let not_earlier = Filter::Between(Field::Submitted, 1, oldest.submitted - 1).negated();
        let waiting = Filter::one_of(Field::Dependencies, ids.iter().copied()).and(not_earlier);

        let before = prerequisites(context, &jobs).await?.into_iter().map(|job| (job, true));
        let after = related_jobs(context, oldest, waiting).await?.into_iter().map(|job| (job, false));
        let mut related: Vec<RelatedSubmission> = Vec::new();
        for (job, is_prerequisite) in before.chain(after) {
            let is_listed = related.iter().any(|listed| listed.submission_id == job.submission_id);
            if is_listed || ids.contains(job.submission_id.as_str()) {
                continue;
            }
            let selection =
                Selection { task_id: job.task_id().into(), part: Some(Part::Submission(job.submission_id.clone())) };
            related.push(RelatedSubmission {
                id: selection.id(),
                submission_id: job.submission_id,
                task_name: job.description.task,
                state: job.state,
                is_prerequisite,
            });
        }
        Ok(related)
    }
}
