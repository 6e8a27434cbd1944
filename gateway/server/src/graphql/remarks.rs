//! Tags and notes.

use std::collections::BTreeSet;

use async_graphql::{Enum, InputObject, Result, SimpleObject};
use gridscope_auth::{fingerprint, new_token, token_id};
use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, PageRequest};

use super::scalars::Time;
use crate::reads::QueryContext;
use crate::series::remarks;

const LONGEST_TAG: usize = 60;
const LONGEST_NOTE: usize = 2000;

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

fn is_removable(reads: &QueryContext, remark: &remarks::Remark) -> bool {
    reads.identity.may_administer() || (reads.identity.may_write() && remark.author == reads.identity.author())
}

fn shown(reads: &QueryContext, remark: remarks::Remark) -> Remark {
    let (removable, remarks::Remark { id, author, at, is_tag, text, is_shared, .. }) =
        (is_removable(reads, &remark), remark);
    let kind = if is_tag { RemarkKind::Tag } else { RemarkKind::Note };
    Remark { id, kind, text, shared: is_shared, author, at: Time(at), removable }
}

/// For a job that the caller may see, as is [`tags`].
pub async fn list(reads: &QueryContext, job: &str) -> Result<Vec<Remark>> {
    let all = remarks::of_job(reads.gateway.store(), job, &reads.identity.author()).await?;
    Ok(all.into_iter().map(|remark| shown(reads, remark)).collect())
}

pub async fn tags(reads: &QueryContext, job: &str) -> Result<Vec<String>> {
    let tags = reads.in_turn(list(reads, job)).await?.into_iter().filter(|remark| remark.kind == RemarkKind::Tag);
    Ok(BTreeSet::from_iter(tags.map(|remark| remark.text)).into_iter().collect())
}

pub async fn check_writer(reads: &QueryContext, job: &str) -> Result<()> {
    if !reads.identity.may_write() {
        return Err("this credential can change nothing".into());
    }
    match reads.page(PageRequest::first(Filter::is(Field::JobId, job), &[], 1)).await?.total {
        0 => Err("no job that you may see has this id: it is the job's own, of 32 digits".into()),
        _ => Ok(()),
    }
}

pub async fn add(reads: &QueryContext, job: &str, NewRemark { kind, text, shared }: NewRemark) -> Result<Remark> {
    check_writer(reads, job).await?;
    let (text, is_tag) = (text.trim().to_owned(), kind == RemarkKind::Tag);
    if !(1..=if is_tag { LONGEST_TAG } else { LONGEST_NOTE }).contains(&text.chars().count()) {
        return Err(format!("a tag has 1 to {LONGEST_TAG} characters, and a note 1 to {LONGEST_NOTE}").into());
    }
    if is_tag && text.contains(|c: char| c.is_control() || c == ',') {
        return Err("a tag is one line, with no comma".into());
    }
    let (id, author) = (token_id(&fingerprint(&new_token()?)).into(), reads.identity.author());
    let remark = remarks::Remark {
        id,
        job: job.into(),
        author,
        at: reads.now,
        is_tag,
        text,
        is_shared: shared,
        has_lasting_author: true,
    };
    remarks::add(reads.gateway.store(), remark.clone()).await?;
    Ok(shown(reads, remark))
}

pub async fn remove(reads: &QueryContext, job: &str, id: String) -> Result<bool> {
    check_writer(reads, job).await?;
    let all = remarks::of_job(reads.gateway.store(), job, &reads.identity.author()).await?;
    match all.into_iter().find(|remark| remark.id == id) {
        None => Ok(false),
        Some(remark) if is_removable(reads, &remark) => {
            Ok(remarks::remove(reads.gateway.store(), remark).await.map(|()| true)?)
        }
        Some(_) => Err("only its author or an admin may remove it".into()),
    }
}
