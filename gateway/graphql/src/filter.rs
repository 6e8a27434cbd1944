//! Filters, and what attempts can be grouped by.

use async_graphql::{Enum, InputObject};
use gridscope_schema::field::Field;
use gridscope_service::jobs;
use gridscope_store::query::Filter;
use jiff::tz::TimeZone;

use crate::scalars::{LocalTime, Retries, State, convert};

/// Selects attempts. An attempt must match every field that is given. A list matches any of its values, and a single
/// value can be given in place of a list.
#[derive(InputObject, Default)]
pub struct JobFilter {
    /// Matches the full name of the attempt's task.
    task: Option<Vec<String>>,
    /// Matches the id of the attempt's task.
    task_id: Option<Vec<String>>,
    /// Matches the job's name within its task: the CRAB id, or else the DAG node, or else the scheduler id.
    job: Option<Vec<String>>,
    /// Matches gridscope's id for the job.
    job_id: Option<Vec<String>>,
    /// Matches the id of the job's first submission. A job that was submitted again, as by a rescue DAG, keeps this id.
    work_id: Option<Vec<String>>,
    /// Matches the scheduler's id for the job, such as `12.0` or `1015_3`.
    scheduler_id: Option<Vec<String>>,
    /// Matches the account that owns the job, without its domain.
    user: Option<Vec<String>>,
    /// Matches the job's accounting group.
    group: Option<Vec<String>>,
    /// Matches the job's project.
    project: Option<Vec<String>>,
    /// Matches the virtual organisation of the job's proxy.
    vo: Option<Vec<String>>,
    /// Matches the job's queue in the batch system, such as its Slurm partition.
    partition: Option<Vec<String>>,
    /// Matches the job's quality of service in Slurm.
    qos: Option<Vec<String>>,
    /// Matches the application that was recognised for the attempt, such as `GROMACS`.
    application: Option<Vec<String>>,
    /// Matches the job's whole name, and in HTCondor also its batch name. `*` stands for any text, and `?` for any
    /// character. Case matters.
    job_name: Option<Vec<String>>,
    /// Matches the site where the attempt ran.
    site: Option<Vec<String>>,
    /// Matches any of the machines on which the attempt ran.
    host: Option<Vec<String>>,
    /// Matches the origin that reported the job.
    origin: Option<Vec<String>>,
    /// Matches the name of the job's schedd or Slurm cluster.
    scheduler: Option<Vec<String>>,
    /// Matches any tag on the job that is shared or is the caller's own. For the tags that rules give, see `findings`.
    tag: Option<Vec<String>>,
    /// Matches the attempt's state.
    state: Option<Vec<State>>,
    /// Matches Slurm's own name for how the attempt ended, such as `TIMEOUT`, or for why it waits, such as `Priority`.
    /// If `state` is given too, an attempt must match only one of the two.
    slurm_state: Option<Vec<String>>,
    /// Matches the attempt's exit code, which is the application's full code where there is one.
    exit_code: Option<Vec<i64>>,
    /// Matches the number of the signal that killed the program.
    signal: Option<Vec<i64>>,
    /// True selects only CRAB's probe jobs, and false selects only other jobs.
    probe: Option<bool>,
    /// True selects only pilots, with all their hours, and false selects only other jobs. By default, totals count a
    /// pilot only for the hours in which no payload of its VO is on record at its site.
    pilot: Option<bool>,
    /// Selects the attempts that have no value for any of these fields, such as no site or no exit code.
    unknown: Option<Vec<GroupBy>>,
    /// Bounds on the wall time of an attempt that has ended, in seconds.
    wall_seconds: Option<Bounds>,
    /// Bounds on how long the attempt waited to start, in seconds.
    wait_seconds: Option<Bounds>,
    /// Bounds on the attempt's peak memory as its scheduler reports it, in bytes.
    memory_bytes: Option<Bounds>,
    /// Bounds on the CPU efficiency of an attempt that has ended, as a fraction. The efficiency is compared to the
    /// nearest thousandth.
    cpu_efficiency: Option<Bounds>,
    /// Bounds on the number of cores that the attempt claimed.
    cpus: Option<Bounds>,
    /// Bounds on the number of GPUs that the attempt claimed.
    gpus: Option<Bounds>,
    /// Bounds on the number of machines that the attempt claimed.
    nodes: Option<Bounds>,
    /// Bounds on the mean number of cores that the attempt kept busy on a node, from its footprint.
    busy_cpus: Option<Bounds>,
    /// Bounds on the mean load of the attempt's nodes, from its footprint. An attempt that shared its nodes has no
    /// value.
    load: Option<Bounds>,
    /// Bounds on the attempt's peak memory on any one node without page cache, in bytes, from its footprint.
    measured_memory_bytes: Option<Bounds>,
    /// Bounds on the mean utilization of the attempt's GPUs, in percent, from its footprint.
    gpu_used: Option<Bounds>,
    /// Bounds on the mean SM activity of the attempt's GPUs, in percent, from its footprint.
    gpu_sm_active: Option<Bounds>,
    /// Bounds on the peak memory use of any one of the attempt's GPUs, in bytes, from its footprint.
    gpu_memory_bytes: Option<Bounds>,
    /// Bounds on the attempt's mean FLOP/s on a node, from its footprint.
    flops: Option<Bounds>,
    /// Bounds on the attempt's mean memory traffic on a node, in bytes per second, from its footprint.
    memory_bandwidth: Option<Bounds>,
    /// Bounds on the energy that the attempt used, in joules.
    energy_joules: Option<Bounds>,
    /// Selects the attempts that were on a machine at this time. An attempt that was running when its scheduler last
    /// reported counts as still running.
    running_at: Option<LocalTime>,
    /// Selects the attempts that were waiting to start at this time, whether held or not.
    waiting_at: Option<LocalTime>,
    /// Selects the attempts that ended at or after this time.
    ended_since: Option<LocalTime>,
    /// Selects the attempts that ended before this time.
    ended_until: Option<LocalTime>,
    /// The start of a period that an attempt must overlap. Attempts that were over before this time are left out.
    since: Option<LocalTime>,
    /// The end of a period that an attempt must overlap. Attempts that began at or after this time are left out.
    until: Option<LocalTime>,
}

impl JobFilter {
    pub fn attempts(self, retries: Retries) -> Filter {
        jobs::JobFilter::from(self).attempts(retries.into())
    }

    /// Converts the filter, with `zone` as the time zone of the times that have no offset.
    pub fn in_zone(self, zone: &TimeZone) -> jobs::JobFilter {
        let filter = self;
        let seconds = |time: LocalTime| time.seconds_in(zone);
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
            work_id: filter.work_id,
            scheduler_id: filter.scheduler_id,
            user: filter.user,
            group: filter.group,
            project: filter.project,
            vo: filter.vo,
            partition: filter.partition,
            qos: filter.qos,
            application: filter.application,
            job_name: filter.job_name,
            slurm_state: filter.slurm_state,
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
            running_at: filter.running_at.map(seconds),
            waiting_at: filter.waiting_at.map(seconds),
            ended_since: filter.ended_since.map(seconds),
            ended_until: filter.ended_until.map(seconds),
            since: filter.since.map(seconds),
            until: filter.until.map(seconds),
        }
    }
}

impl From<JobFilter> for jobs::JobFilter {
    fn from(filter: JobFilter) -> Self {
        filter.in_zone(&TimeZone::UTC)
    }
}

/// A range for a numeric value, with both ends included. An attempt that lacks the value does not match.
#[derive(InputObject, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The lowest value that matches. By default there is no lower bound.
    min: Option<f64>,
    /// The highest value that matches. By default there is no upper bound.
    max: Option<f64>,
}

/// A numeric value of an attempt, for a histogram.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum Measure {
    /// The wall time of an attempt that has ended, in seconds.
    WallSeconds,
    /// How long the attempt waited to start, in seconds.
    WaitSeconds,
    /// The attempt's peak memory as its scheduler reports it, in bytes.
    MemoryBytes,
    /// The CPU time of an attempt that has ended, divided by its claimed core time, as a fraction.
    CpuEfficiency,
    /// The number of cores that the attempt claimed.
    Cpus,
    /// The number of GPUs that the attempt claimed.
    Gpus,
    /// The number of machines that the attempt claimed.
    Nodes,
    /// The mean number of cores that the attempt kept busy on a node, from its footprint.
    BusyCpus,
    /// The mean load of the attempt's nodes, from its footprint. An attempt that shared its nodes has no value.
    Load,
    /// The attempt's peak memory on any one node without page cache, in bytes, from its footprint.
    MeasuredMemoryBytes,
    /// The mean utilization of the attempt's GPUs, in percent, from its footprint.
    GpuUsed,
    /// The mean SM activity of the attempt's GPUs, in percent, from its footprint.
    GpuSmActive,
    /// The peak memory use of any one of the attempt's GPUs, in bytes, from its footprint.
    GpuMemoryBytes,
    /// The attempt's mean FLOP/s on a node, from its footprint.
    Flops,
    /// The attempt's mean memory traffic on a node, in bytes per second, from its footprint.
    MemoryBandwidth,
    /// The energy that the attempt used, in joules.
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

/// Selects holds by their cause, and by whether they still last. A hold must match every field that is given.
#[derive(InputObject, Clone, Default)]
pub struct HoldFilter {
    /// Matches HTCondor's `HoldReasonCode`.
    code: Option<Vec<i64>>,
    /// Matches HTCondor's `HoldReasonSubCode`.
    subcode: Option<Vec<i64>>,
    /// Matches the hold's whole `meaning`, which tells the causes of Slurm's holds apart.
    meaning: Option<Vec<String>>,
    /// True selects only the holds that still last, and false selects only the holds that have ended.
    active: Option<bool>,
}

impl HoldFilter {
    pub fn holds(self, jobs: JobFilter) -> Filter {
        let HoldFilter { code, subcode, meaning, active } = self;
        jobs::HoldFilter { code, subcode, meaning, is_active: active }.holds(&jobs.into())
    }
}

/// A field by which attempts, holds and usage can be grouped.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum GroupBy {
    /// The name of the attempt's task.
    Task,
    /// The id of the attempt's task.
    TaskId,
    /// The account that owns the job. Accounts with the same name at several origins form one group, unless `origin` is
    /// grouped by too.
    User,
    /// The job's accounting group.
    Group,
    /// The job's project.
    Project,
    /// The virtual organisation of the job's proxy.
    Vo,
    /// The job's queue in the batch system, such as its Slurm partition.
    Partition,
    /// The job's quality of service in Slurm.
    Qos,
    /// The application that was recognised for the attempt.
    Application,
    /// The site where the attempt ran.
    Site,
    /// The machine on which the attempt ran, or its host list if it ran on several.
    Host,
    /// The origin that reported the job.
    Origin,
    /// The name of the job's schedd or Slurm cluster.
    Scheduler,
    /// The attempt's state.
    State,
    /// The attempt's exit code.
    ExitCode,
    /// The number of the signal that killed the program.
    Signal,
    /// The attempt's number within its job, from 0.
    Retry,
    /// HTCondor's `HoldReasonCode`. Only holds can be grouped by this field.
    Code,
    /// HTCondor's `HoldReasonSubCode`. Only holds can be grouped by this field.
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
            GroupBy::Qos => Field::Qos,
            GroupBy::Application => Field::Application,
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
