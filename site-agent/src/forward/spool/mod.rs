//! What an agent has read and the gateway does not yet have.
//!
//! - [`Spool::add`] returns only once its records are durable: in a file here or, where no file can be written, at
//!   the gateway. Only then may a source's position advance.
//! - A file goes only when the gateway has acknowledged it, when it is damaged, or when it holds samples and job
//!   records need the room.
//! - A damaged file, or a store that has gone back, starts a new round, in which the sources are read again.
//! - Jobs that were read under other privacy settings are kept, and not sent. If the gateway refused those settings,
//!   they are deleted. Samples from other settings are sent without their jobs.
//! - Every sample that is dropped is counted in the ledger.
//! - The files stay within a limit, and leave part of the disk free.

mod files;
mod ledger;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use gridscope_runtime::format::counted;
use gridscope_schema::wire;
use gridscope_schema::wire::{Encoded, SpoolReport};
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

pub use self::files::Lane;
use self::files::Name;
pub use self::ledger::Ledger;
use crate::forward::privacy::Privacy;

/// A request is filled up to these, well within the gateway's limits.
const REQUEST_RECORDS: u64 = 4000;
const REQUEST_BYTES: usize = 4 << 20;
const REQUEST_FILES: usize = 500;
const SET_ASIDE: &str = "set-aside";
/// Of the limit, records that were refused may take one part in this many.
const SET_ASIDE_SHARE: u64 = 10;
/// Of the samples that cannot be written.
const MAX_SAMPLE_MEMORY_BYTES: usize = 4 << 20;
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The `[spool]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpoolSettings {
    /// The most that the spool takes. Refused records may have a tenth of it. Below about 32, old history can fill it and hold up the queue's news.
    limit_mib: u32,
    /// What the spool leaves free on its disk.
    keep_free_mib: u32,
}

impl Default for SpoolSettings {
    fn default() -> Self {
        SpoolSettings { limit_mib: 1024, keep_free_mib: 512 }
    }
}

/// Digests of the privacy settings that apply to each kind of parcel. They are 0 where nothing is kept back.
#[derive(Clone, Copy, Default)]
pub struct PrivacyHash {
    pub jobs: u32,
    pub samples: u32,
}

#[derive(Clone)]
struct Parcel {
    name: Name,
    disk_bytes: u64,
    /// Where it is not in a file, and [`Spool::add`] is waiting for it to be acknowledged.
    in_memory: Option<Vec<u8>>,
}

#[derive(Default)]
struct State {
    /// By lane, then by number: the order of sending.
    waiting: BTreeMap<(Lane, u64), Parcel>,
    next_number: u64,
    discretion: PrivacyHash,
    records: u64,
    bytes: u64,
    set_aside_records: u64,
    set_aside_bytes: u64,
    /// The samples among those set aside, which wait for the two clocks to agree.
    postponed: Vec<Parcel>,
    /// Of the files from other privacy settings.
    withheld_records: u64,
    withheld_bytes: u64,
    /// Why the last parcel could not be written.
    trouble: Option<String>,
    is_closed: bool,
}

pub struct Spool {
    folder: PathBuf,
    limit_bytes: u64,
    keep_free_bytes: u64,
    state: Mutex<State>,
    changed: Condvar,
    pub ledger: Ledger,
}

/// Parcels that are being sent together.
#[derive(Default)]
pub struct Load {
    names: Vec<Name>,
    /// How many of their samples the present privacy settings keep back altogether.
    redacted: u64,
    pub records: Vec<Encoded>,
}

impl State {
    fn insert(&mut self, parcel: Parcel) {
        self.records += parcel.name.records;
        self.bytes += parcel.disk_bytes;
        self.waiting.insert((parcel.name.lane, parcel.name.number), parcel);
    }

    /// It may have been moved to the backlog since it was named.
    fn remove(&mut self, name: Name) -> Option<Parcel> {
        let parcel =
            [name.lane, Lane::Backlog].into_iter().find_map(|lane| self.waiting.remove(&(lane, name.number)))?;
        self.records -= parcel.name.records;
        self.bytes -= parcel.disk_bytes;
        Some(parcel)
    }

    fn name(&mut self, lane: Lane, records: usize) -> Name {
        self.next_number += 1;
        let discretion = if lane == Lane::Samples { self.discretion.samples } else { self.discretion.jobs };
        Name { lane, discretion, number: self.next_number - 1, records: records as u64 }
    }

    /// The oldest first.
    fn samples(&self) -> impl Iterator<Item = &Parcel> {
        self.waiting.range((Lane::Samples, 0)..).map(|(_, parcel)| parcel)
    }

    fn sample_memory_bytes(&self) -> usize {
        self.samples().filter_map(|parcel| parcel.in_memory.as_ref()).map(Vec::len).sum()
    }
}

impl Spool {
    /// With `again`, the sources are read again, and what was set aside is offered again.
    pub fn open(folder: &Path, settings: SpoolSettings, discretion: PrivacyHash, again: bool) -> anyhow::Result<Spool> {
        let unusable = || format!("cannot use the spool {}", folder.display());
        let aside = folder.join(SET_ASIDE);
        std::fs::create_dir_all(&aside).with_context(unusable)?;
        let ledger = Ledger::open(folder)?;
        if again {
            ledger.read_again().and_then(|()| files::move_all(&aside, folder)).with_context(unusable)?;
        }
        let mut state = State { discretion, ..State::default() };
        let mut deleted = 0;
        for (name, disk_bytes) in files::list(folder).with_context(unusable)? {
            state.next_number = state.next_number.max(name.number + 1);
            if name.discretion == discretion.jobs || name.lane == Lane::Samples {
                state.insert(Parcel { name, disk_bytes, in_memory: None });
            } else if Some(name.discretion) == ledger.refused_discretion() {
                std::fs::remove_file(folder.join(name.to_string())).with_context(unusable)?;
                deleted += name.records;
            } else {
                state.withheld_records += name.records;
                state.withheld_bytes += disk_bytes;
            }
        }
        for (name, disk_bytes) in files::list(&aside).with_context(unusable)? {
            state.next_number = state.next_number.max(name.number + 1);
            state.set_aside_records += name.records;
            state.set_aside_bytes += disk_bytes;
            state.postponed.extend((name.lane == Lane::Samples).then_some(Parcel {
                name,
                disk_bytes,
                in_memory: None,
            }));
        }
        if deleted > 0 {
            tracing::info!(
                records = deleted,
                "deleted what was read under the privacy settings that the gateway refused; reading the sources again"
            );
        }
        let spool = Spool {
            folder: folder.into(),
            limit_bytes: u64::from(settings.limit_mib) << 20,
            keep_free_bytes: u64::from(settings.keep_free_mib) << 20,
            state: state.into(),
            changed: Condvar::new(),
            ledger,
        };
        spool.make_all_backlog();
        Ok(spool)
    }

    /// Why `bytes` more cannot be written, if they cannot.
    fn lack_of_room(&self, state: &State, bytes: u64) -> Option<String> {
        if state.bytes + state.set_aside_bytes + state.withheld_bytes + bytes > self.limit_bytes {
            return Some(format!("the spool is at its limit of {} MiB", self.limit_bytes >> 20));
        }
        let free = files::free_bytes(&self.folder).unwrap_or(0);
        (free < self.keep_free_bytes + bytes)
            .then(|| format!("the spool's disk has less than {} MiB free", self.keep_free_bytes >> 20))
    }

    /// Fails only when the spool is closed.
    pub fn add(&self, lane: Lane, records: &[Encoded]) -> anyhow::Result<()> {
        let mut rest = records;
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |record: &&Encoded| {
                bytes += record.size();
                bytes <= REQUEST_BYTES
            };
            let (part, after) =
                rest.split_at(rest.iter().take(REQUEST_RECORDS as usize).take_while(fits).count().max(1));
            self.add_parcel(lane, part)?;
            rest = after;
        }
        Ok(())
    }

    fn add_parcel(&self, lane: Lane, records: &[Encoded]) -> anyhow::Result<()> {
        let packed = wire::pack(records);
        let disk_bytes = files::disk_bytes(packed.len() as u64);
        let mut state = self.state.lock();
        let name = state.name(lane, records.len());
        while self.lack_of_room(&state, disk_bytes).is_some() && self.drop_oldest_samples(&mut state, false) {}
        let trouble = self.lack_of_room(&state, disk_bytes).or_else(|| {
            let written = parking_lot::MutexGuard::unlocked(&mut state, || files::write(&self.folder, name, &packed));
            written.err().map(|error| format!("cannot write to {}: {error}", self.folder.display()))
        });
        let in_memory = trouble.is_some().then_some(packed);
        if trouble != state.trouble {
            trouble
                .iter()
                .for_each(|trouble| tracing::warn!("{trouble}; reading only as fast as the gateway takes it"));
        }
        // Samples are not worth waiting for, but some may wait in memory.
        let must_wait = in_memory.is_some() && lane != Lane::Samples;
        state.insert(Parcel { name, disk_bytes: if in_memory.is_some() { 0 } else { disk_bytes }, in_memory });
        while state.trouble.is_some()
            && state.sample_memory_bytes() > MAX_SAMPLE_MEMORY_BYTES
            && self.drop_oldest_samples(&mut state, true)
        {}
        state.trouble = trouble;
        self.changed.notify_all();
        let is_waiting =
            |state: &State| [lane, Lane::Backlog].iter().any(|lane| state.waiting.contains_key(&(*lane, name.number)));
        while must_wait && is_waiting(&state) {
            anyhow::ensure!(!state.is_closed, "the agent is stopping");
            self.changed.wait_for(&mut state, LOOK_AGAIN);
        }
        Ok(())
    }

    /// Drops the oldest parcel of samples in memory, or the oldest on disk. Returns whether there was one.
    fn drop_oldest_samples(&self, state: &mut State, is_in_memory: bool) -> bool {
        let oldest = state.samples().find(|parcel| parcel.in_memory.is_some() == is_in_memory);
        let Some(name) = oldest.map(|parcel| parcel.name) else { return false };
        self.forget(state, name);
        self.ledger.count_dropped_samples(name.records);
        true
    }

    /// A file that cannot be removed is only sent once more, by the next agent.
    fn forget(&self, state: &mut State, name: Name) {
        if let Some(parcel) = state.remove(name).filter(|parcel| parcel.in_memory.is_none()) {
            _ = std::fs::remove_file(self.folder.join(parcel.name.to_string()));
        }
    }

    /// Old records may take half of the spool. The other half is kept for those that cannot wait.
    pub fn has_room_for_backlog(&self) -> bool {
        let state = self.state.lock();
        state.waiting.is_empty() || self.lack_of_room(&state, state.bytes).is_none()
    }

    /// Lets what is added from now on go before all that is waiting.
    pub fn make_all_backlog(&self) {
        let mut state = self.state.lock();
        while let Some(entry) = state.waiting.first_entry().filter(|entry| entry.key().0 == Lane::Current) {
            let parcel = entry.remove();
            state.waiting.insert((Lane::Backlog, parcel.name.number), parcel);
        }
    }

    /// Returns when something is waiting, [`Spool::nudge`] is called, or the time is up.
    pub fn wait(&self, time: Duration) {
        let mut state = self.state.lock();
        if state.waiting.is_empty() && !state.is_closed {
            self.changed.wait_for(&mut state, time);
        }
    }

    pub fn nudge(&self) {
        self.changed.notify_all();
    }

    /// Drops and counts the samples that are in memory alone, when the agent stops.
    pub fn drop_unwritten_samples(&self) {
        let mut state = self.state.lock();
        while self.drop_oldest_samples(&mut state, true) {}
    }

    /// Records that the gateway has refused the present privacy settings.
    pub fn note_refused_settings(&self) {
        self.ledger.refuse_discretion(self.state.lock().discretion.jobs);
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.nudge();
    }

    /// The next records to send. They stay in the spool.
    pub fn load(&self, privacy: &Privacy) -> io::Result<Load> {
        let sample_discretion = self.state.lock().discretion.samples;
        let mut records = 0;
        let fits = |parcel: &&Parcel| {
            let is_first = records == 0;
            records += parcel.name.records;
            is_first || records <= REQUEST_RECORDS
        };
        let chosen: Vec<Parcel> =
            self.state.lock().waiting.values().take(REQUEST_FILES).take_while(fits).cloned().collect();
        let (mut load, mut bytes) = (Load::default(), 0);
        for Parcel { name, in_memory, .. } in chosen {
            let path = self.folder.join(name.to_string());
            let records = match in_memory.map_or_else(|| std::fs::read(&path), Ok) {
                Ok(packed) => wire::unpack(&packed).map_err(|error| error.to_string()),
                // The agent's own want of memory or file handles says nothing against the file.
                Err(error) if files::is_passing(&error) => return Err(error),
                Err(error) => Err(error.to_string()),
            };
            match records {
                Ok(mut records) => {
                    if name.lane == Lane::Samples && ![0, name.discretion].contains(&sample_discretion) {
                        let spooled = records.len();
                        records = records.iter().flat_map(|record| privacy.redact_spooled(record)).collect();
                        load.redacted += (spooled - records.len()) as u64;
                    }
                    bytes += records.iter().map(Encoded::size).sum::<usize>();
                    load.names.push(name);
                    load.records.extend(records);
                }
                Err(problem) => self.give_up(name, &path, &problem)?,
            }
            if bytes >= REQUEST_BYTES {
                break;
            }
        }
        Ok(load)
    }

    fn give_up(&self, name: Name, path: &Path, problem: &str) -> io::Result<()> {
        if name.lane == Lane::Samples {
            // It may just have been dropped to make room, and counted then.
            if self.state.lock().waiting.contains_key(&(name.lane, name.number)) {
                tracing::warn!(file = %path.display(), samples = name.records, problem, "a spool file is lost");
                self.ledger.count_dropped_samples(name.records);
            }
        } else {
            tracing::warn!(file = %path.display(), records = name.records, problem, "a spool file is lost; reading the sources again");
            self.ledger.read_again()?;
        }
        self.forget(&mut self.state.lock(), name);
        self.nudge();
        Ok(())
    }

    /// Writes refused records to a file of their own, if there is room.
    fn set_aside(&self, state: &mut State, lane: Lane, records: &[&Encoded]) {
        if records.is_empty() {
            return;
        }
        let name = state.name(lane, records.len());
        let packed = wire::pack(records.iter().copied());
        let disk_bytes = files::disk_bytes(packed.len() as u64);
        let has_room = state.set_aside_bytes + disk_bytes <= self.limit_bytes / SET_ASIDE_SHARE
            && files::free_bytes(&self.folder).is_ok_and(|free| free >= self.keep_free_bytes);
        if has_room && files::write(&self.folder.join(SET_ASIDE), name, &packed).is_ok() {
            state.set_aside_bytes += disk_bytes;
            state.postponed.extend((lane == Lane::Samples).then_some(Parcel { name, disk_bytes, in_memory: None }));
        } else if lane == Lane::Samples {
            return self.ledger.count_dropped_samples(name.records);
        } else {
            tracing::warn!(
                records = name.records,
                "there is no room to keep refused records; their sources still have them"
            );
        }
        state.set_aside_records += name.records;
    }

    /// Puts the postponed samples back in the queue.
    pub fn offer_postponed(&self) {
        let mut state = self.state.lock();
        for parcel in std::mem::take(&mut state.postponed) {
            let file = parcel.name.to_string();
            if std::fs::rename(self.folder.join(SET_ASIDE).join(&file), self.folder.join(&file)).is_ok() {
                state.set_aside_records -= parcel.name.records;
                state.set_aside_bytes -= parcel.disk_bytes;
                state.insert(parcel);
            }
        }
    }

    /// The gateway has answered for all of `load`. It has refused some records, and some samples for now.
    pub fn delivered(&self, load: &Load, refused: &[&Encoded], postponed: &[&Encoded]) {
        let mut state = self.state.lock();
        self.set_aside(&mut state, Lane::Backlog, refused);
        self.set_aside(&mut state, Lane::Samples, postponed);
        self.ledger.count_dropped_samples(load.redacted);
        load.names.iter().for_each(|name| self.forget(&mut state, *name));
        if state.waiting.is_empty() && self.lack_of_room(&state, 0).is_none() {
            state.trouble.take_if(|trouble| trouble.starts_with("the spool"));
        }
        self.nudge();
    }

    /// Every parcel so far has a lower number than this.
    pub fn mark(&self) -> u64 {
        self.state.lock().next_number
    }

    /// The lowest number among the job records that are still waiting, apart from `load`.
    pub fn oldest_beside(&self, load: &Load) -> Option<u64> {
        let state = self.state.lock();
        let oldest = |lane| {
            let mut numbers = state.waiting.range((lane, 0)..=(lane, u64::MAX)).map(|((_, number), _)| *number);
            numbers.find(|number| load.names.iter().all(|name| name.number != *number))
        };
        [Lane::Current, Lane::Backlog].into_iter().filter_map(oldest).min()
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().waiting.is_empty()
    }

    /// The spool as it will be without `load`, and what is wrong with it.
    pub fn report(&self, load: &Load) -> (SpoolReport, Vec<String>) {
        let has_room = self.has_room_for_backlog();
        let state = self.state.lock();
        let find =
            |name: &Name| [name.lane, Lane::Backlog].iter().find_map(|lane| state.waiting.get(&(*lane, name.number)));
        let leaving = || load.names.iter().filter_map(find);
        let report = SpoolReport {
            records: state.records - leaving().map(|parcel| parcel.name.records).sum::<u64>(),
            bytes: state.bytes - leaving().map(|parcel| parcel.disk_bytes).sum::<u64>(),
            limit_bytes: self.limit_bytes,
            set_aside: state.set_aside_records,
            dropped_samples: self.ledger.dropped_samples(),
        };
        let half_full = || (!has_room).then(|| "the spool is half full, so history waits to be read".into());
        let withheld = (state.withheld_records > 0).then(|| {
            format!(
                "not sending {} read under other privacy settings: put those back, or stop the agent and delete {}",
                counted(state.withheld_records, "record"),
                self.folder.display()
            )
        });
        (report, state.trouble.clone().or_else(half_full).into_iter().chain(withheld).collect())
    }
}
