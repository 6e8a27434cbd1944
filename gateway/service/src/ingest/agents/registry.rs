//! The stored list of agents: their records, their ids and their retirement.

use std::collections::HashMap;
use std::time::Duration;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentInfo, Restrictions};
use gridscope_store::records::{Record, Records, Revision};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

/// An agent that has not reported for this long is silent.
const SILENT_AFTER_SECONDS: u64 = 60;
/// An agent that has not reported for this long is retired, and is no longer listed.
const RETIRED_AFTER_SECONDS: i64 = 35 * 86_400;
/// A retired agent's record is deleted after this much of the gateway's running time, which a wrong clock cannot
/// shorten.
const DELETION_DELAY: Duration = Duration::from_secs(86_400);

/// An agent's state at its last request. Stored under `ORIGIN ID`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredAgent {
    pub origin: String,
    /// The subject of the agent's credential.
    pub credential: String,
    /// The sites that the credential names.
    pub sites: Vec<String>,
    #[serde(rename = "first_heard")]
    pub first_reported_at: UnixSeconds,
    #[serde(rename = "heard")]
    pub last_reported_at: UnixSeconds,
    /// The agent's clock minus the gateway's clock.
    pub clock_skew_seconds: i64,
    pub schedulers: Vec<String>,
    /// The agent's description of itself. The serial is that of the last acknowledged request.
    #[serde(rename = "report")]
    pub info: AgentInfo,
    /// The required privacy restrictions that the agent lacks. The agent is refused until this set is empty.
    #[serde(default, rename = "unconfirmed")]
    pub missing_restrictions: Restrictions,
}

impl Record for StoredAgent {
    const TABLE: RecordTable = RecordTable::Agents;
    /// A record of a newer format is still used, because ignoring it would make the agent send everything again.
    const USES_NEWER_FORMATS: bool = true;
}

impl StoredAgent {
    pub(super) fn key(&self) -> String {
        key(&self.origin, &self.info.id)
    }

    pub(super) async fn save(&self, store: &dyn RecordStore) -> Result<()> {
        Records::new(store).put(&self.key(), self).await
    }

    pub(super) async fn delete(&self, store: &dyn RecordStore) -> Result<()> {
        Records::<StoredAgent>::new(store).delete(&self.key()).await
    }

    /// Whether the agent has stopped reporting. A report that is dated in the future is no sign of life: it was
    /// received while the gateway's clock was wrong.
    pub fn is_silent(&self, now: UnixSeconds) -> bool {
        now.abs_diff(self.last_reported_at) > SILENT_AFTER_SECONDS
    }

    fn location(&self) -> Location<'_> {
        Location { origin: &self.origin, host: &self.info.host, source: &self.info.source }
    }

    /// Whether the agent has fallen silent, and the newest agent at its location started after its last report.
    fn is_replaced_by(&self, newest: ReportingPeriod, now: UnixSeconds) -> bool {
        // One host can run several node agents, each under its own node name.
        let has_node_name = self.info.is_node_only() && self.info.node_name.is_some();
        self.is_silent(now)
            && newest.first >= self.last_reported_at
            && newest.last > self.last_reported_at
            && !has_node_name
    }
}

/// Where an agent runs and what it reads. An agent that loses its state folder gets a new id, and keeps its location.
#[derive(PartialEq, Eq, Hash)]
struct Location<'a> {
    origin: &'a str,
    host: &'a str,
    source: &'a str,
}

/// The times of an agent's first and last report. The period that started later is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ReportingPeriod {
    first: UnixSeconds,
    last: UnixSeconds,
}

pub(super) fn key(origin: &str, id: &str) -> String {
    format!("{origin} {id}")
}

/// Derives a node agent's id from its host, because a diskless node has a new state folder after each boot.
pub(super) fn node_agent_id(origin: &str, info: &AgentInfo) -> String {
    let node_name = info.node_name.as_deref().unwrap_or_default();
    format!("{:016x}", digest(&[origin, &info.host, node_name]))
}

/// Returns every stored agent, including the retired agents.
pub(super) async fn all(store: &dyn RecordStore) -> Result<Vec<StoredAgent>> {
    let records = Records::new(store).list().await?;
    Ok(records.into_iter().map(|(_, agent)| agent).collect())
}

/// Returns the stored agents of one origin, including the retired agents.
pub(super) async fn in_origin(store: &dyn RecordStore, origin: &str) -> Result<Vec<StoredAgent>> {
    let records = Records::<StoredAgent>::new(store).list_prefixed(&key(origin, "")).await?;
    Ok(records.into_iter().map(|(_, agent)| agent).filter(|agent| agent.origin == origin).collect())
}

/// Returns the agents that are not retired.
pub async fn list(store: &dyn RecordStore, now: UnixSeconds) -> Result<Vec<StoredAgent>> {
    Ok(AgentsByStatus::new(all(store).await?, now).current)
}

/// Deletes an agent's record, and returns whether there was one. The agent's jobs and privacy settings stay.
pub async fn forget(store: &dyn RecordStore, id: &str) -> Result<bool> {
    let mut was_known = false;
    // Matching by key also finds a record that cannot be decoded.
    for (key, _) in store.list(RecordTable::Agents).await? {
        if key.rsplit(' ').next() == Some(id) {
            store.put(RecordTable::Agents, &key, None).await?;
            was_known = true;
        }
    }
    Ok(was_known)
}

/// Deletes the records of an origin's agents. Each agent then finds that the store lacks its serial, and resends its
/// jobs.
pub async fn forget_origin(store: &dyn RecordStore, origin: &str) -> Result<()> {
    for agent in in_origin(store, origin).await? {
        agent.delete(store).await?;
    }
    Ok(())
}

/// Moves the agents of renamed origins to their new keys. A record that already exists under the new key is kept.
pub(super) async fn apply_renames(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    let records = Records::<StoredAgent>::new(store);
    let absent = Revision::default();
    for mut agent in all(store).await? {
        if !renames.is_former(&agent.origin) {
            continue;
        }
        let old_key = agent.key();
        renames.apply(&mut agent.origin);
        for site in &mut agent.sites {
            renames.apply(site);
        }
        if agent.info.is_node_only() {
            agent.info.id = node_agent_id(&agent.origin, &agent.info);
        }
        records.replace(&agent.key(), &absent, Some(&agent)).await?;
        records.delete(&old_key).await?;
    }
    Ok(())
}

#[derive(Default)]
struct AgentsByStatus {
    current: Vec<StoredAgent>,
    /// The agents that have been silent for too long, or have come back under another id.
    retired: Vec<StoredAgent>,
}

impl AgentsByStatus {
    fn new(agents: Vec<StoredAgent>, now: UnixSeconds) -> AgentsByStatus {
        let newest_periods = newest_period_by_location(&agents, now);
        let is_retired = |agent: &StoredAgent| {
            let newest = newest_periods.get(&agent.location());
            now - agent.last_reported_at > RETIRED_AFTER_SECONDS
                || newest.is_some_and(|newest| agent.is_replaced_by(*newest, now))
        };
        let retired_flags: Vec<bool> = agents.iter().map(is_retired).collect();

        let mut by_status = AgentsByStatus::default();
        for (agent, is_retired) in agents.into_iter().zip(retired_flags) {
            if is_retired {
                by_status.retired.push(agent);
            } else {
                by_status.current.push(agent);
            }
        }
        by_status
    }
}

/// Returns the reporting period of the newest agent at each location. Refused and future-dated agents do not count.
fn newest_period_by_location(agents: &[StoredAgent], now: UnixSeconds) -> HashMap<Location<'_>, ReportingPeriod> {
    let mut newest_periods = HashMap::new();
    for agent in agents {
        if agent.missing_restrictions.is_empty() && agent.last_reported_at <= now {
            let period = ReportingPeriod { first: agent.first_reported_at, last: agent.last_reported_at };
            let newest = newest_periods.entry(agent.location()).or_insert(period);
            *newest = period.max(*newest);
        }
    }
    newest_periods
}

/// The time of each retired agent's last report, by the agent's key.
type DeletionCandidates = HashMap<String, UnixSeconds>;

/// Deletes the record of each retired agent that the previous call put into `candidates`, unless the agent has reported
/// since. Returns the remaining retired agents, which the next call may delete.
async fn delete_retired(store: &dyn RecordStore, candidates: &DeletionCandidates) -> Result<DeletionCandidates> {
    let mut next_candidates = DeletionCandidates::new();
    for agent in AgentsByStatus::new(all(store).await?, clock::now()).retired {
        if candidates.get(&agent.key()) == Some(&agent.last_reported_at) {
            agent.delete(store).await?;
        } else {
            next_candidates.insert(agent.key(), agent.last_reported_at);
        }
    }
    Ok(next_candidates)
}

/// Deletes the records of retired agents once a day. Never returns.
pub(super) async fn delete_retired_daily(store: &dyn RecordStore) {
    let mut candidates = DeletionCandidates::new();
    loop {
        match delete_retired(store, &candidates).await {
            Ok(next_candidates) => candidates = next_candidates,
            Err(error) => tracing::warn!(%error, "cannot delete the records of retired agents"),
        }
        tokio::time::sleep(DELETION_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use gridscope_store::embedded::Embedded;

    use super::*;

    fn ids(agents: Vec<StoredAgent>) -> Vec<String> {
        agents.into_iter().map(|agent| agent.info.id).collect()
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_retired_agent_is_deleted_only_at_the_second_pass() {
        let store = Embedded::in_memory().unwrap();
        let now = clock::now();
        for (id, host, silent_days) in [("old", "a", 40), ("silent", "b", 30), ("replaced", "c", 2), ("new", "c", 0)] {
            let at = now - silent_days * 86_400;
            let info = AgentInfo { id: id.into(), host: host.into(), ..AgentInfo::default() };
            let agent = StoredAgent { first_reported_at: at, last_reported_at: at, info, ..StoredAgent::default() };
            agent.save(&store).await.unwrap();
        }
        assert_eq!(ids(list(&store, now).await.unwrap()), ["new", "silent"]);
        let candidates = delete_retired(&store, &DeletionCandidates::new()).await.unwrap();
        assert_eq!(all(&store).await.unwrap().len(), 4);
        delete_retired(&store, &candidates).await.unwrap();
        assert_eq!(ids(all(&store).await.unwrap()), ["new", "silent"]);
    }
}
