//! Slurm's internal markers, which some releases and database exports print as if they were figures.
//!
//! `NO_VAL` and `INFINITE` are the two largest values of 32 or 64 bits. The top bit of a memory request means "per CPU".

use super::record::{Column, Record};
use super::values;
use super::values::Tres;

const MIB: i64 = 1 << 20;
/// `NO_VAL`, less what arithmetic on it may have taken off.
const NEAR_NO_VAL: i64 = 0xffff_ff00;
/// More CPUs, GPUs or nodes than any machine has.
const MAX_COUNT: i64 = 1 << 27;
/// 64 TiB, which is more than any node has.
const MAX_NODE_MIB: u64 = 1 << 26;
const PER_CPU_FLAGS: [u64; 2] = [1 << 63, 1 << 31];

fn is_impossible_count(text: &str) -> bool {
    let number = values::whole(text).or_else(|| values::bytes(text, 1));
    number.is_some_and(|number| number > MAX_COUNT)
}

fn is_impossible_size(text: &str) -> bool {
    let digits = text.trim_end_matches(['K', 'M']);
    values::whole(digits).is_some_and(|number| number >= 1 << 60 || [0xffff_fffe, 0xffff_ffff].contains(&number))
}

/// The memory request in `text`, unless it is a possible one for so many nodes: `Some(None)` if it has no meaning.
fn per_cpu_mib(text: &str, nodes: u32) -> Option<Option<u64>> {
    let text = text.trim_end_matches(['n', 'c', '?']);
    let exact = |suffix: &str, mib: u64| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(mib);
    let exact = exact("M", 1).or_else(|| exact("", 1)).or_else(|| exact("G", 1 << 10));
    // A size in a larger unit has been rounded, so the amount beside its flag is lost.
    let mib = exact.or_else(|| Some((values::size(text, MIB)? / MIB as f64) as u64))?;
    if mib / u64::from(nodes.max(1)) <= MAX_NODE_MIB {
        return None;
    }
    let amounts = PER_CPU_FLAGS.iter().filter_map(|flag| exact?.checked_sub(*flag));
    Some(amounts.min().filter(|amount| (1..=MAX_NODE_MIB).contains(amount)))
}

fn remove_from_tres(record: &mut Record, column: Column, nodes: u32) {
    let Some(list) = record.get(column) else { return };
    let is_request = column != Column::UsageTotal;
    let is_placeholder = |name: &str, value: &str| match name {
        "mem" if is_request => per_cpu_mib(value, nodes).is_some(),
        "mem" => is_impossible_size(value),
        "cpu" | "node" | "gres/gpu" => is_request && is_impossible_count(value),
        _ => name.starts_with("gres/gpu:") && is_impossible_count(value),
    };
    if !Tres(list).entries().any(|(name, value)| is_placeholder(name, value)) {
        return;
    }
    let per_cpu = Tres(list).get("mem").filter(|_| is_request).and_then(|text| per_cpu_mib(text, nodes)).flatten();
    let kept = Tres(list).entries().filter(|(name, value)| !is_placeholder(name, value));
    let kept = Vec::from_iter(kept.map(|(name, value)| format!("{name}={value}"))).join(",");
    record.replace(column, &kept);
    match per_cpu {
        Some(mib) => record.replace(Column::ReqMem, &format!("{mib}Mc")),
        None => record.placeholders += 1,
    }
}

/// Makes each placeholder an unknown value, and counts it in the record. Decodes a flagged memory request.
pub fn remove(record: &mut Record) {
    let is_huge = |text: &str| values::whole(text).is_some_and(|number| number >= NEAR_NO_VAL);
    let is_endless = |text: &str| values::millis(text).is_some_and(|millis| millis / 1000 >= NEAR_NO_VAL);
    let is_last_date = |text: &str| text.starts_with("2106-02-0") || ["4294967294", "4294967295"].contains(&text);
    let mut remove_if = |columns: &[Column], is_placeholder: &dyn Fn(&str) -> bool| {
        for column in columns {
            if record.get(*column).is_some_and(is_placeholder) {
                record.replace(*column, "");
                record.placeholders += 1;
            }
        }
    };
    remove_if(&[Column::Cpus, Column::ReqCpus, Column::Nodes, Column::Tasks], &is_impossible_count);
    remove_if(&[Column::ElapsedRaw, Column::LimitMinutes], &is_huge);
    remove_if(&[Column::Elapsed, Column::Suspended, Column::Limit], &is_endless);
    remove_if(&[Column::MaxRss, Column::MeanRss], &is_impossible_size);
    remove_if(&[Column::End], &is_last_date);

    let in_tres = [Column::AllocTres, Column::ReqTres].map(|column| Tres(record.get(column)?).count("node"));
    let in_column = record.get(Column::Nodes).and_then(values::count).flatten();
    let nodes = in_tres.into_iter().chain([in_column]).flatten().find(|nodes| i64::from(*nodes) <= MAX_COUNT);
    let nodes = nodes.unwrap_or(1);
    let request = record.get(Column::ReqMem);
    match request.and_then(|text| per_cpu_mib(text, if text.ends_with(['n', 'c']) { 1 } else { nodes })) {
        Some(Some(mib)) => record.replace(Column::ReqMem, &format!("{mib}Mc")),
        Some(None) => {
            record.replace(Column::ReqMem, "");
            record.placeholders += 1;
        }
        None => {}
    }
    for column in [Column::ReqTres, Column::AllocTres, Column::UsageTotal] {
        remove_from_tres(record, column, nodes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_per_cpu_flag_is_decoded_only_where_the_amount_survives() {
        let requests = ["2147486648Mn", "9223372036854778808M", "2097156Gn", "2.00Pn", "4294967294", "8G"];
        assert_eq!(
            requests.map(|text| per_cpu_mib(text, 1)),
            [Some(Some(3000)), Some(Some(3000)), Some(Some(4096)), Some(None), Some(None), None]
        );
        assert_eq!(per_cpu_mib("4500000000M", 9000), None);
    }
}
