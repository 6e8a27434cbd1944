//! Fixes the duplicate marks of stored documents, after a withdrawal or a rename and for `gridscope check`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::document::{Document, Duplicate, JobId};
use gridscope_schema::time::Watermarks;
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::{Result, Store};

use super::copies::{OtherCopy, duplicate_mark, is_handed_over, is_marked, load_copies};
use super::event_logs;
use super::scheduler_origins::SchedulerOrigins;

/// The first pass can unmark several copies of a job at once: copies that were marked as duplicates of each other, or
/// of a withdrawn origin's job. The second pass chooses one of these copies.
const MAX_PASSES: usize = 2;

/// Decides between two copies that both count. The copy with the greater rank keeps counting. Fields compare in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    is_expired: bool,
    is_from_agent: bool,
    last_reported_at: Option<UnixSeconds>,
    origin: &'a str,
}

impl<'a> Rank<'a> {
    fn of(document: &'a Document, attempt: &Attempt, watermarks: &Watermarks) -> Rank<'a> {
        let layers = document.layers.entries();
        Rank {
            is_expired: layers.is_empty(),
            is_from_agent: layers.iter().any(|(provenance, _)| provenance.is_none()),
            last_reported_at: watermarks.get(&(document.origin.clone(), attempt.scheduler.clone())).copied(),
            origin: &document.origin,
        }
    }
}

/// Sets the documents' marks so that exactly one copy of each job counts. Returns the number of documents that changed.
pub async fn fix_marks(
    store: &dyn Store,
    scheduler_origins: &SchedulerOrigins,
    mut documents: Vec<Document>,
) -> Result<usize> {
    let watermarks = store.snapshot().await?.watermarks();
    let mut changed_ids = BTreeSet::new();
    for _ in 0..MAX_PASSES {
        let copies_by_document = load_copies(store, scheduler_origins, &documents).await?;
        let logged_jobs = event_logs::logged_jobs_in(&documents);
        let mut event_log_marks = event_logs::find_marks(store, &logged_jobs).await?;
        drop(logged_jobs);
        let mut new_marks = BTreeMap::<JobId, BTreeSet<Duplicate>>::new();
        for (document, copies) in documents.iter().zip(copies_by_document) {
            let id = JobId::new(&document.origin, &document.key);
            let own_event_log_marks = event_log_marks.remove(&id).unwrap_or_default();
            if copies.is_empty() && document.duplicates.is_empty() && own_event_log_marks.is_empty() {
                continue;
            }
            let mut marks = correct_marks(document, &copies, &watermarks);
            marks.extend(own_event_log_marks);
            if marks != document.duplicates && !document.layers.entries().is_empty() {
                new_marks.insert(id, marks);
            }
        }
        if new_marks.is_empty() {
            break;
        }

        let ids: Vec<JobId> = new_marks.keys().copied().collect();
        let set_marks = move |id, document: &mut Document| {
            document.duplicates.clone_from(&new_marks[&id]);
            true
        };
        store.edit(ids.clone(), Arc::new(set_marks)).await?;
        changed_ids.extend(ids.iter().copied());
        documents = store.documents(ids).await?;
    }
    Ok(changed_ids.len())
}

/// Returns the marks that a document should have.
///
/// A marked job stays marked while any other copy counts. An unmarked job is marked only if a copy of greater rank
/// counts.
fn correct_marks(document: &Document, copies: &[OtherCopy], watermarks: &Watermarks) -> BTreeSet<Duplicate> {
    let mut marks = BTreeSet::new();
    for attempt in derive::reported_attempts(document) {
        let is_already_marked = is_marked(document, &attempt);
        let has_greater_rank = |copy: &OtherCopy| {
            Rank::of(&copy.document, &attempt, watermarks) > Rank::of(document, &attempt, watermarks)
        };
        let counted_copy =
            copies.iter().find(|copy| copy.counts_job_of(&attempt) && (is_already_marked || has_greater_rank(copy)));
        if let Some(copy) = counted_copy {
            let was_first = is_handed_over(document, &attempt);
            marks.insert(Duplicate { was_first, ..duplicate_mark(&attempt, &copy.origin) });
        }
    }
    marks
}
