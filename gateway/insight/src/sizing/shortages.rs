//! Collects the signs that a task has requested too little.

use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::batch::Resource;

use crate::finding::Finding;

/// A run that was killed for using more than it had requested.
#[derive(Clone, Copy, Debug)]
pub struct Overrun {
    pub resource: Resource,
    /// The highest amount that the run is known to have needed.
    pub reached: i64,
    /// The core time that was lost, which excludes work that a checkpoint saved.
    pub lost_core_seconds: i64,
    /// Whether the job is still in the state that the kill left it in.
    pub is_current: bool,
    /// Whether only a step was killed, and the job counts as a success.
    pub has_succeeded: bool,
}

impl Overrun {
    fn of(attempt: &Attempt, finding: &Finding) -> Option<Overrun> {
        let resource = finding.exceeded_resource?;
        let request = attempt.request;
        let reached = match resource {
            Resource::Memory => attempt.memory_bytes.max(request.memory_bytes)?,
            Resource::Disk => attempt.disk_bytes.max(request.disk_bytes)?,
            Resource::Time => attempt.run.map(|run| run.seconds).max(request.wall_seconds)?,
            Resource::Cpus | Resource::Gpus => return None,
        };
        if reached <= 0 {
            return None;
        }
        let lost_seconds = attempt.wall_seconds().unwrap_or(0) - attempt.checkpointed_seconds.unwrap_or(0);
        let lost_core_seconds = lost_seconds.max(0).saturating_mul(request.cpus.unwrap_or(0).into());
        let has_succeeded = attempt.state == State::Succeeded;
        Some(Overrun { resource, reached, lost_core_seconds, is_current: finding.is_current, has_succeeded })
    }
}

/// The signs that a task has requested too little.
#[derive(Clone, Debug, Default)]
pub struct Shortages {
    pub overruns: Vec<Overrun>,
    /// The resources that some job ran out of, or may have. A smaller request is never suggested for these resources.
    pub(super) scarce_resources: Vec<Resource>,
}

impl Shortages {
    pub(crate) fn add(&mut self, attempt: &Attempt, finding: &Finding) {
        if let Some(overrun) = Overrun::of(attempt, finding) {
            self.overruns.push(overrun);
        }
        if let Some(resource) = finding.scarce_resource()
            && !self.scarce_resources.contains(&resource)
        {
            self.scarce_resources.push(resource);
        }
    }
}
