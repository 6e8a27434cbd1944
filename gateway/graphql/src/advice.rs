//! What a task should request.

use async_graphql::{Enum, SimpleObject};
use gridscope_insight::sizing::Suggestion;

/// A resource that a job requests.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::batch::Resource", rename_items = "camelCase")]
pub enum Resource {
    /// CPU cores. An amount is a number of cores.
    Cpus,
    /// GPUs. An amount is a number of GPUs.
    Gpus,
    /// Memory. An amount is in bytes.
    Memory,
    /// Disk space. An amount is in bytes.
    Disk,
    /// The time limit. An amount is in seconds.
    Time,
}

/// A suggestion for how much of one resource a task should request.
#[derive(SimpleObject)]
pub struct Advice {
    /// The resource that the advice is about. The resource sets the unit of `requested` and `suggested`.
    resource: Resource,
    /// The amount that the task's latest job requests, in cores, GPUs, bytes or seconds. Null if the request is
    /// unknown.
    requested: Option<f64>,
    /// The amount to request, in cores, GPUs, bytes or seconds. Equal to `requested` if more would not help, as when
    /// jobs hang or leak memory, or if no more is available.
    suggested: f64,
    /// Whether `suggested` is only a lower bound, because it comes from a job that was killed at its limit.
    lower_bound: bool,
    /// The advice as a sentence, such as "Ask for at least 2.5 GiB of memory, not 2 GiB."
    text: String,
    /// The evidence for the suggested amount, in sentences.
    grounds: String,
    /// A sentence that says what the change would have saved. Null if there is no saving to report.
    saving: Option<String>,
    /// The core-hours that the change would have saved: for an increase the time lost to kills, and for a decrease the
    /// time that was claimed and not used. Null if no core time is saved.
    saved_core_hours: Option<f64>,
    /// The GPU-hours that were claimed and not used, which the change would have saved. Null if no GPU time is saved.
    saved_gpu_hours: Option<f64>,
    /// The memory that was claimed and not used, which the change would have saved, in GiB-hours. Null if no memory is
    /// saved.
    saved_gib_hours: Option<f64>,
    /// The line to put in the submit file, the CRAB configuration or the batch script. Null if there is no line to
    /// suggest.
    line: Option<String>,
}

impl From<Suggestion> for Advice {
    fn from(suggestion: Suggestion) -> Advice {
        Advice {
            text: suggestion.text(),
            saving: suggestion.saving(),
            resource: suggestion.resource.into(),
            requested: suggestion.requested.map(|amount| amount as f64),
            suggested: suggestion.suggested as f64,
            lower_bound: suggestion.is_lower_bound,
            grounds: suggestion.rationale,
            saved_core_hours: suggestion.saved_core_hours,
            saved_gpu_hours: suggestion.saved_gpu_hours,
            saved_gib_hours: suggestion.saved_gib_hours,
            line: suggestion.line,
        }
    }
}
