//! Each scheduler's last heartbeat, and what a store remembers of the heartbeats before it.

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Heartbeat;
use gridscope_schema::document::Provenance;
use serde::{Deserialize, Serialize};

/// The minimum time without a heartbeat after which a scheduler's jobs count as stale.
const MIN_STALE_AFTER_SECONDS: i64 = 60;
/// A heartbeat that is further in the future than this was dated by a wrong clock.
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;
/// After an outage, an agent's first queue snapshot follows its first heartbeat within this time.
const MAX_SNAPSHOT_DELAY_SECONDS: i64 = 900;

/// The last heartbeat about one scheduler, from one import or from an origin's agents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerStatus {
    pub origin: String,
    pub provenance: Provenance,
    pub heartbeat: Heartbeat,
    history: History,
}

/// What is remembered of the heartbeats before the last. The fields are stored by position, not by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct History {
    /// The heartbeat's `as_of` before its last change.
    previous_as_of: Option<UnixSeconds>,
    last_outage: Option<Outage>,
}

/// A long gap between two heartbeats. The fields are stored by position, not by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Outage {
    start: UnixSeconds,
    end: UnixSeconds,
}

/// A heartbeat as an engine stores it. The fields are stored by position, not by name.
///
/// Release 0.1.0 stored a plain [`Heartbeat`], so the first fields must stay the same as the fields of that type.
#[derive(Serialize, Deserialize)]
pub struct StoredHeartbeat {
    scheduler: String,
    pub as_of: Option<UnixSeconds>,
    period_seconds: Option<u32>,
    problems: Vec<String>,
    skipped: u64,
    #[serde(default)]
    history: History,
}

fn stale_after_seconds(period_seconds: Option<u32>) -> i64 {
    MIN_STALE_AFTER_SECONDS.max(3 * i64::from(period_seconds.unwrap_or(0)))
}

impl History {
    /// Returns `as_of`, or, if `as_of` is in the future, the last time from before the clock jumped ahead.
    fn plausible_as_of(&self, as_of: Option<UnixSeconds>, now: UnixSeconds) -> Option<UnixSeconds> {
        let before_outage = self.last_outage.map(|outage| outage.start);
        [as_of, before_outage].into_iter().flatten().find(|time| *time <= now + MAX_CLOCK_SKEW_SECONDS)
    }
}

impl StoredHeartbeat {
    /// Returns the value to store when `heartbeat` arrives after `previous`.
    ///
    /// `as_of` stays the same while the agent cannot read its scheduler, and goes back only from a time in the future.
    pub fn updated(previous: Option<&StoredHeartbeat>, heartbeat: Heartbeat, now: UnixSeconds) -> StoredHeartbeat {
        let Heartbeat { scheduler, as_of, period_seconds, problems, skipped } = heartbeat;
        let mut history = previous.map(|previous| previous.history).unwrap_or_default();
        let previous_as_of = history.plausible_as_of(previous.and_then(|previous| previous.as_of), now);
        if let Some(start) = previous_as_of
            && let Some(end) = as_of
            && start < end
        {
            history.previous_as_of = Some(start);
            if end.saturating_sub(start) > stale_after_seconds(period_seconds) {
                history.last_outage = Some(Outage { start, end });
            }
        }
        StoredHeartbeat { scheduler, as_of: as_of.max(previous_as_of), period_seconds, problems, skipped, history }
    }

    pub fn into_status(self, origin: String, provenance: Provenance) -> SchedulerStatus {
        let StoredHeartbeat { scheduler, as_of, period_seconds, problems, skipped, history } = self;
        let heartbeat = Heartbeat { scheduler, as_of, period_seconds, problems, skipped };
        SchedulerStatus { origin, provenance, heartbeat, history }
    }
}

impl SchedulerStatus {
    /// Returns the time at which the scheduler last reported. A time in the future is ignored.
    pub fn as_of(&self, now: UnixSeconds) -> Option<UnixSeconds> {
        self.history.plausible_as_of(self.heartbeat.as_of, now)
    }

    /// Whether an agent has reported within a few of its own periods.
    pub fn is_current(&self, now: UnixSeconds) -> bool {
        let period_seconds = self.heartbeat.period_seconds;
        let is_recent = |as_of| now.saturating_sub(as_of) <= stale_after_seconds(period_seconds);
        period_seconds.is_some() && self.as_of(now).is_some_and(is_recent)
    }

    /// Returns the last time at which the heartbeats confirmed a job that is missing from a queue snapshot.
    ///
    /// `job_changed_at` is the time of the job's last known change, and `snapshot_at` is the time of the snapshot.
    pub fn last_confirmed_at(
        &self,
        job_changed_at: Option<UnixSeconds>,
        snapshot_at: UnixSeconds,
        now: UnixSeconds,
    ) -> Option<UnixSeconds> {
        let as_of = self.as_of(now);
        let is_import = self.provenance.is_some();
        if is_import {
            return as_of;
        }
        // The first snapshot after an outage lacks the jobs that left the queue during the outage.
        if let Some(outage) = self.history.last_outage
            && snapshot_at.saturating_sub(outage.end) <= MAX_SNAPSHOT_DELAY_SECONDS
            && job_changed_at < Some(outage.end)
        {
            return Some(outage.start);
        }
        if as_of < Some(snapshot_at) { as_of } else { self.history.previous_as_of.min(as_of) }
    }
}

#[cfg(test)]
mod tests {
    use gridscope_schema::document::{decode, encode};

    use super::*;

    const NOW: UnixSeconds = 1_800_000_000;
    const MONTH: i64 = 30 * 86_400;

    /// Returns the status after heartbeats at `times`. The gateway's clock agrees with each heartbeat on arrival.
    fn status_after(times: &[UnixSeconds]) -> SchedulerStatus {
        let mut stored = None;
        for &time in times {
            let heartbeat = Heartbeat { as_of: Some(time), period_seconds: Some(5), ..Heartbeat::default() };
            stored = Some(StoredHeartbeat::updated(stored.as_ref(), heartbeat, time));
        }
        stored.unwrap().into_status("site".into(), None)
    }

    #[test]
    fn a_heartbeat_from_the_future_is_ignored_once_the_clock_is_right() {
        let wrong = status_after(&[NOW - 100, NOW + MONTH, NOW + MONTH + 5]);
        assert_eq!((wrong.as_of(NOW), wrong.is_current(NOW)), (Some(NOW - 100), false));
        let recovered = status_after(&[NOW - 100, NOW + MONTH, NOW]);
        assert_eq!((recovered.as_of(NOW + 2 * MONTH), recovered.is_current(NOW)), (Some(NOW), true));
    }

    #[test]
    fn a_job_that_left_during_an_outage_was_last_seen_before_it() {
        let status = status_after(&[NOW - 7205, NOW - 7200, NOW - 10, NOW - 5, NOW]);
        assert_eq!(status.last_confirmed_at(Some(NOW - 9000), NOW, NOW), Some(NOW - 7200));
        assert_eq!(status.last_confirmed_at(Some(NOW - 8), NOW, NOW), Some(NOW - 5));
    }

    #[test]
    fn the_history_is_stored_by_position() {
        let history: History = decode(1, &encode(1, &(Some(7), Some((3, 5))))).unwrap();
        assert_eq!(history, History { previous_as_of: Some(7), last_outage: Some(Outage { start: 3, end: 5 }) });
    }
}
