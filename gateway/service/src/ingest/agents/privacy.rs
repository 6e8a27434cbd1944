//! Stores each agent's privacy restrictions, and refuses an agent that drops one until an admin confirms the change.
//!
//! An agent's first request has no records, so a refused agent's jobs never leave the site. Agents are identified here
//! by [`location`] and not by id, because an agent that has lost its state folder has a new id.
//!
//! | Key in [`RecordTable::Gateway`] | Value |
//! |---|---|
//! | `privacy ORIGIN` | an [`OriginRecord`] |
//! | `privacy ORIGIN LOCATION` | the [`AcceptedSettings`] of one node agent, if it has restrictions |

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentInfo, NODE_SOURCE, Restrictions, restriction};
use gridscope_store::records::{Record, Stored};
use gridscope_store::{RecordStore, RecordTable, Result, records};
use serde::{Deserialize, Serialize};

use super::registry;
use super::registry::StoredAgent;

/// The start of the key of every privacy record in [`RecordTable::Gateway`].
pub const PREFIX: &str = "privacy ";

/// The privacy settings that the gateway last accepted from an agent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct AcceptedSettings {
    restrictions: Restrictions,
    /// The restrictions that an admin has allowed the agent to drop.
    waived: Restrictions,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SchedulerAgent {
    accepted: AcceptedSettings,
    schedulers: BTreeSet<String>,
}

/// The accepted settings of an origin's scheduler agents.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct OriginRecord {
    /// The agents, by [`location`].
    agents: BTreeMap<String, SchedulerAgent>,
    /// The restrictions that none of the origin's node agents needs to have.
    waived_for_nodes: Restrictions,
}

/// A record that fails closed: while the record cannot be read, its agents need an admin's confirmation.
///
/// These records bypass [`records::Records`], which would list a damaged record for `gridscope check` to delete. The
/// deletion would lift the record's restrictions with no confirmation.
trait PrivacyRecord: Record + Clone + Default + PartialEq {
    /// Returns the stand-in for a damaged or newer record, which may have had any restriction.
    fn unreadable() -> Self;

    fn decode(json: Option<&str>) -> Self {
        match json {
            Some(json) => Stored::decode(json).valid().unwrap_or_else(Self::unreadable),
            None => Self::default(),
        }
    }
}

impl Record for AcceptedSettings {
    const TABLE: RecordTable = RecordTable::Gateway;
}

impl PrivacyRecord for AcceptedSettings {
    fn unreadable() -> Self {
        AcceptedSettings { restrictions: unknown_restrictions(), ..AcceptedSettings::default() }
    }
}

impl Record for OriginRecord {
    const TABLE: RecordTable = RecordTable::Gateway;
}

impl PrivacyRecord for OriginRecord {
    fn unreadable() -> Self {
        let agent = SchedulerAgent { accepted: AcceptedSettings::unreadable(), ..SchedulerAgent::default() };
        OriginRecord { agents: [(String::new(), agent)].into(), ..OriginRecord::default() }
    }
}

async fn load<R: PrivacyRecord>(store: &dyn RecordStore, key: &str) -> Result<R> {
    let json = store.get(R::TABLE, key).await?;
    Ok(R::decode(json.as_deref()))
}

/// Changes a record atomically. Writes nothing if `change` leaves the record as it was.
async fn update<R: PrivacyRecord>(store: &dyn RecordStore, key: &str, change: impl Fn(&mut R)) -> Result<()> {
    loop {
        let old_json = store.get(R::TABLE, key).await?;
        let old_record = R::decode(old_json.as_deref());
        let mut record = old_record.clone();
        change(&mut record);
        if record == old_record {
            return Ok(());
        }
        let is_written = store.swap(R::TABLE, key, old_json.as_deref(), Some(records::encode(&record))).await?;
        if is_written {
            return Ok(());
        }
    }
}

/// Returns a hash of the agent's host and of the schedulers' files that it reads.
///
/// The hash leaves out `node.name` and `node.enabled`, because these settings can be lost together with the
/// restrictions.
fn location(info: &AgentInfo) -> String {
    let scheduler_source = info.source.trim_end_matches(NODE_SOURCE).trim_end_matches(", ");
    format!("{:016x}", digest(&[&info.host, scheduler_source]))
}

fn origin_key(origin: &str) -> String {
    format!("{PREFIX}{origin}")
}

fn node_key(origin: &str, info: &AgentInfo) -> String {
    format!("{PREFIX}{origin} {}", location(info))
}

fn is_node_key(key: &str) -> bool {
    key.strip_prefix(PREFIX).is_some_and(|rest| rest.contains(' '))
}

fn unknown_restrictions() -> Restrictions {
    [restriction::UNKNOWN.to_owned()].into()
}

/// Returns the restrictions that the agent has now, including its use of pseudonyms.
fn current_restrictions(info: &AgentInfo) -> Restrictions {
    let mut restrictions = match &info.privacy {
        Some(privacy) => privacy.restrictions.clone(),
        None => Restrictions::new(),
    };
    if info.pseudonyms.is_some() {
        restrictions.insert(restriction::PSEUDONYMS.to_owned());
    }
    restrictions
}

fn scheduler_names(info: &AgentInfo) -> BTreeSet<String> {
    info.schedulers.iter().filter(|name| !name.is_empty()).cloned().collect()
}

impl AcceptedSettings {
    /// Replaces the restrictions, and adds `waived` to the waivers. A waiver ends once the agent has the restriction
    /// again.
    fn accept(&mut self, restrictions: Restrictions, waived: &Restrictions) {
        let all_waived = &self.waived | waived;
        self.waived = &all_waived - &restrictions;
        self.restrictions = restrictions;
    }
}

impl SchedulerAgent {
    /// Whether this agent may read one of `schedulers`. An agent that has named no scheduler may read any.
    fn may_read_one_of(&self, schedulers: &BTreeSet<String>) -> bool {
        schedulers.is_empty() || self.schedulers.is_empty() || !schedulers.is_disjoint(&self.schedulers)
    }
}

impl OriginRecord {
    /// Returns the scheduler agents' restrictions that a node agent must have too: exclusions and pseudonyms.
    fn required_of_nodes(&self) -> Restrictions {
        let restrictions = self.agents.values().flat_map(|agent| &agent.accepted.restrictions);
        restrictions
            .filter(|name| restriction::is_exclusion(name) || *name == restriction::PSEUDONYMS)
            .cloned()
            .collect()
    }

    /// Records the current settings of a scheduler agent.
    fn accept(&mut self, info: &AgentInfo, waived: &Restrictions) {
        let restrictions = current_restrictions(info);
        let schedulers = scheduler_names(info);
        let location = location(info);
        let required_before = self.required_of_nodes();

        // A new agent with the schedulers of a known agent is that agent after a move. The old location's entry is
        // removed if the new entry covers its restrictions.
        if info.acknowledged == 0 && !schedulers.is_empty() {
            let covered = &restrictions | waived;
            self.agents.retain(|other_location, other| {
                let has_moved = *other_location != location && other.schedulers == schedulers;
                !(has_moved && other.accepted.restrictions.is_subset(&covered))
            });
        }
        let agent = self.agents.entry(location).or_default();
        agent.accepted.accept(restrictions, waived);
        if !schedulers.is_empty() {
            agent.schedulers = schedulers;
        }

        // Node agents may drop what the scheduler agents have dropped, and must add what those have added.
        let required_now = self.required_of_nodes();
        let added = &required_now - &required_before;
        let dropped = &required_before - &required_now;
        let still_waived = &self.waived_for_nodes - &added;
        self.waived_for_nodes = &still_waived | &dropped;
    }

    /// Adds the agents of `other` at the locations that this record lacks.
    fn merge(&mut self, other: &OriginRecord) {
        if self.agents.is_empty() {
            self.waived_for_nodes.extend(other.waived_for_nodes.clone());
        }
        for (location, agent) in &other.agents {
            self.agents.entry(location.clone()).or_insert_with(|| agent.clone());
        }
    }
}

/// Returns the agents with restrictions that a new agent may have replaced.
///
/// These are the agents of the same origin, and other origins' agents at the same location. An agent that reads another
/// scheduler is left out.
async fn possible_predecessors(
    store: &dyn RecordStore,
    origin: &str,
    origin_record: &OriginRecord,
    info: &AgentInfo,
) -> Result<Vec<SchedulerAgent>> {
    let own_key = origin_key(origin);
    let location = location(info);
    let mut agents: Vec<SchedulerAgent> = origin_record.agents.values().cloned().collect();
    for (key, json) in store.list_prefixed(RecordTable::Gateway, PREFIX).await? {
        if key == own_key || is_node_key(&key) {
            continue;
        }
        if let Some(agent) = OriginRecord::decode(Some(&json)).agents.remove(&location) {
            agents.push(agent);
        }
    }
    let schedulers = scheduler_names(info);
    agents.retain(|agent| agent.may_read_one_of(&schedulers) && !agent.accepted.restrictions.is_empty());
    Ok(agents)
}

/// Whether the origin has another agent at the same location that was too old to report its privacy settings.
async fn has_predecessor_with_unknown_settings(
    store: &dyn RecordStore,
    origin: &str,
    info: &AgentInfo,
) -> Result<bool> {
    let agents = registry::in_origin(store, origin).await?;
    Ok(agents.iter().any(|other| {
        other.info.privacy.is_none() && other.info.id != info.id && location(&other.info) == location(info)
    }))
}

/// Returns the restrictions that a new agent lacks, compared with its most similar possible predecessor.
async fn missing_from_predecessor(
    store: &dyn RecordStore,
    origin: &str,
    origin_record: &OriginRecord,
    info: &AgentInfo,
) -> Result<Restrictions> {
    let restrictions = current_restrictions(info);
    let predecessors = possible_predecessors(store, origin, origin_record, info).await?;
    let differences = predecessors.iter().map(|predecessor| &predecessor.accepted.restrictions - &restrictions);
    if let Some(smallest_difference) = differences.min_by_key(BTreeSet::len) {
        return Ok(smallest_difference);
    }
    if restrictions.is_empty() && has_predecessor_with_unknown_settings(store, origin, info).await? {
        return Ok(unknown_restrictions());
    }
    Ok(Restrictions::new())
}

/// Returns the restrictions that the agent must have and lacks.
pub(super) async fn missing_restrictions(
    store: &dyn RecordStore,
    origin: &str,
    info: &AgentInfo,
) -> Result<Restrictions> {
    let origin_record: OriginRecord = load(store, &origin_key(origin)).await?;
    let mut required = match &info.privacy {
        Some(privacy) => privacy.lifted.clone(),
        None => Restrictions::new(),
    };
    let mut accepted = AcceptedSettings::default();
    if info.is_node_only() {
        accepted = load(store, &node_key(origin, info)).await?;
        required.extend(origin_record.required_of_nodes());
        accepted.waived.extend(origin_record.waived_for_nodes);
    } else if let Some(known_agent) = origin_record.agents.get(&location(info)) {
        accepted = known_agent.accepted.clone();
    } else if info.privacy.is_some() && info.acknowledged == 0 {
        required.extend(missing_from_predecessor(store, origin, &origin_record, info).await?);
    }
    required.extend(accepted.restrictions);
    let missing = &required - &current_restrictions(info);
    Ok(&missing - &accepted.waived)
}

/// Stores the agent's current restrictions as the minimum for its later requests, and waives the restrictions in
/// `waived`.
pub(super) async fn accept(
    store: &dyn RecordStore,
    origin: &str,
    info: &AgentInfo,
    waived: &Restrictions,
) -> Result<()> {
    if info.privacy.is_none() && waived.is_empty() {
        return Ok(());
    }
    if info.is_node_only() {
        let accept = |settings: &mut AcceptedSettings| settings.accept(current_restrictions(info), waived);
        update(store, &node_key(origin, info), accept).await
    } else {
        update(store, &origin_key(origin), |record: &mut OriginRecord| record.accept(info, waived)).await
    }
}

/// Accepts the current settings of the refused agent with this id, or of every refused agent of this origin. Returns
/// the number of these agents.
///
/// A confirmation for an origin also covers the origin's node agents that report later.
pub async fn confirm(store: &dyn RecordStore, id_or_origin: &str) -> Result<u64> {
    let mut confirmed_count = 0;
    for mut agent in registry::all(store).await? {
        let is_whole_origin = agent.origin == id_or_origin;
        let is_selected = is_whole_origin || agent.info.id == id_or_origin;
        if !is_selected || agent.missing_restrictions.is_empty() {
            continue;
        }
        let waived = std::mem::take(&mut agent.missing_restrictions);
        accept(store, &agent.origin, &agent.info, &waived).await?;
        if is_whole_origin && agent.info.is_node_only() {
            let waive_for_nodes = |record: &mut OriginRecord| record.waived_for_nodes.extend(waived.clone());
            update(store, &origin_key(&agent.origin), waive_for_nodes).await?;
        }
        agent.save(store).await?;
        confirmed_count += 1;
    }
    Ok(confirmed_count)
}

/// Merges a record from a backup or from a renamed origin into the record under `key`. Stored agents keep their
/// settings.
pub async fn merge(store: &dyn RecordStore, key: &str, json: &str) -> Result<()> {
    if is_node_key(key) {
        store.swap(RecordTable::Gateway, key, None, Some(json.into())).await?;
        return Ok(());
    }
    let other = OriginRecord::decode(Some(json));
    update(store, key, |record: &mut OriginRecord| record.merge(&other)).await
}

/// Returns the message that says why the agent is refused, and names the two ways to fix that.
pub fn refusal_message(agent: &StoredAgent) -> String {
    let settings: BTreeSet<&str> = agent.missing_restrictions.iter().map(|name| describe_restriction(name)).collect();
    let settings = Vec::from_iter(settings).join(", ");
    let whose = if agent.info.is_node_only() { "it had, or its scheduler's agent has" } else { "were in force" };
    format!(
        "the agent sends nothing, as it lacks privacy settings that {whose} ({settings}): put them into its settings \
         file and restart it, or have the gateway's admin run `gridscope agents --confirm-privacy {}`",
        agent.info.id
    )
}

/// Returns a restriction's name for a message. Only `privacy.drop` is shown with its value.
fn describe_restriction(name: &str) -> &str {
    match restriction::setting(name) {
        restriction::UNKNOWN => "earlier settings that cannot be compared",
        restriction::DROP => name,
        setting => setting,
    }
}
