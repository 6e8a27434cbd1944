//! Decides which jobs of a chain continue one another.

use std::collections::{BTreeMap, HashSet};

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use gridscope_schema::facts::{FirstJob, JobFacts, JobKey, Link, LinkedTask, Role, Submission, SubmissionKey};
use gridscope_schema::merge::{FieldGroup, Version, Versioned};

/// One job, as it would be without a link.
pub(super) struct Try {
    key: JobKey,
    /// The submission under which a link is stored.
    submission: SubmissionKey,
    first_submitted: i64,
    last_attempt: Attempt,
    stored_link: FieldGroup<Link>,
    link: Link,
}

impl Try {
    /// Returns the jobs in a document.
    pub fn all_in(mut document: Document) -> Vec<Try> {
        let submissions = document.submissions().into_owned();
        for submission in document.layers.values_mut().flat_map(|layer| layer.values_mut()) {
            submission.link = None;
        }
        let mut tries = Vec::new();
        for attempts in derive::attempts(&document).chunk_by(|a, b| a.job_id == b.job_id) {
            let is_of_job = |key: &SubmissionKey| {
                attempts.iter().any(|attempt| {
                    attempt.scheduler_id == key.scheduler_id
                        && attempt.submitted == key.submitted.max(0)
                        && attempt.scheduler == key.scheduler
                })
            };
            let own =
                || submissions.entries().iter().filter(|(key, facts)| is_of_job(key) && facts.description.is_some());
            let Some((submission, _)) = own().next() else { continue };
            tries.push(Try {
                key: document.key.clone(),
                submission: submission.clone(),
                first_submitted: attempts[0].submitted,
                last_attempt: attempts[attempts.len() - 1].clone(),
                stored_link: own().map(|(_, facts)| facts.link.clone()).max().flatten(),
                link: Link::default(),
            });
        }
        tries
    }

    pub fn job_id(&self) -> &str {
        &self.last_attempt.job_id
    }

    fn has_ended_badly(&self) -> bool {
        matches!(self.last_attempt.state, State::Failed | State::Cancelled)
    }

    fn task(&self) -> LinkedTask {
        LinkedTask { id: self.last_attempt.task_id().into(), name: self.last_attempt.description.task.clone() }
    }

    fn is_outermost_manager(&self) -> bool {
        let description = &self.last_attempt.description;
        description.role == Role::Manager && !description.is_planned
    }

    /// Returns the job's origin and the facts that store its link, or `None` if that link is already stored.
    pub fn into_changed_facts(self) -> Option<(String, JobFacts)> {
        let stored = self.stored_link.unwrap_or(Versioned { version: Version::default(), value: Link::default() });
        if stored.value == self.link {
            return None;
        }
        let number = stored.version.progress.first().map_or(1, |number| number.saturating_add(1));
        let link =
            Some(Versioned { version: Version { progress: vec![number], ..Version::default() }, value: self.link });
        let submissions = vec![(self.submission, Submission { link, ..Submission::default() })].into();
        Some((self.last_attempt.origin, JobFacts { key: self.key, submissions }))
    }
}

/// Makes `next` a further try of `previous`.
fn continue_with(previous: &mut Try, next: &mut Try) {
    let attempt = &previous.last_attempt;
    let first_job = FirstJob { id: attempt.job_id.clone(), submission_id: attempt.submission_id.clone() };
    next.link.first_job = Some(previous.link.first_job.get_or_insert(first_job).clone());
    next.link.earlier_attempts = previous.link.earlier_attempts.saturating_add(attempt.retry).saturating_add(1);
    previous.link.is_superseded = true;
}

/// Links each retry or resubmission in a chain to the job before it, if that job has ended without success.
pub(super) fn link_jobs(mut tries: Vec<Try>) -> Vec<Try> {
    let is_resubmission = |job: &Try| job.last_attempt.description.retry_of.is_some();
    tries.sort_by_key(|job| {
        let id = &job.last_attempt.scheduler_id;
        (job.first_submitted, is_resubmission(job), id.len(), id.clone())
    });
    for index in 1..tries.len() {
        let [previous, next] = &mut tries[index - 1..=index] else { continue };
        let has_unit = next.last_attempt.description.workflow.as_ref().is_some_and(|workflow| workflow.unit.is_some());
        // Two jobs of a Nextflow process can have the same tag, but a retry is submitted only after the failure.
        let is_retry = has_unit && previous.last_attempt.ended.is_none_or(|end| end <= next.first_submitted);
        if previous.has_ended_badly() && (is_retry || is_resubmission(next)) {
            continue_with(previous, next);
            let task = previous.link.task.clone().unwrap_or_else(|| previous.task());
            next.link.task = Some(task).filter(|task| *task != next.task());
        }
    }
    tries
}

/// The runs of a DAG that are one task: the first run and its rescue runs.
struct RescuedDag {
    task: LinkedTask,
    /// The index of the last run's DAGMan job.
    manager: usize,
    /// The index of the latest try of each node, and of the DAGMan job, by the job's key.
    latest_tries: BTreeMap<String, usize>,
}

impl RescuedDag {
    /// Whether a run goes on where the DAG stopped. A run that starts afresh runs the successful nodes again.
    fn is_continued_by(&self, run: &[usize], tries: &[Try]) -> bool {
        let manager = &tries[self.manager];
        let earlier_nodes =
            || self.latest_tries.values().map(|index| &tries[*index]).filter(|job| !job.is_outermost_manager());
        let succeeded: HashSet<&str> = earlier_nodes()
            .filter(|job| job.last_attempt.state == State::Succeeded)
            .map(|job| job.key.job.as_str())
            .collect();
        let repeated = run.iter().filter(|index| succeeded.contains(tries[**index].key.job.as_str())).count() as u64;
        // A POST script can fail a node whose job has succeeded.
        let failed_nodes = manager.last_attempt.plan.and_then(|plan| plan.failed).unwrap_or(0);
        let failed_jobs = earlier_nodes().filter(|job| job.last_attempt.state == State::Failed).count() as u64;
        manager.has_ended_badly() && repeated <= failed_nodes.saturating_sub(failed_jobs)
    }
}

/// Links the rescue runs among the runs of one DAG file. `tries` has the DAGMan jobs and the nodes of all runs.
pub(super) fn link_dag_runs(mut tries: Vec<Try>) -> Vec<Try> {
    let mut managers: Vec<usize> = (0..tries.len()).filter(|index| tries[*index].is_outermost_manager()).collect();
    managers.sort_by_key(|index| {
        (tries[*index].first_submitted, tries[*index].last_attempt.submission_id.parse::<u64>().ok())
    });
    let mut current: Option<RescuedDag> = None;
    for manager in managers {
        let task = tries[manager].task();
        let run: Vec<usize> =
            (0..tries.len()).filter(|index| tries[*index].last_attempt.task_id() == task.id).collect();
        let rescued = current.take().filter(|dag| dag.is_continued_by(&run, &tries));
        let is_rescue = rescued.is_some();
        let mut dag = rescued.unwrap_or(RescuedDag { task, manager, latest_tries: BTreeMap::new() });
        dag.manager = manager;
        for index in run {
            if is_rescue {
                tries[index].link.task = Some(dag.task.clone());
            }
            if let Some(earlier) = dag.latest_tries.insert(tries[index].key.job.clone(), index)
                && let Ok([previous, next]) = tries.get_disjoint_mut([earlier, index])
            {
                continue_with(previous, next);
            }
        }
        current = Some(dag);
    }
    tries
}
