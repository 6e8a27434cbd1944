//! The spool's files. Each segment is one file of packed records, named `NUMBER-PRIVACY_HASH-KIND-RECORDS.parcel`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::{fmt, fs, io};

use rustix::io::Errno;

const BLOCK_BYTES: u64 = 4096;
/// The prefix of a file that is still being written.
const TEMPORARY_PREFIX: &str = ".unfinished-";

/// The priority of a segment. The variants are in the order in which segments are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Job records with recent changes to the queue.
    Current,
    /// Job records from old history, or from before an outage or a restart.
    Backlog,
    /// Node samples, node lists and capacities.
    Samples,
}

/// The parts of a segment's file name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentName {
    /// A number that is unique within the spool, and rises with each segment.
    pub number: u64,
    /// The hash of the privacy settings under which the records were read.
    pub privacy_hash: u32,
    /// The priority that the segment was created with. The file name tells only job records from samples.
    pub priority: Priority,
    pub record_count: u64,
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.has_samples() { "samples" } else { "jobs" };
        write!(f, "{:012}-{:08x}-{kind}-{}.parcel", self.number, self.privacy_hash, self.record_count)
    }
}

impl SegmentName {
    /// Parses a file name. Returns `None` unless it is exactly what [`fmt::Display`] writes.
    fn parse(file_name: &str) -> Option<SegmentName> {
        let parts: Vec<&str> = file_name.strip_suffix(".parcel")?.split('-').collect();
        let [number, privacy_hash, kind, record_count] = parts[..] else { return None };
        let name = SegmentName {
            number: number.parse().ok()?,
            privacy_hash: u32::from_str_radix(privacy_hash, 16).ok()?,
            priority: if kind == "samples" { Priority::Samples } else { Priority::Backlog },
            record_count: record_count.parse().ok()?,
        };
        (name.to_string() == file_name).then_some(name)
    }

    pub fn has_samples(&self) -> bool {
        self.priority == Priority::Samples
    }
}

/// A group of records that is written, sent and deleted as a unit.
#[derive(Clone)]
pub struct Segment {
    pub name: SegmentName,
    /// The disk space that the segment's file takes, or 0 if there is no file.
    pub disk_bytes: u64,
    /// The packed records, if they could not be written to a file.
    pub in_memory: Option<Vec<u8>>,
}

impl Segment {
    pub fn on_disk(name: SegmentName, disk_bytes: u64) -> Segment {
        Segment { name, disk_bytes, in_memory: None }
    }

    pub fn unwritten(name: SegmentName, packed: Vec<u8>) -> Segment {
        Segment { name, disk_bytes: 0, in_memory: Some(packed) }
    }
}

/// Returns the disk space that a file of `length` bytes takes.
pub fn disk_bytes(length: u64) -> u64 {
    length.next_multiple_of(BLOCK_BYTES)
}

/// Returns the space that is available to the agent on the disk that holds `folder`.
pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Returns whether a read failed for lack of file handles, memory or permission. The file itself may then be intact.
pub fn is_temporary_error(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::ACCESS))
}

/// Lists the segments in a folder, and removes any half-written files that a crash has left there.
pub fn list_segments(folder: &Path) -> io::Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        if file_name.starts_with(TEMPORARY_PREFIX) {
            fs::remove_file(entry.path())?;
        } else if let Some(name) = SegmentName::parse(&file_name) {
            segments.push(Segment::on_disk(name, disk_bytes(entry.metadata()?.len())));
        }
    }
    Ok(segments)
}

pub fn move_segment(name: SegmentName, from_folder: &Path, to_folder: &Path) -> io::Result<()> {
    let file_name = name.to_string();
    fs::rename(from_folder.join(&file_name), to_folder.join(&file_name))
}

/// Writes a file durably. After a crash, the file is either complete or as it was before.
pub fn write_atomically(folder: &Path, file_name: impl ToString, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(folder)?;
    file.as_file_mut().write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(folder.join(file_name.to_string()))?;
    File::open(folder)?.sync_all()
}
