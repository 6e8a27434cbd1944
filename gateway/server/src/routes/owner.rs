//! The routes that exist only on the data folder's socket: imports, and maintenance of the whole store.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use gridscope_schema::batch::Delivery;
use gridscope_service::maintenance::StepOutcome;
use gridscope_service::{Gateway, maintenance};
use gridscope_transport::Refusal;

use crate::refusals::{malformed_body, store_refusal};

pub async fn import(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Response, Refusal> {
    let delivery = tokio::task::block_in_place(|| Delivery::from_bytes(&body))
        .map_err(|error| malformed_body(format!("the batch cannot be read: {error}")))?;
    let result = gateway.ingest.deliver(delivery).await.map_err(store_refusal)?;
    Ok(Json(result).into_response())
}

/// Runs one step of a maintenance operation.
pub async fn operate(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Json<StepOutcome>, Refusal> {
    let (operation, cursor) = serde_json::from_slice(&body)
        .map_err(|error| malformed_body(format!("the gateway runs another version of gridscope: {error}")))?;
    maintenance::run_step(&gateway, operation, cursor).await.map(Json).map_err(store_refusal)
}

/// Responds once everything that has been imported is searchable.
pub async fn refresh(State(gateway): State<Arc<Gateway>>) -> Result<Json<()>, Refusal> {
    gateway.ingest.refresh().await.map(Json).map_err(store_refusal)
}
