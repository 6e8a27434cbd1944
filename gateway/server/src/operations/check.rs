//! Reads the whole store, and compares the index with what the jobs' documents give.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::{Field, Row};
use gridscope_schema::query::{Filter, PageRequest};
use gridscope_schema::scope::Scope;
use gridscope_schema::text::counted;
use gridscope_store::{Result, SeriesPage, Shelf, Store, await_index};
use strum::VariantArray;

use super::Outcome;
use crate::series;

pub const STAGES: usize = 3;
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
        rows != derive::rows(*id, document)
    });
    Ok(documents)
}

async fn jobs(store: &dyn Store, after: Option<String>, outcome: &mut Outcome) -> Result<Option<String>> {
    let page = outcome.documents(store, after).await?;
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
    store: &dyn Store,
    stage: usize,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    match stage {
        0 => {
            let verified = store.verify().await?;
            (outcome.notes, outcome.problems) = (verified.repaired, verified.damaged);
            if !outcome.problems.is_empty() {
                return Err(gridscope_store::StoreError::Refused(outcome.problems.join("\n")));
            }
            await_index(store).await?;
            for &shelf in Shelf::VARIANTS {
                let mut records = store.list(shelf).await?;
                records.retain(|(_, json)| serde_json::from_str::<serde::de::IgnoredAny>(json).is_err());
                outcome
                    .problems
                    .extend(records.iter().map(|(key, _)| format!("{key:?} in {} is damaged", shelf.name())));
            }
            Ok(None)
        }
        1 => jobs(store, after, outcome).await,
        _ => {
            let page = SeriesPage::read(store, after.unwrap_or_default(), SERIES_AT_ONCE).await?;
            outcome.count("series", page.values.len());
            for (key, value) in &page.values {
                let problem = series::restoring::check(key, value).err();
                outcome
                    .problems
                    .extend(problem.map(|it| format!("the series {}: {it}", key.replace('\t', " ").trim())));
            }
            Ok(page.next)
        }
    }
}
