//! The engine for large grids: everything in OpenSearch or Elasticsearch, which several gateways can share.
//!
//! A gateway keeps no state of its own. [`jobs`] says how concurrent merges stay safe, and [`layout`] names the indexes.

mod address;
mod aggregate;
mod bulk;
mod connection;
mod groups;
mod hours;
mod jobs;
mod layout;
mod losses;
mod page;
mod readings;
mod reports;
mod rows;
mod search;
mod series;
mod state;
mod upkeep;
mod usage;
mod versions;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use gridscope_runtime::clock::now;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, MatchClass};
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_store::damage::Damage;
use gridscope_store::query::{Aggregation, Bucket, Page, PageRequest, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{
    Change, Edit, Export, IndexSnapshot, IntegrityReport, JobQueries, JobStore, Part, Receipt, RecordStore,
    RecordTable, Result, SeriesStore, Store, validation,
};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

pub use self::address::{Address, Settings};
use self::bulk::{Seen, When, Write};
use self::connection::Connection;
use self::layout::Layout;
use self::state::Kind;

/// How often a compare-and-swap is tried.
const MAX_CONFLICTS: u32 = 50;
/// How long a gateway goes without looking at what the others have written.
const VIEW_LIFE: Duration = Duration::from_secs(1);
/// The record that is written anew after any rows.
const CHANGED: &str = "changed";

pub struct Cluster {
    engine: Arc<Engine>,
    upkeep: JoinHandle<()>,
}

struct Engine {
    connection: Connection,
    layout: Arc<Layout>,
    /// Tells this process from the other gateways.
    holder: u64,
    looked: Mutex<Looked>,
    /// The lease keeps other gateways from the upkeep, and this keeps one's own passes apart.
    keeping_up: Mutex<()>,
}

#[derive(Default)]
struct Looked {
    /// A failure is kept too, so that requests do not queue up for a time-out each.
    view: Option<(Instant, Result<Arc<IndexSnapshot>>)>,
    change: Option<Seen>,
    generation: u64,
}

impl Cluster {
    /// Opens the store at `address`, and with `may_create` makes it if it is not there.
    pub async fn open(address: &Address, settings: &Settings, may_create: bool) -> Result<Cluster> {
        let engine = Arc::new(Engine {
            connection: Connection::new(address, settings)?,
            layout: Layout::new(address.prefix(), settings).into(),
            holder: fastrand::u64(..),
            looked: Mutex::default(),
            keeping_up: Mutex::default(),
        });
        engine.make_current(may_create).await?;
        engine.notice_losses().await?;
        Ok(Cluster { upkeep: tokio::spawn(upkeep::run(engine.clone())), engine })
    }

    /// Brings the usage and capacity indexes up to date now, as it otherwise does every few seconds.
    pub async fn keep_up(&self) -> Result<()> {
        self.engine.keep_up().await
    }

    /// Unlike dropping it, this cuts no upkeep short, so the next gateway need not wait for the lease to end.
    pub async fn close(self) {
        let _between_passes = self.engine.keeping_up.lock().await;
        self.upkeep.abort();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.upkeep.abort();
    }
}

impl Engine {
    fn note_change(&self) -> Write {
        self.record(Kind::Engine, CHANGED, Some(String::new()), When::Always)
    }

    async fn note_damage(&self, found: &[Damage]) -> Result<()> {
        let records = found.iter().flat_map(Damage::records);
        let writes =
            records.map(|(shelf, key, json)| self.record(Kind::RecordTable(shelf), key, Some(json), When::Always));
        self.connection.write(&Vec::from_iter(writes)).await.map(drop)
    }

    async fn renew_view(&self, is_forced: bool) -> Result<Arc<IndexSnapshot>> {
        let mut looked = self.looked.lock().await;
        if let Some((_, view)) = looked.view.as_ref().filter(|(at, _)| !is_forced && at.elapsed() < VIEW_LIFE) {
            return view.clone();
        }
        let view = self.look(&mut looked).await;
        looked.view.insert((Instant::now(), view)).1.clone()
    }

    /// Heartbeats are written after their jobs. So the rows are refreshed after the heartbeats have been read.
    async fn look(&self, looked: &mut Looked) -> Result<Arc<IndexSnapshot>> {
        let (versions, reports) = tokio::try_join!(self.versions(), self.reports())?;
        let change = self.read(Kind::Engine, CHANGED).await?.map(|(seen, _)| seen);
        if change != looked.change {
            self.connection.refresh(&self.layout.rows).await?;
            (looked.change, looked.generation) = (change, looked.generation + 1);
        }
        Ok(IndexSnapshot {
            generation: looked.generation,
            is_complete: versions.rewriting.is_none(),
            schedulers: reports,
        }
        .into())
    }
}

#[async_trait]
impl JobStore for Cluster {
    async fn ingest(&self, Delivery { origin, import, batch }: Delivery) -> Result<Receipt> {
        let (engine, supplier) = (&self.engine, import.map(|import| import.id));
        let name = supplier.as_deref().unwrap_or_default();
        engine.versions().await?;
        let receipt = engine.merge_jobs(&origin, &supplier, batch.jobs).await?;
        engine.save_readings(&origin, name, &batch.capacity).await?;
        engine.save_analyses(&origin, name, &batch.analyses).await?;
        for heartbeat in &batch.heartbeats {
            engine.save_heartbeat(&origin, name, heartbeat).await?;
        }
        Ok(receipt)
    }

    async fn refresh(&self) -> Result<()> {
        self.engine.renew_view(true).await.map(drop)
    }

    async fn withdraw(&self, origin: &str, supplier: &Provenance) -> Result<u64> {
        self.engine.versions().await?;
        let touched = self.engine.withdraw_jobs(origin, supplier).await?;
        self.engine.remove_reports(origin, |known| known == supplier).await?;
        if let Some(import) = supplier {
            let terms = [json!({ "term": { "origin": origin } }), json!({ "term": { "supplier": import } })];
            self.engine.remove_readings(&json!({ "bool": { "filter": terms } })).await?;
        }
        Ok(touched)
    }

    async fn remove_reports(&self, name: &str) -> Result<()> {
        self.engine.remove_reports(name, |_| true).await?;
        let terms = ["origin", "site"].map(|field| json!({ "term": { field: name } }));
        self.engine.remove_readings(&json!({ "bool": { "should": terms } })).await
    }

    async fn documents_by_id(&self, ids: Vec<JobId>) -> Result<Vec<(JobId, Document)>> {
        self.engine.documents(&ids).await
    }

    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt> {
        self.engine.versions().await?;
        self.engine.change(&ids, &edit).await
    }

    async fn export(&self, part: Part, after: Option<String>) -> Result<Export> {
        match part {
            Part::Jobs => self.engine.export_jobs(after.as_deref()).await,
            Part::Capacity => self.engine.export_readings(after.as_deref()).await,
            Part::Reports => self.engine.export_reports().await,
        }
    }
}

#[async_trait]
impl Store for Cluster {
    /// A cluster checks its own files, and an index that it has lost is filled again when the store is opened.
    async fn verify(&self) -> Result<IntegrityReport> {
        Ok(IntegrityReport::default())
    }

    fn is_remote(&self) -> bool {
        true
    }

    /// The hourly usage index has people's names too.
    async fn scrub(&self) -> Result<bool> {
        self.engine.await_upkeep().await.map(|()| false)
    }
}

#[async_trait]
impl JobQueries for Cluster {
    async fn snapshot(&self) -> Result<Arc<IndexSnapshot>> {
        self.engine.renew_view(false).await
    }

    async fn page(&self, scope: &Scope, mut request: PageRequest) -> Result<Page> {
        request.filter = scope.restrict(request.filter);
        validation::check_page(&request)?;
        self.engine.page(&request).await
    }

    async fn aggregate_up_to(&self, max_groups: usize, scope: &Scope, mut request: Aggregation) -> Result<Vec<Bucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_aggregation(&request)?;
        self.engine.aggregate(&request, max_groups).await
    }

    async fn usage_up_to(
        &self,
        max_groups: usize,
        scope: &Scope,
        mut request: UsageRequest,
    ) -> Result<Vec<UsageBucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_usage(&request)?;
        self.engine.usage(&request, max_groups).await
    }

    async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.engine.capacity(range).await
    }

    async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.engine.latest_capacity(range).await
    }

    async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        self.engine.match_classes(origin, scheduler).await
    }
}

#[async_trait]
impl SeriesStore for Cluster {
    async fn series_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>> {
        self.engine.series_at(&keys).await
    }

    async fn series_within(&self, keys: Range<String>, most: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.engine.series_within(keys, most).await
    }

    async fn change_series(&self, keys: Vec<String>, change: Change) -> Result<()> {
        self.engine.change_series(&keys, &change).await
    }
}

#[async_trait]
impl RecordStore for Cluster {
    async fn put(&self, shelf: RecordTable, key: &str, json: Option<String>) -> Result<()> {
        self.engine
            .connection
            .write(&[self.engine.record(Kind::RecordTable(shelf), key, json, When::Always)])
            .await
            .map(drop)
    }

    async fn swap(&self, shelf: RecordTable, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool> {
        self.engine.swap(Kind::RecordTable(shelf), key, expected, json).await
    }

    async fn get_many(&self, table: RecordTable, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        self.engine.read_many(Kind::RecordTable(table), &keys).await
    }

    async fn list_prefixed(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        self.engine.records(Kind::RecordTable(table), prefix).await
    }
}
