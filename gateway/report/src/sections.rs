//! The sections that are made of readings, for jobs and nodes alike.

use std::collections::BTreeMap;

use gridscope_schema::hostlist;
use gridscope_schema::series::{Event, EventKind};

use crate::categories;
use crate::categories::{CATEGORIES, GPU, OTHER};
use crate::choice::{Choice, Statistic};
use crate::description::{Chart, Clock, Section};
use crate::gathering::{Node, PHASE_METRICS, Phase, Resampled};
use crate::table::Table;
use crate::thresholds::Thresholds;

/// The columns of the table of nodes, unless metrics are chosen.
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
const MAX_COLUMNS: usize = 8;

/// What is known of a node beside its readings.
#[derive(Default)]
pub struct NodeFacts {
    pub switch: Option<String>,
    pub gpu_model: Option<String>,
    /// Its page, if the reader may open that.
    pub link: Option<String>,
}

pub type Nodes = BTreeMap<String, NodeFacts>;

pub fn fix_scales(charts: &mut [Chart], choice: &Choice) {
    for chart in charts.iter_mut().filter(|_| choice.fitted != Some(true)) {
        chart.top = chart.limit.or((chart.unit == "%").then_some(100.0));
    }
}

/// A section for each category that has readings. Unless it was asked for, a chart that is all zero is only named.
pub fn by_category(mut charts: Vec<Chart>, choice: &Choice) -> Vec<Section> {
    let section = |title: &str| {
        let own = charts.extract_if(.., |chart| categories::category(&chart.metric) == title);
        let is_shown = |chart: &Chart| {
            choice.metrics.is_some()
                || choice.every_line == Some(true)
                || MAIN_METRICS.contains(&chart.metric.as_str())
                || chart.numbers().any(|number| number != 0.0)
        };
        let (charts, flat): (Vec<Chart>, _) = own.partition(is_shown);
        let names = Vec::from_iter(flat.into_iter().map(|chart| chart.title)).join(", ");
        Section {
            charts,
            note: (!names.is_empty()).then(|| format!("Zero throughout: {names}.")),
            ..Section::new(title)
        }
    };
    CATEGORIES.iter().map(|category| category.title).chain([OTHER]).map(section).collect()
}

pub fn not_measured<'a>(metrics: impl Iterator<Item = &'a String> + Clone, has_gpus: bool) -> Section {
    let is_missing = |title: &str| metrics.clone().all(|metric| categories::category(metric) != title);
    let missing = Vec::from_iter(CATEGORIES.iter().filter(|it| is_missing(it.title) && (has_gpus || it.title != GPU)));
    let table = Table::of("Not measured", &missing)
        .text("Category", |category| Some(category.title.into()))
        .text("What would supply it", |category| Some(category.supplied_by.into()));
    Section::of_tables("Not measured", [table.done()])
}

pub fn phases(phases: &[Phase], clock: &Clock) -> Section {
    let table =
        Table::of("Phases", phases)
            .text("From", |phase| Some(clock.time(phase.start)))
            .number("Lasts", "s", |phase| Some((phase.end - phase.start) as f64));
    let table = PHASE_METRICS.iter().fold(table, |table, (metric, _)| {
        table
            .number(categories::title(metric), categories::unit(metric), |it| it.means.get(*metric).copied())
            .optional()
    });
    let note = "Dotted lines in the charts mark where they change. The figures are a node's means.";
    Section { note: (!phases.is_empty()).then(|| note.into()), ..Section::of_tables("Phases", [table.done()]) }
}

fn gpus_of(node: &Node, facts: &Nodes) -> Option<String> {
    let model = facts.get(&node.name).and_then(|it| it.gpu_model.as_ref()).map(|model| format!(" ({model})"));
    (!node.gpus.is_empty()).then(|| node.gpus.join(", ") + &model.unwrap_or_default())
}

/// Each node's figures, and the nodes by switch with their GPUs.
pub fn nodes(gathered: &Resampled, facts: &Nodes, choice: &Choice, thresholds: &Thresholds) -> Section {
    let (mut present, statistic) = (gathered.metrics(), choice.statistic.unwrap_or_default());
    let wanted = choice.metrics.clone().unwrap_or_else(|| MAIN_METRICS.map(String::from).into());
    let mut shown = Vec::from_iter(wanted.iter().filter(|metric| present.remove(metric)));
    if choice.metrics.is_none() && shown.iter().any(|metric| *metric == "job_memory") {
        shown.retain(|metric| *metric != "memory_used");
    }
    shown.truncate(MAX_COLUMNS);
    let name = ["Least", "Mean", "Greatest"][statistic as usize];
    let mut figures = Table::of(&format!("{name} by node"), if shown.is_empty() { &[] } else { &gathered.nodes[..] })
        .text("Node", |node| Some(node.name.clone()))
        .links(|node| facts.get(&node.name)?.link.clone());
    for metric in shown {
        let is_shared = gathered.nodes.iter().any(|node| node.figures.get(metric).is_some_and(|it| it.is_shared));
        let label = format!("{}{}", categories::title(metric), if is_shared { " (shared)" } else { "" });
        let level = |node: &Node| {
            let own = node.figures.get(metric).filter(|it| !it.is_shared)?;
            thresholds.level(metric, statistic, own.values[statistic as usize], own.limit)
        };
        figures = figures
            .number(&label, categories::unit(metric), |node| Some(node.figures.get(metric)?.values[statistic as usize]))
            .levels(level);
    }
    let mut groups: BTreeMap<(Option<String>, Option<String>), Vec<&str>> = BTreeMap::new();
    for node in &gathered.nodes {
        let switch = facts.get(&node.name).and_then(|it| it.switch.clone());
        groups.entry((switch, gpus_of(node, facts))).or_default().push(&node.name);
    }
    groups.retain(|key, _| *key != (None, None) || gathered.nodes.len() > 1);
    let groups = Vec::from_iter(groups);
    let list = Table::of("Node list", &groups)
        .text("Switch", |((switch, _), _)| switch.clone())
        .optional()
        .text("Nodes", |(_, names)| Some(hostlist::compress(names.iter().copied())))
        .text("GPUs on each", |((_, gpus), _)| gpus.clone())
        .optional()
        .number("Count", "", |(_, names)| Some(names.len() as f64));
    let has_gpus = statistic != Statistic::Mean && gathered.nodes.iter().any(|node| node.gpus.len() > 1);
    let note = has_gpus.then(|| "A node's GPUs count together.".into());
    Section { note, ..Section::of_tables("Nodes", [figures.done(), list.done()]) }
}

pub fn event_name(kind: EventKind) -> &'static str {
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

pub fn errors(events: &[(String, Event)], clock: &Clock) -> Table {
    Table::of("System errors", events)
        .text("When", |(_, event)| Some(clock.time(event.at)))
        .text("Node", |(host, _)| Some(host.clone()))
        .text("Error", |(_, event)| Some(event_name(event.kind).into()))
        .text("The system's words", |(_, event)| Some(event.text.clone()).filter(|text| !text.is_empty()))
        .optional()
        .done()
}
