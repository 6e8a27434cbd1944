//! Work delivered against pledge.

use std::ops::Range;

use async_graphql::{Result, SimpleObject};
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, UsageRequest};
use gridscope_store::scope::Scope;

use super::coverage::{Coverage, Sources};
use super::groups::check_count;
use super::scalars::Time;
use super::sites::check_reader;
use crate::reads::QueryContext;
use crate::site_book;

/// One site's work in one interval, for as much of that as has passed and has a benchmark score.
#[derive(SimpleObject)]
pub struct Delivery {
    /// The site.
    site: String,
    /// Where the interval begins.
    start: Time,
    /// Where it ends.
    end: Time,
    /// Where the counted part begins: later than `start` if the site's first score is.
    counted_since: Time,
    /// Where the counted part ends: earlier than `end` if that is still to come.
    counted_until: Time,
    /// Claimed core-hours times the score of a core, whatever came of the jobs.
    delivered_hs23_hours: f64,
    /// The pledged power times the hours. Null unless a pledge holds throughout.
    pledged_hs23_hours: Option<f64>,
    /// How much of that time has data.
    coverage: Coverage,
}

/// `boundaries` are where each interval after the first begins.
pub async fn deliveries(
    reads: &QueryContext,
    range: Range<UnixSeconds>,
    boundaries: Vec<UnixSeconds>,
) -> Result<Vec<Delivery>> {
    check_reader(reads)?;
    let (everyone, mut rows) = (Scope::everything(), Vec::new());
    let edges: Vec<UnixSeconds> = [range.start].into_iter().chain(boundaries).chain([range.end]).collect();
    for (site, entry) in site_book::all(reads.gateway.store()).await? {
        let Some(first) = entry.pledges.first().filter(|_| reads.identity.sees_totals_of(&site)) else { continue };
        // The score is the same throughout each piece.
        let mut cuts: Vec<_> = edges.iter().copied().chain(entry.pledges.iter().map(|pledge| pledge.since.0)).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let here = Filter::is(Field::Site, site.clone());
        let request = UsageRequest {
            filter: here.clone(),
            range: range.clone(),
            boundaries: cuts.clone(),
            group_by: Vec::new(),
            clocks: reads.clocks.clone(),
        };
        let (usage, sources) =
            (reads.counted_usage(&everyone, request).await?, Sources::behind(reads, &everyone, here).await?);
        for interval in edges.windows(2) {
            let counted = interval[0].max(first.since.0)..interval[1].min(reads.now);
            let (mut delivered, mut pledged) = (0.0, Some(0.0));
            for (number, piece) in (1..).zip(cuts.windows(2)).filter(|(_, piece)| counted.contains(&piece[0])) {
                let pledge = entry.pledges.iter().rfind(|pledge| pledge.since.0 <= piece[0]).unwrap_or(first);
                let used = usage
                    .binary_search_by_key(&number, |bucket| bucket.interval)
                    .map_or(0, |at| usage[at].usage.core_seconds);
                delivered += used as f64 / 3600.0 * pledge.hs23_per_core;
                let hours = (piece[1].min(counted.end) - piece[0]) as f64 / 3600.0;
                pledged = pledged.zip(pledge.pledged_hs23).map(|(sum, power)| sum + power * hours);
            }
            rows.extend((!counted.is_empty()).then(|| Delivery {
                site: site.clone(),
                start: Time(interval[0]),
                end: Time(interval[1]),
                counted_since: Time(counted.start),
                counted_until: Time(counted.end),
                delivered_hs23_hours: delivered,
                pledged_hs23_hours: pledged,
                coverage: sources.coverage(&counted),
            }));
        }
        check_count(rows.len())?;
    }
    Ok(rows)
}
