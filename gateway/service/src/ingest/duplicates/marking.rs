//! Compares an incoming delivery with other origins' jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_runtime::clock;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Delivery;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, Duplicate, JobId};
use gridscope_store::{IndexSnapshot, Result, Store};

use super::copies::{OtherCopy, duplicate_mark, has_unmarked_job, is_handed_over, load_copies};
use super::handover::Handover;
use super::scheduler_origins::{SchedulerOrigins, may_be_same_scheduler};

/// The changes to duplicate marks that a delivery calls for.
#[derive(Default)]
pub struct MarkChanges {
    /// The marks for the delivery's scheduler jobs that count under another origin, by document.
    pub marks: BTreeMap<JobId, Vec<Duplicate>>,
    pub handovers: Vec<Handover>,
}

/// Finds the delivery's scheduler jobs that count under another origin, and the jobs that its origin takes over.
pub async fn compare(
    store: &dyn Store,
    scheduler_origins: &SchedulerOrigins,
    delivery: &Delivery,
) -> Result<MarkChanges> {
    let (ids, documents): (Vec<JobId>, Vec<Document>) = as_documents(delivery).into_iter().unzip();
    let index = store.snapshot().await?;
    let copies_by_document = load_copies(store, scheduler_origins, &documents).await?;
    let mut ids_with_copies = Vec::new();
    for (id, copies) in ids.iter().zip(&copies_by_document) {
        if !copies.is_empty() {
            ids_with_copies.push(*id);
        }
    }
    let stored_documents = BTreeMap::from_iter(store.documents_by_id(ids_with_copies).await?);
    let handover_rule = HandoverRule { delivery, index: &index, stored_documents };

    let mut changes = MarkChanges::default();
    for ((id, document), copies) in ids.into_iter().zip(&documents).zip(copies_by_document) {
        if copies.is_empty() {
            continue;
        }
        for attempt in derive::reported_attempts(document) {
            let Some(counted_copy) = copies.iter().find(|copy| copy.counts_job_of(&attempt)) else { continue };
            changes.marks.entry(id).or_default().push(duplicate_mark(&attempt, &counted_copy.origin));
            if let Some(handover) = handover_rule.evaluate(id, &attempt, counted_copy) {
                changes.handovers.push(handover);
            }
        }
    }
    Ok(changes)
}

/// Returns the documents that the delivery's jobs would make in an empty store.
fn as_documents(delivery: &Delivery) -> BTreeMap<JobId, Document> {
    let mut documents = BTreeMap::<JobId, Document>::new();
    for job in &delivery.batch.jobs {
        let id = JobId::new(&delivery.origin, &job.key);
        documents.entry(id).or_default().add(&delivery.origin, &None, job.clone());
    }
    documents
}

/// Decides whether a delivery's origin takes a scheduler job over from the origin under which the job counts.
struct HandoverRule<'a> {
    delivery: &'a Delivery,
    index: &'a IndexSnapshot,
    /// The documents that the delivery's origin already has of the jobs with copies.
    stored_documents: BTreeMap<JobId, Document>,
}

impl HandoverRule<'_> {
    /// Returns a handover to the document `id` if the first origin's agent has returned, or if the counted copy is
    /// unfinished and no longer reported.
    fn evaluate(&self, id: JobId, attempt: &Attempt, counted_copy: &OtherCopy) -> Option<Handover> {
        if !attempt.is_last {
            return None;
        }
        let counted_attempt = counted_copy.last_attempt_of_job(attempt)?;
        let is_from_agent = self.delivery.import.is_none();
        let stored = self.stored_documents.get(&id);
        let has_first_origin_returned = is_from_agent && stored.is_some_and(|stored| is_handed_over(stored, attempt));
        // If both copies count, a handover to this document was interrupted between its two writes.
        let was_interrupted = is_from_agent && stored.is_some_and(|stored| has_unmarked_job(stored, attempt));
        // An agent will report the job's outcome later. An import helps only if it has the outcome now.
        let can_supply_outcome = is_from_agent || has_outcome(attempt);
        let is_abandoned =
            can_supply_outcome && !has_outcome(&counted_attempt) && !self.is_still_reported(&counted_attempt);
        if !(has_first_origin_returned || was_interrupted || is_abandoned) {
            return None;
        }
        let mut added_mark = duplicate_mark(&counted_attempt, &self.delivery.origin);
        added_mark.was_first = is_abandoned && !has_first_origin_returned;
        let removed_mark = duplicate_mark(attempt, &counted_copy.origin);
        Some(Handover { from: counted_copy.id(), to: id, removed_mark, added_mark })
    }

    /// Whether the attempt's origin has a current heartbeat for the attempt's scheduler.
    fn is_still_reported(&self, attempt: &Attempt) -> bool {
        self.index.schedulers.iter().any(|status| {
            status.origin == attempt.origin
                && may_be_same_scheduler(&status.heartbeat.scheduler, &attempt.scheduler)
                && status.is_current(clock::now())
        })
    }
}

fn has_outcome(attempt: &Attempt) -> bool {
    !attempt.state.is_active() && !attempt.is_lost()
}

/// Adds marks to an origin's documents. A scheduler job that is already stored in its document is not marked again.
pub async fn add_marks(store: &dyn Store, origin: &str, marks: BTreeMap<JobId, Vec<Duplicate>>) -> Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    let ids = marks.keys().copied().collect();
    let origin = origin.to_owned();
    let add_new_marks = move |id, document: &mut Document| {
        let stored_attempts = derive::reported_attempts(document);
        let mut is_changed = false;
        for mark in &marks[&id] {
            if !stored_attempts.iter().any(|attempt| mark.matches_attempt(attempt)) {
                is_changed |= document.duplicates.insert(mark.clone());
            }
        }
        document.origin.clone_from(&origin);
        is_changed
    };
    store.edit(ids, Arc::new(add_new_marks)).await?;
    Ok(())
}
