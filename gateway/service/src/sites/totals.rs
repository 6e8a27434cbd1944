//! Each site's attempts, usage and latest capacity within a range of time.

use std::collections::BTreeMap;

use gridscope_insight::StateCounts;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::Field;
use gridscope_schema::time::HOUR;
use gridscope_store::group_type;
use gridscope_store::query::UsageRequest;

use super::capacity::SiteCapacity;
use crate::Result;
use crate::jobs::groups::{GroupKey, check_group_count};
use crate::jobs::{JobFilter, Retries};
use crate::query::QueryContext;
use crate::usage::Usage;

#[derive(Default)]
pub struct SiteTotals {
    /// `None` for the attempts that have no site.
    pub name: Option<String>,
    pub attempts: StateCounts,
    pub usage: Usage,
    pub capacity: Option<SiteCapacity>,
}

group_type! {
    struct SiteState<'a> {
        by { site: Option<&'a str> = Site, state: State = State, role: Role = Role }
    }
}

/// Returns the named sites, or all, sorted by name. The attempts without a site come last.
pub async fn list(
    context: &QueryContext,
    names: Option<Vec<String>>,
    since: Option<UnixSeconds>,
    until: Option<UnixSeconds>,
) -> Result<Vec<SiteTotals>> {
    context.require_reader()?;
    let filter = JobFilter { site: names, since, until, ..JobFilter::default() };
    let range = filter.range();
    if range.start > range.end {
        return Err("`since` is after `until`".into());
    }
    let all_users = context.all_users();
    let mut sites: BTreeMap<Option<String>, SiteTotals> = BTreeMap::new();

    let attempts = filter.attempts(Retries::All).and(filter.without_covered_pilots(context).await?);
    for group in all_users.aggregate(SiteState::query(attempts)).await?.iter() {
        sites.entry(group.site.map(String::from)).or_default().attempts.add(group.state, group.role, group.count);
    }

    let by = [Field::Site, Field::State];
    let request = UsageRequest {
        filter: filter.selection(),
        range: range.clone(),
        boundaries: Vec::new(),
        group_by: by.into(),
        watermarks: context.watermarks.clone(),
    };
    for bucket in all_users.usage(request).await?.iter() {
        let key = GroupKey::new(&by, &bucket.key);
        sites.entry(key.site).or_default().usage.add(key.state.unwrap_or_default(), bucket.usage);
    }
    check_group_count(sites.len())?;

    let latest = context.latest_capacity(range.start..until.unwrap_or(context.now + HOUR)).await?;
    for capacity in latest.into_iter().map(SiteCapacity::from).filter(|capacity| capacity.is_among(&filter.site)) {
        let site = sites.entry(capacity.site.clone()).or_default();
        site.capacity = Some(capacity);
    }

    let mut sites = Vec::from_iter(sites.into_iter().map(|(name, site)| SiteTotals { name, ..site }));
    sites.sort_by_key(|site| site.name.is_none());
    Ok(sites)
}
