//! Selects, lists, groups and searches jobs and their attempts.

pub mod attempt;
mod filter;
pub mod groups;
pub mod histogram;
pub mod holds;
pub mod paging;
pub mod search;
pub mod selection;
pub mod sets;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, Sort};

pub use self::filter::{Bounds, HoldFilter, JobFilter, Retries, ended_within};
use crate::Result;
use crate::query::QueryContext;

/// Finds a job by its id, or by the scheduler id of any of its attempts, and returns its id. Of several matches, it
/// returns the one submitted last.
pub async fn find(context: &QueryContext, id: &str, filter: &JobFilter) -> Result<Option<String>> {
    let named = Filter::Any(vec![Filter::is(Field::JobId, id), Filter::is(Field::SchedulerId, id)]);
    let rows = filter.selection().and(named).and(Filter::in_table(Table::Attempts));
    let latest = context.first_attempt(rows, &[Sort::descending(Field::Submitted)]).await?;
    Ok(latest.map(|attempt| attempt.job_id))
}

/// Returns the attempts of a job that the caller may see, oldest first. They include those of the job's other tries, such
/// as a rescue DAG's.
pub async fn attempts_of(context: &QueryContext, job_id: &str) -> Result<Vec<Attempt>> {
    let mut attempts = Vec::new();
    let rows = Filter::is(Field::JobId, job_id).and(Filter::in_table(Table::Attempts));
    context.scan(rows, &[], |attempt| attempts.push(attempt)).await?;
    if let Some(work_id) = attempts.first().and_then(|attempt| attempt.first_job_id.clone()) {
        attempts.clear();
        let rows = selection::tries_of(&work_id).and(Filter::in_table(Table::Attempts));
        context.scan(rows, &[Sort::ascending(Field::Retry)], |attempt| attempts.push(attempt)).await?;
    }
    Ok(attempts)
}
