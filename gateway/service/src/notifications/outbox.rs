//! The notifications that one recipient has had, and those that have yet to be sent.
//!
//! An outbox is one stored record, which is changed by compare-and-swap.

use std::collections::BTreeMap;
use std::time::Duration;

use gridscope_insight::incidents::CLOCK_TOLERANCE_SECONDS;
use gridscope_runtime::backoff::Backoff;
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records, Revision, Stored};
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

use super::DAY;
use super::item::{Item, MAX_ARRIVAL_DELAY_SECONDS, digest_week_end};
use super::settings::Event;

/// The number of items that a message has in full. Further items are only counted.
const MAX_PENDING_ITEMS: usize = 20;
/// How far back events are searched for after an outage of the gateway. An item that waits longer than this for its
/// delivery is only counted.
const MAX_DELAY_SECONDS: i64 = 3 * DAY;
/// [`Outbox::searched_until`] moves in steps of this length, so that most searches that find nothing write nothing.
const SEARCH_STEP_SECONDS: i64 = 600;
const RETRY_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(1800) };
/// The length of the lease during which only one gateway may send an outbox's message. Every delivery is shorter.
pub const LEASE_SECONDS: i64 = 30;

/// Hashes of a webhook's address and of its other settings. If one changes, the outbox is found by the other.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WebhookFingerprints {
    pub url: String,
    pub selection: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    /// Events from before this time are not sent.
    pub since: UnixSeconds,
    /// The keys of the items that have been added, each with the time until which the key is remembered.
    #[serde(rename = "items")]
    pub remembered: BTreeMap<String, UnixSeconds>,
    /// The earliest time for the next message.
    #[serde(rename = "next")]
    next_message_at: UnixSeconds,
    /// The number of deliveries that have failed in a row.
    failures: u32,
    /// The reason why the last delivery failed.
    pub problem: Option<String>,
    /// The time up to which events have been searched for, by a clock that could be trusted.
    #[serde(default, rename = "checked")]
    searched_until: Option<UnixSeconds>,
    /// The items of the next message.
    #[serde(default)]
    pub pending: Vec<Item>,
    /// The number of further items, which the next message only counts.
    #[serde(default, rename = "more")]
    pub omitted_count: u64,
    /// The time until which a gateway is sending the message.
    #[serde(default)]
    leased_until: UnixSeconds,
    #[serde(default)]
    pub webhook: Option<WebhookFingerprints>,
}

impl Record for Outbox {
    const TABLE: RecordTable = RecordTable::Outboxes;
}

impl Outbox {
    pub fn new(since: UnixSeconds) -> Outbox {
        Outbox { since, searched_until: Some(since), ..Outbox::default() }
    }

    /// Whether a gateway is sending the message. A lease that ends too far in the future does not count.
    pub fn is_leased(&self, now: UnixSeconds) -> bool {
        let remaining_seconds = self.leased_until - now;
        (1..=LEASE_SECONDS + CLOCK_TOLERANCE_SECONDS).contains(&remaining_seconds)
    }

    /// Corrects the times that were written while the clock was ahead.
    pub fn correct_future_times(&mut self, now: UnixSeconds, pause_seconds: i64) {
        let latest_plausible = now + CLOCK_TOLERANCE_SECONDS;
        if self.since > latest_plausible {
            self.since = now - MAX_ARRIVAL_DELAY_SECONDS;
        }
        let max_wait_seconds = pause_seconds.max(RETRY_BACKOFF.max.as_secs() as i64);
        if self.next_message_at > latest_plausible + max_wait_seconds {
            self.next_message_at = now;
        }
        if self.searched_until.is_none_or(|searched_until| searched_until > latest_plausible) {
            self.searched_until = Some(now);
        }
        self.remembered.retain(|key, _| digest_week_end(key).is_none_or(|week_end| week_end <= latest_plausible));
    }

    /// Returns the earliest time of an event that the outbox may not have had yet.
    pub fn search_start(&self, now: UnixSeconds) -> UnixSeconds {
        let searched_until = self.searched_until.unwrap_or(now).min(now);
        (searched_until - MAX_ARRIVAL_DELAY_SECONDS).max(now - MAX_DELAY_SECONDS).max(self.since)
    }

    /// Records that a search for events was complete. Forgets the keys of events that are too old to be found again,
    /// and replaces the items that have waited too long with a count.
    pub fn mark_searched(&mut self, now: UnixSeconds) {
        if self.searched_until.is_some_and(|searched_until| now - searched_until < SEARCH_STEP_SECONDS) {
            return;
        }
        self.searched_until = Some(now);
        self.remembered.retain(|_, until| *until > now);
        let overdue = self.pending.extract_if(.., |item| now - item.found_at > MAX_DELAY_SECONDS);
        self.omitted_count += overdue.count() as u64;
    }

    /// Adds items to the next message. Finished tasks come last, and are thus the first to be omitted.
    pub fn add_items(&mut self, items: Vec<Item>) {
        for item in items {
            self.remembered.insert(item.key.clone(), item.remember_until);
            if !item.is_silent() {
                self.pending.push(item);
            }
        }
        self.pending.sort_by_key(|item| item.event == Event::Finished);
        self.omitted_count += self.pending.len().saturating_sub(MAX_PENDING_ITEMS) as u64;
        self.pending.truncate(MAX_PENDING_ITEMS);
    }

    /// Whether there is something to send, and the pause after the last message or failure is over.
    pub fn is_due(&self, now: UnixSeconds) -> bool {
        let has_content = !self.pending.is_empty() || self.omitted_count > 0;
        has_content && now >= self.next_message_at
    }

    pub fn lease(&mut self, now: UnixSeconds) {
        self.leased_until = now + LEASE_SECONDS;
    }

    pub fn release(&mut self) {
        self.leased_until = 0;
    }

    pub fn mark_sent(&mut self, now: UnixSeconds, pause_seconds: i64) {
        self.pending.clear();
        self.omitted_count = 0;
        self.next_message_at = now + pause_seconds;
        self.failures = 0;
        self.problem = None;
    }

    pub fn mark_failed(&mut self, now: UnixSeconds, problem: String) {
        self.next_message_at = now + RETRY_BACKOFF.delay(self.failures).as_secs() as i64;
        self.failures = self.failures.saturating_add(1);
        self.problem = Some(problem);
    }

    /// Ends the wait after a failed delivery. A change of the recipient's settings may have fixed the cause.
    pub fn reset_backoff(&mut self) {
        if self.problem.take().is_some() {
            self.next_message_at = 0;
            self.failures = 0;
        }
    }
}

/// The stored state of an outbox, as this gateway last read or wrote it.
pub struct OutboxHandle<'a> {
    outboxes: Records<'a, Outbox>,
    key: &'a str,
    stored: Stored<Outbox>,
    revision: Revision,
}

impl<'a> OutboxHandle<'a> {
    pub async fn load(store: &'a dyn RecordStore, key: &'a str) -> Result<OutboxHandle<'a>> {
        let outboxes = Records::new(store);
        let (stored, revision) = outboxes.load(key).await?;
        Ok(OutboxHandle { outboxes, key, stored, revision })
    }

    /// Whether the store has no record under the key, not even a damaged one.
    pub fn is_absent(&self) -> bool {
        matches!(self.stored, Stored::Absent)
    }

    /// Returns the stored outbox, or `None` if it is absent, damaged or of a newer format.
    pub fn outbox(&self) -> Option<&Outbox> {
        match &self.stored {
            Stored::Valid(outbox) => Some(outbox),
            Stored::Absent | Stored::Newer | Stored::Damaged(_) => None,
        }
    }

    /// Returns a copy of the stored outbox, or else a new outbox for the events from `since` on.
    pub fn outbox_or_new(&self, since: UnixSeconds) -> Outbox {
        self.outbox().cloned().unwrap_or_else(|| Outbox::new(since))
    }

    /// Stores an outbox, unless it is unchanged. Returns false if another gateway has changed the record meanwhile, or
    /// if the record has a newer format.
    pub async fn save(&mut self, outbox: &Outbox) -> Result<bool> {
        if self.outbox() == Some(outbox) {
            return Ok(true);
        }
        if matches!(self.stored, Stored::Newer) {
            return Ok(false);
        }
        let Some(revision) = self.outboxes.replace(self.key, &self.revision, Some(outbox)).await? else {
            return Ok(false);
        };
        self.stored = Stored::Valid(outbox.clone());
        self.revision = revision;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use gridscope_store::records::encode;

    use super::*;

    const NOW: i64 = 1_800_000_000;

    #[test]
    fn nothing_that_was_written_under_a_clock_a_month_ahead_holds_back_notifications() {
        let ahead = NOW + 30 * DAY;
        let mut outbox = Outbox::new(ahead);
        outbox.remembered = [(format!("digest {}", ahead - DAY), ahead + 7 * DAY), ("held x".into(), NOW + DAY)].into();
        outbox.mark_sent(ahead, 600);
        outbox.lease(ahead);
        outbox.omitted_count = 1;
        outbox.correct_future_times(NOW, 600);
        assert!(outbox.is_due(NOW));
        assert!(!outbox.is_leased(NOW));
        assert!(outbox.search_start(NOW) < NOW);
        assert_eq!(Vec::from_iter(outbox.remembered.keys()), ["held x"]);
    }

    #[test]
    fn the_search_reaches_back_to_before_an_outage_of_the_gateway() {
        let mut outbox = Outbox::new(NOW - 100 * DAY);
        outbox.mark_searched(NOW - DAY);
        assert_eq!(outbox.search_start(NOW), NOW - DAY - MAX_ARRIVAL_DELAY_SECONDS);
        assert_eq!(outbox.search_start(NOW + 50 * DAY), NOW + 47 * DAY);
        outbox.mark_searched(NOW);
        assert_eq!(outbox.search_start(NOW), NOW - MAX_ARRIVAL_DELAY_SECONDS);
    }

    #[test]
    fn the_retry_delay_doubles_from_a_second_to_half_an_hour() {
        let mut outbox = Outbox::new(NOW);
        for expected_seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1800, 1800] {
            outbox.mark_failed(NOW, "down".into());
            assert_eq!(outbox.next_message_at, NOW + expected_seconds);
        }
    }

    #[test]
    fn a_stored_outbox_is_written_back_unchanged() {
        let json = concat!(
            r#"{"format":1,"since":1,"items":{"held x":2},"next":3,"failures":4,"problem":"down","checked":5,"#,
            r#""pending":[{"key":"held x","until":2,"found":6,"event":"held","headline":"x","lines":[],"#,
            r#""page":"/tasks/x","task":"x"}],"more":7,"leased_until":8,"webhook":{"url":"a","selection":"b"}}"#,
        );
        let outbox = Stored::<Outbox>::decode(json).valid().unwrap();
        assert_eq!(encode(&outbox), json);
    }
}
