//! Loads one attempt's samples: the samples that are saved with its run, and its share of its hosts' raw samples.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_insight::job_metrics::{Allocation, END_GRACE_SECONDS};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{Attempt, MAX_PLAUSIBLE_RUN_SECONDS};
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Chunk, HostHour, to_bytes};
use gridscope_store::{Result, SeriesStore, StoreError};

use super::hosts::Host;
use super::write_buffer::WriteBuffer;
use super::{hosts, keys, overview, shared, values};

/// The number of hosts that are fetched and decoded at the same time, ahead of the visitor.
const LOAD_CONCURRENCY: usize = 6;

type CpusByHost = HashMap<String, u32>;

/// A cache of the number of CPUs that each scheduler can allocate on each of its nodes.
#[derive(Default)]
pub struct NodeCpuCounts {
    by_origin_and_scheduler: HashMap<(String, String), CpusByHost>,
}

impl NodeCpuCounts {
    /// Returns the CPU counts of the attempt's scheduler.
    async fn get(&mut self, store: &dyn SeriesStore, attempt: &Attempt) -> Result<&CpusByHost> {
        let cache_key = (attempt.origin.clone(), attempt.scheduler.clone());
        if !self.by_origin_and_scheduler.contains_key(&cache_key) {
            let cpus_by_host = load_cpu_counts(store, &attempt.origin, &attempt.scheduler).await?;
            self.by_origin_and_scheduler.insert(cache_key.clone(), cpus_by_host);
        }
        Ok(&self.by_origin_and_scheduler[&cache_key])
    }
}

async fn load_cpu_counts(store: &dyn SeriesStore, origin: &str, scheduler: &str) -> Result<CpusByHost> {
    let Some(stored) = hosts::node_list(store, origin, scheduler).await? else { return Ok(CpusByHost::new()) };
    Ok(stored.list.nodes.iter().filter_map(|node| Some((short_name(&node.name), node.cpus?))).collect())
}

/// Loads a run's samples on one host. It owns its fields, so that it can run in a Tokio task of its own.
struct HostLoader {
    /// The key of the samples that are saved with the run.
    saved_key: String,
    origin: String,
    site: Option<String>,
    host: String,
    span: RangeInclusive<UnixSeconds>,
    /// Whether to load the raw samples too.
    with_raw: bool,
}

#[derive(Default)]
struct LoadedHost {
    /// The samples that are saved with the run, including the shared samples that they refer to.
    saved: Chunk,
    /// The samples of the whole host, including those of other jobs.
    raw_hours: Vec<HostHour>,
    hardware_threads: Option<u32>,
}

impl HostLoader {
    async fn load(self, store: &dyn SeriesStore) -> Result<LoadedHost> {
        let mut loaded = LoadedHost { saved: self.load_saved(store).await?, ..LoadedHost::default() };
        if !self.with_raw {
            return Ok(loaded);
        }
        let raw_span = *self.span.start()..=self.span.end() + END_GRACE_SECONDS;
        let host_keys = self.sites().into_iter().map(|site| keys::host(site, &self.host)).collect();
        for mut host in values::get_many::<Host>(store, host_keys).await? {
            host.reporters.retain(|origin, reporter| self.trusts(origin, &host.site, reporter.is_site_granted));
            let threads = host.reporters.values().filter_map(|reporter| reporter.hardware.as_ref()?.cpus).max();
            loaded.hardware_threads = loaded.hardware_threads.max(threads);
            loaded.raw_hours.extend(host.hours(store, &raw_span).await?);
        }
        loaded.raw_hours.retain(|hour| self.trusts(&hour.origin, &hour.site, hour.is_site_granted));
        Ok(loaded)
    }

    async fn load_saved(&self, store: &dyn SeriesStore) -> Result<Chunk> {
        let mut saved: Chunk = values::get(store, self.saved_key.clone()).await?.unwrap_or_default();
        if shared::has_references(&saved) {
            let mut hours = Vec::new();
            for site in self.sites() {
                hours.extend(shared::load(store, site, &self.host, &self.span).await?);
            }
            hours.retain(|hour| self.trusts(&hour.origin, &hour.site, hour.is_site_granted));
            shared::resolve_references(&mut saved, &hours, &self.span);
        }
        Ok(saved)
    }

    /// Returns the sites under which the host can be stored: the run's site, and the run's origin. A node agent that has
    /// not been told its site reports under its origin's name.
    fn sites(&self) -> Vec<&str> {
        let mut sites: Vec<&str> = self.site.iter().chain([&self.origin]).map(String::as_str).collect();
        sites.dedup();
        sites
    }

    /// Whether an origin's samples count for this run. The samples of the run's own origin always count. Another
    /// origin's samples count only at the run's site, and only if that origin's credential names the site.
    fn trusts(&self, origin: &str, site: &str, is_site_granted: bool) -> bool {
        origin == self.origin || (is_site_granted && Some(site) == self.site.as_deref())
    }
}

/// Whether the series table can have values for an attempt's run.
pub fn may_have_values(attempt: &Attempt) -> bool {
    attempt.footprint.is_some() || attempt.request.nodes >= Some(overview::MIN_HOSTS as u32)
}

/// An attempt whose hosts and times are known, and which can therefore have samples.
pub struct Run<'a> {
    pub attempt: &'a Attempt,
    pub span: RangeInclusive<UnixSeconds>,
    pub hosts: Vec<String>,
    allocation: Allocation<'a>,
}

impl<'a> Run<'a> {
    /// Returns `None` if the attempt's hosts are unknown, or if its times are unknown, estimated or implausible. An
    /// attempt that is still running counts up to `as_of`.
    pub fn from_attempt(attempt: &'a Attempt, as_of: Option<UnixSeconds>) -> Option<Run<'a>> {
        let start = attempt.started?;
        let end = if attempt.is_open { as_of? } else { attempt.ended? };
        if attempt.is_estimated || attempt.is_implausible || end.saturating_sub(start) > MAX_PLAUSIBLE_RUN_SECONDS {
            return None;
        }
        let hosts = attempt.hosts();
        if hosts.is_empty() {
            return None;
        }
        let allocation = Allocation::new(attempt, hosts.len());
        Some(Run { attempt, span: start..=end, hosts, allocation })
    }

    /// Returns the key of the samples that are saved with the run for one host.
    fn samples_key(&self, host: &str) -> String {
        keys::run_samples(self.attempt.document_id(), *self.span.start(), host)
    }

    fn loader(&self, host: &str, with_raw: bool) -> HostLoader {
        HostLoader {
            saved_key: self.samples_key(host),
            origin: self.attempt.origin.clone(),
            site: self.attempt.site.clone(),
            host: host.into(),
            span: self.span.clone(),
            with_raw,
        }
    }

    /// Returns the saved samples, combined with the run's share of the raw samples.
    ///
    /// A saved sample that is still among the raw samples is selected again, because more may be known by now about
    /// which job had the node and its GPUs.
    fn select_samples(&self, host: &str, loaded: LoadedHost, scheduler_cpus: Option<u32>) -> Chunk {
        let LoadedHost { saved: mut samples, raw_hours, hardware_threads } = loaded;
        if raw_hours.is_empty() {
            return samples;
        }
        let mut raw = Chunk::default();
        raw.merge_all(raw_hours.into_iter().map(|hour| hour.chunk).collect());
        samples.subtract(&raw);
        let selected = self.allocation.select(host, raw, scheduler_cpus.or(hardware_threads), &self.span);
        for (key, selected_series) in &selected.series {
            if let Some(saved_series) = samples.series.get_mut(key) {
                saved_series.is_shared = selected_series.is_shared;
            }
        }
        samples.merge(selected);
        samples
    }

    /// Returns the run's samples on one host.
    pub async fn load_host(
        &self,
        store: &dyn SeriesStore,
        host: &str,
        cpu_counts: &mut NodeCpuCounts,
    ) -> Result<Chunk> {
        let loaded = self.loader(host, true).load(store).await?;
        let scheduler_cpus = cpu_counts.get(store, self.attempt).await?.get(host).copied();
        Ok(self.select_samples(host, loaded, scheduler_cpus))
    }

    /// Like [`Run::load_host`], and saves the samples with the run if the host still has raw samples of that time.
    pub(super) async fn load_and_save_host(
        &self,
        store: &dyn SeriesStore,
        host: &str,
        cpu_counts: &mut NodeCpuCounts,
        writes: &mut WriteBuffer,
    ) -> Result<Chunk> {
        let loaded = self.loader(host, true).load(store).await?;
        if loaded.raw_hours.is_empty() {
            return Ok(loaded.saved);
        }
        let had_samples = loaded.saved != Chunk::default();
        let shared_hours: Vec<HostHour> = loaded.raw_hours.iter().map(shared::of_raw_hour).collect();
        let scheduler_cpus = cpu_counts.get(store, self.attempt).await?.get(host).copied();
        let samples = self.select_samples(host, loaded, scheduler_cpus);
        if had_samples || samples != Chunk::default() {
            let mut to_save = samples.clone();
            shared::replace_with_references(&mut to_save, &shared_hours, &self.span);
            if shared::has_references(&to_save) {
                writes.add_shared_hours(&shared_hours);
            }
            writes.put(store, self.samples_key(host), to_bytes(&to_save)).await?;
        }
        Ok(samples)
    }

    /// Calls `visit` with the run's samples on each of `hosts`, in order.
    ///
    /// `with_raw` also loads the raw samples. A run that has ended and has its footprint does not need them, as all of
    /// its samples are saved.
    pub async fn for_each_host(
        &self,
        store: &Arc<dyn SeriesStore>,
        hosts: &[String],
        with_raw: bool,
        mut visit: impl FnMut(&str, Chunk) -> Result<()>,
    ) -> Result<()> {
        let cpus_by_host = load_cpu_counts(&**store, &self.attempt.origin, &self.attempt.scheduler).await?;
        let mut hosts_to_load = hosts.iter();
        let mut load_tasks = VecDeque::new();
        for host in hosts {
            for next_host in hosts_to_load.by_ref().take(LOAD_CONCURRENCY - load_tasks.len()) {
                let store = store.clone();
                let loader = self.loader(next_host, with_raw);
                load_tasks.push_back(tokio::spawn(async move { loader.load(&*store).await }));
            }
            let Some(load_task) = load_tasks.pop_front() else { break };
            let loaded = load_task.await.map_err(|error| StoreError::Unavailable(error.to_string()))??;
            let scheduler_cpus = cpus_by_host.get(host).copied();
            tokio::task::block_in_place(|| visit(host, self.select_samples(host, loaded, scheduler_cpus)))?;
        }
        Ok(())
    }
}
