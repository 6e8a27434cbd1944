//! Which stretches of time `sacct` has still to be asked about. A stretch is done only when its query has succeeded.

use std::collections::VecDeque;
use std::ops::Range;

use gridscope_schema::UnixSeconds;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// Records reach the database a little late, and steps end after their jobs.
const OVERLAP: i64 = 600;
/// The longest stretch in one query.
const LONGEST: i64 = 12 * HOUR;
/// After an outage the controller hands over what it has queued, which takes this long at most.
const CATCHING_UP: i64 = 600;
/// Of a longer gap, only this much is read at each end. The host's clock was wrong at one of them.
const MAX_GAP: i64 = 366 * DAY;

pub struct Windows {
    /// All before this has been read, or is in `older`.
    until: UnixSeconds,
    older: VecDeque<Range<UnixSeconds>>,
    /// When to read again, and from where.
    sweep: (UnixSeconds, UnixSeconds),
    history_seconds: i64,
    /// The latest time that the cluster's own records have shown. Unlike `until`, it is not from this host's clock.
    confirmed: Option<UnixSeconds>,
}

impl Windows {
    /// `read_until` is from a checkpoint.
    pub fn new(read_until: Option<UnixSeconds>, history_days: u32, now: UnixSeconds) -> Windows {
        let history_seconds = i64::from(history_days) * DAY;
        let mut windows = Windows {
            until: now,
            older: VecDeque::new(),
            sweep: (now + HOUR, now - DAY),
            history_seconds,
            confirmed: read_until,
        };
        match read_until {
            Some(_) => windows.resume(now),
            None => windows.add_older(now - history_seconds..now),
        }
        windows
    }

    /// Goes on from the last time that the cluster confirmed. If that lies ahead, some clock is or was wrong.
    fn resume(&mut self, now: UnixSeconds) {
        self.confirmed = self.confirmed.filter(|at| *at <= now + OVERLAP);
        self.older.retain(|window| window.start < now);
        self.add_gap(self.confirmed.map_or(now - self.history_seconds, |at| at.min(now)) - DAY..now);
        self.until = now;
        self.sweep = (now + HOUR, now - DAY);
    }

    fn add_gap(&mut self, gap: Range<UnixSeconds>) {
        let allowed = MAX_GAP.max(self.history_seconds);
        let recent = (gap.end - allowed).max(gap.start);
        self.add_older(recent..gap.end);
        self.add_older(gap.start..recent.min(gap.start + allowed));
    }

    /// The latest comes first.
    fn add_older(&mut self, Range { start, mut end }: Range<UnixSeconds>) {
        let start = start.max(0);
        while end > start {
            self.older.push_back((end - LONGEST).max(start)..end);
            end -= LONGEST;
        }
    }

    /// Notes a time in one of the cluster's records, if the accounts have been read up to it.
    pub fn confirm(&mut self, at: UnixSeconds) {
        self.confirmed = self.confirmed.max(Some(at.min(self.until)));
    }

    pub fn present(&mut self, now: UnixSeconds) -> Range<UnixSeconds> {
        if now < self.until - OVERLAP {
            self.resume(now);
        }
        if now - self.until > LONGEST {
            // `until` may be from a clock that was ahead.
            self.add_gap(self.confirmed.map_or(self.until, |at| at.min(self.until)) - OVERLAP..now - HOUR);
            self.until = now - HOUR;
        }
        if now >= self.sweep.0 && self.older.is_empty() {
            self.add_older(self.sweep.1..now);
            self.sweep = (now + HOUR, now - DAY);
        }
        self.until.min(now) - OVERLAP..now
    }

    pub fn present_is_read(&mut self, until: UnixSeconds, had_failed: bool) {
        if had_failed {
            self.sweep = (self.sweep.0.min(until + CATCHING_UP), self.sweep.1.min(self.until - OVERLAP));
        }
        self.until = until;
    }

    pub fn next_older(&self) -> Option<Range<UnixSeconds>> {
        self.older.front().cloned()
    }

    pub fn older_is_read(&mut self) {
        self.older.pop_front();
    }

    /// What a checkpoint may say, if anything. A clock that is ahead cannot move it past the cluster's records.
    pub fn read_until(&self) -> Option<UnixSeconds> {
        Some(self.confirmed?.min(self.until).min(self.sweep.1 + DAY)).filter(|_| self.older.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One poll and its backlog, on a cluster whose last record is from `true_time`. Returns the windows that were read.
    fn poll(windows: &mut Windows, clock: UnixSeconds, true_time: UnixSeconds) -> Vec<Range<UnixSeconds>> {
        let mut all = vec![windows.present(clock)];
        windows.present_is_read(clock, false);
        windows.confirm(true_time);
        while let Some(window) = windows.next_older() {
            all.push(window);
            windows.older_is_read();
        }
        all
    }

    #[test]
    fn a_clock_that_is_wrong_for_one_poll_loses_no_window() {
        let began = 20_000 * DAY;
        let back = began + 5 * DAY;
        for shift in [2 * DAY, 30 * DAY, 5000 * DAY, -2 * DAY, -30 * DAY, -began] {
            for restarts in [false, true] {
                let mut windows = Windows::new(None, 1, began);
                poll(&mut windows, began, began);
                poll(&mut windows, began + 30 + shift, began + 30);
                if restarts {
                    windows = Windows::new(windows.read_until(), 1, back);
                }
                let read = poll(&mut windows, back, back);
                let is_read = |at: UnixSeconds| read.iter().any(|window| window.contains(&at));
                assert!((began + 30..back).step_by(600).all(is_read), "{shift} {restarts}");
                poll(&mut windows, back + 30, back + 30);
                assert!(read.len() < 1500 && windows.read_until() >= Some(back), "{shift} {restarts}");
            }
        }
    }

    #[test]
    fn an_outage_of_days_is_covered_and_then_read_once_more() {
        let (began, back) = (100 * DAY, 103 * DAY);
        let mut windows = Windows::new(None, 0, began);
        windows.present(began + DAY);
        let mut read = |now, had_failed| {
            let mut all = vec![windows.present(now)];
            windows.present_is_read(now, had_failed);
            while let Some(window) = windows.next_older() {
                all.push(window);
                windows.older_is_read();
            }
            (began..back).step_by(60).all(|at| all.iter().any(|window| window.contains(&at)))
        };
        assert_eq!(
            [read(back, true), read(back + CATCHING_UP, false), read(back + 2 * CATCHING_UP, false)],
            [true, true, false]
        );
    }
}
