//! The two halves of a session's secret in a request.

use axum::http::{HeaderMap, header};
use gridscope_auth::session_key;

const HEADER: &str = "gridscope-session";

/// Gateways on one host share a browser's cookies.
pub fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let port = host.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    format!("gridscope-{}", port.unwrap_or(443))
}

/// The key of the session that a request claims.
pub fn shown(headers: &HeaderMap) -> Option<String> {
    let (half, name) = (headers.get(HEADER)?.to_str().ok()?, cookie_name(headers));
    let lists = headers.get_all(header::COOKIE).into_iter().filter_map(|value| value.to_str().ok());
    let cookie =
        lists.flat_map(|list| list.split(';')).find_map(|pair| pair.trim().strip_prefix(&name)?.strip_prefix('='));
    Some(session_key(cookie.unwrap_or_default(), half))
}
