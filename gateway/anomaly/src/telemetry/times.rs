//! Parses times, and finds out whether a file's dates have the day or the month first.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use super::cell::{Cell, quoted};

pub const ADVICE: &str = "write seconds, or 2026-12-25 14:10:00";
/// The Unix times from 2001 to 2103. A larger number cannot be a time in seconds.
const PLAUSIBLE_UNIX_SECONDS: Range<f64> = 1e9..4.2e9;
const CLOCK_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
/// The earliest accepted year. A smaller number is a two-digit year, which could also be a day.
const MIN_YEAR: i16 = 1970;

/// The order of the fields in a date that ends with the year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A date such as `28.05.2026` or `5/28/2026`, and the text after it.
struct YearLastDate<'a> {
    first: i8,
    second: i8,
    year: i16,
    separator: char,
    clock: &'a str,
}

impl<'a> YearLastDate<'a> {
    fn parse(text: &'a str) -> Option<YearLastDate<'a>> {
        let (date, clock) = text.split_once(' ')?;
        let separator = date.chars().find(|character| matches!(character, '/' | '.' | '-'))?;
        let mut fields = date.splitn(3, separator);
        let first = fields.next()?.parse().ok()?;
        let second = fields.next()?.parse().ok()?;
        let year = fields.next()?.trim_end_matches(',').parse().ok()?;
        (year >= MIN_YEAR).then_some(YearLastDate { first, second, year, separator, clock })
    }

    fn date(&self, order: DateOrder) -> Option<Date> {
        match order {
            DateOrder::DayFirst => Date::new(self.year, self.second, self.first).ok(),
            DateOrder::MonthFirst => Date::new(self.year, self.first, self.second).ok(),
        }
    }
}

fn parse_clock(text: &str) -> Option<Time> {
    CLOCK_FORMATS.iter().find_map(|format| Time::strptime(format, text.trim()).ok())
}

/// Parses a date and time without a zone.
fn parse_civil(text: &str, order: DateOrder) -> Option<DateTime> {
    if let Some(written) = YearLastDate::parse(text) {
        return Some(written.date(order)?.to_datetime(parse_clock(written.clock)?));
    }
    if let Some((date, clock)) = text.split_once(' ')
        && let Ok(date) = Date::strptime("%Y/%m/%d", date)
    {
        return Some(date.to_datetime(parse_clock(clock)?));
    }
    text.parse().ok().or_else(|| DateTime::strptime("%d %b %Y %H:%M:%S%.f", text).ok())
}

/// Parses a date and time into Unix seconds. A time without a zone is in UTC.
pub fn parse_date(text: &str, order: DateOrder) -> Result<f64, String> {
    let text = text.trim().trim_end_matches(" UTC");
    let timestamp: Option<Timestamp> = text.parse().ok().or_else(|| {
        let civil = parse_civil(text, order).filter(|civil| civil.year() >= MIN_YEAR)?;
        Offset::UTC.to_timestamp(civil).ok()
    });
    match timestamp {
        Some(timestamp) => Ok(timestamp.as_millisecond() as f64 / 1000.0),
        None => Err(format!("{} is no time: {ADVICE}", quoted(text))),
    }
}

/// Converts a time without a stated unit to seconds. A number that is too large for seconds must be a recent Unix time
/// in milliseconds, microseconds or nanoseconds, which differ enough in size to be told apart.
pub fn seconds_from_number(number: f64) -> Result<f64, String> {
    if number < PLAUSIBLE_UNIX_SECONDS.end {
        return Ok(number);
    }
    let mut candidates = [1e3, 1e6, 1e9].into_iter().map(|per_second| number / per_second);
    candidates.find(|seconds| PLAUSIBLE_UNIX_SECONDS.contains(seconds)).ok_or_else(|| {
        format!("the time {number} is no Unix time in s, ms, us or ns: name its unit, as in \"time (ns)\", or {ADVICE}")
    })
}

/// What a file's cells show about the order of day and month. Each field describes the first cell of its kind.
#[derive(Default)]
pub struct DateOrderEvidence {
    proof_of_day_first: Option<String>,
    proof_of_month_first: Option<String>,
    /// A date such as `05/06/2026`, with its two possible meanings.
    ambiguous: Option<String>,
}

impl DateOrderEvidence {
    pub fn observe(&mut self, cell: Cell) {
        let Some(written) = YearLastDate::parse(cell.text) else { return };
        match (written.date(DateOrder::DayFirst), written.date(DateOrder::MonthFirst)) {
            (Some(_), None) => {
                self.proof_of_day_first.get_or_insert_with(|| cell.to_string());
            }
            (None, Some(_)) => {
                self.proof_of_month_first.get_or_insert_with(|| cell.to_string());
            }
            // By convention a date with dots has the day first, so it needs no proof.
            (Some(day_first), Some(month_first)) if day_first != month_first && written.separator != '.' => {
                self.ambiguous.get_or_insert_with(|| {
                    format!("{cell} is {day_first} with the day first and {month_first} with the month first")
                });
            }
            _ => {}
        }
    }

    /// Returns the file's order of day and month, or an error if a date could be misread.
    pub fn decide(self) -> Result<DateOrder, String> {
        match (self.proof_of_day_first, self.proof_of_month_first, self.ambiguous) {
            (Some(day_first), Some(month_first), _) => {
                Err(format!("{day_first} has the day first, but {month_first} has the month first: {ADVICE}"))
            }
            (None, None, Some(ambiguous)) => {
                Err(format!("{ambiguous}, and no other date shows which the file has: {ADVICE}"))
            }
            (None, Some(_), _) => Ok(DateOrder::MonthFirst),
            (_, None, _) => Ok(DateOrder::DayFirst),
        }
    }
}
