//! The routes for monitoring. `/healthz` and `/metrics` name no site, and need no credential.

use std::sync::Arc;

use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gridscope_service::metrics;
use gridscope_store::StoreError;
use gridscope_transport::Refusal;

use crate::admission::Admission;
use crate::refusals::{STORE_ERROR_CODE, store_refusal};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn health(State(admission): State<Arc<Admission>>) -> Result<&'static str, Refusal> {
    let gateway = &admission.gateway;
    if gateway.ingest.is_failing_to_write() {
        return Err(store_refusal(StoreError::Unavailable("it cannot be written to; the log says why".into())));
    }
    let snapshot = gateway.store().snapshot().await.map_err(store_refusal)?;
    Ok(if snapshot.is_complete { "ok\n" } else { "ok, rebuilding the index\n" })
}

pub async fn metrics(State(admission): State<Arc<Admission>>) -> impl IntoResponse {
    let gateway = &admission.gateway;
    if let Ok(warnings) = gateway.metadata.warnings().await {
        gateway.metrics.damaged_records.set(warnings.damaged_records as i64);
    }
    if let Ok(Some(disk)) = gateway.store().disk_space().await {
        gateway.metrics.set_disk_space(disk);
    }
    ([(header::CONTENT_TYPE, OPEN_METRICS)], gateway.metrics.render())
}

/// Responds with the metrics of the agents, the incidents, the queues and the sites that the caller may see.
pub async fn site_metrics(State(admission): State<Arc<Admission>>, head: Parts) -> Result<impl IntoResponse, Refusal> {
    let (identity, permit) = admission.admit(&head).await?;
    if !identity.may_read() {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "role", "an agent's credential cannot read"));
    }
    let search_permits = Some(permit.limits.searches.clone());
    let context = admission.gateway.queries.context(identity, search_permits).await.map_err(store_refusal)?;
    let result = admission.run_query(&permit, metrics::sites::render(&context)).await.map_err(store_refusal)?;
    let text = result.map_err(|error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, STORE_ERROR_CODE, error))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS), (header::CACHE_CONTROL, "no-store")], text))
}
