//! The items that make up a notification, and the keys by which an outbox recognises an item that it has had before.

use gridscope_insight::incidents::Incident;
use gridscope_schema::UnixSeconds;
use gridscope_schema::time::HOUR;
use serde::{Deserialize, Serialize};

use super::settings::Event;

/// The longest that a record may take to reach the gateway and still cause a notification. Later records are an agent's
/// backlog.
pub const MAX_ARRIVAL_DELAY_SECONDS: i64 = 2 * HOUR;
/// The shortest time for which an outbox remembers an item's key. By then the event is too old to be found again.
pub const MIN_REMEMBER_SECONDS: i64 = MAX_ARRIVAL_DELAY_SECONDS + HOUR;

/// One event to notify a recipient of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// Identifies the event, so that the event is not sent twice.
    pub key: String,
    /// The time until which the outbox remembers the key.
    #[serde(rename = "until")]
    pub remember_until: UnixSeconds,
    #[serde(rename = "found")]
    pub found_at: UnixSeconds,
    pub event: Event,
    pub headline: String,
    pub lines: Vec<String>,
    /// The path of the page with the details, relative to the gateway's address.
    pub page: String,
    /// The task whose verdict is added to the message.
    #[serde(rename = "task")]
    pub task_id: Option<String>,
}

impl Item {
    /// Whether the item is only remembered, and not sent.
    pub fn is_silent(&self) -> bool {
        self.headline.is_empty()
    }
}

/// Returns the key for a task's end. The key includes the number of attempts, so that a task that is resumed and ends
/// again gets another item.
pub fn finished_key(task_id: &str, attempt_count: u64) -> String {
    format!("finished {attempt_count} {task_id}")
}

/// Returns the task's id, if `key` is a [`finished_key`].
pub fn finished_task_id(key: &str) -> Option<&str> {
    key.strip_prefix("finished ")?.split(' ').nth(1)
}

pub fn failing_key(task_id: &str) -> String {
    format!("failing {task_id}")
}

pub fn held_key(task_id: &str) -> String {
    format!("held {task_id}")
}

pub fn incident_key(incident: &Incident) -> String {
    format!("incident {}", crate::incidents::id_of(incident))
}

pub fn digest_key(week_end: UnixSeconds) -> String {
    format!("digest {week_end}")
}

/// Returns the end of the week, if `key` is a [`digest_key`].
pub fn digest_week_end(key: &str) -> Option<UnixSeconds> {
    key.strip_prefix("digest ")?.parse().ok()
}
