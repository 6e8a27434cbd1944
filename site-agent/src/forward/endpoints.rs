//! The agent's `/healthz` and `/metrics` endpoints.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::agent::Agent;

pub fn routes(agent: Arc<Agent>) -> Router {
    Router::new().route("/healthz", get(healthz)).route("/metrics", get(metrics)).with_state(agent)
}

/// Responds with 200, or with 503 and one problem on each line.
async fn healthz(State(agent): State<Arc<Agent>>) -> impl IntoResponse {
    let mut problems = Vec::from_iter(agent.health.delivery_problem());
    problems.extend(agent.outbox.spool.status().problems);
    problems.extend(agent.outbox.source_problems());
    if problems.is_empty() {
        (StatusCode::OK, "ok\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n")
    }
}

async fn metrics(State(agent): State<Arc<Agent>>) -> impl IntoResponse {
    let Agent { health, outbox, .. } = &*agent;
    let spool = outbox.spool.status().report;
    let counters = [
        ("read_records", "Records read from the sources", outbox.read_records.load(Relaxed)),
        ("skipped_records", "Records too damaged to read", outbox.skipped_records.load(Relaxed)),
        ("sent_records", "Records that the gateway has made durable", health.sent_records.get()),
        ("dropped_samples", "Samples dropped for lack of room, damage or a wrong date", spool.dropped_samples),
        ("failed_requests", "Requests that the gateway did not acknowledge", health.failed_requests.get()),
        ("relayed_requests", "Requests of other agents that were acknowledged", health.relayed_requests.get()),
    ];
    let gauges = [
        ("spool_records", "Records that wait for the gateway", spool.records),
        ("spool_bytes", "The room that they take", spool.bytes),
        ("spool_limit_bytes", "The room that they may take", spool.limit_bytes),
        ("set_aside_records", "Records that the gateway has refused", spool.refused_records),
        ("source_problems", "Sources that cannot be read", outbox.source_problems().len() as u64),
    ];
    let mut registry = Registry::with_prefix("gridscope_agent");
    for (name, help, value) in counters {
        registry.register(name, help, ConstCounter::new(value));
    }
    if let Some(errors) = &agent.sources.errors {
        let found = ConstCounter::new(errors.counters.found.load(Relaxed));
        registry.register("error_excerpts", "Errors read from the files of failed runs", found);
        let skipped = ConstCounter::new(errors.counters.skipped.load(Relaxed));
        registry.register(
            "skipped_error_files",
            "Files of failed runs that were refused, unreadable or too slow",
            skipped,
        );
    }
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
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
