//! Places jobs on machines, tick by tick. How a run will end is settled when it starts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::batch::{Amounts, Capacity};
use gridscope_schema::{UnixSeconds, facts};

use crate::stories::{BLACK_HOLE, SILENT_AGENT, STORAGE_OUTAGE, Story};
use crate::workload::{Task, around};
use crate::world::{CORES_A_NODE, MIB_A_CORE, Node, ORIGINS, SITES};
use crate::{DAY, HISTORY, HOUR, crab, stories, world};

const TICK: i64 = 10;
/// The machines that a task is offered in one tick.
const OFFERS: usize = 14;
/// A job that nobody releases is removed after this.
const HELD_FOR: i64 = 3 * DAY;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exit(i64),
    Evicted,
    OverMemory,
    /// The program never started.
    MissingInput,
    Removed,
}

#[derive(Clone)]
pub struct Run {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    pub node: usize,
    pub cpu_share: f32,
    pub mib: u32,
    pub ending: Ending,
    /// When the job is pending again, if it ever is.
    pub requeued: Option<UnixSeconds>,
}

#[derive(Clone)]
pub struct Job {
    pub task: usize,
    /// Within its task, from 0.
    pub number: usize,
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    RunEnds,
    Requeued,
}

#[derive(Clone)]
pub struct Scheduler {
    pub anchor: UnixSeconds,
    pub now: UnixSeconds,
    pub nodes: Vec<Node>,
    pub tasks: Vec<Task>,
    pub jobs: Vec<Job>,
    /// With their sites.
    pub readings: Vec<(usize, Capacity)>,
    scale: f64,
    random: Rng,
    planned: Vec<Task>,
    /// The tasks that have waiting jobs.
    queue: Vec<usize>,
    events: BinaryHeap<Reverse<(UnixSeconds, Event, usize)>>,
}

impl Scheduler {
    pub fn new(seed: u64, scale: f64, anchor: UnixSeconds) -> Scheduler {
        let mut random = Rng::with_seed(seed);
        Scheduler {
            anchor,
            now: anchor - HISTORY,
            nodes: world::nodes(scale),
            tasks: Vec::new(),
            jobs: Vec::new(),
            readings: Vec::new(),
            scale,
            planned: stories::tasks(&mut random, anchor, scale),
            random,
            queue: Vec::new(),
            events: BinaryHeap::new(),
        }
    }

    /// Up to when an origin's agent has reported.
    pub fn heard(&self, origin: usize) -> UnixSeconds {
        if origin == SILENT_AGENT.0 { self.anchor + SILENT_AGENT.1 } else { self.now }
    }

    pub fn nodes_of(&self, sites: &Range<usize>) -> Range<usize> {
        self.nodes.partition_point(|node| node.site < sites.start)
            ..self.nodes.partition_point(|node| node.site < sites.end)
    }

    /// When a job that is not running then is removed, unless it has ended before.
    pub fn removal(&self, job: &Job) -> Option<UnixSeconds> {
        let is_left_held =
            |run: &&Run| matches!(run.ending, Ending::OverMemory | Ending::MissingInput) && run.requeued.is_none();
        job.runs
            .last()
            .filter(is_left_held)
            .map(|run| run.end + HELD_FOR)
            .into_iter()
            .chain(self.tasks[job.task].killed)
            .min()
    }

    /// Each time at which something happens to the job, also in the future.
    pub fn times(&self, job: &Job) -> impl Iterator<Item = UnixSeconds> {
        let of_runs = job.runs.iter().flat_map(|run| [run.start, run.end].into_iter().chain(run.requeued));
        of_runs.chain([self.tasks[job.task].submitted]).chain(self.removal(job))
    }

    pub fn run_until(&mut self, time: UnixSeconds) {
        while self.now + TICK <= time {
            self.now += TICK;
            while let Some(Reverse((_, event, job))) = self.events.peek().copied().filter(|next| next.0.0 <= self.now) {
                self.events.pop();
                self.handle(event, job);
            }
            self.admit();
            let mut queue = std::mem::take(&mut self.queue);
            self.random.shuffle(&mut queue);
            queue.retain(|task| self.offer_machines(*task));
            self.queue = queue;
            let since_anchor = self.now - self.anchor;
            if since_anchor % (if since_anchor < -DAY { HOUR / 2 } else { 300 }) == 0 {
                self.read_capacity();
            }
        }
    }

    fn handle(&mut self, event: Event, job: usize) {
        let number = self.jobs[job].task;
        if event == Event::Requeued {
            self.queue.extend(self.tasks[number].waiting.is_empty().then_some(number));
            return self.tasks[number].waiting.push_back(job);
        }
        let task = &mut self.tasks[number];
        task.running -= 1;
        let first = self.jobs[job].runs.last().map_or(0, |run| run.node);
        for node in &mut self.nodes[first..first + task.nodes] {
            (node.free_cores, node.free_gpus) = (node.free_cores + task.cores, node.free_gpus + task.gpus);
        }
    }

    fn admit(&mut self) {
        let days = (self.now - self.anchor) as f64 / DAY as f64;
        let wave = |period: f64| (days / period * std::f64::consts::TAU).cos();
        let busyness = self.scale * (1.0 + 0.35 * wave(1.0)) * (1.0 + 0.15 * wave(7.0));
        for (origin, about) in ORIGINS.iter().enumerate() {
            if self.random.f64() < busyness * about.tasks_a_day * TICK as f64 / DAY as f64 {
                let mut task = Task::ordinary(&mut self.random, origin, self.now);
                task.label += &format!("_{}", self.tasks.len());
                self.submit(task);
            }
        }
        while let Some(task) = self.planned.pop_if(|task| task.submitted <= self.now) {
            self.submit(task);
        }
    }

    fn submit(&mut self, task: Task) {
        let (number, jobs) = (self.tasks.len(), self.jobs.len()..self.jobs.len() + task.size);
        self.jobs.extend((0..task.size).map(|place| Job { task: number, number: place, runs: Vec::new() }));
        self.queue.push(number);
        let nodes = task.nodes.min(self.nodes_of(&ORIGINS[task.origin].sites).len());
        // Each try has a cluster, and the one before them is the DAG's.
        let cluster = 1000 + number * (crab::RETRIES + 2);
        let last_event = task.killed.unwrap_or(self.now);
        self.tasks.push(Task { nodes, cluster, last_event, waiting: jobs.clone().collect(), jobs, ..task });
    }

    /// Returns whether the task still has waiting jobs.
    fn offer_machines(&mut self, number: usize) -> bool {
        let task = &mut self.tasks[number];
        if task.killed.is_some_and(|at| at <= self.now) {
            task.waiting.clear();
        }
        let is_matched = self.now >= task.submitted + 60 && task.requested_mib <= CORES_A_NODE * MIB_A_CORE;
        let pool = self.nodes_of(&ORIGINS[self.tasks[number].origin].sites);
        // A machine that fails its jobs at once is always free, and so is offered first.
        let black_hole = self.nodes_of(&(BLACK_HOLE.0..BLACK_HOLE.0 + 1)).start;
        let is_hungry = self.now >= self.anchor + BLACK_HOLE.1 && pool.contains(&black_hole);
        for offer in (0..OFFERS).take_while(|_| is_matched) {
            let task = &mut self.tasks[number];
            if task.running >= task.most_running || task.waiting.is_empty() {
                break;
            }
            let any = self.random.usize(pool.start..=pool.end - task.nodes);
            let first = if is_hungry && offer == 0 && any.is_multiple_of(2) { black_hole } else { any };
            let nodes = &mut self.nodes[first..first + task.nodes];
            if nodes.iter().all(|node| {
                task.sites >> node.site & 1 == 1 && node.free_cores >= task.cores && node.free_gpus >= task.gpus
            }) {
                nodes.iter_mut().for_each(|node| {
                    (node.free_cores, node.free_gpus) = (node.free_cores - task.cores, node.free_gpus - task.gpus)
                });
                task.running += 1;
                task.waiting.pop_front().into_iter().for_each(|job| self.start(job, first));
            }
        }
        !self.tasks[number].waiting.is_empty()
    }

    fn start(&mut self, number: usize, node: usize) {
        let mut run = self.fate(number, node);
        let (job, random) = (&self.jobs[number], &mut self.random);
        let task = &self.tasks[job.task];
        let count = |wanted: fn(Ending) -> bool| job.runs.iter().filter(|run| wanted(run.ending)).count();
        let has_retries_left = task.is_crab && count(|ending| matches!(ending, Ending::Exit(_))) < crab::RETRIES;
        // CRAB does not retry a bug, but this task's owner keeps running `crab resubmit`.
        let is_resubmitted = task.story == Some(Story::BuggyTask);
        let pause = match run.ending {
            Ending::Exit(code @ 1..) if has_retries_left && (crab::is_recoverable(code) || is_resubmitted) => Some(300),
            Ending::Evicted => Some(TICK),
            Ending::OverMemory if count(|it| it == Ending::OverMemory) == 0 => Some(random.i64(HOUR / 3..2 * HOUR)),
            _ => None,
        };
        run.requeued = pause.map(|pause| run.end + pause);
        if let Some(killed) = task.killed {
            run.requeued.take_if(|at| *at >= killed);
            if killed < run.end {
                (run.end, run.ending) = (killed, Ending::Removed);
            }
        }
        self.events.push(Reverse((run.end, Event::RunEnds, number)));
        self.events.extend(run.requeued.map(|at| Reverse((at, Event::Requeued, number))));
        self.jobs[number].runs.push(run);
        let last = self.times(&self.jobs[number]).max().unwrap_or(self.now);
        let task = &mut self.tasks[self.jobs[number].task];
        task.last_event = task.last_event.max(last);
    }

    fn fate(&mut self, job: usize, node: usize) -> Run {
        let (job, machine, random) = (&self.jobs[job], &self.nodes[node], &mut self.random);
        let (task, site) = (&self.tasks[job.task], &SITES[machine.site]);
        let whole = around(random, task.usual_seconds * 14.0 / site.score, 0.22);
        // A job needs the same memory each time.
        let mut mib = around(&mut Rng::with_seed((job.task << 24 | job.number) as u64), task.usual_mib, 0.13) as u32;
        let code = |of_crab, other| Ending::Exit(if task.is_crab { of_crab } else { other });
        let (since_anchor, part) = (self.now - self.anchor, 0.1 + 0.8 * random.f64());
        let is_in_outage =
            machine.site == STORAGE_OUTAGE.0 && STORAGE_OUTAGE.1.contains(&(since_anchor + whole as i64));
        let is_left_to_chance = matches!(task.story, None | Some(Story::Healthy));
        let (ending, seconds) = match () {
            () if (machine.site, machine.number) == (BLACK_HOLE.0, 0) && since_anchor >= BLACK_HOLE.1 => {
                (code(10034, 127), 90.0 + 200.0 * part)
            }
            () if task.story == Some(Story::MissingInput) && job.number % 5 == 2 => (Ending::MissingInput, 4.0),
            () if mib > task.requested_mib && !task.is_crab => {
                mib = task.requested_mib + random.u32(1..60);
                (Ending::OverMemory, whole * part)
            }
            () if random.f64() < task.flaw.0 => (Ending::Exit(task.flaw.1), whole * part),
            () if is_in_outage && random.f64() < 0.9 => (code(60311, 1), whole),
            () if is_left_to_chance && random.f64() < site.flakiness => {
                (code([8021, 8028, 60307][random.usize(..3)], 1), whole * part)
            }
            () if is_left_to_chance && random.f64() < 0.02 => (Ending::Evicted, whole * part),
            () => (Ending::Exit(0), whole),
        };
        let cpu_share = (around(random, task.cpu_share, 0.05) * (1.0 - 3.0 * site.flakiness)).min(0.99) as f32;
        Run { start: self.now, end: self.now + (seconds as i64).max(1), node, cpu_share, mib, ending, requeued: None }
    }

    fn read_capacity(&mut self) {
        for nodes in self.nodes.chunk_by(|a, b| a.site == b.site) {
            let (number, machines) = (nodes[0].site, nodes.len() as u64);
            let amounts =
                |cpus: u64, gpus: u64| Amounts { cpus, gpus, memory_bytes: (cpus * u64::from(MIB_A_CORE)) << 20 };
            let total = amounts(machines * u64::from(CORES_A_NODE), machines * u64::from(SITES[number].gpus_a_node));
            let free = |part: fn(&Node) -> u32| nodes.iter().map(|node| u64::from(part(node))).sum::<u64>();
            let claimed = amounts(total.cpus - free(|node| node.free_cores), total.gpus - free(|node| node.free_gpus));
            let site = Some(facts::Site::Named(SITES[number].name.into()));
            self.readings
                .push((number, Capacity { site, at: self.now, machines, total, claimed, ..Capacity::default() }));
        }
    }
}
