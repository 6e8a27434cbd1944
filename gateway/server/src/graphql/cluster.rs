//! A site's nodes and GPUs now, and the jobs on them.

use std::collections::{BTreeMap, BTreeSet};

use async_graphql::{Result, SimpleObject};
use gridscope_insight::measured::Allotment;
use gridscope_report::categories;
use gridscope_report::description::MetricName;
use gridscope_schema::field::{Field, Row, Table};
use gridscope_store::query::{Filter, PageRequest, Sort};
use gridscope_store::scope::Scope;

use super::nodes;
use super::nodes::{Node, Sight};
use super::scalars::Time;
use crate::reads::QueryContext;
use crate::series::hosts::MAX_GPUS;

/// An older reading says nothing of now.
const FRESH_SECONDS: i64 = 600;
const MAX_JOBS: u64 = 100_000;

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

/// One GPU.
#[derive(SimpleObject, Default)]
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

/// A site's nodes now.
#[derive(SimpleObject)]
pub struct Cluster {
    /// The site.
    site: String,
    /// All those whose nodes the caller may see.
    sites: BTreeSet<String>,
    /// The origins whose waiting jobs are its queue.
    origins: BTreeSet<String>,
    /// The metrics that its nodes have latest values of.
    metrics: Vec<MetricName>,
    /// By name.
    nodes: Vec<NodeTile>,
    /// The running jobs that the caller may see, the earliest first.
    jobs: Vec<ClusterJob>,
}

pub fn metrics_of(nodes: &[Node]) -> Vec<MetricName> {
    let reporters = nodes.iter().flat_map(|node| node.host.reporters.values());
    categories::names(BTreeSet::from_iter(reporters.flat_map(|reporter| reporter.latest.keys())).into_iter())
}

fn tile(node: &Node, metric: &str, now: i64) -> NodeTile {
    let reporters = || node.host.reporters.values();
    let fresh = |readings: &mut dyn Iterator<Item = &(i64, f64)>| {
        readings.filter(|(at, _)| now - at <= FRESH_SECONDS).max_by_key(|(at, _)| *at).map(|(_, value)| *value)
    };
    let read = reporters().flat_map(|it| it.latest_of_gpus.keys()).map(|(_, index)| index + 1).max();
    let gpu = |index| GpuTile {
        index,
        value: fresh(&mut reporters().filter_map(|it| it.latest_of_gpus.get(&(metric.into(), index)))),
        in_use: Some(false),
        job: None,
    };
    NodeTile {
        gpus: (0..node.gpus.max(read).unwrap_or(0).min(MAX_GPUS)).map(gpu).collect(),
        value: fresh(&mut reporters().filter_map(|it| it.latest.get(metric))),
        name: node.name.clone(),
        state: node.state.clone(),
        takes_jobs: node.takes_jobs,
        reason: node.reason.clone(),
        switch: node.switch.clone(),
        cpus: node.cpus,
        claimed_cpus: node.claimed_cpus,
        claimed_gpus: node.claimed_gpus,
        jobs: Vec::new(),
        has_others: false,
    }
}

fn place(row: &Row, is_seen: bool, tiles: &mut BTreeMap<&str, (&Node, NodeTile)>, jobs: &mut Vec<ClusterJob>) {
    let (attempt, hosts, job) = (&row.attempt, row.attempt.hosts(), is_seen.then_some(jobs.len()));
    let allotment = Allotment::new(attempt, hosts.len());
    for host in &hosts {
        let Some((_, tile)) = tiles.get_mut(host.as_str()).filter(|(node, _)| node.counts(attempt)) else { continue };
        tile.jobs.extend(job);
        tile.has_others |= !is_seen;
        let has_all = attempt.request.gpus >= Some((tile.gpus.len() * hosts.len()) as u32);
        for gpu in &mut tile.gpus {
            match allotment.gpus_on(host).map(|own| own.contains(&gpu.index)).or(has_all.then_some(true)) {
                Some(true) => (gpu.job, gpu.in_use) = (job, Some(true)),
                None if attempt.request.gpus > Some(0) => gpu.in_use = gpu.in_use.filter(|is_used| *is_used),
                _ => {}
            }
        }
    }
    jobs.extend(job.map(|_| ClusterJob {
        job_id: attempt.job_id.clone(),
        scheduler_id: attempt.scheduler_id.clone(),
        name: attempt.description.name.clone(),
        user: attempt.description.user.clone(),
        project: attempt.description.project.clone(),
        cpus: attempt.request.cpus,
        gpus: attempt.request.gpus,
        host: attempt.host.clone(),
        started: attempt.started.map(Time),
        ends_by:
            attempt.started.zip(attempt.request.wall_seconds).map(|(start, limit)| Time(start.saturating_add(limit))),
    }));
}

/// A GPU that no job was found on is free, unless its scheduler counts more claims, or no scheduler is known.
fn doubted(node: &Node, mut tile: NodeTile, site_has_jobs: bool) -> NodeTile {
    let placed = tile.gpus.iter().filter(|gpu| gpu.in_use == Some(true)).count() as u32;
    let is_full = node.claimed_gpus >= Some(tile.gpus.len() as u32);
    if node.claimed_gpus.map_or(!site_has_jobs, |claimed| claimed > placed) {
        tile.gpus.iter_mut().for_each(|gpu| gpu.in_use = (is_full || gpu.in_use == Some(true)).then_some(true));
    }
    tile
}

pub async fn cluster(reads: &QueryContext, site: Option<String>, metric: &str) -> Result<Option<Cluster>> {
    let mut nodes = nodes::nodes(reads, &Sight::as_user(reads).await?, None, None, usize::MAX).await?;
    let sites = BTreeSet::from_iter(nodes.iter().map(|node| node.site.clone()));
    let Some(site) = site.or(sites.first().cloned()).filter(|site| sites.contains(site)) else { return Ok(None) };
    nodes.retain(|node| node.site == site);
    let origins = nodes.iter().filter_map(|node| node.origin.clone()).chain([site.clone()]).collect();
    let (metrics, mut jobs) = (metrics_of(&nodes), Vec::new());
    let mut tiles =
        BTreeMap::from_iter(nodes.iter().map(|node| (node.name.as_str(), (node, tile(node, metric, reads.now)))));

    // Whose a job is stays within the caller's scope. That a node is in use does not.
    let here = reads.counted_attempts(&(reads.now..i64::MAX)).await?.and(Filter::is(Field::Site, site.clone()));
    let running = here.and(Filter::in_table(Table::Attempts)).and(Filter::flag(Field::IsOpen));
    let mut request = PageRequest::first(running, &[Sort::ascending(Field::Started)], 5000);
    loop {
        let page = reads.in_turn(reads.gateway.store.page(&Scope::everything(), request.clone())).await?;
        if page.total > MAX_JOBS {
            return Err(format!("the site runs more than {MAX_JOBS} jobs, which is too many to show at once").into());
        }
        page.rows.iter().for_each(|row| place(row, reads.scope.includes(row), &mut tiles, &mut jobs));
        request.after = page.rows.last().map(|row| request.cursor(row));
        if !page.has_more {
            let nodes = tiles.into_values().map(|(node, tile)| doubted(node, tile, page.total > 0)).collect();
            return Ok(Some(Cluster { site, sites, origins, metrics, nodes, jobs }));
        }
    }
}
