//! Finds other origins' copies of a job, and decides whether two attempts belong to the same scheduler job.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::attempt::Attempt;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, Duplicate, JobId};
use gridscope_schema::facts::UNKNOWN_USER;
use gridscope_store::{Result, Store};

use super::scheduler_origins::{SchedulerOrigins, may_be_same_scheduler};

/// Another origin's document with the same job key.
#[derive(Clone)]
pub struct OtherCopy {
    /// The origin name that the document's id is made from. For an expired job, this can be a former name.
    pub origin: String,
    pub document: Document,
}

impl OtherCopy {
    pub fn id(&self) -> JobId {
        JobId::new(&self.origin, &self.document.key)
    }

    /// Whether the attempt's scheduler job counts in this copy, either as an unmarked job or as an expired job's usage.
    pub fn counts_job_of(&self, attempt: &Attempt) -> bool {
        if has_unmarked_job(&self.document, attempt) {
            return true;
        }
        let Some(tombstone) = &self.document.tombstone else { return false };
        tombstone.usage_records.iter().any(|usage| {
            attempt.submitted > 0
                && usage.submitted == attempt.submitted
                && may_be_same_scheduler(&usage.scheduler, &attempt.scheduler)
        })
    }

    /// Returns this copy's last attempt of the scheduler job that `attempt` belongs to.
    pub fn last_attempt_of_job(&self, attempt: &Attempt) -> Option<Attempt> {
        derive::reported_attempts(&self.document).into_iter().rfind(|copied| is_same_job(attempt, copied))
    }
}

/// Returns the other origins' copies of each document, in the order of `documents`.
pub async fn load_copies(
    store: &dyn Store,
    scheduler_origins: &SchedulerOrigins,
    documents: &[Document],
) -> Result<Vec<Vec<OtherCopy>>> {
    struct Lookup<'a> {
        document_index: usize,
        origin: &'a str,
    }

    let mut lookups = BTreeMap::<JobId, Vec<Lookup>>::new();
    for (document_index, document) in documents.iter().enumerate() {
        for origin in scheduler_origins.other_origins(&document.origin, &schedulers_of(document)) {
            lookups.entry(JobId::new(origin, &document.key)).or_default().push(Lookup { document_index, origin });
        }
    }
    let mut copies = vec![Vec::new(); documents.len()];
    for (id, document) in store.documents_by_id(lookups.keys().copied().collect()).await? {
        for lookup in &lookups[&id] {
            copies[lookup.document_index].push(OtherCopy { origin: lookup.origin.into(), document: document.clone() });
        }
    }
    Ok(copies)
}

fn schedulers_of(document: &Document) -> BTreeSet<&str> {
    let submissions = document.layers.entries().iter().flat_map(|(_, layer)| layer.entries());
    submissions.map(|(key, _)| key.scheduler.as_str()).collect()
}

/// Whether two attempts from documents with the same job key belong to the same scheduler job.
///
/// Many Slurm clusters have the same name, so the scheduler id, the user and the time must all agree.
fn is_same_job(attempt: &Attempt, other: &Attempt) -> bool {
    let has_submission_times = attempt.submitted > 0 && other.submitted > 0;
    let is_same_time = if has_submission_times {
        attempt.submitted == other.submitted
    } else {
        attempt.started.is_some() && attempt.started == other.started
    };
    is_same_time
        && attempt.scheduler_id == other.scheduler_id
        && may_be_same_scheduler(&attempt.scheduler, &other.scheduler)
        && (!attempt.is_slurm() || may_be_same_user(&attempt.description.user, &other.description.user))
}

fn may_be_same_user(user: &str, other_user: &str) -> bool {
    user == other_user || user == UNKNOWN_USER || other_user == UNKNOWN_USER
}

/// Returns the mark which says that the attempt's scheduler job counts under `counted_origin`.
pub fn duplicate_mark(attempt: &Attempt, counted_origin: &str) -> Duplicate {
    Duplicate {
        scheduler_id: attempt.scheduler_id.clone(),
        submitted: attempt.submitted,
        counted_origin: counted_origin.into(),
        was_first: false,
    }
}

/// Whether the document marks the attempt's scheduler job as a duplicate.
pub fn is_marked(document: &Document, attempt: &Attempt) -> bool {
    document.duplicates.iter().any(|mark| mark.matches_attempt(attempt))
}

/// Whether the document has the attempt's scheduler job, and does not mark it as a duplicate.
pub fn has_unmarked_job(document: &Document, attempt: &Attempt) -> bool {
    derive::reported_attempts(document)
        .iter()
        .any(|stored| is_same_job(attempt, stored) && !is_marked(document, stored))
}

/// Whether the document's origin reported the attempt's scheduler job first, and has handed the job over.
pub fn is_handed_over(document: &Document, attempt: &Attempt) -> bool {
    document.duplicates.iter().any(|mark| mark.was_first && mark.matches_attempt(attempt))
}
