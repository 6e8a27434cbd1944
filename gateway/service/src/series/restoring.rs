//! Merges series values from an export into the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::document::FormatError;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, HostHour, from_bytes, to_bytes};
use gridscope_schema::time::start_of_hour;
use gridscope_store::{Change, Result, Store, deletion_log};
use serde::de::IgnoredAny;

use super::deletion::DeletedRuns;
use super::dirty::DirtyMarker;
use super::hosts::{Host, StoredNodeList, merge_hour};
use super::values::SeriesValue;
use super::{dirty, keys};

type FormatResult<T> = std::result::Result<T, FormatError>;

/// Checks that a value can be decoded as the type that its key calls for.
pub fn validate_value(key: &str, value: &[u8]) -> FormatResult<()> {
    match keys::kind(key) {
        keys::HOST => from_bytes::<Host>(value).map(drop),
        keys::NODE_LIST => from_bytes::<StoredNodeList>(value).map(drop),
        keys::DIRTY => from_bytes::<DirtyMarker>(value).map(drop),
        keys::HOST_HOUR | keys::SHARED_HOUR => from_bytes::<HostHour>(value).map(drop),
        keys::RUN_SAMPLES => from_bytes::<Chunk>(value).map(drop),
        _ => from_bytes::<IgnoredAny>(value).map(drop),
    }
}

/// Removes from `values` the series that withdrawn imports supplied.
///
/// In an export, the `imported` keys come before the values of the runs that they name. `withdrawn_runs` therefore
/// carries each such run's document id and start from one call to the next.
pub async fn remove_withdrawn(
    store: &dyn Store,
    values: &mut BTreeMap<String, Vec<u8>>,
    is_withdrawn_import: impl Fn(&str) -> bool,
    withdrawn_runs: &mut BTreeSet<(String, UnixSeconds)>,
) -> Result<()> {
    let mut affected_documents = BTreeSet::new();
    values.retain(|key, _| {
        let run = keys::parse_run(key);
        if keys::kind(key) != keys::IMPORTED {
            return run.is_none_or(|run| !withdrawn_runs.contains(&(run.document.to_hex(), run.start)));
        }
        let is_withdrawn = keys::parse_import_id(key).is_some_and(&is_withdrawn_import);
        if is_withdrawn && let Some(run) = run {
            affected_documents.insert(run.document.to_hex());
            withdrawn_runs.insert((run.document.to_hex(), run.start));
        }
        !is_withdrawn
    });
    // A job that another source has supplied too may have a footprint from the removed series.
    dirty::mark_jobs(store, affected_documents).await
}

/// Merges values into the store, without what has expired or been erased. Returns the number of merged values.
///
/// The values must have passed [`validate_value`], and their jobs must be restored first.
pub async fn restore(store: &dyn Store, values: BTreeMap<String, Vec<u8>>) -> Result<usize> {
    let values = without_deleted(store, values).await?;
    let count = values.len();
    let value_keys = values.keys().cloned().collect();
    let change: Change = Arc::new(move |key, stored| {
        let restored = &values[key];
        match stored {
            Some(stored) => Ok(Some(merge_value(key, restored, stored)?)),
            None => Ok(Some(restored.clone())),
        }
    });
    store.change_series(value_keys, change).await?;
    Ok(count)
}

/// Leaves out the raw samples that have expired, and the runs of jobs that have expired or been erased.
async fn without_deleted(store: &dyn Store, values: BTreeMap<String, Vec<u8>>) -> Result<BTreeMap<String, Vec<u8>>> {
    let document_ids = values.keys().filter_map(|key| keys::parse_run(key)).map(|run| run.document).collect();
    let deleted_runs = DeletedRuns::load(store, document_ids).await?;
    let first_kept_hour = deletion_log::until(store, deletion_log::NODES).await?.map_or(i64::MIN, start_of_hour);

    let mut kept_values = BTreeMap::new();
    for (key, value) in values {
        let kept_value = match keys::kind(&key) {
            keys::HOST => from_bytes::<Host>(&value)?.trim_before(first_kept_hour).map(|host| to_bytes(&host)),
            keys::HOST_HOUR => {
                let is_kept = keys::parse_hour_start(&key).is_some_and(|start| start >= first_kept_hour);
                is_kept.then_some(value)
            }
            _ => {
                let is_kept = keys::parse_run(&key).is_none_or(|run| !deleted_runs.contains(run));
                is_kept.then_some(value)
            }
        };
        if let Some(value) = kept_value {
            kept_values.insert(key, value);
        }
    }
    Ok(kept_values)
}

/// Merges a restored value with the stored value, which counts as the later of the two. A damaged stored value is
/// replaced.
fn merge_value(key: &str, restored: &[u8], stored: &[u8]) -> FormatResult<Vec<u8>> {
    if stored == restored || validate_value(key, stored).is_err() {
        return Ok(restored.to_vec());
    }
    match keys::kind(key) {
        keys::HOST => merge_encoded(restored, stored, Host::merge),
        keys::DIRTY => merge_encoded(restored, stored, DirtyMarker::merge),
        keys::HOST_HOUR | keys::SHARED_HOUR => {
            merge_encoded(restored, stored, |hour, later| _ = merge_hour(hour, later))
        }
        keys::RUN_SAMPLES => merge_encoded(restored, stored, Chunk::merge),
        _ => Ok(stored.to_vec()),
    }
}

fn merge_encoded<T: SeriesValue>(earlier: &[u8], later: &[u8], merge_into: fn(&mut T, T)) -> FormatResult<Vec<u8>> {
    let mut merged = from_bytes(earlier)?;
    merge_into(&mut merged, from_bytes(later)?);
    Ok(to_bytes(&merged))
}
