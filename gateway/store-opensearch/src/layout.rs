//! The store's indexes in a cluster: their names, their templates, and their creation.
//!
//! Every read goes through an alias. The names of the indexes behind the aliases include [`FORMAT`].

use std::collections::HashSet;
use std::ops::RangeInclusive;

use elasticsearch::http::Method;
use futures_util::future::try_join_all;
use gridscope_schema::field::{Field, FieldKind};
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::Result;
use gridscope_store::indexes::{ColumnType, Index};
use gridscope_store::query::Filter;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::connection::{Connection, error_reason};
use crate::filter::to_query;
use crate::node::Response;
use crate::rows;
use crate::settings::Settings;

/// The format of all the data that cannot be computed again.
pub const FORMAT: u32 = 1;
/// The version of the derived indexes. Raise the number when a mapping gains a field, or when a row or an hourly
/// document is written differently. The derived indexes are then rewritten.
pub const ROWS_VERSION: u32 = 3 + derive::VERSION;

/// The partition for rows whose submission time is too early or too late to get a monthly partition.
const FALLBACK_PARTITION: &str = "other";
const START_OF_2015: UnixSeconds = 1_420_070_400;
const MAX_FUTURE_SECONDS: i64 = 86_400;
/// The maximum length of an indexed keyword. A longer one could exceed Lucene's limit on a term, and make the whole
/// write fail.
const MAX_KEYWORD_CHARS: usize = 10_000;
/// The most replicas that are tried without a setting. That is enough for six zones.
const MAX_DEFAULT_REPLICAS: u16 = 5;

/// The names of one store's indexes. Each public field is an alias.
pub struct Layout {
    prefix: String,
    shards: u16,
    /// The numbers of replicas to try.
    replicas: RangeInclusive<u16>,
    /// One document for each job.
    pub documents: String,
    /// The rows that are derived from the documents, partitioned by the month of submission.
    pub rows: String,
    /// The small records: record tables, heartbeats, queue analyses and the engine's own records.
    pub state: String,
    /// The capacity samples.
    pub capacity_samples: String,
    /// The node metrics.
    pub series: String,
    /// The summaries of the rows.
    pub summaries: String,
    /// The months whose partitions this process knows to exist.
    existing_partitions: Mutex<HashSet<String>>,
}

/// The index template for one kind of index.
struct Template {
    /// The part of the index's name after the prefix and the format.
    kind: &'static str,
    /// The settings, mappings and aliases.
    body: Value,
}

/// Returns the month that names the partition for a row that was submitted at this time.
pub fn partition_month(submitted: UnixSeconds, now: UnixSeconds) -> String {
    let is_plausible = (START_OF_2015..now + MAX_FUTURE_SECONDS).contains(&submitted);
    match jiff::Timestamp::from_second(submitted) {
        Ok(time) if is_plausible => time.strftime("%Y.%m").to_string(),
        _ => FALLBACK_PARTITION.into(),
    }
}

impl Layout {
    pub fn new(prefix: &str, settings: &Settings) -> Layout {
        Layout {
            prefix: prefix.into(),
            shards: settings.shards.map_or(1, u16::from),
            replicas: settings.replicas.map_or(1..=MAX_DEFAULT_REPLICAS, |replicas| replicas..=replicas),
            documents: format!("{prefix}-documents"),
            rows: format!("{prefix}-rows"),
            state: format!("{prefix}-state"),
            capacity_samples: format!("{prefix}-readings"),
            series: format!("{prefix}-series"),
            summaries: format!("{prefix}-summaries"),
            existing_partitions: Mutex::default(),
        }
    }

    /// Returns the alias of one of the public indexes, which Grafana reads.
    pub fn alias(&self, index: Index) -> String {
        format!("{}-{}", self.prefix, index.suffix())
    }

    /// Returns the name of the index behind an alias. For the rows, this is the start of each partition's name.
    fn index_name(&self, kind: &str) -> String {
        format!("{}-v{FORMAT}-{kind}", self.prefix)
    }

    pub fn partition_name(&self, month: &str) -> String {
        format!("{}-{month}", self.index_name("rows"))
    }

    /// Returns a pattern that matches every index that can be computed from the other indexes.
    pub fn derived_indexes_pattern(&self) -> String {
        let interval_indexes = Index::VARIANTS.iter().filter(|index| index.row_filter().is_none());
        let kinds = interval_indexes.map(|index| index.suffix()).chain(["rows", "summaries"]);
        let patterns: Vec<String> = kinds.map(|kind| self.index_name(kind) + "*").collect();
        patterns.join(",")
    }

    /// Installs the templates, creates the missing indexes, and adds any new fields to the existing indexes.
    pub async fn install(&self, connection: &Connection) -> Result<()> {
        self.existing_partitions.lock().clear();
        try_join_all(self.templates().into_iter().map(|template| self.install_template(connection, template))).await?;
        Ok(())
    }

    async fn install_template(&self, connection: &Connection, Template { kind, mut body }: Template) -> Result<()> {
        let name = self.index_name(kind);
        body["mappings"]["dynamic"] = "strict".into();
        // An acknowledged write must be durable, even if the site has its own template for all indexes.
        body["settings"]["translog.durability"] = "request".into();
        let body_with = |replicas: String| {
            let mut template = body.clone();
            template["settings"]["auto_expand_replicas"] = replicas.into();
            json!({ "index_patterns": [format!("{name}*")], "version": ROWS_VERSION, "priority": 517, "template": template })
        };
        let response = self.put_with_replicas(connection, &format!("_index_template/{name}"), body_with).await?;
        connection.parse_success::<Value>(response)?;

        let first_index = if kind == "rows" { self.partition_name(FALLBACK_PARTITION) } else { name.clone() };
        let is_new = self.create_index(connection, &first_index).await?;
        if !is_new {
            connection.call::<Value>(Method::Put, &format!("{name}*/_mapping"), &body["mappings"]).await?;
        }
        Ok(())
    }

    /// Stores a template or creates an index, with the fewest replicas that the cluster accepts. `body_with` returns the
    /// request's body for a value of `auto_expand_replicas`.
    async fn put_with_replicas(
        &self,
        connection: &Connection,
        path: &str,
        body_with: impl Fn(String) -> Value,
    ) -> Result<Response> {
        let mut replicas = *self.replicas.start();
        loop {
            let body = body_with(format!("0-{replicas}")).to_string();
            let response = connection.send(Method::Put, path, Some(body.as_bytes())).await?;
            // A cluster can insist that the copies of a shard are a multiple of its zones.
            let has_wrong_count =
                response.status == 400 && error_reason(&response.json()["error"]).contains("awareness");
            if !has_wrong_count || replicas == *self.replicas.end() {
                return Ok(response);
            }
            replicas += 1;
        }
    }

    /// Creates an index, and returns whether it is new. If the index exists already, waits for its shards.
    async fn create_index(&self, connection: &Connection, name: &str) -> Result<bool> {
        // The cluster checks the replicas of the request, and ignores those of the template.
        let body_with = |replicas| json!({ "settings": { "auto_expand_replicas": replicas } });
        let response = self.put_with_replicas(connection, name, body_with).await?;
        if response.json()["error"]["type"] == "resource_already_exists_exception" {
            connection.await_index(name).await?;
            return Ok(false);
        }
        connection.parse_success::<Value>(response)?;
        Ok(true)
    }

    /// Creates a month's partition if it is missing, and returns whether this call created it.
    ///
    /// A cluster may be configured not to create an index on the first write.
    pub async fn ensure_partition(&self, connection: &Connection, month: &str) -> Result<bool> {
        if self.existing_partitions.lock().contains(month) {
            return Ok(false);
        }
        let name = self.partition_name(month);
        let is_new = !connection.await_index(&name).await? && self.create_index(connection, &name).await?;
        self.existing_partitions.lock().insert(month.into());
        Ok(is_new)
    }

    fn templates(&self) -> Vec<Template> {
        let keyword = json!({ "type": "keyword" });
        let long = json!({ "type": "long" });
        let unindexed = json!({ "type": "object", "enabled": false });
        let document_fields = json!({ "id": keyword, "origin": keyword, "suppliers": keyword, "kept": unindexed });
        let state_fields = json!({ "kind": keyword, "key": keyword, "kept": unindexed });
        let capacity_fields = json!({
            "key": keyword, "origin": keyword, "site": keyword, "supplier": keyword, "at": long, "kept": unindexed,
        });
        let series_fields = json!({ "key": keyword, "kept": unindexed });
        let summary_fields = json!({ "key": keyword, "value": { "type": "binary" } });
        vec![
            private_template("documents", &self.documents, self.shards, document_fields),
            private_template("state", &self.state, 1, state_fields),
            private_template("readings", &self.capacity_samples, 1, capacity_fields),
            self.rows_template(),
            private_template("summaries", &self.summaries, 1, summary_fields),
            self.interval_template(Index::Usage),
            self.interval_template(Index::Capacity),
            private_template("series", &self.series, self.shards, series_fields),
            self.interval_template(Index::Nodes),
            self.interval_template(Index::Gpus),
        ]
    }

    /// Returns the template of the partitions. The jobs, attempts and holds indexes are filtered aliases of them.
    fn rows_template(&self) -> Template {
        let filtered_alias = |filter: Filter| json!({ "filter": to_query(&filter) });
        // A row that a job no longer has is an empty document, which has no table.
        let mut aliases = json!({ &self.rows: filtered_alias(Filter::Exists(Field::Table)) });
        for &index in Index::VARIANTS {
            if let Some(filter) = index.row_filter() {
                aliases[self.alias(index)] = filtered_alias(filter);
            }
        }
        let mut internal_fields = json!({ "row": { "type": "binary", "store": true } });
        for field in rows::internal_fields() {
            internal_fields[field.name()] = match field.kind() {
                FieldKind::Key | FieldKind::Set | FieldKind::Label | FieldKind::Order => {
                    json!({ "type": "keyword", "ignore_above": MAX_KEYWORD_CHARS })
                }
                FieldKind::Flag | FieldKind::Number => json!({ "type": "long" }),
            };
        }
        // The holds index has all the columns that any row can have.
        Template { kind: "rows", body: public_template_body(Index::Holds, self.shards, internal_fields, aliases) }
    }

    /// Returns the template of an index whose documents are intervals of time.
    fn interval_template(&self, index: Index) -> Template {
        let internal_fields = json!({ "id": { "type": "keyword" } });
        let aliases = json!({ self.alias(index): {} });
        Template { kind: index.suffix(), body: public_template_body(index, 1, internal_fields, aliases) }
    }
}

/// Returns the template of an index that only gateways read.
fn private_template(kind: &'static str, alias: &str, shards: u16, properties: Value) -> Template {
    let body = json!({
        "settings": { "number_of_shards": shards },
        "mappings": { "properties": properties },
        "aliases": { alias: {} },
    });
    Template { kind, body }
}

/// Returns the template of an index that Grafana reads. The internal fields are searchable, but are not in `_source`.
fn public_template_body(index: Index, shards: u16, internal_fields: Value, aliases: Value) -> Value {
    let mut properties: Map<String, Value> = index.properties();
    for column in index.columns().iter().filter(|column| column.kind == ColumnType::Keyword) {
        properties[column.name]["ignore_above"] = MAX_KEYWORD_CHARS.into();
    }
    properties.insert(rows::INTERNAL.into(), json!({ "properties": internal_fields }));
    json!({
        "settings": { "number_of_shards": shards },
        "mappings": { "_source": { "excludes": [rows::INTERNAL] }, "properties": properties },
        "aliases": aliases,
    })
}
