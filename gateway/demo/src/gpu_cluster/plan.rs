//! The GPU cluster's hardware, and the plan of which job runs where and when.
//!
//! The cluster is divided into fixed groups of nodes or GPUs, and each group runs one job after another. The job of a
//! story has a fixed time.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::{UnixSeconds, hostlist};

use crate::workload::{choose, log_normal};
use crate::{DAY, HISTORY_SECONDS, HOUR};

pub const NODE_COUNT: usize = 20;
pub const CORES_PER_NODE: u32 = 32;
pub const GPUS_PER_NODE: u32 = 4;
pub const GIB: f64 = (1u64 << 30) as f64;
pub const NODE_MEMORY_BYTES: f64 = 512.0 * GIB;
/// The host memory that a job gets for each of its GPUs.
pub const MEMORY_BYTES_PER_GPU: f64 = 100.0 * GIB;
/// The node that several jobs share, each with one GPU.
const SHARED_NODE: usize = NODE_COUNT - 2;
/// The node that is drained after a GPU error.
pub const DRAINED_NODE: usize = NODE_COUNT - 1;
/// When [`DRAINED_NODE`] is drained, in seconds from the anchor.
pub const DRAIN_START: i64 = -4 * HOUR;
/// How far past the anchor jobs are planned.
const FUTURE_SECONDS: i64 = 365 * DAY;
/// The shortest time between two jobs on the same GPUs.
const MIN_IDLE_SECONDS: i64 = 120;
const FIRST_JOB_ID: usize = 700_001;
const JOB_NAMES: [&str; 5] = ["train", "infer", "sweep", "relax", "md_run"];
/// Each user, with the user's project.
const ACCOUNTS: [(&str, &str); 7] = [
    ("quail1", "language-models"),
    ("robin1", "language-models"),
    ("snipe1", "protein-folding"),
    ("tern1", "protein-folding"),
    ("veery1", "plasma"),
    ("wren1", "plasma"),
    ("zosterops1", "vision"),
];

/// The scripted scenario that a job demonstrates.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum GpuStory {
    MemoryLeak,
    OneGpuOfFour,
    IdleSms,
    Throttled,
    Unbalanced,
    /// A large job with three phases, in which nothing is wrong.
    Phases,
}

/// The job of one story.
pub struct ScriptedJob {
    pub story: GpuStory,
    /// The story's title in the guided tour.
    pub title: &'static str,
    name: &'static str,
    nodes: Range<usize>,
    /// When the job runs, in hours from the anchor.
    hours: Range<i64>,
}

pub const SCRIPTED_JOBS: [ScriptedJob; 6] = [
    ScriptedJob {
        story: GpuStory::MemoryLeak,
        title: "A memory leak",
        name: "fold_ensemble",
        nodes: 0..1,
        hours: -7..-1,
    },
    ScriptedJob {
        story: GpuStory::OneGpuOfFour,
        title: "A job that uses one GPU of four",
        name: "finetune",
        nodes: 1..2,
        hours: -5..19,
    },
    ScriptedJob {
        story: GpuStory::IdleSms,
        title: "A busy GPU with idle SMs",
        name: "tiny_kernels",
        nodes: 2..3,
        hours: -6..18,
    },
    ScriptedJob {
        story: GpuStory::Throttled,
        title: "A throttled GPU",
        name: "segmentation",
        nodes: 3..4,
        hours: -8..16,
    },
    ScriptedJob {
        story: GpuStory::Unbalanced,
        title: "An unbalanced job",
        name: "tokamak_pic",
        nodes: 4..8,
        hours: -9..-2,
    },
    ScriptedJob {
        story: GpuStory::Phases,
        title: "A large job with phases",
        name: "pretrain",
        nodes: 8..18,
        hours: -10..14,
    },
];

#[derive(Clone)]
pub struct GpuJob {
    pub id: usize,
    pub story: Option<GpuStory>,
    pub name: &'static str,
    pub user: &'static str,
    pub project: &'static str,
    pub nodes: Range<usize>,
    /// The indexes of the job's GPUs on each of its nodes. The job has cores and memory in proportion.
    pub gpus: Range<u32>,
    pub submitted: UnixSeconds,
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    pub has_failed: bool,
    /// How well the job uses its resources, from 0 to 1.
    pub efficiency: f64,
}

pub fn node_name(node: usize) -> String {
    format!("gpu{:02}", node + 1)
}

impl GpuJob {
    /// Returns an ordinary job that runs on the given GPUs for all of `period`. The job has no id yet.
    fn random(random: &mut Rng, nodes: &Range<usize>, gpus: &Range<u32>, period: Range<UnixSeconds>) -> GpuJob {
        let (user, project) = choose(random, &ACCOUNTS);
        GpuJob {
            id: 0,
            story: None,
            name: choose(random, &JOB_NAMES),
            user,
            project,
            nodes: nodes.clone(),
            gpus: gpus.clone(),
            submitted: period.start - random.i64(HOUR / 2..7 * HOUR),
            start: period.start,
            end: period.end,
            has_failed: random.f64() < 0.04,
            efficiency: 0.5 + random.f64() * 0.5,
        }
    }

    pub fn host_list(&self) -> String {
        let names: Vec<String> = self.nodes.clone().map(node_name).collect();
        hostlist::compress(names.iter().map(String::as_str))
    }

    /// Returns the indexes of the job's cores on each of its nodes.
    pub fn cores(&self) -> Range<u32> {
        self.gpus.start * CORES_PER_NODE / GPUS_PER_NODE..self.gpus.end * CORES_PER_NODE / GPUS_PER_NODE
    }

    pub fn total_cores(&self) -> u32 {
        (self.cores().len() * self.nodes.len()) as u32
    }

    pub fn total_gpus(&self) -> u32 {
        (self.gpus.len() * self.nodes.len()) as u32
    }

    /// Returns the job's memory limit on each of its nodes, in bytes.
    pub fn memory_limit(&self) -> f64 {
        MEMORY_BYTES_PER_GPU * self.gpus.len() as f64
    }
}

struct Planner {
    random: Rng,
    anchor: UnixSeconds,
    jobs: Vec<GpuJob>,
}

impl Planner {
    /// Fills `period`, in seconds from the anchor, with consecutive random jobs on the given GPUs.
    fn fill(&mut self, nodes: &Range<usize>, gpus: Range<u32>, period: Range<i64>) {
        let period_end = self.anchor + period.end;
        let mut start = self.anchor + period.start + MIN_IDLE_SECONDS;
        while start + HOUR / 2 < period_end {
            let seconds = log_normal(&mut self.random, 3.0 * HOUR as f64, 0.5) as i64;
            let end = (start + seconds).min(period_end - MIN_IDLE_SECONDS);
            self.jobs.push(GpuJob::random(&mut self.random, nodes, &gpus, start..end));
            start = end + self.random.i64(MIN_IDLE_SECONDS..HOUR / 2);
        }
    }

    /// Fills the time before and after a story's job with random jobs, and returns the story's job.
    fn plan_story(&mut self, scripted: &ScriptedJob) -> GpuJob {
        let nodes = &scripted.nodes;
        let start = scripted.hours.start * HOUR;
        let end = scripted.hours.end * HOUR;
        self.fill(nodes, 0..GPUS_PER_NODE, -HISTORY_SECONDS + 7 * HOUR..start);
        self.fill(nodes, 0..GPUS_PER_NODE, end..FUTURE_SECONDS);
        GpuJob {
            story: Some(scripted.story),
            name: scripted.name,
            has_failed: scripted.story == GpuStory::MemoryLeak,
            efficiency: 0.95,
            ..GpuJob::random(&mut self.random, nodes, &(0..GPUS_PER_NODE), self.anchor + start..self.anchor + end)
        }
    }
}

/// Returns all past and future jobs, in the order of submission.
pub fn plan_jobs(seed: u64, anchor: UnixSeconds) -> Vec<GpuJob> {
    let mut planner = Planner { random: Rng::with_seed(seed), anchor, jobs: Vec::new() };
    let mut story_jobs = Vec::new();
    for scripted in &SCRIPTED_JOBS {
        story_jobs.push(planner.plan_story(scripted));
    }
    // The last GPU of the shared node stays idle.
    for gpu in 0..GPUS_PER_NODE - 1 {
        planner.fill(&(SHARED_NODE..SHARED_NODE + 1), gpu..gpu + 1, -HISTORY_SECONDS..FUTURE_SECONDS);
    }
    planner.fill(&(DRAINED_NODE..DRAINED_NODE + 1), 0..GPUS_PER_NODE, -HISTORY_SECONDS..DRAIN_START);

    let mut jobs = planner.jobs;
    jobs.extend(story_jobs);
    jobs.sort_by_key(|job| job.submitted);
    for (index, job) in jobs.iter_mut().enumerate() {
        job.id = FIRST_JOB_ID + index;
    }
    jobs
}
