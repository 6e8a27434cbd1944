//! The state that all requests share: result caches and limits.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gridscope_store::query::{Aggregation, Bucket, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::table::GroupTable;
use gridscope_store::{SeriesStore, Store};
use moka::future::Cache;
use tokio::sync::{Mutex, Semaphore};

use super::budget::QueryLimits;
use crate::metadata::Metadata;
use crate::rules::RuleLoader;
use crate::series::Footprints;

const MAX_CACHED_BUCKETS: u64 = 100_000;
/// The memory that a cache entry takes besides its buckets, as a number of buckets.
const CACHE_ENTRY_OVERHEAD: usize = 50;
/// The maximum number of reports that are built at the same time. A large job's report takes a core and much memory.
const REPORT_CONCURRENCY: usize = 3;

/// The result of a search.
pub(super) trait SearchResult: Send + Sync + 'static {
    /// How many of its groups take the memory of one bucket.
    const GROUPS_PER_BUCKET: usize;

    fn group_count(&self) -> usize;

    /// Returns its memory, as a number of buckets.
    fn weight(&self) -> usize {
        self.group_count() / Self::GROUPS_PER_BUCKET
    }
}

impl<Group: Send + Sync + 'static> SearchResult for Vec<Group> {
    const GROUPS_PER_BUCKET: usize = 1;

    fn group_count(&self) -> usize {
        self.len()
    }
}

impl SearchResult for GroupTable {
    const GROUPS_PER_BUCKET: usize = 3;

    fn group_count(&self) -> usize {
        self.counts.len()
    }
}

/// Results by index generation, scope and request.
pub(super) type ResultCache<Request, Output> = Cache<(u64, Scope, Request), Arc<Output>>;

fn result_cache<Request, Output>() -> ResultCache<Request, Output>
where
    Request: Hash + Eq + Send + Sync + 'static,
    Output: SearchResult,
{
    let weight = |_: &_, output: &Arc<Output>| {
        output.weight().saturating_add(CACHE_ENTRY_OVERHEAD).try_into().unwrap_or(u32::MAX)
    };
    Cache::builder().weigher(weight).max_capacity(MAX_CACHED_BUCKETS).time_to_idle(Duration::from_secs(120)).build()
}

pub struct QueryEngine {
    pub(super) store: Arc<dyn Store>,
    pub(super) series: Arc<dyn SeriesStore>,
    pub(super) metadata: Arc<Metadata>,
    pub(super) footprints: Arc<Footprints>,
    pub(super) rules: RuleLoader,
    pub(super) aggregates: ResultCache<Aggregation, Vec<Bucket>>,
    pub(super) tables: ResultCache<Aggregation, GroupTable>,
    pub(super) usage: ResultCache<UsageRequest, Vec<UsageBucket>>,
    pub(super) limits: Arc<QueryLimits>,
    /// A lock for each caller's subject, so that a caller makes one report at a time.
    report_locks: Cache<String, Arc<Mutex<()>>>,
    report_permits: Semaphore,
    pub(super) is_simulated: bool,
    is_loading: AtomicBool,
}

impl QueryEngine {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        metadata: Arc<Metadata>,
        footprints: Arc<Footprints>,
        rules: RuleLoader,
        is_simulated: bool,
    ) -> QueryEngine {
        QueryEngine {
            series: store.clone(),
            store,
            metadata,
            footprints,
            rules,
            aggregates: result_cache(),
            tables: result_cache(),
            usage: result_cache(),
            limits: QueryLimits::new(),
            report_locks: Cache::builder().time_to_idle(Duration::from_secs(600)).build(),
            report_permits: Semaphore::new(REPORT_CONCURRENCY),
            is_simulated,
            is_loading: false.into(),
        }
    }

    /// Marks results as incomplete while the demo's history is being loaded.
    pub fn set_loading(&self, is_loading: bool) {
        self.is_loading.store(is_loading, Relaxed);
    }

    pub(super) fn is_loading(&self) -> bool {
        self.is_loading.load(Relaxed)
    }

    /// Runs a request once it has one of the caller's permits and one of the gateway's. The time-out includes the wait.
    pub async fn run_limited<T>(
        &self,
        caller_permits: &Semaphore,
        timeout: Duration,
        request: impl Future<Output = T>,
    ) -> gridscope_store::Result<T> {
        self.limits.run(caller_permits, timeout, request).await
    }

    pub(super) async fn with_report_permit<T>(&self, subject: &str, work: impl Future<Output = T>) -> T {
        let lock = self.report_locks.get_with_by_ref(subject, async { Arc::default() }).await;
        let _callers_only_report = lock.lock().await;
        let _permit = self.report_permits.acquire().await;
        work.await
    }
}
