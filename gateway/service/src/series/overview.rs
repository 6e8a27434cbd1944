//! The default charts of a large run's report. They are resampled when the run has ended, so that no request waits for
//! that.

use std::ops::RangeInclusive;

use gridscope_report::choice::Choice;
use gridscope_report::resampling::{Resampled, Resampler};
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Chunk, from_bytes, to_bytes};
use gridscope_store::{Result, SeriesStore};
use serde::{Deserialize, Serialize};

use super::keys;
use super::runs::Run;
use super::write_buffer::WriteBuffer;

/// The minimum number of hosts for which a run gets an overview.
pub(super) const MIN_HOSTS: usize = 100;

#[derive(Serialize, Deserialize)]
struct StoredOverview {
    /// The [`Resampled::VERSION`] of the code that resampled the run.
    version: u32,
    /// The run's span when it was resampled.
    span: RangeInclusive<UnixSeconds>,
    resampled: Resampled,
}

fn is_large(run: &Run) -> bool {
    run.hosts.len() >= MIN_HOSTS
}

fn key(run: &Run) -> String {
    keys::overview(run.attempt.document_id(), *run.span.start())
}

/// Builds a run's overview from its samples, one host at a time.
pub(super) struct OverviewBuilder {
    /// `None` if the run is not large, or if resampling has failed.
    resampler: Option<Resampler>,
}

impl OverviewBuilder {
    pub fn new(run: &Run) -> OverviewBuilder {
        let resampler = is_large(run).then(|| Resampler::new(Choice::default(), run.span.clone(), run.hosts.len()));
        OverviewBuilder { resampler }
    }

    pub fn add(&mut self, host: &str, samples: &Chunk) {
        if let Some(resampler) = &mut self.resampler
            && resampler.add_host(host, samples.clone()).is_err()
        {
            self.resampler = None;
        }
    }

    /// Writes the overview. If a large run has no charts, deletes its earlier overview.
    pub async fn save(self, store: &dyn SeriesStore, run: &Run<'_>, writes: &mut WriteBuffer) -> Result<()> {
        if !is_large(run) {
            return Ok(());
        }
        match self.resampler.map(Resampler::finish) {
            Some(resampled) if !resampled.charts.is_empty() => {
                let stored = StoredOverview { version: Resampled::VERSION, span: run.span.clone(), resampled };
                writes.put(store, key(run), to_bytes(&stored)).await?;
            }
            _ => writes.delete(key(run)),
        }
        Ok(())
    }
}

/// Returns a run's stored overview. An overview that is damaged, or is of another version or span, gives `None`,
/// because the run can be resampled again.
pub async fn load(store: &dyn SeriesStore, run: &Run<'_>) -> Result<Option<Resampled>> {
    if !is_large(run) {
        return Ok(None);
    }
    let Some(bytes) = store.series_at(vec![key(run)]).await?.pop().flatten() else { return Ok(None) };
    let Ok(stored) = from_bytes::<StoredOverview>(&bytes) else { return Ok(None) };
    let is_current = stored.version == Resampled::VERSION && stored.span == run.span;
    Ok(is_current.then_some(stored.resampled))
}
