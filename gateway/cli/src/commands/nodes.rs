//! `gridscope nodes` and `gridscope metrics`

use std::collections::BTreeMap;

use clap::Args;
use gridscope_runtime::format;
use gridscope_schema::hostlist;
use gridscope_schema::metrics::METRICS;

use crate::client::Client;
use crate::options::Target;
use crate::output;
use crate::output::{Column, Format, Output, Rows, cell, wrapped};
use crate::queries::list_nodes::Node;
use crate::queries::{ListNodes, any_of, field, list_nodes};

const MAX_NODES: usize = 10_000;

#[derive(Args)]
pub struct Arguments {
    /// Only these nodes, as a host list such as n[01-04].
    #[arg(value_name = "HOSTS")]
    hosts: Vec<String>,
    /// Only nodes at this site.
    #[arg(long)]
    site: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let names = hostlist::expand(&arguments.hosts.join(",")).map_err(anyhow::Error::msg)?;
    let mut client = Client::for_stored_data(&arguments.target)?;
    let variables =
        list_nodes::Variables { site: any_of(&arguments.site), name: any_of(&names), first: MAX_NODES as i64 };
    let response = client.query::<ListNodes>(variables)?;
    let nodes = field!(response.nodes);

    let empty_note = "no node of your sites has reported; `gridscope-agent run --node` reports one";
    Rows::new(arguments.output.format, &columns(), empty_note).print_field(nodes)?;
    if arguments.output.format == Format::Table {
        print_node_notes(nodes.data)?;
    }
    if nodes.data.len() == MAX_NODES {
        output::note(format!("note: these are the first {MAX_NODES}; --site narrows them"));
    }
    client.note_freshness(true);
    Ok(())
}

fn columns() -> Vec<Column<Node>> {
    let sample_column =
        |header, metric: &'static str| Column::number(header, move |node| latest_sample(node, metric)).optional();
    vec![
        Column::text("SITE", |node: &Node| cell::text(&node.site)),
        Column::text("NODE", |node: &Node| cell::text(&node.name)),
        Column::text("STATE", |node: &Node| cell::or_blank(&node.state)).optional(),
        Column::number("CPUS", |node: &Node| claimed_of_total(node.claimed_cpus, node.cpus)),
        Column::number("GPUS", |node: &Node| claimed_of_total(node.claimed_gpus, node.gpus)).optional(),
        sample_column("CPU USE", "cpu_used"),
        sample_column("LOAD", "load"),
        sample_column("MEMORY", "memory_used"),
        sample_column("GPU USE", "gpu_used"),
        Column::text("LAST SAMPLE", |node: &Node| cell::time(node.last_sample)),
        Column::number("DROPPED", |node: &Node| cell::count(node.dropped_readings)).optional(),
        Column::text("REASON", |node: &Node| cell::or_blank(&node.reason)).optional(),
    ]
}

fn latest_sample(node: &Node, metric: &str) -> String {
    let Some(sample) = node.latest.iter().find(|sample| sample.metric == metric) else { return String::new() };
    sample.unit.as_ref().map(|unit| format::quantity(sample.value, unit)).unwrap_or_default()
}

fn claimed_of_total(claimed: Option<i64>, total: Option<i64>) -> String {
    match total {
        None | Some(0) => String::new(),
        Some(total) => format!("{}/{total}", cell::text(&claimed)),
    }
}

/// Prints each distinct note once, after the list of the nodes that have the note.
fn print_node_notes(nodes: &[Node]) -> std::io::Result<()> {
    let mut hosts_by_note = BTreeMap::<String, Vec<&str>>::new();
    for node in nodes {
        for note in &node.notes {
            hosts_by_note.entry(cell::text(note)).or_default().push(&node.name);
        }
    }
    for (note, hosts) in hosts_by_note {
        output::print(&wrapped("", &format!("{}: {note}", cell::safe(&hostlist::compress(hosts)))))?;
    }
    Ok(())
}

/// Prints the reference of the metrics in Markdown. `docs/metrics.md` is this output.
pub fn print_metrics() -> anyhow::Result<()> {
    let introduction = "# The metrics\n\n`gridscope metrics` prints this page. [Nodes and GPUs](nodes.md) says where each comes from.\n";
    let rows: String = METRICS
        .iter()
        .map(|metric| format!("| `{}` | {} | {} |\n", metric.name, metric.unit, metric.description))
        .collect();
    Ok(output::print(&format!("{introduction}\n| Metric | Unit | Meaning |\n|---|---|---|\n{rows}"))?)
}
