//! Time buckets, and windows of them. Attempts are counted in the bucket in which they ended.

use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;

/// The length of a time bucket.
pub const TIME_BUCKET_SECONDS: i64 = 1800;
/// The margins, in buckets, by which a window grows on each side until it has enough attempts for a decision.
pub(super) const WINDOW_MARGINS: [i64; 5] = [0, 1, 2, 6, 24];
pub(super) const MAX_WINDOW_MARGIN: i64 = WINDOW_MARGINS[WINDOW_MARGINS.len() - 1];
/// How far before and after a failure the widest window extends.
pub const MAX_WINDOW_MARGIN_SECONDS: i64 = (MAX_WINDOW_MARGIN + 1) * TIME_BUCKET_SECONDS;

/// A range of time buckets.
pub type TimeWindow = RangeInclusive<i64>;

/// Returns the number of the time bucket that contains a time.
pub fn time_bucket(at: UnixSeconds) -> i64 {
    at.div_euclid(TIME_BUCKET_SECONDS)
}

pub(super) fn window_around(bucket: i64, margin: i64) -> TimeWindow {
    bucket - margin..=bucket + margin
}

/// Adds `margin` buckets on each side of a window.
pub(super) fn widen(window: &TimeWindow, margin: i64) -> TimeWindow {
    window.start() - margin..=window.end() + margin
}

/// Returns the smallest window that contains both windows.
pub(super) fn enclose(first: &TimeWindow, second: &TimeWindow) -> TimeWindow {
    *first.start().min(second.start())..=*first.end().max(second.end())
}
