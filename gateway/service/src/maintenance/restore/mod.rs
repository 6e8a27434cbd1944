//! Merges the lines of an export into the store.
//!
//! Data that was deleted on purpose, in either the export or the store, ends up deleted. All other data is kept.

mod parse;
mod records;
mod state;

use std::collections::BTreeMap;

use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::JobKey;
use gridscope_store::renames::Renames;
use gridscope_store::{Result, Store, merge_documents};

use self::parse::ParsedLines;
use self::state::{RestoreState, WithdrawnSources};
use super::step::{StepCursor, StepOutcome, count_jobs};
use super::withdrawals::DataSource;
use super::{pending_erasures, rename};
use crate::erased::ErasedPeople;
use crate::gateway::Gateway;
use crate::{remarks, series};

const STAGE_COUNT: usize = 1;

/// Restores some lines of an export, and returns the cursor for the lines that follow.
///
/// The cursor carries the [`RestoreState`]. The caller decides when the restore is complete.
pub(super) async fn step(
    gateway: &Gateway,
    lines: &str,
    first_line: u64,
    with_tokens: bool,
    cursor: StepCursor,
    outcome: &mut StepOutcome,
) -> Result<Option<StepCursor>> {
    gateway.ingest.check_not_simulated()?;
    let store = gateway.store();
    let mut state: RestoreState =
        cursor.after.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let mut parsed = ParsedLines::parse(lines, first_line, &mut outcome.problems);

    records::restore_deletion_log(gateway, parsed.deletion_log, &mut state, outcome).await?;
    // The counts `erasures` and `renames` tell the command to repeat those operations after the restore.
    let has_pending_erasures = pending_erasures::is_marked(store).await?;
    outcome.add_count("erasures", usize::from(has_pending_erasures));
    let erased = ErasedPeople::read(store).await?;
    records::restore_records(store, parsed.records, &erased, with_tokens, &mut state, outcome).await?;
    let has_renames = !Renames::read(store).await?.is_empty();
    outcome.add_count("renames", usize::from(has_renames));

    let withdrawn = state.withdrawn_sources(store).await?;
    for delivery in parsed.reports {
        restore_reports(store, delivery, &withdrawn).await?;
    }
    remove_withdrawn_jobs(&mut parsed.documents, &withdrawn, outcome);
    restore_jobs(gateway, parsed.documents, outcome).await?;

    let is_withdrawn_import = |id: &str| withdrawn.contains(&DataSource::Import(id.into()));
    series::restoring::remove_withdrawn(store, &mut parsed.series, is_withdrawn_import, &mut state.withdrawn_runs)
        .await?;
    let series_count = series::restoring::restore(store, parsed.series).await?;
    outcome.add_count("series", series_count);

    if !parsed.remarks.is_empty() {
        store.refresh().await?;
    }
    for job_remarks in parsed.remarks {
        let is_restored = remarks::restore(store, &erased, job_remarks).await?;
        outcome.add_count("series", usize::from(is_restored));
    }
    Ok(cursor.advance(STAGE_COUNT, serde_json::to_string(&state).ok()))
}

/// Restores a source's heartbeats, its capacity samples, and the match analyses of schedulers that have none yet.
async fn restore_reports(store: &dyn Store, delivery: Delivery, withdrawn: &WithdrawnSources) -> Result<()> {
    let Delivery { origin, import, batch: exported } = delivery;
    let mut batch = Batch { capacity: exported.capacity, ..Batch::default() };
    let source = DataSource::new(&origin, import.as_ref().map(|import| import.id.as_str()));
    if withdrawn.contains(&source) {
        // Withdrawing an origin keeps its agents' capacity samples. Withdrawing an import keeps nothing.
        if import.is_some() {
            return Ok(());
        }
    } else {
        batch.heartbeats = exported.heartbeats;
        for analysis in exported.queue_analyses {
            if store.match_classes(&origin, &analysis.scheduler).await?.is_empty() {
                batch.queue_analyses.push(analysis);
            }
        }
    }
    store.ingest(Delivery { origin, import, batch }).await?;
    Ok(())
}

/// Removes the withdrawn sources' facts from the exported documents, and drops the documents that this leaves empty.
fn remove_withdrawn_jobs(
    exported: &mut Vec<(JobId, Document)>,
    withdrawn: &WithdrawnSources,
    outcome: &mut StepOutcome,
) {
    exported.retain_mut(|(_, document)| {
        let was_job = document.counts_as_job();
        let is_changed = withdrawn.remove_from(document);
        outcome.add_count("withdrawnJobsLeftOut", usize::from(was_job && !document.counts_as_job()));
        let is_emptied = is_changed && document.origin.is_empty();
        !is_emptied
    });
}

async fn restore_jobs(
    gateway: &Gateway,
    mut exported: Vec<(JobId, Document)>,
    outcome: &mut StepOutcome,
) -> Result<()> {
    if exported.is_empty() {
        return Ok(());
    }
    let store = gateway.store();
    outcome.add_count("jobs", count_jobs(&exported));
    let erased = ErasedPeople::read(store).await?;
    let watermarks = store.snapshot().await?.watermarks();
    let renames = Renames::read(store).await?;
    for (id, document) in &mut exported {
        // A tombstone has lost its job's key, so a later rename cannot move it. It has to get the right id now.
        let key = (!renames.is_empty() && !document.layers.entries().is_empty()).then(|| document.key.clone());
        if erased.erase_from(document, &watermarks)
            && let Some(key) = key
        {
            *id = tombstone_id(store, &renames, &document.origin, &key).await?;
            *document = rename::renamed(document, &renames);
        }
    }

    // A job that has expired or been erased in the export is removed from this store too. The merge reduces the job's
    // document, but the job's series have to be deleted here.
    let mut refused_through = BTreeMap::new();
    for (id, document) in &exported {
        if let Some(tombstone) = &document.tombstone {
            refused_through.insert(*id, tombstone.refused_through);
        }
    }
    let stored = store.documents(refused_through.keys().copied().collect()).await?;
    let mut removed = Vec::new();
    for document in &stored {
        let id = JobId::new(&document.origin, &document.key);
        if derive::attempts(document).last().is_some_and(|last| refused_through.get(&id) >= Some(&last.submitted)) {
            removed.push((id, document));
        }
    }
    outcome.add_count("removedJobs", removed.iter().filter(|(_, document)| document.counts_as_job()).count());

    let _footprints_paused = gateway.ingest.footprints.pause().await;
    series::deletion::delete_for_jobs(store, &removed).await?;
    let receipt = merge_documents(store, exported).await?;
    outcome.add_count("newJobs", receipt.new_jobs as usize);
    Ok(())
}

/// Returns the id under which the store has a job's tombstone, which is made from the name that the origin had at the
/// erasure. If the store has no tombstone, returns the id that is made from the origin's current name.
async fn tombstone_id(store: &dyn Store, renames: &Renames, origin: &str, key: &JobKey) -> Result<JobId> {
    let ids = renames.all_names(origin).map(|name| JobId::new(name, key)).collect();
    let stored = store.documents_by_id(ids).await?;
    let with_tombstone = stored.into_iter().find(|(_, document)| document.tombstone.is_some());
    Ok(with_tombstone.map_or_else(|| JobId::new(renames.current(origin), key), |(id, _)| id))
}
