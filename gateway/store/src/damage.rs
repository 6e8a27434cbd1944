//! The list of stored values that cannot be decoded. A damaged value is reported here, and affects no other value.

use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::document::JobId;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::error::{Result, StoreError};
use crate::record_table::{RecordStore, RecordTable};
use crate::series::Change;

/// An entry of [`RecordTable::Damage`], under the value's name.
#[derive(Serialize, Deserialize)]
struct DamageEntry {
    format: u32,
    problem: String,
    /// Set for a damaged record, which stays in its table until the list is cleared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    record: Option<DamagedRecord>,
}

#[derive(Serialize, Deserialize)]
struct DamagedRecord {
    table: String,
    key: String,
    /// Tells the damaged text from a valid record that has replaced it since.
    digest: String,
}

/// A job's document or a series value that an engine could not decode.
pub struct Damage {
    name: String,
    problem: String,
    /// The value, if it is about to be overwritten.
    bytes: Option<Vec<u8>>,
}

impl Damage {
    pub fn new(name: String, problem: impl Display, bytes: Option<&[u8]>) -> Damage {
        tracing::error!(name, %problem, "a stored value cannot be read, and is set aside; run `gridscope check`");
        Damage { name, problem: problem.to_string(), bytes: bytes.map(Vec::from) }
    }

    /// Returns the records that an engine writes for the damage: a table, a key and JSON text each.
    pub fn records(&self) -> impl Iterator<Item = (RecordTable, &str, String)> {
        let entry = serde_json::json!(DamageEntry { format: 1, problem: self.problem.clone(), record: None });
        let mut records = vec![(RecordTable::Damage, entry)];
        if let Some(bytes) = &self.bytes {
            records.push((RecordTable::SetAside, serde_json::json!({ "format": 1, "base64": STANDARD.encode(bytes) })));
        }
        records.into_iter().map(|(table, json)| (table, self.name.as_str(), json.to_string()))
    }
}

/// The name of a job's document in the list.
pub fn job(id: JobId) -> String {
    format!("the job {}", id.to_hex())
}

/// The name of a series value in the list.
pub fn series(key: &str) -> String {
    format!("the series {}", key.replace('\t', " ").trim())
}

/// The name of a record in the list.
pub fn record(table: RecordTable, key: &str) -> String {
    format!("{key:?} in {}", table.name())
}

fn digest(json: &str) -> String {
    blake3::hash(json.as_bytes()).to_string()
}

/// Adds a damaged record to the list. A failure to write, as on a full disk, does not fail the read that found it.
pub async fn report_record(store: &dyn RecordStore, table: RecordTable, key: &str, json: &str, problem: &str) {
    let name = record(table, key);
    let record = DamagedRecord { table: table.name().into(), key: key.into(), digest: digest(json) };
    let entry = serde_json::json!(DamageEntry { format: 1, problem: problem.into(), record: Some(record) });
    let entry = Some(entry.to_string());
    if store.get(RecordTable::Damage, &name).await.is_ok_and(|listed| listed == entry) {
        return;
    }
    tracing::error!(name, problem, "a stored record cannot be read; run `gridscope check`");
    _ = store.put(RecordTable::Damage, &name, entry).await;
}

/// Applies `change` to a series value, and returns the new value. If `change` cannot decode the stored value, it is
/// called again with `None`, and the damage is returned too.
pub fn apply(change: &Change, key: &str, stored: Option<&[u8]>) -> Result<(Option<Vec<u8>>, Option<Damage>)> {
    match change(key, stored) {
        Err(StoreError::Damaged(problem)) if stored.is_some() => {
            Ok((change(key, None)?, Some(Damage::new(series(key), problem, stored))))
        }
        changed => Ok((changed?, None)),
    }
}

/// Returns each damaged value's name and problem.
pub async fn list(store: &dyn RecordStore) -> Result<Vec<(String, String)>> {
    let problem = |json: &str| serde_json::from_str::<DamageEntry>(json).map(|entry| entry.problem).unwrap_or_default();
    Ok(store.list(RecordTable::Damage).await?.into_iter().map(|(name, json)| (name, problem(&json))).collect())
}

/// Deletes the saved bytes of damaged values, which can name people. The list stays.
pub async fn drop_bytes(store: &dyn RecordStore) -> Result<()> {
    for (name, _) in store.list(RecordTable::SetAside).await? {
        store.put(RecordTable::SetAside, &name, None).await?;
    }
    Ok(())
}

/// Empties the list, and deletes the listed records that are still damaged.
pub async fn clear(store: &dyn RecordStore) -> Result<()> {
    drop_bytes(store).await?;
    for (name, json) in store.list(RecordTable::Damage).await? {
        if let Ok(DamageEntry { record: Some(record), .. }) = serde_json::from_str(&json) {
            delete_if_unchanged(store, &record).await?;
        }
        store.put(RecordTable::Damage, &name, None).await?;
    }
    Ok(())
}

async fn delete_if_unchanged(store: &dyn RecordStore, record: &DamagedRecord) -> Result<()> {
    let Some(&table) = RecordTable::VARIANTS.iter().find(|table| table.name() == record.table) else { return Ok(()) };
    if let Some(json) = store.get(table, &record.key).await?
        && digest(&json) == record.digest
    {
        store.swap(table, &record.key, Some(&json), None).await?;
    }
    Ok(())
}
