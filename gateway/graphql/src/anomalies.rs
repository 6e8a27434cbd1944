//! What the anomaly model sees.

use async_graphql::{ComplexObject, Enum, SimpleObject};
use gridscope_anomaly::{AnomalySummary, Evidence};
use gridscope_report::description;
use gridscope_service::diagnosis::anomalies;

use crate::report_types::Section;
use crate::scalars::{Time, convert};

/// What the model can tell from healthy running.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_anomaly::Anomaly", rename_items = "camelCase")]
enum AnomalyKind {
    /// Memory that is taken and never given back.
    Leak,
    /// Memory that is taken, held and freed, again and again.
    Memeater,
    /// Another task that fills a cache.
    Dcopy,
    /// Another task that takes a core.
    Dial,
}

/// A feature that spoke for an anomaly.
#[derive(SimpleObject)]
struct AnomalyFeature {
    /// Its name.
    name: String,
    /// In plain words.
    about: String,
    /// Its share of all that spoke for it.
    weight: f64,
    /// Its mean in the anomalous windows.
    value: f64,
    /// Of `value`.
    unit: String,
}

impl From<Evidence> for AnomalyFeature {
    fn from(Evidence { name, description: about, weight, value, unit, .. }: Evidence) -> Self {
        AnomalyFeature { name, about, weight, value, unit: unit.into() }
    }
}

/// One anomaly over an attempt's nodes.
#[derive(SimpleObject)]
struct AnomalyVerdict {
    /// Which.
    anomaly: AnomalyKind,
    /// Of the nodes' time that was judged. Null if the model cannot judge.
    share: Option<f64>,
    /// On how many nodes it shows.
    nodes: usize,
    /// When it first did.
    since: Option<Time>,
    /// Why the model cannot judge.
    reason: Option<String>,
    /// On the node that shows it longest, the weightiest first.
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

/// What the model sees.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Anomalies {
    /// How many nodes it has looked at: those with readings, and at most 128.
    nodes: usize,
    /// One for each anomaly.
    verdicts: Vec<AnomalyVerdict>,
    #[graphql(skip)]
    sections: Vec<description::Section>,
}

#[ComplexObject]
impl Anomalies {
    /// The same for a page. Their charts' times count from the attempt's start.
    async fn sections(&self) -> Vec<Section<'_>> {
        self.sections.iter().map(Section).collect()
    }
}

impl From<anomalies::Anomalies> for Anomalies {
    fn from(found: anomalies::Anomalies) -> Self {
        Anomalies { nodes: found.nodes, verdicts: convert(found.summaries), sections: found.sections }
    }
}
