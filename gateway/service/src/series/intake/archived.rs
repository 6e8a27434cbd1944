//! Stores and withdraws the series that an import brings from another monitor's job archive.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::document::JobId;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{ArchivedSeries, Chunk, keys_under};
use gridscope_store::{Result, Store};

use super::sender::Sender;
use crate::series::deletion::DeletedRuns;
use crate::series::keys::RunId;
use crate::series::{dirty, keys, values};

/// Saves archived series with their runs, and returns the ids of the runs' documents.
///
/// The series of expired and erased runs are skipped. So are all series that do not come from an import.
pub async fn store_series(
    store: &dyn Store,
    archived_series: Vec<ArchivedSeries>,
    sender: &Sender<'_>,
) -> Result<BTreeSet<String>> {
    let Some(import) = sender.import else { return Ok(BTreeSet::new()) };
    let ids = archived_series.iter().map(|series| JobId::new(sender.origin, &series.job)).collect();
    let deleted_runs = DeletedRuns::load(store, ids).await?;

    let mut chunks = BTreeMap::new();
    let mut document_ids = BTreeSet::new();
    for ArchivedSeries { job, start, host, chunk } in archived_series {
        let run = RunId { document: JobId::new(sender.origin, &job), start };
        if deleted_runs.contains(run) {
            continue;
        }
        let document_id = run.document.to_hex();
        chunks.insert(keys::run_samples(&document_id, start, &short_name(&host)), chunk);
        document_ids.insert(document_id);
    }

    // The `imported` keys are written first, so that an interrupted import can still be withdrawn.
    let import_prefix = keys::import_prefix(&import.id);
    let imported_keys = chunks.keys().map(|run_key| format!("{import_prefix}{run_key}")).collect();
    values::put_keys(store, imported_keys).await?;
    values::merge(store, chunks, Chunk::merge).await?;
    Ok(document_ids)
}

/// Deletes the series that an import supplied, and marks their jobs' footprints as dirty.
pub async fn withdraw_import(store: &dyn Store, import_id: &str) -> Result<()> {
    let import_prefix = keys::import_prefix(import_id);
    let mut imported_keys = Vec::new();
    let mut run_keys = Vec::new();
    let mut computed_keys = BTreeSet::new();
    let mut document_ids = BTreeSet::new();
    for (imported_key, _) in values::list_with_damaged::<()>(store, keys_under(&[keys::IMPORTED, import_id])).await? {
        if let Some(run_key) = imported_key.strip_prefix(&import_prefix) {
            run_keys.push(run_key.to_owned());
            if let Some(run) = keys::parse_run(run_key) {
                let document_id = run.document.to_hex();
                computed_keys.insert(keys::overview(&document_id, run.start));
                computed_keys.insert(keys::run_statistics(&document_id, run.start));
                document_ids.insert(document_id);
            }
        }
        imported_keys.push(imported_key);
    }
    values::delete(store, computed_keys.into_iter().collect()).await?;
    values::delete(store, run_keys).await?;
    dirty::mark_jobs(store, document_ids).await?;
    // The `imported` keys are deleted last, so that an interrupted withdrawal can be repeated.
    values::delete(store, imported_keys).await
}
