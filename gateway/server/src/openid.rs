//! OpenID Connect's code flow, with PKCE. The browser keeps the verifier, so the gateway keeps nothing meanwhile.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_auth::jwt::Unverified;
use gridscope_auth::{Basis, Login, fingerprint, new_token};
use gridscope_runtime::clock;
use gridscope_transport::Refusal;
use gridscope_transport::client::{Client, ClientCredential, RequestFailure, StatusCode, Url};
use serde_json::{Value, json};

use crate::entrance::unauthorized;
use crate::issuers::{KeyCache, unavailable};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Provider {
    login: Login,
    secret: Option<String>,
    issuer: Arc<KeyCache>,
    redirect: String,
}

fn nonce(verifier: &str) -> String {
    fingerprint(&format!("nonce {verifier}"))
}

/// As OAuth wants a client's name and secret before they are joined for Basic authentication.
fn form_encoded(mut any: Url, text: &str) -> String {
    any.query_pairs_mut().clear().append_key_only(text);
    any.query().unwrap_or_default().into()
}

impl Provider {
    pub fn new(login: &Login, issuers: &[Arc<KeyCache>], url: &str) -> anyhow::Result<Provider> {
        let read = |path: &std::path::PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("auth.login: cannot read {}", path.display()))
        };
        Ok(Provider {
            secret: login
                .client_secret_file
                .as_ref()
                .map(read)
                .transpose()?
                .map(|text| text.trim_start_matches('\u{feff}').trim().into()),
            issuer: issuers
                .iter()
                .find(|cache| cache.issuer.url == login.issuer)
                .context("auth.login: no such issuer")?
                .clone(),
            redirect: format!("{url}/login"),
            login: login.clone(),
        })
    }

    pub fn name(&self) -> &str {
        self.login.name.as_deref().unwrap_or_else(|| self.login.issuer.split('/').nth(2).unwrap_or_default())
    }

    pub async fn departure(&self) -> Result<Value, Refusal> {
        let verifier = new_token().map_err(|error| unavailable(error.to_string()))?;
        let state = fingerprint(&format!("state {verifier}"));
        let scopes: Vec<&str> = ["openid"].into_iter().chain(self.login.scopes.iter().map(String::as_str)).collect();
        let mut url = self.issuer.endpoint("authorization_endpoint").await?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.login.client_id),
            ("redirect_uri", &self.redirect),
            ("scope", &scopes.join(" ")),
            ("state", &state),
            ("nonce", &nonce(&verifier)),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(json!({ "url": url.as_str(), "state": state, "verifier": verifier }))
    }

    pub async fn arrival(&self, code: &str, verifier: &str) -> Result<Basis, Refusal> {
        let url = self.issuer.endpoint("token_endpoint").await?;
        let client = tokio::task::block_in_place(|| Client::new(&url, None, ClientCredential::Anonymous));
        let client = client.map_err(|error| unavailable(format!("{error:#}")))?;
        let mut request = client.post_form(&[
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", &self.redirect),
            ("client_id", &self.login.client_id),
        ]);
        if let Some(secret) = &self.secret {
            request =
                request.basic_auth(form_encoded(url.clone(), &self.login.client_id), Some(form_encoded(url, secret)));
        }
        let answer = client.send(request, TIMEOUT, 1 << 20).await.map_err(|failure| match failure {
            RequestFailure::Refused(refusal) if refusal.status.is_client_error() => {
                let message = format!(
                    "{} refused the login ({}): sign in again, or have auth.login checked",
                    self.name(),
                    refusal.status
                );
                Refusal::new(StatusCode::UNAUTHORIZED, "login", message)
            }
            other => unavailable(other.to_string()),
        })?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let token = answer["id_token"].as_str().ok_or_else(|| unavailable("it sent no ID token".into()))?;
        let token = Unverified::parse(token).map_err(unauthorized)?;
        let keys = self.issuer.keys_for(&token).await?;
        token.verify_login(&self.login, &keys, &nonce(verifier), clock::now()).map(Basis::Issuer).map_err(unauthorized)
    }
}
