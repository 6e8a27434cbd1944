//! How far each scheduler has been read, and what a store keeps of its earlier heartbeats.

use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Heartbeat;
use gridscope_schema::document::Provenance;
use serde::{Deserialize, Serialize};

/// The least silence after which a scheduler's jobs count as stale.
const STALE_AFTER_SECONDS: i64 = 60;
/// A heartbeat that is further ahead than this was dated by a wrong clock.
const MAX_CLOCK_SKEW_SECONDS: i64 = 300;
/// After an outage, an agent's first queue snapshot follows its first heartbeat within this time.
const SNAPSHOT_DELAY_SECONDS: i64 = 900;

/// The last heartbeat about one scheduler from one supplier.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerStatus {
    pub origin: String,
    pub supplier: Provenance,
    pub heartbeat: Heartbeat,
    earlier: Earlier,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Earlier {
    /// `as_of` before its last change.
    as_of: Option<UnixSeconds>,
    /// The last time for which the scheduler was not heard from.
    outage: Option<(UnixSeconds, UnixSeconds)>,
}

/// Stored by position. It begins with the fields of a [`Heartbeat`].
#[derive(Serialize, Deserialize)]
pub struct Stored {
    scheduler: String,
    pub as_of: Option<UnixSeconds>,
    period_seconds: Option<u32>,
    problems: Vec<String>,
    skipped: u64,
    #[serde(default)]
    earlier: Earlier,
}

fn stale_after(period_seconds: Option<u32>) -> i64 {
    STALE_AFTER_SECONDS.max(3 * i64::from(period_seconds.unwrap_or(0)))
}

impl Earlier {
    /// `as_of`, or if that is in the future, the last time from before the clock went wrong.
    fn trusted(&self, as_of: Option<UnixSeconds>, now: UnixSeconds) -> Option<UnixSeconds> {
        let times = [as_of, self.outage.map(|(from, _)| from)];
        times.into_iter().flatten().find(|at| *at <= now + MAX_CLOCK_SKEW_SECONDS)
    }
}

impl Stored {
    /// A scheduler's clock is kept while its agent cannot read it, and goes back only from the future.
    pub fn following(before: Option<&Stored>, heartbeat: Heartbeat, now: UnixSeconds) -> Stored {
        let Heartbeat { scheduler, as_of, period_seconds, problems, skipped } = heartbeat;
        let mut earlier = before.map(|before| before.earlier).unwrap_or_default();
        let known = earlier.trusted(before.and_then(|before| before.as_of), now);
        if let Some((from, to)) = known.zip(as_of).filter(|(from, to)| from < to) {
            earlier.as_of = Some(from);
            if to.saturating_sub(from) > stale_after(period_seconds) {
                earlier.outage = Some((from, to));
            }
        }
        Stored { scheduler, as_of: as_of.max(known), period_seconds, problems, skipped, earlier }
    }

    pub fn into_report(self, origin: String, supplier: Provenance) -> SchedulerStatus {
        let Stored { scheduler, as_of, period_seconds, problems, skipped, earlier } = self;
        SchedulerStatus {
            origin,
            supplier,
            heartbeat: Heartbeat { scheduler, as_of, period_seconds, problems, skipped },
            earlier,
        }
    }
}

impl SchedulerStatus {
    /// The time up to which the scheduler's jobs are known.
    pub fn as_of(&self, now: UnixSeconds) -> Option<UnixSeconds> {
        self.earlier.trusted(self.heartbeat.as_of, now)
    }

    /// Whether an agent has reported within a few of its own periods.
    pub fn is_current(&self, now: UnixSeconds) -> bool {
        let period = self.heartbeat.period_seconds;
        period.is_some() && self.as_of(now).is_some_and(|as_of| now.saturating_sub(as_of) <= stale_after(period))
    }

    /// For a job that a queue snapshot of the time `snapshot` lacks: the last time at which this supplier vouched for it.
    /// `changed` is the job's last known change.
    pub fn last_saw(
        &self,
        changed: Option<UnixSeconds>,
        snapshot: UnixSeconds,
        now: UnixSeconds,
    ) -> Option<UnixSeconds> {
        let as_of = self.as_of(now);
        match self.earlier.outage {
            _ if self.supplier.is_some() => as_of,
            Some((from, to)) if snapshot.saturating_sub(to) <= SNAPSHOT_DELAY_SECONDS && changed < Some(to) => {
                Some(from)
            }
            _ if as_of < Some(snapshot) => as_of,
            _ => self.earlier.as_of.min(as_of),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: UnixSeconds = 1_800_000_000;
    const MONTH: i64 = 30 * 86_400;

    /// After heartbeats at these times, each taken when the gateway's clock showed the same.
    fn after(times: &[UnixSeconds]) -> SchedulerStatus {
        let next = |before: Option<Stored>, at: &UnixSeconds| {
            let heartbeat = Heartbeat { as_of: Some(*at), period_seconds: Some(5), ..Heartbeat::default() };
            Some(Stored::following(before.as_ref(), heartbeat, *at))
        };
        times.iter().fold(None, next).unwrap().into_report("site".into(), None)
    }

    #[test]
    fn a_heartbeat_from_the_future_counts_for_nothing_once_the_clock_is_right() {
        let wrong = after(&[NOW - 100, NOW + MONTH, NOW + MONTH + 5]);
        assert_eq!((wrong.as_of(NOW), wrong.is_current(NOW)), (Some(NOW - 100), false));
        let recovered = after(&[NOW - 100, NOW + MONTH, NOW]);
        assert_eq!((recovered.as_of(NOW + 2 * MONTH), recovered.is_current(NOW)), (Some(NOW), true));
    }

    #[test]
    fn a_job_that_left_during_an_outage_was_last_seen_before_it() {
        let report = after(&[NOW - 7205, NOW - 7200, NOW - 10, NOW - 5, NOW]);
        assert_eq!(report.last_saw(Some(NOW - 9000), NOW, NOW), Some(NOW - 7200));
        assert_eq!(report.last_saw(Some(NOW - 8), NOW, NOW), Some(NOW - 5));
    }
}
