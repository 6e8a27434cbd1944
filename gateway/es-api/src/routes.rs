//! The routes below `/es`.

use gridscope_service::query::QueryContext;
use http::Method;
use serde_json::{Map, Value, json};

use crate::error::{EsError, Result};
use crate::json::JsonObject;
use crate::search::IGNORED_OPTIONS;
use crate::{indexes, json, multi_search, search};

/// The release of Elasticsearch whose API this crate follows.
const ELASTICSEARCH_VERSION: &str = "8.19.0";

/// A request to `/es`, from a caller who has been authenticated.
pub struct EsRequest<'a> {
    pub method: &'a Method,
    /// The part of the path after `/es/`.
    pub path: &'a str,
    pub query_string: &'a str,
    pub body: &'a str,
}

/// Returns the response's body, or an error in Elasticsearch's format.
pub async fn respond(context: &QueryContext, request: EsRequest<'_>) -> Result<Value> {
    let EsRequest { method, path, query_string, body } = request;
    let mut options = JsonObject::new("the address", form_urlencoded::parse(query_string.as_bytes()).collect())?;
    options.ignore(IGNORED_OPTIONS);
    let (index_names, action) = match path.trim_matches('/') {
        "_cluster/health" => ("", "health"),
        other => other.split_once('/').unwrap_or(("", other)),
    };
    let is_get = matches!(*method, Method::GET | Method::HEAD);
    let is_get_or_post = is_get || *method == Method::POST;
    match action {
        "" if is_get => Ok(cluster_info(context)),
        "health" if is_get && path.starts_with('_') => Ok(cluster_health(context)),
        "_mapping" if is_get => mappings(index_names),
        "_field_caps" if is_get_or_post => field_capabilities(index_names, options, body),
        "_msearch" if is_get_or_post => {
            options.finish()?;
            multi_search::run(context, index_names, body).await
        }
        "_search" if is_get_or_post => {
            let body = search_body(options, body)?;
            search::run(context, indexes::find_one(index_names)?, body.into()).await
        }
        "_count" if is_get_or_post => count(context, index_names, search_body(options, body)?).await,
        _ => Err(EsError::unsupported(format!(
            "{method} /{path}: it is read only, and answers _search, _msearch, _count, _mapping and _field_caps"
        ))),
    }
}

fn cluster_name(context: &QueryContext) -> &'static str {
    if context.is_simulated() { "gridscope (simulated)" } else { "gridscope" }
}

fn cluster_info(context: &QueryContext) -> Value {
    let name = cluster_name(context);
    json!({
        "name": name,
        "cluster_name": name,
        "version": { "number": ELASTICSEARCH_VERSION, "build_flavor": "default" },
    })
}

fn cluster_health(context: &QueryContext) -> Value {
    let status = if context.snapshot.is_complete { "green" } else { "yellow" };
    json!({ "cluster_name": cluster_name(context), "status": status, "timed_out": false })
}

fn mappings(index_names: &str) -> Result<Value> {
    let mut mappings = Map::new();
    for index in indexes::find(index_names)? {
        mappings.insert(indexes::name(index), json!({ "mappings": { "properties": index.properties() } }));
    }
    Ok(mappings.into())
}

/// Responds to `_field_caps`. The fields that the URL names take precedence over those in the body.
fn field_capabilities(index_names: &str, mut options: JsonObject, body: &str) -> Result<Value> {
    let body = json::parse(body, "the body")?;
    let wildcards = match options.take_text("fields")? {
        Some(names) => names.split(',').map(Value::from).collect(),
        None => body.get("fields").cloned().map(json::into_list).unwrap_or_default(),
    };
    let matching_indexes = indexes::find(index_names)?;
    let mut fields = Value::from(Map::new());
    for &index in &matching_indexes {
        for column in indexes::matching_columns(index, &wildcards)? {
            let kind = column.kind.name();
            fields[column.name][kind] =
                json!({ "type": kind, "searchable": true, "aggregatable": indexes::is_aggregatable(column) });
        }
    }
    Ok(json!({ "indices": indexes::names(&matching_indexes), "fields": fields }))
}

/// Parses the body of a search, and moves the URL's options `q`, `size` and `from` into the body.
fn search_body(mut options: JsonObject, body: &str) -> Result<Map<String, Value>> {
    let mut body = JsonObject::new("the body", json::parse(body, "the body")?)?.into_members();
    if let Some(query) = options.take("q") {
        if body.contains_key("query") {
            return Err(EsError::invalid("give either [q] in the address or [query] in the body"));
        }
        body.insert("query".into(), json!({ "query_string": { "query": query } }));
    }
    for name in ["size", "from"] {
        if let Some(value) = options.take(name) {
            body.insert(name.into(), value);
        }
    }
    options.finish()?;
    Ok(body)
}

/// Responds to `_count` with the total of a search that returns no hits.
async fn count(context: &QueryContext, index_names: &str, mut body: Map<String, Value>) -> Result<Value> {
    body.insert("size".into(), 0.into());
    let response = search::run(context, indexes::find_one(index_names)?, body.into()).await?;
    Ok(json!({ "count": response["hits"]["total"]["value"], "_shards": response["_shards"] }))
}
