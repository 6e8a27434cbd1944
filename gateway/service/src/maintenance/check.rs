//! Reads the whole store, and compares the index with what the jobs' documents give.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_runtime::format::counted;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::{Field, Row};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{ExportPart, RecordTable, Result, SeriesPage, Store, await_index, damage};
use strum::VariantArray;

use super::Outcome;
use crate::gateway::Gateway;
use crate::series;

pub const STAGES: usize = 4;
const ROWS_AT_ONCE: usize = 5000;
const SERIES_AT_ONCE: usize = 500;

/// The documents whose rows in the index are not those that they give.
async fn differing(store: &dyn Store, mut documents: Vec<(JobId, Document)>) -> Result<Vec<(JobId, Document)>> {
    let ids = || documents.iter().map(|(id, _)| id.to_hex());
    let rows = Filter::Any([Field::JobId, Field::DocumentId].map(|field| Filter::one_of(field, ids())).into());
    let (mut request, mut found) = (PageRequest::first(rows, &[], ROWS_AT_ONCE), BTreeMap::<String, Vec<Row>>::new());
    loop {
        let page = store.page(&Scope::everything(), request.clone()).await?;
        request.after = page.rows.last().map(|row| request.cursor(row));
        page.rows.into_iter().for_each(|row| found.entry(row.attempt.document_id().into()).or_default().push(row));
        if !page.has_more {
            break;
        }
    }
    documents.retain(|(id, document)| {
        let mut rows = found.remove(&id.to_hex()).unwrap_or_default();
        rows.sort_by_key(|row| row.position);
        // The indexer has noted a job whose rows cannot be derived.
        std::panic::catch_unwind(|| derive::rows(*id, document)).is_ok_and(|derived| derived != rows)
    });
    Ok(documents)
}

async fn jobs(gateway: &Gateway, after: Option<String>, outcome: &mut Outcome) -> Result<Option<String>> {
    let store = gateway.store();
    let page = store.export(ExportPart::Jobs, after).await?;
    if !page.damaged.is_empty() {
        // An edit sets a damaged document aside, and leaves an empty one for an agent, an import or a restore to fill.
        store.edit(page.damaged.iter().map(|(id, _)| *id).collect(), Arc::new(|_, _| true)).await?;
    }
    let documents = page.documents.iter().map(|(_, document)| document.clone()).collect();
    let settled = gateway.ingest.duplicates.resolve(documents).await?;
    outcome.count("duplicateJobs", settled);
    if settled > 0 {
        outcome.notes.push("two origins have reported the same jobs, which now count once".into());
    }
    outcome.count("jobs", page.documents.iter().filter(|(_, it)| it.counts_as_job()).count());
    let mut suspects = differing(store, page.documents).await?;
    if !suspects.is_empty() {
        // The index may only have been behind, or a job may have changed meanwhile.
        await_index(store).await?;
        suspects = differing(store, suspects).await?;
        let current = store.documents(suspects.iter().map(|(id, _)| *id).collect()).await?;
        suspects.retain(|(_, document)| current.contains(document));
    }
    let ids = BTreeSet::from_iter(suspects.into_iter().map(|(id, _)| id));
    outcome.count("reindexedJobs", ids.len());
    if let Some(first) = ids.first() {
        let jobs = counted(ids.len() as u64, "job");
        outcome.notes.push(format!("the index was wrong about {jobs} from {} on, and is mended", first.to_hex()));
        store.edit(ids.into_iter().collect(), Arc::new(|_, _| true)).await?;
        store.refresh().await?;
    }
    Ok(page.next)
}

pub async fn step(
    gateway: &Gateway,
    stage: usize,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    match stage {
        0 => {
            let verified = store.verify().await?;
            (outcome.notes, outcome.problems) = (verified.repaired, verified.damaged);
            if !outcome.problems.is_empty() {
                return Err(gridscope_store::StoreError::Refused(outcome.problems.join("\n")));
            }
            await_index(store).await?;
            for &shelf in RecordTable::VARIANTS {
                for (key, json) in store.list(shelf).await? {
                    if let Err(problem) = serde_json::from_str::<serde::de::IgnoredAny>(&json) {
                        damage::report_record(store, shelf, &key, &json, &problem.to_string()).await;
                    }
                }
            }
            Ok(None)
        }
        1 => jobs(gateway, after, outcome).await,
        2 => {
            let page = SeriesPage::read(store, after.unwrap_or_default(), SERIES_AT_ONCE).await?;
            outcome.count("series", page.values.len());
            let damaged = page.values.into_iter().filter(|(key, value)| series::restoring::check(key, value).is_err());
            // The store sets aside a value that a change cannot read.
            let keep_if_readable = |key: &str, stored: Option<&[u8]>| {
                stored.iter().try_for_each(|value| series::restoring::check(key, value))?;
                Ok(stored.map(Vec::from))
            };
            store.change_series(damaged.map(|(key, _)| key).collect(), Arc::new(keep_if_readable)).await?;
            Ok(page.next)
        }
        _ => {
            store.refresh().await?;
            let found = damage::list(store).await?.into_iter();
            outcome
                .problems
                .extend(found.map(|(name, problem)| format!("{name} is damaged, and has been removed: {problem}")));
            damage::clear(store).await.map(|()| None)
        }
    }
}
