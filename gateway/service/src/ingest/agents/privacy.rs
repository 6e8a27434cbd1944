//! Remembers what each agent keeps back, and refuses one that keeps back less until an admin confirms the change.
//!
//! An agent introduces itself with a request that has no records, so a refusal keeps its jobs at the site. The records
//! here go by host and source, as an agent that has lost its state folder has a new id.
//!
//! | Key on [`RecordTable::Gateway`] | Value |
//! |---|---|
//! | `privacy ORIGIN` | an [`OriginRecord`] |
//! | `privacy ORIGIN PLACE` | what is [`Accepted`] of one node agent, if it has restrictions |

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentInfo, NODE_SOURCE, Restrictions, restriction};
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::roster;
use super::roster::StoredAgent;

pub const PREFIX: &str = "privacy ";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Accepted {
    restrictions: Restrictions,
    /// Those that an admin has let the agent do without.
    waived: Restrictions,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SchedulerAgent {
    accepted: Accepted,
    schedulers: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct OriginRecord {
    /// By [`place`].
    agents: BTreeMap<String, SchedulerAgent>,
    waived_for_nodes: Restrictions,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

trait Record: Clone + Default + PartialEq + Serialize + DeserializeOwned {
    /// Stands for a record that cannot be read, which may have had any restriction.
    fn unreadable() -> Self;

    fn parse(json: Option<&str>) -> Self {
        match json.map(serde_json::from_str) {
            None => Self::default(),
            Some(Ok(Versioned { format: 1, record })) => record,
            Some(_) => Self::unreadable(),
        }
    }
}

impl Record for Accepted {
    fn unreadable() -> Self {
        Accepted { restrictions: [restriction::UNKNOWN.to_owned()].into(), ..Accepted::default() }
    }
}

impl Record for OriginRecord {
    fn unreadable() -> Self {
        let agent = SchedulerAgent { accepted: Accepted::unreadable(), ..SchedulerAgent::default() };
        OriginRecord { agents: [(String::new(), agent)].into(), ..OriginRecord::default() }
    }
}

async fn read<T: Record>(store: &dyn RecordStore, key: &str) -> Result<T> {
    Ok(T::parse(store.get(RecordTable::Gateway, key).await?.as_deref()))
}

/// Writes only if `change` changes something.
async fn update<T: Record>(store: &dyn RecordStore, key: &str, change: impl Fn(&mut T)) -> Result<()> {
    loop {
        let stored = store.get(RecordTable::Gateway, key).await?;
        let before = T::parse(stored.as_deref());
        let mut record = before.clone();
        change(&mut record);
        if record == before {
            return Ok(());
        }
        let json = serde_json::to_string(&Versioned { format: 1, record }).ok();
        if store.swap(RecordTable::Gateway, key, stored.as_deref(), json).await? {
            return Ok(());
        }
    }
}

/// Leaves out the settings that can be lost together with the restrictions: `node.name` and `node.enabled`.
fn place(report: &AgentInfo) -> String {
    let scheduler_source = report.source.trim_end_matches(NODE_SOURCE).trim_end_matches(", ");
    format!("{:016x}", digest(&[&report.host, scheduler_source]))
}

fn origin_key(origin: &str) -> String {
    format!("{PREFIX}{origin}")
}

fn node_key(origin: &str, report: &AgentInfo) -> String {
    format!("{PREFIX}{origin} {}", place(report))
}

fn restrictions(report: &AgentInfo) -> Restrictions {
    let mut restrictions = report.privacy.clone().unwrap_or_default().restrictions;
    restrictions.extend(report.pseudonyms.as_ref().map(|_| restriction::PSEUDONYMS.to_owned()));
    restrictions
}

fn scheduler_names(report: &AgentInfo) -> BTreeSet<String> {
    report.schedulers.iter().filter(|name| !name.is_empty()).cloned().collect()
}

impl Accepted {
    fn accept(&mut self, restrictions: Restrictions, waived: &Restrictions) {
        self.waived = &(&self.waived | waived) - &restrictions;
        self.restrictions = restrictions;
    }
}

impl OriginRecord {
    /// The restrictions of the schedulers' agents that a node agent needs too.
    fn binding_on_nodes(&self) -> Restrictions {
        let all = self.agents.values().flat_map(|agent| &agent.accepted.restrictions);
        all.filter(|name| restriction::is_exclusion(name) || *name == restriction::PSEUDONYMS).cloned().collect()
    }

    fn accept(&mut self, report: &AgentInfo, waived: &Restrictions) {
        let present = restrictions(report);
        let names = scheduler_names(report);
        let place = place(report);
        let bound_before = self.binding_on_nodes();
        if report.acknowledged == 0 && !names.is_empty() {
            // The agent has moved here.
            self.agents.retain(|known_place, known| {
                *known_place == place
                    || known.schedulers != names
                    || !known.accepted.restrictions.is_subset(&(&present | waived))
            });
        }
        let agent = self.agents.entry(place).or_default();
        agent.accepted.accept(present, waived);
        if !names.is_empty() {
            agent.schedulers = names;
        }
        let bound = self.binding_on_nodes();
        self.waived_for_nodes = &(&self.waived_for_nodes - &(&bound - &bound_before)) | &(&bound_before - &bound);
    }
}

/// The restrictions that a new agent lacks of any agent that it may have taken over from: one of its origin, or one of
/// another origin on its host and source, unless that reads another scheduler.
async fn lacking_as_successor(
    store: &dyn RecordStore,
    origin: &str,
    own: &OriginRecord,
    report: &AgentInfo,
) -> Result<Restrictions> {
    let mut predecessors = Vec::from_iter(own.agents.values().cloned());
    for (key, json) in store.list(RecordTable::Gateway).await? {
        if key.strip_prefix(PREFIX).is_some_and(|other| !other.contains(' ') && other != origin) {
            predecessors.extend(OriginRecord::parse(Some(&json)).agents.remove(&place(report)));
        }
    }
    let names = scheduler_names(report);
    let present = restrictions(report);
    predecessors.retain(|other| {
        let may_be_same = names.is_empty() || other.schedulers.is_empty() || !names.is_disjoint(&other.schedulers);
        may_be_same && !other.accepted.restrictions.is_empty()
    });
    if let Some(lacking) =
        predecessors.iter().map(|other| &other.accepted.restrictions - &present).min_by_key(BTreeSet::len)
    {
        return Ok(lacking);
    }
    let never_told = |old: &StoredAgent| {
        old.origin == origin
            && old.report.privacy.is_none()
            && old.report.id != report.id
            && place(&old.report) == place(report)
    };
    let is_unknown = present.is_empty() && roster::all(store).await?.iter().any(never_told);
    Ok(is_unknown.then(|| restriction::UNKNOWN.to_owned()).into_iter().collect())
}

/// The restrictions that the agent should have and lacks.
pub async fn lacking(store: &dyn RecordStore, origin: &str, report: &AgentInfo) -> Result<Restrictions> {
    let record: OriginRecord = read(store, &origin_key(origin)).await?;
    let mut required = report.privacy.clone().unwrap_or_default().lifted;
    let mut accepted = Accepted::default();
    if report.is_node_only() {
        accepted = read(store, &node_key(origin, report)).await?;
        required.extend(record.binding_on_nodes());
        accepted.waived.extend(record.waived_for_nodes);
    } else if let Some(known) = record.agents.get(&place(report)) {
        accepted = known.accepted.clone();
    } else if report.privacy.is_some() && report.acknowledged == 0 {
        required.extend(lacking_as_successor(store, origin, &record, report).await?);
    }
    required.extend(accepted.restrictions);
    Ok(&(&required - &restrictions(report)) - &accepted.waived)
}

/// Makes the report's restrictions those that its agent is held to.
pub async fn accept(store: &dyn RecordStore, origin: &str, report: &AgentInfo, waived: &Restrictions) -> Result<()> {
    if report.privacy.is_none() && waived.is_empty() {
        Ok(())
    } else if report.is_node_only() {
        update(store, &node_key(origin, report), |node: &mut Accepted| node.accept(restrictions(report), waived)).await
    } else {
        update(store, &origin_key(origin), |record: &mut OriginRecord| record.accept(report, waived)).await
    }
}

/// Accepts the present settings of the refused agent with this id, or of each refused agent of this origin. The latter
/// also covers the origin's nodes that report later. Returns how many agents were waiting.
pub async fn confirm(store: &dyn RecordStore, id_or_origin: &str) -> Result<u64> {
    let mut waiting = roster::all(store).await?;
    waiting.retain(|agent| {
        !agent.unconfirmed.is_empty() && (agent.report.id == id_or_origin || agent.origin == id_or_origin)
    });
    for agent in &waiting {
        accept(store, &agent.origin, &agent.report, &agent.unconfirmed).await?;
        if agent.origin == id_or_origin && agent.report.is_node_only() {
            let waive = |record: &mut OriginRecord| record.waived_for_nodes.extend(agent.unconfirmed.clone());
            update(store, &origin_key(&agent.origin), waive).await?;
        }
        StoredAgent { unconfirmed: Restrictions::new(), ..agent.clone() }.save(store).await?;
    }
    Ok(waiting.len() as u64)
}

/// Joins an origin's record from a backup or from another origin with the one under `key`, whose agents stay as they are.
pub async fn merge(store: &dyn RecordStore, key: &str, json: &str) -> Result<()> {
    if key.strip_prefix(PREFIX).is_some_and(|rest| rest.contains(' ')) {
        return store.swap(RecordTable::Gateway, key, None, Some(json.into())).await.map(drop);
    }
    let other = OriginRecord::parse(Some(json));
    let join = |record: &mut OriginRecord| {
        if record.agents.is_empty() {
            record.waived_for_nodes.extend(other.waived_for_nodes.clone());
        }
        for (place, agent) in &other.agents {
            record.agents.entry(place.clone()).or_insert_with(|| agent.clone());
        }
    };
    update(store, key, join).await
}

/// Why the agent is refused, and the two ways out.
pub fn explain(agent: &StoredAgent) -> String {
    let describe = |name: &String| match restriction::setting(name) {
        restriction::UNKNOWN => "earlier settings that cannot be compared".to_owned(),
        restriction::DROP => name.clone(),
        setting => setting.to_owned(),
    };
    let settings = Vec::from_iter(BTreeSet::from_iter(agent.unconfirmed.iter().map(describe))).join(", ");
    let whose = if agent.report.is_node_only() { "it had, or its scheduler's agent has" } else { "were in force" };
    format!(
        "the agent sends nothing, as it lacks privacy settings that {whose} ({settings}): put them into its settings \
         file and restart it, or have the gateway's admin run `gridscope agents --confirm-privacy {}`",
        agent.report.id
    )
}
