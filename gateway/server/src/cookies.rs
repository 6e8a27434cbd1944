//! The session cookie and the session header, which carry the two halves of a session's secret.

use axum::http::{HeaderMap, header};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};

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
    let mut cookies = lists.flat_map(Cookie::split_parse).filter_map(Result::ok);
    let cookie = cookies.find(|cookie| cookie.name() == name)?;
    Some(cookie.value().to_owned())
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
    Cookie::build((cookie_name(request_headers), value))
        .path("/")
        .max_age(Duration::seconds(max_age_seconds))
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_https)
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cookie_is_named_after_the_port_and_is_secure_only_over_https() {
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, "gateway.example.org:8470".parse().unwrap());
        let over_https = "gridscope-8470=secret; HttpOnly; SameSite=Strict; Secure; Path=/; Max-Age=60";
        assert_eq!(set_cookie(&headers, "secret", 60, true), over_https);
        assert_eq!(set_cookie(&headers, "", 0, false), "gridscope-8470=; HttpOnly; SameSite=Strict; Path=/; Max-Age=0");

        headers.insert(header::COOKIE, "nonsense; gridscope-84701=other; gridscope-8470=secret".parse().unwrap());
        assert_eq!(session_cookie(&headers).as_deref(), Some("secret"));
    }
}
