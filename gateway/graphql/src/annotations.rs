//! Tags, notes and share links.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_service::annotations::{remarks, share_links};
use gridscope_service::query::QueryContext;

use crate::scalars::Time;

/// Whether a remark on a job is a tag or a note.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum RemarkKind {
    /// A label by which jobs can be filtered: one line of up to 60 characters, with no comma.
    Tag,
    /// A text of up to 2,000 characters.
    Note,
}

/// A tag or a note to add to a job.
#[derive(InputObject)]
pub struct NewRemark {
    /// Whether the remark is a tag or a note.
    kind: RemarkKind,
    /// The remark, as plain text: up to 60 characters for a tag, and up to 2,000 for a note.
    text: String,
    /// Whether everyone who may see the job also sees the remark. Otherwise only the author sees the remark.
    #[graphql(default)]
    shared: bool,
}

impl From<NewRemark> for remarks::NewRemark {
    fn from(remark: NewRemark) -> Self {
        remarks::NewRemark { is_tag: remark.kind == RemarkKind::Tag, text: remark.text, is_shared: remark.shared }
    }
}

/// A tag or a note on a job.
#[derive(SimpleObject)]
pub struct Remark {
    /// The id to pass to `removeRemark`.
    id: String,
    /// Whether the remark is a tag or a note.
    kind: RemarkKind,
    /// The remark, as plain text.
    text: String,
    /// Whether everyone who may see the job also sees the remark. Otherwise only the author sees the remark.
    shared: bool,
    /// The remark's author: a credential's subject, or an account and its origin.
    author: String,
    /// The time at which the remark was added.
    at: Time,
    /// Whether the caller may remove the remark.
    removable: bool,
}

impl Remark {
    pub fn new(request: &QueryContext, remark: gridscope_service::remarks::Remark) -> Remark {
        Remark {
            removable: remarks::is_removable(request, &remark),
            id: remark.id,
            kind: if remark.is_tag { RemarkKind::Tag } else { RemarkKind::Note },
            text: remark.text,
            shared: remark.is_shared,
            author: remark.author,
            at: Time(remark.at),
        }
    }
}

/// A link that shows one job's report to anyone who has the link.
#[derive(SimpleObject)]
pub struct ShareLink {
    /// The id to pass to `revokeShareLink`.
    id: String,
    /// The link's creator: a credential's subject, or an account and its origin.
    author: String,
    /// The time at which the link was created.
    created: Time,
    /// The time at which the link expires. The link stops working earlier if it is revoked, or if its creator's
    /// credential ends.
    expires: Time,
}

impl From<(String, share_links::ShareLink)> for ShareLink {
    fn from((id, link): (String, share_links::ShareLink)) -> Self {
        ShareLink { id, author: link.author, created: Time(link.created), expires: Time(link.expires) }
    }
}

/// A share link that has just been created, with its secret.
#[derive(SimpleObject)]
pub struct NewShareLink {
    /// The id to pass to `revokeShareLink`.
    id: String,
    /// The part of the link that follows the gateway's URL. The path contains the secret, and the gateway cannot show
    /// it again.
    path: String,
    /// The time at which the link expires.
    expires: Time,
}

impl From<share_links::NewShareLink> for NewShareLink {
    fn from(link: share_links::NewShareLink) -> Self {
        NewShareLink { id: link.id, path: link.path, expires: Time(link.expires) }
    }
}
