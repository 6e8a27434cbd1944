//! Dates and durations.

use std::sync::Arc;

use jiff::civil::Date;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

use super::numeric::to_int;
use crate::value::Scope;
use crate::{Expr, Nested, Record, Value};

pub fn call(name: &str, values: &[Value], now: impl Fn() -> i64) -> Option<Value> {
    match (name, values) {
        ("time", []) => Some(Value::Int(now())),
        ("currenttime" | "abstime", []) => absolute(&Value::Int(now()), None),
        ("timezoneoffset", []) => Some(Value::RelTime(local(now())?.offset().seconds().into())),
        ("daytime", []) => {
            Some(Value::RelTime(local(now())?.time().duration_since(jiff::civil::Time::MIN).as_secs_f64()))
        }
        ("abstime", [value]) => absolute(value, None),
        ("abstime", [value, Value::RelTime(offset)]) => absolute(value, Some(*offset as i32)),
        ("abstime", [value, offset]) => absolute(value, Some(offset.as_number()? as i32)),
        ("reltime", [value]) => relative(value).map(Value::RelTime),
        ("interval", [seconds]) => Some(Value::string(interval(to_int(seconds)?))),
        ("splittime", [value]) => split(value),
        ("formattime", []) => format(&local(now())?, b"%c"),
        ("formattime", [at]) => format(&zoned(at)?, b"%c"),
        ("formattime", [at, pattern]) => format(&zoned(at)?, pattern.as_bytes()?),
        (_, [Value::AbsTime(seconds, _)]) => date_field(name, &local(*seconds)?).map(Value::Int),
        ("getdays", [Value::RelTime(seconds)]) => Some(Value::Int(*seconds as i64 / 86_400)),
        ("gethours", [Value::RelTime(seconds)]) => Some(Value::Int(*seconds as i64 % 86_400 / 3600)),
        ("getminutes", [Value::RelTime(seconds)]) => Some(Value::Int(*seconds as i64 % 3600 / 60)),
        ("getseconds", [Value::RelTime(seconds)]) => Some(Value::Int(*seconds as i64 % 60)),
        _ => None,
    }
}

fn local(seconds: i64) -> Option<ZonedDateTime> {
    Some(Timestamp::from_second(seconds).ok()?.to_zoned_datetime(TimeZone::system()))
}

fn zoned(value: &Value) -> Option<ZonedDateTime> {
    match value {
        Value::AbsTime(seconds, offset) => {
            Some(local(*seconds)?.with_time_zone(Offset::from_seconds(*offset).ok()?.to_time_zone()))
        }
        _ => local(value.as_number()? as i64),
    }
}

fn date_field(name: &str, date: &ZonedDateTime) -> Option<i64> {
    Some(match name {
        "getyear" => date.year().into(),
        "getmonth" => date.month().into(),
        "getdayofyear" => i64::from(date.day_of_year()) - 1,
        "getdayofmonth" => date.day().into(),
        "getdayofweek" => date.weekday().to_sunday_zero_offset().into(),
        "gethours" => date.hour().into(),
        "getminutes" => date.minute().into(),
        "getseconds" => date.second().into(),
        _ => return None,
    })
}

fn absolute(value: &Value, offset: Option<i32>) -> Option<Value> {
    let date = match value {
        Value::AbsTime(..) => return Some(value.clone()),
        Value::Str(text) => parse_date(std::str::from_utf8(text).ok()?.trim())?,
        Value::RelTime(seconds) => local(*seconds as i64)?,
        _ => zoned(value)?,
    };
    Some(Value::AbsTime(date.timestamp().as_second(), offset.unwrap_or(date.offset().seconds())))
}

/// Reads a date as HTCondor does: four digits for the year, then up to five pairs of digits, with anything between
/// them. A field beyond its range carries over. The date is in local time unless it ends in `Z`, `+hhmm` or `+hh:mm`.
fn parse_date(text: &str) -> Option<ZonedDateTime> {
    let (mut rest, offset) = split_offset(text)?;
    // Year, month, day, hour, minute and second. A date with no day is the last day of the month before.
    let mut fields = [0, 1, 0, 0, 0, 0];
    for (position, field) in fields.iter_mut().enumerate() {
        let width = if position == 0 { 4 } else { 2 };
        rest = &rest[rest.iter().take_while(|byte| !byte.is_ascii_digit()).count()..];
        match rest.split_at_checked(width) {
            Some((digits, after)) => (*field, rest) = (leading_number(digits), after),
            None if position == 0 => return None,
            None => break,
        }
    }
    if rest.iter().any(u8::is_ascii_digit) {
        return None;
    }
    let [year, month, day, hour, minute, second] = fields;
    let month_start = Date::new(year as i16, 1, 1).ok()?.checked_add(Span::new().months(month - 1)).ok()?;
    let into_month = SignedDuration::from_secs(i64::from(((day - 1) * 24 + hour) * 3600 + minute * 60 + second));
    let zone = offset.map_or_else(TimeZone::system, Offset::to_time_zone);
    month_start.at(0, 0, 0, 0).checked_add(into_month).ok()?.to_zoned_datetime(zone).ok()
}

fn leading_number(digits: &[u8]) -> i32 {
    digits
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .fold(0, |number, digit| number * 10 + i32::from(digit - b'0'))
}

/// Splits the UTC offset, if any, from the end of a date. Returns `None` for an offset that no time zone can have.
fn split_offset(text: &str) -> Option<(&[u8], Option<Offset>)> {
    match text.as_bytes() {
        [date @ .., b'Z' | b'z'] => Some((date, Some(Offset::UTC))),
        [date @ .., sign @ (b'+' | b'-'), h1, h2, m1, m2] | [date @ .., sign @ (b'+' | b'-'), h1, h2, b':', m1, m2]
            if [h1, h2, m1, m2].iter().all(|byte| byte.is_ascii_digit()) =>
        {
            let seconds = leading_number(&[*h1, *h2]) * 3600 + leading_number(&[*m1, *m2]) * 60;
            Some((date, Some(Offset::from_seconds(if *sign == b'-' { -seconds } else { seconds }).ok()?)))
        }
        date => Some((date, None)),
    }
}

fn relative(value: &Value) -> Option<f64> {
    match value {
        Value::RelTime(seconds) => Some(*seconds),
        Value::AbsTime(seconds, _) => Some(*seconds as f64),
        Value::Str(text) => parse_span(std::str::from_utf8(text).ok()?.trim()),
        _ => value.as_number(),
    }
}

/// Parses a duration such as `1+02:03:04.5` or `1d 2h 3m 4.5s`, with any leading parts left out.
fn parse_span(text: &str) -> Option<f64> {
    let (sign, text) = text.strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
    let mut seconds = 0.0;
    let mut colons = text.matches(':').count();
    for part in text.to_ascii_lowercase().split_inclusive(['+', ':', 'd', 'h', 'm', 's']) {
        let number = part.trim_end_matches(['+', ':', 'd', 'h', 'm', 's']);
        let unit = match &part[number.len()..] {
            "+" | "d" => 86_400.0,
            ":" if colons == 2 => 3600.0,
            "h" => 3600.0,
            ":" | "m" => 60.0,
            _ => 1.0,
        };
        colons -= usize::from(part.ends_with(':'));
        seconds += unit * number.trim().parse::<f64>().ok().filter(|number| number.is_finite())?;
    }
    Some(sign * seconds)
}

fn interval(seconds: i64) -> String {
    let (days, hours, minutes, rest) = (seconds / 86_400, seconds % 86_400 / 3600, seconds % 3600 / 60, seconds % 60);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{rest}"),
        (0, 0, _) => format!("{minutes}:{:02}", rest.abs()),
        (0, _, _) => format!("{hours}:{:02}:{:02}", minutes.abs(), rest.abs()),
        _ => format!("{days}+{:02}:{:02}:{:02}", hours.abs(), minutes.abs(), rest.abs()),
    }
}

fn split(value: &Value) -> Option<Value> {
    let kind = |name: &str| ("Type", Expr::Str(name.as_bytes().into()));
    let fields = if let Value::RelTime(seconds) = *value {
        let whole = seconds.abs() as i64;
        let mut parts = [whole / 86_400, whole / 3600 % 24, whole / 60 % 60];
        let mut rest = seconds.abs() % 60.0;
        // The largest part that is not zero carries the sign.
        match parts.iter_mut().find(|part| **part != 0) {
            Some(part) => *part *= seconds.signum() as i64,
            None => rest = seconds,
        }
        let [days, hours, minutes] = parts.map(Expr::Int);
        vec![
            kind("RelativeTime"),
            ("Days", days),
            ("Hours", hours),
            ("Minutes", minutes),
            ("Seconds", Expr::Real(rest)),
        ]
    } else {
        let date = zoned(value)?;
        vec![
            kind("AbsoluteTime"),
            ("Year", Expr::Int(date.year().into())),
            ("Month", Expr::Int(date.month().into())),
            ("Day", Expr::Int(date.day().into())),
            ("Hours", Expr::Int(date.hour().into())),
            ("Minutes", Expr::Int(date.minute().into())),
            ("Seconds", Expr::Int(date.second().into())),
            ("Offset", Expr::Int(date.offset().seconds().into())),
        ]
    };
    let record = Record(fields.into_iter().map(|(name, expr)| (name.into(), expr)).collect());
    Some(Value::Ad(Arc::new(Nested { record: Arc::new(record), outer: Scope::MY })))
}

/// Formats a date as C's `strftime` does, with HTCondor's limit on the length.
fn format(date: &ZonedDateTime, pattern: &[u8]) -> Option<Value> {
    let config = Config::new().custom(PosixCustom::new()).lenient(true);
    let text = BrokenDownTime::from(date).to_string_with_config(&config, &pattern[..pattern.len().min(1024)]).ok()?;
    Some(Value::string(text))
}
