//! A subscriber or a webhook that gets notifications, and the channel through which it gets them.

use std::time::Duration;

use gridscope_schema::UnixSeconds;
use gridscope_store::query::Filter;

use super::channels::{Hook, Mailer, Message, Undelivered, escape_for_chat};
use super::outbox::{LEASE_SECONDS, WebhookFingerprints};
use super::settings::Event;

/// The time limit for one delivery. It is shorter than the lease of the outbox.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(LEASE_SECONDS as u64 - 5);
const MAIL_FOOTER: &str =
    "\n-- \nSent by gridscope. To change or end this: `gridscope notify`, or Notifications in its pages.\n";

pub struct Recipient<'a> {
    /// The key of the recipient's outbox.
    pub key: String,
    /// `None` while the recipient's server is known to be down. Items are still collected for the recipient.
    pub channel: Option<Channel<'a>>,
    /// The jobs that the notifications are about.
    pub jobs: Filter,
    pub events: &'a [Event],
    /// The sites and origins whose incidents the notifications are about.
    pub sites: &'a [String],
    /// The origin and the name of each project whose budget concerns the recipient even without jobs in it.
    pub led_projects: &'a [(String, String)],
    /// The time from which events are sent, if the recipient has no outbox yet.
    pub since: UnixSeconds,
    /// The hashes of the webhook's settings. `None` for a subscriber.
    pub webhook: Option<WebhookFingerprints>,
}

impl Recipient<'_> {
    pub fn wants(&self, event: Event) -> bool {
        self.events.contains(&event)
    }
}

pub enum Channel<'a> {
    Mail { mailer: &'a dyn Mailer, address: &'a str },
    Webhook(&'a dyn Hook),
}

impl Channel<'_> {
    /// Sends a message, and gives up after [`DELIVERY_TIMEOUT`].
    pub async fn send(&self, message: Message) -> Result<(), Undelivered> {
        let delivery = async {
            match self {
                Channel::Mail { mailer, address } => {
                    mailer.send(address, &Message { body: message.body + MAIL_FOOTER, ..message }).await
                }
                Channel::Webhook(hook) => hook.post(escape_for_chat(&message.body)).await,
            }
        };
        match tokio::time::timeout(DELIVERY_TIMEOUT, delivery).await {
            Ok(result) => result,
            Err(_) => Err(Undelivered { problem: "the server did not answer in time".into(), is_general: true }),
        }
    }
}
