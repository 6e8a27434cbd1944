//! Finds the rows of one table that share an id but are different jobs.
//!
//! Exports from a database often give every task of an array the array's id. The first such row is stored as that
//! job. Each further one gets a mark that depends on its content alone, so importing it again changes nothing.

use std::collections::HashMap;

use gridscope_schema::UnixSeconds;
use gridscope_schema::document::digest;
use smallvec::SmallVec;

use super::facts::{Allocation, Reading};
use super::record::Column;
use super::times::Clock;

/// Of one job's rows, this many are compared with each new one.
const MAX_ROWS: usize = 400;

#[derive(Clone, Copy, PartialEq)]
struct Row {
    submitted: UnixSeconds,
    start: UnixSeconds,
    end: UnixSeconds,
    /// A digest of what every piece of one run has in common.
    run: u64,
    raw_id: Option<u32>,
}

#[derive(Default)]
pub struct Repeats {
    /// The rows that count as the job itself, by a digest of the table, cluster and id.
    jobs: HashMap<u64, SmallVec<[Row; 1]>>,
}

pub enum Repeat {
    /// The first row with its id, another day of the same run, or a later run.
    No,
    /// The very same run as an earlier row.
    Copy,
    /// Another job with the same id, and what tells it apart.
    Sibling(u64),
}

/// Whether `sacct --truncate` may have made the two rows of one run, by cutting it at midnight.
fn are_pieces(a: Row, b: Row, clock: &Clock) -> bool {
    let is_cut = |at: UnixSeconds| clock.is_midnight(at) || clock.is_midnight(at.saturating_add(1));
    let [first, second] = if (a.start, a.end) <= (b.start, b.end) { [a, b] } else { [b, a] };
    let has_real_start = first.start == second.start || is_cut(second.start);
    let has_real_end = first.end == second.end || is_cut(first.end.min(second.end));
    a.run == b.run && has_real_start && has_real_end
}

/// One job has one run for each submission, and never two at once.
fn are_two_jobs(a: Row, b: Row, clock: &Clock) -> bool {
    let is_same_submission = a.submitted > 0 && a.submitted == b.submitted;
    let do_touch = a.start <= b.end && b.start <= a.end;
    let do_overlap = a.start < b.end && b.start < a.end;
    let do_conflict = is_same_submission || do_overlap || (do_touch && a.submitted < 0 && a.run == b.run);
    do_conflict && (a.raw_id.is_none() || a.raw_id != b.raw_id) && !are_pieces(a, b, clock)
}

impl Repeats {
    pub fn check(&mut self, Allocation { record, steps, .. }: &Allocation, reading: &Reading, clock: &Clock) -> Repeat {
        let Some((start, end)) = reading.ended_run else { return Repeat::No };
        let text = |column| record.get(column).unwrap_or_default();
        let id = record.id().unwrap_or_default();
        let state = text(Column::State);
        // Slurm's own output tells its jobs apart. A resized job has a row for each size.
        if id.contains(['_', '+']) || steps.accounts.step_count > 0 || state == "RESIZING" {
            return Repeat::No;
        }
        let run = digest(&[text(Column::RawId), text(Column::User), text(Column::NodeList), state, text(Column::Name)]);
        let row = Row { submitted: reading.key.submitted, start, end, run, raw_id: text(Column::RawId).parse().ok() };
        let known = self.jobs.entry(digest(&[&record.table.to_string(), &reading.key.scheduler, id])).or_default();
        if known.contains(&row) {
            return Repeat::Copy;
        }
        if known.iter().any(|earlier| are_two_jobs(*earlier, row, clock)) {
            return Repeat::Sibling(digest(&[&format!("{start} {end} {run}")]));
        }
        if known.len() < MAX_ROWS {
            known.push(row);
        }
        Repeat::No
    }
}
