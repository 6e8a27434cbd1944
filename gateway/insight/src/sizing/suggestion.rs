//! A suggested change to one request, and its wording.

use gridscope_runtime::format::{count, quantity};
use gridscope_schema::batch::Resource;

use super::amounts::format_amount;

/// The amount of one resource that a task should request.
#[derive(Clone, Debug, PartialEq)]
pub struct Suggestion {
    pub resource: Resource,
    pub requested: Option<i64>,
    pub suggested: i64,
    /// Whether the amount comes from a job that was killed, and may therefore still be too small.
    pub is_lower_bound: bool,
    /// The sentences that explain the amount.
    pub rationale: String,
    /// For an increase, the core time lost to kills. For a decrease, the core time that was requested and not used.
    pub saved_core_hours: Option<f64>,
    pub saved_gpu_hours: Option<f64>,
    pub saved_gib_hours: Option<f64>,
    /// The line to put in the submit file, the CRAB configuration or the batch script.
    pub line: Option<String>,
    /// The number of successful jobs that the suggestion is based on.
    pub successes: u64,
    /// The reason why more memory would not help, if the killed jobs leak.
    pub leak: Option<Leak>,
}

/// What the rule for leaks says about a task's killed jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct Leak {
    pub message: String,
    pub advice: String,
}

impl Suggestion {
    /// Whether the request should stay as it is. Jobs were killed, but more would not help or is not available.
    pub fn keeps_request(&self) -> bool {
        self.requested == Some(self.suggested)
    }

    /// Whether the suggestion is above the request, or the request is unknown.
    pub(crate) fn is_increase(&self) -> bool {
        self.requested.is_none_or(|requested| requested < self.suggested)
    }

    pub(crate) fn is_decrease(&self) -> bool {
        self.requested.is_some_and(|requested| requested > self.suggested)
    }

    /// Returns the suggestion as a sentence, such as "Ask for at least 2.5 GiB of memory, not 2 GiB."
    pub fn text(&self) -> String {
        let suggested = format_amount(self.resource, self.suggested);
        let of_resource = match self.resource {
            Resource::Memory => " of memory",
            Resource::Disk => " of disk",
            Resource::Time => " of time",
            Resource::Cpus | Resource::Gpus => "",
        };
        if self.keeps_request() {
            return format!("Do not ask for more than {suggested}{of_resource}.");
        }
        let at_least = if self.is_lower_bound { "at least " } else { "" };
        let contrast = match self.requested {
            Some(requested) => format!(", not {}", format_amount(self.resource, requested)),
            None => String::new(),
        };
        format!("Ask for {at_least}{suggested}{of_resource}{contrast}.")
    }

    /// Returns a sentence about what the change would have saved.
    pub fn saving(&self) -> Option<String> {
        if let Some(hours) = self.saved_core_hours {
            if self.is_increase() {
                Some(format!("The killed attempts lost {} core-hours.", format_hours(hours)))
            } else {
                Some(format!("That would have saved {} core-hours.", format_hours(hours)))
            }
        } else if let Some(hours) = self.saved_gpu_hours {
            Some(format!("That would have saved up to {} GPU-hours.", format_hours(hours)))
        } else if let Some(hours) = self.saved_gib_hours {
            Some(format!("That would have left {} GiB-hours of memory to others.", format_hours(hours)))
        } else if self.resource == Resource::Time && self.is_decrease() {
            Some("A job with a shorter limit often starts sooner.".into())
        } else {
            None
        }
    }
}

fn format_hours(hours: f64) -> String {
    if hours < 100.0 { quantity(hours, "") } else { count(hours.round() as u64) }
}
