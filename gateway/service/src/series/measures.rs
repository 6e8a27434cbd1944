//! The figures that rules are about are kept with an ended run, so that judging many jobs decodes no series.

use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_insight::rules::RunStatistics;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{from_bytes, key, time_key, to_bytes};
use gridscope_store::{Result, SeriesStore};

use super::runs::Run;
use super::writes::Writes;

/// With the version and the span that they were taken for.
type Stored = (u32, RangeInclusive<UnixSeconds>, RunStatistics);

fn key_of(run: &Run) -> String {
    key(&["measures", run.attempt.document_id(), &time_key(*run.span.start())])
}

pub(super) async fn keep(
    store: &dyn SeriesStore,
    run: &Run<'_>,
    measures: RunStatistics,
    writes: &mut Writes,
) -> Result<()> {
    writes.put(store, key_of(run), to_bytes(&(RunStatistics::VERSION, run.span.clone(), measures))).await
}

/// Those of another version are passed over, as they can be taken again.
pub async fn stored(store: &dyn SeriesStore, runs: &[&Run<'_>]) -> Result<Vec<Option<RunStatistics>>> {
    let values = store.series_at(runs.iter().map(|run| key_of(run)).collect()).await?;
    let current = |(run, bytes): (&&Run, Option<Vec<u8>>)| {
        let (version, span, measures) = from_bytes::<Stored>(&bytes?).ok()?;
        ((version, &span) == (RunStatistics::VERSION, &run.span)).then_some(measures)
    };
    Ok(runs.iter().zip(values).map(current).collect())
}

pub async fn from_series(store: &Arc<dyn SeriesStore>, run: &Run<'_>) -> Result<RunStatistics> {
    let mut measures = RunStatistics::new(run.hosts.len());
    let add = |_: &str, chunk| {
        measures.add(&chunk, &run.span);
        Ok(())
    };
    run.each_host(store, &run.hosts, run.attempt.is_open, add).await?;
    Ok(measures)
}
