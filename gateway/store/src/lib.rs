//! One interface for every engine, and two engines.
//!
//! A store merges facts into documents, and answers questions about the rows derived from them. Every such question
//! carries the caller's [`Scope`].

pub mod cluster;
pub mod damage;
pub mod embedded;
mod export;
mod heartbeats;
pub mod indexes;
pub mod migration;
pub mod pilots;
pub mod query;
mod rules;
pub mod scope;
mod stays;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_runtime::clock::now;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, MatchClass};
use gridscope_schema::document::{Document, FormatError, JobId, Provenance};
use gridscope_schema::merge::Merge;
use gridscope_schema::time::Watermarks;

pub use self::export::{Export, Part, SeriesPage};
pub use self::heartbeats::Report;
use crate::query::{Aggregation, Bucket, MAX_GROUPS, Page, PageRequest, UsageBucket, UsageRequest};
use crate::scope::Scope;

/// One reading of a site's capacity is kept for each step of this length.
const CAPACITY_STEP_SECONDS: i64 = 300;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Asking again later may work.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The question itself is at fault.
    #[error("{0}")]
    Refused(String),
    /// One stored value is at fault.
    #[error("a stored record cannot be read: {0}")]
    Damaged(String),
}

impl StoreError {
    pub fn too_many_groups() -> Self {
        StoreError::Refused(format!(
            "the answer would have more than {MAX_GROUPS} groups: narrow the filter or the grouping"
        ))
    }
}

impl From<FormatError> for StoreError {
    fn from(error: FormatError) -> Self {
        StoreError::Damaged(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.to_string()))?
}

/// Gives the new value for a key in the series from the stored one. `None` is no value. It may be called again.
pub type Change = Arc<dyn Fn(&str, Option<&[u8]>) -> Result<Option<Vec<u8>>> + Send + Sync>;
/// Keys in the series, and what to do to each.
pub type Step = (Vec<String>, Change);

/// Changes one job's document, and says whether it is to be written and indexed anew. It may be called again.
pub type Edit = Arc<dyn Fn(JobId, &mut Document) -> bool + Send + Sync>;

/// Merges in copies of documents, each under its id.
pub async fn merge_documents(store: &dyn Store, documents: Vec<(JobId, Document)>) -> Result<Receipt> {
    let mut copies = BTreeMap::<JobId, Document>::new();
    documents.into_iter().for_each(|(id, document)| copies.entry(id).or_default().merge(document));
    let ids = copies.keys().copied().collect();
    let merge = move |id, document: &mut Document| {
        let before = document.clone();
        document.merge(copies[&id].clone());
        *document != before
    };
    store.edit(ids, Arc::new(merge)).await
}

/// Returns once the index has all that the store has. It fails while the index is being rebuilt.
pub async fn await_index(store: &dyn Store) -> Result<Arc<IndexSnapshot>> {
    store.refresh().await?;
    let view = store.view().await?;
    if !view.is_complete {
        return Err(StoreError::Unavailable("it is rebuilding its index: let a gateway finish that first".into()));
    }
    Ok(view)
}

/// Where to go on after this key in the series.
pub fn after(key: &str) -> String {
    format!("{key}\u{1}")
}

/// What a delivery did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Receipt {
    /// Jobs that the store had not seen.
    pub new_jobs: u64,
    /// Managers, which are not work, count here even when new.
    pub changed_jobs: u64,
    /// Jobs that another origin has too.
    pub duplicate_jobs: u64,
}

impl Receipt {
    /// For one document that has changed.
    fn of(was_empty: bool, document: &Document) -> Receipt {
        let is_new = was_empty && document.counts_as_job();
        Receipt { new_jobs: is_new.into(), changed_jobs: (!is_new).into(), duplicate_jobs: 0 }
    }
}

impl std::ops::AddAssign for Receipt {
    fn add_assign(&mut self, other: Receipt) {
        self.new_jobs += other.new_jobs;
        self.changed_jobs += other.changed_jobs;
        self.duplicate_jobs += other.duplicate_jobs;
    }
}

/// What was found in an engine's own files.
#[derive(Default)]
pub struct Verified {
    pub repaired: Vec<String>,
    /// Only a backup can mend these.
    pub damaged: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// What is searchable now.
#[derive(Clone, Debug, Default)]
pub struct IndexSnapshot {
    /// The same question gets the same answer for as long as this stays the same.
    pub generation: u64,
    /// False while an index is being rebuilt, when answers may lack jobs.
    pub is_complete: bool,
    /// Only those whose jobs are searchable.
    pub reports: Vec<Report>,
}

impl IndexSnapshot {
    pub fn clocks(&self) -> Watermarks {
        let mut clocks = Watermarks::new();
        let now = now();
        for report in &self.reports {
            if let Some(as_of) = report.as_of(now) {
                let clock = clocks.entry((report.origin.clone(), report.heartbeat.scheduler.clone())).or_insert(as_of);
                *clock = as_of.max(*clock);
            }
        }
        clocks
    }
}

/// The gateway's own small records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum RecordTable {
    Tokens,
    Imports,
    Agents,
    IssuerKeys,
    Sessions,
    Notices,
    Sites,
    /// Links that share a job.
    Shares,
    Incidents,
    /// Who wants which notifications.
    Subscriptions,
    /// What each recipient has been told.
    Told,
    /// Revoked tokens, erased people and how far records have expired, so that a restore brings none of them back.
    Forgotten,
    /// What the gateway keeps about itself.
    Gateway,
    /// The stored values that could not be read, until `gridscope check` has reported them.
    Damage,
    /// The bytes of those that have been overwritten since.
    SetAside,
    /// Which origins have reported jobs of each scheduler.
    Schedulers,
    /// The former names of origins and sites.
    Renames,
}

impl RecordTable {
    /// Records are stored under it.
    pub fn name(self) -> &'static str {
        match self {
            RecordTable::Tokens => "tokens",
            RecordTable::Imports => "imports",
            RecordTable::Agents => "agents",
            RecordTable::IssuerKeys => "issuer keys",
            RecordTable::Sessions => "sessions",
            RecordTable::Notices => "notices",
            RecordTable::Sites => "sites",
            RecordTable::Shares => "shares",
            RecordTable::Incidents => "incidents",
            RecordTable::Subscriptions => "subscriptions",
            RecordTable::Told => "told",
            RecordTable::Forgotten => "forgotten",
            RecordTable::Gateway => "gateway",
            RecordTable::Damage => "damage",
            RecordTable::SetAside => "set aside",
            RecordTable::Schedulers => "schedulers",
            RecordTable::Renames => "renames",
        }
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Returns once the delivery is durable. It is searchable a moment later.
    async fn ingest(&self, delivery: Delivery) -> Result<Receipt>;

    /// Returns once all that was ingested before is searchable.
    async fn refresh(&self) -> Result<()>;

    /// Forgets all that one import, or an origin's agents, supplied, but for the agents' readings of capacity, which
    /// cannot be had again. Returns how many jobs that touched, without managers.
    async fn withdraw(&self, origin: &str, supplier: &Provenance) -> Result<u64>;

    /// Deletes an origin's heartbeats and queue analyses, and the readings of capacity of that origin or site.
    async fn remove_reports(&self, name: &str) -> Result<()>;

    /// For the gateway's own upkeep, and never for an answer: no scope applies. They are in the order of `ids`,
    /// and one that is unknown or damaged is left out.
    async fn documents(&self, ids: Vec<JobId>) -> Result<Vec<Document>> {
        Ok(self.documents_by_id(ids).await?.into_iter().map(|(_, document)| document).collect())
    }

    /// As [`Store::documents`]. An expired job's id cannot be computed from its document.
    async fn documents_by_id(&self, ids: Vec<JobId>) -> Result<Vec<(JobId, Document)>>;

    /// Returns once the documents are durable. One that is unknown or damaged begins empty.
    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt>;

    /// Reads all of the engine's own files, and builds anew what is damaged and can be.
    async fn verify(&self) -> Result<Verified>;

    /// Of the disk that holds the store. `None` for a store in memory or in a cluster, which watches its own disks.
    async fn disk_space(&self) -> Result<Option<DiskSpace>> {
        Ok(None)
    }

    /// Lets the next writes use the space that is kept for deleting from a full disk.
    async fn make_room(&self) -> Result<()> {
        Ok(())
    }

    /// Gives the space of what has been deleted back to the disk, where that takes no copy.
    async fn shrink(&self) -> Result<()> {
        Ok(())
    }

    /// Whether other machines answer the queries.
    fn is_remote(&self) -> bool {
        false
    }

    /// Removes the last traces of what has been deleted or replaced. Returns false if that is left to the engine.
    async fn scrub(&self) -> Result<bool>;

    /// The next piece of all that was delivered, for copying the store. No scope applies.
    async fn export(&self, part: Part, after: Option<String>) -> Result<Export>;

    async fn view(&self) -> Result<Arc<IndexSnapshot>>;

    async fn page(&self, scope: &Scope, request: PageRequest) -> Result<Page>;

    /// With every group, and exact. Only a cluster's percentiles and distinct counts of over 100,000 values are not.
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Vec<Bucket>> {
        self.aggregate_up_to(MAX_GROUPS, scope, request).await
    }

    /// Fails with [`StoreError::too_many_groups`] as soon as it has more than `max_groups`. As with every query, dropping
    /// the future stops the work.
    async fn aggregate_up_to(&self, max_groups: usize, scope: &Scope, request: Aggregation) -> Result<Vec<Bucket>>;

    /// By interval, then by key. An interval and key without usage is left out.
    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Vec<UsageBucket>> {
        self.usage_up_to(MAX_GROUPS, scope, request).await
    }

    async fn usage_up_to(&self, max_groups: usize, scope: &Scope, request: UsageRequest) -> Result<Vec<UsageBucket>>;

    /// Each origin's readings of each site, oldest first and at most one in five minutes. They name no person.
    async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>>;

    /// Each origin's last reading of each site within `range`.
    async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>>;

    /// How the slots answer a scheduler's pending jobs. Pass it on only for a job within the caller's scope.
    async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>>;

    /// The series are values by key, which the gateway packs and names. No scope applies to them.
    async fn series_at(&self, keys: Vec<String>) -> Result<Vec<Option<Vec<u8>>>>;

    /// The first `most`, which is at most 10,000, in the order of the keys.
    async fn series_within(&self, keys: Range<String>, most: usize) -> Result<Vec<(String, Vec<u8>)>>;

    /// Returns once the new values are durable. No other change to a key comes between its reading and its writing.
    async fn change_series(&self, keys: Vec<String>, change: Change) -> Result<()>;

    /// As [`Store::change_series`] for each. No step shows or lasts without those before it.
    async fn change_series_in_order(&self, steps: Vec<Step>) -> Result<()> {
        for (keys, change) in steps {
            self.change_series(keys, change).await?;
        }
        Ok(())
    }

    /// `None` deletes.
    async fn put(&self, shelf: RecordTable, key: &str, json: Option<String>) -> Result<()>;

    /// As [`Store::put`], if the record is as `expected`. Returns whether it was: of several gateways, only one is told so.
    async fn swap(&self, shelf: RecordTable, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool>;

    async fn get(&self, shelf: RecordTable, key: &str) -> Result<Option<String>>;

    /// In the order of the keys.
    async fn list(&self, shelf: RecordTable) -> Result<Vec<(String, String)>>;
}
