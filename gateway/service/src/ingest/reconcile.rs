//! Closes the jobs that left a queue while no agent was reading it. Such jobs would otherwise count as running for
//! ever.

use std::time::Duration;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::batch::{Batch, Delivery, IdIndex, QueueSnapshot};
use gridscope_schema::document::{JobId, Provenance};
use gridscope_schema::facts::{JobFacts, SubmissionKey};
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, RowScan, Store};
use strum::VariantArray;

const PAGE_SIZE: usize = 10_000;
const MAX_INDEX_WAIT: Duration = Duration::from_secs(30);

/// Marks a scheduler's unfinished jobs as lost if they were submitted before the queue snapshot and are missing from
/// it.
pub async fn reconcile(store: &dyn Store, origin: &str, snapshot: QueueSnapshot) -> Result<()> {
    let scheduler = snapshot.scheduler.as_str();
    let queued_ids: IdIndex<()> = snapshot.queued.into_iter().map(|id_range| (id_range, ())).collect();
    let is_queued = |scheduler_id: &str| queued_ids.get(scheduler_id).next().is_some();
    let has_left_queue = |key: &SubmissionKey| {
        key.scheduler == scheduler && key.submitted < snapshot.at && !is_queued(&key.scheduler_id)
    };

    // A rebuild of the index must not hold up the agent. Its next snapshot closes the jobs instead.
    let Ok(refreshed) = tokio::time::timeout(MAX_INDEX_WAIT, store.refresh()).await else { return Ok(()) };
    refreshed?;
    let index = store.snapshot().await?;
    let now = clock::now();
    let last_confirmed_at = |provenance: &Provenance, job_changed_at: Option<UnixSeconds>| {
        let status = index.schedulers.iter().find(|status| {
            status.origin == origin && status.provenance == *provenance && status.heartbeat.scheduler == scheduler
        })?;
        status.last_confirmed_at(job_changed_at, snapshot.at, now)
    };

    let first_page = PageRequest::first(unfinished_attempts(origin, scheduler), &[], PAGE_SIZE);
    let mut scan = RowScan::new(store, Scope::everything(), first_page);
    while let Some(rows) = scan.next_page().await? {
        let missing_rows = rows.iter().filter(|row| !is_queued(&row.attempt.scheduler_id));
        let ids = missing_rows.filter_map(|row| JobId::from_hex(row.attempt.document_id())).collect();
        let documents = store.documents(ids).await?;
        let jobs: Vec<JobFacts> =
            documents.iter().filter_map(|document| document.lost_facts(has_left_queue, last_confirmed_at)).collect();
        if !jobs.is_empty() {
            tracing::info!(origin, scheduler, jobs = jobs.len(), "closed what left the queue unseen");
            let batch = Batch { jobs, ..Batch::default() };
            store.ingest(Delivery { origin: origin.into(), import: None, batch }).await?;
        }
    }
    Ok(())
}

/// Matches the last attempt of each of a scheduler's unfinished jobs.
fn unfinished_attempts(origin: &str, scheduler: &str) -> Filter {
    let active_states = State::VARIANTS.iter().filter(|state| state.is_active());
    Filter::All(vec![
        Filter::is(Field::Origin, origin),
        Filter::is(Field::Scheduler, scheduler),
        Filter::one_of(Field::State, active_states.map(<&str>::from)),
        Filter::flag(Field::IsLast),
        Filter::in_table(Table::Holds).negated(),
    ])
}
