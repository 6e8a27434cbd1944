//! The interface to jobs: [`JobStore`] writes their documents, and [`JobQueries`] reads the rows derived from them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Delivery, MatchClass};
use gridscope_schema::document::{Document, JobId, Provenance};
use gridscope_schema::field::Row;
use gridscope_schema::merge::Merge;

use crate::error::Result;
use crate::export::{ExportPage, ExportPart};
use crate::query::{Aggregation, Bucket, Filter, MAX_GROUPS, Page, PageRequest, UsageBucket, UsageRequest};
use crate::scope::Scope;
use crate::snapshot::IndexSnapshot;
use crate::table::GroupTable;

/// An engine keeps one sample of a site's capacity for each step of this length.
pub const CAPACITY_STEP_SECONDS: i64 = 300;

/// Changes one job's document, and returns whether to write and index it. After a write conflict it is called again.
pub type Edit = Arc<dyn Fn(JobId, &mut Document) -> bool + Send + Sync>;

/// How many jobs a write added or changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Receipt {
    /// Jobs that the store had not seen.
    pub new_jobs: u64,
    /// Jobs that the store had. A new manager counts here too, because a manager is not work.
    pub changed_jobs: u64,
    /// Jobs that another origin has also reported.
    pub duplicate_jobs: u64,
}

impl Receipt {
    /// The receipt for one changed document.
    pub fn of(was_empty: bool, document: &Document) -> Receipt {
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

/// Writes jobs, and reads their documents for ingest and maintenance. No scope applies.
#[async_trait]
pub trait JobStore: Send + Sync {
    /// Merges a delivery into the store, and returns once it is durable. It is searchable a moment later.
    async fn ingest(&self, delivery: Delivery) -> Result<Receipt>;

    /// Returns once everything that was ingested before the call is searchable.
    async fn refresh(&self) -> Result<()>;

    /// Deletes the facts that one import, or an origin's agents, supplied. Returns the number of jobs affected, without
    /// managers. The agents' capacity samples stay, because they cannot be collected again.
    async fn withdraw(&self, origin: &str, provenance: &Provenance) -> Result<u64>;

    /// Deletes an origin's heartbeats and queue analyses, and the capacity samples of the origin or site with this
    /// name.
    async fn remove_reports(&self, name: &str) -> Result<()>;

    /// Returns documents in the order of `ids`. An unknown or damaged document is left out.
    async fn documents(&self, ids: Vec<JobId>) -> Result<Vec<Document>> {
        Ok(self.documents_by_id(ids).await?.into_iter().map(|(_, document)| document).collect())
    }

    /// Like [`JobStore::documents`], with each id. An expired job's id cannot be computed from its document.
    async fn documents_by_id(&self, ids: Vec<JobId>) -> Result<Vec<(JobId, Document)>>;

    /// Edits documents, and returns once they are durable. An unknown or damaged document starts empty.
    async fn edit(&self, ids: Vec<JobId>, edit: Edit) -> Result<Receipt>;

    /// Returns the next page of one part of the store, for backups and migration.
    async fn export(&self, part: ExportPart, after: Option<String>) -> Result<ExportPage>;
}

/// Reads what is searchable. Dropping a query's future stops its work.
#[async_trait]
pub trait JobQueries: Send + Sync {
    async fn snapshot(&self) -> Result<Arc<IndexSnapshot>>;

    /// Returns the rows of a page.
    async fn rows(&self, scope: &Scope, request: PageRequest) -> Result<Vec<Row>>;

    /// Like [`JobQueries::rows`], and also counts the rows on all pages, which takes longer.
    async fn page(&self, scope: &Scope, request: PageRequest) -> Result<Page> {
        let PageRequest { limit, ref filter, .. } = request;
        let total = self.count(scope, filter.clone()).await?;
        if limit == 0 && request.after.is_none() {
            return Ok(Page { rows: Vec::new(), total, has_more: total > request.skip as u64 });
        }
        // One extra row shows whether there is another page.
        let mut rows = self.rows(scope, PageRequest { limit: limit.saturating_add(1), ..request }).await?;
        let has_more = rows.len() > limit;
        // Rows can have arrived since the count.
        let total = total.max(rows.len() as u64);
        rows.truncate(limit);
        Ok(Page { rows, total, has_more })
    }

    /// Returns the number of matching rows.
    async fn count(&self, scope: &Scope, filter: Filter) -> Result<u64> {
        Ok(self.aggregate(scope, Aggregation::count(filter)).await?.first().map_or(0, |all| all.count))
    }

    /// Returns the exact number of tasks that have a matching row, or `limit` if there are more.
    async fn count_tasks(&self, scope: &Scope, filter: Filter, limit: u64) -> Result<u64>;

    /// Returns every group. The metrics are exact, except for a cluster's percentiles and distinct counts over more
    /// than 100,000 values.
    async fn aggregate(&self, scope: &Scope, request: Aggregation) -> Result<Vec<Bucket>> {
        self.aggregate_up_to(MAX_GROUPS, scope, request).await
    }

    /// Fails with [`crate::StoreError::too_many_groups`] as soon as there are more than `max_groups`.
    async fn aggregate_up_to(&self, max_groups: usize, scope: &Scope, request: Aggregation) -> Result<Vec<Bucket>>;

    /// Like [`JobQueries::aggregate_up_to`], for a request with very many groups. It may read the large summaries, which
    /// cost more than a scan unless the filter matches much of a period.
    async fn tabulate(&self, max_groups: usize, scope: &Scope, request: Aggregation) -> Result<GroupTable>;

    /// Returns usage sorted by interval and then by key. A group with no usage in an interval is left out.
    async fn usage(&self, scope: &Scope, request: UsageRequest) -> Result<Vec<UsageBucket>> {
        self.usage_up_to(MAX_GROUPS, scope, request).await
    }

    async fn usage_up_to(&self, max_groups: usize, scope: &Scope, request: UsageRequest) -> Result<Vec<UsageBucket>>;

    /// Returns the capacity samples within `range`, oldest first, each with the origin that reported it.
    async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>>;

    /// Returns each origin's last capacity sample of each site within `range`.
    async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>>;

    /// Returns the match analysis of a scheduler's pending jobs. No scope applies, so show a caller only the analysis
    /// of a job that they may see.
    async fn match_classes(&self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>>;
}

/// Merges copies of documents into the stored documents with the same ids.
pub async fn merge_documents(store: &dyn JobStore, documents: Vec<(JobId, Document)>) -> Result<Receipt> {
    let mut copies = BTreeMap::<JobId, Document>::new();
    for (id, document) in documents {
        copies.entry(id).or_default().merge(document);
    }
    let ids = copies.keys().copied().collect();
    let merge = move |id, document: &mut Document| {
        let before = document.clone();
        document.merge(copies[&id].clone());
        *document != before
    };
    store.edit(ids, Arc::new(merge)).await
}

/// Reads all rows that match a request, a page at a time.
pub struct RowScan<'a> {
    store: &'a dyn JobQueries,
    scope: Scope,
    /// `None` after the last page.
    request: Option<PageRequest>,
}

impl<'a> RowScan<'a> {
    pub fn new(store: &'a dyn JobQueries, scope: Scope, first_page: PageRequest) -> Self {
        RowScan { store, scope, request: Some(first_page) }
    }

    /// Returns the next page's rows, or `None` after the last page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(request) = self.request.take() else { return Ok(None) };
        let rows = self.store.rows(&self.scope, request.clone()).await?;
        self.request = request.next_after(&rows);
        Ok(Some(rows))
    }
}
