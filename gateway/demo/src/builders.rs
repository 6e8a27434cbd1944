//! Constructors for the records that both the grid and the GPU cluster report.

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Heartbeat;
use gridscope_schema::facts::{Phase, Status};
use gridscope_schema::merge::{FieldGroup, Version, Versioned};

use crate::PERIOD_SECONDS;

/// Returns `value` as a group of fields. In a merge, the group with the higher `progress` wins.
pub fn versioned<T>(progress: i64, value: T) -> FieldGroup<T> {
    Some(Versioned { version: Version { progress: vec![progress], ..Version::default() }, value })
}

/// Returns a status without any of the optional details.
pub fn plain_status(phase: Phase, since: UnixSeconds, launches: u32) -> Status {
    Status {
        phase,
        since: Some(since),
        launches,
        reason: None,
        not_before: None,
        verdict: None,
        keyword: None,
        last_seen: None,
    }
}

pub fn heartbeat(scheduler: String, as_of: UnixSeconds) -> Heartbeat {
    Heartbeat { scheduler, as_of: Some(as_of), period_seconds: Some(PERIOD_SECONDS), ..Heartbeat::default() }
}
