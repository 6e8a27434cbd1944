//! Opens a job's file safely, and reads a bounded part of it.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use gridscope_runtime::text;
use gridscope_schema::UnixSeconds;
use rustix::fs::{Mode, OFlags};

use crate::lines::{is_line_break, without_controls};

const HEAD_BYTES: usize = 32 << 10;
const TAIL_BYTES: usize = 256 << 10;
/// The most that [`read_tail`] reads.
const MAX_SHOWN_BYTES: u64 = 4 << 20;
const MAX_SHOWN_LINE_BYTES: usize = 4096;

/// Which files may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Any regular file that this process can read. Links are followed.
    Caller,
    /// Only a regular file that this uid owns, and that the path does not name through a final symbolic link.
    OwnedBy(u32),
}

/// Why a file was not read. Each message continues a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("does not exist")]
    Missing,
    /// The file is not a regular file. The value names its type.
    #[error("is a {0}")]
    NotRegular(&'static str),
    #[error("belongs to another account")]
    OtherOwner,
    #[error("was not last written during the run")]
    OtherRun,
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> ReadError {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ReadError::Missing,
            _ => ReadError::Unreadable(error),
        }
    }
}

/// The modification time and size of a file when it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileState {
    pub modified: UnixSeconds,
    pub size_bytes: u64,
}

/// The last lines of a file, without terminal escapes and control characters other than tabs. Secrets are not removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tail {
    pub lines: Vec<String>,
    /// Whether the file has more text before `lines`.
    pub is_cut: bool,
    pub size_bytes: u64,
    pub modified: UnixSeconds,
}

/// The text that is searched for an error. Neither part has a piece of a line that the other part or the gap cut off.
pub struct Window {
    pub head: String,
    /// Empty if `head` is the whole file.
    pub tail: String,
}

impl Window {
    pub fn of_text(text: &str) -> Window {
        let bytes = text.as_bytes();
        if bytes.len() <= HEAD_BYTES + TAIL_BYTES {
            return Window { head: text.into(), tail: String::new() };
        }
        Window::of_ends(&bytes[..HEAD_BYTES], &bytes[bytes.len() - TAIL_BYTES..])
    }

    /// Drops the cut lines, because a part of a secret cannot be recognised as one.
    fn of_ends(head: &[u8], tail: &[u8]) -> Window {
        // If the head is all one line, its end is dropped later, with that of every long line.
        let head_end = head.iter().rposition(|byte| is_line_break(*byte)).unwrap_or(head.len());
        let tail_start = tail.iter().position(|byte| is_line_break(*byte) || *byte == 0).unwrap_or(tail.len());
        Window { head: text::decode(&head[..head_end]).into(), tail: text::decode(&tail[tail_start..]).into() }
    }
}

pub struct OpenFile {
    file: File,
    pub state: FileState,
}

impl OpenFile {
    pub fn open(path: &Path, access: Access) -> Result<OpenFile, ReadError> {
        let mut flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        // Opening a pipe or a device can have effects, so the path is checked first.
        if access == Access::Caller {
            check(&path.metadata()?, access)?;
        } else {
            check(&path.symlink_metadata()?, access)?;
            flags |= OFlags::NOFOLLOW;
        }
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?);
        // The path may name another file by now. Only this check is binding.
        let metadata = file.metadata()?;
        check(&metadata, access)?;
        Ok(OpenFile { file, state: FileState { modified: metadata.mtime(), size_bytes: metadata.len() } })
    }

    fn read(&mut self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length as usize);
        if offset > 0 {
            self.file.seek(SeekFrom::Start(offset))?;
        }
        (&self.file).take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads the head and the tail. Nothing beyond the stated size is read, so the files in `/proc` count as empty.
    pub fn read_window(mut self) -> io::Result<Window> {
        let size = self.state.size_bytes;
        if size <= (HEAD_BYTES + TAIL_BYTES) as u64 {
            return Ok(Window { head: text::decode(&self.read(0, size)?).into(), tail: String::new() });
        }
        let head = self.read(0, HEAD_BYTES as u64)?;
        let tail = self.read(size - TAIL_BYTES as u64, TAIL_BYTES as u64)?;
        Ok(Window::of_ends(&head, &tail))
    }
}

fn check(metadata: &Metadata, access: Access) -> Result<(), ReadError> {
    let file_type = metadata.file_type();
    if !file_type.is_file() {
        let names = [
            (file_type.is_dir(), "folder"),
            (file_type.is_symlink(), "symbolic link"),
            (file_type.is_fifo(), "pipe"),
            (file_type.is_socket(), "socket"),
        ];
        let name = names.into_iter().find_map(|(is_type, name)| is_type.then_some(name));
        return Err(ReadError::NotRegular(name.unwrap_or("device")));
    }
    match access {
        Access::OwnedBy(uid) if metadata.uid() != uid => Err(ReadError::OtherOwner),
        _ => Ok(()),
    }
}

/// Returns up to `max_lines` lines from the last 4 MiB of a file. Each line is cut to 4 KiB.
///
/// Of a line that was redrawn with carriage returns, such as a progress bar, only the last state is kept.
pub fn read_tail(path: &Path, access: Access, max_lines: usize) -> Result<Tail, ReadError> {
    let mut file = OpenFile::open(path, access)?;
    let FileState { modified, size_bytes } = file.state;
    let offset = size_bytes.saturating_sub(MAX_SHOWN_BYTES);
    let bytes = file.read(offset, size_bytes - offset)?;
    let content = text::decode(&bytes);
    let whole_lines = match content.split_once('\n') {
        Some((_cut_line, rest)) if offset > 0 && !rest.is_empty() => rest,
        _ => &content,
    };
    let mut newest_first = whole_lines.lines().rev();
    let mut lines: Vec<String> = newest_first.by_ref().take(max_lines).map(shown_line).collect();
    lines.reverse();
    Ok(Tail { lines, is_cut: offset > 0 || newest_first.next().is_some(), size_bytes, modified })
}

fn shown_line(line: &str) -> String {
    let last_state = line.rsplit('\r').map(without_controls).find(|state| !state.trim().is_empty());
    text::truncate(&last_state.unwrap_or_default(), MAX_SHOWN_LINE_BYTES)
}
