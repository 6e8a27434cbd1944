//! Computes the hourly rows of the usage and capacity indexes for one search.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_service::query::{CallerScope, PilotUsage, QueryContext};
use gridscope_store::group_type;
use gridscope_store::indexes::{IntervalRow, TIME_COLUMN, USAGE_KEY, ValueSource, hourly};
use gridscope_store::query::Filter;
use tokio::task::block_in_place;

use crate::error::Result;
use crate::query::Condition;

/// Returns a superset of the capacity rows that match `query`. Capacity names no person, so every reader may see it.
pub async fn capacity_rows(context: &QueryContext, query: &Condition) -> Result<Vec<IntervalRow>> {
    let samples = context.capacity(queried_hours(query)).await?;
    Ok(block_in_place(|| hourly::capacity_rows(&samples)))
}

group_type! {
    struct FirstStart<'a> {
        metrics { run: Option<i64> = Min(RunStart), false_start: Option<i64> = Min(FalseStart) }
    }
}

/// Returns a superset of the usage rows that match `query`. The current hour has no rows until it is over.
pub async fn usage_rows(context: &QueryContext, query: &Condition) -> Result<Vec<IntervalRow>> {
    let totals = context.scoped(CallerScope::Totals);
    let starts = totals.aggregate(FirstStart::query(Filter::in_usage_tables().and(hourly::plausible_runs()))).await?;
    let first_start = starts.iter().flat_map(|first| [first.run, first.false_start]).flatten().min();
    let Some(first_start) = first_start else { return Ok(Vec::new()) };

    let queried = queried_hours(query);
    let hours = queried.start.max(start_of_hour(first_start))..queried.end.min(start_of_hour(context.now));
    if hours.is_empty() {
        return Ok(Vec::new());
    }
    let request = hourly::usage_request(attempt_filter(query), hours.clone(), context.watermarks.clone());
    let pilots = if selects_only_pilots(query) { PilotUsage::InFull } else { PilotUsage::WithoutPayloadHours };
    let buckets = totals.usage(request, pilots).await?;
    Ok(block_in_place(|| hourly::usage_rows(hours.start, &buckets)))
}

/// Returns the whole hours that cover the query's time range, within the plausible dates.
fn queried_hours(query: &Condition) -> Range<UnixSeconds> {
    let bounds = query.bounds(TIME_COLUMN);
    let plausible_hour = |at: UnixSeconds| start_of_hour(at.clamp(PLAUSIBLE_DATES.start, PLAUSIBLE_DATES.end));
    plausible_hour(bounds.min)..plausible_hour(bounds.max.saturating_add(HOUR))
}

/// Returns a filter for every attempt that can contribute to a usage row which matches `condition`.
fn attempt_filter(condition: &Condition) -> Filter {
    match condition {
        Condition::All(parts) => {
            Filter::All(parts.iter().map(attempt_filter).filter(|filter| *filter != Filter::EVERYTHING).collect())
        }
        Condition::Any(parts) => {
            let filters: Vec<Filter> = parts.iter().map(attempt_filter).collect();
            if filters.contains(&Filter::EVERYTHING) { Filter::EVERYTHING } else { Filter::Any(filters) }
        }
        Condition::Equals(column, value) => match column.source {
            ValueSource::Key(position) => Filter::Is(USAGE_KEY[position], value.clone()),
            _ => Filter::EVERYTHING,
        },
        _ => Filter::EVERYTHING,
    }
}

/// Whether `condition` requires `role:pilot`. Such a search counts all the hours of pilots, with or without payloads.
fn selects_only_pilots(condition: &Condition) -> bool {
    match condition {
        Condition::All(parts) => parts.iter().any(selects_only_pilots),
        Condition::Any(parts) => !parts.is_empty() && parts.iter().all(selects_only_pilots),
        Condition::Equals(column, value) => column.name == "role" && value.text() == Some("pilot"),
        _ => false,
    }
}
