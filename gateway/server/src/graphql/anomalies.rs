//! The anomaly model, on an attempt's series and on an uploaded file.

use async_graphql::{Enum, Result, SimpleObject};
use gridscope_anomaly::{Readings, Summary, summarize, table};
use gridscope_report::anomalies::sections;
use gridscope_report::description::Section;
use gridscope_schema::attempt::Attempt;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::scalars::Time;
use super::series;
use crate::reads::QueryContext;

/// Of a larger job, evenly spaced ones are judged.
const MAX_NODES: usize = 128;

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

/// What the model sees.
#[derive(SimpleObject)]
pub struct Anomalies {
    /// How many nodes it has looked at: those with readings, and at most 128.
    nodes: usize,
    /// One for each anomaly.
    verdicts: Vec<AnomalyVerdict>,
    /// The same for a page. Their charts' times count from the attempt's start.
    sections: Vec<Section>,
}

fn verdict(it: Summary) -> AnomalyVerdict {
    let feature = |it: gridscope_anomaly::Evidence| AnomalyFeature {
        name: it.name,
        about: it.about,
        weight: it.weight,
        value: it.value,
        unit: it.unit.into(),
    };
    AnomalyVerdict {
        anomaly: it.anomaly.into(),
        share: it.share,
        nodes: it.nodes,
        since: it.since.map(|at| Time(at as i64)),
        reason: it.reason,
        features: it.features.into_iter().map(feature).collect(),
    }
}

pub async fn of_attempt(reads: &QueryContext, attempt: &Attempt) -> Result<Option<Anomalies>> {
    let Some(run) = series::run(reads, attempt).filter(|_| attempt.is_open || attempt.footprint.is_some()) else {
        return Ok(None);
    };
    let (model, mut nodes) = (reads.gateway.library.model()?, Vec::new());
    let (all, judged) = (run.hosts.len(), run.hosts.len().min(MAX_NODES));
    let hosts = Vec::from_iter((0..judged).map(|place| run.hosts[place * all / judged].clone()));
    let judge = |host: &str, chunk: gridscope_schema::series::Chunk| {
        nodes.extend((!chunk.tracks.is_empty()).then(|| model.diagnose(&Readings::of_chunk(host, &chunk))));
        Ok(())
    };
    reads.in_reporting_turn(run.each_host(&reads.gateway.store, &hosts, attempt.is_open, judge)).await?;
    let part = if nodes.len() < run.hosts.len() {
        format!("Of {} of its {} nodes. ", nodes.len(), run.hosts.len())
    } else {
        String::new()
    };
    let summaries = summarize(&nodes);
    Ok((!nodes.is_empty()).then(|| Anomalies {
        nodes: nodes.len(),
        sections: sections(&summaries, nodes.len(), *run.span.start() as f64, format!("{part}{}", model.about)),
        verdicts: summaries.into_iter().map(verdict).collect(),
    }))
}

/// The answer to `POST /diagnose`. Nothing of the file is kept.
pub async fn of_upload(reads: &QueryContext, bytes: &[u8]) -> std::result::Result<Value, String> {
    let model = reads.gateway.library.model()?;
    let judge = || {
        let table = table::parse(&crate::library::text_of(bytes))?;
        let nodes = Vec::from_iter(table.nodes.iter().map(|readings| model.diagnose(readings)));
        let start = table.nodes.iter().filter_map(|it| Some(it.span()?.0)).fold(f64::MAX, f64::min);
        let mut answer = gridscope_anomaly::to_json(&nodes, &table.notes);
        answer["sections"] = json!(sections(&summarize(&nodes), nodes.len(), start, model.about.clone()));
        Ok(answer)
    };
    reads.in_reporting_turn(async { block_in_place(judge) }).await
}
