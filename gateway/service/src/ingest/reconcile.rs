//! Closes the jobs that left a queue while nobody was looking, so that they do not run for ever.

use gridscope_runtime::clock;
use gridscope_schema::attempt::State;
use gridscope_schema::batch::{Batch, Delivery, IdIndex, QueueSnapshot};
use gridscope_schema::document::{JobId, Provenance};
use gridscope_schema::facts::SubmissionKey;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, SchedulerStatus, Store};
use strum::VariantArray;

const ROWS_AT_ONCE: usize = 10_000;

pub async fn reconcile(store: &dyn Store, origin: &str, census: QueueSnapshot) -> Result<()> {
    let queued: IdIndex<()> = census.queued.into_iter().map(|range| (range, ())).collect();
    let is_queued = |scheduler_id: &str| queued.get(scheduler_id).next().is_some();
    let is_gone = |key: &SubmissionKey| {
        key.scheduler == census.scheduler && key.submitted < census.at && !is_queued(&key.scheduler_id)
    };
    let unfinished = Filter::All(vec![
        Filter::is(Field::Origin, origin),
        Filter::is(Field::Scheduler, census.scheduler.as_str()),
        Filter::one_of(Field::State, State::VARIANTS.iter().filter(|state| state.is_active()).map(<&str>::from)),
        Filter::flag(Field::IsLast),
        Filter::in_table(Table::Holds).negated(),
    ]);
    store.refresh().await?;
    let (view, now) = (store.snapshot().await?, clock::now());
    let last_seen = |supplier: &Provenance, changed| {
        let is_theirs = |report: &&SchedulerStatus| {
            report.origin == origin && report.provenance == *supplier && report.heartbeat.scheduler == census.scheduler
        };
        view.schedulers.iter().find(is_theirs)?.last_confirmed_at(changed, census.at, now)
    };
    let mut request = PageRequest::first(unfinished, &[], ROWS_AT_ONCE);
    loop {
        let page = store.page(&Scope::everything(), request.clone()).await?;
        let missing = page.rows.iter().filter(|row| !is_queued(&row.attempt.scheduler_id));
        let documents =
            store.documents(missing.filter_map(|row| JobId::from_hex(row.attempt.document_id())).collect()).await?;
        let jobs: Vec<_> = documents.iter().filter_map(|document| document.lost_facts(is_gone, last_seen)).collect();
        if !jobs.is_empty() {
            tracing::info!(
                origin,
                scheduler = census.scheduler,
                jobs = jobs.len(),
                "closed what left the queue unseen"
            );
            store
                .ingest(Delivery { origin: origin.into(), import: None, batch: Batch { jobs, ..Batch::default() } })
                .await?;
        }
        if !page.has_more {
            return Ok(());
        }
        request.after = page.rows.last().map(|row| request.cursor(row));
    }
}
