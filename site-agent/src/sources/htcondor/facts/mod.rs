//! Turns one job ad into facts, with no memory of other ads.
//!
//! This module and its submodules are the allow-list: an attribute that they do not read never leaves the site.

mod checkpoints;
mod crab;
mod description;
mod exception;
pub(super) mod identity;
mod job;
mod outcome;
mod pilot;
mod plan;
pub mod resources;
mod router;
mod run;
pub(super) mod site;
mod status;
mod timing;
mod workflow;

use classad::Ad;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{JobFacts, Role, Submission, Submissions};

pub(super) use self::checkpoints::RESTART_EXIT_CODE;
use self::identity::{Identity, JobNumber};
pub use self::job::{AdSource, revision};
use self::job::{Job, job_status, runs_on_submit_host};
pub(super) use self::outcome::CANNOT_START_CODES;
use super::attributes::Attributes;
use crate::sources::settings::HtcondorSettings;

/// All that is learnt from one job ad.
pub struct AdFacts {
    pub job: JobFacts,
    /// The facts about another job: the job factory that made this job, or the Slurm job that this job has become.
    pub related: Option<JobFacts>,
    pub scheduler: String,
    pub number: JobNumber,
    /// Whether the job is waiting for a slot.
    pub is_idle: bool,
    /// The latest time on the schedd's clock that the ad shows.
    pub latest_timestamp: Option<UnixSeconds>,
}

/// Reads a job ad. An error says what is wrong with the ad.
///
/// Returns `Ok(None)` for an ad that was caught between two of the schedd's transactions. The next transaction gives a
/// consistent ad.
pub fn read(ad: &Ad, source: AdSource, settings: &HtcondorSettings) -> Result<Option<AdFacts>, String> {
    let ad = Attributes::new(ad);
    let identity = Identity::read(&ad, source)?;
    let server_time = ad.date("ServerTime");
    let job = Job {
        status: ad.int("JobStatus").ok_or("the ad has no JobStatus")?,
        status_since: ad.date("EnteredCurrentStatus"),
        launches: count_launches(&ad),
        serial: match source {
            AdSource::QueueLog { serial, .. } => serial,
            _ => server_time.unwrap_or(0) as u64,
        },
        ad,
        settings,
        source,
    };
    if job.is_between_transactions() {
        return Ok(None);
    }

    let progress = status::progress(&job);
    let description = description::read(&job, &identity);
    let mut submission = Submission::default();
    if let Some((start, mut run)) = run::read(&job) {
        run.error = exception::read(&job);
        submission.runs.add(start, run);
    }
    status::add_hold(&job, &mut submission);
    if !job.is_from_epoch() {
        submission.status = job.versioned(progress.clone(), status::read(&job));
    }
    if description.role == Role::Manager {
        submission.plan = plan::of_dag(&job, description.crab_dag);
    }
    let factory = if identity.is_from_factory { plan::factory(&job, &identity, &description, false) } else { None };
    submission.description = job.versioned(progress, description);
    let related = factory.or_else(|| pilot::hand_over_to_slurm(&job.ad, &identity.submission, &mut submission));

    let latest_timestamp = latest_timestamp(&job, server_time);
    let is_idle = job.status == job_status::IDLE && !runs_on_submit_host(&job.ad);
    if let Some(error) = job.ad.take_syntax_error() {
        return Err(error.to_string());
    }
    let scheduler = identity.submission.scheduler.clone();
    let facts = JobFacts { key: identity.key, submissions: Submissions::from(vec![(identity.submission, submission)]) };
    Ok(Some(AdFacts { job: facts, related, scheduler, number: identity.number, is_idle, latest_timestamp }))
}

/// Returns the final facts about a job factory that will make no more jobs, or `None` if `ad` is not from a factory.
///
/// `ad` is the ad of any of the factory's jobs, or its cluster ad with a `ProcId` added.
pub fn read_closed_factory(ad: &Ad, source: AdSource, settings: &HtcondorSettings) -> Option<JobFacts> {
    let ad = Attributes::new(ad);
    let identity = Identity::read(&ad, source).ok().filter(|identity| identity.is_from_factory)?;
    let job = Job { ad, settings, source, status: job_status::COMPLETED, status_since: None, launches: 0, serial: 0 };
    let description = description::read(&job, &identity);
    plan::factory(&job, &identity, &description, true)
}

fn count_launches(ad: &Attributes) -> u32 {
    let counters = ["NumShadowStarts", "JobRunCount", "NumJobStarts"];
    counters.iter().filter_map(|name| ad.count(name)).max().unwrap_or(0)
}

fn latest_timestamp(job: &Job, server_time: Option<UnixSeconds>) -> Option<UnixSeconds> {
    let epoch_written = match job.source {
        AdSource::Epoch { written } => written,
        _ => None,
    };
    job.status_since.max(server_time).max(epoch_written).max(job.ad.date("LastJobLeaseRenewal"))
}
