//! The lease that lets only one of a cluster's gateways do maintenance at a time.

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::engine::Engine;
use crate::state::RecordKind;

const LEASE_KEY: &str = "upkeep";
/// How long the other gateways wait for a gateway that has died during maintenance.
pub const LEASE_SECONDS: i64 = 60;

#[derive(Default, Serialize, Deserialize)]
struct LeaseRecord {
    /// The [`Engine::gateway_id`] of the last holder.
    holder: u64,
    /// The time at which the lease expires, or 0 if it has been released.
    until: UnixSeconds,
    /// The start of the hour in which the last successful pass began.
    #[serde(rename = "hour")]
    last_pass_hour: Option<UnixSeconds>,
}

/// This gateway's copy of the lease, which it may or may not hold.
pub struct Lease<'a> {
    engine: &'a Engine,
    /// The record's text as last read or written, for the next compare-and-swap.
    stored_json: Option<String>,
    record: LeaseRecord,
}

impl<'a> Lease<'a> {
    pub async fn read(engine: &'a Engine) -> Result<Lease<'a>> {
        let stored_json = engine.get_record(RecordKind::Engine, LEASE_KEY).await?;
        let record = stored_json.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Ok(Lease { engine, stored_json, record })
    }

    /// Whether another gateway holds the lease. A lease from a clock that is far ahead is ignored.
    pub fn is_held_by_other(&self, now: UnixSeconds) -> bool {
        let plausible_expiry = now..now + 10 * LEASE_SECONDS;
        self.record.holder != self.engine.gateway_id && plausible_expiry.contains(&self.record.until)
    }

    /// Returns the start of the hour in which the last successful pass of any gateway began.
    pub fn last_pass_hour(&self) -> Option<UnixSeconds> {
        self.record.last_pass_hour
    }

    /// Sets [`Lease::last_pass_hour`]. The next write of the lease stores the value.
    pub fn set_last_pass_hour(&mut self, hour: UnixSeconds) {
        self.record.last_pass_hour = Some(hour);
    }

    /// Takes the lease. Returns false if another gateway has changed the record since it was read.
    pub async fn acquire(&mut self, now: UnixSeconds) -> Result<bool> {
        self.record.holder = self.engine.gateway_id;
        self.hold_until(now + LEASE_SECONDS).await
    }

    /// Extends the lease, and fails if another gateway has taken it. Call this before each write.
    pub async fn renew(&mut self) -> Result<()> {
        if !self.hold_until(clock::now() + LEASE_SECONDS).await? {
            return Err(self.engine.connection.unavailable("another gateway has taken over"));
        }
        Ok(())
    }

    /// Gives up the lease. Returns false if another gateway had already taken it.
    pub async fn release(mut self) -> Result<bool> {
        self.hold_until(0).await
    }

    async fn hold_until(&mut self, until: UnixSeconds) -> Result<bool> {
        self.record.until = until;
        let json = json!(self.record).to_string();
        let expected = self.stored_json.as_deref();
        let is_held = self.engine.swap_record(RecordKind::Engine, LEASE_KEY, expected, Some(json.clone())).await?;
        if is_held {
            self.stored_json = Some(json);
        }
        Ok(is_held)
    }
}
