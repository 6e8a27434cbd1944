//! Browser sessions, and the one-time login links that begin them. Only hashes of their secrets are stored.
//!
//! A session's secret has two halves. One half is a cookie, which scripts cannot read. The other half is a header,
//! which the page keeps. Another site cannot make the browser send the header. A server on another port of this host
//! receives the cookie, but never the header.

use std::sync::Arc;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records};
use gridscope_store::{RecordStore, RecordTable, StoreError};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::credential::Credential;
use crate::error::{AuthError, Refusal};
use crate::secrets::{fingerprint, new_token};

const LINK_LIFETIME_SECONDS: i64 = 600;
/// The limit on one subject's sessions and login links together. At the limit, a new entry replaces the entry that
/// expires first.
const MAX_SESSIONS_PER_SUBJECT: usize = 50;

/// A session, or an unused login link.
#[derive(Serialize, Deserialize)]
struct StoredSession {
    subject: String,
    expires: UnixSeconds,
    #[serde(rename = "basis")]
    credential: Credential,
}

impl Record for StoredSession {
    const TABLE: RecordTable = RecordTable::Sessions;
}

impl StoredSession {
    fn is_active(&self) -> bool {
        self.expires > clock::now()
    }
}

/// The two halves of a new session's secret.
pub struct SessionSecret {
    pub cookie: String,
    pub header: String,
}

/// Returns the key of a session from the two halves of its secret.
pub fn session_key(cookie: &str, header: &str) -> String {
    fingerprint(&format!("session {cookie} {header}"))
}

fn link_key(code: &str) -> String {
    fingerprint(&format!("link {code}"))
}

pub struct Sessions {
    store: Arc<dyn RecordStore>,
    /// Held while a session is added, so that concurrent requests to one gateway cannot exceed a subject's limit.
    add_lock: Mutex<()>,
}

impl Sessions {
    pub fn new(store: Arc<dyn RecordStore>) -> Sessions {
        Sessions { store, add_lock: Mutex::default() }
    }

    fn records(&self) -> Records<'_, StoredSession> {
        Records::new(&*self.store)
    }

    /// Stores a session or a link. Also deletes all expired entries, and enforces the subject's limit.
    async fn add(
        &self,
        key: &str,
        subject: &str,
        credential: Credential,
        lifetime_seconds: i64,
    ) -> Result<(), StoreError> {
        let _guard = self.add_lock.lock().await;
        let mut of_subject = Vec::new();
        for (other_key, other) in self.records().list().await? {
            if !other.is_active() {
                self.end(&other_key).await?;
            } else if other.subject == subject {
                of_subject.push((other_key, other));
            }
        }
        if of_subject.len() >= MAX_SESSIONS_PER_SUBJECT
            && let Some((first_to_expire, _)) = of_subject.iter().min_by_key(|(_, session)| session.expires)
        {
            self.end(first_to_expire).await?;
        }
        let session = StoredSession { subject: subject.into(), expires: clock::now() + lifetime_seconds, credential };
        self.records().put(key, &session).await
    }

    /// Creates a one-time login link to the gateway at `url`. The code is in the URL's fragment, which reaches no log,
    /// and which a mail filter that follows the link does not send.
    pub async fn create_login_link(
        &self,
        url: &str,
        subject: &str,
        credential: Credential,
    ) -> Result<String, StoreError> {
        let code = new_token()?;
        self.add(&link_key(&code), subject, credential, LINK_LIFETIME_SECONDS).await?;
        Ok(format!("{url}/login#code={code}"))
    }

    /// Deletes a login link and returns its credential. Of several concurrent calls, only one succeeds.
    pub async fn redeem_link(&self, code: &str) -> Result<Credential, AuthError> {
        let key = link_key(code);
        let (stored, revision) = self.records().load(&key).await?;
        if let Some(link) = stored.valid().filter(StoredSession::is_active)
            && self.records().replace(&key, &revision, None).await?.is_some()
        {
            return Ok(link.credential);
        }
        let message = "the link has been used, or is older than ten minutes: run `gridscope open` again";
        Err(Refusal::new("link-spent", message).into())
    }

    pub async fn begin(
        &self,
        subject: &str,
        credential: Credential,
        lifetime_seconds: i64,
    ) -> Result<SessionSecret, StoreError> {
        let secret = SessionSecret { cookie: new_token()?, header: new_token()? };
        self.add(&session_key(&secret.cookie, &secret.header), subject, credential, lifetime_seconds).await?;
        Ok(secret)
    }

    /// Returns the credential of the session with this [`session_key`]. A session that cannot be decoded has ended.
    pub(crate) async fn credential(&self, key: &str) -> Result<Credential, AuthError> {
        let (stored, _) = self.records().load(key).await?;
        match stored.valid() {
            Some(session) if session.is_active() => Ok(session.credential),
            _ => Err(Refusal::new("session-ended", "the session has ended: sign in again").into()),
        }
    }

    pub async fn end(&self, key: &str) -> Result<(), StoreError> {
        self.records().delete(key).await
    }
}
