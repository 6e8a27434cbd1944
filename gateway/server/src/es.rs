//! `/es`: authenticates a request as Elasticsearch's clients expect, and passes it to [`gridscope_es_api`].

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_es_api::{EsRequest, Problem};
use gridscope_runtime::text;
use gridscope_transport::{Refusal, read_body};
use serde_json::Value;

use crate::entrance::Authenticator;
use crate::http::{REQUEST_BYTES, REQUEST_TIMEOUT};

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

fn problem(Refusal { status, message, .. }: Refusal) -> Problem {
    let kind = if status == StatusCode::UNAUTHORIZED { "security_exception" } else { "status_exception" };
    Problem::new(status, kind, message)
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

async fn admit(entrance: &Authenticator, path: &str, request: Request) -> Result<Value, Problem> {
    let (mut head, body) = request.into_parts();
    as_bearer(&mut head);
    let (identity, turn) = entrance.admit(&head).await.map_err(problem)?;
    if !identity.may_read() {
        return Err(Problem::new(StatusCode::FORBIDDEN, "security_exception", "an agent's credential cannot read"));
    }
    let body = read_body(body, REQUEST_BYTES, REQUEST_TIMEOUT).await.map_err(problem)?;
    let gateway = &entrance.gateway;
    let began = Instant::now();
    let context = gateway.queries.context(identity, Some(turn.share.searches.clone())).await?;
    let query_string = head.uri.query().unwrap_or_default();
    let request = EsRequest { method: &head.method, path, query_string, body: &text::decode(&body) };
    let result = entrance.run_query(&turn, gridscope_es_api::respond(&context, request)).await;
    let result = result.unwrap_or_else(|error| Err(error.into()));
    gateway.metrics.query_seconds.observe(began.elapsed().as_secs_f64());
    gateway.metrics.failed_queries.inc_by(result.is_err().into());
    result
}
