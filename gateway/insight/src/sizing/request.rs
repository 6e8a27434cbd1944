//! The syntax with which each scheduler takes a request, and the limits that it sets.

use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::{Audience, Blame, general_advice};
use gridscope_schema::facts::{MemoryPer, Resources};

use super::amounts::MIB;

/// The memory that CRAB accepts for each core.
const CRAB_MEMORY_PER_CORE: i64 = 2500 * MIB;
/// The memory that CRAB accepts for a new job, however few cores the job has.
const CRAB_MEMORY_AT_SUBMISSION: i64 = 3000 * MIB;
/// The memory that CRAB accepts for a resubmitted job, however few cores the job has.
const CRAB_MEMORY_AT_RESUBMISSION: i64 = 5000 * MIB;
const CRAB_CORE_COUNTS: [u32; 4] = [1, 2, 4, 8];
const CRAB_MIN_SECONDS: i64 = 60 * 60;
const CRAB_MAX_SECONDS: i64 = 2750 * 60;

/// When a request is made. CRAB allows a resubmitted job more memory than a new job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Submission,
    Resubmission,
}

/// The resources that a job requested, and the system that it requested them from.
#[derive(Clone, Copy, Debug)]
pub struct ResourceRequest {
    pub audience: Audience,
    pub resources: Resources,
    /// The memory of a Slurm cluster's largest node, if it is known.
    pub max_node_memory_bytes: Option<i64>,
}

fn crab_memory_limit(cores: u32, occasion: Occasion) -> i64 {
    let limit_for_any_job = match occasion {
        Occasion::Submission => CRAB_MEMORY_AT_SUBMISSION,
        Occasion::Resubmission => CRAB_MEMORY_AT_RESUBMISSION,
    };
    limit_for_any_job.max(CRAB_MEMORY_PER_CORE * i64::from(cores))
}

/// Returns the fewest cores that CRAB accepts for a new task with this many threads and this much memory.
pub(super) fn min_crab_cores(threads: u32, memory_bytes: i64) -> Option<u32> {
    CRAB_CORE_COUNTS
        .into_iter()
        .find(|&cores| cores >= threads && crab_memory_limit(cores, Occasion::Submission) >= memory_bytes)
}

impl ResourceRequest {
    pub fn of(attempt: &Attempt) -> ResourceRequest {
        ResourceRequest {
            audience: Audience::for_job(&attempt.description),
            resources: attempt.request,
            max_node_memory_bytes: None,
        }
    }

    pub(super) fn nodes(&self) -> u32 {
        self.resources.nodes.unwrap_or(1).max(1)
    }

    /// Returns the number of cores that the job requested, which can be fewer than it was given.
    fn requested_cpus(&self) -> Option<u32> {
        self.resources.requested_cpus.or(self.resources.cpus)
    }

    pub(super) fn amount(&self, resource: Resource) -> Option<i64> {
        match resource {
            Resource::Memory => self.resources.memory_bytes,
            Resource::Disk => self.resources.disk_bytes,
            Resource::Time => self.resources.wall_seconds,
            Resource::Cpus => self.requested_cpus().map(i64::from),
            Resource::Gpus => self.resources.gpus.map(i64::from),
        }
    }

    /// Returns the smallest amount that the scheduler accepts.
    pub(super) fn minimum(&self, resource: Resource) -> i64 {
        if self.audience.is_crab() && resource == Resource::Time { CRAB_MIN_SECONDS } else { 0 }
    }

    /// Returns the largest amount that the scheduler accepts, if known. It is 0 if the resource cannot be requested.
    fn maximum(&self, resource: Resource, occasion: Occasion) -> Option<i64> {
        match (self.audience, resource) {
            (Audience::Crab | Audience::CrabAutomatic, Resource::Memory) => {
                Some(crab_memory_limit(self.requested_cpus().unwrap_or(1), occasion))
            }
            (Audience::Crab, Resource::Time) => Some(CRAB_MAX_SECONDS),
            (Audience::Crab | Audience::CrabAutomatic, Resource::Time | Resource::Disk) => Some(0),
            (Audience::Slurm, Resource::Memory) => {
                Some(self.max_node_memory_bytes?.saturating_mul(self.nodes().into()))
            }
            _ => None,
        }
    }

    /// Whether an amount is above the scheduler's limit for a new submission.
    pub(super) fn exceeds_maximum(&self, resource: Resource, amount: i64) -> bool {
        self.maximum(resource, Occasion::Submission).is_some_and(|maximum| amount > maximum)
    }

    /// Fits the `needed` amount within the scheduler's limits.
    ///
    /// Returns `None` if the maximum is too small to help: less than 5 % above what a killed job had `reached`.
    pub(crate) fn accepted_amount(
        &self,
        resource: Resource,
        needed: i64,
        reached: i64,
        occasion: Occasion,
    ) -> Option<i64> {
        match self.maximum(resource, occasion) {
            Some(maximum) if maximum < needed => {
                let min_useful_amount = reached.saturating_add(reached / 20);
                (maximum >= min_useful_amount).then_some(maximum)
            }
            _ => Some(needed.max(self.minimum(resource))),
        }
    }

    /// Returns the advice for a job that needs more than a new submission can request.
    pub(super) fn advice_beyond_maximum(&self, resource: Resource, needed: i64) -> String {
        let smaller_jobs = "make the jobs smaller with `Data.unitsPerJob`";
        match (self.audience, resource) {
            (Audience::Slurm, _) => {
                "No node has more memory than that. Hold less data at once, or use more nodes.".into()
            }
            (_, Resource::Memory) => {
                let cores = self.requested_cpus().unwrap_or(1);
                let limits = describe_crab_memory_limits(cores);
                let more_cores = match min_crab_cores(cores, needed) {
                    Some(cores) => format!("use {cores} cores (`JobType.numCores`, and as many threads), or "),
                    None => String::new(),
                };
                format!("CRAB allows these jobs at most {limits}. For more, {more_cores}{smaller_jobs}.")
            }
            (Audience::Crab, Resource::Time) => {
                format!("CRAB allows at most {} minutes. If that is too little, {smaller_jobs}.", CRAB_MAX_SECONDS / 60)
            }
            _ => general_advice(self.audience, Blame::Request, Some(resource)).into(),
        }
    }

    /// Returns the line that requests an amount in a submit file, a CRAB configuration or a batch script.
    ///
    /// Returns `None` if the scheduler has no such line, or would refuse the amount.
    pub(crate) fn submit_line(&self, resource: Resource, amount: i64) -> Option<String> {
        if self.exceeds_maximum(resource, amount) {
            return None;
        }
        match self.audience {
            Audience::HtCondor => htcondor_line(resource, amount),
            Audience::Slurm => Some(format!("#SBATCH {}", self.slurm_option(resource, amount)?)),
            Audience::Crab | Audience::CrabAutomatic => crab_line(resource, amount),
            Audience::WmAgent => None,
        }
    }

    /// Returns the option of `sbatch` that requests an amount.
    pub(crate) fn slurm_option(&self, resource: Resource, amount: i64) -> Option<String> {
        let option = match resource {
            Resource::Memory => self.slurm_memory_option(amount)?,
            Resource::Time => {
                let minutes = amount / 60;
                format!("--time={}:{:02}:00", minutes / 60, minutes % 60)
            }
            Resource::Cpus if self.nodes() == 1 => {
                format!("--cpus-per-task={amount}    # for threads; for MPI ranks, --ntasks={amount}")
            }
            Resource::Gpus if self.nodes() == 1 && amount > 0 => format!("--gres=gpu:{amount}"),
            _ => return None,
        };
        Some(option)
    }

    /// Requests memory with the same option that the job used, because sbatch refuses two memory options in one script.
    fn slurm_memory_option(&self, total_bytes: i64) -> Option<String> {
        let (option, units) = match self.resources.memory_per {
            Some(MemoryPer::Cpu) => ("mem-per-cpu", self.resources.cpus?),
            Some(MemoryPer::Gpu) => ("mem-per-gpu", self.resources.gpus?),
            Some(MemoryPer::Node) | None => ("mem", self.nodes()),
        };
        let mib_per_unit = ((total_bytes / MIB) as u64).div_ceil(units.max(1).into());
        Some(format!("--{option}={mib_per_unit}M"))
    }

    /// Names the options that a new line replaces, if the record does not say which of several options the job used.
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

fn describe_crab_memory_limits(cores: u32) -> String {
    let at_submission = crab_memory_limit(cores, Occasion::Submission) / MIB;
    let at_resubmission = crab_memory_limit(cores, Occasion::Resubmission) / MIB;
    if at_resubmission > at_submission {
        format!("{at_submission} MB in a new task, and {at_resubmission} MB at resubmission")
    } else {
        format!("{at_submission} MB")
    }
}

fn htcondor_line(resource: Resource, amount: i64) -> Option<String> {
    match resource {
        Resource::Memory => Some(format!("request_memory = {} MB", amount / MIB)),
        Resource::Disk => Some(format!("request_disk = {} MB", amount / MIB)),
        Resource::Cpus => Some(format!("request_cpus = {amount}")),
        Resource::Gpus => Some(format!("request_gpus = {amount}")),
        // Each pool has its own attribute for a time limit.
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
