//! Follows a history or epoch file through rotation.
//!
//! A file is known by a digest of its first ad, which a rename keeps and a new file does not share.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use classad::Reader;
use gridscope_schema::document::digest;

use super::queue_log::ReplayError;
use super::{Intake, Source};

const FINGERPRINT_BYTES: u64 = 64 << 10;
/// How much one pass reads before the queue gets its turn again.
const PASS_BYTES: u64 = 32 << 20;

/// The offset and line reached in each file, by its fingerprint.
pub type Positions = BTreeMap<String, (u64, u64)>;

pub struct History {
    path: PathBuf,
    pub positions: Positions,
    /// The live file and its length at the last pass. Holding it open keeps its inode from being used again.
    live: Option<(File, u64)>,
    /// Whether the last pass stopped short of the live file's end.
    is_behind: bool,
    /// Rotated files still to be read, the newest last.
    backlog: Vec<PathBuf>,
    /// Those that could not be read. They are tried again once the others are done.
    unreadable: Vec<(PathBuf, io::Error)>,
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
        History { path, positions, live: None, is_behind: false, backlog: Vec::new(), unreadable: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn has_backlog(&self) -> bool {
        self.is_behind || !self.backlog.is_empty()
    }

    pub fn unreadable(&self) -> Option<&(PathBuf, io::Error)> {
        self.unreadable.first()
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Reads a part of what is new in the live file, and then of any older files not yet read.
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
            let had_positions = !self.positions.is_empty();
            self.list_rotated(file.as_ref())?;
            if had_positions && self.positions.is_empty() && (file.is_some() || !self.backlog.is_empty()) {
                let problem = "every file that had been read is gone, so jobs that ended since then may be lost";
                intake.collector.skip(&self.path.display().to_string(), None, problem);
            }
        }
        let mut budget = if intake.collector.has_room_for_backlog() { PASS_BYTES } else { 0 };
        self.is_behind &= file.is_some();
        if let Some(file) = file.as_ref().filter(|_| now != before || self.is_behind) {
            self.is_behind = !self.read(file, &self.path.clone(), intake, &mut budget)?;
        }
        self.live = file.zip(now.map(|(_, length)| length));

        if self.backlog.is_empty() && budget > 0 {
            self.backlog.extend(self.unreadable.drain(..).map(|(path, _)| path).rev());
        }
        while let Some(path) = self.backlog.last().filter(|_| budget > 0).cloned() {
            let result = match open_if_present(&path) {
                Ok(Some(file)) => self.read(&file, &path, intake, &mut budget),
                other => other.map(|_| true).map_err(ReplayError::Read),
            };
            match result {
                Ok(true) => {}
                Ok(false) => break,
                Err(ReplayError::Read(error)) => self.unreadable.push((path, error)),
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
        self.unreadable.clear();
        present.extend(self.backlog.iter().filter_map(|path| fingerprint(&File::open(path).ok()?).ok()?));
        self.positions.retain(|known, _| present.contains(known));
        Ok(())
    }

    /// Reads about `budget` bytes, and takes them off it. Returns whether it reached the end.
    fn read(
        &mut self,
        mut file: &File,
        path: &Path,
        intake: &mut Intake,
        budget: &mut u64,
    ) -> Result<bool, ReplayError> {
        let Some(fingerprint) = fingerprint(file)? else { return Ok(true) };
        let length = file.metadata()?.len();
        let from = self.positions.get(&fingerprint).copied().filter(|(offset, _)| *offset <= length).unwrap_or((0, 1));
        let name = path.display().to_string();
        let (mut reached, mut stretch) = (from, *budget);
        // Damage can go on for longer than the budget, and has to be passed over whole.
        let outcome = loop {
            if stretch == 0 {
                return Ok(from.0 == length);
            }
            file.seek(SeekFrom::Start(from.0))?;
            let mut reader = Reader::following(file.take(stretch), from);
            let outcome = intake.read_all(&name, &mut reader, Source::History)?;
            reached = reached.max(reader.position());
            if reached > from || from.0 + stretch >= length || outcome.error.is_some() {
                break outcome;
            }
            stretch *= 4;
        };
        let is_at_end = from.0 + stretch >= length;
        if is_at_end && path != self.path && reached.0 < length && outcome.error.is_none() {
            intake.collector.skip(&name, Some(reached.1), "the file ends before this ad's banner");
            reached.0 = length;
        }
        *budget = if is_at_end { budget.saturating_sub(reached.0 - from.0) } else { 0 };
        self.positions.insert(fingerprint, reached);
        outcome.error.map_or(Ok(is_at_end), |error| Err(error.into()))
    }
}
