//! Sites' totals, capacity and delivered work. The totals count everyone's jobs, and name no person.

use async_graphql::SimpleObject;
use gridscope_schema::batch::ResourceAmounts;
use gridscope_service::sites::capacity::{IntervalCapacity, SiteCapacity};
use gridscope_service::sites::pledges::SiteWork;
use gridscope_service::sites::totals::SiteTotals;

use crate::groups::StateCounts;
use crate::scalars::Time;
use crate::usage::{Coverage, Usage};

/// An amount of a site's cores, GPUs and memory.
#[derive(SimpleObject)]
pub struct Resources {
    /// The number of cores.
    cpus: u64,
    /// The number of GPUs.
    gpus: u64,
    /// The amount of memory, in bytes.
    memory_bytes: f64,
}

impl From<ResourceAmounts> for Resources {
    fn from(ResourceAmounts { cpus, gpus, memory_bytes }: ResourceAmounts) -> Self {
        Resources { cpus, gpus, memory_bytes: memory_bytes as f64 }
    }
}

/// A sample of a site's slots at one time, as one origin's pool reports them.
#[derive(SimpleObject)]
pub struct Capacity {
    /// The site that has the slots. Null for glideins that name no site.
    site: Option<String>,
    /// The origin that reported the slots. Two schedds of one pool report the same slots, so do not add up the samples
    /// of different origins.
    origin: String,
    /// The time at which the slots were read.
    at: Time,
    /// The number of machines that have the slots.
    machines: u64,
    /// All resources of the slots.
    total: Resources,
    /// The resources that jobs have claimed.
    claimed: Resources,
    /// The resources that are draining, or are reserved for a machine's owner.
    unavailable: Resources,
}

impl From<SiteCapacity> for Capacity {
    fn from(SiteCapacity { site, origin, sample }: SiteCapacity) -> Self {
        Capacity {
            site,
            origin,
            at: Time(sample.at),
            machines: sample.machines,
            total: sample.total.into(),
            claimed: sample.claimed.into(),
            unavailable: sample.unavailable.into(),
        }
    }
}

/// The totals of one site, over everyone's jobs in a period.
#[derive(SimpleObject)]
pub struct Site {
    /// The site's name. Null for the entry that counts the attempts which have not been placed, or whose site is
    /// unknown.
    name: Option<String>,
    /// The number of everyone's attempts at the site in each state, over all retries.
    attempts: StateCounts,
    /// The time that everyone's attempts spent on the site's machines within the period.
    usage: Usage,
    /// The latest sample of the site's slots within the period. Null if there is no sample.
    capacity: Option<Capacity>,
}

impl From<SiteTotals> for Site {
    fn from(site: SiteTotals) -> Self {
        Site {
            name: site.name,
            attempts: StateCounts(site.attempts),
            usage: Usage(site.usage),
            capacity: site.capacity.map(Capacity::from),
        }
    }
}

/// The combined capacity of the sites in one interval: the sum of the means of each site's samples.
#[derive(SimpleObject)]
pub struct CapacityStep {
    /// The start of the interval.
    start: Time,
    /// The end of the interval, which is not included.
    end: Time,
    /// The number of sites that have a sample in the interval. The other sites add nothing to the sums.
    sites: u64,
    /// The mean number of cores in the interval, summed over the sites.
    cpus: f64,
    /// The mean number of GPUs in the interval, summed over the sites.
    gpus: f64,
    /// The mean number of cores that jobs had claimed in the interval, summed over the sites.
    claimed_cpus: f64,
    /// The mean number of GPUs that jobs had claimed in the interval, summed over the sites.
    claimed_gpus: f64,
}

impl From<IntervalCapacity> for CapacityStep {
    fn from(IntervalCapacity { start, end, sites, cpus, gpus, claimed_cpus, claimed_gpus }: IntervalCapacity) -> Self {
        CapacityStep { start: Time(start), end: Time(end), sites, cpus, gpus, claimed_cpus, claimed_gpus }
    }
}

/// The work that one site delivered and pledged in one interval. Only the part of the interval that has passed and has
/// a benchmark score is counted.
#[derive(SimpleObject)]
pub struct Delivery {
    /// The site's name.
    site: String,
    /// The start of the interval.
    start: Time,
    /// The end of the interval, which is not included.
    end: Time,
    /// The start of the counted part of the interval. Later than `start` if the site's first benchmark score begins
    /// within the interval.
    counted_since: Time,
    /// The end of the counted part of the interval. Earlier than `end` if the interval is not over yet.
    counted_until: Time,
    /// The delivered work, in HEPScore23-hours: the claimed core-hours times the score of one core, whatever the
    /// outcome of the jobs.
    delivered_hs23_hours: f64,
    /// The pledged work, in HEPScore23-hours: the pledged power times the counted hours. Null unless a pledge applies
    /// throughout the counted part.
    pledged_hs23_hours: Option<f64>,
    /// How much of the counted part of the interval the site's schedulers have reported on.
    coverage: Coverage,
}

impl From<SiteWork> for Delivery {
    fn from(SiteWork { site, start, end, work, coverage }: SiteWork) -> Self {
        Delivery {
            site,
            start: Time(start),
            end: Time(end),
            counted_since: Time(work.counted.start),
            counted_until: Time(work.counted.end),
            delivered_hs23_hours: work.delivered_hs23_hours,
            pledged_hs23_hours: work.pledged_hs23_hours,
            coverage: coverage.into(),
        }
    }
}
