//! A site's nodes and GPUs now, and the jobs on them.

use std::collections::BTreeSet;

use async_graphql::{Object, SimpleObject};
use gridscope_service::node_metrics::cluster;

use crate::report_types::MetricName;
use crate::scalars::{Time, convert};

/// A running job that the caller may see, on a site's nodes.
#[derive(SimpleObject)]
struct ClusterJob {
    /// gridscope's id for the job.
    job_id: String,
    /// The scheduler's id for the job, such as `1015_3`.
    scheduler_id: String,
    /// The job's description, or the name of its program. Null if unknown.
    name: Option<String>,
    /// The account that owns the job.
    user: String,
    /// The job's project. Null if the job has none on record.
    project: Option<String>,
    /// The number of cores that the job has claimed. Null if unknown.
    cpus: Option<u32>,
    /// The number of GPUs that the job has claimed. Null if unknown.
    gpus: Option<u32>,
    /// The job's machines, as a host list such as `n[01-04]`. Null if unknown.
    host: Option<String>,
    /// The time at which the job's current attempt started. Null if unknown.
    started: Option<Time>,
    /// The time at which the job reaches its time limit. Null if the limit or the start is unknown.
    ends_by: Option<Time>,
}

impl From<&cluster::ClusterJob> for ClusterJob {
    fn from(job: &cluster::ClusterJob) -> Self {
        ClusterJob {
            job_id: job.job_id.clone(),
            scheduler_id: job.scheduler_id.clone(),
            name: job.name.clone(),
            user: job.user.clone(),
            project: job.project.clone(),
            cpus: job.cpus,
            gpus: job.gpus,
            host: job.host.clone(),
            started: job.started.map(Time),
            ends_by: job.ends_by.map(Time),
        }
    }
}

/// The current state of one GPU.
#[derive(SimpleObject)]
struct GpuTile {
    /// The GPU's index on its node.
    index: u32,
    /// The GPU's latest value of the metric that was passed to `cluster`, in that metric's unit. Null if the GPU has no
    /// sample of the metric from the last ten minutes.
    value: Option<f64>,
    /// The index in `Cluster.jobs` of the job that has the GPU. Null if no job that the caller may see is known to have
    /// the GPU.
    job: Option<usize>,
    /// Whether any job has the GPU. Null if the scheduler has not reported which GPUs the node's jobs have.
    in_use: Option<bool>,
}

impl From<&cluster::ClusterGpu> for GpuTile {
    fn from(gpu: &cluster::ClusterGpu) -> Self {
        GpuTile { index: gpu.index, value: gpu.value, job: gpu.job, in_use: gpu.is_in_use }
    }
}

/// The current state of one node, with its jobs and GPUs.
#[derive(SimpleObject)]
struct NodeTile {
    /// The node's host name, without its domain.
    name: String,
    /// Slurm's name for the node's state, such as `mixed` or `drained`. Null if no scheduler lists the node.
    state: Option<String>,
    /// Whether new jobs may start on the node. Null if no scheduler lists the node.
    takes_jobs: Option<bool>,
    /// Why the node is drained or down. Null if no reason is on record, or if the caller does not administer the node.
    reason: Option<String>,
    /// The network switch to which the node is connected. Null if unknown.
    switch: Option<String>,
    /// The number of CPUs that the node has. Null if unknown.
    cpus: Option<u32>,
    /// The number of the node's CPUs that jobs have claimed, by the scheduler's count. Null if unknown.
    claimed_cpus: Option<u32>,
    /// The number of the node's GPUs that jobs have claimed, by the scheduler's count. Null if unknown.
    claimed_gpus: Option<u32>,
    /// The node's latest value of the metric that was passed to `cluster`, in that metric's unit. Null if the node has
    /// no sample of the metric from the last ten minutes.
    value: Option<f64>,
    /// The indexes in `Cluster.jobs` of the jobs that run on the node.
    jobs: Vec<usize>,
    /// Whether a job that the caller may not see runs on the node.
    has_others: bool,
    /// The node's GPUs, in the order of their indexes.
    gpus: Vec<GpuTile>,
}

impl From<&cluster::ClusterNode> for NodeTile {
    fn from(tile: &cluster::ClusterNode) -> Self {
        let state = tile.node.state();
        NodeTile {
            name: tile.node.name.clone(),
            state: state.map(|state| state.state.clone()),
            takes_jobs: state.map(|state| state.takes_jobs),
            reason: state.and_then(|state| state.reason.clone()),
            switch: state.and_then(|state| state.switch.clone()),
            cpus: tile.node.cpus(),
            claimed_cpus: state.and_then(|state| state.claimed_cpus),
            claimed_gpus: state.and_then(|state| state.claimed_gpus),
            value: tile.value,
            jobs: tile.jobs.clone(),
            has_others: tile.has_other_jobs,
            gpus: convert(&tile.gpus),
        }
    }
}

pub struct Cluster(pub cluster::Cluster);

/// The current state of one site's nodes, and the jobs that run on them.
#[Object]
impl Cluster {
    /// The name of the site.
    async fn site(&self) -> &str {
        &self.0.site
    }

    /// The names of all sites whose nodes the caller may see.
    async fn sites(&self) -> &BTreeSet<String> {
        &self.0.sites
    }

    /// The origins whose waiting jobs count as the site's queue.
    async fn origins(&self) -> &BTreeSet<String> {
        &self.0.origins
    }

    /// The metrics for which any of the site's nodes has a latest value.
    async fn metrics(&self) -> Vec<MetricName<'_>> {
        self.0.metrics.iter().map(MetricName).collect()
    }

    /// The site's nodes, sorted by name.
    async fn nodes(&self) -> Vec<NodeTile> {
        convert(&self.0.nodes)
    }

    /// The site's running jobs that the caller may see, with the earliest start first.
    async fn jobs(&self) -> Vec<ClusterJob> {
        convert(&self.0.jobs)
    }
}
