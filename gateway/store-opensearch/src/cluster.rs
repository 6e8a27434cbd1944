//! [`Cluster`], which implements the store's traits with the methods of [`Engine`].

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, MatchClass};
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::field::Row;
use gridscope_store::query::{Aggregation, Bucket, Filter, PageRequest, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::summaries::{Summaries, SummaryPass, SummaryStatus};
use gridscope_store::table::GroupTable;
use gridscope_store::{
    Change, Edit, ExportPage, ExportPart, IndexSnapshot, IntegrityReport, JobQueries, JobStore, Receipt, RecordStore,
    RecordTable, Result, SeriesStore, Store, validation,
};
use tokio::task::JoinHandle;

use crate::address::Address;
use crate::bulk::Condition;
use crate::engine::Engine;
use crate::maintenance;
use crate::settings::Settings;
use crate::state::RecordKind;

/// A cluster is slow to make groups, so even this few rows are read faster from summaries.
const MIN_RECENT_BLOCK_ROWS: u64 = 250;

/// A store in a search cluster.
pub struct Cluster {
    engine: Arc<Engine>,
    summaries: Summaries,
    maintenance_task: JoinHandle<()>,
}

impl Cluster {
    /// Opens the store at `address`. If there is no store and `may_create` is set, an empty store is created.
    pub async fn open(address: &Address, settings: &Settings, may_create: bool) -> Result<Cluster> {
        let engine = Arc::new(Engine::new(address, settings)?);
        engine.create_or_upgrade(may_create).await?;
        engine.detect_lost_indexes().await?;
        let maintenance_task = tokio::spawn(maintenance::run_forever(engine.clone()));
        let summaries = Summaries::default().with_min_recent_block_rows(MIN_RECENT_BLOCK_ROWS);
        Ok(Cluster { engine, summaries, maintenance_task })
    }

    /// Sets how many rows a block needs to get summaries. Tests use this to have summaries of few rows.
    pub fn with_min_block_rows(mut self, rows: u64) -> Self {
        self.summaries = Summaries::new(rows);
        self
    }

    /// Updates the usage and capacity indexes now. A background task otherwise does that every few seconds.
    pub async fn run_maintenance(&self) -> Result<()> {
        self.engine.maintain().await
    }

    /// Closes the store once the current maintenance pass has ended.
    ///
    /// Dropping the store can interrupt a pass, and the next gateway then has to wait for the lease to expire.
    pub async fn close(self) {
        let _guard = self.engine.maintenance_lock.lock().await;
        self.maintenance_task.abort();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.maintenance_task.abort();
    }
}

#[async_trait]
impl JobStore for Cluster {
    async fn ingest(&self, Delivery { origin, import, batch }: Delivery) -> Result<Receipt> {
        let provenance = import.map(|import| import.id);
        self.engine.check_versions().await?;
        let receipt = self.engine.merge_jobs(&origin, &provenance, batch.jobs).await?;
        self.engine.save_capacity(&origin, &provenance, &batch.capacity).await?;
        self.engine.save_analyses(&origin, &provenance, &batch.queue_analyses).await?;
        for heartbeat in &batch.heartbeats {
            self.engine.save_heartbeat(&origin, &provenance, heartbeat).await?;
        }
        Ok(receipt)
    }

    async fn refresh(&self) -> Result<()> {
        self.engine.fresh_snapshot().await?;
        Ok(())
    }

    async fn withdraw(&self, origin: &str, provenance: &Provenance) -> Result<u64> {
        self.engine.check_versions().await?;
        let affected_jobs = self.engine.withdraw_jobs(origin, provenance).await?;
        self.engine.remove_reports(origin, |stored| stored == provenance).await?;
        if let Some(import_id) = provenance {
            self.engine.remove_capacity_of_import(origin, import_id).await?;
        }
        Ok(affected_jobs)
    }

    async fn remove_reports(&self, name: &str) -> Result<()> {
        self.engine.remove_reports(name, |_| true).await?;
        self.engine.remove_capacity_of_origin_or_site(name).await
    }

    async fn documents_by_id(&self, ids: Vec<JobId>) -> Result<Vec<(JobId, Document)>> {
        self.engine.documents(&ids).await
    }

    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt> {
        self.engine.check_versions().await?;
        self.engine.edit_jobs(&ids, &edit).await
    }

    async fn export(&self, part: ExportPart, after: Option<String>) -> Result<ExportPage> {
        match part {
            ExportPart::Jobs => self.engine.export_jobs(after.as_deref()).await,
            ExportPart::Capacity => self.engine.export_capacity(after.as_deref()).await,
            ExportPart::Reports => self.engine.export_reports().await,
        }
    }
}

#[async_trait]
impl Store for Cluster {
    /// Finds nothing. A cluster checks its own files, and a lost index is refilled when the store is opened.
    async fn verify(&self) -> Result<IntegrityReport> {
        Ok(IntegrityReport::default())
    }

    async fn update_summaries(&self, pass: SummaryPass) -> Result<SummaryStatus> {
        // While the rows are being rewritten, their checksums would make all summaries seem outdated.
        if pass == SummaryPass::Step && !self.engine.cached_snapshot().await?.is_complete {
            return Ok(SummaryStatus::default());
        }
        self.engine.read(|reader| async move { self.summaries.update(&*reader, pass).await }).await
    }

    fn is_remote(&self) -> bool {
        true
    }

    /// Cannot overwrite the cluster's files, but updates the summaries and the hourly usage index, which also hold
    /// people's names.
    async fn scrub(&self) -> Result<bool> {
        self.refresh().await?;
        self.update_summaries(SummaryPass::RemoveOutdated).await?;
        self.engine.await_maintenance().await?;
        Ok(false)
    }
}

#[async_trait]
impl JobQueries for Cluster {
    async fn snapshot(&self) -> Result<Arc<IndexSnapshot>> {
        self.engine.cached_snapshot().await
    }

    async fn rows(&self, scope: &Scope, mut request: PageRequest) -> Result<Vec<Row>> {
        request.filter = scope.restrict(request.filter);
        validation::check_page(&request)?;
        self.engine.rows(&request).await
    }

    async fn count_tasks(&self, scope: &Scope, filter: Filter, limit: u64) -> Result<u64> {
        let filter = &scope.restrict(filter);
        validation::check_filter(filter)?;
        self.engine.read(|reader| async move { reader.count_tasks(filter, limit).await }).await
    }

    async fn aggregate_up_to(&self, max_groups: usize, scope: &Scope, mut request: Aggregation) -> Result<Vec<Bucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_aggregation(&request)?;
        let request = &request;
        self.engine
            .read(|reader| async move { self.summaries.aggregate(&*reader, max_groups, request.clone()).await })
            .await
    }

    async fn tabulate(&self, max_groups: usize, scope: &Scope, mut request: Aggregation) -> Result<GroupTable> {
        request.filter = scope.restrict(request.filter);
        validation::check_aggregation(&request)?;
        let request = &request;
        self.engine
            .read(|reader| async move { self.summaries.tabulate(&*reader, max_groups, request.clone()).await })
            .await
    }

    async fn usage_up_to(
        &self,
        max_groups: usize,
        scope: &Scope,
        mut request: UsageRequest,
    ) -> Result<Vec<UsageBucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_usage(&request)?;
        let request = &request;
        self.engine
            .read(|reader| async move { self.summaries.usage(&*reader, max_groups, request.clone()).await })
            .await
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

    async fn series_within(&self, keys: Range<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.engine.series_within(keys, limit).await
    }

    async fn change_series(&self, keys: Vec<String>, change: Change) -> Result<()> {
        self.engine.change_series(&keys, &change).await
    }
}

#[async_trait]
impl RecordStore for Cluster {
    async fn put(&self, table: RecordTable, key: &str, json: Option<String>) -> Result<()> {
        let write = self.engine.record_write(RecordKind::Table(table), key, json, Condition::Always);
        self.engine.connection.write(&[write]).await?;
        Ok(())
    }

    async fn swap(&self, table: RecordTable, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool> {
        self.engine.swap_record(RecordKind::Table(table), key, expected, json).await
    }

    async fn get_many(&self, table: RecordTable, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        self.engine.get_records(RecordKind::Table(table), &keys).await
    }

    async fn list_prefixed(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        self.engine.list_records(RecordKind::Table(table), prefix).await
    }
}
