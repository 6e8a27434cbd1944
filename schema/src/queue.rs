//! Where pending jobs stand in their scheduler's queue. An entry names no person.
//!
//! These types are stored by position. Follow the rules in [`crate::facts`] when changing them.

use serde::{Deserialize, Serialize};

use crate::batch::IdRange;
use crate::facts::HashableFloat;

/// The most entries that an agent sends for one scheduler. Jobs further back in the queue have no entry.
pub const MAX_QUEUE_ENTRIES: usize = 10_000;

/// One pending job, or several jobs that follow each other with the same priority, such as an array's tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueEntry {
    /// The jobs, in the order in which the scheduler considers them.
    pub jobs: Vec<IdRange>,
    /// The first job's place in each of its partitions. Empty if the agent cannot see the whole queue.
    pub places: Vec<QueuePlace>,
    /// In Slurm the job's priority, where higher is better. In HTCondor its submitter's, where lower is better.
    pub priority: Option<HashableFloat>,
    /// The weighted factors that add up to a Slurm job's priority.
    pub factors: Vec<(String, HashableFloat)>,
    /// The fair-share factor of a Slurm job's association, from 0 to 1.
    pub fair_share: Option<HashableFloat>,
    /// In HTCondor, the number of submitters with idle jobs and a better priority.
    pub submitters_ahead: Option<u64>,
    pub limit: Option<QueueLimit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueuePlace {
    /// `None` in HTCondor, where the queue is the whole pool's.
    pub partition: Option<String>,
    pub jobs_ahead: u64,
    /// The number of jobs that have a place in this queue.
    pub waiting_jobs: u64,
}

/// The limit that keeps a Slurm job from starting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueLimit {
    /// The limit's name in `sacctmgr` or `slurm.conf`, such as `GrpTRES` or `MaxJobsPerUser`.
    pub name: String,
    pub holder: LimitHolder,
    /// The name of the QOS, the account or the partition. `None` if the site withholds it.
    pub holder_name: Option<String>,
    /// What is limited: `jobs`, `nodes`, `minutes`, a TRES such as `cpu`, or a TRES's minutes such as `cpu-minutes`.
    /// Memory is in MiB.
    pub resource: String,
    pub allowed: u64,
    /// The amount in use. `None` for a limit on each single job.
    pub used: Option<u64>,
    /// The amount that the job needs.
    pub requested: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitHolder {
    Qos,
    Account,
    /// The association of the job's user with the account.
    User,
    Partition,
}

impl QueueEntry {
    /// Returns how many of the entry's jobs come before this job, or `None` if the job is not in the entry.
    pub fn offset_of(&self, job: &IdRange) -> Option<u64> {
        let mut offset: u64 = 0;
        for range in &self.jobs {
            if (range.first..=range.last).contains(&job.first) && range.prefix == job.prefix {
                return Some(offset.saturating_add(job.first - range.first));
            }
            offset = offset.saturating_add(range.last.saturating_sub(range.first)).saturating_add(1);
        }
        None
    }
}
