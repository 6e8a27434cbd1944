//! The ledger records the agent's id, its checkpoint epoch, and the last request that the gateway acknowledged.
//!
//! A checkpoint counts only in the epoch in which it was saved, so a new epoch makes the agent read its sources again.
//! The ledger's file is in the same folder as the segments, so that losing that folder also starts a new epoch.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::files;

const FILE_NAME: &str = "ledger.json";
/// The format version of the whole spool.
const FORMAT: u32 = 1;

/// The contents of `ledger.json`.
#[derive(Clone, Serialize, Deserialize)]
struct LedgerFile {
    format: u32,
    /// A random id by which the gateway knows this agent.
    id: String,
    /// A random number that identifies the current checkpoint epoch.
    #[serde(rename = "round")]
    epoch: u64,
    /// The serial of the last request that the gateway acknowledged, or 0.
    acknowledged: u64,
    #[serde(default)]
    dropped_samples: u64,
    /// The hash of the privacy settings that the gateway refused, if it has acknowledged no request since.
    #[serde(default, rename = "refused_discretion")]
    refused_privacy_hash: Option<u32>,
}

/// The only field that every format of `ledger.json` has.
#[derive(Deserialize)]
struct FormatOnly {
    format: u32,
}

impl LedgerFile {
    fn for_new_agent() -> LedgerFile {
        LedgerFile {
            format: FORMAT,
            id: format!("{:016x}", fastrand::u64(..)),
            epoch: fastrand::u64(..),
            acknowledged: 0,
            dropped_samples: 0,
            refused_privacy_hash: None,
        }
    }

    /// Reads the file. Returns `None` if it is missing or damaged, and fails if it has a newer format.
    fn read(path: &Path) -> anyhow::Result<Option<LedgerFile>> {
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        if let Ok(FormatOnly { format }) = serde_json::from_slice(&bytes) {
            anyhow::ensure!(format <= FORMAT, "{} has format {format}, which needs a newer agent", path.display());
        }
        match serde_json::from_slice(&bytes) {
            Ok(contents) => Ok(Some(contents)),
            Err(error) => {
                tracing::warn!(file = %path.display(), %error, "the ledger is damaged; reading the sources again");
                Ok(None)
            }
        }
    }
}

pub struct Ledger {
    folder: PathBuf,
    contents: Mutex<LedgerFile>,
}

impl Ledger {
    pub(super) fn open(folder: &Path) -> anyhow::Result<Ledger> {
        let contents = LedgerFile::read(&folder.join(FILE_NAME))?.unwrap_or_else(|| {
            let contents = LedgerFile::for_new_agent();
            // If the write fails, the next start begins another epoch, which loses nothing.
            _ = write(folder, &contents);
            contents
        });
        Ok(Ledger { folder: folder.into(), contents: Mutex::new(contents) })
    }

    /// Applies a change, but only if the result can be saved.
    fn try_update(&self, change: impl FnOnce(&mut LedgerFile)) -> io::Result<()> {
        let mut contents = self.contents.lock();
        let mut changed = contents.clone();
        change(&mut changed);
        write(&self.folder, &changed)?;
        *contents = changed;
        Ok(())
    }

    /// Applies a change. If the result cannot be saved, it holds in memory and is saved with the next change.
    fn update(&self, change: impl Fn(&mut LedgerFile)) {
        if self.try_update(&change).is_err() {
            change(&mut self.contents.lock());
        }
    }

    pub fn agent_id(&self) -> String {
        self.contents.lock().id.clone()
    }

    pub fn epoch(&self) -> u64 {
        self.contents.lock().epoch
    }

    /// Starts a new epoch, so that the sources are read again.
    pub(super) fn start_new_epoch(&self) -> io::Result<()> {
        self.start_epoch_with_serial(self.acknowledged_serial())
    }

    /// Starts a new epoch and forgets all acknowledgements. Call this when the gateway has lost acknowledged records.
    pub fn start_over(&self) -> io::Result<()> {
        self.start_epoch_with_serial(0)
    }

    fn start_epoch_with_serial(&self, acknowledged: u64) -> io::Result<()> {
        let start_epoch = |contents: &mut LedgerFile| {
            contents.epoch = fastrand::u64(..);
            contents.acknowledged = acknowledged;
        };
        if self.try_update(start_epoch).is_ok() {
            return Ok(());
        }
        // Removing the file also ends the saved epoch, and works on a full disk.
        if let Err(error) = std::fs::remove_file(self.folder.join(FILE_NAME))
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        start_epoch(&mut self.contents.lock());
        Ok(())
    }

    pub fn acknowledged_serial(&self) -> u64 {
        self.contents.lock().acknowledged
    }

    /// Records that the gateway has acknowledged the request with this serial.
    pub fn acknowledge(&self, serial: u64) {
        self.update(|contents| {
            contents.acknowledged = serial;
            contents.refused_privacy_hash = None;
        });
    }

    pub(super) fn dropped_samples(&self) -> u64 {
        self.contents.lock().dropped_samples
    }

    pub fn count_dropped_samples(&self, count: u64) {
        if count > 0 {
            self.update(|contents| contents.dropped_samples += count);
        }
    }

    pub(super) fn refused_privacy_hash(&self) -> Option<u32> {
        self.contents.lock().refused_privacy_hash
    }

    pub(super) fn set_refused_privacy_hash(&self, privacy_hash: u32) {
        self.update(|contents| contents.refused_privacy_hash = Some(privacy_hash));
    }
}

fn write(folder: &Path, contents: &LedgerFile) -> io::Result<()> {
    files::write_atomically(folder, FILE_NAME, &serde_json::to_vec(contents)?)
}
