//! What Slurm says of a run beyond its totals.

use async_graphql::SimpleObject;
use gridscope_schema::facts;
use gridscope_schema::facts::Exit;

use crate::scalars::Time;

/// One `srun` within a Slurm job, or its batch script.
#[derive(SimpleObject)]
pub struct Step {
    /// Such as `batch` or `0`.
    id: String,
    /// Its program, unless it was named otherwise.
    name: Option<String>,
    /// Slurm's word. It also cancels the steps of a job that it ends.
    state: Option<String>,
    /// If it ended by itself.
    exit_code: Option<i64>,
    /// If it died of one.
    signal: Option<i64>,
    /// When it started.
    started: Option<Time>,
    /// How long it ran.
    wall_seconds: Option<i64>,
    /// User and system time.
    cpu_seconds: Option<f64>,
    /// Its tasks' peaks together, or where Slurm gives only that, the largest.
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

/// What a Slurm job has on each of some nodes.
#[derive(SimpleObject)]
pub struct Share {
    /// Such as `n[01-04]`.
    hosts: String,
    /// On each.
    cpus: Option<u32>,
    /// On each.
    memory_bytes: Option<f64>,
    /// By their numbers on the node.
    gpus: Vec<u32>,
}

impl From<&facts::HostAllocation> for Share {
    fn from(share: &facts::HostAllocation) -> Share {
        Share {
            hosts: share.hosts.clone(),
            cpus: share.cpus,
            memory_bytes: share.memory_bytes.map(|it| it as f64),
            gpus: share.gpus.clone(),
        }
    }
}
