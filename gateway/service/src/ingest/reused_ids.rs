//! Keeps apart HTCondor tasks that have had the same cluster id, as after a schedd's spool was wiped.
//!
//! A DAG or a cluster is keyed by that id, and no single ad shows that it was used before. The proof is two
//! submissions of the job `ID.0`. Each starts a *generation* of the task, and a job belongs to the latest one that
//! had started when it was submitted. The first generation is unmarked and keeps its ids. The jobs of a later one get
//! its start as [`Submission::generation`], from which `derive` makes another task id. A later start outranks an
//! earlier one, so the order in which the generations arrive does not matter.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::document::JobId;
use gridscope_schema::facts::{JobFacts, Submission, SubmissionKey};
use gridscope_schema::field::{Field, Row};
use gridscope_schema::merge::{FieldGroup, Version, Versioned, value};
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Receipt, Result, Store};

const PAGE_ROWS: usize = 2000;
/// Stands for the start of a generation that is no longer stored.
const EXPIRED_START: UnixSeconds = 0;

/// The first half of the ids of a task's documents, which all its generations share.
type TaskKey = String;

/// A task that a delivery has jobs of.
#[derive(Default)]
struct Task {
    scheduler: String,
    /// `ID.0`.
    root_job: String,
    /// When that job was submitted, as far as the delivery shows.
    new_starts: BTreeSet<UnixSeconds>,
    stored_starts: BTreeSet<UnixSeconds>,
    /// The ids under which the stored generations are indexed.
    task_ids: BTreeSet<String>,
}

impl Task {
    fn starts(&self) -> BTreeSet<UnixSeconds> {
        &self.new_starts | &self.stored_starts
    }
}

fn task_key(document_id: &str) -> TaskKey {
    document_id.chars().take(16).collect()
}

fn task_key_of(origin: &str, job: &JobFacts) -> TaskKey {
    task_key(&JobId::new(origin, &job.key).to_hex())
}

/// Stores a delivery, with each job marked that is of a later generation, and marks the stored jobs that it shows to be.
pub async fn ingest(store: &dyn Store, mut delivery: Delivery) -> Result<Receipt> {
    let origin = delivery.origin.clone();
    let mut tasks = tasks_in(&delivery);
    if let Err(error) = add_stored_starts(store, &origin, &mut tasks).await {
        // Ingest must not depend on the index.
        tracing::warn!(%error, origin, "cannot check whether cluster ids have been used before");
    }
    tasks.retain(|_, task| task.starts().len() > 1);
    if tasks.is_empty() {
        return store.ingest(delivery).await;
    }
    for job in &mut delivery.batch.jobs {
        if let Some(task) = tasks.get(&task_key_of(&origin, job)) {
            let marks = marks(job.submissions.entries(), &task.starts());
            for (key, mark) in marks {
                job.submissions.add(key, mark);
            }
        }
    }
    // Before the delivery, so that its resend finds the new start again if this is cut short.
    tasks.retain(|_, task| !task.new_starts.is_subset(&task.stored_starts));
    if !tasks.is_empty() {
        mark_stored_jobs(store, &origin, &tasks).await?;
    }
    let receipt = store.ingest(delivery).await?;
    if !tasks.is_empty() {
        // The next delivery must find the new generation.
        store.refresh().await?;
    }
    Ok(receipt)
}

fn tasks_in(delivery: &Delivery) -> BTreeMap<TaskKey, Task> {
    let mut tasks = BTreeMap::new();
    for job in &delivery.batch.jobs {
        for (key, submission) in job.submissions.entries().iter().filter(|(key, _)| key.submitted > 0) {
            let Some(cluster) = value(&submission.description).and_then(|description| description.root_cluster) else {
                continue;
            };
            let task = tasks.entry(task_key_of(&delivery.origin, job)).or_insert_with(|| Task {
                scheduler: key.scheduler.clone(),
                root_job: format!("{cluster}.0"),
                ..Task::default()
            });
            if key.scheduler_id == task.root_job {
                task.new_starts.insert(key.submitted);
            }
        }
    }
    tasks
}

/// Reads rows only for the ids that have had more than one submission, which one aggregation finds.
async fn add_stored_starts(store: &dyn Store, origin: &str, tasks: &mut BTreeMap<TaskKey, Task>) -> Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    let of_origin = || Filter::is(Field::Origin, origin);
    let root_jobs = Filter::one_of(Field::SchedulerId, tasks.values().map(|task| task.root_job.as_str()));
    let metrics = [Metric::Min(Field::Submitted), Metric::Max(Field::Submitted)];
    let key = [Field::Scheduler, Field::SchedulerId, Field::TaskId];
    let buckets =
        store.aggregate(&Scope::everything(), Aggregation::new(of_origin().and(root_jobs), &key, &metrics)).await?;
    let mut stored: BTreeMap<_, Vec<&Bucket>> = BTreeMap::new();
    for bucket in &buckets {
        stored.entry([0, 1].map(|part| bucket.text(part).unwrap_or_default())).or_default().push(bucket);
    }
    let may_be_reused = |(key, task): &(&TaskKey, &Task)| {
        let Some(buckets) = stored.get(&[task.scheduler.as_str(), task.root_job.as_str()]) else { return false };
        let mut starts = task.new_starts.clone();
        starts.extend(buckets.iter().flat_map(|bucket| &bucket.metrics).flatten().map(|at| *at as UnixSeconds));
        starts.len() > 1 || buckets.iter().any(|bucket| bucket.text(2) != Some(key))
    };
    let suspects: BTreeSet<String> =
        tasks.iter().filter(may_be_reused).map(|(_, task)| task.root_job.clone()).collect();
    if suspects.is_empty() {
        return Ok(());
    }
    let mut request = PageRequest::first(of_origin().and(Filter::one_of(Field::SchedulerId, suspects)), &[], PAGE_ROWS);
    while let Some(rows) = next_page(store, &mut request).await? {
        for Row { attempt, .. } in rows {
            let key = task_key(attempt.document_id());
            let task = tasks.get_mut(&key);
            if let Some(task) = task.filter(|task| task.root_job == attempt.scheduler_id && attempt.submitted > 0) {
                task.stored_starts.insert(attempt.submitted);
                task.task_ids.insert(attempt.task_id().into());
                // A generation stays a later one after the first has expired.
                task.stored_starts.extend((attempt.task_id() != key).then_some(EXPIRED_START));
            }
        }
    }
    Ok(())
}

async fn mark_stored_jobs(store: &dyn Store, origin: &str, tasks: &BTreeMap<TaskKey, Task>) -> Result<()> {
    store.refresh().await?;
    let task_ids = tasks.iter().flat_map(|(key, task)| task.task_ids.iter().chain([key]));
    let mut request = PageRequest::first(Filter::one_of(Field::TaskId, task_ids.cloned()), &[], PAGE_ROWS);
    let mut document_ids = BTreeSet::new();
    while let Some(rows) = next_page(store, &mut request).await? {
        document_ids.extend(rows.iter().filter_map(|row| JobId::from_hex(row.attempt.document_id())));
    }
    for ids in Vec::from_iter(document_ids).chunks(PAGE_ROWS) {
        let mut jobs = Vec::new();
        for document in store.documents(ids.to_vec()).await? {
            let mut job = JobFacts { key: document.key.clone(), submissions: Default::default() };
            let Some(task) = tasks.get(&task_key_of(origin, &job)) else { continue };
            job.submissions = marks(document.submissions().entries(), &task.starts()).into();
            if !job.submissions.entries().is_empty() {
                jobs.push(job);
            }
        }
        if !jobs.is_empty() {
            store
                .ingest(Delivery { origin: origin.into(), import: None, batch: Batch { jobs, ..Batch::default() } })
                .await?;
        }
    }
    Ok(())
}

/// The facts that put those submissions in their generations which are not of the first.
fn marks(
    submissions: &[(SubmissionKey, Submission)],
    starts: &BTreeSet<UnixSeconds>,
) -> Vec<(SubmissionKey, Submission)> {
    let generation = |submitted: UnixSeconds| -> FieldGroup<UnixSeconds> {
        let start = *starts.range(..=submitted).skip(1).last()?;
        Some(Versioned { version: Version { progress: vec![start], ..Version::default() }, value: start })
    };
    let mark = |(key, _): &(SubmissionKey, Submission)| {
        Some((key.clone(), Submission { generation: Some(generation(key.submitted)?), ..Submission::default() }))
    };
    submissions.iter().filter_map(mark).collect()
}

/// `None` after the last page.
async fn next_page(store: &dyn Store, request: &mut PageRequest) -> Result<Option<Vec<Row>>> {
    let rows = store.page(&Scope::everything(), request.clone()).await?.rows;
    let Some(last) = rows.last() else { return Ok(None) };
    request.after = Some(request.cursor(last));
    Ok(Some(rows))
}
