//! Recomputes the series, statistics and footprints of the ended runs that are marked dirty.
//!
//! Ingest stores a dirty marker before it acknowledges a batch. The marker is deleted only after its runs are
//! recomputed, and only if it has not been set again meanwhile. Several gateways may do the same work twice, which is
//! harmless.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use gridscope_insight::job_metrics::{END_GRACE_SECONDS, FootprintBuilder};
use gridscope_insight::rules::RunStatistics;
use gridscope_schema::applications::ApplicationTable;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::{Footprint, JobFacts, Submission};
use gridscope_schema::field::{Field, Row, Table};
use gridscope_schema::merge::{Version, Versioned};
use gridscope_schema::series::keys_under;
use gridscope_schema::{UnixSeconds, derive, facts};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, RowScan, Store};

use super::dirty::{DirtyMarker, DirtyMarkers, covering_span};
use super::overview::OverviewBuilder;
use super::runs::{NodeCpuCounts, Run};
use super::write_buffer::WriteBuffer;
use super::{dirty, hosts, keys, run_statistics, running, values};

const PAGE_SIZE: usize = 5000;
const DOCUMENT_BATCH_SIZE: usize = 200;
/// How far back footprints are recomputed if a marker is damaged.
const DAMAGE_LOOKBACK_SECONDS: i64 = 86_400;

/// The times for which each of a site's hosts has new samples, by host name.
type SpansByHost<'a> = HashMap<&'a str, &'a RangeInclusive<UnixSeconds>>;

/// Recomputes all runs that are marked dirty, and clears the markers.
pub async fn recompute_dirty(store: &dyn Store, applications: &ApplicationTable) -> Result<()> {
    let job_markers = load_job_markers(store).await?;
    let mut fully_dirty: BTreeSet<&str> = BTreeSet::new();
    let mut retried: BTreeSet<&str> = BTreeSet::new();
    for marker in job_markers.values() {
        fully_dirty.extend(marker.documents.iter().map(String::as_str));
        retried.extend(marker.retried_documents.iter().map(String::as_str));
    }
    let ids: Vec<JobId> = fully_dirty.union(&retried).copied().filter_map(JobId::from_hex).collect();

    let mut cpu_counts = NodeCpuCounts::default();
    for id_batch in ids.chunks(DOCUMENT_BATCH_SIZE) {
        recompute_documents(store, id_batch, &fully_dirty, applications, &mut cpu_counts).await?;
    }
    store.change_series_in_order(vec![dirty::clear_step(job_markers)]).await
}

/// Converts the stored host markers to a job marker, and returns all job markers.
async fn load_job_markers(store: &dyn Store) -> Result<DirtyMarkers> {
    let mut host_markers = DirtyMarkers::new();
    let mut job_markers = DirtyMarkers::new();
    let mut has_damaged_marker = false;
    for (key, marker) in values::list_with_damaged::<DirtyMarker>(store, keys_under(&[keys::DIRTY])).await? {
        let Some(marker) = marker else {
            has_damaged_marker = true;
            continue;
        };
        if marker.host.is_some() {
            host_markers.insert(key, marker);
        } else {
            job_markers.insert(key, marker);
        }
    }
    if has_damaged_marker {
        // The damaged marker could have named any host, so every host's last day counts as dirty.
        for host in hosts::all(store).await? {
            let last = host.reporters.values().map(|reporter| reporter.last_sample_at).max().unwrap_or(0);
            let marker = DirtyMarker::for_host(&host.site, &host.name, last - DAMAGE_LOOKBACK_SECONDS..=last);
            // The suffix keeps the key apart from the key of the host's stored marker.
            let key = keys::dirty_host(&host.site, &host.name) + "again\t";
            host_markers.entry(key).or_insert(marker);
        }
    }
    job_markers.extend(replace_host_markers(store, host_markers).await?);
    Ok(job_markers)
}

/// Replaces the per-host dirty markers with one marker that lists the finished jobs on those hosts, and returns that
/// marker.
///
/// Each sample sets its host's marker again. If a host's marker stayed until the work was done, its span would keep
/// growing, and the same jobs would be recomputed again and again.
async fn replace_host_markers(store: &dyn Store, host_markers: DirtyMarkers) -> Result<DirtyMarkers> {
    let mut hosts_by_site: HashMap<&str, SpansByHost> = HashMap::new();
    for marker in host_markers.values() {
        if let Some(host) = &marker.host {
            hosts_by_site.entry(&host.site).or_default().insert(&host.name, &host.span);
        }
    }
    if !hosts_by_site.is_empty() {
        store.refresh().await?;
    }
    let mut documents = BTreeSet::new();
    for (site, spans) in &hosts_by_site {
        documents.extend(documents_on_hosts(store, site, spans).await?);
    }
    let job_markers = dirty::job_markers(documents, BTreeSet::new());
    store.change_series_in_order(vec![dirty::set_step(job_markers.clone()), dirty::clear_step(host_markers)]).await?;
    Ok(job_markers)
}

/// Returns the document ids of the ended attempts that ran on these hosts within their spans.
async fn documents_on_hosts(store: &dyn Store, site: &str, spans: &SpansByHost<'_>) -> Result<Vec<String>> {
    let whole_span = spans.values().map(|&span| span.clone()).reduce(|whole, span| covering_span(&whole, &span));
    let Some(whole_span) = whole_span else { return Ok(Vec::new()) };
    // The samples of a node agent that does not know its site are stored under the name of its origin.
    let at_site = Filter::Any(vec![Filter::is(Field::Site, site), Filter::is(Field::Origin, site)]);
    let filter = Filter::Between(Field::Ended, whole_span.start() - END_GRACE_SECONDS, i64::MAX)
        .and(Filter::Between(Field::Started, i64::MIN, *whole_span.end()))
        .and(at_site)
        .and(Filter::in_table(Table::Attempts));

    let mut documents = Vec::new();
    let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(filter, &[], PAGE_SIZE));
    while let Some(rows) = scan.next_page().await? {
        for Row { attempt, .. } in &rows {
            let has_new_samples = |host: &String| spans.get(host.as_str()).is_some_and(|span| overlaps(attempt, span));
            if attempt.hosts().iter().any(has_new_samples) {
                documents.push(attempt.document_id().to_owned());
            }
        }
    }
    Ok(documents)
}

fn overlaps(attempt: &Attempt, span: &RangeInclusive<UnixSeconds>) -> bool {
    attempt.started <= Some(*span.end()) && attempt.ended >= Some(span.start() - END_GRACE_SECONDS)
}

/// Recomputes the runs of these documents. In a document that is not in `fully_dirty`, skips the runs that are up to
/// date.
async fn recompute_documents(
    store: &dyn Store,
    ids: &[JobId],
    fully_dirty: &BTreeSet<&str>,
    applications: &ApplicationTable,
    cpu_counts: &mut NodeCpuCounts,
) -> Result<()> {
    let now_millis = jiff::Timestamp::now().as_millisecond();
    let mut facts_by_origin: BTreeMap<String, Vec<JobFacts>> = BTreeMap::new();
    let mut writes = WriteBuffer::default();
    for document in store.documents(ids.to_vec()).await? {
        for attempt in derive::attempts(&document) {
            if !fully_dirty.contains(attempt.document_id()) && has_current_results(store, &attempt).await? {
                continue;
            }
            if let Some(footprint) = recompute_attempt(store, &attempt, applications, cpu_counts, &mut writes).await?
                && let Some(facts) = footprint_facts(&document, &attempt, footprint, now_millis)
            {
                facts_by_origin.entry(document.origin.clone()).or_default().push(facts);
            }
        }
    }
    writes.flush(store).await?;
    for (origin, jobs) in facts_by_origin {
        let batch = Batch { jobs, ..Batch::default() };
        store.ingest(Delivery { origin, import: None, batch }).await?;
    }
    Ok(())
}

/// Whether the attempt has a footprint, and has statistics for the span in which it is now known to have run.
async fn has_current_results(store: &dyn Store, attempt: &Attempt) -> Result<bool> {
    if attempt.footprint.is_none() {
        return Ok(false);
    }
    let Some(run) = Run::from_attempt(attempt, None) else { return Ok(false) };
    let statistics = run_statistics::load(store, &[&run]).await?;
    Ok(statistics.iter().all(Option::is_some))
}

/// Writes an ended attempt's samples, overview and statistics. Returns its footprint if the footprint has changed.
async fn recompute_attempt(
    store: &dyn Store,
    attempt: &Attempt,
    applications: &ApplicationTable,
    cpu_counts: &mut NodeCpuCounts,
    writes: &mut WriteBuffer,
) -> Result<Option<Footprint>> {
    let Some(run) = Run::from_attempt(attempt, None) else { return Ok(None) };
    let mut footprint = FootprintBuilder::new(run.hosts.len(), run.span.clone());
    let mut overview = OverviewBuilder::new(&run);
    let mut statistics = RunStatistics::new(run.hosts.len());
    for host in &run.hosts {
        let samples = run.load_and_save_host(store, host, cpu_counts, writes).await?;
        footprint.add(&samples);
        overview.add(host, &samples);
        statistics.add(host, &samples, &run.span);
    }
    overview.save(store, &run, writes).await?;
    running::delete(&run, writes);

    let mut footprint = footprint.finish();
    applications.label_footprint(&mut footprint);
    let is_changed = if footprint.metrics.is_empty() {
        attempt.footprint.is_some()
    } else {
        run_statistics::save(store, &run, statistics, writes).await?;
        attempt.footprint.as_ref() != Some(&footprint)
    };
    Ok(is_changed.then_some(footprint))
}

/// Returns the facts that set an attempt's footprint, or `None` if the document has no run for the attempt.
fn footprint_facts(document: &Document, attempt: &Attempt, footprint: Footprint, now_millis: i64) -> Option<JobFacts> {
    let start = attempt.started?;
    let submissions = document.submissions();
    let (submission_key, stored_run) = submissions.entries().iter().find_map(|(key, submission)| {
        if key.scheduler_id != attempt.scheduler_id || submission.description.is_none() {
            return None;
        }
        let (_, run) = submission.runs.entries().iter().find(|(run_start, _)| *run_start == start)?;
        Some((key, run))
    })?;

    // The new footprint must outrank the stored footprint, even if the clock was ahead when that was computed.
    let stored_millis = stored_run.footprint.as_ref().and_then(|stored| stored.version.progress.first().copied());
    let version_millis = now_millis.max(stored_millis.unwrap_or(0).saturating_add(1));
    let version = Version { progress: vec![version_millis], ..Version::default() };

    let run = facts::Run { footprint: Some(Versioned { version, value: footprint }), ..facts::Run::default() };
    let submission = Submission { runs: vec![(start, run)].into(), ..Submission::default() };
    Some(JobFacts { key: document.key.clone(), submissions: vec![(submission_key.clone(), submission)].into() })
}
