//! Browsers' sessions, and the one-time links that begin them. Only hashes of their secrets are stored.
//!
//! A session's secret has two halves. One is a cookie, which scripts cannot read. The other is a header, which the
//! page keeps: another site cannot have the browser send it, and another port of this host, which is sent the cookie
//! too, never sees it.

use std::sync::Arc;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::{RecordStore, RecordTable, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{Basis, Refusal, fingerprint, new_token};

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
    store: Arc<dyn RecordStore>,
    /// Keeps one gateway to a person's limit.
    changing: Mutex<()>,
}

/// Returns the key of a session from the two halves of its secret.
pub fn session_key(cookie: &str, header: &str) -> String {
    fingerprint(&format!("session {cookie} {header}"))
}

fn link_key(code: &str) -> String {
    fingerprint(&format!("link {code}"))
}

fn parse(json: &str) -> Option<Stored> {
    serde_json::from_str(json).ok().filter(|stored: &Stored| stored.format == 1 && stored.expires > clock::now())
}

impl Sessions {
    pub fn new(store: Arc<dyn RecordStore>) -> Sessions {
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

    pub async fn redeem(&self, code: &str) -> Result<std::result::Result<Basis, Refusal>> {
        let key = link_key(code);
        let problem = "the link has been used, or is older than ten minutes: run `gridscope open` again";
        let json = self.store.get(RecordTable::Sessions, &key).await?;
        match json.as_deref().and_then(parse) {
            Some(link) if self.store.swap(RecordTable::Sessions, &key, json.as_deref(), None).await? => {
                Ok(Ok(link.basis))
            }
            _ => Ok(Err(Refusal::new("link-spent", problem))),
        }
    }

    /// Returns the cookie's half and the header's.
    pub async fn begin(&self, subject: &str, basis: Basis, seconds: i64) -> Result<[String; 2]> {
        let halves = [new_token()?, new_token()?];
        self.save(&session_key(&halves[0], &halves[1]), subject, basis, seconds).await.map(|()| halves)
    }

    pub async fn resume(&self, key: &str) -> Result<std::result::Result<Basis, Refusal>> {
        let stored = self.store.get(RecordTable::Sessions, key).await?.and_then(|json| parse(&json));
        Ok(stored
            .map(|stored| stored.basis)
            .ok_or_else(|| Refusal::new("session-ended", "the session has ended: sign in again")))
    }

    pub async fn end(&self, key: &str) -> Result<()> {
        self.store.put(RecordTable::Sessions, key, None).await
    }
}
