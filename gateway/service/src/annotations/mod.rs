//! What people attach to a job: tags, notes and share links.

pub mod remarks;
pub mod share_links;

use gridscope_schema::field::Field;
use gridscope_store::query::Filter;

use crate::Result;
use crate::query::QueryContext;

/// Requires a credential that may write, and that may see the job.
async fn require_job_writer(context: &QueryContext, job_id: &str) -> Result<()> {
    context.require_writer()?;
    if !context.exists(Filter::is(Field::JobId, job_id)).await? {
        return Err("no job that you may see has this id: it is the job's own, of 32 digits".into());
    }
    Ok(())
}
