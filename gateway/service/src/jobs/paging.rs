//! Pages of attempts. A cursor holds the sort values of a page's last row, so paging stays right while jobs come and
//! go.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, PageRequest, Sort, Values};

use crate::Result;
use crate::query::QueryContext;

pub const MAX_PAGE_ROWS: usize = 5000;
/// The maximum value of `skip`. It is limited because skipped rows have to be sorted too.
const MAX_SKIPPED_ROWS: usize = 500_000;

/// Which page of a list is wanted.
#[derive(Default)]
pub struct Paging {
    /// The number of items.
    pub first: usize,
    /// The number of items to skip after the cursor.
    pub skip: usize,
    /// The `end_cursor` of the page before.
    pub after: Option<String>,
}

impl Paging {
    /// Checks the limits, and decodes the cursor.
    pub(crate) fn start(&self) -> Result<Option<Values>> {
        if self.first > MAX_PAGE_ROWS {
            return Err(format!("`first` is at most {MAX_PAGE_ROWS}; use `after` for more").into());
        }
        if self.skip > MAX_SKIPPED_ROWS {
            return Err(format!("`skip` is at most {MAX_SKIPPED_ROWS}; use `after` to go further").into());
        }
        let Some(cursor) = &self.after else { return Ok(None) };
        let values = URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Ok(Some(values.ok_or("`after` is not an endCursor of this gateway")?))
    }
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// The number of items on all pages.
    pub total: u64,
    pub has_next_page: bool,
    pub end_cursor: Option<String>,
}

pub(crate) fn encode_cursor(values: &Values) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(values).unwrap_or_default())
}

/// Returns a page of attempts, sorted by `sort` and then by task, job and retry.
pub async fn attempts(context: &QueryContext, rows: Filter, sort: Vec<Sort>, paging: Paging) -> Result<Page<Attempt>> {
    let mut order: Vec<Sort> = Vec::new();
    // The store itself sorts a job's rows by retry last.
    for key in sort.into_iter().chain([Field::TaskOrder, Field::JobOrder].map(Sort::ascending)) {
        if order.iter().all(|earlier| earlier.field != key.field) {
            order.push(key);
        }
    }
    page(context, rows, order, paging).await
}

/// Returns a page of holds, the latest first. Each is an attempt with only that hold.
pub async fn holds(context: &QueryContext, rows: Filter, paging: Paging) -> Result<Page<Attempt>> {
    page(context, rows, vec![Sort::descending(Field::HoldTime)], paging).await
}

async fn page(context: &QueryContext, filter: Filter, sort: Vec<Sort>, paging: Paging) -> Result<Page<Attempt>> {
    let request = PageRequest { filter, sort, after: paging.start()?, skip: paging.skip, limit: paging.first };
    let page = context.page(request.clone()).await?;
    Ok(Page {
        end_cursor: page.rows.last().map(|row| encode_cursor(&request.cursor(row))),
        items: page.rows.into_iter().map(|row| row.attempt).collect(),
        total: page.total,
        has_next_page: page.has_more,
    })
}
