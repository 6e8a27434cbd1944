//! The credentials that the gateway itself grants: its own bearer tokens, and invitations of agents' certificates.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use gridscope_runtime::{clock, format};
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result, StoreError, deletion_log};
use serde::{Deserialize, Serialize};

use crate::error::{AuthError, Refusal};
use crate::grant::{Grant, Role};
use crate::grid;
use crate::identity::Identity;
use crate::names::{FOLDER_OWNER, LOCAL_ORIGIN, account_name};
use crate::renaming::rename_grant;
use crate::secrets::{fingerprint, new_token, token_id};

/// A token that the gateway issued, stored under its [`fingerprint`], or an invitation of a certificate, stored under
/// its [`subject_key`]. The secret itself is never stored.
///
/// A token of a newer format is not accepted, because it may have restrictions that this release would ignore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredToken {
    pub created: UnixSeconds,
    pub grant: Grant,
    pub expires: Option<UnixSeconds>,
    /// The subject of an invited certificate. `None` for a token.
    pub subject: Option<String>,
    /// The author name of the token that this token renews.
    #[serde(rename = "holder")]
    inherited_author: Option<String>,
    /// The fingerprints of the author's revoked tokens, whose share links and subscription now depend on this token.
    #[serde(default)]
    replaces: Vec<String>,
}

impl Record for StoredToken {
    const TABLE: RecordTable = RecordTable::Tokens;
}

impl StoredToken {
    fn new(grant: Grant, expires: Option<UnixSeconds>) -> StoredToken {
        let created = clock::now();
        StoredToken { created, grant, expires, subject: None, inherited_author: None, replaces: Vec::new() }
    }

    /// Returns the number of seconds since the token expired, or `None` if it has not expired.
    fn seconds_since_expiry(&self) -> Option<i64> {
        let expires = self.expires?;
        let now = clock::now();
        (expires <= now).then(|| now - expires)
    }

    fn is_expired(&self) -> bool {
        self.seconds_since_expiry().is_some()
    }
}

/// A token with its key in the store.
#[derive(Clone)]
struct TokenEntry {
    key: String,
    token: StoredToken,
}

impl TokenEntry {
    /// Returns the token's author name. All tokens for one account share an author, as do a token and its renewals.
    fn author(&self) -> String {
        let grant = &self.token.grant;
        match (&grant.user, &self.token.inherited_author) {
            (Some(user), _) => account_name(&grant.origin, user),
            (None, Some(author)) => author.clone(),
            (None, None) => token_subject(&self.key),
        }
    }

    fn identity(&self) -> Identity {
        let mut identity = Identity::with_grant(token_subject(&self.key), self.token.grant.clone(), "the token");
        identity.token_author = Some(self.author());
        identity
    }

    /// Returns the token that takes over this token's share links and subscription: a later, unexpired token of the
    /// same author that is not read-only. A token with the same grant is preferred, and then the newest token.
    fn successor<'a>(&self, entries: &'a [TokenEntry]) -> Option<&'a TokenEntry> {
        let author = self.author();
        let candidates = entries.iter().filter(|other| {
            other.key != self.key
                && other.author() == author
                && other.token.created >= self.token.created
                && !other.token.grant.read_only
                && !other.token.is_expired()
        });
        candidates.max_by_key(|other| (other.token.grant == self.token.grant, other.token.created))
    }
}

/// Returns the key for a certificate's subject. It is hashed in another way than a token, so that no token has this key
/// as its fingerprint.
pub fn subject_key(subject: &str) -> String {
    let subject = grid::name::normalized(subject).to_ascii_lowercase();
    let mut hasher = blake3::Hasher::new_derive_key("gridscope invited subject");
    hasher.update(subject.as_bytes());
    hasher.finalize().to_hex().to_string()
}

/// Returns the subject of a token that the gateway issued.
fn token_subject(fingerprint: &str) -> String {
    format!("token:{}", token_id(fingerprint))
}

/// Returns all keys of a table, including the keys of records that are damaged or of a newer format.
async fn all_keys(store: &dyn RecordStore, table: RecordTable) -> Result<Vec<String>> {
    Ok(store.list(table).await?.into_iter().map(|(key, _)| key).collect())
}

/// Returns the subjects of all stored and all revoked tokens. Any other `token:` subject was a start-up token's.
pub async fn issued_token_subjects(store: &dyn RecordStore) -> Result<BTreeSet<String>> {
    let mut subjects = BTreeSet::new();
    for key in all_keys(store, RecordTable::Tokens).await? {
        subjects.insert(token_subject(&key));
    }
    for key in all_keys(store, RecordTable::DeletionLog).await? {
        if let Some(revoked) = key.strip_prefix(deletion_log::TOKEN) {
            subjects.insert(token_subject(revoked));
        }
    }
    Ok(subjects)
}

pub struct Tokens {
    store: Arc<dyn RecordStore>,
    /// The token that the gateway prints when it starts. It is not stored, and is valid until the process ends.
    startup_token: OnceLock<TokenEntry>,
}

impl Tokens {
    pub fn new(store: Arc<dyn RecordStore>) -> Self {
        Tokens { store, startup_token: OnceLock::new() }
    }

    fn records(&self) -> Records<'_, StoredToken> {
        Records::new(&*self.store)
    }

    /// Returns a stored token, expired or not. A token that is damaged or of a newer format is `None`.
    async fn get(&self, key: &str) -> Result<Option<TokenEntry>> {
        let (stored, _) = self.records().load(key).await?;
        Ok(stored.valid().map(|token| TokenEntry { key: key.into(), token }))
    }

    /// Returns all stored tokens and invitations, expired or not, sorted by key.
    async fn entries(&self) -> Result<Vec<TokenEntry>> {
        let stored = self.records().list().await?;
        Ok(stored.into_iter().map(|(key, token)| TokenEntry { key, token }).collect())
    }

    /// Returns all tokens and invitations with their ids, oldest first.
    pub async fn list(&self) -> Result<Vec<(String, StoredToken)>> {
        let mut entries = self.entries().await?;
        entries.sort_by_key(|entry| entry.token.created);
        Ok(entries.into_iter().map(|entry| (token_id(&entry.key).to_owned(), entry.token)).collect())
    }

    /// Creates the start-up token and returns its secret. Only the token from the first call is valid.
    pub fn issue_startup_token(&self, grant: Grant) -> Result<String> {
        let secret = new_token()?;
        let token = StoredToken { inherited_author: Some(FOLDER_OWNER.into()), ..StoredToken::new(grant, None) };
        _ = self.startup_token.set(TokenEntry { key: fingerprint(&secret), token });
        Ok(secret)
    }

    /// Whether this is the fingerprint of this process's start-up token.
    pub fn is_startup_token(&self, fingerprint: &str) -> bool {
        self.startup_token.get().is_some_and(|entry| entry.key == fingerprint)
    }

    /// Checks and stores a new token or invitation.
    async fn save(&self, key: &str, mut token: StoredToken, caller: &Identity) -> Result<()> {
        token.grant.check().map_err(StoreError::Refused)?;
        let renames = Renames::read(&*self.store).await?;
        let origin = &token.grant.origin;
        if token.grant.role == Role::Agent && renames.is_former(origin) {
            let current = renames.current(origin);
            let problem = format!("{origin} has been renamed to {current}: use that name, or a new one");
            return Err(StoreError::Refused(problem));
        }
        rename_grant(&renames, &mut token.grant);
        if token.is_expired() {
            return Err(StoreError::Refused("the expiry time is in the past".into()));
        }
        self.records().put(key, &token).await?;
        let is_invitation = token.subject.is_some();
        if is_invitation {
            // A certificate that is invited again has the same key as its revoked invitation.
            deletion_log::remove(&*self.store, &deletion_log::token(key)).await?;
        }
        let StoredToken { grant: Grant { role, origin, .. }, subject, expires, .. } = token;
        let action = if is_invitation { "invited a certificate" } else { "issued a token" };
        tracing::info!(id = token_id(key), %role, origin, subject, expires, by = caller.subject, "{action}");
        Ok(())
    }

    /// Creates a token and returns its secret.
    pub async fn issue(&self, grant: Grant, expires: Option<UnixSeconds>, caller: &Identity) -> Result<String> {
        let secret = new_token()?;
        self.save(&fingerprint(&secret), StoredToken::new(grant, expires), caller).await?;
        Ok(secret)
    }

    /// Creates a token with the grant and the author of the token `id`, and returns its secret. Without `expires`, the
    /// new token has the same lifetime as the old token.
    pub async fn renew(&self, id: &str, expires: Option<UnixSeconds>, caller: &Identity) -> Result<String> {
        let is_requested = |entry: &TokenEntry| token_id(&entry.key) == id && entry.token.subject.is_none();
        let Some(old) = self.entries().await?.into_iter().find(is_requested) else {
            return Err(StoreError::Refused(format!("there is no token with the id {id:?}")));
        };
        let old_lifetime = old.token.expires.map(|old_expiry| old_expiry - old.token.created);
        let expires = expires.or(old_lifetime.map(|seconds| clock::now() + seconds));
        let secret = new_token()?;
        let inherited_author = Some(old.author());
        let renewed = StoredToken { inherited_author, ..StoredToken::new(old.token.grant, expires) };
        self.save(&fingerprint(&secret), renewed, caller).await?;
        Ok(secret)
    }

    /// Gives a grant to the certificate with this subject, and returns the invitation's id. An earlier invitation of
    /// the subject to the same origin is replaced.
    pub async fn invite(
        &self,
        subject: String,
        grant: Grant,
        expires: Option<UnixSeconds>,
        caller: &Identity,
    ) -> Result<String> {
        if !subject.starts_with('/') {
            let problem = "a subject is in slash form, as `openssl x509 -noout -subject -nameopt compat` prints it after subject=";
            return Err(StoreError::Refused(problem.into()));
        }
        let key = subject_key(&subject);
        let id = token_id(&key);
        if let Some(earlier) = self.get(&key).await?
            && earlier.token.grant.origin != grant.origin
        {
            let origin = earlier.token.grant.origin;
            return Err(StoreError::Refused(format!(
                "that certificate reports as {origin}, and its jobs would count again under another origin: revoke {id} first"
            )));
        }
        self.save(&key, StoredToken { subject: Some(subject), ..StoredToken::new(grant, expires) }, caller).await?;
        Ok(id.into())
    }

    /// Deletes a token or an invitation, and returns whether it existed. The token's share links and subscription pass
    /// to a later token of the same author. Without such a token, they end.
    pub async fn revoke(&self, id: &str, caller: &Identity) -> Result<bool> {
        let keys = all_keys(&*self.store, RecordTable::Tokens).await?;
        let Some(key) = keys.iter().find(|key| token_id(key) == id) else {
            return Ok(false);
        };
        self.pass_to_successor(key).await?;
        deletion_log::add(&*self.store, &deletion_log::token(key), clock::now()).await?;
        self.records().delete(key).await?;
        tracing::info!(id, by = caller.subject, "revoked a token");
        Ok(true)
    }

    /// Records in a token's successor, if it has one, that the successor replaces the token.
    async fn pass_to_successor(&self, key: &str) -> Result<()> {
        let entries = self.entries().await?;
        let Some(old) = entries.iter().find(|entry| entry.key == key) else { return Ok(()) };
        let Some(successor) = old.successor(&entries) else { return Ok(()) };
        let (stored, revision) = self.records().load(&successor.key).await?;
        if let Some(mut token) = stored.valid() {
            token.replaces.extend_from_slice(&old.token.replaces);
            token.replaces.push(key.into());
            self.records().replace(&successor.key, &revision, Some(&token)).await?;
        }
        Ok(())
    }

    /// Returns the token with this fingerprint if it is still valid, or else the valid token that has taken over from
    /// it.
    async fn current(&self, fingerprint: &str) -> Result<Option<TokenEntry>> {
        if let Some(entry) = self.get(fingerprint).await?
            && !entry.token.is_expired()
        {
            return Ok(Some(entry));
        }
        let entries = self.entries().await?;
        let is_or_replaces = |entry: &&TokenEntry| {
            entry.key == fingerprint || entry.token.replaces.iter().any(|replaced| replaced == fingerprint)
        };
        let Some(entry) = entries.iter().find(is_or_replaces) else { return Ok(None) };
        if entry.token.is_expired() { Ok(entry.successor(&entries).cloned()) } else { Ok(Some(entry.clone())) }
    }

    /// Returns the time at which a share link or a subscription that was made with this token ends, unless the token is
    /// renewed.
    pub async fn effective_expiry(&self, fingerprint: &str) -> Result<Option<UnixSeconds>> {
        let current = self.current(fingerprint).await?;
        let original = self.get(fingerprint).await?;
        Ok(current.or(original).and_then(|entry| entry.token.expires))
    }

    /// Returns the identity behind a share link or a subscription that `author` made with this token. Returns `None` if
    /// the token has ended and has no successor. What was made with a start-up token belongs to the data folder's
    /// owner.
    pub async fn creator_identity(&self, fingerprint: &str, author: &str) -> Result<Option<Identity>> {
        if let Some(entry) = self.current(fingerprint).await? {
            return Ok(Some(entry.identity()));
        }
        let was_startup_token = self.is_startup_token(fingerprint)
            || author == FOLDER_OWNER
            || (author == token_subject(fingerprint) && !issued_token_subjects(&*self.store).await?.contains(author));
        if !was_startup_token {
            return Ok(None);
        }
        Ok(Some(Identity::with_grant(FOLDER_OWNER.into(), Grant::admin(LOCAL_ORIGIN), "a start-up token")))
    }

    /// Returns the identity of the holder of the token with this fingerprint.
    pub(crate) async fn authenticate(&self, fingerprint: &str) -> std::result::Result<Identity, AuthError> {
        if let Some(entry) = self.startup_token.get()
            && entry.key == fingerprint
        {
            return Ok(entry.identity());
        }
        let Some(entry) = self.get(fingerprint).await? else {
            let problem = "the token is unknown or revoked, or was printed by an earlier run of the gateway";
            return Err(token_refusal("unknown-token", problem));
        };
        if let Some(seconds) = entry.token.seconds_since_expiry() {
            let problem = format!("the token expired {} ago", format::duration(seconds));
            return Err(token_refusal("token-expired", &problem));
        }
        Ok(entry.identity())
    }

    /// Adds the grant of a certificate's invitation to the identity, or a warning if the invitation has expired.
    pub(crate) async fn apply_invitation(&self, identity: &mut Identity) -> Result<()> {
        let Some(TokenEntry { key, token }) = self.get(&subject_key(&identity.subject)).await? else { return Ok(()) };
        match token.seconds_since_expiry() {
            Some(seconds) => {
                identity.warnings.push(format!("its invitation expired {} ago", format::duration(seconds)))
            }
            None => identity.grants.push((token.grant, format!("the invitation {}", token_id(&key)))),
        }
        Ok(())
    }
}

fn token_refusal(code: &'static str, problem: &str) -> AuthError {
    Refusal::new(code, format!("{problem}. The gateway's admin makes one with `gridscope token`")).into()
}
