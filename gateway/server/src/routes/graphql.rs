//! `/graphql`, on the public port, on the sign-in socket and on the data folder's socket.

use std::sync::{Arc, LazyLock};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use gridscope_auth::Identity;
use gridscope_service::Gateway;
use gridscope_transport::sign_in_socket::LocalPeer;
use gridscope_transport::{Refusal, read_body};
use tokio::sync::Semaphore;

use super::{MAX_QUERY_BYTES, QUERY_BODY_TIMEOUT, uncached_json};
use crate::admission::Admission;
use crate::rate_limits::Permit;
use crate::refusals::malformed_body;

const OWNER_SEARCH_CONCURRENCY: usize = 4;

/// Limits the searches of the queries that come over the data folder's socket.
static OWNER_SEARCH_PERMITS: LazyLock<Arc<Semaphore>> =
    LazyLock::new(|| Arc::new(Semaphore::new(OWNER_SEARCH_CONCURRENCY)));

pub async fn as_caller(State(admission): State<Arc<Admission>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (identity, permit) = admission.admit_caller_or_account(&head).await?;
    respond(&admission, identity, permit, body).await
}

pub async fn as_local_account(
    State(admission): State<Arc<Admission>>,
    Extension(peer): Extension<LocalPeer>,
    body: Body,
) -> Result<Response, Refusal> {
    let (identity, permit) = admission.admit_local_account(peer).await?;
    respond(&admission, identity, permit, body).await
}

async fn respond(admission: &Admission, identity: Identity, permit: Permit, body: Body) -> Result<Response, Refusal> {
    let query = read_query(body).await?;
    let search_permits = Some(permit.limits.searches.clone());
    let execution = gridscope_graphql::execute(admission.gateway.clone(), identity, search_permits, query);
    let response = admission.run_query(&permit, execution).await.unwrap_or_else(gridscope_graphql::error_response);
    Ok(uncached_json(response))
}

pub async fn as_folder_owner(State(gateway): State<Arc<Gateway>>, body: Body) -> Result<Response, Refusal> {
    let query = read_query(body).await?;
    let search_permits = Some(OWNER_SEARCH_PERMITS.clone());
    let response = gridscope_graphql::execute(gateway, Identity::folder_owner(), search_permits, query).await;
    Ok(uncached_json(response))
}

async fn read_query(body: Body) -> Result<gridscope_graphql::Request, Refusal> {
    let bytes = read_body(body, MAX_QUERY_BYTES, QUERY_BODY_TIMEOUT).await?;
    serde_json::from_slice(&bytes)
        .map_err(|error| malformed_body(format!("the body must be JSON of the form {{\"query\": \"...\"}}: {error}")))
}
