//! Cursors. One holds the sort values of the last row, so a page stays right while jobs come and go.

use async_graphql::{OutputType, Result, SimpleObject};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_schema::attempt::Attempt;
use gridscope_store::query::{Filter, PageRequest, Sort, Values};

use super::attempt::{AttemptNode, HoldRecord};
use super::limits::PAGE_ROWS;
use super::task::Task;
use crate::reads::QueryContext;

/// Each skipped row is sorted too.
const MAX_SKIPPED: usize = 500_000;

/// Where a page ends.
#[derive(SimpleObject)]
pub struct PageInfo {
    /// Whether more follows.
    pub has_next_page: bool,
    /// Give it as `after`, with the same filter and order, for the next page.
    pub end_cursor: Option<String>,
}

/// One page of a list.
#[derive(SimpleObject)]
#[graphql(concrete(name = "AttemptPage", params(AttemptNode)))]
#[graphql(concrete(name = "HoldPage", params(HoldRecord)))]
#[graphql(concrete(name = "TaskPage", params(Task)))]
pub struct Page<T: OutputType> {
    /// The items on this page.
    pub nodes: Vec<T>,
    /// The items on all pages.
    pub total_count: u64,
    /// Where this page ends.
    pub page_info: PageInfo,
}

pub fn encode_cursor(values: &Values) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(values).unwrap_or_default())
}

pub fn decode_cursor(cursor: Option<String>) -> Result<Option<Values>> {
    let decode = |cursor: String| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
    cursor.map(|cursor| decode(cursor).ok_or_else(|| "`after` is not an endCursor of this gateway".into())).transpose()
}

pub fn check_size(first: usize) -> Result<()> {
    if first <= PAGE_ROWS {
        Ok(())
    } else {
        Err(format!("`first` is at most {PAGE_ROWS}; use `after` for more").into())
    }
}

pub async fn page<T: OutputType + From<Attempt>>(
    reads: &QueryContext,
    filter: Filter,
    sort: Vec<Sort>,
    (first, skip): (usize, usize),
    after: Option<String>,
) -> Result<Page<T>> {
    check_size(first)?;
    if skip > MAX_SKIPPED {
        return Err(format!("`skip` is at most {MAX_SKIPPED}; use `after` to go further").into());
    }
    let request = PageRequest { filter, sort, after: decode_cursor(after)?, skip, limit: first };
    let page = reads.page(request.clone()).await?;
    let end_cursor = page.rows.last().map(|row| encode_cursor(&request.cursor(row)));
    Ok(Page {
        nodes: page.rows.into_iter().map(|row| row.attempt.into()).collect(),
        total_count: page.total,
        page_info: PageInfo { has_next_page: page.has_more, end_cursor },
    })
}
