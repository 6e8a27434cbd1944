//! Combines the diagnoses of several nodes into one verdict for each anomaly.

use serde::Serialize;
use serde_json::{Value, json};

use crate::anomaly::Anomaly;
use crate::detector::{Detection, Evidence, Span};
use crate::diagnosis::Diagnosis;

/// The result for one anomaly over all nodes.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AnomalySummary {
    pub anomaly: Anomaly,
    /// `found`, `not found` or `cannot judge`.
    pub verdict: &'static str,
    /// The anomalous share of the time that was classified. `None` if the verdict is `cannot judge`.
    pub share: Option<f64>,
    /// The share of the nodes' time that was classified.
    #[serde(rename = "judged")]
    pub evaluated_share: f64,
    /// The number of nodes that show the anomaly.
    #[serde(rename = "nodes")]
    pub node_count: usize,
    /// The time at which the anomaly first shows on any node.
    #[serde(rename = "since")]
    pub first_seen: Option<f64>,
    /// The reason for the verdict `cannot judge`.
    pub reason: Option<String>,
    /// The node that shows the anomaly for the longest time.
    #[serde(rename = "node")]
    pub worst_node: Option<String>,
    /// The features that contributed most on the worst node.
    #[serde(rename = "features")]
    pub evidence: Vec<Evidence>,
}

fn summarize_anomaly(anomaly: Anomaly, diagnoses: &[Diagnosis]) -> AnomalySummary {
    let detections: Vec<&Detection> =
        diagnoses.iter().map(|diagnosis| &diagnosis.detections[anomaly as usize]).collect();
    let total_seconds: f64 = diagnoses.iter().map(|diagnosis| diagnosis.seconds).sum();
    let mut anomalous_seconds: f64 = 0.0;
    let mut evaluated_seconds: f64 = 0.0;
    for detection in &detections {
        anomalous_seconds += detection.anomalous_seconds();
        evaluated_seconds += detection.evaluated_seconds;
    }

    let positives: Vec<&Detection> =
        detections.iter().copied().filter(|detection| !detection.spans.is_empty()).collect();
    let worst = positives.iter().max_by(|a, b| a.anomalous_seconds().total_cmp(&b.anomalous_seconds()));
    let reasons: Vec<&String> =
        detections.iter().filter_map(|detection| detection.inconclusive_reason.as_ref()).collect();
    let are_most_conclusive = 2 * reasons.len() < detections.len();
    let is_conclusive = worst.is_some() || are_most_conclusive;
    let verdict = if worst.is_some() {
        "found"
    } else if is_conclusive {
        "not found"
    } else {
        "cannot judge"
    };
    AnomalySummary {
        anomaly,
        verdict,
        share: is_conclusive.then(|| (anomalous_seconds / evaluated_seconds).min(1.0)),
        evaluated_share: (evaluated_seconds / total_seconds.max(1.0)).min(1.0),
        node_count: positives.len(),
        first_seen: positives.iter().map(|detection| detection.spans[0].start).reduce(f64::min),
        reason: if is_conclusive { None } else { reasons.first().map(|reason| reason.to_string()) },
        worst_node: worst.and_then(|detection| detection.spans[0].node.clone()),
        evidence: worst.map(|detection| detection.evidence.clone()).unwrap_or_default(),
    }
}

/// Returns a summary for each anomaly, in the order of [`Anomaly::ALL`].
pub fn summarize(diagnoses: &[Diagnosis]) -> [AnomalySummary; 4] {
    Anomaly::ALL.map(|anomaly| summarize_anomaly(anomaly, diagnoses))
}

/// Returns the JSON that `gridscope diagnose` prints for one file.
pub fn to_json(diagnoses: &[Diagnosis], notes: &[String]) -> Value {
    let summaries = summarize(diagnoses);
    let detections = diagnoses.iter().flat_map(|diagnosis| &diagnosis.detections);
    let mut spans: Vec<&Span> = detections.flat_map(|detection| &detection.spans).collect();
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));

    let inconclusive_count = summaries.iter().filter(|summary| summary.share.is_none()).count();
    let verdict = if !spans.is_empty() {
        "anomalous"
    } else if inconclusive_count == 0 {
        "healthy"
    } else if inconclusive_count < summaries.len() {
        "healthy as far as judged"
    } else {
        "cannot judge"
    };
    json!({ "verdict": verdict, "spans": spans, "anomalies": summaries, "nodes": diagnoses.len(), "notes": notes })
}
