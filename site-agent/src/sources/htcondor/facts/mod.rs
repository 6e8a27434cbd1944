//! One job ad as facts. This module and its parts are the allow-list: an attribute that they do not read stays here.

mod checkpoints;
mod crab;
mod description;
mod identity;
mod pilot;
mod run;
pub(super) mod site;
mod status;
mod timing;

use classad::Ad;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{CrabDag, JobFacts, Plan, Role, Submission, Submissions};
use gridscope_schema::merge::{Group, Revision, Version, Versioned};

use self::identity::Identity;
use super::attributes::Attributes;
use crate::sources::settings::HtcondorSettings;

/// Raise this when the same ad would give other facts. They then replace the old ones as sources are read again.
const CODE_REVISION: u32 = 5;

pub fn revision(settings: &HtcondorSettings) -> Revision {
    Revision { code: CODE_REVISION, settings: settings.revision }
}

/// Where an ad came from, which decides what it can vouch for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Printed by a tool: the job may or may not still be queued.
    Listing,
    /// Taken at the end of a run, before the schedd's bookkeeping for it.
    Epoch {
        written: Option<UnixSeconds>,
    },
    QueueLog {
        serial: u64,
        is_leaving: bool,
    },
    History,
}

/// HTCondor's `JobStatus`.
mod job_status {
    pub const IDLE: i64 = 1;
    pub const BLOCKED: i64 = 9;
    pub const RUNNING: i64 = 2;
    pub const REMOVED: i64 = 3;
    pub const COMPLETED: i64 = 4;
    pub const HELD: i64 = 5;
    pub const TRANSFERRING: i64 = 6;
    pub const SUSPENDED: i64 = 7;
}

/// What one ad says.
pub struct Reading {
    pub job: JobFacts,
    /// The job factory that made the job, or the Slurm job that it has become.
    pub related: Option<JobFacts>,
    pub scheduler: String,
    pub id: (u64, u64),
    /// Whether the job waits for a slot.
    pub is_idle: bool,
    /// The latest time that the ad shows its schedd to have reached.
    pub clock: Option<UnixSeconds>,
}

/// An ad, with the few values that every part of the reading needs.
struct Job<'a> {
    ad: Attributes<'a>,
    settings: &'a HtcondorSettings,
    source: Source,
    status: i64,
    entered: Option<UnixSeconds>,
    launches: u32,
    /// Orders ads that are at the same progress.
    serial: u64,
}

/// `Ok(None)` is an ad caught between two of the schedd's steps. The next step brings a whole one.
pub fn read(ad: &Ad, source: Source, settings: &HtcondorSettings) -> Result<Option<Reading>, String> {
    let ad = Attributes::new(ad);
    let identity = Identity::read(&ad, source)?;
    let server_time = ad.date("ServerTime");
    let job = Job {
        status: ad.int("JobStatus").ok_or("the ad has no JobStatus")?,
        entered: ad.date("EnteredCurrentStatus"),
        launches: ["NumShadowStarts", "JobRunCount", "NumJobStarts"]
            .iter()
            .filter_map(|n| ad.count(n))
            .max()
            .unwrap_or(0),
        serial: if let Source::QueueLog { serial, .. } = source { serial } else { server_time.unwrap_or(0) as u64 },
        ad,
        settings,
        source,
    };
    if job.is_between_steps() {
        return Ok(None);
    }
    let progress = status::progress(&job);
    let description = description::read(&job, &identity);
    let mut submission = Submission::default();
    if let Some((start, run)) = run::read(&job) {
        submission.runs.add(start, run);
    }
    status::add_holds(&job, &mut submission);
    if !matches!(source, Source::Epoch { .. }) {
        submission.status = job.group(progress.clone(), status::read(&job));
    }
    if description.role == Role::Manager {
        submission.plan = dag_plan(&job, description.crab_dag);
    }
    let factory =
        identity.is_from_factory.then(|| description::factory(&job, &identity, &description, false)).flatten();
    submission.description = job.group(progress, description);
    let related = factory.or_else(|| pilot::hand_over(&job.ad, &identity.submission, &mut submission));

    let written = if let Source::Epoch { written } = source { written } else { None };
    let clock = [job.entered, server_time, written, job.ad.date("LastJobLeaseRenewal")].into_iter().max().flatten();
    let is_idle = job.status == job_status::IDLE && !job.runs_on_submit_host();
    if let Some(damage) = job.ad.damage() {
        return Err(damage.to_string());
    }
    let (scheduler, id) = (identity.submission.scheduler.clone(), identity.id);
    let job = JobFacts { key: identity.key, submissions: Submissions::from(vec![(identity.submission, submission)]) };
    Ok(Some(Reading { job, related, scheduler, id, is_idle, clock }))
}

/// The last word on a job factory, from any of its jobs' ads or from its cluster ad with an id added.
pub fn read_closed_factory(ad: &Ad, source: Source, settings: &HtcondorSettings) -> Option<JobFacts> {
    let ad = Attributes::new(ad);
    let identity = Identity::read(&ad, source).ok().filter(|identity| identity.is_from_factory)?;
    let job = Job { ad, settings, source, status: job_status::COMPLETED, entered: None, launches: 0, serial: 0 };
    description::factory(&job, &identity, &description::read(&job, &identity), true)
}

fn dag_plan(job: &Job, crab_dag: Option<CrabDag>) -> Group<Plan> {
    let count = |name| job.ad.count(name).map(u64::from);
    let nodes = count("DAG_NodesTotal").filter(|total| *total > 0);
    let total = crab_dag.map_or(nodes, |dag| crab::planned_jobs(&job.ad, dag, nodes))?;
    let waiting = ["DAG_NodesUnready", "DAG_NodesReady", "DAG_NodesPrerun"].map(count);
    let plan = Plan {
        total,
        waiting: waiting.into_iter().flatten().reduce(|a, b| a + b).or(Some(total)),
        futile: count("DAG_NodesFutile").unwrap_or(0),
        failed: count("DAG_NodesFailed"),
    };
    job.group([status::progress(job), vec![job.ad.date("DAG_AdUpdateTime").unwrap_or(0)]].concat(), plan)
}

impl Job<'_> {
    fn group<T>(&self, progress: Vec<i64>, value: T) -> Group<T> {
        let rank = match self.source {
            Source::Epoch { .. } => 0,
            Source::Listing => 1,
            Source::QueueLog { .. } => 2,
            Source::History => 3,
        };
        Some(Versioned {
            version: Version { progress, revision: revision(self.settings), rank, serial: self.serial },
            value,
        })
    }

    fn is_on_machine(&self) -> bool {
        matches!(self.status, job_status::RUNNING | job_status::TRANSFERRING | job_status::SUSPENDED)
    }

    fn has_left_queue(&self) -> bool {
        matches!(self.source, Source::History | Source::QueueLog { is_leaving: true, .. })
    }

    /// The scheduler and local universes.
    fn runs_on_submit_host(&self) -> bool {
        matches!(self.ad.int("JobUniverse"), Some(7 | 12))
    }

    /// The schedd marks a job running one transaction before it gives it a machine, and takes the machine away one
    /// transaction before it marks it idle. In between, the ad has this run's status and another run's times.
    fn is_between_steps(&self) -> bool {
        matches!(self.source, Source::QueueLog { is_leaving: false, .. })
            && self.is_on_machine()
            && !self.ad.has("RemoteHost")
            && (self.ad.has("LastRemoteHost") || (!self.ad.has("JobCurrentStartDate") && !self.ad.has("GridResource")))
    }

    /// An exiting DAGMan removes the node jobs that have completed but are still queued.
    fn has_completed(&self) -> bool {
        let was_completed = || {
            self.ad.int("LastJobStatus") == Some(job_status::COMPLETED)
                || (self.ad.date("CompletionDate").is_some() && self.ad.is_true("TerminationPending"))
        };
        self.status == job_status::COMPLETED || (self.status == job_status::REMOVED && was_completed())
    }
}
