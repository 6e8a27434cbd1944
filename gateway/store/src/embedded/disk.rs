//! The disk that holds the store, and the space that is reserved for deleting data when the disk is full.
//!
//! Deleting from SQLite or from the index has to write before it frees anything. The file `reserve` holds that space.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::database;
use crate::error::{Result, StoreError};
use crate::store::DiskSpace;

const RESERVE_FILE_NAME: &str = "reserve";
const MIN_RESERVE_BYTES: u64 = 8 << 20;
const MAX_RESERVE_BYTES: u64 = 256 << 20;
/// For this long after the reserve was last needed, ingest does not allocate it again.
const RELEASE_PERIOD: Duration = Duration::from_secs(10);

pub struct Disk {
    folder: PathBuf,
    /// When the reserve was last needed.
    released_at: Mutex<Option<Instant>>,
}

impl Disk {
    pub fn new(folder: &Path) -> Disk {
        Disk { folder: folder.into(), released_at: Mutex::default() }
    }

    pub fn space(&self) -> Result<DiskSpace> {
        let file_system = rustix::fs::statvfs(&self.folder).map_err(std::io::Error::from)?;
        Ok(DiskSpace {
            free_bytes: file_system.f_bavail.saturating_mul(file_system.f_frsize),
            total_bytes: file_system.f_blocks.saturating_mul(file_system.f_frsize),
        })
    }

    /// Allocates the reserve if it is missing or too small. Fails if the disk has no room for new data besides it.
    pub fn ensure_reserve(&self) -> Result<()> {
        let released_at = self.released_at.lock();
        let reserved_bytes = self.file_bytes(RESERVE_FILE_NAME);
        let required_bytes = self.required_reserve_bytes();
        if reserved_bytes >= required_bytes {
            return Ok(());
        }
        let free_bytes = self.space()?.free_bytes;
        if free_bytes >= required_bytes - reserved_bytes && !is_recent(*released_at) {
            return self.allocate_reserve(required_bytes);
        }
        if free_bytes >= 2 * required_bytes {
            return Ok(());
        }
        Err(StoreError::Unavailable(format!(
            "the disk of {} is full: free some space, or set limits under [retention] and run `gridscope expire`",
            self.folder.display()
        )))
    }

    /// Deletes the reserve if the disk has less free space than the reserve should hold.
    pub fn release_reserve_if_full(&self) -> Result<()> {
        let mut released_at = self.released_at.lock();
        if is_recent(*released_at) || self.space()?.free_bytes < self.required_reserve_bytes() {
            *released_at = Some(Instant::now());
            if self.file_bytes(RESERVE_FILE_NAME) > 0 {
                std::fs::remove_file(self.folder.join(RESERVE_FILE_NAME))?;
            }
        }
        Ok(())
    }

    fn allocate_reserve(&self, bytes: u64) -> Result<()> {
        let file = File::options().create(true).append(true).open(self.folder.join(RESERVE_FILE_NAME))?;
        match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes) {
            // If the file system cannot allocate space, the check of free space in `ensure_reserve` replaces the file.
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
            Err(error) => Err(std::io::Error::from(error).into()),
        }
    }

    fn required_reserve_bytes(&self) -> u64 {
        (self.file_bytes(database::FILE_NAME) / 16).next_power_of_two().clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES)
    }

    /// Returns the size of a file in the store's folder, or 0 if the file is missing.
    fn file_bytes(&self, name: &str) -> u64 {
        self.folder.join(name).metadata().map_or(0, |metadata| metadata.len())
    }
}

fn is_recent(released_at: Option<Instant>) -> bool {
    released_at.is_some_and(|time| time.elapsed() <= RELEASE_PERIOD)
}
