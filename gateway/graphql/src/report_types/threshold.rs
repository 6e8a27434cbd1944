//! A site's thresholds, as both output and input.

use async_graphql::{InputObject, SimpleObject};
use gridscope_report::thresholds;

use super::choice::Statistic;

/// The two bounds by which one statistic of a metric is rated. If `alert` is below `caution`, low values are bad.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "ThresholdInput")]
pub struct Threshold {
    /// The name of a metric that the query `metrics` lists, or of one of the site's own metrics.
    metric: String,
    /// The statistic that is compared with `caution` and `alert`.
    #[graphql(default)]
    statistic: Statistic,
    /// The bound past which a value has the level `caution`.
    caution: f64,
    /// The bound past which a value has the level `alert`.
    alert: f64,
    /// Whether `caution` and `alert` are in percent of the metric's limit. Otherwise they are in the metric's unit.
    #[graphql(default)]
    of_limit: bool,
    /// The partition that the threshold applies to. Null for all of the site's partitions.
    partition: Option<String>,
}

impl From<thresholds::Threshold> for Threshold {
    fn from(threshold: thresholds::Threshold) -> Self {
        Threshold {
            metric: threshold.metric,
            statistic: threshold.statistic.into(),
            caution: threshold.caution,
            alert: threshold.alert,
            of_limit: threshold.of_limit,
            partition: threshold.partition,
        }
    }
}

impl From<Threshold> for thresholds::Threshold {
    fn from(threshold: Threshold) -> Self {
        thresholds::Threshold {
            metric: threshold.metric,
            statistic: threshold.statistic.into(),
            caution: threshold.caution,
            alert: threshold.alert,
            of_limit: threshold.of_limit,
            partition: threshold.partition,
        }
    }
}
