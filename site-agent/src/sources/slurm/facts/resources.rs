//! Parses the resources that a job requested or was allocated, from whichever columns its record has.

use gridscope_schema::facts::{MemoryPer, Resources};
use gridscope_schema::hostlist;

use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::values;
use crate::sources::slurm::values::{Count, MIB, Tres};

/// One year, which some releases give as the time limit of a job that has no limit.
const NO_LIMIT_SECONDS: i64 = 525_600 * 60;

/// Returns the resources that the job was allocated, or else the resources that it requests.
pub fn parse(record: &Record, elapsed: Option<i64>) -> Result<Resources, String> {
    let cpus_column = parse_count(record, Column::Cpus)?;
    let requested_cpus_column = parse_count(record, Column::ReqCpus)?;
    let nodes_column = parse_count(record, Column::Nodes)?;

    let allocated_cpus = record.tres(Column::AllocTres).and_then(|tres| tres.count("cpu"));
    let cpus = allocated_cpus
        .or(cpus_column)
        .or(cpus_from_cpu_time(record, elapsed))
        .or(best_tres(record).and_then(|tres| tres.count("cpu")))
        .or(requested_cpus_column);

    let tres_nodes = best_tres(record).and_then(|tres| tres.count("node"));
    let allocated_nodes = if allocated_cpus.is_some() { tres_nodes } else { None };
    let nodes = allocated_nodes.or(nodes_column).or_else(|| count_hosts(record)).or(tres_nodes);

    let requested_cpus = requested_cpus_column.or(record.tres(Column::ReqTres).and_then(|tres| tres.count("cpu")));
    let is_below_allocation = |requested: &u32| *requested > 0 && cpus.is_some_and(|cpus| *requested < cpus);
    Ok(Resources {
        cpus,
        nodes,
        gpus: gpus(record, nodes),
        memory_bytes: memory_bytes(record, cpus, nodes),
        disk_bytes: None,
        wall_seconds: time_limit_seconds(record),
        requested_cpus: requested_cpus.filter(is_below_allocation),
        memory_per: memory_per(record),
        billing: record.tres(Column::AllocTres).and_then(|tres| tres.count("billing")),
    })
}

/// Parses a column with a count. A count that is zero or rounded is unknown.
fn parse_count(record: &Record, column: Column) -> Result<Option<u32>, String> {
    let count = record.parse_value(column, values::EXPECTED_NUMBER, Count::parse)?;
    Ok(count.and_then(Count::exact).filter(|count| *count > 0))
}

/// Returns the allocated TRES, or else the requested TRES.
fn best_tres(record: &Record) -> Option<Tres<'_>> {
    record.tres(Column::AllocTres).or(record.tres(Column::ReqTres))
}

/// Derives the number of CPUs from `CPUTime`, which is that number times the elapsed time.
fn cpus_from_cpu_time(record: &Record, elapsed: Option<i64>) -> Option<u32> {
    let raw_seconds = record.get(Column::CpuTimeRaw).and_then(values::parse_integer);
    let seconds = raw_seconds.or_else(|| values::parse_duration_seconds(record.get(Column::CpuTime)?));
    seconds.filter(|seconds| *seconds > 0)?.checked_div(elapsed?)?.try_into().ok()
}

fn count_hosts(record: &Record) -> Option<u32> {
    let hosts = hostlist::expand(record.hosts()?).ok()?;
    u32::try_from(hosts.len()).ok()
}

fn gpus(record: &Record, nodes: Option<u32>) -> Option<u32> {
    let in_tres = best_tres(record).and_then(Tres::gpus);
    let in_gres = record.get_raw(Column::AllocGres).map(values::count_gres_gpus);
    let from_per_node =
        record.get(Column::TresPerNode).and_then(|list| values::count_gres_gpus(list).checked_mul(nodes?));
    // A site that does not account for GPUs has none in its TRES lists, so a zero from a TRES list is used only if no
    // other column gives a count.
    let non_zero = |count: Option<u32>| count.filter(|count| *count > 0);
    non_zero(in_tres).or(non_zero(in_gres)).or(from_per_node).or(in_gres).or(in_tres)
}

fn memory_bytes(record: &Record, cpus: Option<u32>, nodes: Option<u32>) -> Option<i64> {
    record
        .tres(Column::AllocTres)
        .and_then(Tres::requested_memory_bytes)
        .or_else(|| total_memory_request(record.get(Column::ReqMem)?, cpus, nodes))
        .or(best_tres(record).and_then(Tres::requested_memory_bytes))
        .filter(|bytes| *bytes > 0)
}

/// Returns the total bytes for a value of `ReqMem`. The suffix `c` means per CPU, and `n` means per node.
fn total_memory_request(request: &str, cpus: Option<u32>, nodes: Option<u32>) -> Option<i64> {
    if let Some(per_cpu) = request.strip_suffix('c') {
        values::parse_bytes(per_cpu, MIB)?.checked_mul(cpus?.into())
    } else if let Some(per_node) = request.strip_suffix('n') {
        values::parse_bytes(per_node, MIB)?.checked_mul(nodes?.into())
    } else {
        values::parse_bytes(request, MIB)
    }
}

fn time_limit_seconds(record: &Record) -> Option<i64> {
    let minutes = record.get(Column::LimitMinutes).and_then(values::parse_integer);
    let seconds = match minutes {
        Some(minutes) => minutes.saturating_mul(60),
        None => values::parse_duration_seconds(record.get(Column::Limit)?)?,
    };
    (seconds > 0 && seconds != NO_LIMIT_SECONDS).then_some(seconds)
}

/// Returns whether the memory was requested per node, CPU or GPU. From 21.08 on, `sacct`'s tables do not say.
pub fn memory_per(record: &Record) -> Option<MemoryPer> {
    if record.get(Column::MemPerTres).is_some_and(|list| list.contains("gpu")) {
        return Some(MemoryPer::Gpu);
    }
    let stated = record.get(Column::MemoryPer).and_then(|name| name.parse().ok());
    stated.or_else(|| memory_per_from_suffix(record)).or_else(|| memory_per_from_total(record))
}

fn memory_per_from_suffix(record: &Record) -> Option<MemoryPer> {
    match record.get(Column::ReqMem)?.chars().last()? {
        'c' => Some(MemoryPer::Cpu),
        'n' => Some(MemoryPer::Node),
        _ => None,
    }
}

/// Infers whether `squeue`'s `MinMemory` is per CPU or per node, from which product equals the allocated memory.
/// Returns `None` if both or neither do, or if a value is missing.
fn memory_per_from_total(record: &Record) -> Option<MemoryPer> {
    let bytes_each = values::parse_bytes(record.get(Column::MinMemory)?, MIB)?;
    let allocated = record.tres(Column::AllocTres)?;
    let total_bytes = allocated.requested_memory_bytes()?;
    let total_if_per_cpu = bytes_each.checked_mul(allocated.count("cpu")?.into())?;
    let total_if_per_node = bytes_each.checked_mul(allocated.count("node")?.into())?;
    match (total_if_per_cpu == total_bytes, total_if_per_node == total_bytes) {
        (true, false) => Some(MemoryPer::Cpu),
        (false, true) => Some(MemoryPer::Node),
        _ => None,
    }
}
