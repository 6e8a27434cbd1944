//! The nodes and GPUs indexes: computed from the raw readings for each search, for those who look after the site.

use gridscope_service::node_metrics::visibility::administered_hosts;
use gridscope_service::query::QueryContext;
use gridscope_service::series::hosts::Reporter;
use gridscope_store::indexes::nodes::{STEP_SECONDS, rows as rows_of_hour};
use gridscope_store::indexes::{Index, IntervalRow, TIME_COLUMN};
use tokio::task::block_in_place;

use crate::condition::Condition;
use crate::problem::{Problem, Result};

const MAX_HOST_HOURS: usize = 20_000;

/// False only if no row of this host can meet `condition`.
fn may_match(condition: &Condition, site: &str, host: &str) -> bool {
    match condition {
        Condition::All(parts) => parts.iter().all(|part| may_match(part, site, host)),
        Condition::Any(parts) => parts.iter().any(|part| may_match(part, site, host)),
        Condition::Is(column, value) if column.name == "site" => value.text() == Some(site),
        Condition::Is(column, value) if column.name == "host" => value.text() == Some(host),
        _ => true,
    }
}

/// At least those that meet `query`.
pub async fn rows(context: &QueryContext, index: Index, query: &Condition) -> Result<Vec<IntervalRow>> {
    let (first, last) = query.bounds(TIME_COLUMN);
    let span = first.max(0)..=last.saturating_add(STEP_SECONDS);
    let mut hosts = administered_hosts(context).await?;
    hosts.retain(|host| may_match(query, &host.site, &host.name));
    let hours =
        |it: &Reporter| it.last.min(*span.end()).saturating_sub(it.first.max(*span.start())).max(0) as usize / 3600;
    if hosts.iter().flat_map(|host| host.reporters.values()).map(hours).sum::<usize>() > MAX_HOST_HOURS {
        return Err(Problem::wrong(format!(
            "the search covers more than {MAX_HOST_HOURS} hours of nodes: choose a site, some hosts or a shorter time"
        )));
    }
    let mut rows = Vec::new();
    for host in hosts {
        let hours = context.with_search_permit(host.hours(&**context.series(), &span)).await?;
        block_in_place(|| rows.extend(hours.iter().flat_map(|hour| rows_of_hour(index, hour))));
    }
    Ok(rows)
}
