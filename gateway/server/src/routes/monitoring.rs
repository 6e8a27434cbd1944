//! `/healthz` and `/metrics`, for monitoring the gateway itself. They need no credential.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use gridscope_store::StoreError;
use gridscope_transport::Refusal;

use crate::admission::Admission;
use crate::refusals::store_refusal;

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
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, content_type)], gateway.metrics.render())
}
