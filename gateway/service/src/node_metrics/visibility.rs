//! Which nodes a caller may see.

use gridscope_store::query::Filter;
use gridscope_store::{Result, group_type};

use crate::query::{CallerScope, QueryContext};
use crate::series::hosts;
use crate::series::hosts::Host;

/// Who reported a node.
#[derive(Clone, Copy)]
pub(crate) struct NodeSource<'a> {
    pub origin: &'a str,
    /// The site at which the origin says that the node is. Any agent can name any site.
    pub site: &'a str,
    /// Whether the agent's credential names that site.
    pub is_site_granted: bool,
}

impl NodeSource<'_> {
    pub(crate) fn is_administered_by(self, context: &QueryContext) -> bool {
        let granted_sites = if self.is_site_granted { vec![self.site.to_owned()] } else { Vec::new() };
        context.identity.may_see_origin(self.origin, &granted_sites)
    }
}

/// A caller sees the nodes that they administer, and those of the origins at which they are a user.
#[derive(Default)]
pub(crate) struct NodeVisibility {
    user_origins: Vec<String>,
}

group_type! {
    struct OriginJobs<'a> {
        by { origin: &'a str = Origin }
    }
}

impl NodeVisibility {
    /// Shows only the nodes that the caller administers.
    pub(crate) fn as_admin() -> NodeVisibility {
        NodeVisibility::default()
    }

    /// Shows the nodes that the caller administers, and the nodes of each origin that has a job which the caller may
    /// see. The job's site is not used, because the job's owner can set it.
    pub(crate) async fn as_user(context: &QueryContext) -> Result<NodeVisibility> {
        if context.identity.may_see_everything() {
            return Ok(NodeVisibility::as_admin());
        }
        let origins =
            context.scoped(CallerScope::VisibleWithoutSites).aggregate(OriginJobs::query(Filter::EVERYTHING)).await?;
        Ok(NodeVisibility { user_origins: origins.iter().map(|group| group.origin.into()).collect() })
    }

    /// Shows the nodes that the caller administers, and the nodes of `origin`, where the caller may see a job.
    pub(crate) fn as_user_of(origin: &str) -> NodeVisibility {
        NodeVisibility { user_origins: vec![origin.into()] }
    }

    pub(crate) fn allows(&self, context: &QueryContext, source: NodeSource) -> bool {
        let is_user = |origin: &String| origin == source.origin || (source.is_site_granted && origin == source.site);
        self.user_origins.iter().any(is_user) || source.is_administered_by(context)
    }

    /// Returns the visible hosts that have samples, each with only its visible reporters.
    pub(crate) async fn hosts(&self, context: &QueryContext) -> Result<Vec<Host>> {
        let mut hosts = context.with_search_permit(hosts::all(&**context.series())).await?;
        for Host { site, reporters, .. } in &mut hosts {
            reporters.retain(|origin, reporter| {
                self.allows(context, NodeSource { origin, site, is_site_granted: reporter.is_site_granted })
            });
        }
        hosts.retain(|host| !host.reporters.is_empty());
        Ok(hosts)
    }
}

/// Returns the hosts with samples that the caller administers.
pub async fn administered_hosts(context: &QueryContext) -> Result<Vec<Host>> {
    NodeVisibility::as_admin().hosts(context).await
}
