//! The statistics that rules need are stored with each ended run, so that checking many jobs decodes no series.

use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_insight::rules::RunStatistics;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{from_bytes, to_bytes};
use gridscope_store::{Result, SeriesStore};
use serde::{Deserialize, Serialize};

use super::keys;
use super::runs::Run;
use super::write_buffer::WriteBuffer;

#[derive(Serialize, Deserialize)]
struct StoredStatistics {
    /// The [`RunStatistics::VERSION`] of the code that computed the statistics.
    version: u32,
    /// The run's span when the statistics were computed.
    span: RangeInclusive<UnixSeconds>,
    statistics: RunStatistics,
}

fn key(run: &Run) -> String {
    keys::run_statistics(run.attempt.document_id(), *run.span.start())
}

pub(super) async fn save(
    store: &dyn SeriesStore,
    run: &Run<'_>,
    statistics: RunStatistics,
    writes: &mut WriteBuffer,
) -> Result<()> {
    let stored = StoredStatistics { version: RunStatistics::VERSION, span: run.span.clone(), statistics };
    writes.put(store, key(run), to_bytes(&stored)).await
}

/// Returns each run's stored statistics. Statistics that are damaged, or are of another version or span, give `None`,
/// because they can be computed again.
pub async fn load(store: &dyn SeriesStore, runs: &[&Run<'_>]) -> Result<Vec<Option<RunStatistics>>> {
    let run_keys = runs.iter().map(|run| key(run)).collect();
    let values = store.series_at(run_keys).await?;
    Ok(runs.iter().zip(values).map(|(run, bytes)| decode_if_current(run, &bytes?)).collect())
}

fn decode_if_current(run: &Run, bytes: &[u8]) -> Option<RunStatistics> {
    let stored: StoredStatistics = from_bytes(bytes).ok()?;
    let is_current = stored.version == RunStatistics::VERSION && stored.span == run.span;
    is_current.then_some(stored.statistics)
}

/// Computes a run's statistics from its samples.
pub async fn compute(store: &Arc<dyn SeriesStore>, run: &Run<'_>) -> Result<RunStatistics> {
    let mut statistics = RunStatistics::new(run.hosts.len());
    let add_host = |host: &str, samples| {
        statistics.add(host, &samples, &run.span);
        Ok(())
    };
    run.for_each_host(store, &run.hosts, run.attempt.is_open, add_host).await?;
    Ok(statistics)
}
