//! A job ad together with its source, which is the input of every other module in `facts`.

use gridscope_schema::UnixSeconds;
use gridscope_schema::merge::{FieldGroup, Revision, Version, Versioned};

use crate::sources::htcondor::attributes::Attributes;
use crate::sources::settings::HtcondorSettings;

/// The revision of the code in `facts`. Raise it when the same ad would give other facts. The new facts then replace
/// the old ones as the sources are read again.
const CODE_REVISION: u32 = 6;

pub fn revision(settings: &HtcondorSettings) -> Revision {
    Revision { code: CODE_REVISION, settings: settings.revision }
}

/// Where an ad came from. The source decides what the ad proves, and how far it is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdSource {
    /// The output of a tool such as `condor_q`. The job may or may not still be queued.
    Listing,
    /// An epoch file. The ad was written at the end of a run, before the schedd added the run to the job's totals.
    Epoch { written: Option<UnixSeconds> },
    /// The schedd's `job_queue.log`.
    QueueLog {
        /// The position in the log, which rises across compactions too.
        serial: u64,
        /// Whether this is the job's last ad before it is deleted from the queue.
        is_leaving: bool,
    },
    /// A history file or `condor_history`. The job has left the queue.
    History,
}

/// The values of HTCondor's `JobStatus`.
pub mod job_status {
    pub const IDLE: i64 = 1;
    pub const RUNNING: i64 = 2;
    pub const REMOVED: i64 = 3;
    pub const COMPLETED: i64 = 4;
    pub const HELD: i64 = 5;
    pub const TRANSFERRING: i64 = 6;
    pub const SUSPENDED: i64 = 7;
    pub const BLOCKED: i64 = 9;
}

/// The values of HTCondor's `JobUniverse`.
pub mod universe {
    pub const STANDARD: i64 = 1;
    pub const SCHEDULER: i64 = 7;
    pub const PARALLEL: i64 = 11;
    pub const LOCAL: i64 = 12;
}

/// Returns whether a job runs on the submit host, without a slot.
pub fn runs_on_submit_host(ad: &Attributes) -> bool {
    matches!(ad.int("JobUniverse"), Some(universe::SCHEDULER | universe::LOCAL))
}

/// A job ad, with the few values that most facts depend on.
pub struct Job<'a> {
    pub ad: Attributes<'a>,
    pub settings: &'a HtcondorSettings,
    pub source: AdSource,
    /// The job's `JobStatus`.
    pub status: i64,
    /// The job's `EnteredCurrentStatus`.
    pub status_since: Option<UnixSeconds>,
    /// The number of runs that the schedd has launched, whether or not the program got to start.
    pub launches: u32,
    /// The tie-breaker between ads that show the same progress.
    pub serial: u64,
}

impl Job<'_> {
    /// Gives a group of facts its version. When versions are merged, `progress` is compared first.
    pub fn versioned<T>(&self, progress: Vec<i64>, value: T) -> FieldGroup<T> {
        let rank = match self.source {
            AdSource::Epoch { .. } => 0,
            AdSource::Listing => 1,
            AdSource::QueueLog { .. } => 2,
            AdSource::History => 3,
        };
        let version = Version { progress, revision: revision(self.settings), source_rank: rank, serial: self.serial };
        Some(Versioned { version, value })
    }

    pub fn is_from_epoch(&self) -> bool {
        matches!(self.source, AdSource::Epoch { .. })
    }

    /// Returns whether this is the job's last ad in the queue log.
    pub fn is_leaving_queue(&self) -> bool {
        matches!(self.source, AdSource::QueueLog { is_leaving: true, .. })
    }

    pub fn has_left_queue(&self) -> bool {
        self.source == AdSource::History || self.is_leaving_queue()
    }

    pub fn is_on_machine(&self) -> bool {
        matches!(self.status, job_status::RUNNING | job_status::TRANSFERRING | job_status::SUSPENDED)
    }

    /// Returns whether the ad was caught between two transactions that start or end a run.
    ///
    /// The schedd marks a job as running one transaction before it assigns the machine, and removes the machine one
    /// transaction before it marks the job as idle. In between, the ad has one run's status and another run's times.
    /// When a claim is used again, the schedd can instead count the launch first, while the job is still idle.
    pub fn is_between_transactions(&self) -> bool {
        let has_new_shadow = self.ad.date("ShadowBday").is_some_and(|born| Some(born) >= self.status_since);
        if self.status == job_status::IDLE && has_new_shadow && !self.is_from_epoch() {
            return true;
        }
        let is_queued = matches!(self.source, AdSource::QueueLog { is_leaving: false, .. });
        if !is_queued || !self.is_on_machine() || self.ad.has("RemoteHost") {
            return false;
        }
        self.ad.has("LastRemoteHost") || (!self.ad.has("JobCurrentStartDate") && !self.ad.has("GridResource"))
    }

    /// Returns whether the job ran to completion.
    ///
    /// A removed job may have: when DAGMan exits, it removes the node jobs that have completed but are still queued.
    pub fn has_completed(&self) -> bool {
        match self.status {
            job_status::COMPLETED => true,
            job_status::REMOVED => {
                self.ad.int("LastJobStatus") == Some(job_status::COMPLETED)
                    || (self.ad.date("CompletionDate").is_some() && self.ad.is_true("TerminationPending"))
            }
            _ => false,
        }
    }
}
