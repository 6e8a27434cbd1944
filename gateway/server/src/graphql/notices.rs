//! Downtimes and announcements.

use async_graphql::{Enum, InputObject, Result, SimpleObject};
use gridscope_auth::{fingerprint, new_token, token_id};
use gridscope_store::{RecordTable, deletion_log};
use serde::{Deserialize, Serialize};

use super::scalars::Time;
use super::sites::check_reader;
use crate::reads::QueryContext;

const LONGEST_TEXT: usize = 1000;
const MAX_PER_SITE: usize = 500;

/// What a notice is.
#[derive(Enum, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[graphql(rename_items = "camelCase")]
#[serde(rename_all = "lowercase")]
pub enum NoticeKind {
    /// The site is not expected to run jobs meanwhile.
    Downtime,
    /// Anything else.
    Announcement,
}

/// A downtime or an announcement.
#[derive(SimpleObject, Serialize, Deserialize)]
pub struct Notice {
    #[graphql(skip)]
    format: u32,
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

pub fn check_speaker(reads: &QueryContext, site: Option<&str>) -> Result<()> {
    if reads.identity.speaks_for(site) {
        return Ok(());
    }
    reads.logs_refusal.call_once(|| tracing::info!(site, by = reads.identity.subject, "refused a change to a site"));
    Err("only an admin, or an admin of that site, may do this".into())
}

async fn all(reads: &QueryContext) -> Result<Vec<Notice>> {
    let stored = reads.gateway.store.list(RecordTable::Notices).await?;
    Ok(stored.iter().filter_map(|(_, json)| serde_json::from_str(json).ok()).collect())
}

pub async fn list(reads: &QueryContext, since: Option<Time>) -> Result<Vec<Notice>> {
    check_reader(reads)?;
    let mut notices = all(reads).await?;
    notices.retain(|notice| notice.until.is_none_or(|until| until.0 > since.map_or(reads.now, |since| since.0)));
    notices.sort_by_key(|notice| notice.since.0);
    Ok(notices)
}

pub async fn post(reads: &QueryContext, NewNotice { site, kind, text, since, until }: NewNotice) -> Result<Notice> {
    check_speaker(reads, site.as_deref())?;
    site.as_deref().map(crate::site_book::check_name).transpose()?;
    let (since, text) = (since.unwrap_or(Time(reads.now)), text.trim().to_owned());
    if !(1..=LONGEST_TEXT).contains(&text.chars().count()) {
        return Err(format!("a notice has 1 to {LONGEST_TEXT} characters").into());
    }
    if until.is_some_and(|until| until.0 <= since.0) {
        return Err("a notice must end after it begins".into());
    }
    let others: Vec<Notice> = all(reads).await?.into_iter().filter(|other| other.site == site).collect();
    if others.len() >= MAX_PER_SITE {
        let over = others.iter().filter_map(|other| Some((other.until?.0, &other.id))).min();
        let Some((_, oldest)) = over.filter(|(until, _)| *until <= reads.now) else {
            return Err(format!("there are {MAX_PER_SITE} current notices already: remove some").into());
        };
        reads.gateway.store.put(RecordTable::Notices, oldest, None).await?;
    }
    let notice = Notice { format: 1, id: token_id(&fingerprint(&new_token()?)).into(), site, kind, text, since, until };
    reads.gateway.store.put(RecordTable::Notices, &notice.id, Some(serde_json::to_string(&notice)?)).await?;
    tracing::info!(id = notice.id, site = notice.site, by = reads.identity.subject, "posted a notice");
    Ok(notice)
}

pub async fn remove(reads: &QueryContext, id: &str) -> Result<bool> {
    check_reader(reads)?;
    let Some(notice) = all(reads).await?.into_iter().find(|notice| notice.id == id) else { return Ok(false) };
    check_speaker(reads, notice.site.as_deref())?;
    deletion_log::add(reads.gateway.store(), &deletion_log::notice(id), reads.now).await?;
    reads.gateway.store.put(RecordTable::Notices, id, None).await?;
    tracing::info!(id, site = notice.site, by = reads.identity.subject, "removed a notice");
    Ok(true)
}
