//! The signing keys of the token issuers that the settings list. No other address is ever fetched from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use gridscope_auth::jwt::{Issuer, KeySet, Unverified};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::{RecordTable, Store};
use gridscope_transport::Refusal;
use gridscope_transport::client::{
    Client, ClientCredential, RequestFailure, StatusCode, Url, loopback_addresses, parse_url,
};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

const REFRESH_AFTER_SECONDS: i64 = 3600;
/// How long keys outlast their issuer's outage.
const KEPT_FOR_SECONDS: i64 = 2 * 86_400;
/// Anyone can send a token with an unknown key, and so have the keys fetched.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const DOCUMENT_BYTES: usize = 1 << 20;

/// Stored, so that a restart during an outage locks no one out.
#[derive(Serialize, Deserialize)]
struct StoredKeys {
    format: u32,
    fetched: UnixSeconds,
    jwks: Value,
}

pub struct KeyCache {
    pub issuer: Issuer,
    store: Arc<dyn Store>,
    keys: RwLock<(UnixSeconds, Arc<KeySet>)>,
    discovery: RwLock<Value>,
    /// When the keys were last fetched, and why that failed.
    last_try: Mutex<Option<(Instant, Option<String>)>>,
}

pub fn unavailable(problem: String) -> Refusal {
    let message =
        format!("the credential cannot be checked now, as its issuer does not answer as it should: {problem}");
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "issuer-unavailable", message).retry_after(10)
}

impl KeyCache {
    /// Begins to fetch the keys at once, so that they are there for an outage, and a mistake shows in the log.
    pub fn start(issuer: Issuer, store: Arc<dyn Store>) -> anyhow::Result<Arc<KeyCache>> {
        let check = || {
            anyhow::ensure!(issuer.url.contains("://"), "it must begin with https://");
            let url = parse_url(&issuer.url)?;
            if url.scheme() == "https" { Ok(()) } else { loopback_addresses(&url).map(drop) }
        };
        check().with_context(|| format!("auth.issuers: cannot use {:?}", issuer.url))?;
        let cache = Arc::new(KeyCache {
            issuer,
            store,
            keys: RwLock::default(),
            discovery: RwLock::default(),
            last_try: Mutex::default(),
        });
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while let Some(cache) = weak.upgrade() {
                let wait = if cache.refresh().await.is_ok() { REFRESH_AFTER_SECONDS } else { 60 };
                drop(cache);
                tokio::time::sleep(Duration::from_secs(wait as u64)).await;
            }
        });
        Ok(cache)
    }

    fn usable(&self) -> Arc<KeySet> {
        let (fetched, keys) = self.keys.read().clone();
        if clock::now() - fetched < KEPT_FOR_SECONDS { keys } else { Arc::default() }
    }

    /// The keys to judge `token` by, or why it cannot be judged now.
    pub async fn keys_for(&self, token: &Unverified<'_>) -> Result<Arc<KeySet>, Refusal> {
        if self.usable().has_key_of(token) {
            return Ok(self.usable());
        }
        let refreshed = self.refresh().await;
        let keys = self.usable();
        if keys.has_key_of(token) { Ok(keys) } else { refreshed.map(|()| keys).map_err(unavailable) }
    }

    /// An address from the issuer's description of itself.
    pub async fn endpoint(&self, name: &str) -> Result<Url, Refusal> {
        if self.discovery.read().is_null() {
            self.refresh().await.map_err(unavailable)?;
        }
        self.named(&self.discovery.read(), name).map_err(|error| unavailable(format!("{error:#}")))
    }

    fn named(&self, discovery: &Value, name: &str) -> anyhow::Result<Url> {
        let address = parse_url(discovery[name].as_str().with_context(|| format!("it names no {name}"))?)?;
        anyhow::ensure!(
            address.scheme() == "https" || self.issuer.url.starts_with("http://"),
            "its {name} is not https"
        );
        Ok(address)
    }

    async fn refresh(&self) -> Result<(), String> {
        let mut last_try = self.last_try.lock().await;
        if let Some((_, problem)) = last_try.as_ref().filter(|(at, _)| at.elapsed() < SHORTEST_INTERVAL) {
            return problem.clone().map_or(Ok(()), Err);
        }
        let url = &self.issuer.url;
        if last_try.is_none()
            && let Ok(Some(json)) = self.store.get(RecordTable::IssuerKeys, url).await
            && let Ok(StoredKeys { format: 1, fetched, jwks }) = serde_json::from_str(&json)
        {
            *self.keys.write() = (fetched, KeySet::parse(&jwks).into());
        }
        let problem = self.fetch().await.err().map(|error| format!("{error:#}"));
        if last_try.as_ref().is_none_or(|(_, before)| *before != problem) {
            match &problem {
                Some(problem) => tracing::warn!(issuer = url, problem, "cannot fetch a token issuer's keys"),
                None => tracing::info!(issuer = url, "fetched a token issuer's keys"),
            }
        }
        *last_try = Some((Instant::now(), problem.clone()));
        problem.map_or(Ok(()), Err)
    }

    async fn fetch(&self) -> anyhow::Result<()> {
        let issuer = parse_url(&self.issuer.url)?;
        let path = issuer.path().trim_end_matches('/');
        let discovery = match fetch_json(issuer.join(&format!("{path}/.well-known/openid-configuration"))?).await {
            // RFC 8414 puts an issuer's path last.
            Err(error) if !path.is_empty() => {
                fetch_json(issuer.join(&format!("/.well-known/openid-configuration{path}"))?).await.or(Err(error))?
            }
            other => other?,
        };
        let named = &discovery["issuer"];
        anyhow::ensure!(*named == self.issuer.url.as_str(), "it calls itself {named}, which the url must equal");
        let jwks = fetch_json(self.named(&discovery, "jwks_uri")?).await?;
        *self.discovery.write() = discovery;
        let keys = KeySet::parse(&jwks);
        anyhow::ensure!(!keys.is_empty(), "it publishes no signing key");
        let stored = StoredKeys { format: 1, fetched: clock::now(), jwks };
        *self.keys.write() = (stored.fetched, keys.into());
        // They are still good for this process if the store is full.
        _ = self.store.put(RecordTable::IssuerKeys, &self.issuer.url, serde_json::to_string(&stored).ok()).await;
        Ok(())
    }
}

async fn fetch_json(url: Url) -> anyhow::Result<Value> {
    let client = tokio::task::block_in_place(|| Client::new(&url, None, ClientCredential::Anonymous))?;
    let body = client.send(client.get(), FETCH_TIMEOUT, DOCUMENT_BYTES).await.map_err(|failure| match failure {
        RequestFailure::Refused(refusal) => anyhow::anyhow!("{url} answers {}", refusal.status),
        other => other.into(),
    })?;
    serde_json::from_slice(&body).with_context(|| format!("{url} is not JSON"))
}
