//! Merges values from an export with those that the store has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::document::{FormatError, JobId};
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, HostHour, from_bytes, to_bytes};
use gridscope_schema::time::start_of_hour;
use gridscope_store::{Result, Store, deletion_log};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::forgetting::Gone;
use super::hosts::{Host, Listed};
use super::intake::merge_hours;
use super::upkeep::Due;

type Decoded<T> = std::result::Result<T, FormatError>;

fn kind(key: &str) -> &str {
    key.split('\t').next().unwrap_or_default()
}

/// Whether the value is of the type that its key calls for.
pub fn check(key: &str, value: &[u8]) -> Decoded<()> {
    match kind(key) {
        "host" => from_bytes::<Host>(value).map(drop),
        "nodes" => from_bytes::<Listed>(value).map(drop),
        "due" => from_bytes::<Due>(value).map(drop),
        HostHour::KIND => from_bytes::<HostHour>(value).map(drop),
        "run" => from_bytes::<Chunk>(value).map(drop),
        _ => from_bytes::<IgnoredAny>(value).map(drop),
    }
}

fn joined<T: Serialize + DeserializeOwned>(stored: &[u8], copy: &[u8], join: fn(&mut T, T)) -> Decoded<Vec<u8>> {
    let mut all = from_bytes(copy)?;
    join(&mut all, from_bytes(stored)?);
    Ok(to_bytes(&all))
}

/// Where the two differ, the stored one is the later.
fn merged(key: &str, stored: &[u8], copy: &[u8]) -> Decoded<Vec<u8>> {
    match kind(key) {
        _ if stored == copy || check(key, stored).is_err() => Ok(copy.into()),
        "host" => joined(stored, copy, Host::merge),
        "due" => joined(stored, copy, Due::join),
        HostHour::KIND => joined(stored, copy, |all, later| _ = merge_hours(all, later)),
        "run" => joined(stored, copy, Chunk::merge),
        _ => Ok(stored.into()),
    }
}

/// The document and the start of the run that a key is of.
fn run_of(key: &str) -> Option<(JobId, UnixSeconds)> {
    let mut parts = key.split('\t').skip(if kind(key) == "imported" { 2 } else { 0 });
    parts.next().filter(|kind| ["run", "overview", "measures"].contains(kind))?;
    Some((JobId::from_hex(parts.next()?)?, parts.next()?.parse().ok()?))
}

/// Takes out the series that withdrawn imports brought. An import's keys come first and name its runs, which `runs` keeps
/// for the later calls.
pub async fn remove_withdrawn(
    store: &dyn Store,
    values: &mut BTreeMap<String, Vec<u8>>,
    is_withdrawn_import: impl Fn(&str) -> bool,
    runs: &mut BTreeSet<(String, UnixSeconds)>,
) -> Result<()> {
    let run = |key: &str| run_of(key).map(|(id, start)| (id.to_hex(), start));
    let mut documents = BTreeSet::new();
    values.retain(|key, _| {
        if kind(key) != "imported" {
            return run(key).is_none_or(|run| !runs.contains(&run));
        }
        let is_withdrawn = key.split('\t').nth(1).is_some_and(&is_withdrawn_import);
        if let Some(run) = run(key).filter(|_| is_withdrawn) {
            documents.insert(run.0.clone());
            runs.insert(run);
        }
        !is_withdrawn
    });
    // A job that another supplier has too may have a footprint from those series.
    super::merge(store, Due::of_jobs(documents, BTreeSet::new()).into_iter().collect(), Due::join).await
}

/// The values have passed [`check`], and follow their jobs. Returns how many were taken.
pub async fn restore(store: &dyn Store, values: BTreeMap<String, Vec<u8>>) -> Result<usize> {
    let gone = Gone::among(store, BTreeSet::from_iter(values.keys().filter_map(|key| Some(run_of(key)?.0)))).await?;
    let first_hour = deletion_log::until(store, deletion_log::NODES).await?.map_or(i64::MIN, start_of_hour);
    let mut wanted = BTreeMap::new();
    for (key, value) in values {
        let value = match kind(&key) {
            HostHour::KIND => {
                let start = key.split('\t').nth(3).and_then(|start| start.parse::<i64>().ok());
                Some(value).filter(|_| start >= Some(first_hour))
            }
            "host" => from_bytes::<Host>(&value)?.since(first_hour).map(|host| to_bytes(&host)),
            _ => Some(value).filter(|_| run_of(&key).is_none_or(|(id, start)| !gone.has(id, start))),
        };
        wanted.extend(value.map(|value| (key, value)));
    }
    let (count, keys) = (wanted.len(), wanted.keys().cloned().collect());
    let change = move |key: &str, stored: Option<&[u8]>| {
        Ok(Some(stored.map_or_else(|| Ok(wanted[key].clone()), |stored| merged(key, stored, &wanted[key]))?))
    };
    store.change_series(keys, Arc::new(change)).await.map(|()| count)
}
