//! Deletes the series of jobs that expire or are erased, and recognises those series if they arrive again.

use std::collections::{BTreeSet, HashMap};

use gridscope_schema::document::{Document, JobId};
use gridscope_schema::series::keys_under;
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::{Result, Store};

use super::keys::RunId;
use super::{keys, runs, values};
use crate::remarks;

const VALUE_BATCH_SIZE: usize = 200;
const DOCUMENT_BATCH_SIZE: usize = 200;

/// Deletes the series of these documents' runs, and the tags and notes on their jobs.
pub async fn delete_for_jobs(store: &dyn Store, documents: &[(JobId, &Document)]) -> Result<()> {
    let mut job_ids = BTreeSet::new();
    for (id, document) in documents {
        let attempts = derive::attempts(document);
        if attempts.iter().any(runs::may_have_values) {
            delete_runs(store, &id.to_hex(), document).await?;
        }
        job_ids.extend(attempts.into_iter().map(|attempt| attempt.job_id));
    }
    remarks::remove_from_jobs(store, job_ids.into_iter().collect()).await
}

async fn delete_runs(store: &dyn Store, document_id: &str, document: &Document) -> Result<()> {
    for kind in keys::RUN_KINDS {
        delete_with_prefix(store, &[kind, document_id]).await?;
    }
    for (provenance, _) in document.layers.entries() {
        if let Some(import_id) = provenance {
            delete_with_prefix(store, &[keys::IMPORTED, import_id, keys::RUN_SAMPLES, document_id]).await?;
        }
    }
    Ok(())
}

async fn delete_with_prefix(store: &dyn Store, prefix_parts: &[&str]) -> Result<()> {
    let mut key_range = keys_under(prefix_parts);
    loop {
        let page = store.series_within(key_range.clone(), VALUE_BATCH_SIZE).await?;
        let next_start = values::next_page_start(&page, VALUE_BATCH_SIZE);
        let page_keys = page.into_iter().map(|(key, _)| key).collect();
        values::delete(store, page_keys).await?;
        let Some(next_start) = next_start else { return Ok(()) };
        key_range.start = next_start;
    }
}

/// The runs of some documents that have expired or been erased.
pub(super) struct DeletedRuns {
    /// For each document with a tombstone, the latest start of a deleted run.
    deleted_through: HashMap<JobId, UnixSeconds>,
}

impl DeletedRuns {
    pub async fn load(store: &dyn Store, document_ids: BTreeSet<JobId>) -> Result<DeletedRuns> {
        let mut deleted_through = HashMap::new();
        for id_batch in Vec::from_iter(document_ids).chunks(DOCUMENT_BATCH_SIZE) {
            for (id, document) in store.documents_by_id(id_batch.to_vec()).await? {
                if let Some(tombstone) = document.tombstone {
                    deleted_through.insert(id, tombstone.refused_through);
                }
            }
        }
        Ok(DeletedRuns { deleted_through })
    }

    pub fn contains(&self, run: RunId) -> bool {
        self.deleted_through.get(&run.document).is_some_and(|through| run.start <= *through)
    }
}
