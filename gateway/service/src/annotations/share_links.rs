//! Links that show one job's report to anyone. Only a hash of a link's secret is stored.
//!
//! A link is not a credential: it opens one route, which takes no query. It keeps its maker's credential, which is
//! checked at each visit, so it never shows more than its maker may see.

use gridscope_auth::{Credential, Tokens, fingerprint, new_token, token_id};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::query::Filter;
use gridscope_store::records::{Record, Records};
use gridscope_store::{RecordStore, RecordTable};
use serde::{Deserialize, Serialize};

use super::require_job_writer;
use crate::Result;
use crate::query::{CallerScope, QueryContext};

const DAY: i64 = 86_400;
const DEFAULT_DAYS: i64 = 7;
const MAX_DAYS: i64 = 90;
const MAX_LINKS_PER_AUTHOR: usize = 200;

/// A link to one job's report. Stored under the fingerprint of the link's secret.
#[derive(Serialize, Deserialize)]
pub struct ShareLink {
    /// The job's id.
    pub job: String,
    pub author: String,
    #[serde(rename = "basis")]
    pub credential: Credential,
    pub created: UnixSeconds,
    pub expires: UnixSeconds,
}

impl Record for ShareLink {
    const TABLE: RecordTable = RecordTable::Shares;
}

/// A link that has just been made.
pub struct NewShareLink {
    pub id: String,
    /// The part of the link's URL after the gateway's address. It contains the secret.
    pub path: String,
    pub expires: UnixSeconds,
}

fn key_of(secret: &str) -> String {
    fingerprint(&format!("share {secret}"))
}

fn records(context: &QueryContext) -> Records<'_, ShareLink> {
    Records::new(context.records())
}

async fn is_own_job(context: &QueryContext, job_id: &str) -> Result<bool> {
    Ok(context.scoped(CallerScope::Own).count(Filter::is(Field::JobId, job_id)).await? > 0)
}

/// Whether the caller may see and revoke everyone's links to the job.
async fn manages_links(context: &QueryContext, job_id: &str) -> Result<bool> {
    Ok(context.identity.may_administer() || is_own_job(context, job_id).await?)
}

/// Returns the valid link with this secret, and its id.
pub async fn open(store: &dyn RecordStore, secret: &str) -> gridscope_store::Result<Option<(String, ShareLink)>> {
    let key = key_of(secret);
    let link = Records::<ShareLink>::new(store).get(&key).await?;
    Ok(link.filter(|link| link.expires > clock::now()).map(|link| (token_id(&key).into(), link)))
}

/// Returns the valid links to a job with their ids, oldest first. The caller must be allowed to see the job.
pub async fn list(context: &QueryContext, job_id: &str) -> Result<Vec<(String, ShareLink)>> {
    let sees_all = manages_links(context, job_id).await?;
    let author = context.identity.author();
    let mut links = records(context).list().await?;
    links.retain(|(_, link)| link.job == job_id && link.expires > context.now && (sees_all || link.author == author));
    links.sort_by_key(|(_, link)| link.created);
    Ok(links.into_iter().map(|(key, link)| (token_id(&key).into(), link)).collect())
}

pub async fn create(
    context: &QueryContext,
    tokens: &Tokens,
    job_id: &str,
    expires: Option<UnixSeconds>,
) -> Result<NewShareLink> {
    require_job_writer(context, job_id).await?;
    let now = context.now;
    let mut expires = expires.unwrap_or(now + DEFAULT_DAYS * DAY);
    // The extra hour allows for a change of summer time.
    if expires <= now || expires > now + MAX_DAYS * DAY + 3600 {
        return Err(format!("a link must expire in the future, and within {MAX_DAYS} days").into());
    }
    let mut credential = context.identity.credential.clone().ok_or("this credential cannot share")?;
    match &mut credential {
        Credential::GatewayToken(token) if tokens.is_startup_token(token) => credential = Credential::DataFolder,
        // An issuer's token lasts only minutes, so the link outlives it. But the token's groups cannot be checked
        // again, so a link that depends on them lasts only a day.
        Credential::IssuerToken(token) => {
            token.expires = None;
            if !token.groups.is_empty() && !is_own_job(context, job_id).await? {
                expires = expires.min(now + DAY);
            }
        }
        // Nor is the directory asked again.
        Credential::Directory(entry) if !entry.groups.is_empty() && !is_own_job(context, job_id).await? => {
            expires = expires.min(now + DAY);
        }
        _ => {}
    }
    let author = context.identity.author();
    check_limit_and_prune(context, &author).await?;

    let secret = new_token()?;
    let key = key_of(&secret);
    records(context).put(&key, &ShareLink { job: job_id.into(), author, credential, created: now, expires }).await?;
    tracing::info!(id = token_id(&key), job = job_id, expires, by = context.identity.subject, "shared a job");
    Ok(NewShareLink { id: token_id(&key).into(), path: format!("/shared#{secret}"), expires })
}

/// Refuses an author who has too many links, and deletes links that ended long ago.
async fn check_limit_and_prune(context: &QueryContext, author: &str) -> Result<()> {
    let mut own_links = 0;
    for (key, link) in records(context).list().await? {
        if link.expires > context.now {
            own_links += usize::from(link.author == author);
        } else if link.expires + MAX_DAYS * DAY <= context.now {
            // A link is deleted only long after it has ended, in case the clock is wrong.
            records(context).delete(&key).await?;
        }
    }
    if own_links >= MAX_LINKS_PER_AUTHOR {
        return Err(format!("you have {MAX_LINKS_PER_AUTHOR} links already: revoke some").into());
    }
    Ok(())
}

/// Returns false if there is no such link that the caller may revoke.
pub async fn revoke(context: &QueryContext, id: &str) -> Result<bool> {
    context.require_writer()?;
    let Some((key, link)) = records(context).list().await?.into_iter().find(|(key, _)| token_id(key) == id) else {
        return Ok(false);
    };
    if link.author != context.identity.author() && !manages_links(context, &link.job).await? {
        return Ok(false);
    }
    records(context).delete(&key).await?;
    tracing::info!(id, by = context.identity.subject, "revoked a job's link");
    Ok(true)
}
