//! Times as people type them.

use jiff::civil::DateTime;
use jiff::{Span, Timestamp, ZonedDateTime};

/// Unix seconds. A time without an offset is local.
pub fn parse(text: &str) -> Result<i64, String> {
    parse_at(text.trim(), &ZonedDateTime::now()).map(|time| time.as_second()).ok_or_else(|| {
        "write a time ago (90m, 24h, 7d, 2w, 3mo), now, today, yesterday, or a date with the year first (2026-12, \
         2026-12-01, \"2026-12-01 14:00\", 2026-12-01T14:00:00Z)"
            .into()
    })
}

/// Likewise, but a span counts from now on.
pub fn parse_future(text: &str) -> Result<i64, String> {
    let now = ZonedDateTime::now();
    let time = match text.trim().parse::<Span>() {
        Ok(span) => now.checked_add(span).ok().map(|time| time.timestamp()),
        Err(_) => parse_at(text.trim(), &now),
    };
    time.map(|time| time.as_second())
        .ok_or_else(|| "write how long (12h, 90d, 1y), or a date with the year first (2027-06-01)".into())
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let local = |time: DateTime| Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    match text {
        "now" => Some(now.timestamp()),
        "today" => local(now.date().into()),
        "yesterday" => local(now.date().yesterday().ok()?.into()),
        // A shorter number is more likely a date without its dashes.
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) && text.len() > 8 => {
            Timestamp::from_second(text.parse().ok()?).ok()
        }
        _ => text
            .parse()
            .ok()
            .or_else(|| local(text.parse().or_else(|_| format!("{text}-01").parse()).ok()?))
            .or_else(|| Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_local_unless_they_say_otherwise() {
        let now: ZonedDateTime = "2026-12-25T12:00:00+01:00[+01:00]".parse().unwrap();
        let at = |text| parse_at(text, &now).map(|time| time.to_string());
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
            assert_eq!(at(text).as_deref(), Some(expected), "{text}");
        }
        assert_eq!([at("01/02/2026"), at("7"), at("")], [None, None, None]);
    }
}
