//! Computes the hourly rows of the usage and capacity indexes for one search.

use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::field::Field;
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

/// The most attempts for which the usage documents are always computed one by one. Those documents are about as many as
/// the attempts' hours, and no summary has them.
const MAX_ATTEMPTS_IN_FULL: u64 = 50_000;

/// How finely a search divides the usage documents.
pub struct Resolution<'a> {
    /// The positions in [`USAGE_KEY`] of the columns that the search reads.
    pub key_positions: Vec<usize>,
    /// Whether the search treats two consecutive hours alike.
    pub are_alike: Box<dyn Fn(UnixSeconds, UnixSeconds) -> bool + Send + Sync + 'a>,
}

/// The rows of an interval index for one search.
pub struct IntervalRows {
    pub rows: Vec<IntervalRow>,
    /// Whether each row is the sum of several documents.
    pub are_merged: bool,
}

impl From<Vec<IntervalRow>> for IntervalRows {
    fn from(rows: Vec<IntervalRow>) -> IntervalRows {
        IntervalRows { rows, are_merged: false }
    }
}

group_type! {
    struct FirstStart<'a> {
        metrics { run: Option<i64> = Min(RunStart), false_start: Option<i64> = Min(FalseStart) }
    }
}

group_type! {
    struct AttemptCount<'a> {}
}

/// Returns a superset of the usage rows that match `query`. The current hour has no rows until it is over.
///
/// With a `resolution`, the documents of many attempts are merged as far as that allows, so that summaries can serve them.
pub async fn usage_rows(
    context: &QueryContext,
    query: &Condition,
    resolution: Option<Resolution<'_>>,
) -> Result<IntervalRows> {
    let totals = context.scoped(CallerScope::Totals);
    let starts = totals.aggregate(FirstStart::query(Filter::in_usage_tables().and(hourly::plausible_runs()))).await?;
    let first_start = starts.iter().flat_map(|first| [first.run, first.false_start]).flatten().min();
    let Some(first_start) = first_start else { return Ok(Vec::new().into()) };

    let queried = queried_hours(query);
    let hours = queried.start.max(start_of_hour(first_start))..queried.end.min(start_of_hour(context.now));
    if hours.is_empty() {
        return Ok(Vec::new().into());
    }
    let mut request = hourly::usage_request(attempt_filter(query), hours.clone(), context.watermarks.clone());
    let mut are_merged = false;
    if let Some(Resolution { key_positions, are_alike }) = resolution {
        let in_range = Filter::active_since(hours.start).and(Filter::Between(Field::RunStart, i64::MIN, hours.end));
        let attempts = Filter::All(vec![request.filter.clone(), Filter::in_usage_tables(), in_range]);
        are_merged =
            totals.aggregate(AttemptCount::query(attempts)).await?.iter().any(|all| all.count > MAX_ATTEMPTS_IN_FULL);
        if are_merged {
            request.boundaries.retain(|hour| !are_alike(hour - HOUR, *hour));
            // The wasted time depends on the state.
            request
                .group_by
                .retain(|field| *field == Field::State || key_positions.iter().any(|key| USAGE_KEY[*key] == *field));
        }
    }
    let pilots = if selects_only_pilots(query) { PilotUsage::InFull } else { PilotUsage::WithoutPayloadHours };
    let buckets = totals.usage(request.clone(), pilots).await?;
    Ok(IntervalRows { rows: block_in_place(|| hourly::usage_rows(&request, &buckets)), are_merged })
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
