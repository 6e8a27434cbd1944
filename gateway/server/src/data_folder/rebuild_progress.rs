//! Shows how far a rebuild of the index has come, as after an upgrade: as a bar on a terminal, and otherwise in the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gridscope_store::Store;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const BAR_STEPS: u64 = 1000;

/// Returns once the index is complete.
pub(super) async fn show(store: Arc<dyn Store>) {
    let mut bar = None;
    let mut logged_at = Instant::now();
    while let Ok(snapshot) = store.snapshot().await
        && !snapshot.is_complete
    {
        if let Some(fraction) = snapshot.rebuilt_fraction {
            let bar = bar.get_or_insert_with(new_bar);
            bar.set_position((fraction * BAR_STEPS as f64) as u64);
            if bar.is_hidden() && logged_at.elapsed() >= LOG_INTERVAL {
                tracing::info!(percent = (100.0 * fraction) as u8, "building the index");
                logged_at = Instant::now();
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("building the index {wide_bar} {percent} %, {eta} left");
    ProgressBar::new(BAR_STEPS).with_style(style.expect("a valid template")).with_finish(ProgressFinish::AndClear)
}
