//! Subscriptions to notifications by mail.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_service::notifications::subscriptions;

use crate::scalars::{Time, convert};

/// An event about which a subscriber can get mail.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(
    remote = "gridscope_service::notifications::settings::Event",
    name = "NotificationEvent",
    rename_items = "camelCase"
)]
pub enum Event {
    /// One of the subscriber's tasks has ended.
    Finished,
    /// One of the subscriber's tasks is failing early: the task is at most half done, and has five failed attempts and
    /// no more successes than failures.
    Failing,
    /// Jobs of one of the subscriber's tasks are held, and not by hand.
    Held,
    /// An incident has opened or closed.
    Incident,
    /// A weekly summary of what was wasted is due.
    Digest,
    /// A project that the subscriber leads or has jobs in has used 80 % of its budget, or all of it.
    Budget,
}

/// One person's subscription to notifications by mail.
#[derive(SimpleObject)]
#[graphql(name = "MailSubscription")]
pub struct Subscription {
    /// The id that an admin passes to `unsubscribe`.
    id: String,
    /// The subscriber: an account and its origin, or a credential's subject.
    owner: String,
    /// Whether the subscription is the caller's own.
    own: bool,
    /// The mail address to which notifications are sent.
    address: String,
    /// The events about which the subscriber gets mail.
    events: Vec<Event>,
    /// The sites about whose incidents the subscriber gets mail. An empty list means the sites where the subscriber has
    /// jobs.
    sites: Vec<String>,
    /// Whether the address is confirmed. False until the mailed code has been passed to `confirmSubscription`.
    confirmed: bool,
    /// A new address that has been sent a code. It replaces `address` once the code is passed to `confirmSubscription`.
    pending_address: Option<String>,
    /// The time at which the subscription ends, unless `subscribe` is called again.
    expires: Time,
    /// Why the last mail could not be sent, or why the subscription has lapsed. Null if there is no problem.
    problem: Option<String>,
}

impl From<subscriptions::Subscription> for Subscription {
    fn from(subscription: subscriptions::Subscription) -> Self {
        Subscription {
            id: subscription.id,
            owner: subscription.owner,
            own: subscription.is_own,
            address: subscription.address,
            events: convert(subscription.events),
            sites: subscription.sites,
            confirmed: subscription.is_confirmed,
            pending_address: subscription.pending_address,
            expires: Time(subscription.expires),
            problem: subscription.problem,
        }
    }
}

/// The gateway's support for mail, and the subscriptions that the caller may see.
#[derive(SimpleObject)]
pub struct Notifications {
    /// Whether this gateway can send mail.
    mail: bool,
    /// The caller's own subscription, or for admins all subscriptions.
    subscriptions: Vec<Subscription>,
}

impl From<subscriptions::SubscriptionList> for Notifications {
    fn from(notifications: subscriptions::SubscriptionList) -> Self {
        Notifications { mail: notifications.can_send_mail, subscriptions: convert(notifications.subscriptions) }
    }
}

/// A subscription to notifications by mail. A new subscription replaces the subscriber's earlier subscription.
#[derive(InputObject)]
pub struct NewSubscription {
    /// The mail address to which notifications are to be sent.
    address: String,
    /// The events about which to send mail. At least one is required.
    events: Vec<Event>,
    /// The sites about whose incidents to send mail. An empty list means the sites where the subscriber has jobs.
    #[graphql(default)]
    sites: Vec<String>,
    /// For admins: the account to subscribe in place of the caller. The address then needs no confirmation.
    user: Option<String>,
    /// The origin of the account in `user`. By default `local`.
    origin: Option<String>,
}

impl From<NewSubscription> for subscriptions::NewSubscription {
    fn from(NewSubscription { address, events, sites, user, origin }: NewSubscription) -> Self {
        subscriptions::NewSubscription { address, events: convert(events), sites, user, origin }
    }
}
