//! Site health and capacity. These are counts over everyone's jobs, and name no one.

use std::collections::BTreeMap;
use std::ops::Range;

use async_graphql::{Lookahead, Result, SimpleObject};
use gridscope_schema::batch::Amounts;
use gridscope_schema::field::Field;
use gridscope_schema::time::HOUR;
use gridscope_schema::{UnixSeconds, batch};
use gridscope_store::scope::Scope;

use super::filter::JobFilter;
use super::groups::{GroupRequest, StateCounts};
use super::scalars::{Retries, Time};
use super::usage::Usage;
use super::{groups, usage};
use crate::reads::QueryContext;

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

impl From<Amounts> for Resources {
    fn from(Amounts { cpus, gpus, memory_bytes }: Amounts) -> Self {
        Resources { cpus, gpus, memory_bytes: memory_bytes as f64 }
    }
}

/// A site's slots at one time, as one origin's pool has them.
#[derive(SimpleObject)]
pub struct Capacity {
    /// Null for glideins that name no site.
    pub site: Option<String>,
    /// Who reported it. Two schedds of one pool report the same slots, so do not add origins up.
    pub origin: String,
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

impl From<(String, batch::Capacity)> for Capacity {
    fn from((origin, reading): (String, batch::Capacity)) -> Self {
        Capacity {
            site: reading.site_name(&origin).map(String::from),
            origin,
            at: Time(reading.at),
            machines: reading.machines,
            total: reading.total.into(),
            claimed: reading.claimed.into(),
            unavailable: reading.unavailable.into(),
        }
    }
}

/// Where jobs run.
#[derive(SimpleObject, Default)]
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

pub fn check_reader(reads: &QueryContext) -> Result<()> {
    if !reads.identity.may_read() { Err("an agent's credential cannot read".into()) } else { Ok(()) }
}

fn range(since: Option<Time>, until: Option<Time>) -> Range<UnixSeconds> {
    since.map_or(i64::MIN, |time| time.0)..until.map_or(i64::MAX, |time| time.0)
}

fn is_wanted(names: &Option<Vec<String>>, capacity: &Capacity) -> bool {
    names.as_ref().is_none_or(|names| capacity.site.as_ref().is_some_and(|site| names.contains(site)))
}

pub async fn sites(
    reads: &QueryContext,
    names: Option<Vec<String>>,
    since: Option<Time>,
    until: Option<Time>,
    selection: Lookahead<'_>,
) -> Result<Vec<Site>> {
    check_reader(reads)?;
    let (everyone, filter) = (Scope::everything(), JobFilter { site: names, since, until, ..JobFilter::default() });
    let mut sites: BTreeMap<Option<String>, Site> = BTreeMap::new();
    let request = GroupRequest {
        scope: &everyone,
        filter: filter.attempts(Retries::All).and(filter.level(reads).await?),
        fields: vec![Field::Site],
        is_cms: false,
    };
    for group in groups::groups(reads, request, selection).await? {
        sites.entry(group.key.site).or_default().attempts = group.states;
    }
    for row in usage::usage(reads, &everyone, &filter, &[Field::Site], None).await?.rows {
        sites.entry(row.key.site).or_default().usage = row.usage;
    }
    let latest = reads
        .in_turn(reads.gateway.store.latest_capacity(range(since, until.or(Some(Time(reads.now + HOUR))))))
        .await?
        .into_iter()
        .map(Capacity::from);
    for capacity in latest.filter(|capacity| is_wanted(&filter.site, capacity)) {
        let site = sites.entry(capacity.site.clone()).or_default();
        site.capacity = Some(capacity);
    }
    let mut sites: Vec<Site> = sites.into_iter().map(|(name, site)| Site { name, ..site }).collect();
    sites.sort_by_key(|site| site.name.is_none());
    Ok(sites)
}

pub async fn capacity(
    reads: &QueryContext,
    names: Option<Vec<String>>,
    since: Option<Time>,
    until: Option<Time>,
) -> Result<Vec<Capacity>> {
    check_reader(reads)?;
    let all = reads.in_turn(reads.gateway.store.capacity(range(since, until))).await?.into_iter().map(Capacity::from);
    let wanted: Vec<Capacity> = all.filter(|capacity| is_wanted(&names, capacity)).collect();
    groups::check_count(wanted.len())?;
    Ok(wanted)
}

/// The sites' slots together, as the mean of each site's readings in one interval.
#[derive(SimpleObject, Default)]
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

/// `boundaries` are where each interval after the first begins.
pub async fn capacity_steps(
    reads: &QueryContext,
    names: Option<Vec<String>>,
    range: Range<UnixSeconds>,
    boundaries: &[UnixSeconds],
) -> Result<Vec<CapacityStep>> {
    check_reader(reads)?;
    let all = reads.in_turn(reads.gateway.store.capacity(range.clone())).await?.into_iter().map(Capacity::from);
    // Two schedds of one pool report the same slots, so a site's readings are averaged and never added.
    let mut readings: BTreeMap<(usize, Option<String>), Vec<[u64; 4]>> = BTreeMap::new();
    for Capacity { site, at, total, claimed, .. } in all.filter(|capacity| is_wanted(&names, capacity)) {
        let interval = boundaries.partition_point(|boundary| *boundary <= at.0);
        readings.entry((interval, site)).or_default().push([total.cpus, total.gpus, claimed.cpus, claimed.gpus]);
    }
    let mut steps: BTreeMap<usize, CapacityStep> = BTreeMap::new();
    for ((interval, _), of_site) in readings {
        let step = steps.entry(interval).or_default();
        step.start = Time(interval.checked_sub(1).map_or(range.start, |before| boundaries[before]));
        step.end = Time(boundaries.get(interval).copied().unwrap_or(range.end));
        step.sites += 1;
        for (part, sum) in
            [&mut step.cpus, &mut step.gpus, &mut step.claimed_cpus, &mut step.claimed_gpus].into_iter().enumerate()
        {
            *sum += of_site.iter().map(|reading| reading[part] as f64).sum::<f64>() / of_site.len() as f64;
        }
    }
    Ok(steps.into_values().collect())
}
