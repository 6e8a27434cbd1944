//! The routes: those for anyone who can reach the port, and those for whoever can open the data folder's socket.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use gridscope_auth::{Grant, Identity, grid};
use gridscope_schema::batch::Delivery;
use gridscope_store::StoreError;

use crate::Gateway;
use crate::tls::ClientChain;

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
        (self.0, Json(serde_json::json!({ "errors": [{ "message": self.1 }] }))).into_response()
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

/// Loopback is not trusted: every route with data needs a token or a certificate.
pub fn public(gateway: Arc<Gateway>, assets: Assets) -> Router {
    let to_console = || get(|| async { Redirect::temporary("/console") });
    Router::new()
        .route("/graphql", post(graphql_with_credential).merge(to_console()))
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
    Identity::with_grant("data folder owner".into(), Grant::admin(crate::LOCAL_ORIGIN), "access to the data folder")
}

async fn graphql_with_credential(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    match authenticate(&gateway, &head).await? {
        Ok(identity) => graphql(&gateway, identity, Request::from_parts(head, body)).await,
        Err(grid::Refusal { code, message }) => {
            gateway.metrics.refused_credentials.inc();
            tracing::info!(code, message, "refused a credential");
            let errors = serde_json::json!({ "errors": [{ "message": message, "extensions": { "code": code } }] });
            Ok((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Json(errors)).into_response())
        }
    }
}

/// A token is sent on purpose, so it counts before a certificate.
async fn authenticate(gateway: &Gateway, head: &Parts) -> Result<Result<Identity, grid::Refusal>, StoreError> {
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let no_token = |code, problem| {
        grid::Refusal::new(code, format!("{problem}. The gateway's admin makes one with `gridscope token`"))
    };
    let bearer = header("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if let Some((_, token)) = bearer.filter(|(_, token)| !token.trim().is_empty()) {
        let unknown = || {
            no_token(
                "unknown-token",
                "the token is unknown or revoked, or was printed by an earlier run of the gateway",
            )
        };
        return Ok(gateway.tokens.authenticate(token.trim()).await?.ok_or_else(unknown));
    }
    // A browser sends its certificate unasked, also for a request that another site's page makes.
    let is_cross_site = header("origin")
        .is_some_and(|origin| origin.strip_prefix("https://").is_none_or(|host| Some(host) != header("host")));
    Ok(match head.extensions.get::<ClientChain>() {
        Some(_) if is_cross_site => {
            Err(grid::Refusal::new("cross-site", "a certificate does not count for a request from another site's page"))
        }
        Some(chain) => chain.identify(),
        None => Err(no_token(
            "no-credential",
            "no certificate or token was sent: set BEARER_TOKEN, or the header `Authorization: Bearer TOKEN`",
        )),
    })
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
