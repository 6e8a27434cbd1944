//! The interface to the gateway's own small records, as JSON text. [`crate::records`] adds types and format versions.

use async_trait::async_trait;

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum RecordTable {
    /// API tokens and invited certificates.
    Tokens,
    Imports,
    Agents,
    /// The signing keys of token issuers.
    IssuerKeys,
    /// Browser sessions and one-time login links.
    Sessions,
    Notices,
    /// Each site's links, pledges and thresholds.
    Sites,
    /// Links that share a job's report.
    Shares,
    Incidents,
    /// Subscriptions to notifications by mail.
    Subscriptions,
    /// Each recipient's sent and pending notifications.
    Outboxes,
    /// What was revoked, erased or has expired, so that a restore does not bring it back.
    DeletionLog,
    /// Miscellaneous records: the gateway's address, agents' privacy settings, the progress of a migration.
    Gateway,
    /// The stored values that could not be read, until `gridscope check` has reported them.
    Damage,
    /// The bytes of damaged values that have been overwritten.
    SetAside,
    /// Which origins have reported jobs of each scheduler.
    Schedulers,
    /// The former names of origins and sites.
    Renames,
    /// Each job's tags and notes.
    Remarks,
    /// The jobs that have each tag.
    Tags,
}

impl RecordTable {
    /// The table's name in the store and in exports.
    pub fn name(self) -> &'static str {
        match self {
            RecordTable::Tokens => "tokens",
            RecordTable::Imports => "imports",
            RecordTable::Agents => "agents",
            RecordTable::IssuerKeys => "issuer keys",
            RecordTable::Sessions => "sessions",
            RecordTable::Notices => "notices",
            RecordTable::Sites => "sites",
            RecordTable::Shares => "shares",
            RecordTable::Incidents => "incidents",
            RecordTable::Subscriptions => "subscriptions",
            RecordTable::Outboxes => "told",
            RecordTable::DeletionLog => "forgotten",
            RecordTable::Gateway => "gateway",
            RecordTable::Damage => "damage",
            RecordTable::SetAside => "set aside",
            RecordTable::Schedulers => "schedulers",
            RecordTable::Renames => "renames",
            RecordTable::Remarks => "remarks",
            RecordTable::Tags => "tags",
        }
    }
}

#[async_trait]
pub trait RecordStore: Send + Sync {
    /// Writes a record, or deletes it if `json` is `None`.
    async fn put(&self, table: RecordTable, key: &str, json: Option<String>) -> Result<()>;

    /// Compare-and-swap: like [`RecordStore::put`], but only if the stored record equals `expected`. Returns whether
    /// the write took place.
    async fn swap(&self, table: RecordTable, key: &str, expected: Option<&str>, json: Option<String>) -> Result<bool>;

    async fn get(&self, table: RecordTable, key: &str) -> Result<Option<String>> {
        Ok(self.get_many(table, vec![key.into()]).await?.pop().flatten())
    }

    /// Returns the record of each key.
    async fn get_many(&self, table: RecordTable, keys: Vec<String>) -> Result<Vec<Option<String>>>;

    /// Returns all records with their keys, sorted by key.
    async fn list(&self, table: RecordTable) -> Result<Vec<(String, String)>> {
        self.list_prefixed(table, "").await
    }

    /// Like [`RecordStore::list`], for the keys that start with `prefix`.
    async fn list_prefixed(&self, table: RecordTable, prefix: &str) -> Result<Vec<(String, String)>>;
}
