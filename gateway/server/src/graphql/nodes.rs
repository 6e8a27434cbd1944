//! A site's nodes: what their scheduler says of them, and what is measured on them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use async_graphql::{ComplexObject, Context, Result, SimpleObject};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::Field;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, Part};
use gridscope_schema::{UnixSeconds, metrics};
use gridscope_store::Store;
use gridscope_store::query::{Aggregation, Filter};

use super::limits::SEARCH;
use super::reads;
use super::scalars::Time;
use super::series::{NodeEvent, Series, SeriesBuilder, SeriesChoice, unit};
use crate::reads::QueryContext;
use crate::series::hosts;
use crate::series::hosts::{Host, Listed};

const DAY: i64 = 86_400;
const LONGEST_DAYS: i64 = 31;

/// A metric's value.
#[derive(SimpleObject)]
struct Reading {
    /// Its name.
    metric: String,
    /// Null for a site's own metric.
    unit: Option<&'static str>,
    /// For the whole node.
    value: f64,
}

fn readings(values: impl Iterator<Item = (String, f64)>) -> Vec<Reading> {
    let mut all: Vec<Reading> = values.map(|(metric, value)| Reading { unit: unit(&metric), metric, value }).collect();
    all.sort_by_key(|reading| metrics::rank(&reading.metric));
    all
}

/// A machine. Null means that neither its scheduler nor a sampler has said.
#[derive(SimpleObject, Default)]
#[graphql(complex)]
pub struct Node {
    /// Its site.
    pub site: String,
    /// Without its domain.
    pub name: String,
    /// Slurm's word, such as `mixed` or `drained`.
    pub state: Option<String>,
    /// When its scheduler said so.
    pub state_as_of: Option<Time>,
    /// Whether new jobs may start on it.
    pub takes_jobs: Option<bool>,
    /// Why it is drained or down.
    pub reason: Option<String>,
    /// The queues that it serves.
    pub partitions: Vec<String>,
    /// By its scheduler's count, or else its hardware threads.
    pub cpus: Option<u32>,
    /// Those that jobs have.
    pub claimed_cpus: Option<u32>,
    /// Its GPUs.
    pub gpus: Option<u32>,
    /// Those that jobs have.
    pub claimed_gpus: Option<u32>,
    /// Its memory.
    pub memory_bytes: Option<f64>,
    /// What jobs have claimed of it.
    claimed_memory_bytes: Option<f64>,
    /// The network switch that it hangs on.
    pub switch: Option<String>,
    /// The name of its type in its agent's settings.
    kind: Option<String>,
    /// Its processors' model.
    pub processor: Option<String>,
    /// Its sockets.
    sockets: Option<u32>,
    /// The model of each GPU.
    pub gpu_models: Vec<String>,
    /// What its hardware can do, as found or as set.
    peaks: Vec<Reading>,
    /// Its latest reading's time.
    pub last_sample: Option<Time>,
    /// Each metric's value in the ten minutes before that.
    latest: Vec<Reading>,
    /// What its collectors could not read in those minutes, and what root would add.
    pub notes: Vec<String>,
    /// How many of its readings and events the gateway has dropped, as impossible or past a limit.
    dropped_readings: u64,
    /// The origin whose scheduler lists it.
    #[graphql(skip)]
    pub origin: Option<String>,
    /// Its scheduler's credential names its site.
    #[graphql(skip)]
    is_listed_with_grant: bool,
    /// The caller may read what its admins and its kernel have written.
    #[graphql(skip)]
    pub is_looked_after: bool,
    #[graphql(skip)]
    pub host: Host,
}

impl Node {
    /// Whether an attempt on a host of its name, at its site, was on it. Anyone can report a host at any site.
    pub fn counts(&self, attempt: &Attempt) -> bool {
        let speaks_for = |origin: &String, is_granted| is_granted || *origin == attempt.origin || *origin == self.site;
        self.origin.as_ref().is_some_and(|origin| speaks_for(origin, self.is_listed_with_grant))
            || self.host.reporters.iter().any(|(origin, it)| speaks_for(origin, it.is_granted))
    }

    /// With `margin` seconds more on each side, and without its jobs' own readings.
    pub async fn chunk(&self, store: &dyn Store, span: &RangeInclusive<UnixSeconds>, margin: i64) -> Result<Chunk> {
        if span.end().saturating_sub(*span.start()) > LONGEST_DAYS * DAY {
            return Err(format!("a node's readings are given for at most {LONGEST_DAYS} days at a time").into());
        }
        let (mut all, span) = (Chunk::default(), &(span.start() - margin..=span.end() + margin));
        self.host.hours(store, span).await?.into_iter().for_each(|hour| all.merge(hour.chunk));
        all.keep_within(span);
        all.tracks.retain(|key, _| key.part != Part::Job);
        Ok(all)
    }

    async fn within(
        &self,
        reads: &QueryContext,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<(Chunk, RangeInclusive<UnixSeconds>)> {
        let until = until.map_or(reads.now, |at| at.0);
        let span = since.map_or(until.saturating_sub(DAY), |at| at.0)..=until;
        Ok((reads.in_turn(self.chunk(reads.gateway.store(), &span, 0)).await?, span))
    }
}

#[ComplexObject]
impl Node {
    /// Its readings, for up to 31 days. Its jobs' own are with their attempts.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn series(&self, context: &Context<'_>, #[graphql(default)] choice: SeriesChoice) -> Result<Vec<Series>> {
        let (chunk, span) = self.within(reads(context), choice.since, choice.until).await?;
        let mut builder = SeriesBuilder::new(&choice, span)?;
        builder.add(&self.name, chunk).map(|()| builder.finish())
    }

    /// What went wrong on it, oldest first. By default in the last day.
    #[graphql(complexity = "SEARCH + child_complexity")]
    async fn events(&self, context: &Context<'_>, since: Option<Time>, until: Option<Time>) -> Result<Vec<NodeEvent>> {
        let (chunk, _) = self.within(reads(context), since, until).await?;
        Ok(chunk.events.into_iter().map(|event| NodeEvent::new(&self.name, event)).collect())
    }
}

pub fn looks_after(reads: &QueryContext, origin: &str, site: &str, is_granted: bool) -> bool {
    reads.identity.looks_after(origin, &Vec::from_iter(is_granted.then(|| site.to_owned())))
}

/// The origins whose nodes the caller sees as one of their users, beside those that they look after.
#[derive(Default)]
pub struct Sight(Vec<String>);

impl Sight {
    /// Those with a job that the caller may see. A job's site would not do, as its owner can write that.
    pub async fn as_user(reads: &QueryContext) -> Result<Sight> {
        if reads.identity.sees_everything() {
            return Ok(Sight::default());
        }
        let origins = reads
            .aggregate_within(
                &reads.identity.scope_without_sites(),
                Aggregation::new(Filter::EVERYTHING, &[Field::Origin], &[]),
            )
            .await?;
        Ok(Sight(origins.iter().filter_map(|bucket| Some(bucket.text(0)?.to_owned())).collect()))
    }

    pub fn of_origin(origin: &str) -> Sight {
        Sight(vec![origin.into()])
    }

    pub fn allows(&self, reads: &QueryContext, origin: &str, site: &str, is_granted: bool) -> bool {
        self.0.iter().any(|own| own == origin || (is_granted && own == site))
            || looks_after(reads, origin, site, is_granted)
    }
}

/// The hosts with readings that the caller looks after, each with only those reporters.
pub async fn measured_hosts(reads: &QueryContext) -> gridscope_store::Result<Vec<Host>> {
    hosts_in(reads, &Sight::default()).await
}

async fn hosts_in(reads: &QueryContext, sight: &Sight) -> gridscope_store::Result<Vec<Host>> {
    let mut all = reads.in_turn(hosts::all(reads.gateway.store())).await?;
    all.iter_mut().for_each(|Host { site, reporters, .. }| {
        reporters.retain(|origin, it| sight.allows(reads, origin, site, it.is_granted))
    });
    all.retain(|host| !host.reporters.is_empty());
    Ok(all)
}

pub async fn nodes(
    reads: &QueryContext,
    sight: &Sight,
    sites: Option<Vec<String>>,
    names: Option<Vec<String>>,
    first: usize,
) -> Result<Vec<Node>> {
    let mut nodes: BTreeMap<(String, String), Node> = BTreeMap::new();
    for host in hosts_in(reads, sight).await? {
        let node = nodes.entry((host.site.clone(), host.name.clone())).or_default();
        let mut reporters = Vec::from_iter(host.reporters.values());
        reporters.sort_by_key(|reporter| reporter.last);
        let hardware =
            reporters.iter().filter_map(|it| it.hardware.clone()).max_by_key(|it| it.cpus).unwrap_or_default();
        let latest: BTreeMap<_, _> =
            reporters.iter().flat_map(|it| &it.latest).map(|(metric, (_, value))| (metric.clone(), *value)).collect();
        *node = Node {
            cpus: hardware.cpus,
            gpus: Some(hardware.gpus.len() as u32).filter(|count| *count > 0),
            memory_bytes: hardware.memory_bytes.map(|bytes| bytes as f64),
            kind: hardware.kind,
            processor: hardware.processor,
            sockets: hardware.sockets,
            gpu_models: hardware.gpus,
            peaks: readings(hardware.peaks.into_iter()),
            last_sample: reporters.iter().map(|reporter| reporter.last).rfind(|at| !hosts::is_in_future(*at)).map(Time),
            dropped_readings: reporters.iter().map(|reporter| reporter.dropped).sum(),
            latest: readings(latest.into_iter()),
            notes: reporters.iter().flat_map(|it| it.notes.keys().cloned()).collect(),
            is_looked_after: host
                .reporters
                .iter()
                .all(|(origin, it)| looks_after(reads, origin, &host.site, it.is_granted)),
            host,
            ..Node::default()
        };
    }
    for Listed { origin, site, is_granted, list } in reads.in_turn(hosts::all_listed(reads.gateway.store())).await? {
        for listed in list.nodes.into_iter().filter(|_| sight.allows(reads, &origin, &site, is_granted)) {
            let name = short_name(&listed.name);
            // A node agent that has not been told its site reports under its origin's name.
            let is_own = |node: &Node| node.origin.is_none() && node.host.reporters.contains_key(&origin);
            let (placed, unplaced) = ((site.clone(), name.clone()), (origin.clone(), name));
            if !nodes.contains_key(&placed) && nodes.get(&unplaced).is_some_and(is_own) {
                let node = nodes.remove(&unplaced).unwrap_or_default();
                nodes.insert(placed.clone(), node);
            }
            let node = nodes.entry(placed).or_default();
            node.is_listed_with_grant = is_granted;
            (node.state, node.state_as_of, node.takes_jobs) =
                (Some(listed.state), Some(Time(list.at)), Some(listed.takes_jobs));
            node.reason = listed.reason.filter(|_| looks_after(reads, &origin, &site, is_granted));
            (node.partitions, node.switch, node.origin) = (listed.partitions, listed.switch, Some(origin.clone()));
            (node.cpus, node.gpus) = (listed.cpus.or(node.cpus), listed.gpus.or(node.gpus));
            (node.claimed_cpus, node.claimed_gpus) = (listed.claimed_cpus, listed.claimed_gpus);
            node.memory_bytes = listed.memory_bytes.map(|bytes| bytes as f64).or(node.memory_bytes);
            node.claimed_memory_bytes = listed.claimed_memory_bytes.map(|bytes| bytes as f64);
        }
    }
    let names = names.map(|names| Vec::from_iter(names.iter().map(|name| short_name(name))));
    nodes.retain(|(site, name), _| {
        sites.as_ref().is_none_or(|all| all.contains(site)) && names.as_ref().is_none_or(|all| all.contains(name))
    });
    Ok(nodes.into_iter().take(first).map(|((site, name), node)| Node { site, name, ..node }).collect())
}
