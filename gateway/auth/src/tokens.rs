//! What the gateway itself has granted: its own bearer tokens, and the certificates that it has invited.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use gridscope_runtime::{clock, format};
use gridscope_schema::UnixSeconds;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result, StoreError, deletion_log};

use crate::{
    FOLDER_OWNER, Grant, Identity, LOCAL_ORIGIN, Refusal, Role, StoredToken, fingerprint, new_token, subject_key,
    token_id, token_subject,
};

pub struct Tokens {
    store: Arc<dyn RecordStore>,
    /// The fingerprint of the token that lasts as long as this process.
    start_up: OnceLock<(String, StoredToken)>,
}

/// A token of a later format may carry limits that this version would not keep to.
fn parse(json: &str) -> Option<StoredToken> {
    serde_json::from_str(json).ok().filter(|token: &StoredToken| token.format <= StoredToken::FORMAT)
}

fn unsaved(grant: Grant, expires: Option<UnixSeconds>) -> StoredToken {
    let created = clock::now();
    StoredToken {
        format: StoredToken::FORMAT,
        created,
        grant,
        expires,
        subject: None,
        holder: None,
        replaces: Vec::new(),
    }
}

fn identity(fingerprint: &str, token: &StoredToken) -> Identity {
    let mut identity = Identity::with_grant(token_subject(fingerprint), token.grant.clone(), "the token");
    identity.holder = Some(token.author(fingerprint));
    identity
}

/// The holder's valid token that takes over from `old`: a later one that may write, with the same rights if there is one.
fn successor<'a>(
    all: &'a [(String, StoredToken)],
    (old_key, old): &(String, StoredToken),
) -> Option<&'a (String, StoredToken)> {
    let takes_over = |(key, token): &&(String, StoredToken)| {
        key != old_key
            && token.author(key) == old.author(old_key)
            && token.created >= old.created
            && !token.grant.read_only
            && !token.is_expired(clock::now())
    };
    all.iter().filter(takes_over).max_by_key(|(_, token)| (token.grant == old.grant, token.created))
}

/// The subjects of all tokens that the store has or has revoked. Any other `token:` subject was a start-up token's.
pub async fn issued_token_subjects(store: &dyn RecordStore) -> Result<BTreeSet<String>> {
    let stored = store.list(RecordTable::Tokens).await?;
    let notes = store.list(RecordTable::DeletionLog).await?;
    let revoked = notes.iter().filter_map(|(key, _)| key.strip_prefix(deletion_log::TOKEN));
    Ok(stored.iter().map(|(key, _)| key.as_str()).chain(revoked).map(token_subject).collect())
}

impl Tokens {
    pub fn new(store: Arc<dyn RecordStore>) -> Self {
        Tokens { store, start_up: OnceLock::new() }
    }

    /// A token that is stored nowhere. Only the first call's is valid.
    pub fn issue_for_this_run(&self, grant: Grant) -> Result<String> {
        let token = new_token()?;
        let unstored = StoredToken { holder: Some(FOLDER_OWNER.into()), ..unsaved(grant, None) };
        _ = self.start_up.set((fingerprint(&token), unstored));
        Ok(token)
    }

    pub fn is_start_up(&self, fingerprint: &str) -> bool {
        self.start_up.get().is_some_and(|(own, _)| own == fingerprint)
    }

    async fn save(&self, key: &str, mut stored: StoredToken, by: &Identity) -> Result<()> {
        stored.grant.check().map_err(StoreError::Refused)?;
        let renames = Renames::read(&*self.store).await?;
        let origin = &stored.grant.origin;
        if stored.grant.role == Role::Agent && renames.is_former(origin) {
            let problem =
                format!("{origin} has been renamed to {}: use that name, or a new one", renames.current(origin));
            return Err(StoreError::Refused(problem));
        }
        crate::rename_grant(&renames, &mut stored.grant);
        if stored.is_expired(clock::now()) {
            return Err(StoreError::Refused("the time of expiry has already passed".into()));
        }
        self.store.put(RecordTable::Tokens, key, serde_json::to_string(&stored).ok()).await?;
        if stored.subject.is_some() {
            self.store.put(RecordTable::DeletionLog, &deletion_log::token(key), None).await?;
        }
        let StoredToken { grant: Grant { role, origin, .. }, subject, expires, .. } = stored;
        let action = if subject.is_some() { "invited a certificate" } else { "issued a token" };
        tracing::info!(id = token_id(key), %role, origin, subject, expires, by = by.subject, "{action}");
        Ok(())
    }

    pub async fn issue(&self, grant: Grant, expires: Option<UnixSeconds>, by: &Identity) -> Result<String> {
        let token = new_token()?;
        self.save(&fingerprint(&token), unsaved(grant, expires), by).await?;
        Ok(token)
    }

    /// Makes a token for the holder of the one with this id. Without `expires`, it lasts as long as that one did.
    pub async fn renew(&self, id: &str, expires: Option<UnixSeconds>, by: &Identity) -> Result<String> {
        let found = self.all().await?.into_iter().find(|(key, old)| token_id(key) == id && old.subject.is_none());
        let (key, old) = found.ok_or_else(|| StoreError::Refused(format!("there is no token with the id {id:?}")))?;
        let expires = expires.or(old.expires.map(|end| clock::now() + (end - old.created)));
        let token = new_token()?;
        let renewed = StoredToken { holder: Some(old.author(&key)), ..unsaved(old.grant, expires) };
        self.save(&fingerprint(&token), renewed, by).await?;
        Ok(token)
    }

    /// Replaces an earlier invitation of that subject to the same origin. Returns its id.
    pub async fn invite(
        &self,
        subject: String,
        grant: Grant,
        expires: Option<UnixSeconds>,
        by: &Identity,
    ) -> Result<String> {
        if !subject.starts_with('/') {
            let problem = "a subject is in slash form, as `openssl x509 -noout -subject -nameopt compat` prints it after subject=";
            return Err(StoreError::Refused(problem.into()));
        }
        let key = subject_key(&subject);
        if let Some(earlier) = self.stored(&key).await?.filter(|earlier| earlier.grant.origin != grant.origin) {
            return Err(StoreError::Refused(format!(
                "that certificate reports as {}, and its jobs would count again under another origin: revoke {} first",
                earlier.grant.origin,
                token_id(&key)
            )));
        }
        self.save(&key, StoredToken { subject: Some(subject), ..unsaved(grant, expires) }, by).await?;
        Ok(token_id(&key).into())
    }

    async fn stored(&self, key: &str) -> Result<Option<StoredToken>> {
        Ok(self.store.get(RecordTable::Tokens, key).await?.and_then(|json| parse(&json)))
    }

    /// By their keys.
    async fn all(&self) -> Result<Vec<(String, StoredToken)>> {
        let stored = self.store.list(RecordTable::Tokens).await?;
        Ok(stored.into_iter().filter_map(|(key, json)| Some((key, parse(&json)?))).collect())
    }

    /// The valid token that is this one, or has taken over from it.
    async fn current(&self, fingerprint: &str) -> Result<Option<(String, StoredToken)>> {
        if let Some(token) = self.stored(fingerprint).await?.filter(|token| !token.is_expired(clock::now())) {
            return Ok(Some((fingerprint.into(), token)));
        }
        let all = self.all().await?;
        let found =
            all.iter().find(|(key, token)| key == fingerprint || token.replaces.iter().any(|old| old == fingerprint));
        Ok(found
            .and_then(|found| if found.1.is_expired(clock::now()) { successor(&all, found) } else { Some(found) })
            .cloned())
    }

    /// When a link or a subscription that was made with this token ends, unless the token is renewed.
    pub async fn expiry(&self, fingerprint: &str) -> Result<Option<UnixSeconds>> {
        let token = self.current(fingerprint).await?.map(|(_, token)| token).or(self.stored(fingerprint).await?);
        Ok(token.and_then(|token| token.expires))
    }

    /// The identity on which a link or a subscription rests that `author` made with this token. `None` if it has ended.
    pub async fn standing(&self, fingerprint: &str, author: &str) -> Result<Option<Identity>> {
        if let Some((key, token)) = self.current(fingerprint).await? {
            return Ok(Some(identity(&key, &token)));
        }
        let was_start_up = self.is_start_up(fingerprint)
            || author == FOLDER_OWNER
            || (author == token_subject(fingerprint) && !issued_token_subjects(&*self.store).await?.contains(author));
        Ok(was_start_up
            .then(|| Identity::with_grant(FOLDER_OWNER.into(), Grant::admin(LOCAL_ORIGIN), "a start-up token")))
    }

    pub async fn authenticate(&self, fingerprint: &str) -> Result<std::result::Result<Identity, Refusal>> {
        if let Some((_, token)) = self.start_up.get().filter(|(own, _)| own == fingerprint) {
            return Ok(Ok(identity(fingerprint, token)));
        }
        let (code, problem) = match self.stored(fingerprint).await? {
            Some(StoredToken { expires: Some(expires), .. }) if expires <= clock::now() => {
                ("token-expired", format!("the token expired {} ago", format::duration(clock::now() - expires)))
            }
            Some(stored) => return Ok(Ok(identity(fingerprint, &stored))),
            None => (
                "unknown-token",
                "the token is unknown or revoked, or was printed by an earlier run of the gateway".into(),
            ),
        };
        Ok(Err(Refusal::new(code, format!("{problem}. The gateway's admin makes one with `gridscope token`"))))
    }

    /// Grants a certificate's holder what they were invited to.
    pub async fn add_invitation(&self, identity: &mut Identity) -> Result<()> {
        let key = subject_key(&identity.subject);
        match self.stored(&key).await? {
            Some(StoredToken { expires: Some(expires), .. }) if expires <= clock::now() => {
                identity
                    .warnings
                    .push(format!("its invitation expired {} ago", format::duration(clock::now() - expires)));
            }
            Some(stored) => identity.grants.push((stored.grant, format!("the invitation {}", token_id(&key)))),
            None => {}
        }
        Ok(())
    }

    /// With their ids, the oldest first.
    pub async fn list(&self) -> Result<Vec<(String, StoredToken)>> {
        let mut tokens =
            Vec::from_iter(self.all().await?.into_iter().map(|(key, token)| (token_id(&key).to_owned(), token)));
        tokens.sort_by_key(|(_, token)| token.created);
        Ok(tokens)
    }

    /// Its links and its subscription go to its holder's later token, and end if there is none. Returns whether there was
    /// such a token.
    pub async fn revoke(&self, id: &str, by: &Identity) -> Result<bool> {
        let stored = self.store.list(RecordTable::Tokens).await?;
        let Some((key, _)) = stored.iter().find(|(key, _)| token_id(key) == id) else {
            return Ok(false);
        };
        let all = self.all().await?;
        if let Some(old) = all.iter().find(|(known, _)| known == key)
            && let Some((heir_key, heir)) = successor(&all, old)
        {
            let mut heir = heir.clone();
            heir.replaces.extend(old.1.replaces.iter().chain([key]).cloned());
            let before = stored.iter().find(|(known, _)| known == heir_key).map(|(_, json)| json.as_str());
            self.store.swap(RecordTable::Tokens, heir_key, before, serde_json::to_string(&heir).ok()).await?;
        }
        deletion_log::add(&*self.store, &deletion_log::token(key), clock::now()).await?;
        self.store.put(RecordTable::Tokens, key, None).await?;
        tracing::info!(id, by = by.subject, "revoked a token");
        Ok(true)
    }
}
