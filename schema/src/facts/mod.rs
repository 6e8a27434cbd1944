//! Facts: what an agent has seen of one job, in terms that fit any scheduler.
//!
//! These types are stored as MessagePack by position, and exported as JSON by name. To keep old data readable:
//!
//! - add a field only at the end of its struct, with `#[serde(default)]`;
//! - keep the serialised name of each field and variant, with `#[serde(rename)]` if the Rust name changes.

mod description;
mod error;
mod footprint;
mod run;
mod status;
mod workflow;

use serde::{Deserialize, Serialize};

pub use self::description::{CrabDag, Description, Log, MemoryPer, Resources, Role, TaskKind};
pub use self::error::{ErrorClass, ErrorSignature, ErrorText, RunError};
pub use self::footprint::{Footprint, FootprintMetric, HashableFloat, ProcessUsage};
pub use self::run::{
    Accounting, Checkpoints, EarlierRuns, Exit, GpuUsage, GrantedResources, HostAllocation, Placement, RunOutcome,
    RunUsage, Site, Step,
};
pub use self::status::{HoldOnset, HoldRelease, ManagerVerdict, Phase, Plan, Status, StopCause};
pub use self::workflow::{FailedScript, FirstJob, Link, LinkedTask, ScriptStage, Workflow, WorkflowTool};
use crate::UnixSeconds;
use crate::merge::{FieldGroup, Merge, MergeMap};

/// The key of a run that is known to have happened, but at an unknown time.
pub const UNKNOWN_START: UnixSeconds = 0;
/// The user of a job from saved output that names no user.
pub const UNKNOWN_USER: &str = "(unknown)";

/// Declares a struct, and implements [`Merge`] for it field by field.
macro_rules! mergeable_struct {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Merge for $name {
            fn merge(&mut self, other: Self) {
                $(self.$field.merge(other.$field);)*
            }
        }
    };
}

/// Some of the facts about one job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobFacts {
    pub key: JobKey,
    pub submissions: Submissions,
}

/// Identifies a job within an origin. The key includes the owner, so nobody can join another person's task by
/// copying its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    /// The account that the scheduler authenticated.
    pub owner: String,
    pub task: String,
    pub job: String,
}

pub type Submissions = MergeMap<SubmissionKey, Submission>;

/// Identifies one scheduler job among the submissions of a job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SubmissionKey {
    /// The time of submission. If that is unknown, a negative number that tells apart scheduler jobs with the same id.
    pub submitted: UnixSeconds,
    pub scheduler: String,
    pub scheduler_id: String,
}

mergeable_struct! {
    /// One scheduler job. A job that a workflow manager retries has several submissions.
    pub struct Submission {
        pub description: FieldGroup<Description>,
        pub status: FieldGroup<Status>,
        /// Only a manager has a plan.
        pub plan: FieldGroup<Plan>,
        /// The runs, keyed by start time or by [`UNKNOWN_START`].
        pub runs: MergeMap<UnixSeconds, Run>,
        /// The holds, keyed by the scheduler's count of holds. If there is no count, the key is a negative hash of the
        /// cause.
        pub holds: MergeMap<i64, HoldFacts>,
        /// When the job's task was submitted. The gateway sets this only if an earlier task had the same cluster id.
        #[serde(default)]
        pub generation: FieldGroup<UnixSeconds>,
        /// The scheduler ids of the jobs or arrays that this job waited for. Slurm forgets a dependency once it is met.
        #[serde(default)]
        pub dependencies: FieldGroup<Vec<String>>,
        #[serde(default)]
        pub failed_script: FieldGroup<FailedScript>,
        /// Only the gateway sets the link.
        #[serde(default)]
        pub link: FieldGroup<Link>,
        /// The output files that Slurm itself named. They replace the description's, which may be a guess.
        #[serde(default)]
        pub reported_logs: FieldGroup<Vec<Log>>,
    }
}

mergeable_struct! {
    /// One period on a machine, whether or not the program started.
    pub struct Run {
        #[serde(rename = "place")]
        pub placement: FieldGroup<Placement>,
        pub request: FieldGroup<Resources>,
        pub usage: FieldGroup<RunUsage>,
        pub outcome: FieldGroup<RunOutcome>,
        #[serde(rename = "shares")]
        pub host_allocations: FieldGroup<Vec<HostAllocation>>,
        #[serde(rename = "accounts")]
        pub accounting: FieldGroup<Accounting>,
        /// The gateway computes the footprint. Its version is the time of computation, so the newest footprint wins.
        pub footprint: FieldGroup<Footprint>,
        /// The batch script, if the site allows sending it. The script is not indexed.
        pub script: FieldGroup<String>,
        /// The resources of the slot, which can be more than `request`.
        #[serde(default)]
        pub granted: FieldGroup<GrantedResources>,
        #[serde(default)]
        pub checkpoints: FieldGroup<Checkpoints>,
        /// The latest time at which the scheduler is known to have been in contact with the run.
        #[serde(default)]
        pub last_contact: FieldGroup<UnixSeconds>,
        #[serde(default)]
        pub gpu_usage: FieldGroup<GpuUsage>,
        /// The error in the run's files, if the site allows sending it.
        #[serde(default)]
        pub error: FieldGroup<RunError>,
    }
}

mergeable_struct! {
    /// The facts about one hold.
    pub struct HoldFacts {
        pub onset: FieldGroup<HoldOnset>,
        pub release: FieldGroup<HoldRelease>,
    }
}
