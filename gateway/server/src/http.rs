//! The routes: those for anyone who can reach the port, and those for whoever can open the data folder's socket.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use gridscope_auth::{Grant, Identity};
use gridscope_schema::batch::Delivery;
use gridscope_store::StoreError;

use crate::Gateway;

const REQUEST_BYTES: usize = 1 << 20;
const DELIVERY_BYTES: usize = 256 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const CONTENT_POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; font-src 'self' data:; \
                              img-src 'self' data:; frame-ancestors 'none'";

/// Gives a file of the web pages, with its media type.
pub type Assets = fn(&str) -> Option<(String, Cow<'static, [u8]>)>;

/// An HTTP error, in the shape of a GraphQL one.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(serde_json::json!({ "errors": [{ "message": self.1 }] }))).into_response();
        if self.0 == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            StoreError::Refused(_) => StatusCode::BAD_REQUEST,
        };
        Refusal(status, error.to_string())
    }
}

/// Loopback is not trusted: every route with data needs a token.
pub fn public(gateway: Arc<Gateway>, assets: Assets) -> Router {
    let to_console = || get(|| async { Redirect::temporary("/console") });
    Router::new()
        .route("/graphql", post(graphql_with_token).merge(to_console()))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/", to_console())
        .route("/console", get(move || async move { asset(assets, "console.html") }))
        .route(
            "/assets/{file}",
            get(move |Path(file): Path<String>| async move { asset(assets, &format!("assets/{file}")) }),
        )
        .with_state(gateway)
}

/// For a socket that only the data folder's owner can open.
pub fn local(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route(
            "/graphql",
            post(|State(gateway), request| async move { graphql(&gateway, local_admin(), request).await }),
        )
        .route("/ingest", post(ingest).layer(DefaultBodyLimit::max(DELIVERY_BYTES)))
        .route("/refresh", post(refresh))
        .with_state(gateway)
}

pub fn local_admin() -> Identity {
    Identity { subject: "data folder owner".into(), grant: Grant::admin(crate::LOCAL_ORIGIN) }
}

async fn graphql_with_token(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Refusal> {
    let credential =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let problem = match credential.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) => match gateway.tokens.authenticate(token.trim()).await? {
            Some(identity) => return graphql(&gateway, identity, request).await,
            None => "the token is unknown or revoked, or was printed by an earlier run of the gateway",
        },
        None => "no token was sent: set BEARER_TOKEN, or the header `Authorization: Bearer TOKEN`",
    };
    gateway.metrics.refused_credentials.inc();
    Err(Refusal(StatusCode::UNAUTHORIZED, format!("{problem}. The gateway's admin makes one with `gridscope token`")))
}

async fn graphql(gateway: &Arc<Gateway>, identity: Identity, request: Request) -> Result<Response, Refusal> {
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), REQUEST_BYTES))
        .await
        .map_err(|_| Refusal(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive within 30 s".into()))?
        .map_err(|_| {
            Refusal(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is cut off, or larger than 1 MiB".into())
        })?;
    let request = serde_json::from_slice(&body).map_err(|error| {
        Refusal(StatusCode::BAD_REQUEST, format!("the body must be JSON of the form {{\"query\": \"...\"}}: {error}"))
    })?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(gateway.execute(identity, request).await)).into_response())
}

async fn ingest(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Response, Refusal> {
    let delivery = tokio::task::block_in_place(|| Delivery::from_bytes(&body))
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, format!("the batch cannot be read: {error}")))?;
    Ok(Json(gateway.ingest(delivery).await?).into_response())
}

async fn refresh(State(gateway): State<Arc<Gateway>>) -> Result<Json<()>, Refusal> {
    Ok(Json(gateway.store.refresh().await?))
}

async fn health(State(gateway): State<Arc<Gateway>>) -> Result<&'static str, Refusal> {
    Ok(if gateway.store.view().await?.is_complete { "ok\n" } else { "ok, rebuilding the index\n" })
}

async fn metrics(State(gateway): State<Arc<Gateway>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], gateway.metrics.render())
}

fn asset(assets: Assets, path: &str) -> Response {
    let Some((media_type, bytes)) = assets(path) else {
        return (StatusCode::NOT_FOUND, "no such page in this build of gridscope\n").into_response();
    };
    let headers = [(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    ([(header::CONTENT_TYPE, media_type)], headers, bytes).into_response()
}
