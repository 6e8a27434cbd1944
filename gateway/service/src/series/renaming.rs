//! Moves series to the current names of their origins and sites, and to their jobs' new ids.
//!
//! A value is merged in under its new key before its old key is deleted, so an interrupted move can be repeated.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::document::{Document, FormatError, JobId};
use gridscope_schema::series::{HostHour, from_bytes, keys_under, to_bytes};
use gridscope_store::renames::Renames;
use gridscope_store::{Change, Result, Store};

use super::hosts::{Host, StoredNodeList};
use super::{keys, restoring, values};

const BATCH_SIZE: usize = 200;
/// The kinds of value that name an origin or a site.
pub const RENAMED_KINDS: [&str; 4] = [keys::HOST_HOUR, keys::SHARED_HOUR, keys::HOST, keys::NODE_LIST];

/// A value and its key, with the current names of its origins and site.
struct RenamedValue {
    key: String,
    bytes: Vec<u8>,
}

fn rename_value(renames: &Renames, key: &str, bytes: &[u8]) -> std::result::Result<RenamedValue, FormatError> {
    match keys::kind(key) {
        kind @ (keys::HOST_HOUR | keys::SHARED_HOUR) => {
            let mut hour: HostHour = from_bytes(bytes)?;
            renames.apply(&mut hour.origin);
            renames.apply(&mut hour.site);
            Ok(RenamedValue { key: keys::of_hour(kind, &hour), bytes: to_bytes(&hour) })
        }
        keys::HOST => {
            let old_host: Host = from_bytes(bytes)?;
            let mut host = Host::new(renames.current(&old_host.site).into(), old_host.name);
            for (origin, reporter) in old_host.reporters {
                host.merge_reporter(renames.current(&origin).into(), reporter);
            }
            Ok(RenamedValue { key: keys::host(&host.site, &host.name), bytes: to_bytes(&host) })
        }
        keys::NODE_LIST => {
            let mut node_list: StoredNodeList = from_bytes(bytes)?;
            renames.apply(&mut node_list.origin);
            renames.apply(&mut node_list.site);
            renames.apply_to_site(&mut node_list.list.site);
            let key = keys::node_list(&node_list.origin, &node_list.list.scheduler);
            Ok(RenamedValue { key, bytes: to_bytes(&node_list) })
        }
        _ => Ok(RenamedValue { key: key.into(), bytes: bytes.into() }),
    }
}

/// Applies the renames to one page of the values of a kind in [`RENAMED_KINDS`], from the key `start`. Returns the
/// start of the next page, or `None` after the last page. A damaged value is skipped.
pub async fn rename_values(
    store: &dyn Store,
    renames: &Arc<Renames>,
    kind: &str,
    start: Option<String>,
) -> Result<Option<String>> {
    let mut key_range = keys_under(&[kind]);
    if let Some(start) = start {
        key_range.start = start;
    }
    let page = store.series_within(key_range, BATCH_SIZE).await?;
    let next_start = values::next_page_start(&page, BATCH_SIZE);

    let mut moved_values = Vec::new();
    let mut old_keys = Vec::new();
    let mut keys_to_rewrite = Vec::new();
    for (key, bytes) in page {
        // An hour's key has all of the hour's names, so most hours need no decoding.
        if matches!(kind, keys::HOST_HOUR | keys::SHARED_HOUR) && !keys::parts(&key).any(|part| renames.is_former(part))
        {
            continue;
        }
        let Ok(renamed) = rename_value(renames, &key, &bytes) else { continue };
        if renamed.key != key {
            moved_values.push(renamed);
            old_keys.push(key);
        } else if renamed.bytes != bytes {
            keys_to_rewrite.push(key);
        }
    }
    for batch in batches_with_distinct_keys(moved_values) {
        restoring::restore(store, batch).await?;
    }
    values::delete(store, old_keys).await?;
    rename_in_place(store, renames.clone(), keys_to_rewrite).await?;
    Ok(next_start)
}

/// Splits values into batches in which no key repeats. Two former names can lead to the same key, and one restore takes
/// only one value for each key.
fn batches_with_distinct_keys(values: Vec<RenamedValue>) -> Vec<BTreeMap<String, Vec<u8>>> {
    let mut batches: Vec<BTreeMap<String, Vec<u8>>> = Vec::new();
    for RenamedValue { key, bytes } in values {
        if let Some(batch) = batches.iter_mut().find(|batch| !batch.contains_key(&key)) {
            batch.insert(key, bytes);
        } else {
            batches.push(BTreeMap::from([(key, bytes)]));
        }
    }
    batches
}

/// Applies the renames to values whose keys stay the same.
async fn rename_in_place(store: &dyn Store, renames: Arc<Renames>, value_keys: Vec<String>) -> Result<()> {
    let rename: Change = Arc::new(move |key, stored| {
        let Some(bytes) = stored else { return Ok(None) };
        Ok(Some(rename_value(&renames, key, bytes)?.bytes))
    });
    store.change_series(value_keys, rename).await
}

/// Moves the series of a document's runs from one document id to another.
pub async fn move_runs(store: &dyn Store, document: &Document, from: JobId, to: JobId) -> Result<()> {
    let old_id = from.to_hex();
    let new_id = to.to_hex();
    for (provenance, _) in document.layers.entries() {
        if let Some(import_id) = provenance {
            let key_range = keys_under(&[keys::IMPORTED, import_id, keys::RUN_SAMPLES, &old_id]);
            move_range(store, key_range, &old_id, &new_id).await?;
        }
    }
    for kind in keys::RUN_KINDS {
        move_range(store, keys_under(&[kind, &old_id]), &old_id, &new_id).await?;
    }
    Ok(())
}

/// Moves the values in a range of keys to another document id. A damaged value is deleted and not moved.
async fn move_range(store: &dyn Store, key_range: Range<String>, old_id: &str, new_id: &str) -> Result<()> {
    loop {
        let page = store.series_within(key_range.clone(), BATCH_SIZE).await?;
        if page.is_empty() {
            return Ok(());
        }
        let mut moved_values = BTreeMap::new();
        let mut old_keys = Vec::new();
        for (key, bytes) in page {
            if restoring::validate_value(&key, &bytes).is_ok() {
                moved_values.insert(keys::replace_document(&key, old_id, new_id), bytes);
            }
            old_keys.push(key);
        }
        restoring::restore(store, moved_values).await?;
        values::delete(store, old_keys).await?;
    }
}
