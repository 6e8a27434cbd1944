//! Parses and formats dates, durations and time zones as Elasticsearch does. Times are in milliseconds since 1970.

use gridscope_runtime::calendar::{Calendar, Step, instant};
use gridscope_store::indexes::format_date;
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp};

use crate::error::{EsError, Result};

pub const SECOND_MILLIS: i64 = 1000;
const MINUTE_MILLIS: i64 = 60 * SECOND_MILLIS;
const HOUR_MILLIS: i64 = 60 * MINUTE_MILLIS;
const DAY_MILLIS: i64 = 24 * HOUR_MILLIS;
/// The longest duration that is accepted: 100 years.
const MAX_DURATION_MILLIS: u64 = 36_600 * DAY_MILLIS as u64;

/// The milliseconds that a date stands for, with both ends included. `2026-12-01` stands for a whole day.
pub struct DateSpan {
    pub first_millis: i64,
    pub last_millis: i64,
}

impl DateSpan {
    fn at(millis: i64) -> DateSpan {
        DateSpan { first_millis: millis, last_millis: millis }
    }
}

/// The value of a `format` option.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DateFormat {
    /// ISO 8601, which is the default. Parsing also accepts milliseconds.
    Iso,
    EpochMillis,
    EpochSeconds,
}

impl DateFormat {
    /// Returns the format that Elasticsearch knows by this name, or the default format.
    pub fn from_name(name: Option<String>) -> Result<DateFormat> {
        let Some(name) = name else { return Ok(DateFormat::Iso) };
        match name.strip_prefix("strict_").unwrap_or(&name) {
            "date_optional_time" | "date_optional_time||epoch_millis" | "date_optional_time_nanos" | "date_time" => {
                Ok(DateFormat::Iso)
            }
            "epoch_millis" => Ok(DateFormat::EpochMillis),
            "epoch_second" => Ok(DateFormat::EpochSeconds),
            other => Err(EsError::unsupported(format!("the date format [{other}]"))),
        }
    }

    pub fn format(self, millis: i64, zone: &TimeZone) -> Option<String> {
        match self {
            DateFormat::EpochMillis => Some(millis.to_string()),
            DateFormat::EpochSeconds => Some((millis as f64 / 1000.0).to_string()),
            DateFormat::Iso => match zone.to_offset(instant(millis)) {
                Offset::UTC => format_date(millis),
                offset => Some(format!("{:.3}", instant(millis).display_with_offset(offset))),
            },
        }
    }

    /// Parses a number, an ISO 8601 date, or date math such as `now-1d/d`. The format sets only a number's unit.
    pub fn parse(self, text: &str, zone: &TimeZone, now_millis: i64) -> Result<DateSpan> {
        let span = match text.parse::<i64>() {
            Ok(seconds) if self == DateFormat::EpochSeconds => {
                let first_millis = seconds.saturating_mul(SECOND_MILLIS);
                Some(DateSpan { first_millis, last_millis: first_millis.saturating_add(SECOND_MILLIS - 1) })
            }
            // Elasticsearch would read four digits as a year.
            Ok(_) if self == DateFormat::Iso && text.len() == 4 => None,
            Ok(millis) => Some(DateSpan::at(millis)),
            Err(_) => match text.strip_prefix("now") {
                Some(math) => parse_date_math(math, zone, now_millis),
                None => parse_iso(text, zone),
            },
        };
        span.ok_or_else(|| {
            EsError::invalid(format!(
                "{text:?} is not a time such as 2026-12-01, 2026-12-01T14:00:00Z, now-1d/d or 1796133600000"
            ))
        })
    }
}

/// Parses a `time_zone` option, which is an IANA name or an offset. The default is UTC.
pub fn parse_time_zone(name: Option<String>) -> Result<TimeZone> {
    let Some(name) = name.filter(|name| name != "Z") else { return Ok(TimeZone::UTC) };
    TimeZone::get(&name)
        .or_else(|_| DateTimeParser::new().parse_time_zone(&name))
        .map_err(|_| EsError::invalid(format!("{name:?} is not a time zone")))
}

/// Parses a duration such as `30s` or `-1h` into milliseconds.
pub fn parse_duration(text: &str) -> Result<i64> {
    let units = [("ms", 1), ("s", SECOND_MILLIS), ("m", MINUTE_MILLIS), ("h", HOUR_MILLIS), ("d", DAY_MILLIS)];
    let in_unit = |(unit, unit_millis): (&str, i64)| {
        let count: i64 = text.strip_suffix(unit)?.parse().ok()?;
        count.checked_mul(unit_millis)
    };
    match units.into_iter().find_map(in_unit) {
        Some(millis) if millis.unsigned_abs() <= MAX_DURATION_MILLIS => Ok(millis),
        _ => Err(EsError::invalid(format!("{text:?} is not a length of time in ms, s, m, h or d, of up to 100 years"))),
    }
}

/// Parses a `calendar_interval`.
pub fn parse_calendar_interval(name: &str) -> Option<Step> {
    Some(match name {
        "1s" | "second" => Step::Fixed(SECOND_MILLIS),
        "1m" | "minute" => Step::Fixed(MINUTE_MILLIS),
        "1h" | "1H" | "hour" => Step::Fixed(HOUR_MILLIS),
        "1d" | "day" => Step::Day,
        "1w" | "week" => Step::Week,
        "1M" | "month" => Step::Months(1),
        "1q" | "quarter" => Step::Months(3),
        "1y" | "year" => Step::Months(12),
        _ => return None,
    })
}

/// Parses an ISO 8601 date, with or without a time. `zone` applies unless the text has an offset.
fn parse_iso(text: &str, zone: &TimeZone) -> Option<DateSpan> {
    let Some((_, time_and_offset)) = text.split_once('T') else { return parse_day(text, zone) };
    let first = match text.parse::<Timestamp>() {
        Ok(timestamp) => timestamp,
        Err(_) => text.parse::<DateTime>().ok()?.to_zoned_datetime(zone.clone()).ok()?.timestamp(),
    };
    // The time is written as `14`, `14:00`, `14:00:00`, or with a fraction of a second.
    let time = time_and_offset.split(['Z', '+', '-']).next()?;
    let precision_millis = match time.len() {
        2 => HOUR_MILLIS,
        5 => MINUTE_MILLIS,
        8 => SECOND_MILLIS,
        _ => 1,
    };
    let first_millis = first.as_millisecond();
    Some(DateSpan { first_millis, last_millis: first_millis + precision_millis - 1 })
}

fn parse_day(text: &str, zone: &TimeZone) -> Option<DateSpan> {
    if text.len() != "2026-12-01".len() {
        return None;
    }
    let day: Date = text.parse().ok()?;
    let start_millis = |day: Date| Some(day.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_millisecond());
    Some(DateSpan { first_millis: start_millis(day)?, last_millis: start_millis(day.tomorrow().ok()?)? - 1 })
}

/// Parses the text after `now`: steps such as `-1d+2h`, and then an optional rounding such as `/d`.
fn parse_date_math(text: &str, zone: &TimeZone, now_millis: i64) -> Option<DateSpan> {
    let (steps, rounding_unit) = match text.split_once('/') {
        Some((steps, unit)) => (steps, Some(unit)),
        None => (text, None),
    };
    let mut time = instant(now_millis).to_zoned_datetime(zone.clone());
    for step in steps.split_inclusive(|character: char| character.is_ascii_alphabetic()) {
        time = time.checked_add(parse_date_math_step(step)?).ok()?;
    }
    let millis = time.timestamp().as_millisecond();
    let Some(unit) = rounding_unit else { return Some(DateSpan::at(millis)) };
    let calendar = Calendar { step: parse_calendar_interval(&format!("1{unit}"))?, zone: zone.clone(), offset: 0 };
    let first_millis = calendar.start(millis);
    Some(DateSpan { first_millis, last_millis: calendar.next(first_millis)? - 1 })
}

/// Parses one step of date math, such as `-1d`.
fn parse_date_math_step(step: &str) -> Option<Span> {
    if !step.starts_with(['+', '-']) {
        return None;
    }
    let (count, unit) = step.split_at_checked(step.len() - 1)?;
    let count: i64 = count.parse().ok()?;
    let span = match unit {
        "s" => Span::new().try_seconds(count),
        "m" => Span::new().try_minutes(count),
        "h" | "H" => Span::new().try_hours(count),
        "d" => Span::new().try_days(count),
        "w" => Span::new().try_weeks(count),
        "M" => Span::new().try_months(count),
        "y" => Span::new().try_years(count),
        _ => return None,
    };
    span.ok()
}
