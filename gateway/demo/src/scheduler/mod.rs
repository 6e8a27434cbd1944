//! The simulated scheduler, which places jobs on machines tick by tick.

mod runs;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::batch::{Capacity, ResourceAmounts};
use gridscope_schema::{UnixSeconds, facts};

use self::runs::Launch;
pub use self::runs::{Ending, SimulatedJob, SimulatedRun};
use crate::stories::{BLACK_HOLE_SITE, BLACK_HOLE_START, SILENCE_START, SILENT_ORIGIN};
use crate::workload::Task;
use crate::world::{CORES_PER_NODE, MIB_PER_CORE, Node, ORIGINS, SITES};
use crate::{DAY, HISTORY_SECONDS, HOUR, crab, stories, world};

const TICK_SECONDS: i64 = 10;
/// The number of machines that a task is offered in one tick.
const OFFERS_PER_TICK: usize = 14;
/// The time from a task's submission until its jobs are first matched.
const MATCH_DELAY_SECONDS: i64 = 60;
/// The time after which a held job that nobody releases is removed.
const MAX_HELD_SECONDS: i64 = 3 * DAY;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EventKind {
    RunEnds,
    Requeued,
}

/// A future change to a job. Events are handled in the order of their fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    at: UnixSeconds,
    kind: EventKind,
    job_index: usize,
}

/// The capacity of one site at one time.
#[derive(Clone)]
pub struct SiteCapacity {
    /// The index of the site in [`SITES`].
    pub site: usize,
    pub capacity: Capacity,
}

#[derive(Clone)]
pub struct Scheduler {
    /// The real time at which the simulation was started.
    pub anchor: UnixSeconds,
    /// The simulated time.
    pub now: UnixSeconds,
    pub nodes: Vec<Node>,
    pub tasks: Vec<Task>,
    pub jobs: Vec<SimulatedJob>,
    /// The capacities that have been recorded, the oldest first.
    pub capacity_log: Vec<SiteCapacity>,
    scale: f64,
    random: Rng,
    /// The scripted tasks that are yet to be submitted, the earliest last.
    scripted_tasks: Vec<Task>,
    /// The indexes of the tasks that have waiting jobs.
    queue: Vec<usize>,
    events: BinaryHeap<Reverse<Event>>,
}

impl Scheduler {
    pub fn new(seed: u64, scale: f64, anchor: UnixSeconds) -> Scheduler {
        let mut random = Rng::with_seed(seed);
        Scheduler {
            anchor,
            now: anchor - HISTORY_SECONDS,
            nodes: world::nodes(scale),
            tasks: Vec::new(),
            jobs: Vec::new(),
            capacity_log: Vec::new(),
            scale,
            scripted_tasks: stories::tasks(&mut random, anchor, scale),
            random,
            queue: Vec::new(),
            events: BinaryHeap::new(),
        }
    }

    pub fn task_of(&self, job: &SimulatedJob) -> &Task {
        &self.tasks[job.task]
    }

    /// Returns the time up to which the agent of `origin` has reported.
    pub fn watermark(&self, origin: usize) -> UnixSeconds {
        if origin == SILENT_ORIGIN { self.anchor + SILENCE_START } else { self.now }
    }

    /// Returns the indexes of the nodes that can run the jobs of `origin`.
    pub fn pool(&self, origin: usize) -> Range<usize> {
        let sites = &ORIGINS[origin].sites;
        self.first_node_of(sites.start)..self.first_node_of(sites.end)
    }

    /// Returns the index of the node that is a black hole from [`BLACK_HOLE_START`] on.
    pub fn black_hole_node(&self) -> usize {
        self.first_node_of(BLACK_HOLE_SITE)
    }

    fn first_node_of(&self, site: usize) -> usize {
        self.nodes.partition_point(|node| node.site < site)
    }

    /// Returns the time at which the job is removed, unless it ends earlier: when its task is killed, or when it has
    /// been held for too long.
    pub fn removal_time(&self, job: &SimulatedJob) -> Option<UnixSeconds> {
        let unreleased_run = job.runs.last().filter(|run| run.ending.is_hold() && run.requeued.is_none());
        let hold_expiry = unreleased_run.map(|run| run.end + MAX_HELD_SECONDS);
        [hold_expiry, self.task_of(job).killed].into_iter().flatten().min()
    }

    /// Returns each time at which the job changes, including the changes that are scheduled for the future.
    pub fn event_times(&self, job: &SimulatedJob) -> impl Iterator<Item = UnixSeconds> {
        let run_times = job.runs.iter().flat_map(|run| [run.start, run.end].into_iter().chain(run.requeued));
        run_times.chain([self.task_of(job).submitted]).chain(self.removal_time(job))
    }

    /// Simulates each whole tick up to `time`.
    pub fn run_until(&mut self, time: UnixSeconds) {
        while self.now + TICK_SECONDS <= time {
            self.now += TICK_SECONDS;
            self.handle_due_events();
            self.submit_new_tasks();
            self.match_waiting_jobs();
            let since_anchor = self.now - self.anchor;
            let capacity_interval = if since_anchor < -DAY { HOUR / 2 } else { 300 };
            if since_anchor % capacity_interval == 0 {
                self.record_capacity();
            }
        }
    }

    fn handle_due_events(&mut self) {
        while let Some(&Reverse(event)) = self.events.peek()
            && event.at <= self.now
        {
            self.events.pop();
            match event.kind {
                EventKind::RunEnds => self.release_nodes(event.job_index),
                EventKind::Requeued => self.requeue(event.job_index),
            }
        }
    }

    fn release_nodes(&mut self, job_index: usize) {
        let job = &self.jobs[job_index];
        let task = &mut self.tasks[job.task];
        task.running_count -= 1;
        let first_node = job.runs.last().map_or(0, |run| run.node);
        for node in &mut self.nodes[first_node..first_node + task.nodes_per_job] {
            node.free_cores += task.cores_per_node;
            node.free_gpus += task.gpus_per_node;
        }
    }

    fn requeue(&mut self, job_index: usize) {
        let task_index = self.jobs[job_index].task;
        let waiting_jobs = &mut self.tasks[task_index].waiting_jobs;
        if waiting_jobs.is_empty() {
            self.queue.push(task_index);
        }
        waiting_jobs.push_back(job_index);
    }

    /// Submits random tasks, at a rate that has a daily and a weekly cycle, and the scripted tasks that are due.
    fn submit_new_tasks(&mut self) {
        let days = (self.now - self.anchor) as f64 / DAY as f64;
        let cycle = |period_days: f64| (days / period_days * std::f64::consts::TAU).cos();
        let activity = self.scale * (1.0 + 0.35 * cycle(1.0)) * (1.0 + 0.15 * cycle(7.0));
        for (origin_index, origin) in ORIGINS.iter().enumerate() {
            let probability = activity * origin.tasks_per_day * TICK_SECONDS as f64 / DAY as f64;
            if self.random.f64() < probability {
                let mut task = Task::random(&mut self.random, origin_index, self.now);
                task.label += &format!("_{}", self.tasks.len());
                self.submit(task);
            }
        }
        while let Some(task) = self.scripted_tasks.pop_if(|task| task.submitted <= self.now) {
            self.submit(task);
        }
    }

    fn submit(&mut self, mut task: Task) {
        let task_index = self.tasks.len();
        task.jobs = self.jobs.len()..self.jobs.len() + task.job_count;
        task.waiting_jobs = task.jobs.clone().collect();
        task.nodes_per_job = task.nodes_per_job.min(self.pool(task.origin).len());
        // Each submission of a job has its own cluster id, and the id before the first submission's is the DAG's.
        task.cluster = 1000 + task_index * (crab::MAX_RETRIES + 2);
        task.last_event = task.killed.unwrap_or(self.now);
        self.jobs.extend((0..task.job_count).map(|number| SimulatedJob { task: task_index, number, runs: Vec::new() }));
        self.queue.push(task_index);
        self.tasks.push(task);
    }

    /// Offers machines to the queued tasks in random order, and drops from the queue each task with no waiting job.
    fn match_waiting_jobs(&mut self) {
        let mut queue = std::mem::take(&mut self.queue);
        self.random.shuffle(&mut queue);
        queue.retain(|&task_index| {
            self.offer_machines(task_index);
            !self.tasks[task_index].waiting_jobs.is_empty()
        });
        self.queue = queue;
    }

    /// Offers random machines to a task, and starts one of its waiting jobs on each machine that suits.
    fn offer_machines(&mut self, task_index: usize) {
        let task = &mut self.tasks[task_index];
        if task.killed.is_some_and(|killed| killed <= self.now) {
            task.waiting_jobs.clear();
        }
        if self.now < task.submitted + MATCH_DELAY_SECONDS || !task.fits_in_node_memory() {
            return;
        }
        let pool = self.pool(self.tasks[task_index].origin);
        // A machine that fails its jobs at once is always free, and is therefore often the first to be offered.
        let black_hole = self.black_hole_node();
        let is_black_hole_active = self.now >= self.anchor + BLACK_HOLE_START && pool.contains(&black_hole);
        for offer in 0..OFFERS_PER_TICK {
            let task = &self.tasks[task_index];
            if task.running_count >= task.max_running || task.waiting_jobs.is_empty() {
                break;
            }
            let random_node = self.random.usize(pool.start..=pool.end - task.nodes_per_job);
            let offers_black_hole = is_black_hole_active && offer == 0 && random_node.is_multiple_of(2);
            self.try_to_place(task_index, if offers_black_hole { black_hole } else { random_node });
        }
    }

    /// Starts the task's next waiting job on the nodes from `first_node` on, if those nodes suit the task.
    fn try_to_place(&mut self, task_index: usize, first_node: usize) {
        let task = &mut self.tasks[task_index];
        let nodes = &mut self.nodes[first_node..first_node + task.nodes_per_job];
        if !nodes.iter().all(|node| task.has_data_at(node.site) && task.has_room_on(node)) {
            return;
        }
        let Some(job_index) = task.waiting_jobs.pop_front() else { return };
        for node in nodes {
            node.free_cores -= task.cores_per_node;
            node.free_gpus -= task.gpus_per_node;
        }
        task.running_count += 1;
        self.start_run(job_index, first_node);
    }

    fn start_run(&mut self, job_index: usize, node_index: usize) {
        let job = &self.jobs[job_index];
        let task_index = job.task;
        let launch = Launch {
            job,
            task: &self.tasks[task_index],
            node: &self.nodes[node_index],
            node_index,
            now: self.now,
            anchor: self.anchor,
        };
        let run = launch.simulate(&mut self.random);
        self.events.push(Reverse(Event { at: run.end, kind: EventKind::RunEnds, job_index }));
        if let Some(requeued) = run.requeued {
            self.events.push(Reverse(Event { at: requeued, kind: EventKind::Requeued, job_index }));
        }
        self.jobs[job_index].runs.push(run);

        let last_job_event = self.event_times(&self.jobs[job_index]).max().unwrap_or(self.now);
        let task = &mut self.tasks[task_index];
        task.last_event = task.last_event.max(last_job_event);
    }

    fn record_capacity(&mut self) {
        for site_nodes in self.nodes.chunk_by(|node, next_node| node.site == next_node.site) {
            self.capacity_log.push(site_capacity(site_nodes, self.now));
        }
    }
}

/// Returns the capacity of the site that has exactly these `nodes`.
fn site_capacity(nodes: &[Node], at: UnixSeconds) -> SiteCapacity {
    let site_index = nodes[0].site;
    let site = &SITES[site_index];
    let machines = nodes.len() as u64;
    let amounts =
        |cpus: u64, gpus: u64| ResourceAmounts { cpus, gpus, memory_bytes: (cpus * u64::from(MIB_PER_CORE)) << 20 };
    let total = amounts(machines * u64::from(CORES_PER_NODE), machines * u64::from(site.gpus_per_node));
    let free_cores: u64 = nodes.iter().map(|node| u64::from(node.free_cores)).sum();
    let free_gpus: u64 = nodes.iter().map(|node| u64::from(node.free_gpus)).sum();
    let capacity = Capacity {
        site: Some(facts::Site::Named(site.name.into())),
        at,
        machines,
        total,
        claimed: amounts(total.cpus - free_cores, total.gpus - free_gpus),
        ..Capacity::default()
    };
    SiteCapacity { site: site_index, capacity }
}
