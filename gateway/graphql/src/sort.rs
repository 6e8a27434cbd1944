//! Sort orders for attempts.

use async_graphql::{Enum, InputObject};
use gridscope_schema::field::Field;
use gridscope_store::query::Sort;

/// A value by which attempts can be sorted.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum SortKey {
    /// The name of the attempt's task.
    Task,
    /// The job's name in natural order, in which 9 comes before 10. CRAB's probe jobs come first, then its main jobs,
    /// and then its tail jobs.
    Job,
    /// The attempt's number within its job.
    Retry,
    /// The name of the attempt's state, in alphabetical order.
    State,
    /// The account that owns the job.
    User,
    /// The site where the attempt ran.
    Site,
    /// The machine on which the attempt ran.
    Host,
    /// The attempt's exit code.
    ExitCode,
    /// The time at which the job was submitted.
    Submitted,
    /// The time at which the attempt started.
    Started,
    /// The time at which the attempt ended.
    Ended,
    /// The time of the attempt's last change.
    Updated,
    /// The wall time of an attempt that has ended, in seconds.
    WallSeconds,
    /// The attempt's user and system CPU time.
    CpuSeconds,
    /// The CPU time of an attempt that has ended, divided by its claimed core time.
    CpuEfficiency,
    /// The attempt's peak memory as its scheduler reports it, in bytes.
    MemoryBytes,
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

/// One key of a sort order for attempts. Attempts that lack the value come last in either direction.
#[derive(InputObject, Clone, Copy)]
pub struct AttemptSort {
    /// The value to sort by.
    by: SortKey,
    /// Whether the largest value comes first.
    #[graphql(default)]
    descending: bool,
}

impl From<AttemptSort> for Sort {
    fn from(sort: AttemptSort) -> Sort {
        let field = match sort.by {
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
        Sort { field, descending: sort.descending }
    }
}
