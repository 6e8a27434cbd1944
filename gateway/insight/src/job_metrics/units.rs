//! The units over which a metric's statistics are computed. A unit is a GPU, a MIG instance or a whole host.

use gridscope_schema::series::{Chunk, Part, TimeSeries, TimeSeriesKey};

/// Whether a series belongs to a MIG instance, as NVML, dcgm-exporter or cc-metric-collector names such an instance.
pub(super) fn is_mig_instance(key: &TimeSeriesKey) -> bool {
    key.part == Part::Device
        && key.metric.starts_with("gpu_")
        && ["MIG-", "GPU-", " mig "].iter().any(|marker| key.id.contains(marker))
}

/// Whether a series belongs to a whole GPU or to a MIG instance.
pub(super) fn is_gpu_or_instance(key: &TimeSeriesKey) -> bool {
    key.part == Part::Gpu || is_mig_instance(key)
}

/// Returns a metric's series for each unit: one series for each GPU, or else one series for the whole host.
pub fn unit_series(chunk: &Chunk, metric: &str) -> Vec<TimeSeries> {
    let parts = chunk.part_series(metric);
    if parts.first().is_some_and(|(key, _)| is_gpu_or_instance(key)) {
        parts.into_iter().map(|(_, series)| series.clone()).collect()
    } else {
        chunk.host_series(metric).into_iter().collect()
    }
}
