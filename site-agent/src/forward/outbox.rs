//! The outbox connects the reader to the sender. It holds the spool, the pending status, and the flags by which the
//! sender steers the reader.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gridscope_schema::batch::Batch;
use gridscope_schema::wire::{EncodedRecord, Record};
use parking_lot::Mutex;

use super::pending_status::{PendingStatus, StatusUpdate, has_ended};
use super::privacy::Privacy;
use super::spool::{Payload, Priority, Spool};
use crate::sources::collector::{Sink, SkippedRecord};

/// A batch with at least this many jobs, all of which have ended, counts as old history.
const MIN_BACKLOG_JOBS: usize = 500;

pub struct Outbox {
    pub spool: Spool,
    pending_status: Mutex<PendingStatus>,
    /// Set by the sender while the gateway has been unreachable for a while. The reader then reads less often.
    pub is_in_outage: AtomicBool,
    /// Set by the sender to make the reader report every queued job again. The reader clears it when that is done.
    pub is_full_queue_requested: AtomicBool,
    pub read_records: AtomicU64,
    pub skipped_records: AtomicU64,
}

impl Outbox {
    pub fn new(spool: Spool) -> Outbox {
        Outbox {
            spool,
            pending_status: Mutex::default(),
            is_in_outage: false.into(),
            is_full_queue_requested: false.into(),
            read_records: 0.into(),
            skipped_records: 0.into(),
        }
    }

    /// Adds a batch's heartbeats, queue snapshots and analyses. The batch's other records must be spooled first.
    fn add_status(&self, batch: Batch, epoch: u64) {
        if batch.heartbeats.is_empty() && batch.queue_analyses.is_empty() && batch.queue_snapshots.is_empty() {
            return;
        }
        let spool_position = self.spool.next_segment_number();
        self.pending_status.lock().add(batch, epoch, spool_position);
        self.spool.wake_waiters();
    }

    pub fn has_unsent_status(&self) -> bool {
        self.pending_status.lock().has_unsent_changes()
    }

    /// Builds the status update to send after the records of `payload`.
    pub fn status_update(&self, payload: &Payload) -> StatusUpdate {
        let mut pending_status = self.pending_status.lock();
        let oldest_unsent = self.spool.oldest_job_segment_outside(payload);
        pending_status.next_update(self.spool.ledger.epoch(), oldest_unsent)
    }

    pub fn mark_status_sent(&self, update: &StatusUpdate) {
        self.pending_status.lock().mark_sent(update);
    }

    /// Returns the names of the schedulers in the latest heartbeats.
    pub fn scheduler_names(&self) -> Vec<String> {
        self.pending_status.lock().latest_heartbeats().iter().map(|heartbeat| heartbeat.scheduler.clone()).collect()
    }

    /// Returns the problems that keep sources from being read, according to the latest heartbeat.
    pub fn source_problems(&self) -> Vec<String> {
        let pending_status = self.pending_status.lock();
        pending_status.latest_heartbeats().first().map(|heartbeat| heartbeat.problems.clone()).unwrap_or_default()
    }
}

/// A sink that applies the privacy settings to each batch, and puts the result in the outbox.
pub struct OutboxSink<'a> {
    pub outbox: &'a Outbox,
    pub privacy: &'a Privacy,
    /// The checkpoint epoch in which the batches are read.
    pub epoch: u64,
}

impl Sink for OutboxSink<'_> {
    fn deliver(&mut self, mut batch: Batch) -> anyhow::Result<()> {
        self.privacy.apply(&mut batch);
        self.outbox.pending_status.lock().include_in_snapshots(&batch.jobs);
        let is_backlog = batch.jobs.len() >= MIN_BACKLOG_JOBS && batch.jobs.iter().all(has_ended);
        let job_priority = if is_backlog { Priority::Backlog } else { Priority::Current };
        let jobs: Vec<EncodedRecord> = batch.jobs.drain(..).map(|job| Record::Job(job).encode()).collect();
        let samples = drain_samples(&mut batch);
        self.outbox.read_records.fetch_add((jobs.len() + samples.len()) as u64, Relaxed);
        self.outbox.spool.add(job_priority, &jobs)?;
        self.outbox.spool.add(Priority::Samples, &samples)?;
        self.outbox.add_status(batch, self.epoch);
        Ok(())
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        self.outbox.skipped_records.fetch_add(1, Relaxed);
        tracing::warn!(file = skipped.file, line = skipped.line, problem = skipped.problem, "skipped a record");
    }

    fn has_room_for_backlog(&self) -> bool {
        self.outbox.spool.has_room_for_backlog()
    }
}

/// Removes and encodes the records that the spool treats as samples: capacities, node lists and node samples.
fn drain_samples(batch: &mut Batch) -> Vec<EncodedRecord> {
    let capacities = batch.capacity.drain(..).map(Record::Capacity);
    let node_lists = batch.node_lists.drain(..).map(Record::NodeList);
    let node_samples = batch.samples.drain(..).map(Record::Sample);
    capacities.chain(node_lists).chain(node_samples).map(|record| record.encode()).collect()
}
