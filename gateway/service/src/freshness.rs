//! How old and how complete the data behind a response is.

use std::collections::BTreeMap;

use gridscope_schema::UnixSeconds;

use crate::query::QueryContext;

pub struct Freshness {
    pub is_complete: bool,
    pub is_simulated: bool,
    pub jobs_expired_before: Option<UnixSeconds>,
    pub usage_expired_before: Option<UnixSeconds>,
    pub damaged_records: usize,
    /// Sorted by origin and scheduler.
    pub schedulers: Vec<SchedulerFreshness>,
}

pub struct SchedulerFreshness {
    pub origin: String,
    pub scheduler: String,
    pub last_reported: Option<UnixSeconds>,
    pub lag_seconds: Option<i64>,
    /// False if only imports have supplied the scheduler's jobs.
    pub has_agent: bool,
    pub is_stale: bool,
    /// Empty unless the caller administers the origin.
    pub problems: Vec<String>,
    /// The number of damaged records that the agent has skipped.
    pub skipped: u64,
}

impl Freshness {
    pub async fn of(context: &QueryContext) -> Freshness {
        let identity = &context.identity;
        let statuses = if identity.may_read() { &context.snapshot.schedulers[..] } else { &[] };
        let mut schedulers = BTreeMap::new();
        for status in statuses {
            let origin = status.origin.as_str();
            let name = status.heartbeat.scheduler.as_str();
            let last_reported = context.last_reported(origin, name);
            let scheduler = schedulers.entry((origin, name)).or_insert_with(|| SchedulerFreshness {
                origin: origin.into(),
                scheduler: name.into(),
                last_reported,
                lag_seconds: last_reported.map(|at| context.now.saturating_sub(at).max(0)),
                has_agent: false,
                is_stale: true,
                problems: Vec::new(),
                skipped: 0,
            });
            scheduler.has_agent |= status.provenance.is_none();
            scheduler.is_stale &= !status.is_current(context.now);
            scheduler.skipped += status.heartbeat.skipped;
            if identity.may_see_origin(origin, &[]) {
                scheduler.problems.extend_from_slice(&status.heartbeat.problems);
            }
        }
        let warnings = context.warnings().await.unwrap_or_default();
        for duplicates in
            warnings.duplicates.iter().filter(|duplicates| identity.may_see_origin(&duplicates.origin, &[]))
        {
            if let Some(scheduler) = schedulers.get_mut(&(duplicates.origin.as_str(), duplicates.scheduler.as_str())) {
                scheduler.problems.push(duplicates.message());
            }
        }
        Freshness {
            is_complete: context.is_complete(),
            is_simulated: context.is_simulated(),
            jobs_expired_before: context.deletions.jobs_expired_before,
            usage_expired_before: context.deletions.usage_expired_before,
            damaged_records: warnings.damaged_records,
            schedulers: schedulers.into_values().collect(),
        }
    }
}
