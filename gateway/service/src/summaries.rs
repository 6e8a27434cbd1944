//! Keeps the store's summaries up to date in the background.

use std::time::{Duration, Instant};

use gridscope_store::Store;
use gridscope_store::summaries::SummaryPass;

use crate::metrics::Metrics;

const MIN_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// With nothing to compute, the pause after a step is this many times as long as the step.
const IDLE_PAUSE_FACTOR: u32 = 30;
/// The pause while summaries are missing. It leaves time to queries and ingest.
const BUSY_PAUSE: Duration = Duration::from_secs(1);

/// Never returns.
pub(crate) async fn update_periodically(store: &dyn Store, metrics: &Metrics) {
    let mut is_failing = false;
    loop {
        let started = Instant::now();
        let result = store.update_summaries(SummaryPass::Step).await;
        let mut pause = (started.elapsed() * IDLE_PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
        match &result {
            Ok(status) => {
                metrics.summary_blocks.set(status.blocks as i64);
                metrics.missing_summary_blocks.set(status.missing_blocks as i64);
                if status.missing_blocks > 0 {
                    pause = if status.computed_blocks > 0 { BUSY_PAUSE } else { MIN_PAUSE };
                } else if status.computed_blocks > 0 {
                    pause = MIN_PAUSE;
                }
            }
            Err(error) if !is_failing => tracing::warn!(%error, "cannot update the summaries; trying again soon"),
            Err(_) => {}
        }
        is_failing = result.is_err();
        tokio::time::sleep(pause).await;
    }
}
