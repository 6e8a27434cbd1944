//! `sinfo`'s rows as the nodes' states, and as capacity; and what is sent with them.

use std::collections::BTreeMap;

use gridscope_schema::batch::{Amounts, Capacity};
use gridscope_schema::series::{NodeList, NodeState};
use gridscope_schema::{UnixSeconds, hostlist};

use super::facts::JobId;
use super::record::{Column, Record};
use super::values;

const MAX_STARTS: usize = 20_000;

fn state(record: &Record) -> Option<NodeState> {
    let written = record.get(Column::State).unwrap_or("unknown").to_lowercase();
    let word = written.trim_end_matches(|c: char| !c.is_alphabetic());
    let is_silent = written.contains('*');
    let cpus: Vec<u32> =
        record.get(Column::CpuStates)?.split('/').map(|count| count.parse().ok()).collect::<Option<_>>()?;
    let bytes = |column| record.get(column)?.parse::<u64>().ok()?.checked_mul(1 << 20);
    let gpus = |column| record.written(column).map(values::gres_gpus);
    Some(NodeState {
        name: record.get(Column::NodeList)?.into(),
        takes_jobs: !is_silent && ["idle", "mixed", "allocated", "completing", "planned", "reserved"].contains(&word),
        state: if is_silent { format!("{word}, not responding") } else { word.into() },
        reason: record.get(Column::Reason).map(|reason| reason.chars().take(300).collect()),
        partitions: Vec::new(),
        cpus: cpus.get(3).copied(),
        claimed_cpus: cpus.first().copied(),
        gpus: gpus(Column::Gres),
        claimed_gpus: gpus(Column::GresUsed),
        memory_bytes: bytes(Column::Memory),
        claimed_memory_bytes: bytes(Column::AllocMem),
        switch: None,
    })
}

/// A node has a row for each of its partitions.
pub fn states(records: &[Record]) -> Vec<NodeState> {
    let mut nodes: BTreeMap<String, NodeState> = BTreeMap::new();
    for (record, node) in records.iter().filter_map(|record| Some((record, state(record)?))) {
        let partition = record.get(Column::Partition).map(|name| name.trim_end_matches('*').to_owned());
        nodes.entry(node.name.clone()).or_insert(node).partitions.extend(partition);
    }
    nodes.into_values().filter(|node| node.state != "future").collect()
}

/// Each node's switch, from `scontrol show topology`. Switches of higher levels list the nodes below them too.
pub fn switches(topology: &str) -> BTreeMap<String, String> {
    let mut switches = BTreeMap::new();
    for line in topology.lines() {
        let member = |name: &str| line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        if let (Some(name), Some("0"), Some(nodes)) = (member("SwitchName"), member("Level"), member("Nodes")) {
            switches.extend(hostlist::expand(nodes).unwrap_or_default().into_iter().map(|node| (node, name.into())));
        }
    }
    switches
}

/// The earliest of the starts that the scheduler has planned. Of an array's pending tasks, that is the first one's.
pub fn expected_starts<'a>(queue: impl Iterator<Item = &'a Record>) -> BTreeMap<String, UnixSeconds> {
    let planned = |record: &Record| {
        let at = record.get(Column::Start).filter(|_| record.get(Column::State) == Some("PENDING"))?.parse().ok()?;
        Some((at, JobId::parse(record.id()?).ok()?.jobs().ok()?.into_iter().next()?))
    };
    let mut starts: Vec<(UnixSeconds, String)> = queue.filter_map(planned).collect();
    starts.sort();
    starts.into_iter().take(MAX_STARTS).map(|(at, job)| (job, at)).collect()
}

pub fn capacity(list: &NodeList) -> Capacity {
    let mut sums = [[0; 3]; 3];
    for node in &list.nodes {
        let amounts = |cpus: Option<u32>, gpus: Option<u32>, memory| {
            [cpus.map(u64::from), gpus.map(u64::from), memory].map(|it| it.unwrap_or(0))
        };
        let (total, claimed) = (
            amounts(node.cpus, node.gpus, node.memory_bytes),
            amounts(node.claimed_cpus, node.claimed_gpus, node.claimed_memory_bytes),
        );
        for part in 0..3 {
            sums[0][part] += total[part];
            sums[1][part] += claimed[part];
            sums[2][part] += if node.takes_jobs { 0 } else { total[part].saturating_sub(claimed[part]) };
        }
    }
    let [total, claimed, unavailable] = sums.map(|[cpus, gpus, memory_bytes]| Amounts { cpus, gpus, memory_bytes });
    Capacity { site: list.site.clone(), at: list.at, machines: list.nodes.len() as u64, total, claimed, unavailable }
}
