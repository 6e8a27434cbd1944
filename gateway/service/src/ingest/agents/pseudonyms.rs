//! Keeps each origin to the pseudonym key that it started with, or to real names.
//!
//! A job's id depends on its owner's name. Under another key, the same job would be stored and counted a second time.

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records, Revision, Stored};
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, RefusalKind};

/// The start of the key of an origin's pseudonym record in [`RecordTable::Gateway`].
pub const PREFIX: &str = "naming ";

/// How an origin's stored jobs name their owners.
#[derive(Default, Serialize, Deserialize)]
struct PseudonymRecord {
    /// The name of the pseudonym key. `None` if the jobs have their owners' real names.
    #[serde(rename = "pseudonyms")]
    key_name: Option<String>,
    /// When the origin's agents first reported. Release 0.1.0 did not store this time.
    since: Option<UnixSeconds>,
}

impl Record for PseudonymRecord {
    const TABLE: RecordTable = RecordTable::Gateway;
    /// A record of a newer format is still used, because ignoring it would let the origin's jobs count twice.
    const USES_NEWER_FORMATS: bool = true;
}

/// Returns the key of an origin's pseudonym record.
pub fn key(origin: &str) -> String {
    format!("{PREFIX}{origin}")
}

/// Returns an origin's record. A record that cannot be decoded counts as a record of real names.
async fn load(store: &dyn RecordStore, origin: &str) -> Result<Option<PseudonymRecord>> {
    let (stored, _) = Records::new(store).load(&key(origin)).await?;
    Ok(match stored {
        Stored::Absent => None,
        Stored::Valid(record) => Some(record),
        Stored::Newer | Stored::Damaged(_) => Some(PseudonymRecord::default()),
    })
}

/// Whether the origin has a record, as it does from its agents' first jobs until its withdrawal.
pub(super) async fn is_recorded(store: &dyn RecordStore, origin: &str) -> Result<bool> {
    Ok(load(store, origin).await?.is_some())
}

/// Whether two origins name people in the same way. An origin with no jobs from agents is compatible with any other.
pub async fn are_compatible(store: &dyn RecordStore, origin: &str, other_origin: &str) -> Result<bool> {
    let record = load(store, origin).await?;
    let other_record = load(store, other_origin).await?;
    match (record, other_record) {
        (Some(record), Some(other_record)) => Ok(record.key_name == other_record.key_name),
        _ => Ok(true),
    }
}

/// Returns a refusal if the origin's stored jobs do not use the pseudonym key `key_name`.
///
/// With `may_create`, an origin that has no record gets one with `key_name`.
pub(super) async fn check(
    store: &dyn RecordStore,
    origin: &str,
    key_name: Option<&str>,
    may_create: bool,
) -> Result<Option<Refusal>> {
    let mut record = load(store, origin).await?;
    if record.is_none() && may_create {
        let new_record = PseudonymRecord { key_name: key_name.map(String::from), since: Some(clock::now()) };
        Records::new(store).replace(&key(origin), &Revision::default(), Some(&new_record)).await?;
        // Another agent may have created the record first.
        record = load(store, origin).await?;
    }
    let Some(record) = record else { return Ok(None) };
    if record.key_name.as_deref() == key_name {
        return Ok(None);
    }
    let names = if record.key_name.is_none() { "their owners' names" } else { "another key's pseudonyms" };
    let message = format!(
        "the jobs of {origin} are stored under {names}, and would count twice: put privacy.pseudonym_key_file back \
         as it was, or have the gateway's admin delete them with `gridscope agents --withdraw {origin}`"
    );
    Ok(Some(Refusal::new(RefusalKind::Conflict, "pseudonyms", message)))
}
