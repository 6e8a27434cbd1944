//! The small records, each a text under a kind and a key: shelves, heartbeats, and the engine's own notes.

use gridscope_store::{RecordTable, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bulk::{Seen, Target, When, Write};
use super::connection::back_off;
use super::{Engine, MAX_CONFLICTS};

#[derive(Clone, Copy)]
pub enum Kind {
    RecordTable(RecordTable),
    Heartbeat,
    Analysis,
    /// Hours that have to be computed again.
    Mark,
    Engine,
}

impl Kind {
    fn name(self) -> String {
        match self {
            Kind::RecordTable(shelf) => format!("shelf {}", shelf.name()),
            Kind::Heartbeat => "heartbeat".into(),
            Kind::Analysis => "analysis".into(),
            Kind::Mark => "mark".into(),
            Kind::Engine => "engine".into(),
        }
    }

    /// A key may be longer than an id.
    pub fn id(self, key: &str) -> String {
        blake3::hash(format!("{}\0{key}", self.name()).as_bytes()).to_string()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    kind: String,
    key: String,
    kept: Kept,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    value: String,
}

impl Engine {
    /// `None` deletes.
    pub(crate) fn record(&self, kind: Kind, key: &str, value: Option<String>, when: When) -> Write {
        let Some(value) = value else { return Write::delete(&self.layout.state, &kind.id(key), when) };
        let stored = Stored { kind: kind.name(), key: key.into(), kept: Kept { value } };
        Write::put(Target::Alias(&self.layout.state), &kind.id(key), when, &stored)
    }

    pub(crate) async fn read(&self, kind: Kind, key: &str) -> Result<Option<(Seen, String)>> {
        let found = self.connection.fetch::<Stored>(&self.layout.state, &[kind.id(key)]).await?;
        Ok(found.into_iter().flatten().next().map(|(seen, stored)| (seen, stored.kept.value)))
    }

    pub(crate) async fn read_many(&self, kind: Kind, keys: &[String]) -> Result<Vec<Option<String>>> {
        let ids = Vec::from_iter(keys.iter().map(|key| kind.id(key)));
        let found = self.connection.fetch::<Stored>(&self.layout.state, &ids).await?;
        Ok(found.into_iter().map(|found| found.map(|(_, stored)| stored.kept.value)).collect())
    }

    /// Those whose keys begin with `prefix`, in the order of the keys.
    pub(crate) async fn records(&self, kind: Kind, prefix: &str) -> Result<Vec<(String, String)>> {
        let keys = json!({ "range": { "key": { "gte": prefix, "lt": format!("{prefix}{}", char::MAX) } } });
        let query = json!({ "bool": { "filter": [{ "term": { "kind": kind.name() } }, keys] } });
        let all: Vec<Stored> = self.connection.scan(&self.layout.state, &query, "key").await?;
        Ok(all.into_iter().map(|stored| (stored.key, stored.kept.value)).collect())
    }

    /// Returns whether the record was as expected, and has been replaced.
    pub(crate) async fn swap(
        &self,
        kind: Kind,
        key: &str,
        expected: Option<&str>,
        value: Option<String>,
    ) -> Result<bool> {
        for conflicts in 0..MAX_CONFLICTS {
            let (seen, stored) = self.read(kind, key).await?.unzip();
            if stored.as_deref() != expected {
                return Ok(false);
            }
            if (stored.is_none() && value.is_none())
                || self.connection.write(&[self.record(kind, key, value.clone(), When::Unchanged(seen))]).await?[0]
            {
                return Ok(true);
            }
            back_off(conflicts.min(2)).await;
        }
        Err(self.connection.unavailable("other gateways keep changing the same record"))
    }
}
