//! Parses Slurm's times, which are usually local times without a time zone.

use std::cell::Cell;

use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

/// The formats that are tried after ISO 8601. A text can match both of the last two, and is then ambiguous.
const FORMATS: [&str; 9] = [
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%a %b %e %H:%M:%S %Y",
    "%d %b %Y %H:%M:%S",
    "%b %d %Y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%Y%m%d%H%M%S",
    "%m/%d/%Y %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
];

enum ParsedTime {
    Absolute(UnixSeconds),
    Local(DateTime),
}

fn parse_time(text: &str) -> Result<ParsedTime, String> {
    if let Ok(seconds @ 0..100_000_000_000) = text.parse() {
        return Ok(ParsedTime::Absolute(seconds));
    }
    if let Ok(timestamp) = text.parse::<Timestamp>() {
        return Ok(ParsedTime::Absolute(timestamp.as_second()));
    }
    // A date without the full time of day has been cut off by a narrow column.
    if text.matches(':').count() == 2
        && let Ok(time) = text.parse()
    {
        return Ok(ParsedTime::Local(time));
    }
    let mut matches: Vec<DateTime> = FORMATS
        .iter()
        .filter_map(|format| DateTime::strptime(format, text).ok())
        .filter(|time| time.year() >= 1000)
        .collect();
    matches.dedup();
    match matches[..] {
        [time] => Ok(ParsedTime::Local(time)),
        [] => Err(format!("{text:?} is not a whole date and time; SLURM_TIME_FORMAT=standard writes one")),
        _ => Err(format!("{text:?} may have the day or the month first; SLURM_TIME_FORMAT=standard is not ambiguous")),
    }
}

pub fn is_time(text: &str) -> bool {
    parse_time(text).is_ok()
}

/// The two instants that a local time can mean. They differ in the hour that repeats when daylight saving time ends.
#[derive(Clone, Copy, Debug)]
pub struct AmbiguousTime {
    earlier: UnixSeconds,
    later: UnixSeconds,
}

/// Parses times, and places local times in one time zone.
pub struct TimeParser {
    zone: TimeZone,
    has_seen_local_time: Cell<bool>,
}

impl TimeParser {
    pub fn new(zone: TimeZone) -> TimeParser {
        TimeParser { zone, has_seen_local_time: Cell::new(false) }
    }

    /// Whether any time that was parsed so far depended on the time zone.
    pub fn has_seen_local_time(&self) -> bool {
        self.has_seen_local_time.get()
    }

    /// Whether `at` is midnight, either in the parser's time zone or in UTC.
    pub fn is_midnight(&self, at: UnixSeconds) -> bool {
        let local_time = Timestamp::from_second(at).map(|timestamp| self.zone.to_datetime(timestamp).time());
        at % 86_400 == 0 || local_time.is_ok_and(|time| time == Time::midnight())
    }

    /// Parses a time. Returns `Ok(None)` for the timestamp 0, which Slurm writes for a time that is not set.
    pub fn parse(&self, text: &str) -> Result<Option<AmbiguousTime>, String> {
        match parse_time(text)? {
            ParsedTime::Absolute(seconds) => {
                Ok((seconds > 0).then_some(AmbiguousTime { earlier: seconds, later: seconds }))
            }
            ParsedTime::Local(time) => {
                self.has_seen_local_time.set(true);
                let timestamp = self.zone.to_ambiguous_timestamp(time);
                let out_of_range = |_| format!("{text:?} is not a time");
                let earlier = timestamp.earlier().map_err(out_of_range)?.as_second();
                let later = timestamp.later().map_err(out_of_range)?.as_second();
                Ok(Some(AmbiguousTime { earlier, later }))
            }
        }
    }
}

/// A job's times, with one instant chosen for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResolvedTimes {
    pub submit: Option<UnixSeconds>,
    pub start: Option<UnixSeconds>,
    pub end: Option<UnixSeconds>,
}

impl ResolvedTimes {
    fn is_out_of_order(&self) -> bool {
        ![self.submit, self.start, self.end].into_iter().flatten().is_sorted()
    }

    /// Returns by how many seconds the time from the start to the end differs from `duration`.
    fn duration_error(&self, duration: Option<i64>) -> Option<u64> {
        Some(self.end?.saturating_sub(self.start?).abs_diff(duration?))
    }
}

/// Chooses the instants that are in order, and that agree best with `duration`, the seconds from start to end.
///
/// The submission time is part of a key and must not depend on the other times, so it is always the earlier instant.
pub fn resolve(
    submit: Option<AmbiguousTime>,
    start: Option<AmbiguousTime>,
    end: Option<AmbiguousTime>,
    duration: Option<i64>,
) -> ResolvedTimes {
    let earlier = |time: Option<AmbiguousTime>| time.map(|time| time.earlier);
    let later = |time: Option<AmbiguousTime>| time.map(|time| time.later);
    let submit = earlier(submit);
    let candidates = [
        ResolvedTimes { submit, start: earlier(start), end: earlier(end) },
        ResolvedTimes { submit, start: earlier(start), end: later(end) },
        ResolvedTimes { submit, start: later(start), end: later(end) },
    ];
    let best = candidates.into_iter().min_by_key(|times| (times.is_out_of_order(), times.duration_error(duration)));
    best.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f18_local_times_follow_their_zone_when_the_clocks_go_back() {
        let parser = TimeParser::new(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        let run =
            |start, end, duration| resolve(None, parser.parse(start).unwrap(), parser.parse(end).unwrap(), duration);
        assert_eq!(
            run("2026-10-25T01:30:00", "2026-10-25T03:30:00", None),
            ResolvedTimes { submit: None, start: Some(1792884600), end: Some(1792895400) }
        );
        assert_eq!(run("2026-10-25 01:30:00", "25.10.2026 02:30:00", Some(7200)).end, Some(1792891800));
        assert_eq!(run("2026-10-25T02:50:00", "2026-10-25T02:10:00", None).end, Some(1792890600));
        assert!(parser.parse("03/04/2026 10:00:00").unwrap_err().contains("day or the month"));
        assert!(parser.parse("2026-10-25").is_err());
    }
}
