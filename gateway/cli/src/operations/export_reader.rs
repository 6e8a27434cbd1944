//! Reads an export or a backup into a store, for `gridscope restore` and `gridscope import`.

use std::collections::BTreeMap;
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail};
use gridscope_agent::sources::files::input;
use gridscope_runtime::format::{count, counted};
use gridscope_service::maintenance::{EXPORT_FORMAT, Operation, StepCursor};

use super::backup_files::FileRestorer;
use super::export_format::{END_MEMBER, FILE_MEMBER, HEADER_MEMBER, parse_member, starts_with_member};
use super::tally::Tally;
use crate::client::Client;

const READ_BUFFER_BYTES: usize = 1 << 20;
/// Lines are sent to the gateway once they add up to this length.
const BATCH_SIZE_BYTES: usize = 4 << 20;
const MAX_HEADER_BYTES: u64 = 10_000;
const MAX_LINE_BYTES: u64 = 64 << 20;

/// An export or a backup whose first line has been read and checked.
pub struct ExportReader {
    /// The file's name in messages.
    name: String,
    /// The rest of the file, decompressed and converted to UTF-8.
    text: BufReader<Box<dyn Read>>,
    made: String,
    /// The number of the line that was read last.
    line_number: u64,
    /// The number of lines so far that are not blank.
    line_count: u64,
    /// The number of lines that the export was written with. `None` until its last line has been read.
    written_line_count: Option<u64>,
    is_at_end: bool,
}

impl ExportReader {
    /// Opens a file, or standard input for `-`. Fails unless the first line is the header of a restorable export.
    pub fn open(path: &Path) -> anyhow::Result<ExportReader> {
        let name =
            if path == Path::new(input::STANDARD_INPUT) { "standard input".into() } else { path.display().to_string() };
        let cannot_read = || format!("cannot read {name}");
        let decoded = input::open(path).and_then(input::decoded).with_context(cannot_read)?;
        let mut text = BufReader::with_capacity(READ_BUFFER_BYTES, decoded);
        let mut first_line = Vec::new();
        text.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut first_line).with_context(cannot_read)?;

        let header = parse_member(&first_line, HEADER_MEMBER);
        let Some(format) = header["format"].as_u64() else {
            bail!("{name}: line 1 is not that of a gridscope backup or export, which has one JSON object a line");
        };
        if format > EXPORT_FORMAT {
            bail!("{name} has format {format}, which needs a newer gridscope");
        }
        if header["simulated"] == true {
            bail!("{name} holds the demo's simulated jobs, which no store takes");
        }
        let made = header["made"].as_str().unwrap_or_default().into();
        Ok(ExportReader { name, text, made, line_number: 1, line_count: 1, written_line_count: None, is_at_end: false })
    }

    /// Returns the time at which the export was made, as its header has it.
    pub(super) fn made(&self) -> &str {
        &self.made
    }

    /// Merges the export into the store, without any files, tokens or subscriptions that it has.
    pub fn import(self, client: &mut Client, tally: &mut Tally) -> anyhow::Result<()> {
        self.restore(client, None, false, tally)
    }

    /// Merges the export into the store. Without `files`, a backup's files are skipped.
    pub(super) fn restore(
        mut self,
        client: &mut Client,
        files: Option<&FileRestorer>,
        with_tokens: bool,
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let problem_prefix = format!("{}: ", self.name);
        let mut cursor = StepCursor::default();
        let earlier_counts = tally.counts().clone();
        while !self.is_at_end {
            let first_line = self.line_number + 1;
            let lines = self.read_batch(files, tally);
            let outcome = client.run_operation_step(&Operation::Restore { lines, first_line, with_tokens }, cursor)?;
            tally.add_step(&outcome, &problem_prefix);
            cursor = outcome.next.unwrap_or_default();
        }
        self.check_line_count(tally);

        // The export may have brought data under former names, or renames that this store's own data lacks.
        if tally.count("renames") > 0 {
            Tally::run(client, &Operation::Rename(None))?;
        }
        // This store may still have data of people who were erased in the export's store. That includes the erasures
        // from an earlier restore that was killed.
        if tally.count("erasures") > 0 {
            Tally::run(client, &Operation::Erase { names: Vec::new(), is_dry_run: false })?;
        }
        self.note_deletions(tally, &earlier_counts);
        client.refresh()
    }

    /// Returns the next lines for the gateway.
    ///
    /// A line that is unreadable, or that the command handles itself, is left blank. This keeps the line numbers in the
    /// gateway's messages right.
    fn read_batch(&mut self, files: Option<&FileRestorer>, tally: &mut Tally) -> String {
        let mut batch = String::new();
        let mut line = Vec::new();
        while !self.is_at_end && batch.len() < BATCH_SIZE_BYTES {
            line.clear();
            self.line_number += 1;
            let handled = match self.read_line(&mut line) {
                Ok(()) => self.handle_line(&line, &mut batch, files, tally),
                Err(error) => Err(error.to_string()),
            };
            if let Err(problem) = handled {
                tally.add_problem(&format!("{}: line {}: {problem}", self.name, self.line_number));
            }
            if !line.trim_ascii().is_empty() {
                self.line_count += 1;
            }
            batch.push('\n');
        }
        batch
    }

    /// Reads the next line into `line`, which stays empty at the end of the file.
    ///
    /// A line that is too long is an error, after which reading continues. Any other error ends the file.
    fn read_line(&mut self, line: &mut Vec<u8>) -> io::Result<()> {
        let result = self.text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', line);
        self.is_at_end = matches!(result, Ok(0) | Err(_));
        if result? as u64 == MAX_LINE_BYTES {
            self.is_at_end = self.text.skip_until(b'\n').is_err();
            return Err(io::Error::other(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20)));
        }
        Ok(())
    }

    /// Handles the last line and the lines of files, and appends any other line to `batch`.
    fn handle_line(
        &mut self,
        line: &[u8],
        batch: &mut String,
        files: Option<&FileRestorer>,
        tally: &mut Tally,
    ) -> Result<(), String> {
        if starts_with_member(line, END_MEMBER) {
            self.written_line_count = parse_member(line, END_MEMBER)["lines"].as_u64();
        } else if starts_with_member(line, FILE_MEMBER) {
            if let Some(files) = files {
                files.restore(&parse_member(line, FILE_MEMBER), tally).map_err(|error| format!("{error:#}"))?;
            }
        } else {
            // Invalid UTF-8 means damage. Replacing the invalid bytes would store a changed record unnoticed.
            let text = std::str::from_utf8(line).map_err(|_| "it is not UTF-8")?;
            batch.push_str(text.trim_end());
        }
        Ok(())
    }

    /// Reports an export that is cut off, or that has another number of lines than it was written with.
    fn check_line_count(&self, tally: &mut Tally) {
        let name = &self.name;
        let Some(written) = self.written_line_count else {
            let lines = counted(self.line_count, "line");
            tally.add_problem(&format!("{name}: it is cut off after {lines}, and all later records are missing"));
            return;
        };
        if written != self.line_count {
            let found = count(self.line_count);
            tally.add_note(format!("{name}: it was written with {} lines, and has {found}", count(written)));
        }
    }

    /// Adds notes about the jobs that were deleted or left out because of an expiry, an erasure or a withdrawal.
    ///
    /// `earlier_counts` are the tally's counts from other exports.
    fn note_deletions(&self, tally: &mut Tally, earlier_counts: &BTreeMap<String, u64>) {
        let name = &self.name;
        if let Some(jobs) = jobs_in_words(tally, earlier_counts, "removedJobs") {
            tally.add_note(format!(
                "{name}: the file lists {jobs} of this store as expired or erased, so only their usage is kept"
            ));
        }
        if let Some(jobs) = jobs_in_words(tally, earlier_counts, "withdrawnJobsLeftOut") {
            tally.add_note(format!("{name}: left out {jobs} of imports or origins that have been withdrawn since"));
        }
        if let Some(jobs) = jobs_in_words(tally, earlier_counts, "withdrawnJobs") {
            tally.add_note(format!(
                "{name}: the file lists imports or origins as withdrawn, so {jobs} of this store were removed too"
            ));
        }
    }
}

/// Returns the growth of a count as a text such as `2 jobs`, or `None` if the count has not grown.
fn jobs_in_words(tally: &Tally, earlier_counts: &BTreeMap<String, u64>, count_name: &str) -> Option<String> {
    let job_count = tally.count(count_name) - earlier_counts.get(count_name).unwrap_or(&0);
    (job_count > 0).then(|| counted(job_count, "job"))
}
