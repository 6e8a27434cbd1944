//! Which job runs where and when. Each lane of nodes runs one job after another, and a story's job has a fixed time.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::{UnixSeconds, hostlist};

use crate::workload::around;
use crate::{DAY, HISTORY, HOUR};

pub const NODES: usize = 20;
pub const CORES: u32 = 32;
pub const GPUS: u32 = 4;
pub const GIB: f64 = (1u64 << 30) as f64;
pub const NODE_BYTES: f64 = 512.0 * GIB;
/// A job has this much for each of its GPUs.
pub const JOB_BYTES: f64 = 100.0 * GIB;
/// The last node has been drained since this long before the anchor, after an error of a GPU.
pub const DRAINED: i64 = 4 * HOUR;
const FUTURE: i64 = 365 * DAY;
const ACCOUNTS: [(&str, &str); 7] = [
    ("quail1", "language-models"),
    ("robin1", "language-models"),
    ("snipe1", "protein-folding"),
    ("tern1", "protein-folding"),
    ("veery1", "plasma"),
    ("wren1", "plasma"),
    ("zosterops1", "vision"),
];

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Story {
    MemoryLeak,
    OneGpuOfFour,
    IdleSms,
    Throttled,
    Unbalanced,
    /// Large, with three phases, and nothing wrong.
    Phases,
}

/// A story with its title, its job's name, its nodes, and its hours from the anchor.
type Told = (Story, &'static str, &'static str, Range<usize>, Range<i64>);

pub const STORIES: [Told; 6] = [
    (Story::MemoryLeak, "A memory leak", "fold_ensemble", 0..1, -7..-1),
    (Story::OneGpuOfFour, "A job that uses one GPU of four", "finetune", 1..2, -5..19),
    (Story::IdleSms, "A busy GPU with idle SMs", "tiny_kernels", 2..3, -6..18),
    (Story::Throttled, "A throttled GPU", "segmentation", 3..4, -8..16),
    (Story::Unbalanced, "An unbalanced job", "tokamak_pic", 4..8, -9..-2),
    (Story::Phases, "A large job with phases", "pretrain", 8..18, -10..14),
];

#[derive(Clone)]
pub struct Job {
    pub id: usize,
    pub story: Option<Story>,
    pub name: &'static str,
    pub user: &'static str,
    pub project: &'static str,
    pub nodes: Range<usize>,
    /// On each of its nodes, with a like share of the cores and the memory.
    pub gpus: Range<u32>,
    pub submitted: UnixSeconds,
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    pub has_failed: bool,
    /// From 0 to 1: how well it uses what it has.
    pub skill: f64,
}

pub fn node_name(node: usize) -> String {
    format!("gpu{:02}", node + 1)
}

impl Job {
    pub fn hosts(&self) -> String {
        hostlist::compress(Vec::from_iter(self.nodes.clone().map(node_name)).iter().map(String::as_str))
    }

    pub fn cores(&self) -> Range<u32> {
        self.gpus.start * CORES / GPUS..self.gpus.end * CORES / GPUS
    }

    pub fn all_cores(&self) -> u32 {
        (self.cores().len() * self.nodes.len()) as u32
    }

    pub fn all_gpus(&self) -> u32 {
        (self.gpus.len() * self.nodes.len()) as u32
    }

    /// On each of its nodes.
    pub fn memory_limit(&self) -> f64 {
        JOB_BYTES * self.gpus.len() as f64
    }
}

fn ordinary(random: &mut Rng, nodes: &Range<usize>, gpus: &Range<u32>, time: Range<UnixSeconds>) -> Job {
    let (user, project) = ACCOUNTS[random.usize(..ACCOUNTS.len())];
    Job {
        id: 0,
        story: None,
        name: ["train", "infer", "sweep", "relax", "md_run"][random.usize(..5)],
        user,
        project,
        nodes: nodes.clone(),
        gpus: gpus.clone(),
        submitted: time.start - random.i64(HOUR / 2..7 * HOUR),
        start: time.start,
        end: time.end,
        has_failed: random.f64() < 0.04,
        skill: 0.5 + random.f64() * 0.5,
    }
}

/// In the order of submission.
pub fn jobs(seed: u64, anchor: UnixSeconds) -> Vec<Job> {
    let (mut random, mut jobs) = (Rng::with_seed(seed), Vec::new());
    let mut fill = |random: &mut Rng, nodes: &Range<usize>, gpus: Range<u32>, time: Range<i64>| {
        let mut start = anchor + time.start + 120;
        while start + HOUR / 2 < anchor + time.end {
            let end = (start + around(random, 3.0 * HOUR as f64, 0.5) as i64).min(anchor + time.end - 120);
            jobs.push(ordinary(random, nodes, &gpus, start..end));
            start = end + random.i64(120..HOUR / 2);
        }
    };
    let mut told = Vec::new();
    for (story, _, name, nodes, hours) in STORIES {
        fill(&mut random, &nodes, 0..GPUS, -HISTORY + 7 * HOUR..hours.start * HOUR);
        fill(&mut random, &nodes, 0..GPUS, hours.end * HOUR..FUTURE);
        let job = ordinary(&mut random, &nodes, &(0..GPUS), anchor + hours.start * HOUR..anchor + hours.end * HOUR);
        told.push(Job { story: Some(story), name, has_failed: story == Story::MemoryLeak, skill: 0.95, ..job });
    }
    (0..GPUS - 1).for_each(|gpu| fill(&mut random, &(NODES - 2..NODES - 1), gpu..gpu + 1, -HISTORY..FUTURE));
    fill(&mut random, &(NODES - 1..NODES), 0..GPUS, -HISTORY..-DRAINED);
    jobs.extend(told);
    jobs.sort_by_key(|job| job.submitted);
    jobs.into_iter().zip(700_001..).map(|(job, id)| Job { id, ..job }).collect()
}
