//! `/session`: a browser signs in with a login link, a token, a password or OpenID Connect, and signs out.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use gridscope_auth::{Credential, Provider};
use gridscope_transport::listener::Peer;
use gridscope_transport::{Refusal, read_body};
use serde::Deserialize;
use serde_json::json;

use super::{MAX_UNAUTHENTICATED_BODY_BYTES, UNAUTHENTICATED_BODY_TIMEOUT, uncached_json};
use crate::admission::{Admission, check_same_origin, client_address};
use crate::cookies;
use crate::refusals::{auth_refusal, store_refusal};

/// The body of a sign-in request. Without a `code` or a `user`, the request's own credential is used.
#[derive(Default, Deserialize)]
struct SignInRequest {
    /// The code of a login link or, together with `verifier`, the provider's authorization code.
    code: Option<String>,
    /// The PKCE verifier of an OpenID Connect login.
    verifier: Option<String>,
    /// A name in the LDAP directory.
    user: Option<String>,
    #[serde(default)]
    password: String,
}

/// Returns what the sign-in page needs to know before anyone has signed in.
pub async fn sign_in_methods(State(admission): State<Arc<Admission>>, head: Parts) -> Response {
    uncached_json(json!({
        "provider": admission.authenticator.provider().map(Provider::name),
        "hasDirectory": admission.authenticator.directory().is_some(),
        "hasCertificate": head.extensions.get::<Peer>().is_some_and(|peer| peer.chain.is_some()),
        "simulation": admission.gateway.simulation,
    }))
}

fn require_provider(admission: &Admission) -> Result<&Provider, Refusal> {
    let provider = admission.authenticator.provider();
    provider.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no-provider", "auth.login is not set"))
}

/// Returns the provider's URL for the browser to go to, and the values that the browser keeps until it comes back.
pub async fn start_provider_login(State(admission): State<Arc<Admission>>, head: Parts) -> Result<Response, Refusal> {
    let _permit = admission.admit_unauthenticated(&head)?;
    let login = require_provider(&admission)?.start_login().await.map_err(auth_refusal)?;
    Ok(uncached_json(login))
}

/// Begins a session. One half of its secret is set as a cookie, and the other half is in the response's body.
pub async fn sign_in(State(admission): State<Arc<Admission>>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let _permit = admission.admit_unauthenticated(&head)?;
    let refuse = |refusal| admission.record_refusal(&head, refusal);
    check_same_origin(&head).map_err(refuse)?;
    let body = read_body(body, MAX_UNAUTHENTICATED_BODY_BYTES, UNAUTHENTICATED_BODY_TIMEOUT).await?;
    let sign_in_request = serde_json::from_slice(&body).unwrap_or_default();

    let credential = credential_for_sign_in(&admission, &head, sign_in_request).await?;
    let identity = admission.identify(&credential).await.map_err(refuse)?;
    if !identity.may_read() {
        return Err(refuse(Refusal::new(StatusCode::FORBIDDEN, "agent", "an agent's credential cannot read")));
    }

    let seconds = admission.session_seconds;
    let secret =
        admission.gateway.sessions.begin(&identity.subject, credential, seconds).await.map_err(store_refusal)?;
    tracing::info!(subject = identity.subject, "a browser has signed in");
    let cookie = cookies::set_cookie(&head.headers, &secret.cookie, seconds, admission.is_https);
    Ok(([(header::SET_COOKIE, cookie)], uncached_json(json!({ "session": secret.header }))).into_response())
}

async fn credential_for_sign_in(
    admission: &Admission,
    head: &Parts,
    request: SignInRequest,
) -> Result<Credential, Refusal> {
    let result = match (request.code, request.verifier, request.user) {
        (Some(code), Some(verifier), _) => require_provider(admission)?.finish_login(&code, &verifier).await,
        (Some(code), None, _) => admission.gateway.sessions.redeem_link(&code).await,
        (None, _, Some(user)) => {
            let no_directory = || Refusal::new(StatusCode::NOT_FOUND, "no-provider", "auth.ldap is not set");
            let directory = admission.authenticator.directory().ok_or_else(no_directory)?;
            directory.sign_in(&user, &request.password, &client_address(head)).await
        }
        (None, _, None) => {
            let (identity, _permit) = admission.admit(head).await?;
            let credential = identity.credential_for_session();
            return credential
                .ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, "session", "a session cannot begin another"));
        }
    };
    result.map_err(|error| admission.record_refusal(head, auth_refusal(error)))
}

/// Ends the request's session, and deletes its cookie.
pub async fn sign_out(State(admission): State<Arc<Admission>>, head: Parts) -> Result<Response, Refusal> {
    let _permit = admission.admit_unauthenticated(&head)?;
    let Some(key) = cookies::session_key(&head.headers) else {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "session-ended", "the request has no session"));
    };
    admission.gateway.sessions.end(&key).await.map_err(store_refusal)?;
    let expired_cookie = cookies::set_cookie(&head.headers, "", 0, admission.is_https);
    Ok(([(header::SET_COOKIE, expired_cookie)], uncached_json(json!({}))).into_response())
}
