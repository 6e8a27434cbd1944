//! The gateway's own bearer tokens.

use std::sync::{Arc, OnceLock};

use gridscope_auth::{Grant, Identity, StoredToken, fingerprint, new_token, token_id};
use gridscope_store::{Result, Shelf, Store, StoreError};

pub struct Tokens {
    store: Arc<dyn Store>,
    /// The fingerprint of the admin token that lasts as long as this process.
    start_up: OnceLock<String>,
}

/// A token of a later format may carry limits that this version would not keep to.
fn parse(json: &str) -> Option<StoredToken> {
    serde_json::from_str(json).ok().filter(|token: &StoredToken| token.format <= StoredToken::FORMAT)
}

impl Tokens {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Tokens { store, start_up: OnceLock::new() }
    }

    /// An admin token that is stored nowhere. Only the first call's is valid.
    pub fn issue_for_this_run(&self) -> Result<String> {
        let token = new_token()?;
        _ = self.start_up.set(fingerprint(&token));
        Ok(token)
    }

    pub(crate) async fn issue(&self, grant: Grant, by: &Identity) -> Result<String> {
        grant.check().map_err(str::to_owned).and(crate::check_origin(&grant.origin)).map_err(StoreError::Refused)?;
        let token = new_token()?;
        let stored = StoredToken { format: StoredToken::FORMAT, created: crate::now(), grant };
        self.store.put(Shelf::Tokens, &fingerprint(&token), serde_json::to_string(&stored).ok()).await?;
        tracing::info!(id = token_id(&fingerprint(&token)), role = %stored.grant.role, by = by.subject, "issued a token");
        Ok(token)
    }

    pub(crate) async fn authenticate(&self, token: &str) -> Result<Option<Identity>> {
        let fingerprint = fingerprint(token);
        let grant = if self.start_up.get() == Some(&fingerprint) {
            Some(Grant::admin(crate::LOCAL_ORIGIN))
        } else {
            self.store.get(Shelf::Tokens, &fingerprint).await?.and_then(|json| parse(&json)).map(|stored| stored.grant)
        };
        Ok(grant.map(|grant| Identity::with_grant(format!("token:{}", token_id(&fingerprint)), grant, "the token")))
    }

    /// By id.
    pub(crate) async fn list(&self) -> Result<Vec<(String, StoredToken)>> {
        let stored = self.store.list(Shelf::Tokens).await?;
        Ok(stored.iter().filter_map(|(fingerprint, json)| Some((token_id(fingerprint).into(), parse(json)?))).collect())
    }

    /// Returns whether there was such a token.
    pub(crate) async fn revoke(&self, id: &str, by: &Identity) -> Result<bool> {
        let stored = self.store.list(Shelf::Tokens).await?;
        let Some((fingerprint, _)) = stored.iter().find(|(fingerprint, _)| token_id(fingerprint) == id) else {
            return Ok(false);
        };
        self.store.put(Shelf::Tokens, fingerprint, None).await?;
        tracing::info!(id, by = by.subject, "revoked a token");
        Ok(true)
    }
}
