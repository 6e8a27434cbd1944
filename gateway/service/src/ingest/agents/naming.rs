//! A job's id depends on its owner's name, so an origin keeps to the pseudonyms that it began with, or to none.

use gridscope_runtime::clock;
use gridscope_store::{RecordStore, RecordTable, Result};
use serde_json::{Value, json};

use super::refusal::{Refusal, RefusalKind};

pub const PREFIX: &str = "naming ";

/// On [`RecordTable::Gateway`].
pub fn key(origin: &str) -> String {
    format!("{PREFIX}{origin}")
}

/// Whether two origins name people alike. One that has no agent's jobs agrees with any.
pub async fn agree(store: &dyn RecordStore, one: &str, other: &str) -> Result<bool> {
    let pseudonyms = |json: String| serde_json::from_str::<Value>(&json).unwrap_or_default()["pseudonyms"].take();
    let one = store.get(RecordTable::Gateway, &key(one)).await?.map(pseudonyms);
    let other = store.get(RecordTable::Gateway, &key(other)).await?.map(pseudonyms);
    Ok(one.zip(other).is_none_or(|(one, other)| one == other))
}

/// Returns a refusal if the origin's jobs are stored under other names. With `may_begin`, an origin that has no naming
/// yet gets this one.
pub async fn conflict(
    store: &dyn RecordStore,
    origin: &str,
    pseudonyms: &Option<String>,
    may_begin: bool,
) -> Result<Option<Refusal>> {
    let key = key(origin);
    let mut stored = store.get(RecordTable::Gateway, &key).await?;
    if stored.is_none() && may_begin {
        let naming = json!({ "format": 1, "pseudonyms": pseudonyms, "since": clock::now() });
        store.swap(RecordTable::Gateway, &key, None, Some(naming.to_string())).await?;
        stored = store.get(RecordTable::Gateway, &key).await?;
    }
    let Some(stored) = stored else { return Ok(None) };
    let stored: Value = serde_json::from_str(&stored).unwrap_or_default();
    if stored["pseudonyms"].as_str() == pseudonyms.as_deref() {
        return Ok(None);
    }
    let names = if stored["pseudonyms"].is_null() { "their owners' names" } else { "another key's pseudonyms" };
    let message = format!(
        "the jobs of {origin} are stored under {names}, and would count twice: put privacy.pseudonym_key_file back \
         as it was, or have the gateway's admin delete them with `gridscope agents --withdraw {origin}`"
    );
    Ok(Some(Refusal::new(RefusalKind::Conflict, "pseudonyms", message)))
}
