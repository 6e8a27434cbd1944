//! Moves the count of a scheduler job from one origin's document to another's.

use std::collections::BTreeMap;
use std::sync::Arc;

use gridscope_schema::document::{Document, Duplicate, JobId};
use gridscope_store::{Result, Store};

/// A scheduler job that counts in the document `from`, and is to count in the document `to`.
pub struct Handover {
    pub from: JobId,
    pub to: JobId,
    /// The mark to remove from `to`.
    pub removed_mark: Duplicate,
    /// The mark to add to `from`.
    pub added_mark: Duplicate,
}

pub async fn apply(store: &dyn Store, handovers: Vec<Handover>) -> Result<()> {
    if handovers.is_empty() {
        return Ok(());
    }
    let mut removed_marks = BTreeMap::<JobId, Vec<Duplicate>>::new();
    let mut added_marks = BTreeMap::<JobId, Vec<Duplicate>>::new();
    for handover in handovers {
        removed_marks.entry(handover.to).or_default().push(handover.removed_mark);
        added_marks.entry(handover.from).or_default().push(handover.added_mark);
    }

    let gaining_ids = removed_marks.keys().copied().collect();
    let remove_marks = move |id, document: &mut Document| {
        document.duplicates.retain(|mark| !removed_marks[&id].iter().any(|removed| marks_same_job(removed, mark)));
        true
    };
    store.edit(gaining_ids, Arc::new(remove_marks)).await?;

    let losing_ids = added_marks.keys().copied().collect();
    let add_marks = move |id, document: &mut Document| {
        document.duplicates.extend(added_marks[&id].iter().cloned());
        true
    };
    store.edit(losing_ids, Arc::new(add_marks)).await?;
    Ok(())
}

fn marks_same_job(mark: &Duplicate, other: &Duplicate) -> bool {
    mark.scheduler_id == other.scheduler_id && mark.submitted == other.submitted
}
