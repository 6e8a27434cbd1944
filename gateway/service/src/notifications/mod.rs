//! Notifications by mail, to webhooks and to Alertmanager.
//!
//! An item, such as a finished task, first goes into the recipient's stored outbox, and leaves the outbox only once it
//! has been delivered. A gateway leases the outbox while it sends, so that no other gateway repeats the message. If the
//! gateway dies during a delivery, nothing is lost, but the message may arrive twice.

pub mod alerts;
pub mod channels;
mod collect;
mod item;
mod message;
mod notifier;
mod outbox;
mod recipient;
pub mod settings;
mod subscriber;
pub mod subscriptions;

pub use self::notifier::{Channels, Notifier};
pub use self::settings::{Event, NotifySettings};
pub(crate) use self::subscriber::rename_subscribers;

const DAY: i64 = 86_400;

/// Returns a short hash of a text, for a record's key or a fingerprint that must not reveal the text.
fn short_hash(text: &str) -> String {
    gridscope_auth::token_id(&gridscope_auth::fingerprint(text)).into()
}
