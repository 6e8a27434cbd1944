//! Signing in through OpenID Connect, with the authorization code flow and PKCE.
//!
//! The gateway keeps no state during a login. The browser keeps the PKCE verifier and the `state`, and checks the
//! `state` when the provider sends it back. The provider's endpoints and keys come from [`IssuerKeys`], which follows
//! key rotation and outlasts outages.

mod id_token;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gridscope_runtime::text;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreJsonWebKeySet};
use openidconnect::{
    AsyncHttpClient, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, IssuerUrl, Nonce,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, TokenResponse, TokenUrl,
};
use serde::Serialize;
use url::Url;

use self::id_token::ExpectedClaims;
use crate::credential::Credential;
use crate::error::{AuthError, Refusal};
use crate::http_client::{HttpClient, HttpError, HttpMethod, HttpRequest};
use crate::issuer_keys::IssuerKeys;
use crate::jwt::UnverifiedToken;
use crate::secrets::fingerprint;
use crate::settings::LoginSettings;

const TOKEN_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TOKEN_RESPONSE_BYTES: usize = 1 << 20;

/// What a browser needs to start a login.
#[derive(Serialize)]
pub struct LoginStart {
    /// The provider's page that the browser goes to.
    url: String,
    /// The `state` that the provider must send back.
    state: CsrfToken,
    /// The PKCE verifier, which the browser sends to the gateway together with the provider's code.
    verifier: PkceCodeVerifier,
}

/// The OpenID Connect provider in `auth.login`.
pub struct Provider {
    settings: LoginSettings,
    issuer_url: IssuerUrl,
    /// A client without endpoints and keys. Those can change while the gateway runs, so each login looks them up.
    client: CoreClient,
    issuer: Arc<IssuerKeys>,
    http: Arc<dyn HttpClient>,
}

impl Provider {
    pub(crate) fn new(
        settings: &LoginSettings,
        issuers: &[Arc<IssuerKeys>],
        gateway_url: &str,
        http: Arc<dyn HttpClient>,
    ) -> anyhow::Result<Provider> {
        let issuer_url = IssuerUrl::new(settings.issuer.clone()).context("auth.login: its issuer is no URL")?;
        let redirect_url = RedirectUrl::new(format!("{gateway_url}/login"))
            .with_context(|| format!("auth.login: {gateway_url:?} is no URL: set server.url"))?;
        let client_id = ClientId::new(settings.client_id.clone());
        let mut client =
            CoreClient::new(client_id, issuer_url.clone(), CoreJsonWebKeySet::default()).set_redirect_uri(redirect_url);
        if let Some(path) = &settings.client_secret_file {
            let secret =
                text::read_file(path).with_context(|| format!("auth.login: cannot read {}", path.display()))?;
            // The secret is sent with Basic authentication, which is the client's default.
            client = client.set_client_secret(ClientSecret::new(secret.trim().into()));
        }
        let issuer = issuers.iter().find(|issuer| issuer.settings.url == settings.issuer);
        let issuer = issuer.context("auth.login: no such issuer")?.clone();
        Ok(Provider { settings: settings.clone(), issuer_url, client, issuer, http })
    }

    /// Returns the provider's name for people: `auth.login.name`, or else the issuer's host.
    pub fn name(&self) -> &str {
        match &self.settings.name {
            Some(name) => name,
            None => self.settings.issuer.split('/').nth(2).unwrap_or_default(),
        }
    }

    pub async fn start_login(&self) -> Result<LoginStart, AuthError> {
        let endpoint = self.issuer.endpoint("authorization_endpoint").await?;
        let client = self.client.clone().set_auth_uri(AuthUrl::from_url(endpoint));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = nonce_for(verifier.secret());
        let (url, state, _) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, move || nonce)
            .add_scopes(self.settings.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        Ok(LoginStart { url: url.into(), state, verifier })
    }

    /// Exchanges the provider's code for an ID token, verifies the token, and returns the credential for a session.
    pub async fn finish_login(&self, code: &str, verifier: &str) -> Result<Credential, AuthError> {
        let id_token = self.exchange_code(code, verifier).await?;
        // This applies the same limits as to a bearer token, and finds the key id, which `openidconnect` does not
        // expose.
        let token = UnverifiedToken::parse(&id_token)?;
        let keys = self.issuer.keys_for(&token).await?;
        let client_id = self.client.client_id();
        let account_claims = self.settings.accounts.values().map(String::as_str).collect();
        let expected =
            ExpectedClaims { issuer: &self.issuer_url, client_id, nonce: nonce_for(verifier), account_claims };
        Ok(Credential::IssuerToken(expected.verify(&token, &keys)?))
    }

    /// Returns the ID token for a code. The token has not been verified.
    async fn exchange_code(&self, code: &str, verifier: &str) -> Result<String, AuthError> {
        let url = self.issuer.endpoint("token_endpoint").await?;
        let client = self.client.clone().set_token_uri(TokenUrl::from_url(url.clone()));
        let mut request = client
            .exchange_code(AuthorizationCode::new(code.into()))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier.into()));
        if self.settings.client_secret_file.is_some() {
            // The form always names the client. `openidconnect` adds that field only for a client without a secret.
            request = request.add_extra_param("client_id", self.settings.client_id.clone());
        }
        let endpoint = TokenEndpoint { http: self.http.clone(), url };
        let problem = match request.request_async(&endpoint).await {
            Ok(response) => match response.id_token() {
                Some(id_token) => return Ok(id_token.to_string()),
                None => "it sent no ID token".into(),
            },
            Err(RequestTokenError::Request(error)) => return Err(self.explain_failure(error)),
            Err(RequestTokenError::Parse(error, _)) => format!("it sent no ID token that can be read ({error})"),
            Err(error) => format!("it sent no ID token ({error})"),
        };
        Err(AuthError::IssuerUnavailable(problem))
    }

    /// Tells a provider that refuses a code from a provider that is unavailable.
    fn explain_failure(&self, error: HttpError) -> AuthError {
        match error.status {
            Some(status) if status.is_client_error() => {
                let name = self.name();
                let message = format!("{name} refused the login ({status}): sign in again, or have auth.login checked");
                Refusal::new("login", message).into()
            }
            _ => AuthError::IssuerUnavailable(error.message),
        }
    }
}

/// Returns the nonce of a login. It is derived from the PKCE verifier, which ties the ID token to the browser that
/// started the login even if the provider ignores PKCE.
fn nonce_for(verifier: &str) -> Nonce {
    Nonce::new(fingerprint(&format!("nonce {verifier}")))
}

/// Sends `openidconnect`'s token request through the gateway's HTTP client.
struct TokenEndpoint {
    http: Arc<dyn HttpClient>,
    url: Url,
}

impl<'c> AsyncHttpClient<'c> for TokenEndpoint {
    type Error = HttpError;
    type Future = Pin<Box<dyn Future<Output = Result<openidconnect::HttpResponse, HttpError>> + Send + 'c>>;

    fn call(&'c self, request: openidconnect::HttpRequest) -> Self::Future {
        let (head, body) = request.into_parts();
        let request = HttpRequest {
            url: self.url.clone(),
            method: HttpMethod::PostForm { headers: head.headers, body },
            timeout: TOKEN_REQUEST_TIMEOUT,
            max_response_bytes: MAX_TOKEN_RESPONSE_BYTES,
        };
        Box::pin(async move { self.http.send(request).await.map(openidconnect::HttpResponse::new) })
    }
}
