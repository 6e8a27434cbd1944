//! How much more to request for jobs that were stopped at a limit.

use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Audience;

use crate::cause::Cause;
use crate::sizing::{self, Occasion, ResourceRequest, Suggestion};

/// A larger request for the resource that a cause's jobs ran out of.
#[derive(Clone, Copy)]
pub(super) struct RequestIncrease {
    pub resource: Resource,
    /// The amount that the jobs should get.
    needed: i64,
    /// The highest amount that a job had when it was stopped.
    reached: i64,
}

impl RequestIncrease {
    /// Returns `None` if the jobs exceeded no request, or if a larger request would not help them.
    pub fn for_cause(cause: &Cause, suggestions: &[Suggestion]) -> Option<RequestIncrease> {
        let resource = cause.example.exceeded_resource?;
        if suggestions.iter().any(|suggestion| suggestion.resource == resource && suggestion.keeps_request()) {
            return None;
        }
        let needed_by_task = suggestions
            .iter()
            .find(|suggestion| suggestion.resource == resource && suggestion.is_increase())
            .map(|suggestion| suggestion.suggested);
        let reached = cause.max_usage_at_limit.map(|usage| usage.used.max(usage.requested));
        let needed_by_cause = match reached {
            Some(reached) if cause.current_jobs > 0 => Some(sizing::with_margin_after_kill(resource, reached)),
            _ => None,
        };
        let needed = match needed_by_task {
            // The task's suggestion may already be capped at the size of the cluster's nodes.
            Some(needed) if cause.request().audience == Audience::Slurm => needed,
            _ => needed_by_task.max(needed_by_cause)?,
        };
        Some(RequestIncrease { resource, needed, reached: reached.unwrap_or(0) })
    }

    /// Returns the new amount, capped at what the scheduler accepts.
    pub fn accepted(self, request: &ResourceRequest, occasion: Occasion) -> Option<i64> {
        request.accepted_amount(self.resource, self.needed, self.reached, occasion)
    }
}
