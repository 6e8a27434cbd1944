//! The key of a Slurm job. Stored jobs are found by this key, so it must never change.

use gridscope_schema::facts::JobKey;

/// Returns the key of the job `id` in `task`.
///
/// The key has no owner and no cluster, as saved output may lack both. The gateway tells the jobs with one id apart.
pub fn job_key(task: &str, id: &str) -> JobKey {
    JobKey { owner: "(slurm)".into(), task: format!("slurm:{task}"), job: id.into() }
}
