//! Stores a batch's samples, node lists and archived series, and marks the footprints that they change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::batch::{Batch, Import};
use gridscope_schema::document::JobId;
use gridscope_schema::facts::{JobFacts, Site};
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::{Merge, value};
use gridscope_schema::metrics;
use gridscope_schema::series::{
    ArchivedSeries, Chunk, HostHour, HostSamples, MAX_SERIES, NodeList, Part, TimeSeries, TimeSeriesKey, from_bytes,
    key, keys_under, to_bytes,
};
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_store::{Change, Result, Step, Store};

use super::forgetting::Gone;
use super::hosts::{Host, Listed, Reporter};
use super::upkeep::Due;
use super::{hosts, list_all, merge, merging, plain, remove, runs};

/// The part of a batch that the series take.
pub struct Measured {
    samples: Vec<HostSamples>,
    node_lists: Vec<NodeList>,
    archived: Vec<ArchivedSeries>,
    /// The documents that have a run which has ended, and no later one.
    ended: BTreeSet<String>,
    /// Those that have a later one.
    retried: BTreeSet<String>,
}

/// Whom a batch is from.
pub struct Sender<'a> {
    pub origin: &'a str,
    /// The sites that its credential names. `None` for the data folder's owner, who speaks for any.
    pub sites: Option<&'a [String]>,
    pub import: Option<&'a Import>,
}

impl Sender<'_> {
    fn is_granted(&self, site: &str) -> bool {
        self.sites.is_none_or(|sites| sites.iter().any(|granted| granted == site))
    }
}

/// For each of its runs, the earliest first.
fn have_ended(job: &JobFacts) -> impl DoubleEndedIterator<Item = bool> {
    let runs = job.submissions.entries().iter().flat_map(|(_, submission)| submission.runs.entries());
    runs.map(|(_, run)| value(&run.usage).is_some_and(|usage| usage.wall_seconds.is_some()))
}

/// Returns how many readings and events are past the hour's limits. The tracks that it has already stay.
pub(super) fn merge_hours(stored: &mut HostHour, mut new: HostHour) -> u64 {
    let mut dropped = new.chunk.limit_series(&stored.chunk);
    stored.chunk.merge(new.chunk);
    dropped += stored.chunk.limit_events();
    dropped += stored.chunk.assignments.len().saturating_sub(MAX_SERIES) as u64;
    stored.chunk.assignments.truncate(MAX_SERIES);
    stored.is_site_granted |= new.is_site_granted;
    dropped
}

fn latest(chunk: &Chunk) -> BTreeMap<String, (i64, f64)> {
    let of_node =
        chunk.metrics().into_iter().filter(|metric| chunk.series_of(metric).any(|(key, _)| key.part != Part::Job));
    let last = |metric: &str| {
        Some((
            metric.to_owned(),
            chunk.host_series(metric)?.points.iter().rev().find_map(|(at, value)| Some((*at, (*value)?)))?,
        ))
    };
    of_node.filter_map(last).collect()
}

fn latest_of_gpus(chunk: &Chunk) -> BTreeMap<(String, u32), (i64, f64)> {
    let has_instances = chunk.series.values().any(|track| track.slurm_number.is_some());
    let last = |(key, track): (&TimeSeriesKey, &TimeSeries)| {
        let own_number = || track.name(key).parse().ok().filter(|_| key.part == Part::Gpu);
        let number = if has_instances { track.slurm_number } else { own_number() };
        let number = number.filter(|number| *number < hosts::MAX_GPUS)?;
        Some(((key.metric.clone(), number), track.points.iter().rev().find_map(|(at, value)| Some((*at, (*value)?)))?))
    };
    let known = chunk.metrics().into_iter().filter(|metric| metrics::find(metric).is_some());
    let tracks = |metric| if has_instances { chunk.series_of(metric).collect() } else { chunk.part_series(metric) };
    known.flat_map(tracks).filter_map(last).collect()
}

impl Measured {
    pub fn take_from(batch: &mut Batch, origin: &str) -> Measured {
        let (mut ended, mut retried) = (BTreeSet::new(), BTreeSet::new());
        for job in batch.jobs.iter().filter(|job| have_ended(job).any(|has| has)) {
            let documents = if have_ended(job).next_back() == Some(true) { &mut ended } else { &mut retried };
            documents.insert(JobId::new(origin, &job.key).to_hex());
        }
        let Batch { samples, node_lists, archived_series: archived, .. } = batch;
        Measured {
            samples: std::mem::take(samples),
            node_lists: std::mem::take(node_lists),
            archived: std::mem::take(archived),
            ended,
            retried,
        }
    }

    /// After the batch's jobs. `has_hosts` says whether any job can have readings. Returns how many it dropped.
    pub async fn store(
        mut self,
        store: &dyn Store,
        sender: Sender<'_>,
        has_hosts: impl Future<Output = Result<bool>>,
    ) -> Result<u64> {
        let impossible: u64 = self.archived.iter_mut().map(|run| run.chunk.drop_impossible_values()).sum();
        let mut sorted = Sorted::default();
        for sample in self.samples {
            sorted.add(sample, &sender);
        }
        let mut marks = std::mem::take(&mut sorted.marks);
        let sorted = Arc::new(sorted);
        let mut steps = vec![sorted.clone().hours_step(), sorted.clone().hosts_step(sender.origin.into())];
        store_lists(store, self.node_lists, &sender).await?;
        if self.ended.len() + self.retried.len() > 0 && !has_hosts.await? {
            (self.ended, self.retried) = Default::default();
        }
        self.ended.extend(store_archived(store, self.archived, &sender).await?);
        marks.extend(Due::of_jobs(self.ended, self.retried));
        steps.push(merging(marks, Due::join));
        store.change_series_in_order(steps).await?;
        sorted.find_earlier_hours(store, sender.origin).await?;
        Ok(impossible + sorted.dropped.values().chain(sorted.found().dropped.values()).sum::<u64>())
    }
}

/// What the store's changes have found. A change may be called again, so each call replaces its key's entry.
#[derive(Default)]
struct Found {
    /// By the hour's key: the readings past its limits.
    dropped: BTreeMap<String, u64>,
    /// The keys of the hosts that had no record from this origin.
    new_hosts: BTreeSet<String>,
}

/// A batch's samples, by the keys that they are stored under.
#[derive(Default)]
struct Sorted {
    hours: BTreeMap<String, HostHour>,
    hosts: BTreeMap<String, Host>,
    marks: BTreeMap<String, Due>,
    /// By the host's key: the readings that were dropped before any reached the store.
    dropped: BTreeMap<String, u64>,
    found: Mutex<Found>,
}

impl Sorted {
    fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&mut self, HostSamples { site, host, at, mut chunk, hardware, notes }: HostSamples, sender: &Sender<'_>) {
        let only_site = sender.sites.and_then(|sites| sites.first().filter(|_| sites.len() == 1));
        let site = plain(site.as_ref().or(only_site).map_or(sender.origin, String::as_str));
        let name = plain(&short_name(&host));
        let dropped = self.dropped.entry(Host::key(&site, &name)).or_default();
        *dropped += chunk.drop_impossible_values();
        let dated = chunk.times().count();
        chunk.retain_within(&(PLAUSIBLE_DATES.start..=PLAUSIBLE_DATES.end));
        *dropped += (dated - chunk.times().count()) as u64;
        // A host with no readings at all has notes that say why.
        let noted = Some((at, at)).filter(|_| (!notes.is_empty() || dated > 0) && PLAUSIBLE_DATES.contains(&at));
        let Some((first, last)) = chunk.times().min().zip(chunk.times().max()).or(noted) else { return };
        let is_granted = sender.is_granted(&site);
        let origin = sender.origin.to_owned();
        let reporter = Reporter {
            is_granted,
            first,
            last,
            hardware,
            notes: notes.into_iter().map(|note| (note, last)).collect(),
            latest: latest(&chunk),
            latest_of_gpus: latest_of_gpus(&chunk),
            ..Reporter::default()
        };
        let host = Host { site: site.clone(), name: name.clone(), reporters: [(origin.clone(), reporter)].into() };
        let mut starts = BTreeSet::new();
        chunk.times().for_each(|at| _ = starts.insert(start_of_hour(at)));
        for start in starts {
            let empty = HostHour {
                origin: origin.clone(),
                site: site.clone(),
                host: name.clone(),
                start,
                is_site_granted: is_granted,
                ..HostHour::default()
            };
            let mut part = HostHour { chunk: chunk.clone(), ..empty.clone() };
            part.chunk.retain_within(&(start..=start + HOUR - 1));
            *dropped += merge_hours(self.hours.entry(host.hour_key(start, &origin)).or_insert(empty), part);
        }
        let (key, mark) = Due::of_host(&site, &name, first..=last);
        self.marks.entry(key).and_modify(|known| known.join(mark.clone())).or_insert(mark);
        self.hosts.entry(Host::key(&site, &name)).or_insert(Host { site, name, ..Host::default() }).merge(host);
    }

    fn hours_step(self: Arc<Self>) -> Step {
        let keys = self.hours.keys().cloned().collect();
        let change: Change = Arc::new(move |key, stored| {
            let Some(mut hour) = stored.map(from_bytes::<HostHour>).transpose()? else {
                return Ok(Some(to_bytes(&self.hours[key])));
            };
            let dropped = merge_hours(&mut hour, self.hours[key].clone());
            self.found().dropped.insert(key.into(), dropped);
            Ok(Some(to_bytes(&hour)))
        });
        (keys, change)
    }

    /// It follows the step for the hours, and counts what that has dropped.
    fn hosts_step(self: Arc<Self>, origin: String) -> Step {
        let keys = self.hosts.keys().cloned().collect();
        let change: Change = Arc::new(move |key, stored| {
            let new = &self.hosts[key];
            let empty = || Host { site: new.site.clone(), name: new.name.clone(), ..Host::default() };
            let mut host = stored.map(from_bytes::<Host>).transpose()?.unwrap_or_else(empty);
            let mut found = self.found();
            if !host.reporters.contains_key(&origin) {
                found.new_hosts.insert(key.into());
            }
            host.merge(new.clone());
            let of_hours =
                found.dropped.range(keys_under(&[HostHour::KIND, &new.site, &new.name])).map(|(_, count)| count);
            if let Some(reporter) = host.reporters.get_mut(&origin) {
                reporter.count_dropped(self.dropped[key] + of_hours.sum::<u64>());
            }
            Ok(Some(to_bytes(&host)))
        });
        (keys, change)
    }

    /// Only a host's record says which hours it has, so one that replaces a damaged record has to find them again.
    async fn find_earlier_hours(&self, store: &dyn Store, origin: &str) -> Result<()> {
        let new_hosts = std::mem::take(&mut self.found().new_hosts);
        let mut extended = BTreeMap::new();
        for key in new_hosts {
            let mut host = self.hosts[&key].clone();
            let Some(start) = host.first_stored_hour(store).await? else { continue };
            if let Some(reporter) = host.reporters.get_mut(origin).filter(|reporter| start + HOUR <= reporter.first) {
                reporter.first = start;
                extended.insert(key, host);
            }
        }
        if extended.is_empty() { Ok(()) } else { merge(store, extended, Host::merge).await }
    }
}

async fn store_lists(store: &dyn Store, mut lists: Vec<NodeList>, sender: &Sender<'_>) -> Result<()> {
    lists.sort_by_key(|list| list.at);
    let listed = |list: NodeList| {
        let site =
            if let Some(Site::Named(name) | Site::Own(name)) = &list.site { plain(name) } else { sender.origin.into() };
        (
            hosts::list_key(sender.origin, &list.scheduler),
            Listed { origin: sender.origin.into(), is_granted: sender.is_granted(&site), site, list },
        )
    };
    let keep_later = |stored: &mut Listed, new: Listed| {
        if new.list.at >= stored.list.at || hosts::is_in_future(stored.list.at) {
            *stored = new;
        }
    };
    merge(store, lists.into_iter().map(listed).collect(), keep_later).await
}

/// Returns their documents' ids.
async fn store_archived(
    store: &dyn Store,
    archived: Vec<ArchivedSeries>,
    sender: &Sender<'_>,
) -> Result<BTreeSet<String>> {
    let Some(import) = sender.import else { return Ok(BTreeSet::new()) };
    let (mut chunks, mut documents) = (BTreeMap::new(), BTreeSet::new());
    let gone = Gone::among(store, archived.iter().map(|it| JobId::new(sender.origin, &it.job)).collect()).await?;
    for ArchivedSeries { job, start, host, chunk } in archived {
        let id = Some(JobId::new(sender.origin, &job)).filter(|id| !gone.has(*id, start));
        let Some(document) = id.map(JobId::to_hex) else { continue };
        chunks.insert(runs::kept_key(&document, start, &short_name(&host)), chunk);
        documents.insert(document);
    }
    merge(store, chunks.keys().map(|run| (key(&["imported", &import.id]) + run, ())).collect(), |(), ()| {}).await?;
    merge(store, chunks, Chunk::merge).await.map(|()| documents)
}

/// Removes the series that an import brought.
pub async fn withdraw_import(store: &dyn Store, id: &str) -> Result<()> {
    let notes =
        Vec::from_iter(list_all::<()>(store, keys_under(&["imported", id])).await?.into_iter().map(|(note, _)| note));
    let runs =
        Vec::from_iter(notes.iter().filter_map(|note| note.strip_prefix(&key(&["imported", id])).map(String::from)));
    let documents = BTreeSet::from_iter(runs.iter().filter_map(|run| Some(run.split('\t').nth(1)?.to_owned())));
    let overview = |run: &String| key(&Vec::from_iter(["overview"].into_iter().chain(run.split('\t').skip(1).take(2))));
    remove(store, BTreeSet::from_iter(runs.iter().map(overview)).into_iter().collect()).await?;
    remove(store, runs).await?;
    merge(store, Due::of_jobs(documents, BTreeSet::new()).into_iter().collect(), Due::join).await?;
    remove(store, notes).await
}
