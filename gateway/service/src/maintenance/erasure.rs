//! Erases people: their jobs, tags, notes, credentials and subscriptions. Their usage is kept, without their names.

use std::collections::BTreeSet;
use std::sync::Arc;

use gridscope_auth::{Identity, StoredToken};
use gridscope_runtime::clock;
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use gridscope_schema::merge::value;
use gridscope_schema::time::Watermarks;
use gridscope_schema::tombstone::Person;
use gridscope_store::{RecordTable, Result, Store, damage, deletion_log};
use serde_json::Value;

use super::pending_erasures;
use super::step::{StepCursor, StepOutcome, read_documents};
use crate::erased::ErasedPeople;
use crate::gateway::Gateway;
use crate::{erased, remarks, series};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Records,
    Remarks,
    Jobs,
    Scrub,
}

const STAGES: [Stage; 4] = [Stage::Records, Stage::Remarks, Stage::Jobs, Stage::Scrub];

/// The tables besides the tokens whose records belong to a person, each with the name of its count.
const PERSONAL_TABLES: [(RecordTable, &str); 3] = [
    (RecordTable::Sessions, "sessions"),
    (RecordTable::Shares, "shareLinks"),
    (RecordTable::Subscriptions, "subscriptions"),
];

/// Runs one step of an erasure, and returns the cursor of the next step.
///
/// If `names` is empty, the erasures in the deletion log are repeated.
pub(super) async fn step(
    gateway: &Gateway,
    names: &[String],
    is_dry_run: bool,
    cursor: StepCursor,
    outcome: &mut StepOutcome,
) -> Result<Option<StepCursor>> {
    let store = gateway.store();
    let stage = cursor.stage_in(&STAGES);
    let is_repetition = names.is_empty();
    if stage == Stage::Records && !is_dry_run {
        if cursor.after.is_none() {
            store.release_reserved_space().await?;
            damage::drop_bytes(store).await?;
        }
        if is_repetition {
            pending_erasures::begin_pass(store).await?;
        }
    }
    let erased =
        if is_repetition { ErasedPeople::read(store).await? } else { ErasedPeople::from_names(store, names).await? };
    let after = match stage {
        Stage::Records => {
            if !is_dry_run {
                log_erasures(store, names).await?;
            }
            revoke_tokens(gateway, &erased, is_dry_run, outcome).await?;
            erase_records(store, &erased, is_dry_run, outcome).await?;
            None
        }
        Stage::Remarks => {
            erase_remarks(store, &erased, is_dry_run, outcome).await?;
            None
        }
        Stage::Jobs => erase_jobs(gateway, erased, is_dry_run, cursor.after.clone(), outcome).await?,
        Stage::Scrub if is_dry_run => None,
        Stage::Scrub => {
            scrub_files(store, outcome).await?;
            if is_repetition {
                pending_erasures::finish_pass(store).await?;
            }
            tracing::info!("erased a person");
            None
        }
    };
    Ok(cursor.advance(STAGES.len(), after))
}

async fn log_erasures(store: &dyn Store, names: &[String]) -> Result<()> {
    for name in names {
        deletion_log::add(store, &erased::person_key(name), clock::now()).await?;
    }
    Ok(())
}

async fn revoke_tokens(
    gateway: &Gateway,
    erased: &ErasedPeople,
    is_dry_run: bool,
    outcome: &mut StepOutcome,
) -> Result<()> {
    for (id, token) in gateway.tokens.list().await? {
        if !erased.owns_token(&token) {
            continue;
        }
        outcome.add_count("tokens", 1);
        if !is_dry_run {
            gateway.tokens.revoke(&id, &Identity::folder_owner()).await?;
        }
    }
    Ok(())
}

/// Deletes the erased people's sessions, share links and subscriptions, and the outboxes of the subscriptions.
async fn erase_records(
    store: &dyn Store,
    erased: &ErasedPeople,
    is_dry_run: bool,
    outcome: &mut StepOutcome,
) -> Result<()> {
    for (table, count_name) in PERSONAL_TABLES {
        let mut records = store.list(table).await?;
        records.retain(|(_, json)| erased.owns_record(&serde_json::from_str(json).unwrap_or_default()));
        outcome.add_count(count_name, records.len());
        if is_dry_run {
            continue;
        }
        for (key, _) in &records {
            store.put(RecordTable::Outboxes, key, None).await?;
            store.put(table, key, None).await?;
        }
    }
    Ok(())
}

async fn erase_remarks(
    store: &dyn Store,
    erased: &ErasedPeople,
    is_dry_run: bool,
    outcome: &mut StepOutcome,
) -> Result<()> {
    for remark in remarks::all(store).await? {
        if !erased.covers(&remark.author, remark.at) {
            continue;
        }
        outcome.add_count("remarks", 1);
        if !is_dry_run {
            remarks::remove(store, remark).await?;
        }
    }
    Ok(())
}

/// Erases the people from one page of documents, and returns the position of the next page.
async fn erase_jobs(
    gateway: &Gateway,
    erased: ErasedPeople,
    is_dry_run: bool,
    after: Option<String>,
    outcome: &mut StepOutcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    let page = read_documents(store, after, outcome).await?;
    let watermarks = store.snapshot().await?.watermarks();

    let mut changed_ids = Vec::new();
    // The documents that still have whole jobs of the erased people, and not only usage records.
    let mut with_jobs = Vec::new();
    let mut subjects = BTreeSet::new();
    for (id, document) in &page.documents {
        let would_change = erased.erase_from(&mut document.clone(), &watermarks);
        if !would_change {
            continue;
        }
        changed_ids.push(*id);
        let owners = erased.owners_in(document);
        if !owners.is_empty() {
            with_jobs.push((*id, document));
        }
        for owner in owners {
            subjects.extend(owner.subject);
            subjects.extend(owner.token_subject);
        }
        let is_job = !document.is_manager();
        let is_unfinished = derive::attempts(document).last().is_some_and(|last| last.state.is_active());
        outcome.add_count("jobs", usize::from(is_job));
        outcome.add_count("unfinishedJobs", usize::from(is_job && is_unfinished));
    }
    for subject in subjects {
        if !erased.covers(&subject, 0) {
            outcome.notes.push(format!(
                "their jobs carry the subject {subject}: give it as --subject to erase what it has elsewhere"
            ));
        }
    }

    if !is_dry_run && !changed_ids.is_empty() {
        let _footprints_paused = gateway.ingest.footprints.pause().await;
        series::deletion::delete_for_jobs(store, &with_jobs).await?;
        store.edit(changed_ids, Arc::new(move |_, document| erased.erase_from(document, &watermarks))).await?;
    }
    Ok(page.next)
}

/// Removes the traces of deleted data from the store's files, or adds a note if the engine cannot do that.
async fn scrub_files(store: &dyn Store, outcome: &mut StepOutcome) -> Result<()> {
    store.refresh().await?;
    let is_scrubbed = store.scrub().await?;
    if !is_scrubbed {
        let note = "the cluster's files keep deleted documents until it merges them: `_forcemerge` does so now";
        outcome.notes.push(note.into());
    }
    Ok(())
}

impl ErasedPeople {
    /// Returns the owner of each of the document's submissions that belongs to an erased person.
    fn owners_in(&self, document: &Document) -> Vec<Person> {
        let mut owners = Vec::new();
        for (key, submission) in document.layers.entries().iter().flat_map(|(_, layer)| layer.entries()) {
            let Some(description) = value(&submission.description) else { continue };
            let owner = Person::from_description(description);
            if self.covers_owner(&document.origin, &owner, key.submitted) {
                owners.push(owner);
            }
        }
        owners
    }

    /// Reduces the erased people's jobs in a document to anonymous usage records. Returns whether the document changed.
    pub(super) fn erase_from(&self, document: &mut Document, watermarks: &Watermarks) -> bool {
        let mut is_changed = !self.is_empty() && !self.owners_in(document).is_empty();
        if is_changed {
            document.reduce_to_usage(watermarks);
        }
        let Document { origin, tombstone: Some(tombstone), .. } = document else { return false };
        for record in &mut tombstone.usage_records {
            if record.person.as_ref().is_some_and(|owner| self.covers_owner(origin, owner, record.submitted)) {
                record.anonymise();
                is_changed = true;
            }
        }
        tombstone.is_erased |= is_changed;
        is_changed
    }

    /// Whether a session, a share link or a subscription belongs to an erased person.
    ///
    /// The record is untyped JSON, so that a record of a newer format is erased too.
    pub(super) fn owns_record(&self, record: &Value) -> bool {
        let created = record["created"].as_i64().or(record["since"].as_i64()).unwrap_or(0);
        let mut names = ["subject", "author", "owner"].into_iter().filter_map(|field| record[field].as_str());
        if names.any(|name| self.covers(name, created)) {
            return true;
        }
        let Some(accounts) = record["person"]["accounts"].as_array() else { return false };
        accounts.iter().any(|account| {
            let Some(origin) = account[0].as_str() else { return false };
            let Some(user) = account[1].as_str() else { return false };
            self.covers_account(origin, user, created)
        })
    }

    /// Whether a token or an invitation belongs to an erased person.
    pub(super) fn owns_token(&self, token: &StoredToken) -> bool {
        let StoredToken { grant, subject, created, .. } = token;
        grant.user.as_ref().is_some_and(|user| self.covers_account(&grant.origin, user, *created))
            || subject.as_ref().is_some_and(|subject| self.covers(subject, *created))
    }
}
