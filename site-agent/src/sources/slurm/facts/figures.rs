//! What a record asked for, was given and used.

use gridscope_schema::facts::{MemoryPer, Resources};
use gridscope_schema::{UnixSeconds, hostlist};

use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::times::Clock;
use crate::sources::slurm::values::{Tres, whole};
use crate::sources::slurm::{times, values};

/// Some releases give this many minutes for a job with no limit.
const NO_LIMIT_SECONDS: i64 = 525_600 * 60;

/// An error if the column has something that `read` cannot read.
fn strict<T>(
    record: &Record,
    column: Column,
    what: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let unreadable = |text: &str| format!("{column:?}: {:?} is not {what}", text.chars().take(60).collect::<String>());
    record.get(column).map(|text| read(text).ok_or_else(|| unreadable(text))).transpose()
}

pub struct Times {
    pub submit: Option<UnixSeconds>,
    pub start: Option<UnixSeconds>,
    pub end: Option<UnixSeconds>,
    /// Without the time for which it was suspended.
    pub elapsed: Option<i64>,
}

pub fn times(record: &Record, clock: &Clock) -> Result<Times, String> {
    let read = |column| {
        Ok::<_, String>(
            record
                .get(column)
                .map(|text| clock.read(text))
                .transpose()
                .map_err(|it| format!("{column:?}: {it}"))?
                .flatten(),
        )
    };
    let written = strict(record, Column::Elapsed, "a duration", values::millis)?.map(|millis| millis / 1000);
    let elapsed = strict(record, Column::ElapsedRaw, "a number, or its separator is ambiguous", whole)?.or(written);
    let suspended = record.get(Column::Suspended).and_then(values::millis).unwrap_or(0) / 1000;
    let lasted = elapsed.map(|seconds| seconds.saturating_add(suspended));
    let [submit, start, end] = times::settle([read(Column::Submit)?, read(Column::Start)?, read(Column::End)?], lasted);
    let between = start
        .zip(end)
        .map(|(start, end)| end.saturating_sub(start).saturating_sub(suspended))
        .filter(|seconds| *seconds >= 0);
    let has_column = |column| record.written(column).is_some();
    Ok(Times {
        submit,
        start: start.or(end
            .zip(lasted)
            .map(|(end, lasted)| end.saturating_sub(lasted))
            .filter(|at| *at > 0 && !has_column(Column::Start))),
        end: end.or(start
            .zip(lasted)
            .map(|(start, lasted)| start.saturating_add(lasted))
            .filter(|_| !has_column(Column::End))),
        elapsed: elapsed.or(between),
    })
}

pub fn hosts(record: &Record) -> Option<&str> {
    record.get(Column::NodeList).or(record.get(Column::NodesOrReason).filter(|text| !text.starts_with('(')))
}

/// What it was given, or else what it asks for.
pub fn resources(record: &Record, elapsed: Option<i64>) -> Result<Resources, String> {
    let tres = record.get(Column::AllocTres).or(record.get(Column::ReqTres)).map(Tres);
    let count = |column| {
        Ok::<_, String>(
            strict(record, column, "a number, or its separator is ambiguous", values::count)?
                .flatten()
                .filter(|count| *count > 0),
        )
    };
    let reserved = record
        .get(Column::CpuTimeRaw)
        .and_then(whole)
        .or_else(|| Some(values::millis(record.get(Column::CpuTime)?)? / 1000));
    let reserved = reserved
        .filter(|seconds| *seconds > 0)
        .zip(elapsed)
        .and_then(|(all, each)| all.checked_div(each)?.try_into().ok());
    let allocated = record.get(Column::AllocTres).and_then(|tres| Tres(tres).count("cpu"));
    let cpus = allocated
        .or(count(Column::Cpus)?)
        .or(reserved)
        .or(tres.and_then(|tres| tres.count("cpu")))
        .or(count(Column::ReqCpus)?);
    let listed = || u32::try_from(hostlist::expand(hosts(record)?).ok()?.len()).ok();
    let nodes = tres
        .and_then(|tres| tres.count("node"))
        .filter(|_| allocated.is_some())
        .or(count(Column::Nodes)?)
        .or_else(listed);
    let nodes = nodes.or(tres.and_then(|tres| tres.count("node")));
    let asked_memory = || {
        let text = record.get(Column::ReqMem)?;
        let (each, times) = [('c', cpus), ('n', nodes)]
            .iter()
            .find_map(|(end, times)| Some((text.strip_suffix(*end)?, *times)))
            .unwrap_or((text, Some(1)));
        values::bytes(each, 1 << 20)?.checked_mul(times?.into())
    };
    let given_memory = record.get(Column::AllocTres).and_then(|tres| Tres(tres).requested_memory());
    // A site that does not account for GPUs has none in any list, so the other columns get their say.
    let in_tres = tres.and_then(Tres::gpus);
    let per_node = record.get(Column::TresPerNode).and_then(|list| values::gres_gpus(list).checked_mul(nodes?));
    let in_gres = record.written(Column::AllocGres).map(values::gres_gpus);
    let asked_cpus = count(Column::ReqCpus)?.or(record.get(Column::ReqTres).and_then(|tres| Tres(tres).count("cpu")));
    let minutes = record.get(Column::LimitMinutes).and_then(whole).map(|minutes| minutes.saturating_mul(60));
    Ok(Resources {
        cpus,
        nodes,
        gpus: in_tres
            .filter(|gpus| *gpus > 0)
            .or(in_gres.filter(|gpus| *gpus > 0))
            .or(per_node)
            .or(in_gres)
            .or(in_tres),
        memory_bytes: given_memory
            .or_else(asked_memory)
            .or(tres.and_then(Tres::requested_memory))
            .filter(|bytes| *bytes > 0),
        disk_bytes: None,
        wall_seconds: minutes
            .or_else(|| Some(values::millis(record.get(Column::Limit)?)? / 1000))
            .filter(|it| *it > 0 && *it != NO_LIMIT_SECONDS),
        asked_cpus: asked_cpus.filter(|asked| *asked > 0 && Some(*asked) < cpus),
        memory_per: memory_per(record),
    })
}

/// Which option asked for the memory. From 21.08 on, `sacct`'s tables do not say.
pub fn memory_per(record: &Record) -> Option<MemoryPer> {
    if record.get(Column::MemPerTres).is_some_and(|list| list.contains("gpu")) {
        return Some(MemoryPer::Gpu);
    }
    let named = record.get(Column::MemoryPer).and_then(|name| name.parse().ok());
    let by_suffix = || match record.get(Column::ReqMem)?.chars().last()? {
        'c' => Some(MemoryPer::Cpu),
        'n' => Some(MemoryPer::Node),
        _ => None,
    };
    let by_total = || {
        let each = values::bytes(record.get(Column::MinMemory)?, 1 << 20)?;
        let tres = Tres(record.get(Column::AllocTres)?);
        let adds_up = |name| Some(each.checked_mul(tres.count(name)?.into())? == tres.requested_memory()?);
        match (adds_up("cpu")?, adds_up("node")?) {
            (true, false) => Some(MemoryPer::Cpu),
            (false, true) => Some(MemoryPer::Node),
            _ => None,
        }
    };
    named.or_else(by_suffix).or_else(by_total)
}

/// Zero is what Slurm gives when it has not measured, as with `sacct -X`.
pub fn cpu_millis(record: &Record) -> Option<i64> {
    let read = |column| values::millis(record.get(column)?);
    read(Column::TotalCpu)
        .or_else(|| Some(read(Column::UserCpu)? + read(Column::SystemCpu)?))
        .filter(|millis| *millis > 0)
}

/// Of all its tasks, as the request is. `Some(None)` where only the largest of several is known, which would mislead.
pub fn memory_bytes(record: &Record) -> Option<Option<i64>> {
    let size = |text: Option<&str>| values::bytes(text?, 1).filter(|bytes| *bytes > 0);
    let count = |column| values::count(record.get(column)?)?;
    let total = size(record.get(Column::UsageTotal).and_then(|tres| Tres(tres).get("mem")));
    let summed = || size(record.get(Column::MeanRss))?.checked_mul(count(Column::Tasks)?.into());
    let is_one_of_several = count(Column::Tasks).or(count(Column::Nodes)) > Some(1);
    match total.or_else(summed) {
        Some(bytes) => Some(Some(bytes)),
        None => size(record.get(Column::MaxRss)).map(|largest| (!is_one_of_several).then_some(largest)),
    }
}

/// Whether a step's memory is its `MaxRSS`, with nothing to show that it had only one task.
pub fn may_be_one_of_several_tasks(record: &Record) -> bool {
    let has_total = record.get(Column::UsageTotal).is_some_and(|tres| Tres(tres).get("mem").is_some());
    let cpus = record.get(Column::Cpus).or_else(|| Tres(record.get(Column::AllocTres)?).get("cpu"));
    !has_total && record.get(Column::Tasks).is_none() && cpus != Some("1")
}

/// A failed reading is stored as a number near 2^64.
pub fn energy_joules(record: &Record) -> Option<i64> {
    let counted = record.get(Column::AllocTres).and_then(|tres| Tres(tres).get("energy"));
    whole(record.get(Column::EnergyRaw).or(counted)?).filter(|joules| (1..1 << 50).contains(joules))
}
