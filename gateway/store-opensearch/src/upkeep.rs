//! The work that no request waits for. Of the gateways on one cluster, whichever has the lease does it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Hour, keys_under};
use gridscope_schema::time::start_of_hour;
use gridscope_store::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Engine;
use super::bulk::When;
use super::hours::{Mark, Period};
use super::state::Kind;
use super::versions::Versions;

const KEY: &str = "upkeep";
const PAUSE: Duration = Duration::from_secs(5);
/// How long the others wait for a gateway that has died at this work.
const LEASE_SECONDS: i64 = 60;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    holder: u64,
    until: UnixSeconds,
    /// The hour that had not ended at the last pass.
    hour: Option<UnixSeconds>,
}

pub struct Lease<'a> {
    engine: &'a Engine,
    /// As it is in the cluster.
    text: Option<String>,
    stored: Stored,
}

impl Lease<'_> {
    async fn hold_until(&mut self, until: UnixSeconds) -> Result<bool> {
        self.stored.until = until;
        let text = json!(self.stored).to_string();
        let is_held = self.engine.swap(Kind::Engine, KEY, self.text.as_deref(), Some(text.clone())).await?;
        if is_held {
            self.text = Some(text);
        }
        Ok(is_held)
    }

    /// To be called before each write.
    pub async fn renew(&mut self) -> Result<()> {
        let is_held = self.hold_until(super::now() + LEASE_SECONDS).await?;
        is_held.then_some(()).ok_or_else(|| self.engine.connection.unavailable("another gateway has taken over"))
    }
}

pub async fn run(engine: Arc<Engine>) {
    let (mut pause, mut has_failed) = (PAUSE, false);
    loop {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        let result = engine.keep_up().await;
        if let (Err(error), false) = (&result, has_failed) {
            tracing::warn!(%error, "cannot update the cluster's usage and capacity indexes; trying again soon");
        }
        has_failed = result.is_err();
        // The cluster has better things to do than to compute the same hours without a break.
        pause = (began.elapsed() * 4).clamp(PAUSE, Duration::from_secs(300));
    }
}

impl Engine {
    /// Does all that is due, unless another gateway is at it.
    pub(crate) async fn keep_up(&self) -> Result<()> {
        let _alone = self.keeping_up.lock().await;
        self.versions().await?;
        self.notice_losses().await?;
        let versions = self.versions().await?;
        let text = self.read(Kind::Engine, KEY).await?.map(|(_, text)| text);
        let stored: Stored = text.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let (now, last_hour) = (super::now(), stored.hour);
        // A lease from a clock that runs far ahead counts for nothing.
        if stored.holder != self.holder && (now..now + 10 * LEASE_SECONDS).contains(&stored.until) {
            return Ok(());
        }
        let found = self.records(Kind::Mark, "").await?;
        if found.is_empty() && last_hour == Some(start_of_hour(now)) && versions.rewriting.is_none() {
            return Ok(());
        }
        let mut lease = Lease { engine: self, text, stored: Stored { holder: self.holder, ..stored } };
        if !lease.hold_until(now + LEASE_SECONDS).await? {
            return Ok(());
        }
        self.finish_rewriting(versions, &mut lease).await?;

        let mut marks: Vec<Mark> = found.iter().filter_map(|(_, text)| serde_json::from_str(text).ok()).collect();
        marks.extend(last_hour.map(|from| Mark::Usage(String::new(), Period { from, to: now })));
        let result = self.update_hours(&marks, &mut lease).await;
        if result.is_ok() {
            lease.stored.hour = Some(start_of_hour(now));
        }
        if !lease.hold_until(0).await? {
            // This gateway stalled, and may have written older totals over those of the one that took over.
            return self
                .connection
                .write(&marks.iter().map(|mark| self.mark(mark)).collect::<Vec<_>>())
                .await
                .map(drop);
        }
        result?;
        let done: Vec<_> = found.iter().map(|(key, _)| self.record(Kind::Mark, key, None, When::Always)).collect();
        self.connection.write(&done).await.map(drop)
    }

    /// Returns once all that is due now has been done, here or by the gateway that has the lease.
    pub(crate) async fn await_upkeep(&self) -> Result<()> {
        let due = self.records(Kind::Mark, "").await?;
        let began = Instant::now();
        while began.elapsed().as_secs() < 2 * LEASE_SECONDS.unsigned_abs() {
            self.keep_up().await?;
            if !self.records(Kind::Mark, "").await?.iter().any(|mark| due.contains(mark)) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Err(self.connection.unavailable("another gateway is still updating the usage index"))
    }

    async fn finish_rewriting(&self, mut versions: Versions, lease: &mut Lease<'_>) -> Result<()> {
        while let Some(after) = versions.rewriting.clone() {
            let next = Versions {
                rewriting: self.rewrite_rows(Some(after.as_str()).filter(|it| !it.is_empty())).await?,
                ..versions
            };
            lease.renew().await?;
            if next.rewriting.is_none() {
                let mut hours = keys_under(&[Hour::KIND]);
                while let Some(rest) = self.rewrite_node_rows(hours).await? {
                    hours = rest;
                    lease.renew().await?;
                }
                let all = [Mark::Usage(String::new(), Period::ALWAYS), Mark::Capacity(Period::ALWAYS)];
                self.connection.write(&all.map(|mark| self.mark(&mark))).await?;
            }
            self.change_versions(Some(&versions), &next).await?;
            versions = self.versions().await?;
        }
        Ok(())
    }
}
