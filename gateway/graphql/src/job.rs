//! Jobs.

use async_graphql::{Context, Object, Result};
use gridscope_service::annotations::{remarks, share_links};
use gridscope_service::diagnosis::why;
use gridscope_service::jobs;

use crate::annotations::{Remark, ShareLink};
use crate::attempt::AttemptNode;
use crate::context::request;
use crate::limits::SEARCH;
use crate::scalars::convert;
use crate::why::Why;

pub struct Job {
    pub id: String,
}

/// One piece of a task. It survives retries, also those with a new scheduler id.
#[Object]
impl Job {
    /// Its id.
    async fn id(&self) -> &str {
        &self.id
    }

    /// Oldest first.
    #[graphql(complexity = "SEARCH + 10 * child_complexity")]
    async fn attempts(&self, context: &Context<'_>) -> Result<Vec<AttemptNode>> {
        Ok(convert(jobs::attempts_of(request(context), &self.id).await?))
    }

    /// Its tags and notes, oldest first: the shared ones, and the caller's own.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn remarks(&self, context: &Context<'_>) -> Result<Vec<Remark>> {
        let remarks = remarks::list(request(context), &self.id).await?;
        Ok(remarks.into_iter().map(|remark| Remark::new(request(context), remark)).collect())
    }

    /// The links that share it: the caller's own, or all for its owner and for admins.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn share_links(&self, context: &Context<'_>) -> Result<Vec<ShareLink>> {
        Ok(convert(share_links::list(request(context), &self.id).await?))
    }

    /// Why it is held, failed or waits. What still holds comes first, then what it got past.
    #[graphql(complexity = "8 * SEARCH + child_complexity")]
    async fn why(&self, context: &Context<'_>) -> Result<Why> {
        Ok(Why::new(request(context), why::of_job(request(context), &self.id).await?))
    }
}
