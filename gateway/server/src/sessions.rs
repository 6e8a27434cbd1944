//! Browsers' sessions, and the one-time links that begin them. Only hashes of their secrets are stored.
//!
//! A session's secret has two halves. One is a cookie, which scripts cannot read. The other is a header, which the
//! page keeps: another site cannot have the browser send it, and another port of this host, which is sent the cookie
//! too, never sees it.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, header};
use gridscope_auth::{Basis, fingerprint, new_token};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::{RecordTable, Result, Store};
use gridscope_transport::Refusal;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::http::store_refusal;

const HEADER: &str = "gridscope-session";
const LINK_SECONDS: i64 = 600;
/// Of sessions and links together. A new one ends the one that would end first.
const MAX_PER_PERSON: usize = 50;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    subject: String,
    expires: UnixSeconds,
    basis: Basis,
}

pub struct Sessions {
    store: Arc<dyn Store>,
    /// Keeps one gateway to a person's limit.
    changing: Mutex<()>,
}

/// Gateways on one host share a browser's cookies.
pub fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let port = host.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    format!("gridscope-{}", port.unwrap_or(443))
}

fn session_key(cookie: &str, header: &str) -> String {
    fingerprint(&format!("session {cookie} {header}"))
}

fn link_key(code: &str) -> String {
    fingerprint(&format!("link {code}"))
}

/// The key of the session that a request claims.
pub fn shown(headers: &HeaderMap) -> Option<String> {
    let (half, name) = (headers.get(HEADER)?.to_str().ok()?, cookie_name(headers));
    let lists = headers.get_all(header::COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    let cookie =
        lists.flat_map(|list| list.split(';')).find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('='));
    Some(session_key(cookie.unwrap_or_default(), half))
}

fn parse(json: &str) -> Option<Stored> {
    serde_json::from_str(json).ok().filter(|stored: &Stored| stored.format == 1 && stored.expires > clock::now())
}

impl Sessions {
    pub(crate) fn new(store: Arc<dyn Store>) -> Sessions {
        Sessions { store, changing: Mutex::default() }
    }

    async fn save(&self, key: &str, subject: &str, basis: Basis, seconds: i64) -> Result<()> {
        let _alone = self.changing.lock().await;
        let mut own = Vec::new();
        for (other, json) in self.store.list(RecordTable::Sessions).await? {
            match parse(&json) {
                Some(stored) if stored.subject == subject => own.push((stored.expires, other)),
                Some(_) => {}
                None => self.end(&other).await?,
            }
        }
        if let Some((_, oldest)) = own.iter().min().filter(|_| own.len() >= MAX_PER_PERSON) {
            self.end(oldest).await?;
        }
        let stored = Stored { format: 1, subject: subject.into(), expires: clock::now() + seconds, basis };
        self.store.put(RecordTable::Sessions, key, serde_json::to_string(&stored).ok()).await
    }

    /// The code is in the fragment, so it reaches no log, and a mail filter that follows the link does not spend it.
    pub async fn link(&self, url: &str, subject: &str, basis: Basis) -> Result<String> {
        let code = new_token()?;
        self.save(&link_key(&code), subject, basis, LINK_SECONDS).await?;
        Ok(format!("{url}/login#code={code}"))
    }

    pub(crate) async fn redeem(&self, code: &str) -> std::result::Result<Basis, Refusal> {
        let key = link_key(code);
        let problem = "the link has been used, or is older than ten minutes: run `gridscope open` again";
        let json = self.store.get(RecordTable::Sessions, &key).await.map_err(store_refusal)?;
        match json.as_deref().and_then(parse) {
            Some(link)
                if self
                    .store
                    .swap(RecordTable::Sessions, &key, json.as_deref(), None)
                    .await
                    .map_err(store_refusal)? =>
            {
                Ok(link.basis)
            }
            _ => Err(Refusal::new(StatusCode::UNAUTHORIZED, "link-spent", problem)),
        }
    }

    /// Returns the cookie's half and the header's.
    pub(crate) async fn begin(&self, subject: &str, basis: Basis, seconds: i64) -> Result<[String; 2]> {
        let halves = [new_token()?, new_token()?];
        self.save(&session_key(&halves[0], &halves[1]), subject, basis, seconds).await.map(|()| halves)
    }

    pub(crate) async fn resume(&self, key: &str) -> std::result::Result<Basis, Refusal> {
        let stored =
            self.store.get(RecordTable::Sessions, key).await.map_err(store_refusal)?.and_then(|json| parse(&json));
        stored.map(|stored| stored.basis).ok_or_else(|| {
            Refusal::new(StatusCode::UNAUTHORIZED, "session-ended", "the session has ended: sign in again")
        })
    }

    pub(crate) async fn end(&self, key: &str) -> Result<()> {
        self.store.put(RecordTable::Sessions, key, None).await
    }
}
