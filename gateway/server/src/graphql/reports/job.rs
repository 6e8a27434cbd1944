//! The report of one attempt.

use async_graphql::Result;
use gridscope_insight::measured::FootprintBuilder;
use gridscope_insight::rules::Measures;
use gridscope_report::choice::Choice;
use gridscope_report::description::Report;
use gridscope_report::gathering::{Resampled, Resampler};
use gridscope_report::job::Job;
use gridscope_report::sections::Nodes;
use gridscope_report::thresholds::Thresholds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::document::JobId;
use gridscope_schema::facts::Footprint;
use gridscope_schema::field::{Field, Row, Table};
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::value;
use gridscope_store::StoreError;
use gridscope_store::query::Filter;
use tokio::task::block_in_place;

use super::{blank, node_page};
use crate::graphql::nodes::Sight;
use crate::graphql::{findings, series, why};
use crate::reads::QueryContext;
use crate::series::runs::Run;
use crate::series::{hosts, overview};
use crate::site_book;

/// An ended run's measures are kept, so only a running one's are taken here.
async fn gather(
    reads: &QueryContext,
    run: &Run<'_>,
    choice: &Choice,
) -> Result<(Footprint, Resampled, Option<Measures>)> {
    let (store, chosen) = (reads.gateway.store(), choice.hosts_of(&run.hosts)?);
    let mut gatherer = Resampler::new(choice.clone(), choice.span(&run.span), chosen.len());
    if let Some(footprint) = run.attempt.footprint.clone().filter(|_| !run.attempt.is_open) {
        if choice.is_plain()
            && let Some(gathered) = overview::stored(store, run).await?
        {
            return Ok((footprint, gathered, None));
        }
        let add = |host: &str, chunk| gatherer.add(host, chunk).map_err(StoreError::Refused);
        run.each_host(&reads.gateway.store, &chosen, false, add).await?;
        return Ok((footprint, block_in_place(|| gatherer.finish()), None));
    }
    let mut footprint = FootprintBuilder::new(run.hosts.len(), run.span.clone());
    let (mut chosen, mut measures) = (chosen.iter().peekable(), Measures::of_hosts(run.hosts.len()));
    let add = |host: &str, chunk| {
        footprint.add(&chunk);
        measures.add(&chunk, &run.span);
        chosen.next_if(|next| *next == host).map_or(Ok(()), |_| gatherer.add(host, chunk).map_err(StoreError::Refused))
    };
    run.each_host(&reads.gateway.store, &run.hosts, true, add).await?;
    Ok((footprint.finish(), block_in_place(|| gatherer.finish()), Some(measures)))
}

async fn node_facts(reads: &QueryContext, attempt: &Attempt) -> Result<Nodes> {
    let (names, sight) = (attempt.hosts(), Sight::of_origin(&attempt.origin));
    let mut nodes = Nodes::from_iter(names.iter().map(|name| (name.clone(), Default::default())));
    let site = attempt.site.as_ref().unwrap_or(&attempt.origin);
    for host in reads.in_turn(hosts::named(reads.gateway.store(), site, &names)).await? {
        let Some(node) = nodes.get_mut(&host.name) else { continue };
        let counting = host.reporters.iter().filter(|(origin, it)| it.is_granted || **origin == attempt.origin);
        node.gpu_model = counting.filter_map(|(_, it)| it.hardware.as_ref()?.gpus.first().cloned()).next();
        let is_open = host.reporters.iter().any(|(origin, it)| sight.allows(reads, origin, site, it.is_granted));
        node.link = is_open.then(|| node_page(site, &host.name));
    }
    if let Some(listed) = reads.node_list(attempt).await? {
        for state in &listed.list.nodes {
            let name = short_name(&state.name);
            let Some(node) = nodes.get_mut(&name) else { continue };
            (node.switch, node.link) = (state.switch.clone(), Some(node_page(&listed.site, &name)));
        }
    }
    Ok(nodes)
}

/// A script may hold secrets, so it is for the job's owner and for those who look after its scheduler.
async fn script(reads: &QueryContext, attempt: &Attempt) -> Result<Option<String>> {
    let row = Row::of(attempt.clone());
    let sites = Vec::from_iter(attempt.site.clone());
    if !attempt.is_slurm()
        || !(reads.identity.own_scope().includes(&row) || reads.identity.looks_after(&attempt.origin, &sites))
    {
        return Ok(None);
    }
    let documents = reads
        .in_turn(reads.gateway.store.documents(JobId::from_hex(attempt.document_id()).into_iter().collect()))
        .await?;
    let Some(submissions) = documents.first().map(|document| document.submissions()) else { return Ok(None) };
    let own = submissions.entries().iter().filter(|(key, _)| key.scheduler == attempt.scheduler);
    let runs = own.flat_map(|(_, it)| it.runs.entries()).filter(|(start, _)| Some(*start) == attempt.started);
    Ok(runs.filter_map(|(_, run)| value(&run.script).cloned()).next())
}

/// `None` if the caller may not see the job. One that `is_shared` by a link has no script, and leads nowhere.
pub async fn report(reads: &QueryContext, job: &str, choice: &Choice, is_shared: bool) -> Result<Option<Report>> {
    choice.check()?;
    let (mut report, mut attempts) = (blank(reads, choice.time_zone.clone())?, Vec::new());
    reads
        .scan(Filter::is(Field::JobId, job).and(Filter::in_table(Table::Attempts)), &[], |it| attempts.push(it))
        .await?;
    let Some(last) = attempts.last() else { return Ok(None) };
    let attempt = match choice.retry {
        Some(retry) => attempts
            .iter()
            .find(|it| it.retry == retry)
            .ok_or_else(|| format!("the job has no retry {retry} that you may see"))?,
        None => attempts.iter().rfind(|attempt| attempt.started.is_some()).unwrap_or(last),
    };
    let as_of = reads.clock(attempt);
    if attempt.is_last && attempt.state.is_active() && reads.is_stale(&attempt.origin, &attempt.scheduler) {
        let since = as_of.map(|at| format!(" since {}", report.clock().time(at))).unwrap_or_default();
        report.warnings.push(format!("Its scheduler has not been heard from{since}, so it may have moved on."));
    }
    if !attempt.is_last && choice.retry.is_none() && last.is_last {
        let state: &str = last.state.into();
        report.warnings.push(format!("This is retry {}. The job has a later one, which is {state}.", attempt.retry));
    }
    let (footprint, gathered, measures) = match series::run(reads, attempt) {
        Some(run) if choice.since > Some(*run.span.end()) || choice.until.is_some_and(|at| at < *run.span.start()) => {
            let [from, to] = [run.span.start(), run.span.end()].map(|at| report.clock().time(*at));
            return Err(format!("the chosen time is outside the run, which is from {from} to {to}").into());
        }
        Some(run) => reads.in_reporting_turn(gather(reads, &run, choice)).await?,
        None => Default::default(),
    };
    let mut nodes = node_facts(reads, attempt).await?;
    nodes.values_mut().filter(|_| is_shared).for_each(|node| node.link = None);
    let of_site =
        site_book::thresholds(reads.gateway.store(), attempt.site.as_ref().unwrap_or(&attempt.origin)).await?;
    let job = Job {
        attempt,
        as_of,
        finding: why::of_attempt(reads, attempt)
            .await?
            .filter(|_| attempt.state.is_wasted() || !attempt.is_open && attempt.state.is_active()),
        judged: reads.rules().rules.all.iter().zip(findings::outcomes(reads, attempt, measures).await?).collect(),
        footprint,
        gathered,
        nodes,
        thresholds: Thresholds::new(of_site, attempt.description.partition.as_deref(), attempt.request.gpus > Some(0)),
        script: if is_shared { None } else { script(reads, attempt).await? },
    };
    Ok(Some(job.describe(report, choice)))
}
