//! Decides who a request is from, and whether it is their turn.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_auth::jwt::Unverified;
use gridscope_auth::{Basis, Identity, fingerprint, grid, jwt};
use gridscope_runtime::clock;
use gridscope_service::Gateway;
use gridscope_transport::listener::Peer;
use gridscope_transport::{Refusal, bearer_token};

use crate::fairness::{Shares, Turn};
use crate::http::store_refusal;
use crate::issuers::KeyCache;
use crate::openid::Provider;
use crate::settings::ServerSettings;

/// From one address. More are neither explained nor logged.
const REFUSALS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

pub struct Authenticator {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) rules: gridscope_auth::Settings,
    pub(crate) url: String,
    pub(crate) provider: Option<Provider>,
    pub(crate) query_timeout: std::time::Duration,
    /// `None` without HTTPS.
    certificates: Option<Arc<grid::Verifier>>,
    issuers: Vec<Arc<KeyCache>>,
    audiences: Vec<String>,
    callers: Shares,
    strangers: Shares,
}

pub(crate) fn unauthorized(gridscope_auth::Refusal { code, message }: gridscope_auth::Refusal) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, code, message)
}

fn address(head: &Parts) -> String {
    head.extensions.get::<Peer>().map(|peer| peer.address.to_string()).unwrap_or_default()
}

impl Authenticator {
    /// `url` is the gateway's address.
    pub fn new(
        gateway: Arc<Gateway>,
        url: &str,
        settings: &ServerSettings,
        rules: &gridscope_auth::Settings,
        certificates: Option<Arc<grid::Verifier>>,
    ) -> anyhow::Result<Authenticator> {
        let start = |issuer: &jwt::Issuer| KeyCache::start(issuer.clone(), gateway.shared_store());
        let issuers: Vec<_> = rules.issuers.iter().map(start).collect::<anyhow::Result<_>>()?;
        Ok(Authenticator {
            provider: rules.login.as_ref().map(|login| Provider::new(login, &issuers, url)).transpose()?,
            url: url.into(),
            query_timeout: settings.query_timeout(gateway.store().is_remote()),
            issuers,
            audiences: [url.to_owned()].into_iter().chain(rules.audiences.clone()).collect(),
            rules: rules.clone(),
            certificates,
            callers: Shares::new(settings.requests_per_second),
            strangers: Shares::new(REFUSALS_PER_SECOND),
            gateway,
        })
    }

    pub(crate) async fn admit(&self, head: &Parts) -> Result<(Identity, Turn), Refusal> {
        let identity = self.authenticate(head).await.map_err(|refusal| self.refuse(head, refusal))?;
        let turn =
            self.callers.admit(&identity.subject).inspect_err(|_| _ = self.gateway.metrics.limited_requests.inc())?;
        Ok((identity, turn))
    }

    /// For a request that has shown no credential that counts.
    pub(crate) fn admit_stranger(&self, head: &Parts) -> Result<Turn, Refusal> {
        self.strangers.admit(&address(head)).inspect_err(|_| _ = self.gateway.metrics.limited_requests.inc())
    }

    /// Counts and logs a refusal. Returns what to answer.
    pub(crate) fn refuse(&self, head: &Parts, refusal: Refusal) -> Refusal {
        self.gateway.metrics.refused_credentials.inc();
        if let Err(too_many) = self.admit_stranger(head) {
            return too_many;
        }
        tracing::info!(code = refusal.code, reason = refusal.message, address = address(head), "refused a credential");
        refusal
    }

    /// A token or a session is sent on purpose, so it counts before a certificate.
    async fn authenticate(&self, head: &Parts) -> Result<Identity, Refusal> {
        let mut is_in_session = false;
        let basis = match (bearer_token(&head.headers), crate::cookies::shown(&head.headers)) {
            (Some(token), _) if jwt::is_jwt(token) => self.by_issuer(token).await?,
            (Some(token), _) => Basis::OwnToken(fingerprint(token)),
            (None, Some(key)) => {
                is_in_session = true;
                self.gateway.sessions.resume(&key).await.map_err(store_refusal)?.map_err(unauthorized)?
            }
            (None, None) => by_certificate(head)?,
        };
        let mut identity = self.judge(&basis).await?;
        (identity.basis, identity.is_in_session) = (Some(basis), is_in_session);
        Ok(identity)
    }

    /// What the credential is good for now.
    pub(crate) async fn judge(&self, basis: &Basis) -> Result<Identity, Refusal> {
        let mut identity = self.identify(basis).await?;
        let renames = self.gateway.metadata.renames().await.map_err(store_refusal)?;
        for (grant, _) in &mut identity.grants {
            gridscope_auth::rename_grant(&renames, grant);
        }
        Ok(identity)
    }

    async fn identify(&self, basis: &Basis) -> Result<Identity, Refusal> {
        let ended = |why| Refusal::new(StatusCode::UNAUTHORIZED, "session-ended", format!("{why}: sign in again"));
        match basis {
            Basis::DataFolder => Ok(gridscope_auth::Identity::folder_owner()),
            Basis::OwnToken(fingerprint) => {
                self.gateway.tokens.authenticate(fingerprint).await.map_err(store_refusal)?.map_err(unauthorized)
            }
            Basis::Issuer(token) if token.expires.is_some_and(|expires| expires <= clock::now()) => {
                Err(ended("the token that began this session has expired"))
            }
            Basis::Issuer(token) => {
                self.rules.identify_token(token).ok_or_else(|| ended("the issuer is no longer trusted"))
            }
            Basis::Certificate(chain) => {
                let verifier =
                    self.certificates.as_ref().ok_or_else(|| ended("certificates are no longer accepted"))?;
                let chain: Vec<_> = chain.iter().filter_map(|text| Some(STANDARD.decode(text).ok()?.into())).collect();
                let holder =
                    tokio::task::block_in_place(|| verifier.verify(&chain, clock::now())).map_err(unauthorized)?;
                let mut identity = self.rules.identify(&holder);
                self.gateway.tokens.add_invitation(&mut identity).await.map_err(store_refusal)?;
                Ok(identity)
            }
        }
    }

    async fn by_issuer(&self, token: &str) -> Result<Basis, Refusal> {
        let token = Unverified::parse(token).map_err(unauthorized)?;
        let Some(cache) = self.issuers.iter().find(|cache| cache.issuer.url == token.issuer()) else {
            let issuer: String = token.issuer().chars().take(200).collect();
            let message = format!(
                "the token's issuer, {issuer:?}, is not in this gateway's auth.issuers: ask its admin, or use a proxy with no BEARER_TOKEN or BEARER_TOKEN_FILE set"
            );
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "token-issuer", message));
        };
        let keys = cache.keys_for(&token).await?;
        token.verify(&cache.issuer, &keys, &self.audiences, clock::now()).map(Basis::Issuer).map_err(unauthorized)
    }
}

/// A browser sends its certificate unasked, also for a request that another site's page makes.
pub(crate) fn check_same_site(head: &Parts) -> Result<(), Refusal> {
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, host)| Some(host) == header("host"));
    // A browser's own word holds also behind a proxy that changes the host's name.
    let is_same =
        header("sec-fetch-site").map_or_else(|| header("origin").is_none_or(is_own), |site| site == "same-origin");
    let message = "a certificate or a login does not count for a request from another site's page";
    is_same.then_some(()).ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "cross-site", message))
}

fn by_certificate(head: &Parts) -> Result<Basis, Refusal> {
    let Some(chain) = head.extensions.get::<Peer>().and_then(|peer| peer.chain.as_ref()) else {
        let message = "no certificate or token was sent: set BEARER_TOKEN, or the header `Authorization: Bearer \
                       TOKEN`. The gateway's admin makes one with `gridscope token`";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "no-credential", message));
    };
    check_same_site(head)?;
    Ok(Basis::Certificate(chain.iter().map(|der| STANDARD.encode(der)).collect()))
}
