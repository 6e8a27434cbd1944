//! The figures behind the report of a run that has not ended.
//!
//! Reading a day of a thousand nodes takes seconds. For a large run, the figures of the default report are therefore
//! computed in the background. A report uses them while they lack no more than about one interval of its charts.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gridscope_insight::job_metrics::FootprintBuilder;
use gridscope_insight::rules::RunStatistics;
use gridscope_report::choice::Choice;
use gridscope_report::resampling::{Resampled, Resampler};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::Footprint;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::series::{from_bytes, to_bytes};
use gridscope_schema::time::HOUR;
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, SeriesStore, Store, StoreError};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::overview::MIN_HOSTS;
use super::runs::Run;
use super::write_buffer::WriteBuffer;
use super::{Footprints, keys};

/// Stored figures may lag by this part of the run's length, and by at most [`MAX_LAG_SECONDS`].
const LAG_DIVISOR: i64 = 120;
const MAX_LAG_SECONDS: i64 = 900;
/// A shorter run is read quickly enough on request.
const MIN_RUN_SECONDS: i64 = 4 * HOUR;
const MAX_RUNS: usize = 1000;
const MIN_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a pass is this many times as long as the pass.
const PAUSE_FACTOR: u32 = 9;

#[derive(Serialize, Deserialize)]
pub struct RunningFigures {
    /// The versions of the code that computed the figures.
    versions: [u32; 2],
    /// The time that the figures cover.
    pub span: RangeInclusive<UnixSeconds>,
    computed_at: UnixSeconds,
    pub footprint: Footprint,
    pub statistics: RunStatistics,
    pub resampled: Resampled,
}

const VERSIONS: [u32; 2] = [Resampled::VERSION, RunStatistics::VERSION];

fn key(run: &Run) -> String {
    keys::running_figures(run.attempt.document_id(), *run.span.start())
}

fn allowed_lag(run: &Run) -> i64 {
    ((run.span.end() - run.span.start()) / LAG_DIVISOR).min(MAX_LAG_SECONDS)
}

/// Reads all hosts once, for the footprint and the statistics, and for the charts of `chosen_hosts`.
pub async fn compute(
    store: &Arc<dyn SeriesStore>,
    run: &Run<'_>,
    choice: &Choice,
    chosen_hosts: &[String],
) -> Result<RunningFigures> {
    let mut resampler = Resampler::new(choice.clone(), choice.select_span(&run.span), chosen_hosts.len());
    let mut footprint = FootprintBuilder::new(run.hosts.len(), run.span.clone());
    let mut statistics = RunStatistics::new(run.hosts.len());
    let mut remaining = chosen_hosts.iter().peekable();
    let add = |host: &str, samples| {
        footprint.add(&samples);
        statistics.add(host, &samples, &run.span);
        match remaining.next_if(|next| *next == host) {
            Some(_) => resampler.add_host(host, samples).map_err(StoreError::Refused),
            None => Ok(()),
        }
    };
    run.for_each_host(store, &run.hosts, true, add).await?;
    Ok(RunningFigures {
        versions: VERSIONS,
        span: run.span.clone(),
        computed_at: clock::now(),
        footprint: footprint.finish(),
        statistics,
        resampled: block_in_place(|| resampler.finish()),
    })
}

/// Returns the stored figures of the default report, if they are recent enough.
pub async fn load(store: &dyn SeriesStore, run: &Run<'_>) -> Result<Option<RunningFigures>> {
    load_within(store, run, allowed_lag(run)).await
}

async fn load_within(store: &dyn SeriesStore, run: &Run<'_>, max_lag: i64) -> Result<Option<RunningFigures>> {
    if !run.attempt.is_open || run.hosts.len() < MIN_HOSTS {
        return Ok(None);
    }
    let Some(bytes) = store.series_at(vec![key(run)]).await?.pop().flatten() else { return Ok(None) };
    // Samples can arrive late, so the figures age even while the run's end stands still.
    let is_recent = |figures: &RunningFigures| {
        let lags = [run.span.end() - figures.span.end(), clock::now() - figures.computed_at];
        figures.versions == VERSIONS && lags.iter().all(|lag| (0..=max_lag).contains(lag))
    };
    Ok(from_bytes(&bytes).ok().filter(is_recent))
}

/// Deletes the figures of a run that has ended.
pub(super) fn delete(run: &Run, writes: &mut WriteBuffer) {
    if run.hosts.len() >= MIN_HOSTS {
        writes.delete(key(run));
    }
}

/// Computes the figures that are halfway to being too old, for the runs whose scheduler has reported in the last hour.
async fn update(store: &Arc<dyn Store>, footprints: &Footprints) -> Result<()> {
    if !footprints.has_hosts().await? {
        return Ok(());
    }
    let series: Arc<dyn SeriesStore> = store.clone();
    let snapshot = store.snapshot().await?;
    let watermarks = snapshot.watermarks();
    let large_runs = Filter::All(vec![
        Filter::in_table(Table::Attempts),
        Filter::flag(Field::IsOpen),
        Filter::Between(Field::Nodes, MIN_HOSTS as i64, i64::MAX),
    ]);
    for row in store.rows(&Scope::everything(), PageRequest::first(large_runs, &[], MAX_RUNS)).await? {
        let attempt = &row.attempt;
        let as_of = watermarks.get(&(attempt.origin.clone(), attempt.scheduler.clone())).copied();
        let Some(run) = Run::from_attempt(attempt, as_of.filter(|as_of| clock::now() - as_of < HOUR)) else { continue };
        let is_large = run.hosts.len() >= MIN_HOSTS && run.span.end() - run.span.start() >= MIN_RUN_SECONDS;
        if !is_large || load_within(&*series, &run, allowed_lag(&run) / 2).await?.is_some() {
            continue;
        }
        // Jobs are not moved or deleted while footprints are paused.
        let _paused = footprints.pause().await;
        match compute(&series, &run, &Choice::default(), &run.hosts).await {
            Ok(figures) => {
                let mut writes = WriteBuffer::default();
                writes.put(&*series, key(&run), to_bytes(&figures)).await?;
                writes.flush(&*series).await?;
            }
            // The run has too many values for a default report.
            Err(StoreError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Never returns.
pub(crate) async fn update_periodically(store: &Arc<dyn Store>, footprints: &Footprints) {
    let mut is_failing = false;
    loop {
        let started = Instant::now();
        let result = update(store, footprints).await;
        if let (Err(error), false) = (&result, is_failing) {
            tracing::warn!(%error, "cannot update the reports of large running jobs; trying again soon");
        }
        is_failing = result.is_err();
        tokio::time::sleep((started.elapsed() * PAUSE_FACTOR).max(MIN_PAUSE)).await;
    }
}
