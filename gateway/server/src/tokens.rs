//! What the gateway itself has granted: its own bearer tokens, and the certificates that it has invited.

use std::sync::{Arc, OnceLock};

use gridscope_auth::{Grant, Identity, Refusal, StoredToken, fingerprint, new_token, subject_key, token_id};
use gridscope_schema::{UnixSeconds, text};
use gridscope_store::{Result, Shelf, Store, StoreError};

use crate::operations::forgotten;

pub struct Tokens {
    store: Arc<dyn Store>,
    /// The fingerprint of the token that lasts as long as this process.
    start_up: OnceLock<(String, Grant)>,
}

/// A token of a later format may carry limits that this version would not keep to.
fn parse(json: &str) -> Option<StoredToken> {
    serde_json::from_str(json).ok().filter(|token: &StoredToken| token.format <= StoredToken::FORMAT)
}

impl Tokens {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Tokens { store, start_up: OnceLock::new() }
    }

    /// A token that is stored nowhere. Only the first call's is valid.
    pub fn issue_for_this_run(&self, grant: Grant) -> Result<String> {
        let token = new_token()?;
        _ = self.start_up.set((fingerprint(&token), grant));
        Ok(token)
    }

    async fn save(
        &self,
        key: &str,
        grant: Grant,
        subject: Option<String>,
        expires: Option<UnixSeconds>,
        by: &Identity,
    ) -> Result<()> {
        grant.check().map_err(StoreError::Refused)?;
        if expires.is_some_and(|expires| expires <= crate::now()) {
            return Err(StoreError::Refused("the time of expiry has already passed".into()));
        }
        let stored = StoredToken { format: StoredToken::FORMAT, created: crate::now(), grant, expires, subject };
        self.store.put(Shelf::Tokens, key, serde_json::to_string(&stored).ok()).await?;
        if stored.subject.is_some() {
            self.store.put(Shelf::Forgotten, &forgotten::token(key), None).await?;
        }
        let StoredToken { grant: Grant { role, origin, .. }, subject, .. } = stored;
        let action = if subject.is_some() { "invited a certificate" } else { "issued a token" };
        tracing::info!(id = token_id(key), %role, origin, subject, expires, by = by.subject, "{action}");
        Ok(())
    }

    pub(crate) async fn issue(&self, grant: Grant, expires: Option<UnixSeconds>, by: &Identity) -> Result<String> {
        let token = new_token()?;
        self.save(&fingerprint(&token), grant, None, expires, by).await?;
        Ok(token)
    }

    /// Replaces an earlier invitation of that subject to the same origin. Returns its id.
    pub(crate) async fn invite(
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
        self.save(&key, grant, Some(subject), expires, by).await?;
        Ok(token_id(&key).into())
    }

    async fn stored(&self, key: &str) -> Result<Option<StoredToken>> {
        Ok(self.store.get(Shelf::Tokens, key).await?.and_then(|json| parse(&json)))
    }

    pub(crate) async fn expiry(&self, fingerprint: &str) -> Result<Option<UnixSeconds>> {
        Ok(self.stored(fingerprint).await?.and_then(|token| token.expires))
    }

    pub(crate) async fn authenticate(&self, fingerprint: &str) -> Result<std::result::Result<Identity, Refusal>> {
        let holder = |grant| Identity::with_grant(format!("token:{}", token_id(fingerprint)), grant, "the token");
        if let Some((_, grant)) = self.start_up.get().filter(|(own, _)| own == fingerprint) {
            return Ok(Ok(holder(grant.clone())));
        }
        let (code, problem) = match self.stored(fingerprint).await? {
            Some(StoredToken { expires: Some(expires), .. }) if expires <= crate::now() => {
                ("token-expired", format!("the token expired {} ago", text::duration(crate::now() - expires)))
            }
            Some(stored) => return Ok(Ok(holder(stored.grant))),
            None => (
                "unknown-token",
                "the token is unknown or revoked, or was printed by an earlier run of the gateway".into(),
            ),
        };
        Ok(Err(Refusal::new(code, format!("{problem}. The gateway's admin makes one with `gridscope token`"))))
    }

    /// Grants a certificate's holder what they were invited to.
    pub(crate) async fn add_invitation(&self, identity: &mut Identity) -> Result<()> {
        let key = subject_key(&identity.subject);
        match self.stored(&key).await? {
            Some(StoredToken { expires: Some(expires), .. }) if expires <= crate::now() => {
                identity
                    .warnings
                    .push(format!("its invitation expired {} ago", text::duration(crate::now() - expires)));
            }
            Some(stored) => identity.grants.push((stored.grant, format!("the invitation {}", token_id(&key)))),
            None => {}
        }
        Ok(())
    }

    /// With their ids, the oldest first.
    pub(crate) async fn list(&self) -> Result<Vec<(String, StoredToken)>> {
        let stored = self.store.list(Shelf::Tokens).await?;
        let mut tokens: Vec<(String, _)> =
            stored.iter().filter_map(|(key, json)| Some((token_id(key).into(), parse(json)?))).collect();
        tokens.sort_by_key(|(_, token)| token.created);
        Ok(tokens)
    }

    /// Returns whether there was such a token.
    pub(crate) async fn revoke(&self, id: &str, by: &Identity) -> Result<bool> {
        let stored = self.store.list(Shelf::Tokens).await?;
        let Some((key, _)) = stored.iter().find(|(key, _)| token_id(key) == id) else {
            return Ok(false);
        };
        forgotten::note(&*self.store, &forgotten::token(key), crate::now()).await?;
        self.store.put(Shelf::Tokens, key, None).await?;
        tracing::info!(id, by = by.subject, "revoked a token");
        Ok(true)
    }
}
