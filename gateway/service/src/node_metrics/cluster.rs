//! A site's nodes and GPUs now, and the jobs on them.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_insight::job_metrics::Allocation;
use gridscope_report::categories;
use gridscope_report::description::MetricName;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest, Sort};

use super::nodes;
use super::nodes::{Node, NodeFilter};
use super::visibility::NodeVisibility;
use crate::Result;
use crate::query::QueryContext;
use crate::query::anonymous::occupancy::Occupant;
use crate::series::hosts::MAX_GPUS;

/// The maximum age of a sample that is shown as a current value.
const MAX_SAMPLE_AGE_SECONDS: i64 = 600;
const MAX_JOBS: u64 = 100_000;
const BATCH_SIZE: usize = 5000;

pub struct Cluster {
    pub site: String,
    /// All sites whose nodes the caller may see.
    pub sites: BTreeSet<String>,
    /// The origins whose waiting jobs are the site's queue.
    pub origins: BTreeSet<String>,
    /// The metrics of which the nodes have a latest value.
    pub metrics: Vec<MetricName>,
    pub nodes: Vec<ClusterNode>,
    /// The running jobs that the caller may see, the earliest first.
    pub jobs: Vec<ClusterJob>,
}

pub struct ClusterJob {
    pub job_id: String,
    pub scheduler_id: String,
    pub name: Option<String>,
    pub user: String,
    pub project: Option<String>,
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub host: Option<String>,
    pub started: Option<UnixSeconds>,
    /// When the job reaches its time limit.
    pub ends_by: Option<UnixSeconds>,
}

impl From<Attempt> for ClusterJob {
    fn from(attempt: Attempt) -> ClusterJob {
        let Attempt { job_id, scheduler_id, description, request, host, started, .. } = attempt;
        ClusterJob {
            job_id,
            scheduler_id,
            name: description.name,
            user: description.user,
            project: description.project,
            cpus: request.cpus,
            gpus: request.gpus,
            host,
            started,
            ends_by: started.zip(request.wall_seconds).map(|(start, limit)| start.saturating_add(limit)),
        }
    }
}

pub struct ClusterNode {
    pub node: Node,
    /// The latest value of the chosen metric.
    pub value: Option<f64>,
    /// The indexes in [`Cluster::jobs`] of the jobs on the node.
    pub jobs: Vec<usize>,
    /// Whether a job that the caller may not see runs on the node.
    pub has_other_jobs: bool,
    pub gpus: Vec<ClusterGpu>,
}

pub struct ClusterGpu {
    pub index: u32,
    /// The latest value of the chosen metric.
    pub value: Option<f64>,
    /// The index in [`Cluster::jobs`] of the job that has the GPU.
    pub job: Option<usize>,
    /// `None` if the scheduler has not said which GPUs the node's jobs have.
    pub is_in_use: Option<bool>,
}

/// Returns the value of the latest sample, unless that is too old.
fn current_value<'a>(samples: impl Iterator<Item = &'a (UnixSeconds, f64)>, now: UnixSeconds) -> Option<f64> {
    samples.filter(|(at, _)| now - at <= MAX_SAMPLE_AGE_SECONDS).max_by_key(|(at, _)| *at).map(|(_, value)| *value)
}

impl ClusterNode {
    /// Returns the node with no jobs on it.
    fn new(node: Node, metric: &str, now: UnixSeconds) -> ClusterNode {
        let reporters = || node.host.reporters.values();
        let sampled_gpus =
            reporters().flat_map(|reporter| reporter.latest_gpu_samples.keys()).map(|(_, index)| index + 1).max();
        let gpu = |index| ClusterGpu {
            index,
            value: current_value(
                reporters().filter_map(|reporter| reporter.latest_gpu_samples.get(&(metric.into(), index))),
                now,
            ),
            job: None,
            is_in_use: Some(false),
        };
        ClusterNode {
            gpus: (0..node.gpus().max(sampled_gpus).unwrap_or(0).min(MAX_GPUS)).map(gpu).collect(),
            value: current_value(reporters().filter_map(|reporter| reporter.latest_samples.get(metric)), now),
            jobs: Vec::new(),
            has_other_jobs: false,
            node,
        }
    }

    /// Marks the GPUs that a job has. `assigned` are their indexes, if the scheduler has said.
    fn assign_gpus(&mut self, attempt: &Attempt, host_count: usize, assigned: Option<&[u32]>, job: Option<usize>) {
        let has_all = attempt.request.gpus >= Some((self.gpus.len() * host_count) as u32);
        for gpu in &mut self.gpus {
            let has_gpu = assigned.map_or(has_all, |assigned| assigned.contains(&gpu.index));
            let may_have_gpu = assigned.is_none() && attempt.request.gpus > Some(0);
            if has_gpu {
                gpu.job = job;
                gpu.is_in_use = Some(true);
            } else if may_have_gpu && gpu.is_in_use == Some(false) {
                gpu.is_in_use = None;
            }
        }
    }

    /// Corrects `is_in_use` for the GPUs on which no job was found, if the scheduler counts more claimed GPUs than were
    /// found, or if nothing is known of the site's jobs. These GPUs become unknown, or in use if all GPUs are claimed.
    fn mark_uncertain_gpus(&mut self, site_has_jobs: bool) {
        let claimed = self.node.state().and_then(|state| state.claimed_gpus);
        let found = self.gpus.iter().filter(|gpu| gpu.is_in_use == Some(true)).count() as u32;
        if claimed.map_or(!site_has_jobs, |claimed| claimed > found) {
            let is_full = claimed >= Some(self.gpus.len() as u32);
            for gpu in &mut self.gpus {
                gpu.is_in_use = (is_full || gpu.is_in_use == Some(true)).then_some(true);
            }
        }
    }
}

/// Returns the metrics of which any of these nodes has a latest value.
pub(crate) fn metrics_of(nodes: &[Node]) -> Vec<MetricName> {
    let reporters = nodes.iter().flat_map(|node| node.host.reporters.values());
    categories::metric_names(
        BTreeSet::from_iter(reporters.flat_map(|reporter| reporter.latest_samples.keys())).into_iter(),
    )
}

/// Puts a running job on its nodes, and into `jobs` if the caller may see it.
fn place(occupant: Occupant, nodes: &mut BTreeMap<String, ClusterNode>, jobs: &mut Vec<ClusterJob>) {
    let Occupant { attempt, is_visible } = occupant;
    let job = is_visible.then_some(jobs.len());
    let hosts = attempt.hosts();
    let allotment = Allocation::new(&attempt, hosts.len());
    for host in &hosts {
        let Some(node) = nodes.get_mut(host).filter(|node| node.node.has_run(&attempt)) else { continue };
        match job {
            Some(job) => node.jobs.push(job),
            None => node.has_other_jobs = true,
        }
        node.assign_gpus(&attempt, hosts.len(), allotment.gpus_on(host), job);
    }
    if is_visible {
        jobs.push(attempt.into());
    }
}

/// Returns a site's nodes, by default the first site's. Returns `None` if the caller may see no node of the site.
pub async fn of_site(context: &QueryContext, site: Option<String>, metric: &str) -> Result<Option<Cluster>> {
    let mut nodes = nodes::visible(context, &NodeVisibility::as_user(context).await?, NodeFilter::default()).await?;
    let sites = BTreeSet::from_iter(nodes.iter().map(|node| node.site.clone()));
    let Some(site) = site.or(sites.first().cloned()).filter(|site| sites.contains(site)) else { return Ok(None) };
    nodes.retain(|node| node.site == site);
    let listing_origins = nodes.iter().filter_map(|node| Some(node.listing.as_ref()?.origin.clone()));
    let origins = listing_origins.chain([site.clone()]).collect();
    let metrics = metrics_of(&nodes);
    let mut nodes = BTreeMap::from_iter(
        nodes.into_iter().map(|node| (node.name.clone(), ClusterNode::new(node, metric, context.now))),
    );

    let running = context
        .counted_attempts(&(context.now..i64::MAX))
        .await?
        .and(Filter::is(Field::Site, site.as_str()))
        .and(Filter::in_table(Table::Attempts))
        .and(Filter::flag(Field::IsOpen));
    let mut jobs = Vec::new();
    let mut site_has_jobs = false;
    let mut next = Some(PageRequest::first(running, &[Sort::ascending(Field::Started)], BATCH_SIZE));
    while let Some(request) = next {
        let page = context.all_users().occupants(request).await?;
        if page.total > MAX_JOBS {
            return Err(format!("the site runs more than {MAX_JOBS} jobs, which is too many to show at once").into());
        }
        site_has_jobs = page.total > 0;
        next = page.next;
        for occupant in page.occupants {
            place(occupant, &mut nodes, &mut jobs);
        }
    }
    for node in nodes.values_mut() {
        node.mark_uncertain_gpus(site_has_jobs);
    }
    Ok(Some(Cluster { site, sites, origins, metrics, nodes: nodes.into_values().collect(), jobs }))
}
