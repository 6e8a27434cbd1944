//! The documents of the nodes and GPUs indexes: means over five minutes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Scalar;
use gridscope_schema::series::{HostHour, Part, TimeSeries};

use crate::indexes::{Index, IntervalRow, MEAN_SCALE};
use crate::query::Values;

/// The time that one document covers.
pub const STEP_SECONDS: i64 = 300;

/// Returns the rows that one hour of a host's samples has in `index`, which is the nodes or the GPUs index.
pub fn rows(index: Index, hour: &HostHour) -> Vec<IntervalRow> {
    if index == Index::Nodes { node_rows(index.metrics(), hour) } else { gpu_rows(index.metrics(), hour) }
}

fn node_rows(metrics: &[&str], hour: &HostHour) -> Vec<IntervalRow> {
    let series: Vec<Option<TimeSeries>> = metrics.iter().map(|metric| hour.chunk.host_series(metric)).collect();
    let columns: Vec<Option<&TimeSeries>> = series.iter().map(Option::as_ref).collect();
    mean_rows(row_key(hour, None), &columns)
}

fn gpu_rows(metrics: &[&str], hour: &HostHour) -> Vec<IntervalRow> {
    // For each metric, the series of each GPU by the GPU's name.
    let mut series_by_metric: Vec<BTreeMap<String, &TimeSeries>> = Vec::new();
    for metric in metrics {
        let of_gpus = hour.chunk.part_series(metric).into_iter().filter(|(key, _)| key.part == Part::Gpu);
        series_by_metric.push(of_gpus.map(|(key, series)| (series.name(key), series)).collect());
    }
    let gpus: BTreeSet<&String> = series_by_metric.iter().flat_map(BTreeMap::keys).collect();
    let mut rows = Vec::new();
    for gpu in gpus {
        let columns: Vec<Option<&TimeSeries>> =
            series_by_metric.iter().map(|series_by_gpu| series_by_gpu.get(gpu).copied()).collect();
        rows.extend(mean_rows(row_key(hour, Some(gpu)), &columns));
    }
    rows
}

fn row_key(hour: &HostHour, gpu: Option<&str>) -> Values {
    let host_names = [hour.origin.as_str(), hour.site.as_str(), hour.host.as_str()];
    host_names.into_iter().chain(gpu).map(|name| Some(Scalar::from(name))).collect()
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1.0;
    }

    /// Returns the mean times [`MEAN_SCALE`], or `None` if no value was added.
    fn scaled(self) -> Option<i64> {
        (self.count > 0.0).then(|| (self.sum / self.count * MEAN_SCALE as f64).round() as i64)
    }
}

/// Returns one row for each step in which any series has a value. `columns` are in the order of the index's metrics.
fn mean_rows(key: Values, columns: &[Option<&TimeSeries>]) -> Vec<IntervalRow> {
    let mut means_by_step: BTreeMap<UnixSeconds, Vec<Mean>> = BTreeMap::new();
    for (column, series) in columns.iter().enumerate() {
        let Some(series) = series else { continue };
        for &(time, value) in &series.points {
            let Some(value) = value else { continue };
            let step_start = time - time.rem_euclid(STEP_SECONDS);
            let means = means_by_step.entry(step_start).or_insert_with(|| vec![Mean::default(); columns.len()]);
            means[column].add(value);
        }
    }
    let key = Arc::new(key);
    let mut rows = Vec::with_capacity(means_by_step.len());
    for (start, means) in means_by_step {
        rows.push(IntervalRow { start, key: key.clone(), amounts: means.into_iter().map(Mean::scaled).collect() });
    }
    rows
}
