//! What goes with a job that expires or is erased, and is not taken again.

use std::collections::{BTreeSet, HashMap};

use gridscope_schema::document::{Document, JobId};
use gridscope_schema::series::keys_under;
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::{Result, Store, key_after};

use super::remove;
use crate::remarks;

const VALUES_AT_ONCE: usize = 200;
const DOCUMENTS_AT_ONCE: usize = 200;

async fn remove_under(store: &dyn Store, parts: &[&str]) -> Result<()> {
    let mut keys = keys_under(parts);
    loop {
        let found = Vec::from_iter(store.series_within(keys.clone(), VALUES_AT_ONCE).await?.into_iter().map(|it| it.0));
        let next = found.get(VALUES_AT_ONCE - 1).map(|last| key_after(last));
        remove(store, found).await?;
        let Some(next) = next else { return Ok(()) };
        keys.start = next;
    }
}

/// Removes their runs' series, and the remarks on them.
pub async fn of_jobs(store: &dyn Store, documents: &[(JobId, &Document)]) -> Result<()> {
    let mut jobs = BTreeSet::new();
    for (id, document) in documents {
        let (attempts, id) = (derive::attempts(document), id.to_hex());
        if attempts.iter().any(|attempt| attempt.footprint.is_some()) {
            for kind in ["run", "overview", "measures"] {
                remove_under(store, &[kind, &id]).await?;
            }
            for import in document.layers.entries().iter().filter_map(|(supplier, _)| supplier.as_ref()) {
                remove_under(store, &["imported", import, "run", &id]).await?;
            }
        }
        jobs.extend(attempts.into_iter().map(|attempt| attempt.job_id));
    }
    remarks::remove_from_jobs(store, jobs.into_iter().collect()).await
}

/// Says of a document's id and a run's start whether that run has expired or been erased.
pub struct Gone(HashMap<JobId, UnixSeconds>);

impl Gone {
    pub async fn among(store: &dyn Store, ids: BTreeSet<JobId>) -> Result<Gone> {
        let mut gone = HashMap::new();
        for batch in Vec::from_iter(ids).chunks(DOCUMENTS_AT_ONCE) {
            let found = store.documents_by_id(batch.to_vec()).await?;
            gone.extend(found.into_iter().filter_map(|(id, document)| Some((id, document.tombstone?.refused_through))));
        }
        Ok(Gone(gone))
    }

    pub fn has(&self, id: JobId, start: UnixSeconds) -> bool {
        self.0.get(&id).is_some_and(|through| start <= *through)
    }
}
