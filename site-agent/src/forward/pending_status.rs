//! Heartbeats, queue snapshots and queue analyses that wait to be sent.
//!
//! These are kept only in memory, because a restarted agent produces them again.
//!
//! A heartbeat says that the gateway has all of a scheduler's records up to some time. A queue snapshot says that the
//! gateway has the records of all jobs that have left the queue. Neither is true while an earlier job record is still
//! in the spool or has been lost. Each therefore remembers its *spool position*, which is the number of the next spool
//! segment at the time when it was read, and counts only once all job segments before that position are delivered.

use std::collections::{HashSet, VecDeque};

use gridscope_schema::batch::{Batch, Heartbeat, IdIndex, IdRange, QueueAnalysis, QueueSnapshot};
use gridscope_schema::facts::{JobFacts, Phase};
use gridscope_schema::merge::value;
use gridscope_schema::wire::EncodedRecord;

const MAX_HEARTBEAT_SETS: usize = 64;

#[derive(Default)]
pub struct PendingStatus {
    /// The heartbeats of recent batches, oldest first.
    heartbeat_sets: VecDeque<HeartbeatSet>,
    snapshots: Option<SnapshotSet>,
    analyses: Vec<QueueAnalysis>,
    /// A number that rises with each change.
    version: u64,
    /// The version that the gateway last acknowledged.
    sent_version: u64,
    /// The checkpoint epoch in which this status was read.
    epoch: u64,
}

/// The heartbeats of one batch: one for each scheduler.
struct HeartbeatSet {
    spool_position: u64,
    heartbeats: Vec<Heartbeat>,
}

/// The queue snapshots of one batch: one for each scheduler, and at least one.
struct SnapshotSet {
    spool_position: u64,
    /// The [`PendingStatus::version`] at which the snapshots were added.
    version: u64,
    by_scheduler: Vec<QueueSnapshot>,
    /// The ids of the jobs that were queued when the snapshots were taken.
    original_ids: IdIndex<()>,
    /// The ids that [`SnapshotSet::include_job`] has added since.
    added_ids: HashSet<String>,
}

impl SnapshotSet {
    /// Lists an unfinished job as queued, if its submission date is before the snapshots and they do not list it.
    fn include_job(&mut self, job: &JobFacts) {
        let taken_at = self.by_scheduler[0].at;
        for (key, _) in job.submissions.entries() {
            let id = &key.scheduler_id;
            let is_missing = key.submitted < taken_at && self.original_ids.get(id).next().is_none();
            if is_missing && self.added_ids.insert(id.clone()) {
                for snapshot in &mut self.by_scheduler {
                    snapshot.queued.extend(IdRange::from_id(id));
                }
            }
        }
    }
}

/// The part of the pending status that is sent with one payload.
pub struct StatusUpdate {
    batch: Batch,
    version: u64,
}

impl StatusUpdate {
    pub fn encode(&self) -> Vec<EncodedRecord> {
        self.batch.clone().into_records().map(|record| record.encode()).collect()
    }
}

/// Returns whether all of a job's submissions have completed or been removed.
pub fn has_ended(job: &JobFacts) -> bool {
    let mut statuses = job.submissions.entries().iter().filter_map(|(_, submission)| value(&submission.status));
    statuses.all(|status| matches!(status.phase, Phase::Completed | Phase::Removed))
}

impl PendingStatus {
    /// Adds a batch's heartbeats, queue snapshots and analyses. Anything from another epoch is discarded first.
    pub fn add(&mut self, batch: Batch, epoch: u64, spool_position: u64) {
        if self.epoch != epoch {
            *self = PendingStatus { epoch, version: self.version, ..PendingStatus::default() };
        }
        self.version += 1;
        if !batch.heartbeats.is_empty() {
            self.add_heartbeats(HeartbeatSet { spool_position, heartbeats: batch.heartbeats });
        }
        if !batch.queue_analyses.is_empty() {
            self.analyses = batch.queue_analyses;
        }
        if let Some(first) = batch.queue_snapshots.first() {
            let original_ids = first.queued.iter().map(|range| (range.clone(), ())).collect();
            self.snapshots = Some(SnapshotSet {
                spool_position,
                version: self.version,
                by_scheduler: batch.queue_snapshots,
                original_ids,
                added_ids: HashSet::new(),
            });
        }
    }

    fn add_heartbeats(&mut self, set: HeartbeatSet) {
        // At the limit, the newest set is replaced. The older sets are kept because a sender that is behind reaches
        // their spool positions first.
        let is_full = self.heartbeat_sets.len() >= MAX_HEARTBEAT_SETS;
        let supersedes_last = self.heartbeat_sets.back().is_some_and(|last| last.spool_position == set.spool_position);
        if is_full || supersedes_last {
            self.heartbeat_sets.pop_back();
        }
        self.heartbeat_sets.push_back(set);
    }

    /// Adds jobs that were read after the pending queue snapshots to those snapshots, where needed.
    ///
    /// A job that a job factory creates later can have its cluster's submission date, and can reach the gateway before
    /// the snapshot does. The gateway would mark that job as lost.
    pub fn include_in_snapshots(&mut self, jobs: &[JobFacts]) {
        let Some(snapshots) = &mut self.snapshots else { return };
        for job in jobs.iter().filter(|job| !has_ended(job)) {
            snapshots.include_job(job);
        }
    }

    pub fn has_unsent_changes(&self) -> bool {
        self.version > self.sent_version
    }

    /// Builds the update for the next request.
    ///
    /// `oldest_unsent` is the number of the oldest job segment that will still be in the spool after that request. The
    /// update has the latest heartbeats, but takes `as_of` from the newest heartbeat whose job records will all have
    /// been delivered by then.
    pub fn next_update(&mut self, current_epoch: u64, oldest_unsent: Option<u64>) -> StatusUpdate {
        let is_current_epoch = self.epoch == current_epoch;
        let is_delivered =
            |spool_position: u64| is_current_epoch && oldest_unsent.is_none_or(|oldest| spool_position <= oldest);
        while self.heartbeat_sets.get(1).is_some_and(|set| is_delivered(set.spool_position)) {
            self.heartbeat_sets.pop_front();
        }
        let newest_true_set = self.heartbeat_sets.front().filter(|set| is_delivered(set.spool_position));
        let as_of = newest_true_set.and_then(|set| set.heartbeats.first()?.as_of);
        let heartbeats =
            self.latest_heartbeats().iter().map(|heartbeat| Heartbeat { as_of, ..heartbeat.clone() }).collect();
        let snapshots = match &self.snapshots {
            Some(set) if is_delivered(set.spool_position) => set.by_scheduler.clone(),
            _ => Vec::new(),
        };
        let batch =
            Batch { heartbeats, queue_analyses: self.analyses.clone(), queue_snapshots: snapshots, ..Batch::default() };
        StatusUpdate { batch, version: self.version }
    }

    /// Forgets the snapshots and analyses that the gateway has acknowledged, unless newer ones have replaced them.
    pub fn mark_sent(&mut self, update: &StatusUpdate) {
        self.sent_version = update.version;
        if !update.batch.queue_snapshots.is_empty() {
            self.snapshots.take_if(|set| set.version <= update.version);
        }
        if self.analyses == update.batch.queue_analyses {
            self.analyses.clear();
        }
    }

    pub fn latest_heartbeats(&self) -> &[Heartbeat] {
        self.heartbeat_sets.back().map_or(&[], |set| &set.heartbeats)
    }
}
