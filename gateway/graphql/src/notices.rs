//! Downtimes and announcements.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_service::sites::notices;

use crate::scalars::Time;

/// What a notice is.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "notices::NoticeKind", rename_items = "camelCase")]
pub enum NoticeKind {
    /// The site is not expected to run jobs meanwhile.
    Downtime,
    /// Anything else.
    Announcement,
}

/// A downtime or an announcement.
#[derive(SimpleObject)]
pub struct Notice {
    /// Names it for `removeNotice`.
    id: String,
    /// Null for all sites.
    site: Option<String>,
    /// What it is.
    kind: NoticeKind,
    /// Plain text.
    text: String,
    /// When it begins.
    since: Time,
    /// When it ends. Null until further notice.
    until: Option<Time>,
}

impl From<notices::Notice> for Notice {
    fn from(notices::Notice { id, site, kind, text, since, until }: notices::Notice) -> Self {
        Notice { id, site, kind: kind.into(), text, since: since.into(), until: until.map(Time::from) }
    }
}

/// A notice to be posted.
#[derive(InputObject)]
pub struct NewNotice {
    /// None for all sites.
    site: Option<String>,
    /// What it is.
    kind: NoticeKind,
    /// Plain text, of up to 1,000 characters.
    text: String,
    /// By default now.
    since: Option<Time>,
    /// By default until it is removed.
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
