//! One scheduler's jobs count once, also when two origins report them.
//!
//! A job counts under the origin that reported it first. A later origin's copy is stored under that origin, and marked
//! as a duplicate. So a credential never changes the facts that another origin has, and nothing is lost if the first is
//! withdrawn. An unfinished job that no agent of the first origin reports any more is handed over to an origin that does
//! report it, until the first origin's agent returns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_runtime::clock;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Delivery;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, Duplicate, JobId};
use gridscope_schema::facts::UNKNOWN_USER;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::renames::Renames;
use gridscope_store::scope::Scope;
use gridscope_store::{ExportPart, RecordTable, Result, SchedulerStatus, Store, StoreError};
use tokio::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};

use crate::metadata::METADATA_TTL;

const BATCH_SIZE: usize = 2000;
/// Copies that were marked as each other's, or as a withdrawn origin's, are settled in the second pass.
const RECHECK_PASSES: usize = 2;

/// Each scheduler's name, which is empty where saved output has none, with an origin that has reported it.
struct Registry(BTreeSet<(String, String)>);

impl Registry {
    async fn read(store: &dyn Store) -> Result<Registry> {
        let stored = store.list(RecordTable::Schedulers).await?;
        let mut pairs = BTreeSet::from_iter(stored.iter().filter_map(|(key, _)| serde_json::from_str(key).ok()));
        // A restored store, or one that 0.1.0 wrote, has only the heartbeats.
        for Delivery { origin, import, batch } in store.export(ExportPart::Reports, None).await?.into_deliveries() {
            let names = batch.heartbeats.into_iter().map(|heartbeat| heartbeat.scheduler);
            pairs.extend(names.filter(|name| import.is_some() || !name.is_empty()).map(|name| (name, origin.clone())));
        }
        // An expired job stays under the id that it had before its origin was renamed.
        let renames = Renames::read(store).await?;
        let under_all_names = |(scheduler, origin): &(String, String)| {
            Vec::from_iter(renames.all_names(origin).map(|name| (scheduler.clone(), name.to_owned())))
        };
        Ok(Registry(pairs.iter().flat_map(under_all_names).collect()))
    }

    /// The origins beside `origin` that may have jobs of these schedulers.
    fn rivals(&self, origin: &str, schedulers: &BTreeSet<&str>) -> BTreeSet<&str> {
        let may_be = |name: &str| schedulers.iter().any(|own| may_be_same_scheduler(own, name));
        let pairs = self.0.iter().filter(|(name, other)| other != origin && may_be(name));
        pairs.map(|(_, other)| other.as_str()).collect()
    }
}

pub struct Duplicates {
    store: Arc<dyn Store>,
    registry: moka::future::Cache<(), Arc<Registry>>,
    /// Held for reading while a delivery is stored, so that an origin's first comparison sees all that came before.
    registering: RwLock<()>,
    /// Held while a delivery that another origin may also have is compared and stored.
    comparing: Mutex<()>,
}

/// To be kept until the delivery is stored.
pub struct Compared<'a> {
    pub duplicate_jobs: u64,
    handovers: Vec<Handover>,
    _guards: (RwLockReadGuard<'a, ()>, Option<MutexGuard<'a, ()>>),
}

/// A scheduler job that is to count in another document from now on.
struct Handover {
    from: JobId,
    to: JobId,
    /// The mark that `to` loses.
    lifted: Duplicate,
    /// The mark that `from` gets.
    added: Duplicate,
}

impl Compared<'_> {
    /// Call it once the delivery is stored. If it is cut off, the delivery's resend repeats it.
    pub async fn hand_over(self, store: &dyn Store) -> Result<()> {
        if self.handovers.is_empty() {
            return Ok(());
        }
        let mut lifted = BTreeMap::<JobId, Vec<Duplicate>>::new();
        let mut added = BTreeMap::<JobId, Vec<Duplicate>>::new();
        for handover in self.handovers {
            lifted.entry(handover.to).or_default().push(handover.lifted);
            added.entry(handover.from).or_default().push(handover.added);
        }
        let (gaining, losing) = (lifted.keys().copied().collect(), added.keys().copied().collect());
        let lift = move |id, document: &mut Document| {
            let is_same =
                |a: &Duplicate, b: &Duplicate| (&a.scheduler_id, a.submitted) == (&b.scheduler_id, b.submitted);
            document.duplicates.retain(|known| !lifted[&id].iter().any(|mark| is_same(mark, known)));
            true
        };
        store.edit(gaining, Arc::new(lift)).await?;
        let add = move |id, document: &mut Document| {
            document.duplicates.extend(added[&id].iter().cloned());
            true
        };
        store.edit(losing, Arc::new(add)).await?;
        Ok(())
    }
}

impl Duplicates {
    pub fn new(store: Arc<dyn Store>) -> Duplicates {
        let registry = moka::future::Cache::builder().time_to_live(METADATA_TTL).build();
        Duplicates { store, registry, registering: RwLock::default(), comparing: Mutex::default() }
    }

    async fn registry(&self, store: &dyn Store) -> Result<Arc<Registry>> {
        let read = async { Registry::read(store).await.map(Arc::new) };
        self.registry.try_get_with((), read).await.map_err(|error| StoreError::clone(&error))
    }

    /// Has the registry read again.
    pub async fn forget(&self) {
        self.registry.invalidate(&()).await;
    }

    async fn register(&self, store: &dyn Store, origin: &str, schedulers: &BTreeSet<&str>) -> Result<()> {
        let registry = self.registry(store).await?;
        for pair in schedulers.iter().map(|name| (name.to_string(), origin.to_owned())) {
            if !registry.0.contains(&pair) {
                let _alone = self.registering.write().await;
                let key = serde_json::json!(pair).to_string();
                store.put(RecordTable::Schedulers, &key, Some(r#"{"format":1}"#.into())).await?;
                self.registry.invalidate(&()).await;
            }
        }
        Ok(())
    }
}

fn may_be_same_scheduler(one: &str, other: &str) -> bool {
    one == other || one.is_empty() || other.is_empty()
}

/// For attempts in documents with one key. Many clusters share a name, so the id, the user and the second must agree.
pub fn is_same_job(one: &Attempt, other: &Attempt) -> bool {
    let users = [&one.description.user, &other.description.user];
    let is_same_time = match one.submitted.min(other.submitted) {
        1.. => one.submitted == other.submitted,
        _ => one.started.is_some() && one.started == other.started,
    };
    is_same_time
        && one.scheduler_id == other.scheduler_id
        && may_be_same_scheduler(&one.scheduler, &other.scheduler)
        && (!one.is_slurm() || users[0] == users[1] || users.iter().any(|user| *user == UNKNOWN_USER))
}

/// Whether `copy`, another origin's document with the same key, counts the attempt's scheduler job.
fn counts(copy: &Document, attempt: &Attempt) -> bool {
    let is_counted = |theirs: &Attempt| !copy.duplicates.iter().any(|duplicate| duplicate.matches_attempt(theirs));
    let mut expired = copy.tombstone.iter().flat_map(|remains| &remains.usage_records);
    derive::reported_attempts(copy).iter().any(|theirs| is_same_job(attempt, theirs) && is_counted(theirs))
        || expired.any(|stay| {
            attempt.submitted > 0
                && stay.submitted == attempt.submitted
                && may_be_same_scheduler(&stay.scheduler, &attempt.scheduler)
        })
}

fn schedulers_of(document: &Document) -> impl Iterator<Item = &str> {
    let submissions = document.layers.entries().iter().flat_map(|(_, layer)| layer.entries());
    submissions.map(|(key, _)| key.scheduler.as_str())
}

/// For each document, those with its key under other origins, each with the origin that its id is made from.
async fn copies(
    store: &dyn Store,
    registry: &Registry,
    documents: &[Document],
) -> Result<Vec<Vec<(String, Document)>>> {
    let mut wanted = BTreeMap::<JobId, Vec<(usize, &str)>>::new();
    for (place, document) in documents.iter().enumerate() {
        for rival in registry.rivals(&document.origin, &schedulers_of(document).collect()) {
            wanted.entry(JobId::new(rival, &document.key)).or_default().push((place, rival));
        }
    }
    let mut copies = vec![Vec::new(); documents.len()];
    for (id, copy) in store.documents_by_id(wanted.keys().copied().collect()).await? {
        for (place, rival) in &wanted[&id] {
            copies[*place].push((rival.to_string(), copy.clone()));
        }
    }
    Ok(copies)
}

fn mark(attempt: &Attempt, of: &str) -> Duplicate {
    let scheduler_id = attempt.scheduler_id.clone();
    Duplicate { scheduler_id, submitted: attempt.submitted, counted_origin: of.into(), was_first: false }
}

/// The last attempt that a document has of the same scheduler job.
fn last_of_job(document: &Document, attempt: &Attempt) -> Option<Attempt> {
    derive::reported_attempts(document).into_iter().rfind(|other| is_same_job(attempt, other))
}

fn has_outcome(attempt: &Attempt) -> bool {
    !attempt.state.is_active() && !attempt.is_lost()
}

impl Duplicates {
    /// Marks the delivery's new jobs that another origin has. The marks come first, so no job ever counts twice.
    pub(crate) async fn mark(&self, Delivery { origin, import, batch }: &Delivery) -> Result<Compared<'_>> {
        let store = &*self.store;
        let submissions = batch.jobs.iter().flat_map(|job| job.submissions.entries());
        let names = BTreeSet::from_iter(submissions.map(|(key, _)| key.scheduler.as_str()));
        self.register(store, origin, &names).await?;
        let storing = self.registering.read().await;
        let registry = self.registry(store).await?;
        if registry.rivals(origin, &names).is_empty() {
            return Ok(Compared { duplicate_jobs: 0, handovers: Vec::new(), _guards: (storing, None) });
        }
        let comparing = self.comparing.lock().await;
        let mut incoming = BTreeMap::<JobId, Document>::new();
        for job in &batch.jobs {
            incoming.entry(JobId::new(origin, &job.key)).or_default().add(origin, &None, job.clone());
        }
        let (ids, incoming): (Vec<JobId>, Vec<Document>) = incoming.into_iter().unzip();
        let mut marks = BTreeMap::<JobId, Vec<Duplicate>>::new();
        let mut handovers = Vec::new();
        let view = store.snapshot().await?;
        let is_reported = |attempt: &Attempt| {
            let is_about = |report: &&SchedulerStatus| {
                report.origin == attempt.origin
                    && may_be_same_scheduler(&report.heartbeat.scheduler, &attempt.scheduler)
            };
            view.schedulers.iter().filter(is_about).any(|report| report.is_current(clock::now()))
        };
        let copies = copies(store, &registry, &incoming).await?;
        let with_copies = ids.iter().zip(&copies).filter(|(_, copies)| !copies.is_empty()).map(|(id, _)| *id);
        let stored = BTreeMap::from_iter(store.documents_by_id(with_copies.collect()).await?);
        for ((id, document), copies) in ids.into_iter().zip(&incoming).zip(copies) {
            if copies.is_empty() {
                continue;
            }
            for attempt in derive::reported_attempts(document) {
                let Some((rival, copy)) = copies.iter().find(|(_, copy)| counts(copy, &attempt)) else { continue };
                marks.entry(id).or_default().push(mark(&attempt, rival));
                let Some(theirs) = last_of_job(copy, &attempt).filter(|_| attempt.is_last) else { continue };
                let mut own_marks = stored.get(&id).into_iter().flat_map(|own| &own.duplicates);
                let has_returned =
                    import.is_none() && own_marks.any(|own| own.was_first && own.matches_attempt(&attempt));
                let knows_more = import.is_none() || has_outcome(&attempt);
                if has_returned || (knows_more && !has_outcome(&theirs) && !is_reported(&theirs)) {
                    let added = Duplicate { was_first: !has_returned, ..mark(&theirs, origin) };
                    let from = JobId::new(rival, &copy.key);
                    handovers.push(Handover { from, to: id, lifted: mark(&attempt, rival), added });
                }
            }
        }
        let (duplicate_jobs, ids, origin) = (marks.len() as u64, Vec::from_iter(marks.keys().copied()), origin.clone());
        let add_marks = move |id, document: &mut Document| {
            let (known, before) = (derive::reported_attempts(document), document.duplicates.len());
            let new = marks[&id].iter().filter(|mark| !known.iter().any(|attempt| mark.matches_attempt(attempt)));
            document.duplicates.extend(new.cloned());
            document.origin.clone_from(&origin);
            document.duplicates.len() > before
        };
        if !ids.is_empty() {
            store.edit(ids, Arc::new(add_marks)).await?;
        }
        Ok(Compared { duplicate_jobs, handovers, _guards: (storing, Some(comparing)) })
    }

    /// Makes exactly one copy of each of these jobs count. Returns how many documents that changed.
    pub(crate) async fn resolve(&self, mut documents: Vec<Document>) -> Result<usize> {
        let store = &*self.store;
        let _alone = self.comparing.lock().await;
        let (registry, clocks) = (self.registry(store).await?, store.snapshot().await?.watermarks());
        // Of two copies that both count, an agent's stays before an import's, and the one that is heard from last.
        let rank = |document: &Document, attempt: &Attempt| {
            let has_agent = document.layers.entries().iter().any(|(supplier, _)| supplier.is_none());
            let heard = clocks.get(&(document.origin.clone(), attempt.scheduler.clone())).copied();
            (document.layers.entries().is_empty(), has_agent, heard, document.origin.clone())
        };
        let mut changed = BTreeSet::new();
        for _ in 0..RECHECK_PASSES {
            let mut marks = BTreeMap::<JobId, BTreeSet<Duplicate>>::new();
            for (document, copies) in documents.iter().zip(copies(store, &registry, &documents).await?) {
                if copies.is_empty() && document.duplicates.is_empty() {
                    continue;
                }
                let mut due = BTreeSet::new();
                for attempt in derive::reported_attempts(document) {
                    let is_marked = document.duplicates.iter().any(|duplicate| duplicate.matches_attempt(&attempt));
                    let prevails = |copy: &Document| is_marked || rank(copy, &attempt) > rank(document, &attempt);
                    let first = copies.iter().find(|(_, copy)| counts(copy, &attempt) && prevails(copy));
                    let was_first =
                        document.duplicates.iter().any(|known| known.matches_attempt(&attempt) && known.was_first);
                    due.extend(first.map(|(rival, _)| Duplicate { was_first, ..mark(&attempt, rival) }));
                }
                if due != document.duplicates && !document.layers.entries().is_empty() {
                    marks.insert(JobId::new(&document.origin, &document.key), due);
                }
            }
            let ids = Vec::from_iter(marks.keys().copied());
            if ids.is_empty() {
                break;
            }
            let set_marks = move |id, document: &mut Document| {
                document.duplicates.clone_from(&marks[&id]);
                true
            };
            store.edit(ids.clone(), Arc::new(set_marks)).await?;
            changed.extend(ids.iter().copied());
            documents = store.documents(ids).await?;
        }
        Ok(changed.len())
    }

    /// After jobs of `origin` were withdrawn, lets other origins' copies of them count.
    pub(crate) async fn recheck(&self, origin: &str) -> Result<()> {
        let store = &*self.store;
        store.refresh().await?;
        let rows = Filter::in_table(Table::Duplicates).and(Filter::is(Field::DuplicateOf, origin));
        let mut request = PageRequest::first(rows, &[], BATCH_SIZE);
        loop {
            let page = store.page(&Scope::everything(), request.clone()).await?;
            let ids = page.rows.iter().filter_map(|row| JobId::from_hex(row.attempt.document_id())).collect();
            self.resolve(store.documents(ids).await?).await?;
            if !page.has_more {
                return store.refresh().await;
            }
            request.after = page.rows.last().map(|row| request.cursor(row));
        }
    }
}
