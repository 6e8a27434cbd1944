//! Computes the rows of the nodes and GPUs indexes for one search, from the samples of the caller's nodes.

use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::time::HOUR;
use gridscope_service::node_metrics::visibility::administered_hosts;
use gridscope_service::query::QueryContext;
use gridscope_service::series::hosts::Reporter;
use gridscope_store::indexes::{Index, IntervalRow, TIME_COLUMN, nodes};
use tokio::task::block_in_place;

use crate::error::{EsError, Result};
use crate::query::Condition;

/// The maximum number of hours of samples that one search reads, summed over the hosts.
const MAX_HOST_HOURS: usize = 20_000;

/// Returns a superset of the rows that match `query`, for the hosts that the caller administers.
pub async fn rows(context: &QueryContext, index: Index, query: &Condition) -> Result<Vec<IntervalRow>> {
    let bounds = query.bounds(TIME_COLUMN);
    let span = bounds.min.max(0)..=bounds.max.saturating_add(nodes::STEP_SECONDS);
    let mut hosts = administered_hosts(context).await?;
    hosts.retain(|host| may_match(query, &host.site, &host.name));

    let reporters = hosts.iter().flat_map(|host| host.reporters.values());
    let host_hours: usize = reporters.map(|reporter| hours_within(reporter, &span)).sum();
    if host_hours > MAX_HOST_HOURS {
        return Err(EsError::invalid(format!(
            "the search covers more than {MAX_HOST_HOURS} hours of nodes: choose a site, some hosts or a shorter time"
        )));
    }

    let mut rows = Vec::new();
    for host in hosts {
        let hours = context.with_search_permit(host.hours(&**context.series(), &span)).await?;
        block_in_place(|| rows.extend(hours.iter().flat_map(|hour| nodes::rows(index, hour))));
    }
    Ok(rows)
}

/// Returns the number of whole hours between a reporter's first and last sample that lie within `span`.
fn hours_within(reporter: &Reporter, span: &RangeInclusive<UnixSeconds>) -> usize {
    let first = reporter.first_sample_at.max(*span.start());
    let last = reporter.last_sample_at.min(*span.end());
    (last.saturating_sub(first).max(0) / HOUR) as usize
}

/// Returns false only if no row of this host can match `condition`.
fn may_match(condition: &Condition, site: &str, host: &str) -> bool {
    match condition {
        Condition::All(parts) => parts.iter().all(|part| may_match(part, site, host)),
        Condition::Any(parts) => parts.iter().any(|part| may_match(part, site, host)),
        Condition::Equals(column, value) if column.name == "site" => value.text() == Some(site),
        Condition::Equals(column, value) if column.name == "host" => value.text() == Some(host),
        _ => true,
    }
}
