//! The agents that report to this gateway.

use async_graphql::{Enum, SimpleObject};
use gridscope_service::agents::AgentStatus;

use crate::scalars::Time;

/// The state of an agent.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_service::agents::AgentState", rename_items = "camelCase")]
pub enum AgentState {
    /// The agent reports, and the data from its scheduler or its node is up to date.
    Ok,
    /// The agent reports, but is still reading or sending older records.
    Behind,
    /// The agent reports, but has a problem. `Agent.problems` describes the problem.
    Troubled,
    /// The agent has not reported for a minute or more.
    Silent,
}

/// An agent that reports to this gateway, as of the agent's last acknowledged request.
#[derive(SimpleObject)]
pub struct Agent {
    /// The id to pass to `forgetAgent` or `confirmPrivacy`. Null for the agent built into `gridscope up`.
    id: Option<String>,
    /// The origin under which the agent reports.
    origin: String,
    /// Whether the agent is up to date, behind, troubled or silent.
    state: AgentState,
    /// The host on which the agent runs. Null for the agent built into `gridscope up`.
    host: Option<String>,
    /// A description of what the agent reads on its host. Null for the agent built into `gridscope up`.
    source: Option<String>,
    /// The names of the schedds or Slurm clusters on which the agent reports.
    schedulers: Vec<String>,
    /// The agent's version of gridscope. Null for the agent built into `gridscope up`.
    version: Option<String>,
    /// The subject of the agent's credential, or of its relay's credential. Null for the agent built into
    /// `gridscope up`.
    credential: Option<String>,
    /// The time of the agent's last request. Null for the agent built into `gridscope up`.
    last_heard: Option<Time>,
    /// How far the searchable data is behind the agent's scheduler, in seconds. Null until the scheduler has been read
    /// in full, and for an agent that reads no scheduler.
    lag_seconds: Option<i64>,
    /// How far the agent's clock is ahead of the gateway's, to about a second. Negative if the agent's clock is behind.
    /// Null for the agent built into `gridscope up`.
    clock_skew_seconds: Option<i64>,
    /// The number of records that wait in the agent's spool. Null for the agent built into `gridscope up`.
    spool_records: Option<u64>,
    /// The size of the agent's spool, in bytes. Null for the agent built into `gridscope up`.
    spool_bytes: Option<u64>,
    /// The maximum size of the agent's spool, in bytes. Null for the agent built into `gridscope up`.
    spool_limit_bytes: Option<u64>,
    /// The number of records that the gateway has refused and the agent has set aside. Null for the agent built into
    /// `gridscope up`.
    set_aside: Option<u64>,
    /// The number of samples that the agent has dropped for lack of room, or because they were damaged or misdated.
    /// Null for the agent built into `gridscope up`.
    dropped_samples: Option<u64>,
    /// The number of damaged records that the agent has skipped since it started.
    skipped: u64,
    /// Messages about problems with the agent's sources, spool, clock or privacy settings.
    problems: Vec<String>,
    /// Whether the agent's privacy settings withhold less than before. The agent then sends nothing until the settings
    /// are restored or an admin calls `confirmPrivacy`.
    awaits_confirmation: bool,
}

impl From<AgentStatus> for Agent {
    fn from(status: AgentStatus) -> Self {
        let request = status.last_request.as_ref();
        let report = request.map(|request| &request.info);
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
            last_heard: request.map(|request| Time(request.last_reported_at)),
            clock_skew_seconds: request.map(|request| request.clock_skew_seconds),
            awaits_confirmation: request.is_some_and(|request| !request.missing_restrictions.is_empty()),
            origin: status.origin,
            state: status.state.into(),
            schedulers: status.schedulers,
            lag_seconds: status.lag_seconds,
            skipped: status.skipped,
            problems: status.problems,
        }
    }
}
