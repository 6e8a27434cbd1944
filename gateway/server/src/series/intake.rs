//! Stores a batch's samples, node lists and archived series, and marks the footprints that they change.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::batch::{Batch, Import};
use gridscope_schema::document::JobId;
use gridscope_schema::facts::{JobFacts, Site};
use gridscope_schema::hostlist::short_name;
use gridscope_schema::hours::{HOUR, start_of_hour};
use gridscope_schema::merge::{Merge, value};
use gridscope_schema::metrics;
use gridscope_schema::series::{
    Archived, Chunk, Hour, MOST_TRACKS, NodeList, Part, Sample, Track, TrackKey, key, keys_under,
};
use gridscope_store::{Result, Step, Store};

use super::forgetting::Gone;
use super::hosts::{self, Host, Listed, Reporter};
use super::upkeep::Due;
use super::{list, merge, merging, plain, remove, runs};

/// The part of a batch that the series take.
pub struct Measured {
    samples: Vec<Sample>,
    node_lists: Vec<NodeList>,
    archived: Vec<Archived>,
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

/// Tracks beyond the limit are left out, and never those that the hour has already.
pub(super) fn merge_hours(stored: &mut Hour, mut new: Hour) {
    let mut room = MOST_TRACKS.saturating_sub(stored.chunk.tracks.len());
    new.chunk.tracks.retain(|key, _| {
        stored.chunk.tracks.contains_key(key) || room.checked_sub(1).inspect(|left| room = *left).is_some()
    });
    stored.chunk.merge(new.chunk);
    stored.chunk.limit_events();
    stored.chunk.holdings.truncate(MOST_TRACKS);
    stored.is_granted |= new.is_granted;
}

fn latest(chunk: &Chunk) -> BTreeMap<String, (i64, f64)> {
    let of_node =
        chunk.metrics().into_iter().filter(|metric| chunk.tracks_of(metric).any(|(key, _)| key.part != Part::Job));
    let last = |metric: &str| {
        Some((
            metric.to_owned(),
            chunk.whole(metric)?.points.iter().rev().find_map(|(at, value)| Some((*at, (*value)?)))?,
        ))
    };
    of_node.filter_map(last).collect()
}

fn latest_of_gpus(chunk: &Chunk) -> BTreeMap<(String, u32), (i64, f64)> {
    let last = |(key, track): (&TrackKey, &Track)| {
        let number =
            track.name(key).parse().ok().filter(|number| key.part == Part::Gpu && *number < hosts::MOST_GPUS)?;
        Some(((key.metric.clone(), number), track.points.iter().rev().find_map(|(at, value)| Some((*at, (*value)?)))?))
    };
    let known = chunk.metrics().into_iter().filter(|metric| metrics::find(metric).is_some());
    known.flat_map(|metric| chunk.parts_of(metric)).filter_map(last).collect()
}

impl Measured {
    pub fn take_from(batch: &mut Batch, origin: &str) -> Measured {
        let (mut ended, mut retried) = (BTreeSet::new(), BTreeSet::new());
        for job in batch.jobs.iter().filter(|job| have_ended(job).any(|has| has)) {
            let documents = if have_ended(job).next_back() == Some(true) { &mut ended } else { &mut retried };
            documents.insert(JobId::new(origin, &job.key).to_hex());
        }
        let Batch { samples, node_lists, archived, .. } = batch;
        Measured {
            samples: std::mem::take(samples),
            node_lists: std::mem::take(node_lists),
            archived: std::mem::take(archived),
            ended,
            retried,
        }
    }

    /// After the batch's jobs. `has_hosts` says whether any job can have readings. Returns how many were impossible.
    pub async fn store(
        mut self,
        store: &dyn Store,
        sender: Sender<'_>,
        has_hosts: impl Future<Output = Result<bool>>,
    ) -> Result<u64> {
        let mut chunks =
            self.samples.iter_mut().map(|it| &mut it.chunk).chain(self.archived.iter_mut().map(|it| &mut it.chunk));
        let dropped = chunks.by_ref().map(Chunk::clean).sum();
        let (mut steps, mut marks) = sort_samples(self.samples, &sender);
        store_lists(store, self.node_lists, &sender).await?;
        if self.ended.len() + self.retried.len() > 0 && !has_hosts.await? {
            (self.ended, self.retried) = Default::default();
        }
        self.ended.extend(store_archived(store, self.archived, &sender).await?);
        marks.extend(Due::of_jobs(self.ended, self.retried));
        steps.push(merging(marks, Due::join));
        store.change_series_in_order(steps).await.map(|()| dropped)
    }
}

/// What stores them, and the marks that have to follow it.
fn sort_samples(samples: Vec<Sample>, sender: &Sender<'_>) -> (Vec<Step>, BTreeMap<String, Due>) {
    let (mut hours, mut hosts, mut marks) =
        (BTreeMap::<String, Hour>::new(), BTreeMap::<String, Host>::new(), BTreeMap::<String, Due>::new());
    for Sample { site, host, at, mut chunk, hardware, notes } in samples {
        let only_site = sender.sites.and_then(|sites| sites.first().filter(|_| sites.len() == 1));
        let (site, name) =
            (plain(site.as_ref().or(only_site).map_or(sender.origin, String::as_str)), plain(&short_name(&host)));
        chunk.keep_within(&(PLAUSIBLE_DATES.start..=PLAUSIBLE_DATES.end));
        // A host with no readings at all has notes that say why.
        let noted = Some((at, at)).filter(|_| !notes.is_empty() && PLAUSIBLE_DATES.contains(&at));
        let Some((first, last)) = chunk.times().min().zip(chunk.times().max()).or(noted) else { continue };
        let (is_granted, origin) = (sender.is_granted(&site), sender.origin.to_owned());
        let notes = notes.into_iter().map(|note| (note, last)).collect();
        let reporter = Reporter {
            is_granted,
            first,
            last,
            hardware,
            notes,
            latest: latest(&chunk),
            latest_of_gpus: latest_of_gpus(&chunk),
        };
        let host = Host { site: site.clone(), name: name.clone(), reporters: [(origin.clone(), reporter)].into() };
        let mut starts = BTreeSet::new();
        chunk.times().for_each(|at| _ = starts.insert(start_of_hour(at)));
        for start in starts {
            let mut part = Hour {
                origin: origin.clone(),
                site: site.clone(),
                host: name.clone(),
                start,
                is_granted,
                chunk: chunk.clone(),
            };
            part.chunk.keep_within(&(start..=start + HOUR - 1));
            merge_hours(
                hours
                    .entry(host.hour_key(start, &origin))
                    .or_insert_with(|| Hour { chunk: Chunk::default(), ..part.clone() }),
                part,
            );
        }
        let (key, mark) = Due::of_host(&site, &name, first..=last);
        marks.entry(key).and_modify(|known| known.join(mark.clone())).or_insert(mark);
        hosts.entry(Host::key(&site, &name)).or_insert(Host { site, name, ..Host::default() }).merge(host);
    }
    (vec![merging(hours, merge_hours), merging(hosts, Host::merge)], marks)
}

async fn store_lists(store: &dyn Store, mut lists: Vec<NodeList>, sender: &Sender<'_>) -> Result<()> {
    lists.sort_by_key(|list| list.at);
    let listed = |list: NodeList| {
        let site = if let Some(Site::Named(name)) = &list.site { plain(name) } else { sender.origin.into() };
        (
            hosts::list_key(sender.origin, &list.scheduler),
            Listed { origin: sender.origin.into(), is_granted: sender.is_granted(&site), site, list },
        )
    };
    let keep_later = |stored: &mut Listed, new: Listed| {
        if new.list.at >= stored.list.at {
            *stored = new;
        }
    };
    merge(store, lists.into_iter().map(listed).collect(), keep_later).await
}

/// Returns their documents' ids.
async fn store_archived(store: &dyn Store, archived: Vec<Archived>, sender: &Sender<'_>) -> Result<BTreeSet<String>> {
    let Some(import) = sender.import else { return Ok(BTreeSet::new()) };
    let (mut chunks, mut documents) = (BTreeMap::new(), BTreeSet::new());
    let gone = Gone::among(store, archived.iter().map(|it| JobId::new(sender.origin, &it.job)).collect()).await?;
    for Archived { job, start, host, chunk } in archived {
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
        Vec::from_iter(list::<()>(store, keys_under(&["imported", id])).await?.into_iter().map(|(note, ())| note));
    let runs =
        Vec::from_iter(notes.iter().filter_map(|note| note.strip_prefix(&key(&["imported", id])).map(String::from)));
    let documents = BTreeSet::from_iter(runs.iter().filter_map(|run| Some(run.split('\t').nth(1)?.to_owned())));
    let overview = |run: &String| key(&Vec::from_iter(["overview"].into_iter().chain(run.split('\t').skip(1).take(2))));
    remove(store, BTreeSet::from_iter(runs.iter().map(overview)).into_iter().collect()).await?;
    remove(store, runs).await?;
    merge(store, Due::of_jobs(documents, BTreeSet::new()).into_iter().collect(), Due::join).await?;
    remove(store, notes).await
}
