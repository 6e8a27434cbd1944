//! Links that show one job's report to anyone. Only a hash of a link's secret is stored.
//!
//! A link is no credential: it opens one route, which takes no query. It rests on its maker's credential, or on the
//! token that has renewed that, so it shows no more than they may see at that moment.

use std::sync::Arc;
use std::time::Duration;

use async_graphql::{Result, SimpleObject};
use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gridscope_auth::{Basis, fingerprint, new_token, token_id};
use gridscope_report::choice::Choice;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::Field;
use gridscope_store::RecordTable;
use gridscope_store::query::{Aggregation, Filter};
use gridscope_transport::{Refusal, read_body};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Authenticator;
use crate::graphql::reports;
use crate::graphql::scalars::Time;
use crate::http::store_refusal;
use crate::reads::QueryContext;

const DAY: i64 = 86_400;
const LONGEST_DAYS: i64 = 90;
const MAX_PER_PERSON: usize = 200;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    job: String,
    author: String,
    basis: Basis,
    created: UnixSeconds,
    expires: UnixSeconds,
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

fn key_of(code: &str) -> String {
    fingerprint(&format!("share {code}"))
}

fn parse(json: &str) -> Option<Stored> {
    serde_json::from_str(json).ok().filter(|stored: &Stored| stored.format == 1)
}

async fn all(reads: &QueryContext) -> Result<Vec<(String, Stored)>> {
    let stored = reads.gateway.store.list(RecordTable::Shares).await?;
    Ok(stored.into_iter().filter_map(|(key, json)| Some((key, parse(&json)?))).collect())
}

async fn is_own(reads: &QueryContext, job: &str) -> Result<bool> {
    let rows = Aggregation::new(Filter::is(Field::JobId, job), &[], &[]);
    Ok(reads.aggregate_within(&reads.identity.own_scope(), rows).await?.iter().any(|all| all.count > 0))
}

/// Whether the caller has a say over everyone's links to the job.
async fn oversees(reads: &QueryContext, job: &str) -> Result<bool> {
    Ok(reads.identity.may_administer() || is_own(reads, job).await?)
}

/// For a job that the caller may see, as is [`create`].
pub async fn list(reads: &QueryContext, job: &str) -> Result<Vec<ShareLink>> {
    let (sees_all, mut links) = (oversees(reads, job).await?, all(reads).await?);
    links.retain(|(_, it)| {
        it.job == job && it.expires > reads.now && (sees_all || it.author == reads.identity.author())
    });
    links.sort_by_key(|(_, link)| link.created);
    let shown = |(key, link): (String, Stored)| ShareLink {
        id: token_id(&key).into(),
        author: link.author,
        created: Time(link.created),
        expires: Time(link.expires),
    };
    Ok(links.into_iter().map(shown).collect())
}

pub async fn create(reads: &QueryContext, job: String, expires: Option<Time>) -> Result<NewShareLink> {
    let (store, author, mut expires) =
        (reads.gateway.store(), reads.identity.author(), expires.map_or(reads.now + 7 * DAY, |at| at.0));
    if expires <= reads.now || expires > reads.now + LONGEST_DAYS * DAY + 3600 {
        return Err(format!("a link ends in the future, and within {LONGEST_DAYS} days").into());
    }
    let mut basis = reads.identity.basis.clone().ok_or("this credential cannot share")?;
    if matches!(&basis, Basis::OwnToken(token) if reads.gateway.tokens.is_start_up(token)) {
        basis = Basis::DataFolder;
    }
    // An issuer's token lasts for minutes, so a link outlives it. But its groups cannot be asked for again.
    if let Basis::Issuer(token) = &mut basis {
        token.expires = None;
        if !token.groups.is_empty() && !is_own(reads, &job).await? {
            expires = expires.min(reads.now + DAY);
        }
    }
    let (ended, current): (Vec<_>, Vec<_>) =
        all(reads).await?.into_iter().partition(|(_, link)| link.expires <= reads.now);
    // An ended link is kept for a while, as the clock may be wrong.
    for (key, _) in ended.into_iter().filter(|(_, link)| link.expires + LONGEST_DAYS * DAY <= reads.now) {
        store.put(RecordTable::Shares, &key, None).await?;
    }
    if current.iter().filter(|(_, link)| link.author == author).count() >= MAX_PER_PERSON {
        return Err(format!("you have {MAX_PER_PERSON} links already: revoke some").into());
    }
    let (code, link) = (new_token()?, Stored { format: 1, job, author, basis, created: reads.now, expires });
    let key = key_of(&code);
    store.put(RecordTable::Shares, &key, Some(serde_json::to_string(&link)?)).await?;
    tracing::info!(id = token_id(&key), job = link.job, expires, by = reads.identity.subject, "shared a job");
    Ok(NewShareLink { id: token_id(&key).into(), path: format!("/shared#{code}"), expires: Time(expires) })
}

pub async fn revoke(reads: &QueryContext, id: &str) -> Result<bool> {
    if !reads.identity.may_write() {
        return Err("this credential can change nothing".into());
    }
    let Some((key, link)) = all(reads).await?.into_iter().find(|(key, _)| token_id(key) == id) else {
        return Ok(false);
    };
    if link.author != reads.identity.author() && !oversees(reads, &link.job).await? {
        return Ok(false);
    }
    reads.gateway.store.put(RecordTable::Shares, &key, None).await?;
    tracing::info!(id, by = reads.identity.subject, "revoked a job's link");
    Ok(true)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    #[default]
    Report,
    Pdf,
    Csv,
}

#[derive(Deserialize)]
struct Visit {
    code: String,
    #[serde(default)]
    choice: Choice,
    #[serde(default)]
    form: Form,
}

/// Answers with the member of a GraphQL `Report` that is asked for, or with all its content as `report`.
pub async fn open(
    State(entrance): State<Arc<Authenticator>>,
    request: Request,
) -> std::result::Result<impl IntoResponse, Refusal> {
    let (head, body) = request.into_parts();
    let turn = entrance.admit_stranger(&head)?;
    let refused = |problem: String| Refusal::new(StatusCode::BAD_REQUEST, "refused", problem);
    let Visit { code, choice, form } =
        serde_json::from_slice(&read_body(body, 16 << 10, Duration::from_secs(5)).await?)
            .map_err(|error| refused(format!("the body must be JSON with a link's `code`: {error}")))?;
    let ended =
        || Refusal::new(StatusCode::NOT_FOUND, "link-ended", "this link has expired or was revoked: ask for a new one");
    let gateway = &entrance.gateway;
    let stored = gateway.store.get(RecordTable::Shares, &key_of(&code)).await.map_err(store_refusal)?;
    let link = stored.as_deref().and_then(parse).filter(|link| link.expires > clock::now()).ok_or_else(ended)?;
    let mut maker = match &link.basis {
        Basis::OwnToken(token) => {
            gateway.tokens.standing(token, &link.author).await.map_err(store_refusal)?.ok_or_else(ended)?
        }
        other => {
            entrance.judge(other).await.map_err(|refusal| if refusal.code == "store" { refusal } else { ended() })?
        }
    };
    // Its visitors wait for each other, and not its maker for them.
    maker.subject = format!("the link {}", token_id(&key_of(&code)));
    let view = gateway.store.snapshot().await.map_err(store_refusal)?;
    let reads = QueryContext::new(gateway.clone(), maker, Some(turn.share.searches.clone()), view);
    let report = entrance.run_query(&turn, reports::job::report(&reads, &link.job, &choice, true)).await;
    let report = report.map_err(store_refusal)?.map_err(|error| refused(error.message))?.ok_or_else(ended)?;
    let answer = match form {
        Form::Report => json!({ "report": report }),
        Form::Pdf => json!({ "pdf": reports::pdf(&reads, &report).await.map_err(refused)? }),
        Form::Csv => json!({ "csv": gridscope_report::export::csv(&report) }),
    };
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(answer)))
}
