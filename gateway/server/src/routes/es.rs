//! `/es`: authenticates a request as Elasticsearch's clients expect, and passes it to [`gridscope_es_api`].

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_es_api::{EsError, EsRequest};
use gridscope_runtime::text;
use gridscope_transport::{Refusal, read_body};
use serde_json::Value;

use super::{MAX_QUERY_BYTES, QUERY_BODY_TIMEOUT};
use crate::admission::Admission;

pub async fn serve(State(admission): State<Arc<Admission>>, path: Option<Path<String>>, request: Request) -> Response {
    let path = path.map(|Path(path)| path).unwrap_or_default();
    let mut response = match execute(&admission, &path, request).await {
        Ok(body) => Json(body).into_response(),
        Err(problem) => (problem.status, Json(problem.to_json())).into_response(),
    };
    let is_temporary = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let headers = response.headers_mut();
    // The official clients refuse a server that does not send this header.
    headers.insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if is_temporary {
        headers.insert(header::RETRY_AFTER, HeaderValue::from(1));
    }
    response
}

async fn execute(admission: &Admission, path: &str, request: Request) -> Result<Value, EsError> {
    let (mut head, body) = request.into_parts();
    if let Some(authorization) = as_bearer_authorization(&head.headers) {
        head.headers.insert(header::AUTHORIZATION, authorization);
    }
    let (identity, permit) = admission.admit(&head).await.map_err(to_es_error)?;
    if !identity.may_read() {
        return Err(EsError::new(StatusCode::FORBIDDEN, "security_exception", "an agent's credential cannot read"));
    }
    let body = read_body(body, MAX_QUERY_BYTES, QUERY_BODY_TIMEOUT).await.map_err(to_es_error)?;

    let gateway = &admission.gateway;
    let began = Instant::now();
    let context = gateway.queries.context(identity, Some(permit.limits.searches.clone())).await?;
    let query_string = head.uri.query().unwrap_or_default();
    let request = EsRequest { method: &head.method, path, query_string, body: &text::decode(&body) };
    let result = match admission.run_query(&permit, gridscope_es_api::respond(&context, request)).await {
        Ok(result) => result,
        Err(stopped) => Err(stopped.into()),
    };
    gateway.metrics.query_seconds.observe(began.elapsed().as_secs_f64());
    if result.is_err() {
        gateway.metrics.failed_queries.inc();
    }
    result
}

/// Converts a password or an API key, which is how Elasticsearch's clients send a token, to a `Bearer` header.
fn as_bearer_authorization(headers: &HeaderMap) -> Option<HeaderValue> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = authorization.split_once(' ')?;
    let token = match scheme.to_lowercase().as_str() {
        "basic" => decode_secret(credentials)?,
        "apikey" => decode_secret(credentials).unwrap_or_else(|| credentials.into()),
        _ => return None,
    };
    format!("Bearer {token}").parse().ok()
}

/// Returns the secret from `NAME:SECRET` in Base64.
fn decode_secret(base64: &str) -> Option<String> {
    let bytes = STANDARD.decode(base64).ok()?;
    let (_name, secret) = std::str::from_utf8(&bytes).ok()?.split_once(':')?;
    Some(secret.to_owned())
}

fn to_es_error(refusal: Refusal) -> EsError {
    let kind = if refusal.status == StatusCode::UNAUTHORIZED { "security_exception" } else { "status_exception" };
    EsError::new(refusal.status, kind, refusal.message)
}
