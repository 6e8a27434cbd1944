//! A small Slurm cluster with GPUs, whose nodes have been sampled for the last half day.

mod facts;
mod plan;
mod samples;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::IdRange;
use gridscope_schema::batch::{Batch, Capacity, ResourceAmounts};
use gridscope_schema::facts::Site;
use gridscope_schema::queue::{QueueEntry, QueuePlace};
use gridscope_schema::series::{NodeList, NodeState};

use self::facts::SCHEDULER_NAME;
use self::plan::{
    CORES_PER_NODE, DRAIN_START, DRAINED_NODE, GPUS_PER_NODE, MEMORY_BYTES_PER_GPU, NODE_COUNT, NODE_MEMORY_BYTES,
};
pub use self::plan::{GpuJob, SCRIPTED_JOBS};
use crate::{HISTORY_SECONDS, HOUR, SimulatedBatch, builders};

/// The name of the cluster's origin, and of its site.
pub const NAME: &str = "GPU_Zenith";
/// How long before the anchor the nodes' samples begin.
const SAMPLED_HISTORY_SECONDS: i64 = 12 * HOUR;
const CAPACITY_INTERVAL_SECONDS: i64 = 300;
const NODES_PER_SWITCH: usize = 12;

pub struct GpuCluster {
    /// All past and future jobs, in the order of submission.
    pub jobs: Vec<GpuJob>,
    anchor: UnixSeconds,
    /// The time up to which the scheduler's records have been reported.
    reported_until: UnixSeconds,
    /// The time up to which the nodes' samples have been reported. Samples are sent separately, the oldest first.
    sampled_until: UnixSeconds,
}

impl GpuCluster {
    pub fn new(seed: u64, anchor: UnixSeconds) -> GpuCluster {
        GpuCluster {
            jobs: plan::plan_jobs(seed, anchor),
            anchor,
            reported_until: anchor - HISTORY_SECONDS,
            sampled_until: anchor - SAMPLED_HISTORY_SECONDS,
        }
    }

    /// Returns what the scheduler's agent would have sent for the time since the last call, up to `now`.
    pub fn advance(&mut self, now: UnixSeconds) -> SimulatedBatch {
        let since = std::mem::replace(&mut self.reported_until, now);
        let has_changed =
            |job: &&GpuJob| [job.submitted, job.start, job.end].iter().any(|at| (since..=now).contains(at));
        let changed_jobs = self.active_jobs(since, now).filter(has_changed);
        let batch = Batch {
            jobs: changed_jobs.map(|job| facts::job_facts(job, now)).collect(),
            capacity: capacity_times(since, now).map(|at| self.capacity(at)).collect(),
            node_lists: vec![self.node_list(now)],
            heartbeats: vec![builders::heartbeat(SCHEDULER_NAME.into(), now)],
            ..Batch::default()
        };
        SimulatedBatch { origin: NAME, at: now, batch }
    }

    /// Returns the nodes' next samples, at most up to the end of an hour. Returns `None` until a whole sampling
    /// interval has passed.
    pub fn next_samples(&mut self) -> Option<SimulatedBatch> {
        if self.reported_until - self.sampled_until < samples::INTERVAL_SECONDS {
            return None;
        }
        let hour_end = (self.sampled_until / HOUR + 1) * HOUR;
        let period = self.sampled_until..hour_end.min(self.reported_until);
        self.sampled_until = period.end;
        let jobs: Vec<&GpuJob> = self.active_jobs(period.start, period.end).collect();
        let samples =
            (0..NODE_COUNT).filter_map(|node| samples::sample_node(node, &jobs, period.clone(), self.anchor)).collect();
        Some(SimulatedBatch { origin: NAME, at: self.reported_until, batch: Batch { samples, ..Batch::default() } })
    }

    /// Returns the jobs that are pending or running at any time from `since` to `until`.
    fn active_jobs(&self, since: UnixSeconds, until: UnixSeconds) -> impl Iterator<Item = &GpuJob> {
        self.jobs.iter().take_while(move |job| job.submitted <= until).filter(move |job| job.end >= since)
    }

    /// Returns the jobs that are pending or running at the time `at`.
    fn queued_jobs(&self, at: UnixSeconds) -> impl Iterator<Item = &GpuJob> {
        self.active_jobs(at + 1, at)
    }

    fn has_drained_node(&self, at: UnixSeconds) -> bool {
        at >= self.anchor + DRAIN_START
    }

    fn node_list(&self, at: UnixSeconds) -> NodeList {
        let (running_jobs, pending_jobs): (Vec<&GpuJob>, Vec<&GpuJob>) =
            self.queued_jobs(at).partition(|job| job.start <= at);
        NodeList {
            scheduler: SCHEDULER_NAME.into(),
            site: Some(Site::Local),
            at,
            nodes: (0..NODE_COUNT).map(|node| self.node_state(node, &running_jobs, at)).collect(),
            expected_starts: pending_jobs.iter().map(|job| (job.id.to_string(), job.start)).collect(),
            queue: queue_entries(&pending_jobs),
        }
    }

    fn node_state(&self, node: usize, running_jobs: &[&GpuJob], at: UnixSeconds) -> NodeState {
        let jobs_on_node = running_jobs.iter().filter(|job| job.nodes.contains(&node));
        let claimed_gpus: u32 = jobs_on_node.map(|job| job.gpus.len() as u32).sum();
        let is_drained = node == DRAINED_NODE && self.has_drained_node(at);
        let state = match claimed_gpus {
            _ if is_drained => "drained",
            0 => "idle",
            GPUS_PER_NODE => "allocated",
            _ => "mixed",
        };
        NodeState {
            name: plan::node_name(node),
            state: state.into(),
            takes_jobs: !is_drained,
            reason: is_drained.then(|| "GPU 1 has fallen off the bus".into()),
            partitions: vec!["gpu".into()],
            cpus: Some(CORES_PER_NODE),
            claimed_cpus: Some(claimed_gpus * CORES_PER_NODE / GPUS_PER_NODE),
            gpus: Some(GPUS_PER_NODE),
            claimed_gpus: Some(claimed_gpus),
            memory_bytes: Some(NODE_MEMORY_BYTES as u64),
            claimed_memory_bytes: Some((f64::from(claimed_gpus) * MEMORY_BYTES_PER_GPU) as u64),
            switch: Some(format!("leaf{}", node / NODES_PER_SWITCH + 1)),
        }
    }

    fn capacity(&self, at: UnixSeconds) -> Capacity {
        let running_jobs = self.queued_jobs(at).filter(|job| job.start <= at);
        let claimed_gpus = running_jobs.map(|job| u64::from(job.total_gpus())).sum();
        let drained_gpus = if self.has_drained_node(at) { u64::from(GPUS_PER_NODE) } else { 0 };
        Capacity {
            site: Some(Site::Local),
            at,
            machines: NODE_COUNT as u64,
            total: amounts_for_gpus(NODE_COUNT as u64 * u64::from(GPUS_PER_NODE)),
            claimed: amounts_for_gpus(claimed_gpus),
            unavailable: amounts_for_gpus(drained_gpus),
        }
    }
}

/// Returns a number of GPUs, with their share of the nodes' cores and memory.
fn amounts_for_gpus(gpus: u64) -> ResourceAmounts {
    ResourceAmounts {
        cpus: gpus * u64::from(CORES_PER_NODE / GPUS_PER_NODE),
        gpus,
        memory_bytes: gpus * NODE_MEMORY_BYTES as u64 / u64::from(GPUS_PER_NODE),
    }
}

/// Returns the times after `since` for which the capacity is reported: every five minutes within the last hour before
/// `now`, and every half hour before that.
fn capacity_times(since: UnixSeconds, now: UnixSeconds) -> impl Iterator<Item = UnixSeconds> {
    let intervals = since / CAPACITY_INTERVAL_SECONDS + 1..=now / CAPACITY_INTERVAL_SECONDS;
    let times = intervals.map(|interval| interval * CAPACITY_INTERVAL_SECONDS);
    times.filter(move |at| now - at < HOUR || at % (HOUR / 2) == 0)
}

/// Gives the pending jobs places and priorities, in the order in which they will start.
fn queue_entries(pending_jobs: &[&GpuJob]) -> Vec<QueueEntry> {
    let mut jobs = pending_jobs.to_vec();
    jobs.sort_by_key(|job| job.start);
    let waiting_jobs = jobs.len() as u64;
    let entry = |(jobs_ahead, job): (u64, &GpuJob)| {
        let fair_share = (waiting_jobs - jobs_ahead) as f64 / waiting_jobs as f64;
        let factors = [("fair share", (10_000.0 * fair_share).round()), ("partition", 1000.0)];
        QueueEntry {
            jobs: IdRange::from_id(&job.id.to_string()).into_iter().collect(),
            places: vec![QueuePlace { partition: Some("gpu".into()), jobs_ahead, waiting_jobs }],
            priority: Some(factors.iter().map(|(_, value)| value).sum::<f64>().into()),
            factors: factors.map(|(name, value)| (name.into(), value.into())).into(),
            fair_share: Some(fair_share.into()),
            ..QueueEntry::default()
        }
    };
    (0..).zip(jobs).map(entry).collect()
}
