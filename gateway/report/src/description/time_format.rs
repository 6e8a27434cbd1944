//! Formats the times in a report's texts.

use gridscope_schema::UnixSeconds;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::values::UNKNOWN;

/// Formats times in a report's time zone.
pub struct TimeFormatter(pub TimeZone);

impl TimeFormatter {
    /// Formats a time with a `strftime` pattern. A time that is out of range gives [`UNKNOWN`].
    pub fn format_with(&self, time: UnixSeconds, pattern: &str) -> String {
        match Timestamp::from_second(time) {
            Ok(timestamp) => timestamp.to_zoned_datetime(self.0.clone()).strftime(pattern).to_string(),
            Err(_) => UNKNOWN.into(),
        }
    }

    /// Formats a time as `2026-05-28 20:10:00`.
    pub fn format(&self, time: UnixSeconds) -> String {
        self.format_with(time, "%Y-%m-%d %H:%M:%S")
    }

    /// Returns how many seconds the zone is ahead of UTC at a time.
    pub(crate) fn utc_offset_seconds(&self, time: UnixSeconds) -> i64 {
        self.0.to_offset(Timestamp::from_second(time).unwrap_or_default()).seconds().into()
    }
}
