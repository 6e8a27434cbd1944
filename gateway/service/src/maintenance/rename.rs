//! Renames an origin or a site, or merges it into another, in all that is stored.
//!
//! The new name is noted first, so that ingest goes on under it. Each later step moves whatever still has any former
//! name. So the operation can be repeated, after a kill or after a restore has brought former names back.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_auth::check_origin;
use gridscope_schema::batch::Delivery;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::Field;
use gridscope_schema::merge::Merge;
use gridscope_store::query::{Aggregation, Filter};
use gridscope_store::renames::Renames;
use gridscope_store::scope::Scope;
use gridscope_store::{ExportPart, RecordTable, Result, Store, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Outcome;
use crate::gateway::Gateway;
use crate::ingest::agents;
use crate::notifications::subscriptions;
use crate::series::renaming;
use crate::sites::settings as site_settings;
use crate::{incidents, remarks, series};

pub const STAGES: usize = FIRST_SERIES_STAGE + renaming::KINDS.len() + 1;
const FIRST_SERIES_STAGE: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub old: String,
    pub new: String,
    /// The new name may be in use.
    pub may_merge: bool,
}

async fn is_in_use(gateway: &Gateway, name: &str) -> Result<bool> {
    let store = gateway.store();
    let has_name = |field| Filter::is(field, name);
    let rows = Aggregation::new(Filter::Any(vec![has_name(Field::Origin), has_name(Field::Site)]), &[], &[]);
    let grants = gateway.tokens.list().await?.into_iter().map(|(_, token)| token.grant);
    let hosts = series::hosts::all(store).await?;
    Ok(store.aggregate(&Scope::everything(), rows).await?.iter().any(|all| all.count > 0)
        || store.snapshot().await?.schedulers.iter().any(|report| report.origin == name)
        || grants.flat_map(|grant| [vec![grant.origin], grant.sites].concat()).any(|granted| granted == name)
        || hosts.iter().any(|host| host.site == name || host.reporters.contains_key(name))
        || site_settings::all(store).await?.contains_key(name))
}

/// Checks the request, and notes the new name.
async fn begin(gateway: &Gateway, Request { old, new, may_merge }: &Request) -> Result<()> {
    let store = gateway.store();
    let refuse = |problem: String| Err(StoreError::Refused(problem));
    gridscope_store::await_index(store).await?;
    let renames = Renames::read(store).await?;
    if old == new {
        return refuse("the old name and the new name are the same".into());
    }
    if renames.current(old) == new {
        return Ok(());
    }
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
    if !agents::naming::agree(store, old, new).await? {
        return refuse(format!("{old} and {new} do not use the same pseudonyms, so their jobs cannot be matched"));
    }
    {
        let _no_agents_meanwhile = gateway.agents.pause().await;
        Renames::add(store, old, new).await?;
        gateway.metadata.invalidate_renames().await;
        gateway.metadata.invalidate_deletions().await;
        gateway.ingest.duplicates.forget().await;
        agents::rename(store, &Renames::read(store).await?).await?;
    }
    if store.is_remote() {
        tokio::time::sleep(2 * crate::metadata::RENAMES_TTL).await;
    }
    tracing::info!(old, new, "renamed an origin or a site");
    Ok(())
}

/// Changes each record of a table, and returns how many changed.
async fn edit_records(store: &dyn Store, shelf: RecordTable, edit: impl Fn(&mut Value)) -> Result<usize> {
    let mut changed = 0;
    for (key, json) in store.list(shelf).await? {
        let Ok(before) = serde_json::from_str::<Value>(&json) else { continue };
        let mut record = before.clone();
        edit(&mut record);
        if record != before && store.swap(shelf, &key, Some(&json), Some(record.to_string())).await? {
            changed += 1;
        }
    }
    Ok(changed)
}

/// Changes the text, or each text of the list, at a JSON pointer.
fn edit_texts(record: &mut Value, pointer: &str, edit: impl Fn(&mut String)) {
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

async fn records(store: &dyn Store, renames: &Renames, outcome: &mut Outcome) -> Result<()> {
    let name = |name: &mut String| renames.apply(name);
    let author = |author: &mut String| gridscope_auth::rename_author(&renames, author);
    let token = |token: &mut Value| {
        for pointer in ["/grant/origin", "/grant/sites", "/grant/relays_for"] {
            edit_texts(token, pointer, name);
        }
        edit_texts(token, "/holder", author);
    };
    outcome.count("tokens", edit_records(store, RecordTable::Tokens, token).await?);
    edit_records(store, RecordTable::Imports, |import| edit_texts(import, "/origin", name)).await?;
    edit_records(store, RecordTable::Notices, |notice| edit_texts(notice, "/site", name)).await?;
    edit_records(store, RecordTable::Shares, |link| edit_texts(link, "/author", author)).await?;
    subscriptions::rename(store, renames).await?;
    agents::rename(store, renames).await?;
    site_settings::rename(store, renames).await?;
    remarks::rename_authors(store, renames).await?;
    incidents::rename(store, renames).await
}

fn rename_within(renames: &Renames, document: &mut Document) {
    renames.apply(&mut document.origin);
    for submissions in document.layers.values_mut() {
        renames.apply_to_submissions(submissions);
    }
    let stays = document.tombstone.iter_mut().flat_map(|remains| &mut remains.usage_records);
    for site in stays.filter_map(|stay| stay.site.as_mut()) {
        renames.apply(site);
    }
}

/// Moves documents to the ids of their origin's current name, with their series, notes and links.
async fn move_jobs(store: &dyn Store, renames: &Arc<Renames>, moving: Vec<(JobId, Document)>) -> Result<()> {
    let mut arriving = BTreeMap::<JobId, Document>::new();
    let mut new_job_ids = BTreeMap::new();
    let mut measured = Vec::new();
    for (old_id, old) in &moving {
        let mut new = old.clone();
        rename_within(renames, &mut new);
        let new_id = JobId::new(&new.origin, &new.key);
        let attempts = derive::reported_attempts(old);
        if attempts.iter().any(|attempt| attempt.footprint.is_some()) {
            measured.push((old, *old_id, new_id));
        }
        let pairs = attempts.into_iter().zip(derive::reported_attempts(&new));
        new_job_ids.extend(pairs.map(|(before, after)| (before.job_id, after.job_id)));
        arriving.entry(new_id).or_default().merge(new);
    }
    let (ids, names) = (arriving.keys().copied().collect(), renames.clone());
    let merge = move |id, document: &mut Document| {
        document.merge(arriving[&id].clone());
        document.duplicates.retain(|duplicate| names.current(&duplicate.counted_origin) != arriving[&id].origin);
        true
    };
    store.edit(ids, Arc::new(merge)).await?;
    for (document, from, to) in measured {
        renaming::move_runs(store, document, from, to).await?;
    }
    remarks::move_to_new_ids(store, &new_job_ids).await?;
    let new_id = |job: &mut String| {
        if let Some(id) = new_job_ids.get(job) {
            job.clone_from(id);
        }
    };
    edit_records(store, RecordTable::Shares, |link| edit_texts(link, "/job", new_id)).await?;
    let clear = |_, document: &mut Document| std::mem::take(document) != Document::default();
    store.edit(moving.iter().map(|(id, _)| *id).collect(), Arc::new(clear)).await.map(drop)
}

/// An expired job has lost the key from which its id is made, so it stays under its old id.
async fn jobs(
    gateway: &Gateway,
    renames: &Arc<Renames>,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    let _no_footprints_meanwhile = gateway.ingest.footprints.pause().await;
    let mut page = outcome.documents(store, after).await?;
    let names = renames.clone();
    let rename = move |_, document: &mut Document| {
        let before = document.clone();
        rename_within(&names, document);
        *document != before
    };
    page.documents.retain(|(id, document)| rename(*id, &mut document.clone()));
    outcome.count("jobs", page.documents.iter().filter(|(_, document)| document.counts_as_job()).count());
    let gets_new_id = |(_, document): &(JobId, Document)| {
        renames.is_former(&document.origin) && !document.layers.entries().is_empty()
    };
    let (moving, staying): (Vec<_>, Vec<_>) = page.documents.into_iter().partition(gets_new_id);
    if !staying.is_empty() {
        store.edit(staying.iter().map(|(id, _)| *id).collect(), Arc::new(rename)).await?;
    }
    if !moving.is_empty() {
        move_jobs(store, renames, moving).await?;
    }
    Ok(page.next)
}

/// Stores the next heartbeats or readings of capacity under the current names too.
async fn copy_reports(
    store: &dyn Store,
    renames: &Renames,
    part: ExportPart,
    after: Option<String>,
) -> Result<Option<String>> {
    let mut page = store.export(part, after).await?;
    let next = page.next.take();
    for before in page.into_deliveries() {
        let mut delivery: Delivery = before.clone();
        renames.apply_to_delivery(&mut delivery);
        if delivery != before {
            store.ingest(delivery).await?;
        }
    }
    Ok(next)
}

/// Without a `request`, it repeats the renames that the store has notes of.
pub async fn step(
    gateway: &Gateway,
    request: Option<&Request>,
    stage: usize,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    if stage == 0 {
        gateway.ingest.footprints.recompute().await?;
        if let Some(request) = request {
            begin(gateway, request).await?;
        }
        gateway.metadata.invalidate_renames().await;
    }
    let renames = gateway.metadata.renames().await?;
    match stage {
        0 => records(store, &renames, outcome).await?,
        1 => return jobs(gateway, &renames, after, outcome).await,
        2 => return copy_reports(store, &renames, ExportPart::Capacity, after).await,
        _ if stage < STAGES - 1 => {
            return renaming::rename_values(store, &renames, renaming::KINDS[stage - FIRST_SERIES_STAGE], after).await;
        }
        _ => {
            copy_reports(store, &renames, ExportPart::Reports, None).await?;
            gateway.ingest.duplicates.forget().await;
            for name in renames.former_names() {
                store.remove_reports(name).await?;
                gateway.ingest.duplicates.recheck(name).await?;
            }
            gateway.ingest.refresh().await?;
        }
    }
    Ok(None)
}
