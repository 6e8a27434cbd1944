//! A site's nodes.

use std::collections::BTreeMap;

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use gridscope_schema::metrics;
use gridscope_service::node_metrics::attempt::HostEvent;
use gridscope_service::node_metrics::nodes;

use crate::context::request;
use crate::limits::SEARCH;
use crate::scalars::{Time, convert};
use crate::series::{NodeEvent, Series, SeriesChoice, unit};

/// A metric's value.
#[derive(SimpleObject)]
struct Reading {
    /// Its name.
    metric: String,
    /// Null for a site's own metric.
    unit: Option<&'static str>,
    /// For the whole node.
    value: f64,
}

/// Returns the values in the order of the metric catalogue.
fn readings(values: &BTreeMap<String, f64>) -> Vec<Reading> {
    let reading =
        |(metric, value): (&String, &f64)| Reading { metric: metric.clone(), unit: unit(metric), value: *value };
    let mut readings = Vec::from_iter(values.iter().map(reading));
    readings.sort_by_key(|reading| metrics::sort_position(&reading.metric));
    readings
}

/// A machine. Null means that neither its scheduler nor a sampler has said.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Node {
    /// Its site.
    site: String,
    /// Without its domain.
    name: String,
    /// Slurm's word, such as `mixed` or `drained`.
    state: Option<String>,
    /// When its scheduler said so.
    state_as_of: Option<Time>,
    /// Whether new jobs may start on it.
    takes_jobs: Option<bool>,
    /// Why it is drained or down.
    reason: Option<String>,
    /// The queues that it serves.
    partitions: Vec<String>,
    /// By its scheduler's count, or else its hardware threads.
    cpus: Option<u32>,
    /// Those that jobs have.
    claimed_cpus: Option<u32>,
    /// Its GPUs.
    gpus: Option<u32>,
    /// Those that jobs have.
    claimed_gpus: Option<u32>,
    /// Its memory.
    memory_bytes: Option<f64>,
    /// What jobs have claimed of it.
    claimed_memory_bytes: Option<f64>,
    /// The network switch that it hangs on.
    switch: Option<String>,
    /// The name of its type in its agent's settings.
    kind: Option<String>,
    /// Its processors' model.
    processor: Option<String>,
    /// Its sockets.
    sockets: Option<u32>,
    /// The model of each GPU.
    gpu_models: Vec<String>,
    /// What its hardware can do, as found or as set.
    peaks: Vec<Reading>,
    /// Its latest reading's time.
    last_sample: Option<Time>,
    /// Each metric's value in the ten minutes before that.
    latest: Vec<Reading>,
    /// What its collectors could not read in those minutes, and what root would add.
    notes: Vec<String>,
    /// How many of its readings and events the gateway has dropped, as impossible or past a limit.
    dropped_readings: u64,
    #[graphql(skip)]
    node: nodes::Node,
}

impl From<nodes::Node> for Node {
    fn from(node: nodes::Node) -> Self {
        let state = node.state();
        Node {
            site: node.site.clone(),
            name: node.name.clone(),
            state: state.map(|state| state.state.clone()),
            state_as_of: node.listing.as_ref().map(|listing| Time(listing.at)),
            takes_jobs: state.map(|state| state.takes_jobs),
            reason: state.and_then(|state| state.reason.clone()),
            partitions: state.map(|state| state.partitions.clone()).unwrap_or_default(),
            cpus: node.cpus(),
            claimed_cpus: state.and_then(|state| state.claimed_cpus),
            gpus: node.gpus(),
            claimed_gpus: state.and_then(|state| state.claimed_gpus),
            memory_bytes: node.memory_bytes(),
            claimed_memory_bytes: state.and_then(|state| state.claimed_memory_bytes).map(|bytes| bytes as f64),
            switch: state.and_then(|state| state.switch.clone()),
            kind: node.hardware.kind.clone(),
            processor: node.hardware.processor.clone(),
            sockets: node.hardware.sockets,
            gpu_models: node.hardware.gpus.clone(),
            peaks: readings(&node.hardware.peaks),
            last_sample: node.last_sample.map(Time),
            latest: readings(&node.latest),
            notes: node.notes.clone(),
            dropped_readings: node.dropped_samples,
            node,
        }
    }
}

#[ComplexObject]
impl Node {
    /// Its readings, for up to 31 days. Its jobs' own are with their attempts.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn series(&self, context: &Context<'_>, #[graphql(default)] choice: SeriesChoice) -> Result<Vec<Series>> {
        Ok(convert(self.node.series(request(context), &choice.into()).await?))
    }

    /// What went wrong on it, oldest first. By default in the last day.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn events(&self, context: &Context<'_>, since: Option<Time>, until: Option<Time>) -> Result<Vec<NodeEvent>> {
        let events = self.node.events(request(context), since.map(Time::seconds), until.map(Time::seconds)).await?;
        Ok(convert(events.into_iter().map(|event| HostEvent { host: self.name.clone(), event })))
    }
}
