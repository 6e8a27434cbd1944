//! The routes: those for anyone who can reach the port, and those for whoever can open the data folder's socket.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use gridscope_auth::Identity;
use gridscope_runtime::clock;
use gridscope_schema::batch::Delivery;
use gridscope_schema::wire;
use gridscope_schema::wire::Acknowledgement;
use gridscope_service::Gateway;
use gridscope_service::diagnosis::anomalies;
use gridscope_service::ingest::agents::{IntakeError, RefusalKind, Upload};
use gridscope_service::maintenance::Outcome;
use gridscope_store::StoreError;
use gridscope_transport::{Refusal, read_body};
use tokio::sync::Semaphore;
use tower_http::compression::{CompressionLayer, CompressionLevel};

use crate::entrance::Authenticator;
use crate::fairness::Turn;
use crate::{Assets, es, pages, shares, sign_in};

pub(crate) const REQUEST_BYTES: usize = 1 << 20;
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const TABLE_BYTES: usize = 32 << 20;
const DELIVERY_BYTES: usize = 256 << 20;

/// Limits the searches of the queries that come over the data folder's socket.
static OWNER_SEARCH_PERMITS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(4)));

fn intake_refusal(error: IntakeError) -> Refusal {
    let refusal = match error {
        IntakeError::Refused(refusal) => refusal,
        IntakeError::Store(error) => return store_refusal(error),
    };
    let status = match refusal.kind {
        RefusalKind::Invalid => StatusCode::BAD_REQUEST,
        RefusalKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        RefusalKind::Forbidden => StatusCode::FORBIDDEN,
        RefusalKind::Conflict => StatusCode::CONFLICT,
    };
    Refusal::new(status, refusal.code, refusal.message)
}

pub(crate) fn store_refusal(error: StoreError) -> Refusal {
    match error {
        StoreError::Unavailable(_) | StoreError::Damaged(_) => {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "store", error).retry_after(2)
        }
        StoreError::Refused(_) => Refusal::new(StatusCode::BAD_REQUEST, "refused", error),
    }
}

/// Loopback is not trusted: every route with data needs a token or a certificate.
pub fn public(entrance: Authenticator, assets: Assets) -> Router {
    Router::new()
        .route("/graphql", post(graphql_with_credential).get(|| async { Redirect::temporary("/console") }))
        .route("/ingest", post(upload))
        .route("/diagnose", post(diagnose))
        .route("/session", get(sign_in::ways).post(sign_in::begin).delete(sign_in::end))
        .route("/session/provider", post(sign_in::provider))
        .route("/shared", post(shares::open).merge(pages::app(assets)))
        .route("/es", any(es::serve))
        .route("/es/", any(es::serve))
        .route("/es/{*path}", any(es::serve))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(entrance))
        .merge(pages::routes(assets))
        .layer(CompressionLayer::new().quality(CompressionLevel::Precise(4)))
}

/// For a socket that only the data folder's owner can open.
pub fn local(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/graphql", post(graphql_as_owner))
        .route("/import", post(import).layer(DefaultBodyLimit::max(DELIVERY_BYTES)))
        .route("/refresh", post(refresh))
        .route("/operate", post(operate).layer(DefaultBodyLimit::max(DELIVERY_BYTES)))
        .with_state(gateway)
}

async fn graphql_with_credential(
    State(entrance): State<Arc<Authenticator>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (identity, turn) = entrance.admit(&head).await?;
    let request = read_query(body).await?;
    let answer =
        gridscope_graphql::execute(entrance.gateway.clone(), identity, Some(turn.share.searches.clone()), request);
    Ok(respond(entrance.run_query(&turn, answer).await.unwrap_or_else(gridscope_graphql::error_response)))
}

impl Authenticator {
    /// Runs a query within its caller's share and the gateway's time-out. It is dropped if the client leaves.
    pub(crate) async fn run_query<T>(&self, turn: &Turn, query: impl Future<Output = T>) -> Result<T, StoreError> {
        let result = self.gateway.queries.run_limited(&turn.share.queries, self.query_timeout, query).await;
        self.gateway.metrics.stopped_queries.inc_by(result.is_err().into());
        result
    }
}

async fn graphql_as_owner(State(gateway): State<Arc<Gateway>>, body: Body) -> Result<Response, Refusal> {
    let searches = Some(OWNER_SEARCH_PERMITS.clone());
    Ok(respond(
        gridscope_graphql::execute(gateway.clone(), Identity::folder_owner(), searches, read_query(body).await?).await,
    ))
}

async fn read_query(body: Body) -> Result<gridscope_graphql::Request, Refusal> {
    serde_json::from_slice(&read_body(body, REQUEST_BYTES, REQUEST_TIMEOUT).await?).map_err(|error| {
        let message = format!("the body must be JSON of the form {{\"query\": \"...\"}}: {error}");
        Refusal::new(StatusCode::BAD_REQUEST, "damaged", message)
    })
}

fn respond(answer: gridscope_graphql::Response) -> Response {
    ([(header::CACHE_CONTROL, "no-store")], Json(answer)).into_response()
}

async fn upload(
    State(entrance): State<Arc<Authenticator>>,
    request: Request,
) -> Result<Json<Acknowledgement>, Refusal> {
    let (arrived, began, (head, body)) = (clock::now(), Instant::now(), request.into_parts());
    let (identity, turn) = entrance.admit(&head).await?;
    let receive = async {
        entrance.gateway.ingest.check_not_simulated().map_err(store_refusal)?;
        let asked = head.headers.get(wire::ORIGIN_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()));
        let renames = entrance.gateway.metadata.renames().await.map_err(store_refusal)?;
        let (grant, origin) = identity
            .reports_as(asked.as_deref().map(|name| renames.current(name)))
            .map_err(|problem| Refusal::new(StatusCode::FORBIDDEN, "origin", problem))?;
        let _place = turn.share.uploads.acquire().await;
        let parcel = read_body(body, wire::MAX_PACKED_BYTES, UPLOAD_TIMEOUT).await?;
        entrance
            .gateway
            .agents
            .receive(Upload { identity: &identity, grant, origin, arrived, began, parcel: &parcel })
            .await
            .map_err(intake_refusal)
    };
    receive.await.map(Json).inspect_err(|refusal| {
        tracing::warn!(code = refusal.code, reason = refusal.message, from = identity.subject, "refused a batch");
    })
}

async fn diagnose(State(entrance): State<Arc<Authenticator>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (identity, turn) = entrance.admit(&head).await?;
    if !identity.may_read() {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "role", "an agent's credential cannot ask"));
    }
    let _place = turn.share.uploads.acquire().await;
    let bytes = read_body(body, TABLE_BYTES, UPLOAD_TIMEOUT).await?;
    let context = entrance.gateway.queries.context(identity, None).await.map_err(store_refusal)?;
    let answer = entrance.run_query(&turn, anomalies::of_upload(&context, &bytes)).await.map_err(store_refusal)?;
    Ok(Json(answer.map_err(|problem| Refusal::new(StatusCode::BAD_REQUEST, "damaged", problem))?).into_response())
}

async fn import(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Response, Refusal> {
    let delivery = tokio::task::block_in_place(|| Delivery::from_bytes(&body)).map_err(|error| {
        Refusal::new(StatusCode::BAD_REQUEST, "damaged", format!("the batch cannot be read: {error}"))
    })?;
    Ok(Json(gateway.ingest.deliver(delivery).await.map_err(store_refusal)?).into_response())
}

async fn operate(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Json<Outcome>, Refusal> {
    let (operation, cursor) = serde_json::from_slice(&body).map_err(|error| {
        Refusal::new(StatusCode::BAD_REQUEST, "damaged", format!("the gateway is of another version: {error}"))
    })?;
    gridscope_service::maintenance::operate(&gateway, operation, cursor).await.map(Json).map_err(store_refusal)
}

async fn refresh(State(gateway): State<Arc<Gateway>>) -> Result<Json<()>, Refusal> {
    gateway.ingest.refresh().await.map(Json).map_err(store_refusal)
}

async fn health(State(entrance): State<Arc<Authenticator>>) -> Result<&'static str, Refusal> {
    if entrance.gateway.ingest.is_failing_to_write() {
        return Err(store_refusal(StoreError::Unavailable("it cannot be written to; the log says why".into())));
    }
    let view = entrance.gateway.store().snapshot().await.map_err(store_refusal)?;
    Ok(if view.is_complete { "ok\n" } else { "ok, rebuilding the index\n" })
}

async fn metrics(State(entrance): State<Arc<Authenticator>>) -> impl IntoResponse {
    if let Ok(warnings) = entrance.gateway.metadata.warnings().await {
        entrance.gateway.metrics.damaged_records.set(warnings.damaged_records as i64);
    }
    let text = entrance.gateway.metrics.render();
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
