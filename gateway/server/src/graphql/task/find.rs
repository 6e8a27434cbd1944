//! Lists tasks, and finds the one that a person means.

use std::collections::BTreeSet;

use async_graphql::{Enum, Result};
use gridscope_schema::field::{Field, Scalar, Table};
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric, Values};

use super::{Task, load};
use crate::graphql::filter::JobFilter;
use crate::graphql::paging::{Page, PageInfo, check_size, decode_cursor, encode_cursor};
use crate::reads::QueryContext;

const LISTED_CANDIDATES: usize = 8;

/// How tasks are ordered.
#[derive(Enum, Clone, Copy, Default, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum TaskOrder {
    /// The most recently changed first.
    #[default]
    Updated,
    /// The most recently submitted first.
    Submitted,
    /// By name.
    Name,
}

/// Each job and each manager once.
fn members() -> Filter {
    Filter::flag(Field::IsLast).and(Filter::in_table(Table::Holds).negated())
}

pub async fn list(
    reads: &QueryContext,
    filter: &JobFilter,
    mine: bool,
    order: TaskOrder,
    first: usize,
    after: Option<String>,
) -> Result<Page<Task>> {
    check_size(first)?;
    let filter = filter.within_times(Field::Submitted).and(members());
    let filter = if mine { reads.identity.own_scope().restrict(filter) } else { filter };
    let request = match order {
        TaskOrder::Updated => Aggregation::new(filter, &[Field::TaskId], &[Metric::Max(Field::Updated)]),
        TaskOrder::Submitted => Aggregation::new(filter, &[Field::TaskId], &[Metric::Min(Field::Submitted)]),
        TaskOrder::Name => Aggregation::new(filter, &[Field::TaskOrder, Field::TaskId], &[]),
    };
    let position = |bucket: &Bucket| -> Values {
        let newest_first = bucket.metrics.iter().map(|time| time.map(|time| Scalar::Number(-time as i64)));
        newest_first.chain(bucket.key.iter().cloned()).collect()
    };
    let all = reads.aggregate(request).await?;
    let after = decode_cursor(after)?;
    let mut seen = BTreeSet::new();
    let buckets: Vec<&Bucket> =
        all.iter().filter(|bucket| order != TaskOrder::Name || seen.insert(bucket.text(1))).collect();
    let mut positions: Vec<Values> =
        buckets.iter().copied().map(position).filter(|position| Some(position) > after.as_ref()).collect();
    let has_next_page = positions.len() > first;
    if has_next_page {
        positions.select_nth_unstable(first);
        positions.truncate(first);
    }
    positions.sort_unstable();
    positions.shrink_to_fit();
    let total_count = buckets.len() as u64;
    // There can be millions, and the request may wait for its next search.
    drop((seen, buckets));
    drop(all);
    let ids: Vec<&str> = positions.iter().filter_map(|position| position.last()?.as_ref()?.text()).collect();
    let page_info = PageInfo { has_next_page, end_cursor: positions.last().map(encode_cursor) };
    Ok(Page { nodes: load(reads, &ids).await?, total_count, page_info })
}

/// Tries an id or a full name, a cluster id, the start of a name, and any part of one, in turn.
pub async fn by_name(reads: &QueryContext, name: &str, filter: &JobFilter) -> Result<Option<Task>> {
    if name.is_empty() {
        return Ok(None);
    }
    let within = filter.selection().and(members());
    let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
    let mut ways = vec![Filter::Any(vec![Filter::is(Field::Task, name), Filter::is(Field::TaskId, name)])];
    // Cluster 2 is not the start of cluster 27.
    if is_number {
        ways.push(Filter::is(Field::SchedulerId, format!("{name}.0")));
    }
    ways.push(Filter::StartsWith(Field::Task, name.into()));
    if !is_number {
        ways.push(Filter::contains(Field::Task, name));
    }
    for (position, way) in ways.into_iter().enumerate() {
        let buckets =
            reads.aggregate(Aggregation::new(within.clone().and(way), &[Field::TaskId, Field::Task], &[])).await?;
        let fits = |task: &str| match position {
            2 if is_number => !task.bytes().all(|byte| byte.is_ascii_digit()),
            2 => task.to_lowercase().contains(&name.to_lowercase()),
            _ => true,
        };
        let ids: BTreeSet<&str> = buckets
            .iter()
            .filter(|bucket| bucket.text(1).is_some_and(fits))
            .filter_map(|bucket| bucket.text(0))
            .collect();
        let mut tasks = load(reads, &ids.iter().copied().take(LISTED_CANDIDATES).collect::<Vec<_>>()).await?;
        match ids.len() {
            0 => {}
            1 => return Ok(tasks.pop()),
            count => {
                let line = |task: &Task| {
                    format!(
                        "\n  {}  {}  ({} at {}, {})",
                        task.id,
                        task.name,
                        task.user,
                        task.origin,
                        task.submitted.map_or("date unknown".into(), |at| at.timestamp().to_string())
                    )
                };
                let listed: String = tasks.iter().map(line).collect();
                return Err(
                    format!("{count} tasks match {name:?}; give more of the name, or one of the ids:{listed}").into()
                );
            }
        }
    }
    Ok(None)
}
