//! Facts about the store as a whole that every request needs, cached for a short time.
//!
//! The caches expire because another gateway on the same cluster can change these facts.

use std::sync::Arc;
use std::time::Duration;

use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Table;
use gridscope_store::query::Filter;
use gridscope_store::renames::Renames;
use gridscope_store::scope::Scope;
use gridscope_store::{RecordTable, Result, Store, StoreError, deletion_log, group_type};
use moka::future::Cache;

use crate::erased::ErasedPeople;

/// How long another gateway can take to see a rename.
pub const RENAMES_TTL: Duration = Duration::from_secs(2);
/// How long another gateway can take to see an expiry, an erasure, a new agent or a new scheduler.
pub const METADATA_TTL: Duration = Duration::from_secs(60);
const WARNINGS_TTL: Duration = Duration::from_secs(5);

/// What has been deleted on purpose.
#[derive(Default)]
pub struct Deletions {
    /// Jobs that ended before this time may have expired.
    pub jobs_expired_before: Option<UnixSeconds>,
    /// The usage of jobs that ended before this time may have expired.
    pub usage_expired_before: Option<UnixSeconds>,
    pub(crate) erased: ErasedPeople,
}

/// Problems with the stored data.
#[derive(Default)]
pub struct Warnings {
    /// The number of stored values that have been found damaged since the last `gridscope check`.
    pub damaged_records: usize,
    pub duplicates: Vec<DuplicateJobs>,
}

/// The jobs of one scheduler that `origin` reports, and that count under another origin.
pub struct DuplicateJobs {
    pub origin: String,
    pub scheduler: String,
    counted_under: String,
    jobs: u64,
}

impl DuplicateJobs {
    pub fn message(&self) -> String {
        let DuplicateJobs { origin, counted_under, jobs, .. } = self;
        format!(
            "{} of {origin} count under {counted_under}, which reports them too. If the two are one site, \
             `gridscope rename {counted_under} {origin} --merge` makes them one",
            counted(*jobs, "job")
        )
    }
}

group_type! {
    struct DuplicateCount<'a> {
        by { origin: &'a str = Origin, scheduler: &'a str = Scheduler, counted_under: &'a str = DuplicateOf }
    }
}

pub struct Metadata {
    store: Arc<dyn Store>,
    renames: Cache<(), Arc<Renames>>,
    deletions: Cache<(), Arc<Deletions>>,
    warnings: Cache<(), Arc<Warnings>>,
}

impl Metadata {
    pub(crate) fn new(store: Arc<dyn Store>) -> Metadata {
        Metadata {
            store,
            renames: Cache::builder().time_to_live(RENAMES_TTL).build(),
            deletions: Cache::builder().time_to_live(METADATA_TTL).build(),
            warnings: Cache::builder().time_to_live(WARNINGS_TTL).build(),
        }
    }

    pub async fn renames(&self) -> Result<Arc<Renames>> {
        let read = async { Renames::read(&*self.store).await.map(Arc::new) };
        Ok(self.renames.try_get_with((), read).await?)
    }

    pub async fn deletions(&self) -> Result<Arc<Deletions>> {
        let store = &*self.store;
        let read = async {
            Ok::<_, StoreError>(Arc::new(Deletions {
                jobs_expired_before: deletion_log::until(store, deletion_log::JOBS).await?,
                usage_expired_before: deletion_log::until(store, deletion_log::USAGE).await?,
                erased: ErasedPeople::read(store).await?,
            }))
        };
        Ok(self.deletions.try_get_with((), read).await?)
    }

    pub async fn warnings(&self) -> Result<Arc<Warnings>> {
        Ok(self.warnings.try_get_with((), self.read_warnings()).await?)
    }

    async fn read_warnings(&self) -> Result<Arc<Warnings>> {
        let query = DuplicateCount::query(Filter::in_table(Table::Duplicates));
        let groups = query.run(&*self.store, &Scope::everything()).await?;
        let renames = self.renames().await?;
        let duplicates = groups
            .iter()
            // Skips an event log's copy of a job within one origin, and a job that expired before its origin was renamed
            // and was then sent again.
            .filter(|group| renames.current(group.counted_under) != group.origin)
            .map(|group| DuplicateJobs {
                origin: group.origin.into(),
                scheduler: group.scheduler.into(),
                counted_under: group.counted_under.into(),
                jobs: group.count,
            })
            .collect();
        let damaged_records = self.store.list(RecordTable::Damage).await?.len();
        Ok(Arc::new(Warnings { damaged_records, duplicates }))
    }

    pub(crate) async fn invalidate_renames(&self) {
        self.renames.invalidate(&()).await;
    }

    pub(crate) async fn invalidate_deletions(&self) {
        self.deletions.invalidate(&()).await;
    }

    pub(crate) async fn invalidate_warnings(&self) {
        self.warnings.invalidate(&()).await;
    }
}
