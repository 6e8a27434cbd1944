//! The state of the agents that report to this gateway, and what admins do with them.

use gridscope_auth::LOCAL_ORIGIN;
use gridscope_runtime::format;
use gridscope_store::SchedulerStatus;

use crate::Result;
use crate::ingest::agents;
use crate::ingest::agents::{StoredAgent, privacy};
use crate::query::QueryContext;

/// The largest difference between an agent's clock and the gateway's that is not shown as a problem. A slow request can
/// cause a difference this small.
const NOTABLE_SKEW_SECONDS: i64 = 30;
/// The number of spooled records at which a node agent counts as behind. Fewer can collect during one request.
const NOTABLE_NODE_BACKLOG: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentState {
    Ok,
    /// It reports, but is still reading or sending older records.
    Behind,
    /// It reports a problem.
    Troubled,
    /// It has not reported for a minute.
    Silent,
}

pub struct AgentStatus {
    pub origin: String,
    pub state: AgentState,
    pub schedulers: Vec<String>,
    /// How far the searchable jobs are behind the scheduler. `None` until the scheduler has been read in full.
    pub lag_seconds: Option<i64>,
    /// The number of damaged records that the agent has skipped since it started.
    pub skipped: u64,
    pub problems: Vec<String>,
    /// The agent's last request. `None` for the agent inside `gridscope up`, which sends no requests.
    pub last_request: Option<StoredAgent>,
}

impl AgentStatus {
    fn from_heartbeats(
        context: &QueryContext,
        origin: &str,
        statuses: &[&SchedulerStatus],
        problems: Vec<String>,
    ) -> Self {
        let is_current = !statuses.is_empty() && statuses.iter().all(|status| status.is_current(context.now));
        let state = if !problems.is_empty() {
            AgentState::Troubled
        } else if is_current {
            AgentState::Ok
        } else {
            AgentState::Behind
        };
        let oldest = statuses.iter().map(|status| status.heartbeat.as_of).min().flatten();
        let names = statuses.iter().map(|status| status.heartbeat.scheduler.clone());
        AgentStatus {
            origin: origin.into(),
            state,
            schedulers: names.filter(|name| !name.is_empty()).collect(),
            lag_seconds: oldest.map(|as_of| context.now.saturating_sub(as_of).max(0)),
            skipped: statuses.first().map_or(0, |status| status.heartbeat.skipped),
            problems,
            last_request: None,
        }
    }

    fn from_request(context: &QueryContext, agent: StoredAgent, statuses: &[&SchedulerStatus]) -> Self {
        let mut status = AgentStatus::from_heartbeats(context, &agent.origin, statuses, problems(&agent));
        // A node agent sends no heartbeats, so its spool shows whether it is behind.
        let is_current_node = agent.info.is_node_only() && agent.info.spool.records < NOTABLE_NODE_BACKLOG;
        if agent.is_silent(context.now) {
            status.state = AgentState::Silent;
        } else if status.state == AgentState::Behind && is_current_node {
            status.state = AgentState::Ok;
        }
        AgentStatus { last_request: Some(agent), ..status }
    }
}

fn problems(agent: &StoredAgent) -> Vec<String> {
    let mut problems = agent.info.problems.clone();
    let skew = agent.clock_skew_seconds;
    if skew.saturating_abs() > NOTABLE_SKEW_SECONDS {
        let direction = if skew > 0 { "ahead of" } else { "behind" };
        problems.push(format!("its clock is {} {direction} the gateway's", format::duration(skew.saturating_abs())));
    }
    let refused = agent.info.spool.refused_records;
    if refused > 0 {
        problems
            .push(format!("the gateway has refused {}; the agent's log says why", format::counted(refused, "record")));
    }
    if !agent.missing_restrictions.is_empty() {
        problems.push(privacy::refusal_message(agent));
    }
    problems
}

fn is_from(agent: &StoredAgent, status: &SchedulerStatus) -> bool {
    status.origin == agent.origin && agent.schedulers.contains(&status.heartbeat.scheduler)
}

/// Returns the agents that the caller administers, by origin and host.
pub async fn list(context: &QueryContext) -> Result<Vec<AgentStatus>> {
    let stored = agents::list(context.records(), context.now).await?;
    let live = || context.snapshot.schedulers.iter().filter(|status| status.provenance.is_none());
    let mut agents = Vec::new();

    let is_embedded =
        |status: &&SchedulerStatus| status.origin == LOCAL_ORIGIN && !stored.iter().any(|agent| is_from(agent, status));
    let embedded = Vec::from_iter(live().filter(is_embedded));
    if let Some(first) = embedded.first()
        && context.identity.may_see_origin(LOCAL_ORIGIN, &[])
    {
        agents.push(AgentStatus::from_heartbeats(context, LOCAL_ORIGIN, &embedded, first.heartbeat.problems.clone()));
    }
    for agent in stored.into_iter().filter(|agent| context.identity.may_see_origin(&agent.origin, &agent.sites)) {
        let statuses = Vec::from_iter(live().filter(|status| is_from(&agent, status)));
        agents.push(AgentStatus::from_request(context, agent, &statuses));
    }
    agents.sort_by_cached_key(|agent| {
        (agent.origin.clone(), agent.last_request.as_ref().map(|request| request.info.host.clone()))
    });
    Ok(agents)
}

/// Takes an agent off the list. Its jobs and its credential stay. Returns whether there was such an agent.
pub async fn forget(context: &QueryContext, id: &str) -> Result<bool> {
    context.require_admin("forgetAgent")?;
    let was_known = agents::forget(context.records(), id).await?;
    tracing::info!(id, was_known, by = context.identity.subject, "forgot an agent");
    Ok(was_known)
}

/// Accepts the looser privacy settings of one agent, or of all waiting agents of an origin. Returns how many were
/// waiting.
pub async fn confirm_privacy(context: &QueryContext, id_or_origin: &str) -> Result<u64> {
    context.require_admin("confirmPrivacy")?;
    let agents = privacy::confirm(context.records(), id_or_origin).await?;
    tracing::info!(agent = id_or_origin, agents, by = context.identity.subject, "confirmed looser privacy settings");
    Ok(agents)
}
