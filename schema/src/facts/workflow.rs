//! How a job is related to a workflow tool and to other jobs.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::Exit;

/// A job's place in a run of a workflow tool.
///
/// An agent reports only what other facts do not show, such as a rule in a Slurm job's comment. The derivation
/// recognises the rest from the job's name and paths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workflow {
    pub tool: WorkflowTool,
    /// A hash that all jobs of one run share, and no other run has.
    pub run: Option<u64>,
    /// The Snakemake rule, the Nextflow process or the Parsl executor.
    pub step: Option<String>,
    /// A hash that the tool's retries of one piece of work share, and no other job of the run has.
    pub unit: Option<u64>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum WorkflowTool {
    Snakemake,
    Nextflow,
    Parsl,
    Submitit,
    Dask,
}

impl WorkflowTool {
    /// Whether the tool's jobs are workers, which run until their client cancels them.
    pub fn has_workers(self) -> bool {
        matches!(self, WorkflowTool::Parsl | WorkflowTool::Dask)
    }

    pub fn title(self) -> &'static str {
        match self {
            WorkflowTool::Snakemake => "Snakemake",
            WorkflowTool::Nextflow => "Nextflow",
            WorkflowTool::Parsl => "Parsl",
            WorkflowTool::Submitit => "submitit",
            WorkflowTool::Dask => "Dask",
        }
    }
}

/// A DAG node's PRE or POST script that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FailedScript {
    pub stage: ScriptStage,
    pub exit: Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ScriptStage {
    Pre,
    Post,
}

/// Joins a job to jobs in other documents that tried the same work: a rescue DAG's node, a workflow tool's retry, or a
/// resubmission. The gateway computes links. The default value joins nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Link {
    /// The task of the first try, if this job would otherwise be in another task.
    pub task: Option<LinkedTask>,
    /// The first try. All tries have this, including the first.
    pub first_job: Option<FirstJob>,
    /// The number of attempts of the earlier tries.
    pub earlier_attempts: u32,
    /// Whether there is a later try.
    pub is_superseded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkedTask {
    pub id: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FirstJob {
    pub id: String,
    /// See [`Attempt::submission_id`](crate::attempt::Attempt::submission_id).
    pub submission_id: String,
}
