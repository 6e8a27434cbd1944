//! Signing in through OpenID Connect, with the authorization code flow and PKCE.
//!
//! The gateway keeps no state during a login. The browser keeps the PKCE verifier and the `state`, and checks the
//! `state` when the provider sends it back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_auth::jwt::UnverifiedToken;
use gridscope_auth::{AuthError, Basis, LoginSettings, Refusal, fingerprint, new_token};
use gridscope_runtime::{clock, text};
use gridscope_transport::client::{Client, ClientCredential, RequestFailure, Url};
use serde::Serialize;
use serde_json::Value;

use crate::issuer_keys::IssuerKeys;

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
}

impl Provider {
    pub fn new(settings: &LoginSettings, issuers: &[Arc<IssuerKeys>], gateway_url: &str) -> anyhow::Result<Provider> {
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
        let client = tokio::task::block_in_place(|| Client::new(&url, None, ClientCredential::Anonymous));
        let client = client.map_err(|error| AuthError::IssuerUnavailable(format!("{error:#}")))?;
        let mut request = client.post_form(&[
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", &self.redirect_url),
            ("client_id", &self.settings.client_id),
        ]);
        if let Some(secret) = &self.client_secret {
            let user = form_encoded(url.clone(), &self.settings.client_id);
            request = request.basic_auth(user, Some(form_encoded(url, secret)));
        }
        let body = match client.send(request, TOKEN_REQUEST_TIMEOUT, MAX_TOKEN_RESPONSE_BYTES).await {
            Ok(body) => body,
            Err(RequestFailure::Refused(refusal)) if refusal.status.is_client_error() => {
                let name = self.name();
                let status = refusal.status;
                let message = format!("{name} refused the login ({status}): sign in again, or have auth.login checked");
                return Err(Refusal::new("login", message).into());
            }
            Err(failure) => return Err(AuthError::IssuerUnavailable(failure.to_string())),
        };
        let response: Value = serde_json::from_slice(&body).unwrap_or_default();
        let id_token = response["id_token"].as_str().map(str::to_owned);
        id_token.ok_or_else(|| AuthError::IssuerUnavailable("it sent no ID token".into()))
    }
}

/// Returns the nonce of a login. It is derived from the PKCE verifier, which ties the ID token to the browser that
/// started the login even if the provider ignores PKCE.
fn nonce_for(verifier: &str) -> String {
    fingerprint(&format!("nonce {verifier}"))
}

/// Encodes a client's id or secret as OAuth requires for Basic authentication. Any URL serves as the encoder.
fn form_encoded(mut scratch_url: Url, text: &str) -> String {
    scratch_url.query_pairs_mut().clear().append_key_only(text);
    scratch_url.query().unwrap_or_default().into()
}
