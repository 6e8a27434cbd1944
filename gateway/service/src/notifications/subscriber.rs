//! The stored record of a person who has subscribed to mail.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_auth::grid::Verifier;
use gridscope_auth::{Person, Tokens, rename_author};
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records, Revision, Stored};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result, deletion_log};
use serde::{Deserialize, Serialize};

use super::settings::Event;
use super::{DAY, short_hash};

/// A subscription ends by itself after this time, because an issuer's token or an expired certificate cannot be checked
/// again.
const LIFETIME_SECONDS: i64 = 400 * DAY;

/// One person's subscription to mail. This record and its outbox are stored under the owner's [`Subscriber::key_of`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Subscriber {
    /// An account at an origin, or a credential's subject.
    pub owner: String,
    /// The person whose jobs the mail is about.
    pub person: Person,
    pub address: String,
    pub events: Vec<Event>,
    pub sites: Vec<String>,
    /// The time at which the subscription was made or confirmed.
    pub since: UnixSeconds,
    /// The fingerprint of the confirmation code, until the subscriber has entered that code.
    #[serde(rename = "awaited")]
    pub code_fingerprint: Option<String>,
    /// The fingerprint of the gateway's token with which the subscription was made. The subscription ends with the
    /// token.
    #[serde(rename = "token")]
    pub token_fingerprint: Option<String>,
    /// The certificate chain with which the subscription was made, in Base64. Revoking the chain ends the subscription.
    #[serde(default, rename = "chain")]
    pub certificate_chain: Vec<String>,
    /// The origin and the name of each project that the person led when they subscribed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub led_projects: Vec<(String, String)>,
    /// The address that will replace the confirmed `address`, once its own code is entered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_address: Option<PendingAddress>,
}

/// A new address to which a confirmation code has been mailed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PendingAddress {
    pub address: String,
    pub code_fingerprint: String,
}

impl Record for Subscriber {
    const TABLE: RecordTable = RecordTable::Subscriptions;
}

impl Subscriber {
    pub fn key_of(owner: &str) -> String {
        short_hash(owner)
    }

    /// Returns all subscribers with their keys.
    pub async fn list(store: &dyn RecordStore) -> Result<Vec<(String, Subscriber)>> {
        Records::new(store).list().await
    }

    /// Returns the subscriber with this key. A damaged record counts as absent, so that its owner can subscribe again.
    pub async fn find(store: &dyn RecordStore, key: &str) -> Result<Option<Subscriber>> {
        let (stored, _) = Records::new(store).load(key).await?;
        Ok(stored.valid())
    }

    pub fn is_confirmed(&self) -> bool {
        self.code_fingerprint.is_none()
    }

    /// Confirms the address to which the code with this fingerprint was mailed. Returns false if there is none.
    pub fn confirm(&mut self, code_fingerprint: &str) -> bool {
        if let Some(pending) = self.pending_address.take_if(|pending| pending.code_fingerprint == code_fingerprint) {
            self.address = pending.address;
            return true;
        }
        self.code_fingerprint.take_if(|awaited| awaited == code_fingerprint).is_some()
    }

    /// Returns the time at which the subscription ends, if its credential stays valid until then.
    pub fn end_of_lifetime(&self) -> UnixSeconds {
        self.since + LIFETIME_SECONDS
    }

    /// Whether the subscription has expired, or the credential with which it was made is no longer valid.
    pub async fn has_lapsed(&self, tokens: &Tokens, verifier: Option<&Verifier>, now: UnixSeconds) -> Result<bool> {
        if self.end_of_lifetime() < now || verifier.is_some_and(|verifier| self.is_revoked(verifier, now)) {
            return Ok(true);
        }
        let Some(token) = &self.token_fingerprint else { return Ok(false) };
        Ok(tokens.creator_identity(token, &self.owner).await?.is_none())
    }

    fn is_revoked(&self, verifier: &Verifier, now: UnixSeconds) -> bool {
        let decoded = self.certificate_chain.iter().filter_map(|base64| STANDARD.decode(base64).ok());
        let chain: Vec<_> = decoded.map(Into::into).collect();
        verifier.is_revoked(&chain, now)
    }

    /// Replaces former names of origins and sites with the current names. Returns whether there was any former name.
    fn apply_renames(&mut self, renames: &Renames) -> bool {
        let origins = self.person.accounts.iter_mut().chain(&mut self.led_projects).map(|(origin, _)| origin);
        let mut is_changed = false;
        for name in origins.chain(&mut self.sites) {
            if renames.is_former(name) {
                renames.apply(name);
                is_changed = true;
            }
        }
        if is_changed {
            rename_author(renames, &mut self.owner);
        }
        is_changed
    }
}

/// Moves subscriptions, with their outboxes, to the current names of their accounts' origins and of their sites.
pub(crate) async fn rename_subscribers(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    let subscribers = Records::<Subscriber>::new(store);
    for (key, _) in subscribers.list().await? {
        let (Stored::Valid(mut subscriber), revision) = subscribers.load(&key).await? else { continue };
        if !subscriber.apply_renames(renames) {
            continue;
        }
        let new_key = Subscriber::key_of(&subscriber.owner);
        if new_key == key {
            subscribers.replace(&key, &revision, Some(&subscriber)).await?;
            continue;
        }
        let unsubscribed_at = deletion_log::until(store, &deletion_log::subscription(&new_key)).await?;
        if unsubscribed_at < Some(subscriber.since) {
            // An outbox or a subscription that exists under the new key is kept.
            let outbox_json = store.get(RecordTable::Outboxes, &key).await?;
            store.swap(RecordTable::Outboxes, &new_key, None, outbox_json).await?;
            subscribers.replace(&new_key, &Revision::default(), Some(&subscriber)).await?;
        }
        store.put(RecordTable::Outboxes, &key, None).await?;
        subscribers.delete(&key).await?;
    }
    Ok(())
}
