//! Tags, notes and share links.

use async_graphql::{Enum, InputObject, SimpleObject};
use gridscope_service::annotations::{remarks, share_links};
use gridscope_service::query::QueryContext;

use crate::scalars::Time;

/// What a remark is.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum RemarkKind {
    /// Up to 60 characters, by which jobs can be filtered.
    Tag,
    /// Up to 2,000 characters.
    Note,
}

/// A tag or a note to be put on a job.
#[derive(InputObject)]
pub struct NewRemark {
    /// What it is.
    kind: RemarkKind,
    /// Plain text.
    text: String,
    /// Whether all who may see the job see it too.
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
    /// Names it for `removeRemark`.
    id: String,
    /// What it is.
    kind: RemarkKind,
    /// Plain text.
    text: String,
    /// Whether all who may see the job see it too.
    shared: bool,
    /// A credential's subject, or an account and its origin.
    author: String,
    /// When it was made.
    at: Time,
    /// Whether the caller may remove it.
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

/// A link that shows one job's report to anyone who has it.
#[derive(SimpleObject)]
pub struct ShareLink {
    /// Names it for `revokeShareLink`.
    id: String,
    /// Who made it.
    author: String,
    /// When.
    created: Time,
    /// When it ends, unless it is revoked or its maker's credential ends before.
    expires: Time,
}

impl From<(String, share_links::ShareLink)> for ShareLink {
    fn from((id, link): (String, share_links::ShareLink)) -> Self {
        ShareLink { id, author: link.author, created: Time(link.created), expires: Time(link.expires) }
    }
}

/// A link that has just been made.
#[derive(SimpleObject)]
pub struct NewShareLink {
    /// Names it for `revokeShareLink`.
    id: String,
    /// What follows the gateway's address. It cannot be shown again.
    path: String,
    /// When it ends.
    expires: Time,
}

impl From<share_links::NewShareLink> for NewShareLink {
    fn from(link: share_links::NewShareLink) -> Self {
        NewShareLink { id: link.id, path: link.path, expires: Time(link.expires) }
    }
}
