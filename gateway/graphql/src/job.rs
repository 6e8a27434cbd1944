//! Jobs.

use async_graphql::{Context, Object, Result};
use gridscope_service::annotations::{remarks, share_links};
use gridscope_service::diagnosis::why;
use gridscope_service::jobs;

use crate::annotations::{Remark, ShareLink};
use crate::attempt::AttemptNode;
use crate::context::request;
use crate::errors::{ErrorGroup, caller_errors};
use crate::limits::SEARCH_COST;
use crate::scalars::convert;
use crate::why::Why;

pub struct Job {
    pub id: String,
}

/// One piece of a task. A job keeps its identity through retries, even if a retry gets a new scheduler id.
#[Object]
impl Job {
    /// gridscope's id for the job, which is 32 hexadecimal digits.
    async fn id(&self) -> &str {
        &self.id
    }

    /// The job's attempts that the caller may see, oldest first.
    #[graphql(complexity = "SEARCH_COST + 10 * child_complexity")]
    async fn attempts(&self, context: &Context<'_>) -> Result<Vec<AttemptNode>> {
        Ok(convert(jobs::attempts_of(request(context), &self.id).await?))
    }

    /// The job's tags and notes, oldest first: all shared remarks, and the caller's own.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn remarks(&self, context: &Context<'_>) -> Result<Vec<Remark>> {
        let remarks = remarks::list(request(context), &self.id).await?;
        Ok(remarks.into_iter().map(|remark| Remark::new(request(context), remark)).collect())
    }

    /// The job's share links that have not expired, oldest first. The job's owner and admins get all links, and other
    /// callers get the links that they created.
    #[graphql(complexity = "SEARCH_COST + child_complexity")]
    async fn share_links(&self, context: &Context<'_>) -> Result<Vec<ShareLink>> {
        Ok(convert(share_links::list(request(context), &self.id).await?))
    }

    /// Why the job failed, is held or waits. Causes that still apply come first, followed by causes that the job has
    /// got past.
    #[graphql(complexity = "8 * SEARCH_COST + child_complexity")]
    async fn why(
        &self,
        context: &Context<'_>,
        #[graphql(default, desc = "The errors that the caller has found by reading the jobs' files itself.")]
        errors: Vec<ErrorGroup>,
        #[graphql(desc = "Explains only the attempt with this number. By default all attempts.")] retry: Option<u32>,
    ) -> Result<Why> {
        let request = request(context);
        let errors = caller_errors(errors);
        let why = match retry {
            Some(retry) => why::of_retry(request, &self.id, retry, &errors).await?,
            None => why::of_job(request, &self.id, &errors).await?,
        };
        Ok(Why::new(request, why))
    }
}
