//! The routes that take large bodies: `/ingest` for agents' records, and `/diagnose` for a table of samples.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gridscope_runtime::{clock, text};
use gridscope_schema::wire;
use gridscope_schema::wire::Acknowledgement;
use gridscope_service::diagnosis::anomalies;
use gridscope_service::ingest::agents::Upload;
use gridscope_transport::{Refusal, read_body};

use crate::admission::Admission;
use crate::refusals::{intake_refusal, malformed_body, store_refusal};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// Bodies of up to this size do not wait for each other. A site's node agents share one credential and one commit.
const SMALL_BODY_BYTES: u64 = 64 << 10;
const MAX_TABLE_BYTES: usize = 32 << 20;

/// Receives a spool segment from an agent or a relay.
pub async fn ingest(
    State(admission): State<Arc<Admission>>,
    request: Request,
) -> Result<Json<Acknowledgement>, Refusal> {
    let arrived = clock::now();
    let began = Instant::now();
    let (head, body) = request.into_parts();
    let (identity, permit) = admission.admit(&head).await?;
    let gateway = &admission.gateway;

    let receive = async {
        gateway.ingest.check_not_simulated().map_err(store_refusal)?;
        let origin_header = head.headers.get(wire::ORIGIN_HEADER).map(|name| text::decode(name.as_bytes()));
        let renames = gateway.metadata.renames().await.map_err(store_refusal)?;
        let requested_origin = origin_header.as_deref().map(|name| renames.current(name));
        let (grant, origin) = identity
            .authorize_upload(requested_origin)
            .map_err(|problem| Refusal::new(StatusCode::FORBIDDEN, "origin", problem))?;
        let is_small = body.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BODY_BYTES);
        let _upload_permit = if is_small { None } else { Some(permit.limits.uploads.acquire().await) };
        let segment = read_body(body, wire::MAX_PACKED_BYTES, UPLOAD_TIMEOUT).await?;
        let upload = Upload {
            identity: &identity,
            grant,
            origin,
            arrived_at: arrived,
            arrival_instant: began,
            segment: &segment,
        };
        gateway.agents.receive(upload).await.map_err(intake_refusal)
    };
    let result = receive.await;
    if let Err(refusal) = &result {
        tracing::warn!(code = refusal.code, reason = refusal.message, from = identity.subject, "refused a batch");
    }
    result.map(Json)
}

/// Applies the anomaly model to an uploaded table of samples.
pub async fn diagnose(State(admission): State<Arc<Admission>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (identity, permit) = admission.admit(&head).await?;
    if !identity.may_read() {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "role", "an agent's credential cannot ask"));
    }
    let _upload_permit = permit.limits.uploads.acquire().await;
    let table = read_body(body, MAX_TABLE_BYTES, UPLOAD_TIMEOUT).await?;
    let context = admission.gateway.queries.context(identity, None).await.map_err(store_refusal)?;
    let result = admission.run_query(&permit, anomalies::of_upload(&context, &table)).await.map_err(store_refusal)?;
    let diagnosis = result.map_err(malformed_body)?;
    Ok(Json(diagnosis).into_response())
}
