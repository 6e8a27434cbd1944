//! Aggregates within one of the scopes that follow from the caller's identity.

use std::sync::Arc;

use gridscope_store::groups::{GroupQuery, Groups};
use gridscope_store::indexes::hourly;
use gridscope_store::query::{Aggregation, Filter, UsageBucket, UsageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, pilots};

use super::context::QueryContext;
use super::pilots::CachedQueries;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallerScope {
    /// The jobs that the caller may see.
    Visible,
    /// The jobs that count in the caller's totals. For the role manager, that is all jobs.
    Totals,
    /// The caller's own jobs.
    Own,
    /// The jobs that the caller may see for a reason other than the site where they ran.
    VisibleWithoutSites,
}

/// How pilots count in usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PilotUsage {
    /// Only in the hours without payloads, so that no core counts twice.
    WithoutPayloadHours,
    /// In full, for a request that selects only pilots.
    InFull,
}

pub struct ScopedQueries<'a> {
    pub(super) context: &'a QueryContext,
    pub(super) scope: Scope,
}

impl QueryContext {
    pub fn scoped(&self, scope: CallerScope) -> ScopedQueries<'_> {
        let scope = match scope {
            CallerScope::Visible => self.scope.clone(),
            CallerScope::Totals => self.identity.totals_scope(),
            CallerScope::Own => self.identity.own_scope(),
            CallerScope::VisibleWithoutSites => self.identity.scope_without_sites(),
        };
        ScopedQueries { context: self, scope }
    }
}

impl ScopedQueries<'_> {
    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    pub async fn aggregate<G>(&self, query: GroupQuery<G>) -> Result<Groups<G>> {
        Ok(Groups::new(self.context.buckets_in(&self.scope, query.aggregation).await?))
    }

    /// Returns the number of matching rows.
    pub(crate) async fn count(&self, filter: Filter) -> Result<u64> {
        let buckets = self.context.buckets_in(&self.scope, Aggregation::count(filter)).await?;
        Ok(buckets.iter().map(|bucket| bucket.count).sum())
    }

    /// Returns usage without the runs whose dates, length or size are impossible.
    pub async fn usage(&self, request: UsageRequest, pilots: PilotUsage) -> Result<Arc<Vec<UsageBucket>>> {
        match pilots {
            PilotUsage::WithoutPayloadHours => {
                pilots::counted_usage(&CachedQueries(self.context), &self.scope, request).await
            }
            PilotUsage::InFull => {
                let request = UsageRequest { filter: request.filter.and(hourly::plausible_runs()), ..request };
                self.context.usage_in(&self.scope, request).await
            }
        }
    }
}
