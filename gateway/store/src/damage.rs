//! Stored values that cannot be read. Each is noted and treated as absent, so that it harms only itself.

use std::fmt::Display;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::document::JobId;
use serde::{Deserialize, Serialize};

use crate::{Change, RecordTable, Result, Store, StoreError};

#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    problem: String,
}

/// One value that cannot be read.
pub(crate) struct Damage {
    name: String,
    problem: String,
    /// Given where the value is about to be overwritten.
    bytes: Option<Vec<u8>>,
}

impl Damage {
    pub fn new(name: String, problem: impl Display, bytes: Option<&[u8]>) -> Damage {
        tracing::error!(name, %problem, "a stored value cannot be read, and is set aside; run `gridscope check`");
        Damage { name, problem: problem.to_string(), bytes: bytes.map(Vec::from) }
    }

    /// What an engine stores of it.
    pub fn records(&self) -> impl Iterator<Item = (RecordTable, &str, String)> {
        let note = serde_json::json!(Note { format: 1, problem: self.problem.clone() });
        let bytes =
            self.bytes.as_ref().map(|bytes| serde_json::json!({ "format": 1, "base64": STANDARD.encode(bytes) }));
        let records =
            [(RecordTable::Damage, note)].into_iter().chain(bytes.map(|bytes| (RecordTable::SetAside, bytes)));
        records.map(|(shelf, json)| (shelf, self.name.as_str(), json.to_string()))
    }
}

/// The name under which a job's damage is noted.
pub fn job(id: JobId) -> String {
    format!("the job {}", id.to_hex())
}

/// The name under which the damage of a value in the series is noted.
pub fn series(key: &str) -> String {
    format!("the series {}", key.replace('\t', " ").trim())
}

/// Applies `change` to a value in the series. A stored value that it cannot read is set aside, and counts as absent.
pub(crate) fn apply(change: &Change, key: &str, stored: Option<&[u8]>) -> Result<(Option<Vec<u8>>, Option<Damage>)> {
    match change(key, stored) {
        Err(StoreError::Damaged(problem)) if stored.is_some() => {
            Ok((change(key, None)?, Some(Damage::new(series(key), problem, stored))))
        }
        changed => Ok((changed?, None)),
    }
}

/// Each noted value's name, and what is wrong with it.
pub async fn list(store: &dyn Store) -> Result<Vec<(String, String)>> {
    let problem = |json: &str| serde_json::from_str::<Note>(json).map(|note| note.problem).unwrap_or_default();
    Ok(store.list(RecordTable::Damage).await?.into_iter().map(|(name, json)| (name, problem(&json))).collect())
}

/// Deletes the bytes that were set aside, which can name people. The notes stay.
pub async fn drop_bytes(store: &dyn Store) -> Result<()> {
    clear_shelf(store, RecordTable::SetAside).await
}

pub async fn clear(store: &dyn Store) -> Result<()> {
    drop_bytes(store).await?;
    clear_shelf(store, RecordTable::Damage).await
}

async fn clear_shelf(store: &dyn Store, shelf: RecordTable) -> Result<()> {
    for (key, _) in store.list(shelf).await? {
        store.put(shelf, &key, None).await?;
    }
    Ok(())
}
