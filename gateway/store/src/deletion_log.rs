//! The deletion log: what was deleted on purpose, and up to when. A restore brings none of it back.

use gridscope_schema::UnixSeconds;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::record_table::{RecordStore, RecordTable};
use crate::records::{Record, Records, Stored};

/// The key of the time before which ended jobs may have expired.
pub const JOBS: &str = "jobs";
/// The key of the time before which the usage of ended jobs may have expired.
pub const USAGE: &str = "usage";
/// The key of the time before which nodes' raw samples may have expired.
pub const NODES: &str = "nodes";

// The prefixes of the keys of single deleted things.
pub const TOKEN: &str = "token ";
pub const SUBSCRIPTION: &str = "subscription ";
pub const PERSON: &str = "person ";
pub const REMARK: &str = "remark ";
pub const NOTICE: &str = "notice ";

#[derive(Serialize, Deserialize)]
struct Entry {
    until: UnixSeconds,
}

impl Record for Entry {
    const TABLE: RecordTable = RecordTable::DeletionLog;
    const USES_NEWER_FORMATS: bool = true;
}

pub fn token(key: &str) -> String {
    format!("{TOKEN}{key}")
}

pub fn subscription(key: &str) -> String {
    format!("{SUBSCRIPTION}{key}")
}

pub fn remark(job_id: &str, id: &str) -> String {
    format!("{REMARK}{job_id} {id}")
}

pub fn notice(id: &str) -> String {
    format!("{NOTICE}{id}")
}

/// Returns the time in an entry from a backup.
pub fn parse(json: &str) -> Option<UnixSeconds> {
    Stored::<Entry>::decode(json).valid().map(|entry| entry.until)
}

/// Returns the time up to which the thing with this key was deleted.
pub async fn until(store: &dyn RecordStore, key: &str) -> Result<Option<UnixSeconds>> {
    let (entry, _) = Records::<Entry>::new(store).load(key).await?;
    Ok(entry.valid().map(|entry| entry.until))
}

/// Returns the key and the time of each entry whose key starts with `prefix`.
pub async fn list(store: &dyn RecordStore, prefix: &str) -> Result<Vec<(String, UnixSeconds)>> {
    let entries = Records::<Entry>::new(store).list_prefixed(prefix).await?;
    Ok(entries.into_iter().map(|(key, entry)| (key, entry.until)).collect())
}

/// Logs a deletion. An entry's time never goes back.
pub async fn add(store: &dyn RecordStore, key: &str, until: UnixSeconds) -> Result<()> {
    let latest = |entry: Option<Entry>| Ok(Some(Entry { until: entry.map_or(until, |entry| entry.until.max(until)) }));
    Records::new(store).update(key, latest).await
}

pub async fn remove(store: &dyn RecordStore, key: &str) -> Result<()> {
    Records::<Entry>::new(store).delete(key).await
}
