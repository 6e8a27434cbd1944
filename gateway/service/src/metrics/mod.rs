//! The gateway's own Prometheus metrics. They name no person, job or site, so reading them needs no credential.

pub mod sites;

use gridscope_store::DiskSpace;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// A gauge for each set of labels.
type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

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
    /// These have no sample until the disk has been measured, as an unknown size must not read as 0.
    disk_free_bytes: Gauges,
    disk_size_bytes: Gauges,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("gridscope");
        let query_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 8));
        registry.register("query_seconds", "Time taken to answer a GraphQL request", query_seconds.clone());
        let (disk_free_bytes, disk_size_bytes) = (Gauges::default(), Gauges::default());
        registry.register("disk_free_bytes", "Free space on the store's disk", disk_free_bytes.clone());
        registry.register("disk_size_bytes", "The size of the store's disk", disk_size_bytes.clone());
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
            disk_free_bytes,
            disk_size_bytes,
            registry,
        }
    }
}

impl Metrics {
    pub fn set_disk_space(&self, disk: DiskSpace) {
        let labels = vec![("disk", "store".to_owned())];
        self.disk_free_bytes.get_or_create(&labels).set(disk.free_bytes as i64);
        self.disk_size_bytes.get_or_create(&labels).set(disk.total_bytes as i64);
    }

    pub fn render(&self) -> String {
        render(&self.registry)
    }
}

/// Returns a registry's metrics in the OpenMetrics text format.
fn render(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_client::encoding::text::encode(&mut text, registry);
    text
}
