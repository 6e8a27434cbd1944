//! The spool holds the records that the agent has read and the gateway has not acknowledged yet.
//!
//! Records are stored in segments, with one file for each segment. The spool guarantees:
//!
//! - [`Spool::add`] returns only once its job records are durable: in a segment file or, if no file can be written, at
//!   the gateway. Only then may a source's checkpoint advance.
//! - A segment is deleted only when the gateway has acknowledged it, when it is damaged, or when it holds samples and
//!   newer records need the room.
//! - A damaged job segment, or a gateway that has lost records, starts a new checkpoint epoch. The sources are then
//!   read again.
//! - Job records that were read under other privacy settings are kept but not sent. If the gateway refused those
//!   settings, the records are deleted. Samples from other settings are sent without their data about jobs.
//! - Every dropped sample is counted in the ledger.
//! - The files stay within `spool.limit_mib`, and leave `spool.keep_free_mib` of the disk free.

mod files;
mod ledger;
mod queue;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use gridscope_runtime::format::counted;
use gridscope_schema::wire;
use gridscope_schema::wire::{EncodedRecord, SpoolStatus};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::files::Priority;
use self::files::{Segment, SegmentName};
use self::ledger::Ledger;
use self::queue::SegmentQueue;
use super::privacy::Privacy;
use crate::settings::SpoolSettings;

// The limits of one payload, and of one segment. They are well below the gateway's limits for a request.
const MAX_PAYLOAD_RECORDS: u64 = 4000;
const MAX_PAYLOAD_BYTES: usize = 4 << 20;
const MAX_PAYLOAD_SEGMENTS: usize = 500;

/// The subfolder for records that the gateway has refused.
const SET_ASIDE_FOLDER: &str = "set-aside";
/// The size limit for refused records, as a divisor of the spool's size limit.
const SET_ASIDE_DIVISOR: u64 = 10;
/// The limit on samples that wait in memory because they cannot be written.
const MAX_UNWRITTEN_SAMPLE_BYTES: usize = 4 << 20;
/// How often [`Spool::add`] checks whether a segment in memory has been acknowledged, if nothing wakes it.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The hashes of the privacy settings that apply to each kind of segment. A hash is 0 if nothing is withheld.
#[derive(Clone, Copy, Default)]
pub struct PrivacyHash {
    pub jobs: u32,
    pub samples: u32,
}

/// The records of the segments that are sent together.
#[derive(Default)]
pub struct Payload {
    segments: Vec<SegmentName>,
    /// The number of samples in those segments that the current privacy settings withhold entirely.
    withheld_sample_count: u64,
    pub records: Vec<EncodedRecord>,
}

pub struct SpoolState {
    pub report: SpoolStatus,
    /// What is wrong with the spool, in words for an admin.
    pub problems: Vec<String>,
}

/// The size of a group of segments that is not in the queue.
#[derive(Default)]
struct Totals {
    record_count: u64,
    disk_bytes: u64,
}

impl Totals {
    fn add(&mut self, segment: &Segment) {
        self.record_count += segment.name.record_count;
        self.disk_bytes += segment.disk_bytes;
    }

    fn subtract(&mut self, segment: &Segment) {
        self.record_count -= segment.name.record_count;
        self.disk_bytes -= segment.disk_bytes;
    }
}

#[derive(Default)]
struct State {
    queue: SegmentQueue,
    next_number: u64,
    /// The records that the gateway has refused.
    set_aside: Totals,
    /// The set-aside segments that hold samples. They are sent again once this host's clock agrees with the gateway's.
    postponed: Vec<Segment>,
    /// The job segments that were read under other privacy settings.
    withheld: Totals,
    /// Why the last segment could not be written.
    write_problem: Option<String>,
    is_closed: bool,
}

impl State {
    fn add_set_aside(&mut self, segment: Segment) {
        self.set_aside.add(&segment);
        if segment.name.has_samples() {
            self.postponed.push(segment);
        }
    }
}

/// Where a segment's records are.
#[derive(Clone, Copy, PartialEq)]
enum Storage {
    Disk,
    Memory,
}

pub struct Spool {
    folder: PathBuf,
    limit_bytes: u64,
    keep_free_bytes: u64,
    privacy_hash: PrivacyHash,
    state: Mutex<State>,
    /// Wakes the threads that wait for a segment to be added or acknowledged.
    changed: Condvar,
    pub ledger: Ledger,
}

impl Spool {
    /// Opens or creates a spool. With `resend`, starts a new epoch and queues the set-aside records again.
    pub fn open(
        folder: &Path,
        settings: SpoolSettings,
        privacy_hash: PrivacyHash,
        resend: bool,
    ) -> anyhow::Result<Spool> {
        let cannot_use = || format!("cannot use the spool {}", folder.display());
        std::fs::create_dir_all(folder.join(SET_ASIDE_FOLDER)).with_context(cannot_use)?;
        let spool = Spool {
            folder: folder.into(),
            limit_bytes: u64::from(settings.limit_mib) << 20,
            keep_free_bytes: u64::from(settings.keep_free_mib) << 20,
            privacy_hash,
            state: Mutex::default(),
            changed: Condvar::new(),
            ledger: Ledger::open(folder)?,
        };
        if resend {
            spool.prepare_resend().with_context(cannot_use)?;
        }
        spool.index_existing_segments().with_context(cannot_use)?;
        Ok(spool)
    }

    fn set_aside_folder(&self) -> PathBuf {
        self.folder.join(SET_ASIDE_FOLDER)
    }

    fn segment_path(&self, name: SegmentName) -> PathBuf {
        self.folder.join(name.to_string())
    }

    fn prepare_resend(&self) -> io::Result<()> {
        self.ledger.start_new_epoch()?;
        let set_aside_folder = self.set_aside_folder();
        for segment in files::list_segments(&set_aside_folder)? {
            files::move_segment(segment.name, &set_aside_folder, &self.folder)?;
        }
        Ok(())
    }

    /// Takes over the segments that earlier runs have left. Their job records become backlog.
    fn index_existing_segments(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        let mut deleted_records = 0;
        for segment in files::list_segments(&self.folder)? {
            let name = segment.name;
            state.next_number = state.next_number.max(name.number + 1);
            if name.privacy_hash == self.privacy_hash.jobs || name.has_samples() {
                state.queue.insert(segment);
            } else if Some(name.privacy_hash) == self.ledger.refused_privacy_hash() {
                std::fs::remove_file(self.segment_path(name))?;
                deleted_records += name.record_count;
            } else {
                state.withheld.add(&segment);
            }
        }
        for segment in files::list_segments(&self.set_aside_folder())? {
            state.next_number = state.next_number.max(segment.name.number + 1);
            state.add_set_aside(segment);
        }
        if deleted_records > 0 {
            tracing::info!(
                records = deleted_records,
                "deleted what was read under the privacy settings that the gateway refused; reading the sources again"
            );
        }
        Ok(())
    }

    /// Adds records, in as many segments as they need. Fails only if the spool is closed.
    ///
    /// If job records cannot be written to a file, this blocks until the gateway has acknowledged them.
    pub fn add(&self, priority: Priority, records: &[EncodedRecord]) -> anyhow::Result<()> {
        let mut rest = records;
        while !rest.is_empty() {
            let (segment_records, after) = rest.split_at(count_for_one_segment(rest));
            self.add_segment(priority, segment_records)?;
            rest = after;
        }
        Ok(())
    }

    fn add_segment(&self, priority: Priority, records: &[EncodedRecord]) -> anyhow::Result<()> {
        let packed = wire::pack(records);
        let disk_bytes = files::disk_bytes(packed.len() as u64);
        let mut state = self.state.lock();
        let name = self.name_next_segment(&mut state, priority, records.len());
        while self.space_problem(&state, disk_bytes).is_some() && self.drop_oldest_samples(&mut state, Storage::Disk) {}
        let write_problem = self.space_problem(&state, disk_bytes).or_else(|| {
            let result = MutexGuard::unlocked(&mut state, || files::write_atomically(&self.folder, name, &packed));
            result.err().map(|error| format!("cannot write to {}: {error}", self.folder.display()))
        });
        if let Some(problem) = &write_problem
            && write_problem != state.write_problem
        {
            tracing::warn!("{problem}; reading only as fast as the gateway takes it");
        }
        let is_written = write_problem.is_none();
        state.queue.insert(if is_written {
            Segment::on_disk(name, disk_bytes)
        } else {
            Segment::unwritten(name, packed)
        });
        // The samples in memory are limited only if the previous segment could not be written.
        if state.write_problem.is_some() {
            while state.queue.unwritten_sample_bytes() > MAX_UNWRITTEN_SAMPLE_BYTES
                && self.drop_oldest_samples(&mut state, Storage::Memory)
            {}
        }
        state.write_problem = write_problem;
        self.wake_waiters();

        // Samples are not worth blocking the reader for.
        let must_wait = !is_written && !name.has_samples();
        while must_wait && state.queue.contains(name) {
            anyhow::ensure!(!state.is_closed, "the agent is stopping");
            self.changed.wait_for(&mut state, POLL_INTERVAL);
        }
        Ok(())
    }

    fn name_next_segment(&self, state: &mut State, priority: Priority, record_count: usize) -> SegmentName {
        let number = state.next_number;
        state.next_number += 1;
        let privacy_hash =
            if priority == Priority::Samples { self.privacy_hash.samples } else { self.privacy_hash.jobs };
        SegmentName { number, privacy_hash, priority, record_count: record_count as u64 }
    }

    /// Returns why there is no room for `extra_bytes`, or `None` if there is room.
    fn space_problem(&self, state: &State, extra_bytes: u64) -> Option<String> {
        let used_bytes = state.queue.disk_bytes() + state.set_aside.disk_bytes + state.withheld.disk_bytes;
        if used_bytes + extra_bytes > self.limit_bytes {
            return Some(format!("the spool is at its limit of {} MiB", self.limit_bytes >> 20));
        }
        if files::free_bytes(&self.folder).unwrap_or(0) < self.keep_free_bytes + extra_bytes {
            return Some(format!("the spool's disk has less than {} MiB free", self.keep_free_bytes >> 20));
        }
        None
    }

    /// Returns whether old history may be read. History may fill half of the spool, which leaves the other half for
    /// records that cannot wait.
    pub fn has_room_for_backlog(&self) -> bool {
        let state = self.state.lock();
        state.queue.is_empty() || self.space_problem(&state, state.queue.disk_bytes()).is_none()
    }

    /// Drops and counts the oldest segment of samples in `storage`. Returns false if there is none.
    fn drop_oldest_samples(&self, state: &mut State, storage: Storage) -> bool {
        let is_in_storage = |segment: &&Segment| segment.in_memory.is_some() == (storage == Storage::Memory);
        let oldest = state.queue.with_priority(Priority::Samples).find(is_in_storage);
        let Some(name) = oldest.map(|segment| segment.name) else { return false };
        self.delete_segment(state, name);
        self.ledger.count_dropped_samples(name.record_count);
        true
    }

    /// Drops and counts the samples that are only in memory. Call this when the agent stops.
    pub fn drop_unwritten_samples(&self) {
        let mut state = self.state.lock();
        while self.drop_oldest_samples(&mut state, Storage::Memory) {}
    }

    fn delete_segment(&self, state: &mut State, name: SegmentName) {
        if let Some(segment) = state.queue.remove(name)
            && segment.in_memory.is_none()
        {
            // A file that cannot be removed is sent again after the next start, which does no harm.
            _ = std::fs::remove_file(self.segment_path(segment.name));
        }
    }

    /// Demotes all queued job records to the backlog, so that current records that are added later are sent first.
    pub fn demote_current_to_backlog(&self) {
        self.state.lock().queue.demote_current_to_backlog();
    }

    /// Blocks until there are records to send, [`Spool::wake_waiters`] is called, or the timeout has passed.
    pub fn wait_for_records(&self, timeout: Duration) {
        let mut state = self.state.lock();
        if state.queue.is_empty() && !state.is_closed {
            self.changed.wait_for(&mut state, timeout);
        }
    }

    pub fn wake_waiters(&self) {
        self.changed.notify_all();
    }

    /// Makes [`Spool::add`] fail instead of waiting for the gateway.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake_waiters();
    }

    /// Records that the gateway has refused the current privacy settings.
    pub fn mark_privacy_settings_refused(&self) {
        self.ledger.set_refused_privacy_hash(self.privacy_hash.jobs);
    }

    /// Reads the next records to send. They stay in the spool until [`Spool::remove_delivered`] is called.
    pub fn next_payload(&self, privacy: &Privacy) -> io::Result<Payload> {
        let mut payload = Payload::default();
        let mut payload_bytes = 0;
        for segment in self.next_segments() {
            let name = segment.name;
            let Some(mut records) = self.read_segment(segment)? else { continue };
            if self.needs_redaction(name) {
                let spooled_count = records.len();
                records = records.iter().flat_map(|record| privacy.redact_spooled_sample(record)).collect();
                payload.withheld_sample_count += (spooled_count - records.len()) as u64;
            }
            payload_bytes += records.iter().map(EncodedRecord::size).sum::<usize>();
            payload.segments.push(name);
            payload.records.extend(records);
            if payload_bytes >= MAX_PAYLOAD_BYTES {
                break;
            }
        }
        Ok(payload)
    }

    /// Returns the segments at the head of the queue, up to a payload's limits on segments and records.
    fn next_segments(&self) -> Vec<Segment> {
        let state = self.state.lock();
        let mut segments = Vec::new();
        let mut record_count = 0;
        for segment in state.queue.iter().take(MAX_PAYLOAD_SEGMENTS) {
            if record_count > 0 && record_count + segment.name.record_count > MAX_PAYLOAD_RECORDS {
                break;
            }
            record_count += segment.name.record_count;
            segments.push(segment.clone());
        }
        segments
    }

    /// Returns whether a segment holds samples from other privacy settings, and the current settings withhold anything.
    fn needs_redaction(&self, name: SegmentName) -> bool {
        let current_hash = self.privacy_hash.samples;
        name.has_samples() && current_hash != 0 && name.privacy_hash != current_hash
    }

    /// Reads a segment's records. If the segment is missing or damaged, discards it and returns `None`.
    fn read_segment(&self, segment: Segment) -> io::Result<Option<Vec<EncodedRecord>>> {
        let packed = match segment.in_memory {
            Some(packed) => Ok(packed),
            None => std::fs::read(self.segment_path(segment.name)),
        };
        let problem = match packed {
            Ok(packed) => match wire::unpack(&packed) {
                Ok(records) => return Ok(Some(records)),
                Err(error) => error.to_string(),
            },
            Err(error) if files::is_temporary_error(&error) => return Err(error),
            Err(error) => error.to_string(),
        };
        self.discard_unreadable(segment.name, &problem)?;
        Ok(None)
    }

    /// Deletes a segment that cannot be read. Lost samples are counted, and lost job records start a new epoch.
    fn discard_unreadable(&self, name: SegmentName, problem: &str) -> io::Result<()> {
        let path = self.segment_path(name);
        if name.has_samples() {
            // The segment may just have been dropped to make room, and was counted then.
            if self.state.lock().queue.contains(name) {
                tracing::warn!(file = %path.display(), samples = name.record_count, problem, "a spool file is lost");
                self.ledger.count_dropped_samples(name.record_count);
            }
        } else {
            tracing::warn!(
                file = %path.display(),
                records = name.record_count,
                problem,
                "a spool file is lost; reading the sources again"
            );
            self.ledger.start_new_epoch()?;
        }
        self.delete_segment(&mut self.state.lock(), name);
        self.wake_waiters();
        Ok(())
    }

    /// Deletes a payload that the gateway has acknowledged. Its `refused` records are set aside until `--resend`, and
    /// its `postponed` samples until [`Spool::requeue_postponed`] is called.
    pub fn remove_delivered(&self, payload: &Payload, refused: &[&EncodedRecord], postponed: &[&EncodedRecord]) {
        let mut state = self.state.lock();
        self.set_aside(&mut state, Priority::Backlog, refused);
        self.set_aside(&mut state, Priority::Samples, postponed);
        self.ledger.count_dropped_samples(payload.withheld_sample_count);
        for name in &payload.segments {
            self.delete_segment(&mut state, *name);
        }
        if state.queue.is_empty() && self.space_problem(&state, 0).is_none() {
            // The messages of `space_problem` start with these words. An I/O error stays until a write succeeds.
            state.write_problem.take_if(|problem| problem.starts_with("the spool"));
        }
        self.wake_waiters();
    }

    /// Writes refused records to a segment in the set-aside folder, if there is room.
    fn set_aside(&self, state: &mut State, priority: Priority, records: &[&EncodedRecord]) {
        if records.is_empty() {
            return;
        }
        let name = self.name_next_segment(state, priority, records.len());
        let packed = wire::pack(records.iter().copied());
        let disk_bytes = files::disk_bytes(packed.len() as u64);
        let has_room = state.set_aside.disk_bytes + disk_bytes <= self.limit_bytes / SET_ASIDE_DIVISOR
            && files::free_bytes(&self.folder).is_ok_and(|free_bytes| free_bytes >= self.keep_free_bytes);
        if has_room && files::write_atomically(&self.set_aside_folder(), name, &packed).is_ok() {
            state.add_set_aside(Segment::on_disk(name, disk_bytes));
        } else if name.has_samples() {
            self.ledger.count_dropped_samples(name.record_count);
        } else {
            tracing::warn!(
                records = name.record_count,
                "there is no room to keep refused records; their sources still have them"
            );
            state.set_aside.record_count += name.record_count;
        }
    }

    /// Moves the postponed samples back into the queue.
    pub fn requeue_postponed(&self) {
        let mut state = self.state.lock();
        for segment in std::mem::take(&mut state.postponed) {
            if files::move_segment(segment.name, &self.set_aside_folder(), &self.folder).is_ok() {
                state.set_aside.subtract(&segment);
                state.queue.insert(segment);
            }
        }
    }

    /// Returns the number that the next segment will get. All existing segments have lower numbers.
    pub fn next_segment_number(&self) -> u64 {
        self.state.lock().next_number
    }

    /// Returns the lowest number among the queued job segments that are not part of `payload`.
    pub fn oldest_job_segment_outside(&self, payload: &Payload) -> Option<u64> {
        let state = self.state.lock();
        let oldest_with_priority = |priority| {
            let mut numbers = state.queue.with_priority(priority).map(|segment| segment.name.number);
            numbers.find(|number| payload.segments.iter().all(|name| name.number != *number))
        };
        [Priority::Current, Priority::Backlog].into_iter().filter_map(oldest_with_priority).min()
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().queue.is_empty()
    }

    pub fn status(&self) -> SpoolState {
        self.status_without(&Payload::default())
    }

    /// Returns the spool's status, with the sizes as they will be once `payload` has been delivered.
    pub fn status_without(&self, payload: &Payload) -> SpoolState {
        let has_room_for_backlog = self.has_room_for_backlog();
        let state = self.state.lock();
        let mut in_payload = Totals::default();
        for segment in payload.segments.iter().filter_map(|name| state.queue.get(*name)) {
            in_payload.add(segment);
        }
        let report = SpoolStatus {
            records: state.queue.record_count() - in_payload.record_count,
            bytes: state.queue.disk_bytes() - in_payload.disk_bytes,
            limit_bytes: self.limit_bytes,
            refused_records: state.set_aside.record_count,
            dropped_samples: self.ledger.dropped_samples(),
        };
        let mut problems = Vec::new();
        if let Some(problem) = &state.write_problem {
            problems.push(problem.clone());
        } else if !has_room_for_backlog {
            problems.push("the spool is half full, so history waits to be read".into());
        }
        if state.withheld.record_count > 0 {
            problems.push(format!(
                "not sending {} read under other privacy settings: put those back, or stop the agent and delete {}",
                counted(state.withheld.record_count, "record"),
                self.folder.display()
            ));
        }
        SpoolState { report, problems }
    }
}

/// Returns how many of the first `records` fit in one segment. The result is at least 1.
fn count_for_one_segment(records: &[EncodedRecord]) -> usize {
    let mut count = 0;
    let mut bytes = 0;
    for record in records.iter().take(MAX_PAYLOAD_RECORDS as usize) {
        bytes += record.size();
        if bytes > MAX_PAYLOAD_BYTES {
            break;
        }
        count += 1;
    }
    count.max(1)
}
