//! The table columns for numbers of attempts by state.

use crate::output::{Column, cell};
use crate::queries::StateCounts;

/// Returns a column for each state. A state that no row has is hidden.
pub fn state_columns<T: 'static>(counts_of: fn(&T) -> StateCounts) -> Vec<Column<T>> {
    let column = |header, count_of: fn(StateCounts) -> i64| {
        Column::number(header, move |row| cell::count(count_of(counts_of(row)))).optional()
    };
    vec![
        column("PENDING", |counts| counts.pending),
        column("RUNNING", |counts| counts.running),
        column("HELD", |counts| counts.held),
        column("TRANSFERRING", |counts| counts.transferring),
        column("SUCCEEDED", |counts| counts.succeeded),
        column("FAILED", |counts| counts.failed),
        column("RETRYING", |counts| counts.retrying),
        column("EVICTED", |counts| counts.evicted),
        column("CANCELLED", |counts| counts.cancelled),
        column("UNKNOWN", |counts| counts.unknown),
        column("PROBES CUT OFF", |counts| counts.probes_cut_off),
    ]
}
