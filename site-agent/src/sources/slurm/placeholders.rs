//! Removes Slurm's internal marker values, which some releases and database exports print as if they were numbers.
//!
//! `NO_VAL` and `INFINITE` are the two largest values of 32 or 64 bits.
//! The top bit of a memory request means "per CPU".

use super::record::{Column, Record};
use super::values;
use super::values::MIB;

/// The smallest number that counts as `NO_VAL`. Arithmetic on `NO_VAL` may have made it a little smaller.
const MIN_NO_VAL: i64 = 0xffff_ff00;
/// More CPUs, GPUs or nodes than any machine has.
const MAX_COUNT: i64 = 1 << 27;
/// 64 TiB, which is more memory than any node has.
const MAX_NODE_MIB: u64 = 1 << 26;
const PER_CPU_FLAGS: [u64; 2] = [1 << 63, 1 << 31];

/// Replaces each placeholder with an unknown value, and counts it in the record.
///
/// A memory request that has the "per CPU" flag is decoded.
pub fn remove(record: &mut Record) {
    clear_if(record, &[Column::Cpus, Column::ReqCpus, Column::Nodes, Column::Tasks], is_placeholder_count);
    clear_if(record, &[Column::ElapsedRaw, Column::LimitMinutes], is_placeholder_number);
    clear_if(record, &[Column::Elapsed, Column::Suspended, Column::Limit], is_placeholder_duration);
    clear_if(record, &[Column::MaxRss, Column::MeanRss], is_placeholder_size);
    clear_if(record, &[Column::End], is_placeholder_time);

    let node_count = plausible_node_count(record).unwrap_or(1);
    fix_memory_request(record, node_count);
    for column in [Column::ReqTres, Column::AllocTres, Column::UsageTotal] {
        remove_from_tres(record, column, node_count);
    }
}

fn clear_if(record: &mut Record, columns: &[Column], is_placeholder: fn(&str) -> bool) {
    for &column in columns {
        if record.get(column).is_some_and(is_placeholder) {
            clear_placeholder(record, column);
        }
    }
}

fn clear_placeholder(record: &mut Record, column: Column) {
    record.replace(column, "");
    record.placeholder_count += 1;
}

fn is_placeholder_count(text: &str) -> bool {
    let number = values::parse_integer(text).or_else(|| values::parse_bytes(text, 1));
    number.is_some_and(|number| number > MAX_COUNT)
}

fn is_placeholder_number(text: &str) -> bool {
    values::parse_integer(text).is_some_and(|number| number >= MIN_NO_VAL)
}

fn is_placeholder_duration(text: &str) -> bool {
    values::parse_duration_seconds(text).is_some_and(|seconds| seconds >= MIN_NO_VAL)
}

fn is_placeholder_size(text: &str) -> bool {
    let number = values::parse_integer(text.trim_end_matches(['K', 'M']));
    number.is_some_and(|number| number >= 1 << 60 || [0xffff_fffe, 0xffff_ffff].contains(&number))
}

/// Whether `text` is `NO_VAL` or `INFINITE`, as a timestamp or as the date of that timestamp.
fn is_placeholder_time(text: &str) -> bool {
    text.starts_with("2106-02-0") || ["4294967294", "4294967295"].contains(&text)
}

fn plausible_node_count(record: &Record) -> Option<u32> {
    let in_tres = |column| record.tres(column)?.count("node");
    let in_column = record.get(Column::Nodes).and_then(values::parse_exact_count);
    let counts = [in_tres(Column::AllocTres), in_tres(Column::ReqTres), in_column];
    counts.into_iter().flatten().find(|count| i64::from(*count) <= MAX_COUNT)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum MemoryRequest {
    /// The request is a possible amount, or is no size at all. It stays as it is.
    Ordinary,
    /// The request has the "per CPU" flag, and is for this many MiB per CPU.
    PerCpuMib(u64),
    /// The request is impossibly large, and no amount can be recovered from it.
    Placeholder,
}

/// Classifies a memory request that is the total for `node_count` nodes.
fn classify_memory_request(text: &str, node_count: u32) -> MemoryRequest {
    let text = text.trim_end_matches(['n', 'c', '?']);
    let parse_exact =
        |suffix: &str, unit_mib: u64| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(unit_mib);
    let exact_mib = parse_exact("M", 1).or_else(|| parse_exact("", 1)).or_else(|| parse_exact("G", 1 << 10));
    let rounded_mib = || values::parse_size(text, MIB).map(|bytes| (bytes / MIB as f64) as u64);
    let Some(mib) = exact_mib.or_else(rounded_mib) else { return MemoryRequest::Ordinary };
    if mib / u64::from(node_count.max(1)) <= MAX_NODE_MIB {
        return MemoryRequest::Ordinary;
    }
    // A size in a larger unit has been rounded, which loses the amount beside the flag.
    let Some(exact_mib) = exact_mib else { return MemoryRequest::Placeholder };
    match PER_CPU_FLAGS.iter().filter_map(|flag| exact_mib.checked_sub(*flag)).min() {
        Some(per_cpu_mib @ 1..=MAX_NODE_MIB) => MemoryRequest::PerCpuMib(per_cpu_mib),
        _ => MemoryRequest::Placeholder,
    }
}

fn set_memory_per_cpu(record: &mut Record, mib: u64) {
    record.replace(Column::ReqMem, &format!("{mib}Mc"));
}

fn fix_memory_request(record: &mut Record, node_count: u32) {
    let Some(request) = record.get(Column::ReqMem) else { return };
    let is_total = !request.ends_with(['n', 'c']);
    match classify_memory_request(request, if is_total { node_count } else { 1 }) {
        MemoryRequest::Ordinary => {}
        MemoryRequest::PerCpuMib(mib) => set_memory_per_cpu(record, mib),
        MemoryRequest::Placeholder => clear_placeholder(record, Column::ReqMem),
    }
}

/// Removes the entries with placeholders from a TRES list. A flagged memory request moves to [`Column::ReqMem`].
fn remove_from_tres(record: &mut Record, column: Column, node_count: u32) {
    let Some(tres) = record.tres(column) else { return };
    let is_request = column != Column::UsageTotal;
    let is_placeholder = |name: &str, value: &str| match name {
        "mem" if is_request => classify_memory_request(value, node_count) != MemoryRequest::Ordinary,
        "mem" => is_placeholder_size(value),
        "cpu" | "node" | "gres/gpu" => is_request && is_placeholder_count(value),
        _ => name.starts_with("gres/gpu:") && is_placeholder_count(value),
    };
    if !tres.entries().any(|(name, value)| is_placeholder(name, value)) {
        return;
    }
    let memory_request = match tres.get("mem") {
        Some(memory) if is_request => classify_memory_request(memory, node_count),
        _ => MemoryRequest::Ordinary,
    };
    let real_entries: Vec<String> = tres
        .entries()
        .filter(|(name, value)| !is_placeholder(name, value))
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    record.replace(column, &real_entries.join(","));
    if let MemoryRequest::PerCpuMib(mib) = memory_request {
        set_memory_per_cpu(record, mib);
    } else {
        record.placeholder_count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::MemoryRequest::*;
    use super::*;

    #[test]
    fn the_per_cpu_flag_is_decoded_only_where_the_amount_survives() {
        let requests = ["2147486648Mn", "9223372036854778808M", "2097156Gn", "2.00Pn", "4294967294", "8G"];
        assert_eq!(
            requests.map(|text| classify_memory_request(text, 1)),
            [PerCpuMib(3000), PerCpuMib(3000), PerCpuMib(4096), Placeholder, Placeholder, Ordinary]
        );
        assert_eq!(classify_memory_request("4500000000M", 9000), Ordinary);
    }
}
