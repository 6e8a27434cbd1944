//! The routes below `/es`, and the names of the indexes.

use gridscope_service::query::QueryContext;
use gridscope_store::indexes::Index;
use http::{Method, StatusCode};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::members::{Members, list};
use crate::problem::{Problem, Result};
use crate::{hits, pattern, search, source};

/// The release of Elasticsearch whose API this follows.
const VERSION: &str = "8.19.0";

/// Options that tune a cluster's work, and change no answer here.
pub const WITHOUT_EFFECT: &[&str] = &[
    "allow_no_indices",
    "allow_partial_search_results",
    "expand_wildcards",
    "ignore_throttled",
    "ignore_unavailable",
    "max_concurrent_searches",
    "max_concurrent_shard_requests",
    "preference",
    "pretty",
    "request_cache",
    "search_type",
    "timeout",
    "track_total_hits",
    "wait_for_status",
];

pub fn full_name(index: Index) -> String {
    format!("gridscope-{}", index.suffix())
}

fn names(indexes: &[Index]) -> String {
    Vec::from_iter(indexes.iter().copied().map(full_name)).join(", ")
}

/// From a list of names and patterns.
fn indexes(given: &str) -> Result<Vec<Index>> {
    let mut found = Vec::new();
    for name in given.splitn(20, ',').map(|name| if name.is_empty() || name == "_all" { "*" } else { name }) {
        let pattern = pattern::wildcard(name)?;
        let fitting = Vec::from_iter(Index::VARIANTS.iter().filter(|index| pattern.is_match(&full_name(**index))));
        if fitting.is_empty() {
            let reason = format!("no such index [{name}]: there are {}", names(Index::VARIANTS));
            return Err(Problem::new(StatusCode::NOT_FOUND, "index_not_found_exception", reason));
        }
        found.extend(fitting);
    }
    Ok(Index::VARIANTS.iter().filter(|index| found.contains(index)).copied().collect())
}

pub fn one_index(given: &str) -> Result<Index> {
    match indexes(given)?[..] {
        [only] => Ok(only),
        ref several => Err(Problem::unsupported(format!(
            "a search of several indexes, in which a job would count twice: name one of {}",
            names(several)
        ))),
    }
}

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
    let unsupported = || {
        Problem::unsupported(format!(
            "{} /{path}: it is read only, and answers _search, _msearch, _count, _mapping and _field_caps",
            method
        ))
    };
    let mut options = Members::of("the address", form_urlencoded::parse(query_string.as_bytes()).collect())?;
    let (given, action) = match path.trim_matches('/') {
        "_cluster/health" => ("", "health"),
        other => other.split_once('/').unwrap_or(("", other)),
    };
    let is_get = matches!(*method, Method::GET | Method::HEAD);
    let name = if context.is_simulated() { "gridscope (simulated)" } else { "gridscope" };
    options.ignore(WITHOUT_EFFECT);
    match action {
        "" if is_get => Ok(
            json!({ "name": name, "cluster_name": name, "version": { "number": VERSION, "build_flavor": "default" } }),
        ),
        "health" if is_get && path.starts_with('_') => Ok(
            json!({ "cluster_name": name, "status": if context.snapshot.is_complete { "green" } else { "yellow" }, "timed_out": false }),
        ),
        "_mapping" if is_get => {
            let mapping =
                |index: Index| (full_name(index), json!({ "mappings": { "properties": index.properties() } }));
            Ok(indexes(given)?.into_iter().map(mapping).collect())
        }
        _ if !is_get && *method != Method::POST => Err(unsupported()),
        "_field_caps" => {
            let in_body = list(search::parse_json(body, "the body")?.get("fields").cloned());
            let wanted = options.text("fields")?.map_or(in_body, |names| names.split(',').map(Value::from).collect());
            field_caps(&indexes(given)?, &wanted)
        }
        "_msearch" => {
            options.finish()?;
            search::search_many(context, given, body).await
        }
        "_search" | "_count" => {
            let mut body = Members::of("the body", search::parse_json(body, "the body")?)?.rest();
            if let Some(query) = options.take("q")
                && body.insert("query".into(), json!({ "query_string": { "query": query } })).is_some()
            {
                return Err(Problem::wrong("give either [q] in the address or [query] in the body"));
            }
            body.extend(["size", "from"].into_iter().filter_map(|name| Some((name.into(), options.take(name)?))));
            options.finish()?;
            if action == "_search" {
                return search::search(context, one_index(given)?, body.into()).await;
            }
            body.insert("size".into(), 0.into());
            let answer = search::search(context, one_index(given)?, body.into()).await?;
            Ok(json!({ "count": answer["hits"]["total"]["value"], "_shards": answer["_shards"] }))
        }
        _ => Err(unsupported()),
    }
}

fn field_caps(indexes: &[Index], wanted: &[Value]) -> Result<Value> {
    let mut fields = Value::from(Map::new());
    for &index in indexes {
        for column in hits::columns_like(index, wanted)? {
            let kind = column.kind.name();
            fields[column.name][kind] =
                json!({ "type": kind, "searchable": true, "aggregatable": source::listed_field(column, "").is_ok() });
        }
    }
    Ok(json!({ "indices": Vec::from_iter(indexes.iter().copied().map(full_name)), "fields": fields }))
}
