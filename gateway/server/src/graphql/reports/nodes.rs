//! A node's history, and one metric across a site's nodes.

use std::ops::RangeInclusive;

use async_graphql::Result;
use gridscope_report::choice::{By, Choice};
use gridscope_report::description::{Clock, Report, Section};
use gridscope_report::figures::{Bar, Lane};
use gridscope_report::gathering::{Resampled, Resampler};
use gridscope_report::sections::NodeFacts;
use gridscope_report::table::Table;
use gridscope_report::thresholds::Thresholds;
use gridscope_report::{categories, figures, job, sections};
use gridscope_runtime::format;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::Field;
use gridscope_schema::series::EventKind;
use gridscope_schema::{UnixSeconds, field};
use gridscope_store::query::{Filter, PageRequest, Sort};
use gridscope_store::scope::Scope;

use super::{blank, node_page};
use crate::graphql::nodes;
use crate::graphql::nodes::{Node, Sight};
use crate::reads::QueryContext;

const MAX_JOBS: usize = 300;
/// A job on several nodes is found only by going through all such.
const MAX_SEARCHED: usize = 20_000;
const MAX_LANES: usize = 12;
const MAX_NODE_HOURS: i64 = 50_000;

type Span = RangeInclusive<UnixSeconds>;

/// A job on a node. Of one that the caller may not see, only the times are kept.
struct Stay {
    from: UnixSeconds,
    to: UnixSeconds,
    attempt: Option<Attempt>,
}

/// The latest first, and whether they are all.
async fn stays(reads: &QueryContext, node: &Node, span: &Span) -> Result<(Vec<Stay>, bool)> {
    let spellings = [node.name.clone(), node.name.to_uppercase()];
    let named = spellings
        .iter()
        .flat_map(|name| [Filter::is(Field::Host, name.clone()), Filter::StartsWith(Field::Host, format!("{name}."))]);
    let rows = Filter::All(vec![
        Filter::in_table(field::Table::Attempts),
        Filter::is(Field::Site, node.site.clone()),
        Filter::Any(named.chain([Filter::Between(Field::Nodes, 2, i64::MAX)]).collect()),
        Filter::Between(Field::Started, i64::MIN, *span.end()),
        Filter::lasts_past(*span.start()),
    ]);
    let (mut request, mut stays) = (PageRequest::first(rows, &[Sort::descending(Field::Started)], 2000), Vec::new());
    for _ in 0..MAX_SEARCHED / request.limit {
        let page = reads.in_turn(reads.gateway.store.page(&Scope::everything(), request.clone())).await?;
        request.after = page.rows.last().map(|row| request.cursor(row));
        for row in
            page.rows.into_iter().filter(|row| node.counts(&row.attempt) && row.attempt.hosts().contains(&node.name))
        {
            let end = if row.attempt.is_open { reads.clock(&row.attempt) } else { row.attempt.ended };
            let Some((from, to)) = row.attempt.started.zip(end).filter(|(_, end)| end >= span.start()) else {
                continue;
            };
            stays.push(Stay { from, to, attempt: reads.scope.includes(&row).then_some(row.attempt) });
        }
        if !page.has_more || stays.len() > MAX_JOBS {
            let is_all = stays.len() <= MAX_JOBS;
            return Ok((stays.into_iter().take(MAX_JOBS).collect(), is_all));
        }
    }
    Ok((stays, false))
}

fn jobs(stays: &[Stay], gathered: &Resampled, span: &Span, clock: &Clock) -> Section {
    let name = |stay: &Stay| stay.attempt.as_ref().map_or("in use".into(), |it| it.scheduler_id.clone());
    let mut lanes: Vec<Lane> = Vec::new();
    for stay in stays.iter().rev() {
        let free = lanes.iter().position(|lane| lane.bars.last().is_none_or(|last| last.to <= stay.from));
        if free.is_none() && lanes.len() < MAX_LANES {
            lanes.push(Lane { label: if lanes.is_empty() { "jobs" } else { "" }.into(), ..Lane::default() });
        }
        let (place, colour) =
            (free.unwrap_or(lanes.len() - 1), stay.attempt.as_ref().map_or("pending", |it| it.state.into()));
        lanes[place].bars.push(Bar { from: stay.from, to: stay.to, colour, hint: name(stay) });
    }
    lanes.extend(job::error_lane(&gathered.events));
    let table = Table::of("Jobs", stays)
        .text("Job", |stay| Some(name(stay)))
        .links(|stay| Some(format!("/jobs/{}", stay.attempt.as_ref()?.job_id)))
        .text("User", |stay| Some(stay.attempt.as_ref()?.description.user.clone()))
        .text("Name", |stay| stay.attempt.as_ref()?.description.name.clone())
        .text("State", |stay| Some(<&str>::from(stay.attempt.as_ref()?.state).into()))
        .text("Started", |stay| Some(clock.time(stay.from)))
        .number("Wall time", "s", |stay| Some((stay.to - stay.from) as f64));
    let drawing =
        (!lanes.is_empty()).then(|| figures::timeline("What ran on it", &lanes, *span.start(), *span.end(), clock));
    Section {
        note: lanes.is_empty().then(|| "No job or error on it is known in this period.".into()),
        drawings: drawing.into_iter().collect(),
        leads: true,
        ..Section::of_tables("Jobs and errors", [sections::errors(&gathered.events, clock), table.done()])
    }
}

async fn gather(reads: &QueryContext, nodes: &[Node], choice: &Choice, span: &Span) -> Result<Resampled> {
    let mut gatherer = Resampler::new(choice.clone(), span.clone(), nodes.len());
    for node in nodes {
        // What lies just outside tells how often it is read.
        let mut chunk = node.chunk(reads.gateway.store(), span, 600).await?;
        chunk.tracks.retain(|key, _| nodes.len() == 1 || choice.wants(&key.metric));
        // The kernel's lines name people's programs, and what befell a job is its owner's matter.
        if !node.is_looked_after {
            chunk.events.retain(|it| {
                it.job.is_none() && matches!(it.kind, EventKind::Hardware | EventKind::LinkDown | EventKind::Xid)
            });
            chunk.events.iter_mut().for_each(|event| event.text.clear());
        }
        gatherer.add(&node.name, chunk)?;
    }
    let mut gathered = gatherer.finish();
    sections::fix_scales(&mut gathered.charts, choice);
    Ok(gathered)
}

async fn of_node(reads: &QueryContext, node: &Node, choice: &Choice, span: &Span, report: &mut Report) -> Result<()> {
    let (gathered, clock) =
        (reads.in_reporting_turn(gather(reads, std::slice::from_ref(node), choice, span)).await?, report.clock());
    let of = |claimed: Option<u32>, all: Option<u32>| {
        all.filter(|all| *all > 0)
            .map(|all| claimed.map_or(all.to_string(), |claimed| format!("{claimed} of {all} claimed")))
    };
    report.title = format!("Node {}", node.name);
    report.add_facts([
        ("Site", Some(node.site.clone())),
        ("State", node.state.clone()),
        ("As of", node.state_as_of.map(|at| clock.time(at.0))),
        ("Reason", node.reason.clone()),
        ("Partitions", Some(node.partitions.join(", ")).filter(|names| !names.is_empty())),
        ("Switch", node.switch.clone()),
        ("CPUs", of(node.claimed_cpus, node.cpus)),
        ("GPUs", of(node.claimed_gpus, node.gpus)),
        ("Memory", node.memory_bytes.map(format::bytes)),
        ("Processor", node.processor.clone()),
        ("GPU model", node.gpu_models.first().cloned()),
        ("Last sample", node.last_sample.map(|at| clock.time(at.0))),
    ]);
    report
        .warnings
        .extend(node.notes.iter().filter(|_| node.is_looked_after).map(|note| format!("Its agent says: {note}")));
    let (stays, is_all) = stays(reads, node, span).await?;
    report.warnings.extend((!is_all).then(|| "Only its latest jobs are listed: take a shorter period.".into()));
    report.metrics = categories::names(gathered.metrics().into_iter());
    let missing = sections::not_measured(gathered.metrics().iter().copied(), node.gpus > Some(0));
    report.warnings.extend(gathered.omissions.iter().cloned());
    report.add_sections([jobs(&stays, &gathered, span, &clock)]);
    report.add_sections(sections::by_category(gathered.charts, choice).into_iter().chain([missing]));
    Ok(())
}

async fn of_site(
    reads: &QueryContext,
    mut nodes: Vec<Node>,
    mut choice: Choice,
    span: &Span,
    report: &mut Report,
) -> Result<()> {
    report.title = format!("The nodes of {}", nodes[0].site);
    report.metrics = crate::graphql::cluster::metrics_of(&nodes);
    let chosen = choice.hosts_of(&Vec::from_iter(nodes.iter().map(|node| node.name.clone())))?;
    nodes.retain(|node| chosen.binary_search(&node.name).is_ok());
    if (span.end() - span.start()) / 3600 * nodes.len() as i64 > MAX_NODE_HOURS {
        return Err(format!(
            "that is more than {MAX_NODE_HOURS} hours of nodes: take a shorter period, or fewer nodes"
        )
        .into());
    }
    choice.metrics.get_or_insert_with(|| report.metrics.iter().take(1).map(|metric| metric.name.clone()).collect());
    choice.by.get_or_insert(By::Node);
    let gathered = reads.in_reporting_turn(gather(reads, &nodes, &choice, span)).await?;
    let facts = |node: &Node| {
        let link = Some(node_page(&node.site, &node.name));
        (
            node.name.clone(),
            NodeFacts { switch: node.switch.clone(), gpu_model: node.gpu_models.first().cloned(), link },
        )
    };
    let mut tables = sections::nodes(&gathered, &nodes.iter().map(facts).collect(), &choice, &Thresholds::default());
    tables.tables.retain(|table| table.title.ends_with("by node"));
    let errors = Section::of_tables("System errors", [sections::errors(&gathered.events, &report.clock())]);
    report.warnings.extend(gathered.omissions);
    report.warnings.extend(gathered.charts.is_empty().then(|| "No node has readings of this in this period.".into()));
    report.add_sections(sections::by_category(gathered.charts, &choice).into_iter().chain([tables, errors]));
    Ok(())
}

pub async fn report(
    reads: &QueryContext,
    site: Option<String>,
    name: Option<String>,
    choice: Choice,
) -> Result<Option<Report>> {
    choice.check()?;
    let (sight, is_one) = (Sight::as_user(reads).await?, name.is_some());
    let mut nodes = nodes::nodes(reads, &sight, site.map(|it| vec![it]), name.map(|it| vec![it]), usize::MAX).await?;
    let Some(site) = nodes.first().map(|node| node.site.clone()) else { return Ok(None) };
    nodes.retain(|node| node.site == site);
    let until = choice.until.unwrap_or(reads.now).clamp(0, reads.now);
    let span = choice.since.unwrap_or(until - if is_one { 24 * 3600 } else { 6 * 3600 }).clamp(0, until)..=until;
    let mut report = Report { live: choice.until.is_none(), ..blank(reads, choice.time_zone.clone())? };
    report.subtitle = Some(format!("{} to {}", report.clock().time(*span.start()), report.clock().time(until)));
    match is_one {
        true => of_node(reads, &nodes[0], &choice, &span, &mut report).await?,
        false => of_site(reads, nodes, choice, &span, &mut report).await?,
    }
    Ok(Some(report))
}
