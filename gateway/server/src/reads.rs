//! One request's way into the store. It has the caller's scope, and that scope is part of every cache key.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use gridscope_auth::Identity;
use gridscope_insight::Verdicts;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::Field;
use gridscope_schema::time::Watermarks;
use gridscope_store::query::{
    Aggregation, Bucket, Filter, MAX_GROUPS, Page, PageRequest, Sort, UsageBucket, UsageRequest,
};
use gridscope_store::scope::Scope;
use gridscope_store::{IndexSnapshot, Result, SchedulerStatus, StoreError};
use moka::future::Cache;
use tokio::sync::{Mutex, Semaphore};

use crate::Gateway;
use crate::budget::Budget;
use crate::library::Rulebook;
use crate::operations::forgotten::Notes;
use crate::series::hosts::Listed;
use crate::series::{hosts, remarks};

/// An agent that has not been heard from for this long is silent.
pub const STALE_AFTER_SECONDS: i64 = 60;
const CACHED_BUCKETS: u64 = 200_000;
const SCAN_ROWS: usize = 10_000;

/// By origin and scheduler.
type ByScheduler<T> = Mutex<HashMap<(String, String), T>>;
type ScopedCache<Request, Answer> = Cache<(u64, Scope, Request), Arc<Vec<Answer>>>;

pub struct Caches {
    aggregates: ScopedCache<Aggregation, Bucket>,
    usage: ScopedCache<UsageRequest, UsageBucket>,
    /// Each caller's turn, by subject.
    reporting: Cache<String, Arc<Mutex<()>>>,
}

impl Caches {
    pub fn new() -> Self {
        fn cache<R: Hash + Eq + Send + Sync + 'static, A: Send + Sync + 'static>() -> ScopedCache<R, A> {
            let weight = |_: &_, buckets: &Arc<Vec<A>>| buckets.len().saturating_add(50).try_into().unwrap_or(u32::MAX);
            Cache::builder().weigher(weight).max_capacity(CACHED_BUCKETS).time_to_idle(Duration::from_secs(120)).build()
        }
        Caches {
            aggregates: cache(),
            usage: cache(),
            reporting: Cache::builder().time_to_idle(Duration::from_secs(600)).build(),
        }
    }
}

pub struct QueryContext {
    pub gateway: Arc<Gateway>,
    pub identity: Identity,
    /// The jobs that the caller may see.
    pub scope: Scope,
    pub view: Arc<IndexSnapshot>,
    pub clocks: Watermarks,
    pub now: UnixSeconds,
    /// How far jobs have expired. It is set for GraphQL's requests.
    pub forgotten: Arc<Notes>,
    /// A request can hold hundreds of refused fields, and gets one line of the log.
    pub logs_refusal: Once,
    searches: Option<Arc<Semaphore>>,
    /// `None` for the gateway's own work.
    budget: Option<Arc<Budget>>,
    /// By range, what [`QueryContext::counted_attempts`] has found.
    pub(crate) counted: Mutex<HashMap<Range<UnixSeconds>, Filter>>,
    verdicts: ByScheduler<Arc<Verdicts>>,
    lists: ByScheduler<Option<Arc<Listed>>>,
    rules: OnceLock<Arc<Rulebook>>,
}

impl QueryContext {
    pub fn new(
        gateway: Arc<Gateway>,
        identity: Identity,
        searches: Option<Arc<Semaphore>>,
        view: Arc<IndexSnapshot>,
    ) -> Self {
        QueryContext {
            scope: identity.scope(),
            clocks: view.watermarks(),
            now: clock::now(),
            forgotten: Arc::default(),
            budget: searches.is_some().then(|| Budget::new(gateway.query_limits.clone()).into()),
            counted: Mutex::default(),
            gateway,
            identity,
            view,
            searches,
            logs_refusal: Once::new(),
            verdicts: Mutex::default(),
            lists: Mutex::default(),
            rules: OnceLock::new(),
        }
    }

    /// For the gateway's own work on someone's behalf.
    pub fn within(&self, scope: Scope) -> QueryContext {
        let budget = self.budget.clone();
        QueryContext {
            scope,
            budget,
            ..QueryContext::new(self.gateway.clone(), self.identity.clone(), None, self.view.clone())
        }
    }

    /// The same for the whole request.
    pub fn rules(&self) -> &Rulebook {
        self.rules.get_or_init(|| self.gateway.library.rules())
    }

    /// Runs a search of the store once it is the caller's turn.
    pub async fn in_turn<T>(&self, search: impl Future<Output = T>) -> T {
        let _turn = match &self.searches {
            Some(searches) => searches.acquire().await.ok(),
            None => None,
        };
        search.await
    }

    /// The gateway makes only a few reports at once, and one for each caller.
    pub async fn in_reporting_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let own = self.gateway.caches.reporting.get_with_by_ref(&self.identity.subject, async { Arc::default() }).await;
        let _turns = (own.lock().await, self.gateway.reporting.acquire().await);
        work.await
    }

    /// Puts in each tag's place the jobs on which the caller can see it.
    async fn resolve_tags(&self, filter: &mut Filter) -> Result<()> {
        for leaf in filter.leaves() {
            if let Filter::Tagged(tag) = leaf {
                let jobs = self.in_turn(remarks::tagged(self.gateway.store(), tag, &self.identity.author())).await?;
                *leaf = Filter::one_of(Field::JobId, jobs);
            }
        }
        Ok(())
    }

    pub async fn page(&self, mut request: PageRequest) -> Result<Page> {
        self.resolve_tags(&mut request.filter).await?;
        self.in_turn(self.gateway.store.page(&self.scope, request)).await
    }

    /// Visits every attempt that matches, a page at a time.
    pub async fn scan(&self, filter: Filter, sort: &[Sort], mut visit: impl FnMut(Attempt)) -> Result<()> {
        let mut request = PageRequest::first(filter, sort, SCAN_ROWS);
        loop {
            let page = self.page(request.clone()).await?;
            request.after = page.rows.last().map(|row| request.cursor(row));
            page.rows.into_iter().for_each(|row| visit(row.attempt));
            if !page.has_more {
                return Ok(());
            }
        }
    }

    pub async fn aggregate(&self, request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        self.aggregate_within(&self.scope, request).await
    }

    pub async fn aggregate_within(&self, scope: &Scope, mut request: Aggregation) -> Result<Arc<Vec<Bucket>>> {
        self.resolve_tags(&mut request.filter).await?;
        let search = |max_groups| self.gateway.store.aggregate_up_to(max_groups, scope, request.clone());
        self.cached(&self.gateway.caches.aggregates, scope, &request, search).await
    }

    /// Searches within the request's budget, unless the cache has the answer.
    async fn cached<Request, Answer, Search>(
        &self,
        cache: &ScopedCache<Request, Answer>,
        scope: &Scope,
        request: &Request,
        search: impl Fn(usize) -> Search,
    ) -> Result<Arc<Vec<Answer>>>
    where
        Request: Clone + Hash + Eq + Send + Sync + 'static,
        Answer: Send + Sync + 'static,
        Search: Future<Output = Result<Vec<Answer>>>,
    {
        let key = (self.view.generation, scope.clone(), request.clone());
        loop {
            let max_groups = self.budget.as_ref().map_or(MAX_GROUPS, |budget| budget.max_groups());
            let compute = self.in_turn(async {
                match cache.get(&key).await {
                    Some(known) => Ok(known),
                    // The request waits for room without this turn, which the request before it may need.
                    None if self.budget.as_ref().is_some_and(|budget| budget.must_wait()) => {
                        Err(StoreError::too_many_groups())
                    }
                    None => search(max_groups).await.map(Arc::new),
                }
            });
            let found = match cache.get(&key).await {
                Some(known) => Ok(known),
                None => compute.await,
            };
            match (found, &self.budget) {
                (Ok(groups), _) => {
                    cache.insert(key.clone(), groups.clone()).await;
                    return self.spend(groups.len()).await.map(|()| groups);
                }
                (Err(error), Some(budget)) if max_groups < MAX_GROUPS && error == StoreError::too_many_groups() => {
                    budget.become_large().await?
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// False while the index is being rebuilt or the demo loaded.
    pub fn is_complete(&self) -> bool {
        self.view.is_complete && !self.gateway.is_loading.load(std::sync::atomic::Ordering::Relaxed)
    }

    async fn spend(&self, groups: usize) -> Result<()> {
        let Some(budget) = &self.budget else { return Ok(()) };
        budget.spend(groups).await
    }

    /// Counts rows that the response is going to have against the request's budget.
    pub async fn spend_rows(&self, rows: usize) -> Result<()> {
        let Some(budget) = &self.budget else { return Ok(()) };
        budget.spend_rows(rows).await
    }

    pub async fn usage_within(&self, scope: &Scope, mut request: UsageRequest) -> Result<Arc<Vec<UsageBucket>>> {
        self.resolve_tags(&mut request.filter).await?;
        let search = |max_groups| self.gateway.store.usage_up_to(max_groups, scope, request.clone());
        self.cached(&self.gateway.caches.usage, scope, &request, search).await
    }

    /// How the slots answer the pending jobs of the scheduler of an attempt that the caller may see.
    pub async fn verdicts(&self, origin: &str, scheduler: &str) -> Result<Arc<Verdicts>> {
        let (mut known, key) = (self.verdicts.lock().await, (origin.to_owned(), scheduler.to_owned()));
        if let Some(verdicts) = known.get(&key) {
            return Ok(verdicts.clone());
        }
        let verdicts = Verdicts::new(self.gateway.store.match_classes(origin, scheduler).await?);
        Ok(known.entry(key).or_insert(verdicts.into()).clone())
    }

    /// What the scheduler of an attempt that the caller may see has last said of its nodes and its plans.
    pub async fn node_list(&self, attempt: &Attempt) -> Result<Option<Arc<Listed>>> {
        let (mut known, key) = (self.lists.lock().await, (attempt.origin.clone(), attempt.scheduler.clone()));
        if let Some(list) = known.get(&key) {
            return Ok(list.clone());
        }
        let list = hosts::listed(self.gateway.store(), &key.0, &key.1).await?;
        Ok(known.entry(key).or_insert(list.map(Arc::new)).clone())
    }

    pub fn clock(&self, attempt: &Attempt) -> Option<UnixSeconds> {
        self.clocks.get(&(attempt.origin.clone(), attempt.scheduler.clone())).copied()
    }

    /// Whether an agent has reported within a few of its own periods.
    pub fn is_current(&self, report: &SchedulerStatus) -> bool {
        report.is_current(self.now)
    }

    /// Whether jobs of this scheduler that have not ended may have moved on unseen.
    pub fn is_stale(&self, origin: &str, scheduler: &str) -> bool {
        let is_about = |report: &&SchedulerStatus| report.origin == origin && report.heartbeat.scheduler == scheduler;
        !self.view.schedulers.iter().filter(is_about).any(|report| self.is_current(report))
    }
}
