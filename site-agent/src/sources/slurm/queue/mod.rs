//! Works out where the pending jobs stand: their places, their priorities and the limits that hold them back.

mod associations;
mod limits;
mod priorities;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gridscope_schema::batch::IdRange;
use gridscope_schema::queue::{MAX_QUEUE_ENTRIES, QueueEntry, QueuePlace};

use self::limits::Limits;
use self::priorities::{FairShares, Priorities};
use super::record::{Column, Record};
use super::settings::SlurmSettings;
use super::tools;
use crate::sources::pace::Pace;

/// The beginnings of the reasons of jobs that the scheduler does not consider at present.
const INELIGIBLE_REASONS: [&str; 5] = ["JobHeld", "JobHold", "Dependency", "BeginTime", "JobArrayTaskLimit"];

/// What Slurm's other tools add to `squeue`. A tool that fails adds nothing: `sprio` and `sshare` fail on a cluster
/// without multifactor priority.
#[derive(Default)]
pub struct QueuePolicy {
    priorities: Priorities,
    fair_shares: FairShares,
    limits: Limits,
    pace: Pace,
}

/// A row of `squeue` that stands for one pending job, or for an array's pending tasks.
struct PendingRow<'a> {
    record: &'a Record,
    jobs: Vec<IdRange>,
    job_count: u64,
    places: Vec<QueuePlace>,
}

impl<'a> PendingRow<'a> {
    fn new(record: &'a Record) -> Option<Self> {
        let ids = record.parse_id().and_then(|id| id.expand()).ok()?;
        let ranges = ids.iter().filter_map(|id| IdRange::from_id(id));
        let jobs = IdRange::covering(ranges.map(|range| (range.prefix, range.first)));
        (!jobs.is_empty()).then_some(PendingRow { record, jobs, job_count: ids.len() as u64, places: Vec::new() })
    }

    fn number(&self, column: Column) -> Option<u64> {
        self.record.get(column)?.parse().ok()
    }

    fn partitions(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.record.get(Column::Partition).into_iter().flat_map(|list| list.split(','))
    }

    /// Whether the scheduler considers the job. A held job has the priority 0.
    fn is_eligible(&self) -> bool {
        let reason = self.record.get(Column::Reason).unwrap_or_default();
        self.number(Column::Priority).is_some_and(|priority| priority > 0)
            && !INELIGIBLE_REASONS.iter().any(|start| reason.starts_with(start))
    }

    /// Slurm's order among jobs of one priority: by submit time, then by job id, then by array index.
    fn tie_breaker(&self) -> (Option<u64>, Option<u64>, u64) {
        let first = &self.jobs[0];
        let parent_id = first.prefix.trim_end_matches(['_', '+']).parse().ok();
        (self.number(Column::Submit), parent_id.or(Some(first.first)), first.first)
    }
}

impl QueuePolicy {
    /// Runs the tools again, if jobs are pending and the tools have had a rest of nine times their last run.
    pub fn refresh(&mut self, pending: &[&Record], settings: &SlurmSettings) {
        if pending.is_empty() || !self.pace.is_due(Duration::ZERO) {
            return;
        }
        let began = Instant::now();
        let read = |program, arguments: &[&str]| tools::read_text(program, arguments, settings).unwrap_or_default();
        self.priorities = Priorities::parse(&read("sprio", &priorities::SPRIO_ARGUMENTS));
        self.fair_shares = FairShares::parse(&read("sshare", &priorities::SSHARE_ARGUMENTS));
        self.limits = if pending.iter().any(|record| limits::is_limited(record)) {
            Limits::parse(
                &read("scontrol", &limits::ASSOCIATION_ARGUMENTS),
                &read("scontrol", &limits::PARTITION_ARGUMENTS),
            )
        } else {
            Limits::default()
        };
        self.pace.record_run(began.elapsed(), true);
    }

    /// Returns the entries of the pending jobs that `is_reported` accepts, with the first in their queues first.
    ///
    /// The other jobs still take their places. Places are given only if `is_whole_queue`.
    pub fn entries(
        &self,
        pending: &[&Record],
        is_whole_queue: bool,
        is_reported: impl Fn(&Record) -> bool,
    ) -> Vec<QueueEntry> {
        let mut rows = Vec::from_iter(pending.iter().filter_map(|record| PendingRow::new(record)));
        if is_whole_queue {
            self.assign_places(&mut rows);
        }
        rows.retain(|row| row.is_eligible() && is_reported(row.record));
        rows.sort_by_key(|row| row.places.iter().map(|place| place.jobs_ahead).min());
        let mut range_count = 0;
        let has_room = |row: &PendingRow| {
            range_count += row.jobs.len();
            range_count <= MAX_QUEUE_ENTRIES
        };
        rows.into_iter().take_while(has_room).map(|row| self.entry(row)).collect()
    }

    fn assign_places(&self, rows: &mut [PendingRow]) {
        let mut queues: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.is_eligible()) {
            for partition in row.partitions() {
                queues.entry(partition).or_default().push(index);
            }
        }
        for (partition, mut queue) in queues {
            queue.sort_by_cached_key(|&index| {
                (Reverse(self.priority_in(&rows[index], partition)), rows[index].tie_breaker())
            });
            let waiting_jobs = queue.iter().map(|&index| rows[index].job_count).sum();
            let mut jobs_ahead = 0;
            for index in queue {
                rows[index].places.push(QueuePlace { partition: Some(partition.into()), jobs_ahead, waiting_jobs });
                jobs_ahead += rows[index].job_count;
            }
        }
    }

    /// Returns a job's priority in one partition. For a job in several, `squeue` shows only one of its priorities.
    fn priority_in(&self, row: &PendingRow, partition: &str) -> Option<u64> {
        let has_several = row.partitions().nth(1).is_some();
        let own_priority = self.priorities.get(row.record, partition).filter(|_| has_several);
        own_priority.map(|priority| priority.total).or(row.number(Column::Priority))
    }

    fn entry(&self, row: PendingRow) -> QueueEntry {
        let best = row
            .partitions()
            .filter_map(|name| self.priorities.get(row.record, name))
            .max_by_key(|priority| priority.total);
        let total = best.map(|priority| priority.total).or(row.number(Column::Priority));
        QueueEntry {
            priority: total.map(|total| (total as f64).into()),
            factors: best.map(|priority| priority.factors.clone()).unwrap_or_default(),
            fair_share: self.fair_shares.get(row.record).map(Into::into),
            submitters_ahead: None,
            limit: self.limits.exceeded_by(row.record),
            jobs: row.jobs,
            places: row.places,
        }
    }
}
