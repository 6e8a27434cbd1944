//! How old the data behind an answer is.

use std::collections::BTreeMap;

use async_graphql::SimpleObject;
use serde::Serialize;

use super::scalars::Time;
use crate::reads::QueryContext;

/// How old the searchable data is. Every answer also has this under `extensions.freshness`.
#[derive(SimpleObject, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Freshness {
    /// False while the index is being rebuilt, or the demo loaded, when answers may lack jobs.
    pub complete: bool,
    /// Whether the jobs are the demo's, which no scheduler ever ran.
    pub simulated: bool,
    /// Jobs that ended before then have expired, and count only in usage. Null if none has.
    expired_before: Option<Time>,
    /// The usage of those that ended before then has expired too.
    usage_expired_before: Option<Time>,
    /// How many stored records cannot be read, and are left out of answers. `gridscope check` names and clears them.
    damaged_records: usize,
    /// One for each scheduler of each origin.
    sources: Vec<Source>,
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

impl Freshness {
    pub async fn of(reads: &QueryContext) -> Freshness {
        let identity = &reads.identity;
        let mut sources = BTreeMap::new();
        for report in reads.view.schedulers.iter().filter(|_| identity.may_read()) {
            let key = (report.origin.clone(), report.heartbeat.scheduler.clone());
            let as_of = reads.clocks.get(&key).copied();
            let source = sources.entry(key.clone()).or_insert(Source {
                origin: key.0,
                scheduler: key.1,
                as_of: as_of.map(Time),
                lag_seconds: as_of.map(|as_of| reads.now.saturating_sub(as_of).max(0)),
                live: false,
                stale: true,
                problems: Vec::new(),
                skipped: 0,
            });
            source.live |= report.supplier.is_none();
            source.stale &= !reads.is_current(report);
            source.skipped += report.heartbeat.skipped;
            source.problems.extend(
                report.heartbeat.problems.iter().filter(|_| identity.looks_after(&report.origin, &[])).cloned(),
            );
        }
        let warnings = reads.gateway.warnings().await.unwrap_or_default();
        for duplicates in warnings.duplicates.iter().filter(|found| identity.looks_after(&found.origin, &[])) {
            if let Some(source) = sources.get_mut(&(duplicates.origin.clone(), duplicates.scheduler.clone())) {
                source.problems.push(duplicates.text());
            }
        }
        Freshness {
            complete: reads.is_complete(),
            simulated: reads.gateway.simulation.is_some(),
            expired_before: reads.forgotten.jobs.map(Time),
            usage_expired_before: reads.forgotten.usage.map(Time),
            damaged_records: warnings.damaged_records,
            sources: sources.into_values().collect(),
        }
    }
}
