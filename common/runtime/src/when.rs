//! Parses times as people type them. A time without an offset is local.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

/// A number with fewer digits is more likely a date without its dashes than Unix seconds.
const MIN_UNIX_SECONDS_DIGITS: usize = 9;

/// Parses a time into Unix seconds. A span such as `7d` means that long ago.
pub fn parse_past(text: &str) -> Result<i64, String> {
    parse_past_in(text, &TimeZone::system())
}

/// Like [`parse_past`], with `zone` as the local time zone.
pub fn parse_past_in(text: &str, zone: &TimeZone) -> Result<i64, String> {
    let time = parse_relative_to(text.trim(), &Timestamp::now().to_zoned_datetime(zone.clone()));
    time.map(|time| time.as_second()).ok_or_else(|| {
        "write a time ago (90m, 24h, 7d, 2w, 3mo), now, today, yesterday, or a date with the year first (2026-12, \
         2026-12-01, \"2026-12-01 14:00\", 2026-12-01T14:00:00Z)"
            .into()
    })
}

/// Parses a time into Unix seconds. A span such as `7d` means that long from now.
pub fn parse_future(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let now = ZonedDateTime::now();
    let time = match text.parse::<Span>() {
        Ok(span) => now.checked_add(span).ok().map(|time| time.timestamp()),
        Err(_) => parse_relative_to(text, &now),
    };
    time.map(|time| time.as_second())
        .ok_or_else(|| "write how long (12h, 90d, 1y), or a date with the year first (2027-06-01)".into())
}

/// Parses a length of time, such as `30m`. A plain number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let from_span = || {
        let length = text.parse::<Span>().ok()?.to_duration(&ZonedDateTime::now()).ok()?;
        Duration::try_from(length).ok()
    };
    text.parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(from_span)
        .ok_or_else(|| "write a length of time, such as 90, 30m, 2h or 1d".into())
}

/// Returns the IANA name of this host's time zone, or `UTC` if the zone has no name.
pub fn local_zone_name() -> String {
    TimeZone::system().iana_name().unwrap_or("UTC").to_owned()
}

fn parse_relative_to(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let is_unix_seconds = text.len() >= MIN_UNIX_SECONDS_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit());
    match text {
        "now" => Some(now.timestamp()),
        "today" => in_local_zone(now.date().into(), now),
        "yesterday" => in_local_zone(now.date().yesterday().ok()?.into(), now),
        _ if is_unix_seconds => Timestamp::from_second(text.parse().ok()?).ok(),
        _ => text.parse().ok().or_else(|| parse_local_time(text, now)).or_else(|| parse_time_ago(text, now)),
    }
}

/// Parses a month, a date, or a date with a time of day.
fn parse_local_time(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let time = text.parse().or_else(|_| format!("{text}-01").parse()).ok()?;
    in_local_zone(time, now)
}

fn parse_time_ago(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let span: Span = text.parse().ok()?;
    Some(now.checked_sub(span.abs()).ok()?.timestamp())
}

fn in_local_zone(time: DateTime, now: &ZonedDateTime) -> Option<Timestamp> {
    Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_local_unless_they_say_otherwise() {
        let now: ZonedDateTime = "2026-12-25T12:00:00+01:00[+01:00]".parse().unwrap();
        let parse = |text| parse_relative_to(text, &now).map(|time| time.to_string());
        for (text, expected) in [
            ("90m", "2026-12-25T09:30:00Z"),
            ("7d", "2026-12-18T11:00:00Z"),
            ("2 days ago", "2026-12-23T11:00:00Z"),
            ("yesterday", "2026-12-23T23:00:00Z"),
            ("2026-12", "2026-11-30T23:00:00Z"),
            ("20261201", "2026-11-30T23:00:00Z"),
            ("2026-12-01 14:00", "2026-12-01T13:00:00Z"),
            ("2026-12-01T14:00:00Z", "2026-12-01T14:00:00Z"),
            ("1798174800", "2026-12-25T05:00:00Z"),
        ] {
            assert_eq!(parse(text).as_deref(), Some(expected), "{text}");
        }
        assert_eq!([parse("01/02/2026"), parse("7"), parse("")], [None, None, None]);
    }
}
