//! The list of agents: their ids, their limit, and their retirement.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentInfo, Restrictions};
use gridscope_store::{RecordStore, RecordTable, Result, StoreError};
use serde::{Deserialize, Serialize};

use super::STALE_AFTER_SECONDS;
use super::refusal::{Refusal, RefusalKind};

/// The two kinds of agent have a limit each in an origin, so that nodes cannot take a scheduler's place.
const MAX_SCHEDULER_AGENTS: usize = 10_000;
const MAX_NODE_AGENTS: usize = 50_000;
/// An agent that is silent for this long is no longer listed.
const RETIRED_AFTER_SECONDS: i64 = 35 * 86_400;
/// A retired agent's record is deleted after this much of the gateway's running time, which no clock setting changes.
const DELETION_DELAY: Duration = Duration::from_secs(86_400);

/// An agent's last request, as it is stored under `ORIGIN ID`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredAgent {
    pub(super) format: u32,
    pub origin: String,
    /// The subject of its credential.
    pub credential: String,
    /// The sites that the credential names.
    pub sites: Vec<String>,
    pub first_heard: UnixSeconds,
    pub heard: UnixSeconds,
    /// Its clock less the gateway's.
    pub clock_skew_seconds: i64,
    pub schedulers: Vec<String>,
    /// Its serial is that of the last request that was acknowledged.
    pub report: AgentInfo,
    /// The restrictions that it lacks. While there are any, it is refused.
    #[serde(default)]
    pub unconfirmed: Restrictions,
}

impl StoredAgent {
    pub(super) fn key(&self) -> String {
        key(&self.origin, &self.report.id)
    }

    pub(super) async fn save(&self, store: &dyn RecordStore) -> Result<()> {
        store.put(RecordTable::Agents, &self.key(), serde_json::to_string(self).ok()).await
    }

    /// A date in the future is from a time when the gateway's clock was wrong, and is no sign of life.
    pub fn is_silent(&self, now: UnixSeconds) -> bool {
        now.abs_diff(self.heard) > STALE_AFTER_SECONDS.unsigned_abs()
    }

    fn place(&self) -> (&str, &str, &str) {
        (&self.origin, &self.report.host, &self.report.source)
    }
}

pub(super) fn key(origin: &str, id: &str) -> String {
    format!("{origin} {id}")
}

/// A node agent goes by its host, as a diskless node has a new state folder at each boot.
pub(super) fn node_id(origin: &str, report: &AgentInfo) -> String {
    format!("{:016x}", digest(&[origin, &report.host, report.node_name.as_deref().unwrap_or_default()]))
}

pub(super) async fn all(store: &dyn RecordStore) -> Result<Vec<StoredAgent>> {
    Ok(store.list(RecordTable::Agents).await?.iter().filter_map(|(_, json)| serde_json::from_str(json).ok()).collect())
}

/// Divides agents into the current ones, and those that have retired or have come back under another id.
fn divide(agents: Vec<StoredAgent>, now: UnixSeconds) -> (Vec<StoredAgent>, Vec<StoredAgent>) {
    let mut newest = HashMap::new();
    for agent in agents.iter().filter(|agent| agent.unconfirmed.is_empty() && agent.heard <= now) {
        let times = newest.entry(agent.place()).or_insert((agent.first_heard, agent.heard));
        *times = (agent.first_heard, agent.heard).max(*times);
    }
    let is_current = |agent: &StoredAgent| {
        let has_successor = newest.get(&agent.place()).is_some_and(|(first, last)| {
            *first >= agent.heard
                && *last > agent.heard
                && !(agent.report.is_node_only() && agent.report.node_name.is_some())
        });
        now - agent.heard <= RETIRED_AFTER_SECONDS && !(agent.is_silent(now) && has_successor)
    };
    let mut verdicts = Vec::from_iter(agents.iter().map(is_current)).into_iter();
    agents.into_iter().partition(|_| verdicts.next() == Some(true))
}

/// The agents that have not retired.
pub async fn list(store: &dyn RecordStore, now: UnixSeconds) -> Result<Vec<StoredAgent>> {
    Ok(divide(all(store).await?, now).0)
}

/// Its jobs stay, and so does the record of its privacy settings. Returns whether there was such an agent.
pub async fn forget(store: &dyn RecordStore, id: &str) -> Result<bool> {
    let mut records = store.list(RecordTable::Agents).await?;
    records.retain(|(key, _)| key.rsplit(' ').next() == Some(id));
    for (key, _) in &records {
        store.put(RecordTable::Agents, key, None).await?;
    }
    Ok(!records.is_empty())
}

/// Deletes the retired agents that `earlier` has with the same last report. Returns the others, for the next call.
async fn delete_retired(
    store: &dyn RecordStore,
    earlier: &HashMap<String, UnixSeconds>,
) -> Result<HashMap<String, UnixSeconds>> {
    let mut retired = HashMap::new();
    for agent in divide(all(store).await?, clock::now()).1 {
        if earlier.get(&agent.key()) == Some(&agent.heard) {
            store.put(RecordTable::Agents, &agent.key(), None).await?;
        } else {
            retired.insert(agent.key(), agent.heard);
        }
    }
    Ok(retired)
}

impl super::AgentIntake {
    /// Deletes the records of retired agents. It never returns.
    pub(crate) async fn retire_agents(&self) {
        let mut retired = HashMap::new();
        loop {
            match delete_retired(self.store(), &retired).await {
                Ok(remaining) => retired = remaining,
                Err(error) => tracing::warn!(%error, "cannot delete the records of retired agents"),
            }
            tokio::time::sleep(DELETION_DELAY).await;
        }
    }

    /// Counts a new agent. At the limit, the agents that have been silent longest make room.
    pub(super) async fn enrol(&self, origin: &str, report: &AgentInfo) -> std::result::Result<(), super::IntakeError> {
        let is_node = report.is_node_only();
        let (kind, limit) = if is_node { ("node", MAX_NODE_AGENTS) } else { ("scheduler", MAX_SCHEDULER_AGENTS) };
        let of_kind = || async {
            let mut agents = all(self.store()).await?;
            agents.retain(|agent| agent.origin == origin && agent.report.is_node_only() == is_node);
            Ok::<_, StoreError>(agents)
        };
        let count_key = key(origin, kind);
        let count = async { Ok(Arc::new(AtomicUsize::new(of_kind().await?.len()))) };
        let count = self.agent_counts.try_get_with_by_ref(&count_key, count).await;
        if count.map_err(|error: Arc<StoreError>| StoreError::from(error))?.fetch_add(1, Relaxed) >= limit {
            let mut agents = of_kind().await?;
            let is_full = agents.len() >= limit;
            agents.retain(|agent| is_full && agent.is_silent(clock::now()));
            agents.sort_by_key(|agent| agent.heard);
            for agent in agents.iter().take(limit / 100) {
                self.store().put(RecordTable::Agents, &agent.key(), None).await?;
            }
            self.agent_counts.invalidate(&count_key).await;
            if is_full && agents.is_empty() {
                let message =
                    format!("{origin} has {limit} {kind} agents that report: give further ones another origin");
                return Err(Refusal::new(RefusalKind::Forbidden, "too-many-agents", message).into());
            }
        }
        tracing::info!(origin, id = report.id, host = report.host, version = report.version, "an agent has joined");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gridscope_store::embedded::Embedded;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_retired_agent_is_deleted_only_at_the_second_pass() {
        let store = Embedded::in_memory().unwrap();
        let now = clock::now();
        for (id, host, days) in [("old", "a", 40), ("silent", "b", 30), ("replaced", "c", 2), ("new", "c", 0)] {
            let heard = now - days * 86_400;
            let report = AgentInfo { id: id.into(), host: host.into(), ..AgentInfo::default() };
            StoredAgent { first_heard: heard, heard, report, ..StoredAgent::default() }.save(&store).await.unwrap();
        }
        let ids = |agents: Vec<StoredAgent>| Vec::from_iter(agents.into_iter().map(|agent| agent.report.id));
        assert_eq!(ids(list(&store, now).await.unwrap()), ["new", "silent"]);
        let retired = delete_retired(&store, &HashMap::new()).await.unwrap();
        assert_eq!(all(&store).await.unwrap().len(), 4);
        delete_retired(&store, &retired).await.unwrap();
        assert_eq!(ids(all(&store).await.unwrap()), ["new", "silent"]);
    }
}
