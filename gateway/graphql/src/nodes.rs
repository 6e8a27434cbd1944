//! A site's nodes.

use std::collections::BTreeMap;

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use gridscope_schema::metrics;
use gridscope_service::node_metrics::attempt::HostEvent;
use gridscope_service::node_metrics::nodes;

use crate::context::request;
use crate::limits::SEARCH_COST;
use crate::scalars::{Time, convert};
use crate::series::{NodeEvent, Series, SeriesChoice, unit};

/// The value of one metric for a whole node.
#[derive(SimpleObject)]
struct Reading {
    /// The metric's name, as in `Query.metrics`.
    metric: String,
    /// The metric's unit. Empty for a plain number, and null for a site's own metric.
    unit: Option<&'static str>,
    /// The metric's value for the whole node, in `unit`.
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

/// A machine, as its scheduler lists it and its node agent measures it.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct Node {
    /// The node's site.
    site: String,
    /// The node's host name, without its domain.
    name: String,
    /// Slurm's name for the node's state, such as `mixed` or `drained`. Null if no scheduler lists the node.
    state: Option<String>,
    /// The time at which the scheduler reported the node's `state`. Null if no scheduler lists the node.
    state_as_of: Option<Time>,
    /// Whether new jobs may start on the node. Null if no scheduler lists the node.
    takes_jobs: Option<bool>,
    /// Why the node is drained or down. Null if no reason is on record.
    reason: Option<String>,
    /// The partitions, or queues, that the node serves.
    partitions: Vec<String>,
    /// The number of CPUs that the scheduler lists for the node, or else the number of its hardware threads. Null if
    /// unknown.
    cpus: Option<u32>,
    /// The number of the node's CPUs that jobs have claimed, by the scheduler's count. Null if unknown.
    claimed_cpus: Option<u32>,
    /// The number of GPUs that the scheduler lists for the node, or else that its node agent has found. Null if
    /// unknown.
    gpus: Option<u32>,
    /// The number of the node's GPUs that jobs have claimed, by the scheduler's count. Null if unknown.
    claimed_gpus: Option<u32>,
    /// The memory that the scheduler lists for the node, or else that its node agent has found, in bytes. Null if
    /// unknown.
    memory_bytes: Option<f64>,
    /// The memory that jobs have claimed on the node, in bytes. Null if unknown.
    claimed_memory_bytes: Option<f64>,
    /// The network switch to which the node is connected. Null if unknown.
    switch: Option<String>,
    /// The name of the node's type in its agent's settings. Null if the settings give the node no type.
    kind: Option<String>,
    /// The model of the node's processors. Null if no node agent has reported the model.
    processor: Option<String>,
    /// The number of CPU sockets that the node has. Null if no node agent has reported the number.
    sockets: Option<u32>,
    /// The model of each of the node's GPUs.
    gpu_models: Vec<String>,
    /// The peak performance of the node's hardware by metric, as its agent detected it or as the agent's settings give
    /// it.
    peaks: Vec<Reading>,
    /// The time of the node's latest sample. Null if the node has no samples.
    last_sample: Option<Time>,
    /// The latest value of each metric that was sampled in the ten minutes up to `lastSample`.
    latest: Vec<Reading>,
    /// Messages from the ten minutes up to `lastSample` that say what the node's collectors could not read, and what
    /// running as root would add.
    notes: Vec<String>,
    /// The number of the node's samples and events that the gateway has dropped, because they were impossible or
    /// exceeded a limit.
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
    /// The node's time series, for a period of up to 31 days. The series of single jobs are in `Attempt.series`.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn series(&self, context: &Context<'_>, #[graphql(default)] choice: SeriesChoice) -> Result<Vec<Series>> {
        Ok(convert(self.node.series(request(context), &choice.into()).await?))
    }

    /// The errors that were logged on the node in a period of up to 31 days, oldest first.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn events(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The start of the period. By default a day before `until`.")] since: Option<Time>,
        #[graphql(desc = "The end of the period. By default now.")] until: Option<Time>,
    ) -> Result<Vec<NodeEvent>> {
        let events = self.node.events(request(context), since.map(Time::seconds), until.map(Time::seconds)).await?;
        Ok(convert(events.into_iter().map(|event| HostEvent { host: self.name.clone(), event })))
    }
}
