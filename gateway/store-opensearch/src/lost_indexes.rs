//! Detects that a derived index is gone, as after a restore of only the other indexes, and schedules its refill.

use std::collections::BTreeMap;

use elasticsearch::http::Method;
use gridscope_store::Result;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::state::RecordKind;
use crate::versions::Versions;

/// The key of the record with the [`IndexUuids`] that were last seen.
const DERIVED_INDEXES_KEY: &str = "derived indexes";

/// The UUID of each derived index, by name. Names alone would not show a loss, as a write recreates a deleted index.
type IndexUuids = BTreeMap<String, Value>;

impl Engine {
    /// Records which derived indexes exist. If an index that was recorded earlier is gone, all rows are rewritten.
    pub async fn detect_lost_indexes(&self) -> Result<()> {
        loop {
            let record = self.get_record(RecordKind::Engine, DERIVED_INDEXES_KEY).await?;
            let recorded: IndexUuids =
                record.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
            let mut existing = self.derived_index_uuids().await?;
            if existing == recorded {
                return Ok(());
            }
            if let Some((index, _)) = recorded.iter().find(|(name, uuid)| existing.get(*name) != Some(uuid)) {
                tracing::warn!(index, "an index is gone or replaced; answers are incomplete until it has been filled");
                self.layout.install(&self.connection).await?;
                existing = self.derived_index_uuids().await?;
                if !self.schedule_rewrite().await? {
                    continue;
                }
            }
            let new_record = Some(json!(existing).to_string());
            if self.swap_record(RecordKind::Engine, DERIVED_INDEXES_KEY, record.as_deref(), new_record).await? {
                return Ok(());
            }
        }
    }

    async fn derived_index_uuids(&self) -> Result<IndexUuids> {
        let path = format!("{}/_settings/index.uuid", self.layout.derived_indexes_pattern());
        let indexes: BTreeMap<String, Value> = self.connection.call(Method::Get, &path, &Value::Null).await?;
        Ok(indexes.into_iter().map(|(name, mut index)| (name, index["settings"]["index"]["uuid"].take())).collect())
    }

    /// Makes maintenance rewrite all rows from the start. Returns false if another gateway changed the versions first.
    async fn schedule_rewrite(&self) -> Result<bool> {
        let versions = self.check_versions().await?;
        let scheduled = Versions { rewritten_up_to: Some(String::new()), ..versions };
        self.swap_versions(Some(&versions), &scheduled).await
    }
}
