//! Where a pending attempt stands in the queue.

use async_graphql::{Enum, SimpleObject};
use gridscope_insight::queue::{QueueStanding, describe_limit};
use gridscope_schema::queue;

use crate::scalars::{Time, convert};

/// A pending attempt's place in the queue, its priority, and the limit that holds it back.
#[derive(SimpleObject)]
pub struct Queue {
    /// The time at which the queue was read.
    at: Time,
    /// The attempt's place in each of its partitions, or in an HTCondor pool. Empty if Slurm's `PrivateData` hides
    /// the other users' jobs.
    places: Vec<QueuePlace>,
    /// In Slurm the job's priority, where higher is better. In HTCondor its user's effective priority, where lower is
    /// better. Null if unknown.
    priority: Option<f64>,
    /// The weighted factors that add up to a Slurm job's priority, as `sprio` shows them. Factors of 0 are left out.
    factors: Vec<PriorityFactor>,
    /// The fair-share factor of a Slurm job's user in its account, from 0 to 1, as `sshare` shows it. Null if unknown.
    fair_share: Option<f64>,
    /// In HTCondor, the number of users who have idle jobs and a better priority. Null in Slurm.
    users_ahead: Option<u64>,
    /// The limit that keeps a Slurm job from starting. Null if Slurm names no limit, or the limit cannot be read.
    limit: Option<QueueLimit>,
    /// All of the above and the expected start, in sentences.
    summary: Vec<String>,
}

impl From<QueueStanding> for Queue {
    fn from(standing: QueueStanding) -> Self {
        let summary = standing.sentences("It");
        let entry = standing.entry;
        Queue {
            at: Time(standing.at),
            places: convert(entry.places),
            priority: entry.priority.map(f64::from),
            factors: entry
                .factors
                .into_iter()
                .map(|(name, value)| PriorityFactor { name, value: value.get() })
                .collect(),
            fair_share: entry.fair_share.map(f64::from),
            users_ahead: entry.submitters_ahead,
            limit: entry.limit.map(QueueLimit::from),
            summary,
        }
    }
}

/// A place among the waiting jobs, by priority. Backfilling can start a job before the jobs ahead of it.
#[derive(SimpleObject)]
pub struct QueuePlace {
    /// The Slurm partition. Null in HTCondor.
    partition: Option<String>,
    /// The number of jobs with an earlier place. Each task of an array counts.
    jobs_ahead: u64,
    /// The number of jobs that have a place, including this job.
    waiting_jobs: u64,
}

impl From<queue::QueuePlace> for QueuePlace {
    fn from(queue::QueuePlace { partition, jobs_ahead, waiting_jobs }: queue::QueuePlace) -> Self {
        QueuePlace { partition, jobs_ahead, waiting_jobs }
    }
}

/// One term of a Slurm job's priority.
#[derive(SimpleObject)]
pub struct PriorityFactor {
    /// `age`, `association`, `fair share`, `job size`, `partition`, `QOS`, `nice`, `site` or `TRES`.
    name: String,
    /// What the factor adds to the priority. A nice value subtracts.
    value: f64,
}

/// What a limit is set on.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "queue::LimitHolder", rename_items = "camelCase")]
pub enum LimitHolder {
    /// A quality of service.
    Qos,
    /// The job's account, or an account above it.
    Account,
    /// The association of the job's user with the account.
    User,
    /// A partition.
    Partition,
}

/// A limit in Slurm, with its numbers.
#[derive(SimpleObject)]
pub struct QueueLimit {
    /// The limit's name in `sacctmgr` or `slurm.conf`, such as `GrpTRES`.
    name: String,
    /// What the limit is set on.
    holder: LimitHolder,
    /// The name of the QOS, the account or the partition. Null if the site withholds the name.
    holder_name: Option<String>,
    /// What is limited: `jobs`, `nodes`, `minutes`, a TRES such as `cpu`, or a TRES's minutes such as `cpu-minutes`.
    /// `mem` is in MiB.
    resource: String,
    /// The amount that the limit allows.
    allowed: u64,
    /// The amount in use. Null for a limit on each single job.
    used: Option<u64>,
    /// The amount that the job needs. Null if unknown.
    requested: Option<u64>,
    /// The limit and its numbers, in a sentence.
    description: String,
}

impl From<queue::QueueLimit> for QueueLimit {
    fn from(limit: queue::QueueLimit) -> Self {
        let description = describe_limit(&limit);
        let queue::QueueLimit { name, holder, holder_name, resource, allowed, used, requested } = limit;
        QueueLimit { name, holder: holder.into(), holder_name, resource, allowed, used, requested, description }
    }
}
