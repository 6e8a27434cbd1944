//! Slurm's times, which are usually local and say nothing of their zone.

use std::cell::Cell;

use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

enum Written {
    Exact(UnixSeconds),
    Local(DateTime),
}

const SPELLINGS: [&str; 7] = [
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%a %b %e %H:%M:%S %Y",
    "%d %b %Y %H:%M:%S",
    "%b %d %Y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%Y%m%d%H%M%S",
];

fn parse(text: &str) -> Result<Written, String> {
    if let Ok(seconds @ 0..100_000_000_000) = text.parse() {
        return Ok(Written::Exact(seconds));
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(Written::Exact(time.as_second()));
    }
    let spelled =
        |spellings: &[&str]| Vec::from_iter(spellings.iter().filter_map(|it| DateTime::strptime(it, text).ok()));
    // A day alone is what is left of a time in a narrow column.
    let mut found = Vec::from_iter(text.parse().ok().filter(|_| text.matches(':').count() == 2));
    if found.is_empty() {
        found = spelled(&[&SPELLINGS[..], &["%m/%d/%Y %H:%M:%S", "%d/%m/%Y %H:%M:%S"]].concat());
        found.retain(|time| time.year() >= 1000);
        found.dedup();
    }
    match found[..] {
        [only] => Ok(Written::Local(only)),
        [] => Err(format!("{text:?} is not a whole date and time; SLURM_TIME_FORMAT=standard writes one")),
        _ => Err(format!("{text:?} may have the day or the month first; SLURM_TIME_FORMAT=standard is not ambiguous")),
    }
}

pub fn is_time(text: &str) -> bool {
    parse(text).is_ok()
}

pub struct Clock {
    zone: TimeZone,
    pub has_met_local_time: Cell<bool>,
}

impl Clock {
    pub fn new(zone: TimeZone) -> Clock {
        Clock { zone, has_met_local_time: false.into() }
    }

    /// In this zone or in UTC.
    pub fn is_midnight(&self, at: UnixSeconds) -> bool {
        let local = Timestamp::from_second(at).map(|time| self.zone.to_datetime(time).time());
        at % 86_400 == 0 || local.is_ok_and(|time| time == jiff::civil::Time::midnight())
    }

    /// The earlier and the later meaning, which differ in the hour when the clocks go back.
    pub fn read(&self, text: &str) -> Result<Option<[UnixSeconds; 2]>, String> {
        match parse(text)? {
            Written::Exact(seconds) => Ok((seconds > 0).then_some([seconds; 2])),
            Written::Local(time) => {
                self.has_met_local_time.set(true);
                let time = self.zone.to_ambiguous_timestamp(time);
                let both = time.earlier().and_then(|earlier| Ok([earlier, time.later()?].map(Timestamp::as_second)));
                both.map(Some).map_err(|_| format!("{text:?} is not a time"))
            }
        }
    }
}

/// Of the meanings of a submission, a start and an end, those that are in order and agree best with the time between
/// the last two. The submission is a key, so it must not depend on the others, and is always the earlier.
pub fn settle(times: [Option<[UnixSeconds; 2]>; 3], lasted: Option<i64>) -> [Option<UnixSeconds>; 3] {
    let pick = |[start, end]: [usize; 2]| {
        [(0, 0), (1, start), (2, end)].map(|(which, meaning)| times[which].map(|both| both[meaning]))
    };
    let misfit = |[submit, start, end]: &[Option<UnixSeconds>; 3]| {
        let is_disordered = ![submit, start, end].into_iter().flatten().is_sorted();
        (
            is_disordered,
            start.zip(*end).zip(lasted).map(|((start, end), lasted)| end.saturating_sub(start).abs_diff(lasted)),
        )
    };
    [[0, 0], [0, 1], [1, 1]].map(pick).into_iter().min_by_key(misfit).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f18_local_times_follow_their_zone_when_the_clocks_go_back() {
        let clock = Clock::new(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        let run = |start, end, lasted| settle([None, clock.read(start).unwrap(), clock.read(end).unwrap()], lasted);
        assert_eq!(run("2026-10-25T01:30:00", "2026-10-25T03:30:00", None), [None, Some(1792884600), Some(1792895400)]);
        assert_eq!(run("2026-10-25 01:30:00", "25.10.2026 02:30:00", Some(7200))[2], Some(1792891800));
        assert_eq!(run("2026-10-25T02:50:00", "2026-10-25T02:10:00", None)[2], Some(1792890600));
        assert!(clock.read("03/04/2026 10:00:00").unwrap_err().contains("day or the month"));
        assert!(clock.read("2026-10-25").is_err());
    }
}
