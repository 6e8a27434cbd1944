//! Merges an export's lines into the store. What either has forgotten on purpose stays forgotten, and all else is kept.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_auth::check_origin;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordTable, Result, Store, deletion_log, merge_documents};
use serde_json::Value;

use super::export::{GRANTED, Line, SHELVES, is_carried};
use super::withdrawals::{BackupState, Supply};
use super::{Outcome, pending};
use crate::erased::Erased;
use crate::gateway::Gateway;
use crate::ingest::agents::privacy;
use crate::{remarks, series};

#[derive(Default)]
struct Parsed {
    records: Vec<(RecordTable, String, String)>,
    reports: Vec<Delivery>,
    documents: Vec<(JobId, Document)>,
    series: BTreeMap<String, Vec<u8>>,
    /// The tags and notes of one job each.
    remarks: Vec<Vec<remarks::Remark>>,
}

impl Parsed {
    fn add(&mut self, text: &str) -> std::result::Result<(), String> {
        match serde_json::from_str(text).map_err(|error| error.to_string().replace("at line 1 column", "at column"))? {
            Line::Record { shelf, key, json } => {
                let known = SHELVES.into_iter().chain(GRANTED).find(|it| it.name() == shelf && is_carried(*it, &key));
                serde_json::from_str::<Value>(&json).map_err(|error| format!("its record is not JSON: {error}"))?;
                self.records.push((
                    known.ok_or(format!("{shelf:?} is no kind of record that is exported"))?,
                    key,
                    json,
                ));
            }
            Line::Reports(delivery) => {
                check_origin(&delivery.origin)?;
                self.reports.push(delivery);
            }
            Line::Job { id, document } => {
                check_origin(&document.origin)?;
                let is_own = |id: &JobId| {
                    document.layers.entries().is_empty() || *id == JobId::new(&document.origin, &document.key)
                };
                let id = JobId::from_hex(&id).filter(is_own).ok_or("its id is not that of its origin and key")?;
                self.documents.push((id, document));
            }
            Line::Series { key, base64 } => {
                let value = STANDARD.decode(base64).map_err(|error| format!("its value is not Base64: {error}"))?;
                if let Some(remarks) = remarks::parse_exported(&key, &value) {
                    self.remarks.push(remarks.map_err(|error| format!("its value cannot be read: {error}"))?);
                    return Ok(());
                }
                series::restoring::check(&key, &value).map_err(|error| format!("its value cannot be read: {error}"))?;
                self.series.insert(key, value);
            }
        }
        Ok(())
    }
}

async fn jobs(gateway: &Gateway, mut copies: Vec<(JobId, Document)>, outcome: &mut Outcome) -> Result<()> {
    if copies.is_empty() {
        return Ok(());
    }
    let store = gateway.store();
    outcome.count("jobs", copies.iter().filter(|(_, it)| it.counts_as_job()).count());
    let (erased, clocks) = (Erased::read(store).await?, store.snapshot().await?.watermarks());
    copies.iter_mut().for_each(|(_, copy)| _ = erased.erase_from(copy, &clocks));

    // What has expired or been erased in the copy goes here too.
    let gone =
        BTreeMap::from_iter(copies.iter().filter_map(|(id, it)| Some((*id, it.tombstone.as_ref()?.refused_through))));
    let own = store.documents(gone.keys().copied().collect()).await?;
    let goes = |(id, document): &(JobId, &Document)| {
        let attempts = derive::attempts(document);
        attempts.last().is_some_and(|last| gone.get(id) >= Some(&last.submitted))
    };
    let going = Vec::from_iter(own.iter().map(|it| (JobId::new(&it.origin, &it.key), it)).filter(goes));
    outcome.count("removedJobs", going.iter().filter(|(_, it)| it.counts_as_job()).count());
    let _no_footprints_meanwhile = gateway.ingest.footprints.pause().await;
    series::forgetting::of_jobs(store, &going).await?;
    outcome.count("newJobs", merge_documents(store, copies).await?.new_jobs as usize);
    Ok(())
}

/// `state` is what the call for the lines before these has returned.
pub async fn lines(
    gateway: &Gateway,
    lines: &str,
    first_line: u64,
    with_tokens: bool,
    state: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let (store, mut parsed) = (gateway.store(), Parsed::default());
    let mut backup: BackupState = state.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    for (number, text) in (first_line..).zip(lines.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        outcome.problems.extend(parsed.add(text).err().map(|problem| format!("line {number}: {problem}")));
    }
    let (notes, records): (Vec<_>, Vec<_>) =
        parsed.records.into_iter().partition(|it| it.0 == RecordTable::DeletionLog);
    for (_, key, json) in notes {
        match Supply::of_note(&key).zip(deletion_log::parse(&json)) {
            Some((supplier, until)) => {
                outcome.count("withdrawnJobs", backup.take_note(gateway, &supplier, until).await? as usize);
            }
            None => note(store, &key, &json).await?,
        }
    }
    outcome.count("erasures", pending::exists(store).await?.into());
    let erased = Erased::read(store).await?;
    for (shelf, key, json) in records {
        match Supply::of_record(shelf, &key) {
            Some(supplier) => backup.take_record(store, &supplier, json).await?,
            None if shelf == RecordTable::Gateway && key.starts_with(privacy::PREFIX) => {
                privacy::merge(store, &key, &json).await?
            }
            None if shelf == RecordTable::Renames => Renames::merge(store, &key, json).await?,
            None => record(store, shelf, &key, json, &erased, with_tokens, outcome).await?,
        }
    }
    outcome.count("renames", (!Renames::read(store).await?.is_empty()).into());
    let withdrawn = backup.withdrawn(store).await?;
    for Delivery { origin, import, batch: Batch { heartbeats, capacity, queue_analyses: analyses, .. } } in
        parsed.reports
    {
        let mut batch = Batch { heartbeats, capacity, ..Batch::default() };
        if withdrawn.has(&Supply::of(&origin, import.as_ref().map(|import| import.id.as_str()))) {
            // A withdrawal leaves the agents' readings of capacity.
            if import.is_none() {
                batch.heartbeats.clear();
                store.ingest(Delivery { origin, import, batch }).await?;
            }
            continue;
        }
        for analysis in analyses {
            let is_missing = store.match_classes(&origin, &analysis.scheduler).await?.is_empty();
            batch.queue_analyses.extend(is_missing.then_some(analysis));
        }
        store.ingest(Delivery { origin, import, batch }).await?;
    }
    parsed.documents.retain_mut(|(_, document)| {
        let was_job = document.counts_as_job();
        let is_changed = withdrawn.remove_from(document);
        outcome.count("withdrawnJobsLeftOut", (was_job && !document.counts_as_job()).into());
        !is_changed || !document.origin.is_empty()
    });
    jobs(gateway, parsed.documents, outcome).await?;
    let is_withdrawn_import = |id: &str| withdrawn.has(&Supply::Import(id.into()));
    series::restoring::remove_withdrawn(store, &mut parsed.series, is_withdrawn_import, &mut backup.withdrawn_runs)
        .await?;
    outcome.count("series", series::restoring::restore(store, parsed.series).await?);
    if !parsed.remarks.is_empty() {
        store.refresh().await?;
    }
    for of_job in parsed.remarks {
        outcome.count("series", remarks::restore(store, &erased, of_job).await?.into());
    }
    Ok(serde_json::to_string(&backup).ok())
}

fn fields(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

/// Takes over a note of what has been forgotten.
async fn note(store: &dyn Store, key: &str, json: &str) -> Result<()> {
    let Some(until) = deletion_log::parse(json) else { return Ok(()) };
    let is_news = deletion_log::until(store, key).await? < Some(until);
    // An older backup may have brought what was revoked or cancelled.
    for (prefix, shelf, field) in [
        (deletion_log::TOKEN, RecordTable::Tokens, "created"),
        (deletion_log::SUBSCRIPTION, RecordTable::Subscriptions, "since"),
    ] {
        let Some(granted) = key.strip_prefix(prefix) else { continue };
        let Some(stored) = store.get(shelf, granted).await? else { continue };
        let made = fields(&stored)[field].as_i64();
        // One that stands beside the store's own note of the same second was made again after it.
        if made < Some(until) || (made == Some(until) && is_news) {
            store.put(shelf, granted, None).await?;
        }
    }
    if let Some(id) = key.strip_prefix(deletion_log::NOTICE).filter(|_| is_news) {
        store.put(RecordTable::Notices, id, None).await?;
    }
    if let Some((job, id)) = key.strip_prefix(deletion_log::REMARK).and_then(|rest| rest.split_once(' ')) {
        remarks::remove_by_id(store, job, id).await?;
    }
    if is_news && key.starts_with(deletion_log::PERSON) {
        // This comes first, as the erasure is no news once it is noted.
        pending::add(store).await?;
    }
    deletion_log::add(store, key, until).await
}

/// One that the store has already is newer, and stays.
async fn record(
    store: &dyn Store,
    shelf: RecordTable,
    key: &str,
    json: String,
    erased: &Erased,
    with_tokens: bool,
    outcome: &mut Outcome,
) -> Result<()> {
    if shelf == RecordTable::Notices && deletion_log::until(store, &deletion_log::notice(key)).await?.is_some() {
        return Ok(());
    }
    if GRANTED.contains(&shelf) && store.get(shelf, key).await?.is_none() {
        let fields = fields(&json);
        let (note, made, name) = match shelf {
            RecordTable::Tokens => (deletion_log::token(key), &fields["created"], "tokens"),
            _ => (deletion_log::subscription(key), &fields["since"], "subscriptions"),
        };
        let is_erased = erased.has_record(&fields) || serde_json::from_str(&json).is_ok_and(|it| erased.has_token(&it));
        if is_erased || deletion_log::until(store, &note).await?.is_some_and(|until| made.as_i64() <= Some(until)) {
            return Ok(());
        }
        if !with_tokens {
            outcome.count(&format!("{name}LeftOut"), 1);
            return Ok(());
        }
        outcome.count(name, 1);
    }
    store.swap(shelf, key, None, Some(json)).await.map(drop)
}
