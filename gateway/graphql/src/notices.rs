//! Downtimes and announcements.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_service::sites::notices;

use crate::scalars::Time;

/// Whether a notice is a downtime or an announcement.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "notices::NoticeKind", rename_items = "camelCase")]
pub enum NoticeKind {
    /// A period in which the site is not expected to run jobs.
    Downtime,
    /// Any message that is not a downtime.
    Announcement,
}

/// A downtime or an announcement that an admin has posted.
#[derive(SimpleObject)]
pub struct Notice {
    /// The id to pass to `removeNotice`.
    id: String,
    /// The site that the notice is for. Null if the notice is for all sites.
    site: Option<String>,
    /// Whether the notice is a downtime or an announcement.
    kind: NoticeKind,
    /// The notice, as plain text.
    text: String,
    /// The time at which the notice begins to apply.
    since: Time,
    /// The time at which the notice ends. Null if the notice applies until it is removed.
    until: Option<Time>,
}

impl From<notices::Notice> for Notice {
    fn from(notices::Notice { id, site, kind, text, since, until }: notices::Notice) -> Self {
        Notice { id, site, kind: kind.into(), text, since: since.into(), until: until.map(Time::from) }
    }
}

/// A downtime or an announcement to post.
#[derive(InputObject)]
pub struct NewNotice {
    /// The site that the notice is for. By default the notice is for all sites.
    site: Option<String>,
    /// Whether the notice is a downtime or an announcement.
    kind: NoticeKind,
    /// The notice, as plain text of up to 1,000 characters.
    text: String,
    /// The time at which the notice begins to apply. By default now.
    since: Option<Time>,
    /// The time at which the notice ends. By default the notice applies until it is removed.
    until: Option<Time>,
}

impl From<NewNotice> for notices::NewNotice {
    fn from(NewNotice { site, kind, text, since, until }: NewNotice) -> Self {
        notices::NewNotice {
            site,
            kind: kind.into(),
            text,
            since: since.map(Time::seconds),
            until: until.map(Time::seconds),
        }
    }
}
