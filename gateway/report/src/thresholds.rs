//! The bounds by which a job's figures are coloured.

use async_graphql::{InputObject, SimpleObject};
use gridscope_schema::metrics;
use serde::{Deserialize, Serialize};

use crate::choice::Statistic;
use crate::description::Level;

/// Where `alert` is below `caution`, low figures are the bad ones.
#[derive(SimpleObject, InputObject, Clone, Serialize, Deserialize)]
#[graphql(input_name = "ThresholdInput")]
pub struct Threshold {
    /// A name from `metrics`, or one of the site's own.
    pub metric: String,
    /// Which of its figures is judged.
    #[graphql(default)]
    pub statistic: Statistic,
    /// The first bound, in the metric's unit.
    pub caution: f64,
    /// The second.
    pub alert: f64,
    /// Whether the bounds are in percent of the metric's limit instead.
    #[graphql(default)]
    pub of_limit: bool,
    /// Null for all of the site's.
    pub partition: Option<String>,
}

/// The metric, the figure, the two bounds, and whether they are of its limit.
const USUAL: [(&str, Statistic, f64, f64, bool); 10] = [
    ("job_cpus", Statistic::Mean, 60.0, 30.0, true),
    ("cpu_used", Statistic::Mean, 60.0, 30.0, false),
    ("cpu_iowait", Statistic::Mean, 10.0, 30.0, false),
    ("job_memory", Statistic::Max, 90.0, 98.0, true),
    ("memory_used", Statistic::Max, 90.0, 98.0, true),
    ("gpu_used", Statistic::Mean, 60.0, 30.0, false),
    ("gpu_sm_active", Statistic::Mean, 30.0, 10.0, false),
    ("gpu_temperature", Statistic::Max, 83.0, 90.0, false),
    ("gpu_heat_throttled", Statistic::Mean, 2.0, 20.0, false),
    ("gpu_hardware_throttled", Statistic::Mean, 2.0, 20.0, false),
];

impl Threshold {
    pub fn check(&self) -> Result<(), String> {
        let is_named = |name: &String| (1..=255).contains(&name.len());
        if !is_named(&self.metric) || !self.partition.iter().all(is_named) {
            return Err("a threshold's metric and partition have 1 to 255 bytes".into());
        }
        let is_possible = |bound: f64| self.of_limit || metrics::is_possible(metrics::find(&self.metric), bound);
        if self.caution == self.alert || !is_possible(self.caution) || !is_possible(self.alert) {
            return Err(format!("the bounds for {} must differ, and be values that it can have", self.metric));
        }
        Ok(())
    }
}

/// Those that hold for one job, the nearest first.
#[derive(Default)]
pub struct Thresholds(Vec<Threshold>);

impl Thresholds {
    /// Idle cores are usual in a job with GPUs, so only its site can have them judged.
    pub fn new(mut of_site: Vec<Threshold>, partition: Option<&str>, has_gpus: bool) -> Thresholds {
        of_site.retain(|it| it.partition.is_none() || it.partition.as_deref() == partition);
        of_site.sort_by_key(|it| it.partition.is_none());
        let usual = USUAL.into_iter().filter(|(metric, ..)| !(has_gpus && matches!(*metric, "job_cpus" | "cpu_used")));
        of_site.extend(usual.map(|(metric, statistic, caution, alert, of_limit)| Threshold {
            metric: metric.into(),
            statistic,
            caution,
            alert,
            of_limit,
            partition: None,
        }));
        Thresholds(of_site)
    }

    /// `None` if that figure of the metric is not judged.
    pub fn level(&self, metric: &str, statistic: Statistic, value: f64, limit: Option<f64>) -> Option<Level> {
        let threshold = self.0.iter().find(|it| it.metric == metric && it.statistic == statistic)?;
        let value = if threshold.of_limit { 100.0 * value / limit.filter(|limit| *limit > 0.0)? } else { value };
        let is_past = |bound: f64| if threshold.alert < threshold.caution { value < bound } else { value > bound };
        Some(match (is_past(threshold.caution), is_past(threshold.alert)) {
            (_, true) => Level::Alert,
            (true, false) => Level::Caution,
            (false, false) => Level::Good,
        })
    }
}
