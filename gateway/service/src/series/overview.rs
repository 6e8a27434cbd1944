//! What a large run's report shows by default is gathered when its series are kept, and not when someone waits for it.

use std::ops::RangeInclusive;

use gridscope_report::choice::Choice;
use gridscope_report::resampling::{Resampled, Resampler};
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Chunk, from_bytes, key, time_key, to_bytes};
use gridscope_store::{Result, SeriesStore};

use super::runs::Run;
use super::writes::Writes;

const MIN_HOSTS: usize = 100;

/// With the version and the span that it was gathered for.
type Stored = (u32, RangeInclusive<UnixSeconds>, Resampled);

pub struct Overview(Option<Resampler>);

/// `None` for a run that is too small to have one.
fn key_of(run: &Run) -> Option<String> {
    (run.hosts.len() >= MIN_HOSTS).then(|| key(&["overview", run.attempt.document_id(), &time_key(*run.span.start())]))
}

impl Overview {
    pub fn of(run: &Run) -> Overview {
        Overview(key_of(run).map(|_| Resampler::new(Choice::default(), run.span.clone(), run.hosts.len())))
    }

    pub fn add(&mut self, host: &str, chunk: &Chunk) {
        self.0.take_if(|gatherer| gatherer.add_host(host, chunk.clone()).is_err());
    }

    pub(super) async fn keep(self, store: &dyn SeriesStore, run: &Run<'_>, writes: &mut Writes) -> Result<()> {
        let Some(key) = key_of(run) else { return Ok(()) };
        let Some(gathered) = self.0.map(Resampler::finish).filter(|gathered| !gathered.charts.is_empty()) else {
            writes.remove(key);
            return Ok(());
        };
        writes.put(store, key, to_bytes(&(Resampled::VERSION, run.span.clone(), gathered))).await
    }
}

/// One of another version is passed over, as it can be gathered again.
pub async fn stored(store: &dyn SeriesStore, run: &Run<'_>) -> Result<Option<Resampled>> {
    let Some(key) = key_of(run) else { return Ok(None) };
    let stored = store.series_at(vec![key]).await?.pop().flatten().and_then(|bytes| from_bytes::<Stored>(&bytes).ok());
    Ok(stored.filter(|(version, span, _)| (*version, span) == (Resampled::VERSION, &run.span)).map(|(.., it)| it))
}
