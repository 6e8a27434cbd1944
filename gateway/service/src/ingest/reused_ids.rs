//! Separates HTCondor tasks that have had the same cluster id, as happens after a schedd's spool is wiped.
//!
//! The key of a DAG or a cluster is its cluster id, and no single ad shows that the id was used before. The proof is
//! two submissions of the root job, `ID.0`. Each of these submissions starts a *generation* of the task, and a job
//! belongs to the latest generation that had started when the job was submitted.
//!
//! The first generation is not marked, and keeps its ids. The jobs of a later generation get its start time as
//! [`Submission::generation`], from which `derive` makes another task id. A later start outranks an earlier start, so
//! the order in which generations arrive does not matter.
//!
//! Generations are counted within one task key. A job's copy from an event log has a task key of its own kind, so its
//! slightly later time of submission starts no generation of the ad's task.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::document::JobId;
use gridscope_schema::facts::{JobFacts, JobKey, Submission, SubmissionKey, Submissions};
use gridscope_schema::field::{Field, Row};
use gridscope_schema::merge::{Version, Versioned, value};
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Receipt, Result, RowScan, Store, group_type};

const PAGE_SIZE: usize = 2000;
/// The stand-in for the start of a generation that has expired.
const EXPIRED_START: UnixSeconds = 0;

/// The first half of the ids of a task's documents. All generations of a task share this prefix.
type TaskKey = String;

/// The known generations of a task that has jobs in a delivery.
#[derive(Default)]
struct Task {
    scheduler: String,
    /// The scheduler id `ID.0`.
    root_job: String,
    /// The root job's submission times in the delivery.
    new_starts: BTreeSet<UnixSeconds>,
    /// The root job's submission times in the store. Loaded only if the cluster id may have been reused.
    stored_starts: BTreeSet<UnixSeconds>,
    /// The task ids under which the stored generations are indexed.
    stored_task_ids: BTreeSet<String>,
}

impl Task {
    fn all_starts(&self) -> BTreeSet<UnixSeconds> {
        &self.new_starts | &self.stored_starts
    }

    fn has_new_generation(&self) -> bool {
        !self.new_starts.is_subset(&self.stored_starts)
    }

    /// Whether the root job has several submission times, or is stored under another task id than `task_key`.
    fn may_have_reused_id(&self, task_key: &str, stored_root_jobs: &[RootJobGroup]) -> bool {
        let mut starts = self.new_starts.clone();
        for group in stored_root_jobs {
            starts.extend([group.first_submitted, group.last_submitted].into_iter().flatten());
        }
        starts.len() > 1 || stored_root_jobs.iter().any(|group| group.task_id != task_key)
    }
}

group_type! {
    /// The stored rows of a root job under one task id.
    struct RootJobGroup<'a> {
        by { scheduler: &'a str = Scheduler, scheduler_id: &'a str = SchedulerId, task_id: &'a str = TaskId }
        metrics { first_submitted: Option<i64> = Min(Submitted), last_submitted: Option<i64> = Max(Submitted) }
    }
}

fn task_key_of_document(document_id: &str) -> TaskKey {
    document_id.chars().take(16).collect()
}

fn task_key_of_job(origin: &str, job: &JobKey) -> TaskKey {
    task_key_of_document(&JobId::new(origin, job).to_hex())
}

/// Stores a delivery, and marks each of its jobs that belongs to a later generation. If the delivery reveals a new
/// generation, the stored jobs of that generation are marked too.
pub async fn ingest(store: &dyn Store, mut delivery: Delivery) -> Result<Receipt> {
    let origin = delivery.origin.clone();
    let mut tasks = tasks_in(&delivery);
    if let Err(error) = load_stored_starts(store, &origin, &mut tasks).await {
        // Ingest must not depend on the index.
        tracing::warn!(%error, origin, "cannot check whether cluster ids have been used before");
    }
    tasks.retain(|_, task| task.all_starts().len() > 1);
    if tasks.is_empty() {
        return store.ingest(delivery).await;
    }
    for job in &mut delivery.batch.jobs {
        if let Some(task) = tasks.get(&task_key_of_job(&origin, &job.key)) {
            for (key, facts) in generation_facts(&job.submissions, &task.all_starts()) {
                job.submissions.add(key, facts);
            }
        }
    }

    tasks.retain(|_, task| task.has_new_generation());
    if tasks.is_empty() {
        return store.ingest(delivery).await;
    }
    // The stored jobs are marked first. If the marking is interrupted, the resent delivery still has a new generation.
    mark_stored_jobs(store, &origin, &tasks).await?;
    let receipt = store.ingest(delivery).await?;
    // The next delivery must find the new generation.
    store.refresh().await?;
    Ok(receipt)
}

/// Returns the HTCondor tasks that have jobs in the delivery.
fn tasks_in(delivery: &Delivery) -> BTreeMap<TaskKey, Task> {
    let mut tasks = BTreeMap::new();
    for job in &delivery.batch.jobs {
        for (key, submission) in job.submissions.entries().iter().filter(|(key, _)| key.submitted > 0) {
            let Some(cluster) = value(&submission.description).and_then(|description| description.root_cluster) else {
                continue;
            };
            let task = tasks.entry(task_key_of_job(&delivery.origin, &job.key)).or_insert_with(|| Task {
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

/// Fills in the stored generations of the tasks whose cluster ids may have been reused.
async fn load_stored_starts(store: &dyn Store, origin: &str, tasks: &mut BTreeMap<TaskKey, Task>) -> Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    let suspects = find_suspect_root_jobs(store, origin, tasks).await?;
    if suspects.is_empty() {
        return Ok(());
    }
    let filter = Filter::is(Field::Origin, origin).and(Filter::one_of(Field::SchedulerId, suspects));
    let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(filter, &[], PAGE_SIZE));
    while let Some(rows) = scan.next_page().await? {
        for Row { attempt, .. } in rows {
            let task_key = task_key_of_document(attempt.document_id());
            let Some(task) = tasks.get_mut(&task_key) else { continue };
            if attempt.scheduler_id != task.root_job || attempt.submitted <= 0 {
                continue;
            }
            task.stored_starts.insert(attempt.submitted);
            task.stored_task_ids.insert(attempt.task_id().into());
            // A later generation must stay a later generation after the first has expired.
            let is_later_generation = attempt.job_id_prefix() != task_key;
            if is_later_generation {
                task.stored_starts.insert(EXPIRED_START);
            }
        }
    }
    Ok(())
}

/// Returns the scheduler ids of the root jobs that may have been submitted more than once. This takes one aggregation,
/// so the usual delivery reads no rows.
async fn find_suspect_root_jobs(
    store: &dyn Store,
    origin: &str,
    tasks: &BTreeMap<TaskKey, Task>,
) -> Result<BTreeSet<String>> {
    let root_jobs = Filter::one_of(Field::SchedulerId, tasks.values().map(|task| task.root_job.as_str()));
    let query = RootJobGroup::query(Filter::is(Field::Origin, origin).and(root_jobs));
    let groups = query.run(store, &Scope::everything()).await?;
    let mut groups_by_job: BTreeMap<(&str, &str), Vec<RootJobGroup>> = BTreeMap::new();
    for group in groups.iter() {
        groups_by_job.entry((group.scheduler, group.scheduler_id)).or_default().push(group);
    }

    let mut suspects = BTreeSet::new();
    for (task_key, task) in tasks {
        if let Some(stored_root_jobs) = groups_by_job.get(&(task.scheduler.as_str(), task.root_job.as_str()))
            && task.may_have_reused_id(task_key, stored_root_jobs)
        {
            suspects.insert(task.root_job.clone());
        }
    }
    Ok(suspects)
}

/// Marks the stored jobs of these tasks with their generations.
async fn mark_stored_jobs(store: &dyn Store, origin: &str, tasks: &BTreeMap<TaskKey, Task>) -> Result<()> {
    store.refresh().await?;
    let document_ids = stored_document_ids(store, tasks).await?;
    for ids in document_ids.chunks(PAGE_SIZE) {
        let mut jobs = Vec::new();
        for document in store.documents(ids.to_vec()).await? {
            let Some(task) = tasks.get(&task_key_of_job(origin, &document.key)) else { continue };
            let submissions = generation_facts(&document.submissions(), &task.all_starts());
            if !submissions.is_empty() {
                jobs.push(JobFacts { key: document.key, submissions: submissions.into() });
            }
        }
        if !jobs.is_empty() {
            let batch = Batch { jobs, ..Batch::default() };
            store.ingest(Delivery { origin: origin.into(), import: None, batch }).await?;
        }
    }
    Ok(())
}

/// Returns the ids of the documents in all generations of these tasks.
async fn stored_document_ids(store: &dyn Store, tasks: &BTreeMap<TaskKey, Task>) -> Result<Vec<JobId>> {
    let task_ids = tasks.iter().flat_map(|(task_key, task)| task.stored_task_ids.iter().chain([task_key]));
    let filter = Filter::one_of(Field::TaskId, task_ids.cloned());
    let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(filter, &[], PAGE_SIZE));
    let mut document_ids = BTreeSet::new();
    while let Some(rows) = scan.next_page().await? {
        document_ids.extend(rows.iter().filter_map(|row| JobId::from_hex(row.attempt.document_id())));
    }
    Ok(document_ids.into_iter().collect())
}

/// Returns the facts that assign submissions to their generations. The first generation's submissions need none.
fn generation_facts(submissions: &Submissions, starts: &BTreeSet<UnixSeconds>) -> Vec<(SubmissionKey, Submission)> {
    let mut facts = Vec::new();
    for (key, _) in submissions.entries() {
        if let Some(start) = later_generation_start(starts, key.submitted) {
            let version = Version { progress: vec![start], ..Version::default() };
            let generation = Some(Versioned { version, value: start });
            facts.push((key.clone(), Submission { generation, ..Submission::default() }));
        }
    }
    facts
}

/// Returns the start of the generation of a job that was submitted at `submitted`, or `None` for the first generation.
fn later_generation_start(starts: &BTreeSet<UnixSeconds>, submitted: UnixSeconds) -> Option<UnixSeconds> {
    starts.range(..=submitted).skip(1).last().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_belongs_to_the_latest_generation_that_had_started() {
        let starts = BTreeSet::from([100, 200, 300]);
        assert_eq!(later_generation_start(&starts, 50), None);
        assert_eq!(later_generation_start(&starts, 199), None);
        assert_eq!(later_generation_start(&starts, 200), Some(200));
        assert_eq!(later_generation_start(&starts, 350), Some(300));
    }
}
