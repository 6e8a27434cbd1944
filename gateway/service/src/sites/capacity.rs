//! The sites' slots over time.

use std::collections::BTreeMap;
use std::ops::Range;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Capacity;

use crate::Result;
use crate::jobs::groups::check_group_count;
use crate::query::QueryContext;
use crate::usage::Intervals;

/// A sample of one site's slots, as one origin reported it.
#[derive(Clone)]
pub struct SiteCapacity {
    /// `None` for glideins that name no site.
    pub site: Option<String>,
    pub origin: String,
    pub sample: Capacity,
}

impl From<(String, Capacity)> for SiteCapacity {
    fn from((origin, sample): (String, Capacity)) -> Self {
        SiteCapacity { site: sample.site_name(&origin).map(String::from), origin, sample }
    }
}

impl SiteCapacity {
    /// Whether the sample is of one of `sites`. `None` stands for all sites.
    pub(super) fn is_among(&self, sites: &Option<Vec<String>>) -> bool {
        sites.as_ref().is_none_or(|sites| self.site.as_ref().is_some_and(|site| sites.contains(site)))
    }
}

async fn fetch(
    context: &QueryContext,
    sites: &Option<Vec<String>>,
    range: Range<UnixSeconds>,
) -> Result<Vec<SiteCapacity>> {
    context.require_reader()?;
    let samples = context.capacity(range).await?.into_iter().map(SiteCapacity::from);
    Ok(samples.filter(|capacity| capacity.is_among(sites)).collect())
}

/// Returns the samples of the named sites, or of all, oldest first.
pub async fn samples(
    context: &QueryContext,
    sites: Option<Vec<String>>,
    range: Range<UnixSeconds>,
) -> Result<Vec<SiteCapacity>> {
    let samples = fetch(context, &sites, range).await?;
    check_group_count(samples.len())?;
    Ok(samples)
}

/// The sum over the sites of each site's mean capacity in one interval.
#[derive(Debug, Default, PartialEq)]
pub struct IntervalCapacity {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    /// The number of sites that have a sample in the interval.
    pub sites: u64,
    pub cpus: f64,
    pub gpus: f64,
    pub claimed_cpus: f64,
    pub claimed_gpus: f64,
}

/// Returns the intervals that have any sample.
pub async fn by_interval(
    context: &QueryContext,
    sites: Option<Vec<String>>,
    intervals: &Intervals,
) -> Result<Vec<IntervalCapacity>> {
    let mut samples: BTreeMap<(usize, Option<String>), Vec<Capacity>> = BTreeMap::new();
    for SiteCapacity { site, sample, .. } in fetch(context, &sites, intervals.range.clone()).await? {
        samples.entry((intervals.index_of(sample.at), site)).or_default().push(sample);
    }
    let edges = intervals.edges();
    let mut sums: BTreeMap<usize, IntervalCapacity> = BTreeMap::new();
    for ((index, _), of_site) in samples {
        // Two schedds of one pool report the same slots, so a site's samples are averaged and never added.
        let mean = |amount: fn(&Capacity) -> u64| {
            of_site.iter().map(|sample| amount(sample) as f64).sum::<f64>() / of_site.len() as f64
        };
        let sum = sums.entry(index).or_default();
        sum.start = edges[index];
        sum.end = edges[index + 1];
        sum.sites += 1;
        sum.cpus += mean(|sample| sample.total.cpus);
        sum.gpus += mean(|sample| sample.total.gpus);
        sum.claimed_cpus += mean(|sample| sample.claimed.cpus);
        sum.claimed_gpus += mean(|sample| sample.claimed.gpus);
    }
    Ok(sums.into_values().collect())
}
