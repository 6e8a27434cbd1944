//! Parses the times of a job or a step, and derives those that its table has no column for.

use gridscope_schema::UnixSeconds;

use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::times::{ResolvedTimes, TimeParser};
use crate::sources::slurm::{times, values};

pub struct Times {
    pub submit: Option<UnixSeconds>,
    pub start: Option<UnixSeconds>,
    pub end: Option<UnixSeconds>,
    /// The seconds that the job has run, without the time for which it was suspended.
    pub elapsed: Option<i64>,
}

impl Times {
    pub fn parse(record: &Record, time_parser: &TimeParser) -> Result<Times, String> {
        let formatted_elapsed = record.parse_value(Column::Elapsed, "a duration", values::parse_duration_seconds)?;
        let raw_elapsed = record.parse_value(Column::ElapsedRaw, values::EXPECTED_NUMBER, values::parse_integer)?;
        let mut elapsed = raw_elapsed.or(formatted_elapsed);
        let suspended = record.get(Column::Suspended).and_then(values::parse_duration_seconds).unwrap_or(0);
        let duration = elapsed.map(|seconds| seconds.saturating_add(suspended));

        let parse_time = |column: Column| match record.get(column) {
            Some(text) => time_parser.parse(text).map_err(|problem| format!("{column:?}: {problem}")),
            None => Ok(None),
        };
        let ResolvedTimes { submit, mut start, mut end } =
            times::resolve(parse_time(Column::Submit)?, parse_time(Column::Start)?, parse_time(Column::End)?, duration);

        // Any two of the start, the end and the duration give the third.
        match (start, end, duration) {
            (None, Some(end), Some(duration)) if !record.has_column(Column::Start) => {
                start = Some(end.saturating_sub(duration)).filter(|start| *start > 0);
            }
            (Some(start), None, Some(duration)) if !record.has_column(Column::End) => {
                end = Some(start.saturating_add(duration));
            }
            (Some(start), Some(end), None) => {
                elapsed = Some(end.saturating_sub(start).saturating_sub(suspended)).filter(|seconds| *seconds >= 0);
            }
            _ => {}
        }
        Ok(Times { submit, start, end, elapsed })
    }
}
