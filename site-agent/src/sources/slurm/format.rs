//! Detects the format of Slurm's saved output, and reads it with the matching parser.

use std::io;
use std::io::BufRead;

use super::header::Header;
use super::record::{Record, Row};
use super::scontrol::{DetailedRecord, JobReader};
use super::table::TableReader;
use super::{header, jobcomp, json, scontrol};

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Table,
    /// A table that was saved without its header line, with the header to use.
    HeaderlessTable(Header),
    Jobcomp,
    Json,
    Scontrol,
}

/// What a parser found out about its source as a whole.
#[derive(Default)]
pub struct ReadOutcome {
    /// The number of a table's last line, if that line stops within a value.
    pub unterminated_line: Option<u64>,
}

impl Format {
    /// Detects the format from the first bytes of a file.
    pub fn detect(start: &[u8]) -> Option<Format> {
        if json::is_job_listing(start) {
            Some(Format::Json)
        } else if jobcomp::is_completion_log(start) {
            Some(Format::Jobcomp)
        } else if scontrol::is_job_listing(start) {
            Some(Format::Scontrol)
        } else if header::is_job_table(start) {
            Some(Format::Table)
        } else {
            None
        }
    }

    /// Returns the name of the format, for messages.
    pub fn name(&self) -> &'static str {
        match self {
            Format::Table | Format::HeaderlessTable(_) => "a table of sacct or squeue",
            Format::Jobcomp => "Slurm's jobcomp log",
            Format::Json => "the JSON of sacct or squeue",
            Format::Scontrol => "the output of scontrol",
        }
    }

    /// Calls `visit` with the line number and the parse result of each record, until `visit` returns false.
    pub(super) fn read(
        self,
        source: impl BufRead,
        mut visit: impl FnMut(Option<u64>, Result<DetailedRecord, String>) -> bool,
    ) -> io::Result<ReadOutcome> {
        let without_shares = |record: Record| DetailedRecord { record, shares: Vec::new() };
        let visit_row = |row: Row| visit(Some(row.line), row.record.map(without_shares));
        match self {
            Format::Table => return read_table(TableReader::new(source), visit_row),
            Format::HeaderlessTable(header) => return read_table(TableReader::with_header(source, header), visit_row),
            Format::Jobcomp => jobcomp::read(source, visit_row)?,
            Format::Json => json::read(source, |record| visit(None, Ok(without_shares(record))))?,
            Format::Scontrol => {
                let mut reader = JobReader::new(source);
                while let Some(entry) = reader.next_job()? {
                    if !visit(Some(entry.line), entry.job) {
                        break;
                    }
                }
            }
        }
        Ok(ReadOutcome::default())
    }
}

fn read_table(mut table: TableReader<impl BufRead>, mut visit: impl FnMut(Row) -> bool) -> io::Result<ReadOutcome> {
    while let Some(row) = table.next_row()? {
        if !visit(row) {
            break;
        }
    }
    Ok(ReadOutcome { unterminated_line: table.unterminated_line() })
}
