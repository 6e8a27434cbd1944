//! Which release's store a cluster holds, and bringing it up to this one's.

use gridscope_schema::document::FormatError;
use gridscope_store::{Result, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Engine;
use super::layout::{FORMAT, ROWS_VERSION};
use super::state::Kind;

/// It has this name as its key, and is written last when a store is made.
const KEY: &str = "versions";

#[derive(Clone, Serialize, Deserialize)]
pub struct Versions {
    pub format: u32,
    pub rows: u32,
    /// While older rows are being written anew, the id of the last job that is done.
    pub rewriting: Option<String>,
}

impl Engine {
    async fn stored_versions(&self) -> Result<Option<Versions>> {
        let Some((_, text)) = self.read(Kind::Engine, KEY).await? else { return Ok(None) };
        let versions: Versions =
            serde_json::from_str(&text).map_err(|error| FormatError::Damaged(error.to_string()))?;
        if versions.format > FORMAT || versions.rows > ROWS_VERSION {
            return Err(self.connection.unavailable("a newer gridscope uses this store: upgrade this one too"));
        }
        Ok(Some(versions))
    }

    /// Fails once a newer gateway has taken the store over, so that this one writes no older rows.
    pub(crate) async fn versions(&self) -> Result<Versions> {
        self.stored_versions()
            .await?
            .ok_or_else(|| self.connection.unavailable("the store has been emptied: start the gateway again"))
    }

    /// Returns false, and does nothing, if another gateway was first.
    pub(crate) async fn change_versions(&self, from: Option<&Versions>, to: &Versions) -> Result<bool> {
        let from = from.map(|from| json!(from).to_string());
        self.swap(Kind::Engine, KEY, from.as_deref(), Some(json!(to).to_string())).await
    }

    pub(crate) async fn make_current(&self, may_create: bool) -> Result<()> {
        let stored =
            if self.connection.await_index(&self.layout.state).await? { self.stored_versions().await? } else { None };
        if stored.as_ref().is_some_and(|stored| stored.rows == ROWS_VERSION) {
            return Ok(());
        }
        if stored.is_none() && !may_create {
            return Err(StoreError::Refused(format!(
                "the cluster has no store: it lacks the index {}. Restore it, or begin an empty one with `serve --store`",
                self.layout.state
            )));
        }
        self.layout.install(&self.connection).await?;
        let current =
            Versions { format: FORMAT, rows: ROWS_VERSION, rewriting: stored.as_ref().map(|_| String::new()) };
        self.change_versions(stored.as_ref(), &current).await.map(drop)
    }
}
