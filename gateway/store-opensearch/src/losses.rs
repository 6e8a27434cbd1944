//! Noticing that a derived index is gone, as after a restore of the others, so that it is filled again.

use std::collections::BTreeMap;

use elasticsearch::http::Method;
use gridscope_store::Result;
use serde_json::{Value, json};

use super::Engine;
use super::state::Kind;
use super::versions::Versions;

/// Its record has each derived index's UUID by its name. The name alone would not do, as a write makes an index anew.
const KEY: &str = "derived indexes";

impl Engine {
    async fn derived_indexes(&self) -> Result<BTreeMap<String, Value>> {
        let path = format!("{}/_settings/index.uuid", self.layout.derived());
        let found: BTreeMap<String, Value> = self.connection.call(Method::Get, &path, &Value::Null).await?;
        Ok(found.into_iter().map(|(name, mut about)| (name, about["settings"]["index"]["uuid"].take())).collect())
    }

    /// Notes the derived indexes that there are. If one that was noted is not among them, all rows are written anew.
    pub(crate) async fn notice_losses(&self) -> Result<()> {
        loop {
            let text = self.read(Kind::Engine, KEY).await?.map(|(_, text)| text);
            let noted: BTreeMap<String, Value> =
                text.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            let mut found = self.derived_indexes().await?;
            if found == noted {
                return Ok(());
            }
            if let Some((index, _)) = noted.iter().find(|(name, uuid)| found.get(*name) != Some(uuid)) {
                tracing::warn!(index, "an index is gone or replaced; answers are incomplete until it has been filled");
                self.layout.install(&self.connection).await?;
                found = self.derived_indexes().await?;
                let versions = self.versions().await?;
                let begun = Versions { rewriting: Some(String::new()), ..versions };
                if !self.change_versions(Some(&versions), &begun).await? {
                    continue;
                }
            }
            if self.swap(Kind::Engine, KEY, text.as_deref(), Some(json!(found).to_string())).await? {
                return Ok(());
            }
        }
    }
}
