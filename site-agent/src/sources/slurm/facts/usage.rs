//! Parses the CPU time, the memory and the energy that a job or a step used.

use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::values;

/// Returns the CPU time. Zero counts as unknown, as Slurm prints it when it has not measured, as with `sacct -X`.
pub fn cpu_millis(record: &Record) -> Option<i64> {
    let millis = |column| values::parse_duration_millis(record.get(column)?);
    let total = millis(Column::TotalCpu).or_else(|| Some(millis(Column::UserCpu)? + millis(Column::SystemCpu)?));
    total.filter(|millis| *millis > 0)
}

/// What a record says about its peak memory.
#[derive(Clone, Copy, PartialEq)]
pub enum PeakMemory {
    /// The bytes of all tasks together, which is comparable with the request.
    Total(i64),
    /// Only the largest of several tasks is known. Showing that as the total would mislead.
    LargestTaskOnly,
    Unknown,
}

impl PeakMemory {
    pub fn total_bytes(self) -> Option<i64> {
        match self {
            PeakMemory::Total(bytes) => Some(bytes),
            PeakMemory::LargestTaskOnly | PeakMemory::Unknown => None,
        }
    }
}

pub fn peak_memory(record: &Record) -> PeakMemory {
    let parse_size = |text: &str| values::parse_bytes(text, 1).filter(|bytes| *bytes > 0);
    let size = |column| parse_size(record.get(column)?);
    let count = |column| values::parse_exact_count(record.get(column)?);
    let mean_times_tasks = || size(Column::MeanRss)?.checked_mul(count(Column::Tasks)?.into());
    if let Some(bytes) = total_memory_text(record).and_then(parse_size).or_else(mean_times_tasks) {
        return PeakMemory::Total(bytes);
    }
    let Some(largest_task_bytes) = size(Column::MaxRss) else { return PeakMemory::Unknown };
    let has_several_tasks = count(Column::Tasks).or(count(Column::Nodes)).is_some_and(|count| count > 1);
    if has_several_tasks { PeakMemory::LargestTaskOnly } else { PeakMemory::Total(largest_task_bytes) }
}

fn total_memory_text(record: &Record) -> Option<&str> {
    record.tres(Column::UsageTotal)?.get("mem")
}

/// Whether a step's memory comes from its `MaxRSS`, with nothing to show that the step had only one task.
pub fn may_be_largest_task_only(record: &Record) -> bool {
    let cpus = record.get(Column::Cpus).or_else(|| record.tres(Column::AllocTres)?.get("cpu"));
    total_memory_text(record).is_none() && record.get(Column::Tasks).is_none() && cpus != Some("1")
}

/// Returns the energy. Slurm stores a failed measurement as a number near 2^64, which counts as unknown.
pub fn energy_joules(record: &Record) -> Option<i64> {
    let in_tres = record.tres(Column::AllocTres).and_then(|tres| tres.get("energy"));
    let joules = values::parse_integer(record.get(Column::EnergyRaw).or(in_tres)?)?;
    (1..1 << 50).contains(&joules).then_some(joules)
}
