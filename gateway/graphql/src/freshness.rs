//! How old the data behind a response is.

use async_graphql::SimpleObject;
use gridscope_service::freshness;
use gridscope_service::freshness::SchedulerFreshness;
use serde::Serialize;

use crate::scalars::{Time, convert};

/// How old and how complete the searchable data is. Every response also has these values under `extensions.freshness`.
#[derive(SimpleObject, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Freshness {
    /// Whether all stored jobs are searchable. False while the index is rebuilt or the demo is loaded, and responses
    /// may then lack jobs.
    complete: bool,
    /// Whether the jobs are the demo's simulated jobs, which no scheduler ever ran.
    simulated: bool,
    /// Jobs that ended before this time have expired, and count only in usage. Null if no job has expired.
    expired_before: Option<Time>,
    /// Jobs that ended before this time no longer count in usage either. Null if no usage has expired.
    usage_expired_before: Option<Time>,
    /// The number of stored records that cannot be read, and are left out of responses. `gridscope check` lists and
    /// clears such records.
    damaged_records: usize,
    /// The freshness of each scheduler's data, sorted by origin and scheduler.
    sources: Vec<Source>,
}

impl From<freshness::Freshness> for Freshness {
    fn from(freshness: freshness::Freshness) -> Self {
        Freshness {
            complete: freshness.is_complete,
            simulated: freshness.is_simulated,
            expired_before: freshness.jobs_expired_before.map(Time),
            usage_expired_before: freshness.usage_expired_before.map(Time),
            damaged_records: freshness.damaged_records,
            sources: convert(freshness.schedulers),
        }
    }
}

/// How up to date the data from one scheduler is.
#[derive(SimpleObject, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The origin that reports the scheduler.
    origin: String,
    /// The name of the schedd or the Slurm cluster. Empty until the scheduler's first job is seen.
    scheduler: String,
    /// The time up to which the scheduler's jobs are known. Null until the scheduler has been read in full.
    as_of: Option<Time>,
    /// The number of seconds since `asOf`. Null until the scheduler has been read in full.
    lag_seconds: Option<i64>,
    /// Whether an agent reports the scheduler. False if the scheduler's jobs come only from imports.
    live: bool,
    /// Whether the states of the scheduler's unfinished jobs may be out of date. True if the scheduler's agent is
    /// silent or cannot read the scheduler, or if there is no agent.
    stale: bool,
    /// Messages that say what the scheduler's agent cannot read, and which of the scheduler's jobs count under another
    /// origin. Empty unless the caller is support, an admin, or an admin of the origin's site.
    problems: Vec<String>,
    /// The number of damaged records that the scheduler's agent has skipped since it started.
    skipped: u64,
}

impl From<SchedulerFreshness> for Source {
    fn from(scheduler: SchedulerFreshness) -> Self {
        Source {
            origin: scheduler.origin,
            scheduler: scheduler.scheduler,
            as_of: scheduler.last_reported.map(Time),
            lag_seconds: scheduler.lag_seconds,
            live: scheduler.has_agent,
            stale: scheduler.is_stale,
            problems: scheduler.problems,
            skipped: scheduler.skipped,
        }
    }
}
