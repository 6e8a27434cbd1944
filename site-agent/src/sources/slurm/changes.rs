//! Remembers what each job looked like when it was last delivered, so that a poll delivers only the changes.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::facts::Allocation;
use super::record::{Column, Record, Tool};

#[derive(Default)]
pub struct ChangeTracker {
    hasher: RandomState,
    jobs: HashMap<TrackedKey, TrackedJob>,
}

#[derive(PartialEq, Eq, Hash)]
struct TrackedKey {
    tool: Tool,
    /// A hash of the job's id and its submission time.
    job_hash: u64,
}

struct TrackedJob {
    content_hash: u64,
    /// The serial number of the last poll that saw the job.
    last_seen_serial: u64,
}

impl ChangeTracker {
    /// Hashes the allocation, without the values that change only because time passes or an array's other tasks start.
    pub fn content_hash(&self, allocation: &Allocation) -> u64 {
        let mut record = allocation.record.clone();
        record.clear(Column::JobId);
        record.clear(Column::Elapsed);
        let has_forecast_times = record.has_state("PENDING") && record.get(Column::Reason) != Some("BeginTime");
        if has_forecast_times {
            record.clear(Column::Start);
            record.clear(Column::End);
        }
        self.hasher.hash_one((record, &allocation.steps))
    }

    /// Notes that the poll with this serial number saw the job. Returns whether the job is new or has changed.
    pub fn update(&mut self, record: &Record, job_id: &str, content_hash: u64, serial: u64) -> bool {
        let job_hash = self.hasher.hash_one((job_id, record.get(Column::Submit)));
        let key = TrackedKey { tool: record.tool, job_hash };
        let previous = self.jobs.insert(key, TrackedJob { content_hash, last_seen_serial: serial });
        previous.is_none_or(|previous| previous.content_hash != content_hash)
    }

    /// Forgets the jobs from `tool` that no poll has seen since the poll with this serial number.
    pub fn forget_unseen_since(&mut self, tool: Tool, serial: u64) {
        self.jobs.retain(|key, job| key.tool != tool || job.last_seen_serial >= serial);
    }
}
