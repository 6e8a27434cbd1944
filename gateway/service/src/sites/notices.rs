//! Downtimes and announcements.

use gridscope_auth::new_id;
use gridscope_runtime::clock::Rfc3339;
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records};
use gridscope_store::{RecordTable, deletion_log};
use serde::{Deserialize, Serialize};

use super::settings;
use crate::Result;
use crate::query::QueryContext;

const MAX_TEXT_CHARACTERS: usize = 1000;
const MAX_NOTICES_PER_SITE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NoticeKind {
    Downtime,
    Announcement,
}

/// A downtime or an announcement. Stored under its id.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub id: String,
    /// `None` for all sites.
    pub site: Option<String>,
    pub kind: NoticeKind,
    pub text: String,
    pub since: Rfc3339,
    pub until: Option<Rfc3339>,
}

impl Record for Notice {
    const TABLE: RecordTable = RecordTable::Notices;
}

pub struct NewNotice {
    pub site: Option<String>,
    pub kind: NoticeKind,
    pub text: String,
    /// By default now.
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
}

fn records(context: &QueryContext) -> Records<'_, Notice> {
    Records::new(context.records())
}

async fn all(context: &QueryContext) -> Result<Vec<Notice>> {
    Ok(records(context).list().await?.into_iter().map(|(_, notice)| notice).collect())
}

/// Returns the notices that last past `since`, which is by default now. The earliest comes first.
pub async fn list(context: &QueryContext, since: Option<UnixSeconds>) -> Result<Vec<Notice>> {
    context.require_reader()?;
    let since = Rfc3339(since.unwrap_or(context.now));
    let mut notices = all(context).await?;
    notices.retain(|notice| notice.until.is_none_or(|until| until > since));
    notices.sort_by_key(|notice| notice.since);
    Ok(notices)
}

pub async fn post(context: &QueryContext, new: NewNotice) -> Result<Notice> {
    context.require_site_admin(new.site.as_deref())?;
    if let Some(site) = &new.site {
        settings::check_name(site)?;
    }
    let notice = Notice {
        id: new_id()?,
        site: new.site,
        kind: new.kind,
        text: new.text.trim().into(),
        since: Rfc3339(new.since.unwrap_or(context.now)),
        until: new.until.map(Rfc3339),
    };
    if !(1..=MAX_TEXT_CHARACTERS).contains(&notice.text.chars().count()) {
        return Err(format!("a notice has 1 to {MAX_TEXT_CHARACTERS} characters").into());
    }
    if notice.until.is_some_and(|until| until <= notice.since) {
        return Err("a notice must end after it begins".into());
    }
    make_room(context, &notice.site).await?;
    records(context).put(&notice.id, &notice).await?;
    tracing::info!(id = notice.id, site = notice.site, by = context.identity.subject, "posted a notice");
    Ok(notice)
}

/// If the site is at its limit, deletes its notice that ended first.
async fn make_room(context: &QueryContext, site: &Option<String>) -> Result<()> {
    let mut notices = all(context).await?;
    notices.retain(|notice| notice.site == *site);
    if notices.len() < MAX_NOTICES_PER_SITE {
        return Ok(());
    }
    match notices.iter().filter_map(|notice| Some((notice.until?, &notice.id))).min() {
        Some((until, id)) if until <= Rfc3339(context.now) => Ok(records(context).delete(id).await?),
        _ => Err(format!("there are {MAX_NOTICES_PER_SITE} current notices already: remove some").into()),
    }
}

/// Removes a notice, and returns whether it existed.
pub async fn remove(context: &QueryContext, id: &str) -> Result<bool> {
    context.require_reader()?;
    let Some(notice) = records(context).get(id).await? else { return Ok(false) };
    context.require_site_admin(notice.site.as_deref())?;
    deletion_log::add(context.records(), &deletion_log::notice(id), context.now).await?;
    records(context).delete(id).await?;
    tracing::info!(id, site = notice.site, by = context.identity.subject, "removed a notice");
    Ok(true)
}
