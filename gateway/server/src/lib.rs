//! The gateway: takes deliveries into a store, and answers GraphQL and Grafana about them.

mod agents;
mod budget;
mod controls;
mod duplicates;
mod entrance;
mod fairness;
mod graphql;
pub mod http;
mod incidents;
mod issuers;
mod levels;
pub mod library;
mod metrics;
pub mod notify;
mod openid;
pub mod operations;
mod pages;
mod reads;
mod reconcile;
mod reused_ids;
mod search_api;
mod series;
mod sessions;
mod settings;
mod shares;
mod sign_in;
mod site_book;
pub mod tls;
mod tokens;
mod warnings;
mod watch;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use async_graphql::{Request, Response, Variables};
use gridscope_auth::Identity;
pub use gridscope_auth::{LOCAL_ORIGIN, check_origin};
use gridscope_runtime::clock::now;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Delivery;
use gridscope_store::renames::Renames;
use gridscope_store::{Receipt, RecordTable, Store, StoreError};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, RwLock, Semaphore};

use self::budget::QueryLimits;
pub use self::entrance::Authenticator;
pub use self::graphql::schema_text;
use self::library::RuleLoader;
use self::metrics::Metrics;
use self::notify::Notifier;
use self::operations::forgotten::Notes;
pub use self::pages::Assets;
use self::reads::{Caches, QueryContext};
use self::series::intake::{Measured, Sender};
use self::sessions::Sessions;
pub use self::settings::Settings;
pub use self::tokens::Tokens;

/// One batch can be unpacked while another is written.
const BATCHES_AT_ONCE: usize = 2;
/// A large job's report takes a core and much memory.
const REPORTS_AT_ONCE: usize = 3;
const SETTLE_PAUSE: Duration = Duration::from_secs(3);
/// Another gateway on the same cluster may let jobs expire, erase someone, or admit agents.
const NOTES_LIFE: Duration = Duration::from_secs(60);
const RENAMES_CACHE_LIFE: Duration = Duration::from_secs(2);
const OWNERS_SEARCHES: usize = 4;
const ADDRESS: &str = "address";

/// The caller, unless the request's extension `viewAs` names an account whose view is wanted.
fn viewer(identity: Identity, request: &Request) -> Result<Identity, String> {
    #[derive(Deserialize)]
    struct Account {
        user: String,
        origin: String,
    }
    let Some(wanted) = request.extensions.get("viewAs") else { return Ok(identity) };
    let Account { user, origin } =
        async_graphql::from_value(wanted.clone()).map_err(|_| "`viewAs` needs a `user` and an `origin`")?;
    let viewer = identity.viewing_as(&origin, &user);
    tracing::info!(user, origin, is_allowed = viewer.is_some(), by = identity.subject, "asked for an account's view");
    viewer.ok_or_else(|| "only support and admins may see another's view".into())
}

/// An import, as it is stored under its id.
#[derive(Serialize, Deserialize)]
struct StoredImport {
    format: u32,
    origin: String,
    label: String,
    first_imported: UnixSeconds,
}

/// How others reach the gateway. It is stored, for invitations that are made while the gateway is not running.
#[derive(Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    /// Where no CA vouches for it.
    pub pin: Option<String>,
}

pub struct Gateway {
    store: Arc<dyn Store>,
    schema: graphql::Schema,
    caches: Caches,
    metrics: Metrics,
    pub tokens: Tokens,
    pub sessions: Sessions,
    pub library: RuleLoader,
    /// Only a gateway that serves has one.
    pub notifier: OnceLock<Notifier>,
    /// What the pages say of the simulation, if the store holds one.
    simulation: Option<serde_json::Value>,
    /// Older records are still being loaded.
    pub is_loading: AtomicBool,
    query_limits: Arc<QueryLimits>,
    /// For the queries that come over the data folder's socket.
    owners_searches: Arc<Semaphore>,
    warnings: moka::future::Cache<(), Arc<warnings::Warnings>>,
    schedulers: duplicates::Schedulers,
    unpacking: Semaphore,
    reporting: Semaphore,
    /// Held for reading by each agent's request.
    withdrawing: RwLock<()>,
    has_failed_write: AtomicBool,
    /// Some host has readings. Until one does, a job's end needs no footprint.
    has_hosts: AtomicBool,
    /// Held while footprints are computed.
    settling: Mutex<()>,
    /// By origin, so that thousands of nodes can join without each having all listed.
    agent_counts: moka::future::Cache<String, Arc<AtomicUsize>>,
    /// As last read.
    notes: moka::future::Cache<(), Arc<Notes>>,
    renames: moka::future::Cache<(), Arc<Renames>>,
}

impl Gateway {
    /// A store with a `simulation` takes no real records.
    pub fn new(store: Arc<dyn Store>, simulation: Option<serde_json::Value>) -> Arc<Gateway> {
        let tokens = Tokens::new(store.clone());
        Arc::new(Gateway {
            sessions: Sessions::new(store.clone()),
            library: RuleLoader::default(),
            notifier: OnceLock::new(),
            simulation,
            is_loading: false.into(),
            store,
            schema: graphql::schema(),
            caches: Caches::new(),
            metrics: Metrics::new(),
            tokens,
            query_limits: QueryLimits::new(),
            owners_searches: Semaphore::new(OWNERS_SEARCHES).into(),
            warnings: moka::future::Cache::builder().time_to_live(warnings::LIFE).build(),
            schedulers: duplicates::Schedulers::new(),
            unpacking: Semaphore::new(BATCHES_AT_ONCE),
            reporting: Semaphore::new(REPORTS_AT_ONCE),
            withdrawing: RwLock::default(),
            has_failed_write: false.into(),
            has_hosts: false.into(),
            settling: Mutex::default(),
            agent_counts: moka::future::Cache::builder().time_to_live(NOTES_LIFE).build(),
            notes: moka::future::Cache::builder().time_to_live(NOTES_LIFE).build(),
            renames: moka::future::Cache::builder().time_to_live(crate::RENAMES_CACHE_LIFE).build(),
        })
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub async fn set_address(&self, Address { url, pin }: &Address) -> Result<(), StoreError> {
        let stored = serde_json::json!({ "format": 1, "url": url, "pin": pin });
        self.store.put(RecordTable::Gateway, ADDRESS, Some(stored.to_string())).await
    }

    async fn address(&self) -> Result<Option<Address>, StoreError> {
        Ok(self.store.get(RecordTable::Gateway, ADDRESS).await?.and_then(|json| serde_json::from_str(&json).ok()))
    }

    async fn notes(&self) -> Result<Arc<Notes>, StoreError> {
        let read = async { Notes::read(self.store()).await.map(Arc::new) };
        self.notes.try_get_with((), read).await.map_err(|error| StoreError::clone(&error))
    }

    async fn renames(&self) -> Result<Arc<Renames>, StoreError> {
        let read = async { Renames::read(self.store()).await.map(Arc::new) };
        self.renames.try_get_with((), read).await.map_err(|error| StoreError::clone(&error))
    }

    fn note_write<T>(&self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        self.has_failed_write.store(result.is_err(), Relaxed);
        self.metrics.failed_deliveries.inc_by(result.is_err().into());
        result
    }

    fn is_failing_to_write(&self) -> bool {
        self.has_failed_write.load(Relaxed)
    }

    /// Returns once the delivery is durable.
    pub async fn ingest(&self, delivery: Delivery) -> Result<Receipt, StoreError> {
        self.check_real()?;
        self.store_delivery(delivery, None).await
    }

    async fn has_hosts(&self) -> Result<bool, StoreError> {
        let hosts = gridscope_schema::series::keys_under(&["host"]);
        let has_any = self.has_hosts.load(Relaxed) || !self.store.series_within(hosts, 1).await?.is_empty();
        self.has_hosts.store(has_any, Relaxed);
        Ok(has_any)
    }

    async fn settle(&self) -> Result<(), StoreError> {
        let _alone = self.settling.lock().await;
        series::upkeep::settle(self.store()).await
    }

    /// Returns once all that was ingested is searchable, with the footprints that follow from it.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        self.settle().await?;
        self.store.refresh().await?;
        self.warnings.invalidate(&()).await;
        Ok(())
    }

    /// The work that no request waits for. It never returns.
    pub async fn keep_up(&self) {
        tokio::join!(self.keep_footprints(), self.retire_agents());
    }

    async fn keep_footprints(&self) {
        let (mut pause, mut has_failed) = (SETTLE_PAUSE, false);
        loop {
            tokio::time::sleep(pause).await;
            let (began, result) = (Instant::now(), self.settle().await);
            if let (Err(error), false) = (&result, has_failed) {
                tracing::warn!(%error, "cannot update the jobs' footprints; trying again soon");
            }
            (has_failed, pause) = (result.is_err(), (began.elapsed() * 2).clamp(SETTLE_PAUSE, 20 * SETTLE_PAUSE));
        }
    }

    fn check_real(&self) -> Result<(), StoreError> {
        let problem = "this data folder holds the demo's simulated jobs: give another --data folder for real ones";
        if self.simulation.is_some() { Err(StoreError::Refused(problem.into())) } else { Ok(()) }
    }

    /// `sites` are those that an agent's credential names.
    async fn store_delivery(&self, mut delivery: Delivery, sites: Option<&[String]>) -> Result<Receipt, StoreError> {
        check_origin(&delivery.origin).map_err(StoreError::Refused)?;
        self.renames().await?.apply_to_delivery(&mut delivery);
        // Recorded first, so that an import that is cut off can still be withdrawn.
        if let Some(import) = &delivery.import
            && self.store.get(RecordTable::Imports, &import.id).await?.is_none()
        {
            let stored = StoredImport {
                format: 1,
                origin: delivery.origin.clone(),
                label: import.label.clone(),
                first_imported: now(),
            };
            self.store.put(RecordTable::Imports, &import.id, serde_json::to_string(&stored).ok()).await?;
        }
        let records = delivery.batch.jobs.len() as u64;
        self.notes().await?.erased.screen(&delivery.origin, &mut delivery.batch);
        let (origin, censuses) = (delivery.origin.clone(), std::mem::take(&mut delivery.batch.censuses));
        let raw_ids = series::raw_ids::RawIds::of(&delivery.batch, &origin);
        let (measured, import) = (Measured::take_from(&mut delivery.batch, &origin), delivery.import.clone());
        let has_rest = delivery.batch != Default::default();
        let mut receipt = if has_rest { self.note_write(self.store_jobs(delivery).await)? } else { Receipt::default() };
        let sender = Sender { origin: &origin, sites, import: import.as_ref() };
        self.metrics
            .dropped_readings
            .inc_by(self.note_write(measured.store(self.store(), sender, self.has_hosts()).await)?);
        let joined = self.note_write(raw_ids.join(self.store(), &origin).await)?;
        receipt.new_jobs = receipt.new_jobs.saturating_sub(joined);
        self.metrics.ingested_records.inc_by(records);
        for census in censuses {
            reconcile::reconcile(self.store(), &origin, census).await?;
        }
        Ok(receipt)
    }

    async fn store_jobs(&self, delivery: Delivery) -> Result<Receipt, StoreError> {
        let compared = self.mark_duplicates(&delivery).await?;
        let receipt = reused_ids::ingest(self.store(), delivery).await?;
        let duplicate_jobs = compared.duplicate_jobs;
        compared.hand_over(self.store()).await?;
        Ok(Receipt { duplicate_jobs, ..receipt })
    }

    /// Answers within the caller's scope, with the data's freshness under `extensions`.
    /// `searches` limits how many of them the caller has going at once.
    pub async fn execute(
        self: &Arc<Self>,
        identity: Identity,
        searches: Option<Arc<Semaphore>>,
        request: Request,
    ) -> Response {
        let began = Instant::now();
        let view = async { Ok((self.store.snapshot().await?, self.notes().await?)) };
        let view = view.await.map_err(|error: StoreError| error.to_string());
        let response = match viewer(identity, &request).and_then(|identity| Ok((identity, view?))) {
            Ok((identity, (view, notes))) => {
                let mut reads = QueryContext::new(self.clone(), identity, searches, view);
                reads.forgotten = notes;
                graphql::execute(Arc::new(reads), request).await
            }
            Err(problem) => Response::from_errors(vec![async_graphql::ServerError::new(problem, None)]),
        };
        self.metrics.query_seconds.observe(began.elapsed().as_secs_f64());
        self.metrics.failed_queries.inc_by(response.is_err().into());
        response
    }
}
