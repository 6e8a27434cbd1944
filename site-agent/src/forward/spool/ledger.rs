//! Who the agent is to the gateway, and what the gateway has promised it.
//!
//! It lies among the parcels, so that losing the folder also starts a new round.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::files;

const FILE: &str = "ledger.json";
/// The version of the whole spool.
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
struct Entries {
    format: u32,
    id: String,
    /// A checkpoint counts only in the round in which it was saved.
    round: u64,
    acknowledged: u64,
    #[serde(default)]
    dropped_samples: u64,
    /// The digest of privacy settings that the gateway has refused, and not accepted since.
    #[serde(default)]
    refused_discretion: Option<u32>,
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

pub struct Ledger {
    folder: PathBuf,
    entries: Mutex<Entries>,
}

impl Ledger {
    pub(super) fn open(folder: &Path) -> anyhow::Result<Ledger> {
        let path = folder.join(FILE);
        let saved = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => Some(other.with_context(|| format!("cannot read {}", path.display()))?),
        };
        if let Some(Ok(Versioned { format })) = saved.as_deref().map(serde_json::from_slice) {
            anyhow::ensure!(format <= FORMAT, "{} has format {format}, which needs a newer agent", path.display());
        }
        let entries = saved.and_then(|bytes| {
            let damaged = |error: &_| tracing::warn!(file = %path.display(), %error, "the ledger is damaged; reading the sources again");
            serde_json::from_slice(&bytes).inspect_err(damaged).ok()
        });
        let is_new = entries.is_none();
        let fresh = || Entries {
            format: FORMAT,
            id: format!("{:016x}", fastrand::u64(..)),
            round: fastrand::u64(..),
            acknowledged: 0,
            dropped_samples: 0,
            refused_discretion: None,
        };
        let ledger = Ledger { folder: folder.into(), entries: Mutex::new(entries.unwrap_or_else(fresh)) };
        // If this fails, the next start is a new round again, which loses nothing.
        if is_new {
            _ = ledger.change(|_| {});
        }
        Ok(ledger)
    }

    /// Takes effect only if it can be saved.
    fn change(&self, change: impl FnOnce(&mut Entries)) -> io::Result<()> {
        let mut entries = self.entries.lock();
        let mut changed = entries.clone();
        change(&mut changed);
        files::write(&self.folder, FILE, &serde_json::to_vec(&changed)?)?;
        *entries = changed;
        Ok(())
    }

    /// Removing a file needs no room, so this works on a full disk too.
    fn start_round(&self, acknowledged: u64) -> io::Result<()> {
        let start = |entries: &mut Entries| (entries.round, entries.acknowledged) = (fastrand::u64(..), acknowledged);
        self.change(start).or_else(|_| match std::fs::remove_file(self.folder.join(FILE)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => {
                start(&mut self.entries.lock());
                Ok(())
            }
        })
    }

    pub fn id(&self) -> String {
        self.entries.lock().id.clone()
    }

    pub fn round(&self) -> u64 {
        self.entries.lock().round
    }

    pub fn acknowledged(&self) -> u64 {
        self.entries.lock().acknowledged
    }

    /// A change that cannot be saved still holds while this process runs, and is saved with the next one.
    fn record(&self, change: impl Fn(&mut Entries)) {
        if self.change(&change).is_err() {
            change(&mut self.entries.lock());
        }
    }

    pub fn acknowledge(&self, serial: u64) {
        self.record(|entries| {
            entries.acknowledged = serial;
            entries.refused_discretion = None;
        });
    }

    pub(super) fn dropped_samples(&self) -> u64 {
        self.entries.lock().dropped_samples
    }

    pub fn count_dropped_samples(&self, count: u64) {
        if count > 0 {
            self.record(|entries| entries.dropped_samples += count);
        }
    }

    pub(super) fn refused_discretion(&self) -> Option<u32> {
        self.entries.lock().refused_discretion
    }

    pub(super) fn refuse_discretion(&self, discretion: u32) {
        self.record(|entries| entries.refused_discretion = Some(discretion));
    }

    pub(super) fn read_again(&self) -> io::Result<()> {
        self.start_round(self.acknowledged())
    }

    /// The gateway has lost what it acknowledged.
    pub fn start_over(&self) -> io::Result<()> {
        self.start_round(0)
    }
}
