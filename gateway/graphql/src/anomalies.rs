//! The anomaly model's results.

use async_graphql::{ComplexObject, Enum, SimpleObject};
use gridscope_anomaly::{AnomalySummary, Evidence};
use gridscope_report::description;
use gridscope_service::diagnosis::anomalies;

use crate::report_types::Section;
use crate::scalars::{Time, convert};

/// A kind of anomaly that the anomaly model can detect on a node.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_anomaly::Anomaly", rename_items = "camelCase")]
enum AnomalyKind {
    /// A memory leak: memory is allocated and never freed.
    Leak,
    /// A process allocates memory, holds it and frees it, again and again.
    Memeater,
    /// Cache contention: another process fills a CPU cache.
    Dcopy,
    /// CPU contention: another process takes a core.
    Dial,
}

/// An input of the anomaly model that contributed to detecting an anomaly.
#[derive(SimpleObject)]
struct AnomalyFeature {
    /// The feature's name.
    name: String,
    /// What the feature measures, in plain words.
    about: String,
    /// The feature's share of all positive contributions to the detection, from 0 to 1.
    weight: f64,
    /// The feature's mean over the time windows that showed the anomaly, in `unit`.
    value: f64,
    /// The unit of the feature's `value`.
    unit: String,
}

impl From<Evidence> for AnomalyFeature {
    fn from(Evidence { name, description: about, weight, value, unit, .. }: Evidence) -> Self {
        AnomalyFeature { name, about, weight, value, unit: unit.into() }
    }
}

/// The anomaly model's result for one kind of anomaly, over an attempt's nodes.
#[derive(SimpleObject)]
struct AnomalyVerdict {
    /// The kind of anomaly that the result is for.
    anomaly: AnomalyKind,
    /// The fraction of the nodes' classified time that shows the anomaly, from 0 to 1. Null if the model cannot decide,
    /// and `reason` then says why.
    share: Option<f64>,
    /// The number of nodes that show the anomaly.
    nodes: usize,
    /// The time at which the anomaly first showed on any node. Null if no node shows the anomaly.
    since: Option<Time>,
    /// Why the model cannot decide whether the anomaly is present. Null if the model can decide.
    reason: Option<String>,
    /// The features that contributed most on the node that shows the anomaly longest, with the largest weight first.
    features: Vec<AnomalyFeature>,
}

impl From<AnomalySummary> for AnomalyVerdict {
    fn from(summary: AnomalySummary) -> Self {
        AnomalyVerdict {
            anomaly: summary.anomaly.into(),
            share: summary.share,
            nodes: summary.node_count,
            since: summary.first_seen.map(|at| Time(at as i64)),
            reason: summary.reason,
            features: convert(summary.evidence),
        }
    }
}

/// The anomaly model's results for one attempt.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Anomalies {
    /// The number of nodes that the model examined. The model examines only nodes with samples, and at most 128.
    nodes: usize,
    /// One result for each kind of anomaly.
    verdicts: Vec<AnomalyVerdict>,
    #[graphql(skip)]
    sections: Vec<description::Section>,
}

#[ComplexObject]
impl Anomalies {
    /// The model's results as sections of a report, for display. The times in the charts count from the attempt's
    /// start.
    async fn sections(&self) -> Vec<Section<'_>> {
        self.sections.iter().map(Section).collect()
    }
}

impl From<anomalies::Anomalies> for Anomalies {
    fn from(results: anomalies::Anomalies) -> Self {
        Anomalies { nodes: results.nodes, verdicts: convert(results.summaries), sections: results.sections }
    }
}
