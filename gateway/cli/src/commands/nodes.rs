//! `gridscope nodes` and `gridscope metrics`

use clap::Args;
use gridscope_runtime::format;
use gridscope_schema::hostlist;
use gridscope_schema::metrics::METRICS;
use serde_json::{Value, json};

use crate::arguments::{Target, any_of};
use crate::client::Client;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, wrapped};

const MAX_NODES: usize = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// Only these, such as n[01-04].
    #[arg(value_name = "HOSTS")]
    hosts: Vec<String>,
    /// Only this site's.
    #[arg(long)]
    site: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

fn latest(node: &Value, metric: &str) -> String {
    let reading = cell::items(&node["latest"]).iter().find(|reading| reading["metric"] == metric);
    reading.and_then(|it| Some(format::quantity(it["value"].as_f64()?, it["unit"].as_str()?))).unwrap_or_default()
}

fn claimed(part: &Value, all: &Value) -> String {
    if all.is_null() || *all == 0 { String::new() } else { format!("{}/{all}", cell::text(part)) }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    const QUERY: &str =
        "query($site: [String!], $name: [String!], $first: Int!) { nodes(site: $site, name: $name, first: $first) {
        site name state stateAsOf reason partitions cpus claimedCpus gpus claimedGpus memoryBytes claimedMemoryBytes
        kind processor lastSample droppedReadings notes latest { metric unit value } } }";
    let names = hostlist::expand(&arguments.hosts.join(",")).map_err(anyhow::Error::msg)?;
    let mut client = Client::for_records(&arguments.target)?;
    let answer =
        client.query(QUERY, json!({ "site": any_of(&arguments.site), "name": any_of(&names), "first": MAX_NODES }))?;
    let nodes = cell::items(&answer["nodes"]);
    let columns = [
        Column::text("SITE", "/site", cell::text),
        Column::text("NODE", "/name", cell::text),
        Column::text("STATE", "/state", cell::or_blank).optional(),
        Column::number("CPUS", "", |node| claimed(&node["claimedCpus"], &node["cpus"])),
        Column::number("GPUS", "", |node| claimed(&node["claimedGpus"], &node["gpus"])).optional(),
        Column::number("CPU USE", "", |node| latest(node, "cpu_used")).optional(),
        Column::number("LOAD", "", |node| latest(node, "load")).optional(),
        Column::number("MEMORY", "", |node| latest(node, "memory_used")).optional(),
        Column::number("GPU USE", "", |node| latest(node, "gpu_used")).optional(),
        Column::text("LAST SAMPLE", "/lastSample", cell::time),
        Column::number("DROPPED", "/droppedReadings", cell::count).optional(),
        Column::text("REASON", "/reason", cell::or_blank).optional(),
    ];
    let nothing = "no node that you look after is known; `gridscope-agent run --node` reports one";
    Rows::new(arguments.output.format, &columns, nothing).print_all(nodes.to_vec())?;
    let mut notes = std::collections::BTreeMap::<String, Vec<&str>>::new();
    for node in nodes.iter().filter(|_| arguments.output.format == Format::Table) {
        cell::items(&node["notes"])
            .iter()
            .for_each(|note| notes.entry(cell::text(note)).or_default().extend(node["name"].as_str()));
    }
    for (note, hosts) in notes {
        output::print(&wrapped("", &format!("{}: {note}", cell::safe(&hostlist::compress(hosts)))))?;
    }
    if nodes.len() == MAX_NODES {
        output::note(format!("note: these are the first {MAX_NODES}; --site narrows them"));
    }
    client.note_freshness(true);
    Ok(())
}

/// In Markdown. `docs/metrics.md` is its output.
pub fn print_metrics() -> anyhow::Result<()> {
    let rows: String = METRICS.iter().map(|it| format!("| `{}` | {} | {} |\n", it.name, it.unit, it.about)).collect();
    let lead = "# The metrics\n\n`gridscope metrics` prints this page. [Nodes and GPUs](nodes.md) says where each comes from.\n";
    Ok(output::print(&format!("{lead}\n| Metric | Unit | Meaning |\n|---|---|---|\n{rows}"))?)
}
