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
use gridscope_schema::document::{Document, JobId, Supplier};
use gridscope_schema::query::{Aggregation, Bucket, Page, PageRequest, UsageBucket, UsageRequest};
use gridscope_schema::scope::Scope;
use parking_lot::Mutex;

use self::columns::Snapshot;
use self::database::Database;
use self::indexer::Indexer;
use crate::{
    Change, DiskSpace, Edit, Export, Part, Receipt, Result, Shelf, Step, Store, StoreError, Verified, View, blocking,
    rules,
};

type Connection = Arc<Mutex<Database>>;

pub struct Embedded {
    writer: Connection,
    /// Lets look-ups go on during a write.
    reader: Connection,
    indexer: Indexer,
    /// Of the database, unless that is in memory.
    path: Option<PathBuf>,
}

impl Embedded {
    /// Opens or creates the store in `folder`, which no other process may have open.
    pub fn open(folder: &Path) -> Result<Self> {
        let (path, index) = (folder.join(database::FILE), folder.join("index"));
        // SQLite would take it for a new one.
        if path.metadata().is_ok_and(|file| file.len() == 0) && index.exists() {
            return Err(StoreError::Unavailable(format!("{} has been emptied. {}", path.display(), database::RESTORE)));
        }
        let connect = || Ok::<_, StoreError>(Arc::new(Mutex::new(Database::open(Some(&path))?)));
        let (writer, reader) = (connect()?, connect()?);
        let indexer = Indexer::start(Some(index), connect()?)?;
        Ok(Embedded { writer, reader, indexer, path: Some(path) })
    }

    /// A store that touches no file.
    pub fn in_memory() -> Result<Self> {
        let only = Arc::new(Mutex::new(Database::open(None)?));
        Ok(Embedded { writer: only.clone(), reader: only.clone(), indexer: Indexer::start(None, only)?, path: None })
    }

    async fn search<T: Send + 'static>(
        &self,
        search: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (snapshot, generation) = self.indexer.snapshot();
        let result = blocking(move || search(&snapshot)).await;
        let Err(StoreError::Unavailable(problem)) = &result else { return result };
        self.indexer.rebuild(Some(generation), problem);
        Err(StoreError::Unavailable("its index was damaged, and is being built again: ask again".into()))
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
impl Store for Embedded {
    async fn ingest(&self, delivery: Delivery) -> Result<Receipt> {
        let wake = self.indexer.waker();
        with(&self.writer, move |database| database.ingest(delivery).inspect(|_| wake())).await
    }

    async fn refresh(&self) -> Result<()> {
        self.indexer.refresh().await
    }

    async fn withdraw(&self, origin: &str, supplier: &Supplier) -> Result<u64> {
        let (origin, supplier, wake) = (origin.to_owned(), supplier.clone(), self.indexer.waker());
        with(&self.writer, move |database| database.withdraw(&origin, &supplier).inspect(|_| wake())).await
    }

    async fn documents(&self, ids: Vec<JobId>) -> Result<Vec<Document>> {
        with(&self.reader, move |database| ids.into_iter().filter_map(|id| database.document(id).transpose()).collect())
            .await
    }

    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt> {
        let wake = self.indexer.waker();
        with(&self.writer, move |database| database.edit(&ids, &edit).inspect(|_| wake())).await
    }

    async fn verify(&self) -> Result<Verified> {
        let (mut verified, Some(path)) = (Verified::default(), self.path.clone()) else {
            return Ok(Verified::default());
        };
        let damage = blocking(move || Ok(Database::open(Some(&path))?.damage())).await?;
        verified.damaged = damage.iter().map(|problem| format!("store.sqlite: {problem}")).collect();
        if !verified.damaged.is_empty() {
            verified.damaged.push(database::RESTORE.into());
            return Ok(verified);
        }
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
        self.path.as_deref().map(disk::space).transpose()
    }

    async fn scrub(&self) -> Result<bool> {
        self.indexer.refresh().await?;
        self.indexer.purge().await?;
        with(&self.writer, |database| database.compact()).await.map(|()| true)
    }

    async fn export(&self, part: Part, after: Option<String>) -> Result<Export> {
        with(&self.reader, move |database| database.export(part, after.as_deref())).await
    }

    async fn view(&self) -> Result<Arc<View>> {
        Ok(self.indexer.view())
    }

    async fn page(&self, scope: &Scope, mut request: PageRequest) -> Result<Page> {
        request.filter = scope.restrict(request.filter);
        rules::check_page(&request)?;
        self.search(move |snapshot| page::page(snapshot, &request)).await
    }

    async fn aggregate(&self, scope: &Scope, mut request: Aggregation) -> Result<Vec<Bucket>> {
        request.filter = scope.restrict(request.filter);
        rules::check_aggregation(&request)?;
        self.search(move |snapshot| aggregate::aggregate(snapshot, &request)).await
    }

    async fn usage(&self, scope: &Scope, mut request: UsageRequest) -> Result<Vec<UsageBucket>> {
        request.filter = scope.restrict(request.filter);
        rules::check_usage(&request)?;
        self.search(move |snapshot| usage::usage(snapshot, &request)).await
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

    async fn put(&self, shelf: Shelf, key: &str, json: Option<String>) -> Result<()> {
        let key = key.to_owned();
        with(&self.writer, move |database| database.put(shelf, &key, json.as_deref())).await
    }

    async fn swap(&self, shelf: Shelf, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool> {
        let (key, expected) = (key.to_owned(), expected.map(String::from));
        let swap = move |database: &mut Database| match database.get(shelf, &key)? == expected {
            true => database.put(shelf, &key, json.as_deref()).map(|()| true),
            false => Ok(false),
        };
        with(&self.writer, swap).await
    }

    async fn get(&self, shelf: Shelf, key: &str) -> Result<Option<String>> {
        let key = key.to_owned();
        with(&self.reader, move |database| database.get(shelf, &key)).await
    }

    async fn list(&self, shelf: Shelf) -> Result<Vec<(String, String)>> {
        with(&self.reader, move |database| database.list(shelf)).await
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
