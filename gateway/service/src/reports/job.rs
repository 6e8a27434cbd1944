//! The report of one attempt.

use gridscope_insight::rules::RunStatistics;
use gridscope_report::choice::Choice;
use gridscope_report::description::Report;
use gridscope_report::job::JobReportInput;
use gridscope_report::resampling::{Resampled, Resampler};
use gridscope_report::sections::NodeFactsByName;
use gridscope_report::thresholds::Thresholds;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::Footprint;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::value;
use gridscope_store::StoreError;
use tokio::task::block_in_place;

use super::{blank, node_page};
use crate::diagnosis::errors::CallerErrors;
use crate::diagnosis::{findings, why};
use crate::node_metrics::attempt::run_of;
use crate::node_metrics::visibility::{NodeSource, NodeVisibility};
use crate::query::QueryContext;
use crate::series::runs::Run;
use crate::series::{hosts, overview, running};
use crate::sites::settings;
use crate::{Result, jobs};

const NOTABLE_LAG_SECONDS: i64 = 60;

/// Who will read a report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Caller,
    /// Anyone with a share link. The report then has no batch script, no error text, and no links to other pages.
    LinkHolder,
}

#[derive(Default)]
struct RunMetrics {
    footprint: Footprint,
    resampled: Resampled,
    /// `None` where the rules can use the stored statistics of an ended run.
    statistics: Option<RunStatistics>,
    /// The end of the figures, if they stop notably before the run's present.
    lagging_until: Option<UnixSeconds>,
}

/// Reads only the chosen hosts of an ended run, or its stored overview.
async fn ended_metrics(
    context: &QueryContext,
    run: &Run<'_>,
    choice: &Choice,
    footprint: Footprint,
) -> Result<RunMetrics> {
    let chosen = choice.select_hosts(&run.hosts)?;
    if choice.has_default_resampling()
        && let Some(resampled) = overview::load(&**context.series(), run).await?
    {
        return Ok(RunMetrics { footprint, resampled, ..RunMetrics::default() });
    }
    let mut resampler = Resampler::new(choice.clone(), choice.select_span(&run.span), chosen.len());
    let add = |host: &str, samples| resampler.add_host(host, samples).map_err(StoreError::Refused);
    run.for_each_host(context.series(), &chosen, false, add).await?;
    Ok(RunMetrics { footprint, resampled: block_in_place(|| resampler.finish()), ..RunMetrics::default() })
}

/// Reads all hosts of a run that has no footprint yet, unless its stored figures will do.
async fn live_metrics(context: &QueryContext, run: &Run<'_>, choice: &Choice) -> Result<RunMetrics> {
    let chosen = choice.select_hosts(&run.hosts)?;
    let stored = if choice.has_default_resampling() { running::load(&**context.series(), run).await? } else { None };
    let figures = match stored {
        Some(figures) => figures,
        None => running::compute(context.series(), run, choice, &chosen).await?,
    };
    Ok(RunMetrics {
        footprint: figures.footprint,
        resampled: figures.resampled,
        statistics: Some(figures.statistics),
        lagging_until: Some(*figures.span.end()).filter(|end| run.span.end() - end >= NOTABLE_LAG_SECONDS),
    })
}

async fn run_metrics(
    context: &QueryContext,
    attempt: &Attempt,
    choice: &Choice,
    report: &Report,
) -> Result<RunMetrics> {
    let Some(run) = run_of(context, attempt) else { return Ok(RunMetrics::default()) };
    let (start, end) = run.span.clone().into_inner();
    if choice.since > Some(end) || choice.until.is_some_and(|until| until < start) {
        let clock = report.time_formatter();
        return Err(format!(
            "the chosen time is outside the run, which is from {} to {}",
            clock.format(start),
            clock.format(end)
        )
        .into());
    }
    match attempt.footprint.clone() {
        Some(footprint) if !attempt.is_open => {
            context.with_report_permit(ended_metrics(context, &run, choice, footprint)).await
        }
        _ => context.with_report_permit(live_metrics(context, &run, choice)).await,
    }
}

/// Returns the GPU model and the switch of each of an attempt's nodes, with a link if the caller may open the node's
/// page.
async fn node_facts(context: &QueryContext, attempt: &Attempt) -> Result<NodeFactsByName> {
    let names = attempt.hosts();
    let site = attempt.site.as_ref().unwrap_or(&attempt.origin);
    let visibility = NodeVisibility::as_user_of(&attempt.origin);
    let mut nodes = NodeFactsByName::from_iter(names.iter().map(|name| (name.clone(), Default::default())));
    for host in context.with_search_permit(hosts::by_name(&**context.series(), site, &names)).await? {
        let Some(node) = nodes.get_mut(&host.name) else { continue };
        let mut trusted =
            host.reporters.iter().filter(|(origin, reporter)| reporter.is_site_granted || **origin == attempt.origin);
        node.gpu_model = trusted.find_map(|(_, reporter)| reporter.hardware.as_ref()?.gpus.first().cloned());
        let is_visible = host.reporters.iter().any(|(origin, reporter)| {
            visibility.allows(context, NodeSource { origin, site, is_site_granted: reporter.is_site_granted })
        });
        node.link = is_visible.then(|| node_page(site, &host.name));
    }
    if let Some(listed) = context.node_list(attempt).await? {
        for state in &listed.list.nodes {
            let name = short_name(&state.name);
            if let Some(node) = nodes.get_mut(&name) {
                node.switch = state.switch.clone();
                node.link = Some(node_page(&listed.site, &name));
            }
        }
    }
    Ok(nodes)
}

/// Returns a Slurm job's batch script. A script can hold secrets, so only the job's owner and the scheduler's admins
/// get it.
async fn batch_script(context: &QueryContext, attempt: &Attempt) -> Result<Option<String>> {
    if !attempt.is_slurm() || !context.may_read_files_of(attempt) {
        return Ok(None);
    }
    let Some(document) = context.document_of(attempt).await? else { return Ok(None) };
    let submissions = document.submissions();
    let of_scheduler = submissions.entries().iter().filter(|(key, _)| key.scheduler == attempt.scheduler);
    let runs = of_scheduler.flat_map(|(_, submission)| submission.runs.entries());
    Ok(runs.filter(|(start, _)| Some(*start) == attempt.started).find_map(|(_, run)| value(&run.script).cloned()))
}

fn add_warnings(context: &QueryContext, report: &mut Report, attempt: &Attempt, last: &Attempt, choice: &Choice) {
    if jobs::attempt::is_stale(context, attempt) {
        let since = context
            .watermark(attempt)
            .map(|at| format!(" since {}", report.time_formatter().format(at)))
            .unwrap_or_default();
        report.warnings.push(format!("No data from the job's scheduler{since}, so its state may have changed."));
    }
    if !attempt.is_last && choice.retry.is_none() && last.is_last {
        let state: &str = last.state.into();
        report.warnings.push(format!("This is retry {}. The job has a later one, which is {state}.", attempt.retry));
    }
}

/// Returns the report of the chosen retry, by default the last that started. Returns `None` if the caller may not see
/// the job.
pub async fn report(context: &QueryContext, job_id: &str, choice: &Choice, reader: Reader) -> Result<Option<Report>> {
    choice.check()?;
    let mut report = blank(context, choice.time_zone.clone())?;
    let attempts = jobs::attempts_of(context, job_id).await?;
    let Some(last) = attempts.last() else { return Ok(None) };
    let attempt = match choice.retry {
        Some(retry) => attempts
            .iter()
            .find(|attempt| attempt.retry == retry)
            .ok_or_else(|| format!("the job has no retry {retry} that you may see"))?,
        None => attempts.iter().rfind(|attempt| attempt.started.is_some()).unwrap_or(last),
    };
    add_warnings(context, &mut report, attempt, last, choice);
    let metrics = run_metrics(context, attempt, choice, &report).await?;
    if let Some(end) = metrics.lagging_until {
        let end = report.time_formatter().format(end);
        report
            .warnings
            .push(format!("The charts and their statistics end at {end}. Choose a time to see later samples."));
    }

    let mut nodes = node_facts(context, attempt).await?;
    let mut script = None;
    match reader {
        Reader::Caller => script = batch_script(context, attempt).await?,
        Reader::LinkHolder => nodes.values_mut().for_each(|node| node.link = None),
    }
    let needs_explanation = attempt.state.is_wasted() || (!attempt.is_open && attempt.state.is_active());
    let site = settings::of_site(context.records(), attempt.site.as_ref().unwrap_or(&attempt.origin)).await?;
    let rule_outcomes = findings::of_attempt(context, attempt, metrics.statistics).await?;
    let link_context = (reader == Reader::LinkHolder).then(|| context.without_files());
    let no_errors = CallerErrors::default();
    let why =
        why::of_attempt(link_context.as_ref().unwrap_or(context), attempt, Some(&rule_outcomes), &no_errors).await?;
    let job = JobReportInput {
        attempt,
        as_of: context.watermark(attempt),
        cause: if needs_explanation { why::own_finding(context, attempt).await? } else { None },
        causes: why.causes,
        rule_outcomes,
        footprint: metrics.footprint,
        resampled: metrics.resampled,
        nodes,
        thresholds: Thresholds::new(
            site.thresholds,
            attempt.description.partition.as_deref(),
            attempt.request.gpus > Some(0),
        ),
        script,
    };
    Ok(Some(job.into_report(report, choice)))
}
