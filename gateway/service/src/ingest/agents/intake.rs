//! Takes one request of an agent from its bytes to its acknowledgement.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use gridscope_auth::{Grant, Identity, LOCAL_ORIGIN, Role};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::wire::{
    Acknowledgement, AgentInfo, PRIVACY_UNCONFIRMED, PrivacyStatus, RefusedRecord, Restrictions, STORE_REPLACED,
    restriction,
};
use gridscope_store::records::{Records, Revision};
use gridscope_store::{RecordTable, Store, StoreError, group_commit};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockWriteGuard, Semaphore, SemaphorePermit};

use super::limits::AgentLimits;
use super::refusal::{IntakeError, Refusal, RefusalKind};
use super::registry::StoredAgent;
use super::validation::AgentRequest;
use super::{privacy, pseudonyms, registry, validation};
use crate::ingest::{Ingest, reconcile};

/// The maximum number of requests that are unpacked or written at the same time. With two, one batch can be unpacked
/// while another is written.
const UNPACK_CONCURRENCY: usize = 2;
/// The maximum number of small requests that are written at the same time, besides those. They share their commits.
const SMALL_REQUEST_CONCURRENCY: usize = 256;

/// A request from an agent whose right to report as `origin` has been checked.
pub struct Upload<'a> {
    pub identity: &'a Identity,
    pub grant: &'a Grant,
    pub origin: &'a str,
    /// When the request's headers arrived, by the wall clock.
    pub arrived_at: UnixSeconds,
    /// The same moment, by the monotonic clock.
    pub arrival_instant: Instant,
    /// The request's body, which is a spool segment.
    pub segment: &'a [u8],
}

/// Receives the requests of agents.
pub struct AgentIntake {
    ingest: Arc<Ingest>,
    unpack_permits: Semaphore,
    small_request_permits: Semaphore,
    /// Each request holds this lock for reading, so that its origin is not renamed meanwhile.
    pause_lock: RwLock<()>,
    /// Each request holds its origin's lock for reading, so that the origin is not withdrawn meanwhile.
    origin_locks: parking_lot::Mutex<HashMap<String, Arc<RwLock<()>>>>,
    limits: AgentLimits,
}

impl AgentIntake {
    pub(crate) fn new(ingest: Arc<Ingest>) -> AgentIntake {
        AgentIntake {
            ingest,
            unpack_permits: Semaphore::new(UNPACK_CONCURRENCY),
            small_request_permits: Semaphore::new(SMALL_REQUEST_CONCURRENCY),
            pause_lock: RwLock::default(),
            origin_locks: parking_lot::Mutex::default(),
            limits: AgentLimits::new(),
        }
    }

    fn store(&self) -> &dyn Store {
        &*self.ingest.store
    }

    fn records(&self) -> Records<'_, StoredAgent> {
        Records::new(self.store())
    }

    /// Waits for the requests in progress, and blocks new requests until the guard is dropped.
    pub(crate) async fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.pause_lock.write().await
    }

    /// Waits for an origin's requests in progress, and refuses its new requests until the guard is dropped. Its agents
    /// try again later, and other origins go on.
    pub(crate) async fn pause_origin(&self, origin: &str) -> OwnedRwLockWriteGuard<()> {
        self.origin_lock(origin).write_owned().await
    }

    fn origin_lock(&self, origin: &str) -> Arc<RwLock<()>> {
        self.origin_locks.lock().entry(origin.into()).or_default().clone()
    }

    /// Deletes the records of retired agents once a day. Never returns.
    pub(crate) async fn delete_retired_agents(&self) {
        registry::delete_retired_daily(self.store()).await;
    }

    /// Receives a request from one of the demo's simulated agents, as if the request had arrived at `arrived_at`.
    pub async fn receive_simulated(&self, origin: &str, segment: &[u8], arrived_at: UnixSeconds) -> anyhow::Result<()> {
        anyhow::ensure!(self.ingest.is_simulated, "this data folder is not the demo's");
        let grant = Grant { role: Role::Agent, ..Grant::admin(origin) };
        let identity = Identity::with_grant("the simulation".into(), grant.clone(), "the demo");
        let upload =
            Upload { identity: &identity, grant: &grant, origin, arrived_at, arrival_instant: Instant::now(), segment };
        let acknowledgement = self.receive(upload).await?;
        if let Some(record) = acknowledgement.refused.first() {
            anyhow::bail!("{}", record.reason);
        }
        Ok(())
    }

    /// Stores a request's records, and returns the acknowledgement once they are durable.
    ///
    /// The request's serial is stored after the records and before the response. A copy of the store that has a serial
    /// therefore has every record that was acknowledged up to that serial.
    pub async fn receive(&self, upload: Upload<'_>) -> Result<Acknowledgement, IntakeError> {
        let _pause_guard = self.pause_lock.read().await;
        let renames = self.ingest.metadata.renames().await?;
        let origin = renames.current(upload.origin);
        let origin_guard = self.origin_lock(origin).try_read_owned();
        let _origin_guard =
            origin_guard.map_err(|_| StoreError::Unavailable(format!("{origin} is being withdrawn")))?;
        // The semaphore is fair, so requests are served in the order of their arrival.
        let mut permit = self.unpack_permits.acquire().await;
        let request = tokio::task::block_in_place(|| validation::unpack(upload.segment, upload.arrived_at))?;
        if request.is_small {
            permit = self.small_request_permits.acquire().await;
        }
        let may_wait = request.is_small && !request.info.await_searchable && !self.ingest.is_simulated;
        group_commit::allow_if(may_wait, self.store_request(&upload, origin, request, permit.ok())).await
    }

    /// `permit` bounds the memory of the requests, and is given back once the records are stored.
    async fn store_request(
        &self,
        upload: &Upload<'_>,
        origin: &str,
        request: AgentRequest,
        permit: Option<SemaphorePermit<'_>>,
    ) -> Result<Acknowledgement, IntakeError> {
        let AgentRequest { mut info, mut batch, refused, .. } = request;
        let is_node_agent = info.is_node_only();
        if is_node_agent {
            info.id = registry::node_agent_id(origin, &info);
        }
        let serial = info.serial;

        let (stored, revision) = self.records().load(&registry::key(origin, &info.id)).await?;
        let previous = stored.valid();
        check_not_restored(&info, previous.as_ref())?;
        if previous.is_none() {
            self.limits.admit(self.store(), origin, &info).await?;
        }
        let mut agent = updated_record(previous, upload, origin, info);
        let reports_jobs = !is_node_agent || !batch.jobs.is_empty();
        match self.check_privacy(&mut agent, reports_jobs).await {
            Ok(None) => {}
            Ok(Some(refusal)) => return Err(refusal.into()),
            Err(error) => self.ingest.track_write(Err(error))?,
        }

        let schedulers: Vec<String> = batch.heartbeats.iter().map(|heartbeat| heartbeat.scheduler.clone()).collect();
        let queue_snapshots = std::mem::take(&mut batch.queue_snapshots);
        if batch != Batch::default() {
            let delivery = Delivery { origin: origin.into(), import: None, batch };
            self.ingest.store_delivery(delivery, Some(&upload.grant.sites)).await?;
        }
        drop(permit);
        for snapshot in queue_snapshots {
            reconcile::reconcile(self.store(), origin, snapshot).await?;
        }

        agent.info.serial = agent.info.serial.max(serial);
        agent.last_reported_at += upload.arrival_instant.elapsed().as_secs() as i64;
        if !schedulers.is_empty() {
            agent.schedulers = schedulers;
        }
        self.save_if_unchanged(&agent, &revision).await?;
        if agent.info.await_searchable {
            self.ingest.refresh().await?;
        }
        self.log_refused_records(origin, &refused);
        Ok(Acknowledgement { serial, origin: origin.into(), refused, gateway_time: Some(clock::now()) })
    }

    /// Saves an agent's record, unless the stored record has changed since `revision` was read.
    ///
    /// A request that the agent has given up on must not lower the serial, and no request may bring back a withdrawn
    /// agent. A conflict is no error for a node agent, whose serial is never checked.
    async fn save_if_unchanged(&self, agent: &StoredAgent, revision: &Revision) -> gridscope_store::Result<()> {
        let result = self.records().replace(&agent.key(), revision, Some(agent)).await;
        let is_saved = self.ingest.track_write(result)?.is_some();
        if !is_saved && !agent.info.is_node_only() {
            return Err(StoreError::Unavailable("the agent's record has changed meanwhile".into()));
        }
        Ok(())
    }

    fn log_refused_records(&self, origin: &str, refused: &[RefusedRecord]) {
        if let Some(first) = refused.first() {
            self.ingest.metrics.refused_records.inc_by(refused.len() as u64);
            tracing::warn!(origin, records = refused.len(), reason = first.reason, "refused records");
        }
    }

    /// Returns a refusal if the agent lacks a required restriction, or has another pseudonym key than its origin.
    ///
    /// An agent that lacks restrictions is saved, so that an admin can find the agent and confirm its settings.
    async fn check_privacy(
        &self,
        agent: &mut StoredAgent,
        reports_jobs: bool,
    ) -> gridscope_store::Result<Option<Refusal>> {
        let store = self.store();
        agent.missing_restrictions = privacy::missing_restrictions(store, &agent.origin, &agent.info).await?;
        let has_all_restrictions = agent.missing_restrictions.is_empty();
        let pseudonym_refusal = if reports_jobs {
            pseudonyms::check(store, &agent.origin, agent.info.pseudonyms.as_deref(), has_all_restrictions).await?
        } else {
            None
        };
        if !has_all_restrictions {
            agent.save(store).await?;
            let privacy_refusal =
                Refusal::new(RefusalKind::Conflict, PRIVACY_UNCONFIRMED, privacy::refusal_message(agent));
            return Ok(Some(pseudonym_refusal.unwrap_or(privacy_refusal)));
        }
        if pseudonym_refusal.is_none() {
            privacy::accept(store, &agent.origin, &agent.info, &Restrictions::new()).await?;
        }
        Ok(pseudonym_refusal)
    }

    /// Checks the privacy settings of the agent inside `gridscope up`. Returns the reason if it may not start reading.
    pub async fn check_embedded_agent(&self, privacy: PrivacyStatus) -> gridscope_store::Result<Option<String>> {
        let now = clock::now();
        let renames = self.ingest.metadata.renames().await?;
        let info = AgentInfo {
            id: "up".into(),
            source: "gridscope up".into(),
            privacy: Some(privacy),
            ..AgentInfo::default()
        };
        let mut agent = StoredAgent {
            origin: renames.current(LOCAL_ORIGIN).into(),
            first_reported_at: now,
            last_reported_at: now,
            info,
            ..StoredAgent::default()
        };
        if let Some(refusal) = self.check_privacy(&mut agent, false).await? {
            return Ok(Some(refusal.message));
        }
        // This agent has a record only while it is refused.
        if self.store().get(RecordTable::Agents, &agent.key()).await?.is_some() {
            agent.delete(self.store()).await?;
        }
        Ok(None)
    }

    /// Prepares the withdrawal of an origin, and returns whether any agent has reported as that origin.
    ///
    /// Confirms the settings of the scheduler agents that lack only their pseudonym key, because their refusal asks the
    /// admin to withdraw the origin.
    pub(crate) async fn prepare_withdrawal(&self, origin: &str) -> gridscope_store::Result<bool> {
        let store = self.store();
        let agents = registry::in_origin(store, origin).await?;
        for agent in &agents {
            let lacks_only_pseudonyms = agent.missing_restrictions.iter().eq([restriction::PSEUDONYMS]);
            if lacks_only_pseudonyms && !agent.info.is_node_only() {
                privacy::accept(store, origin, &agent.info, &agent.missing_restrictions).await?;
            }
        }
        Ok(!agents.is_empty() || pseudonyms::is_recorded(store, origin).await?)
    }
}

/// Returns the serial of the agent's last acknowledged request, as the store has it.
fn stored_serial(previous: Option<&StoredAgent>) -> u64 {
    previous.map_or(0, |agent| agent.info.serial)
}

/// Refuses a request if the store has lost an acknowledged request, as after a restore. The agent then resends
/// everything.
fn check_not_restored(info: &AgentInfo, previous: Option<&StoredAgent>) -> Result<(), Refusal> {
    // A node agent has nothing that it could read again.
    if info.acknowledged > stored_serial(previous) && !info.is_node_only() {
        let message = "this store lacks records that it had acknowledged: send everything again";
        return Err(Refusal::new(RefusalKind::Conflict, STORE_REPLACED, message));
    }
    Ok(())
}

/// Returns the agent's record at the arrival of a request. The serial is not raised, as the records are not yet stored.
fn updated_record(previous: Option<StoredAgent>, upload: &Upload, origin: &str, info: AgentInfo) -> StoredAgent {
    let serial = stored_serial(previous.as_ref());
    let first_reported_at = match &previous {
        Some(previous) => previous.first_reported_at.min(upload.arrived_at),
        None => upload.arrived_at,
    };
    StoredAgent {
        origin: origin.into(),
        credential: upload.identity.subject.clone(),
        sites: upload.grant.sites.clone(),
        first_reported_at,
        last_reported_at: upload.arrived_at,
        clock_skew_seconds: info.sent.saturating_sub(upload.arrived_at),
        schedulers: previous.map(|previous| previous.schedulers).unwrap_or_default(),
        info: AgentInfo { serial, ..info },
        missing_restrictions: Restrictions::new(),
    }
}
