//! Keeps ended runs' series and footprints level with the readings, and lets raw readings expire.
//!
//! Ingest leaves a mark before it acknowledges. The marked runs are computed anew, and only then does the mark go,
//! unless it has been set again meanwhile. Several gateways may do the same work twice, which changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_insight::job_metrics::{END_GRACE_SECONDS, FootprintBuilder};
use gridscope_insight::rules::RunStatistics;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::{Footprint, JobFacts, Submission};
use gridscope_schema::field::{Field, Table};
use gridscope_schema::merge::{Version, Versioned};
use gridscope_schema::series::{from_bytes, key, keys_under, to_bytes};
use gridscope_schema::time::start_of_hour;
use gridscope_schema::{UnixSeconds, derive, facts};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Change, Result, Step, Store};
use serde::{Deserialize, Serialize};

use super::hosts::Host;
use super::overview::Overview;
use super::runs::{NodeSizes, Run};
use super::writes::Writes;
use super::{hosts, list_all, measures, merging, remove};

const ROWS_AT_ONCE: usize = 5000;
const DOCUMENTS_AT_ONCE: usize = 200;
const HOURS_AT_ONCE: usize = 1000;
/// How far back footprints are computed again when a mark is damaged.
const REDONE_SECONDS: i64 = 86_400;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Due {
    /// Tells it from an earlier mark of the same.
    serial: u64,
    /// A site, a host there, and the times for which it has new readings.
    host: Option<(String, String, RangeInclusive<UnixSeconds>)>,
    documents: BTreeSet<String>,
    /// Each update of a running job repeats its earlier runs. Of these documents, only those not yet measured are due.
    #[serde(default)]
    retried: BTreeSet<String>,
}

fn joined(a: &RangeInclusive<UnixSeconds>, b: &RangeInclusive<UnixSeconds>) -> RangeInclusive<UnixSeconds> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

impl Due {
    pub fn of_host(site: &str, host: &str, times: RangeInclusive<UnixSeconds>) -> (String, Due) {
        (
            key(&["due", "host", site, host]),
            Due {
                serial: fastrand::u64(..),
                host: Some((site.into(), host.into(), times)),
                documents: BTreeSet::new(),
                retried: BTreeSet::new(),
            },
        )
    }

    /// `None` if there are none.
    pub fn of_jobs(documents: BTreeSet<String>, retried: BTreeSet<String>) -> Option<(String, Due)> {
        let serial = fastrand::u64(..);
        (documents.len() + retried.len() > 0)
            .then(|| (key(&["due", "jobs", &serial.to_string()]), Due { serial, host: None, documents, retried }))
    }

    pub fn join(&mut self, other: Due) {
        if let Some(((.., times), (.., more))) = self.host.as_mut().zip(other.host) {
            *times = joined(times, &more);
        }
        self.serial = other.serial;
        self.documents.extend(other.documents);
        self.retried.extend(other.retried);
    }
}

/// The documents of the ended attempts that were on these hosts at these times.
async fn documents_on(
    store: &dyn Store,
    site: &str,
    hosts: &HashMap<&str, &RangeInclusive<UnixSeconds>>,
) -> Result<Vec<String>> {
    let Some(all) = hosts.values().map(|times| (*times).clone()).reduce(|a, b| joined(&a, &b)) else {
        return Ok(Vec::new());
    };
    let there = Filter::Any(vec![Filter::is(Field::Site, site), Filter::is(Field::Origin, site)]);
    let then = Filter::Between(Field::Ended, all.start() - END_GRACE_SECONDS, i64::MAX).and(Filter::Between(
        Field::Started,
        i64::MIN,
        *all.end(),
    ));
    let (mut request, mut documents) =
        (PageRequest::first(then.and(there).and(Filter::in_table(Table::Attempts)), &[], ROWS_AT_ONCE), Vec::new());
    loop {
        let page = store.page(&Scope::everything(), request.clone()).await?;
        for attempt in page.rows.iter().map(|row| &row.attempt) {
            let overlaps = |times: &&RangeInclusive<i64>| {
                attempt.started <= Some(*times.end()) && attempt.ended >= Some(times.start() - END_GRACE_SECONDS)
            };
            if attempt.hosts().iter().any(|host| hosts.get(host.as_str()).is_some_and(overlaps)) {
                documents.push(attempt.document_id().to_owned());
            }
        }
        if !page.has_more {
            return Ok(documents);
        }
        request.after = page.rows.last().map(|row| request.cursor(row));
    }
}

/// Keeps the attempt's series with it, and returns its footprint if that has changed.
async fn keep(
    store: &dyn Store,
    attempt: &Attempt,
    sizes: &mut NodeSizes,
    writes: &mut Writes,
) -> Result<Option<Footprint>> {
    let Some(run) = Run::of(attempt, None) else { return Ok(None) };
    let mut footprint = FootprintBuilder::new(run.hosts.len(), run.span.clone());
    let (mut overview, mut measures) = (Overview::of(&run), RunStatistics::new(run.hosts.len()));
    for host in &run.hosts {
        let (chunk, is_changed) = run.on_host(store, host, sizes).await?;
        footprint.add(&chunk);
        overview.add(host, &chunk);
        measures.add(&chunk, &run.span);
        if is_changed {
            writes.put(store, run.kept_key(host), to_bytes(&chunk)).await?;
        }
    }
    overview.keep(store, &run, writes).await?;
    let footprint = footprint.finish();
    if !footprint.metrics.is_empty() {
        measures::keep(store, &run, measures, writes).await?;
    }
    Ok((Some(&footprint).filter(|it| !it.metrics.is_empty()) != attempt.footprint.as_ref()).then_some(footprint))
}

/// For the time in which it is now known to have run.
async fn is_measured(store: &dyn Store, attempt: &Attempt) -> Result<bool> {
    let Some(run) = Run::of(attempt, None).filter(|_| attempt.footprint.is_some()) else { return Ok(false) };
    Ok(measures::stored(store, &[&run]).await?.iter().all(Option::is_some))
}

fn as_facts(document: &Document, attempt: &Attempt, footprint: Footprint, now_millis: i64) -> Option<JobFacts> {
    let (start, submissions) = (attempt.started?, document.submissions());
    let has_run = |(_, submission): &&(_, Submission)| {
        submission.description.is_some() && submission.runs.entries().iter().any(|(at, _)| *at == start)
    };
    let (key, submission) =
        submissions.entries().iter().filter(|(key, _)| key.scheduler_id == attempt.scheduler_id).find(has_run)?;
    // It must outrank the stored one even if the clock was ahead when that was computed.
    let (_, run) = submission.runs.entries().iter().find(|(at, _)| *at == start)?;
    let stored_millis = run.footprint.as_ref().and_then(|stored| stored.version.progress.first().copied());
    let progress = vec![now_millis.max(stored_millis.unwrap_or(0).saturating_add(1))];
    let footprint = Versioned { version: Version { progress, ..Version::default() }, value: footprint };
    let runs = vec![(start, facts::Run { footprint: Some(footprint), ..facts::Run::default() })].into();
    Some(JobFacts {
        key: document.key.clone(),
        submissions: vec![(key.clone(), Submission { runs, ..Submission::default() })].into(),
    })
}

/// Removes those that have not been set again.
fn clearing(marks: BTreeMap<String, Due>) -> Step {
    let keys = marks.keys().cloned().collect();
    let unless_set_again: Change = Arc::new(move |key, stored| {
        Ok(stored.filter(|bytes| from_bytes(bytes).ok().as_ref() != Some(&marks[key])).map(Vec::from))
    });
    (keys, unless_set_again)
}

/// Puts one mark of jobs in the place of these of hosts, and returns it. A host's is set again with each sample, so if it
/// stayed until the work was done, its times would keep growing and the same jobs would be due again and again.
async fn exchange(store: &dyn Store, marks: BTreeMap<String, Due>) -> Result<BTreeMap<String, Due>> {
    let (mut sites, mut documents) = (HashMap::<&str, HashMap<&str, _>>::new(), BTreeSet::new());
    for (site, host, times) in marks.values().filter_map(|mark| mark.host.as_ref()) {
        sites.entry(site).or_default().insert(host, times);
    }
    if !sites.is_empty() {
        store.refresh().await?;
    }
    for (site, hosts) in &sites {
        documents.extend(documents_on(store, site, hosts).await?);
    }
    let of_jobs = BTreeMap::from_iter(Due::of_jobs(documents, BTreeSet::new()));
    store.change_series_in_order(vec![merging(of_jobs.clone(), Due::join), clearing(marks)]).await.map(|()| of_jobs)
}

/// Does all that is marked.
pub async fn settle(store: &dyn Store) -> Result<()> {
    let listed = list_all::<Due>(store, keys_under(&["due"])).await?;
    let has_damage = listed.iter().any(|(_, mark)| mark.is_none());
    let marks = listed.into_iter().filter_map(|(key, mark)| Some((key, mark?)));
    let (mut of_hosts, mut marks): (BTreeMap<_, _>, BTreeMap<_, _>) = marks.partition(|(_, mark)| mark.host.is_some());
    if has_damage {
        // What it marked is unknown, so it is taken to have marked every host's last day.
        for host in hosts::all(store).await? {
            let last = host.reporters.values().map(|reporter| reporter.last).max().unwrap_or(0);
            let (key, mark) = Due::of_host(&host.site, &host.name, last - REDONE_SECONDS..=last);
            of_hosts.entry(key + "again\t").or_insert(mark);
        }
    }
    marks.extend(exchange(store, of_hosts).await?);
    let documents: BTreeSet<String> = marks.values().flat_map(|mark| &mark.documents).cloned().collect();
    let all: BTreeSet<&String> = marks.values().flat_map(|mark| &mark.retried).chain(&documents).collect();
    let (ids, mut sizes) = (Vec::from_iter(all.into_iter().filter_map(|id| JobId::from_hex(id))), NodeSizes::default());
    for some in ids.chunks(DOCUMENTS_AT_ONCE) {
        let now_millis = jiff::Timestamp::now().as_millisecond();
        let mut changed: BTreeMap<String, Vec<JobFacts>> = BTreeMap::new();
        let mut writes = Writes::default();
        for document in store.documents(some.into()).await? {
            for attempt in derive::attempts(&document) {
                if !documents.contains(attempt.document_id()) && is_measured(store, &attempt).await? {
                    continue;
                }
                let footprint = keep(store, &attempt, &mut sizes, &mut writes).await?;
                let facts = footprint.and_then(|footprint| as_facts(&document, &attempt, footprint, now_millis));
                facts.into_iter().for_each(|facts| changed.entry(document.origin.clone()).or_default().push(facts));
            }
        }
        writes.finish(store).await?;
        for (origin, jobs) in changed {
            store.ingest(Delivery { origin, import: None, batch: Batch { jobs, ..Batch::default() } }).await?;
        }
    }
    store.change_series_in_order(vec![clearing(marks)]).await
}

/// Removes the raw readings of the hours that ended before `oldest`, and counts those hours. Call [`settle`] first.
pub async fn expire(store: &dyn Store, oldest: UnixSeconds, is_dry_run: bool) -> Result<usize> {
    let (oldest, mut hours) = (start_of_hour(oldest), 0);
    for host in hosts::all(store).await?.iter().filter(|host| host.reporters.values().any(|it| it.first < oldest)) {
        for some in host.hour_keys(&(0..=oldest - 1)).chunks(HOURS_AT_ONCE) {
            hours += store.series_at(some.into()).await?.iter().flatten().count();
            remove(store, if is_dry_run { Vec::new() } else { some.into() }).await?;
        }
        let forget: Change = Arc::new(move |_, stored| {
            Ok(stored.map(from_bytes::<Host>).transpose()?.and_then(|host| host.since(oldest)).map(|it| to_bytes(&it)))
        });
        if !is_dry_run {
            store.change_series(vec![Host::key(&host.site, &host.name)], forget).await?;
        }
    }
    Ok(hours)
}
