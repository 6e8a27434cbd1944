//! Filters, and what attempts can be grouped by.

use async_graphql::{Enum, InputObject};
use gridscope_schema::field::Field;
use gridscope_service::jobs;
use gridscope_store::query::Filter;

use crate::scalars::{Retries, State, Time, convert};

/// Every part that is given must hold. A list matches any of its values, and one value can stand for a list.
#[derive(InputObject, Default)]
pub struct JobFilter {
    /// A task's full name.
    task: Option<Vec<String>>,
    /// A task's id.
    task_id: Option<Vec<String>>,
    /// The CRAB id, else the DAG node, else the scheduler id.
    job: Option<Vec<String>>,
    /// A job's id.
    job_id: Option<Vec<String>>,
    /// Such as `12.0`.
    scheduler_id: Option<Vec<String>>,
    /// An account, without its domain.
    user: Option<Vec<String>>,
    /// An accounting group.
    group: Option<Vec<String>>,
    /// A project.
    project: Option<Vec<String>>,
    /// A virtual organisation.
    vo: Option<Vec<String>>,
    /// The batch system's queue.
    partition: Option<Vec<String>>,
    /// Where the attempt ran.
    site: Option<Vec<String>>,
    /// A machine that the attempt ran on, alone or among others.
    host: Option<Vec<String>>,
    /// Who reported the job.
    origin: Option<Vec<String>>,
    /// The schedd's name.
    scheduler: Option<Vec<String>>,
    /// A tag of the job's: a shared one, or the caller's own.
    tag: Option<Vec<String>>,
    /// The attempt's state.
    state: Option<Vec<State>>,
    /// The application's exit code.
    exit_code: Option<Vec<i64>>,
    /// The signal that ended the program.
    signal: Option<Vec<i64>>,
    /// Only CRAB's probe jobs, or only the others.
    probe: Option<bool>,
    /// Only pilots, with all their hours, or only the others. Without it, totals count a pilot only in the hours in which
    /// no payload of its VO is on record at its site.
    pilot: Option<bool>,
    /// Only what has none of these, such as no site or no exit code.
    unknown: Option<Vec<GroupBy>>,
    /// The wall time of an attempt that has ended.
    wall_seconds: Option<Bounds>,
    /// The time that it waited to start.
    wait_seconds: Option<Bounds>,
    /// Its peak memory.
    memory_bytes: Option<Bounds>,
    /// Its CPU efficiency, as a fraction, to a thousandth.
    cpu_efficiency: Option<Bounds>,
    /// The cores that it claimed.
    cpus: Option<Bounds>,
    /// The GPUs that it claimed.
    gpus: Option<Bounds>,
    /// The machines that it claimed.
    nodes: Option<Bounds>,
    /// From its footprint: the mean of the cores that it kept busy on a node.
    busy_cpus: Option<Bounds>,
    /// Its nodes' mean load, if it had them to itself.
    load: Option<Bounds>,
    /// Its peak memory on any node, without page cache.
    measured_memory_bytes: Option<Bounds>,
    /// Its GPUs' mean utilization, in percent.
    gpu_used: Option<Bounds>,
    /// Its GPUs' mean SM activity, in percent.
    gpu_sm_active: Option<Bounds>,
    /// The peak memory of any of its GPUs.
    gpu_memory_bytes: Option<Bounds>,
    /// Its mean FLOP/s on a node.
    flops: Option<Bounds>,
    /// Its mean memory traffic on a node, in bytes a second.
    memory_bandwidth: Option<Bounds>,
    /// Its energy.
    energy_joules: Option<Bounds>,
    /// Only what was on a machine at this time, or was when its scheduler was last heard from.
    running_at: Option<Time>,
    /// Only what waited to start at this time, held or not.
    waiting_at: Option<Time>,
    /// Only what ended at or after this time.
    ended_since: Option<Time>,
    /// Only what ended before this time.
    ended_until: Option<Time>,
    /// Leaves out what was over before this time.
    since: Option<Time>,
    /// Leaves out what began at or after this time.
    until: Option<Time>,
}

impl JobFilter {
    pub fn attempts(self, retries: Retries) -> Filter {
        jobs::JobFilter::from(self).attempts(retries.into())
    }
}

impl From<JobFilter> for jobs::JobFilter {
    fn from(filter: JobFilter) -> Self {
        let bounds = [
            (Measure::WallSeconds, filter.wall_seconds),
            (Measure::WaitSeconds, filter.wait_seconds),
            (Measure::MemoryBytes, filter.memory_bytes),
            (Measure::CpuEfficiency, filter.cpu_efficiency),
            (Measure::Cpus, filter.cpus),
            (Measure::Gpus, filter.gpus),
            (Measure::Nodes, filter.nodes),
            (Measure::BusyCpus, filter.busy_cpus),
            (Measure::Load, filter.load),
            (Measure::MeasuredMemoryBytes, filter.measured_memory_bytes),
            (Measure::GpuUsed, filter.gpu_used),
            (Measure::GpuSmActive, filter.gpu_sm_active),
            (Measure::GpuMemoryBytes, filter.gpu_memory_bytes),
            (Measure::Flops, filter.flops),
            (Measure::MemoryBandwidth, filter.memory_bandwidth),
            (Measure::EnergyJoules, filter.energy_joules),
        ];
        let bounds = bounds.into_iter().filter_map(|(measure, bounds)| {
            let Bounds { min, max } = bounds?;
            Some(jobs::Bounds { field: measure.into(), min, max })
        });
        jobs::JobFilter {
            task: filter.task,
            task_id: filter.task_id,
            job: filter.job,
            job_id: filter.job_id,
            scheduler_id: filter.scheduler_id,
            user: filter.user,
            group: filter.group,
            project: filter.project,
            vo: filter.vo,
            partition: filter.partition,
            site: filter.site,
            host: filter.host,
            origin: filter.origin,
            scheduler: filter.scheduler,
            tag: filter.tag,
            exit_code: filter.exit_code,
            signal: filter.signal,
            probe: filter.probe,
            pilot: filter.pilot,
            state: filter.state.map(convert),
            unknown: filter.unknown.map(convert),
            bounds: bounds.collect(),
            running_at: filter.running_at.map(Time::seconds),
            waiting_at: filter.waiting_at.map(Time::seconds),
            ended_since: filter.ended_since.map(Time::seconds),
            ended_until: filter.ended_until.map(Time::seconds),
            since: filter.since.map(Time::seconds),
            until: filter.until.map(Time::seconds),
        }
    }
}

/// Both ends are included. What lacks the figure is left out.
#[derive(InputObject, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The least.
    min: Option<f64>,
    /// The most.
    max: Option<f64>,
}

/// A figure of an attempt.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum Measure {
    /// The wall time of an attempt that has ended.
    WallSeconds,
    /// The time that it waited to start.
    WaitSeconds,
    /// Its peak memory.
    MemoryBytes,
    /// Its CPU efficiency, as a fraction.
    CpuEfficiency,
    /// The cores that it claimed.
    Cpus,
    /// The GPUs that it claimed.
    Gpus,
    /// The machines that it claimed.
    Nodes,
    /// From its footprint: the mean of the cores that it kept busy on a node.
    BusyCpus,
    /// Its nodes' mean load, if it had them to itself.
    Load,
    /// Its peak memory on any node, without page cache.
    MeasuredMemoryBytes,
    /// Its GPUs' mean utilization, in percent.
    GpuUsed,
    /// Its GPUs' mean SM activity, in percent.
    GpuSmActive,
    /// The peak memory of any of its GPUs.
    GpuMemoryBytes,
    /// Its mean FLOP/s on a node.
    Flops,
    /// Its mean memory traffic on a node, in bytes a second.
    MemoryBandwidth,
    /// Its energy.
    EnergyJoules,
}

impl From<Measure> for Field {
    fn from(measure: Measure) -> Field {
        match measure {
            Measure::WallSeconds => Field::WallSeconds,
            Measure::WaitSeconds => Field::WaitSeconds,
            Measure::MemoryBytes => Field::MemoryBytes,
            Measure::CpuEfficiency => Field::EfficiencyPermille,
            Measure::Cpus => Field::Cpus,
            Measure::Gpus => Field::Gpus,
            Measure::Nodes => Field::Nodes,
            Measure::BusyCpus => Field::BusyCpus,
            Measure::Load => Field::Load,
            Measure::MeasuredMemoryBytes => Field::MeasuredMemoryBytes,
            Measure::GpuUsed => Field::GpuUsed,
            Measure::GpuSmActive => Field::GpuSmActive,
            Measure::GpuMemoryBytes => Field::GpuMemoryBytes,
            Measure::Flops => Field::Flops,
            Measure::MemoryBandwidth => Field::MemoryBandwidth,
            Measure::EnergyJoules => Field::EnergyJoules,
        }
    }
}

/// Picks holds by their cause.
#[derive(InputObject, Clone, Default)]
pub struct HoldFilter {
    /// HTCondor's `HoldReasonCode`.
    code: Option<Vec<i64>>,
    /// HTCondor's `HoldReasonSubCode`.
    subcode: Option<Vec<i64>>,
    /// Only holds that still last, or only those that are over.
    active: Option<bool>,
}

impl HoldFilter {
    pub fn holds(self, jobs: JobFilter) -> Filter {
        jobs::HoldFilter { code: self.code, subcode: self.subcode, is_active: self.active }.holds(&jobs.into())
    }
}

/// What attempts, holds and usage can be grouped by.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum GroupBy {
    /// The task's name.
    Task,
    /// The task's id.
    TaskId,
    /// The account. Accounts of one name at several origins are added up unless `origin` is given too.
    User,
    /// The accounting group.
    Group,
    /// The project.
    Project,
    /// The virtual organisation.
    Vo,
    /// The batch system's queue.
    Partition,
    /// The site.
    Site,
    /// The machine.
    Host,
    /// Who reported it.
    Origin,
    /// The schedd.
    Scheduler,
    /// The attempt's state.
    State,
    /// The exit code.
    ExitCode,
    /// The signal.
    Signal,
    /// The retry number.
    Retry,
    /// A hold's code.
    Code,
    /// A hold's subcode.
    Subcode,
}

impl From<GroupBy> for Field {
    fn from(key: GroupBy) -> Field {
        match key {
            GroupBy::Task => Field::Task,
            GroupBy::TaskId => Field::TaskId,
            GroupBy::User => Field::User,
            GroupBy::Group => Field::Group,
            GroupBy::Project => Field::Project,
            GroupBy::Vo => Field::Vo,
            GroupBy::Partition => Field::Partition,
            GroupBy::Site => Field::Site,
            GroupBy::Host => Field::Host,
            GroupBy::Origin => Field::Origin,
            GroupBy::Scheduler => Field::Scheduler,
            GroupBy::State => Field::State,
            GroupBy::ExitCode => Field::ExitCode,
            GroupBy::Signal => Field::Signal,
            GroupBy::Retry => Field::Retry,
            GroupBy::Code => Field::HoldCode,
            GroupBy::Subcode => Field::HoldSubcode,
        }
    }
}
