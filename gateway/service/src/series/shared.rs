//! The series that a host's jobs share are stored once for each hour, and not with each job.
//!
//! Among a run's saved samples, a shared series with no points refers to those hours. The hours outlive the raw samples,
//! and are deleted once no job is left that can refer to them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_insight::job_metrics::shareable_series;
use gridscope_schema::UnixSeconds;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, HostHour, Point, TimeSeries, TimeSeriesKey, from_bytes, keys_under, to_bytes};
use gridscope_schema::time::start_of_hour;
use gridscope_store::{Change, Result, SeriesStore, Step};

use super::hosts::merge_hour;
use super::{keys, values};

const DELETION_BATCH_SIZE: usize = 200;

/// Returns the part of a raw hour that jobs can share.
pub fn of_raw_hour(hour: &HostHour) -> HostHour {
    HostHour {
        origin: hour.origin.clone(),
        site: hour.site.clone(),
        host: hour.host.clone(),
        start: hour.start,
        is_site_granted: hour.is_site_granted,
        chunk: shareable_series(&hour.chunk),
    }
}

fn is_reference(series: &TimeSeries) -> bool {
    series.is_shared && series.points.is_empty()
}

pub fn has_references(saved: &Chunk) -> bool {
    saved.series.values().any(is_reference)
}

/// Returns the points of one series that lie in a run. A sample at the very start is of the time before the run.
fn points_in_run(hours: &[HostHour], key: &TimeSeriesKey, span: &RangeInclusive<UnixSeconds>) -> Vec<Point> {
    let mut in_run = TimeSeries::default();
    for series in hours.iter().filter_map(|hour| hour.chunk.series.get(key)) {
        let points = series.points.iter().filter(|(at, _)| at > span.start() && at <= span.end()).copied().collect();
        in_run.merge(TimeSeries { points, ..TimeSeries::default() });
    }
    in_run.points
}

/// Replaces each shared series with a reference, if `hours` have exactly its points.
pub fn replace_with_references(samples: &mut Chunk, hours: &[HostHour], span: &RangeInclusive<UnixSeconds>) {
    for (key, series) in samples.series.iter_mut().filter(|(_, series)| series.is_shared) {
        if series.points == points_in_run(hours, key, span) {
            series.points = Vec::new();
        }
    }
}

/// Replaces each reference with its points, and drops the references that have none.
pub fn resolve_references(saved: &mut Chunk, hours: &[HostHour], span: &RangeInclusive<UnixSeconds>) {
    for (key, series) in saved.series.iter_mut().filter(|(_, series)| is_reference(series)) {
        series.points = points_in_run(hours, key, span);
    }
    saved.series.retain(|_, series| !is_reference(series));
}

/// Returns every origin's shared hours of one host that overlap `span`.
pub async fn load(
    store: &dyn SeriesStore,
    site: &str,
    host: &str,
    span: &RangeInclusive<UnixSeconds>,
) -> Result<Vec<HostHour>> {
    let start = keys::shared_hours_from(site, host, start_of_hour(*span.start()));
    let end = keys::shared_hours_from(site, host, span.end().saturating_add(1));
    Ok(values::list(store, start..end).await?.into_iter().map(|(_, hour)| hour).collect())
}

/// Returns the step that merges encoded hours into the stored hours. Most are stored already, and need no decoding.
pub fn save_step(hours: BTreeMap<String, Vec<u8>>) -> Step {
    let hour_keys = hours.keys().cloned().collect();
    let change: Change = Arc::new(move |key, stored| {
        let new_bytes = &hours[key];
        let Some(stored) = stored.filter(|stored| stored != new_bytes) else { return Ok(Some(new_bytes.clone())) };
        let mut hour: HostHour = from_bytes(stored)?;
        merge_hour(&mut hour, from_bytes(new_bytes)?);
        Ok(Some(to_bytes(&hour)))
    });
    (hour_keys, change)
}

/// Deletes the hours that ended before `cutoff`. Reads only those, and one value of each host.
pub async fn delete_before(store: &dyn SeriesStore, cutoff: UnixSeconds) -> Result<()> {
    let mut remaining = keys_under(&[keys::SHARED_HOUR]);
    while let Some((first_key, _)) = store.series_within(remaining.clone(), 1).await?.pop() {
        let mut names = keys::parts(&first_key).skip(1);
        let (site, host) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
        let expired = first_key.clone()..keys::shared_hours_from(site, host, start_of_hour(cutoff));
        while !expired.is_empty() {
            let page = store.series_within(expired.clone(), DELETION_BATCH_SIZE).await?;
            let is_last_page = page.len() < DELETION_BATCH_SIZE;
            values::delete(store, page.into_iter().map(|(key, _)| key).collect()).await?;
            if is_last_page {
                break;
            }
        }
        remaining.start = keys_under(&[keys::SHARED_HOUR, site, host]).end;
    }
    Ok(())
}
