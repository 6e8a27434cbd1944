//! Splits the records in a Slurm document into jobs.
//!
//! One Slurm record cannot show whether it is a requeue of an earlier record with the same id, or another job after
//! the ids have wrapped around. All records with one id therefore share a document, and are split into jobs here,
//! where they can be compared.

mod record;
mod truncated_runs;

use std::collections::HashSet;

use self::record::{ID_REUSE_SECONDS, Record};
use crate::document::Document;
use crate::facts::{Exit, HostAllocation, Placement, Role, Run, StopCause, Submission, Submissions};
use crate::ids::digest;
use crate::merge::{Merge, value, value_mut};
use crate::{UnixSeconds, hostlist};

/// How far a compute element's clock may be ahead of Slurm's clock.
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;

/// One of the jobs in a document.
pub struct Job {
    pub id: String,
    /// The job's records, oldest first.
    pub records: Vec<Record>,
}

/// The records of one job, oldest first: the first record and its requeues. A chain is never empty.
type RequeueChain = Vec<Record>;

/// Splits `submissions`, which are the merged layers of `document`, into jobs.
pub fn split_into_jobs(document: &Document, submissions: &Submissions) -> Vec<Job> {
    let mut records = Vec::new();
    let mut siblings = Vec::new();
    let mut compute_element_records = Vec::new();
    for (key, submission) in submissions.entries() {
        if submission.description.is_none() {
            continue;
        }
        let record = Record { key: key.clone(), submission: submission.clone() };
        if record.is_from_compute_element() {
            compute_element_records.push(record);
        } else if record.sibling_suffix().is_some() {
            siblings.push(record);
        } else {
            records.push(record);
        }
    }
    if !siblings.is_empty() {
        remove_runs_of_siblings(&mut records, &siblings);
    }
    let mut records = merge_copies(records);
    for record in &mut records {
        complete_requests(&mut record.submission);
        prefer_reported_logs(&mut record.submission);
    }
    let mut chains = chain_requeues(records);
    for record in compute_element_records {
        add_compute_element_record(&mut chains, record);
    }

    let mut jobs = chains_as_jobs(document, chains);
    add_siblings_as_jobs(&mut jobs, document, siblings);
    jobs
}

/// The facts by which a run is recognised in another file.
#[derive(PartialEq, Eq, Hash)]
struct RunSignature {
    start: UnixSeconds,
    /// The outer `None` is a run without usage, and the inner `None` a run that has not ended.
    wall_seconds: Option<Option<i64>>,
    placement: Option<Placement>,
    ending: Option<(Option<Exit>, Option<StopCause>)>,
}

impl RunSignature {
    fn new(start: UnixSeconds, run: &Run) -> Self {
        RunSignature {
            start,
            wall_seconds: value(&run.usage).map(|usage| usage.wall_seconds),
            placement: value(&run.placement).cloned(),
            ending: value(&run.outcome).map(|outcome| (outcome.exit, outcome.stop_cause.clone())),
        }
    }
}

/// Removes each run that a sibling has too, and then drops the records that have lost all their runs. See
/// [`Record::sibling_suffix`] for what a sibling is.
///
/// A row that is a sibling in one file can be the first row with its id in another file. Such a row must count only
/// once, as the sibling.
fn remove_runs_of_siblings(records: &mut Vec<Record>, siblings: &[Record]) {
    let sibling_runs = siblings.iter().flat_map(|sibling| sibling.submission.runs.entries());
    let signatures: HashSet<RunSignature> = sibling_runs.map(|(start, run)| RunSignature::new(*start, run)).collect();
    records.retain_mut(|record| {
        let runs = &mut record.submission.runs;
        let never_ran = runs.is_empty();
        runs.retain(|start, run| !signatures.contains(&RunSignature::new(*start, run)));
        never_ran || !runs.is_empty()
    });
}

/// Merges the copies of each record that different sources gave different keys. The most complete key is kept.
fn merge_copies(mut copies: Vec<Record>) -> Vec<Record> {
    copies.sort_by_key(|copy| {
        (!copy.has_submission_time(), copy.date().is_none(), copy.key.scheduler.is_empty(), copy.date())
    });
    let mut records: Vec<Record> = Vec::new();
    for mut copy in copies {
        truncated_runs::join_pieces(&mut copy.submission);
        match records.iter_mut().rfind(|record| record.is_same_record(&copy)) {
            Some(record) => {
                record.submission.merge(copy.submission);
                truncated_runs::join_pieces(&mut record.submission);
            }
            None => records.push(copy),
        }
    }
    records
}

/// Adds to each run's request what only the controller reports. Slurm's accounting may not count GPUs at all.
fn complete_requests(submission: &mut Submission) {
    let Some(description) = value(&submission.description) else { return };
    let job_request = description.request;
    for run in submission.runs.values_mut() {
        let Some(request) = value_mut(&mut run.request) else { continue };
        let allocations = value(&run.host_allocations).into_iter().flatten();
        let allocated_gpus = allocations.map(total_gpus).fold(0, usize::saturating_add);
        let gpu_counts = [request.gpus, u32::try_from(allocated_gpus).ok(), job_request.gpus];
        request.gpus = gpu_counts.into_iter().flatten().find(|gpus| *gpus > 0).or(request.gpus);
        request.memory_per = request.memory_per.or(job_request.memory_per);
    }
}

/// Replaces the description's output files, which may be a guess, with those that any record has from Slurm itself.
fn prefer_reported_logs(submission: &mut Submission) {
    if let Some(logs) = value(&submission.reported_logs)
        && let Some(description) = value_mut(&mut submission.description)
    {
        description.logs.clone_from(logs);
    }
}

/// Returns the number of GPUs on all hosts of `allocation`.
fn total_gpus(allocation: &HostAllocation) -> usize {
    if allocation.gpus.is_empty() {
        return 0;
    }
    let host_count = hostlist::expand(&allocation.hosts).map_or(0, |hosts| hosts.len());
    allocation.gpus.len().saturating_mul(host_count)
}

/// Groups the records into one chain for each job.
fn chain_requeues(mut records: Vec<Record>) -> Vec<RequeueChain> {
    records.sort_by_key(|record| (record.date(), record.key.submitted.unsigned_abs()));
    let mut chains: Vec<RequeueChain> = Vec::new();
    for record in records {
        let latest_chain_of_owner = chains.iter_mut().rfind(|chain| chain[0].may_have_same_owner(&record));
        match latest_chain_of_owner {
            Some(chain) if chain[chain.len() - 1].is_requeued_as(&record) => chain.push(record),
            _ => chains.push(vec![record]),
        }
    }
    chains
}

/// Marks the Slurm job that a compute element submitted as a pilot, and gives the job its VO and grid identity. If no
/// Slurm job matches, the compute element's record becomes a job of its own.
///
/// Only a job of the same account matches, as anyone can write any Slurm id into an ad.
fn add_compute_element_record(chains: &mut Vec<RequeueChain>, grid_record: Record) {
    let earliest_date = grid_record.key.submitted.saturating_sub(MAX_CLOCK_SKEW_SECONDS);
    let possible_dates = earliest_date..earliest_date.saturating_add(ID_REUSE_SECONDS);
    let matching_chain = chains.iter_mut().find(|chain| {
        let first = &chain[0];
        first.user() == grid_record.user()
            && !first.is_from_compute_element()
            && first.date().is_some_and(|date| possible_dates.contains(&date))
    });
    let Some((chain, grid_description)) = matching_chain.zip(grid_record.description()) else {
        chains.push(vec![grid_record]);
        return;
    };
    for record in chain {
        if let Some(description) = value_mut(&mut record.submission.description) {
            description.role = Role::Pilot;
            description.vo.clone_from(&grid_description.vo);
            description.subject.clone_from(&grid_description.subject);
            description.token_subject.clone_from(&grid_description.token_subject);
        }
    }
}

/// Gives each chain its job id. The chains of one task are numbered in order, so that their ids differ.
fn chains_as_jobs(document: &Document, chains: Vec<RequeueChain>) -> Vec<Job> {
    let mut jobs = Vec::new();
    let mut earlier_task_ids = Vec::new();
    for records in chains {
        let task_id = task_id(document, &records[0]);
        let number_in_task = earlier_task_ids.iter().filter(|earlier_id| **earlier_id == task_id).count();
        earlier_task_ids.push(task_id);
        jobs.push(Job { id: job_id(document, task_id, &number_in_task.to_string()), records });
    }
    jobs
}

/// Adds a job for each distinct sibling, under the plain Slurm id.
fn add_siblings_as_jobs(jobs: &mut Vec<Job>, document: &Document, siblings: Vec<Record>) {
    let mut added_ids = HashSet::new();
    for mut sibling in siblings {
        let id = job_id(document, task_id(document, &sibling), sibling.sibling_suffix().unwrap_or_default());
        sibling.key.scheduler_id.clone_from(&document.key.job);
        // One sibling has two keys if it is in files with and without the time of submission.
        if added_ids.insert(id.clone()) {
            jobs.push(Job { id, records: vec![sibling] });
        }
    }
}

/// Returns the id of the task of the job whose first record is `first`.
fn task_id(document: &Document, first: &Record) -> u64 {
    let reuse_period = (first.date().unwrap_or(0) / ID_REUSE_SECONDS).to_string();
    digest(&[&document.origin, &document.key.task, first.user().unwrap_or(""), &first.key.scheduler, &reuse_period])
}

/// Returns the id of a job. `discriminator` tells apart the jobs of one task that have the same Slurm id.
fn job_id(document: &Document, task_id: u64, discriminator: &str) -> String {
    let job_digest = digest(&[&task_id.to_string(), &document.key.job, discriminator]);
    format!("{task_id:016x}{job_digest:016x}")
}
