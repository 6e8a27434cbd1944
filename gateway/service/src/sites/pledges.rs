//! Each site's delivered work against its pledge. [`gridscope_insight::pledges`] has the arithmetic.

use gridscope_insight::coverage::Coverage;
use gridscope_insight::pledges::{DeliveredWork, PledgePeriod, PledgeTerms};
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, UsageRequest};

use super::settings;
use super::settings::Pledge;
use crate::Result;
use crate::jobs::groups::check_group_count;
use crate::query::QueryContext;
use crate::usage::Intervals;
use crate::usage::coverage::SchedulerExtents;

/// One site's work in one interval.
pub struct SiteWork {
    pub site: String,
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    pub work: DeliveredWork,
    pub coverage: Coverage,
}

/// Returns the work of each site that has a benchmark score and whose totals the caller may see.
pub async fn delivered(context: &QueryContext, intervals: &Intervals) -> Result<Vec<SiteWork>> {
    context.require_reader()?;
    let mut rows = Vec::new();
    for (site, settings) in settings::all(context.records()).await? {
        if !settings.pledges.is_empty() && context.identity.may_see_totals_of(&site) {
            rows.extend(of_site(context, &site, &settings.pledges, intervals).await?);
            check_group_count(rows.len())?;
        }
    }
    Ok(rows)
}

async fn of_site(
    context: &QueryContext,
    site: &str,
    pledges: &[Pledge],
    intervals: &Intervals,
) -> Result<Vec<SiteWork>> {
    let terms = Vec::from_iter(pledges.iter().map(|pledge| PledgeTerms {
        since: pledge.since.0,
        hs23_per_core: pledge.hs23_per_core,
        pledged_hs23: pledge.pledged_hs23,
    }));
    let edges = intervals.edges();
    let period = PledgePeriod::new(&terms, &edges);
    let all_users = context.all_users();
    let request = UsageRequest {
        filter: Filter::is(Field::Site, site),
        range: intervals.range.clone(),
        boundaries: period.cuts.clone(),
        group_by: Vec::new(),
        watermarks: context.watermarks.clone(),
    };
    let usage = all_users.usage(request).await?;
    let extents = SchedulerExtents::fetch(&all_users, Filter::is(Field::Site, site)).await?;
    // The store's interval 0 ends at the first cut.
    let core_seconds_from = |cut: usize| match usage.binary_search_by_key(&(cut + 1), |bucket| bucket.interval) {
        Ok(index) => usage[index].usage.core_seconds,
        Err(_) => 0,
    };
    let row = |(&start, &end)| {
        let work = period.delivered(start..end, context.now, core_seconds_from)?;
        Some(SiteWork { site: site.into(), start, end, coverage: extents.coverage(&work.counted), work })
    };
    Ok(edges.iter().zip(&edges[1..]).filter_map(row).collect())
}
