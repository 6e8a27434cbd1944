//! A site's nodes and GPUs now, and the jobs on them.

use std::collections::BTreeSet;

use async_graphql::{Object, SimpleObject};
use gridscope_service::node_metrics::cluster;

use crate::report_types::MetricName;
use crate::scalars::{Time, convert};

/// A running job that the caller may see.
#[derive(SimpleObject)]
struct ClusterJob {
    /// The job's id.
    job_id: String,
    /// Such as `1015_3`.
    scheduler_id: String,
    /// Its description, or its program's name.
    name: Option<String>,
    /// The account.
    user: String,
    /// The project.
    project: Option<String>,
    /// Cores claimed.
    cpus: Option<u32>,
    /// GPUs claimed.
    gpus: Option<u32>,
    /// The machines, as a list such as `n[01-04]`.
    host: Option<String>,
    /// When it started.
    started: Option<Time>,
    /// When its time limit ends it.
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

/// One GPU.
#[derive(SimpleObject)]
struct GpuTile {
    /// Its number on its node.
    index: u32,
    /// The latest value of the metric, if that is one of GPUs.
    value: Option<f64>,
    /// The place in `jobs` of the job that has it.
    job: Option<usize>,
    /// Whether any job has it. Null if the scheduler has not said which GPUs its node's jobs have.
    in_use: Option<bool>,
}

impl From<&cluster::ClusterGpu> for GpuTile {
    fn from(gpu: &cluster::ClusterGpu) -> Self {
        GpuTile { index: gpu.index, value: gpu.value, job: gpu.job, in_use: gpu.is_in_use }
    }
}

/// One node.
#[derive(SimpleObject)]
struct NodeTile {
    /// Without its domain.
    name: String,
    /// Slurm's word.
    state: Option<String>,
    /// Whether new jobs may start on it.
    takes_jobs: Option<bool>,
    /// Why it is drained or down. For its admins.
    reason: Option<String>,
    /// The network switch that it hangs on.
    switch: Option<String>,
    /// Its CPUs.
    cpus: Option<u32>,
    /// Those that jobs have.
    claimed_cpus: Option<u32>,
    /// How many of its GPUs they have, by its scheduler's count.
    claimed_gpus: Option<u32>,
    /// The latest value of the metric, if it is at most ten minutes old.
    value: Option<f64>,
    /// The places in `jobs` of those that run on it.
    jobs: Vec<usize>,
    /// Whether a job that the caller may not see runs on it.
    has_others: bool,
    /// Its GPUs.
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

/// A site's nodes now.
#[Object]
impl Cluster {
    /// The site.
    async fn site(&self) -> &str {
        &self.0.site
    }

    /// All those whose nodes the caller may see.
    async fn sites(&self) -> &BTreeSet<String> {
        &self.0.sites
    }

    /// The origins whose waiting jobs are its queue.
    async fn origins(&self) -> &BTreeSet<String> {
        &self.0.origins
    }

    /// The metrics that its nodes have latest values of.
    async fn metrics(&self) -> Vec<MetricName<'_>> {
        self.0.metrics.iter().map(MetricName).collect()
    }

    /// By name.
    async fn nodes(&self) -> Vec<NodeTile> {
        convert(&self.0.nodes)
    }

    /// The running jobs that the caller may see, the earliest first.
    async fn jobs(&self) -> Vec<ClusterJob> {
        convert(&self.0.jobs)
    }
}
