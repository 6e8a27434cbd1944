//! Derives a job's attempts and rows from its document. Derivation is a pure function, so a store can always be
//! indexed again.

mod crab;
mod grouping;
mod holds;
mod htcondor;
mod slurm;
mod submission;
mod timeline;

pub use self::grouping::{is_snakemake_run_name, is_task_name, recognise_workflow};
use self::submission::DescribedSubmission;
use crate::attempt::Attempt;
use crate::document::{Document, Duplicate, JobId};
use crate::facts::{Role, Submission, Submissions, TaskKind};
use crate::field::{Row, Table};
use crate::merge::value;
use crate::time::Watermarks;
use crate::tombstone::UsageRecord;

/// The version of the derivation. Raise it when the same document would give different rows. Indexes of another
/// version are rebuilt.
pub const VERSION: u32 = 6;

/// Returns an upper bound on the number of attempts and holds that `submission` gives.
pub fn max_rows(submission: &Submission) -> usize {
    let run_count = submission.runs.entries().len();
    let usages = submission.runs.values().filter_map(|run| value(&run.usage));
    let counted_executions = usages.map(|usage| usage.earlier_runs.executions).max().unwrap_or(0) as usize;
    let estimated_count = counted_executions.min(run_count * timeline::MAX_ESTIMATED_ATTEMPTS as usize);
    1 + run_count + estimated_count + submission.holds.entries().len()
}

/// Returns the attempts of the document's job, oldest first.
///
/// A manager has attempts too, with [`Role::Manager`]. Attempts that count under another origin get
/// [`Role::Forwarded`].
pub fn attempts(document: &Document) -> Vec<Attempt> {
    let mut attempts = reported_attempts(document);
    for attempt in &mut attempts {
        if document.duplicates.iter().any(|duplicate| duplicate.matches_attempt(attempt)) {
            attempt.description.role = Role::Forwarded;
        }
    }
    attempts
}

/// Returns the same attempts as [`attempts`], but leaves the role of duplicates as it was reported.
pub fn reported_attempts(document: &Document) -> Vec<Attempt> {
    let submissions = document.submissions();
    let document_id = JobId::new(&document.origin, &document.key);
    let described: Vec<DescribedSubmission> = submissions
        .entries()
        .iter()
        .filter_map(|(key, submission)| DescribedSubmission::new(key, submission))
        .collect();
    if described.iter().any(|submission| submission.description.task_kind == TaskKind::Slurm) {
        slurm_attempts(document, document_id, &submissions)
    } else {
        htcondor_attempts(&document.origin, document_id, described)
    }
}

fn slurm_attempts(document: &Document, document_id: JobId, submissions: &Submissions) -> Vec<Attempt> {
    let document_hex = document_id.to_hex();
    let mut attempts = Vec::new();
    for job in slurm::split_into_jobs(document, submissions) {
        let described: Vec<DescribedSubmission> =
            job.records.iter().filter_map(|record| DescribedSubmission::new(&record.key, &record.submission)).collect();
        for mut attempt in job_attempts(&document.origin, &job.id, &described) {
            attempt.document_id = Some(document_hex.clone());
            attempts.push(attempt);
        }
    }
    attempts
}

fn htcondor_attempts(origin: &str, document_id: JobId, mut submissions: Vec<DescribedSubmission>) -> Vec<Attempt> {
    submissions.sort_by_key(|submission| {
        (submission.description.resubmission, submission.key.submitted, submission.key.scheduler_id.len())
    });
    let document_hex = document_id.to_hex();
    let mut all_attempts = Vec::new();
    for job in htcondor::split_into_jobs(document_id, submissions) {
        let mut attempts = job_attempts(origin, &job.id, &job.submissions);
        if job.id != document_hex {
            for attempt in &mut attempts {
                attempt.document_id = Some(document_hex.clone());
            }
        }
        all_attempts.append(&mut attempts);
    }
    all_attempts
}

/// Returns the attempts of one job, numbered across its `submissions`, which must be sorted oldest first.
fn job_attempts(origin: &str, job_id: &str, submissions: &[DescribedSubmission]) -> Vec<Attempt> {
    let mut attempts: Vec<Attempt> = Vec::new();
    let mut expected_resubmission = 0;
    for (index, submission) in submissions.iter().enumerate() {
        // The workflow manager's count reveals submissions that were never seen. Each of them counts as one retry.
        let unseen_count = submission.description.resubmission.unwrap_or(0).saturating_sub(expected_resubmission);
        expected_resubmission = expected_resubmission.saturating_add(unseen_count).saturating_add(1);
        let previous = attempts.last();
        let first_retry = previous.map_or(0, |previous| previous.retry.saturating_add(1)).saturating_add(unseen_count);
        let mut previous_end =
            previous.and_then(|previous| previous.ended).filter(|end| *end <= submission.key.submitted);
        let is_superseded = index + 1 < submissions.len();
        for mut attempt in submission.attempts(origin, is_superseded) {
            attempt.retry = attempt.retry.saturating_add(first_retry);
            attempt.previous_end = previous_end.take();
            attempt.job_id = job_id.into();
            attempts.push(attempt);
        }
    }
    if let Some((last, earlier)) = attempts.split_last_mut() {
        last.is_last = true;
        last.earlier_holds = earlier.iter().flat_map(|attempt| attempt.holds.iter().cloned()).collect();
    }
    let link = submissions.iter().filter_map(|submission| submission.facts.link.as_ref()).max();
    grouping::assign_task(&mut attempts, link.map(|link| &link.value));
    attempts
}

/// Returns the rows that a store indexes for the document `id`.
pub fn rows(id: JobId, document: &Document) -> Vec<Row> {
    let mut rows = Vec::new();
    for attempt in attempts(document) {
        if attempt.description.is_work() {
            push_work_rows(&mut rows, attempt);
        } else if attempt.description.role == Role::Manager && attempt.is_last {
            push_row(&mut rows, Table::Managers, attempt);
        }
    }
    if let Some(tombstone) = &document.tombstone {
        for record in &tombstone.usage_records {
            push_row(&mut rows, Table::Usage, record.to_attempt(&id.to_hex(), &document.origin));
        }
    }
    if let Some(duplicate) = document.duplicates.first() {
        rows.push(duplicate_row(id, document, duplicate, rows.len() as u32));
    }
    rows
}

fn push_row(rows: &mut Vec<Row>, table: Table, attempt: Attempt) {
    rows.push(Row { table, position: rows.len() as u32, attempt, duplicate_of: None });
}

/// Adds a row for each of the attempt's holds, and then the row of the attempt itself.
fn push_work_rows(rows: &mut Vec<Row>, mut attempt: Attempt) {
    // The lists of holds are taken out, so that they are not copied into the row of each hold.
    let holds = std::mem::take(&mut attempt.holds);
    let earlier_holds = std::mem::take(&mut attempt.earlier_holds);
    for hold in &holds {
        push_row(rows, Table::Holds, Attempt { holds: vec![hold.clone()], host: hold.host.clone(), ..attempt.clone() });
    }
    push_row(rows, Table::Attempts, Attempt { holds, earlier_holds, ..attempt });
}

fn duplicate_row(id: JobId, document: &Document, duplicate: &Duplicate, position: u32) -> Row {
    let scheduler = document.layer_entries().map(|(key, _)| &key.scheduler).max();
    let attempt = Attempt {
        job_id: id.to_hex(),
        document_id: Some(id.to_hex()),
        origin: document.origin.clone(),
        scheduler: scheduler.cloned().unwrap_or_default(),
        submitted: duplicate.submitted,
        ..Attempt::default()
    };
    Row { table: Table::Duplicates, position, attempt, duplicate_of: Some(duplicate.counted_origin.clone()) }
}

impl Document {
    /// Replaces the document's facts with a tombstone, which keeps only their usage and refuses the facts from then on.
    pub fn reduce_to_usage(&mut self, watermarks: &Watermarks) {
        let attempts = attempts(self);
        let submission_times = self.layer_entries().map(|(key, _)| key.submitted);
        // Facts from saved output may lack the time of submission. Refusing facts up to the time of the last change
        // also refuses a later copy of the record that does have the time of submission.
        let change_times = attempts.iter().map(|attempt| attempt.updated);
        let latest_time = submission_times.chain(change_times).max();

        let tombstone = self.tombstone.get_or_insert_default();
        if let Some(latest_time) = latest_time {
            tombstone.refused_through = tombstone.refused_through.max(latest_time);
        }
        tombstone
            .usage_records
            .extend(attempts.into_iter().filter_map(|attempt| UsageRecord::from_attempt(attempt, watermarks)));
        self.apply_tombstone();
    }
}
