//! How long each kind of record is kept, and the pass that lets them expire.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gridscope_runtime::clock;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::Field;
use gridscope_schema::time::Watermarks;
use gridscope_schema::tombstone::UsageRecord;
use gridscope_schema::{UnixSeconds, derive};
use gridscope_store::query::{Aggregation, Filter};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, Store, await_index, deletion_log};
use serde::{Deserialize, Serialize};

use super::{Cursor, Operation, Outcome};
use crate::gateway::Gateway;
use crate::series;

pub const STAGES: usize = 2;
const DAY: i64 = 86_400;
/// No 18 months are shorter.
const EIGHTEEN_MONTHS_DAYS: u32 = 546;
const FIRST_PAUSE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(600);

/// The `[retention]` settings. What has no limit is kept for ever.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// As `identity_days = 545`, which is within 18 months, unless that is set lower.
    preset: Option<Preset>,
    /// After this many days, nodes' raw readings go. Jobs' own series stay.
    node_days: Option<NonZeroU32>,
    /// After this many days a job goes, with its holds, series, tags and notes. Its usage stays.
    job_days: Option<NonZeroU32>,
    /// After this many days a job goes, and its usage stays without the account and the subjects.
    identity_days: Option<NonZeroU32>,
    /// After this many days a job goes with its usage.
    usage_days: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Preset {
    #[serde(rename = "identities-18-months")]
    Identities,
}

/// What ended before these times goes. Each of the last three takes with it what the one before it would.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutoffs {
    pub nodes: Option<UnixSeconds>,
    pub jobs: Option<UnixSeconds>,
    pub identities: Option<UnixSeconds>,
    pub usage: Option<UnixSeconds>,
}

impl Retention {
    pub fn cutoffs(&self) -> Cutoffs {
        self.cutoffs_at(clock::now())
    }

    fn cutoffs_at(&self, now: UnixSeconds) -> Cutoffs {
        let ago = |days: Option<NonZeroU32>| days.map(|days| now - i64::from(days.get()) * DAY);
        // The pass comes once a day, so it works a day ahead.
        let preset = self.preset.and_then(|Preset::Identities| NonZeroU32::new(EIGHTEEN_MONTHS_DAYS - 1));
        let usage = ago(self.usage_days);
        let identities = ago(self.identity_days).max(ago(preset)).max(usage);
        Cutoffs { nodes: ago(self.node_days), jobs: ago(self.job_days).max(identities), identities, usage }
    }
}

fn is_before(at: UnixSeconds, cutoff: Option<UnixSeconds>) -> bool {
    // 0 is a date that is unknown, or cannot be right.
    at > 0 && cutoff.is_some_and(|cutoff| at < cutoff)
}

fn last_change(attempts: &[Attempt]) -> UnixSeconds {
    let end =
        |attempt: &Attempt| attempt.run.map_or(0, |run| run.start.saturating_add(run.seconds)).max(attempt.updated);
    attempts.iter().map(end).max().unwrap_or(0)
}

#[derive(Default, PartialEq)]
struct Expired {
    is_reduced: bool,
    /// It is old enough, but unfinished, oddly dated, or part of a task that goes on.
    is_spared: bool,
    names: usize,
    stays: usize,
}

impl Cutoffs {
    /// `lasting` are the ids of the tasks that have a job which is not old enough.
    fn apply(&self, document: &mut Document, lasting: &BTreeSet<String>, clocks: &Watermarks) -> Expired {
        let (attempts, mut expired) = (derive::attempts(document), Expired::default());
        let changed = last_change(&attempts);
        if is_before(changed, self.jobs) {
            let is_needed = |attempt: &Attempt| {
                // People use one batch name for years, and a limit on identities is the law's.
                let waits = attempt.description.task_kind != TaskKind::Batch && !is_before(changed, self.identities);
                // Nothing will ever finish a job whose scheduler has been silent for that long.
                let heard = clocks.get(&(attempt.origin.clone(), attempt.scheduler.clone())).map_or(changed, |at| *at);
                (attempt.is_last && attempt.state.is_active() && !is_before(heard, self.identities))
                    || attempt.is_implausible
                    || (waits && lasting.contains(attempt.task_id()))
            };
            expired.is_spared = attempts.iter().any(is_needed);
            expired.is_reduced = !expired.is_spared;
        }
        if expired.is_reduced {
            document.reduce_to_usage(clocks);
        }
        if let Some(remains) = &mut document.tombstone {
            let (names, stays) = (remains.named_record_count(), remains.usage_records.len());
            remains.usage_records.retain(|stay| !is_before(stay.updated, self.usage));
            remains
                .usage_records
                .iter_mut()
                .filter(|stay| is_before(stay.updated, self.identities))
                .for_each(UsageRecord::anonymise);
            (expired.names, expired.stays) =
                (names - remains.named_record_count(), stays - remains.usage_records.len());
        }
        expired
    }
}

impl Expired {
    fn is_change(&self) -> bool {
        self.is_reduced || self.names + self.stays > 0
    }
}

async fn lasting_tasks(store: &dyn Store, old: &[(JobId, Document)], cutoff: UnixSeconds) -> Result<BTreeSet<String>> {
    let attempts = old.iter().flat_map(|(_, document)| derive::attempts(document));
    let tasks = BTreeSet::from_iter(attempts.map(|attempt| attempt.task_id().to_owned()));
    if tasks.is_empty() {
        return Ok(tasks);
    }
    let rows = Filter::one_of(Field::TaskId, tasks).and(Filter::active_since(cutoff));
    let found = store.aggregate(&Scope::everything(), Aggregation::new(rows, &[Field::TaskId], &[])).await?;
    Ok(found.iter().filter_map(|bucket| bucket.text(0).map(String::from)).collect())
}

pub async fn step(
    gateway: &Gateway,
    cutoffs: Cutoffs,
    is_dry_run: bool,
    stage: usize,
    after: Option<String>,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let store = gateway.store();
    if stage == 0 {
        let Some(cutoff) = cutoffs.nodes else { return Ok(None) };
        if !is_dry_run {
            // Jobs take their part of the readings first.
            gateway.ingest.footprints.recompute().await?;
            deletion_log::add(store, deletion_log::NODES, cutoff).await?;
        }
        outcome.count("nodeHours", series::upkeep::expire(store, cutoff, is_dry_run).await?);
        return store.shrink().await.map(|()| None);
    }
    let Some(cutoff) = cutoffs.jobs else { return Ok(None) };
    if after.is_none() {
        await_index(store).await?;
    }
    let mut page = outcome.documents(store, after).await?;
    page.documents
        .retain(|(_, it)| it.tombstone.is_some() || is_before(last_change(&derive::attempts(it)), Some(cutoff)));
    let lasting = lasting_tasks(store, &page.documents, cutoff).await?;
    let view = store.snapshot().await?;
    if !view.is_complete {
        await_index(store).await?;
        return Err(gridscope_store::StoreError::Unavailable("its index was being rebuilt: try again".into()));
    }
    let (mut changed, mut reduced, clocks) = (Vec::new(), Vec::new(), view.watermarks());
    for (id, document) in &page.documents {
        let expired = cutoffs.apply(&mut document.clone(), &lasting, &clocks);
        outcome.count("jobs", (expired.is_reduced && !document.is_manager()).into());
        outcome.count("sparedJobs", (expired.is_spared && !document.is_manager()).into());
        outcome.count("identities", expired.names);
        outcome.count("usage", expired.stays);
        changed.extend(expired.is_change().then_some(*id));
        reduced.extend(expired.is_reduced.then_some((*id, document)));
    }
    if !is_dry_run && !changed.is_empty() {
        deletion_log::add(store, deletion_log::JOBS, cutoff).await?;
        if let Some(cutoff) = cutoffs.usage.filter(|_| outcome.counts["usage"] > 0) {
            deletion_log::add(store, deletion_log::USAGE, cutoff).await?;
        }
        // The series go first, as only the job says which they are.
        let _no_footprints_meanwhile = gateway.ingest.footprints.pause().await;
        series::forgetting::of_jobs(store, &reduced).await?;
        store
            .edit(changed, Arc::new(move |_, document| cutoffs.apply(document, &lasting, &clocks).is_change()))
            .await?;
        store.shrink().await?;
    }
    Ok(page.next)
}

async fn expire(gateway: &Gateway, cutoffs: Cutoffs) -> Result<Outcome> {
    let (mut all, mut cursor) = (Outcome::default(), Some(Cursor::default()));
    while let Some(from) = cursor {
        let began = Instant::now();
        let step = super::operate(gateway, Operation::Expire { cutoffs, is_dry_run: false }, from).await?;
        step.counts.iter().for_each(|(name, count)| all.count(name, *count as usize));
        step.problems.iter().for_each(|problem| tracing::error!(problem, "a job cannot expire"));
        cursor = step.next;
        // It takes at most half of a core.
        tokio::time::sleep(began.elapsed()).await;
    }
    Ok(all)
}

/// A clock that is ahead would delete too much. So a pass takes the time to be at most that of the pass before plus
/// twice the time since, and the first takes it to be at most a day after the last heartbeat of an agent.
async fn expire_by_trusted_clock(
    gateway: &Gateway,
    retention: &Retention,
    last_pass: &mut Option<(UnixSeconds, Instant)>,
) -> Result<Outcome> {
    let now = clock::now();
    let trusted = match *last_pass {
        Some((then, instant)) => now.min(then + 2 * instant.elapsed().as_secs() as i64),
        None => {
            let view = await_index(gateway.store()).await?;
            let of_agents = view.schedulers.iter().filter(|report| report.provenance.is_none());
            let heard = of_agents.filter_map(|report| report.as_of(now)).max();
            heard.map_or(now, |heard| now.min(heard + DAY))
        }
    };
    *last_pass = Some((trusted, Instant::now()));
    expire(gateway, retention.cutoffs_at(trusted)).await
}

/// Lets records expire soon after the start, and then once a day. It never returns.
pub async fn retain(gateway: &Gateway, retention: &Retention) {
    let mut due = tokio::time::Instant::now() + FIRST_PAUSE;
    let mut last_pass = None;
    while retention.cutoffs() != Cutoffs::default() {
        tokio::time::sleep_until(due).await;
        match expire_by_trusted_clock(gateway, retention, &mut last_pass).await {
            Ok(Outcome { counts, .. }) => {
                tracing::info!(?counts, "old records have expired");
                due = tokio::time::Instant::now().max(due + Duration::from_secs(DAY as u64));
            }
            Err(error) => {
                tracing::warn!(%error, "old records cannot expire; trying again in ten minutes");
                due = tokio::time::Instant::now() + RETRY_PAUSE;
            }
        }
    }
    std::future::pending().await
}
