//! Filters and sort orders, and their translation for the store.

use async_graphql::{Enum, InputObject};
use gridscope_schema::attempt;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, Sort};

use super::groups::GroupBy;
use super::scalars::{Retries, State, Time};
use crate::reads::QueryContext;

/// Every part that is given must hold. A list matches any of its values, and one value can stand for a list.
#[derive(InputObject, Clone, Default, PartialEq)]
pub struct JobFilter {
    /// A task's full name.
    pub task: Option<Vec<String>>,
    /// A task's id.
    pub task_id: Option<Vec<String>>,
    /// The CRAB id, else the DAG node, else the scheduler id.
    pub job: Option<Vec<String>>,
    /// A job's id.
    pub job_id: Option<Vec<String>>,
    /// Such as `12.0`.
    pub scheduler_id: Option<Vec<String>>,
    /// An account, without its domain.
    pub user: Option<Vec<String>>,
    /// An accounting group.
    pub group: Option<Vec<String>>,
    /// A project.
    pub project: Option<Vec<String>>,
    /// A virtual organisation.
    pub vo: Option<Vec<String>>,
    /// The batch system's queue.
    pub partition: Option<Vec<String>>,
    /// Where the attempt ran.
    pub site: Option<Vec<String>>,
    /// A machine that the attempt ran on, alone or among others.
    pub host: Option<Vec<String>>,
    /// Who reported the job.
    pub origin: Option<Vec<String>>,
    /// The schedd's name.
    pub scheduler: Option<Vec<String>>,
    /// A tag of the job's: a shared one, or the caller's own.
    pub tag: Option<Vec<String>>,
    /// The attempt's state.
    pub state: Option<Vec<State>>,
    /// The application's exit code.
    pub exit_code: Option<Vec<i64>>,
    /// The signal that ended the program.
    pub signal: Option<Vec<i64>>,
    /// Only CRAB's probe jobs, or only the others.
    pub probe: Option<bool>,
    /// Only pilots, with all their hours, or only the others. Without it, totals count a pilot only in the hours in which
    /// no payload of its VO is on record at its site.
    pub pilot: Option<bool>,
    /// Only what has none of these, such as no site or no exit code.
    pub unknown: Option<Vec<GroupBy>>,
    /// The wall time of an attempt that has ended.
    pub wall_seconds: Option<Bounds>,
    /// The time that it waited to start.
    pub wait_seconds: Option<Bounds>,
    /// Its peak memory.
    pub memory_bytes: Option<Bounds>,
    /// Its CPU efficiency, as a fraction, to a thousandth.
    pub cpu_efficiency: Option<Bounds>,
    /// The cores that it claimed.
    pub cpus: Option<Bounds>,
    /// The GPUs that it claimed.
    pub gpus: Option<Bounds>,
    /// The machines that it claimed.
    pub nodes: Option<Bounds>,
    /// From its footprint: the mean of the cores that it kept busy on a node.
    pub busy_cpus: Option<Bounds>,
    /// Its nodes' mean load, if it had them to itself.
    pub load: Option<Bounds>,
    /// Its peak memory on any node, without page cache.
    pub measured_memory_bytes: Option<Bounds>,
    /// Its GPUs' mean utilization, in percent.
    pub gpu_used: Option<Bounds>,
    /// Its GPUs' mean SM activity, in percent.
    pub gpu_sm_active: Option<Bounds>,
    /// The peak memory of any of its GPUs.
    pub gpu_memory_bytes: Option<Bounds>,
    /// Its mean FLOP/s on a node.
    pub flops: Option<Bounds>,
    /// Its mean memory traffic on a node, in bytes a second.
    pub memory_bandwidth: Option<Bounds>,
    /// Its energy.
    pub energy_joules: Option<Bounds>,
    /// Only what was on a machine at this time, or was when its scheduler was last heard from.
    pub running_at: Option<Time>,
    /// Only what waited to start at this time, held or not.
    pub waiting_at: Option<Time>,
    /// Only what ended at or after this time.
    pub ended_since: Option<Time>,
    /// Only what ended before this time.
    pub ended_until: Option<Time>,
    /// Leaves out what was over before this time.
    pub since: Option<Time>,
    /// Leaves out what began at or after this time.
    pub until: Option<Time>,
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

impl Measure {
    /// Its field, and how many of that field's units make one of its own.
    pub fn stored(self) -> (Field, f64) {
        match self {
            Measure::WallSeconds => (Field::WallSeconds, 1.0),
            Measure::WaitSeconds => (Field::WaitSeconds, 1.0),
            Measure::MemoryBytes => (Field::MemoryBytes, 1.0),
            Measure::CpuEfficiency => (Field::EfficiencyPermille, 1000.0),
            Measure::Cpus => (Field::Cpus, 1.0),
            Measure::Gpus => (Field::Gpus, 1.0),
            Measure::Nodes => (Field::Nodes, 1.0),
            Measure::BusyCpus => (Field::BusyCpus, 1000.0),
            Measure::Load => (Field::Load, 1000.0),
            Measure::MeasuredMemoryBytes => (Field::MeasuredMemoryBytes, 1.0),
            Measure::GpuUsed => (Field::GpuUsed, 1000.0),
            Measure::GpuSmActive => (Field::GpuSmActive, 1000.0),
            Measure::GpuMemoryBytes => (Field::GpuMemoryBytes, 1.0),
            Measure::Flops => (Field::Flops, 1.0),
            Measure::MemoryBandwidth => (Field::MemoryBandwidth, 1.0),
            Measure::EnergyJoules => (Field::EnergyJoules, 1.0),
        }
    }

    fn within(self, Bounds { min, max }: Bounds) -> Filter {
        let (field, scale) = self.stored();
        // 0.57 times 1000 is a little less than 570.
        let slack = 1e-6;
        let low = min.map_or(i64::MIN, |min| (min * scale - slack).ceil() as i64);
        Filter::Between(field, low, max.map_or(i64::MAX, |max| (max * scale + slack).floor() as i64))
    }
}

/// Rows whose span from `start` to `end` holds the moment just before `at`.
fn lasting(start: Field, end: Field, at: Time) -> Filter {
    let not_over = Filter::Between(end, i64::MIN, at.0 - 1).negated();
    Filter::Between(start, i64::MIN, at.0 - 1).and(not_over)
}

/// Attempts that are over, and ended within the range. One whose end is unknown goes by its last change.
pub fn ended_within(since: Option<Time>, until: Option<Time>) -> Filter {
    let within = |field| {
        Filter::Between(field, since.map_or(i64::MIN, |time| time.0), until.map_or(i64::MAX, |time| time.0 - 1))
    };
    // A failed attempt has ended, though its job goes on while it waits for the retry.
    let awaits_retry = state_filter([attempt::State::Retrying]).and(Filter::Known(Field::Until).negated());
    Filter::Any(vec![within(Field::Until), awaits_retry.and(within(Field::RunEnd))])
}

pub fn state_filter(states: impl IntoIterator<Item = attempt::State>) -> Filter {
    Filter::one_of(Field::State, states.into_iter().map(<&str>::from))
}

impl JobFilter {
    /// All but the table and the times.
    pub fn selection(&self) -> Filter {
        let texts = [
            (Field::Task, &self.task),
            (Field::TaskId, &self.task_id),
            (Field::Job, &self.job),
            (Field::JobId, &self.job_id),
            (Field::SchedulerId, &self.scheduler_id),
            (Field::User, &self.user),
            (Field::Group, &self.group),
            (Field::Project, &self.project),
            (Field::Vo, &self.vo),
            (Field::Partition, &self.partition),
            (Field::Site, &self.site),
            (Field::Origin, &self.origin),
            (Field::Scheduler, &self.scheduler),
        ];
        let numbers = [(Field::ExitCode, &self.exit_code), (Field::Signal, &self.signal)];
        let mut parts: Vec<Filter> =
            texts.into_iter().filter_map(|(field, values)| Some(Filter::one_of(field, values.clone()?))).collect();
        parts.extend(numbers.into_iter().filter_map(|(field, values)| Some(Filter::one_of(field, values.clone()?))));
        parts.extend(self.host.as_deref().map(Filter::on_hosts));
        parts.extend(self.state.as_ref().map(|states| state_filter(states.iter().map(|state| (*state).into()))));
        parts.extend(self.tag.as_ref().map(|tags| Filter::Any(tags.iter().cloned().map(Filter::Tagged).collect())));
        for (role, wanted) in [("probe", self.probe), ("pilot", self.pilot)] {
            let those = Filter::is(Field::Role, role);
            parts.extend(wanted.map(|wanted| if wanted { those } else { those.negated() }));
        }
        parts.extend(self.unknown.iter().flatten().map(|key| Filter::Known(key.field()).negated()));
        let bounds = [
            (Measure::WallSeconds, self.wall_seconds),
            (Measure::WaitSeconds, self.wait_seconds),
            (Measure::MemoryBytes, self.memory_bytes),
            (Measure::CpuEfficiency, self.cpu_efficiency),
            (Measure::Cpus, self.cpus),
            (Measure::Gpus, self.gpus),
            (Measure::Nodes, self.nodes),
            (Measure::BusyCpus, self.busy_cpus),
            (Measure::Load, self.load),
            (Measure::MeasuredMemoryBytes, self.measured_memory_bytes),
            (Measure::GpuUsed, self.gpu_used),
            (Measure::GpuSmActive, self.gpu_sm_active),
            (Measure::GpuMemoryBytes, self.gpu_memory_bytes),
            (Measure::Flops, self.flops),
            (Measure::MemoryBandwidth, self.memory_bandwidth),
            (Measure::EnergyJoules, self.energy_joules),
        ];
        parts.extend(bounds.into_iter().filter_map(|(measure, bounds)| Some(measure.within(bounds?))));
        parts.extend(self.running_at.map(|at| lasting(Field::RunStart, Field::RunEnd, at)));
        parts.extend(self.waiting_at.map(|at| lasting(Field::WaitStart, Field::WaitEnd, at)));
        parts.extend(self.ended_since.or(self.ended_until).map(|_| ended_within(self.ended_since, self.ended_until)));
        Filter::All(parts)
    }

    /// The selection within the times. `begins` is the field at which a row begins.
    pub fn within_times(&self, begins: Field) -> Filter {
        let since = self.since.map(|since| Filter::lasts_past(since.0));
        let until = self.until.map(|until| Filter::Between(begins, i64::MIN, until.0 - 1));
        since.into_iter().chain(until).fold(self.selection(), Filter::and)
    }

    pub fn attempts(&self, retries: Retries) -> Filter {
        let all = self.within_times(Field::Begins).and(Filter::in_table(Table::Attempts));
        if retries == Retries::Last { all.and(Filter::flag(Field::IsLast)) } else { all }
    }

    /// For counts of attempts: leaves out the pilots that their payloads stand for, unless pilots alone are wanted.
    pub async fn level(&self, reads: &QueryContext) -> gridscope_store::Result<Filter> {
        if self.pilot.is_some() {
            return Ok(Filter::EVERYTHING);
        }
        let range = self.since.map_or(i64::MIN, |time| time.0)..self.until.map_or(i64::MAX, |time| time.0);
        reads.counted_attempts(&range).await
    }

    /// Whether it picks out nothing finer than sites, groups and people.
    pub fn is_coarse(&self) -> bool {
        let coarse_parts =
            JobFilter { user: None, group: None, project: None, vo: None, site: None, origin: None, ..self.clone() };
        JobFilter {
            pilot: None,
            scheduler: None,
            partition: None,
            state: None,
            since: None,
            until: None,
            ..coarse_parts
        } == JobFilter::default()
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
    pub fn holds(&self, jobs: &JobFilter) -> Filter {
        let codes = [(Field::HoldCode, &self.code), (Field::HoldSubcode, &self.subcode)];
        let codes = codes.into_iter().filter_map(|(field, values)| Some(Filter::one_of(field, values.clone()?)));
        let is_active = Filter::flag(Field::IsActiveHold);
        let active = self.active.map(|wanted| if wanted { is_active } else { is_active.negated() });
        codes.chain(active).fold(jobs.within_times(Field::HoldTime).and(Filter::in_table(Table::Holds)), Filter::and)
    }
}

/// What attempts can be sorted by.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum SortKey {
    /// The task's name.
    Task,
    /// The job's name in natural order: 9 before 10, and CRAB's probes, main jobs and tail jobs in turn.
    Job,
    /// The retry number.
    Retry,
    /// The state's name.
    State,
    /// The account.
    User,
    /// The site.
    Site,
    /// The machine.
    Host,
    /// The exit code.
    ExitCode,
    /// The time of submission.
    Submitted,
    /// The start.
    Started,
    /// The end.
    Ended,
    /// The last change.
    Updated,
    /// The wall time of an attempt that has ended.
    WallSeconds,
    /// The CPU time.
    CpuSeconds,
    /// The CPU efficiency.
    CpuEfficiency,
    /// The peak memory.
    MemoryBytes,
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

/// One key of a sort order. Unknown values come last in either direction.
#[derive(InputObject, Clone, Copy)]
pub struct AttemptSort {
    /// What to sort by.
    by: SortKey,
    /// Largest first.
    #[graphql(default)]
    descending: bool,
}

/// The keys given, and then task, job and retry.
pub fn attempt_order(keys: &[AttemptSort]) -> Vec<Sort> {
    let field = |key| match key {
        SortKey::Task => Field::Task,
        SortKey::Job => Field::JobOrder,
        SortKey::Retry => Field::Retry,
        SortKey::State => Field::State,
        SortKey::User => Field::User,
        SortKey::Site => Field::Site,
        SortKey::Host => Field::Host,
        SortKey::ExitCode => Field::ExitCode,
        SortKey::Submitted => Field::Submitted,
        SortKey::Started => Field::Started,
        SortKey::Ended => Field::Ended,
        SortKey::Updated => Field::Updated,
        SortKey::WallSeconds => Field::WallSeconds,
        SortKey::CpuSeconds => Field::CpuMillis,
        SortKey::CpuEfficiency => Field::EfficiencyPermille,
        SortKey::MemoryBytes => Field::MemoryBytes,
        SortKey::BusyCpus => Field::BusyCpus,
        SortKey::Load => Field::Load,
        SortKey::MeasuredMemoryBytes => Field::MeasuredMemoryBytes,
        SortKey::GpuUsed => Field::GpuUsed,
        SortKey::GpuSmActive => Field::GpuSmActive,
        SortKey::GpuMemoryBytes => Field::GpuMemoryBytes,
        SortKey::Flops => Field::Flops,
        SortKey::MemoryBandwidth => Field::MemoryBandwidth,
        SortKey::EnergyJoules => Field::EnergyJoules,
    };
    let given = keys.iter().map(|key| Sort { field: field(key.by), descending: key.descending });
    let mut order: Vec<Sort> = Vec::new();
    // A job's rows are numbered in the order of its retries, and the store sorts by that last.
    for sort in given.chain([Field::TaskOrder, Field::JobOrder].map(Sort::ascending)) {
        if order.iter().all(|known| known.field != sort.field) {
            order.push(sort);
        }
    }
    order
}
