//! The gateway's own Prometheus metrics. They name no person, job or site, so reading them needs no credential.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// The counters and gauges that the gateway updates. Each one's help text is in [`Metrics::default`].
pub struct Metrics {
    registry: Registry,
    pub ingested_records: Counter,
    pub failed_deliveries: Counter,
    pub failed_queries: Counter,
    pub refused_credentials: Counter,
    pub refused_records: Counter,
    pub dropped_samples: Counter,
    pub limited_requests: Counter,
    pub stopped_queries: Counter,
    pub damaged_records: Gauge,
    pub summary_blocks: Gauge,
    pub missing_summary_blocks: Gauge,
    pub query_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("gridscope");
        let query_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 8));
        registry.register("query_seconds", "Time taken to answer a GraphQL request", query_seconds.clone());
        let mut gauge = |name: &str, help: &str| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        let damaged_records = gauge("damaged_records", "Stored values that cannot be read");
        let summary_blocks = gauge("summary_blocks", "Blocks of finished attempts that should have summaries");
        let missing_summary_blocks = gauge("missing_summary_blocks", "Blocks that are scanned for lack of summaries");
        let mut counter = |name: &str, help: &str| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Metrics {
            ingested_records: counter("ingested_records", "Job records made durable, repeats included"),
            failed_deliveries: counter("failed_deliveries", "Batches that the store did not take"),
            failed_queries: counter("failed_queries", "GraphQL requests answered with an error"),
            refused_credentials: counter("refused_credentials", "Requests without a valid credential"),
            refused_records: counter("refused_records", "Agents' records that were refused one by one"),
            dropped_samples: counter("dropped_readings", "Readings of nodes that cannot be right, or are past a limit"),
            limited_requests: counter("limited_requests", "Requests beyond their caller's share"),
            stopped_queries: counter("stopped_queries", "Queries that were stopped at the time-out"),
            damaged_records,
            summary_blocks,
            missing_summary_blocks,
            query_seconds,
            registry,
        }
    }
}

impl Metrics {
    /// Returns all metrics in the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
