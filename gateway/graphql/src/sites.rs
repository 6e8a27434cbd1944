//! Sites' totals, capacity and delivered work. They count everyone's jobs, and name no one.

use async_graphql::SimpleObject;
use gridscope_schema::batch::ResourceAmounts;
use gridscope_service::sites::capacity::{IntervalCapacity, SiteCapacity};
use gridscope_service::sites::pledges::SiteWork;
use gridscope_service::sites::totals::SiteTotals;

use crate::groups::StateCounts;
use crate::scalars::Time;
use crate::usage::{Coverage, Usage};

/// An amount of a site's resources.
#[derive(SimpleObject)]
pub struct Resources {
    /// Cores.
    cpus: u64,
    /// GPUs.
    gpus: u64,
    /// Memory.
    memory_bytes: f64,
}

impl From<ResourceAmounts> for Resources {
    fn from(ResourceAmounts { cpus, gpus, memory_bytes }: ResourceAmounts) -> Self {
        Resources { cpus, gpus, memory_bytes: memory_bytes as f64 }
    }
}

/// A site's slots at one time, as one origin's pool has them.
#[derive(SimpleObject)]
pub struct Capacity {
    /// Null for glideins that name no site.
    site: Option<String>,
    /// Who reported it. Two schedds of one pool report the same slots, so do not add origins up.
    origin: String,
    /// When the slots were read.
    at: Time,
    /// How many machines.
    machines: u64,
    /// All that they have.
    total: Resources,
    /// What jobs have claimed.
    claimed: Resources,
    /// What is draining, or kept for the machine's owner.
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

/// Where jobs run.
#[derive(SimpleObject)]
pub struct Site {
    /// Null stands for the attempts that have not been placed, or ran where no site is known.
    name: Option<String>,
    /// Everyone's attempts there, over all retries.
    attempts: StateCounts,
    /// Their time there.
    usage: Usage,
    /// The latest reading of its slots within the range.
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

/// The sites' slots together, as the mean of each site's readings in one interval.
#[derive(SimpleObject)]
pub struct CapacityStep {
    /// Where the interval begins.
    start: Time,
    /// Where it ends.
    end: Time,
    /// How many sites have a reading in it. The others add nothing.
    sites: u64,
    /// Cores.
    cpus: f64,
    /// GPUs.
    gpus: f64,
    /// The cores that jobs had claimed.
    claimed_cpus: f64,
    /// The GPUs that jobs had claimed.
    claimed_gpus: f64,
}

impl From<IntervalCapacity> for CapacityStep {
    fn from(IntervalCapacity { start, end, sites, cpus, gpus, claimed_cpus, claimed_gpus }: IntervalCapacity) -> Self {
        CapacityStep { start: Time(start), end: Time(end), sites, cpus, gpus, claimed_cpus, claimed_gpus }
    }
}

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
