//! The calendar intervals that totals are split into.

use std::ops::Range;

use gridscope_runtime::calendar::{Calendar, Step};
use gridscope_schema::UnixSeconds;
use jiff::tz::TimeZone;

use crate::Result;

const MAX_INTERVALS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interval {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
}

/// Returns the time zone with this IANA name.
pub fn time_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| format!("{name:?} is not a time zone; use a name like Europe/Zurich").into())
}

/// A range of time, split into intervals. The first and the last can be partial.
pub struct Intervals {
    pub range: Range<UnixSeconds>,
    /// The start of each interval after the first.
    pub boundaries: Vec<UnixSeconds>,
}

impl Intervals {
    pub fn new(range: Range<UnixSeconds>, interval: Interval, zone: TimeZone) -> Result<Intervals> {
        let step = match interval {
            Interval::Minute => Step::Fixed(60_000),
            Interval::Hour => Step::Fixed(3_600_000),
            Interval::Day => Step::Day,
            Interval::Week => Step::Week,
            Interval::Month => Step::Months(1),
            Interval::Quarter => Step::Months(3),
        };
        let calendar = Calendar { step, zone, offset: 0 };
        let first = calendar.start(range.start.saturating_mul(1000));
        let starts = std::iter::successors(Some(first), |start| calendar.next(*start)).map(|millis| millis / 1000);
        let boundaries = Vec::from_iter(starts.skip(1).take_while(|start| *start < range.end).take(MAX_INTERVALS + 1));
        if boundaries.len() > MAX_INTERVALS {
            let problem =
                format!("the range has more than {MAX_INTERVALS} intervals: shorten it, or take a longer interval");
            return Err(problem.into());
        }
        Ok(Intervals { range, boundaries })
    }

    /// Returns the start of every interval, and then the end of the last.
    pub(crate) fn edges(&self) -> Vec<UnixSeconds> {
        [&[self.range.start], &self.boundaries[..], &[self.range.end]].concat()
    }

    /// Returns the index of the interval that contains a time.
    pub(crate) fn index_of(&self, at: UnixSeconds) -> usize {
        self.boundaries.partition_point(|boundary| *boundary <= at)
    }
}
