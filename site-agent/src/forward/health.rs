//! The agent's `/healthz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use gridscope_runtime::clock;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::Shared;
use crate::forward::spool::Load;

#[derive(Default)]
pub struct Health {
    pub sent_records: Counter,
    pub relayed_requests: Counter,
    failed_requests: Counter,
    last_delivery: Gauge,
    /// Why the last request failed.
    trouble: Mutex<Option<String>>,
    origin: Mutex<Option<String>>,
}

impl Health {
    pub fn delivered(&self) {
        self.last_delivery.set(clock::now());
        *self.trouble.lock() = None;
    }

    /// Returns whether the reason is a new one.
    pub fn failed(&self, reason: &str) -> bool {
        self.failed_requests.inc();
        self.trouble.lock().replace(reason.into()).as_deref() != Some(reason)
    }

    pub fn accepted_as(&self, origin: String) {
        if self.origin.lock().replace(origin.clone()).as_ref() != Some(&origin) {
            tracing::info!(origin, "the gateway accepts this agent");
        }
    }
}

pub fn routes(shared: Arc<Shared>) -> Router {
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics)).with_state(shared)
}

async fn health(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let never = || (shared.health.last_delivery.get() == 0).then(|| "the gateway has not answered yet".into());
    let delivery = shared.health.trouble.lock().clone().or_else(never);
    let (_, spool) = shared.outbox.spool.report(&Load::default());
    let problems: Vec<String> = delivery.into_iter().chain(spool).chain(shared.outbox.source_problems()).collect();
    if problems.is_empty() {
        (StatusCode::OK, "ok\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n")
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let (health, outbox) = (&shared.health, &shared.outbox);
    let (spool, _) = outbox.spool.report(&Load::default());
    let mut registry = Registry::with_prefix("gridscope_agent");
    for (name, help, count) in [
        ("read_records", "Records read from the sources", outbox.read_records.load(Relaxed)),
        ("skipped_records", "Records too damaged to read", outbox.skipped_records.load(Relaxed)),
        ("sent_records", "Records that the gateway has made durable", health.sent_records.get()),
        ("dropped_samples", "Samples dropped for lack of room, damage or a wrong date", spool.dropped_samples),
        ("failed_requests", "Requests that the gateway did not acknowledge", health.failed_requests.get()),
        ("relayed_requests", "Requests of other agents that were acknowledged", health.relayed_requests.get()),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    for (name, help, level) in [
        ("spool_records", "Records that wait for the gateway", spool.records),
        ("spool_bytes", "The room that they take", spool.bytes),
        ("spool_limit_bytes", "The room that they may take", spool.limit_bytes),
        ("set_aside_records", "Records that the gateway has refused", spool.set_aside),
        ("source_problems", "Sources that cannot be read", outbox.source_problems().len() as u64),
    ] {
        registry.register(name, help, ConstGauge::new(level as i64));
    }
    if health.last_delivery.get() > 0 {
        let help = "When the gateway last acknowledged a request";
        registry.register("last_delivery_timestamp_seconds", help, health.last_delivery.clone());
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
