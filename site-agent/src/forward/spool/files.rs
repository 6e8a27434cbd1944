//! The spool's files. Each is one parcel in the wire format, named `NUMBER-DISCRETION-LANE-RECORDS.parcel`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::{fmt, fs, io};

use rustix::io::Errno;

const BLOCK_BYTES: u64 = 4096;
const UNFINISHED: &str = ".unfinished-";

/// In the order of sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Current,
    Backlog,
    Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub number: u64,
    /// A digest of the privacy settings under which it was read.
    pub discretion: u32,
    pub lane: Lane,
    pub records: u64,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lane = if self.lane == Lane::Samples { "samples" } else { "jobs" };
        write!(f, "{:012}-{:08x}-{lane}-{}.parcel", self.number, self.discretion, self.records)
    }
}

impl Name {
    fn parse(text: &str) -> Option<Name> {
        let [number, discretion, lane, records] =
            text.strip_suffix(".parcel")?.split('-').collect::<Vec<_>>().try_into().ok()?;
        let lane = if lane == "samples" { Lane::Samples } else { Lane::Backlog };
        let discretion = u32::from_str_radix(discretion, 16).ok()?;
        Some(Name { number: number.parse().ok()?, discretion, lane, records: records.parse().ok()? })
            .filter(|name| name.to_string() == text)
    }
}

pub fn disk_bytes(length: u64) -> u64 {
    length.next_multiple_of(BLOCK_BYTES)
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub fn is_passing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::ACCESS))
}

/// Also removes what a crash left half written.
pub fn list(folder: &Path) -> io::Result<Vec<(Name, u64)>> {
    let mut found = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let text = entry.file_name().to_string_lossy().into_owned();
        if text.starts_with(UNFINISHED) {
            fs::remove_file(entry.path())?;
        } else if let Some(name) = Name::parse(&text) {
            found.push((name, disk_bytes(entry.metadata()?.len())));
        }
    }
    Ok(found)
}

pub fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    list(from)?.iter().try_for_each(|(name, _)| fs::rename(from.join(name.to_string()), to.join(name.to_string())))
}

/// After a crash the file is whole, or is as it was before.
pub fn write(folder: &Path, name: impl ToString, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?;
    file.as_file_mut().write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(folder.join(name.to_string()))?;
    File::open(folder)?.sync_all()
}
