//! Takes what agents send, and keeps what each last said of itself.

pub mod naming;
pub mod privacy;
mod refusal;
mod roster;
mod screening;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use gridscope_auth::{Grant, Identity, LOCAL_ORIGIN, Role};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Delivery;
use gridscope_schema::wire::{
    Acknowledgement, AgentInfo, PRIVACY_UNCONFIRMED, PrivacyStatus, Restrictions, STORE_REPLACED, restriction,
};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, StoreError};
use tokio::sync::{RwLock, RwLockWriteGuard, Semaphore};

pub use self::refusal::{IntakeError, Refusal, RefusalKind};
pub use self::roster::{StoredAgent, forget, list};
use self::screening::Screened;
use super::{Ingest, reconcile};
use crate::metadata::METADATA_TTL;

/// Of the names in a report's privacy settings and schedulers, which are stored with it.
const MAX_REPORTED_NAME_BYTES: usize = 256 << 10;

/// Whether a backup has this record of [`RecordTable::Gateway`].
pub fn is_carried(key: &str) -> bool {
    key.starts_with(naming::PREFIX) || key.starts_with(privacy::PREFIX)
}

/// Moves the records of agents, and of their privacy settings and naming, to their origins' current names.
pub async fn rename(store: &dyn RecordStore, renames: &Renames) -> gridscope_store::Result<()> {
    for (key, json) in store.list(RecordTable::Gateway).await?.into_iter().filter(|(key, _)| is_carried(key)) {
        let mut parts = Vec::from_iter(key.split(' '));
        if !renames.is_former(parts[1]) {
            continue;
        }
        parts[1] = renames.current(parts[1]);
        if key.starts_with(privacy::PREFIX) {
            privacy::merge(store, &parts.join(" "), &json).await?;
        } else {
            store.swap(RecordTable::Gateway, &parts.join(" "), None, Some(json)).await?;
        }
        store.put(RecordTable::Gateway, &key, None).await?;
    }
    for mut agent in roster::all(store).await?.into_iter().filter(|agent| renames.is_former(&agent.origin)) {
        let old_key = agent.key();
        for name in agent.sites.iter_mut().chain([&mut agent.origin]) {
            renames.apply(name);
        }
        if agent.report.is_node_only() {
            agent.report.id = roster::node_id(&agent.origin, &agent.report);
        }
        store.swap(RecordTable::Agents, &agent.key(), None, serde_json::to_string(&agent).ok()).await?;
        store.put(RecordTable::Agents, &old_key, None).await?;
    }
    Ok(())
}

/// Forgets an origin's agents, which then find that the store has gone back.
pub async fn forget_all(store: &dyn RecordStore, origin: &str) -> gridscope_store::Result<()> {
    for agent in roster::all(store).await?.iter().filter(|agent| agent.origin == origin) {
        store.put(RecordTable::Agents, &agent.key(), None).await?;
    }
    Ok(())
}

fn check_size(report: &AgentInfo) -> Result<(), Refusal> {
    let restrictions = report.privacy.iter().flat_map(|privacy| privacy.restrictions.iter().chain(&privacy.lifted));
    let names = restrictions.chain(&report.schedulers).chain(&report.node_name);
    if names.map(|name| name.len() + 1).sum::<usize>() > MAX_REPORTED_NAME_BYTES {
        let message =
            format!("the agent's exclusions and schedulers take more than {} KiB", MAX_REPORTED_NAME_BYTES >> 10);
        return Err(Refusal::new(RefusalKind::Invalid, "refused", message));
    }
    Ok(())
}

/// A request from an agent whose right to the origin has been checked.
pub struct Upload<'a> {
    pub identity: &'a Identity,
    pub grant: &'a Grant,
    pub origin: &'a str,
    /// When its headers came.
    pub arrived: UnixSeconds,
    pub began: Instant,
    pub parcel: &'a [u8],
}

/// An agent that has not reported for this long is silent.
const STALE_AFTER_SECONDS: i64 = 60;
/// One batch can be unpacked while another is written.
const UNPACK_CONCURRENCY: usize = 2;

/// Receives the requests of agents.
pub struct AgentIntake {
    ingest: Arc<Ingest>,
    unpack_permits: Semaphore,
    /// Each request holds this for reading.
    receiving: RwLock<()>,
    /// The number of agents by origin and kind, so that thousands of nodes can join without each one listing all.
    agent_counts: moka::future::Cache<String, Arc<AtomicUsize>>,
}

impl AgentIntake {
    pub(crate) fn new(ingest: Arc<Ingest>) -> AgentIntake {
        AgentIntake {
            ingest,
            unpack_permits: Semaphore::new(UNPACK_CONCURRENCY),
            receiving: RwLock::default(),
            agent_counts: moka::future::Cache::builder().time_to_live(METADATA_TTL).build(),
        }
    }

    fn store(&self) -> &dyn gridscope_store::Store {
        &*self.ingest.store
    }

    /// Waits for the requests under way, and holds new ones back while the guard lives.
    pub(crate) async fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.receiving.write().await
    }

    /// Takes a simulated agent's request as any other, as if it had come at the time `at`.
    pub async fn receive_simulated(&self, origin: &str, parcel: &[u8], at: UnixSeconds) -> anyhow::Result<()> {
        anyhow::ensure!(self.ingest.is_simulated, "this data folder is not the demo's");
        let grant = Grant { role: Role::Agent, ..Grant::admin(origin) };
        let identity = Identity::with_grant("the simulation".into(), grant.clone(), "the demo");
        let upload = Upload { identity: &identity, grant: &grant, origin, arrived: at, began: Instant::now(), parcel };
        let acknowledgement = self.receive(upload).await?;
        acknowledgement.refused.first().map_or(Ok(()), |record| anyhow::bail!("{}", record.reason))
    }

    /// The agent's serial is stored after its records and before the answer. So a copy of the store that has a serial
    /// has all that was acknowledged up to it.
    pub async fn receive(&self, upload: Upload<'_>) -> Result<Acknowledgement, IntakeError> {
        let Upload { identity, grant, origin, arrived, began, parcel } = upload;
        let _not_withdrawn_meanwhile = self.receiving.read().await;
        let renames = self.ingest.metadata.renames().await?;
        let origin = renames.current(origin);
        // Callers take turns here, in the order in which they came.
        let turn = self.unpack_permits.acquire().await;
        let Screened { mut report, mut batch, refused } =
            tokio::task::block_in_place(|| screening::screen(parcel, arrived))?;
        check_size(&report)?;
        let is_node = report.is_node_only();
        if is_node {
            report.id = roster::node_id(origin, &report);
        }
        let key = roster::key(origin, &report.id);
        let stored = self.store().get(RecordTable::Agents, &key).await?;
        let before: Option<StoredAgent> = stored.as_ref().and_then(|json| serde_json::from_str(json).ok());
        let stored_serial = before.as_ref().map_or(0, |before| before.report.serial);
        // A node agent has nothing that it could read again.
        if report.acknowledged > stored_serial && !is_node {
            let message = "this store lacks what the agent was told is stored: send everything again";
            return Err(Refusal::new(RefusalKind::Conflict, STORE_REPLACED, message).into());
        }
        if before.is_none() {
            self.enrol(origin, &report).await?;
        }
        let serial = std::mem::replace(&mut report.serial, stored_serial);
        let await_searchable = report.await_searchable;
        let mut agent = StoredAgent {
            format: 1,
            origin: origin.into(),
            credential: identity.subject.clone(),
            sites: grant.sites.clone(),
            first_heard: before.as_ref().map_or(arrived, |before| before.first_heard.min(arrived)),
            heard: arrived,
            clock_skew_seconds: report.sent.saturating_sub(arrived),
            schedulers: before.map(|before| before.schedulers).unwrap_or_default(),
            report,
            unconfirmed: Restrictions::new(),
        };
        match self.check_privacy(&mut agent, !is_node || !batch.jobs.is_empty()).await {
            Ok(None) => {}
            Ok(Some(refusal)) => return Err(refusal.into()),
            Err(error) => self.ingest.track_write(Err(error))?,
        }

        let named = batch.heartbeats.iter().map(|heartbeat| heartbeat.scheduler.clone()).collect::<Vec<_>>();
        let censuses = std::mem::take(&mut batch.queue_snapshots);
        if batch != Default::default() {
            self.ingest
                .store_delivery(Delivery { origin: origin.into(), import: None, batch }, Some(&grant.sites))
                .await?;
        }
        drop(turn);
        for census in censuses {
            reconcile::reconcile(self.store(), origin, census).await?;
        }
        agent.report.serial = serial.max(stored_serial);
        agent.heard += began.elapsed().as_secs() as i64;
        if !named.is_empty() {
            agent.schedulers = named;
        }
        let saved =
            self.store().swap(RecordTable::Agents, &key, stored.as_deref(), serde_json::to_string(&agent).ok()).await;
        // A request that the agent has given up on must not lower its serial, nor one bring back a withdrawn agent.
        if !self.ingest.track_write(saved)? && !is_node {
            return Err(StoreError::Unavailable("the agent's record has changed meanwhile".into()).into());
        }
        if await_searchable {
            self.ingest.refresh().await?;
        }
        if let Some(first) = refused.first() {
            self.ingest.metrics.refused_records.inc_by(refused.len() as u64);
            tracing::warn!(origin, records = refused.len(), reason = first.reason, "refused records");
        }
        Ok(Acknowledgement { serial, origin: origin.into(), refused, gateway_time: Some(clock::now()) })
    }

    /// Returns a refusal if the agent lacks privacy settings, or names people otherwise than its origin does. One that
    /// lacks settings is listed, so that an admin can confirm them.
    async fn check_privacy(&self, agent: &mut StoredAgent, has_jobs: bool) -> gridscope_store::Result<Option<Refusal>> {
        let store = self.store();
        agent.unconfirmed = privacy::lacking(store, &agent.origin, &agent.report).await?;
        let is_confirmed = agent.unconfirmed.is_empty();
        let mut refusal = None;
        if has_jobs {
            refusal = naming::conflict(store, &agent.origin, &agent.report.pseudonyms, is_confirmed).await?;
        }
        if !is_confirmed {
            agent.save(store).await?;
            refusal.get_or_insert(Refusal::new(RefusalKind::Conflict, PRIVACY_UNCONFIRMED, privacy::explain(agent)));
        } else if refusal.is_none() {
            privacy::accept(store, &agent.origin, &agent.report, &Restrictions::new()).await?;
        }
        Ok(refusal)
    }

    /// Checks the privacy settings of the agent within `gridscope up`. Returns why it may not read yet, if it may not.
    pub async fn check_own_agent(&self, privacy: PrivacyStatus) -> gridscope_store::Result<Option<String>> {
        let now = clock::now();
        let report = AgentInfo {
            id: "up".into(),
            source: "gridscope up".into(),
            privacy: Some(privacy),
            ..AgentInfo::default()
        };
        let mut agent = StoredAgent {
            format: 1,
            origin: self.ingest.metadata.renames().await?.current(LOCAL_ORIGIN).into(),
            first_heard: now,
            heard: now,
            report,
            ..StoredAgent::default()
        };
        let refusal = self.check_privacy(&mut agent, false).await?;
        if refusal.is_none() && self.store().get(RecordTable::Agents, &agent.key()).await?.is_some() {
            self.store().put(RecordTable::Agents, &agent.key(), None).await?;
        }
        Ok(refusal.map(|refusal| refusal.message))
    }

    /// Returns whether any agent has reported as this origin. If so, confirms the agents that are refused only for
    /// lack of their pseudonym key: withdrawing the origin is what their refusal asks the admin to do.
    pub(crate) async fn prepare_withdrawal(&self, origin: &str) -> gridscope_store::Result<bool> {
        let store = self.store();
        let mut agents = roster::all(store).await?;
        agents.retain(|agent| agent.origin == origin);
        for agent in agents.iter().filter(|agent| !agent.report.is_node_only()) {
            if agent.unconfirmed.iter().eq([restriction::PSEUDONYMS]) {
                privacy::accept(store, origin, &agent.report, &agent.unconfirmed).await?;
            }
        }
        Ok(!agents.is_empty() || store.get(RecordTable::Gateway, &naming::key(origin)).await?.is_some())
    }
}
