//! The disk that holds the store, and the space that is kept on it for deleting records when it is full.
//!
//! Deleting from SQLite or from the index writes before it frees. The file `reserve` holds the room for that.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::database;
use crate::{DiskSpace, Result, StoreError};

const FILE: &str = "reserve";
const MIN_BYTES: u64 = 8 << 20;
const MAX_BYTES: u64 = 256 << 20;
/// For this long after the reserve was last needed, ingest does not take it back.
const RELEASE_TIME: Duration = Duration::from_secs(10);

pub struct Disk {
    folder: PathBuf,
    released: Mutex<Option<Instant>>,
}

impl Disk {
    pub fn of(folder: &Path) -> Disk {
        Disk { folder: folder.into(), released: Mutex::default() }
    }

    pub fn space(&self) -> Result<DiskSpace> {
        let disk = rustix::fs::statvfs(&self.folder).map_err(std::io::Error::from)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok(DiskSpace { free_bytes: bytes(disk.f_bavail), total_bytes: bytes(disk.f_blocks) })
    }

    fn size_of(&self, name: &str) -> u64 {
        self.folder.join(name).metadata().map_or(0, |file| file.len())
    }

    fn reserve_bytes(&self) -> u64 {
        (self.size_of(database::FILE) / 16).next_power_of_two().clamp(MIN_BYTES, MAX_BYTES)
    }

    /// Fails if there is no room for new records beside the reserve.
    pub fn keep_reserve(&self) -> Result<()> {
        let released = self.released.lock();
        let (held, wanted) = (self.size_of(FILE), self.reserve_bytes());
        if held >= wanted {
            return Ok(());
        }
        let free = self.space()?.free_bytes;
        if free >= wanted - held && released.is_none_or(|at| at.elapsed() > RELEASE_TIME) {
            let file = File::options().create(true).append(true).open(self.folder.join(FILE))?;
            return match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, wanted) {
                // On a file system that cannot set space aside, the free space below stands in for the file.
                Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
                Err(error) => Err(std::io::Error::from(error).into()),
            };
        }
        if free >= 2 * wanted {
            return Ok(());
        }
        let problem = format!(
            "the disk of {} is full: free some space, or set limits under [retention] and run `gridscope expire`",
            self.folder.display()
        );
        Err(StoreError::Unavailable(problem))
    }

    /// Frees the reserve if the disk has less room than that.
    pub fn release_reserve_if_full(&self) -> Result<()> {
        let mut released = self.released.lock();
        let is_released = released.is_some_and(|at| at.elapsed() <= RELEASE_TIME);
        if is_released || self.space()?.free_bytes < self.reserve_bytes() {
            *released = Some(Instant::now());
            if self.size_of(FILE) > 0 {
                std::fs::remove_file(self.folder.join(FILE))?;
            }
        }
        Ok(())
    }
}
