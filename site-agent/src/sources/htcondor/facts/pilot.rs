//! A compute element's jobs. The one that arrives, its routed copy and the batch system's job are one pilot.

use gridscope_schema::facts::{Description, JobFacts, Role, Submission, SubmissionKey, TaskKind};
use gridscope_schema::merge::Versioned;

use crate::sources::htcondor::attributes::Attributes;
use crate::sources::slurm;

/// The last word of `batch slurm CE#12.0#TIME slurm/20261225/4711`.
fn slurm_id(ad: &Attributes) -> Option<String> {
    let id = ad.first_text(&["GridJobId", "LastGridJobId"]).filter(|id| id.starts_with("batch slurm "))?;
    let number = id.rsplit([' ', '/']).next()?.split(['@', '.']).next()?;
    number.parse::<u32>().ok().map(|number| number.to_string()).filter(|_| id.split(' ').count() > 3)
}

/// Whether this schedd gave the job its current or last run. Anyone can write the router's attributes, so such a job
/// is never hidden. The router copies the copy's counters, dates and usage back, but neither its machine nor its lease.
fn has_run_here(ad: &Attributes) -> bool {
    let is_later_run = |renewal| Some(renewal) < ad.date("JobCurrentStartDate") && ad.has("Managed");
    let was_routed_since = ad.date("LastJobLeaseRenewal").is_some_and(is_later_run);
    let has_machine = ad.has("RemoteHost") || (ad.has("LastRemoteHost") && !was_routed_since);
    (has_machine && ad.count("NumShadowStarts") != Some(0)) || matches!(ad.int("JobUniverse"), Some(7 | 12))
}

pub fn role(ad: &Attributes) -> Option<Role> {
    if ad.has("RoutedToJobId") && !has_run_here(ad) {
        return Some(Role::Forwarded);
    }
    (ad.has("RoutedFromJobId") && ad.mentions("RoutedBy", "htcondor-ce")).then_some(Role::Pilot)
}

/// Once Slurm has the pilot, the routed copy's facts go to Slurm's job. They stand in for it until it is seen itself,
/// and then give it its VO.
pub fn hand_over(ad: &Attributes, key: &SubmissionKey, submission: &mut Submission) -> Option<JobFacts> {
    let is_pilot = submission.description.as_ref()?.value.role == Role::Pilot;
    let id = is_pilot.then(|| slurm_id(ad)).flatten().filter(|_| !has_run_here(ad))?;
    let mut stand_in = submission.clone();
    // The grid id is cleared when the job ends, and that later ad must not bring the copy back.
    let Versioned { version, value } = submission.description.as_mut()?;
    (version.progress, value.role) = (vec![i64::MAX], Role::Forwarded);
    stand_in.description.iter_mut().for_each(|it| {
        it.value = Description { task: id.clone(), task_kind: TaskKind::Slurm, job: id.clone(), ..it.value.clone() }
    });
    Some(JobFacts { key: slurm::job_key(&id, &id), submissions: vec![(key.clone(), stand_in)].into() })
}
