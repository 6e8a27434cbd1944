//! Each caller's share of the gateway, so that a noisy one does not starve the others.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use gridscope_transport::Refusal;
use moka::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const REQUESTS_AT_ONCE: usize = 64;
/// Of one caller's requests, so many are being answered, and the others wait.
const MAX_RUNNING_QUERIES: usize = 12;
const SEARCHES_AT_ONCE: usize = 2;
const UPLOADS_AT_ONCE: usize = 2;

pub struct Share {
    rate: DefaultDirectRateLimiter,
    requests: Arc<Semaphore>,
    pub queries: Semaphore,
    /// One request can ask for hundreds.
    pub searches: Arc<Semaphore>,
    /// Taken before a batch is read, which bounds the memory that one caller holds.
    pub uploads: Semaphore,
}

/// A request that has been let in.
pub struct Turn {
    pub share: Arc<Share>,
    _place: OwnedSemaphorePermit,
}

pub struct Shares {
    per_second: NonZeroU32,
    by_caller: Cache<String, Arc<Share>>,
}

impl Shares {
    pub fn new(per_second: NonZeroU32) -> Shares {
        let by_caller = Cache::builder().max_capacity(100_000).time_to_idle(Duration::from_secs(600)).build();
        Shares { per_second, by_caller }
    }

    pub fn admit(&self, caller: &str) -> Result<Turn, Refusal> {
        let share = self.by_caller.get_with_by_ref(caller, || {
            let burst = self.per_second.saturating_add(self.per_second.get());
            Arc::new(Share {
                rate: RateLimiter::direct(Quota::per_second(self.per_second).allow_burst(burst)),
                requests: Semaphore::new(REQUESTS_AT_ONCE).into(),
                queries: Semaphore::new(MAX_RUNNING_QUERIES),
                searches: Semaphore::new(SEARCHES_AT_ONCE).into(),
                uploads: Semaphore::new(UPLOADS_AT_ONCE),
            })
        });
        let too_many = |limit| {
            let message = format!("too many requests: one caller may make {limit}; try again in a second");
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate", message).retry_after(1)
        };
        share.rate.check().map_err(|_| too_many(format!("{} a second", self.per_second)))?;
        let place =
            share.requests.clone().try_acquire_owned().map_err(|_| too_many(format!("{REQUESTS_AT_ONCE} at once")))?;
        Ok(Turn { share, _place: place })
    }
}
