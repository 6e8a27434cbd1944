//! Explains why jobs failed, are held or are waiting, what they waste, and what to change.
//!
//! Everything here is a pure function of records. The gateway fetches the records and passes them in.

pub mod binning;
pub mod budgets;
mod cause;
pub mod coverage;
mod diagnosis;
pub mod downsampling;
mod finding;
pub mod forecast;
pub mod health;
pub mod incidents;
pub mod job_metrics;
pub mod phases;
pub mod pledges;
mod progress;
pub mod queue;
pub mod rate;
mod remedy;
pub mod rules;
mod script;
pub mod sizing;
mod time;
pub mod timeline;
pub mod verdict;
mod waiting;
pub mod waste;

pub use self::cause::{AffectedJob, Cause, CauseError, ErrorSource, Remedy, describe_error};
pub use self::diagnosis::{Anomaly, Diagnosis, Evidence, UsageFindings};
pub use self::finding::{Finding, FindingKind, describe_blame, exit_meaning, outcome_meaning};
pub use self::progress::{StateCounts, TaskProgress};
pub use self::remedy::{SuccessfulSubmission, TaskContext};
pub use self::script::script;
pub use self::time::format_utc;
pub use self::waiting::MatchVerdicts;
