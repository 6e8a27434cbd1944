//! Reads the times in a log, and supplies the year and the time zone where a log leaves them out.

use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::scan::Scanner;

const LEAP_YEAR: i16 = 2000;
/// The most years from one leap year to the next.
const MAX_LEAP_YEAR_GAP: i16 = 8;
/// How far a date without a year may lie before the previous date and still not be in the next year. Logs that were
/// joined into one file step back.
const MAX_BACKWARD_DAYS: i16 = 90;
/// How far an event may lie after the file's modification time, as the writer's clock and time zone can differ.
const MAX_SECONDS_AFTER_MODIFICATION: i64 = 2 * 86_400;
/// How far an event may lie before the previous event without showing that the clocks were set back.
const MAX_DISORDER_SECONDS: i64 = 300;
/// All time zones differ by multiples of this.
const ZONE_STEP_SECONDS: i64 = 900;
/// The largest difference between two time zones.
pub const MAX_ZONE_DIFFERENCE_SECONDS: i64 = 26 * 3600;

/// A time as a log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenTime {
    /// The date. Without `has_year`, it is in [`LEAP_YEAR`].
    date: Date,
    has_year: bool,
    time: Time,
    offset: Option<Offset>,
}

impl WrittenTime {
    /// Reads `03/02 08:50:00`, `03/02/26 08:50:00` or ISO 8601, each with an optional fraction and offset.
    pub fn scan(scanner: &mut Scanner) -> Option<WrittenTime> {
        let first_number = scanner.unsigned()?;
        let (year, month, day) = if scanner.accept(b'-') {
            (Some(first_number), scanner.unsigned_before(b'-')?, scanner.unsigned()?)
        } else {
            scanner.expect(b'/')?;
            let day = scanner.unsigned()?;
            let year = if scanner.accept(b'/') { Some(scanner.unsigned()?) } else { None };
            (year.map(|year| if year < 100 { year + 2000 } else { year }), first_number, day)
        };
        let date_year = year.map_or(Some(LEAP_YEAR), |year| year.try_into().ok())?;
        let date = Date::new(date_year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        if !scanner.accept(b'T') {
            scanner.expect(b' ')?;
        }
        let hour = scanner.unsigned_before(b':')?.try_into().ok()?;
        let minute = scanner.unsigned_before(b':')?.try_into().ok()?;
        let time = Time::new(hour, minute, scanner.unsigned()?.try_into().ok()?, 0).ok()?;
        if scanner.accept(b'.') {
            scanner.digits();
        }
        let offset = match scanner.0.first() {
            Some(b'Z' | b'+' | b'-') => Some(scan_offset(scanner)?),
            _ => None,
        };
        Some(WrittenTime { date, has_year: year.is_some(), time, offset })
    }

    pub fn has_year(&self) -> bool {
        self.has_year
    }

    pub fn has_zone(&self) -> bool {
        self.offset.is_some()
    }

    /// Returns the instant. In the hour that comes twice, `previous` decides which of the two is meant.
    fn instant(&self, date: Date, zone: &TimeZone, previous: Option<UnixSeconds>) -> UnixSeconds {
        let civil = date.to_datetime(self.time);
        let at_offset = |offset: Offset| offset.to_timestamp(civil).map_or(0, Timestamp::as_second);
        if let Some(offset) = self.offset {
            return at_offset(offset);
        }
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Fold { before, after } if Some(at_offset(before) + MAX_DISORDER_SECONDS) < previous => {
                at_offset(after)
            }
            AmbiguousOffset::Fold { before: offset, .. }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Unambiguous { offset } => at_offset(offset),
        }
    }

    fn date_in(&self, year: i16) -> Option<Date> {
        Date::new(year, self.date.month(), self.date.day()).ok()
    }
}

/// Reads `Z`, `+01`, `+0100` or `+01:00`.
fn scan_offset(scanner: &mut Scanner) -> Option<Offset> {
    if scanner.accept(b'Z') {
        return Some(Offset::UTC);
    }
    let sign = if scanner.accept(b'+') { 1 } else { scanner.expect(b'-').map(|()| -1)? };
    let has_joined_minutes = scanner.0.get(2).is_some_and(u8::is_ascii_digit);
    let number = i32::from(i16::try_from(scanner.unsigned()?).ok()?);
    let minutes = if has_joined_minutes {
        number / 100 * 60 + number % 100
    } else if scanner.accept(b':') {
        number * 60 + i32::from(i8::try_from(scanner.unsigned()?).ok()?)
    } else {
        number * 60
    };
    Offset::from_seconds(sign * minutes * 60).ok()
}

/// Turns the times of one file, in the file's order, into instants. `modified` is the file's modification time.
pub fn resolve(times: &[WrittenTime], zone: &TimeZone, modified: UnixSeconds) -> Vec<UnixSeconds> {
    let mut years = infer_years(times, zone, modified).into_iter();
    let mut instants: Vec<UnixSeconds> = Vec::with_capacity(times.len());
    for time in times {
        let date = if time.has_year { Some(time.date) } else { years.next().and_then(|year| time.date_in(year)) };
        let instant = date.map_or(0, |date| time.instant(date, zone, instants.last().copied()));
        instants.push(instant);
    }
    instants
}

/// Returns the year of each time that has none.
///
/// The order of the times shows where a year ends. The last year is then the latest in which no time lies after the
/// file's modification or, in a log that changed its format, after the next time with a year.
fn infer_years(times: &[WrittenTime], zone: &TimeZone, modified: UnixSeconds) -> Vec<i16> {
    let Some(last_index) = times.iter().rposition(|time| !time.has_year) else { return Vec::new() };
    let mut relative_years: Vec<(i16, &WrittenTime)> = Vec::new();
    for time in times.iter().filter(|time| !time.has_year) {
        let year = relative_years.last().map_or(0, |(previous_year, previous)| {
            let days = time.date.day_of_year() - previous.date.day_of_year();
            let step = i16::from(days < -MAX_BACKWARD_DAYS) - i16::from(days > 366 - MAX_BACKWARD_DAYS);
            previous_year.saturating_add(step)
        });
        relative_years.push((year, time));
    }
    let latest = relative_years.iter().max_by_key(|(year, time)| (*year, time.date, time.time));
    let Some(&(latest_year, latest_time)) = latest else { return Vec::new() };

    let next_dated = times.get(last_index + 1).map(|time| time.instant(time.date, zone, None));
    let limit = next_dated.unwrap_or(modified).saturating_add(MAX_SECONDS_AFTER_MODIFICATION);
    let limit_year = Offset::UTC.to_datetime(Timestamp::from_second(limit).unwrap_or_default()).year();
    let shift = |year: i16, last_year: i16| year.saturating_sub(latest_year).saturating_add(last_year);
    let fits = |last_year: &i16| {
        latest_time.date_in(*last_year).is_some_and(|date| latest_time.instant(date, zone, None) <= limit)
            && relative_years.iter().all(|(year, time)| time.date_in(shift(*year, *last_year)).is_some())
    };
    let last_year = (limit_year - MAX_LEAP_YEAR_GAP..=limit_year).rev().find(fits).unwrap_or(limit_year - 1);
    relative_years.iter().map(|(year, _)| shift(*year, last_year)).collect()
}

/// Whether two times can be one instant, read in two time zones.
pub fn differ_by_zone(time: UnixSeconds, other: UnixSeconds) -> bool {
    (time - other).abs() <= MAX_ZONE_DIFFERENCE_SECONDS && (time - other) % ZONE_STEP_SECONDS == 0
}
