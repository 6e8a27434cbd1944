//! The state index, which holds small records. Each record is a text under a kind and a key.

use gridscope_store::damage::Damage;
use gridscope_store::{RecordTable, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bulk::{Condition, SeqNo, Target, Write};
use crate::connection::{MAX_SWAP_TRIES, back_off_after_conflict};
use crate::engine::Engine;
use crate::filter::prefix_query;

#[derive(Clone, Copy)]
pub enum RecordKind {
    /// One of the gateway's own tables.
    Table(RecordTable),
    Heartbeat,
    Analysis,
    /// Hours of the usage or capacity index that have to be recomputed.
    DirtyMarker,
    /// The records by which the gateways coordinate, such as the lease.
    Engine,
}

impl RecordKind {
    /// Returns the kind's stored name.
    fn name(self) -> String {
        match self {
            RecordKind::Table(table) => format!("shelf {}", table.name()),
            RecordKind::Heartbeat => "heartbeat".into(),
            RecordKind::Analysis => "analysis".into(),
            RecordKind::DirtyMarker => "mark".into(),
            RecordKind::Engine => "engine".into(),
        }
    }

    /// Returns a record's document id. The id is a hash, because a key may be longer than the cluster allows for an id.
    fn document_id(self, key: &str) -> String {
        blake3::hash(format!("{}\0{key}", self.name()).as_bytes()).to_string()
    }
}

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    kind: String,
    key: String,
    #[serde(rename = "kept")]
    unindexed: Unindexed,
}

#[derive(Serialize, Deserialize)]
struct Unindexed {
    value: String,
}

impl Engine {
    /// Returns the write that sets a record's value, or that deletes the record if `value` is `None`.
    pub fn record_write(&self, kind: RecordKind, key: &str, value: Option<String>, condition: Condition) -> Write {
        let id = kind.document_id(key);
        let Some(value) = value else { return Write::delete(&self.layout.state, &id, condition) };
        let record = StoredRecord { kind: kind.name(), key: key.into(), unindexed: Unindexed { value } };
        Write::put(Target::Alias(&self.layout.state), &id, condition, &record)
    }

    pub async fn get_record(&self, kind: RecordKind, key: &str) -> Result<Option<String>> {
        Ok(self.get_record_with_seq_no(kind, key).await?.map(|(_, value)| value))
    }

    pub async fn get_record_with_seq_no(&self, kind: RecordKind, key: &str) -> Result<Option<(SeqNo, String)>> {
        let mut records =
            self.connection.get_many::<StoredRecord>(&self.layout.state, &[kind.document_id(key)]).await?;
        Ok(records.pop().flatten().map(|(seq_no, record)| (seq_no, record.unindexed.value)))
    }

    /// Returns the value of each key.
    pub async fn get_records(&self, kind: RecordKind, keys: &[String]) -> Result<Vec<Option<String>>> {
        let ids: Vec<String> = keys.iter().map(|key| kind.document_id(key)).collect();
        let records = self.connection.get_many::<StoredRecord>(&self.layout.state, &ids).await?;
        Ok(records.into_iter().map(|record| record.map(|(_, record)| record.unindexed.value)).collect())
    }

    /// Returns the key and the value of each record whose key starts with `prefix`, sorted by key.
    pub async fn list_records(&self, kind: RecordKind, prefix: &str) -> Result<Vec<(String, String)>> {
        let query = json!({ "bool": { "filter": [{ "term": { "kind": kind.name() } }, prefix_query("key", prefix)] } });
        let records: Vec<StoredRecord> = self.connection.scan(&self.layout.state, &query, "key").await?;
        Ok(records.into_iter().map(|record| (record.key, record.unindexed.value)).collect())
    }

    /// Compare-and-swap: sets or deletes a record if its value is `expected`. Returns whether the write took place.
    pub async fn swap_record(
        &self,
        kind: RecordKind,
        key: &str,
        expected: Option<&str>,
        value: Option<String>,
    ) -> Result<bool> {
        for retry in 0..MAX_SWAP_TRIES {
            let (seq_no, stored_value) = self.get_record_with_seq_no(kind, key).await?.unzip();
            if stored_value.as_deref() != expected {
                return Ok(false);
            }
            if stored_value.is_none() && value.is_none() {
                return Ok(true);
            }
            let write = self.record_write(kind, key, value.clone(), Condition::Unchanged(seq_no));
            if self.connection.write(&[write]).await? == [true] {
                return Ok(true);
            }
            back_off_after_conflict(retry).await;
        }
        Err(self.connection.unavailable("other gateways keep changing the same record"))
    }

    /// Adds values to the list of damaged values.
    pub async fn report_damage(&self, damaged: &[Damage]) -> Result<()> {
        let mut writes = Vec::new();
        for (table, key, json) in damaged.iter().flat_map(Damage::records) {
            writes.push(self.record_write(RecordKind::Table(table), key, Some(json), Condition::Always));
        }
        self.connection.write(&writes).await?;
        Ok(())
    }
}
