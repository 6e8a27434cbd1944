//! The gateway-wide bounds on queries: how many run, how long, and how much memory their results take.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gridscope_runtime::format::counted;
use gridscope_store::query::MAX_GROUPS;
use gridscope_store::{Result, StoreError};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

/// The requests that are being answered at once. Others wait.
const MAX_REQUESTS: usize = 48;
/// A request that has had more groups than this is a large one. A group takes about 300 bytes.
const SMALL_REQUEST_GROUPS: usize = 250_000;
/// The groups that one request may have in all.
const MAX_REQUEST_GROUPS: usize = 3 * MAX_GROUPS;
/// One large request runs at a time, and so many wait for it. Further ones are refused.
const MAX_WAITING_LARGE_REQUESTS: usize = 16;
/// A row of a response takes as much memory as so many groups.
const GROUPS_PER_ROW: usize = 16;

pub struct QueryLimits {
    requests: Semaphore,
    large: Arc<Semaphore>,
    waiting_large: Semaphore,
}

impl QueryLimits {
    pub fn new() -> Arc<QueryLimits> {
        Arc::new(QueryLimits {
            requests: Semaphore::new(MAX_REQUESTS),
            large: Semaphore::new(1).into(),
            waiting_large: Semaphore::new(MAX_WAITING_LARGE_REQUESTS),
        })
    }

    /// Runs a request once the caller and the gateway have room for it. The time-out includes that wait.
    pub async fn run<T>(&self, caller: &Semaphore, timeout: Duration, request: impl Future<Output = T>) -> Result<T> {
        let in_turn = async {
            let _permits = (caller.acquire().await, self.requests.acquire().await);
            request.await
        };
        tokio::time::timeout(timeout, in_turn).await.map_err(|_| {
            StoreError::Refused(format!(
                "the query was stopped after {}: narrow its filter or its period, or try again when the gateway \
                 is less busy",
                counted(timeout.as_secs(), "second")
            ))
        })
    }
}

/// What one request has used.
pub struct Budget {
    limits: Arc<QueryLimits>,
    groups: AtomicUsize,
    /// Held from when the request turns out to be large until it ends.
    large: OnceCell<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new(limits: Arc<QueryLimits>) -> Budget {
        Budget { limits, groups: 0.into(), large: OnceCell::new() }
    }

    /// The most groups that the next search may have.
    pub fn max_groups(&self) -> usize {
        if self.large.initialized() { MAX_GROUPS } else { SMALL_REQUEST_GROUPS }
    }

    /// Whether it has become large, and has yet to be let in.
    pub fn must_wait(&self) -> bool {
        self.groups.load(Relaxed) > SMALL_REQUEST_GROUPS && !self.large.initialized()
    }

    /// Waits until this is the one large request.
    pub async fn become_large(&self) -> Result<()> {
        let busy = || StoreError::Unavailable("it is busy with other large queries: try again in a minute".into());
        let acquire = async || {
            let _waiting = self.limits.waiting_large.try_acquire().map_err(|_| busy())?;
            self.limits.large.clone().acquire_owned().await.map_err(|_| busy())
        };
        self.large.get_or_try_init(acquire).await.map(drop)
    }

    /// Counts groups that the request now holds.
    pub async fn spend(&self, groups: usize) -> Result<()> {
        let total = self.groups.fetch_add(groups, Relaxed).saturating_add(groups);
        if total > MAX_REQUEST_GROUPS {
            let problem = "the request needs too much memory: ask for fewer fields or groups in one request";
            return Err(StoreError::Refused(problem.into()));
        }
        if total > SMALL_REQUEST_GROUPS { self.become_large().await } else { Ok(()) }
    }

    pub async fn spend_rows(&self, rows: usize) -> Result<()> {
        self.spend(rows.saturating_mul(GROUPS_PER_ROW)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn at_once(spending: impl Future<Output = Result<()>>) -> Option<Result<()>> {
        tokio::time::timeout(Duration::ZERO, spending).await.ok()
    }

    #[tokio::test]
    async fn a_large_request_waits_for_the_one_before_and_holds_up_no_small_one() {
        let limits = QueryLimits::new();
        let [first, second, small] = [(); 3].map(|()| Budget::new(limits.clone()));
        first.spend(SMALL_REQUEST_GROUPS + 1).await.unwrap();
        assert_eq!(at_once(second.spend(SMALL_REQUEST_GROUPS + 1)).await, None);
        assert_eq!(at_once(small.spend(1000)).await, Some(Ok(())));
        assert!(first.spend(MAX_REQUEST_GROUPS).await.is_err());
        drop(first);
        assert_eq!(at_once(second.spend(0)).await, Some(Ok(())));
    }
}
