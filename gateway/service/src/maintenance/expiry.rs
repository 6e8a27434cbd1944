//! Deletes the node samples, jobs, identities and usage records that are older than their cutoffs.

use std::collections::BTreeSet;
use std::sync::Arc;

use gridscope_schema::attempt::Attempt;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::Watermarks;
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::indexes::hourly;
use gridscope_store::query::Filter;
use gridscope_store::scope::Scope;
use gridscope_store::summaries::SummaryPass;
use gridscope_store::{Result, Store, StoreError, await_index, damage, deletion_log, group_type};

use super::retention::Cutoffs;
use super::step::{StepCursor, StepOutcome, read_documents};
use crate::gateway::Gateway;
use crate::series;

#[derive(Clone, Copy)]
enum Stage {
    NodeSamples,
    Jobs,
    Summaries,
    SharedSeries,
}

const STAGES: [Stage; 4] = [Stage::NodeSamples, Stage::Jobs, Stage::Summaries, Stage::SharedSeries];

/// Runs one step of an expiry, and returns the cursor of the next step.
pub(super) async fn step(
    gateway: &Gateway,
    cutoffs: Cutoffs,
    is_dry_run: bool,
    cursor: StepCursor,
    outcome: &mut StepOutcome,
) -> Result<Option<StepCursor>> {
    let store = gateway.store();
    if !is_dry_run {
        store.release_reserved_space().await?;
    }
    let after = match cursor.stage_in(&STAGES) {
        Stage::NodeSamples => {
            if !is_dry_run && cutoffs.identities.is_some() {
                // The saved bytes of damaged values can name people.
                damage::drop_bytes(store).await?;
            }
            if let Some(cutoff) = cutoffs.nodes {
                expire_node_samples(gateway, cutoff, is_dry_run, outcome).await?;
            }
            None
        }
        Stage::Jobs => expire_jobs(gateway, cutoffs, is_dry_run, cursor.after.clone(), outcome).await?,
        Stage::Summaries => {
            // Summaries name people too.
            if !is_dry_run && cutoffs.jobs.is_some() {
                store.refresh().await?;
                store.update_summaries(SummaryPass::RemoveOutdated).await?;
            }
            None
        }
        Stage::SharedSeries => {
            if let Some(cutoff) = cutoffs.jobs.filter(|_| !is_dry_run) {
                expire_shared_series(store, cutoff).await?;
            }
            None
        }
    };
    Ok(cursor.advance(STAGES.len(), after))
}

group_type! {
    struct FirstRun<'a> {
        metrics { start: Option<i64> = Min(RunStart) }
    }
}

/// Deletes the shared series from before `job_cutoff` and before every run that has not expired.
async fn expire_shared_series(store: &dyn Store, job_cutoff: UnixSeconds) -> Result<()> {
    await_index(store).await?;
    let kept_runs = Filter::in_table(Table::Usage).negated().and(hourly::plausible_runs());
    let first_run = FirstRun::query(kept_runs).run(store, &Scope::everything()).await?;
    let first_start = first_run.first().and_then(|first| first.start);
    series::shared::delete_before(store, first_start.map_or(job_cutoff, |start| start.min(job_cutoff))).await?;
    store.shrink().await
}

async fn expire_node_samples(
    gateway: &Gateway,
    cutoff: UnixSeconds,
    is_dry_run: bool,
    outcome: &mut StepOutcome,
) -> Result<()> {
    let store = gateway.store();
    if !is_dry_run {
        // Jobs must get their own series from the samples before the samples are deleted.
        gateway.ingest.footprints.recompute().await?;
        deletion_log::add(store, deletion_log::NODES, cutoff).await?;
    }
    let node_hours = series::retention::expire_raw_samples(store, cutoff, is_dry_run).await?;
    outcome.add_count("nodeHours", node_hours);
    store.shrink().await
}

/// Applies the cutoffs to one page of documents, and returns the position of the next page.
async fn expire_jobs(
    gateway: &Gateway,
    cutoffs: Cutoffs,
    is_dry_run: bool,
    after: Option<String>,
    outcome: &mut StepOutcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    let Some(job_cutoff) = cutoffs.jobs else { return Ok(None) };
    if after.is_none() {
        await_index(store).await?;
    }
    let mut page = read_documents(store, after, outcome).await?;
    page.documents.retain(|(_, document)| {
        document.tombstone.is_some() || is_before(last_change(&derive::attempts(document)), cutoffs.jobs)
    });
    let ongoing_tasks = ongoing_tasks(store, &page.documents, job_cutoff).await?;
    let snapshot = store.snapshot().await?;
    if !snapshot.is_complete {
        await_index(store).await?;
        return Err(StoreError::Unavailable("its index was being rebuilt: try again".into()));
    }
    let policy = ExpiryPolicy { cutoffs, ongoing_tasks, watermarks: snapshot.watermarks() };

    let mut changed_ids = Vec::new();
    let mut reduced = Vec::new();
    let mut deletes_usage = false;
    for (id, document) in &page.documents {
        let effect = policy.apply(&mut document.clone());
        let is_job = !document.is_manager();
        outcome.add_count("jobs", usize::from(is_job && effect.is_reduced));
        outcome.add_count("sparedJobs", usize::from(is_job && effect.is_spared));
        outcome.add_count("identities", effect.removed_identities);
        outcome.add_count("usage", effect.removed_usage_records);
        deletes_usage |= effect.removed_usage_records > 0;
        if effect.changes_document() {
            changed_ids.push(*id);
        }
        if effect.is_reduced {
            reduced.push((*id, document));
        }
    }
    if is_dry_run || changed_ids.is_empty() {
        return Ok(page.next);
    }

    deletion_log::add(store, deletion_log::JOBS, job_cutoff).await?;
    if deletes_usage && let Some(usage_cutoff) = cutoffs.usage {
        deletion_log::add(store, deletion_log::USAGE, usage_cutoff).await?;
    }
    let _footprints_paused = gateway.ingest.footprints.pause().await;
    // The series are deleted first, because only a job's document says which series belong to the job.
    series::deletion::delete_for_jobs(store, &reduced).await?;
    store.edit(changed_ids, Arc::new(move |_, document| policy.apply(document).changes_document())).await?;
    store.shrink().await?;
    Ok(page.next)
}

group_type! {
    struct OngoingTask<'a> {
        by { task_id: Option<&'a str> = TaskId }
    }
}

/// Returns the ids of those tasks of `documents` that have a job which is unfinished or ended at or after `cutoff`.
async fn ongoing_tasks(
    store: &dyn Store,
    documents: &[(JobId, Document)],
    cutoff: UnixSeconds,
) -> Result<BTreeSet<String>> {
    let mut task_ids = BTreeSet::new();
    for (_, document) in documents {
        for attempt in derive::attempts(document) {
            task_ids.insert(attempt.task_id().to_owned());
        }
    }
    if task_ids.is_empty() {
        return Ok(task_ids);
    }
    let rows = Filter::one_of(Field::TaskId, task_ids).and(Filter::active_since(cutoff));
    let tasks = OngoingTask::query(rows).run(store, &Scope::everything()).await?;
    Ok(tasks.iter().filter_map(|task| task.task_id).map(String::from).collect())
}

/// Whether a time is before a cutoff. The time 0 never is, because it stands for an unknown or impossible date.
fn is_before(time: UnixSeconds, cutoff: Option<UnixSeconds>) -> bool {
    time > 0 && cutoff.is_some_and(|cutoff| time < cutoff)
}

/// Returns the latest time at which any of the attempts ran or was updated, or 0 if there are no attempts.
fn last_change(attempts: &[Attempt]) -> UnixSeconds {
    let last_change_of = |attempt: &Attempt| {
        let run_end = attempt.run.map_or(0, |run| run.start.saturating_add(run.seconds));
        run_end.max(attempt.updated)
    };
    attempts.iter().map(last_change_of).max().unwrap_or(0)
}

/// Decides what expires in each document of one page.
struct ExpiryPolicy {
    cutoffs: Cutoffs,
    /// The ids of the tasks that have a job which is too young to expire.
    ongoing_tasks: BTreeSet<String>,
    watermarks: Watermarks,
}

/// What an [`ExpiryPolicy`] did to one document.
#[derive(Default)]
struct ExpiryEffect {
    /// Whether the job was reduced to its usage records.
    is_reduced: bool,
    /// Whether the job is old enough but was kept, because it is unfinished, has an impossible date, or belongs to an
    /// ongoing task.
    is_spared: bool,
    /// The number of usage records that named a person, and have been anonymised or deleted.
    removed_identities: usize,
    removed_usage_records: usize,
}

impl ExpiryEffect {
    fn changes_document(&self) -> bool {
        self.is_reduced || self.removed_identities > 0 || self.removed_usage_records > 0
    }
}

impl ExpiryPolicy {
    fn apply(&self, document: &mut Document) -> ExpiryEffect {
        let mut effect = ExpiryEffect::default();
        let attempts = derive::attempts(document);
        let changed_at = last_change(&attempts);
        if is_before(changed_at, self.cutoffs.jobs) {
            effect.is_spared = attempts.iter().any(|attempt| self.spares(attempt, changed_at));
            effect.is_reduced = !effect.is_spared;
        }
        if effect.is_reduced {
            document.reduce_to_usage(&self.watermarks);
        }
        if let Some(tombstone) = &mut document.tombstone {
            let identities_before = tombstone.named_record_count();
            let records_before = tombstone.usage_records.len();
            tombstone.usage_records.retain(|record| !is_before(record.updated, self.cutoffs.usage));
            for record in &mut tombstone.usage_records {
                if is_before(record.updated, self.cutoffs.identities) {
                    record.anonymise();
                }
            }
            effect.removed_identities = identities_before - tombstone.named_record_count();
            effect.removed_usage_records = records_before - tombstone.usage_records.len();
        }
        effect
    }

    /// Whether an attempt keeps its old job from expiring. `changed_at` is the time of the job's last change.
    fn spares(&self, attempt: &Attempt, changed_at: UnixSeconds) -> bool {
        let scheduler = (attempt.origin.clone(), attempt.scheduler.clone());
        let last_reported = self.watermarks.get(&scheduler).copied().unwrap_or(changed_at);
        // Nothing will ever finish a job whose scheduler has been silent for longer than identities are kept.
        let is_abandoned = is_before(last_reported, self.cutoffs.identities);
        let may_still_finish = attempt.is_last && attempt.state.is_active() && !is_abandoned;

        // A batch name or a job's name does not count as a task here, because people use one name for years. No job waits beyond the
        // limit on identities, because that limit is a legal one.
        let is_grouped_by_name = attempt.description.task_kind == TaskKind::Batch || attempt.task_id.is_some();
        let may_wait_for_task = !is_grouped_by_name && !is_before(changed_at, self.cutoffs.identities);
        let waits_for_task = may_wait_for_task && self.ongoing_tasks.contains(attempt.task_id());

        may_still_finish || attempt.is_implausible || waits_for_task
    }
}
