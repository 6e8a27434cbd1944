//! The series, the footprint and the events of an attempt that the caller may see.

use gridscope_insight::job_metrics::{END_GRACE_SECONDS, FootprintBuilder};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::Footprint;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::series;
use gridscope_schema::series::{Chunk, Event};

use super::series::{Series, SeriesBuilder, SeriesRequest};
use crate::Result;
use crate::query::QueryContext;
use crate::series::runs::{NodeCpuCounts, Run};

const MAX_EVENTS: usize = 5 * series::MAX_EVENTS;

/// An error event on one of an attempt's hosts.
pub struct HostEvent {
    pub host: String,
    pub event: Event,
}

/// Returns an attempt's hosts and time span. If its scheduler is silent, the span ends at the last report, because the
/// nodes may have run another job since.
pub(crate) fn run_of<'a>(context: &QueryContext, attempt: &'a Attempt) -> Option<Run<'a>> {
    let is_stale = context.is_stale(&attempt.origin, &attempt.scheduler);
    Run::from_attempt(attempt, if is_stale { context.watermark(attempt) } else { Some(context.now) })
}

/// Visits the run's samples on each of its hosts, or on `only` these.
async fn each_host(
    context: &QueryContext,
    run: &Run<'_>,
    only: Option<&[String]>,
    mut visit: impl FnMut(&str, Chunk) -> Result<()>,
) -> Result<()> {
    let mut sizes = NodeCpuCounts::default();
    for host in &run.hosts {
        if only.is_none_or(|names| names.iter().any(|name| short_name(name) == *host)) {
            let samples = context.with_search_permit(run.load_host(&**context.series(), host, &mut sizes)).await?;
            visit(host, samples)?;
        }
    }
    Ok(())
}

pub async fn series(context: &QueryContext, attempt: &Attempt, request: &SeriesRequest) -> Result<Vec<Series>> {
    let Some(run) = run_of(context, attempt) else { return Ok(Vec::new()) };
    let start = request.since.unwrap_or(i64::MIN).max(*run.span.start());
    let end = request.until.unwrap_or(i64::MAX).min(run.span.end() + END_GRACE_SECONDS);
    let mut builder = SeriesBuilder::new(request, start..=end)?;
    each_host(context, &run, request.hosts.as_deref(), |host, samples| builder.add(host, samples)).await?;
    Ok(builder.finish())
}

/// Returns the stored footprint of an ended attempt. That of a running attempt is computed now, unless the attempt has
/// more than `max_live_nodes` nodes.
pub async fn footprint(
    context: &QueryContext,
    attempt: &Attempt,
    max_live_nodes: Option<u32>,
) -> Result<Option<Footprint>> {
    if !attempt.is_open {
        return Ok(attempt.footprint.clone());
    }
    if max_live_nodes.is_some_and(|max| attempt.request.nodes > Some(max)) {
        return Ok(None);
    }
    let Some(run) = run_of(context, attempt) else { return Ok(attempt.footprint.clone()) };
    let mut builder = FootprintBuilder::new(run.hosts.len(), run.span.clone());
    let add = |_: &str, samples| {
        builder.add(&samples);
        Ok(())
    };
    each_host(context, &run, None, add).await?;
    Ok(Some(builder.finish()).filter(|footprint| !footprint.metrics.is_empty()))
}

/// Returns the first error events on the attempt's hosts, oldest first.
pub async fn events(context: &QueryContext, attempt: &Attempt) -> Result<Vec<HostEvent>> {
    let Some(run) = run_of(context, attempt) else { return Ok(Vec::new()) };
    let mut events = Vec::new();
    let add = |host: &str, samples: Chunk| {
        events.extend(samples.events.into_iter().map(|event| HostEvent { host: host.into(), event }));
        Ok(())
    };
    each_host(context, &run, None, add).await?;
    events.sort_by_key(|on_host| on_host.event.at);
    events.truncate(MAX_EVENTS);
    Ok(events)
}
