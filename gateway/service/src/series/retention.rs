//! Deletes old raw samples. The samples that are stored with ended runs stay.

use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{from_bytes, to_bytes};
use gridscope_schema::time::start_of_hour;
use gridscope_store::{Change, Result, Store};

use super::hosts::Host;
use super::{hosts, keys, values};

const HOUR_BATCH_SIZE: usize = 1000;

/// Deletes the raw samples of the hours that ended before `cutoff`, and returns the number of these host hours.
///
/// Recompute the dirty footprints first, because a run's own samples are copied from the raw samples.
pub async fn expire_raw_samples(store: &dyn Store, cutoff: UnixSeconds, is_dry_run: bool) -> Result<usize> {
    let first_kept_hour = start_of_hour(cutoff);
    let mut hour_count = 0;
    for host in hosts::all(store).await? {
        if host.reporters.values().all(|reporter| reporter.first_sample_at >= first_kept_hour) {
            continue;
        }
        let expired_keys = host.hour_keys(&(0..=first_kept_hour - 1));
        for key_batch in expired_keys.chunks(HOUR_BATCH_SIZE) {
            let stored_hours = store.series_at(key_batch.to_vec()).await?;
            hour_count += stored_hours.iter().flatten().count();
            if !is_dry_run {
                values::delete(store, key_batch.to_vec()).await?;
            }
        }
        if !is_dry_run {
            trim_host_record(store, &host, first_kept_hour).await?;
        }
    }
    Ok(hour_count)
}

/// Removes the time before `first_kept_hour` from a host's record. Deletes the record if no later samples exist.
async fn trim_host_record(store: &dyn Store, host: &Host, first_kept_hour: UnixSeconds) -> Result<()> {
    let trim: Change = Arc::new(move |_, stored| {
        let Some(bytes) = stored else { return Ok(None) };
        let trimmed = from_bytes::<Host>(bytes)?.trim_before(first_kept_hour);
        Ok(trimmed.map(|host| to_bytes(&host)))
    });
    store.change_series(vec![keys::host(&host.site, &host.name)], trim).await
}
