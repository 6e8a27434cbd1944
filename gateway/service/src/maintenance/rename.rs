//! Renames an origin or a site, or merges it into another, in everything that is stored.
//!
//! The rename is recorded first, so that ingest continues under the new name. Each later step moves all data that still
//! has any former name. The operation can therefore be repeated after a kill, or after a restore has brought former
//! names back.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_auth::{check_origin, rename_author};
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::Field;
use gridscope_schema::merge::Merge;
use gridscope_store::query::Filter;
use gridscope_store::renames::Renames;
use gridscope_store::scope::Scope;
use gridscope_store::{ExportPart, RecordTable, Result, Store, StoreError, await_index, group_type};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::step::{StepCursor, StepOutcome, count_jobs, ids_of, read_documents};
use crate::gateway::Gateway;
use crate::ingest::agents;
use crate::metadata::RENAMES_TTL;
use crate::notifications::rename_subscribers;
use crate::series::renaming;
use crate::sites::settings as site_settings;
use crate::{incidents, remarks, series};

#[derive(Clone, Serialize, Deserialize)]
pub struct RenameRequest {
    pub old: String,
    pub new: String,
    /// Whether the new name may be in use already, in which case the two are merged.
    pub may_merge: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Records,
    Jobs,
    Capacity,
    /// The series values of one of [`renaming::KINDS`].
    Series(&'static str),
    Heartbeats,
}

fn stages() -> Vec<Stage> {
    let mut stages = vec![Stage::Records, Stage::Jobs, Stage::Capacity];
    stages.extend(renaming::RENAMED_KINDS.map(Stage::Series));
    stages.push(Stage::Heartbeats);
    stages
}

/// Runs one step of a rename, and returns the cursor of the next step.
///
/// Without a `request`, the renames that the store has recorded are repeated.
pub(super) async fn step(
    gateway: &Gateway,
    request: Option<&RenameRequest>,
    cursor: StepCursor,
    outcome: &mut StepOutcome,
) -> Result<Option<StepCursor>> {
    let store = gateway.store();
    let stages = stages();
    let stage = cursor.stage_in(&stages);
    if stage == Stage::Records {
        gateway.ingest.footprints.recompute().await?;
        if let Some(request) = request {
            begin(gateway, request).await?;
        }
        gateway.metadata.invalidate_renames().await;
    }
    let renames = gateway.metadata.renames().await?;
    let after = match stage {
        Stage::Records => {
            rename_records(store, &renames, outcome).await?;
            None
        }
        Stage::Jobs => rename_jobs(gateway, &renames, cursor.after.clone(), outcome).await?,
        Stage::Capacity => copy_reports(store, &renames, ExportPart::Capacity, cursor.after.clone()).await?,
        Stage::Series(kind) => renaming::rename_values(store, &renames, kind, cursor.after.clone()).await?,
        Stage::Heartbeats => {
            copy_reports(store, &renames, ExportPart::Reports, None).await?;
            retire_former_names(gateway, &renames).await?;
            None
        }
    };
    Ok(cursor.advance(stages.len(), after))
}

/// Checks the request and records the rename, unless that rename is recorded already.
async fn begin(gateway: &Gateway, request: &RenameRequest) -> Result<()> {
    let RenameRequest { old, new, .. } = request;
    let store = gateway.store();
    await_index(store).await?;
    let renames = Renames::read(store).await?;
    if old == new {
        return refuse("the old name and the new name are the same".into());
    }
    if renames.current(old) == new {
        return Ok(());
    }
    check_request(gateway, &renames, request).await?;
    record_rename(gateway, old, new).await?;
    if store.is_remote() {
        // Other gateways on the cluster see the rename only once their caches have expired.
        tokio::time::sleep(2 * RENAMES_TTL).await;
    }
    tracing::info!(old, new, "renamed an origin or a site");
    Ok(())
}

fn refuse(problem: String) -> Result<()> {
    Err(StoreError::Refused(problem))
}

async fn check_request(gateway: &Gateway, renames: &Renames, request: &RenameRequest) -> Result<()> {
    let RenameRequest { old, new, may_merge } = request;
    check_origin(new).map_err(StoreError::Refused)?;
    if renames.is_former(old) {
        return refuse(format!("{old} has been renamed to {}", renames.current(old)));
    }
    if renames.is_former(new) && renames.current(new) != old {
        return refuse(format!("{new} is a former name of {}: choose another", renames.current(new)));
    }
    if !is_in_use(gateway, old).await? {
        return refuse(format!("there is no origin or site named {old:?}"));
    }
    if !may_merge && is_in_use(gateway, new).await? {
        return refuse(format!(
            "{new} exists. With --merge the two become one, and so do their accounts of the same name. That cannot be undone"
        ));
    }
    if !agents::pseudonyms::are_compatible(gateway.store(), old, new).await? {
        return refuse(format!("{old} and {new} do not use the same pseudonyms, so their jobs cannot be matched"));
    }
    Ok(())
}

group_type! {
    struct RowCount<'a> {}
}

/// Whether any job, heartbeat, token, host or site's settings has `name` as its origin or site.
async fn is_in_use(gateway: &Gateway, name: &str) -> Result<bool> {
    let store = gateway.store();
    let tokens = gateway.tokens.list().await?;
    let hosts = series::hosts::all(store).await?;
    let rows = Filter::Any(vec![Filter::is(Field::Origin, name), Filter::is(Field::Site, name)]);
    let totals = RowCount::query(rows).run(store, &Scope::everything()).await?;
    if totals.iter().any(|total| total.count > 0) {
        return Ok(true);
    }
    if store.snapshot().await?.schedulers.iter().any(|status| status.origin == name) {
        return Ok(true);
    }
    if tokens.iter().any(|(_, token)| token.grant.origin == name || token.grant.sites.iter().any(|site| site == name)) {
        return Ok(true);
    }
    if hosts.iter().any(|host| host.site == name || host.reporters.contains_key(name)) {
        return Ok(true);
    }
    Ok(site_settings::all(store).await?.contains_key(name))
}

/// Stores the rename and moves the agents' records, while no agent's request is being handled.
async fn record_rename(gateway: &Gateway, old: &str, new: &str) -> Result<()> {
    let store = gateway.store();
    let _agents_paused = gateway.agents.pause().await;
    Renames::add(store, old, new).await?;
    gateway.metadata.invalidate_renames().await;
    gateway.metadata.invalidate_deletions().await;
    gateway.ingest.duplicates.invalidate_cache().await;
    let renames = Renames::read(store).await?;
    agents::rename(store, &renames).await?;
    Ok(())
}

async fn rename_records(store: &dyn Store, renames: &Renames, outcome: &mut StepOutcome) -> Result<()> {
    let update_name = |name: &mut String| renames.apply(name);
    let update_author = |author: &mut String| rename_author(renames, author);
    let update_token = |token: &mut Value| {
        for pointer in ["/grant/origin", "/grant/sites", "/grant/relays_for"] {
            edit_strings(token, pointer, update_name);
        }
        edit_strings(token, "/holder", update_author);
    };
    let changed_tokens = edit_records(store, RecordTable::Tokens, update_token).await?;
    outcome.add_count("tokens", changed_tokens);
    edit_records(store, RecordTable::Imports, |import| edit_strings(import, "/origin", update_name)).await?;
    edit_records(store, RecordTable::Notices, |notice| edit_strings(notice, "/site", update_name)).await?;
    edit_records(store, RecordTable::Shares, |link| edit_strings(link, "/author", update_author)).await?;
    rename_subscribers(store, renames).await?;
    agents::rename(store, renames).await?;
    site_settings::rename(store, renames).await?;
    remarks::rename_authors(store, renames).await?;
    incidents::rename(store, renames).await
}

/// Applies `edit` to each record of a table, and returns the number of records that changed.
///
/// The records are untyped JSON, so that a record of a newer format is renamed too and keeps all its fields.
async fn edit_records(store: &dyn Store, table: RecordTable, edit: impl Fn(&mut Value)) -> Result<usize> {
    let mut changed_count = 0;
    for (key, json) in store.list(table).await? {
        let Ok(original) = serde_json::from_str::<Value>(&json) else { continue };
        let mut edited = original.clone();
        edit(&mut edited);
        if edited != original && store.swap(table, &key, Some(&json), Some(edited.to_string())).await? {
            changed_count += 1;
        }
    }
    Ok(changed_count)
}

/// Applies `edit` to the string at a JSON pointer, or to each string of the array there.
fn edit_strings(record: &mut Value, pointer: &str, edit: impl Fn(&mut String)) {
    let values = match record.pointer_mut(pointer) {
        Some(Value::Array(values)) => values.as_mut_slice(),
        Some(value) => std::slice::from_mut(value),
        None => return,
    };
    for value in values {
        if let Value::String(text) = value {
            edit(text);
        }
    }
}

/// Renames one page of documents, and returns the position of the next page.
async fn rename_jobs(
    gateway: &Gateway,
    renames: &Arc<Renames>,
    after: Option<String>,
    outcome: &mut StepOutcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    let _footprints_paused = gateway.ingest.footprints.pause().await;
    let mut page = read_documents(store, after, outcome).await?;
    page.documents.retain(|(_, document)| renamed(document, renames) != *document);
    outcome.add_count("jobs", count_jobs(&page.documents));

    // An expired job has lost the key from which its id is made, so its document stays under the old id.
    let (moving, staying): (Vec<_>, Vec<_>) = page
        .documents
        .into_iter()
        .partition(|(_, document)| renames.is_former(&document.origin) && !document.layers.entries().is_empty());
    if !staying.is_empty() {
        let renames = renames.clone();
        let rename_in_place = move |_, document: &mut Document| {
            let original = std::mem::replace(document, renamed(document, &renames));
            *document != original
        };
        store.edit(ids_of(&staying), Arc::new(rename_in_place)).await?;
    }
    if !moving.is_empty() {
        move_jobs(store, renames, moving).await?;
    }
    Ok(page.next)
}

/// Returns a copy of a document in which the origin and all sites have their current names.
pub(super) fn renamed(document: &Document, renames: &Renames) -> Document {
    let mut document = document.clone();
    renames.apply(&mut document.origin);
    for submissions in document.layers.values_mut() {
        renames.apply_to_submissions(submissions);
    }
    if let Some(tombstone) = &mut document.tombstone {
        for site in tombstone.usage_records.iter_mut().filter_map(|record| record.site.as_mut()) {
            renames.apply(site);
        }
    }
    document
}

/// A document whose series have to follow it to a new id.
struct SeriesMove<'a> {
    document: &'a Document,
    old_id: JobId,
    new_id: JobId,
}

/// Moves documents to the ids that they have under their origin's current name, with their series, tags, notes and
/// share links. The old documents are emptied last, so that an interrupted move can be repeated.
async fn move_jobs(store: &dyn Store, renames: &Arc<Renames>, documents: Vec<(JobId, Document)>) -> Result<()> {
    let mut new_documents = BTreeMap::<JobId, Document>::new();
    let mut new_job_ids = BTreeMap::new();
    let mut series_moves = Vec::new();
    for (old_id, old_document) in &documents {
        let new_document = renamed(old_document, renames);
        let new_id = JobId::new(&new_document.origin, &new_document.key);
        let old_attempts = derive::reported_attempts(old_document);
        if old_attempts.iter().any(series::runs::may_have_values) {
            series_moves.push(SeriesMove { document: old_document, old_id: *old_id, new_id });
        }
        for (old_attempt, new_attempt) in old_attempts.into_iter().zip(derive::reported_attempts(&new_document)) {
            new_job_ids.insert(old_attempt.job_id, new_attempt.job_id);
        }
        new_documents.entry(new_id).or_default().merge(new_document);
    }

    merge_renamed(store, renames.clone(), new_documents).await?;
    for SeriesMove { document, old_id, new_id } in series_moves {
        renaming::move_runs(store, document, old_id, new_id).await?;
    }
    remarks::move_to_new_ids(store, &new_job_ids).await?;
    let update_job_id = |job_id: &mut String| {
        if let Some(new_job_id) = new_job_ids.get(job_id) {
            job_id.clone_from(new_job_id);
        }
    };
    edit_records(store, RecordTable::Shares, |link| edit_strings(link, "/job", update_job_id)).await?;

    let clear = |_, document: &mut Document| std::mem::take(document) != Document::default();
    store.edit(ids_of(&documents), Arc::new(clear)).await?;
    Ok(())
}

/// Merges renamed documents into the store. A job stops being a duplicate if the origin that it counted under is now
/// its own origin. A job from an event log can be a duplicate within its origin, and is checked again afterwards.
async fn merge_renamed(store: &dyn Store, renames: Arc<Renames>, documents: BTreeMap<JobId, Document>) -> Result<()> {
    let ids = documents.keys().copied().collect();
    let merge = move |id, stored: &mut Document| {
        let moved = &documents[&id];
        stored.merge(moved.clone());
        if stored.duplicates.is_empty() {
            return true;
        }
        let attempts = derive::reported_attempts(stored);
        if !attempts.iter().any(|attempt| attempt.description.is_from_event_log()) {
            stored.duplicates.retain(|duplicate| renames.current(&duplicate.counted_origin) != moved.origin);
        }
        true
    };
    store.edit(ids, Arc::new(merge)).await?;
    Ok(())
}

/// Copies one page of heartbeats or capacity samples to the current names, and returns the position of the next page.
async fn copy_reports(
    store: &dyn Store,
    renames: &Renames,
    part: ExportPart,
    after: Option<String>,
) -> Result<Option<String>> {
    let mut page = store.export(part, after).await?;
    let next = page.next.take();
    for original in page.into_deliveries() {
        let mut delivery = original.clone();
        renames.apply_to_delivery(&mut delivery);
        if delivery != original {
            store.ingest(delivery).await?;
        }
    }
    Ok(next)
}

/// Deletes the reports that are stored under former names, and checks again the duplicates that involve those names.
async fn retire_former_names(gateway: &Gateway, renames: &Renames) -> Result<()> {
    gateway.ingest.duplicates.invalidate_cache().await;
    for name in renames.former_names() {
        gateway.store().remove_reports(name).await?;
        gateway.ingest.duplicates.recheck(name).await?;
        gateway.ingest.duplicates.recheck(renames.current(name)).await?;
    }
    gateway.ingest.refresh().await
}
