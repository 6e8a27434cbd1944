//! Follows a history or epoch file through rotation.
//!
//! A file is known by a digest of its first ad, which a rename keeps and a new file does not share.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use classad::Reader;
use gridscope_schema::document::digest;

use super::queue_log::ReplayError;
use super::{Intake, Source};

const FINGERPRINT_BYTES: u64 = 64 << 10;
/// How much old history one pass reads before the live files get their turn again.
const BACKFILL_BYTES: u64 = 64 << 20;

/// The offset and line reached in each file, by its fingerprint.
pub type Positions = BTreeMap<String, (u64, u64)>;

pub struct History {
    path: PathBuf,
    pub positions: Positions,
    /// The live file and its length at the last pass. Holding it open keeps its inode from being used again.
    live: Option<(File, u64)>,
    /// Rotated files still to be read, the newest last.
    backlog: Vec<PathBuf>,
}

/// The rotated files of `path`, such as `history.20261225T050123`, the newest last.
pub fn rotated(path: &Path) -> io::Result<Vec<PathBuf>> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().to_string_lossy());
    let mut found = Vec::new();
    for entry in path.parent().unwrap_or(Path::new(".")).read_dir()? {
        let entry = entry?;
        let is_stamp =
            |suffix: &str| !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit() || byte == b'T');
        if entry.file_name().to_string_lossy().strip_prefix(&prefix).is_some_and(is_stamp) {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// `None` until the first ad is whole.
fn fingerprint(mut file: &File) -> io::Result<Option<String>> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(FINGERPRINT_BYTES).read_to_end(&mut start)?;
    let banner_end =
        memchr::memmem::find(&start, b"\n***").and_then(|at| Some(at + 1 + memchr::memchr(b'\n', &start[at + 1..])?));
    let length = banner_end.or((start.len() as u64 == FINGERPRINT_BYTES).then_some(start.len()));
    Ok(length.map(|length| format!("{:016x}", digest(&[&String::from_utf8_lossy(&start[..length])]))))
}

impl History {
    pub fn new(path: PathBuf, positions: Positions) -> Self {
        History { path, positions, live: None, backlog: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Reads what is new in the live file, and a part of any older files not yet read.
    pub fn pass(&mut self, intake: &mut Intake) -> Result<(), ReplayError> {
        // Opened before the listing, so that a rotation in between is seen at the next pass.
        let file = open_if_present(&self.path)?;
        let now = file.as_ref().map(File::metadata).transpose()?;
        let before = self
            .live
            .as_ref()
            .map(|(file, length)| Ok::<_, io::Error>((file.metadata()?.ino(), *length)))
            .transpose()?;
        let now = now.map(|metadata| (metadata.ino(), metadata.len()));
        if before.is_none_or(|(inode, _)| now.is_none_or(|(other, _)| other != inode)) {
            self.list_rotated(file.as_ref())?;
        }
        if let Some(file) = file.as_ref().filter(|_| now != before) {
            self.read(file, &self.path.clone(), intake)?;
        }
        self.live = file.zip(now.map(|(_, length)| length));

        let mut budget = BACKFILL_BYTES;
        while let Some(path) = self.backlog.last().filter(|_| budget > 0).cloned() {
            let result = match open_if_present(&path) {
                Ok(Some(file)) => self.read(&file, &path, intake),
                other => other.map(|_| 0).map_err(ReplayError::Read),
            };
            match result {
                Ok(bytes) => budget = budget.saturating_sub(bytes),
                Err(ReplayError::Read(error)) => intake.collector.skip(&path.display().to_string(), None, error),
                Err(error) => return Err(error),
            }
            self.backlog.pop();
        }
        Ok(())
    }

    /// Also forgets the positions in files that have been deleted.
    fn list_rotated(&mut self, live: Option<&File>) -> io::Result<()> {
        let mut present: Vec<String> = live.map(fingerprint).transpose()?.flatten().into_iter().collect();
        self.backlog = rotated(&self.path)?;
        present.extend(self.backlog.iter().filter_map(|path| fingerprint(&File::open(path).ok()?).ok()?));
        self.positions.retain(|known, _| present.contains(known));
        Ok(())
    }

    /// Returns how many bytes were new.
    fn read(&mut self, mut file: &File, path: &Path, intake: &mut Intake) -> Result<u64, ReplayError> {
        let Some(fingerprint) = fingerprint(file)? else { return Ok(0) };
        let length = file.metadata()?.len();
        let from = self.positions.get(&fingerprint).copied().filter(|(offset, _)| *offset <= length).unwrap_or((0, 1));
        file.seek(SeekFrom::Start(from.0))?;
        let mut reader = Reader::following(file, from);
        let name = path.display().to_string();
        let outcome = intake.read_all(&name, &mut reader, Source::History)?;
        let (mut offset, line) = reader.position();
        if path != self.path && offset < length && outcome.error.is_none() {
            intake.collector.skip(&name, Some(line), "the file ends before this ad's banner");
            offset = length;
        }
        self.positions.insert(fingerprint, (offset, line));
        outcome.error.map_or(Ok(offset - from.0), |error| Err(error.into()))
    }
}
