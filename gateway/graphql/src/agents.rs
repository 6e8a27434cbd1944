//! The agents that report to this gateway.

use async_graphql::{Enum, SimpleObject};
use gridscope_service::agents::AgentStatus;

use crate::scalars::Time;

/// How an agent is doing.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_service::agents::AgentState", rename_items = "camelCase")]
pub enum AgentState {
    /// Its scheduler or its node is known up to a moment ago.
    Ok,
    /// It reports, but is still reading or sending older records.
    Behind,
    /// It reports a problem.
    Troubled,
    /// It has not been heard from for a minute.
    Silent,
}

/// An agent, as of its last acknowledged request.
#[derive(SimpleObject)]
pub struct Agent {
    /// Names it for `forgetAgent`. Null for the one inside `gridscope up`.
    id: Option<String>,
    /// The origin that it reports as.
    origin: String,
    /// How it is doing.
    state: AgentState,
    /// The host that it runs on.
    host: Option<String>,
    /// What it reads there.
    source: Option<String>,
    /// The schedulers that it reports.
    schedulers: Vec<String>,
    /// Its version.
    version: Option<String>,
    /// The subject of its credential, or of its relay's.
    credential: Option<String>,
    /// When it was last heard from.
    last_heard: Option<Time>,
    /// How far the searchable data is behind its scheduler. Null until that has been read in full.
    lag_seconds: Option<i64>,
    /// Its clock less the gateway's, to about a second.
    clock_skew_seconds: Option<i64>,
    /// Records that wait in its spool.
    spool_records: Option<u64>,
    /// The room that they take.
    spool_bytes: Option<u64>,
    /// The room that they may take.
    spool_limit_bytes: Option<u64>,
    /// Records that the gateway has refused, and the agent has set aside.
    set_aside: Option<u64>,
    /// Samples that it has dropped: for lack of room, or because they were damaged or misdated.
    dropped_samples: Option<u64>,
    /// Records that it has found damaged since it started.
    skipped: u64,
    /// What is wrong with its sources, its spool or its clock.
    problems: Vec<String>,
    /// Whether it lacks privacy settings, and sends nothing until it has them or an admin calls `confirmPrivacy`.
    awaits_confirmation: bool,
}

impl From<AgentStatus> for Agent {
    fn from(status: AgentStatus) -> Self {
        let request = status.last_request.as_ref();
        let report = request.map(|request| &request.report);
        Agent {
            id: report.map(|report| report.id.clone()),
            host: report.map(|report| report.host.clone()),
            source: report.map(|report| report.source.clone()),
            version: report.map(|report| report.version.clone()),
            spool_records: report.map(|report| report.spool.records),
            spool_bytes: report.map(|report| report.spool.bytes),
            spool_limit_bytes: report.map(|report| report.spool.limit_bytes),
            set_aside: report.map(|report| report.spool.refused_records),
            dropped_samples: report.map(|report| report.spool.dropped_samples),
            credential: request.map(|request| request.credential.clone()),
            last_heard: request.map(|request| Time(request.heard)),
            clock_skew_seconds: request.map(|request| request.clock_skew_seconds),
            awaits_confirmation: request.is_some_and(|request| !request.unconfirmed.is_empty()),
            origin: status.origin,
            state: status.state.into(),
            schedulers: status.schedulers,
            lag_seconds: status.lag_seconds,
            skipped: status.skipped,
            problems: status.problems,
        }
    }
}
