//! The gateway-wide limits on queries: how many run at the same time, for how long, and with how much memory.
//!
//! Memory is counted in groups, the results of aggregations. A group takes about 300 bytes. Any number of small
//! requests can hold their groups at the same time, but only one large request can.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gridscope_runtime::format::counted;
use gridscope_store::query::MAX_GROUPS;
use gridscope_store::{Result, StoreError};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

/// The number of requests that run at the same time. Further requests wait.
const REQUEST_CONCURRENCY: usize = 48;
/// A request with more groups than this is large.
const MAX_SMALL_REQUEST_GROUPS: usize = 250_000;
/// The limit on the groups of all searches in one request.
const MAX_REQUEST_GROUPS: usize = 3 * MAX_GROUPS;
/// The number of large requests that may wait for the running large request. Further large requests are refused.
const MAX_WAITING_LARGE_REQUESTS: usize = 16;
/// One row of a response takes as much memory as this many groups.
const GROUPS_PER_ROW: usize = 16;

/// The limits that all requests share.
pub struct QueryLimits {
    request_permits: Semaphore,
    /// The single permit to run as a large request.
    large_permit: Arc<Semaphore>,
    /// The permits to wait for `large_permit`.
    large_queue_permits: Semaphore,
}

impl QueryLimits {
    pub fn new() -> Arc<QueryLimits> {
        Arc::new(QueryLimits {
            request_permits: Semaphore::new(REQUEST_CONCURRENCY),
            large_permit: Arc::new(Semaphore::new(1)),
            large_queue_permits: Semaphore::new(MAX_WAITING_LARGE_REQUESTS),
        })
    }

    /// Runs a request once it has one of the caller's permits and one of the gateway's. The timeout includes the wait.
    pub async fn run<T>(
        &self,
        caller_permits: &Semaphore,
        timeout: Duration,
        request: impl Future<Output = T>,
    ) -> Result<T> {
        let with_permits = async {
            let _caller_permit = caller_permits.acquire().await;
            let _gateway_permit = self.request_permits.acquire().await;
            request.await
        };
        tokio::time::timeout(timeout, with_permits).await.map_err(|_| {
            StoreError::Refused(format!(
                "the query was stopped after {}: narrow its filter or its period, or try again when the gateway \
                 is less busy",
                counted(timeout.as_secs(), "second")
            ))
        })
    }

    /// Waits for the permit to run as a large request. Fails at once if too many requests are waiting.
    async fn wait_for_large_permit(&self) -> Result<OwnedSemaphorePermit> {
        let busy = || StoreError::Unavailable("it is busy with other large queries: try again in a minute".into());
        let _queue_permit = self.large_queue_permits.try_acquire().map_err(|_| busy())?;
        self.large_permit.clone().acquire_owned().await.map_err(|_| busy())
    }
}

/// The memory that one request has used.
pub struct MemoryBudget {
    limits: Arc<QueryLimits>,
    used_groups: AtomicUsize,
    /// Held from when the request turns out to be large until the request ends.
    large_permit: OnceCell<OwnedSemaphorePermit>,
}

impl MemoryBudget {
    pub fn new(limits: Arc<QueryLimits>) -> MemoryBudget {
        MemoryBudget { limits, used_groups: AtomicUsize::new(0), large_permit: OnceCell::new() }
    }

    /// Returns the limit on the groups of the request's next search.
    pub fn max_groups(&self) -> usize {
        if self.large_permit.initialized() { MAX_GROUPS } else { MAX_SMALL_REQUEST_GROUPS }
    }

    /// Whether the request holds more than `MAX_SMALL_REQUEST_GROUPS` groups, and has yet to get the permit that lets
    /// one large request run at a time.
    pub fn needs_large_permit(&self) -> bool {
        self.used_groups.load(Relaxed) > MAX_SMALL_REQUEST_GROUPS && !self.large_permit.initialized()
    }

    /// Waits until this request is the one large request that may run.
    pub async fn acquire_large_permit(&self) -> Result<()> {
        self.large_permit.get_or_try_init(|| self.limits.wait_for_large_permit()).await?;
        Ok(())
    }

    /// Counts groups that the request now holds. Waits if they make the request large, and fails if they exceed its
    /// limit.
    pub async fn charge_groups(&self, groups: usize) -> Result<()> {
        let total_groups = self.used_groups.fetch_add(groups, Relaxed).saturating_add(groups);
        if total_groups > MAX_REQUEST_GROUPS {
            let problem = "the request needs too much memory: ask for fewer fields or groups in one request";
            return Err(StoreError::Refused(problem.into()));
        }
        if total_groups > MAX_SMALL_REQUEST_GROUPS {
            self.acquire_large_permit().await?;
        }
        Ok(())
    }

    /// Counts rows of the response, as the number of groups that take the same memory.
    pub async fn charge_rows(&self, rows: usize) -> Result<()> {
        self.charge_groups(rows.saturating_mul(GROUPS_PER_ROW)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the result if it needs no waiting.
    async fn without_waiting(future: impl Future<Output = Result<()>>) -> Option<Result<()>> {
        tokio::time::timeout(Duration::ZERO, future).await.ok()
    }

    #[tokio::test]
    async fn a_large_request_waits_for_the_one_before_and_holds_up_no_small_one() {
        let limits = QueryLimits::new();
        let first = MemoryBudget::new(limits.clone());
        let second = MemoryBudget::new(limits.clone());
        let small = MemoryBudget::new(limits);
        first.charge_groups(MAX_SMALL_REQUEST_GROUPS + 1).await.unwrap();
        assert_eq!(without_waiting(second.charge_groups(MAX_SMALL_REQUEST_GROUPS + 1)).await, None);
        assert_eq!(without_waiting(small.charge_groups(1000)).await, Some(Ok(())));
        assert!(first.charge_groups(MAX_REQUEST_GROUPS).await.is_err());
        drop(first);
        assert_eq!(without_waiting(second.charge_groups(0)).await, Some(Ok(())));
    }
}
