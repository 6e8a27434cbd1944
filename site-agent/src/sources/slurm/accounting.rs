//! Tracks which time windows still have to be read from `sacct`. A window is done only when its query has succeeded.
//!
//! Each poll reads the current window, which ends at the present. Older windows wait in a backlog: the history at the
//! first start, the gap after an outage, and each hour the last day once more.

use std::collections::VecDeque;
use std::ops::Range;

use gridscope_schema::UnixSeconds;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// How far a window reaches back into the previous one. Records are stored late, and steps end after their jobs.
const OVERLAP_SECONDS: i64 = 600;
/// The longest window in one query.
const MAX_WINDOW_SECONDS: i64 = 12 * HOUR;
/// The longest time that the controller takes, after an outage of slurmdbd, to send the records that it has queued.
const CATCH_UP_SECONDS: i64 = 600;
/// The longest gap that is read in full, unless `history_days` is longer. Of a longer gap, only this much is read at
/// each end, because such a gap means that the host's clock was wrong at one of the ends.
const MAX_GAP_SECONDS: i64 = 366 * DAY;

pub struct AccountingWindows {
    /// The time before which everything has been read or is in the backlog.
    covered_until: UnixSeconds,
    backlog: VecDeque<Range<UnixSeconds>>,
    next_reread: Reread,
    history_seconds: i64,
    /// The latest time in the cluster's own records. Unlike `covered_until`, it does not come from this host's clock.
    confirmed_until: Option<UnixSeconds>,
}

/// A plan to read the recent past again, for the records that reached the database late.
struct Reread {
    due_at: UnixSeconds,
    /// The start of the time to read again.
    from: UnixSeconds,
}

impl Reread {
    /// Returns the regular plan: to read the last day again in an hour.
    fn regular(now: UnixSeconds) -> Reread {
        Reread { due_at: now + HOUR, from: now - DAY }
    }
}

impl AccountingWindows {
    /// Resumes at `read_until` from a checkpoint. Without that time, the backlog is the last `history_days`.
    pub fn new(read_until: Option<UnixSeconds>, history_days: u32, now: UnixSeconds) -> AccountingWindows {
        let history_seconds = i64::from(history_days) * DAY;
        let mut windows = AccountingWindows {
            covered_until: now,
            backlog: VecDeque::new(),
            next_reread: Reread::regular(now),
            history_seconds,
            confirmed_until: read_until,
        };
        if read_until.is_some() {
            windows.resume(now);
        } else {
            windows.add_to_backlog(now - history_seconds..now);
        }
        windows
    }

    /// Resumes a day before the last confirmed time.
    ///
    /// A confirmed time in the future means that some clock is or was wrong. The whole history is then read again.
    fn resume(&mut self, now: UnixSeconds) {
        self.confirmed_until = self.confirmed_until.filter(|at| *at <= now + OVERLAP_SECONDS);
        self.backlog.retain(|window| window.start < now);
        let resume_at = self.confirmed_until.map_or(now - self.history_seconds, |at| at.min(now));
        self.add_gap(resume_at - DAY..now);
        self.covered_until = now;
        self.next_reread = Reread::regular(now);
    }

    /// Adds a gap to the backlog. Of a very long gap, only the two ends are added.
    fn add_gap(&mut self, gap: Range<UnixSeconds>) {
        let max_seconds = MAX_GAP_SECONDS.max(self.history_seconds);
        let recent_start = (gap.end - max_seconds).max(gap.start);
        self.add_to_backlog(recent_start..gap.end);
        self.add_to_backlog(gap.start..recent_start.min(gap.start + max_seconds));
    }

    /// Splits a range into windows and adds them to the backlog, the latest window first.
    fn add_to_backlog(&mut self, range: Range<UnixSeconds>) {
        let start = range.start.max(0);
        let mut end = range.end;
        while end > start {
            self.backlog.push_back((end - MAX_WINDOW_SECONDS).max(start)..end);
            end -= MAX_WINDOW_SECONDS;
        }
    }

    /// Advances `confirmed_until` to a time from one of the cluster's records, but not beyond `covered_until`.
    pub fn confirm(&mut self, at: UnixSeconds) {
        self.confirmed_until = self.confirmed_until.max(Some(at.min(self.covered_until)));
    }

    /// Returns the window for a poll at `now`. Adds any long gap, and a re-read that is due, to the backlog.
    pub fn current_window(&mut self, now: UnixSeconds) -> Range<UnixSeconds> {
        let was_clock_set_back = now < self.covered_until - OVERLAP_SECONDS;
        if was_clock_set_back {
            self.resume(now);
        }
        if now - self.covered_until > MAX_WINDOW_SECONDS {
            // `covered_until` may come from a clock that was ahead.
            let gap_start = self.confirmed_until.map_or(self.covered_until, |at| at.min(self.covered_until));
            self.add_gap(gap_start - OVERLAP_SECONDS..now - HOUR);
            self.covered_until = now - HOUR;
        }
        if now >= self.next_reread.due_at && self.backlog.is_empty() {
            self.add_to_backlog(self.next_reread.from..now);
            self.next_reread = Reread::regular(now);
        }
        self.covered_until.min(now) - OVERLAP_SECONDS..now
    }

    /// Notes that the current window, which ends at `end`, has been read.
    ///
    /// If the window follows an outage, it is read again once the controller has caught up.
    pub fn finish_current_window(&mut self, end: UnixSeconds, follows_outage: bool) {
        if follows_outage {
            self.next_reread.due_at = self.next_reread.due_at.min(end + CATCH_UP_SECONDS);
            self.next_reread.from = self.next_reread.from.min(self.covered_until - OVERLAP_SECONDS);
        }
        self.covered_until = end;
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn next_backlog_window(&self) -> Option<Range<UnixSeconds>> {
        self.backlog.front().cloned()
    }

    pub fn finish_backlog_window(&mut self) {
        self.backlog.pop_front();
    }

    /// Returns the time for a checkpoint, or `None` while there is a backlog.
    ///
    /// A host clock that is ahead cannot move this time past the cluster's own records.
    pub fn read_until(&self) -> Option<UnixSeconds> {
        if self.has_backlog() {
            return None;
        }
        // A restart resumes a day before the checkpoint, which must not be later than the start of the next re-read.
        Some(self.confirmed_until?.min(self.covered_until).min(self.next_reread.from + DAY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the whole backlog, and adds its windows to `read_windows`.
    fn read_backlog(windows: &mut AccountingWindows, read_windows: &mut Vec<Range<UnixSeconds>>) {
        while let Some(window) = windows.next_backlog_window() {
            read_windows.push(window);
            windows.finish_backlog_window();
        }
    }

    /// Polls a cluster whose last record is from `true_time`, and reads the backlog. Returns all windows read.
    fn poll(windows: &mut AccountingWindows, clock: UnixSeconds, true_time: UnixSeconds) -> Vec<Range<UnixSeconds>> {
        let mut read_windows = vec![windows.current_window(clock)];
        windows.finish_current_window(clock, false);
        windows.confirm(true_time);
        read_backlog(windows, &mut read_windows);
        read_windows
    }

    #[test]
    fn a_clock_that_is_wrong_for_one_poll_loses_no_window() {
        let began = 20_000 * DAY;
        let resumed = began + 5 * DAY;
        for shift in [2 * DAY, 30 * DAY, 5000 * DAY, -2 * DAY, -30 * DAY, -began] {
            for restarts in [false, true] {
                let mut windows = AccountingWindows::new(None, 1, began);
                poll(&mut windows, began, began);
                poll(&mut windows, began + 30 + shift, began + 30);
                if restarts {
                    windows = AccountingWindows::new(windows.read_until(), 1, resumed);
                }
                let read_windows = poll(&mut windows, resumed, resumed);
                let is_read = |at: UnixSeconds| read_windows.iter().any(|window| window.contains(&at));
                assert!((began + 30..resumed).step_by(600).all(is_read), "{shift} {restarts}");
                poll(&mut windows, resumed + 30, resumed + 30);
                assert!(read_windows.len() < 1500 && windows.read_until() >= Some(resumed), "{shift} {restarts}");
            }
        }
    }

    #[test]
    fn an_outage_of_days_is_covered_and_then_read_once_more() {
        let began = 100 * DAY;
        let resumed = 103 * DAY;
        let mut windows = AccountingWindows::new(None, 0, began);
        windows.current_window(began + DAY);
        let mut poll_covers_outage = |now, follows_outage| {
            let mut read_windows = vec![windows.current_window(now)];
            windows.finish_current_window(now, follows_outage);
            read_backlog(&mut windows, &mut read_windows);
            (began..resumed).step_by(60).all(|at| read_windows.iter().any(|window| window.contains(&at)))
        };
        assert!(poll_covers_outage(resumed, true));
        assert!(poll_covers_outage(resumed + CATCH_UP_SECONDS, false));
        assert!(!poll_covers_outage(resumed + 2 * CATCH_UP_SECONDS, false));
    }
}
