//! How old the data behind a response is.

use async_graphql::SimpleObject;
use gridscope_service::freshness;
use gridscope_service::freshness::SchedulerFreshness;
use serde::Serialize;

use crate::scalars::{Time, convert};

/// How old the searchable data is. Every answer also has this under `extensions.freshness`.
#[derive(SimpleObject, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Freshness {
    /// False while the index is being rebuilt, or the demo loaded, when answers may lack jobs.
    complete: bool,
    /// Whether the jobs are the demo's, which no scheduler ever ran.
    simulated: bool,
    /// Jobs that ended before then have expired, and count only in usage. Null if none has.
    expired_before: Option<Time>,
    /// The usage of those that ended before then has expired too.
    usage_expired_before: Option<Time>,
    /// How many stored records cannot be read, and are left out of answers. `gridscope check` names and clears them.
    damaged_records: usize,
    /// One for each scheduler of each origin.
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

/// How far one scheduler has been read.
#[derive(SimpleObject, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// Who reports it.
    origin: String,
    /// The schedd's name. Empty until its first job is seen.
    scheduler: String,
    /// Its jobs are known up to this time.
    as_of: Option<Time>,
    /// How long ago that is.
    lag_seconds: Option<i64>,
    /// Whether an agent reports it, as against imports alone.
    live: bool,
    /// Whether its unfinished jobs may have moved on: its agent is silent or cannot read it, or it has none.
    stale: bool,
    /// What keeps its agent from reading everything, and which of its jobs count under another origin.
    /// Shown to support, admins, and the admins of the origin's site.
    problems: Vec<String>,
    /// Records that its agent has found damaged since it started.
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
