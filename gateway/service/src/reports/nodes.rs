//! The history of one node, and one metric across a site's nodes.

use std::ops::RangeInclusive;

use gridscope_report::choice::{By, Choice};
use gridscope_report::description::{Report, Section, TimeFormatter};
use gridscope_report::plots::{Bar, Lane};
use gridscope_report::resampling::{Resampled, Resampler};
use gridscope_report::sections::NodeFacts;
use gridscope_report::table::Table;
use gridscope_report::thresholds::Thresholds;
use gridscope_report::{categories, job, plots, sections};
use gridscope_runtime::format;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::Field;
use gridscope_schema::series::{Chunk, EventKind};
use gridscope_schema::time::HOUR;
use gridscope_schema::{UnixSeconds, field};
use gridscope_store::query::{Filter, PageRequest, Sort};

use super::{blank, node_page};
use crate::Result;
use crate::node_metrics::nodes::{Node, NodeFilter};
use crate::node_metrics::visibility::NodeVisibility;
use crate::node_metrics::{cluster, nodes};
use crate::query::QueryContext;
use crate::query::anonymous::occupancy::Occupant;

const MAX_JOBS: usize = 300;
/// The maximum number of jobs that are read to find a node's jobs. All the site's multi-node jobs are among them.
const MAX_SEARCHED_JOBS: usize = 20_000;
const BATCH_SIZE: usize = 2000;
const MAX_LANES: usize = 12;
const MAX_NODE_HOURS: i64 = 50_000;
/// How far before and after the period samples are loaded, to find out how often a metric is sampled.
const MARGIN_SECONDS: i64 = 600;

type Span = RangeInclusive<UnixSeconds>;

/// A job's time on a node.
struct NodeJob {
    start: UnixSeconds,
    end: UnixSeconds,
    /// `None` if the caller may not see the job.
    attempt: Option<Attempt>,
}

impl NodeJob {
    fn label(&self) -> String {
        self.attempt.as_ref().map_or("in use".into(), |attempt| attempt.scheduler_id.clone())
    }
}

struct NodeJobs {
    /// The latest first.
    jobs: Vec<NodeJob>,
    is_complete: bool,
}

/// Selects the attempts that may have run on a node within `span`.
fn candidates(node: &Node, span: &Span) -> Filter {
    let spellings = [node.name.clone(), node.name.to_uppercase()];
    let named = spellings
        .iter()
        .flat_map(|name| [Filter::is(Field::Host, name.clone()), Filter::StartsWith(Field::Host, format!("{name}."))]);
    Filter::All(vec![
        Filter::in_table(field::Table::Attempts),
        Filter::is(Field::Site, node.site.clone()),
        Filter::Any(named.chain([Filter::Between(Field::Nodes, 2, i64::MAX)]).collect()),
        Filter::Between(Field::Started, i64::MIN, *span.end()),
        Filter::active_since(*span.start()),
    ])
}

async fn jobs_on(context: &QueryContext, node: &Node, span: &Span) -> Result<NodeJobs> {
    let mut request = PageRequest::first(candidates(node, span), &[Sort::descending(Field::Started)], BATCH_SIZE);
    let mut jobs = Vec::new();
    for _ in 0..MAX_SEARCHED_JOBS / BATCH_SIZE {
        let page = context.all_users().occupants(request).await?;
        for Occupant { attempt, is_visible } in page.occupants {
            let end = if attempt.is_open { context.watermark(&attempt) } else { attempt.ended };
            let Some((start, end)) = attempt.started.zip(end) else { continue };
            if end >= *span.start() && node.has_run(&attempt) && attempt.hosts().contains(&node.name) {
                jobs.push(NodeJob { start, end, attempt: is_visible.then_some(attempt) });
            }
        }
        if jobs.len() > MAX_JOBS {
            jobs.truncate(MAX_JOBS);
            break;
        }
        let Some(next) = page.next else { return Ok(NodeJobs { jobs, is_complete: true }) };
        request = next;
    }
    Ok(NodeJobs { jobs, is_complete: false })
}

/// Puts each job into the first lane that is free at its start. If all lanes are taken, jobs overlap in the last.
fn job_lanes(jobs: &[NodeJob]) -> Vec<Lane> {
    let mut lanes: Vec<Lane> = Vec::new();
    for job in jobs.iter().rev() {
        let free = lanes.iter().position(|lane| lane.bars.last().is_none_or(|last| last.to <= job.start));
        if free.is_none() && lanes.len() < MAX_LANES {
            lanes.push(Lane { label: if lanes.is_empty() { "jobs" } else { "" }.into(), ..Lane::default() });
        }
        let index = free.unwrap_or(lanes.len() - 1);
        let colour = job.attempt.as_ref().map_or("pending", |attempt| attempt.state.into());
        lanes[index].bars.push(Bar { from: job.start, to: job.end, colour, hint: job.label() });
    }
    lanes
}

fn jobs_section(jobs: &[NodeJob], resampled: &Resampled, span: &Span, clock: &TimeFormatter) -> Section {
    let table = Table::builder("Jobs", jobs)
        .text("Job", |job| Some(job.label()))
        .links(|job| Some(format!("/jobs/{}", job.attempt.as_ref()?.job_id)))
        .text("User", |job| Some(job.attempt.as_ref()?.description.user.clone()))
        .text("Name", |job| job.attempt.as_ref()?.description.name.clone())
        .text("State", |job| Some(<&str>::from(job.attempt.as_ref()?.state).into()))
        .text("Started", |job| Some(clock.format(job.start)))
        .number("Wall time", "s", |job| Some((job.end - job.start) as f64));
    let tables = [sections::error_table(&resampled.events, clock), table.finish()];
    let mut section = Section { leads: true, ..Section::with_tables("Jobs and errors", tables) };
    let mut lanes = job_lanes(jobs);
    lanes.extend(job::error_lane(&resampled.events));
    if lanes.is_empty() {
        section.note = Some("No job or error on it is known in this period.".into());
    } else {
        section.drawings.push(plots::timeline("What ran on it", &lanes, *span.start(), *span.end(), clock));
    }
    section
}

/// Keeps only hardware events, without their text. The kernel's messages name other users' programs.
fn redact_events(samples: &mut Chunk) {
    samples.events.retain(|event| {
        event.job.is_none() && matches!(event.kind, EventKind::Hardware | EventKind::LinkDown | EventKind::Xid)
    });
    for event in &mut samples.events {
        event.text.clear();
    }
}

async fn resample(context: &QueryContext, nodes: &[Node], choice: &Choice, span: &Span) -> Result<Resampled> {
    let mut resampler = Resampler::new(choice.clone(), span.clone(), nodes.len());
    for node in nodes {
        let mut samples = node.samples(&**context.series(), span, MARGIN_SECONDS).await?;
        samples.series.retain(|key, _| nodes.len() == 1 || choice.includes_metric(&key.metric));
        if !node.is_administered {
            redact_events(&mut samples);
        }
        resampler.add_host(&node.name, samples)?;
    }
    let mut resampled = resampler.finish();
    sections::fix_scales(&mut resampled.charts, choice);
    Ok(resampled)
}

fn add_node_facts(report: &mut Report, node: &Node) {
    let clock = report.time_formatter();
    let state = node.state();
    let claimed_of = |claimed: Option<u32>, total: Option<u32>| {
        let total = total.filter(|total| *total > 0)?;
        Some(claimed.map_or(total.to_string(), |claimed| format!("{claimed} of {total} claimed")))
    };
    report.add_facts([
        ("Site", Some(node.site.clone())),
        ("State", state.map(|state| state.state.clone())),
        ("As of", node.listing.as_ref().map(|listing| clock.format(listing.at))),
        ("Reason", state.and_then(|state| state.reason.clone())),
        ("Partitions", state.map(|state| state.partitions.join(", ")).filter(|names| !names.is_empty())),
        ("Switch", state.and_then(|state| state.switch.clone())),
        ("CPUs", claimed_of(state.and_then(|state| state.claimed_cpus), node.cpus())),
        ("GPUs", claimed_of(state.and_then(|state| state.claimed_gpus), node.gpus())),
        ("Memory", node.memory_bytes().map(format::bytes)),
        ("Processor", node.hardware.processor.clone()),
        ("GPU model", node.hardware.gpus.first().cloned()),
        ("Last sample", node.last_sample.map(|at| clock.format(at))),
    ]);
}

async fn describe_node(
    context: &QueryContext,
    node: &Node,
    choice: &Choice,
    span: &Span,
    report: &mut Report,
) -> Result<()> {
    let resampled = context.with_report_permit(resample(context, std::slice::from_ref(node), choice, span)).await?;
    let NodeJobs { jobs, is_complete } = jobs_on(context, node, span).await?;
    report.title = format!("Node {}", node.name);
    add_node_facts(report, node);
    if node.is_administered {
        report.warnings.extend(node.notes.iter().map(|note| format!("Its agent says: {note}")));
    }
    if !is_complete {
        report.warnings.push("Only its latest jobs are listed: take a shorter period.".into());
    }
    report.warnings.extend(resampled.omissions.iter().cloned());
    report.metrics = categories::metric_names(resampled.metrics().into_iter());
    let not_measured = sections::not_measured_section(resampled.metrics().iter().copied(), node.gpus() > Some(0));
    let jobs = jobs_section(&jobs, &resampled, span, &report.time_formatter());
    report.add_sections([jobs]);
    report.add_sections(sections::chart_sections(resampled.charts, choice).into_iter().chain([not_measured]));
    Ok(())
}

async fn describe_site(
    context: &QueryContext,
    mut nodes: Vec<Node>,
    mut choice: Choice,
    span: &Span,
    report: &mut Report,
) -> Result<()> {
    report.title = format!("The nodes of {}", nodes[0].site);
    report.metrics = cluster::metrics_of(&nodes);
    let chosen = choice.select_hosts(&Vec::from_iter(nodes.iter().map(|node| node.name.clone())))?;
    nodes.retain(|node| chosen.binary_search(&node.name).is_ok());
    if (span.end() - span.start()) / HOUR * nodes.len() as i64 > MAX_NODE_HOURS {
        return Err(format!(
            "that is more than {MAX_NODE_HOURS} hours of nodes: take a shorter period, or fewer nodes"
        )
        .into());
    }
    choice.metrics.get_or_insert_with(|| report.metrics.iter().take(1).map(|metric| metric.name.clone()).collect());
    choice.by.get_or_insert(By::Node);
    let resampled = context.with_report_permit(resample(context, &nodes, &choice, span)).await?;

    let facts = |node: &Node| NodeFacts {
        switch: node.state().and_then(|state| state.switch.clone()),
        gpu_model: node.hardware.gpus.first().cloned(),
        link: Some(node_page(&node.site, &node.name)),
    };
    let facts = nodes.iter().map(|node| (node.name.clone(), facts(node))).collect();
    let mut by_node = sections::node_section(&resampled, &facts, &choice, &Thresholds::default());
    by_node.tables.retain(|table| table.title.ends_with("by node"));
    let errors =
        Section::with_tables("System errors", [sections::error_table(&resampled.events, &report.time_formatter())]);
    report.warnings.extend(resampled.omissions);
    if resampled.charts.is_empty() {
        report.warnings.push("No node has samples of this metric in this period.".into());
    }
    report.add_sections(sections::chart_sections(resampled.charts, &choice).into_iter().chain([by_node, errors]));
    Ok(())
}

/// Returns the report of one node, by default for the last day, or of all the site's nodes, by default for six hours.
/// Returns `None` if the caller may see no such node.
pub async fn report(
    context: &QueryContext,
    site: Option<String>,
    name: Option<String>,
    choice: Choice,
) -> Result<Option<Report>> {
    choice.check()?;
    let is_one_node = name.is_some();
    let filter = NodeFilter { sites: site.map(|site| vec![site]), names: name.map(|name| vec![name]) };
    let mut nodes = nodes::visible(context, &NodeVisibility::as_user(context).await?, filter).await?;
    let Some(site) = nodes.first().map(|node| node.site.clone()) else { return Ok(None) };
    nodes.retain(|node| node.site == site);

    let default_hours = if is_one_node { 24 } else { 6 };
    let until = choice.until.unwrap_or(context.now).clamp(0, context.now);
    let since = choice.since.unwrap_or(until - default_hours * HOUR).clamp(0, until);
    let mut report = Report { live: choice.until.is_none(), ..blank(context, choice.time_zone.clone())? };
    report.subtitle =
        Some(format!("{} to {}", report.time_formatter().format(since), report.time_formatter().format(until)));
    if is_one_node {
        describe_node(context, &nodes[0], &choice, &(since..=until), &mut report).await?;
    } else {
        describe_site(context, nodes, choice, &(since..=until), &mut report).await?;
    }
    Ok(Some(report))
}
