//! Builds the parts of a node list: the nodes' states and switches, the jobs' expected starts, and the capacity.

use std::collections::BTreeMap;

use gridscope_schema::batch::{Capacity, ResourceAmounts};
use gridscope_schema::series::{NodeList, NodeState};
use gridscope_schema::{UnixSeconds, hostlist};

use super::record::{Column, Record};
use super::values;

const MAX_EXPECTED_STARTS: usize = 20_000;
const MAX_REASON_CHARS: usize = 300;
/// The node states in which a node runs or accepts jobs.
const USABLE_STATES: [&str; 6] = ["idle", "mixed", "allocated", "completing", "planned", "reserved"];

/// Returns the state of each node from `sinfo`'s rows. A node has one row for each of its partitions.
pub fn node_states(records: &[Record]) -> Vec<NodeState> {
    let mut nodes: BTreeMap<String, NodeState> = BTreeMap::new();
    for record in records {
        let Some(node) = parse_node(record) else { continue };
        let node = nodes.entry(node.name.clone()).or_insert(node);
        if let Some(partition) = record.get(Column::Partition) {
            // A `*` marks the default partition.
            node.partitions.push(partition.trim_end_matches('*').to_owned());
        }
    }
    nodes.into_values().filter(|node| node.state != "future").collect()
}

fn parse_node(record: &Record) -> Option<NodeState> {
    let state_with_flags = record.get(Column::State).unwrap_or("unknown").to_lowercase();
    let state = state_with_flags.trim_end_matches(|character: char| !character.is_alphabetic());
    let is_responding = !state_with_flags.contains('*');
    // The counts are allocated/idle/other/total.
    let cpu_counts: Vec<u32> =
        record.get(Column::CpuStates)?.split('/').map(|count| count.parse().ok()).collect::<Option<_>>()?;
    let mib_as_bytes = |column| record.get(column)?.parse::<u64>().ok()?.checked_mul(1 << 20);
    let gpu_count = |column| record.get_raw(column).map(values::count_gres_gpus);
    Some(NodeState {
        name: record.get(Column::NodeList)?.into(),
        takes_jobs: is_responding && USABLE_STATES.contains(&state),
        state: if is_responding { state.into() } else { format!("{state}, not responding") },
        reason: record.get(Column::Reason).map(|reason| reason.chars().take(MAX_REASON_CHARS).collect()),
        partitions: Vec::new(),
        cpus: cpu_counts.get(3).copied(),
        claimed_cpus: cpu_counts.first().copied(),
        gpus: gpu_count(Column::Gres),
        claimed_gpus: gpu_count(Column::GresUsed),
        memory_bytes: mib_as_bytes(Column::Memory),
        claimed_memory_bytes: mib_as_bytes(Column::AllocMem),
        switch: None,
    })
}

/// Returns each node's leaf switch, from the output of `scontrol show topology`.
pub fn parse_topology(topology: &str) -> BTreeMap<String, String> {
    let mut switch_by_node = BTreeMap::new();
    for line in topology.lines() {
        let field = |key: &str| line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        // The switches of higher levels list the nodes below them too.
        if field("Level") == Some("0")
            && let Some(switch) = field("SwitchName")
            && let Some(nodes) = field("Nodes")
        {
            for node in hostlist::expand(nodes).unwrap_or_default() {
                switch_by_node.insert(node, switch.into());
            }
        }
    }
    switch_by_node
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExpectedStart {
    at: UnixSeconds,
    job_id: String,
}

/// Returns the earliest start times that the scheduler has planned, by job id.
pub fn expected_starts<'a>(queue: impl Iterator<Item = &'a Record>) -> BTreeMap<String, UnixSeconds> {
    let mut starts: Vec<ExpectedStart> = queue.filter_map(expected_start).collect();
    starts.sort();
    starts.into_iter().take(MAX_EXPECTED_STARTS).map(|start| (start.job_id, start.at)).collect()
}

/// Returns a pending job's planned start. For a range of array tasks, the time applies to the first task.
fn expected_start(record: &Record) -> Option<ExpectedStart> {
    if !record.has_state("PENDING") {
        return None;
    }
    let at = record.get(Column::Start)?.parse().ok()?;
    let job_ids = record.parse_id().and_then(|id| id.expand()).ok()?;
    Some(ExpectedStart { at, job_id: job_ids.into_iter().next()? })
}

/// Adds up the nodes' resources. On a node that takes no jobs, the unclaimed resources count as unavailable.
pub fn capacity(list: &NodeList) -> Capacity {
    let mut total = ResourceAmounts::default();
    let mut claimed = ResourceAmounts::default();
    let mut unavailable = ResourceAmounts::default();
    for node in &list.nodes {
        let node_total = amounts(node.cpus, node.gpus, node.memory_bytes);
        let node_claimed = amounts(node.claimed_cpus, node.claimed_gpus, node.claimed_memory_bytes);
        add_amounts(&mut total, node_total);
        add_amounts(&mut claimed, node_claimed);
        if !node.takes_jobs {
            unavailable.cpus += node_total.cpus.saturating_sub(node_claimed.cpus);
            unavailable.gpus += node_total.gpus.saturating_sub(node_claimed.gpus);
            unavailable.memory_bytes += node_total.memory_bytes.saturating_sub(node_claimed.memory_bytes);
        }
    }
    Capacity { site: list.site.clone(), at: list.at, machines: list.nodes.len() as u64, total, claimed, unavailable }
}

fn amounts(cpus: Option<u32>, gpus: Option<u32>, memory_bytes: Option<u64>) -> ResourceAmounts {
    ResourceAmounts {
        cpus: cpus.unwrap_or(0).into(),
        gpus: gpus.unwrap_or(0).into(),
        memory_bytes: memory_bytes.unwrap_or(0),
    }
}

fn add_amounts(sum: &mut ResourceAmounts, more: ResourceAmounts) {
    sum.cpus += more.cpus;
    sum.gpus += more.gpus;
    sum.memory_bytes += more.memory_bytes;
}
