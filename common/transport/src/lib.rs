//! HTTPS between gridscope's programs: the client, the listener and the error responses that the gateway, agents and
//! relays share.

pub mod client;
pub mod client_file;
pub mod credentials;
pub mod listener;
pub mod pin;
mod refusal;
pub mod sign_in_socket;

pub use self::refusal::{Refusal, read_body};

/// Returns this host's name, as `uname -n` prints it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Returns the bearer token in the `Authorization` header, if there is one.
pub fn bearer_token(headers: &axum::http::HeaderMap) -> Option<&str> {
    let authorization = headers.get("authorization")?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    let token = token.trim();
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then_some(token)
}
