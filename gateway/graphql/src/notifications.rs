//! Subscriptions to notifications by mail.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_service::notifications::subscriptions;

use crate::scalars::{Time, convert};

/// What one can be told of.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(
    remote = "gridscope_service::notifications::settings::Event",
    name = "NotificationEvent",
    rename_items = "camelCase"
)]
pub enum Event {
    /// A task has ended.
    Finished,
    /// Most of a task's first jobs have failed.
    Failing,
    /// Jobs of a task are held, and not by hand.
    Held,
    /// An incident has opened.
    Incident,
    /// Once a week, what was wasted.
    Digest,
}

/// Whose mail it is, and of what.
#[derive(SimpleObject)]
#[graphql(name = "MailSubscription")]
pub struct Subscription {
    /// Names it for `unsubscribe`.
    id: String,
    /// An account at an origin, or a credential's subject.
    owner: String,
    /// Whether it is the caller's.
    own: bool,
    /// Where the mail goes.
    address: String,
    /// What it is about.
    events: Vec<Event>,
    /// Whose incidents it is about. With none, those where the owner has jobs.
    sites: Vec<String>,
    /// False until `confirmSubscription` has had the code.
    confirmed: bool,
    /// When it ends, unless it is made again.
    expires: Time,
    /// Why the last mail could not be sent.
    problem: Option<String>,
}

impl From<subscriptions::Subscription> for Subscription {
    fn from(subscription: subscriptions::Subscription) -> Self {
        Subscription {
            id: subscription.id,
            owner: subscription.owner,
            own: subscription.own,
            address: subscription.address,
            events: convert(subscription.events),
            sites: subscription.sites,
            confirmed: subscription.confirmed,
            expires: Time(subscription.expires),
            problem: subscription.problem,
        }
    }
}

/// The caller's notifications.
#[derive(SimpleObject)]
pub struct Notifications {
    /// Whether this gateway can send mail.
    mail: bool,
    /// The caller's own, or all for admins.
    subscriptions: Vec<Subscription>,
}

impl From<subscriptions::Notifications> for Notifications {
    fn from(notifications: subscriptions::Notifications) -> Self {
        Notifications { mail: notifications.mail, subscriptions: convert(notifications.subscriptions) }
    }
}

/// It replaces the owner's earlier one.
#[derive(InputObject)]
pub struct NewSubscription {
    /// Where the mail goes.
    address: String,
    /// What it is about.
    events: Vec<Event>,
    /// Whose incidents it is about. With none, those where the owner has jobs.
    #[graphql(default)]
    sites: Vec<String>,
    /// For admins: the account that it is for. The address then needs no code.
    user: Option<String>,
    /// That account's origin.
    origin: Option<String>,
}

impl From<NewSubscription> for subscriptions::NewSubscription {
    fn from(NewSubscription { address, events, sites, user, origin }: NewSubscription) -> Self {
        subscriptions::NewSubscription { address, events: convert(events), sites, user, origin }
    }
}
