//! How each scheduler is asked for a resource, and the most that it accepts.

use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::{Audience, Blame, general_advice};
use gridscope_schema::facts::{MemoryPer, Resources};

use super::MIB;

/// CRAB accepts this much memory for each core, or one of the next two amounts if that is more.
const CRAB_MEMORY_PER_CORE: i64 = 2500 * MIB;
const CRAB_MEMORY_AT_SUBMISSION: i64 = 3000 * MIB;
const CRAB_MEMORY_AT_RESUBMISSION: i64 = 5000 * MIB;
const CRAB_CORES: [u32; 4] = [1, 2, 4, 8];
const CRAB_MIN_SECONDS: i64 = 60 * 60;
const CRAB_MAX_SECONDS: i64 = 2750 * 60;

/// When a request is made. CRAB allows a resubmitted job more memory than a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Submission,
    Resubmission,
}

/// What a job has asked for, and of which scheduler.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub audience: Audience,
    pub resources: Resources,
    /// The memory of a Slurm cluster's largest node, where it is known.
    pub max_node_memory: Option<i64>,
}

fn crab_memory_limit(cores: u32, occasion: Occasion) -> i64 {
    let for_any_job = match occasion {
        Occasion::Submission => CRAB_MEMORY_AT_SUBMISSION,
        Occasion::Resubmission => CRAB_MEMORY_AT_RESUBMISSION,
    };
    for_any_job.max(CRAB_MEMORY_PER_CORE * i64::from(cores))
}

/// The fewest cores that CRAB accepts for a new task with this many threads and this much memory.
pub(super) fn crab_cores(threads: u32, memory_bytes: i64) -> Option<u32> {
    let suffices = |cores: &u32| *cores >= threads && crab_memory_limit(*cores, Occasion::Submission) >= memory_bytes;
    CRAB_CORES.into_iter().find(suffices)
}

impl Request {
    pub fn of(attempt: &Attempt) -> Request {
        Request { audience: Audience::of(&attempt.description), resources: attempt.request, max_node_memory: None }
    }

    pub(super) fn nodes(&self) -> u32 {
        self.resources.nodes.unwrap_or(1).max(1)
    }

    /// The cores that it asked for, which can be fewer than it was given.
    pub(super) fn asked_cpus(&self) -> Option<u32> {
        self.resources.asked_cpus.or(self.resources.cpus)
    }

    pub(super) fn amount(&self, resource: Resource) -> Option<i64> {
        match resource {
            Resource::Memory => self.resources.memory_bytes,
            Resource::Disk => self.resources.disk_bytes,
            Resource::Time => self.resources.wall_seconds,
            Resource::Cpus => self.asked_cpus().map(i64::from),
            Resource::Gpus => self.resources.gpus.map(i64::from),
        }
    }

    pub(super) fn minimum(&self, resource: Resource) -> i64 {
        if self.audience.is_crab() && resource == Resource::Time { CRAB_MIN_SECONDS } else { 0 }
    }

    /// The most that the scheduler accepts, where that is known. It is 0 for what cannot be asked for at all.
    pub(super) fn maximum(&self, resource: Resource, occasion: Occasion) -> Option<i64> {
        match (self.audience, resource) {
            (Audience::Crab | Audience::CrabAutomatic, Resource::Memory) => {
                Some(crab_memory_limit(self.asked_cpus().unwrap_or(1), occasion))
            }
            (Audience::Crab, Resource::Time) => Some(CRAB_MAX_SECONDS),
            (Audience::Crab | Audience::CrabAutomatic, Resource::Time | Resource::Disk) => Some(0),
            (Audience::Slurm, Resource::Memory) => Some(self.max_node_memory?.saturating_mul(self.nodes().into())),
            _ => None,
        }
    }

    /// `wanted`, or else the scheduler's maximum if that is clearly more than a killed job had `reached`.
    pub(crate) fn accepted(&self, resource: Resource, wanted: i64, reached: i64, occasion: Occasion) -> Option<i64> {
        match self.maximum(resource, occasion) {
            Some(maximum) if maximum < wanted => (maximum >= reached.saturating_add(reached / 20)).then_some(maximum),
            _ => Some(wanted.max(self.minimum(resource))),
        }
    }

    /// What to do where a new submission cannot ask for `wanted`.
    pub(super) fn beyond_maximum(&self, resource: Resource, wanted: i64) -> String {
        let smaller_jobs = "make the jobs smaller with `Data.unitsPerJob`";
        match (self.audience, resource) {
            (Audience::Slurm, _) => {
                "No node has more memory than that. Hold less data at once, or use more nodes.".into()
            }
            (_, Resource::Memory) => {
                let cores = self.asked_cpus().unwrap_or(1);
                let [new, resubmitted] =
                    [Occasion::Submission, Occasion::Resubmission].map(|when| crab_memory_limit(cores, when) / MIB);
                let limits = match resubmitted > new {
                    true => format!("{new} MB in a new task, and {resubmitted} MB at resubmission"),
                    false => format!("{new} MB"),
                };
                let more_cores = crab_cores(cores, wanted)
                    .map(|cores| format!("use {cores} cores (`JobType.numCores`, and as many threads), or "))
                    .unwrap_or_default();
                format!("CRAB allows these jobs at most {limits}. For more, {more_cores}{smaller_jobs}.")
            }
            (Audience::Crab, Resource::Time) => {
                format!("CRAB allows at most {} minutes. If that is too little, {smaller_jobs}.", CRAB_MAX_SECONDS / 60)
            }
            _ => general_advice(self.audience, Blame::Request, Some(resource)).into(),
        }
    }

    /// The line that asks for it in a submit file, a CRAB configuration or a batch script.
    pub(crate) fn line(&self, resource: Resource, amount: i64) -> Option<String> {
        if self.maximum(resource, Occasion::Submission).is_some_and(|maximum| amount > maximum) {
            return None;
        }
        match self.audience {
            Audience::HtCondor => htcondor_line(resource, amount),
            Audience::Slurm => self.slurm_line(resource, amount),
            Audience::Crab | Audience::CrabAutomatic => crab_line(resource, amount),
            Audience::WmAgent => None,
        }
    }

    /// sbatch refuses two memory options in one script, so memory is asked for with the one that the job used.
    fn slurm_line(&self, resource: Resource, amount: i64) -> Option<String> {
        let minutes = amount / 60;
        let option = match resource {
            Resource::Memory => {
                let (option, shares) = match self.resources.memory_per {
                    Some(MemoryPer::Cpu) => ("mem-per-cpu", self.resources.cpus?),
                    Some(MemoryPer::Gpu) => ("mem-per-gpu", self.resources.gpus?),
                    Some(MemoryPer::Node) | None => ("mem", self.nodes()),
                };
                format!("--{option}={}M", ((amount / MIB) as u64).div_ceil(shares.max(1).into()))
            }
            Resource::Time => format!("--time={}:{:02}:00", minutes / 60, minutes % 60),
            Resource::Cpus if self.nodes() == 1 => {
                format!("--cpus-per-task={amount}    # for threads; for MPI ranks, --ntasks={amount}")
            }
            Resource::Gpus if self.nodes() == 1 && amount > 0 => format!("--gres=gpu:{amount}"),
            _ => return None,
        };
        Some(format!("#SBATCH {option}"))
    }

    /// What the line replaces, where the record does not say which of several options the job used.
    pub(crate) fn replaced_options(&self, resource: Resource) -> Option<&'static str> {
        match (self.audience, resource) {
            (Audience::Slurm, Resource::Memory) if self.resources.memory_per.is_none() => {
                Some("any --mem-per-cpu or --mem-per-gpu")
            }
            (Audience::Slurm, Resource::Gpus) => Some("any other option that asks for GPUs"),
            _ => None,
        }
    }
}

fn htcondor_line(resource: Resource, amount: i64) -> Option<String> {
    match resource {
        Resource::Memory => Some(format!("request_memory = {} MB", amount / MIB)),
        Resource::Disk => Some(format!("request_disk = {} MB", amount / MIB)),
        Resource::Cpus => Some(format!("request_cpus = {amount}")),
        Resource::Gpus => Some(format!("request_gpus = {amount}")),
        // Each pool has its own attribute for it.
        Resource::Time => None,
    }
}

fn crab_line(resource: Resource, amount: i64) -> Option<String> {
    match resource {
        Resource::Memory => Some(format!("config.JobType.maxMemoryMB = {}", amount / MIB)),
        Resource::Time => Some(format!("config.JobType.maxJobRuntimeMin = {}", amount / 60)),
        Resource::Cpus => {
            Some(format!("config.JobType.numCores = {amount}    # and process.options.numberOfThreads = {amount}"))
        }
        Resource::Disk | Resource::Gpus => None,
    }
}
