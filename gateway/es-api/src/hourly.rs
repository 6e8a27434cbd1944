//! The usage and capacity indexes: computed from the store for each search, and grouped in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::field::Scalar;
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_service::query::{CallerScope, PilotUsage, QueryContext};
use gridscope_store::group_type;
use gridscope_store::indexes::{ColumnValues, Index, IntervalRow, TIME_COLUMN, USAGE_KEY, ValueSource, hourly};
use gridscope_store::query::{Dimension, Filter, Values};
use tokio::task::block_in_place;

use crate::condition::Condition;
use crate::problem::Result;
use crate::source::{Group, Measure, Split, Statistic};

/// The attempts from which a usage row that meets `condition` can come.
fn attempts_behind(condition: &Condition) -> Filter {
    match condition {
        Condition::All(parts) => {
            Filter::All(parts.iter().map(attempts_behind).filter(|it| *it != Filter::EVERYTHING).collect())
        }
        Condition::Any(parts) => Some(Vec::from_iter(parts.iter().map(attempts_behind)))
            .filter(|parts| !parts.contains(&Filter::EVERYTHING))
            .map_or(Filter::EVERYTHING, Filter::Any),
        Condition::Is(column, value) => match column.source {
            ValueSource::Key(part) => Filter::Is(USAGE_KEY[part], value.clone()),
            _ => Filter::EVERYTHING,
        },
        _ => Filter::EVERYTHING,
    }
}

fn is_pilots_alone(condition: &Condition) -> bool {
    match condition {
        Condition::All(parts) => parts.iter().any(is_pilots_alone),
        Condition::Any(parts) => !parts.is_empty() && parts.iter().all(is_pilots_alone),
        Condition::Is(column, value) => column.name == "role" && value.text() == Some("pilot"),
        _ => false,
    }
}

/// At least those that meet `query`. Capacity names no one, and is for every reader.
pub async fn rows(context: &QueryContext, index: Index, query: &Condition) -> Result<Vec<IntervalRow>> {
    if !index.metrics().is_empty() {
        return crate::measured::rows(context, index, query).await;
    }
    let (first, last) = query.bounds(TIME_COLUMN);
    let [from, to] = [first, last.saturating_add(HOUR)]
        .map(|at| start_of_hour(at.clamp(PLAUSIBLE_DATES.start, PLAUSIBLE_DATES.end)));
    if index == Index::Capacity {
        let readings = context.capacity(from..to).await?;
        return Ok(block_in_place(|| hourly::capacity_rows(&readings)));
    }
    let totals = context.scoped(CallerScope::Totals);
    let starts = totals.aggregate(FirstStart::query(Filter::in_usage_tables().and(hourly::plausible_runs()))).await?;
    let earliest = starts.iter().flat_map(|first| [first.run, first.false_start]).flatten().map(start_of_hour).min();
    let wanted = from.max(earliest.unwrap_or(i64::MAX))..to.min(start_of_hour(context.now));
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let request = hourly::usage_request(attempts_behind(query), wanted.clone(), context.watermarks.clone());
    let pilots = if is_pilots_alone(query) { PilotUsage::InFull } else { PilotUsage::WithoutPayloadHours };
    let buckets = totals.usage(request, pilots).await?;
    Ok(block_in_place(|| hourly::usage_rows(wanted.start, &buckets)))
}

group_type! {
    struct FirstStart<'a> {
        metrics { run: Option<i64> = Min(RunStart), false_start: Option<i64> = Min(FalseStart) }
    }
}

fn figure(rows: &[&IntervalRow], (column, statistic): &Measure) -> Option<f64> {
    let values = rows.iter().filter_map(|row| row.value(column.source));
    let numbers = values.clone().filter_map(|value| value.number());
    Some(match statistic {
        Statistic::Count => values.count() as f64,
        Statistic::Distinct => values.collect::<std::collections::BTreeSet<_>>().len() as f64,
        Statistic::Sum => numbers.map(i128::from).reduce(|a, b| a + b)? as f64,
        Statistic::Min => numbers.min()? as f64,
        Statistic::Max => numbers.max()? as f64,
        Statistic::Percentile(percent) => {
            let mut all: Vec<i64> = numbers.collect();
            all.sort_unstable();
            *all.get((all.len() * usize::from(*percent)).div_ceil(100).max(1) - 1)? as f64
        }
    })
}

pub fn groups(rows: &[Arc<IntervalRow>], splits: &[Split], measures: &[Measure]) -> Result<BTreeMap<Values, Group>> {
    let dimensions: Vec<Dimension> = splits.iter().map(Split::dimension).collect::<Result<_>>()?;
    let mut members: BTreeMap<Vec<Option<Scalar>>, Vec<&IntervalRow>> = BTreeMap::new();
    for row in rows {
        let part = |(split, dimension): (&Split, &Dimension)| match row.value(split.column.source)? {
            Scalar::Number(number) => dimension.bucket(number).map(Scalar::Number),
            text => Some(text),
        };
        members.entry(splits.iter().zip(&dimensions).map(part).collect()).or_default().push(row);
    }
    let group = |(key, rows): (Vec<Option<Scalar>>, Vec<&IntervalRow>)| {
        let figures = measures.iter().map(|measure| figure(&rows, measure)).collect();
        (
            key.into_iter().map(|part| part.map(Scalar::into_owned)).collect(),
            Group { count: rows.len() as u64, figures },
        )
    };
    Ok(members.into_iter().map(group).collect())
}
