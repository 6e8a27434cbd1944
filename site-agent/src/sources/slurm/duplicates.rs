//! Finds the rows of one table that share an id but are different jobs.
//!
//! Exports from a database often give every task of an array the array's id. The first such row is stored as the job
//! with that id. Each further row is a "sibling", and gets a mark that becomes part of its id. The mark depends only on
//! the row's content, so importing the row again changes nothing.

use std::collections::HashMap;

use gridscope_schema::UnixSeconds;
use gridscope_schema::document::digest;
use smallvec::SmallVec;

use super::facts::{Allocation, EndedRun, RecordFacts};
use super::record::{Column, Record};
use super::times::TimeParser;

/// The largest number of one job's rows that a new row is compared with.
const MAX_ROWS_PER_JOB: usize = 400;

/// How a row relates to an earlier row with the same id.
pub enum Duplicate {
    /// The row has exactly the same run.
    Copy,
    /// The row is another job. `mark` is a hash of the row, which distinguishes the job from others with the same id.
    Sibling { mark: u64 },
}

#[derive(Default)]
pub struct DuplicateDetector {
    /// The rows that are not siblings, by a digest of their table number, cluster and id.
    rows_by_job: HashMap<u64, SmallVec<[RowSummary; 1]>>,
}

#[derive(Clone, Copy, PartialEq)]
struct RowSummary {
    /// The submission time, or a negative number if the row has none.
    submitted: UnixSeconds,
    start: UnixSeconds,
    end: UnixSeconds,
    /// See [`run_digest`].
    run_digest: u64,
    raw_id: Option<u32>,
}

impl DuplicateDetector {
    /// Returns whether a row is a copy or a sibling of an earlier row with the same table, cluster and id.
    ///
    /// Returns `None` if the row is neither, and should be stored under its plain id. That is the case for:
    ///
    /// - a row without a start or an end;
    /// - a row that has steps, or whose id has an array index or a heterogeneous job's offset;
    /// - a row in the state `RESIZING`;
    /// - the first row with its id;
    /// - a row that can be the same job as every earlier row: another run, another day's piece of the same run, or a
    ///   row with the same raw id.
    pub fn check(
        &mut self,
        allocation: &Allocation,
        facts: &RecordFacts,
        time_parser: &TimeParser,
    ) -> Option<Duplicate> {
        let EndedRun { start, end } = facts.ended_run?;
        let record = &allocation.record;
        let id = record.id().unwrap_or_default();
        // Array indexes and steps show that this is Slurm's own output, which tells its jobs apart.
        let is_from_slurm = id.contains(['_', '+']) || allocation.steps.accounts.step_count > 0;
        // A resized job has a row for each size.
        if is_from_slurm || record.has_state("RESIZING") {
            return None;
        }
        let run_digest = run_digest(record);
        let raw_id = record.get(Column::RawId).and_then(|raw_id| raw_id.parse().ok());
        let row = RowSummary { submitted: facts.key.submitted, start, end, run_digest, raw_id };
        let job_digest = digest(&[&record.table_number.to_string(), &facts.key.scheduler, id]);
        let earlier_rows = self.rows_by_job.entry(job_digest).or_default();
        if earlier_rows.contains(&row) {
            return Some(Duplicate::Copy);
        }
        if earlier_rows.iter().any(|earlier| are_different_jobs(*earlier, row, time_parser)) {
            return Some(Duplicate::Sibling { mark: digest(&[&format!("{start} {end} {run_digest}")]) });
        }
        if earlier_rows.len() < MAX_ROWS_PER_JOB {
            earlier_rows.push(row);
        }
        None
    }
}

/// Hashes the values that all pieces of one run have in common. Stored ids depend on this, so it must never change.
fn run_digest(record: &Record) -> u64 {
    let value = |column| record.get(column).unwrap_or_default();
    let name = record.get(Column::Latin1Name).unwrap_or(value(Column::Name));
    digest(&[value(Column::RawId), value(Column::User), value(Column::NodeList), value(Column::State), name])
}

/// Whether two rows cannot belong to one job. A job has one run for each submission, and never two runs at once.
fn are_different_jobs(a: RowSummary, b: RowSummary, time_parser: &TimeParser) -> bool {
    let has_same_submission = a.submitted > 0 && a.submitted == b.submitted;
    let overlap = a.start < b.end && b.start < a.end;
    let touch = a.start <= b.end && b.start <= a.end;
    let conflict = has_same_submission || overlap || (touch && a.submitted < 0 && a.run_digest == b.run_digest);
    let has_same_raw_id = a.raw_id.is_some() && a.raw_id == b.raw_id;
    conflict && !has_same_raw_id && !are_pieces_of_one_run(a, b, time_parser)
}

/// Whether `sacct --truncate` may have made both rows from one run, by cutting the run at midnight.
fn are_pieces_of_one_run(a: RowSummary, b: RowSummary, time_parser: &TimeParser) -> bool {
    let is_day_boundary =
        |at: UnixSeconds| time_parser.is_midnight(at) || time_parser.is_midnight(at.saturating_add(1));
    let starts_agree = a.start == b.start || is_day_boundary(a.start.max(b.start));
    let ends_agree = a.end == b.end || is_day_boundary(a.end.min(b.end));
    a.run_digest == b.run_digest && starts_agree && ends_agree
}
