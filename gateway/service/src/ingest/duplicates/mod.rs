//! Counts a scheduler's jobs once, even if two origins report them.
//!
//! A job counts under the origin that reported it first. A later origin's copy is stored under the later origin, and is
//! marked as a duplicate. One origin's credential therefore never changes another origin's facts, and nothing is lost
//! if the first origin is withdrawn.
//!
//! If the first origin's agents stop reporting an unfinished job, the job is handed over to an origin that still
//! reports it. The job is handed back when the first origin's agent returns.
//!
//! A job's copy from an event log is a duplicate of the job's ad, even within one origin: see [`event_logs`].

mod copies;
mod event_logs;
mod handover;
mod marking;
mod resolving;
mod scheduler_origins;

use std::collections::BTreeSet;
use std::sync::Arc;

use gridscope_schema::batch::Delivery;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, RowScan, Store};
use moka::future::Cache;
use tokio::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};

use self::event_logs::{LoggedWeek, SchedulerJob};
use self::handover::Handover;
use self::scheduler_origins::SchedulerOrigins;
use crate::metadata::METADATA_TTL;

const PAGE_SIZE: usize = 2000;

/// Finds and marks the jobs that several origins report.
pub struct Duplicates {
    store: Arc<dyn Store>,
    scheduler_origins: Cache<(), Arc<SchedulerOrigins>>,
    /// Held for reading while a delivery is stored, and for writing while an origin's scheduler is registered. The
    /// origin's first comparison therefore sees all earlier deliveries.
    registration_lock: RwLock<()>,
    /// Held while a delivery that may contain duplicates is compared and stored.
    comparison_lock: Mutex<()>,
}

/// The result of comparing a delivery with other origins' jobs. It holds locks, so keep it until the delivery is
/// stored.
pub struct Comparison<'a> {
    pub duplicate_jobs: u64,
    handovers: Vec<Handover>,
    has_event_logs: bool,
    _registration_guard: RwLockReadGuard<'a, ()>,
    _comparison_guard: Option<MutexGuard<'a, ()>>,
}

impl Comparison<'_> {
    /// Applies the handovers. Call this after the delivery is stored. If the call is interrupted, the agent resends the
    /// delivery, which repeats the handovers.
    pub async fn hand_over(self, store: &dyn Store) -> Result<()> {
        handover::apply(store, self.handovers).await?;
        // The next delivery of ads looks for these jobs in the index.
        if self.has_event_logs {
            store.refresh().await?;
        }
        Ok(())
    }
}

impl Duplicates {
    pub fn new(store: Arc<dyn Store>) -> Duplicates {
        Duplicates {
            store,
            scheduler_origins: Cache::builder().time_to_live(METADATA_TTL).build(),
            registration_lock: RwLock::default(),
            comparison_lock: Mutex::default(),
        }
    }

    async fn scheduler_origins(&self) -> Result<Arc<SchedulerOrigins>> {
        let read = async { SchedulerOrigins::read(&*self.store).await.map(Arc::new) };
        Ok(self.scheduler_origins.try_get_with((), read).await?)
    }

    /// Drops the cached list of the origins that report each scheduler.
    pub async fn invalidate_cache(&self) {
        self.scheduler_origins.invalidate(&()).await;
    }

    /// Records that `origin` reports these schedulers.
    async fn register(&self, origin: &str, schedulers: &BTreeSet<&str>) -> Result<()> {
        let registered = self.scheduler_origins().await?;
        for scheduler in schedulers {
            if !registered.contains(scheduler, origin) {
                let _registration_guard = self.registration_lock.write().await;
                scheduler_origins::register(&*self.store, scheduler, origin).await?;
                self.invalidate_cache().await;
            }
        }
        Ok(())
    }

    /// Records the weeks in which the jobs from event logs were submitted.
    async fn register_weeks(&self, jobs: &[SchedulerJob<'_>]) -> Result<()> {
        let registered = self.scheduler_origins().await?;
        let mut weeks: BTreeSet<LoggedWeek> = BTreeSet::new();
        for job in jobs {
            if job.is_from_event_log() {
                weeks.insert(job.week());
            }
        }
        weeks.retain(|week| !registered.logged_weeks.contains(week));
        if weeks.is_empty() {
            return Ok(());
        }
        let _registration_guard = self.registration_lock.write().await;
        for week in &weeks {
            scheduler_origins::register_week(&*self.store, week).await?;
        }
        self.invalidate_cache().await;
        Ok(())
    }

    /// Marks the delivery's new jobs that another origin already has. Call this before the delivery is stored, so that
    /// no job counts twice even for a moment.
    pub(crate) async fn mark(&self, delivery: &Delivery) -> Result<Comparison<'_>> {
        let store = &*self.store;
        let submissions = delivery.batch.jobs.iter().flat_map(|job| job.submissions.entries());
        let schedulers: BTreeSet<&str> = submissions.map(|(key, _)| key.scheduler.as_str()).collect();
        self.register(&delivery.origin, &schedulers).await?;
        let mut jobs = event_logs::jobs_in_delivery(delivery);
        self.register_weeks(&jobs).await?;

        let registration_guard = self.registration_lock.read().await;
        let scheduler_origins = self.scheduler_origins().await?;
        jobs.retain(|job| job.is_from_event_log() || job.may_be_logged(&scheduler_origins.logged_weeks));
        let has_event_logs = jobs.iter().any(SchedulerJob::is_from_event_log);
        if jobs.is_empty() && scheduler_origins.other_origins(&delivery.origin, &schedulers).is_empty() {
            return Ok(Comparison {
                duplicate_jobs: 0,
                handovers: Vec::new(),
                has_event_logs,
                _registration_guard: registration_guard,
                _comparison_guard: None,
            });
        }

        let comparison_guard = self.comparison_lock.lock().await;
        let changes = marking::compare(store, &scheduler_origins, delivery).await?;
        if has_event_logs {
            store.refresh().await?;
        }
        let event_log_marks = event_logs::find_marks(store, &jobs).await?;
        let marked_ids: BTreeSet<JobId> = changes.marks.keys().chain(event_log_marks.keys()).copied().collect();
        let duplicate_jobs = marked_ids.len() as u64;
        marking::add_marks(store, &delivery.origin, changes.marks).await?;
        event_logs::add_marks(store, &delivery.origin, event_log_marks).await?;
        Ok(Comparison {
            duplicate_jobs,
            handovers: changes.handovers,
            has_event_logs,
            _registration_guard: registration_guard,
            _comparison_guard: Some(comparison_guard),
        })
    }

    /// Fixes the marks of these documents, so that exactly one copy of each job counts. Returns the number of documents
    /// that changed.
    pub(crate) async fn resolve(&self, documents: Vec<Document>) -> Result<usize> {
        // A restored store has the jobs from event logs, but no record of their weeks.
        let logged_jobs = event_logs::logged_jobs_in(&documents);
        self.register_weeks(&logged_jobs).await?;
        drop(logged_jobs);
        let _comparison_guard = self.comparison_lock.lock().await;
        let scheduler_origins = self.scheduler_origins().await?;
        resolving::fix_marks(&*self.store, &scheduler_origins, documents).await
    }

    /// Resolves all duplicates of an origin's jobs again. After a withdrawal, this lets the other origins' copies
    /// count.
    pub(crate) async fn recheck(&self, origin: &str) -> Result<()> {
        let store = &*self.store;
        store.refresh().await?;
        let duplicates = Filter::in_table(Table::Duplicates).and(Filter::is(Field::DuplicateOf, origin));
        let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(duplicates, &[], PAGE_SIZE));
        while let Some(rows) = scan.next_page().await? {
            let ids = rows.iter().filter_map(|row| JobId::from_hex(row.attempt.document_id())).collect();
            self.resolve(store.documents(ids).await?).await?;
        }
        store.refresh().await
    }
}
