//! Divides a job's run into phases, at the change points of its main metrics.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_insight::binning::MeanSeries;
use gridscope_insight::phases;
use gridscope_schema::UnixSeconds;
use gridscope_schema::metrics::Combine;

use super::resampled::Phase;

const MAX_BOUNDARIES: usize = 8;
/// Changes that are no more than this many bins apart count as one.
const MIN_DISTANCE_BINS: i64 = 3;

/// A metric whose changes begin a new phase.
pub struct PhaseMetric {
    pub name: &'static str,
    /// The metric's changes are ignored if it never reaches this value.
    min_peak: f64,
}

pub const PHASE_METRICS: [PhaseMetric; 6] = [
    PhaseMetric { name: "job_cpus", min_peak: 0.5 },
    PhaseMetric { name: "cpu_used", min_peak: 20.0 },
    PhaseMetric { name: "gpu_used", min_peak: 20.0 },
    PhaseMetric { name: "gpu_sm_active", min_peak: 20.0 },
    PhaseMetric { name: "flops", min_peak: 1e9 },
    PhaseMetric { name: "memory_bandwidth", min_peak: 1e9 },
];

/// A change in the level of one metric.
struct ChangePoint {
    time: UnixSeconds,
    /// The size of the change, as a share of the metric's highest level.
    size: f64,
    bin_seconds: i64,
}

fn change_points(trends: &BTreeMap<String, MeanSeries>) -> Vec<ChangePoint> {
    let mut points = Vec::new();
    for metric in &PHASE_METRICS {
        let Some(trend) = trends.get(metric.name) else { continue };
        let means: Vec<Option<f64>> = trend.means().collect();
        if !means.iter().flatten().any(|mean| *mean >= metric.min_peak) {
            continue;
        }
        for change in phases::change_points(&means) {
            let time = trend.grid.start + change.index as i64 * trend.grid.width;
            points.push(ChangePoint { time, size: change.relative_size, bin_seconds: trend.grid.width });
        }
    }
    points
}

/// Returns the times of the changes, the largest change first. Of changes at about the same time, the largest is kept.
fn distinct_times(mut changes: Vec<ChangePoint>) -> Vec<UnixSeconds> {
    changes.sort_by(|a, b| b.size.total_cmp(&a.size));
    let mut times: Vec<UnixSeconds> = Vec::new();
    for change in changes {
        if times.iter().all(|time| (time - change.time).abs() > MIN_DISTANCE_BINS * change.bin_seconds) {
            times.push(change.time);
        }
    }
    times
}

fn phase_between(start: UnixSeconds, end: UnixSeconds, trends: &BTreeMap<String, MeanSeries>) -> Phase {
    let mut means = BTreeMap::new();
    for metric in &PHASE_METRICS {
        let Some(trend) = trends.get(metric.name) else { continue };
        let bins = trend.grid.edges().zip(trend.means()).filter(|(time, _)| (start..end).contains(time));
        if let Some(mean) = Combine::Mean.apply(bins.map(|(_, mean)| mean)) {
            means.insert(metric.name.into(), mean);
        }
    }
    Phase { start, end, means }
}

/// Returns the phases of a run, given each metric's mean over the nodes. A run without changes has no phases.
pub fn find(trends: &BTreeMap<String, MeanSeries>, span: &RangeInclusive<UnixSeconds>) -> Vec<Phase> {
    let mut boundaries = distinct_times(change_points(trends));
    // A job that keeps changing is periodic, and has no phases either.
    if boundaries.is_empty() || boundaries.len() > 2 * MAX_BOUNDARIES {
        return Vec::new();
    }
    boundaries.truncate(MAX_BOUNDARIES);
    boundaries.extend([*span.start(), *span.end()]);
    boundaries.sort_unstable();
    boundaries.windows(2).map(|pair| phase_between(pair[0], pair[1], trends)).collect()
}
