//! One attempt's series: what has been kept with it, and its part of its hosts' raw readings.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_insight::job_metrics::{Allocation, END_GRACE_SECONDS};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, MAX_PLAUSIBLE_RUN_SECONDS};
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, TimeSeries, key, time_key};
use gridscope_store::{Result, SeriesStore, StoreError};

use super::hosts::Host;
use super::{fetch, hosts, plain};

/// These are fetched and unpacked while one is visited.
const HOSTS_AHEAD: usize = 6;

pub(super) fn kept_key(document: &str, start: UnixSeconds, host: &str) -> String {
    key(&["run", document, &time_key(start), &plain(host)])
}

/// How many CPUs each scheduler has to give on each of its nodes, by origin and scheduler.
#[derive(Default)]
pub struct NodeSizes(HashMap<(String, String), HashMap<String, u32>>);

impl NodeSizes {
    async fn of(&mut self, store: &dyn SeriesStore, attempt: &Attempt) -> Result<&HashMap<String, u32>> {
        let name = (attempt.origin.clone(), attempt.scheduler.clone());
        if !self.0.contains_key(&name) {
            let nodes = hosts::listed(store, &name.0, &name.1).await?.into_iter().flat_map(|listed| listed.list.nodes);
            self.0.insert(name.clone(), nodes.filter_map(|node| Some((short_name(&node.name), node.cpus?))).collect());
        }
        Ok(&self.0[&name])
    }
}

/// Where a run's readings of one host are.
struct Source {
    kept_key: String,
    origin: String,
    site: Option<String>,
    host: String,
    /// `None` if the raw readings are not wanted.
    span: Option<RangeInclusive<UnixSeconds>>,
}

#[derive(Default)]
struct Found {
    kept: Chunk,
    raw: Chunk,
    /// The host's hardware threads.
    threads: Option<u32>,
}

impl Source {
    /// Another origin's readings count only at a site that its credential names. An origin's own count also where its
    /// node agents have not been told their site.
    async fn load(self, store: &dyn SeriesStore) -> Result<Found> {
        let Source { kept_key, origin, site, host: name, span } = self;
        let mut found =
            Found { kept: fetch(store, vec![kept_key]).await?.pop().flatten().unwrap_or_default(), ..Found::default() };
        let Some(span) = span else { return Ok(found) };
        let mut sites: Vec<&String> = site.iter().chain([&origin]).collect();
        sites.dedup();
        let counts = |at: &String, reporter: &String, is_granted: bool| {
            *reporter == origin || (is_granted && Some(at) == site.as_ref())
        };
        for mut host in
            fetch::<Host>(store, sites.iter().map(|site| Host::key(site, &name)).collect()).await?.into_iter().flatten()
        {
            host.reporters.retain(|reporter, it| counts(&host.site, reporter, it.is_granted));
            found.threads =
                host.reporters.values().filter_map(|it| it.hardware.as_ref()?.cpus).chain(found.threads).max();
            let hours = host.hours(store, &span).await?.into_iter();
            found.raw.merge_all(
                hours.filter(|it| counts(&it.site, &it.origin, it.is_site_granted)).map(|it| it.chunk).collect(),
            );
        }
        Ok(found)
    }
}

pub struct Run<'a> {
    pub attempt: &'a Attempt,
    pub span: RangeInclusive<UnixSeconds>,
    pub hosts: Vec<String>,
    allotment: Allocation<'a>,
}

impl<'a> Run<'a> {
    /// `None` unless it is known when it ran. One that is still open counts up to `as_of`.
    pub fn of(attempt: &'a Attempt, as_of: Option<UnixSeconds>) -> Option<Run<'a>> {
        let span = attempt.started?..=if attempt.is_open { as_of? } else { attempt.ended? };
        let (hosts, is_plausible) = (
            attempt.hosts(),
            !attempt.is_implausible && span.end().saturating_sub(*span.start()) <= MAX_PLAUSIBLE_RUN_SECONDS,
        );
        (is_plausible && !attempt.is_estimated && !hosts.is_empty()).then(|| Run {
            allotment: Allocation::new(attempt, hosts.len()),
            attempt,
            span,
            hosts,
        })
    }

    pub(super) fn kept_key(&self, host: &str) -> String {
        kept_key(self.attempt.document_id(), *self.span.start(), host)
    }

    fn source(&self, host: &str, with_raw: bool) -> Source {
        Source {
            kept_key: self.kept_key(host),
            origin: self.attempt.origin.clone(),
            site: self.attempt.site.clone(),
            host: host.into(),
            span: with_raw.then(|| *self.span.start()..=self.span.end() + END_GRACE_SECONDS),
        }
    }

    /// More may be known by now of whose the node and its GPUs were, so what is still at hand is chosen anew.
    fn choose(&self, host: &str, Found { kept: mut all, raw, threads }: Found, cpus: Option<u32>) -> Chunk {
        if raw == Chunk::default() {
            return all;
        }
        all.subtract(&raw);
        let own = self.allotment.select(host, raw, cpus.or(threads), &self.span);
        for (key, track) in &own.series {
            all.series.entry(key.clone()).and_modify(|known: &mut TimeSeries| known.is_shared = track.is_shared);
        }
        all.merge(own);
        all
    }

    /// Also says whether that differs from what has been kept.
    pub async fn on_host(&self, store: &dyn SeriesStore, host: &str, sizes: &mut NodeSizes) -> Result<(Chunk, bool)> {
        let found = self.source(host, true).load(store).await?;
        if found.raw == Chunk::default() {
            return Ok((found.kept, false));
        }
        let (kept, cpus) = (found.kept.clone(), sizes.of(store, self.attempt).await?.get(host).copied());
        let all = self.choose(host, found, cpus);
        let is_changed = all != kept;
        Ok((all, is_changed))
    }

    /// Visits these hosts in their order. Once the run has ended and has its footprint, all that there is has been kept,
    /// and the raw readings are not needed.
    pub async fn each_host(
        &self,
        store: &Arc<dyn SeriesStore>,
        hosts: &[String],
        with_raw: bool,
        mut visit: impl FnMut(&str, Chunk) -> Result<()>,
    ) -> Result<()> {
        let mut sizes = NodeSizes::default();
        let sizes = sizes.of(&**store, self.attempt).await?;
        let (mut ahead, mut unasked) = (VecDeque::new(), hosts.iter());
        for host in hosts {
            for next in unasked.by_ref().take(HOSTS_AHEAD - ahead.len()) {
                let (store, source) = (store.clone(), self.source(next, with_raw));
                ahead.push_back(tokio::spawn(async move { source.load(&*store).await }));
            }
            let Some(loading) = ahead.pop_front() else { break };
            let found = loading.await.map_err(|error| StoreError::Unavailable(error.to_string()))??;
            tokio::task::block_in_place(|| visit(host, self.choose(host, found, sizes.get(host).copied())))?;
        }
        Ok(())
    }
}
