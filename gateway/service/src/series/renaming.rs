//! Moves series to the current names of their origins and sites, and to their jobs' new ids.
//!
//! A value is merged in under its new key before its old key goes, so a move that is cut off can be repeated.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_schema::document::{Document, FormatError, JobId};
use gridscope_schema::series::{HostHour, from_bytes, keys_under, to_bytes};
use gridscope_store::renames::Renames;
use gridscope_store::{Change, Result, Store, key_after};

use super::hosts::{Host, Listed};
use super::{hosts, remove, restoring};

const BATCH_SIZE: usize = 200;
/// The kinds of value that name an origin or a site.
pub const KINDS: [&str; 3] = [HostHour::KIND, "host", "nodes"];

/// The value under the current names, with its key.
fn renamed(renames: &Renames, old_key: &str, bytes: &[u8]) -> std::result::Result<(String, Vec<u8>), FormatError> {
    match old_key.split('\t').next().unwrap_or_default() {
        HostHour::KIND => {
            let mut hour: HostHour = from_bytes(bytes)?;
            renames.apply(&mut hour.origin);
            renames.apply(&mut hour.site);
            let host = Host { site: hour.site.clone(), name: hour.host.clone(), ..Host::default() };
            Ok((host.hour_key(hour.start, &hour.origin), to_bytes(&hour)))
        }
        "host" => {
            let old: Host = from_bytes(bytes)?;
            let mut host = Host { site: renames.current(&old.site).into(), name: old.name, ..Host::default() };
            for (origin, reporter) in old.reporters {
                host.merge(Host { reporters: [(renames.current(&origin).into(), reporter)].into(), ..Host::default() });
            }
            Ok((Host::key(&host.site, &host.name), to_bytes(&host)))
        }
        "nodes" => {
            let mut listed: Listed = from_bytes(bytes)?;
            renames.apply(&mut listed.origin);
            renames.apply(&mut listed.site);
            renames.apply_to_site(&mut listed.list.site);
            Ok((hosts::list_key(&listed.origin, &listed.list.scheduler), to_bytes(&listed)))
        }
        _ => Ok((old_key.into(), bytes.into())),
    }
}

/// Renames the next values of one of [`KINDS`]. Returns where to go on.
pub async fn rename_values(
    store: &dyn Store,
    renames: &Arc<Renames>,
    kind: &str,
    start: Option<String>,
) -> Result<Option<String>> {
    let mut keys = keys_under(&[kind]);
    keys.start = start.unwrap_or(keys.start);
    let page = store.series_within(keys, BATCH_SIZE).await?;
    let next = page.get(BATCH_SIZE - 1).map(|(last, _)| key_after(last));
    let mut changed_in_place = Vec::new();
    // Two former names can lead to one key, and one restore takes one value for a key.
    let mut rounds: Vec<BTreeMap<String, Vec<u8>>> = Vec::new();
    let mut old_keys = Vec::new();
    for (old_key, bytes) in page {
        if kind == HostHour::KIND && !old_key.split('\t').any(|part| renames.is_former(part)) {
            continue;
        }
        let Ok((new_key, value)) = renamed(renames, &old_key, &bytes) else { continue };
        if new_key != old_key {
            match rounds.iter_mut().find(|values| !values.contains_key(&new_key)) {
                Some(values) => _ = values.insert(new_key, value),
                None => rounds.push([(new_key, value)].into()),
            }
            old_keys.push(old_key);
        } else if value != bytes {
            changed_in_place.push(old_key);
        }
    }
    for values in rounds {
        restoring::restore(store, values).await?;
    }
    remove(store, old_keys).await?;
    let renames = renames.clone();
    let rename: Change = Arc::new(move |key, stored| {
        Ok(stored.map(|bytes| renamed(&renames, key, bytes)).transpose()?.map(|new| new.1))
    });
    store.change_series(changed_in_place, rename).await.map(|()| next)
}

/// Moves the series of a document's runs from one document id to another.
pub async fn move_runs(store: &dyn Store, document: &Document, from: JobId, to: JobId) -> Result<()> {
    let (from, to) = (from.to_hex(), to.to_hex());
    let imports = document.layers.entries().iter().filter_map(|(supplier, _)| supplier.as_deref());
    let of_imports = imports.map(|import| keys_under(&["imported", import, "run", &from]));
    for keys in of_imports.chain(["run", "overview", "measures"].map(|kind| keys_under(&[kind, &from]))) {
        loop {
            let page = store.series_within(keys.clone(), BATCH_SIZE).await?;
            if page.is_empty() {
                break;
            }
            let old_keys = Vec::from_iter(page.iter().map(|(key, _)| key.clone()));
            let sound = page.into_iter().filter(|(key, value)| restoring::check(key, value).is_ok());
            restoring::restore(store, sound.map(|(key, value)| (key.replacen(&from, &to, 1), value)).collect()).await?;
            remove(store, old_keys).await?;
        }
    }
    Ok(())
}
