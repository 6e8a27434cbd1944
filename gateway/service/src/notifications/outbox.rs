//! What one recipient has been told, and has yet to be told. It is one stored record, changed by compare-and-swap.

use std::collections::BTreeMap;

use gridscope_schema::UnixSeconds;
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};

use super::news::{FRESH_SECONDS, Item, MAX_ITEMS};
use super::{Event, FORMAT};
use crate::incidents::{CLOCK_TOLERANCE_SECONDS, is_of_later_format};

const DAY: i64 = 86_400;
/// After an outage of the gateway, news is sought this far back. An item that waits longer for delivery is only counted.
const MAX_DELAY_SECONDS: i64 = 3 * DAY;
/// `checked` moves in steps of this length, so that a quiet look writes nothing.
const CHECK_STEP_SECONDS: i64 = 600;
const MAX_RETRY_SECONDS: i64 = 1800;
/// How long a gateway has a message to itself. It is longer than a delivery can take.
pub const LEASE_SECONDS: i64 = 30;

/// Digests of a webhook's settings, by which its record is found again after one of them has changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WebhookMarks {
    pub url: String,
    pub selection: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    format: u32,
    /// Nothing from before this is news.
    pub since: UnixSeconds,
    /// The keys of the items that have been taken in, each with the time until which it is remembered.
    pub items: BTreeMap<String, UnixSeconds>,
    /// The earliest time for another message.
    next: UnixSeconds,
    failures: u32,
    pub problem: Option<String>,
    /// News has been sought up to this time, by a clock that could be trusted.
    #[serde(default)]
    checked: Option<UnixSeconds>,
    /// The next message's items, and a count of those for which it has no room.
    #[serde(default)]
    pub pending: Vec<Item>,
    #[serde(default)]
    pub more: u64,
    /// A gateway is sending the message until then.
    #[serde(default)]
    leased_until: UnixSeconds,
    #[serde(default)]
    pub webhook: Option<WebhookMarks>,
}

/// A record as it was read.
pub struct Loaded {
    pub json: Option<String>,
    /// `None` if there is none, or it is damaged.
    pub outbox: Option<Outbox>,
}

impl Loaded {
    pub fn parse(json: Option<String>) -> Loaded {
        let outbox = json.as_deref().and_then(|json| serde_json::from_str::<Outbox>(json).ok());
        Loaded { outbox: outbox.filter(|outbox| outbox.format <= FORMAT), json }
    }

    pub async fn read(store: &dyn RecordStore, key: &str) -> Result<Loaded> {
        Ok(Loaded::parse(store.get(RecordTable::Outboxes, key).await?))
    }

    /// Returns false if another gateway has changed the record meanwhile, or a later release has written it.
    pub async fn replace(&mut self, store: &dyn RecordStore, key: &str, outbox: &Outbox) -> Result<bool> {
        if self.outbox.as_ref() == Some(outbox) {
            return Ok(true);
        }
        let json = Some(serde_json::json!(outbox).to_string());
        let is_ours = !self.json.as_deref().is_some_and(|json| is_of_later_format(json, FORMAT))
            && store.swap(RecordTable::Outboxes, key, self.json.as_deref(), json.clone()).await?;
        if is_ours {
            *self = Loaded { json, outbox: Some(outbox.clone()) };
        }
        Ok(is_ours)
    }
}

impl Outbox {
    pub fn new(since: UnixSeconds) -> Outbox {
        Outbox { format: FORMAT, since, checked: Some(since), ..Outbox::default() }
    }

    pub fn is_leased(&self, now: UnixSeconds) -> bool {
        (1..=LEASE_SECONDS + CLOCK_TOLERANCE_SECONDS).contains(&(self.leased_until - now))
    }

    /// Takes back what was written while the clock was ahead.
    pub fn correct_for(&mut self, now: UnixSeconds, pause_seconds: i64) {
        let latest = now + CLOCK_TOLERANCE_SECONDS;
        if self.since > latest {
            self.since = now - FRESH_SECONDS;
        }
        if self.next > latest + pause_seconds.max(MAX_RETRY_SECONDS) {
            self.next = now;
        }
        self.checked = self.checked.filter(|checked| *checked <= latest).or(Some(now));
        self.items.retain(|key, _| super::news::digest_end(key).is_none_or(|end| end <= latest));
    }

    /// The earliest time of an event that may be untold.
    pub fn window_start(&self, now: UnixSeconds) -> UnixSeconds {
        let checked = self.checked.unwrap_or(now).min(now);
        (checked - FRESH_SECONDS).max(now - MAX_DELAY_SECONDS).max(self.since)
    }

    /// Notes a complete look, and forgets what can no longer be found again.
    pub fn advance(&mut self, now: UnixSeconds) {
        if self.checked.is_some_and(|checked| now - checked < CHECK_STEP_SECONDS) {
            return;
        }
        self.checked = Some(now);
        self.items.retain(|_, until| *until > now);
        self.more += self.pending.extract_if(.., |item| now - item.found > MAX_DELAY_SECONDS).count() as u64;
    }

    pub fn take_in(&mut self, items: Vec<Item>) {
        self.items.extend(items.iter().map(|item| (item.key.clone(), item.until)));
        self.pending.extend(items.into_iter().filter(|item| !item.is_silent()));
        self.pending.sort_by_key(|item| item.event == Event::Finished);
        self.more += self.pending.len().saturating_sub(MAX_ITEMS) as u64;
        self.pending.truncate(MAX_ITEMS);
    }

    pub fn is_due(&self, now: UnixSeconds) -> bool {
        (!self.pending.is_empty() || self.more > 0) && now >= self.next
    }

    pub fn lease(&mut self, now: UnixSeconds) {
        self.leased_until = now + LEASE_SECONDS;
    }

    pub fn release(&mut self) {
        self.leased_until = 0;
    }

    pub fn mark_sent(&mut self, now: UnixSeconds, pause_seconds: i64) {
        self.pending.clear();
        self.more = 0;
        self.next = now + pause_seconds;
        self.failures = 0;
        self.problem = None;
    }

    pub fn mark_failed(&mut self, now: UnixSeconds, problem: String) {
        self.next = now + (1 << self.failures.min(20)).min(MAX_RETRY_SECONDS);
        self.failures = self.failures.saturating_add(1);
        self.problem = Some(problem);
    }

    /// After its recipient's settings have changed, which may have fixed what failed.
    pub fn retry_at_once(&mut self) {
        if self.problem.take().is_some() {
            self.next = 0;
            self.failures = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;

    #[test]
    fn nothing_that_was_written_under_a_clock_a_month_ahead_holds_back_news() {
        let ahead = NOW + 30 * DAY;
        let mut outbox = Outbox::new(ahead);
        outbox.items = [(format!("digest {}", ahead - DAY), ahead + 7 * DAY), ("held x".into(), NOW + DAY)].into();
        outbox.mark_sent(ahead, 600);
        outbox.lease(ahead);
        outbox.more = 1;
        outbox.correct_for(NOW, 600);
        assert!(outbox.is_due(NOW) && !outbox.is_leased(NOW) && outbox.window_start(NOW) < NOW);
        assert_eq!(Vec::from_iter(outbox.items.keys()), ["held x"]);
    }

    #[test]
    fn news_is_sought_back_to_before_an_outage_of_the_gateway() {
        let mut outbox = Outbox::new(NOW - 100 * DAY);
        outbox.advance(NOW - DAY);
        assert_eq!(outbox.window_start(NOW), NOW - DAY - FRESH_SECONDS);
        assert_eq!(outbox.window_start(NOW + 50 * DAY), NOW + 47 * DAY);
        outbox.advance(NOW);
        assert_eq!(outbox.window_start(NOW), NOW - FRESH_SECONDS);
    }
}
