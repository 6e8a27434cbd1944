//! `/es`: as much of Elasticsearch's search API as Grafana's data source uses, read only.
//!
//! A request is parsed whole into our own types, and those are put to the store under the caller's scope. Nothing is
//! forwarded, as a query with a filter added would still reach past it.

mod calendar;
mod condition;
mod formula;
mod hits;
mod hourly;
mod lucene;
mod measured;
mod members;
mod metrics;
mod pattern;
mod pipelines;
mod plan;
mod problem;
mod query;
mod search;
mod source;
mod tree;

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_store::indexes::Index;
use gridscope_transport::client::Url;
use gridscope_transport::{Refusal, read_body};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use self::members::{Members, list};
use self::problem::{Problem, Result};
use crate::Authenticator;
use crate::http::{REQUEST_BYTES, REQUEST_TIMEOUT};
use crate::reads::QueryContext;

/// The release of Elasticsearch whose API this follows.
const VERSION: &str = "8.19.0";

/// Options that tune a cluster's work, and change no answer here.
const WITHOUT_EFFECT: &[&str] = &[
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

fn full_name(index: Index) -> String {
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

fn one_index(given: &str) -> Result<Index> {
    match indexes(given)?[..] {
        [only] => Ok(only),
        ref several => Err(Problem::unsupported(format!(
            "a search of several indexes, in which a job would count twice: name one of {}",
            names(several)
        ))),
    }
}

/// Elasticsearch's clients send a secret as an API key, or as a password. Either is a token here.
fn as_bearer(head: &mut Parts) -> Option<()> {
    let (scheme, secret) = head.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let after_name = || Some(String::from_utf8(STANDARD.decode(secret).ok()?).ok()?.split_once(':')?.1.to_owned());
    let token = match scheme.to_lowercase().as_str() {
        "basic" => after_name()?,
        "apikey" => after_name().unwrap_or(secret.into()),
        _ => return None,
    };
    head.headers.insert(header::AUTHORIZATION, format!("Bearer {token}").parse().ok()?).map(drop)
}

impl From<Refusal> for Problem {
    fn from(Refusal { status, message, .. }: Refusal) -> Problem {
        Problem::new(
            status,
            if status == StatusCode::UNAUTHORIZED { "security_exception" } else { "status_exception" },
            message,
        )
    }
}

pub async fn serve(
    State(entrance): State<Arc<Authenticator>>,
    path: Option<Path<String>>,
    request: Request,
) -> Response {
    let result = admit(&entrance, path.as_ref().map_or("", |path| path), request).await;
    let mut response = match result {
        Ok(answer) => Json(answer).into_response(),
        Err(problem) => (problem.status, Json(problem.to_json())).into_response(),
    };
    let is_passing = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let headers = response.headers_mut();
    // The official clients talk to nothing that lacks it.
    headers.insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(is_passing.then(|| (header::RETRY_AFTER, HeaderValue::from(1))));
    response
}

async fn admit(entrance: &Authenticator, path: &str, request: Request) -> Result<Value> {
    let (mut head, body) = request.into_parts();
    as_bearer(&mut head);
    let (identity, turn) = entrance.admit(&head).await?;
    if !identity.may_read() {
        return Err(Problem::new(StatusCode::FORBIDDEN, "security_exception", "an agent's credential cannot read"));
    }
    let body = read_body(body, REQUEST_BYTES, REQUEST_TIMEOUT).await?;
    let (gateway, began) = (&entrance.gateway, Instant::now());
    let reads = QueryContext::new(
        gateway.clone(),
        identity,
        Some(turn.share.searches.clone()),
        gateway.store.snapshot().await?,
    );
    let body = String::from_utf8_lossy(&body);
    let result =
        entrance.run_query(&turn, route(&reads, &head, path, &body)).await.unwrap_or_else(|error| Err(error.into()));
    gateway.metrics.query_seconds.observe(began.elapsed().as_secs_f64());
    gateway.metrics.failed_queries.inc_by(result.is_err().into());
    result
}

async fn route(reads: &QueryContext, head: &Parts, path: &str, body: &str) -> Result<Value> {
    let unsupported = || {
        Problem::unsupported(format!(
            "{} /{path}: it is read only, and answers _search, _msearch, _count, _mapping and _field_caps",
            head.method
        ))
    };
    let url =
        Url::parse(&format!("http://gateway/?{}", head.uri.query().unwrap_or_default())).map_err(|_| unsupported())?;
    let mut options = Members::of("the address", url.query_pairs().collect())?;
    let (given, action) = match path.trim_matches('/') {
        "_cluster/health" => ("", "health"),
        other => other.split_once('/').unwrap_or(("", other)),
    };
    let is_get = matches!(head.method, Method::GET | Method::HEAD);
    let name = if reads.gateway.simulation.is_some() { "gridscope (simulated)" } else { "gridscope" };
    options.ignore(WITHOUT_EFFECT);
    match action {
        "" if is_get => Ok(
            json!({ "name": name, "cluster_name": name, "version": { "number": VERSION, "build_flavor": "default" } }),
        ),
        "health" if is_get && path.starts_with('_') => Ok(
            json!({ "cluster_name": name, "status": if reads.view.is_complete { "green" } else { "yellow" }, "timed_out": false }),
        ),
        "_mapping" if is_get => {
            let mapping =
                |index: Index| (full_name(index), json!({ "mappings": { "properties": index.properties() } }));
            Ok(indexes(given)?.into_iter().map(mapping).collect())
        }
        _ if !is_get && head.method != Method::POST => Err(unsupported()),
        "_field_caps" => {
            let in_body = list(search::parse_json(body, "the body")?.get("fields").cloned());
            let wanted = options.text("fields")?.map_or(in_body, |names| names.split(',').map(Value::from).collect());
            field_caps(&indexes(given)?, &wanted)
        }
        "_msearch" => {
            options.finish()?;
            search::search_many(reads, given, body).await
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
                return search::search(reads, one_index(given)?, body.into()).await;
            }
            body.insert("size".into(), 0.into());
            let answer = search::search(reads, one_index(given)?, body.into()).await?;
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
