//! Links a compute element's pilot to the Slurm job that runs the pilot.

use gridscope_schema::facts::{JobFacts, Role, Submission, SubmissionKey, TaskKind};

use super::identity::read_first_id;
use super::router;
use crate::sources::htcondor::attributes::Attributes;
use crate::sources::slurm;

/// Returns the Slurm job id at the end of a grid job id, such as `batch slurm CE#12.0#TIME slurm/20261225/4711`.
fn slurm_job_id(ad: &Attributes) -> Option<String> {
    let grid_id = read_first_id(ad, &["GridJobId", "LastGridJobId"])?;
    if !grid_id.starts_with("batch slurm ") || grid_id.split(' ').count() <= 3 {
        return None;
    }
    let last_part = grid_id.rsplit([' ', '/']).next()?;
    let number: u32 = last_part.split(['@', '.']).next()?.parse().ok()?;
    Some(number.to_string())
}

/// If Slurm has taken over a routed pilot, marks `submission` as forwarded and returns its facts under Slurm's job key.
///
/// The returned facts stand in for the Slurm job until Slurm reports that job. After that they give the job its VO.
pub fn hand_over_to_slurm(ad: &Attributes, key: &SubmissionKey, submission: &mut Submission) -> Option<JobFacts> {
    if submission.description.as_ref()?.value.role != Role::Pilot {
        return None;
    }
    let slurm_id = slurm_job_id(ad)?;
    if router::has_run_here(ad) {
        return None;
    }

    let mut stand_in = submission.clone();
    let slurm_description = &mut stand_in.description.as_mut()?.value;
    slurm_description.task = slurm_id.clone();
    slurm_description.task_kind = TaskKind::Slurm;
    slurm_description.job = slurm_id.clone();

    let own_description = submission.description.as_mut()?;
    own_description.value.role = Role::Forwarded;
    // The grid job id is cleared when the job ends. That later ad must not turn the routed copy back into a pilot.
    own_description.version.progress = vec![i64::MAX];

    Some(JobFacts { key: slurm::job_key(&slurm_id, &slurm_id), submissions: vec![(key.clone(), stand_in)].into() })
}
