//! Admits HTTP requests: finds a request's credential, has it authenticated, and applies the caller's limits.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::request::Parts;
use gridscope_auth::{Authenticator, Credential, Identity, PresentedCredential, rename_author, rename_grant};
use gridscope_runtime::text;
use gridscope_service::Gateway;
use gridscope_store::StoreError;
use gridscope_transport::listener::Peer;
use gridscope_transport::sign_in_socket::{ACCOUNT_HEADER, LocalPeer};
use gridscope_transport::{Refusal, bearer_token};

use crate::cookies;
use crate::rate_limits::{Permit, RateLimiter};
use crate::refusals::{auth_refusal, store_refusal};
use crate::settings::Settings;

/// The limit for unauthenticated requests from one address. Refusals beyond it are neither explained nor logged.
const UNAUTHENTICATED_REQUESTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

/// The shared state of the public routes.
pub struct Admission {
    pub gateway: Arc<Gateway>,
    pub authenticator: Authenticator,
    /// Whether browsers reach the gateway over HTTPS, directly or through a proxy.
    pub is_https: bool,
    pub session_seconds: i64,
    query_timeout: Duration,
    /// The limits of authenticated callers, by subject.
    caller_limits: RateLimiter,
    /// The limits of unauthenticated clients, by IP address.
    unauthenticated_limits: RateLimiter,
}

impl Admission {
    /// `url` is the gateway's public address.
    pub fn new(gateway: Arc<Gateway>, authenticator: Authenticator, url: &str, settings: &Settings) -> Admission {
        Admission {
            authenticator,
            is_https: url.starts_with("https://"),
            session_seconds: settings.auth.session_seconds(),
            query_timeout: settings.server.query_timeout(gateway.store().is_remote()),
            caller_limits: RateLimiter::new(settings.server.requests_per_second),
            unauthenticated_limits: RateLimiter::new(UNAUTHENTICATED_REQUESTS_PER_SECOND),
            gateway,
        }
    }

    /// Authenticates a request, and applies its caller's limits.
    pub async fn admit(&self, head: &Parts) -> Result<(Identity, Permit), Refusal> {
        let identity = self.authenticate(head).await.map_err(|refusal| self.record_refusal(head, refusal))?;
        let permit = self.apply_limits(&self.caller_limits, &identity.subject)?;
        Ok((identity, permit))
    }

    /// Like [`Admission::admit`]. If an agent sends the request for an account of its host, that account is the caller.
    pub async fn admit_caller_or_account(&self, head: &Parts) -> Result<(Identity, Permit), Refusal> {
        let Some(account) = head.headers.get(ACCOUNT_HEADER) else { return self.admit(head).await };
        let refuse = |refusal| self.record_refusal(head, refusal);
        let agent = self.authenticate(head).await.map_err(refuse)?;
        let identity = self.authenticator.vouch(&agent, &text::decode(account.as_bytes()));
        let identity = identity.map_err(auth_refusal).map_err(refuse)?;
        let permit = self.apply_limits(&self.caller_limits, &identity.subject)?;
        Ok((identity, permit))
    }

    /// Admits an account of the gateway's own host.
    pub async fn admit_local_account(&self, peer: LocalPeer) -> Result<(Identity, Permit), Refusal> {
        let identity = self.authenticator.vouch(&Identity::folder_owner(), &peer.account().await?);
        let identity = self.with_current_names(identity.map_err(auth_refusal)?).await?;
        let permit = self.apply_limits(&self.caller_limits, &identity.subject)?;
        Ok((identity, permit))
    }

    /// Applies the limits of a client that has no accepted credential.
    pub fn admit_unauthenticated(&self, head: &Parts) -> Result<Permit, Refusal> {
        self.apply_limits(&self.unauthenticated_limits, &client_address(head))
    }

    fn apply_limits(&self, limiter: &RateLimiter, caller: &str) -> Result<Permit, Refusal> {
        let result = limiter.admit(caller);
        if result.is_err() {
            self.gateway.metrics.limited_requests.inc();
        }
        result
    }

    /// Counts and logs the refusal of a credential. Returns the refusal to send, which for a client that is over its
    /// limit says only that there are too many requests.
    pub fn record_refusal(&self, head: &Parts, refusal: Refusal) -> Refusal {
        self.gateway.metrics.refused_credentials.inc();
        if let Err(too_many_requests) = self.admit_unauthenticated(head) {
            return too_many_requests;
        }
        let address = client_address(head);
        tracing::info!(code = refusal.code, reason = refusal.message, address, "refused a credential");
        refusal
    }

    async fn authenticate(&self, head: &Parts) -> Result<Identity, Refusal> {
        let identity = self.authenticator.authenticate(presented_credential(head)?).await.map_err(auth_refusal)?;
        self.with_current_names(identity).await
    }

    /// Checks a stored credential again, and returns the identity that it has now.
    pub async fn identify(&self, credential: &Credential) -> Result<Identity, Refusal> {
        let identity = self.authenticator.identify(credential).await.map_err(auth_refusal)?;
        self.with_current_names(identity).await
    }

    /// Applies renames of origins and sites to an identity's grants.
    async fn with_current_names(&self, mut identity: Identity) -> Result<Identity, Refusal> {
        let renames = self.gateway.metadata.renames().await.map_err(store_refusal)?;
        for (grant, _) in &mut identity.grants {
            rename_grant(&renames, grant);
        }
        rename_author(&renames, &mut identity.subject);
        Ok(identity)
    }

    /// Runs a query within its caller's limits and the gateway's time-out. The query is dropped if the client leaves.
    pub async fn run_query<T>(&self, permit: &Permit, query: impl Future<Output = T>) -> Result<T, StoreError> {
        let result = self.gateway.queries.run_limited(&permit.limits.queries, self.query_timeout, query).await;
        if result.is_err() {
            self.gateway.metrics.stopped_queries.inc();
        }
        result
    }
}

pub fn client_address(head: &Parts) -> String {
    head.extensions.get::<Peer>().map(|peer| peer.address.to_string()).unwrap_or_default()
}

/// Returns a request's credential. A token or a session is sent on purpose, so it takes precedence over a certificate.
fn presented_credential(head: &Parts) -> Result<PresentedCredential<'_>, Refusal> {
    if let Some(token) = bearer_token(&head.headers) {
        return Ok(PresentedCredential::BearerToken(token));
    }
    if let Some(key) = cookies::session_key(&head.headers) {
        return Ok(PresentedCredential::Session { key });
    }
    let Some(chain) = head.extensions.get::<Peer>().and_then(|peer| peer.chain.as_ref()) else {
        let message = "no certificate or token was sent: set BEARER_TOKEN, or the header `Authorization: Bearer \
                       TOKEN`. The gateway's admin makes one with `gridscope token`";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "no-credential", message));
    };
    check_same_origin(head)?;
    Ok(PresentedCredential::CertificateChain(chain))
}

/// Refuses a request that another site's page made. A browser sends its certificate with such a request too.
pub fn check_same_origin(head: &Parts) -> Result<(), Refusal> {
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let is_same_origin = match (header("sec-fetch-site"), header("origin")) {
        // This header is preferred, because it is also right behind a proxy that changes the host name.
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == header("host")),
        (None, None) => true,
    };
    if is_same_origin {
        return Ok(());
    }
    let message = "a certificate or a login does not count for a request from another site's page";
    Err(Refusal::new(StatusCode::UNAUTHORIZED, "cross-site", message))
}
