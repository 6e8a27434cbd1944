//! Decides whose fault a task's failures and holds are. `docs/diagnosis.md` describes the method.
//!
//! An exit code only suggests who is to blame. Two controls decide: other users' jobs in the same place and hours, and
//! the task's own jobs elsewhere.
//!
//! A *case* is one failure or hold of one attempt. `TaskFailures` collects a task's cases, and groups them by their
//! codes and meaning. Each group then goes through four steps. Each step sees only the cases that have no verdict yet:
//!
//! 1. `hosts` blames broken hosts.
//! 2. `sites` blames sites that had an outage.
//! 3. `errors` blames the host or the site that the text of the jobs' error points to.
//! 4. `remaining` blames the task itself, or says that the evidence is too thin.

mod cases;
mod classifier;
mod control_group;
mod controls;
mod errors;
mod hosts;
mod place_evidence;
mod remaining;
mod signature;
mod site_statistics;
mod sites;
mod task_failures;
mod verdicts;
mod windows;

pub use self::control_group::ControlGroup;
pub use self::controls::{ControlCount, Controls};
pub use self::signature::FailureSignature;
pub use self::site_statistics::SiteStatistics;
pub use self::task_failures::{SiteFailures, TaskFailures};
pub use self::verdicts::{Confidence, Location, TaskVerdicts, Verdict};
pub use self::windows::{MAX_WINDOW_MARGIN_SECONDS, TIME_BUCKET_SECONDS, TimeWindow, time_bucket};
