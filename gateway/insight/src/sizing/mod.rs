//! What a task should ask for, from all its attempts. One that was killed shows only the least that it needs.

mod request;
mod task;
#[cfg(test)]
mod tests;

use gridscope_runtime::format;
use gridscope_runtime::format::{count, counted, quantity};
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::Resource;
use gridscope_schema::facts::Resources;

pub(crate) use self::request::Occasion;
pub use self::request::Request;
pub use self::task::suggestions;
use crate::Finding;

const MIB: i64 = 1 << 20;

/// A run that was stopped for using more than it had asked for.
#[derive(Clone, Copy, Debug)]
pub struct Overrun {
    pub resource: Resource,
    /// The most that it is known to have needed.
    pub reached: i64,
    pub core_seconds: i64,
    pub is_current: bool,
}

impl Overrun {
    fn of(attempt: &Attempt, finding: &Finding) -> Option<Overrun> {
        let (resource, request) = (finding.resource?, attempt.request);
        let reached = match resource {
            Resource::Memory => attempt.memory_bytes.max(request.memory_bytes),
            Resource::Disk => attempt.disk_bytes.max(request.disk_bytes),
            Resource::Time => attempt.run.map(|run| run.seconds).max(request.wall_seconds),
            Resource::Cpus | Resource::Gpus => None,
        };
        let seconds = attempt.wall_seconds().unwrap_or(0) - attempt.checkpointed_seconds.unwrap_or(0);
        let core_seconds = seconds.max(0).saturating_mul(request.cpus.unwrap_or(0).into());
        Some(Overrun { resource, reached: reached.filter(|it| *it > 0)?, core_seconds, is_current: finding.is_current })
    }
}

/// The signs that a task has asked for too little.
#[derive(Clone, Debug, Default)]
pub struct Shortages {
    pub overruns: Vec<Overrun>,
    /// What any of its jobs has run out of, or may have. Less of these is never advised.
    resources: Vec<Resource>,
}

impl Shortages {
    pub(crate) fn add(&mut self, attempt: &Attempt, finding: &Finding) {
        self.overruns.extend(Overrun::of(attempt, finding));
        let resource = finding.resource.or(finding.may_lack);
        self.resources.extend(resource.filter(|resource| !self.resources.contains(resource)));
    }
}

/// How much of their cores or GPUs some attempts kept busy.
#[derive(Clone, Copy, Debug)]
pub struct Use {
    /// The 95th percentile.
    pub share: f64,
    /// How many attempts were measured.
    pub attempts: u64,
}

/// Attempts with one request and one state.
#[derive(Clone, Debug, Default)]
pub struct Lot {
    pub request: Resources,
    pub state: State,
    pub count: u64,
    pub last_queued: i64,
    pub wall_seconds: f64,
    /// For running attempts, so far.
    pub longest_seconds: Option<i64>,
    pub most_memory: Option<i64>,
    /// How many of them have a figure for memory.
    pub with_memory: u64,
    pub cpu_use: Option<Use>,
    pub gpu_use: Option<Use>,
    /// Their CPU time and memory are lower bounds, or cannot be right.
    pub is_incomplete: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Suggestion {
    pub resource: Resource,
    pub requested: Option<i64>,
    pub suggested: i64,
    /// A job was killed, so it may need more still.
    pub is_lower_bound: bool,
    pub grounds: String,
    pub saved_core_hours: Option<f64>,
    pub saved_gpu_hours: Option<f64>,
    pub saved_gib_hours: Option<f64>,
    /// For the submit file, the CRAB configuration or the batch script.
    pub line: Option<String>,
}

pub fn amount(resource: Resource, amount: i64) -> String {
    match resource {
        Resource::Memory | Resource::Disk => format::bytes(amount as f64),
        Resource::Time => format::duration(amount),
        Resource::Cpus => counted(amount as u64, "core"),
        Resource::Gpus => counted(amount as u64, "GPU"),
    }
}

/// With room to spare, and round.
pub(crate) fn with_margin(resource: Resource, needed: i64, was_killed: bool) -> i64 {
    let (percent, step): (u64, u64) = match resource {
        Resource::Time => (150, if needed < 7200 { 300 } else { 1800 }),
        _ => (if was_killed { 125 } else { 120 }, 128 << 20),
    };
    ((needed.clamp(1, 1 << 55) as u64 * percent).div_ceil(100).next_multiple_of(step)) as i64
}

impl Suggestion {
    /// Jobs were killed, and more would not help them or cannot be had.
    pub fn keeps_request(&self) -> bool {
        self.requested == Some(self.suggested)
    }

    /// `Ask for at least 2.5 GiB of memory, not 2 GiB.`
    pub fn text(&self) -> String {
        let of = match self.resource {
            Resource::Memory => " of memory",
            Resource::Disk => " of disk",
            Resource::Time => " of time",
            Resource::Cpus | Resource::Gpus => "",
        };
        if self.keeps_request() {
            return format!("Do not ask for more than {}{of}.", amount(self.resource, self.suggested));
        }
        let before = self.requested.map(|it| format!(", not {}", amount(self.resource, it))).unwrap_or_default();
        format!(
            "Ask for {}{}{of}{before}.",
            if self.is_lower_bound { "at least " } else { "" },
            amount(self.resource, self.suggested)
        )
    }

    /// In a sentence.
    pub fn saving(&self) -> Option<String> {
        let hours = |hours: f64| if hours < 100.0 { quantity(hours, "") } else { count(hours.round() as u64) };
        Some(match (self.saved_core_hours, self.saved_gpu_hours, self.saved_gib_hours) {
            (Some(lost), ..) if self.requested < Some(self.suggested) => {
                format!("The killed attempts lost {} core-hours.", hours(lost))
            }
            (Some(cores), ..) => format!("That would have saved {} core-hours.", hours(cores)),
            (_, Some(gpus), _) => format!("That would have saved up to {} GPU-hours.", hours(gpus)),
            (.., Some(memory)) => format!("That would have left {} GiB-hours of memory to others.", hours(memory)),
            _ if self.resource == Resource::Time && self.requested > Some(self.suggested) => {
                "A job with a shorter limit often starts sooner.".into()
            }
            _ => return None,
        })
    }
}
