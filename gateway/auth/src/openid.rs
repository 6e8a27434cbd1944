//! Signing in through OpenID Connect, with the authorization code flow and PKCE.
//!
//! The gateway keeps no state during a login. The browser keeps the PKCE verifier and the `state`, and checks the
//! `state` when the provider sends it back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use gridscope_runtime::{clock, text};
use http::{HeaderMap, HeaderValue, header};
use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded;

use crate::credential::Basis;
use crate::error::{AuthError, Refusal};
use crate::http_client::{HttpClient, HttpError, HttpMethod, HttpRequest};
use crate::issuer_keys::IssuerKeys;
use crate::jwt::UnverifiedToken;
use crate::secrets::{fingerprint, new_token};
use crate::settings::LoginSettings;

const TOKEN_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TOKEN_RESPONSE_BYTES: usize = 1 << 20;

/// What a browser needs to start a login.
#[derive(Serialize)]
pub struct LoginStart {
    /// The provider's page that the browser goes to.
    url: String,
    /// The `state` that the provider must send back.
    state: String,
    /// The PKCE verifier, which the browser sends to the gateway together with the provider's code.
    verifier: String,
}

/// The OpenID Connect provider in `auth.login`.
pub struct Provider {
    settings: LoginSettings,
    client_secret: Option<String>,
    issuer: Arc<IssuerKeys>,
    redirect_url: String,
    http: Arc<dyn HttpClient>,
}

impl Provider {
    pub(crate) fn new(
        settings: &LoginSettings,
        issuers: &[Arc<IssuerKeys>],
        gateway_url: &str,
        http: Arc<dyn HttpClient>,
    ) -> anyhow::Result<Provider> {
        let mut client_secret = None;
        if let Some(path) = &settings.client_secret_file {
            let text = text::read_file(path).with_context(|| format!("auth.login: cannot read {}", path.display()))?;
            client_secret = Some(text.trim().to_owned());
        }
        let issuer = issuers.iter().find(|issuer| issuer.settings.url == settings.issuer);
        Ok(Provider {
            settings: settings.clone(),
            client_secret,
            issuer: issuer.context("auth.login: no such issuer")?.clone(),
            redirect_url: format!("{gateway_url}/login"),
            http,
        })
    }

    /// Returns the provider's name for people: `auth.login.name`, or else the issuer's host.
    pub fn name(&self) -> &str {
        match &self.settings.name {
            Some(name) => name,
            None => self.settings.issuer.split('/').nth(2).unwrap_or_default(),
        }
    }

    pub async fn start_login(&self) -> Result<LoginStart, AuthError> {
        let verifier = new_token().map_err(|error| AuthError::IssuerUnavailable(error.to_string()))?;
        let state = fingerprint(&format!("state {verifier}"));
        let mut scopes = vec!["openid"];
        scopes.extend(self.settings.scopes.iter().map(String::as_str));
        let mut url = self.issuer.endpoint("authorization_endpoint").await?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &self.redirect_url),
            ("scope", &scopes.join(" ")),
            ("state", &state),
            ("nonce", &nonce_for(&verifier)),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(LoginStart { url: url.into(), state, verifier })
    }

    /// Exchanges the provider's code for an ID token, verifies the token, and returns the credential for a session.
    pub async fn finish_login(&self, code: &str, verifier: &str) -> Result<Basis, AuthError> {
        let id_token = self.exchange_code(code, verifier).await?;
        let token = UnverifiedToken::parse(&id_token)?;
        let keys = self.issuer.keys_for(&token).await?;
        let LoginSettings { issuer, client_id, .. } = &self.settings;
        Ok(Basis::Issuer(token.verify_id_token(issuer, client_id, &keys, &nonce_for(verifier), clock::now())?))
    }

    /// Returns the ID token for a code. The token has not been verified.
    async fn exchange_code(&self, code: &str, verifier: &str) -> Result<String, AuthError> {
        let url = self.issuer.endpoint("token_endpoint").await?;
        let mut headers = HeaderMap::new();
        if let Some(secret) = &self.client_secret {
            headers.insert(header::AUTHORIZATION, basic_authorization(&self.settings.client_id, secret));
        }
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", &self.redirect_url),
            ("client_id", &self.settings.client_id),
        ];
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish().into_bytes();
        let request = HttpRequest {
            url,
            method: HttpMethod::PostForm { headers, body },
            timeout: TOKEN_REQUEST_TIMEOUT,
            max_response_bytes: MAX_TOKEN_RESPONSE_BYTES,
        };
        let body = self.http.send(request).await.map_err(|error| self.explain_failure(error))?;
        let response: Value = serde_json::from_slice(&body).unwrap_or_default();
        let id_token = response["id_token"].as_str().map(str::to_owned);
        id_token.ok_or_else(|| AuthError::IssuerUnavailable("it sent no ID token".into()))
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
fn nonce_for(verifier: &str) -> String {
    fingerprint(&format!("nonce {verifier}"))
}

/// Returns the header for Basic authentication. OAuth requires the id and the secret to be URL-encoded first.
fn basic_authorization(client_id: &str, secret: &str) -> HeaderValue {
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let credentials = STANDARD.encode(format!("{}:{}", encode(client_id), encode(secret)));
    format!("Basic {credentials}").parse().expect("Base64 is valid in a header")
}
