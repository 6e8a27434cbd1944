//! Joins a Slurm job that is known only by its raw id to the array task or heterogeneous component that it is.
//!
//! A job archive, or a table with no `JobID` column, reports the array task `5000_1` as `5001`, which names another
//! document. When the second of the two arrives, the facts and series under the raw id move to the array task's
//! document.
//!
//! Each import's facts stay in the import's own layer, so the import can still be withdrawn exactly. A move adds before
//! it removes, and repeating a move changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Batch;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::{JobKey, Submission, SubmissionKey, Submissions, TaskKind, UNKNOWN_USER};
use gridscope_schema::field::{Field, Row, Table};
use gridscope_schema::merge::{Merge, value};
use gridscope_schema::series::{Chunk, keys_under, time_key};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, RowScan, Store};

use super::{dirty, keys, values};

const LOOKUP_BATCH_SIZE: usize = 500;
const PAGE_SIZE: usize = 5000;
/// The values of [`SubmissionKey::submitted`] for a record that has no time at all.
const UNDATED: RangeInclusive<UnixSeconds> = -1000..=0;

type SchedulerJob = (SubmissionKey, Submission);

/// The raw ids in one batch.
#[derive(Default)]
pub struct RawIds {
    candidates: BTreeSet<Candidate>,
    /// The documents of the jobs whose source has only raw ids, by raw id. Their targets have to be looked up.
    unresolved: BTreeMap<String, JobId>,
}

/// Two documents that may hold the same job.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// The document that is named after a raw id.
    raw: JobId,
    /// The document of an array task or a component that has this raw id.
    target: JobId,
}

impl RawIds {
    pub fn from_batch(batch: &Batch, origin: &str) -> RawIds {
        let mut raw_ids = RawIds::default();
        for job in &batch.jobs {
            for (_, submission) in job.submissions.entries() {
                let Some(raw_id) = raw_id(submission) else { continue };
                let raw_key =
                    JobKey { owner: job.key.owner.clone(), task: format!("slurm:{raw_id}"), job: raw_id.into() };
                let raw = JobId::new(origin, &raw_key);
                if raw_key == job.key {
                    raw_ids.unresolved.insert(raw_id.into(), raw);
                } else {
                    raw_ids.candidates.insert(Candidate { raw, target: JobId::new(origin, &job.key) });
                }
            }
        }
        // A large job's series can arrive in later batches than the job.
        for series in &batch.archived_series {
            raw_ids.unresolved.insert(series.job.job.clone(), JobId::new(origin, &series.job));
        }
        raw_ids
    }

    /// Moves the jobs under raw ids to their targets, and returns the number of documents that jobs were moved from.
    /// Call this after the batch's jobs and series are stored.
    pub async fn join(mut self, store: &dyn Store, origin: &str) -> Result<u64> {
        self.look_up_unresolved(store, origin).await?;
        let moves = find_moves(store, self.candidates).await?;
        if moves.is_empty() {
            return Ok(0);
        }
        apply_moves(store, moves).await
    }

    /// Adds a candidate for each stored attempt that has one of the unresolved raw ids.
    async fn look_up_unresolved(&mut self, store: &dyn Store, origin: &str) -> Result<()> {
        if self.unresolved.is_empty() {
            return Ok(());
        }
        store.refresh().await?;
        let raw_ids: Vec<&str> = self.unresolved.keys().map(String::as_str).collect();
        for id_batch in raw_ids.chunks(LOOKUP_BATCH_SIZE) {
            let filter = Filter::one_of(Field::RawId, id_batch.iter().copied())
                .and(Filter::is(Field::Origin, origin))
                .and(Filter::in_table(Table::Attempts));
            let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(filter, &[], PAGE_SIZE));
            while let Some(rows) = scan.next_page().await? {
                for Row { attempt, .. } in &rows {
                    if let Some(raw_id) = &attempt.description.raw_id
                        && let Some(&raw) = self.unresolved.get(raw_id)
                        && let Some(target) = JobId::from_hex(attempt.document_id())
                    {
                        self.candidates.insert(Candidate { raw, target });
                    }
                }
            }
        }
        Ok(())
    }
}

async fn find_moves(store: &dyn Store, mut candidates: BTreeSet<Candidate>) -> Result<Vec<Move>> {
    let raw_ids = candidates.iter().map(|candidate| candidate.raw).collect();
    let raw_documents = documents_with_facts(store, raw_ids).await?;
    candidates.retain(|candidate| raw_documents.contains_key(&candidate.raw));
    let target_ids = candidates.iter().map(|candidate| candidate.target).collect();
    let target_documents = documents_with_facts(store, target_ids).await?;

    let mut moves = Vec::new();
    for candidate in candidates {
        if let Some(target) = target_documents.get(&candidate.target)
            && let Some(job_move) = Move::between(&raw_documents[&candidate.raw], target)
        {
            moves.push(job_move);
        }
    }
    Ok(moves)
}

/// Returns the documents among `ids` that have any facts.
async fn documents_with_facts(store: &dyn Store, ids: BTreeSet<JobId>) -> Result<HashMap<JobId, Document>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let mut documents = store.documents(ids.into_iter().collect()).await?;
    documents.retain(|document| !document.layers.entries().is_empty());
    Ok(documents.into_iter().map(|document| (id_of(&document), document)).collect())
}

fn id_of(document: &Document) -> JobId {
    JobId::new(&document.origin, &document.key)
}

/// Copies facts and series to their targets, and then removes the originals. Returns the number of source documents.
async fn apply_moves(store: &dyn Store, moves: Vec<Move>) -> Result<u64> {
    let mut old_series_keys = Vec::new();
    let mut targets_with_series = BTreeSet::new();
    let mut added_facts = HashMap::<JobId, Document>::new();
    let mut removed_keys = HashMap::<JobId, BTreeSet<SubmissionKey>>::new();
    for job_move in moves {
        let copied_keys = job_move.copy_series(store).await?;
        if !copied_keys.is_empty() {
            targets_with_series.insert(job_move.to.to_hex());
        }
        old_series_keys.extend(copied_keys);
        added_facts.entry(job_move.to).or_default().merge(job_move.facts);
        removed_keys.entry(job_move.from).or_default().extend(job_move.submission_keys);
    }
    let source_count = removed_keys.len() as u64;
    gridscope_store::merge_documents(store, added_facts.into_iter().collect()).await?;
    dirty::mark_jobs(store, targets_with_series).await?;
    values::delete(store, old_series_keys).await?;
    remove_submissions(store, removed_keys).await?;
    Ok(source_count)
}

/// Removes scheduler jobs from all layers of their documents. A document with nothing left is cleared.
async fn remove_submissions(store: &dyn Store, removed_keys: HashMap<JobId, BTreeSet<SubmissionKey>>) -> Result<()> {
    let ids = removed_keys.keys().copied().collect();
    let remove = move |id: JobId, document: &mut Document| {
        document.layers.retain(|_, layer| {
            layer.retain(|key, _| !removed_keys[&id].contains(key));
            !layer.entries().is_empty()
        });
        if document.layers.entries().is_empty() && document.tombstone.is_none() {
            *document = Document::default();
        }
        true
    };
    store.edit(ids, Arc::new(remove)).await?;
    Ok(())
}

/// The scheduler jobs that move from a raw id's document to the target document.
struct Move {
    from: JobId,
    to: JobId,
    /// The keys of the scheduler jobs in the document `from`.
    submission_keys: BTreeSet<SubmissionKey>,
    /// The facts of these scheduler jobs, under the target's key and ids.
    facts: Document,
}

impl Move {
    /// Returns the move of the scheduler jobs in `raw` that `target` has too, or `None` if there are none.
    fn between(raw: &Document, target: &Document) -> Option<Move> {
        let target_submissions = target.submissions();
        let target_jobs = target_submissions.entries();
        let mut submission_keys = BTreeSet::new();
        for raw_job @ (key, _) in raw.submissions().entries() {
            if target_jobs.iter().any(|target_job| is_same_job(raw_job, target_job)) {
                submission_keys.insert(key.clone());
            }
        }
        if submission_keys.is_empty() {
            return None;
        }
        let target_description = target_jobs.iter().find_map(|(_, submission)| value(&submission.description))?;

        let under_target_ids = |(key, submission): &SchedulerJob| {
            let mut submission = submission.clone();
            if let Some(description) = &mut submission.description {
                description.value.task.clone_from(&target_description.task);
                description.value.job.clone_from(&target.key.job);
                description.value.raw_id = Some(raw.key.job.clone());
            }
            (SubmissionKey { scheduler_id: target.key.job.clone(), ..key.clone() }, submission)
        };
        let mut facts = Document { origin: target.origin.clone(), key: target.key.clone(), ..Document::default() };
        for (provenance, layer) in raw.layers.entries() {
            let moving_jobs = layer.entries().iter().filter(|(key, _)| submission_keys.contains(key));
            let moved_jobs: Vec<SchedulerJob> = moving_jobs.map(under_target_ids).collect();
            if !moved_jobs.is_empty() {
                facts.layers.add(provenance.clone(), Submissions::from(moved_jobs));
            }
        }
        Some(Move { from: id_of(raw), to: id_of(target), submission_keys, facts })
    }

    /// Copies the series of the moving runs to the target document. Returns the old keys, which the caller deletes.
    async fn copy_series(&self, store: &dyn Store) -> Result<Vec<String>> {
        let mut old_keys = Vec::new();
        let submissions = self.facts.submissions();
        for (_, submission) in submissions.entries() {
            for (start, _) in submission.runs.entries() {
                old_keys.extend(self.copy_run(store, *start).await?);
            }
        }
        Ok(old_keys)
    }

    async fn copy_run(&self, store: &dyn Store, start: UnixSeconds) -> Result<Vec<String>> {
        let old_id = self.from.to_hex();
        let new_id = self.to.to_hex();
        let start_part = time_key(start);
        let chunks = values::list::<Chunk>(store, keys_under(&[keys::RUN_SAMPLES, &old_id, &start_part])).await?;
        if chunks.is_empty() {
            return Ok(Vec::new());
        }

        let mut old_keys = Vec::new();
        for (provenance, _) in self.facts.layers.entries() {
            let Some(import_id) = provenance else { continue };
            let key_range = keys_under(&[keys::IMPORTED, import_id, keys::RUN_SAMPLES, &old_id, &start_part]);
            let mut new_keys = Vec::new();
            for (key, ()) in values::list::<()>(store, key_range).await? {
                new_keys.push(keys::replace_document(&key, &old_id, &new_id));
                old_keys.push(key);
            }
            values::put_keys(store, new_keys).await?;
        }

        let mut moved_chunks = BTreeMap::new();
        for (key, chunk) in chunks {
            moved_chunks.insert(keys::replace_document(&key, &old_id, &new_id), chunk);
            old_keys.push(key);
        }
        values::merge(store, moved_chunks, Chunk::merge).await?;
        // The overview and the statistics are not copied, because they are recomputed for the target.
        old_keys.push(keys::overview(&old_id, start));
        old_keys.push(keys::run_statistics(&old_id, start));
        Ok(old_keys)
    }
}

fn raw_id(submission: &Submission) -> Option<&str> {
    let description = value(&submission.description)?;
    if description.task_kind == TaskKind::Slurm { description.raw_id.as_deref() } else { None }
}

/// Returns the job's user, unless the name is unknown, truncated, or only a numeric uid.
fn comparable_user(submission: &Submission) -> Option<&str> {
    let name = value(&submission.description)?.user.as_str();
    let is_comparable = name != UNKNOWN_USER && !name.ends_with('+') && !name.starts_with("uid ");
    is_comparable.then_some(name)
}

fn run_starts(submission: &Submission) -> BTreeSet<UnixSeconds> {
    submission.runs.entries().iter().map(|(start, _)| *start).collect()
}

/// Whether two scheduler jobs with the same raw id are the same job.
///
/// Slurm's ids wrap around, so the two must also agree on a time, unless one of them has no time.
fn is_same_job((raw_key, raw): &SchedulerJob, (target_key, target): &SchedulerJob) -> bool {
    let may_be_same_time = raw_key.submitted == target_key.submitted
        || !run_starts(raw).is_disjoint(&run_starts(target))
        || UNDATED.contains(&raw_key.submitted)
        || UNDATED.contains(&target_key.submitted);
    let may_be_same_cluster =
        raw_key.scheduler == target_key.scheduler || raw_key.scheduler.is_empty() || target_key.scheduler.is_empty();
    let may_be_same_user = match (comparable_user(raw), comparable_user(target)) {
        (Some(raw_user), Some(target_user)) => raw_user == target_user,
        _ => true,
    };
    may_be_same_time && may_be_same_cluster && may_be_same_user
}
