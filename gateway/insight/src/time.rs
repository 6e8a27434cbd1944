//! Helpers for timestamps.

use gridscope_schema::UnixSeconds;

/// Formats a time as `2026-12-25 14:10 UTC`.
pub fn format_utc(at: UnixSeconds) -> String {
    jiff::Timestamp::from_second(at).unwrap_or_default().strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// Returns the earlier of two times, ignoring a time that is unknown.
pub(crate) fn earliest(first: Option<UnixSeconds>, second: Option<UnixSeconds>) -> Option<UnixSeconds> {
    first.into_iter().chain(second).min()
}
