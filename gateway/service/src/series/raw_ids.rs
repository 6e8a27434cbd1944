//! Joins a Slurm job that is known by its raw id alone to the array task or component that it is.
//!
//! A job archive, or a table without `JobID`, has the task `5000_1` as `5001`, which names another document. Whichever
//! of the two arrives second moves the raw id's facts and series to the task's document. Each import's facts stay in its
//! own layer, so withdrawing it is as exact as before. A move adds before it removes, and a repeat changes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gridscope_schema::batch::Batch;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::{JobKey, Submission, SubmissionKey, Submissions, TaskKind, UNKNOWN_USER};
use gridscope_schema::field::{Field, Table};
use gridscope_schema::merge::{Merge, value};
use gridscope_schema::series::{Chunk, key, keys_under, time_key};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, Store};

use super::upkeep::Due;
use super::{list, merge, remove};

const LOOKUP_BATCH_SIZE: usize = 500;
const PAGE_SIZE: usize = 5000;

type Entry = (SubmissionKey, Submission);

/// The raw ids in one batch.
#[derive(Default)]
pub struct RawIds {
    /// The document of a raw id, and that of a task which has this raw id.
    pairs: BTreeSet<(JobId, JobId)>,
    /// The documents of the jobs whose source has only raw ids, by that id.
    unresolved: BTreeMap<String, JobId>,
}

/// The facts that leave one document for another.
struct Move {
    from: JobId,
    to: JobId,
    keys: BTreeSet<SubmissionKey>,
    /// Only the moving facts, under the task's key.
    facts: Document,
}

fn raw_id(submission: &Submission) -> Option<&str> {
    value(&submission.description).filter(|description| description.task_kind == TaskKind::Slurm)?.raw_id.as_deref()
}

fn user(submission: &Submission) -> Option<&str> {
    let name = value(&submission.description)?.user.as_str();
    // A name that is cut short, or a number in its place, cannot be compared.
    Some(name).filter(|name| *name != UNKNOWN_USER && !name.ends_with('+') && !name.starts_with("uid "))
}

/// Ids wrap, so the two must also agree on a time, or one of them must have none.
fn is_same_job((raw_key, raw): &Entry, (task_key, task): &Entry) -> bool {
    let starts = |submission: &Submission| BTreeSet::from_iter(submission.runs.entries().iter().map(|(at, _)| *at));
    let is_undated = |key: &SubmissionKey| (-1000..=0).contains(&key.submitted);
    let is_same_time = raw_key.submitted == task_key.submitted
        || !starts(raw).is_disjoint(&starts(task))
        || is_undated(raw_key)
        || is_undated(task_key);
    let clusters = [&raw_key.scheduler, &task_key.scheduler];
    is_same_time
        && (clusters[0] == clusters[1] || clusters.iter().any(|name| name.is_empty()))
        && user(raw).zip(user(task)).is_none_or(|(a, b)| a == b)
}

impl Move {
    fn find(raw: &Document, task: &Document) -> Option<Move> {
        let (raw_entries, task_entries) = (raw.submissions(), task.submissions());
        let task_entries = task_entries.entries();
        let is_the_task = |entry: &&Entry| task_entries.iter().any(|known| is_same_job(entry, known));
        let keys: BTreeSet<SubmissionKey> =
            raw_entries.entries().iter().filter(is_the_task).map(|(key, _)| key.clone()).collect();
        let task_name = task_entries.iter().find_map(|(_, known)| Some(value(&known.description)?.task.clone()))?;
        let renamed = |(key, submission): &Entry| {
            let mut submission = submission.clone();
            if let Some(description) = submission.description.as_mut().map(|description| &mut description.value) {
                description.task.clone_from(&task_name);
                description.job.clone_from(&task.key.job);
                description.raw_id = Some(raw.key.job.clone());
            }
            (SubmissionKey { scheduler_id: task.key.job.clone(), ..key.clone() }, submission)
        };
        let mut facts = Document { origin: task.origin.clone(), key: task.key.clone(), ..Document::default() };
        for (supplier, layer) in raw.layers.entries() {
            let moving = Vec::from_iter(layer.entries().iter().filter(|(key, _)| keys.contains(key)).map(renamed));
            if !moving.is_empty() {
                facts.layers.add(supplier.clone(), Submissions::from(moving));
            }
        }
        let id = |document: &Document| JobId::new(&document.origin, &document.key);
        (!keys.is_empty()).then(|| Move { from: id(raw), to: id(task), keys, facts })
    }

    /// Copies the runs' series to the task's document. Returns the keys that are then to be removed.
    async fn copy_series(&self, store: &dyn Store) -> Result<Vec<String>> {
        let (from, to) = (self.from.to_hex(), self.to.to_hex());
        let mut old_keys = Vec::new();
        let submissions = self.facts.submissions();
        for (start, _) in submissions.entries().iter().flat_map(|(_, submission)| submission.runs.entries()) {
            let start = time_key(*start);
            let chunks = list::<Chunk>(store, keys_under(&["run", &from, &start])).await?;
            if chunks.is_empty() {
                continue;
            }
            let imports = self.facts.layers.entries().iter().filter_map(|(supplier, _)| supplier.as_deref());
            for import in imports {
                let notes = list::<()>(store, keys_under(&["imported", import, "run", &from, &start])).await?;
                let moved = notes.iter().map(|(note, ())| (note.replacen(&from, &to, 1), ())).collect();
                merge(store, moved, |(), ()| {}).await?;
                old_keys.extend(notes.into_iter().map(|(note, ())| note));
            }
            old_keys.extend(chunks.iter().map(|(run, _)| run.clone()));
            old_keys.extend(["overview", "measures"].map(|kind| key(&[kind, &from, &start])));
            let moved = chunks.into_iter().map(|(run, chunk)| (run.replacen(&from, &to, 1), chunk)).collect();
            merge(store, moved, Chunk::merge).await?;
        }
        Ok(old_keys)
    }
}

impl RawIds {
    pub fn of(batch: &Batch, origin: &str) -> RawIds {
        let mut found = RawIds::default();
        for job in &batch.jobs {
            for raw_id in job.submissions.entries().iter().filter_map(|(_, submission)| raw_id(submission)) {
                let key = JobKey { owner: job.key.owner.clone(), task: format!("slurm:{raw_id}"), job: raw_id.into() };
                if key == job.key {
                    found.unresolved.insert(raw_id.into(), JobId::new(origin, &key));
                } else {
                    found.pairs.insert((JobId::new(origin, &key), JobId::new(origin, &job.key)));
                }
            }
        }
        // A large job's series can follow it in later batches.
        for run in &batch.archived_series {
            found.unresolved.insert(run.job.job.clone(), JobId::new(origin, &run.job));
        }
        found
    }

    async fn resolve(&mut self, store: &dyn Store, origin: &str) -> Result<()> {
        if !self.unresolved.is_empty() {
            store.refresh().await?;
        }
        for raw_ids in Vec::from_iter(self.unresolved.keys()).chunks(LOOKUP_BATCH_SIZE) {
            let filter = Filter::one_of(Field::RawId, raw_ids.iter().map(|id| id.as_str()))
                .and(Filter::is(Field::Origin, origin))
                .and(Filter::in_table(Table::Attempts));
            let mut request = PageRequest::first(filter, &[], PAGE_SIZE);
            loop {
                let page = store.page(&Scope::everything(), request.clone()).await?;
                for attempt in page.rows.iter().map(|row| &row.attempt) {
                    let raw = attempt.description.raw_id.as_ref().and_then(|id| self.unresolved.get(id));
                    self.pairs.extend(raw.copied().zip(JobId::from_hex(attempt.document_id())));
                }
                if !page.has_more {
                    break;
                }
                request.after = page.rows.last().map(|row| request.cursor(row));
            }
        }
        Ok(())
    }

    /// Call it once the batch's jobs and series are stored. Returns how many jobs turned out to be others.
    pub async fn join(mut self, store: &dyn Store, origin: &str) -> Result<u64> {
        self.resolve(store, origin).await?;
        let raw = documents(store, self.pairs.iter().map(|(raw, _)| *raw)).await?;
        self.pairs.retain(|(id, _)| raw.contains_key(id));
        let tasks = documents(store, self.pairs.iter().map(|(_, task)| *task)).await?;
        let moves = self.pairs.iter().filter_map(|(from, to)| Move::find(raw.get(from)?, tasks.get(to)?));
        let moves = Vec::from_iter(moves);
        if moves.is_empty() {
            return Ok(0);
        }
        let mut old_series = Vec::new();
        let mut measured = BTreeSet::new();
        let mut arriving = HashMap::<JobId, Document>::new();
        let mut leaving = HashMap::<JobId, BTreeSet<SubmissionKey>>::new();
        for one in moves {
            let old_keys = one.copy_series(store).await?;
            measured.extend((!old_keys.is_empty()).then(|| one.to.to_hex()));
            old_series.extend(old_keys);
            arriving.entry(one.to).or_default().merge(one.facts);
            leaving.entry(one.from).or_default().extend(one.keys);
        }
        let count = leaving.len() as u64;
        gridscope_store::merge_documents(store, arriving.into_iter().collect()).await?;
        merge(store, Due::of_jobs(measured, BTreeSet::new()).into_iter().collect(), Due::join).await?;
        remove(store, old_series).await?;
        let ids = leaving.keys().copied().collect();
        let take_out = move |id: JobId, document: &mut Document| {
            document.layers.retain(|_, layer| {
                layer.retain(|key, _| !leaving[&id].contains(key));
                !layer.entries().is_empty()
            });
            if document.layers.entries().is_empty() && document.tombstone.is_none() {
                *document = Document::default();
            }
            true
        };
        store.edit(ids, Arc::new(take_out)).await?;
        Ok(count)
    }
}

/// Those that hold any facts.
async fn documents(store: &dyn Store, ids: impl Iterator<Item = JobId>) -> Result<HashMap<JobId, Document>> {
    let ids = Vec::from_iter(BTreeSet::from_iter(ids));
    let found = if ids.is_empty() { Vec::new() } else { store.documents(ids).await? };
    let with_facts = found.into_iter().filter(|document| !document.layers.entries().is_empty());
    Ok(with_facts.map(|document| (JobId::new(&document.origin, &document.key), document)).collect())
}
