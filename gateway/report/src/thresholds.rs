//! The thresholds by which a job's statistics are coloured.

use gridscope_schema::metrics;
use serde::{Deserialize, Serialize};

use crate::choice::Statistic;
use crate::description::Level;

/// The two bounds for one statistic of a metric. If `alert` is below `caution`, low values are the bad ones.
#[derive(Clone, Serialize, Deserialize)]
pub struct Threshold {
    /// The name of a built-in metric, or of one of the site's own.
    pub metric: String,
    pub statistic: Statistic,
    pub caution: f64,
    pub alert: f64,
    /// Whether the bounds are in percent of the metric's limit, and not in the metric's unit.
    pub of_limit: bool,
    /// The partition that the threshold applies to, or `None` for the whole site.
    pub partition: Option<String>,
}

impl Threshold {
    fn in_unit(metric: &str, statistic: Statistic, caution: f64, alert: f64) -> Threshold {
        Threshold { metric: metric.into(), statistic, caution, alert, of_limit: false, partition: None }
    }

    fn in_percent_of_limit(metric: &str, statistic: Statistic, caution: f64, alert: f64) -> Threshold {
        Threshold { of_limit: true, ..Threshold::in_unit(metric, statistic, caution, alert) }
    }

    /// Returns an error message if a name or a bound is invalid.
    pub fn check(&self) -> Result<(), String> {
        let is_valid_name = |name: &String| (1..=255).contains(&name.len());
        if !is_valid_name(&self.metric) || !self.partition.as_ref().is_none_or(is_valid_name) {
            return Err("a threshold's metric and partition have 1 to 255 bytes".into());
        }
        let is_possible = |bound: f64| self.of_limit || metrics::is_possible(metrics::find(&self.metric), bound);
        if self.caution == self.alert || !is_possible(self.caution) || !is_possible(self.alert) {
            return Err(format!("the bounds for {} must differ, and be values that it can have", self.metric));
        }
        Ok(())
    }

    /// Classifies a value that is in the same terms as the bounds.
    fn level(&self, value: f64) -> Level {
        let is_low_bad = self.alert < self.caution;
        let is_past = |bound: f64| if is_low_bad { value < bound } else { value > bound };
        if is_past(self.alert) {
            Level::Alert
        } else if is_past(self.caution) {
            Level::Caution
        } else {
            Level::Good
        }
    }
}

/// Returns the built-in thresholds. Idle cores are normal in a job with GPUs, so such a job has none for its CPU use.
fn default_thresholds(has_gpus: bool) -> Vec<Threshold> {
    let mut thresholds = Vec::new();
    if !has_gpus {
        thresholds.push(Threshold::in_percent_of_limit("job_cpus", Statistic::Mean, 60.0, 30.0));
        thresholds.push(Threshold::in_unit("cpu_used", Statistic::Mean, 60.0, 30.0));
    }
    thresholds.extend([
        Threshold::in_unit("cpu_iowait", Statistic::Mean, 10.0, 30.0),
        Threshold::in_percent_of_limit("job_memory", Statistic::Max, 90.0, 98.0),
        Threshold::in_percent_of_limit("memory_used", Statistic::Max, 90.0, 98.0),
        Threshold::in_unit("gpu_used", Statistic::Mean, 60.0, 30.0),
        Threshold::in_unit("gpu_sm_active", Statistic::Mean, 30.0, 10.0),
        Threshold::in_unit("gpu_temperature", Statistic::Max, 83.0, 90.0),
        Threshold::in_unit("gpu_heat_throttled", Statistic::Mean, 2.0, 20.0),
        Threshold::in_unit("gpu_hardware_throttled", Statistic::Mean, 2.0, 20.0),
    ]);
    thresholds
}

/// The thresholds that apply to one job, in order of precedence: its partition's, its site's, and the built-in ones.
#[derive(Default)]
pub struct Thresholds(Vec<Threshold>);

impl Thresholds {
    pub fn new(site_thresholds: Vec<Threshold>, partition: Option<&str>, has_gpus: bool) -> Thresholds {
        let mut thresholds = site_thresholds;
        thresholds.retain(|threshold| threshold.partition.is_none() || threshold.partition.as_deref() == partition);
        thresholds.sort_by_key(|threshold| threshold.partition.is_none());
        thresholds.extend(default_thresholds(has_gpus));
        Thresholds(thresholds)
    }

    /// Classifies a statistic of a metric. Returns `None` if it has no threshold, or the threshold needs a limit that
    /// is unknown.
    pub fn level(&self, metric: &str, statistic: Statistic, value: f64, limit: Option<f64>) -> Option<Level> {
        let threshold =
            self.0.iter().find(|threshold| threshold.metric == metric && threshold.statistic == statistic)?;
        if threshold.of_limit {
            let limit = limit.filter(|limit| *limit > 0.0)?;
            Some(threshold.level(100.0 * value / limit))
        } else {
            Some(threshold.level(value))
        }
    }
}
