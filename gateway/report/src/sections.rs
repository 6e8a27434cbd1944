//! The sections that are made from samples. Reports of jobs and of nodes share them.

use std::collections::BTreeMap;

use gridscope_schema::hostlist;
use gridscope_schema::series::EventKind;

use crate::categories::{self, CATEGORIES, Category, GPU, OTHER};
use crate::choice::{Choice, Statistic};
use crate::description::{Chart, Section, Table, TimeFormatter};
use crate::resampling::{HostEvent, NodeStatistics, PHASE_METRICS, Phase, Resampled};
use crate::text::non_empty;
use crate::thresholds::Thresholds;

/// The metrics that are charted even if they are zero throughout. They are also the default columns of the node table.
const MAIN_METRICS: [&str; 12] = [
    "cpu_used",
    "load",
    "job_memory",
    "memory_used",
    "gpu_used",
    "gpu_sm_active",
    "gpu_memory",
    "flops",
    "memory_bandwidth",
    "node_power",
    "cpu_power",
    "infiniband_in",
];
const MAX_METRIC_COLUMNS: usize = 8;

/// What is known about a node apart from its samples.
#[derive(Default)]
pub struct NodeFacts {
    pub switch: Option<String>,
    pub gpu_model: Option<String>,
    /// The address of the node's page, if the reader may open it.
    pub link: Option<String>,
}

/// The facts about each node, by its name.
pub type NodeFactsByName = BTreeMap<String, NodeFacts>;

/// Makes each chart's axis reach the metric's limit, or 100 %, unless the reader chose fitted axes.
pub fn fix_scales(charts: &mut [Chart], choice: &Choice) {
    if choice.fitted == Some(true) {
        return;
    }
    for chart in charts {
        chart.top = chart.limit.or((chart.unit == "%").then_some(100.0));
    }
}

/// Returns whether a chart is drawn. A minor metric that is zero throughout is only named, unless it was selected.
fn is_drawn(chart: &Chart, choice: &Choice) -> bool {
    choice.metrics.is_some()
        || choice.has_every_line()
        || MAIN_METRICS.contains(&chart.metric.as_str())
        || chart.known_values().any(|value| value != 0.0)
}

/// Sorts charts into a section for each category. A category without charts gives an empty section.
pub fn chart_sections(mut charts: Vec<Chart>, choice: &Choice) -> Vec<Section> {
    let mut sections = Vec::new();
    for title in CATEGORIES.iter().map(|category| category.title).chain([OTHER]) {
        let mut section = Section::new(title);
        let mut zero_titles = Vec::new();
        for chart in charts.extract_if(.., |chart| categories::category(&chart.metric) == title) {
            if is_drawn(&chart, choice) {
                section.charts.push(chart);
            } else {
                zero_titles.push(chart.title);
            }
        }
        section.note = non_empty(zero_titles.join(", ")).map(|titles| format!("Zero throughout: {titles}."));
        sections.push(section);
    }
    sections
}

/// Returns the section that lists the categories without any metric, and says how to collect each of them.
pub fn not_measured_section<'a>(metrics: impl Iterator<Item = &'a String> + Clone, has_gpus: bool) -> Section {
    let is_expected = |category: &Category| has_gpus || category.title != GPU;
    let is_measured = |category: &Category| metrics.clone().any(|name| categories::category(name) == category.title);
    let missing: Vec<&Category> =
        CATEGORIES.iter().filter(|category| is_expected(category) && !is_measured(category)).collect();
    let table = Table::builder("Not measured", &missing)
        .text("Category", |category| Some(category.title.into()))
        .text("What would supply it", |category| Some(category.supplied_by.into()));
    Section::with_tables("Not measured", [table.finish()])
}

pub(crate) fn phase_section(phases: &[Phase], formatter: &TimeFormatter) -> Section {
    let mut table = Table::builder("Phases", phases).text("From", |phase| Some(formatter.format(phase.start)));
    table = table.number("Lasts", "s", |phase| Some((phase.end - phase.start) as f64));
    for metric in &PHASE_METRICS {
        let mean = |phase: &Phase| phase.means.get(metric.name).copied();
        table = table.number(categories::title(metric.name), categories::unit(metric.name), mean).omit_if_empty();
    }
    let note = "Dotted lines in the charts mark the start of each phase. The values are means per node.";
    Section { note: (!phases.is_empty()).then(|| note.into()), ..Section::with_tables("Phases", [table.finish()]) }
}

/// Returns the metrics that get a column in the node table.
fn metric_columns(resampled: &Resampled, choice: &Choice) -> Vec<String> {
    let mut columns = choice.metrics.clone().unwrap_or_else(|| MAIN_METRICS.map(String::from).into());
    // Removing each metric from the set also drops a metric that was selected twice.
    let mut available = resampled.metrics();
    columns.retain(|metric| available.remove(metric));
    if choice.metrics.is_none() && columns.iter().any(|metric| metric == "job_memory") {
        columns.retain(|metric| metric != "memory_used");
    }
    columns.truncate(MAX_METRIC_COLUMNS);
    columns
}

/// Returns the table with a row for each node, and the chosen statistic of each metric.
fn statistics_table(resampled: &Resampled, facts: &NodeFactsByName, choice: &Choice, thresholds: &Thresholds) -> Table {
    let statistic = choice.statistic.unwrap_or_default();
    let title = match statistic {
        Statistic::Min => "Least by node",
        Statistic::Mean => "Mean by node",
        Statistic::Max => "Greatest by node",
    };
    let metrics = metric_columns(resampled, choice);
    let nodes: &[NodeStatistics] = if metrics.is_empty() { &[] } else { &resampled.nodes };
    let mut table = Table::builder(title, nodes)
        .text("Node", |node| Some(node.name.clone()))
        .links(|node| facts.get(&node.name)?.link.clone());
    for metric in &metrics {
        let is_shared = nodes.iter().filter_map(|node| node.metrics.get(metric)).any(|summary| summary.is_shared);
        let label = format!("{}{}", categories::title(metric), if is_shared { " (shared)" } else { "" });
        let value = |node: &NodeStatistics| Some(node.metrics.get(metric)?.statistics.get(statistic));
        let level = |node: &NodeStatistics| {
            let summary = node.exclusive_summary(metric)?;
            thresholds.level(metric, statistic, summary.statistics.get(statistic), summary.limit)
        };
        table = table.number(&label, categories::unit(metric), value).levels(level);
    }
    table.finish()
}

/// What the nodes in one row of the node list have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NodeGroup {
    switch: Option<String>,
    /// The numbers of the job's GPUs on each node, and their model.
    gpus: Option<String>,
}

impl NodeGroup {
    fn of(node: &NodeStatistics, facts: Option<&NodeFacts>) -> NodeGroup {
        let switch = facts.and_then(|facts| facts.switch.clone());
        if node.gpus.is_empty() {
            return NodeGroup { switch, gpus: None };
        }
        let numbers = node.gpus.join(", ");
        let gpus = match facts.and_then(|facts| facts.gpu_model.as_ref()) {
            Some(model) => format!("{numbers} ({model})"),
            None => numbers,
        };
        NodeGroup { switch, gpus: Some(gpus) }
    }
}

/// Returns the table of the nodes, grouped by their switch and their GPUs.
fn node_list_table(nodes: &[NodeStatistics], facts: &NodeFactsByName) -> Table {
    let mut names_by_group: BTreeMap<NodeGroup, Vec<&str>> = BTreeMap::new();
    for node in nodes {
        let group = NodeGroup::of(node, facts.get(&node.name));
        // A list that has only the name of a single node would add nothing.
        if nodes.len() > 1 || group.switch.is_some() || group.gpus.is_some() {
            names_by_group.entry(group).or_default().push(&node.name);
        }
    }
    let rows: Vec<(NodeGroup, Vec<&str>)> = names_by_group.into_iter().collect();
    Table::builder("Node list", &rows)
        .text("Switch", |(group, _)| group.switch.clone())
        .omit_if_empty()
        .text("Nodes", |(_, names)| Some(hostlist::compress(names.iter().copied())))
        .text("GPUs on each", |(group, _)| group.gpus.clone())
        .omit_if_empty()
        .number("Count", "", |(_, names)| Some(names.len() as f64))
        .finish()
}

/// Returns the section with each node's statistics, and with the list of nodes by switch.
pub fn node_section(
    resampled: &Resampled,
    facts: &NodeFactsByName,
    choice: &Choice,
    thresholds: &Thresholds,
) -> Section {
    let tables = [statistics_table(resampled, facts, choice, thresholds), node_list_table(&resampled.nodes, facts)];
    let mut section = Section::with_tables("Nodes", tables);
    let shows_extremes = choice.statistic.unwrap_or_default() != Statistic::Mean;
    if shows_extremes && resampled.nodes.iter().any(|node| node.gpus.len() > 1) {
        section.note = Some("A node's GPUs count together.".into());
    }
    section
}

pub(crate) fn event_name(kind: EventKind) -> &'static str {
    match kind {
        EventKind::OutOfMemory => "out of memory",
        EventKind::Segfault => "segfault",
        EventKind::Xid => "GPU error",
        EventKind::Hardware => "hardware error",
        EventKind::LinkDown => "link down",
        EventKind::FileSystem => "file system",
        EventKind::HungTask => "hung task",
    }
}

/// Returns the table of the errors that the nodes logged.
pub fn error_table(events: &[HostEvent], formatter: &TimeFormatter) -> Table {
    Table::builder("System errors", events)
        .text("When", |logged| Some(formatter.format(logged.event.at)))
        .text("Node", |logged| Some(logged.host.clone()))
        .text("Error", |logged| Some(event_name(logged.event.kind).into()))
        .text("The system's words", |logged| non_empty(logged.event.text.clone()))
        .omit_if_empty()
        .finish()
}
