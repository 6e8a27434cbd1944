//! Reads the whole store to find damaged values, and compares the index with the documents and the summaries with the
//! index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_runtime::format::counted;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::{Field, Row};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::summaries::SummaryPass;
use gridscope_store::{ExportPart, RecordTable, Result, RowScan, SeriesPage, Store, StoreError, await_index, damage};
use serde::de::IgnoredAny;
use strum::VariantArray;

use super::step::{StepCursor, StepOutcome, count_jobs, ids_of};
use crate::gateway::Gateway;
use crate::{remarks, series};

const ROW_BATCH_SIZE: usize = 5000;
const SERIES_BATCH_SIZE: usize = 500;

#[derive(Clone, Copy)]
enum Stage {
    FilesAndRecords,
    Jobs,
    Summaries,
    Series,
    RemoveDamage,
}

const STAGES: [Stage; 5] = [Stage::FilesAndRecords, Stage::Jobs, Stage::Summaries, Stage::Series, Stage::RemoveDamage];

/// Runs one step of a check, and returns the cursor of the next step.
pub(super) async fn step(
    gateway: &Gateway,
    cursor: StepCursor,
    outcome: &mut StepOutcome,
) -> Result<Option<StepCursor>> {
    let store = gateway.store();
    let after = match cursor.stage_in(&STAGES) {
        Stage::FilesAndRecords => {
            check_files(store, outcome).await?;
            await_index(store).await?;
            check_records(store).await?;
            None
        }
        Stage::Jobs => check_jobs(gateway, cursor.after.clone(), outcome).await?,
        Stage::Summaries => {
            check_summaries(store, outcome).await?;
            None
        }
        Stage::Series => check_series(store, cursor.after.clone(), outcome).await?,
        Stage::RemoveDamage => {
            remove_damage(store, outcome).await?;
            None
        }
    };
    Ok(cursor.advance(STAGES.len(), after))
}

/// Has the engine verify and repair its files. Fails if a file is damaged beyond repair.
async fn check_files(store: &dyn Store, outcome: &mut StepOutcome) -> Result<()> {
    let verification = store.verify().await?;
    if !verification.damaged.is_empty() {
        return Err(StoreError::Refused(verification.damaged.join("\n")));
    }
    outcome.notes = verification.repaired;
    Ok(())
}

/// Reports each record that is not JSON, and each unreadable tag or note, as damaged.
async fn check_records(store: &dyn Store) -> Result<()> {
    for &table in RecordTable::VARIANTS {
        for (key, json) in store.list(table).await? {
            if let Err(problem) = serde_json::from_str::<IgnoredAny>(&json) {
                damage::report_record(store, table, &key, &json, &problem.to_string()).await;
            }
        }
    }
    remarks::all(store).await?;
    Ok(())
}

/// Checks one page of documents, and returns the position of the next page.
async fn check_jobs(gateway: &Gateway, after: Option<String>, outcome: &mut StepOutcome) -> Result<Option<String>> {
    let store = gateway.store();
    let page = store.export(ExportPart::Jobs, after).await?;
    if !page.damaged.is_empty() {
        // Rewriting a damaged document sets it aside, and leaves an empty document for an agent, an import or a restore
        // to fill.
        let damaged_ids = page.damaged.iter().map(|(id, _)| *id).collect();
        rewrite_documents(store, damaged_ids).await?;
    }

    let documents = page.documents.iter().map(|(_, document)| document.clone()).collect();
    let duplicate_count = gateway.ingest.duplicates.resolve(documents).await?;
    outcome.add_count("duplicateJobs", duplicate_count);
    if duplicate_count > 0 {
        outcome.notes.push("two origins have reported the same jobs, which now count once".into());
    }
    outcome.add_count("jobs", count_jobs(&page.documents));

    let misindexed = find_misindexed(store, page.documents).await?;
    outcome.add_count("reindexedJobs", misindexed.len());
    if let Some(first) = misindexed.first() {
        let jobs = counted(misindexed.len() as u64, "job");
        outcome.notes.push(format!("the index was wrong about {jobs} from {} on, and is now repaired", first.to_hex()));
        rewrite_documents(store, misindexed.into_iter().collect()).await?;
        store.refresh().await?;
    }
    Ok(page.next)
}

/// Writes documents back unchanged, which makes the store index them again.
async fn rewrite_documents(store: &dyn Store, ids: Vec<JobId>) -> Result<()> {
    store.edit(ids, Arc::new(|_, _| true)).await?;
    Ok(())
}

/// Returns the ids of the documents whose rows are wrong even after the index has caught up.
async fn find_misindexed(store: &dyn Store, documents: Vec<(JobId, Document)>) -> Result<BTreeSet<JobId>> {
    let mut suspects = with_differing_rows(store, documents).await?;
    if !suspects.is_empty() {
        // The index may only have been behind, or a job may have changed since its document was read.
        await_index(store).await?;
        suspects = with_differing_rows(store, suspects).await?;
        let current = store.documents(ids_of(&suspects)).await?;
        suspects.retain(|(_, document)| current.contains(document));
    }
    Ok(suspects.into_iter().map(|(id, _)| id).collect())
}

/// Returns the documents whose rows in the index differ from their derived rows.
async fn with_differing_rows(
    store: &dyn Store,
    mut documents: Vec<(JobId, Document)>,
) -> Result<Vec<(JobId, Document)>> {
    let mut rows_by_document = indexed_rows(store, &documents).await?;
    documents.retain(|(id, document)| {
        let mut indexed = rows_by_document.remove(&id.to_hex()).unwrap_or_default();
        indexed.sort_by_key(|row| row.position);
        // A job whose rows cannot be derived is skipped, because the indexer has reported that job already.
        let derived = std::panic::catch_unwind(|| derive::rows(*id, document));
        derived.is_ok_and(|derived| derived != indexed)
    });
    Ok(documents)
}

/// Returns the rows that the index has for these documents, by document id.
async fn indexed_rows(store: &dyn Store, documents: &[(JobId, Document)]) -> Result<BTreeMap<String, Vec<Row>>> {
    let has_id_in = |field| Filter::one_of(field, documents.iter().map(|(id, _)| id.to_hex()));
    let filter = Filter::Any(vec![has_id_in(Field::JobId), has_id_in(Field::DocumentId)]);
    let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(filter, &[], ROW_BATCH_SIZE));
    let mut rows_by_document = BTreeMap::<String, Vec<Row>>::new();
    while let Some(rows) = scan.next_page().await? {
        for row in rows {
            rows_by_document.entry(row.attempt.document_id().into()).or_default().push(row);
        }
    }
    Ok(rows_by_document)
}

/// Computes all summaries again, and replaces the stored ones that differ.
async fn check_summaries(store: &dyn Store, outcome: &mut StepOutcome) -> Result<()> {
    await_index(store).await?;
    let repaired = store.update_summaries(SummaryPass::Check).await?.repaired_blocks;
    if repaired > 0 {
        outcome
            .notes
            .push(format!("the summaries of {} were wrong, and are now repaired", counted(repaired, "period")));
    }
    Ok(())
}

/// Sets aside the damaged values in one page of series, and returns the position of the next page.
async fn check_series(store: &dyn Store, after: Option<String>, outcome: &mut StepOutcome) -> Result<Option<String>> {
    let page = SeriesPage::read(store, after.unwrap_or_default(), SERIES_BATCH_SIZE).await?;
    outcome.add_count("series", page.values.len());
    let mut damaged_keys = Vec::new();
    for (key, value) in page.values {
        if series::restoring::validate_value(&key, &value).is_err() {
            damaged_keys.push(key);
        }
    }
    // The store sets aside each value that a change fails to decode.
    let keep_if_readable = |key: &str, stored: Option<&[u8]>| {
        if let Some(value) = stored {
            series::restoring::validate_value(key, value)?;
        }
        Ok(stored.map(Vec::from))
    };
    store.change_series(damaged_keys, Arc::new(keep_if_readable)).await?;
    Ok(page.next)
}

/// Adds a problem to `outcome` for each value on the store's list of damage, and then deletes those values and the
/// list.
async fn remove_damage(store: &dyn Store, outcome: &mut StepOutcome) -> Result<()> {
    store.refresh().await?;
    for (name, problem) in damage::list(store).await? {
        outcome.problems.push(format!("{name} is damaged, and has been removed: {problem}"));
    }
    damage::clear(store).await
}
