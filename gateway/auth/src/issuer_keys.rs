//! Fetches and caches the signing keys of the issuers in the settings. No address from a token is ever fetched.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::records::{Record, Records, Stored};
use gridscope_store::{RecordStore, RecordTable};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use crate::error::AuthError;
use crate::http_client::{HttpClient, HttpError, HttpMethod, HttpRequest};
use crate::jwt::{IssuerSettings, KeySet, UnverifiedToken};

const REFRESH_INTERVAL: Duration = Duration::from_secs(3600);
const REFRESH_INTERVAL_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// The minimum time between two fetches. Anyone can cause a fetch, by sending a token with an unknown key id.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
/// How long keys stay in use while their issuer cannot be reached.
const MAX_KEY_AGE_SECONDS: i64 = 2 * 86_400;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// An issuer's keys, stored under its URL, so that a restart during the issuer's outage locks no one out.
#[derive(Serialize, Deserialize)]
struct StoredKeys {
    fetched: UnixSeconds,
    jwks: Value,
}

impl Record for StoredKeys {
    const TABLE: RecordTable = RecordTable::IssuerKeys;
}

#[derive(Default)]
struct CachedKeys {
    fetched: UnixSeconds,
    keys: Arc<KeySet>,
}

struct FetchAttempt {
    finished: Instant,
    result: Result<(), String>,
}

/// The signing keys and the discovery document of one issuer.
pub struct IssuerKeys {
    pub settings: IssuerSettings,
    store: Arc<dyn RecordStore>,
    http: Arc<dyn HttpClient>,
    cached: RwLock<CachedKeys>,
    /// The issuer's OpenID Connect discovery document. Null until it has been fetched.
    discovery: RwLock<Value>,
    /// Locked during a fetch, so that concurrent requests share its result.
    last_attempt: Mutex<Option<FetchAttempt>>,
}

impl IssuerKeys {
    /// Checks the issuer's URL, and starts a task that keeps the keys current. The first fetch starts at once, so that
    /// the keys are there before an outage, and a mistake in the settings shows in the log.
    pub fn start(
        settings: IssuerSettings,
        store: Arc<dyn RecordStore>,
        http: Arc<dyn HttpClient>,
    ) -> anyhow::Result<Arc<IssuerKeys>> {
        let issuer = Arc::new(IssuerKeys {
            settings,
            store,
            http,
            cached: RwLock::default(),
            discovery: RwLock::default(),
            last_attempt: Mutex::default(),
        });
        issuer.check_url().with_context(|| format!("auth.issuers: cannot use {:?}", issuer.settings.url))?;
        tokio::spawn(refresh_until_dropped(Arc::downgrade(&issuer)));
        Ok(issuer)
    }

    /// Checks that the issuer uses HTTPS, or is on loopback.
    fn check_url(&self) -> anyhow::Result<()> {
        ensure!(self.settings.url.contains("://"), "it must begin with https://");
        self.http.check_url(&self.http.parse_url(&self.settings.url)?)
    }

    /// Returns the cached keys, or no keys if they are too old.
    fn usable_keys(&self) -> Arc<KeySet> {
        let cached = self.cached.read();
        if clock::now() - cached.fetched < MAX_KEY_AGE_SECONDS { cached.keys.clone() } else { Arc::default() }
    }

    /// Returns the keys to verify a token with. If the token's key is unknown, the keys are fetched again, because the
    /// issuer may have rotated them. Fails only if the key is unknown and that fetch fails.
    pub async fn keys_for(&self, token: &UnverifiedToken<'_>) -> Result<Arc<KeySet>, AuthError> {
        let keys = self.usable_keys();
        if keys.has_key_for(token) {
            return Ok(keys);
        }
        let refresh_result = self.refresh().await;
        let keys = self.usable_keys();
        if !keys.has_key_for(token) {
            refresh_result.map_err(AuthError::IssuerUnavailable)?;
        }
        Ok(keys)
    }

    /// Returns a URL from the discovery document, such as `token_endpoint`.
    pub async fn endpoint(&self, name: &str) -> Result<Url, AuthError> {
        if self.discovery.read().is_null() {
            self.refresh().await.map_err(AuthError::IssuerUnavailable)?;
        }
        let url = self.parse_endpoint(&self.discovery.read(), name);
        url.map_err(|error| AuthError::IssuerUnavailable(format!("{error:#}")))
    }

    fn parse_endpoint(&self, discovery: &Value, name: &str) -> anyhow::Result<Url> {
        let text = discovery[name].as_str().with_context(|| format!("it names no {name}"))?;
        let url = self.http.parse_url(text)?;
        ensure!(url.scheme() == "https" || self.settings.url.starts_with("http://"), "its {name} is not https");
        Ok(url)
    }

    /// Fetches the keys, or returns the result of a fetch that has only just finished. A change of result is logged.
    async fn refresh(&self) -> Result<(), String> {
        let mut last_attempt = self.last_attempt.lock().await;
        match &*last_attempt {
            Some(attempt) if attempt.finished.elapsed() < MIN_FETCH_INTERVAL => return attempt.result.clone(),
            Some(_) => {}
            None => self.load_stored_keys().await,
        }
        let result = self.fetch().await.map_err(|error| format!("{error:#}"));
        if last_attempt.as_ref().is_none_or(|attempt| attempt.result != result) {
            let issuer = &self.settings.url;
            match &result {
                Ok(()) => tracing::info!(issuer, "fetched a token issuer's keys"),
                Err(problem) => tracing::warn!(issuer, problem, "cannot fetch a token issuer's keys"),
            }
        }
        *last_attempt = Some(FetchAttempt { finished: Instant::now(), result: result.clone() });
        result
    }

    fn records(&self) -> Records<'_, StoredKeys> {
        Records::new(&*self.store)
    }

    async fn load_stored_keys(&self) {
        if let Ok((Stored::Valid(stored), _)) = self.records().load(&self.settings.url).await {
            *self.cached.write() = CachedKeys { fetched: stored.fetched, keys: Arc::new(KeySet::parse(&stored.jwks)) };
        }
    }

    async fn fetch(&self) -> anyhow::Result<()> {
        let discovery = self.fetch_discovery().await?;
        let own_name = &discovery["issuer"];
        ensure!(
            *own_name == self.settings.url.as_str(),
            "the issuer's own name is {own_name}, and the url must be the same"
        );
        let jwks = self.fetch_json(self.parse_endpoint(&discovery, "jwks_uri")?).await?;
        *self.discovery.write() = discovery;
        let keys = KeySet::parse(&jwks);
        ensure!(!keys.is_empty(), "it publishes no signing key");
        let fetched = clock::now();
        *self.cached.write() = CachedKeys { fetched, keys: Arc::new(keys) };
        // If the store is full, this process can still use the keys.
        _ = self.records().put(&self.settings.url, &StoredKeys { fetched, jwks }).await;
        Ok(())
    }

    async fn fetch_discovery(&self) -> anyhow::Result<Value> {
        let issuer = self.http.parse_url(&self.settings.url)?;
        let path = issuer.path().trim_end_matches('/');
        let result = self.fetch_json(issuer.join(&format!("{path}/.well-known/openid-configuration"))?).await;
        if result.is_ok() || path.is_empty() {
            return result;
        }
        // RFC 8414 puts the issuer's path last. If that fails too, the first error is reported.
        self.fetch_json(issuer.join(&format!("/.well-known/openid-configuration{path}"))?).await.or(result)
    }

    async fn fetch_json(&self, url: Url) -> anyhow::Result<Value> {
        let request = HttpRequest {
            url: url.clone(),
            method: HttpMethod::Get,
            timeout: FETCH_TIMEOUT,
            max_response_bytes: MAX_DOCUMENT_BYTES,
        };
        let body = match self.http.send(request).await {
            Ok(body) => body,
            Err(HttpError { status: Some(status), .. }) => bail!("{url} answers {status}"),
            Err(error) => return Err(error.into()),
        };
        serde_json::from_slice(&body).with_context(|| format!("{url} is not JSON"))
    }
}

async fn refresh_until_dropped(weak_issuer: Weak<IssuerKeys>) {
    while let Some(issuer) = weak_issuer.upgrade() {
        let interval = if issuer.refresh().await.is_ok() { REFRESH_INTERVAL } else { REFRESH_INTERVAL_AFTER_FAILURE };
        drop(issuer);
        tokio::time::sleep(interval).await;
    }
}
