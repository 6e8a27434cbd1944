//! The indexes in a cluster: their names, their templates, and how to make them.
//!
//! Everything is read through aliases. The indexes behind them have the format's version in their names.

use std::collections::HashSet;

use elasticsearch::http::Method;
use futures_util::future::try_join_all;
use gridscope_schema::field::{Field, Kind};
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::Result;
use gridscope_store::indexes::{Index, Type};
use gridscope_store::query::Filter;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::connection::Connection;
use super::{Settings, rows};

/// The version of all that cannot be computed again.
pub const FORMAT: u32 = 1;
/// Raise the number when a mapping gains a field, or a row or an hour is written otherwise. They are then rewritten.
pub const ROWS_VERSION: u32 = 1 + derive::VERSION;

/// The partition for dates that are too early or too late to have one of their own.
const ODD_DATES: &str = "other";
const YEAR_2015: UnixSeconds = 1_420_070_400;
/// A longer keyword could pass Lucene's limit, and fail its document.
const LONGEST_KEYWORD: usize = 10_000;

pub struct Layout {
    prefix: String,
    shards: u16,
    /// One document a job.
    pub documents: String,
    /// What is derived from them, in partitions by the month of submission.
    pub rows: String,
    /// Shelves, heartbeats and the engine's own notes.
    pub state: String,
    /// Of capacity.
    pub readings: String,
    /// What is measured on nodes.
    pub series: String,
    known_partitions: Mutex<HashSet<String>>,
}

/// The partition for a row that was submitted at this time.
pub fn month(submitted: UnixSeconds, now: UnixSeconds) -> String {
    let time = jiff::Timestamp::from_second(submitted).ok().filter(|_| (YEAR_2015..now + 86_400).contains(&submitted));
    time.map_or_else(|| ODD_DATES.into(), |time| time.strftime("%Y.%m").to_string())
}

impl Layout {
    pub fn new(prefix: &str, settings: &Settings) -> Layout {
        let [documents, rows, state, readings, series] =
            ["documents", "rows", "state", "readings", "series"].map(|it| format!("{prefix}-{it}"));
        let shards = settings.shards.map_or(1, u16::from);
        Layout {
            prefix: prefix.into(),
            shards,
            documents,
            rows,
            state,
            readings,
            series,
            known_partitions: Mutex::default(),
        }
    }

    pub fn alias(&self, index: Index) -> String {
        format!("{}-{}", self.prefix, index.suffix())
    }

    fn stem(&self, kind: &str) -> String {
        format!("{}-v{FORMAT}-{kind}", self.prefix)
    }

    pub fn partition(&self, month: &str) -> String {
        format!("{}-{month}", self.stem("rows"))
    }

    /// A pattern for every index that can be computed from the others.
    pub fn derived(&self) -> String {
        let kinds = Index::VARIANTS.iter().filter(|index| index.rows().is_none()).map(|index| index.suffix());
        Vec::from_iter(kinds.chain(["rows"]).map(|kind| self.stem(kind) + "*")).join(",")
    }

    /// Each kind of index, with its template.
    fn templates(&self) -> Vec<(&'static str, Value)> {
        let (keyword, long) = (json!({ "type": "keyword" }), json!({ "type": "long" }));
        let kept = json!({ "type": "object", "enabled": false });
        let private = |kind: &'static str, alias: &str, shards: u16, properties: Value| {
            let settings = json!({ "number_of_shards": shards });
            (kind, json!({ "settings": settings, "mappings": { "properties": properties }, "aliases": { alias: {} } }))
        };
        let hourly = |index: Index| {
            (index.suffix(), public(index, 1, json!({ "id": keyword }), json!({ self.alias(index): {} })))
        };

        let view = |filter: Filter| json!({ "filter": rows::query(&filter) });
        let mut views = json!({ &self.rows: view(Filter::Known(Field::Table)) });
        for &index in Index::VARIANTS {
            index.rows().into_iter().for_each(|filter| views[self.alias(index)] = view(filter));
        }
        let mut internal = json!({ "row": { "type": "binary", "store": true } });
        for &field in Field::VARIANTS.iter().filter(|field| rows::is_internal(**field)) {
            internal[field.name()] = match field.kind() {
                Kind::Key | Kind::Set | Kind::Label | Kind::Order => {
                    json!({ "type": "keyword", "ignore_above": LONGEST_KEYWORD })
                }
                Kind::Flag | Kind::Number => long.clone(),
            };
        }
        vec![
            private(
                "documents",
                &self.documents,
                self.shards,
                json!({ "id": keyword, "origin": keyword, "suppliers": keyword, "kept": kept }),
            ),
            private("state", &self.state, 1, json!({ "kind": keyword, "key": keyword, "kept": kept })),
            private(
                "readings",
                &self.readings,
                1,
                json!({ "key": keyword, "origin": keyword, "site": keyword, "supplier": keyword, "at": long, "kept": kept }),
            ),
            ("rows", public(Index::Holds, self.shards, internal, views)),
            hourly(Index::Usage),
            hourly(Index::Capacity),
            private("series", &self.series, self.shards, json!({ "key": keyword, "kept": kept })),
            hourly(Index::Nodes),
            hourly(Index::Gpus),
        ]
    }

    /// Installs the templates and makes the indexes that are missing. Those that exist get any new fields.
    pub async fn install(&self, connection: &Connection) -> Result<()> {
        let install = async |(kind, mut template): (&'static str, Value)| {
            let stem = self.stem(kind);
            template["mappings"]["dynamic"] = "strict".into();
            template["settings"]["auto_expand_replicas"] = "0-1".into();
            // A site's own template for all indexes must not weaken what an acknowledgement means.
            template["settings"]["translog.durability"] = "request".into();
            let whole = json!({ "index_patterns": [format!("{stem}*")], "version": ROWS_VERSION, "priority": 517, "template": template });
            connection.call::<Value>(Method::Put, &format!("_index_template/{stem}"), &whole).await?;
            let first = if kind == "rows" { self.partition(ODD_DATES) } else { stem.clone() };
            if !create(connection, &first).await? {
                connection.call::<Value>(Method::Put, &format!("{stem}*/_mapping"), &template["mappings"]).await?;
            }
            Result::Ok(())
        };
        self.known_partitions.lock().clear();
        try_join_all(self.templates().into_iter().map(install)).await.map(drop)
    }

    /// A cluster may be set not to make an index at its first write. Returns whether the partition is new.
    pub async fn provide(&self, connection: &Connection, month: &str) -> Result<bool> {
        if self.known_partitions.lock().contains(month) {
            return Ok(false);
        }
        let name = self.partition(month);
        let is_new = !connection.await_index(&name).await? && create(connection, &name).await?;
        self.known_partitions.lock().insert(month.into());
        Ok(is_new)
    }
}

/// The template of an index that Grafana reads. What only the gateway needs is searchable, and no part of a document.
fn public(index: Index, shards: u16, internal: Value, aliases: Value) -> Value {
    let mut properties: Map<String, Value> = index.properties();
    let keywords = index.columns().iter().filter(|column| column.kind == Type::Keyword);
    keywords.for_each(|column| properties[column.name]["ignore_above"] = LONGEST_KEYWORD.into());
    properties.insert(rows::INTERNAL.into(), json!({ "properties": internal }));
    json!({
        "settings": { "number_of_shards": shards },
        "mappings": { "_source": { "excludes": [rows::INTERNAL] }, "properties": properties },
        "aliases": aliases,
    })
}

/// Returns whether it was new.
async fn create(connection: &Connection, index: &str) -> Result<bool> {
    let reply = connection.send(Method::Put, index, None).await?;
    if reply.json()["error"]["type"] == "resource_already_exists_exception" {
        return connection.await_index(index).await.map(|_| false);
    }
    connection.accept::<Value>(reply).map(|_| true)
}
