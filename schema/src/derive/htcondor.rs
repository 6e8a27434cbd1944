//! Splits the submissions in an HTCondor document into jobs.
//!
//! Most documents hold one job, which has the document's id. There are two exceptions. The DAGs of a CRAB task share
//! a document. The nodes of two DAGs that had the same cluster id also share a document, and the later DAG's node
//! belongs to another task.

use super::crab;
use super::submission::DescribedSubmission;
use crate::facts::CrabDag;
use crate::ids::{JobId, digest};
use crate::merge::value;

/// One of the jobs in a document.
pub struct Job<'a> {
    pub id: String,
    pub submissions: Vec<DescribedSubmission<'a>>,
}

/// Splits `submissions`, which must be sorted oldest first, into jobs.
pub fn split_into_jobs(document_id: JobId, submissions: Vec<DescribedSubmission<'_>>) -> Vec<Job<'_>> {
    let mut jobs: Vec<Job> = Vec::new();
    for submission in submissions {
        let id = job_id(document_id, &submission, jobs.is_empty());
        match jobs.iter_mut().find(|job| job.id == id) {
            Some(job) => job.submissions.push(submission),
            None => jobs.push(Job { id, submissions: vec![submission] }),
        }
    }
    jobs
}

/// Returns the id of the job to which `submission` belongs.
fn job_id(document_id: JobId, submission: &DescribedSubmission, is_first_submission: bool) -> String {
    let description = submission.description;
    let mut id = document_id.to_hex();
    if let Some(generation) = value(&submission.facts.generation) {
        let task_digest = digest(&[&id[..16], &generation.to_string()]);
        id.replace_range(..16, &format!("{task_digest:016x}"));
    }
    let is_base_dag = match description.crab_dag {
        Some(dag) => dag == CrabDag::Base,
        None => is_first_submission,
    };
    if crab::is_dag(description) && !is_base_dag {
        let dag_digest = digest(&[&id, &description.job]);
        id.replace_range(16.., &format!("{dag_digest:016x}"));
    }
    id
}
