//! Follows a history file or an epoch file as it grows and is rotated.
//!
//! A file is identified by its fingerprint, a digest of its first ad. The fingerprint survives a rename, and a new file
//! has a different fingerprint.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use classad::Reader;
use gridscope_schema::document::digest;
use serde::{Deserialize, Serialize};

use super::queue_log::PassError;
use super::{AdSource, Intake};

/// The most bytes of a file's first ad that go into its fingerprint.
const MAX_FINGERPRINT_BYTES: u64 = 64 << 10;
/// About how much one pass reads before the monitor turns to the queue again.
const PASS_BUDGET_BYTES: u64 = 32 << 20;

/// How far each file has been read, by the file's fingerprint.
pub type Positions = BTreeMap<String, FilePosition>;

/// A position in a file. The checkpoint has it as `[offset, line]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct FilePosition {
    offset: u64,
    line: u64,
}

impl FilePosition {
    const START: FilePosition = FilePosition { offset: 0, line: 1 };
}

impl From<(u64, u64)> for FilePosition {
    fn from((offset, line): (u64, u64)) -> Self {
        FilePosition { offset, line }
    }
}

impl From<FilePosition> for (u64, u64) {
    fn from(position: FilePosition) -> Self {
        (position.offset, position.line)
    }
}

/// The file that the schedd appends to, as it was at one pass.
struct LiveFile {
    /// The open file. Holding it open keeps its inode number from being reused.
    file: File,
    inode: u64,
    length: u64,
}

impl LiveFile {
    fn open(path: &Path) -> io::Result<Option<LiveFile>> {
        let Some(file) = open_if_present(path)? else { return Ok(None) };
        let metadata = file.metadata()?;
        Ok(Some(LiveFile { file, inode: metadata.ino(), length: metadata.len() }))
    }
}

/// A rotated file that could not be read.
pub struct UnreadableFile {
    pub path: PathBuf,
    pub error: io::Error,
}

/// A history file or an epoch file, together with its rotated files.
pub struct History {
    path: PathBuf,
    pub positions: Positions,
    /// The live file at the last pass.
    live: Option<LiveFile>,
    /// Whether the last pass stopped before the end of the live file.
    is_behind: bool,
    /// The rotated files that are still to be read, the newest last.
    backlog: Vec<PathBuf>,
    /// The rotated files that could not be read. They are tried again once the backlog is empty.
    unreadable: Vec<UnreadableFile>,
}

/// Lists the rotated files of `path`, such as `history.20261225T050123`, the newest last.
pub fn rotated_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let prefix = format!("{}.", path.file_name().unwrap_or_default().to_string_lossy());
    let is_timestamp =
        |suffix: &str| !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit() || byte == b'T');
    let mut files = Vec::new();
    for entry in path.parent().unwrap_or(Path::new(".")).read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().strip_prefix(&prefix).is_some_and(is_timestamp) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn open_if_present(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns a file's fingerprint, or `None` while its first ad is incomplete.
fn fingerprint(mut file: &File) -> io::Result<Option<String>> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(MAX_FINGERPRINT_BYTES).read_to_end(&mut start)?;
    if let Some(end) = first_banner_end(&start) {
        start.truncate(end);
    } else if (start.len() as u64) < MAX_FINGERPRINT_BYTES {
        return Ok(None);
    }
    // Checkpoints store fingerprints, so this conversion is frozen. `text::decode` would drop a byte order mark.
    let digest_input = String::from_utf8_lossy(&start);
    Ok(Some(format!("{:016x}", digest(&[&digest_input]))))
}

/// Returns the offset of the newline that ends the first banner.
fn first_banner_end(text: &[u8]) -> Option<usize> {
    let banner_start = memchr::memmem::find(text, b"\n***")? + 1;
    Some(banner_start + memchr::memchr(b'\n', &text[banner_start..])?)
}

impl History {
    pub fn new(path: PathBuf, positions: Positions) -> Self {
        History { path, positions, live: None, is_behind: false, backlog: Vec::new(), unreadable: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether the last pass left anything to read, in the live file or in a rotated file.
    pub fn has_backlog(&self) -> bool {
        self.is_behind || !self.backlog.is_empty()
    }

    pub fn first_unreadable(&self) -> Option<&UnreadableFile> {
        self.unreadable.first()
    }

    /// Returns whether the last pass stopped before the end of the live file.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Reads what is new in the live file and then the rotated files, until the budget of one pass is spent.
    pub fn pass(&mut self, intake: &mut Intake) -> Result<(), PassError> {
        // The live file is opened before the rotated files are listed, so the next pass sees a rotation in between.
        let live = LiveFile::open(&self.path)?;
        let same_file = live.as_ref().zip(self.live.as_ref()).filter(|(now, before)| now.inode == before.inode);
        let is_unchanged = same_file.is_some_and(|(now, before)| now.length == before.length);
        if same_file.is_none() {
            self.list_backlog(live.as_ref(), intake)?;
        }

        let mut budget = if intake.collector.has_room_for_backlog() { PASS_BUDGET_BYTES } else { 0 };
        match &live {
            None => self.is_behind = false,
            Some(_) if is_unchanged && !self.is_behind => {}
            Some(live) => {
                let reached_end = self.read_file(&live.file, &self.path.clone(), intake, &mut budget)?;
                self.is_behind = !reached_end;
            }
        }
        self.live = live;
        self.read_backlog(intake, budget)
    }

    /// Makes all rotated files the backlog, and forgets the positions in files that have been deleted.
    fn list_backlog(&mut self, live: Option<&LiveFile>, intake: &mut Intake) -> io::Result<()> {
        let mut existing = Vec::new();
        if let Some(live) = live {
            existing.extend(fingerprint(&live.file)?);
        }
        self.backlog = rotated_files(&self.path)?;
        self.unreadable.clear();
        for path in &self.backlog {
            if let Ok(Some(fingerprint)) = File::open(path).and_then(|file| fingerprint(&file)) {
                existing.push(fingerprint);
            }
        }

        let had_positions = !self.positions.is_empty();
        self.positions.retain(|fingerprint, _| existing.contains(fingerprint));
        let has_files = live.is_some() || !self.backlog.is_empty();
        if had_positions && self.positions.is_empty() && has_files {
            let problem = "every file that had been read is gone, so jobs that ended since then may be lost";
            intake.collector.skip(&self.path.display().to_string(), None, problem);
        }
        Ok(())
    }

    /// Reads rotated files, the newest first, until `budget` bytes are spent.
    fn read_backlog(&mut self, intake: &mut Intake, mut budget: u64) -> Result<(), PassError> {
        if self.backlog.is_empty() && budget > 0 {
            self.backlog.extend(self.unreadable.drain(..).map(|file| file.path).rev());
        }
        while budget > 0
            && let Some(path) = self.backlog.last().cloned()
        {
            let reached_end = match open_if_present(&path) {
                Ok(Some(file)) => self.read_file(&file, &path, intake, &mut budget),
                Ok(None) => Ok(true),
                Err(error) => Err(PassError::Read(error)),
            };
            match reached_end {
                Ok(true) => {}
                Ok(false) => break,
                Err(PassError::Read(error)) => self.unreadable.push(UnreadableFile { path, error }),
                Err(error) => return Err(error),
            }
            self.backlog.pop();
        }
        Ok(())
    }

    /// Reads about `budget` bytes of a file, and subtracts them from `budget`. Returns whether the end was reached.
    fn read_file(
        &mut self,
        mut file: &File,
        path: &Path,
        intake: &mut Intake,
        budget: &mut u64,
    ) -> Result<bool, PassError> {
        let Some(fingerprint) = fingerprint(file)? else { return Ok(true) };
        let length = file.metadata()?.len();
        let saved = self.positions.get(&fingerprint).copied();
        let start = saved.filter(|position| position.offset <= length).unwrap_or(FilePosition::START);
        if *budget == 0 {
            return Ok(start.offset == length);
        }

        let name = path.display().to_string();
        let mut reached = start;
        let mut window_bytes = *budget;
        // A damaged part can be longer than the budget, and must be skipped whole, so the window grows to cover it.
        let summary = loop {
            file.seek(SeekFrom::Start(start.offset))?;
            let mut reader = Reader::following(file.take(window_bytes), start.into());
            let summary = intake.read_all(&name, &mut reader, AdSource::History)?;
            reached = reached.max(reader.position().into());
            if reached > start || start.offset + window_bytes >= length || summary.error.is_some() {
                break summary;
            }
            window_bytes *= 4;
        };

        let reached_end = start.offset + window_bytes >= length;
        let is_rotated = path != self.path;
        if reached_end && is_rotated && reached.offset < length && summary.error.is_none() {
            intake.collector.skip(&name, Some(reached.line), "the file ends before this ad's banner");
            reached.offset = length;
        }
        *budget = if reached_end { budget.saturating_sub(reached.offset - start.offset) } else { 0 };
        self.positions.insert(fingerprint, reached);
        match summary.error {
            Some(error) => Err(error.into()),
            None => Ok(reached_end),
        }
    }
}
