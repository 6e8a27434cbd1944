//! Decides which attempt wrote a file that several attempts have had. A retry or a new submission overwrites its file.

use crate::queries::{AttemptFiles, Time};

/// How far the clock of a file server may differ from the scheduler's.
const CLOCK_SKEW_SECONDS: i64 = 300;
/// How long after a run's recorded end its file may still be written without raising a doubt.
const CLOSING_SECONDS: i64 = 2;

fn seconds(time: Option<Time>) -> Option<i64> {
    time.map(|Time(time)| time.as_second())
}

/// Whether a file was modified after the attempt had ended, and can be a later attempt's.
pub fn is_newer_than(attempt: &AttemptFiles, modified: i64) -> bool {
    !attempt.last || seconds(attempt.ended).is_some_and(|end| modified > end + CLOSING_SECONDS)
}

/// Returns the index of the attempt whose run is nearest to the time at which the file was `modified`.
pub fn writer(attempts: &[&AttemptFiles], modified: i64) -> Option<usize> {
    let rank = |attempt: &AttemptFiles| {
        let start = seconds(attempt.started)?;
        let distance = match seconds(attempt.ended) {
            Some(end) if modified >= end => modified - end,
            // HTCondor brings a file back only at the end, so a run that has just started has not written the file.
            _ if modified <= start => start - modified + 1,
            _ => 0,
        };
        Some((distance, -start, -attempt.retry))
    };
    let ranked = attempts.iter().enumerate().filter_map(|(index, attempt)| Some((rank(attempt)?, index)));
    ranked.min().map(|(_, index)| index)
}

/// Whether a file was last modified before the attempt began, and so is left over from another job.
pub fn is_older_than(attempt: &AttemptFiles, modified: i64) -> bool {
    seconds(attempt.started).is_some_and(|start| modified < start - CLOCK_SKEW_SECONDS)
}
