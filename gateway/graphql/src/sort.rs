//! What attempts can be sorted by.

use async_graphql::{Enum, InputObject};
use gridscope_schema::field::Field;
use gridscope_store::query::Sort;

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
