//! A Slurm job's steps, and its resources on each node.

use async_graphql::SimpleObject;
use gridscope_schema::facts;
use gridscope_schema::facts::Exit;

use crate::scalars::Time;

/// A step of a Slurm job: one `srun`, or the batch script.
#[derive(SimpleObject)]
pub struct Step {
    /// The step's id within its job, such as `batch` or `0`.
    id: String,
    /// The step's name, which by default is the name of its program. Null if unknown.
    name: Option<String>,
    /// Slurm's name for the step's state. Slurm also shows a step as cancelled when Slurm ends the step's job. Null if
    /// unknown.
    state: Option<String>,
    /// The step's exit code. Null unless the step exited by itself.
    exit_code: Option<i64>,
    /// The number of the signal that killed the step. Null unless a signal killed the step.
    signal: Option<i64>,
    /// The time at which the step started. Null if unknown.
    started: Option<Time>,
    /// How long the step ran, in seconds. Null if unknown.
    wall_seconds: Option<i64>,
    /// The step's user and system CPU time, in seconds. Null if unknown.
    cpu_seconds: Option<f64>,
    /// The sum of the peak memory of the step's Slurm tasks, in bytes. Where Slurm has no sum, the largest task's peak.
    /// Null if unknown.
    memory_bytes: Option<f64>,
}

impl From<&facts::Step> for Step {
    fn from(step: &facts::Step) -> Step {
        Step {
            id: step.id.clone(),
            name: step.name.clone(),
            state: step.state.clone(),
            exit_code: if let Some(Exit::Code(code)) = step.exit { Some(code) } else { None },
            signal: if let Some(Exit::Signal(signal)) = step.exit { Some(signal) } else { None },
            started: step.started.map(Time),
            wall_seconds: step.wall_seconds,
            cpu_seconds: step.cpu_millis.map(|millis| millis as f64 / 1000.0),
            memory_bytes: step.memory_bytes.map(|bytes| bytes as f64),
        }
    }
}

/// The resources that a Slurm job has on each node of a set of nodes.
#[derive(SimpleObject)]
pub struct Share {
    /// The nodes, as a host list such as `n[01-04]`.
    hosts: String,
    /// The number of CPUs that the job has on each of the nodes. Null if unknown.
    cpus: Option<u32>,
    /// The memory that the job has on each of the nodes, in bytes. Null if unknown.
    memory_bytes: Option<f64>,
    /// The indexes of the GPUs that the job has on each of the nodes.
    gpus: Vec<u32>,
}

impl From<&facts::HostAllocation> for Share {
    fn from(allocation: &facts::HostAllocation) -> Share {
        Share {
            hosts: allocation.hosts.clone(),
            cpus: allocation.cpus,
            memory_bytes: allocation.memory_bytes.map(|bytes| bytes as f64),
            gpus: allocation.gpus.clone(),
        }
    }
}
