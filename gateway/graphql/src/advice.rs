//! What a task should request.

use async_graphql::{Enum, SimpleObject};
use gridscope_insight::sizing::Suggestion;

/// Something that a job asks for.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "gridscope_schema::batch::Resource", rename_items = "camelCase")]
pub enum Resource {
    /// In cores.
    Cpus,
    /// In GPUs.
    Gpus,
    /// In bytes.
    Memory,
    /// In bytes.
    Disk,
    /// In seconds.
    Time,
}

/// What a task should ask for instead.
#[derive(SimpleObject)]
pub struct Advice {
    /// What it is about.
    resource: Resource,
    /// What its latest job asks for.
    requested: Option<f64>,
    /// What to ask for. It is the same as `requested` where jobs hang or leak, so that more would not help.
    suggested: f64,
    /// A job was killed, so it may need more still.
    lower_bound: bool,
    /// The advice in a sentence.
    text: String,
    /// What it rests on.
    grounds: String,
    /// What it would save, in a sentence.
    saving: Option<String>,
    /// Lost to kills, or claimed and not used.
    saved_core_hours: Option<f64>,
    /// Claimed and not used.
    saved_gpu_hours: Option<f64>,
    /// Of memory that was claimed and not used.
    saved_gib_hours: Option<f64>,
    /// For the submit file, the CRAB configuration or the batch script.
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
