//! The changes that would get a cause's jobs through, from which its remedies are written.

use gridscope_schema::attempt::State;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Audience;

use super::TaskContext;
use super::exclusions::Exclusions;
use super::increase::RequestIncrease;
use super::quoting::is_safe_to_paste;
use super::settings;
use crate::cause::Cause;
use crate::finding::FindingKind;
use crate::sizing::{Occasion, ResourceRequest, Suggestion};
use crate::verdict::TaskVerdicts;

/// HTCondor's hold code for a job that exceeded `allowed_job_duration`.
const JOB_DURATION_EXCEEDED: i64 = 46;
/// HTCondor's hold code for a job that exceeded `allowed_execute_duration`.
const EXECUTE_DURATION_EXCEEDED: i64 = 47;

pub(super) struct Plan<'a> {
    pub cause: &'a Cause,
    pub task: &'a TaskContext,
    /// The request of the example's job.
    pub request: ResourceRequest,
    pub exclusions: Exclusions<'a>,
    pub increase: Option<RequestIncrease>,
}

/// The names of an HTCondor time limit.
struct TimeLimit {
    submit_command: &'static str,
    attribute: &'static str,
}

impl<'a> Plan<'a> {
    pub fn new(
        cause: &'a Cause,
        verdicts: &'a TaskVerdicts,
        suggestions: &[Suggestion],
        task: &'a TaskContext,
    ) -> Self {
        let request = cause.request();
        let verdict = cause.verdict.as_ref();
        let has_failing_location = verdict.is_some_and(|verdict| verdict.location.is_some() && !verdict.has_recovered);
        let exclusions =
            if has_failing_location { Exclusions::new(verdicts, request.audience) } else { Exclusions::default() };
        // A job can succeed although one of its steps was stopped at a limit. Such a job has no verdict.
        let is_judged = verdict.is_some() || cause.attempt.state == State::Succeeded;
        let increase = RequestIncrease::for_cause(cause, suggestions).filter(|_| is_judged);
        Plan { cause, task, request, exclusions, increase }
    }

    /// Returns the resource to raise and its new amount, capped at what the scheduler accepts.
    pub fn accepted_increase(&self, occasion: Occasion) -> Option<(Resource, i64)> {
        let increase = self.increase?;
        Some((increase.resource, increase.accepted(&self.request, occasion)?))
    }

    pub fn stuck_ids(&self) -> Vec<&str> {
        self.cause.stuck_ids.iter().map(String::as_str).filter(|id| is_safe_to_paste(id)).collect()
    }

    /// Returns the time limit that held an HTCondor job, if the hold's code names the limit.
    fn exceeded_time_limit(&self) -> Option<TimeLimit> {
        let example = &self.cause.example;
        if example.kind != FindingKind::Hold || self.request.audience != Audience::HtCondor {
            return None;
        }
        match example.code? {
            JOB_DURATION_EXCEEDED => {
                Some(TimeLimit { submit_command: "allowed_job_duration", attribute: "AllowedJobDuration" })
            }
            EXECUTE_DURATION_EXCEEDED => {
                Some(TimeLimit { submit_command: "allowed_execute_duration", attribute: "AllowedExecuteDuration" })
            }
            _ => None,
        }
    }

    /// Returns the line that makes the larger request in a new submission.
    pub fn increase_line(&self) -> Option<String> {
        let (resource, amount) = self.accepted_increase(Occasion::Submission)?;
        match self.exceeded_time_limit() {
            Some(limit) if resource == Resource::Time => Some(format!("{} = {amount}", limit.submit_command)),
            _ => settings::request_line(&self.cause.attempt, resource, amount),
        }
    }

    /// Returns the assignment to a job attribute that makes the larger request, such as `RequestMemory=640`.
    pub fn increased_attribute(&self) -> Option<String> {
        let (resource, amount) = self.accepted_increase(Occasion::Resubmission)?;
        match resource {
            Resource::Time => Some(format!("{}={amount}", self.exceeded_time_limit()?.attribute)),
            _ => request_attribute(resource, amount as u64),
        }
    }
}

/// Returns the assignment to the job attribute that requests an amount. Each pool has its own attribute for time.
pub(super) fn request_attribute(resource: Resource, amount: u64) -> Option<String> {
    match resource {
        Resource::Cpus => Some(format!("RequestCpus={amount}")),
        Resource::Gpus => Some(format!("RequestGPUs={amount}")),
        Resource::Memory => Some(format!("RequestMemory={}", amount >> 20)),
        Resource::Disk => Some(format!("RequestDisk={}", amount >> 10)),
        Resource::Time => None,
    }
}
