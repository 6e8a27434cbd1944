//! The default engine: documents in SQLite, and their rows in a tantivy index.
//!
//! Only the [`database`] has to survive. The [`indexer`] follows it by sequence number, and builds the index anew
//! when that is lost, damaged or of another version.

mod aggregate;
mod columns;
mod database;
mod disk;
mod groups;
mod index;
mod indexer;
mod limits;
mod matching;
mod open_index;
mod page;
mod replaced;
mod rows;
mod subtotals;
mod unpacked;
mod usage;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, MatchClass};
use gridscope_schema::document::{Document, JobId, Provenance};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::columns::Snapshot;
use self::database::Database;
use self::disk::Disk;
use self::indexer::Indexer;
use self::limits::Limits;
use crate::query::{Aggregation, Bucket, Page, PageRequest, UsageBucket, UsageRequest};
use crate::scope::Scope;
use crate::{
    Change, DiskSpace, Edit, Export, IndexSnapshot, IntegrityReport, JobQueries, JobStore, Part, Receipt, RecordStore,
    RecordTable, Result, SeriesStore, Step, Store, StoreError, blocking, validation,
};

/// At once, however many cores there are.
const MAX_SEARCHES: usize = 16;

type Connection = Arc<Mutex<Database>>;

pub struct Embedded {
    writer: Connection,
    /// Lets look-ups go on during a write.
    reader: Connection,
    indexer: Indexer,
    /// Of the database, unless that is in memory.
    path: Option<PathBuf>,
    disk: Option<Disk>,
    searches: Arc<Semaphore>,
    checking_index: tokio::sync::Mutex<()>,
}

impl Embedded {
    /// Opens or creates the store in `folder`, which no other process may have open.
    pub fn open(folder: &Path) -> Result<Self> {
        let (path, index) = (folder.join(database::FILE), folder.join("index"));
        // SQLite would take it for a new one.
        if path.metadata().is_ok_and(|file| file.len() == 0) && index.exists() {
            return Err(StoreError::Unavailable(format!("{} has been emptied. {}", path.display(), database::RESTORE)));
        }
        // Even opening the database writes.
        Disk::of(folder).release_reserve_if_full()?;
        let connect = || Ok::<_, StoreError>(Arc::new(Mutex::new(Database::open(Some(&path))?)));
        let (writer, reader) = (connect()?, connect()?);
        let indexer = Indexer::start(Some(index), connect()?)?;
        Ok(Embedded::new(writer, reader, indexer, Some(folder)))
    }

    /// A store that touches no file.
    pub fn in_memory() -> Result<Self> {
        let only = Arc::new(Mutex::new(Database::open(None)?));
        Ok(Embedded::new(only.clone(), only.clone(), Indexer::start(None, only)?, None))
    }

    /// Only a few searches run at once, and each stops when its caller no longer waits for it.
    async fn search<T: Send + 'static>(
        &self,
        max_groups: usize,
        search: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.searches.clone().acquire_owned().await;
        let (mut snapshot, generation) = self.indexer.snapshot();
        let (limits, _waiting) = Limits::new(max_groups);
        snapshot.limits = limits;
        let index = snapshot.searcher.index().clone();
        let search = move || {
            let _permit = permit;
            search(&snapshot)
        };
        let problem = match blocking(search).await {
            Err(StoreError::Unavailable(problem) | StoreError::Damaged(problem)) => problem,
            other => return other,
        };
        // A search can also fail or panic by a fault of its own, so only the checksums condemn the index.
        let _alone = self.checking_index.lock().await;
        let Some(damage) = blocking(move || Ok(index::damage(&index))).await? else {
            tracing::error!(problem, "a search has failed, although the index is whole");
            return Err(StoreError::Unavailable(format!("a search has failed: {problem}")));
        };
        self.indexer.rebuild(Some(generation), &damage);
        Err(StoreError::Unavailable("its index was damaged, and is being built again: ask again".into()))
    }

    fn new(writer: Connection, reader: Connection, indexer: Indexer, folder: Option<&Path>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Embedded {
            writer,
            reader,
            indexer,
            path: folder.map(|folder| folder.join(database::FILE)),
            disk: folder.map(Disk::of),
            searches: Semaphore::new((2 * cores).clamp(4, MAX_SEARCHES)).into(),
            checking_index: tokio::sync::Mutex::default(),
        }
    }
}

async fn with<T: Send + 'static>(
    connection: &Connection,
    work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
) -> Result<T> {
    let connection = connection.clone();
    blocking(move || work(&mut connection.lock())).await
}

#[async_trait]
impl JobStore for Embedded {
    async fn ingest(&self, delivery: Delivery) -> Result<Receipt> {
        self.disk.iter().try_for_each(Disk::keep_reserve)?;
        let wake = self.indexer.waker();
        with(&self.writer, move |database| database.ingest(delivery).inspect(|_| wake())).await
    }

    async fn refresh(&self) -> Result<()> {
        self.indexer.refresh().await
    }

    async fn withdraw(&self, origin: &str, supplier: &Provenance) -> Result<u64> {
        let (origin, supplier, wake) = (origin.to_owned(), supplier.clone(), self.indexer.waker());
        with(&self.writer, move |database| database.withdraw(&origin, &supplier).inspect(|_| wake())).await
    }

    async fn remove_reports(&self, name: &str) -> Result<()> {
        let (name, wake) = (name.to_owned(), self.indexer.waker());
        with(&self.writer, move |database| database.remove_reports(&name).inspect(|()| wake())).await
    }

    async fn documents_by_id(&self, ids: Vec<JobId>) -> Result<Vec<(JobId, Document)>> {
        let read = move |database: &mut Database| {
            let find = |id| Ok(database.document(id)?.map(|document| (id, document)));
            ids.into_iter().map(find).filter_map(Result::transpose).collect()
        };
        with(&self.reader, read).await
    }

    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt> {
        let wake = self.indexer.waker();
        with(&self.writer, move |database| database.edit(&ids, &edit).inspect(|_| wake())).await
    }

    async fn export(&self, part: Part, after: Option<String>) -> Result<Export> {
        with(&self.reader, move |database| database.export(part, after.as_deref())).await
    }
}

#[async_trait]
impl Store for Embedded {
    async fn verify(&self) -> Result<IntegrityReport> {
        let (mut verified, Some(path)) = (IntegrityReport::default(), self.path.clone()) else {
            return Ok(IntegrityReport::default());
        };
        let damage = blocking(move || Ok(Database::open(Some(&path))?.damage())).await?;
        verified.damaged = damage.iter().map(|problem| format!("store.sqlite: {problem}")).collect();
        if !verified.damaged.is_empty() {
            verified.damaged.push(database::RESTORE.into());
            return Ok(verified);
        }
        with(&self.writer, |database| database.remove_damaged_reports()).await?;
        let searcher = self.indexer.snapshot().0.searcher;
        if let Some(problem) = blocking(move || Ok(index::damage(searcher.index()))).await? {
            self.indexer.rebuild(None, &problem);
            verified.repaired.push(format!("the index was damaged, and has been built again: {problem}"));
        } else if self.indexer.take_start_over() {
            verified
                .repaired
                .push("the index was lost, damaged or of another version, and has been built again".into());
        }
        self.indexer.refresh().await.map(|()| verified)
    }

    async fn disk_space(&self) -> Result<Option<DiskSpace>> {
        self.disk.as_ref().map(Disk::space).transpose()
    }

    async fn release_reserved_space(&self) -> Result<()> {
        self.disk.iter().try_for_each(Disk::release_reserve_if_full)
    }

    async fn shrink(&self) -> Result<()> {
        with(&self.writer, |database| database.shrink()).await
    }

    async fn scrub(&self) -> Result<bool> {
        self.indexer.refresh().await?;
        self.indexer.purge().await?;
        with(&self.writer, |database| database.compact()).await.map(|()| true)
    }
}

#[async_trait]
impl JobQueries for Embedded {
    async fn snapshot(&self) -> Result<Arc<IndexSnapshot>> {
        Ok(self.indexer.view())
    }

    async fn page(&self, scope: &Scope, mut request: PageRequest) -> Result<Page> {
        request.filter = scope.restrict(request.filter);
        validation::check_page(&request)?;
        self.search(0, move |snapshot| page::page(snapshot, &request)).await
    }

    async fn aggregate_up_to(&self, max_groups: usize, scope: &Scope, mut request: Aggregation) -> Result<Vec<Bucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_aggregation(&request)?;
        self.search(max_groups, move |snapshot| aggregate::aggregate(snapshot, &request)).await
    }

    async fn usage_up_to(
        &self,
        max_groups: usize,
        scope: &Scope,
        mut request: UsageRequest,
    ) -> Result<Vec<UsageBucket>> {
        request.filter = scope.restrict(request.filter);
        validation::check_usage(&request)?;
        self.search(max_groups, move |snapshot| usage::usage(snapshot, &request)).await
    }

    async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        with(&self.reader, move |database| database.capacity(range, false)).await
    }

    async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        with(&self.reader, move |database| database.capacity(range, true)).await
    }

    async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        let (origin, scheduler) = (origin.to_owned(), scheduler.to_owned());
        with(&self.reader, move |database| database.match_classes(&origin, &scheduler)).await
    }
}

#[async_trait]
impl SeriesStore for Embedded {
    async fn series_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>> {
        with(&self.reader, move |database| keys.iter().map(|key| database.series_at(key)).collect()).await
    }

    async fn series_within(&self, keys: Range<String>, most: usize) -> Result<Vec<(String, Vec<u8>)>> {
        with(&self.reader, move |database| database.series_within(keys, most)).await
    }

    async fn change_series(&self, keys: Vec<String>, change: Change) -> Result<()> {
        self.change_series_in_order(vec![(keys, change)]).await
    }

    async fn change_series_in_order(&self, steps: Vec<Step>) -> Result<()> {
        if steps.iter().all(|(keys, _)| keys.is_empty()) {
            return Ok(());
        }
        with(&self.writer, move |database| database.change_series(&steps)).await
    }
}

#[async_trait]
impl RecordStore for Embedded {
    async fn put(&self, shelf: RecordTable, key: &str, json: Option<String>) -> Result<()> {
        let key = key.to_owned();
        with(&self.writer, move |database| database.put(shelf, &key, json.as_deref())).await
    }

    async fn swap(&self, shelf: RecordTable, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool> {
        let (key, expected) = (key.to_owned(), expected.map(String::from));
        let swap = move |database: &mut Database| match database.get(shelf, &key)? == expected {
            true => database.put(shelf, &key, json.as_deref()).map(|()| true),
            false => Ok(false),
        };
        with(&self.writer, swap).await
    }

    async fn get_many(&self, table: RecordTable, keys: Vec<String>) -> Result<Vec<Option<String>>> {
        with(&self.reader, move |database| keys.iter().map(|key| database.get(table, key)).collect()).await
    }

    async fn list_prefixed(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>> {
        let prefix = prefix.to_owned();
        with(&self.reader, move |database| database.list(table, &prefix)).await
    }
}

macro_rules! unavailable_from {
    ($($source:ty),*) => {$(
        impl From<$source> for StoreError {
            fn from(error: $source) -> Self {
                StoreError::Unavailable(error.to_string())
            }
        }
    )*};
}

unavailable_from!(tantivy::TantivyError, std::io::Error);
