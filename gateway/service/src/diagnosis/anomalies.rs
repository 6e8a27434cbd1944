//! Runs the anomaly model on an attempt's series, or on an uploaded file.

use gridscope_anomaly::{AnomalySummary, NodeSamples, summarize, telemetry};
use gridscope_report::anomalies::sections;
use gridscope_report::description::Section;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::series::Chunk;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::Result;
use crate::node_metrics::attempt::run_of;
use crate::query::QueryContext;

/// The maximum number of an attempt's nodes that the model checks. In a larger job, they are evenly spaced.
const MAX_NODES: usize = 128;
/// The maximum size of an upload once it is decompressed. The largest CSV of a job's report has about half of this.
const MAX_UPLOAD_BYTES: usize = 256 << 20;

pub struct Anomalies {
    /// The number of nodes that the model looked at.
    pub nodes: usize,
    /// One for each kind of anomaly.
    pub summaries: Vec<AnomalySummary>,
    /// The same result, as sections of a report.
    pub sections: Vec<Section>,
}

/// Runs the model on an attempt's series. Returns `None` if the attempt has no samples.
pub async fn of_attempt(context: &QueryContext, attempt: &Attempt) -> Result<Option<Anomalies>> {
    on_nodes(context, attempt, MAX_NODES).await
}

/// Like [`of_attempt`], for at most `max_nodes` evenly spaced nodes.
pub(super) async fn on_nodes(context: &QueryContext, attempt: &Attempt, max_nodes: usize) -> Result<Option<Anomalies>> {
    if attempt.is_open && !context.has_hosts().await? {
        return Ok(None);
    }
    if !attempt.is_open && attempt.footprint.is_none() {
        return Ok(None);
    }
    let Some(run) = run_of(context, attempt) else { return Ok(None) };
    let model = context.anomaly_model()?;
    let host_count = run.hosts.len();
    let chosen_count = host_count.min(max_nodes);
    let chosen = Vec::from_iter((0..chosen_count).map(|index| run.hosts[index * host_count / chosen_count].clone()));

    let mut nodes = Vec::new();
    let diagnose = |host: &str, chunk: Chunk| {
        if !chunk.series.is_empty() {
            nodes.push(model.diagnose(&NodeSamples::from_chunk(host, &chunk)));
        }
        Ok(())
    };
    context.with_report_permit(run.for_each_host(context.series(), &chosen, attempt.is_open, diagnose)).await?;
    if nodes.is_empty() {
        return Ok(None);
    }

    let mut note = model.description.clone();
    if nodes.len() < host_count {
        note = format!("Of {} of its {host_count} nodes. {note}", nodes.len());
    }
    let summaries = Vec::from(summarize(&nodes));
    let sections = sections(&summaries, nodes.len(), *run.span.start() as f64, note);
    Ok(Some(Anomalies { nodes: nodes.len(), summaries, sections }))
}

/// Diagnoses a CSV file of telemetry, which may be gzipped, and returns the result as JSON. The file is not stored.
pub async fn of_upload(context: &QueryContext, bytes: &[u8]) -> Result<Value> {
    let model = context.anomaly_model()?;
    let diagnose = || {
        let content = telemetry::decompress(bytes, MAX_UPLOAD_BYTES)?;
        let table = telemetry::parse(&telemetry::decode(&content)?)?;
        let nodes = Vec::from_iter(table.nodes.iter().map(|node| model.diagnose(node)));
        let start = table.nodes.iter().filter_map(|node| node.span()).map(|(start, _)| start).fold(f64::MAX, f64::min);
        let mut result = gridscope_anomaly::to_json(&nodes, &table.notes);
        result["sections"] = json!(sections(&summarize(&nodes), nodes.len(), start, model.description.clone()));
        Ok(result)
    };
    context.with_report_permit(async { block_in_place(diagnose) }).await
}
