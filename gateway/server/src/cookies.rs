//! The session cookie and the session header, which carry the two halves of a session's secret.

use axum::http::{HeaderMap, header};

const SESSION_HEADER: &str = "gridscope-session";
const DEFAULT_PORT: u16 = 443;

/// Returns the name of the session cookie. The name includes the port, because a browser sends the same cookies to all
/// gateways on one host.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let port = host.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or(DEFAULT_PORT);
    format!("gridscope-{port}")
}

fn session_cookie(headers: &HeaderMap) -> Option<String> {
    let name = cookie_name(headers);
    let lists = headers.get_all(header::COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    let mut pairs = lists.flat_map(|list| list.split(';'));
    pairs.find_map(|pair| Some(pair.trim().strip_prefix(&name)?.strip_prefix('=')?.to_owned()))
}

/// Returns the key of the session that a request claims, or `None` if the request has no session header. Without the
/// cookie, the key matches no session.
pub fn session_key(headers: &HeaderMap) -> Option<String> {
    let header_half = headers.get(SESSION_HEADER)?.to_str().ok()?;
    let cookie_half = session_cookie(headers).unwrap_or_default();
    Some(gridscope_auth::session_key(&cookie_half, header_half))
}

/// Returns the value of the `Set-Cookie` header in the response to a request. An age of 0 deletes the cookie.
pub fn set_cookie(request_headers: &HeaderMap, value: &str, max_age_seconds: i64, is_https: bool) -> String {
    let name = cookie_name(request_headers);
    let secure = if is_https { "; Secure" } else { "" };
    format!("{name}={value}; Path=/; Max-Age={max_age_seconds}; HttpOnly; SameSite=Strict{secure}")
}
