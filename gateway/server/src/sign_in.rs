//! `/session`: a browser signs in with a one-time link, a token or OpenID Connect, and signs out.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use gridscope_auth::Basis;
use gridscope_transport::listener::Peer;
use gridscope_transport::{Refusal, read_body};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cookies;
use crate::entrance::{Authenticator, check_same_site};
use crate::http::store_refusal;
use crate::openid::Provider;

/// With neither, the request's own token counts.
#[derive(Default, Deserialize)]
struct Claim {
    /// From a one-time link or, with a `verifier`, from the provider.
    code: Option<String>,
    verifier: Option<String>,
}

fn uncached(answer: Value) -> ([(HeaderName, &'static str); 1], Json<Value>) {
    ([(header::CACHE_CONTROL, "no-store")], Json(answer))
}

/// What the first page needs to know before anyone is signed in.
pub async fn ways(State(entrance): State<Arc<Authenticator>>, head: Parts) -> impl IntoResponse {
    uncached(json!({
        "provider": entrance.provider.as_ref().map(Provider::name),
        "hasCertificate": head.extensions.get::<Peer>().is_some_and(|peer| peer.chain.is_some()),
        "simulation": entrance.gateway.simulation,
    }))
}

fn configured(entrance: &Authenticator) -> Result<&Provider, Refusal> {
    entrance
        .provider
        .as_ref()
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no-provider", "auth.login is not set"))
}

/// Where to send the browser, and what it is to keep until it comes back.
pub async fn provider(State(entrance): State<Arc<Authenticator>>, head: Parts) -> Result<impl IntoResponse, Refusal> {
    let _turn = entrance.admit_stranger(&head)?;
    configured(&entrance)?.departure().await.map(uncached)
}

fn cookie(entrance: &Authenticator, head: &Parts, value: &str, seconds: i64) -> [(HeaderName, String); 1] {
    let secure = if entrance.url.starts_with("https://") { "; Secure" } else { "" };
    let name = cookies::cookie_name(&head.headers);
    [(header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"))]
}

pub async fn begin(State(entrance): State<Arc<Authenticator>>, request: Request) -> Result<impl IntoResponse, Refusal> {
    let (head, body) = request.into_parts();
    let _turn = entrance.admit_stranger(&head)?;
    let refuse = |refusal| entrance.refuse(&head, refusal);
    check_same_site(&head).map_err(refuse)?;
    let claim: Claim =
        serde_json::from_slice(&read_body(body, 16 << 10, Duration::from_secs(5)).await?).unwrap_or_default();
    let basis: Basis = match claim {
        Claim { code: Some(code), verifier: Some(verifier) } => {
            configured(&entrance)?.arrival(&code, &verifier).await.map_err(refuse)?
        }
        Claim { code: Some(code), .. } => entrance
            .gateway
            .sessions
            .redeem(&code)
            .await
            .map_err(store_refusal)
            .and_then(|redeemed| redeemed.map_err(crate::entrance::unauthorized))
            .map_err(refuse)?,
        Claim { .. } => {
            let own = Refusal::new(StatusCode::FORBIDDEN, "session", "a session cannot begin another");
            entrance.admit(&head).await?.0.basis_for_session().ok_or(own)?
        }
    };
    let identity = entrance.judge(&basis).await.map_err(refuse)?;
    if !identity.may_read() {
        return Err(refuse(Refusal::new(StatusCode::FORBIDDEN, "agent", "an agent's credential cannot read")));
    }
    let seconds = (entrance.rules.session_hours * 3600.0) as i64;
    let [in_cookie, in_header] =
        entrance.gateway.sessions.begin(&identity.subject, basis, seconds).await.map_err(store_refusal)?;
    tracing::info!(subject = identity.subject, "a browser has signed in");
    Ok((cookie(&entrance, &head, &in_cookie, seconds), uncached(json!({ "session": in_header }))))
}

pub async fn end(State(entrance): State<Arc<Authenticator>>, head: Parts) -> Result<impl IntoResponse, Refusal> {
    let _turn = entrance.admit_stranger(&head)?;
    let none = || Refusal::new(StatusCode::UNAUTHORIZED, "session-ended", "the request has no session");
    let key = cookies::shown(&head.headers).ok_or_else(none)?;
    entrance.gateway.sessions.end(&key).await.map_err(store_refusal)?;
    Ok((cookie(&entrance, &head, "", 0), uncached(json!({}))))
}
