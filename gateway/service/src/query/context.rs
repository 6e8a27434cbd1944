//! One request's access to the store.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};

use gridscope_anomaly::Model;
use gridscope_auth::Identity;
use gridscope_insight::MatchVerdicts;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Capacity;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::{Field, Row};
use gridscope_schema::time::Watermarks;
use gridscope_store::groups::{GroupQuery, Groups};
use gridscope_store::query::{
    Aggregation, Bucket, Filter, MAX_GROUPS, Page, PageRequest, Sort, UsageBucket, UsageRequest,
};
use gridscope_store::renames::Renames;
use gridscope_store::scope::Scope;
use gridscope_store::table::GroupTable;
use gridscope_store::{DiskSpace, IndexSnapshot, RecordStore, Result, SchedulerStatus, SeriesStore, StoreError};
use tokio::sync::{Mutex, Semaphore};

use super::budget::MemoryBudget;
use super::engine::{QueryEngine, ResultCache, SearchResult};
use crate::metadata::{Deletions, Warnings};
use crate::rules::LoadedRules;
use crate::series::hosts;
use crate::series::hosts::StoredNodeList;
use crate::{Error, remarks};

const SCAN_BATCH_SIZE: usize = 10_000;

/// Values that a request fetches once for each origin and scheduler.
type BySchedulerCache<T> = Mutex<HashMap<(String, String), T>>;

pub struct QueryContext {
    pub identity: Identity,
    /// The jobs that the caller may see.
    pub scope: Scope,
    pub snapshot: Arc<IndexSnapshot>,
    pub watermarks: Watermarks,
    pub deletions: Arc<Deletions>,
    /// The jobs whose error texts the caller may read, if that does not follow from `identity`.
    file_scope: Option<Scope>,
    /// The time at which the request began.
    pub now: UnixSeconds,
    pub(super) engine: Arc<QueryEngine>,
    /// Limits how many searches the caller has running. This and `budget` are `None` for the gateway's own work.
    search_permits: Option<Arc<Semaphore>>,
    budget: Option<Arc<MemoryBudget>>,
    /// Ensures that only the first refusal is logged, because a request can have hundreds of refused fields.
    first_refusal: Once,
    /// The results of [`QueryContext::counted_attempts`], by range.
    pub(super) counted_attempts: Mutex<HashMap<Range<UnixSeconds>, Filter>>,
    match_verdicts: BySchedulerCache<Arc<MatchVerdicts>>,
    node_lists: BySchedulerCache<Option<Arc<StoredNodeList>>>,
    rules: OnceLock<Arc<LoadedRules>>,
}

impl QueryEngine {
    /// Begins a request. With `search_permits`, the request also gets a memory budget.
    pub async fn context(
        self: &Arc<Self>,
        identity: Identity,
        search_permits: Option<Arc<Semaphore>>,
    ) -> Result<QueryContext> {
        let snapshot = self.store.snapshot().await?;
        let deletions = self.metadata.deletions().await?;
        Ok(QueryContext::new(self.clone(), identity, search_permits, snapshot, deletions))
    }
}

impl QueryContext {
    fn new(
        engine: Arc<QueryEngine>,
        identity: Identity,
        search_permits: Option<Arc<Semaphore>>,
        snapshot: Arc<IndexSnapshot>,
        deletions: Arc<Deletions>,
    ) -> QueryContext {
        QueryContext {
            scope: identity.scope(),
            watermarks: snapshot.watermarks(),
            file_scope: None,
            now: clock::now(),
            budget: search_permits.is_some().then(|| Arc::new(MemoryBudget::new(engine.limits.clone()))),
            identity,
            snapshot,
            deletions,
            engine,
            search_permits,
            first_refusal: Once::new(),
            counted_attempts: Mutex::default(),
            match_verdicts: Mutex::default(),
            node_lists: Mutex::default(),
            rules: OnceLock::new(),
        }
    }

    /// Returns a context with a subscriber's scope, for the notifier's work on their behalf.
    pub(crate) fn on_behalf_of(&self, person: &gridscope_auth::Person) -> QueryContext {
        QueryContext { scope: person.scope(), file_scope: Some(person.scope()), ..self.duplicate() }
    }

    /// Returns a context that can read no text from jobs' files, for a webhook or a share link.
    pub(crate) fn without_files(&self) -> QueryContext {
        QueryContext { file_scope: Some(Scope::nothing()), ..self.duplicate() }
    }

    fn duplicate(&self) -> QueryContext {
        let context = QueryContext::new(
            self.engine.clone(),
            self.identity.clone(),
            self.search_permits.clone(),
            self.snapshot.clone(),
            self.deletions.clone(),
        );
        QueryContext { scope: self.scope.clone(), budget: self.budget.clone(), ..context }
    }

    /// The gateway's own records. No scope applies, so the code that uses them checks the caller's rights.
    pub fn records(&self) -> &dyn RecordStore {
        &*self.engine.store
    }

    /// The node metrics. No scope applies, so the code that uses them checks the caller's rights.
    pub fn series(&self) -> &Arc<dyn SeriesStore> {
        &self.engine.series
    }

    /// The rules in force. They stay the same for the whole request.
    pub fn rules(&self) -> &LoadedRules {
        self.rules.get_or_init(|| self.engine.rules.rules())
    }

    pub(crate) fn anomaly_model(&self) -> std::result::Result<Arc<Model>, String> {
        self.engine.rules.model()
    }

    /// False while the index is being rebuilt or the demo is being loaded, when results may lack jobs.
    pub fn is_complete(&self) -> bool {
        self.snapshot.is_complete && !self.engine.is_loading()
    }

    /// Whether the jobs are the demo's.
    pub fn is_simulated(&self) -> bool {
        self.engine.is_simulated
    }

    pub(crate) async fn warnings(&self) -> Result<Arc<Warnings>> {
        self.engine.metadata.warnings().await
    }

    pub(crate) async fn renames(&self) -> Result<Arc<Renames>> {
        self.engine.metadata.renames().await
    }

    /// Whether any host has samples.
    pub(crate) async fn has_hosts(&self) -> Result<bool> {
        self.engine.footprints.has_hosts().await
    }

    pub(crate) async fn disk_space(&self) -> Result<Option<DiskSpace>> {
        self.engine.store.disk_space().await
    }
}

/// Checks of the caller's rights.
impl QueryContext {
    pub fn require_reader(&self) -> crate::Result<()> {
        if self.identity.may_read() { Ok(()) } else { Err("an agent's credential cannot read".into()) }
    }

    /// Whether the caller may read text from a job's own files, which can hold secrets. Only the job's owner, support, and
    /// the admins of the gateway and of the job's origin or site may.
    pub(crate) fn may_read_files_of(&self, attempt: &Attempt) -> bool {
        let row = Row::for_attempt(attempt.clone());
        match &self.file_scope {
            Some(scope) => scope.includes(&row),
            None => {
                self.identity.own_scope().includes(&row)
                    || self.identity.may_see_origin(&attempt.origin, attempt.site.as_slice())
            }
        }
    }

    pub(crate) fn require_writer(&self) -> crate::Result<()> {
        if self.identity.may_write() { Ok(()) } else { Err("this credential can change nothing".into()) }
    }

    /// Fails unless the caller is an admin. `action` names the request in the log.
    pub(crate) fn require_admin(&self, action: &str) -> crate::Result<()> {
        if self.identity.may_administer() {
            return Ok(());
        }
        self.first_refusal
            .call_once(|| tracing::info!(action, by = self.identity.subject, "refused an admin's action"));
        let mut reasons = vec!["only an admin may do this".to_owned()];
        reasons.extend(self.identity.all_warnings());
        Err(Error::Refused(reasons.join("; ")))
    }

    /// Requires an admin of the site. `None` stands for all sites, and requires an admin of the gateway.
    pub(crate) fn require_site_admin(&self, site: Option<&str>) -> crate::Result<()> {
        if self.identity.may_edit_site(site) {
            return Ok(());
        }
        self.first_refusal.call_once(|| tracing::info!(site, by = self.identity.subject, "refused a change to a site"));
        Err("only an admin, or an admin of that site, may do this".into())
    }
}

/// Limits on the request's work.
impl QueryContext {
    /// Runs a read of the store once one of the caller's search permits is free.
    pub async fn with_search_permit<T>(&self, search: impl Future<Output = T>) -> T {
        let _permit = match &self.search_permits {
            Some(permits) => permits.acquire().await.ok(),
            None => None,
        };
        search.await
    }

    /// Runs heavy work, such as a report. The gateway runs only a few at a time, and one for each caller.
    pub(crate) async fn with_report_permit<T>(&self, work: impl Future<Output = T>) -> T {
        self.engine.with_report_permit(&self.identity.subject, work).await
    }

    /// Counts the rows of a response against the request's memory budget.
    pub(crate) async fn spend_rows(&self, rows: usize) -> Result<()> {
        let Some(budget) = &self.budget else { return Ok(()) };
        budget.charge_rows(rows).await
    }
}

/// Reads within the caller's scope.
impl QueryContext {
    pub async fn page(&self, mut request: PageRequest) -> Result<Page> {
        self.resolve_tags(&mut request.filter).await?;
        self.with_search_permit(self.engine.store.page(&self.scope, request)).await
    }

    /// Like [`QueryContext::page`], without counting the rows on all pages.
    pub async fn rows(&self, mut request: PageRequest) -> Result<Vec<Row>> {
        self.resolve_tags(&mut request.filter).await?;
        self.with_search_permit(self.engine.store.rows(&self.scope, request)).await
    }

    /// Returns the first matching attempt in this order.
    pub(crate) async fn first_attempt(&self, filter: Filter, sort: &[Sort]) -> Result<Option<Attempt>> {
        Ok(self.rows(PageRequest::first(filter, sort, 1)).await?.pop().map(|row| row.attempt))
    }

    /// Whether any row matches.
    pub(crate) async fn exists(&self, filter: Filter) -> Result<bool> {
        Ok(!self.buckets(Aggregation::count(filter)).await?.is_empty())
    }

    /// Returns the number of tasks that have a matching row, or `limit` if there are more.
    pub(crate) async fn count_tasks(&self, mut filter: Filter, limit: u64) -> Result<u64> {
        self.resolve_tags(&mut filter).await?;
        self.with_search_permit(self.engine.store.count_tasks(&self.scope, filter, limit)).await
    }

    /// Visits every matching attempt.
    pub(crate) async fn scan(&self, filter: Filter, sort: &[Sort], mut visit: impl FnMut(Attempt)) -> Result<()> {
        let mut next = Some(PageRequest::first(filter, sort, SCAN_BATCH_SIZE));
        while let Some(request) = next {
            let rows = self.rows(request.clone()).await?;
            next = request.next_after(&rows);
            for row in rows {
                visit(row.attempt);
            }
        }
        Ok(())
    }

    pub(crate) async fn aggregate<G>(&self, query: GroupQuery<G>) -> Result<Groups<G>> {
        Ok(Groups::new(self.buckets(query.aggregation).await?))
    }

    /// Runs an aggregation whose fields the caller chose. For fixed fields, [`QueryContext::aggregate`] has typed
    /// groups.
    pub async fn buckets(&self, request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        self.buckets_in(&self.scope, request).await
    }

    /// Runs an aggregation with no cache. Returns `None` as soon as it has more than `max_groups` groups.
    pub(crate) async fn aggregate_up_to<G>(
        &self,
        max_groups: usize,
        query: GroupQuery<G>,
    ) -> Result<Option<Groups<G>>> {
        let search = self.engine.store.aggregate_up_to(max_groups, &self.scope, query.aggregation);
        match self.with_search_permit(search).await {
            Ok(buckets) => Ok(Some(Groups::new(buckets.into()))),
            Err(error) if error == StoreError::too_many_groups() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the document behind an attempt that the caller may see.
    pub(crate) async fn document_of(&self, attempt: &Attempt) -> Result<Option<Document>> {
        let ids = JobId::from_hex(attempt.document_id()).into_iter().collect();
        Ok(self.with_search_permit(self.engine.store.documents(ids)).await?.pop())
    }

    /// Returns the documents behind attempts that the caller may see, by id.
    pub(crate) async fn documents(&self, ids: impl IntoIterator<Item = &str>) -> Result<HashMap<String, Document>> {
        let ids = ids.into_iter().filter_map(JobId::from_hex).collect();
        let documents = self.with_search_permit(self.engine.store.documents_by_id(ids)).await?;
        Ok(documents.into_iter().map(|(id, document)| (id.to_hex(), document)).collect())
    }

    /// Returns the match analysis of a scheduler's pending jobs. Look up only jobs that the caller may see.
    pub(crate) async fn match_verdicts(&self, origin: &str, scheduler: &str) -> Result<Arc<MatchVerdicts>> {
        let mut cache = self.match_verdicts.lock().await;
        let key = (origin.to_owned(), scheduler.to_owned());
        if let Some(verdicts) = cache.get(&key) {
            return Ok(verdicts.clone());
        }
        let verdicts = MatchVerdicts::new(self.engine.store.match_classes(origin, scheduler).await?);
        Ok(cache.entry(key).or_insert(verdicts.into()).clone())
    }

    /// Returns the last list of nodes and expected start times from the scheduler of an attempt that the caller may
    /// see.
    pub(crate) async fn node_list(&self, attempt: &Attempt) -> Result<Option<Arc<StoredNodeList>>> {
        let mut cache = self.node_lists.lock().await;
        let key = (attempt.origin.clone(), attempt.scheduler.clone());
        if let Some(list) = cache.get(&key) {
            return Ok(list.clone());
        }
        let list = hosts::node_list(&**self.series(), &attempt.origin, &attempt.scheduler).await?;
        Ok(cache.entry(key).or_insert(list.map(Arc::new)).clone())
    }

    /// Returns the sites' capacity samples within `range`, oldest first, each with its origin. They name no person.
    pub async fn capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.with_search_permit(self.engine.store.capacity(range)).await
    }

    /// Returns each origin's last capacity sample of each site within `range`.
    pub(crate) async fn latest_capacity(&self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.with_search_permit(self.engine.store.latest_capacity(range)).await
    }
}

/// How current each scheduler's jobs are.
impl QueryContext {
    /// Returns the time at which a scheduler last reported.
    pub(crate) fn last_reported(&self, origin: &str, scheduler: &str) -> Option<UnixSeconds> {
        self.watermarks.get(&(origin.to_owned(), scheduler.to_owned())).copied()
    }

    /// Returns the time at which an attempt's scheduler last reported.
    pub(crate) fn watermark(&self, attempt: &Attempt) -> Option<UnixSeconds> {
        self.last_reported(&attempt.origin, &attempt.scheduler)
    }

    /// Returns a scheduler's heartbeats: one from its agent, and one from each import of it.
    pub(crate) fn heartbeats<'a>(
        &'a self,
        origin: &'a str,
        scheduler: &'a str,
    ) -> impl Iterator<Item = &'a SchedulerStatus> {
        let all = self.snapshot.schedulers.iter();
        all.filter(move |status| status.origin == origin && status.heartbeat.scheduler == scheduler)
    }

    /// Whether a scheduler has stopped reporting, so that its unfinished jobs may have changed unseen.
    pub(crate) fn is_stale(&self, origin: &str, scheduler: &str) -> bool {
        !self.heartbeats(origin, scheduler).any(|status| status.is_current(self.now))
    }
}

/// Reads with any scope. Only this module's siblings may choose a scope.
impl QueryContext {
    pub(super) async fn buckets_in(&self, scope: &Scope, mut request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        self.resolve_tags(&mut request.filter).await?;
        let search = |max_groups| self.engine.store.aggregate_up_to(max_groups, scope, request.clone());
        self.cached(&self.engine.aggregates, scope, &request, search).await
    }

    pub(super) async fn table_in(&self, scope: &Scope, request: Aggregation) -> Result<Arc<GroupTable>> {
        let search = |max_groups| self.engine.store.tabulate(max_groups, scope, request.clone());
        self.cached(&self.engine.tables, scope, &request, search).await
    }

    pub(super) async fn usage_in(&self, scope: &Scope, mut request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        self.resolve_tags(&mut request.filter).await?;
        let search = |max_groups| self.engine.store.usage_up_to(max_groups, scope, request.clone());
        self.cached(&self.engine.usage, scope, &request, search).await
    }

    /// Replaces each tag in a filter with the ids of the jobs on which the caller can see that tag.
    async fn resolve_tags(&self, filter: &mut Filter) -> Result<()> {
        for leaf in filter.leaves_mut() {
            if let Filter::Tagged(tag) = leaf {
                let author = self.identity.author();
                let job_ids = self.with_search_permit(remarks::tagged_jobs(self.records(), tag, &author)).await?;
                *leaf = Filter::one_of(Field::JobId, job_ids);
            }
        }
        Ok(())
    }

    /// Returns a cached result, or else searches within the request's memory budget.
    ///
    /// A search first runs with the group limit of a small request. If it exceeds that, the request waits to be
    /// admitted as a large one, and searches again.
    async fn cached<Request, Output, Search>(
        &self,
        cache: &ResultCache<Request, Output>,
        scope: &Scope,
        request: &Request,
        search: impl Fn(usize) -> Search,
    ) -> Result<Arc<Output>>
    where
        Request: Clone + Hash + Eq + Send + Sync + 'static,
        Output: SearchResult,
        Search: Future<Output = Result<Output>>,
    {
        let key = (self.snapshot.generation, scope.clone(), request.clone());
        loop {
            let max_buckets = self.budget.as_ref().map_or(MAX_GROUPS, |budget| budget.max_groups());
            let max_groups = MAX_GROUPS.min(max_buckets * Output::GROUPS_PER_BUCKET);
            let search_unless_cached = async {
                match cache.get(&key).await {
                    Some(groups) => Ok(groups),
                    // Gives up the search permit before waiting, because the large request that runs now may need it.
                    None if self.budget.as_ref().is_some_and(|budget| budget.needs_large_permit()) => {
                        Err(StoreError::too_many_groups())
                    }
                    None => search(max_groups).await.map(Arc::new),
                }
            };
            let result = match cache.get(&key).await {
                Some(groups) => Ok(groups),
                None => self.with_search_permit(search_unless_cached).await,
            };
            match (result, &self.budget) {
                (Ok(groups), budget) => {
                    cache.insert(key.clone(), groups.clone()).await;
                    if let Some(budget) = budget {
                        budget.charge_groups(groups.weight()).await?;
                    }
                    return Ok(groups);
                }
                (Err(error), Some(budget)) if max_groups < MAX_GROUPS && error == StoreError::too_many_groups() => {
                    budget.acquire_large_permit().await?
                }
                (Err(error), _) => return Err(error),
            }
        }
    }
}
