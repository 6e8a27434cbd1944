//! The HTTP routes: the public routes of the gateway's port, and the routes of the data folder's socket.

mod es;
mod graphql;
mod monitoring;
mod owner;
mod pages;
mod session;
mod share_links;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use gridscope_service::Gateway;
use serde::Serialize;
use tower_http::compression::{CompressionLayer, CompressionLevel};

pub use self::pages::Assets;
use crate::admission::Admission;

// The limits on the body of a GraphQL or search request.
const MAX_QUERY_BYTES: usize = 1 << 20;
const QUERY_BODY_TIMEOUT: Duration = Duration::from_secs(30);
// The limits on the body of a request that needs no credential.
const MAX_UNAUTHENTICATED_BODY_BYTES: usize = 16 << 10;
const UNAUTHENTICATED_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit on the body of an import or an operation from the data folder's owner.
const MAX_OWNER_BODY_BYTES: usize = 256 << 20;

/// Returns the routes for anyone who can reach the port. Loopback is not trusted: every route that returns data needs a
/// credential.
pub fn public(admission: Arc<Admission>, assets: Assets) -> Router {
    Router::new()
        .route("/graphql", post(graphql::as_caller).get(|| async { Redirect::temporary("/console") }))
        .route("/ingest", post(uploads::ingest))
        .route("/diagnose", post(uploads::diagnose))
        .route("/session", get(session::sign_in_methods).post(session::sign_in).delete(session::sign_out))
        .route("/session/provider", post(session::start_provider_login))
        .route("/shared", post(share_links::open).merge(pages::app(assets)))
        .route("/es", any(es::serve))
        .route("/es/", any(es::serve))
        .route("/es/{*path}", any(es::serve))
        .route("/healthz", get(monitoring::health))
        .route("/metrics", get(monitoring::metrics))
        .route("/metrics/sites", get(monitoring::site_metrics))
        .with_state(admission)
        .merge(pages::routes(assets))
        .layer(CompressionLayer::new().quality(CompressionLevel::Precise(4)))
}

/// Returns the routes for the socket on which this host's accounts are signed in.
pub fn for_local_accounts(admission: Arc<Admission>) -> Router {
    Router::new().route("/graphql", post(graphql::as_local_account)).with_state(admission)
}

/// Returns the routes for the socket that only the data folder's owner can open. They need no credential.
pub fn for_folder_owner(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/graphql", post(graphql::as_folder_owner))
        .route("/import", post(owner::import).layer(DefaultBodyLimit::max(MAX_OWNER_BODY_BYTES)))
        .route("/refresh", post(owner::refresh))
        .route("/operate", post(owner::operate).layer(DefaultBodyLimit::max(MAX_OWNER_BODY_BYTES)))
        .with_state(gateway)
}

/// Returns a JSON response that no cache may store.
fn uncached_json(body: impl Serialize) -> Response {
    ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}
