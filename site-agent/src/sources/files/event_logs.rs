//! Finds the event logs among the files of an import, and reads them.
//!
//! A results folder can have tens of thousands of small files, so each file is opened once and read with few calls.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::input;
use super::walk::InputFile;
use crate::sources::collector::Collector;
use crate::sources::htcondor::event_log::{EventLogs, Format, Source, is_named_as_dagman_out};

/// The number of bytes from which an event log is recognised.
const DETECTION_BYTES: u64 = 16 << 10;
const BUFFER_BYTES: usize = 64 << 10;
/// The parts of a file's name, after a dot, that mark a job's output or a submit file.
const JOB_FILE_EXTENSIONS: [&str; 8] = ["err", "error", "stderr", "out", "output", "stdout", "sub", "submit"];

/// Whether `path` is a regular file that holds an HTCondor event log in any format or DAGMan's own log, plain or gzipped.
pub fn is_event_log(path: &Path) -> bool {
    let start = || read_start(input::decoded(File::open(path)?)?);
    path.is_file() && start().is_ok_and(|start| Format::detect(path, &start).is_some())
}

/// Whether the file's name is that of a job's output or of a submit file.
pub fn is_job_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has_extension = name.split('.').skip(1).any(|part| JOB_FILE_EXTENSIONS.contains(&part));
    (has_extension && !name.contains(".log") && !is_named_as_dagman_out(path)) || name.starts_with("_condor_std")
}

/// Reads the first bytes. The bytes before an error are enough.
fn read_start(source: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(DETECTION_BYTES as usize);
    match source.take(DETECTION_BYTES).read_to_end(&mut start) {
        Err(error) if start.is_empty() => Err(error),
        _ => Ok(start),
    }
}

fn modification_time(path: &Path) -> UnixSeconds {
    let modified = path.metadata().ok().filter(|metadata| metadata.is_file()).and_then(|file| file.modified().ok());
    modified.and_then(|time| Timestamp::try_from(time).ok()).map_or_else(clock::now, Timestamp::as_second)
}

pub struct EventLogReader {
    pub logs: EventLogs,
    /// The folder of the last file, as it was given and as an absolute path.
    last_folder: Option<(PathBuf, PathBuf)>,
}

impl EventLogReader {
    pub fn new(zone: TimeZone) -> EventLogReader {
        EventLogReader { logs: EventLogs::new(zone), last_folder: None }
    }

    /// Reads a regular file if it is an event log, and returns whether it is.
    pub fn try_read(&mut self, file: &InputFile, collector: &mut Collector) -> io::Result<bool> {
        let mut source = File::open(&file.path)?;
        // One read takes all of a small file. The spare byte shows whether the file has grown since it was listed.
        let listed_bytes = file.size_bytes.unwrap_or(u64::MAX);
        let mut raw_start = vec![0; listed_bytes.saturating_add(1).min(DETECTION_BYTES) as usize];
        let length = source.read(&mut raw_start)?;
        let is_whole_file = length < raw_start.len() && length as u64 == listed_bytes;
        raw_start.truncate(length);
        // Compressed text and text with a byte order mark start with a byte that no plain log starts with.
        let is_plain = raw_start.first().is_some_and(|byte| (b'\t'..=b'~').contains(byte) && *byte != 0x1f)
            && (raw_start.contains(&b'\n') || !raw_start.contains(&b'\r'));
        if is_plain {
            let Some(format) = Format::detect(&file.path, &raw_start) else { return Ok(false) };
            if is_whole_file {
                self.read_buffered(file, format, raw_start.as_slice(), collector);
            } else {
                self.read(file, format, raw_start.as_slice().chain(source), collector);
            }
            return Ok(true);
        }
        let text = input::with_line_feeds(input::decoded(raw_start.as_slice().chain(source))?)?;
        let (start, text) = input::peek(text, DETECTION_BYTES)?;
        let Some(format) = Format::detect(&file.path, &start) else { return Ok(false) };
        self.read(file, format, text, collector);
        Ok(true)
    }

    /// Reads the decoded text of an event log.
    pub fn read(&mut self, file: &InputFile, format: Format, text: impl Read, collector: &mut Collector) {
        self.read_buffered(file, format, BufReader::with_capacity(BUFFER_BYTES, text), collector);
    }

    fn read_buffered(&mut self, file: &InputFile, format: Format, text: impl BufRead, collector: &mut Collector) {
        let path = file.size_bytes.and_then(|_| self.absolute_path(&file.path));
        let source = Source { name: &file.name, path, format, modified: &|| modification_time(&file.path) };
        if let Err(error) = self.logs.read(source, text, collector) {
            collector.skip(&file.name, None, format!("the rest of the file cannot be read: {error}"));
        }
    }

    /// Returns the path with its folder in canonical form, so that a DAG has one key however its folder is named.
    fn absolute_path(&mut self, path: &Path) -> Option<PathBuf> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if self.last_folder.as_ref().is_none_or(|(given, _)| given.as_os_str() != folder.as_os_str()) {
            self.last_folder = Some((folder.to_owned(), folder.canonicalize().ok()?));
        }
        let (_, absolute_folder) = self.last_folder.as_ref()?;
        Some(absolute_folder.join(path.file_name()?))
    }

    /// Reads the files that DAGMan keeps beside those that have been read. Returns the number of files.
    pub fn read_other_dag_files(&mut self, collector: &mut Collector) -> u64 {
        let mut file_count = 0;
        for plain_path in self.logs.unread_dag_files() {
            let mut gzip_path = plain_path.clone().into_os_string();
            gzip_path.push(".gz");
            let Some(path) = [plain_path, gzip_path.into()].into_iter().find(|path| path.is_file()) else { continue };
            let file = InputFile::new(&path, false);
            match self.try_read(&file, collector) {
                Ok(is_read) => file_count += u64::from(is_read),
                Err(error) => collector.skip(&file.name, None, error),
            }
        }
        file_count
    }
}
