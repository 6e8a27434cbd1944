//! Hours, and how far each scheduler has reported.

use std::collections::BTreeMap;

use crate::UnixSeconds;

pub const HOUR: i64 = 3600;

pub fn start_of_hour(at: UnixSeconds) -> UnixSeconds {
    at.saturating_sub(at.rem_euclid(HOUR))
}

/// When each scheduler last reported, by origin and scheduler name. Its running jobs count up to that time.
pub type Watermarks = BTreeMap<(String, String), UnixSeconds>;
