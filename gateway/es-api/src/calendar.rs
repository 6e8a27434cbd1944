//! Times as Elasticsearch context, rounds and writes them. They are in milliseconds here.

use gridscope_runtime::calendar::{Calendar, Step, instant};
use gridscope_store::indexes;
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::problem::{Problem, Result};

const DAY: i64 = 86_400_000;
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// ISO 8601, and on reading also milliseconds.
    Usual,
    Millis,
    Seconds,
}

pub fn zone(name: Option<String>) -> Result<TimeZone> {
    let Some(name) = name.filter(|name| name != "Z") else { return Ok(TimeZone::UTC) };
    let fixed = || jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(&name);
    TimeZone::get(&name).or_else(|_| fixed()).map_err(|_| Problem::wrong(format!("{name:?} is not a time zone")))
}

/// Such as `30s`, or `-1h`.
pub fn duration(text: &str) -> Result<i64> {
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY)];
    let read = |(unit, millis): (&str, i64)| text.strip_suffix(unit)?.parse::<i64>().ok()?.checked_mul(millis);
    let millis = units.into_iter().find_map(read).filter(|millis| millis.unsigned_abs() <= 36_600 * DAY as u64);
    millis.ok_or_else(|| {
        Problem::wrong(format!("{text:?} is not a length of time in ms, s, m, h or d, of up to 100 years"))
    })
}

pub fn calendar_step(name: &str) -> Option<Step> {
    Some(match name {
        "1s" | "second" => Step::Fixed(1000),
        "1m" | "minute" => Step::Fixed(60_000),
        "1h" | "1H" | "hour" => Step::Fixed(3_600_000),
        "1d" | "day" => Step::Day,
        "1w" | "week" => Step::Week,
        "1M" | "month" => Step::Months(1),
        "1q" | "quarter" => Step::Months(3),
        "1y" | "year" => Step::Months(12),
        _ => return None,
    })
}

impl Format {
    pub fn named(name: Option<String>) -> Result<Format> {
        match name.as_deref().map(|name| name.strip_prefix("strict_").unwrap_or(name)) {
            None
            | Some(
                "date_optional_time" | "date_optional_time||epoch_millis" | "date_optional_time_nanos" | "date_time",
            ) => Ok(Format::Usual),
            Some("epoch_millis") => Ok(Format::Millis),
            Some("epoch_second") => Ok(Format::Seconds),
            Some(other) => Err(Problem::unsupported(format!("the date format [{other}]"))),
        }
    }

    pub fn write(self, millis: i64, zone: &TimeZone) -> Option<String> {
        match (self, zone.to_offset(instant(millis))) {
            (Format::Millis, _) => Some(millis.to_string()),
            (Format::Seconds, _) => Some((millis as f64 / 1000.0).to_string()),
            (Format::Usual, Offset::UTC) => indexes::format_date(millis),
            (Format::Usual, offset) => Some(format!("{:.3}", instant(millis).display_with_offset(offset))),
        }
    }

    /// The first and the last millisecond that `text` stands for: a day for a date, and so on.
    pub fn read(self, text: &str, zone: &TimeZone, now: i64) -> Result<(i64, i64)> {
        let span = match text.parse::<i64>() {
            Ok(seconds) if self == Format::Seconds => {
                Some((seconds.saturating_mul(1000), seconds.saturating_mul(1000).saturating_add(999)))
            }
            // Four digits would be a year.
            Ok(millis) => Some((millis, millis)).filter(|_| self == Format::Millis || text.len() != 4),
            Err(_) => text.strip_prefix("now").map_or_else(|| written(text, zone), |steps| relative(steps, zone, now)),
        };
        span.ok_or_else(|| {
            Problem::wrong(format!(
                "{text:?} is not a time such as 2026-12-01, 2026-12-01T14:00:00Z, now-1d/d or 1796133600000"
            ))
        })
    }
}

fn written(text: &str, zone: &TimeZone) -> Option<(i64, i64)> {
    let millis = |time: ZonedDateTime| time.timestamp().as_millisecond();
    let Some((_, clock)) = text.split_once('T') else {
        let day: Date = text.parse().ok().filter(|_| text.len() == 10)?;
        return Some((
            millis(day.to_zoned_datetime(zone.clone()).ok()?),
            millis(day.tomorrow().ok()?.to_zoned_datetime(zone.clone()).ok()?) - 1,
        ));
    };
    let local = || Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(zone.clone()).ok()?.timestamp());
    let first = text.parse::<Timestamp>().ok().or_else(local)?.as_millisecond();
    let length = match clock.split(['Z', '+', '-']).next()?.len() {
        2 => 3_600_000,
        5 => 60_000,
        8 => 1000,
        _ => 1,
    };
    Some((first, first + length - 1))
}

/// What follows `now`: such as `-1d+2h`, and at the end `/d`.
fn relative(text: &str, zone: &TimeZone, now: i64) -> Option<(i64, i64)> {
    let (steps, rounding) = text.split_once('/').map_or((text, None), |(steps, unit)| (steps, Some(unit)));
    let mut time = instant(now).to_zoned_datetime(zone.clone());
    for step in steps.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
        let (count, unit) = step.split_at_checked(step.len() - 1).filter(|_| step.starts_with(['+', '-']))?;
        let (count, none): (i64, _) = (count.parse().ok()?, Span::new());
        let span = match unit {
            "s" => none.try_seconds(count),
            "m" => none.try_minutes(count),
            "h" | "H" => none.try_hours(count),
            "d" => none.try_days(count),
            "w" => none.try_weeks(count),
            "M" => none.try_months(count),
            "y" => none.try_years(count),
            _ => return None,
        };
        time = time.checked_add(span.ok()?).ok()?;
    }
    let millis = time.timestamp().as_millisecond();
    let Some(unit) = rounding else { return Some((millis, millis)) };
    let calendar =
        Calendar { step: crate::calendar::calendar_step(&format!("1{unit}"))?, zone: zone.clone(), offset: 0 };
    Some((calendar.start(millis), calendar.next(calendar.start(millis))? - 1))
}
