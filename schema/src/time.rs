//! Whole hours, and the schedulers' watermarks.

use std::collections::BTreeMap;

use crate::UnixSeconds;

/// An hour in seconds.
pub const HOUR: i64 = 3600;

pub fn start_of_hour(at: UnixSeconds) -> UnixSeconds {
    at.saturating_sub(at.rem_euclid(HOUR))
}

/// The time of each scheduler's last report, by origin and scheduler name. A running job's usage counts up to the
/// watermark of its scheduler.
pub type Watermarks = BTreeMap<(String, String), UnixSeconds>;
