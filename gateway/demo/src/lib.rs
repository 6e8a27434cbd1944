//! A simulated grid, for `gridscope up --demo` and the benchmarks. Nothing in it ever ran.
//!
//! A [`scheduler`] places the [`workload`] on the [`world`]'s machines, among it some [`stories`]. Beside them
//! stands a [`gpu_cluster`]. The same seed and scale give the same jobs, shifted to whenever the simulation starts.

mod crab;
mod facts;
mod gpu_cluster;
mod scheduler;
mod stories;
mod truth;
mod workload;
mod world;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Batch, Heartbeat};

use self::gpu_cluster::Cluster;
use self::scheduler::Scheduler;
pub use self::stories::{GUIDE, notices};
pub use self::world::site_descriptions;
use self::world::{ORIGINS, scheduler_name};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// A day more than the month that the pages show, in which the queues fill.
const HISTORY: i64 = 31 * DAY;
const BATCH_JOBS: usize = 4000;
/// How often [`Grid::advance`] is to be called.
pub const PERIOD_SECONDS: u32 = 5;

/// What one origin's agent would have sent at the time `at`.
pub struct Report {
    pub origin: &'static str,
    pub at: UnixSeconds,
    pub batch: Batch,
}

pub struct Grid {
    scheduler: Scheduler,
    cluster: Cluster,
    /// The jobs of the past that have not been reported, the newest last.
    unreported_jobs: Vec<usize>,
    reported_readings: usize,
    reported_until: UnixSeconds,
}

impl Grid {
    /// Runs the grid for a month up to `now`. At `scale` 1 it has about 4,000 cores.
    pub fn new(seed: u64, scale: f64, now: UnixSeconds) -> Grid {
        let mut scheduler = Scheduler::new(seed, scale, now);
        scheduler.run_until(now);
        let mut tasks: Vec<_> = scheduler.tasks.iter().collect();
        tasks.sort_by_key(|task| if task.story.is_some() { i64::MAX } else { task.busy_until() });
        let unreported_jobs = tasks.iter().flat_map(|task| task.jobs.clone()).collect();
        Grid {
            cluster: Cluster::new(seed, now),
            reported_until: scheduler.now,
            scheduler,
            unreported_jobs,
            reported_readings: 0,
        }
    }

    /// What the stories and the totals are, from the simulation's own records. Ask before [`Grid::advance`].
    pub fn truth(&self) -> serde_json::Value {
        truth::of(&self.scheduler, &self.cluster.jobs)
    }

    fn reports(&self, jobs: impl IntoIterator<Item = usize>) -> Vec<Report> {
        let report = |(number, origin): (usize, &world::Origin)| Report {
            origin: origin.name,
            at: self.scheduler.heard(number),
            batch: Batch::default(),
        };
        let mut reports: Vec<Report> = ORIGINS.iter().enumerate().map(report).collect();
        let mut previous_task = None;
        for job in jobs.into_iter().map(|number| &self.scheduler.jobs[number]) {
            let task = &self.scheduler.tasks[job.task];
            let report = &mut reports[task.origin];
            if previous_task.replace(job.task) != Some(job.task) {
                report.batch.jobs.extend(crab::dag(&self.scheduler, task, report.at));
            }
            report.batch.jobs.extend(facts::of_job(&self.scheduler, job, report.at));
        }
        reports
    }

    /// Whether the jobs that were active in the last day have all been reported.
    pub fn has_reported_the_present(&self) -> bool {
        let task = |job: &usize| &self.scheduler.tasks[self.scheduler.jobs[*job].task];
        self.unreported_jobs
            .last()
            .map(task)
            .is_none_or(|task| task.story.is_none() && task.busy_until() < self.scheduler.anchor - DAY)
    }

    /// Some more of the past: the jobs, the newest first, and then the nodes' readings. Empty when all is reported.
    pub fn history(&mut self) -> Vec<Report> {
        // Once any node has readings, each job that ends is searched for its own.
        if self.unreported_jobs.is_empty() {
            return self.cluster.sample().into_iter().collect();
        }
        let jobs = self.unreported_jobs.split_off(self.unreported_jobs.len().saturating_sub(BATCH_JOBS));
        self.reports(jobs).into_iter().filter(|report| !report.batch.jobs.is_empty()).collect()
    }

    /// Runs on to `now`, and reports what has changed, with each agent's heartbeat.
    pub fn advance(&mut self, now: UnixSeconds) -> Vec<Report> {
        self.scheduler.run_until(now);
        let (scheduler, since) = (&self.scheduler, self.reported_until);
        let busy = scheduler.tasks.iter().filter(|task| task.busy_until() > since);
        let has_changed =
            |job: &usize| scheduler.times(&scheduler.jobs[*job]).any(|at| since < at && at <= scheduler.now);
        let mut reports = self.reports(busy.flat_map(|task| task.jobs.clone()).filter(has_changed));
        for (origin, Report { at, batch, .. }) in reports.iter_mut().enumerate() {
            let readings = scheduler.readings[self.reported_readings..].iter();
            batch.capacity = readings
                .filter(|(site, it)| ORIGINS[origin].uses(*site) && it.at <= *at)
                .map(|(_, it)| it.clone())
                .collect();
            batch.analyses.push(facts::queue_analysis(scheduler, origin));
            let (scheduler, period_seconds) = (scheduler_name(origin), Some(PERIOD_SECONDS));
            batch.heartbeats.push(Heartbeat { scheduler, as_of: Some(*at), period_seconds, ..Heartbeat::default() });
        }
        (self.reported_until, self.reported_readings) = (self.scheduler.now, self.scheduler.readings.len());
        reports.push(self.cluster.advance(now));
        reports.extend(self.unreported_jobs.is_empty().then(|| self.cluster.sample()).flatten());
        reports
    }
}
