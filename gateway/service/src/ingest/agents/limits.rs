//! Limits the number of agents in one origin.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gridscope_runtime::clock;
use gridscope_schema::wire::AgentInfo;
use gridscope_store::{RecordStore, StoreError};
use moka::future::Cache;

use super::refusal::{IntakeError, Refusal, RefusalKind};
use super::registry;
use super::registry::StoredAgent;
use crate::metadata::METADATA_TTL;

const MAX_SCHEDULER_AGENTS: usize = 10_000;
const MAX_NODE_AGENTS: usize = 50_000;

/// The kinds of agent that have separate limits, so that node agents cannot crowd out a scheduler's agent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AgentKind {
    Scheduler,
    Node,
}

impl AgentKind {
    fn of(info: &AgentInfo) -> AgentKind {
        if info.is_node_only() { AgentKind::Node } else { AgentKind::Scheduler }
    }

    fn name(self) -> &'static str {
        match self {
            AgentKind::Scheduler => "scheduler",
            AgentKind::Node => "node",
        }
    }

    fn limit(self) -> usize {
        match self {
            AgentKind::Scheduler => MAX_SCHEDULER_AGENTS,
            AgentKind::Node => MAX_NODE_AGENTS,
        }
    }
}

pub(super) struct AgentLimits {
    /// The number of agents by origin and kind. The cache lets thousands of nodes join without a listing for each.
    counts: Cache<(String, AgentKind), Arc<AtomicUsize>>,
}

impl AgentLimits {
    pub fn new() -> AgentLimits {
        AgentLimits { counts: Cache::builder().time_to_live(METADATA_TTL).build() }
    }

    /// Counts a new agent. Refuses the agent if its origin is at the limit and has no silent agents to evict.
    pub async fn admit(&self, store: &dyn RecordStore, origin: &str, info: &AgentInfo) -> Result<(), IntakeError> {
        let kind = AgentKind::of(info);
        let limit = kind.limit();
        let cache_key = (origin.to_owned(), kind);
        let count_stored = async {
            let agents = list_of_kind(store, origin, kind).await?;
            Ok::<_, StoreError>(Arc::new(AtomicUsize::new(agents.len())))
        };
        let count = self.counts.try_get_with_by_ref(&cache_key, count_stored).await.map_err(StoreError::from)?;
        if count.fetch_add(1, Relaxed) >= limit {
            let has_room = make_room(store, origin, kind).await?;
            self.counts.invalidate(&cache_key).await;
            if !has_room {
                let kind = kind.name();
                let message =
                    format!("{origin} has {limit} {kind} agents that report: give further ones another origin");
                return Err(Refusal::new(RefusalKind::Forbidden, "too-many-agents", message).into());
            }
        }
        tracing::info!(origin, id = info.id, host = info.host, version = info.version, "an agent has joined");
        Ok(())
    }
}

async fn list_of_kind(store: &dyn RecordStore, origin: &str, kind: AgentKind) -> Result<Vec<StoredAgent>, StoreError> {
    let mut agents = registry::in_origin(store, origin).await?;
    agents.retain(|agent| AgentKind::of(&agent.info) == kind);
    Ok(agents)
}

/// Returns whether an origin has room for another agent. At the limit, first deletes the agents that have been silent
/// longest, up to 1% of the limit.
async fn make_room(store: &dyn RecordStore, origin: &str, kind: AgentKind) -> Result<bool, StoreError> {
    let agents = list_of_kind(store, origin, kind).await?;
    if agents.len() < kind.limit() {
        return Ok(true);
    }
    let now = clock::now();
    let mut silent_agents: Vec<StoredAgent> = agents.into_iter().filter(|agent| agent.is_silent(now)).collect();
    silent_agents.sort_by_key(|agent| agent.last_reported_at);
    for agent in silent_agents.iter().take(kind.limit() / 100) {
        agent.delete(store).await?;
    }
    Ok(!silent_agents.is_empty())
}
