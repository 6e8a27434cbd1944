//! The background task that applies the retention settings once a day.

use std::collections::BTreeMap;
use std::time::Duration;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::{Result, Store, await_index};
use tokio::time::Instant;

use super::operation::{Operation, run_step};
use super::retention::{Cutoffs, DAY, RetentionSettings};
use super::step::StepCursor;
use crate::gateway::Gateway;

const FIRST_PASS_DELAY: Duration = Duration::from_secs(3);
const PASS_INTERVAL: Duration = Duration::from_secs(DAY as u64);
/// The interval until the next pass, after a pass that failed.
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_secs(600);

/// Expires old data soon after the start, and then once a day. Never returns.
pub async fn expire_daily(gateway: &Gateway, retention: &RetentionSettings) {
    let mut next_pass = Instant::now() + FIRST_PASS_DELAY;
    let mut clock = CautiousClock::default();
    while retention.cutoffs() != Cutoffs::default() {
        tokio::time::sleep_until(next_pass).await;
        match run_pass(gateway, retention, &mut clock).await {
            Ok(counts) => {
                tracing::info!(?counts, "old records have expired");
                next_pass = Instant::now().max(next_pass + PASS_INTERVAL);
            }
            Err(error) => {
                tracing::warn!(%error, "old records cannot expire; trying again in ten minutes");
                next_pass = Instant::now() + INTERVAL_AFTER_FAILURE;
            }
        }
    }
    std::future::pending().await
}

/// Runs all steps of an expiry, and returns the sums of their counts.
async fn run_pass(
    gateway: &Gateway,
    retention: &RetentionSettings,
    clock: &mut CautiousClock,
) -> Result<BTreeMap<String, u64>> {
    let cutoffs = retention.cutoffs_at(clock.now(gateway.store()).await?);
    let mut totals = BTreeMap::new();
    let mut next = Some(StepCursor::default());
    while let Some(cursor) = next {
        let began = Instant::now();
        let outcome = run_step(gateway, Operation::Expire { cutoffs, is_dry_run: false }, cursor).await?;
        for (name, count) in outcome.counts {
            *totals.entry(name).or_default() += count;
        }
        for problem in &outcome.problems {
            tracing::error!(problem, "a job cannot expire");
        }
        next = outcome.next;
        // Resting for as long as the step took limits the pass to half of a core.
        tokio::time::sleep(began.elapsed()).await;
    }
    Ok(totals)
}

/// Gives the time for each pass, without trusting a system clock that is ahead, which would delete too much.
///
/// The first time is at most a day after the last heartbeat of any agent. Each later time is at most the previous time
/// plus twice the time that has really passed.
#[derive(Default)]
struct CautiousClock {
    previous: Option<PassTime>,
}

struct PassTime {
    wall: UnixSeconds,
    instant: Instant,
}

impl CautiousClock {
    async fn now(&mut self, store: &dyn Store) -> Result<UnixSeconds> {
        let system_time = clock::now();
        let limit = match &self.previous {
            Some(previous) => Some(previous.wall + 2 * previous.instant.elapsed().as_secs() as i64),
            None => last_agent_heartbeat(store, system_time).await?.map(|heartbeat| heartbeat + DAY),
        };
        let wall = limit.map_or(system_time, |limit| system_time.min(limit));
        self.previous = Some(PassTime { wall, instant: Instant::now() });
        Ok(wall)
    }
}

async fn last_agent_heartbeat(store: &dyn Store, now: UnixSeconds) -> Result<Option<UnixSeconds>> {
    let snapshot = await_index(store).await?;
    let from_agents = snapshot.schedulers.iter().filter(|status| status.provenance.is_none());
    Ok(from_agents.filter_map(|status| status.as_of(now)).max())
}
