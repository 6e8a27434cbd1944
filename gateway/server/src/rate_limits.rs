//! Rate and concurrency limits for each caller, so that one busy caller does not starve the others.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use governor::{DefaultDirectRateLimiter, Quota};
use gridscope_transport::Refusal;
use moka::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The limit on one caller's open requests. Further requests are refused.
const REQUEST_CONCURRENCY: usize = 64;
/// The limit on one caller's running queries. Further queries wait, as do further searches and uploads.
const QUERY_CONCURRENCY: usize = 12;
const SEARCH_CONCURRENCY: usize = 2;
const UPLOAD_CONCURRENCY: usize = 2;

const MAX_TRACKED_CALLERS: u64 = 100_000;
/// How long the limits of an idle caller are kept.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// The state of one caller's limits.
pub struct CallerLimits {
    rate: DefaultDirectRateLimiter,
    requests: Arc<Semaphore>,
    pub queries: Semaphore,
    /// Limits the searches in the store. One query can need hundreds of searches.
    pub searches: Arc<Semaphore>,
    /// Acquired before a large upload is read, which bounds the memory that one caller uses.
    pub uploads: Semaphore,
}

impl CallerLimits {
    fn new(requests_per_second: NonZeroU32) -> CallerLimits {
        let burst = requests_per_second.saturating_add(requests_per_second.get());
        CallerLimits {
            rate: DefaultDirectRateLimiter::direct(Quota::per_second(requests_per_second).allow_burst(burst)),
            requests: Arc::new(Semaphore::new(REQUEST_CONCURRENCY)),
            queries: Semaphore::new(QUERY_CONCURRENCY),
            searches: Arc::new(Semaphore::new(SEARCH_CONCURRENCY)),
            uploads: Semaphore::new(UPLOAD_CONCURRENCY),
        }
    }
}

/// The permit of an admitted request. The request counts as open until the permit is dropped.
pub struct Permit {
    pub limits: Arc<CallerLimits>,
    _open_request: OwnedSemaphorePermit,
}

/// The limits of all callers.
pub struct RateLimiter {
    requests_per_second: NonZeroU32,
    by_caller: Cache<String, Arc<CallerLimits>>,
}

impl RateLimiter {
    pub fn new(requests_per_second: NonZeroU32) -> RateLimiter {
        let by_caller = Cache::builder().max_capacity(MAX_TRACKED_CALLERS).time_to_idle(IDLE_TIMEOUT).build();
        RateLimiter { requests_per_second, by_caller }
    }

    /// Returns a permit for one request, or refuses a caller who is over a limit.
    pub fn admit(&self, caller: &str) -> Result<Permit, Refusal> {
        let limits = self.by_caller.get_with_by_ref(caller, || Arc::new(CallerLimits::new(self.requests_per_second)));
        if limits.rate.check().is_err() {
            return Err(too_many_requests(&format!("{} a second", self.requests_per_second)));
        }
        let Ok(open_request) = limits.requests.clone().try_acquire_owned() else {
            return Err(too_many_requests(&format!("{REQUEST_CONCURRENCY} at once")));
        };
        Ok(Permit { limits, _open_request: open_request })
    }
}

fn too_many_requests(limit: &str) -> Refusal {
    let message = format!("too many requests: one caller may make {limit}; try again in a second");
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate", message).retry_after(1)
}
