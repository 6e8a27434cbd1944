//! Tasks, and the random tasks that people submit on an ordinary day.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::UnixSeconds;

use crate::world::{MIB_PER_NODE, Node, ORIGINS, Origin, SITES};
use crate::{HOUR, crab, world};

const STUDIES: [&str; 10] =
    ["Higgs4l", "TopMass", "DiMuon", "JetCalib", "TauID", "SusyScan", "BsMixing", "WMass", "TrackAlign", "HeavyIon"];
const STAGES: [&str; 6] = ["skim", "ntuple", "reco", "fit", "gensim", "syst"];
const PROGRAMS: [&str; 6] = ["lattice", "hydro", "nbody", "train", "dft", "scan"];
const FAILURE_RATES: [f64; 10] = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.005, 0.01, 0.03, 0.25];

/// The scripted scenario that a task demonstrates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum TaskStory {
    BuggyTask,
    MissingInput,
    TooLittleMemory,
    /// The task requests more memory than any machine has.
    NeverMatches,
    /// The task is under way, and nothing is wrong.
    Healthy,
    /// The task keeps the site of the silent agent busy.
    #[serde(rename = "unheard")]
    AtSilentAgent,
}

#[derive(Clone, Default)]
pub struct Task {
    /// The index of the task's origin in [`ORIGINS`].
    pub origin: usize,
    pub account: usize,
    pub label: String,
    pub is_crab: bool,
    pub story: Option<TaskStory>,
    pub submitted: UnixSeconds,
    /// When the owner removes the task's remaining jobs, if ever.
    pub killed: Option<UnixSeconds>,
    pub job_count: usize,
    pub cores_per_node: u32,
    pub gpus_per_node: u32,
    pub nodes_per_job: usize,
    pub requested_mib: u32,
    pub median_mib: f64,
    pub median_seconds: f64,
    pub cpu_efficiency: f64,
    /// The share of runs that fail through the task's own fault.
    pub failure_rate: f64,
    /// The exit code of the runs that fail through the task's own fault.
    pub failure_code: i64,
    /// One bit for each site, which is set if the site has the task's data.
    pub site_mask: u32,
    pub max_running: usize,

    // The scheduler maintains the remaining fields.
    /// The HTCondor cluster id of the first submission of the task's jobs.
    pub cluster: usize,
    /// The indexes of the task's jobs among the scheduler's jobs.
    pub jobs: Range<usize>,
    pub waiting_jobs: VecDeque<usize>,
    pub running_count: usize,
    /// The time of the last event that is already scheduled for the task.
    pub last_event: UnixSeconds,
}

/// Returns a roughly log-normal random number, whose logarithm has the standard deviation `sigma`.
pub fn log_normal(random: &mut Rng, median: f64, sigma: f64) -> f64 {
    let standard_normal = (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
    median * (standard_normal * sigma).exp()
}

pub fn choose<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Chooses one of the origin's accounts. A few accounts submit most of the work.
fn random_account(random: &mut Rng, origin: &Origin) -> usize {
    let rank = (random.f64().powf(1.8) * origin.accounts.len() as f64) as usize;
    origin.accounts.start + (rank + 9) % origin.accounts.len()
}

fn random_label(random: &mut Rng, origin: &Origin, account: usize) -> String {
    if origin.is_grid() {
        format!("{}_{}", STUDIES[account % STUDIES.len()], choose(random, &STAGES))
    } else {
        PROGRAMS[account % PROGRAMS.len()].into()
    }
}

fn random_cpu_efficiency(random: &mut Rng) -> f64 {
    let is_inefficient = random.f64() < 0.12;
    if is_inefficient { 0.2 + random.f64() * 0.3 } else { 0.72 + random.f64() * 0.24 }
}

/// Chooses the sites that have a task's data. A grid task's data is always at one of the first two sites.
fn random_site_mask(random: &mut Rng, origin: &Origin) -> u32 {
    if !origin.is_grid() {
        return u32::MAX;
    }
    let random_sites = random.u32(..);
    let tier_1_site = random.u32(..2);
    random_sites | (1 << tier_1_site)
}

impl Task {
    /// Returns an ordinary task with random properties.
    pub fn random(random: &mut Rng, origin_index: usize, submitted: UnixSeconds) -> Task {
        let origin = &ORIGINS[origin_index];
        let account = random_account(random, origin);
        let is_crab = origin.is_grid() && account % 5 != 4;
        let site_has_gpus = SITES[origin.sites.start].gpus_per_node > 0;
        let uses_gpu = site_has_gpus && random.bool();
        let cores_per_node = choose(random, if site_has_gpus { &[4, 4, 8, 8] } else { &[1, 1, 1, 2, 4, 4, 8] });
        let mut requested_mib = cores_per_node * choose(random, &[2000, 2000, 2500, 4000]);
        if is_crab {
            requested_mib = requested_mib.min(crab::max_mib(cores_per_node));
        }
        let failure_codes: &[i64] = if is_crab { &[8001, 8002, 8021, 8028, 50660, 50664] } else { &[1, 2, 134, 139] };
        // The fields draw their random numbers in the order in which they are written here.
        Task {
            origin: origin_index,
            account,
            label: random_label(random, origin, account),
            is_crab,
            submitted,
            killed: (random.f64() < 0.04).then(|| submitted + random.i64(HOUR / 3..4 * HOUR)),
            job_count: log_normal(random, origin.median_task_size, 1.0).ceil() as usize,
            cores_per_node,
            gpus_per_node: uses_gpu.into(),
            nodes_per_job: if site_has_gpus && !uses_gpu { choose(random, &[1, 1, 1, 2, 4]) } else { 1 },
            requested_mib,
            median_mib: f64::from(requested_mib) * (0.25 + random.f64() * 0.5),
            median_seconds: log_normal(random, 2.1 * HOUR as f64, 0.7),
            cpu_efficiency: random_cpu_efficiency(random),
            failure_rate: choose(random, &FAILURE_RATES),
            failure_code: choose(random, failure_codes),
            site_mask: random_site_mask(random, origin),
            max_running: random.usize(30..200),
            ..Task::default()
        }
    }

    /// Returns the task's name. CRAB adds the time of submission and the account to the label.
    pub fn name(&self) -> String {
        if !self.is_crab {
            return self.label.clone();
        }
        let time = jiff::Timestamp::from_second(self.submitted).unwrap_or_default();
        format!("{}:{}_crab_{}", time.strftime("%y%m%d_%H%M%S"), world::account_name(self.account), self.label)
    }

    /// Returns the URL of the folder in which CRAB publishes the task's logs.
    pub fn crab_web_folder(&self) -> String {
        format!("https://{}/{}/{}/", world::scheduler_name(self.origin), world::account_name(self.account), self.label)
    }

    /// Returns the time after which nothing more happens to the task. This is `i64::MAX` while any job waits.
    pub fn busy_until(&self) -> UnixSeconds {
        if self.waiting_jobs.is_empty() { self.last_event } else { i64::MAX }
    }

    /// Whether an empty node has enough memory for one of the task's jobs.
    pub fn fits_in_node_memory(&self) -> bool {
        self.requested_mib <= MIB_PER_NODE
    }

    pub fn has_data_at(&self, site: usize) -> bool {
        (self.site_mask >> site) & 1 == 1
    }

    /// Whether `node` has enough free cores and GPUs for one of the task's jobs.
    pub fn has_room_on(&self, node: &Node) -> bool {
        node.free_cores >= self.cores_per_node && node.free_gpus >= self.gpus_per_node
    }
}
