//! A simulated grid, for `gridscope up --demo` and the benchmarks. None of its jobs ever ran.
//!
//! A [`scheduler`] places a random [`workload`] and some scripted [`stories`] on the machines of the [`world`].
//! [`reporting`] turns the result into the facts that agents would send. A separate [`gpu_cluster`] adds Slurm jobs
//! and node samples.
//!
//! The same seed and scale give the same jobs, shifted to the time at which the simulation starts, called the anchor.
//! Any change to the order in which random numbers are drawn gives other jobs.

mod builders;
mod crab;
mod gpu_cluster;
mod reporting;
mod scheduler;
mod stories;
mod truth;
mod workload;
mod world;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Batch, Capacity};

use self::gpu_cluster::GpuCluster;
use self::scheduler::Scheduler;
pub use self::stories::{VISITOR_ACCOUNT, notices, outage_period};
pub use self::world::site_descriptions;
use self::world::{ORIGINS, scheduler_name};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// The length of the simulated past: the month that the pages show, and one earlier day in which the queues fill.
const HISTORY_SECONDS: i64 = 31 * DAY;
/// The number of past jobs that are reported at a time.
const HISTORY_BATCH_SIZE: usize = 4000;
/// How often [`Grid::advance`] is to be called.
pub const PERIOD_SECONDS: u32 = 5;

/// The batch that one origin's agent would have sent at the time `at`.
pub struct SimulatedBatch {
    pub origin: &'static str,
    pub at: UnixSeconds,
    pub batch: Batch,
}

/// The whole simulation, and how much of it has been reported.
pub struct Grid {
    scheduler: Scheduler,
    gpu_cluster: GpuCluster,
    /// The indexes of the past jobs that have not been reported, the newest last.
    unreported_jobs: Vec<usize>,
    reported_capacity_count: usize,
    reported_until: UnixSeconds,
}

impl Grid {
    /// Simulates the month up to `now`. At `scale` 1, the grid has about 4,000 cores.
    pub fn new(seed: u64, scale: f64, now: UnixSeconds) -> Grid {
        let mut scheduler = Scheduler::new(seed, scale, now);
        scheduler.run_until(now);
        // The stories' tasks count as the newest, so that they are reported first.
        let mut tasks: Vec<_> = scheduler.tasks.iter().collect();
        tasks.sort_by_key(|task| if task.story.is_some() { i64::MAX } else { task.busy_until() });
        let unreported_jobs = tasks.iter().flat_map(|task| task.jobs.clone()).collect();
        Grid {
            gpu_cluster: GpuCluster::new(seed, now),
            reported_until: scheduler.now,
            scheduler,
            unreported_jobs,
            reported_capacity_count: 0,
        }
    }

    /// Returns the stories and the totals, computed from the simulation's own records. Call this before
    /// [`Grid::advance`].
    pub fn truth(&self) -> serde_json::Value {
        truth::compute(&self.scheduler, &self.gpu_cluster.jobs)
    }

    /// Whether all jobs that were active in the last day have been reported.
    pub fn has_reported_last_day(&self) -> bool {
        let Some(&newest_job) = self.unreported_jobs.last() else { return true };
        let task = self.scheduler.task_of(&self.scheduler.jobs[newest_job]);
        task.story.is_none() && task.busy_until() < self.scheduler.anchor - DAY
    }

    /// Returns the next part of the past: first the jobs, the newest first, and then the nodes' samples. The result is
    /// empty once all has been reported.
    pub fn next_history(&mut self) -> Vec<SimulatedBatch> {
        // Samples come last, because once any node has samples, the gateway searches them for each job that ends.
        if self.unreported_jobs.is_empty() {
            return self.gpu_cluster.next_samples().into_iter().collect();
        }
        let jobs = self.unreported_jobs.split_off(self.unreported_jobs.len().saturating_sub(HISTORY_BATCH_SIZE));
        let mut batches = self.job_batches(jobs);
        batches.retain(|simulated| !simulated.batch.jobs.is_empty());
        batches
    }

    /// Simulates up to `now`, and returns what has changed, with each agent's heartbeat.
    pub fn advance(&mut self, now: UnixSeconds) -> Vec<SimulatedBatch> {
        self.scheduler.run_until(now);
        let mut batches = self.job_batches(self.changed_jobs());
        for (origin, SimulatedBatch { at, batch, .. }) in batches.iter_mut().enumerate() {
            batch.capacity = self.unreported_capacity(origin, *at);
            batch.queue_analyses.push(reporting::queue_analysis(&self.scheduler, origin));
            batch.heartbeats.push(builders::heartbeat(scheduler_name(origin), *at));
        }
        self.reported_until = self.scheduler.now;
        self.reported_capacity_count = self.scheduler.capacity_log.len();

        batches.push(self.gpu_cluster.advance(now));
        if self.unreported_jobs.is_empty()
            && let Some(samples) = self.gpu_cluster.next_samples()
        {
            batches.push(samples);
        }
        batches
    }

    /// Returns the indexes of the jobs that have changed since the last call of [`Grid::advance`].
    fn changed_jobs(&self) -> impl Iterator<Item = usize> {
        let scheduler = &self.scheduler;
        let since = self.reported_until;
        let busy_tasks = scheduler.tasks.iter().filter(move |task| task.busy_until() > since);
        busy_tasks.flat_map(|task| task.jobs.clone()).filter(move |job_index| {
            scheduler.event_times(&scheduler.jobs[*job_index]).any(|at| since < at && at <= scheduler.now)
        })
    }

    /// Returns the new capacity records of the sites that `origin` uses, up to the time `until`.
    fn unreported_capacity(&self, origin: usize, until: UnixSeconds) -> Vec<Capacity> {
        let unreported = self.scheduler.capacity_log[self.reported_capacity_count..].iter();
        let visible = unreported.filter(|entry| ORIGINS[origin].uses(entry.site) && entry.capacity.at <= until);
        visible.map(|entry| entry.capacity.clone()).collect()
    }

    /// Returns one batch for each of [`ORIGINS`], with the facts of the given jobs and of their tasks' DAGs.
    fn job_batches(&self, job_indexes: impl IntoIterator<Item = usize>) -> Vec<SimulatedBatch> {
        let scheduler = &self.scheduler;
        let mut batches = Vec::new();
        for (index, origin) in ORIGINS.iter().enumerate() {
            batches.push(SimulatedBatch {
                origin: origin.name,
                at: scheduler.watermark(index),
                batch: Batch::default(),
            });
        }
        let mut previous_task = None;
        for job_index in job_indexes {
            let job = &scheduler.jobs[job_index];
            let task = scheduler.task_of(job);
            let SimulatedBatch { at, batch, .. } = &mut batches[task.origin];
            if previous_task != Some(job.task) {
                previous_task = Some(job.task);
                batch.jobs.extend(reporting::crab_dag_facts(scheduler, task, *at));
            }
            batch.jobs.extend(reporting::job_facts(scheduler, job, *at));
        }
        batches
    }
}
