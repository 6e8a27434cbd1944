//! Divides time into buckets: minutes, days, weeks or months in a time zone. Times are Unix milliseconds.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

const DAY: i64 = 86_400_000;
/// The range to which times are clamped: the years 1 to 9200. This leaves room to round within jiff's range.
const SUPPORTED_TIMES: Range<i64> = -62_135_596_800_000..221_845_392_000_000 + 200 * 366 * DAY;

/// The length of a bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// This many milliseconds.
    Fixed(i64),
    Day,
    /// A week that starts on Monday.
    Week,
    /// This many months, counted from January.
    Months(i8),
}

#[derive(Clone)]
pub struct Calendar {
    pub step: Step,
    pub zone: TimeZone,
    /// Shifts every bucket by this many milliseconds.
    pub offset: i64,
}

/// Converts a time, clamped to what jiff supports.
pub fn instant(millis: i64) -> Timestamp {
    let millis = millis.clamp(SUPPORTED_TIMES.start, Timestamp::MAX.as_millisecond());
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

impl Calendar {
    /// Returns the buckets' width in seconds, if all are equally wide and start at multiples of that width.
    pub fn plain_seconds(&self) -> Option<i64> {
        let width = match self.step {
            Step::Fixed(width) => width,
            Step::Day => DAY,
            Step::Week | Step::Months(_) => return None,
        };
        (width % 1000 == 0 && self.offset == 0 && self.zone == TimeZone::UTC).then_some(width / 1000)
    }

    /// Returns the start of the bucket that contains a time.
    pub fn start(&self, millis: i64) -> i64 {
        let millis = millis.clamp(SUPPORTED_TIMES.start, SUPPORTED_TIMES.end) - self.offset;
        let today = || self.zone.to_datetime(instant(millis)).date();
        let first_day = match self.step {
            Step::Fixed(width) => return self.fixed_start(millis, width) + self.offset,
            Step::Day => today(),
            Step::Week => today().saturating_sub(today().weekday().to_monday_zero_offset().days()),
            Step::Months(months) => today().first_of_month().saturating_sub(((today().month() - 1) % months).months()),
        };
        let midnight = first_day.to_zoned_datetime(self.zone.clone());
        midnight.map_or(millis, |midnight| midnight.timestamp().as_millisecond()) + self.offset
    }

    /// Returns the start of the fixed-width bucket that contains a time.
    ///
    /// A bucket starts whenever the zone's clock shows a multiple of the width, or jumps over a multiple.
    fn fixed_start(&self, mut millis: i64, width: i64) -> i64 {
        let utc_offset = |millis: i64| i64::from(self.zone.to_offset(instant(millis)).seconds()) * 1000;
        loop {
            let local_start = (millis + utc_offset(millis)).div_euclid(width) * width;
            let start = local_start - utc_offset(millis);
            let next_second = instant(millis.div_euclid(1000) * 1000 + 1000);
            let last_jump = self.zone.preceding(next_second).next().map(|jump| jump.timestamp().as_millisecond());
            match last_jump.filter(|jump| start < *jump && *jump <= millis) {
                None => return start,
                Some(jump) if local_start >= jump + utc_offset(jump - 1) => return jump,
                Some(jump) => millis = jump - 1,
            }
        }
    }

    /// Returns the start of the bucket after the one that starts at `start`, or `None` past the supported times.
    pub fn next(&self, start: i64) -> Option<i64> {
        let max_length = match self.step {
            Step::Fixed(width) => width,
            Step::Day => DAY,
            Step::Week => 7 * DAY,
            Step::Months(months) => i64::from(months) * 31 * DAY,
        };
        let mut next = (1..=4).map(|lengths| self.start(start + lengths * max_length)).find(|next| *next > start)?;
        while self.start(next - 1) > start {
            next = self.start(next - 1);
        }
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(step: Step, from: &str) -> Vec<String> {
        let calendar = Calendar { step, zone: TimeZone::get("Europe/Zurich").unwrap(), offset: 0 };
        let first = calendar.start(from.parse::<Timestamp>().unwrap().as_millisecond());
        let starts = std::iter::successors(Some(first), |start| calendar.next(*start));
        starts.take(3).map(|start| instant(start).to_string()).collect()
    }

    #[test]
    fn the_day_on_which_summer_time_ends_has_25_hours() {
        let days = starts(Step::Day, "2026-10-25T12:00:00Z");
        assert_eq!(days, ["2026-10-24T22:00:00Z", "2026-10-25T23:00:00Z", "2026-10-26T23:00:00Z"]);
    }

    #[test]
    fn quarters_start_at_local_midnight() {
        let quarters = starts(Step::Months(3), "2026-02-10T00:00:00Z");
        assert_eq!(quarters, ["2025-12-31T23:00:00Z", "2026-03-31T22:00:00Z", "2026-06-30T22:00:00Z"]);
    }
}
