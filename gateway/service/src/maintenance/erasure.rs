//! Erases people: their jobs but for nameless usage, what they wrote, and what they were granted.

use std::collections::BTreeSet;
use std::sync::Arc;

use gridscope_auth::{Identity, StoredToken};
use gridscope_runtime::clock;
use gridscope_schema::derive;
use gridscope_schema::document::Document;
use gridscope_schema::merge::value;
use gridscope_schema::time::Watermarks;
use gridscope_schema::tombstone::Person;
use gridscope_store::{RecordTable, Result, deletion_log};
use serde_json::Value;

use super::{Outcome, pending};
use crate::erased::Erased;
use crate::gateway::Gateway;
use crate::{erased, remarks, series};

pub const STAGES: usize = 4;

impl Erased {
    /// How the document's jobs name them.
    fn names_in(&self, document: &Document) -> Vec<Person> {
        let submissions = document.layers.entries().iter().flat_map(|(_, layer)| layer.entries());
        let people = submissions
            .filter_map(|(key, it)| Some((Person::from_description(value(&it.description)?), key.submitted)));
        people.filter(|(owner, at)| self.has_owner(&document.origin, owner, *at)).map(|(owner, _)| owner).collect()
    }

    /// Returns whether the document had anything of theirs.
    pub(super) fn erase_from(&self, document: &mut Document, clocks: &Watermarks) -> bool {
        let mut is_changed = !self.is_empty() && !self.names_in(document).is_empty();
        if is_changed {
            document.reduce_to_usage(clocks);
        }
        let Document { origin, tombstone: Some(remains), .. } = document else { return false };
        for stay in &mut remains.usage_records {
            if stay.person.as_ref().is_some_and(|owner| self.has_owner(origin, owner, stay.submitted)) {
                stay.anonymise();
                is_changed = true;
            }
        }
        remains.is_erased |= is_changed;
        is_changed
    }

    /// For a session, a share link or a subscription.
    pub(super) fn has_record(&self, record: &Value) -> bool {
        let made = record["created"].as_i64().or(record["since"].as_i64()).unwrap_or(0);
        let accounts = record["person"]["accounts"].as_array().into_iter().flatten();
        ["subject", "author", "owner"]
            .iter()
            .filter_map(|field| record[field].as_str())
            .any(|name| self.has(name, made))
            || accounts
                .filter_map(|it| it[0].as_str().zip(it[1].as_str()))
                .any(|(at, user)| self.has_account(at, user, made))
    }

    pub(super) fn has_token(&self, StoredToken { grant, subject, created, .. }: &StoredToken) -> bool {
        grant.user.as_ref().is_some_and(|user| self.has_account(&grant.origin, user, *created))
            || subject.as_ref().is_some_and(|subject| self.has(subject, *created))
    }
}

async fn jobs(
    gateway: &Gateway,
    erased: Erased,
    is_dry_run: bool,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let (page, clocks) =
        (outcome.documents(gateway.store(), after).await?, gateway.store().snapshot().await?.watermarks());
    let (mut theirs, mut whole, mut subjects) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (id, document) in page.documents.iter().filter(|(_, it)| erased.erase_from(&mut it.clone(), &clocks)) {
        let names = erased.names_in(document);
        theirs.push(*id);
        whole.extend((!names.is_empty()).then_some((*id, document)));
        subjects.extend(names.into_iter().flat_map(|name| [name.subject, name.token_subject]).flatten());
        let is_active = derive::attempts(document).last().is_some_and(|last| last.state.is_active());
        outcome.count("jobs", (!document.is_manager()).into());
        outcome.count("unfinishedJobs", (is_active && !document.is_manager()).into());
    }
    let others = subjects.into_iter().filter(|subject| !erased.has(subject, 0));
    outcome.notes.extend(others.map(|subject| {
        format!("their jobs carry the subject {subject}: give it as --subject to erase what it has elsewhere")
    }));
    if !is_dry_run && !theirs.is_empty() {
        let _no_footprints_meanwhile = gateway.ingest.footprints.pause().await;
        series::forgetting::of_jobs(gateway.store(), &whole).await?;
        gateway.store().edit(theirs, Arc::new(move |_, document| erased.erase_from(document, &clocks))).await?;
    }
    Ok(page.next)
}

async fn records(gateway: &Gateway, erased: &Erased, is_dry_run: bool, outcome: &mut Outcome) -> Result<()> {
    let store = gateway.store();
    for (id, _) in gateway.tokens.list().await?.iter().filter(|(_, token)| erased.has_token(token)) {
        outcome.count("tokens", 1);
        if !is_dry_run {
            gateway.tokens.revoke(id, &Identity::folder_owner()).await?;
        }
    }
    for (shelf, name) in [
        (RecordTable::Sessions, "sessions"),
        (RecordTable::Shares, "shareLinks"),
        (RecordTable::Subscriptions, "subscriptions"),
    ] {
        let mut theirs = store.list(shelf).await?;
        theirs.retain(|(_, json)| erased.has_record(&serde_json::from_str(json).unwrap_or_default()));
        outcome.count(name, theirs.len());
        for (key, _) in theirs.iter().filter(|_| !is_dry_run) {
            store.put(RecordTable::Outboxes, key, None).await?;
            store.put(shelf, key, None).await?;
        }
    }
    Ok(())
}

/// Without `names`, it repeats the erasures that the store has notes of.
pub async fn step(
    gateway: &Gateway,
    names: &[String],
    is_dry_run: bool,
    stage: usize,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    if stage == 0 && names.is_empty() && !is_dry_run {
        pending::begin(gateway.store()).await?;
    }
    let erased = match names {
        [] => Erased::read(gateway.store()).await?,
        _ => Erased::named(gateway.store(), names).await?,
    };
    match stage {
        0 => {
            for name in names.iter().filter(|_| !is_dry_run) {
                deletion_log::add(gateway.store(), &erased::person(name), clock::now()).await?;
            }
            records(gateway, &erased, is_dry_run, outcome).await?
        }
        1 => {
            let theirs = remarks::all(gateway.store()).await?.into_iter().filter(|it| erased.has(&it.author, it.at));
            for remark in theirs {
                outcome.count("remarks", 1);
                if !is_dry_run {
                    remarks::remove(gateway.store(), remark).await?;
                }
            }
        }
        2 => return jobs(gateway, erased, is_dry_run, after, outcome).await,
        _ if is_dry_run => {}
        _ => {
            gateway.store().refresh().await?;
            let left = "the cluster's files keep deleted documents until it merges them: `_forcemerge` does so now";
            outcome.notes.extend((!gateway.store().scrub().await?).then(|| left.into()));
            if names.is_empty() {
                pending::finish(gateway.store()).await?;
            }
            tracing::info!("erased a person");
        }
    }
    Ok(None)
}
