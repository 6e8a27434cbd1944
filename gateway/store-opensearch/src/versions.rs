//! The record of the store's format versions, and the creation and upgrade of a store.

use elasticsearch::http::Method;
use gridscope_runtime::format;
use gridscope_schema::document::FormatError;
use gridscope_store::{Result, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::engine::Engine;
use crate::layout::{FORMAT, ROWS_VERSION};
use crate::state::RecordKind;

const VERSIONS_KEY: &str = "versions";

/// The record of the store's format versions, which is written last when a store is created. A compare-and-swap
/// compares its JSON text, so the names and the order of its fields must not change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Versions {
    /// The store's [`FORMAT`].
    pub format: u32,
    /// The store's [`ROWS_VERSION`].
    pub rows: u32,
    /// While all rows are being rewritten, the id of the last job that is done, or the empty text at the start.
    #[serde(rename = "rewriting")]
    pub rewritten_up_to: Option<String>,
}

impl Versions {
    /// Returns about how much of a rewrite is done. Ids are random, and jobs are rewritten in their order.
    pub fn rewritten_fraction(&self) -> Option<f64> {
        let first_digits = self.rewritten_up_to.as_ref()?.get(..4)?;
        Some(f64::from(u16::from_str_radix(first_digits, 16).ok()?) / f64::from(u16::MAX))
    }
}

impl Engine {
    /// Returns the store's versions, and fails if the store is gone or a newer gateway has upgraded it.
    ///
    /// Writers call this first, so that they never add rows of an older version.
    pub async fn check_versions(&self) -> Result<Versions> {
        let versions = self.read_versions().await?;
        versions.ok_or_else(|| self.connection.unavailable("the store has been emptied: start the gateway again"))
    }

    async fn read_versions(&self) -> Result<Option<Versions>> {
        let Some(json) = self.get_record(RecordKind::Engine, VERSIONS_KEY).await? else { return Ok(None) };
        let versions: Versions =
            serde_json::from_str(&json).map_err(|error| FormatError::Damaged(error.to_string()))?;
        if versions.format > FORMAT || versions.rows > ROWS_VERSION {
            return Err(self.connection.unavailable("a newer gridscope uses this store: upgrade this one too"));
        }
        Ok(Some(versions))
    }

    /// Replaces the record if it still equals `expected`. Returns false if another gateway has changed it first.
    pub async fn swap_versions(&self, expected: Option<&Versions>, new: &Versions) -> Result<bool> {
        let expected = expected.map(|versions| json!(versions).to_string());
        self.swap_record(RecordKind::Engine, VERSIONS_KEY, expected.as_deref(), Some(json!(new).to_string())).await
    }

    /// Refuses an upgrade if the cluster may fill up. The old rows stay on disk until their segments are merged, which
    /// Lucene does once they are about a third of an index. An account without the right to ask is not refused.
    async fn check_room_for_rewrite(&self) -> Result<()> {
        let ask =
            async |path: &str| self.connection.send(Method::Get, path, None).await.map(|response| response.json());
        let indexes = ask(&format!("{},{}/_stats/store", self.layout.documents, self.layout.rows)).await?;
        let cluster = ask("_cluster/stats?filter_path=nodes.fs").await?;
        let stored_bytes = indexes["_all"]["total"]["store"]["size_in_bytes"].as_f64();
        match stored_bytes.zip(cluster["nodes"]["fs"]["available_in_bytes"].as_f64()) {
            Some((stored_bytes, free_bytes)) if free_bytes < stored_bytes / 2.0 => Err(StoreError::Refused(format!(
                "upgrading the store needs {} on the cluster's disks, and {} are free. The store has not been changed: \
                 free some space, and start again",
                format::bytes(stored_bytes / 2.0),
                format::bytes(free_bytes)
            ))),
            _ => Ok(()),
        }
    }

    /// Creates the store if it is missing and `may_create` is set. For a store with older rows, updates the mappings
    /// and schedules the rewrite of all rows.
    pub async fn create_or_upgrade(&self, may_create: bool) -> Result<()> {
        let has_state_index = self.connection.await_index(&self.layout.state).await?;
        let stored = if has_state_index { self.read_versions().await? } else { None };
        if stored.as_ref().is_some_and(|stored| stored.rows == ROWS_VERSION) {
            return Ok(());
        }
        if stored.is_none() && !may_create {
            return Err(StoreError::Refused(format!(
                "the cluster has no store: it lacks the index {}. Restore it, or begin an empty one with `serve --store`",
                self.layout.state
            )));
        }
        let is_upgrade = stored.is_some();
        if is_upgrade {
            self.check_room_for_rewrite().await?;
        }
        self.layout.install(&self.connection).await?;
        let current = Versions { format: FORMAT, rows: ROWS_VERSION, rewritten_up_to: is_upgrade.then(String::new) };
        self.swap_versions(stored.as_ref(), &current).await?;
        Ok(())
    }
}
