//! The default engine: documents in SQLite, and their rows in a tantivy index.
//!
//! Only the [`database`] has to survive a crash. The [`indexer`] follows the database by sequence number, and rebuilds
//! the index when it is lost, damaged or of another version. Queries of rows start in [`searcher`].

mod aggregate;
mod checksums;
mod columns;
mod connection_queue;
mod database;
mod delete_query;
mod disk;
mod distinct;
mod fold_worker;
mod grouping;
mod index;
mod index_directory;
mod index_worker;
mod indexer;
mod limits;
mod matching;
mod merge_policy;
mod open_index;
mod page;
mod reader;
mod row_set;
mod searcher;
mod segments;
mod unpacked;
mod usage;
mod writer;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, MatchClass};
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::field::Row;
use tokio::sync::Semaphore;

use self::connection_queue::ConnectionQueue;
use self::database::{Database, RESTORE_ADVICE, SharedDatabase};
use self::disk::Disk;
use self::fold_worker::{FoldWorker, Folds};
use self::indexer::Indexer;
use self::reader::Reader;
use self::writer::Writer;
use crate::error::{Result, StoreError, blocking};
use crate::export::{ExportPage, ExportPart};
use crate::jobs::{Edit, JobQueries, JobStore, Receipt};
use crate::query::{Aggregation, Bucket, Filter, PageRequest, UsageBucket, UsageRequest};
use crate::record_table::{RecordStore, RecordTable};
use crate::scope::Scope;
use crate::series::{Change, SeriesStore, Step};
use crate::snapshot::IndexSnapshot;
use crate::store::{DiskSpace, IntegrityReport, Store};
use crate::summaries::{Summaries, SummaryPass, SummaryStatus};
use crate::table::GroupTable;
use crate::validation;

// Within these limits, two searches may run for each core.
const MIN_SEARCH_CONCURRENCY: usize = 4;
const MAX_SEARCH_CONCURRENCY: usize = 16;

/// A store in one folder, or in memory.
pub struct Embedded {
    writer: Writer,
    /// A second connection, so that reads do not wait for a write.
    reader: ConnectionQueue,
    indexer: Indexer,
    folds: Folds,
    /// A store in memory needs none.
    fold_worker: Option<FoldWorker>,
    summaries: Summaries,
    /// This and `disk` are `None` for a store in memory.
    database_path: Option<PathBuf>,
    disk: Option<Disk>,
    search_permits: Arc<Semaphore>,
    /// Held while the index's checksums are verified after a failed search.
    checksum_lock: tokio::sync::Mutex<()>,
}

impl Embedded {
    /// Opens or creates the store in `folder`, which no other process may have open.
    pub fn open(folder: &Path) -> Result<Self> {
        let database_path = folder.join(database::FILE_NAME);
        let index_folder = folder.join("index");
        // SQLite would treat a file that was truncated to nothing as a new database.
        if database_path.metadata().is_ok_and(|metadata| metadata.len() == 0) && index_folder.exists() {
            let problem = format!("{} has been emptied. {RESTORE_ADVICE}", database_path.display());
            return Err(StoreError::Unavailable(problem));
        }
        // Even opening the database writes to the disk.
        Disk::new(folder).release_reserve_if_full()?;
        let connect = || Database::open(Some(&database_path)).map(Database::into_shared);
        let writer = connect()?;
        let reader = connect()?;
        let indexer = Indexer::start(Some(index_folder), connect()?)?;
        let mut store = Embedded::new(writer, reader, indexer, Some(folder));
        store.fold_worker = Some(FoldWorker::start(store.folds.clone())?);
        Ok(store)
    }

    /// Creates a store that touches no file.
    pub fn in_memory() -> Result<Self> {
        let database = Database::open(None)?.into_shared();
        let indexer = Indexer::start(None, database.clone())?;
        Ok(Embedded::new(database.clone(), database, indexer, None))
    }

    fn new(writer: SharedDatabase, reader: SharedDatabase, indexer: Indexer, folder: Option<&Path>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let search_concurrency = (2 * cores).clamp(MIN_SEARCH_CONCURRENCY, MAX_SEARCH_CONCURRENCY);
        Embedded {
            folds: Folds::new(writer.clone()),
            fold_worker: None,
            writer: Writer::new(writer),
            reader: ConnectionQueue::new(reader),
            indexer,
            summaries: Summaries::default(),
            database_path: folder.map(|folder| folder.join(database::FILE_NAME)),
            disk: folder.map(Disk::new),
            search_permits: Semaphore::new(search_concurrency).into(),
            checksum_lock: tokio::sync::Mutex::default(),
        }
    }

    /// Sets how many rows a block needs to get summaries. Tests use this to have summaries of few rows.
    pub fn with_min_block_rows(mut self, rows: u64) -> Self {
        self.summaries = Summaries::new(rows);
        self
    }

    /// Ends the current turn of recent changes, as a background thread does every few minutes. This is for tests.
    pub async fn fold_changes(&self) -> Result<()> {
        let folds = self.folds.clone();
        blocking(move || folds.run(false)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reader.run(move |database| database.read(work)).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.write(work, || {}).await
    }

    /// Runs a write that the indexer must learn of.
    async fn write_and_index<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer.write(work, self.indexer.change_notifier()).await
    }

    /// Runs work on the whole file, outside any transaction.
    async fn maintain(&self, work: fn(&Database) -> Result<()>) -> Result<()> {
        self.writer.connection.run(move |database| work(database)).await
    }
}

#[async_trait]
impl JobStore for Embedded {
    async fn ingest(&self, delivery: Delivery) -> Result<Receipt> {
        if let Some(disk) = &self.disk {
            disk.ensure_reserve()?;
        }
        self.write_and_index(move |database| database.ingest(delivery)).await
    }

    async fn refresh(&self) -> Result<()> {
        self.indexer.refresh().await
    }

    async fn withdraw(&self, origin: &str, provenance: &Provenance) -> Result<u64> {
        let source = Arc::new((origin.to_owned(), provenance.clone()));
        // A document that loses all its facts stays as an empty document, from which the indexer learns of the loss.
        let withdraw: Edit = {
            let provenance = provenance.clone();
            Arc::new(move |_, document| document.withdraw(&provenance))
        };
        let mut job_count = 0;
        let mut after = Some(0);
        // Each step is a short transaction, so that other writes go on between the steps.
        while let Some(number) = after {
            let source = source.clone();
            let find = move |database: &mut Database| database.find_withdrawn(&source.0, &source.1, number);
            let step = self.read(find).await?;
            if !step.ids.is_empty() {
                self.edit(step.ids, withdraw.clone()).await?;
            }
            job_count += step.job_count;
            after = step.last_number;
        }
        self.write_and_index(move |database| database.withdraw_reports(&source.0, &source.1)).await?;
        Ok(job_count)
    }

    async fn remove_reports(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.write_and_index(move |database| database.remove_reports(&name)).await
    }

    async fn documents_by_id(&self, ids: Vec<JobId>) -> Result<Vec<(JobId, Document)>> {
        self.read(move |database| {
            let mut documents = Vec::new();
            for id in ids {
                if let Some(document) = database.document(id)? {
                    documents.push((id, document));
                }
            }
            Ok(documents)
        })
        .await
    }

    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt> {
        self.write_and_index(move |database| database.edit(&ids, &edit)).await
    }

    async fn export(&self, part: ExportPart, after: Option<String>) -> Result<ExportPage> {
        self.read(move |database| database.export(part, after.as_deref())).await
    }
}

#[async_trait]
impl Store for Embedded {
    async fn verify(&self) -> Result<IntegrityReport> {
        let mut report = IntegrityReport::default();
        let Some(path) = self.database_path.clone() else { return Ok(report) };
        let problems = blocking(move || Ok(Database::open(Some(&path))?.check_integrity())).await?;
        if !problems.is_empty() {
            report.damaged = problems.iter().map(|problem| format!("store.sqlite: {problem}")).collect();
            report.damaged.push(RESTORE_ADVICE.into());
            return Ok(report);
        }
        self.write(|database| database.remove_damaged_reports()).await?;

        let (searcher, _) = self.indexer.searcher();
        if let Some(problem) = blocking(move || Ok(index::find_damage(searcher.index()))).await? {
            self.indexer.rebuild(None, &problem);
            report.repaired.push(format!("the index was damaged, and has been built again: {problem}"));
        } else if self.indexer.take_rebuilt_at_start() {
            report.repaired.push("the index was lost, damaged or of another version, and has been built again".into());
        }
        self.indexer.refresh().await?;
        Ok(report)
    }

    async fn update_summaries(&self, pass: SummaryPass) -> Result<SummaryStatus> {
        // While the index is being rebuilt, its checksums would make all summaries seem outdated.
        if pass == SummaryPass::Step && !self.indexer.snapshot().is_complete {
            return Ok(SummaryStatus::default());
        }
        self.summaries.update(&Reader::new(self), pass).await
    }

    async fn disk_space(&self) -> Result<Option<DiskSpace>> {
        self.disk.as_ref().map(Disk::space).transpose()
    }

    async fn release_reserved_space(&self) -> Result<()> {
        match &self.disk {
            Some(disk) => disk.release_reserve_if_full(),
            None => Ok(()),
        }
    }

    async fn shrink(&self) -> Result<()> {
        self.maintain(Database::shrink).await
    }

    async fn scrub(&self) -> Result<bool> {
        self.indexer.refresh().await?;
        self.update_summaries(SummaryPass::RemoveOutdated).await?;
        self.indexer.purge_deleted_rows().await?;
        let folds = self.folds.clone();
        blocking(move || folds.run_fully()).await?;
        self.maintain(Database::compact).await?;
        Ok(true)
    }
}

#[async_trait]
impl JobQueries for Embedded {
    async fn snapshot(&self) -> Result<Arc<IndexSnapshot>> {
        Ok(self.indexer.snapshot())
    }

    async fn rows(&self, scope: &Scope, mut request: PageRequest) -> Result<Vec<Row>> {
        request.filter = scope.restrict(request.filter);
        validation::check_page(&request)?;
        Reader::new(self).search(0, move |searcher| searcher.rows(&request)).await
    }

    async fn count_tasks(&self, scope: &Scope, filter: Filter, limit: u64) -> Result<u64> {
        let filter = scope.restrict(filter);
        validation::check_filter(&filter)?;
        Reader::new(self).search(0, move |searcher| searcher.count_tasks(&filter, limit)).await
    }

    async fn aggregate_up_to(&self, max_groups: usize, scope: &Scope, mut request: Aggregation) -> Result<Vec<Bucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_aggregation(&request)?;
        self.summaries.aggregate(&Reader::new(self), max_groups, request).await
    }

    async fn tabulate(&self, max_groups: usize, scope: &Scope, mut request: Aggregation) -> Result<GroupTable> {
        request.filter = scope.restrict(request.filter);
        validation::check_aggregation(&request)?;
        self.summaries.tabulate(&Reader::new(self), max_groups, request).await
    }

    async fn usage_up_to(
        &self,
        max_groups: usize,
        scope: &Scope,
        mut request: UsageRequest,
    ) -> Result<Vec<UsageBucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_usage(&request)?;
        self.summaries.usage(&Reader::new(self), max_groups, request).await
    }

    async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.read(move |database| database.capacity(range)).await
    }

    async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.read(move |database| database.latest_capacity(range)).await
    }

    async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        let origin = origin.to_owned();
        let scheduler = scheduler.to_owned();
        self.read(move |database| database.match_classes(&origin, &scheduler)).await
    }
}

#[async_trait]
impl SeriesStore for Embedded {
    async fn series_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(move |database| keys.iter().map(|key| database.series_at(key)).collect()).await
    }

    async fn series_within(&self, keys: Range<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.read(move |database| database.series_within(keys, limit)).await
    }

    async fn change_series(&self, keys: Vec<String>, change: Change) -> Result<()> {
        self.change_series_in_order(vec![(keys, change)]).await
    }

    async fn change_series_in_order(&self, steps: Vec<Step>) -> Result<()> {
        if steps.iter().all(|(keys, _)| keys.is_empty()) {
            return Ok(());
        }
        self.write(move |database| database.change_series(&steps)).await
    }
}

#[async_trait]
impl RecordStore for Embedded {
    async fn put(&self, table: RecordTable, key: &str, json: Option<String>) -> Result<()> {
        let key = key.to_owned();
        self.write(move |database| database.put_record(table, &key, json.as_deref())).await
    }

    async fn swap(&self, table: RecordTable, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool> {
        let key = key.to_owned();
        let expected = expected.map(String::from);
        self.write(move |database| {
            if database.get_record(table, &key)? != expected {
                return Ok(false);
            }
            database.put_record(table, &key, json.as_deref())?;
            Ok(true)
        })
        .await
    }

    async fn get_many(&self, table: RecordTable, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        let read = move |database: &mut Database| keys.iter().map(|key| database.get_record(table, key)).collect();
        self.read(read).await
    }

    async fn list_prefixed(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        let prefix = prefix.to_owned();
        self.read(move |database| database.list_records(table, &prefix)).await
    }
}

impl From<tantivy::TantivyError> for StoreError {
    fn from(error: tantivy::TantivyError) -> Self {
        StoreError::Unavailable(error.to_string())
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        StoreError::Unavailable(error.to_string())
    }
}
