//! The sections of `gridscope job` on resources: use against allocation, and the metrics from the job's nodes.

use gridscope_runtime::format;

use crate::output::{Column, cell, table};
use crate::queries::attempt_detail::{Attempt, AttemptFootprint as Footprint, MetricSummary, Series};

/// The metrics that are shown without `--all`.
const MAIN_METRICS: [&str; 20] = [
    "job_cpus",
    "job_memory",
    "job_read",
    "job_write",
    "cpu_used",
    "load",
    "memory_used",
    "flops",
    "memory_bandwidth",
    "ipc",
    "infiniband_in",
    "lustre_read",
    "lustre_write",
    "cpu_power",
    "node_power",
    "gpu_used",
    "gpu_sm_active",
    "gpu_memory",
    "gpu_power",
    "gpu_temperature",
];
/// A job with at most this many metrics shows all of them, even without `--all`.
const MAX_UNFILTERED_METRICS: usize = 12;

/// A row of the efficiency table.
struct ResourceUse {
    label: &'static str,
    used: Option<f64>,
    allocated: Option<f64>,
    format_amount: fn(f64) -> String,
}

impl ResourceUse {
    fn share(&self) -> Option<f64> {
        let allocated = self.allocated.filter(|allocated| *allocated > 0.0)?;
        Some(self.used? / allocated)
    }
}

/// Renders use against allocation. The values are the scheduler's own, or the nodes' where the scheduler has none yet.
pub fn efficiency_section(attempt: &Attempt) -> String {
    let mut rows = vec![time_use(attempt), core_use(attempt), memory_use(attempt)];
    rows.extend(gpu_use(attempt));
    let columns = [
        Column::text("", |row: &ResourceUse| row.label.into()),
        Column::number("USED", |row: &ResourceUse| cell::or_unknown(row.used, row.format_amount)),
        Column::number("GIVEN", |row: &ResourceUse| cell::or_unknown(row.allocated, row.format_amount)),
        Column::number("SHARE", |row: &ResourceUse| cell::percent(row.share())),
    ];
    table(&columns, &rows) + &energy_line(attempt)
}

/// Returns a metric's summary, unless the metric covers a whole node that the job shares with other jobs.
fn own_metric<'a>(attempt: &'a Attempt, name: &str) -> Option<&'a MetricSummary> {
    attempt.footprint.as_ref()?.metrics.iter().find(|summary| summary.metric == name && !summary.shared)
}

fn host_count(attempt: &Attempt) -> Option<i64> {
    attempt.footprint.as_ref().map(|footprint| footprint.hosts)
}

fn time_use(attempt: &Attempt) -> ResourceUse {
    ResourceUse {
        label: "time",
        used: attempt.wall_seconds.map(|seconds| seconds as f64),
        allocated: attempt.requested_wall_seconds.map(|seconds| seconds as f64),
        format_amount: |seconds| format::duration(seconds as i64),
    }
}

fn core_use(attempt: &Attempt) -> ResourceUse {
    let allocated = attempt.cpus.map(|cpus| cpus as f64);
    let from_scheduler = attempt.cpu_efficiency.zip(allocated).map(|(efficiency, cpus)| efficiency * cpus);
    // The mean for one node gives the job's total only if every node was measured.
    let from_nodes = own_metric(attempt, "job_cpus")
        .filter(|summary| Some(summary.hosts) == host_count(attempt))
        .map(|summary| summary.mean * summary.hosts as f64);
    ResourceUse {
        label: "cores, mean",
        used: from_scheduler.or(from_nodes),
        allocated,
        format_amount: |cores| format::quantity(cores, ""),
    }
}

fn memory_use(attempt: &Attempt) -> ResourceUse {
    let measured = own_metric(attempt, "job_memory");
    // The peak on a node is the job's peak only if the job has one node.
    let from_nodes = if host_count(attempt) == Some(1) { measured.map(|summary| summary.max) } else { None };
    let job_peak = attempt.memory_bytes.into_iter().chain(from_nodes).reduce(f64::max);
    match measured {
        Some(summary) if job_peak.is_none() => ResourceUse {
            label: "memory, peak on a node",
            used: Some(summary.max),
            allocated: summary.limit,
            format_amount: format::bytes,
        },
        _ => ResourceUse {
            label: "memory, peak",
            used: job_peak,
            allocated: attempt.requested_memory_bytes,
            format_amount: format::bytes,
        },
    }
}

/// Returns `None` for a job without GPUs.
fn gpu_use(attempt: &Attempt) -> Option<ResourceUse> {
    let gpus = attempt.gpus.filter(|gpus| *gpus > 0)? as f64;
    Some(ResourceUse {
        label: "GPUs, mean",
        used: own_metric(attempt, "gpu_used").map(|percent| percent.mean / 100.0 * gpus),
        allocated: Some(gpus),
        format_amount: |gpus| format::quantity(gpus, ""),
    })
}

fn energy_line(attempt: &Attempt) -> String {
    let Some(joules) = attempt.energy_joules else { return String::new() };
    let source = match &attempt.footprint {
        Some(footprint) if footprint.energy_joules == Some(joules) => cell::text(&footprint.energy_from),
        _ => "the scheduler's accounts".into(),
    };
    format!("Energy: {}, from {source}\n", format::quantity(joules / 3600.0, "Wh"))
}

/// A row of the table of metrics.
struct MetricRow {
    summary: MetricSummary,
    sparkline: String,
    /// What the metric covers, if that is not exactly the job.
    coverage: String,
}

impl MetricRow {
    fn new(summary: &MetricSummary, footprint: &Footprint, all_series: &[Series]) -> MetricRow {
        let series = all_series.iter().find(|series| series.metric == summary.metric);
        let mut coverage = Vec::new();
        if summary.shared {
            coverage.push("whole node".to_owned());
        }
        if summary.hosts != footprint.hosts {
            coverage.push(format!("{} of {} nodes", summary.hosts, footprint.hosts));
        }
        MetricRow {
            summary: summary.clone(),
            sparkline: series.map(sparkline).unwrap_or_default(),
            coverage: coverage.join(", "),
        }
    }

    /// Formats a value in the metric's unit.
    fn quantity(&self, value: f64) -> String {
        cell::text(&format::quantity(value, self.summary.unit.as_deref().unwrap_or_default()))
    }
}

/// Renders the statistics and a sparkline for each metric from the job's nodes.
pub fn metrics_section(attempt: &Attempt, show_all: bool) -> String {
    let Some(footprint) = attempt.footprint.as_ref().filter(|footprint| !footprint.metrics.is_empty()) else {
        let advice = "\nThere are no samples from the job's nodes. To collect samples, run `gridscope-agent run --node` on each node.\n";
        return if attempt.started.is_some() { advice.into() } else { String::new() };
    };
    let show_all = show_all || footprint.metrics.len() <= MAX_UNFILTERED_METRICS;
    let rows: Vec<MetricRow> = footprint
        .metrics
        .iter()
        .filter(|summary| show_all || MAIN_METRICS.contains(&summary.metric.as_str()))
        .map(|summary| MetricRow::new(summary, footprint, &attempt.series))
        .collect();
    let limit = |row: &MetricRow| row.summary.limit.map(|limit| row.quantity(limit)).unwrap_or_default();
    let columns = [
        Column::text("PER NODE OR GPU", |row: &MetricRow| cell::text(&row.summary.metric)),
        Column::number("MIN", |row: &MetricRow| row.quantity(row.summary.min)),
        Column::number("MEAN", |row: &MetricRow| row.quantity(row.summary.mean)),
        Column::number("MAX", |row: &MetricRow| row.quantity(row.summary.max)),
        Column::number("LIMIT", limit).optional(),
        Column::text("OVER TIME", |row: &MetricRow| row.sparkline.clone()),
        Column::text("OF", |row: &MetricRow| row.coverage.clone()).optional(),
    ];
    let mut out = format!("\n{}", table(&columns, &rows));
    let hidden_metrics = footprint.metrics.len() - rows.len();
    if hidden_metrics > 0 {
        out += &format!("--all shows {hidden_metrics} more.\n");
    }
    out
}

/// Draws a series' means on a scale from zero to the greatest mean, or to 100 for a percentage. A gap is a space.
fn sparkline(series: &Series) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    const TALLEST: usize = BARS.len() - 1;
    let top = if series.unit.as_deref() == Some("%") {
        100.0
    } else {
        series.mean.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max)
    };
    let bar = |mean: f64| {
        let height = (mean / top * TALLEST as f64).round() as usize;
        BARS[height.min(TALLEST)]
    };
    series.mean.iter().map(|mean| mean.map_or(' ', bar)).collect()
}
