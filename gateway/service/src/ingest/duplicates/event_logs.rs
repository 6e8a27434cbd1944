//! Counts a job once if it was read from an event log and from another source too, in any origin.
//!
//! An event log names neither a job's owner nor its task, so its copy of a job has another key than the ad's copy.
//! Copies are therefore found in the index, by scheduler id and time of submission. Only a copy from an event log is
//! ever marked here.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Delivery;
use gridscope_schema::document::{Document, Duplicate, JobId};
use gridscope_schema::facts::{Description, JobKey, SubmissionKey, Submissions, TaskKind};
use gridscope_schema::field::{Field, Row, Table};
use gridscope_schema::merge::value;
use gridscope_store::query::{Filter, PageRequest};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, RowScan, Store};

use super::PAGE_SIZE;

/// The largest difference between two time zones. A log's times may have been read in the wrong zone.
const MAX_ZONE_DIFFERENCE_SECONDS: i64 = 26 * 3600;
/// All time zones differ by multiples of this.
const ZONE_STEP_SECONDS: i64 = 900;
/// The longest time from a job's `QDate` to its submit event. A large cluster takes minutes to submit.
const MAX_SUBMIT_DELAY_SECONDS: i64 = 300;
/// The longest time by which a submit event precedes `QDate`, which may come from another host's clock.
const MAX_CLOCK_SKEW_SECONDS: i64 = 10;
const MAX_DIFFERENCE_SECONDS: i64 = MAX_ZONE_DIFFERENCE_SECONDS + MAX_SUBMIT_DELAY_SECONDS;
const WEEK_SECONDS: i64 = 7 * 86_400;

pub type Marks = BTreeMap<JobId, Vec<Duplicate>>;

/// A week in which a scheduler has had jobs submitted that were read from event logs. Only ads from such weeks need
/// to be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoggedWeek {
    /// The number of whole weeks since 1970.
    pub week: i64,
    pub scheduler: String,
}

/// Where a copy of a job was read. The copy with the greatest value counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    EventLog,
    /// An event log that was read with the files of the job's DAG.
    DagLogs,
    Ad,
}

impl Source {
    fn of(description: &Description) -> Source {
        if !description.is_from_event_log() {
            Source::Ad
        } else if description.logs.iter().any(|log| log.location.contains(".nodes.log")) {
            Source::DagLogs
        } else {
            Source::EventLog
        }
    }
}

/// One HTCondor job of a delivery or of a document.
pub struct SchedulerJob<'a> {
    origin: &'a str,
    job_key: &'a JobKey,
    key: &'a SubmissionKey,
    source: Source,
}

impl SchedulerJob<'_> {
    pub fn is_from_event_log(&self) -> bool {
        self.source != Source::Ad
    }

    pub fn week(&self) -> LoggedWeek {
        LoggedWeek { week: self.key.submitted / WEEK_SECONDS, scheduler: self.key.scheduler.clone() }
    }

    /// Whether an event log may have a copy of the job.
    pub fn may_be_logged(&self, weeks: &BTreeSet<LoggedWeek>) -> bool {
        let first_week = self.key.submitted.saturating_sub(MAX_DIFFERENCE_SECONDS) / WEEK_SECONDS;
        let last_week = self.key.submitted.saturating_add(MAX_DIFFERENCE_SECONDS) / WEEK_SECONDS;
        let first = LoggedWeek { week: first_week, scheduler: String::new() };
        weeks
            .range(first..)
            .take_while(|logged| logged.week <= last_week)
            .any(|logged| may_be_same_host(&logged.scheduler, &self.key.scheduler))
    }
}

fn scheduler_jobs<'a>(origin: &'a str, job_key: &'a JobKey, submissions: &'a Submissions) -> Vec<SchedulerJob<'a>> {
    let mut jobs = Vec::new();
    for (key, submission) in submissions.entries() {
        // An id without a dot is a job factory's, or stands for a DAG node's script.
        if let Some(description) = value(&submission.description)
            && description.task_kind != TaskKind::Slurm
            && key.submitted > 0
            && key.scheduler_id.contains('.')
        {
            jobs.push(SchedulerJob { origin, job_key, key, source: Source::of(description) });
        }
    }
    jobs
}

pub fn jobs_in_delivery(delivery: &Delivery) -> Vec<SchedulerJob<'_>> {
    let jobs = delivery.batch.jobs.iter();
    jobs.flat_map(|job| scheduler_jobs(&delivery.origin, &job.key, &job.submissions)).collect()
}

/// Returns the jobs of these documents that were read from event logs.
pub fn logged_jobs_in(documents: &[Document]) -> Vec<SchedulerJob<'_>> {
    let mut jobs = Vec::new();
    for document in documents {
        for (_, layer) in document.layers.entries() {
            jobs.extend(scheduler_jobs(&document.origin, &document.key, layer));
        }
    }
    jobs.retain(SchedulerJob::is_from_event_log);
    jobs
}

/// Whether two names can mean one schedd. A log has the submit host's name or, in old versions, only its address.
fn may_be_same_host(name: &str, other_name: &str) -> bool {
    fn host(name: &str) -> &str {
        name.rsplit('@').next().unwrap_or(name)
    }
    let is_unnamed = |name: &str| name.is_empty() || name.parse::<IpAddr>().is_ok();
    host(name).eq_ignore_ascii_case(host(other_name)) || is_unnamed(name) != is_unnamed(other_name)
}

/// Whether a submit event at `logged` can be that of the job that another source has as submitted at `submitted`.
fn may_be_same_time(logged: UnixSeconds, submitted: UnixSeconds) -> bool {
    let difference = logged.saturating_sub(submitted);
    (-MAX_DIFFERENCE_SECONDS..=MAX_DIFFERENCE_SECONDS).contains(&difference)
        && (difference + MAX_CLOCK_SKEW_SECONDS).rem_euclid(ZONE_STEP_SECONDS)
            <= MAX_CLOCK_SKEW_SECONDS + MAX_SUBMIT_DELAY_SECONDS
}

/// A scheduler job that counts in the index.
struct CountedJob {
    document: JobId,
    origin: String,
    scheduler: String,
    submitted: UnixSeconds,
    source: Source,
}

impl CountedJob {
    /// Whether this is a copy of `job`, which has the same scheduler id.
    fn is_copy_of(&self, job: &SchedulerJob) -> bool {
        let is_same_time = if job.is_from_event_log() {
            may_be_same_time(job.key.submitted, self.submitted)
        } else {
            may_be_same_time(self.submitted, job.key.submitted)
        };
        is_same_time && may_be_same_host(&self.scheduler, &job.key.scheduler)
    }
}

/// Returns the counted jobs that have the scheduler ids of `jobs`, by scheduler id.
async fn load_counted_jobs(store: &dyn Store, jobs: &[SchedulerJob<'_>]) -> Result<BTreeMap<String, Vec<CountedJob>>> {
    let mut counted_jobs = BTreeMap::<String, Vec<CountedJob>>::new();
    for chunk in jobs.chunks(PAGE_SIZE) {
        let earliest = chunk.iter().map(|job| job.key.submitted).min().unwrap_or(0);
        let latest = chunk.iter().map(|job| job.key.submitted).max().unwrap_or(0);
        let ids: BTreeSet<&str> = chunk.iter().map(|job| job.key.scheduler_id.as_str()).collect();
        let filter = Filter::All(vec![
            Filter::one_of(Field::SchedulerId, ids),
            Filter::Between(
                Field::Submitted,
                earliest.saturating_sub(MAX_DIFFERENCE_SECONDS),
                latest.saturating_add(MAX_DIFFERENCE_SECONDS),
            ),
            Filter::in_table(Table::Holds).negated(),
        ]);
        let mut scan = RowScan::new(store, Scope::everything(), PageRequest::first(filter, &[], PAGE_SIZE));
        while let Some(rows) = scan.next_page().await? {
            for Row { attempt, .. } in rows {
                let Some(document) = JobId::from_hex(attempt.document_id()) else { continue };
                let counted = CountedJob {
                    document,
                    source: Source::of(&attempt.description),
                    submitted: attempt.submitted,
                    origin: attempt.origin,
                    scheduler: attempt.scheduler,
                };
                counted_jobs.entry(attempt.scheduler_id).or_default().push(counted);
            }
        }
    }
    Ok(counted_jobs)
}

/// Compares `jobs` with the index, and returns the marks for the copies that are not to count. These can be copies
/// among `jobs` and copies in the index. Of two copies from the same kind of source, the one that counts already stays.
pub async fn find_marks(store: &dyn Store, jobs: &[SchedulerJob<'_>]) -> Result<Marks> {
    let counted_jobs = load_counted_jobs(store, jobs).await?;
    let mut marks = Marks::new();
    for job in jobs {
        let Some(same_id) = counted_jobs.get(&job.key.scheduler_id) else { continue };
        let document = JobId::new(job.origin, job.job_key);
        let is_counted = same_id.iter().any(|copy| copy.document == document && copy.submitted == job.key.submitted);
        for copy in same_id {
            // Copies with the same key in two origins are compared by their documents.
            let has_same_key = copy.document == JobId::new(&copy.origin, job.job_key);
            if has_same_key || !copy.is_copy_of(job) {
                continue;
            }
            let mark = |submitted: UnixSeconds, counted_origin: &str| Duplicate {
                scheduler_id: job.key.scheduler_id.clone(),
                submitted,
                counted_origin: counted_origin.into(),
                was_first: false,
            };
            if copy.source < job.source {
                marks.entry(copy.document).or_default().push(mark(copy.submitted, job.origin));
            } else if job.is_from_event_log() && (copy.source > job.source || !is_counted) {
                marks.entry(document).or_default().push(mark(job.key.submitted, &copy.origin));
            }
        }
    }
    Ok(marks)
}

/// Adds the marks to their documents. A document that is not stored yet gets `origin`.
pub async fn add_marks(store: &dyn Store, origin: &str, marks: Marks) -> Result<()> {
    if marks.is_empty() {
        return Ok(());
    }
    let ids = marks.keys().copied().collect();
    let origin = origin.to_owned();
    let add = move |id: JobId, document: &mut Document| {
        let old_count = document.duplicates.len();
        document.duplicates.extend(marks[&id].iter().cloned());
        if document.origin.is_empty() {
            document.origin.clone_from(&origin);
        }
        document.duplicates.len() > old_count
    };
    store.edit(ids, Arc::new(add)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submit_event_may_be_late_and_in_another_zone() {
        const SUBMITTED: UnixSeconds = 1_779_926_400;
        for difference in [0, 3, -2, 3600, -6 * 3600 + 4, 5 * 3600 + 1800] {
            assert!(may_be_same_time(SUBMITTED + difference, SUBMITTED), "{difference}");
        }
        for difference in [600, -60, 2 * 86_400] {
            assert!(!may_be_same_time(SUBMITTED + difference, SUBMITTED), "{difference}");
        }
    }

    #[test]
    fn an_address_may_be_any_named_schedd() {
        assert!(may_be_same_host("ap1.example.org", "second@ap1.example.org"));
        assert!(may_be_same_host("192.0.2.1", "ap1.example.org"));
        assert!(!may_be_same_host("192.0.2.1", "192.0.2.2"));
        assert!(!may_be_same_host("ap1.example.org", "ap2.example.org"));
    }
}
